"""Running error analysis: a first-order bound on each value's rounding error, carried with it.

Stored values and typed numbers count as exact. A step, as in floor(x) or x > 0, is taken where the
computed value puts it, since floor(0.3 * 10) is meant to be 3.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gramfit.base.buffers import apply
from gramfit.expressions.floats import EXACT_INTEGERS, magnitude
from gramfit.expressions.storage import EPSILON
from gramfit.expressions.values import EXACT, ErrorBound, Sizes, Vector
from gramfit_kernels.arrays import Floats

ULP = 2 * EPSILON
_MOST_STEP_ERROR = 2.0**-10  # As a share of a step. With more, values land on the wrong step.
_FEW_ROUNDINGS = 64 * EPSILON
_MOST_RELATIVE = 2.0**-26  # Any more, and the solver would take the column for a float32 one.
_SKEWED = 16  # The ratio of the largest value to the mean past which a column spans many orders.
_SAMPLE = 1024
_UNBOUNDED = 1e100


class _Operand(NamedTuple):
    vector: Vector
    error: ErrorBound

    @property
    def values(self) -> Floats:
        return self.vector.floats()

    @property
    def total(self) -> Sizes:
        return 0.0 if _is_exact(self.error) else total(self.error, self.values)


def total(error: ErrorBound, values: Floats) -> Sizes:
    """The bound on each value's error."""
    if _is_zero(error.relative):
        return error.absolute
    sizes: Floats = apply(np.abs, values)
    sizes *= error.relative
    if not _is_zero(error.absolute):
        sizes += error.absolute
    return sizes


def as_floats(vector: Vector) -> ErrorBound:
    """The error of `vector.floats()`."""
    if not vector.is_exact:
        return vector.error
    is_whole = vector.per_second == 1 and magnitude(vector.values) <= EXACT_INTEGERS
    return EXACT if is_whole else ErrorBound(ULP)


def propagated(name: str, result: Vector, *operands: Vector) -> ErrorBound:
    """The error of what an operator or a built-in function made of its operands."""
    if result.is_exact:
        return EXACT
    if name == "I" or (name == "-" and len(operands) == 1):
        return operands[0].error
    if all(operand.is_exact and operand.per_second == 1 for operand in operands):
        if name == "*" and np.abs(result.values).max(initial=0) < EXACT_INTEGERS:
            return EXACT
        if name in ("//", "%"):  # Floats only because some divisor is 0.
            return ErrorBound(EPSILON)
    name = name.replace("arc", "a")
    given = [_Operand(operand, as_floats(operand)) for operand in operands]
    if name in _SLOPES:
        (x,), y = given, result.values
        error = x.total
        return ErrorBound(2 * ULP, _times(error, lambda: _SLOPES[name](x.values, y, error)))
    return _RULES[name](result.values, *given)


def over_rows(error: ErrorBound, values: Floats) -> tuple[float, float]:
    """One relative and one absolute bound, which together hold for every one of the values.

    A relative bound alone would be huge wherever digits cancel. An absolute one alone would swamp
    the small values of a column that spans many orders, and a group may have only those.
    """
    relative, absolute = largest(error.relative), error.absolute
    if relative > _MOST_RELATIVE:
        excess = np.maximum(error.relative - _MOST_RELATIVE, 0.0)
        relative, absolute = _MOST_RELATIVE, absolute + excess * np.abs(values)
    worst = largest(absolute)
    if isinstance(absolute, float) or not worst:
        return relative, worst
    # Each form below holds for every row. A sample only chooses among them, which spares passes.
    step = len(values) // _SAMPLE + 1
    sizes, errors = np.abs(values[::step]), absolute[::step]
    if largest(errors / sizes) <= _FEW_ROUNDINGS:
        ratios = apply(np.divide, absolute, values)
        if (ratio := _largest_magnitude(ratios)) <= _FEW_ROUNDINGS:
            return relative + ratio, 0.0
    if not (_is_skewed(errors, worst) and _is_skewed(sizes, top := _largest_magnitude(values))):
        return relative, worst
    ratio = min(2 * worst / top, _MOST_RELATIVE)
    return relative + ratio, largest(apply(np.subtract, absolute, total(ErrorBound(ratio), values)))


def _is_skewed(sample: Floats, top: float) -> bool:
    return not top * len(sample) <= _SKEWED * sample.sum()


def of_weights(error: ErrorBound, weights: Floats) -> float:
    """One relative bound. A weight that is 0 but for rounding is measured against the largest."""
    if _is_zero(error.absolute):
        return largest(error.relative)
    errors = total(error, weights)
    return largest(errors / np.where(weights > 32 * errors, weights, largest(weights)))


def largest(sizes: Sizes) -> float:
    top = sizes if type(sizes) is float else np.fmax.reduce(sizes, axis=None, initial=0.0)
    return min(max(0.0, float(top)), _UNBOUNDED)


def _largest_magnitude(values: Floats) -> float:
    return max(largest(values), largest(-float(np.fmin.reduce(values, initial=0.0))))


def _is_zero(sizes: Sizes) -> bool:
    return isinstance(sizes, float) and not sizes


def _is_exact(error: ErrorBound) -> bool:
    return error is EXACT or all(map(_is_zero, error))


def _times(error: Sizes, slope: Callable[[], Any]) -> Sizes:
    """The product, with 0·∞ as 0. The slope is not even computed for an exact operand."""
    if _is_zero(error):
        return 0.0
    product: Sizes = apply(np.multiply, error, slope())
    return np.fmax(product, 0.0) if np.isnan(np.max(product, initial=0.0)) else product


def _sum(a: Sizes, b: Sizes) -> Sizes:
    return b if _is_zero(a) else a if _is_zero(b) else apply(np.add, a, b)


def _add(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    if _is_exact(a.error) and _is_exact(b.error):
        return ErrorBound(EPSILON)
    parts = (x.values[:end] for end in (_SAMPLE, None) for x in (a, b))  # A few often settle it.
    if not all(part.min(initial=0.0) >= 0 for part in parts):
        return _subtract(y, a, b)
    relative = np.maximum(a.error.relative, b.error.relative)  # Nothing cancels.
    return ErrorBound(relative + EPSILON, _sum(a.error.absolute, b.error.absolute))


def _subtract(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    return ErrorBound(EPSILON, _sum(a.total, b.total))


def _multiply(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    from_a = _times(a.error.absolute, lambda: _sum(np.abs(b.values), b.error.absolute))
    from_b = _times(b.error.absolute, lambda: apply(np.abs, a.values))
    return ErrorBound(a.error.relative + b.error.relative + EPSILON, _sum(from_a, from_b))


def _divide(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    absolute = _sum(a.error.absolute, _times(b.error.absolute, lambda: apply(np.abs, y)))
    relative = a.error.relative + b.error.relative + EPSILON
    return ErrorBound(relative, _times(absolute, lambda: 1 / np.abs(b.values)))


def _power(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    def slope() -> Sizes:
        base = np.abs(a.values) + a.error.absolute * (b.values > 0)
        return np.maximum(np.abs(b.values), 1.0) * base ** (b.values - 1)

    from_base = _times(a.error.relative, lambda: apply(np.abs, b.values))
    from_exponent = _times(b.total, lambda: apply(np.abs, np.log(np.abs(a.values))) * (y != 0))
    return ErrorBound(ULP + from_base + from_exponent, _times(a.error.absolute, slope))


def _exp(y: Floats, x: _Operand) -> ErrorBound:
    relative = x.total
    if not (_is_zero(relative) or y.min(initial=1.0) > 0):
        relative = _times(relative, lambda: y > 0)
    return ErrorBound(_sum(ULP, relative))


def _sqrt(y: Floats, x: _Operand) -> ErrorBound:
    relative, absolute = x.error
    return ErrorBound(
        relative / 2 + EPSILON, _times(absolute, lambda: 1 / np.sqrt(x.values + absolute))
    )


def _logarithm(base: float, own: float) -> Callable[[Floats, _Operand], ErrorBound]:
    def rule(y: Floats, x: _Operand) -> ErrorBound:
        relative = _sum(x.error.relative, _times(x.error.absolute, lambda: 1 / x.values))
        return ErrorBound(own, relative / math.log(base))

    return rule


def _atan2(angle: Floats, y: _Operand, x: _Operand) -> ErrorBound:
    moved = _sum(
        _times(y.total, lambda: apply(np.abs, x.values)),
        _times(x.total, lambda: apply(np.abs, y.values)),
    )
    return ErrorBound(2 * ULP, _times(moved, lambda: np.hypot(y.values, x.values) ** -2))


def _choice(y: Floats, *operands: _Operand) -> ErrorBound:
    """An operand that was not chosen matters only if it is within its error of the one that was."""
    if all(_is_zero(x.error.absolute) and isinstance(x.error.relative, float) for x in operands):
        return ErrorBound(max(largest(x.error.relative) for x in operands))
    a, b = (x.total - np.abs(x.values - y) for x in operands)
    return ErrorBound(0.0, np.fmax(np.fmax(a, b), 0.0))


def _jumps(error: Sizes, step: Sizes) -> Sizes:
    """The error of a step function, given that of its argument."""
    return _times(error, lambda: (error > _MOST_STEP_ERROR * step) * (1 + step / error))


def _round(y: Floats, x: _Operand, digits: _Operand | None = None) -> ErrorBound:
    if digits is None:
        return ErrorBound(0.0, _jumps(x.total, 1.0))
    return ErrorBound(ULP, _jumps(x.total, 10.0 ** -float(digits.values[0])))


def _floor_divide(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    moved = _sum(a.total, _times(b.total, lambda: apply(np.abs, y)))
    return ErrorBound(ULP, _jumps(_times(moved, lambda: 1 / np.abs(b.values)), 1.0))


def _remainder(y: Floats, a: _Operand, b: _Operand) -> ErrorBound:
    moved = _sum(a.total, _times(b.total, lambda: apply(np.abs, a.values // b.values)))
    return ErrorBound(EPSILON, _sum(moved, _jumps(moved, np.abs(b.values))))


_RULES: dict[str, Callable[..., ErrorBound]] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": _divide,
    "//": _floor_divide,
    "%": _remainder,
    "**": _power,
    "abs": lambda y, x: x.error,
    "sign": lambda y, x: EXACT,
    **dict.fromkeys(("sin", "cos"), lambda y, x: ErrorBound(ULP, x.total)),
    "exp": _exp,
    "sqrt": _sqrt,
    "log": _logarithm(math.e, ULP),
    "log2": _logarithm(2, ULP),
    "log10": _logarithm(10, 2 * ULP),
    "atan2": _atan2,
    **dict.fromkeys(("floor", "ceil", "round"), _round),
    **dict.fromkeys(("minimum", "maximum", "fill_null"), _choice),
}

# Bounds on |f′(x)|, given x, f(x) and the error of x, which keeps a vertical tangent's finite.
_SLOPES: dict[str, Callable[[Floats, Floats, Sizes], Any]] = {
    **dict.fromkeys(("sinh", "cosh"), lambda x, y, error: 1 + np.abs(y)),
    **dict.fromkeys(
        ("asin", "acos", "acosh"), lambda x, y, error: 2 / np.sqrt(np.abs(1 - x * x) + error)
    ),
    "tan": lambda x, y, error: 1 + y * y,
    "tanh": lambda x, y, error: 1 - y * y,
    "atan": lambda x, y, error: 1 / (1 + x * x),
    "asinh": lambda x, y, error: 1 / np.hypot(1, x),
    "atanh": lambda x, y, error: 1 / (1 - x * x),
    "log1p": lambda x, y, error: 1 / (1 + x),
    "expm1": lambda x, y, error: 1 + y,
}
