"""The numbers and labels that a row yields, of which every model column is a product."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Generic, TypeVar

from gramfit.formula import Call, Expression

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Value:
    """A stored column or a computed one. It is summed about a centre."""

    expression: Expression
    output: int | None = None  # Which column, if a user's function returns several.


@dataclass(frozen=True, slots=True)
class Unsummed:
    """A value that passes over the rows can read, but that enters no sum."""

    expression: Expression


@dataclass(frozen=True, slots=True)
class Orthogonal:
    """A Chebyshev or Legendre polynomial, with its domain mapped to [-1, 1]."""

    expression: Expression
    family: str
    domain: tuple[float, float]
    degree: int


@dataclass(frozen=True, slots=True)
class Local:
    """The distance from the edge of the interval that a value lies in, times its scale."""

    expression: Expression
    edges: tuple[float, ...]
    scales: tuple[float, ...]
    domain: tuple[float, float] | None  # None if every value is allowed.
    period: float | None = None  # Values are first taken modulo this.


@dataclass(frozen=True, slots=True)
class Phase:
    """frequency·(value − origin), in turns."""

    expression: Expression
    frequency: Fraction
    origin: float


@dataclass(frozen=True, slots=True)
class Wave:
    """The cosine or the sine of a sum of whole multiples of phases."""

    angle: tuple[tuple[Phase, int], ...]
    sine: bool


@dataclass(frozen=True, slots=True)
class Decay:
    """The factor by which age has shrunk a row's weight. A pass computes it from the time."""

    expression: Expression
    of_precision: bool = False  # If so, it is instead the reciprocal of the row's own weight.


Variable = Value | Orthogonal | Local | Wave | Decay


@dataclass(frozen=True, slots=True)
class Label:
    """Something to keep sums by: an expression's value, or the interval of a spline's variable."""

    source: Expression | Local
    missing_is_level: bool = False

    @property
    def expression(self) -> Expression:
        return self.source.expression if isinstance(self.source, Local) else self.source


class Numbering(Generic[T]):
    """Numbers things in the order in which they are first seen."""

    def __init__(self, seen: tuple[T, ...] = ()) -> None:
        self._numbers = {thing: number for number, thing in enumerate(seen)}

    def __call__(self, thing: T) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def seen(self) -> tuple[T, ...]:
        return tuple(self._numbers)


def without_identity(expression: Expression) -> Expression:
    """`x`, given `I(x)`."""
    while (
        isinstance(expression, Call)
        and expression.function == "I"
        and len(expression.arguments) == 1
        and not expression.keywords
    ):
        expression = expression.arguments[0]
    return expression
