"""Ridge, lasso and elastic net fits from the sums, scaled as scikit-learn scales them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gramfit.api.result import Fit
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.terminal import columns, printable
from gramfit.design import Design
from gramfit.errors import FormulaError
from gramfit.expressions.evaluation import Functions
from gramfit.solve.active_set import Minimum
from gramfit.solve.penalised import Penalised, PenalisedSolution, system_of
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

# The default grids are those of scikit-learn's RidgeCV, LassoCV and ElasticNetCV.
_RIDGE_GRID = (10.0, 1.0, 0.1)
_GRID_POINTS, _GRID_SPAN, _LEAST_GRID_TOP = 100, 1e-3, 1e-15


@dataclass(frozen=True)
class Penalty:
    """`alpha` is a number for one fit; for a path, several numbers, or None for a default grid."""

    alpha: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.alpha is None:
            return
        alpha: Any = self.alpha.tolist() if isinstance(self.alpha, np.ndarray) else self.alpha
        given = list(alpha) if isinstance(alpha, Iterable) else [alpha]
        if not given or not all(_is_between(value, 0, math.inf) for value in given):
            raise FormulaError(
                f"alpha={self.alpha!r} cannot be used. Give a finite number that is not negative, "
                "or a sequence of them for a path."
            )
        values = tuple(sorted(map(float, given), reverse=True))
        object.__setattr__(self, "alpha", values if isinstance(alpha, Iterable) else values[0])

    def along(self, problem: Penalised) -> list[Self]:
        """A penalty for each alpha, from the strongest down."""
        alphas = self._grid(problem) if self.alpha is None else self.alpha
        return [replace(self, alpha=alpha) for alpha in np.atleast_1d(alphas).tolist()]

    def strengths(self, weight: float) -> tuple[float, float]:
        """l1 and l2 of ½·RSS + l1·‖β‖₁ + ½·l2·‖β‖², for rows of this total weight."""
        if not isinstance(self.alpha, float):
            name = type(self).__name__
            raise FormulaError(
                f"One fit needs one alpha, as in {name}(0.1). For a grid of them, use "
                "Accumulator.path(), or cross_validate() to choose one."
            )
        l1, l2 = (self.alpha * factor for factor in self._factors(weight))
        if not math.isfinite(l1 + l2):
            raise FormulaError(f"alpha={self.alpha!r} overflows on these rows. Give a smaller one.")
        return l1, l2

    def minimise(self, problem: Penalised) -> Minimum:
        return problem.solver.minimise(*self.strengths(problem.weight))

    def _factors(self, weight: float) -> tuple[float, float]:
        """The strengths at an alpha of 1."""
        raise NotImplementedError

    def _grid(self, problem: Penalised) -> Sequence[float] | Floats:
        """Down from the least alpha that leaves every coefficient at zero."""
        l1 = self._factors(problem.weight)[0]
        if not l1:
            raise FormulaError("With l1_ratio=0 there is no default grid. List the alphas to try.")
        top = problem.solver.steepest / l1 or _LEAST_GRID_TOP
        return np.geomspace(top, top * _GRID_SPAN, _GRID_POINTS)


@dataclass(frozen=True)
class Ridge(Penalty):
    """Minimises Σ w·residual² + alpha·‖β‖². The intercept is free."""

    def _factors(self, weight: float) -> tuple[float, float]:
        return 0.0, 1.0

    def _grid(self, problem: Penalised) -> Sequence[float]:
        return _RIDGE_GRID


@dataclass(frozen=True)
class Lasso(Penalty):
    """Minimises ½·Σ w·residual² / Σ w + alpha·‖β‖₁. The intercept is free."""

    def _factors(self, weight: float) -> tuple[float, float]:
        return weight, 0.0


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """As `Lasso`, with the penalty alpha·(l1_ratio·‖β‖₁ + ½·(1 − l1_ratio)·‖β‖²)."""

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _is_between(self.l1_ratio, 0, 1):
            raise FormulaError(
                f"l1_ratio={self.l1_ratio!r} is out of range. Give a number from 0 (ridge) to 1 "
                "(lasso)."
            )
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio))

    def _factors(self, weight: float) -> tuple[float, float]:
        return weight * self.l1_ratio, weight * (1 - self.l1_ratio)


def _is_between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high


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


def checked_penalty(penalty: Any) -> Penalty:
    if not isinstance(penalty, Penalty):
        raise FormulaError(
            f"penalty={penalty!r} is not a penalty. Give gramfit.Ridge(0.1), gramfit.Lasso(0.1) "
            "or gramfit.ElasticNet(0.1, l1_ratio=0.5), say."
        )
    return penalty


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
