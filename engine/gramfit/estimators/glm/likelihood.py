"""`Likelihood`: what a generalised linear model's estimates hold beyond those of least squares."""

from __future__ import annotations

from typing import NamedTuple

from gramfit.estimators.glm.families import Family
from gramfit.sums.sums import Sums


class Likelihood(NamedTuple):
    family: Family
    deviance: float
    null_deviance: float
    loglik: float
    iterations: int
    weight_sum: float  # Of the model's own weights.
    separated: int  # Rows left out for being fitted perfectly.
    singletons: int
    has_fractions: bool  # Whether some binomial or Poisson response is not a whole number.
    unweighted: Sums  # Of all the rows, without the working weights.
    infinite: tuple[str, ...]  # The columns whose coefficients ran off with the separated rows.
    notes: tuple[str, ...]
    digits: float  # At most, of the coefficients and the errors.
