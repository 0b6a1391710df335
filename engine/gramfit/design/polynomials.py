"""Exact polynomials in numbered variables.

Powers and products stay symbolic until the rows are centred, which is what keeps their digits.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

Monomial = tuple[tuple[int, int], ...]
"""Pairs (variable, power), sorted by variable. The empty monomial is the constant 1."""

Rational = int | Fraction
Polynomial = tuple[tuple[Monomial, Rational], ...]

ONE: Polynomial = (((), 1),)


def variable(number: int) -> Polynomial:
    return ((((number, 1),), 1),)


def constant(value: Rational) -> Polynomial:
    return (((), value),)


def times(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    return tuple(sorted((Counter(dict(a)) + Counter(dict(b))).items()))


def lowered(monomial: Monomial, number: int) -> Monomial:
    """The monomial divided by one of its variables."""
    return tuple((v, p - (v == number)) for v, p in monomial if (v, p) != (number, 1))


def degree(monomial: Monomial) -> int:
    return sum(power for _, power in monomial)


def add(parts: Iterable[tuple[Monomial, Rational]]) -> Polynomial:
    collected: dict[Monomial, Rational] = defaultdict(int)
    for monomial, coefficient in parts:
        collected[monomial] += coefficient
    return tuple(part for part in collected.items() if part[1])


def product(factors: Iterable[Polynomial]) -> Polynomial:
    result = ONE
    for factor in factors:
        if result is not ONE:
            factor = add((times(m, n), a * b) for m, a in result for n, b in factor)
        result = factor
    return result


def divisor_count(monomial: Monomial) -> int:
    return math.prod(power + 1 for _, power in monomial)


def divisors(monomial: Monomial) -> list[tuple[Monomial, Monomial, int]]:
    """The terms of Π (z + c)**p: a monomial in z, one in c, and their binomial coefficient."""
    terms: list[tuple[Monomial, Monomial, int]] = [((), (), 1)]
    for v, p in monomial:
        splits = [
            (((v, q),) * (q > 0), ((v, p - q),) * (q < p), math.comb(p, q)) for q in range(p + 1)
        ]
        terms = [(z + a, c + b, n * m) for z, c, n in terms for a, b, m in splits]
    return terms


def about(polynomial: Polynomial, centres: Sequence[Rational]) -> Polynomial:
    """The same function, as a polynomial in each variable's distance from its centre."""
    if not any(centres[v] for monomial, _ in polynomial for v, _ in monomial):
        return polynomial
    return add(
        (kept, math.prod((centres[v] ** p for v, p in rest), start=coefficient * binomial))
        for monomial, coefficient in polynomial
        for kept, rest, binomial in divisors(monomial)
    )


def exponents(count: int, total: int) -> Iterator[tuple[int, ...]]:
    """The powers of `count` variables with each total from 1 to `total`: x, y, x², xy, y², ..."""
    for size in range(1, total + 1):
        for chosen in itertools.combinations_with_replacement(range(count), size):
            yield tuple(chosen.count(number) for number in range(count))


def two_words(value: Rational) -> tuple[float, float]:
    """The nearest double-double."""
    top, bottom = value.as_integer_ratio()  # Integers are several times as quick as fractions.
    high_top, high_bottom = (high := top / bottom).as_integer_ratio()
    return high, (top * high_bottom - high_top * bottom) / (bottom * high_bottom)
