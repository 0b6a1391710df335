"""Arithmetic such as `I((x - 2000)**2)`, as an exact polynomial in the columns that it names."""

import math
from collections.abc import Callable
from fractions import Fraction

from gramfit.base import limits
from gramfit.design import polynomials
from gramfit.design.arguments import Arguments
from gramfit.design.polynomials import Polynomial
from gramfit.design.variables import Value, without_identity
from gramfit.formula import Call, Constant, Expression, columns_of, with_operands

# Centring a monomial takes a column for each of its divisors. With more, it is computed by row.
_MOST_DIVISORS = 256


def spell_out_scaling(expression: Expression) -> Expression:
    """The expression with each center() and scale() replaced by its arithmetic."""
    if not isinstance(expression, Call):
        return expression
    call = with_operands(expression, spell_out_scaling)
    if call.function not in ("center", "scale"):
        return call
    arguments, scaled = Arguments(call), call.function == "scale"
    mean = arguments.number("mean", arguments.get("mean"))
    centred = Call("-", (arguments.variables[0], Constant(mean)), span=call.span)
    if not scaled:
        return centred
    sd = arguments.number("sd", arguments.get("sd"))
    if not sd > 0:
        raise arguments.error("scale() needs a column that varies, or an sd above 0. Drop it.")
    return Call("/", (centred, Constant(sd)), span=call.span)


def is_arithmetic(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in ("+", "-", "*", "/", "**")


def _is_within_limits(polynomial: Polynomial) -> bool:
    return all(
        1e-100 < max(coefficient, -coefficient) < 1e100
        and polynomials.degree(monomial) <= limits.DEGREE
        and polynomials.divisor_count(monomial) <= _MOST_DIVISORS
        for monomial, coefficient in polynomial
    )


def _number_in(expression: Expression) -> Fraction | None:
    if isinstance(expression, Constant) and not isinstance(expression.value, str):
        return Fraction(expression.value)
    return None


def expand(expression: Expression, variables: Callable[[Value], int]) -> Polynomial | None:
    """The expression as a polynomial, or None where that grows too large."""
    expression = without_identity(expression)
    if (number := _number_in(expression)) is not None:
        return polynomials.constant(number)
    if not columns_of(expression):
        return None
    parts = _operands(expression)
    if parts is None:
        return polynomials.variable(variables(Value(expression)))
    assert isinstance(expression, Call)
    is_sum = expression.function in ("+", "-")
    result: Polynomial = () if is_sum else polynomials.ONE
    for operand, coefficient in parts:
        if (part := expand(operand, variables)) is None:
            return None
        if len(result) * len(part) > 2 * _MOST_DIVISORS:
            return None
        part = tuple((monomial, value * coefficient) for monomial, value in part)
        result = polynomials.add(result + part) if is_sum else polynomials.product((result, part))
        if len(result) > _MOST_DIVISORS or not _is_within_limits(result):
            return None
    return result


def _operands(call: Expression) -> list[tuple[Expression, polynomials.Rational]] | None:
    """The operands of a sum or a product, each with its coefficient; None for any other call.

    A quotient by constants and a whole power are products. A sum may have only one operand that is
    no constant, so `a - b` is computed row by row.
    """
    if not isinstance(call, Call) or not is_arithmetic(call):
        return None
    first, *rest = call.arguments
    numbers = list(map(_number_in, rest))
    if call.function in ("+", "-"):
        if sum(_number_in(operand) is None for operand in call.arguments) > 1:
            return None
        sign = -1 if call.function == "-" else 1
        return [(first, 1 if rest else sign), *((operand, sign) for operand in rest)]
    if call.function == "*":
        return [(operand, 1) for operand in call.arguments]
    if call.function == "/":
        divisor = math.prod(number or 0 for number in numbers)
        return [(first, 1 / Fraction(divisor))] if divisor else None
    power = numbers[0]
    whole = power is not None and power.denominator == 1 and 1 <= power <= limits.DEGREE
    return [(first, 1)] * int(power or 0) if whole else None
