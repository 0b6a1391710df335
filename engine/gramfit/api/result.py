"""`Fit`: one model's coefficients, and what can be said of them."""

from __future__ import annotations

from functools import cached_property
from itertools import compress
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy, from_strings
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import Classical, Covariance, NoCovariance
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.evaluation import Functions
from gramfit.formula import name_of, suggest
from gramfit.inference.covariance_types import Sandwich
from gramfit.inference.robust import Robust
from gramfit.inference.test_results import UnknownTermError
from gramfit.passes.model import Model
from gramfit.solve.solution import Solution
from gramfit.state.defaults import Defaults
from gramfit_kernels.arrays import Flags, Floats

_ATTRIBUTES = (
    *("formula", "response", "names", "coef", "se", "t", "p", "cov", "n", "dropped", "missing"),
    *("aliased", "weight_sum", "df_resid", "df_inference", "rss", "sigma", "r2", "r2_within"),
    *("digits", "orthogonal", "se_kind", "penalty", "notes"),
)


def reach_of(level: float, df: float) -> float:
    """How many standard errors an interval at this level reaches to each side."""
    from scipy.special import stdtrit

    if not (isinstance(level, Real) and 0 < level < 1):
        raise FormulaError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")
    return -float(stdtrit(df, (1 - level) / 2))


class Fit:
    """Arrays follow `names`, and hold NaN for a column that was dropped as collinear."""

    penalty: Any = None
    _defaults = Defaults()  # Of the state that it was solved from.

    def __init__(
        self,
        solution: Solution,
        functions: Functions,
        response: int = 0,
        robust: Robust | None = None,
    ) -> None:
        self._solution, self._functions, self._response = solution, functions, response
        self._robust = robust

    @property
    def _estimates(self) -> Estimates:
        solution, response = self._solution, self._response
        covariance: Covariance = (NoCovariance if self.penalty else Classical)(solution, response)
        if self._robust:
            covariance = Sandwich(solution, response, self._robust)
        model = Model(solution.sums.design, self._functions)
        estimates = Estimates(model, solution, response, covariance, self.penalty, self._defaults)
        vars(estimates).update({k: v for k, v in vars(self).items() if k in ("notes", "digits")})
        return estimates

    @property
    def names(self) -> tuple[str, ...]:
        return self._solution.basis.names[self._solution.shown]

    @property
    def formula(self) -> str:
        """With every range and knot that the fit found spelt out."""
        return self._solution.basis.model.text

    @property
    def response(self) -> str:
        return name_of(self._solution.basis.model.formula.responses[self._response])

    @property
    def coef(self) -> Floats:
        return np.array(self._solution.coef[0, self._response, self._solution.shown])

    @property
    def se(self) -> Floats:
        if self._robust:
            return np.sqrt(self._robust.variances)
        return np.array(self._solution.se[0, self._response, self._solution.shown])

    @property
    def se_kind(self) -> str:
        """One of "classical" and "HC0" to "HC3", or such as "clustered by firm and year"."""
        return self._robust.kind if self._robust else "classical"

    @property
    def t(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.coef / self.se

    @property
    def p(self) -> Floats:
        """Two-sided, from Student's t."""
        from scipy.special import stdtr

        return np.array(2 * stdtr(self.df_inference, -np.abs(self.t)))

    @property
    def cov(self) -> Floats:
        if self._robust:
            return self._robust.cov.copy()
        root = np.where(self._is_aliased, np.nan, self._covariance_root()[0])
        return np.array(root.T @ root)

    def _covariance_root(self) -> tuple[Floats, Floats]:
        """R and B: the covariance is RᵀR over `names`, and BᵀB over the centred basis.

        R's column for an aliased name is zero.
        """
        if self._robust:
            return self._robust.roots()
        solved, shown = self._solution.solved, self._solution.shown
        return solved.inverse_cholesky[0, :, shown] * self.sigma, solved.basis_inverse_cholesky[
            0
        ] * self.sigma

    def conf_int(self, level: float = 0.95) -> Floats:
        """(k, 2): each coefficient's lower and upper limit."""
        reach = reach_of(level, self.df_inference) * self.se
        if level < 0.5:
            raise FormulaError(
                f"conf_int takes the confidence level, not alpha, and {level:g} would give a "
                f"{100 * level:g}% interval. Write level={1 - level:g}."
            )
        return np.stack([self.coef - reach, self.coef + reach], axis=1)

    @property
    def n(self) -> int:
        """The rows used, whatever their weights."""
        return int(self._solution.counts[0])

    @property
    def dropped(self) -> int:
        """The rows that pass `where=`, but lack a value or have zero weight."""
        return self._solution.sums.dropped

    @property
    def missing(self) -> dict[str, int]:
        """For each column, the rows dropped that lack it. A row may lack several."""
        return {name: count for name, count in self._solution.sums.missing.items() if count}

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were dropped, being combinations of earlier ones."""
        return tuple(compress(self.names, self._is_aliased))

    @property
    def _is_aliased(self) -> Flags:
        return self._solution.solved.aliased[0, self._solution.shown]

    @property
    def weight_sum(self) -> float:
        return float(self._solution.weight_sum[0])

    @property
    def df_resid(self) -> int | float:
        df = float(self._solution.df_resid[0])
        return int(df) if df.is_integer() else df

    @property
    def df_inference(self) -> int | float:
        """The degrees of freedom of `p` and `conf_int`: `df_resid`, or the clusters less one."""
        clusters = self._robust.clusters if self._robust else ()
        return min(clusters) - 1 if clusters else self.df_resid

    @property
    def rss(self) -> float:
        return float(self._solution.rss[0, self._response])

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self._solution.variance[0, self._response]))

    @property
    def r2(self) -> float:
        """About the mean if the model can fit a constant, and otherwise about zero."""
        return float(self._solution.r2[0, self._response])

    @property
    def r2_within(self) -> float:
        """The share that the terms explain of what the fixed effects leave. NaN without any."""
        return self._solution.r2_within(self._response)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences that say why a number is missing, or should be read with care."""
        return self._estimates.notes

    @cached_property
    def digits(self) -> float:
        """The correct digits of the worst among the coefficients, sigma and the standard errors."""
        digits = float(self._solution.digits(self._response)[0])
        return min(digits, self._robust.digits) if self._robust else digits

    @property
    def orthogonal(self) -> bool:
        """Whether the model's columns were orthogonal on these rows."""
        return self._solution.orthogonal

    def __getitem__(self, name: str) -> float:
        if name not in self.names:
            nearest = suggest(str(name), self.names)
            hint = f"Did you mean {nearest!r}?" if nearest else "See `names` for those it has."
            raise UnknownTermError(f"The fit has no coefficient {name!r}. {hint}")
        return float(self.coef[self.names.index(name)])

    def to_arrow(self) -> pa.Table:
        """One row a term."""
        low, high = self.conf_int().T
        columns = {
            "coef": self.coef,
            "se": self.se,
            "t": self.t,
            "p": self.p,
            "low": low,
            "high": high,
        }
        arrays = [from_strings(self.names).cast(pa.string()), *map(from_numpy, columns.values())]
        return pa.Table.from_arrays(arrays, ["term", *columns])

    def effects(self) -> pa.Table:
        """One row for each level of each fixed effect: `factor`, `level`, `effect` and `n`."""
        from gramfit.inference.effects import effects_table

        return effects_table(self._solution, self._response)

    def predict(self, source: Any, **options: Any) -> Any:
        """One value an input row; NaN where there is none."""
        from gramfit.predict import predict

        return predict(self._estimates, source, **options)

    def predict_table(self, source: Any, **options: Any) -> Any:
        """Predictions as an Arrow table, with kept columns, residuals or intervals."""
        from gramfit.predict import predict_table

        return predict_table(self._estimates, source, **options)

    def predict_to(self, source: Any, path: str | PathLike[str], **options: Any) -> Any:
        """Stream predictions to a Parquet file."""
        from gramfit.predict import predict_to

        return predict_to(self._estimates, source, path, **options)

    def plot(self, kind: str | None = None, source: Any = None, **options: Any) -> Any:
        """Draw the fit with matplotlib."""
        from gramfit.display.plots import plot

        return plot(self._estimates, kind, source, **options)

    def harmonics(self) -> pa.Table:
        """The amplitude and phase of each harmonic."""
        from gramfit.inference.spectrum import harmonics

        return harmonics(self._estimates)

    def anova(self, *args: Any, **options: Any) -> Any:
        """A test of each term."""
        from gramfit.inference.hypotheses import anova

        return anova(self._estimates, *args, **options)

    def wald(self, *args: Any, **options: Any) -> Any:
        """A joint test of restrictions on the coefficients."""
        from gramfit.inference.hypotheses import wald

        return wald(self._estimates, *args, **options)

    def f_test(self) -> Any:
        """The overall test: that the terms explain nothing beyond a constant or fixed effects."""
        from gramfit.inference.hypotheses import f_test

        return f_test(self._estimates)

    def estimate(self, text: str, **options: Any) -> Any:
        """A function of the coefficients, with its delta-method error."""
        from gramfit.inference.hypotheses import estimate

        return estimate(self._estimates, text, **options)

    def vif(self) -> Any:
        """Each column's variance inflation factor."""
        from gramfit.inference.hypotheses import vif

        return vif(self._estimates)

    @property
    def aic(self) -> float:
        from gramfit.inference.hypotheses import aic

        return aic(self._estimates)

    @property
    def bic(self) -> float:
        from gramfit.inference.hypotheses import bic

        return bic(self._estimates)

    def to_dict(self) -> dict[str, Any]:
        """The fit as plain values, ready for JSON."""
        from gramfit.display.report import derived_values
        from gramfit.display.report.plain import plain

        return {name: plain(getattr(self, name)) for name in _ATTRIBUTES} | derived_values(
            self._estimates
        )

    def __repr__(self) -> str:
        from gramfit.display.report import as_text

        return as_text(self._estimates)

    def _repr_html_(self) -> str:
        from gramfit.display.report import as_html

        return as_html(self._estimates)
