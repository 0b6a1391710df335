"""Operators and mathematical functions: exact on integers and times where they can be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.base.buffers import apply
from gramfit.base.kinds import Kind
from gramfit.expressions.dates import as_kind_of
from gramfit.expressions.floats import magnitude
from gramfit.expressions.values import INT64_LIMIT, Vector, all_valid, from_literal, narrowed
from gramfit.formula import Call, error_at

OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
}

_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "floor", "ceil", "sign")
UNARY: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in (*_PLAIN, *_TRIGONOMETRY)},
    **{arc + name: getattr(np, "arc" + name) for name in _TRIGONOMETRY for arc in ("a", "arc")},
}
STEPS = ("floor", "ceil", "sign")

_KIND_OF_SUM = {
    (Kind.TIME, "-", Kind.TIME): Kind.DURATION,
    (Kind.TIME, "+", Kind.DURATION): Kind.TIME,
    (Kind.TIME, "-", Kind.DURATION): Kind.TIME,
    (Kind.DURATION, "+", Kind.TIME): Kind.TIME,
    (Kind.DURATION, "+", Kind.DURATION): Kind.DURATION,
    (Kind.DURATION, "-", Kind.DURATION): Kind.DURATION,
}
_MOST_DIGITS = 22  # Larger powers of ten are not exact in float64.


def operate(call: Call, operator: str, left: Vector, right: Vector) -> Vector:
    """`left operator right`."""
    function, valid = OPERATORS[operator], all_valid(left, right)
    if operator in ("+", "-"):
        left, right = as_kind_of(left, right), as_kind_of(right, left)
    ticks = None if operator in ("*", "/", "**") else common_ticks(left, right)
    if ticks is None:
        return Vector(call, Kind.NUMBER, apply(function, left.floats(), right.floats()), valid)
    a, b, per_second = ticks
    if magnitude(a) + magnitude(b) >= INT64_LIMIT:
        a = a.astype(object)
    if operator in ("+", "-"):
        exact = (
            function(a, b)
            if object in (a.dtype, b.dtype)
            else apply(function, a, b, dtype=np.int64)
        )
        kind = _KIND_OF_SUM.get((left.kind, operator, right.kind), Kind.NUMBER)
        zone = (left.zone or right.zone) if kind is Kind.TIME else None
        return Vector(call, kind, narrowed(exact), valid, per_second, zone)
    by_zero = b == 0
    values = narrowed(function(a, np.where(by_zero, 1, b)))
    result = Vector(call, Kind.NUMBER, values, valid, per_second if operator == "%" else 1)
    if not np.any(by_zero if valid is None else by_zero & valid):
        return result
    floats = np.where(by_zero, function(left.floats(), 0.0), result.floats())
    return Vector(call, Kind.NUMBER, floats, valid)


def negate(call: Call, x: Vector) -> Vector:
    values = x.numbers()
    if x.is_exact and magnitude(values) >= INT64_LIMIT:
        values = values.astype(object)
    kind = Kind.DURATION if x.kind is Kind.DURATION else Kind.NUMBER
    return Vector(call, kind, -values, x.valid, x.per_second)


def apply_unary(call: Call, x: Vector) -> Vector:
    return Vector(call, Kind.NUMBER, apply(UNARY[call.function], x.floats()), x.valid)


def complex_step(name: str, x: Any) -> Any:
    """The derivative of one of `UNARY`, in a way that has no cancellation."""
    if name == "abs":
        return np.sign(x)
    step = 1e-40 * np.where(x == 0, 1.0, np.abs(x))
    slope = UNARY[name](x + 1j * step).imag / step
    # At a branch point, as of sqrt at 0, the quotient grows as the step shrinks.
    finer = UNARY[name](x + 1j * (step / 4)).imag / (step / 4)
    return np.where(np.abs(finer) > 1.5 * np.abs(slope), np.nan, slope)


def arctan2(call: Call, y: Vector, x: Vector) -> Vector:
    return Vector(call, Kind.NUMBER, np.arctan2(y.floats(), x.floats()), all_valid(y, x))


def round_to(call: Call, x: Vector, digits: Vector | None = None) -> Vector:
    places = 0 if digits is None else digits.literal
    if not isinstance(places, int) or abs(places) > _MOST_DIGITS:
        message = f"The digits must be a whole number from -{_MOST_DIGITS} to {_MOST_DIGITS}."
        raise error_at((digits or x).node, message)
    return Vector(call, Kind.NUMBER, np.round(x.floats(), places), x.valid)


def combine(
    call: Call, choose: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]], a: Vector, b: Vector
) -> Vector:
    """In each row, the value of `a` or of `b`: exactly, and of their kind if they share one."""
    a, b = as_kind_of(a, b), as_kind_of(b, a)
    valid = all_valid(a, b)
    if a.kind is b.kind is Kind.BOOLEAN:
        return Vector(call, Kind.BOOLEAN, choose(a.values, b.values), valid)
    if (ticks := common_ticks(a, b)) is None:
        return Vector(call, Kind.NUMBER, choose(a.floats(), b.floats()), valid)
    kind = a.kind if a.kind is b.kind else Kind.NUMBER
    return Vector(call, kind, choose(ticks[0], ticks[1]), valid, ticks[2], a.zone or b.zone)


def common_ticks(left: Vector, right: Vector) -> tuple[NDArray[Any], NDArray[Any], int] | None:
    """Both as whole ticks of one size, and how many make a second; None if either is a float."""
    left, right = _whole_if_possible(left), _whole_if_possible(right)
    if not (left.is_exact and right.is_exact):
        return None
    per_second = max(left.per_second, right.per_second)
    return _rescaled(left, per_second), _rescaled(right, per_second), per_second


def _rescaled(vector: Vector, per_second: int) -> NDArray[Any]:
    ticks, factor = vector.numbers(), per_second // vector.per_second
    if factor == 1:
        return ticks
    if magnitude(ticks) * factor >= INT64_LIMIT:
        ticks = ticks.astype(object)
    scaled: NDArray[Any] = ticks * factor
    return scaled


def _whole_if_possible(vector: Vector) -> Vector:
    """So that `t - 1.7e9` is as exact as `t - 1700000000`."""
    value = vector.literal
    if isinstance(value, float) and value.is_integer() and abs(value) < INT64_LIMIT:
        return from_literal(vector.node, int(value))
    return vector
