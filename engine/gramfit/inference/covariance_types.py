"""The robust covariances that can be asked for, and what each needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gramfit.base.blas import one_blas_thread
from gramfit.design import Design, Options
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import CLASSICAL, Covariance, CovarianceType
from gramfit.estimators.groups.rereading import ByGroup
from gramfit.inference.robust import Robust, clustered, clustered_by
from gramfit.inference.second_pass import ScorePass, ScoreTally, Totals, robust_errors
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.solve.groups.directory import Directory
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Floats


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
        robust = robust_errors(solution, self.name, model, reading, response)
        return Sandwich(solution, response, robust)

    def of_groups(
        self,
        solutions: Mapping[int, Solution],
        response: int,
        model: Model,
        reading: Reading,
        directory: Directory,
    ) -> Mapping[int, Covariance]:
        reader = model.reader
        passes = {at: ScorePass.of(s, response, self.name, reader) for at, s in solutions.items()}
        with one_blas_thread():
            found = reading.reduce(ByGroup(reader, directory, passes, ScoreTally, Totals.merge))
        return {
            at: Sandwich(solutions[at], response, each.errors(found.get(at) or each.empty()))
            for at, each in passes.items()
        }


@dataclass(frozen=True)
class Clustered(CovarianceType):
    """By the columns that the design's `cluster` names."""

    def kind(self, design: Design) -> str:
        return clustered_by(design)

    def of(
        self, solution: Solution, response: int, model: Model, reading: Reading | None
    ) -> Covariance:
        if reading is None or solution.sums.design.layout.partition:
            return Sandwich(solution, response, clustered(solution, response))
        robust = robust_errors(solution, self.name, model, reading, response)
        return Sandwich(solution, response, robust)


class Sandwich(Covariance):
    def __init__(self, solution: Solution, response: int, robust: Robust) -> None:
        super().__init__(solution, response)
        self._robust, self.kind = robust, robust.kind

    def roots(self) -> tuple[Floats, Floats]:
        return self._robust.roots()

    @property
    def matrix(self) -> Floats:
        return self._robust.cov

    @property
    def df(self) -> float:
        return min(self._robust.clusters) - 1 if self._robust.clusters else super().df

    @property
    def notes(self) -> tuple[str, ...]:
        return self._robust.notes

    @property
    def digits(self) -> float:
        return self._robust.digits
