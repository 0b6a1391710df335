"""`Fit`: one model's coefficients, and what can be said of them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.buffers import from_numpy, from_strings
from gramfit.errors import FormulaError, GramfitError
from gramfit.formula import name_of, suggest
from gramfit.solve.solution import Solution
from gramfit.terms.expressions import Functions
from gramfit_kernels.arrays import Floats


class UnknownTermError(GramfitError, KeyError):
    """A name that is not among a fit's."""

    __str__ = Exception.__str__


class Fit:
    """Arrays follow `names`, and hold NaN for a column that was dropped as collinear."""

    def __init__(self, solution: Solution, functions: Functions, response: int = 0) -> None:
        self._solution, self._functions, self._response = solution, functions, response

    @property
    def names(self) -> tuple[str, ...]:
        return self._solution.basis.names

    @property
    def formula(self) -> str:
        """With every range and knot that the fit found spelt out."""
        return self._solution.basis.model.text

    @property
    def response(self) -> str:
        return name_of(self._solution.basis.model.formula.responses[self._response])

    @property
    def coef(self) -> Floats:
        return np.array(self._solution.coef[0, self._response])

    @property
    def se(self) -> Floats:
        return np.array(self._solution.se[0, self._response])

    @property
    def t(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.coef / self.se

    @property
    def p(self) -> Floats:
        """Two-sided, from Student's t."""
        from scipy.special import stdtr

        return np.array(2 * stdtr(self.df_resid, -np.abs(self.t)))

    @property
    def cov(self) -> Floats:
        solved = self._solution.solved
        root = np.where(solved.aliased[0], np.nan, solved.root[0]) * self.sigma
        return np.array(root.T @ root)

    def conf_int(self, level: float = 0.95) -> Floats:
        """(k, 2): each coefficient's lower and upper limit."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise FormulaError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")
        reach = -stdtrit(self.df_resid, (1 - level) / 2) * self.se
        return np.stack([self.coef - reach, self.coef + reach], axis=1)

    @property
    def n(self) -> int:
        """The rows used, whatever their weights."""
        return self._solution.sums.n

    @property
    def dropped(self) -> int:
        """The rows left out: for a missing value, by `where=`, or for zero weight."""
        return self._solution.sums.dropped

    @property
    def missing(self) -> dict[str, int]:
        """For each column, the rows dropped that lack it. A row may lack several."""
        return {name: count for name, count in self._solution.sums.missing.items() if count}

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were dropped, being combinations of earlier ones."""
        return tuple(self.names[at] for at in np.flatnonzero(self._solution.solved.aliased[0]))

    @property
    def weight_sum(self) -> float:
        return float(self._solution.weight_sum[0])

    @property
    def df_resid(self) -> int | float:
        df = float(self._solution.df_resid[0])
        return int(df) if df.is_integer() else df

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

    @cached_property
    def digits(self) -> float:
        """The worst coefficient's correct digits, against it or its standard error, if larger."""
        return float(self._solution.digits(self._response)[0])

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

    def predict(self, source: Any, **options: Any) -> Floats:
        """One value an input row; NaN where there is none."""
        from gramfit.prediction import predict

        return predict(self._solution, self._response, self._functions, source, **options)
