"""The calls that api/ and estimators/ make until they take a `CovarianceType`."""

from __future__ import annotations

from typing import NamedTuple

from gramfit.inference.covariance_types import Clustered, Heteroskedastic
from gramfit.inference.robust import Robust
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import changed, residual_squares
from gramfit.solve.solution import Solution

__all__ = ["ScorePass", "changed", "residual_squares", "robust_errors"]


def robust_errors(
    solution: Solution, kind: str, model: Model, reading: Reading, response: int = 0
) -> Robust:
    asked = Clustered(kind) if kind == "clustered" else Heteroskedastic(kind)
    found = asked.of(solution, response, model, reading)
    assert isinstance(found, Robust)
    return found


class ScorePass(NamedTuple):
    solution: Solution
    response: int
    kind: str

    @staticmethod
    def of(solution: Solution, response: int, kind: str, reader: Reader) -> ScorePass:
        return ScorePass(solution, response, kind)
