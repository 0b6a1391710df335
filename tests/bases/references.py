"""Each basis from its definition: in exact arithmetic, or to 300 bits where that cannot be had."""

import itertools
from fractions import Fraction

import flint
import numpy as np


def exact(values):
    return np.array([Fraction(value) for value in np.asarray(values).tolist()], object)


def _fraction(ball):
    return Fraction(int((ball * 2**200).mid().floor().unique_fmpz()), 2**200)


def waves(*turns):
    """The cosine and then the sine of each array of exact turns."""
    columns = []
    with flint.ctx.workprec(300):
        for each in turns:
            halves = [flint.fmpq(2 * t.numerator, t.denominator) for t in each]
            for function in (flint.arb.cos_pi_fmpq, flint.arb.sin_pi_fmpq):
                columns.append(np.array([_fraction(function(h)) for h in halves], object))
    return columns


def fourier(x, n, period):
    return waves(*(exact(x) * k / period for k in range(1, n + 1)))


def full_turn():
    with flint.ctx.workprec(300):
        return _fraction(2 * flint.arb.pi())


def series(family, x, degree, domain):
    """Degrees 0 and up, from FLINT's own polynomials."""
    low, high = map(Fraction, domain)
    u = (2 * exact(x) - low - high) / (high - low)
    make = flint.fmpz_poly.chebyshev_t if family == "chebyshev" else flint.fmpq_poly.legendre_p
    return [
        sum(Fraction(str(c)) * u**power for power, c in enumerate(make(p).coeffs()))
        for p in range(degree + 1)
    ]


def b_splines(x, knots, domain, degree=3):
    """All the B-splines, as divided differences of truncated powers."""
    t = list(exact([domain[0]] * (degree + 1) + list(knots) + [domain[1]] * (degree + 1)))

    def difference(points, at):
        if points[0] != points[-1]:
            rise = difference(points[1:], at) - difference(points[:-1], at)
            return rise / (points[-1] - points[0])
        order = len(points) - 1
        reached = points[0] > at or points[0] == t[-1]
        return (
            reached * int(flint.fmpz.bin_uiui(degree, order)) * (points[0] - at) ** (degree - order)
        )

    spans = [t[i : i + degree + 2] for i in range(len(t) - degree - 1)]
    return [
        np.array(
            [
                (s[-1] - s[0]) * difference(s, at) if s[0] <= at <= s[-1] else Fraction()
                for at in exact(x)
            ],
            object,
        )
        for s in spans
    ]


def crossed(first, second):
    """Every product, with the first factor varying fastest."""
    return [a * b for b, a in itertools.product(second, first)]


def qr_fit(columns, y):
    """Householder QR on the correctly rounded columns, which is the best that it can be given."""
    q, r = np.linalg.qr(np.array(columns, float).T)
    return np.linalg.solve(r, q.T @ y)
