"""The robust covariances that can be asked for, and what each needs."""

from __future__ import annotations

from dataclasses import dataclass

from gramfit.design import Design, Options
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import (
    CLASSICAL,
    Covariance,
    CovarianceType,
)
from gramfit.inference import clusters
from gramfit.inference.heteroskedastic import Heteroskedastic
from gramfit.parallel import Reading
from gramfit.passes.model import Model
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
