"""The robust covariances that can be asked for, and what each needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.design import Design, Options
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import (
    CLASSICAL,
    Covariance,
    CovarianceOf,
    CovarianceType,
    StackedErrors,
)
from gramfit.estimators.groups.rereading import ByGroup
from gramfit.inference import clusters
from gramfit.inference.heteroskedastic import MeatPass
from gramfit.parallel import Reading
from gramfit.passes.block_pass import BlockPass
from gramfit.passes.model import Model
from gramfit.passes.split import SplitPass
from gramfit.solve.groups.directory import Directory
from gramfit.solve.solution import Solution


def covariance_type(se: str | None, options: Options) -> CovarianceType:
    """What `se=` and `cluster=` ask for together."""
    name = se if se is not None else "clustered" if options.cluster else "classical"
    if name == "classical":
        return CLASSICAL
    if name == "clustered":
        if not options.cluster:
            raise FormulaError(
                "Clustered errors need sums by cluster. Name the clusters in cluster=."
            )
        return Clustered(name)
    if name not in ("HC0", "HC1", "HC2", "HC3"):
        raise FormulaError(
            f'se={se!r} is unknown. Use "classical", "HC0", "HC1", "HC2" or "HC3", or give '
            "cluster= for clustered errors."
        )
    if options.cluster:
        raise FormulaError(
            f'se="{name}" treats the rows as independent, and cluster= does not. Give one of them.'
        )
    return Heteroskedastic(name)


@dataclass(frozen=True)
class Heteroskedastic(CovarianceType):
    """HC0 to HC3."""

    @property
    def needs_rows(self) -> bool:
        return True

    def of(
        self, solution: Solution, response: int, model: Model, reading: Reading | None
    ) -> Covariance:
        assert reading is not None
        meat = MeatPass(solution, response, model, self.name)
        with one_blas_thread():
            found = reading.reduce(meat.task)
        return meat.meats(found).covariance(0, solution)

    def of_stack(
        self,
        solution: Solution,
        response: int,
        model: Model,
        reading: Reading,
        directory: Directory,
    ) -> StackedErrors:
        meat = MeatPass(solution, response, model, self.name, directory)
        with one_blas_thread():
            meats = meat.meats(reading.reduce(meat.task))
        sandwiches = meats.sandwiches(meat.whitening)
        return StackedErrors(np.sqrt(sandwiches.variances), sandwiches.digits, meats.covariance)

    def of_groups(
        self,
        solutions: Mapping[int, Solution],
        response: int,
        model: Model,
        reading: Reading,
        directory: Directory,
    ) -> Mapping[int, CovarianceOf]:
        meats = {at: MeatPass(each, response, model, self.name) for at, each in solutions.items()}
        tasks = {at: meat.task for at, meat in meats.items()}
        task = _EachGroup(next(iter(tasks.values())), ByGroup(directory, frozenset(tasks)), tasks)
        with one_blas_thread():
            found = reading.reduce(task)
        return {
            at: partial(each.meats(found.get(at) or tasks[at].empty()).covariance, 0)
            for at, each in meats.items()
        }


@dataclass(frozen=True)
class _EachGroup(SplitPass[int, Any]):
    """With a task of its own for each group. `task` is any of them, since all read alike."""

    tasks: Mapping[int, BlockPass[Any]]

    def task_for(self, key: int) -> BlockPass[Any]:
        return self.tasks[key]


@dataclass(frozen=True)
class Clustered(CovarianceType):
    """By the columns that the design's `cluster` names."""

    def kind(self, design: Design) -> str:
        return clusters.clustered_by(design)

    def of(
        self, solution: Solution, response: int, model: Model, reading: Reading | None
    ) -> Covariance:
        if reading is None or solution.sums.design.layout.partition:
            return clusters.from_sums(solution, response)
        return clusters.from_rows(solution, response, model, reading)
