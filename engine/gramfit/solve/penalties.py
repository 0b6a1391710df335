"""Ridge, lasso and elastic net penalties, scaled as scikit-learn scales them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gramfit.errors import FormulaError
from gramfit.formula import Call, constant_value, parse_expression
from gramfit.solve.active_set import Minimum
from gramfit.solve.penalised import PenalisedEquations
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

    def _factors(self, weight: float) -> tuple[float, float]:
        """The strengths at an alpha of 1."""
        raise NotImplementedError

    def _grid(self, equations: PenalisedEquations) -> Sequence[float] | Floats:
        """Down from the least alpha that leaves every coefficient at zero."""
        l1 = self._factors(equations.weight)[0]
        if not l1:
            raise FormulaError("With l1_ratio=0 there is no default grid. List the alphas to try.")
        top = equations.solver.largest_l1 / l1 or _LEAST_GRID_TOP
        return np.geomspace(top, top * _GRID_SPAN, _GRID_POINTS)


@dataclass(frozen=True)
class Ridge(Penalty):
    """Minimise Σ w·residual² + alpha·‖β‖². The intercept is free.

    Parameters
    ----------
    alpha : float or sequence of float, optional
        One number for a fit. For a path, several, or None for a default grid.

    Examples
    --------
    >>> gramfit.fit("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]}, penalty=gramfit.Ridge(2))["x"]
    1.0
    """

    def _factors(self, weight: float) -> tuple[float, float]:
        return 0.0, 1.0

    def _grid(self, equations: PenalisedEquations) -> Sequence[float]:
        return _RIDGE_GRID


@dataclass(frozen=True)
class Lasso(Penalty):
    """Minimise ½·Σ w·residual² / Σ w + alpha·‖β‖₁. The intercept is free. `alpha` is as in `Ridge`.

    Examples
    --------
    >>> gramfit.fit("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=gramfit.Lasso(0.5))["x"]
    1.5
    """

    def _factors(self, weight: float) -> tuple[float, float]:
        return weight, 0.0


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """As `Lasso`, with the penalty alpha·(l1_ratio·‖β‖₁ + ½·(1 − l1_ratio)·‖β‖²).

    Examples
    --------
    >>> gramfit.fit("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=gramfit.ElasticNet(2, 0.5))["x"]
    0.5
    """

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


def penalty_path(penalty: Penalty, equations: PenalisedEquations) -> list[Penalty]:
    """A penalty for each alpha, from the strongest down."""
    alphas = penalty._grid(equations) if penalty.alpha is None else penalty.alpha
    return [replace(penalty, alpha=alpha) for alpha in np.atleast_1d(alphas).tolist()]


def strengths(penalty: Penalty, weight: float) -> tuple[float, float]:
    """l1 and l2 of ½·RSS + l1·‖β‖₁ + ½·l2·‖β‖², for rows of this total weight."""
    if not isinstance(penalty.alpha, float):
        name = type(penalty).__name__
        raise FormulaError(
            f"One fit needs one alpha, as in {name}(0.1). For a grid of them, use "
            "Accumulator.path(), or cross_validate() to choose one."
        )
    l1, l2 = (penalty.alpha * factor for factor in penalty._factors(weight))
    if not math.isfinite(l1 + l2):
        raise FormulaError(f"alpha={penalty.alpha!r} overflows on these rows. Give a smaller one.")
    return l1, l2


def strengths_by_group(penalty: Penalty, weights: Floats) -> tuple[Floats, Floats]:
    distinct, places = np.unique(weights, return_inverse=True)
    l1, l2 = np.transpose([strengths(penalty, weight) for weight in distinct.tolist()])
    return l1[places], l2[places]


def minimise(penalty: Penalty, equations: PenalisedEquations) -> Minimum:
    return equations.solver.minimise(*strengths(penalty, equations.weight))


def _is_between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high


def checked_penalty(penalty: object) -> Penalty:
    if not isinstance(penalty, Penalty):
        raise FormulaError(
            f"penalty={penalty!r} is not a penalty. Give gramfit.Ridge(0.1), gramfit.Lasso(0.1) "
            "or gramfit.ElasticNet(0.1, l1_ratio=0.5), say."
        )
    return penalty


def parse_penalty(text: str) -> Penalty | None:
    """The penalty that Python would make of the text, as a state or a command line holds it."""
    if text.lower() == "none":
        return None
    call, known = parse_expression(text), {p.__name__: p for p in (Ridge, Lasso, ElasticNet)}
    if isinstance(call, Call) and call.function in known:
        keywords: dict[str, Any] = {name: constant_value(value) for name, value in call.keywords}
        arguments: list[Any] = [*map(constant_value, call.arguments)]
        with suppress(TypeError):
            return known[call.function](*arguments, **keywords)
    raise FormulaError(
        f"The penalty {text!r} is not understood. Write it as in Python: "
        '"Ridge(0.1)", "Lasso(0.1)", "ElasticNet(0.1, l1_ratio=0.5)" or "None".'
    )
