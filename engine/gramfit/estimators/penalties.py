"""Ridge, lasso and elastic net fits from the sums, scaled as scikit-learn scales them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.api.result import Fit
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.terminal import columns, printable
from gramfit.design import Design
from gramfit.errors import FormulaError
from gramfit.expressions.evaluation import Functions
from gramfit.solve.penalised import Penalised, PenalisedSolution, system_of
from gramfit.solve.penalties import ElasticNet as ElasticNet
from gramfit.solve.penalties import Lasso as Lasso
from gramfit.solve.penalties import Penalty as Penalty
from gramfit.solve.penalties import Ridge as Ridge
from gramfit.solve.penalties import checked_penalty as checked_penalty
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats


class PenalisedFit(Fit):
    """A fit whose coefficients were shrunk. It has no standard errors."""

    penalty: Penalty

    def __init__(self, problem: Penalised, functions: Functions, penalty: Penalty) -> None:
        l2 = penalty.strengths(problem.weight)[1]
        super().__init__(PenalisedSolution(problem, penalty.minimise(problem), l2), functions)
        self.penalty = penalty

    @property
    def se_kind(self) -> str:
        return "none"

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return (
            "A penalty biases the coefficients towards zero, so classical standard errors and "
            "p-values do not apply, and none are given.",
        )

    def _covariance_root(self) -> tuple[Floats, Floats]:
        root, basis_root = super()._covariance_root()
        return np.full_like(root, np.nan), np.full_like(basis_root, np.nan)


class PenaltyPath(Sequence[Fit]):
    """A fit for each of `alphas`, which decrease. `coef` has a row for each, following `names`."""

    def __init__(self, problem: Penalised, functions: Functions, penalty: Penalty) -> None:
        self._problem, self._functions = problem, functions
        self._penalties = penalty.along(problem)
        self.names = problem.system.basis.names
        self.alphas: Floats = np.array([each.alpha for each in self._penalties])
        minima = (each.minimise(problem) for each in self._penalties)
        self.coef: Floats = np.array(
            [np.where(found.aliased, np.nan, problem.coefficients(found)) for found in minima]
        )

    def __len__(self) -> int:
        return len(self._penalties)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[one] for one in range(len(self))[at]]
        return PenalisedFit(self._problem, self._functions, self._penalties[at])

    def to_arrow(self) -> pa.Table:
        """One row for each alpha and term."""
        terms = from_strings(self.names * len(self)).cast(pa.string())
        alphas, coef = self.alphas.repeat(len(self.names)), self.coef.ravel()
        return pa.table({"alpha": from_numpy(alphas), "term": terms, "coef": from_numpy(coef)})

    def __repr__(self) -> str:
        """The alphas at which the number of terms changes, and the last."""
        model = self._problem.system.basis.model
        counts = (np.abs(self.coef[:, int(model.formula.intercept) :]) > 0).sum(axis=1)
        shown = sorted({*np.flatnonzero(np.diff(counts, prepend=-1)), len(self) - 1})
        rows = [[str(at), f"{self.alphas[at]:.6g}", str(counts[at])] for at in shown]
        title = f"{type(self._penalties[0]).__name__} path of {printable(model.text)}"
        return "\n".join([title, "", *columns([["Step", "alpha", "Nonzero"], *rows])])


def check_one_response(model: Design) -> None:
    if len(model.responses) > 1:
        raise FormulaError("The model has several responses. Give a formula with one of them.")


def fit_penalised(sums: Sums, model: Design, functions: Functions, penalty: Any) -> Fit:
    """The fit of the sums' design, or of a sub-model, at the penalty's one alpha."""
    check_one_response(model)
    return PenalisedFit(Penalised(system_of(sums, model)), functions, checked_penalty(penalty))


def path(sums: Sums, model: Design, functions: Functions, penalty: Any) -> PenaltyPath:
    """The fits at each of the penalty's alphas."""
    check_one_response(model)
    return PenaltyPath(Penalised(system_of(sums, model)), functions, checked_penalty(penalty))
