"""The frozen trees that formula text becomes. Equality ignores how a tree was spelt."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

INEQUALITIES = ("<", "<=", ">", ">=")
MAPPING = "{}"  # The function of `{"name": value}`, which is a call with only keywords.


@dataclass(frozen=True, slots=True)
class Span:
    """Where a node stands in the text that it was parsed from."""

    source: str = ""
    start: int = 0
    end: int = 0

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    span: Span = field(default=Span(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Constant:
    value: bool | int | float | str
    span: Span = field(default=Span(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Items:
    """A bracketed list."""

    items: tuple[Expression, ...]
    span: Span = field(default=Span(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Call:
    """A function, or an operator named by its symbol: `-x` is Call("-", (x,)), `^` is "**".

    A run of one operator is one call, folded from the left: `a * b * c` has three arguments. A run
    that mixes `+` and `-` is a sum of negated arguments. So a long chain makes a shallow tree.

    A call to a user's function has its name in `user` and an empty `function`, so that it is never
    taken for a built-in function or basis of that name.
    """

    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()
    span: Span = field(default=Span(), compare=False, repr=False)
    user: str = ""


Expression = Column | Constant | Items | Call

Term = tuple[Expression, ...]
"""The factors of an interaction, in the order typed."""


@dataclass(frozen=True, slots=True)
class Formula:
    """`responses ~ terms | absorbed`, with every operator between terms multiplied out."""

    responses: tuple[Expression, ...]
    intercept: bool
    terms: tuple[Term, ...]
    absorbed: tuple[Term, ...] = ()
    functions: tuple[str, ...] = ()  # The names that are the user's, here and in the options.
    slopes: tuple[Term, ...] = ()  # For each absorbed term, what stands in its square brackets.
    offsets: Term = ()  # What stands in each offset(): a term whose coefficient is 1.
    endogenous: int = 0  # How many of the terms are. They come last.
    instruments: tuple[Term, ...] = ()  # Beyond the exogenous terms.

    @property
    def exogenous(self) -> tuple[Term, ...]:
        return self.terms[: len(self.terms) - self.endogenous]


def walk(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """Every node of the trees, in the order typed."""
    pending = list(expressions)[::-1]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(children(node)))


def children(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Call):
        return node.arguments + tuple(value for _, value in node.keywords)
    return node.items if isinstance(node, Items) else ()


def with_operands(call: Call, change: Callable[[Expression], Expression]) -> Call:
    """The call with each of its arguments changed, and its span kept."""
    keywords = tuple((name, change(value)) for name, value in call.keywords)
    return Call(call.function, tuple(map(change, call.arguments)), keywords, call.span, call.user)


def with_user_calls(node: Expression, names: Collection[str]) -> Expression:
    """The tree with each call to one of these names marked as the user's."""
    if not names or not isinstance(node, Call | Items):
        return node
    if isinstance(node, Items):
        return replace(node, items=tuple(with_user_calls(item, names) for item in node.items))
    call = with_operands(node, lambda operand: with_user_calls(operand, names))
    return replace(call, function="", user=call.function) if call.function in names else call


def columns_of(*expressions: Expression) -> tuple[str, ...]:
    """The names of the columns used, in order of first use."""
    return tuple(dict.fromkeys(node.name for node in walk(expressions) if isinstance(node, Column)))
