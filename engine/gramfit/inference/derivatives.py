"""An expression's value and gradient at given coefficients. Arithmetic on them is exact."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gramfit.expressions.arithmetic import STEPS, UNARY, complex_step
from gramfit.formula import Call, Column, Constant, Expression, error_at

_MOST_BITS = 4096  # Past this a fraction is rounded, so that nested powers stay cheap.
_MOST_EXACT_POWER = 64


class Dual(NamedTuple):
    """A dual number: a value, and its derivative by each coefficient that it depends on."""

    value: Fraction
    gradient: Mapping[str, Fraction]


def differentiate(node: Expression, coefficients: Mapping[str, Fraction]) -> Dual:
    """The expression, in which every name is one of the coefficients."""
    if isinstance(node, Column):
        return Dual(coefficients[node.name], {node.name: Fraction(1)})
    if isinstance(node, Constant) and not isinstance(node.value, bool | str):
        return Dual(Fraction(str(node.value)), {})  # As typed, so that 10 * 0.1 is 1.
    if not isinstance(node, Call) or node.keywords or (rule := _rule_for(node)) is None:
        raise error_at(
            node,
            "This is not a smooth function of the coefficients. Use + - * / ** and functions such "
            "as log, exp, sqrt, sin and atan2.",
        )
    operands = [differentiate(argument, coefficients) for argument in node.arguments]
    try:
        with np.errstate(all="ignore"):
            result = rule(*operands) if len(operands) < 3 else functools.reduce(rule, operands)
        for number in (result.value, *result.gradient.values()):
            float(number)  # Raises if it is out of range.
    except (ArithmeticError, ValueError):
        raise error_at(
            node,
            "At the fitted coefficients this has no finite value, or no derivative. "
            "Check their signs and sizes.",
        ) from None
    return result


def subtract(a: Dual, b: Dual) -> Dual:
    return _chain(a.value - b.value, (1, a), (-1, b))


def _chain(value: Fraction | float, *parts: tuple[Fraction | float, Dual]) -> Dual:
    """The chain rule, given a value's partial derivative by each of its operands."""
    gradient: dict[str, Fraction] = {}
    for partial, operand in parts:
        for name, derivative in operand.gradient.items():
            gradient[name] = _bounded(gradient.get(name, 0) + Fraction(partial) * derivative)
    return Dual(_bounded(Fraction(value)), gradient)


def _bounded(number: Fraction) -> Fraction:
    bits = number.numerator.bit_length() + number.denominator.bit_length()
    return number if bits <= _MOST_BITS else Fraction(float(number))


def _power(a: Dual, b: Dual) -> Dual:
    if not b.gradient and b.value.denominator == 1 and abs(b.value) <= _MOST_EXACT_POWER:
        n = b.value.numerator
        return _chain(a.value**n, (n and n * a.value ** (n - 1), a))
    value = math.pow(a.value, b.value)
    by_base = b.value * math.pow(a.value, b.value - 1) if a.gradient else 0
    return _chain(value, (by_base, a), (value * math.log(a.value) if b.gradient else 0, b))


def _atan2(y: Dual, x: Dual) -> Dual:
    square = x.value**2 + y.value**2
    return _chain(math.atan2(y.value, x.value), (x.value / square, y), (-y.value / square, x))


def _analytic(name: str, a: Dual) -> Dual:
    x = float(a.value)
    return _chain(float(UNARY[name](x)), (float(complex_step(name, x)), a))


_ONE_OPERAND: dict[str, Callable[..., Dual]] = {
    **{name: functools.partial(_analytic, name) for name in UNARY if name not in STEPS},
    "I": lambda a: a,
    "-": lambda a: _chain(-a.value, (-1, a)),
    "abs": lambda a: _chain(abs(a.value), (a.value / abs(a.value), a)),
}
_OPERATORS: dict[str, Callable[..., Dual]] = {
    "+": lambda a, b: _chain(a.value + b.value, (1, a), (1, b)),
    "-": subtract,
    "*": lambda a, b: _chain(a.value * b.value, (b.value, a), (a.value, b)),
    "/": lambda a, b: _chain(a.value / b.value, (1 / b.value, a), (-a.value / b.value**2, b)),
    "**": _power,
}


def _rule_for(call: Call) -> Callable[..., Dual] | None:
    if len(call.arguments) == 1:
        return _ONE_OPERAND.get(call.function)
    if call.function in ("atan2", "arctan2") and len(call.arguments) == 2:
        return _atan2
    return _OPERATORS.get(call.function)
