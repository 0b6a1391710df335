"""`Estimates`: what an estimator gives, and all that tests, predictions and reports take."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import Covariance, chi_squared_p
from gramfit.estimators.glm.likelihood import Likelihood
from gramfit.formula import name_of
from gramfit.passes.model import Model
from gramfit.solve.notes import notes_on
from gramfit.solve.penalties import Penalty
from gramfit.solve.solution import Solution
from gramfit.state.defaults import Defaults
from gramfit_kernels.arrays import Flags, Floats


@dataclass(frozen=True, eq=False)
class Estimates:
    """The fit of one response to one set of rows. Arrays follow `names`; do not write to them."""

    model: Model  # That of the sums. The solution may be of a sub-model.
    solution: Solution
    response: int
    covariance: Covariance
    penalty: Penalty | None
    defaults: Defaults  # For reading new rows as the fitted ones were read.
    extra_notes: tuple[str, ...] = ()  # Beyond those of the solution and the covariance.
    first_stage: tuple[Estimates, ...] = ()  # With instruments, one for each endogenous column.
    likelihood: Likelihood | None = None  # Of a generalised linear model.

    @property
    def names(self) -> tuple[str, ...]:
        return self.solution.basis.names[self.solution.shown]

    @property
    def formula(self) -> str:
        return self.solution.basis.model.text

    @property
    def response_name(self) -> str:
        return name_of(self.solution.basis.model.formula.responses[self.response])

    @property
    def coef(self) -> Floats:
        return self._if_finite(self.solution.coef[0, self.response, self.solution.shown])

    @property
    def se(self) -> Floats:
        return self._if_finite(self.covariance.se)

    @property
    def cov(self) -> Floats:
        return self._if_finite(self._if_finite(self.covariance.matrix).T).T

    @property
    def in_smooths(self) -> Flags:
        """Which columns are those of a smooth, whose coefficients mean little one by one."""
        flags = np.zeros(len(self.names), np.bool_)
        for smooth in self.solution.smooths:
            flags[smooth.columns] = True
        return flags

    @property
    def infinite(self) -> tuple[str, ...]:
        """The columns with no finite estimate, though the solution may have numbers for them."""
        return self.likelihood.infinite if self.likelihood else ()

    def _if_finite(self, values: Floats) -> Floats:
        return (
            np.where(np.isin(self.names, self.infinite), np.nan, values)
            if self.infinite
            else values
        )

    @property
    def t(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.coef / self.se

    @property
    def p(self) -> Floats:
        return self.covariance.reference.p_values(self.t)

    def conf_int(self, level: float = 0.95) -> Floats:
        half_width = self.covariance.reference.critical_value(level) * self.se
        if level < 0.5:
            raise FormulaError(
                f"conf_int takes the confidence level, not alpha, and {level:g} would give a "
                f"{100 * level:g}% interval. Write level={1 - level:g}."
            )
        return np.stack([self.coef - half_width, self.coef + half_width], axis=1)

    @property
    def n(self) -> int:
        return int(self.solution.n[0])

    @property
    def aliased(self) -> tuple[str, ...]:
        return self.solution.aliased_names

    @property
    def df_resid(self) -> int | float:
        return _whole_if_possible(float(self.solution.df_resid[0]))

    @property
    def df_inference(self) -> int | float:
        return _whole_if_possible(float(self.covariance.reference.df))

    @property
    def rss(self) -> float:
        return math.nan if self.likelihood else float(self.solution.rss[0, self.response])

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self.solution.row_variance[0, self.response]))

    @property
    def variance(self) -> float:
        """What sums of squares are compared with: σ², unless the sums forget."""
        return float(self.solution.variance[0, self.response])

    @property
    def rss_scale(self) -> float:
        return float(self.solution.rss_scale[0, 0])

    @property
    def chi2(self) -> float:
        is_known = self.model.design.options.has_known_variance
        return self.rss * self.rss_scale if is_known else math.nan

    @property
    def chi2_p(self) -> float:
        return float(chi_squared_p(self.chi2, self.df_resid)) if self.chi2 >= 0 else math.nan

    @property
    def r2(self) -> float:
        return math.nan if self.likelihood else float(self.solution.r2[0, self.response])

    @property
    def r2_within(self) -> float:
        return math.nan if self.likelihood else self.solution.r2_within(self.response)

    @property
    def weight_sum(self) -> float:
        return self.likelihood.weight_sum if self.likelihood else float(self.solution.weight_sum[0])

    @property
    def singletons(self) -> int:
        return (
            self.likelihood.singletons if self.likelihood else len(self.solution.singletons or ())
        )

    @cached_property
    def digits(self) -> float:
        most = self.likelihood.digits if self.likelihood else math.inf
        return min(float(self.solution.digits(self.response)[0]), self.covariance.digits, most)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        least_squares = notes_on(self.solution, self.response) if self.penalty is None else ()
        return (*least_squares, *self.covariance.notes, *self.extra_notes)


def _whole_if_possible(value: float) -> int | float:
    return int(value) if value.is_integer() else value
