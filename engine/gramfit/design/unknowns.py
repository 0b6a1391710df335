"""The arguments of a basis that depend on all the rows: domains, knots, means and deviations."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gramfit.design.arguments import Arguments
from gramfit.design.budget import check_width
from gramfit.design.splines import given_knots, knot_count
from gramfit.formula import (
    Call,
    Constant,
    Expression,
    Items,
    error_at,
    name_of,
    unparse,
    walk,
    with_operands,
)

Supply = Callable[[Arguments], Mapping[str, Any]]
"""Gives values for the arguments that a call lacks, leaving out any that it does not know."""

_UNKNOWNS = {
    "bs": ("knots", "domain"),
    "center": ("mean",),
    "chebyshev": ("domain",),
    "legendre": ("domain",),
    "ns": ("knots", "domain"),
    "s": ("domain",),
    "scale": ("mean", "sd"),
    "te": ("domain",),
}


def lacking(arguments: Arguments) -> list[str]:
    """The arguments that the call needs and was not given."""
    if not arguments.bounded:  # A cycle is its own domain.
        return []
    names = (name for name in _UNKNOWNS[arguments.call.function] if name not in arguments.given)
    return [name for name in names if name != "knots" or knot_count(arguments)]


def _calls(expressions: Iterable[Expression]) -> Iterator[Arguments]:
    for node in walk(expressions):
        if isinstance(node, Call) and node.function in _UNKNOWNS:
            yield Arguments(node)


def is_complete(expressions: Iterable[Expression]) -> bool:
    return not any(map(lacking, _calls(expressions)))


def innermost(expressions: Iterable[Expression]) -> list[Arguments]:
    """The calls that lack something, but whose variables can be computed."""
    return [call for call in _calls(expressions) if lacking(call) and is_complete(call.variables)]


def completed(expression: Expression, supply: Supply) -> Expression:
    """The expression with what its calls lack filled in. It keeps its span, and so its name."""
    if not isinstance(expression, Call):
        return expression
    call = with_operands(expression, lambda operand: completed(operand, supply))
    if call.function not in _UNKNOWNS or not (names := lacking(arguments := Arguments(call))):
        return call
    values = supply(arguments)
    added = ((name, _literal(values[name])) for name in names if name in values)
    return replace(call, keywords=(*call.keywords, *added))


def _literal(value: Any) -> Expression:
    return Items(tuple(map(_literal, value))) if isinstance(value, tuple) else Constant(value)


def domain_argument(domains: list[Any]) -> Any:
    """How a call writes the domains of its variables."""
    return tuple(domains) if len(domains) > 1 else domains[0]


def with_examples(factors: Iterable[Expression]) -> dict[Expression, Expression]:
    """Each factor completed with made-up values."""
    factors, knots = list(factors), 0
    for arguments in _calls(factors):
        knots += knot_count(arguments) if "knots" in lacking(arguments) else 0
        check_width("The formula", knots)
    return {factor: completed(factor, _example) for factor in factors}


def require_complete(factor: Expression) -> None:
    if not is_complete([factor]):
        raise error_at(
            factor,
            f"{name_of(factor)} depends on all the rows, and a state or a one-shot stream "
            f"cannot look ahead. Write {unparse(with_examples([factor])[factor])} with values that "
            "suit the data. gramfit.fit finds them in files or a table, and its `formula` shows "
            "them.",
        )


def _example(arguments: Arguments) -> dict[str, Any]:
    """Values that make a valid call, whatever else it was given."""
    if "knots" not in _UNKNOWNS[arguments.call.function]:
        return {"mean": 0, "sd": 1, "domain": domain_argument([(0, 1)] * len(arguments.bounded))}
    steps = knot_count(arguments) + 1
    if "domain" in arguments.given:
        low, high = arguments.interval("domain", arguments.get("domain"))
        return {"knots": tuple(low + (high - low) * i / steps for i in range(1, steps))}
    if knots := given_knots(arguments):
        margin = max(1.0, -knots[0], knots[-1])
        return {"domain": (knots[0] - margin, knots[-1] + margin)}
    return {"knots": tuple(range(1, steps)), "domain": (0, steps)}


def inheriting(factors: Iterable[Expression]) -> Supply:
    """For a sub-model: supplies the arguments of the like calls among the full model's factors."""
    known = list(_calls(factors))

    def supply(arguments: Arguments) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in lacking(arguments):
            each = [_inherited(arguments, name, x, known) for x in arguments.bounded]
            if None not in each:
                values[name] = domain_argument(each)
        return values

    return supply


def _inherited(arguments: Arguments, name: str, x: Expression, known: list[Arguments]) -> Any:
    """The argument's value in the known call on `x` that is most like this one, or None."""
    family = ("center", "scale") if name == "mean" else (arguments.call.function,)
    alike = [other for other in known if other.call.function in family and x in other.bounded]
    if "knots" in _UNKNOWNS[arguments.call.function]:
        count = len(given_knots(arguments)) or knot_count(arguments)
        alike = [other for other in alike if len(given_knots(other)) == count]
    if not alike:
        return None

    def likeness(other: Arguments) -> tuple[bool, bool]:
        """Whether it was typed the same, and whether it has all of this call's arguments."""
        has_arguments = set(arguments.given.items()) <= set(other.given.items())
        return other.call.span.text == arguments.call.span.text, has_arguments

    best = max(alike, key=likeness)
    if name != "domain":
        return best.get(name)
    return best.domains()[best.variables.index(x)]
