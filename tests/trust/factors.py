"""Factors of a formula, each with its columns by name, from their definitions in exact numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa
from flint import arb, ctx, fmpq

from tests.exact import Product


@dataclass(eq=False)
class Factor:
    name: str
    text: str
    suffixes: list
    evaluate: Callable  # From the exact values of the kept rows to a list of columns.
    number: object
    computed: bool = False  # Whether gramfit must round to evaluate it.
    magnifies: float = 1.0  # How many times the stored values' relative rounding it can show.

    @property
    def rounding(self):
        return self.number.rounding * self.magnifies

    @property
    def width(self):
        return len(self.suffixes)

    def columns(self, kept):
        columns = self.evaluate(self.number.exact[kept])
        return {self.text + end: c for end, c in zip(self.suffixes, columns, strict=True)}


class Category:
    computed, rounding, magnifies = False, 0.0, 1.0

    def __init__(self, rng, name, n):
        self.name, self.width = name, int(rng.integers(2, 5))
        self.codes = rng.choice(self.width, n, p=rng.dirichlet(np.full(self.width, 3)))
        if rng.random() < 0.4:
            self.codes.sort()
        storage = rng.integers(4)
        self.levels = [10, -3, 2, 7] if storage < 2 else ["b", "a", "NA", "é"]
        self.stored = pa.array(self.levels).take(self.codes)
        if storage == 1:
            self.stored = self.stored.cast(pa.float32())
        if storage == 3:
            self.stored = self.stored.dictionary_encode()
        self.text = f"C({name})" if storage < 2 else name

    def columns(self, kept):
        codes = self.codes[kept]
        return {f"{self.text}[{self.levels[c]}]": (codes == c) * 1 for c in np.unique(codes)}


def draw_factor(rng, name, x, plain):
    def factor(text, suffixes, evaluate, computed=False, scale=np.inf):
        return Factor(name, text, suffixes, evaluate, x, computed, 1 + abs(floats).max() / scale)

    floats, kind = x.floats, rng.integers(16)
    low, high = float(floats.min()), float(floats.max())
    is_time = x.exact.dtype == object
    if plain or kind > 7 or (kind > 1 and (is_time or not high - low > 1e-12 * abs(high))):
        return factor(name, [""], lambda v: [v])
    if kind < 2:
        powers = range(1, rng.integers(3, 5))
        suffixes = [f"[{p}]" for p in powers]
        return factor(
            f"poly({name}, {powers[-1]})", suffixes, lambda v: [Product([v] * p) for p in powers]
        )
    if kind == 2:
        return factor(f"I({name}**2)", [""], lambda v: [Product([v, v])])
    if kind == 3:
        text = f"I(({name} - {abs(low)!r})**2)"
        return factor(text, [""], lambda v: [_square_about(abs(low), v)], scale=high - low)
    if kind == 4:
        text = f"log(abs({name}) + 2)"
        return factor(text, [""], lambda v: [_to_200_bits(lambda t: (abs(t) + 2).log(), v)], True)
    low, high = low - (high - low) / 100, high + (high - low) / 100
    domain = f"domain=[{low!r}, {high!r}]"
    if kind == 5:
        text = f"chebyshev({name}, 3, {domain})"
        return factor(text, ["[1]", "[2]", "[3]"], lambda v: _chebyshev(v, low, high), True)
    if kind == 6:
        knot = low + 0.4 * (high - low)
        text = f"bs({name}, degree=2, knots=[{knot!r}], {domain})"
        knots = [low] * 3 + [knot] + [high] * 3
        return factor(text, ["[1]", "[2]", "[3]"], lambda v: _splines(v, knots, 2)[1:], True)
    period = (high - low) * float(rng.choice([0.013, 0.7, 3]))
    waves = [lambda t: (2 * t / period).cos_pi(), lambda t: (2 * t / period).sin_pi()]
    text, suffixes = f"fourier({name}, 1, period={period!r})", ["[cos1]", "[sin1]"]
    return factor(text, suffixes, lambda v: [_to_200_bits(f, v) for f in waves], True, period / 7)


def _rational(value):
    return fmpq(*value.as_integer_ratio())


def _rationals(values):
    return np.array([_rational(value) for value in values.tolist()], object)


def _fractions(rationals):
    return [Fraction(int(value.p), int(value.q)) for value in rationals]


def _square_about(centre, values):
    return _fractions((_rationals(values) - _rational(centre)) ** 2)


def _to_200_bits(function, values):
    with ctx.workprec(300):
        scaled = [(function(arb(value)) * 2**200).mid().floor() for value in values.tolist()]
        return [Fraction(int(value.unique_fmpz()), 2**200) for value in scaled]


def _chebyshev(values, low, high):
    low, high = _rational(low), _rational(high)
    u = (2 * _rationals(values) - low - high) / (high - low)
    return [_fractions(column) for column in (u, 2 * u**2 - 1, 4 * u**3 - 3 * u)]


def _splines(values, knots, degree):
    """The Cox–de Boor recursion."""
    x, t = _rationals(values), [_rational(knot) for knot in knots]
    b = [((t[i] <= x) & (x < t[i + 1])).astype(int).astype(object) for i in range(len(t) - 1)]
    for d in range(1, degree + 1):
        ramps = [
            (x - t[i]) / (t[i + d] - t[i]) if t[i + d] > t[i] else x * 0 for i in range(len(b))
        ]
        b = [ramps[i] * b[i] + (1 - ramps[i + 1]) * b[i + 1] for i in range(len(b) - 1)]
    return [_fractions(column) for column in b]
