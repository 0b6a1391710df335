"""Binding each factor of a formula to variables and labels."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gramfit.base import labels, limits
from gramfit.base.kinds import Kind
from gramfit.design import polynomials, splines
from gramfit.design.arguments import PARAMETERS, Arguments, unit_of
from gramfit.design.budget import Budget, check_width
from gramfit.design.expansion import expand, is_arithmetic, spell_out_scaling
from gramfit.design.factors import Categorical, Factor, Harmonic, Numeric, PSpline, Smooth, Spline
from gramfit.design.meanings import is_calendar_field
from gramfit.design.polynomials import Polynomial
from gramfit.design.variables import (
    Label,
    Numbering,
    Orthogonal,
    Phase,
    Value,
    Variable,
    Wave,
    without_identity,
)
from gramfit.formula import Call, Expression, columns_of, error_at, name_of


class Shape(NamedTuple):
    """What an expression gives: its kind, and for a user's function how many columns."""

    kind: Kind
    width: int = 1


Probe = Callable[[Expression], Shape]
"""Finds an expression's shape in the source that is being bound."""


class Binder:
    """Binds a formula's factors, numbering each variable and label as it first meets it."""

    def __init__(
        self, probe: Probe, variables: tuple[Variable, ...] = (), known: tuple[Label, ...] = ()
    ) -> None:
        self._probe, self._budget = probe, Budget()
        self.variables = Numbering(variables)
        self.labels = Numbering(known)

    def factor(self, expression: Expression) -> Factor | Smooth:
        name = name_of(expression)
        expression = spell_out_scaling(expression)
        if isinstance(expression, Call) and expression.function in PARAMETERS:
            return _BASES[expression.function](self, name, Arguments(expression))
        kind, width = self._shape(expression)
        if kind in (Kind.LABEL, Kind.BOOLEAN) or is_calendar_field(expression):
            return self.category(expression)
        if width == 1:
            return Numeric((name,), (self._polynomial(expression),))
        check_width(name, width)
        outputs = [polynomials.variable(self.variables(Value(expression, i))) for i in range(width)]
        return _numbered(name, map(str, range(width)), outputs)

    def category(self, expression: Expression) -> Categorical:
        """The expression as a label, whatever its kind."""
        name, expression = name_of(expression), spell_out_scaling(expression)
        if isinstance(expression, Call) and expression.function == "C":
            return self._explicit_category(name, Arguments(expression))
        self._shape(expression)
        return Categorical(name, self.labels(Label(expression)))

    def number(self, expression: Expression) -> Expression:
        """The expression, checked to give one number a row."""
        expression = spell_out_scaling(expression)
        kind, width = self._shape(expression)
        if kind is Kind.LABEL or width > 1:
            held = "labels" if width == 1 else f"{width} columns"
            raise error_at(
                expression,
                f"{name_of(expression)} gives {held}, and one number a row is needed here. "
                'Use a numeric column, or convert this one, as in I(answer == "yes").',
            )
        return without_identity(expression)

    def variable(self, expression: Expression) -> int:
        """The number of the variable that is this expression, computed row by row."""
        return self.variables(Value(self.number(expression)))

    def _shape(self, expression: Expression) -> Shape:
        shape = self._probe(expression)
        if not columns_of(expression):
            raise error_at(expression, "This is the same in every row. Name a column in it.")
        if shape.kind is Kind.OTHER:
            raise error_at(
                expression,
                f"{name_of(expression)} holds lists or records. Flatten it into plain columns.",
            )
        return shape

    def _polynomial(self, expression: Expression) -> Polynomial:
        """Products, whole powers, shifts and scalings stay symbolic; the rest is computed."""
        expression = without_identity(expression)
        trial = Numbering[Value]()  # So that an expansion that fails adds no variables.
        if is_arithmetic(expression) and expand(expression, trial):
            for value in trial.seen:
                self.number(value.expression)
            return expand(expression, self.variables) or ()
        return polynomials.variable(self.variables(Value(expression)))

    def _explicit_category(self, name: str, arguments: Arguments) -> Categorical:
        missing = arguments.get("missing", "drop")
        if missing not in ("drop", "level"):
            raise arguments.error('missing must be "drop" or "level". Write one.', "missing")
        if isinstance(reference := arguments.get("ref"), tuple):
            raise arguments.error('ref is one level. Write ref="a" or ref=1, say.', "ref")
        self._shape(arguments.variables[0])
        label = self.labels(Label(arguments.variables[0], missing == "level"))
        return Categorical(name, label, labels.canonical(reference))

    def _poly(self, name: str, arguments: Arguments) -> Numeric:
        degree = arguments.whole("degree", limits.DEGREE)
        if not arguments.flag("raw", True):
            raise arguments.error(
                "poly() gives raw powers. Use legendre() for an orthogonal basis."
            )
        bases = [self._polynomial(self.number(each)) for each in arguments.variables]

        @functools.cache
        def power(axis: int, p: int) -> Polynomial:
            return (
                bases[axis] if p == 1 else self._budget.product((power(axis, p - 1), bases[axis]))
            )

        return self._total_degree(name, arguments, degree, power)

    def _orthogonal(self, name: str, arguments: Arguments) -> Numeric:
        degree = arguments.whole("degree", limits.SERIES_DEGREE)
        domains = [arguments.interval("domain", domain) for domain in arguments.domains()]
        axes = [self.number(each) for each in arguments.variables]

        def member(axis: int, p: int) -> Polynomial:
            function = Orthogonal(axes[axis], arguments.call.function, domains[axis], p)
            return polynomials.variable(self.variables(function))

        return self._total_degree(name, arguments, degree, member)

    def _total_degree(
        self, name: str, arguments: Arguments, degree: int, member: Callable[[int, int], Polynomial]
    ) -> Numeric:
        """The products Π member(axis, power) over the variables, up to a total degree."""
        count = len(arguments.variables)
        check_width(name, math.comb(count + degree, count) - 1)
        self._budget.spend(count * math.comb(count + degree, count) // 100)
        powers = list(polynomials.exponents(count, degree))
        columns = [
            self._budget.product(member(a, p) for a, p in enumerate(each) if p) for each in powers
        ]
        return _numbered(name, (".".join(map(str, each)) for each in powers), columns)

    def _phase(self, arguments: Arguments, axis: int, key: str, period: object) -> Phase:
        expression = self.number(arguments.variables[axis])
        is_time = self._probe(expression).kind in (Kind.TIME, Kind.DURATION)
        if period is None and is_time:
            raise arguments.error('A time has no natural period. Add one, such as period="1d".')
        length = arguments.period(key, math.tau if period is None else period, is_time)
        origin = arguments.each("origin", arguments.get("origin", 0))[axis]
        return Phase(expression, 1 / length, arguments.number("origin", origin))

    def _waves(
        self,
        name: str,
        angles: Mapping[str, tuple[tuple[Phase, int], ...]],
        periods: Sequence[object],
    ) -> Numeric:
        """A cosine and a sine for each angle, which is a multiple of each variable's phase.

        `periods` has each angle's period as typed, which gives the unit that reports show it in.
        """
        names, columns, harmonics = [], [], []
        for (suffix, angle), period in zip(angles.items(), periods, strict=True):
            terms = tuple((phase, multiple) for phase, multiple in angle if multiple)
            for function in ("cos", "sin"):
                names.append(f"{name}[{function}{suffix}]")
                columns.append(polynomials.variable(self.variables(Wave(terms, function == "sin"))))
            frequencies = tuple(phase.frequency * multiple for phase, multiple in angle)
            short = suffix[1:-1] if suffix.startswith("(") else suffix
            harmonics.append(Harmonic(f"{name}[{short}]", frequencies, short, unit_of(period)))
        return Numeric(tuple(names), tuple(columns), tuple(harmonics))

    def _fourier(self, name: str, arguments: Arguments) -> Numeric:
        order, count = arguments.whole("n", limits.COLUMNS // 2), len(arguments.variables)
        check_width(name, (2 * order + 1) ** count - 1)
        periods = arguments.each("period", arguments.get("period"))
        phases = [self._phase(arguments, axis, "period", p) for axis, p in enumerate(periods)]
        # A wave and its opposite are one wave, so the first multiple that is not 0 is positive.
        box = itertools.product(range(-order, order + 1), repeat=count)
        multiples = sorted(
            (m for m in box if m > (0,) * count), key=lambda m: (max(map(abs, m)), m)
        )
        angles = {
            (str(m[0]) if count == 1 else f"({','.join(map(str, m))})"): tuple(
                zip(phases, m, strict=True)
            )
            for m in multiples
        }
        return self._waves(name, angles, [periods[0] if count == 1 else None] * len(angles))

    def _harmonics(self, name: str, arguments: Arguments) -> Numeric:
        periods = arguments.named("periods")
        if not 0 < len(periods) == len(dict(periods)) == len({period for _, period in periods}):
            raise arguments.error(
                'periods must list different periods, as [12.42, 24] or {"M2": 12.42, "S1": 24}.',
                "periods",
            )
        check_width(name, 2 * len(periods))
        angles = {f"({key})": ((self._phase(arguments, 0, "periods", p), 1),) for key, p in periods}
        return self._waves(name, angles, [period for _, period in periods])

    def _spline(self, name: str, arguments: Arguments) -> Spline:
        expression = self.number(arguments.variables[0])
        natural, intercept = arguments.call.function == "ns", arguments.flag("intercept", False)
        degree = arguments.whole("degree", limits.SPLINE_DEGREE, default=3)
        knots, domain = splines.knots_and_domain(arguments)
        local = splines.local_variable(expression, knots, domain, natural)
        label, variable = self.labels(Label(local)), self.variables(local)
        spline = Spline(name, label, variable, degree, knots, domain, intercept, natural)
        check_width(name, spline.size)
        return spline

    def _smooth(self, name: str, arguments: Arguments) -> Smooth:
        count = len(arguments.variables)
        if arguments.call.function == "te" and not count == len({*arguments.variables}) == 2:
            raise arguments.error(
                "te() takes two different columns. For one, write s(x); for more, add terms."
            )
        return Smooth(tuple(self._p_spline(name, arguments, axis) for axis in range(count)))

    def _p_spline(self, name: str, arguments: Arguments, axis: int) -> PSpline:
        expression, cyclic = self.number(arguments.variables[axis]), axis >= len(arguments.bounded)
        k = arguments.each("k", arguments.get("k", 20))[axis]
        if not (isinstance(k, int) and 4 <= k <= limits.SMOOTH_SIZE):
            most = f"{limits.SMOOTH_SIZE:,}"
            raise arguments.error(f"k must be a whole number from 4 to {most}. Give one.", "k")
        sp = arguments.each("sp", arguments.get("sp"))[axis]
        if sp is not None and not (type(sp) in (int, float) and 1e-100 <= sp <= 1e100):
            raise arguments.error(
                "sp must be above zero, from 1e-100 to 1e100. For no penalty, use bs().", "sp"
            )
        if not cyclic:
            domain = arguments.interval("domain", arguments.domains()[axis])
        elif "domain" in arguments.given and not arguments.bounded:
            raise arguments.error("A cycle's domain is its period. Leave domain= out.", "domain")
        else:
            is_time = self._probe(expression).kind in (Kind.TIME, Kind.DURATION)
            domain = 0.0, float(arguments.period("period", arguments.periods[axis], is_time))
        knots = splines.even_knots(arguments, domain, k if cyclic else k - 3)
        local = splines.local_variable(expression, knots, domain, natural=not cyclic)
        local = replace(local, domain=None, period=domain[1]) if cyclic else local
        label, variable = self.labels(Label(local)), self.variables(local)
        return PSpline(name, label, variable, 3, knots, domain, True, False, cyclic, sp)


_BASES: dict[str, Callable[[Binder, str, Arguments], Factor | Smooth]] = {
    "C": Binder._explicit_category,
    "bs": Binder._spline,
    "chebyshev": Binder._orthogonal,
    "fourier": Binder._fourier,
    "harmonics": Binder._harmonics,
    "legendre": Binder._orthogonal,
    "ns": Binder._spline,
    "poly": Binder._poly,
    "s": Binder._smooth,
    "te": Binder._smooth,
}


def _numbered(name: str, suffixes: Iterable[str], columns: Iterable[Polynomial]) -> Numeric:
    return Numeric(tuple(f"{name}[{suffix}]" for suffix in suffixes), tuple(columns))
