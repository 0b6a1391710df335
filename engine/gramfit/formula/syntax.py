"""The frozen trees that formula text becomes. Equality ignores how a tree was spelt."""

from __future__ import annotations

from dataclasses import dataclass, field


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
    """A function, or an operator named by its symbol: `-x` is Call("-", (x,)), `^` is "**"."""

    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()
    span: Span = field(default=Span(), compare=False, repr=False)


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
