"""R's `bs` and `ns` bases and P-splines, as exact polynomials on each interval between knots."""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np

from gramfit.base import limits
from gramfit.design.arguments import Arguments
from gramfit.design.factors import PSpline, Spline
from gramfit.design.variables import Local
from gramfit.formula import Expression
from gramfit_kernels.arrays import Floats

IntervalBasis = dict[int, list[Fraction]]
"""For each function that is not zero on an interval, its coefficients from the constant up."""


def knot_count(arguments: Arguments) -> int:
    """How many interior knots `df=` asks for."""
    degree = arguments.whole("degree", limits.SPLINE_DEGREE, default=3)
    least = (1 if arguments.call.function == "ns" else degree) + arguments.flag("intercept", False)
    df = arguments.whole("df", limits.COLUMNS, default=least)
    if df < least:
        raise arguments.error(f"This spline has at least {least} columns. Raise df.", "df")
    return df - least


def given_knots(arguments: Arguments) -> tuple[float, ...]:
    given = arguments.get("knots", ())
    listed = given if isinstance(given, tuple) else (given,)
    return tuple(sorted(arguments.number("knots", knot) for knot in listed))


def knots_and_domain(arguments: Arguments) -> tuple[tuple[float, ...], tuple[float, float]]:
    wanted, knots = knot_count(arguments), given_knots(arguments)
    domain = arguments.interval("domain", arguments.get("domain"))
    if "df" in arguments.given and len(knots) != wanted:
        raise arguments.error(
            f"This df needs {wanted} knots, not {len(knots)}. Leave df out.", "df"
        )
    for left, right in itertools.pairwise((domain[0], *knots, domain[1])):
        if not right - left > 1e-290:
            raise arguments.error(
                f"The knots must differ and lie inside the domain, but {right!r} follows {left!r}. "
                "Many tied values cause this: lower df, or give knots=[…].",
                "knots",
            )
    return knots, domain


def even_knots(arguments: Arguments, domain: tuple[float, float], count: int) -> tuple[float, ...]:
    """The interior knots that cut the domain into so many equal intervals."""
    low, high = map(Fraction, domain)
    knots = tuple(float(low + (high - low) * i / count) for i in range(1, count))
    if len({*knots, *domain}) <= count:
        raise arguments.error("The domain is too narrow for this many knots. Lower k.")
    return knots


def local_variable(
    expression: Expression, knots: tuple[float, ...], domain: tuple[float, float], natural: bool
) -> Local:
    return Local(expression, *_intervals(knots, domain, natural), None if natural else domain)


def even_values(spline: PSpline, points: Floats) -> Floats:
    """(points, functions): the basis at points of its domain, in float64."""
    edges, scales = _intervals(spline.knots, spline.domain, natural=not spline.cyclic)
    values, own = np.zeros((len(points), spline.size)), pieces(spline)
    for row, point in zip(values, points.tolist(), strict=True):
        at = bisect.bisect(edges, point) - 1
        for function, terms in own[at].items():
            row[function] = np.polyval([*map(float, terms[::-1])], (point - edges[at]) * scales[at])
    return values


def _intervals(
    knots: tuple[float, ...], domain: tuple[float, float], natural: bool
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each interval's edge, and a power of two that scales its width to about 1."""
    edges = (domain[0], *knots)
    widths = (right - left for left, right in itertools.pairwise((*edges, domain[1])))
    scales = tuple(math.ldexp(1.0, -math.frexp(width)[1]) for width in widths)
    if natural:  # It continues in a straight line beyond each end.
        return (domain[0], *edges, domain[1]), (scales[0], *scales, scales[-1])
    return edges, scales


@functools.lru_cache(maxsize=64)
def pieces(spline: Spline) -> list[IntervalBasis]:
    """The spline's functions on each interval of its local variable."""
    edges, scales = _intervals(spline.knots, spline.domain, natural=False)
    if isinstance(spline, PSpline):
        return _even_pieces(spline, edges, scales)
    ends = [(end,) * (spline.degree + 1) for end in spline.domain]
    knots = [Fraction(knot) for knot in (*ends[0], *spline.knots, *ends[1])]
    inside = [_b_splines(knots, spline.degree, i, Fraction(s)) for i, s in enumerate(scales)]
    if not spline.intercept:
        inside = [{f - 1: terms for f, terms in functions.items() if f} for functions in inside]
    if not spline.natural:
        return inside
    end = (Fraction(spline.domain[1]) - Fraction(edges[-1])) * Fraction(scales[-1])
    at_ends = [inside[0], {f: _shifted(terms, end) for f, terms in inside[-1].items()}]
    # As in R, the natural basis is the last columns of Q in the QR factors of the two constraints.
    curvature = np.zeros((spline.size + 2, 2))
    for side, functions in enumerate(at_ends):
        for function, terms in functions.items():
            curvature[function, side] = terms[2]
    mixing = np.linalg.qr(curvature, mode="complete").Q[:, 2:]
    left, right = ({f: terms[:2] for f, terms in functions.items()} for functions in at_ends)
    return [_mixed(functions, mixing) for functions in (left, *inside, right)]


def _even_pieces(
    spline: PSpline, edges: tuple[float, ...], scales: tuple[float, ...]
) -> list[IntervalBasis]:
    """The knots are exactly even, though the edges are rounded, so that a line has no penalty."""
    low, high = map(Fraction, spline.domain)
    width = (high - low) / len(edges)
    cardinal = _b_splines([*map(Fraction, range(-3, 5))], 3, 0, Fraction(1))

    def piece(interval: int, edge: float, terms: int = 4) -> IntervalBasis:
        start, step = (
            (Fraction(edge) - low) / width - interval,
            1 / (Fraction(scales[interval]) * width),
        )
        return {
            (interval + f) % spline.size: [
                c * step**p for p, c in enumerate(_shifted(own, start)[:terms])
            ]
            for f, own in cardinal.items()
        }

    inside = list(itertools.starmap(piece, enumerate(edges)))
    if spline.cyclic:
        return inside
    return [piece(0, edges[0], 2), *inside, piece(len(edges) - 1, spline.domain[1], 2)]


def _b_splines(knots: list[Fraction], degree: int, interval: int, scale: Fraction) -> IntervalBasis:
    """The Cox–de Boor recursion, carried out on polynomials."""
    last = interval + degree
    edge, functions = knots[last], {last: [Fraction(1)]}
    for order in range(1, degree + 1):
        raised = {f: [Fraction(0)] * (order + 1) for f in range(last - order, last + 1)}
        for f, terms in functions.items():
            span = knots[f + order] - knots[f]
            start, slope = (edge - knots[f]) / span, 1 / (scale * span)
            for power, term in enumerate(terms):
                level, rise = term * start, term * slope
                raised[f][power] += level
                raised[f][power + 1] += rise
                raised[f - 1][power] += term - level
                raised[f - 1][power + 1] -= rise
        functions = raised
    return functions


def _shifted(terms: list[Fraction], by: Fraction) -> list[Fraction]:
    return [
        sum((math.comb(p, q) * terms[p] * by ** (p - q) for p in range(q, len(terms))), Fraction())
        for q in range(len(terms))
    ]


def _mixed(functions: IntervalBasis, mixing: np.typing.NDArray[np.float64]) -> IntervalBasis:
    mixed: IntervalBasis = defaultdict(lambda: [Fraction(0)] * 4)
    for function, terms in functions.items():
        for target in np.flatnonzero(mixing[function]).tolist():
            for power, term in enumerate(terms):
                mixed[target][power] += term * Fraction(mixing[function, target])
    return dict(mixed)
