"""Fold the arithmetic in an argument that must not depend on the rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from gramfit.formula.dialects import ADVICE
from gramfit.formula.marks import error_at
from gramfit.formula.syntax import Call, Column, Constant, Expression, Items


def _power(base: float, exponent: float) -> float:
    rounded = math.pow(base, exponent)  # Overflows at once, where integers would fill the memory.
    whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return base**exponent if whole else rounded


_BINARY: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
}
_UNARY: dict[str, Callable[[float], float]] = {
    "-": operator.neg,
    "I": operator.pos,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
}


def constant_value(expression: Expression) -> Any:
    """The bool, int, float or str that the expression comes to, or a tuple for a list."""
    if isinstance(expression, Constant):
        return expression.value
    if isinstance(expression, Items):
        return tuple(map(constant_value, expression.items))
    if isinstance(expression, Column):
        raise error_at(
            expression,
            f"This must be a constant, but {expression.name!r} names a column. "
            "Write a number, or put text in quotes.",
        )
    if expression.function == "c" and not expression.keywords:  # A list, as R writes it.
        return tuple(map(constant_value, expression.arguments))
    table = _UNARY if len(expression.arguments) == 1 else _BINARY
    if expression.keywords or expression.function not in table:
        remedy = ADVICE.get(expression.function, "Write a number, text in quotes or a [list].")
        raise error_at(expression, f"This must be a constant. {remedy}")
    try:
        return _fold(expression)
    except (ArithmeticError, ValueError):
        raise error_at(expression, "This has no finite value. Check the arithmetic.") from None


def _fold(call: Call) -> float:
    value, *rest = map(_number, call.arguments)
    if not rest:
        return _UNARY[call.function](value)
    for operand in rest:
        value = _BINARY[call.function](value, operand)
        if not math.isfinite(value):
            raise OverflowError
    return value


def _number(expression: Expression) -> float:
    value = constant_value(expression)
    if not isinstance(value, int | float):
        raise error_at(expression, "Arithmetic needs a number here. Write one, without quotes.")
    return value
