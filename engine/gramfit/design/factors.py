"""What a formula's factors are once they are bound to a source's kinds."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from gramfit.base import labels
from gramfit.design.polynomials import Polynomial


class Harmonic(NamedTuple):
    name: str
    frequencies: tuple[Fraction, ...]  # Turns per unit of each variable.
    short_name: str  # Within its term.
    unit: tuple[str, Fraction]  # That its period was typed in, and its length.


@dataclass(frozen=True, slots=True)
class Numeric:
    """One or more named columns, each a polynomial in the variables."""

    names: tuple[str, ...]
    columns: tuple[Polynomial, ...]
    harmonics: tuple[Harmonic, ...] = field(default=(), compare=False)  # Of columns in pairs.


@dataclass(frozen=True, slots=True)
class Categorical:
    """An indicator for each level of a label. The levels are known only when solving."""

    name: str
    label: int
    reference: labels.Value = None  # None for the first level.
    absorbed: bool = False  # A fixed effect, which has no reference level.


@dataclass(frozen=True, slots=True)
class Spline:
    """Functions that are, on each interval, polynomials in a local variable.

    The interval is a label, so a row costs the same however many knots there are.
    """

    name: str
    label: int
    variable: int
    degree: int
    knots: tuple[float, ...]
    domain: tuple[float, float]
    intercept: bool
    natural: bool

    @property
    def size(self) -> int:
        return len(self.knots) + self.degree + self.intercept - 2 * self.natural


@dataclass(frozen=True, slots=True)
class PSpline(Spline):
    """Cubic B-splines on even knots, with a penalty on their coefficients' second differences."""

    cyclic: bool  # If not, it continues in a straight line beyond the domain.
    sp: float | None  # The penalty's strength, unless REML is to choose it.

    @property
    def size(self) -> int:
        return len(self.knots) + (1 if self.cyclic else 4)


class Smooth(NamedTuple):
    """`s()` or `te()`: the tensor product of a P-spline in each variable."""

    margins: tuple[PSpline, ...]


class Absorbed(NamedTuple):
    """A term after the bar: a constant for each combination of the factors, and perhaps slopes."""

    factors: tuple[Categorical, ...]
    slopes: tuple[int, ...] = ()  # Variables.


Discrete = Categorical | Spline
Factor = Numeric | Discrete
