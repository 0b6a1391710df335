"""Every basis against exact arithmetic, with QR as the yardstick."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from tests.bases.references import (
    b_splines,
    crossed,
    exact,
    fourier,
    full_turn,
    qr_fit,
    series,
    waves,
)
from tests.exact import exact_fit

ROWS = 120
DEGREES = [(a, total - a) for total in range(1, 4) for a in range(total, -1, -1)]
PLANE_WAVES = [(0, 1), (1, -1), (1, 0), (1, 1)]
UNIT, KNOTS = (0, 1), (0.125, 0.1875, 0.25)


def in_two(family, x, z):
    across, along = series(family, x, 3, UNIT), series(family, z, 3, UNIT)
    return [across[a] * along[b] for a, b in DEGREES]


BASES = {
    "poly(x, 8)": lambda x, z: [exact(x) ** p for p in range(1, 9)],
    "poly(x, z, 3)": lambda x, z: [exact(x) ** a * exact(z) ** b for a, b in DEGREES],
    "poly(scale(x, mean=0.3, sd=0.7), 5)": lambda x, z: [
        ((exact(x) - Fraction(0.3)) / Fraction(0.7)) ** p for p in range(1, 6)
    ],
    "chebyshev(x, 8, domain=[0, 1])": lambda x, z: series("chebyshev", x, 8, UNIT)[1:],
    "legendre(x, 8, domain=[0, 1])": lambda x, z: series("legendre", x, 8, UNIT)[1:],
    "chebyshev(x, z, 3, domain=[0, 1])": lambda x, z: in_two("chebyshev", x, z),
    "legendre(x, z, 3, domain=[0, 1])": lambda x, z: in_two("legendre", x, z),
    "fourier(x, 5, period=1)": lambda x, z: fourier(x, 5, 1),
    "fourier(x, 2)": lambda x, z: fourier(x, 2, full_turn()),
    "fourier(x, 2, period=1.1, origin=0.3)": lambda x, z: fourier(
        exact(x) - Fraction(0.3), 2, Fraction(1.1)
    ),
    "fourier(x, z, 1, period=[1, 2])": lambda x, z: waves(
        *(exact(x) * a + exact(z) * b / 2 for a, b in PLANE_WAVES)
    ),
    "harmonics(x, periods=[0.9, 1, 0.37])": lambda x, z: waves(
        *(exact(x) / Fraction(period) for period in (0.9, 1, 0.37))
    ),
    f"bs(x, knots={KNOTS}, domain=[0, 1])": lambda x, z: b_splines(x, KNOTS, UNIT)[1:],
    f"bs(x, knots={KNOTS}, degree=5, domain=[0, 1])": lambda x, z: b_splines(x, KNOTS, UNIT, 5)[1:],
    "bs(x, knots=0.2, domain=[0, 1]):bs(z, degree=2, domain=[0, 1])": lambda x, z: crossed(
        b_splines(x, [0.2], UNIT)[1:], b_splines(z, [], UNIT, 2)[1:]
    ),
    "fourier(x, 2, period=1):poly(z, 2)": lambda x, z: crossed(
        fourier(x, 2, 1), [exact(z), exact(z) ** 2]
    ),
}


def check_against_qr(fit, columns, y):
    columns = [np.ones(len(y)), *columns]
    truth = exact_fit(columns, y)
    digits = truth.digits(fit.coef)
    # QR's roundings can cancel by luck, so it is judged over several orders of the rows.
    orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(9))
    by_qr = [truth.digits(qr_fit(np.array(columns, float)[:, at], y[at])) for at in orders]
    assert digits >= min(np.median(by_qr), 15.5) - 1
    assert fit.digits <= digits


@pytest.mark.parametrize("covered", [1, 0.35], ids=["scattered", "part of a period"])
@pytest.mark.parametrize("term", BASES)
def test_a_basis_is_within_a_digit_of_qr_and_does_not_overstate(term, covered):
    rng = np.random.default_rng(4)
    x, z = rng.uniform(0, covered, (2, ROWS))
    y = np.sin(5 * x + z) + rng.normal(0, 0.1, ROWS)
    check_against_qr(gramfit.fit(f"y ~ {term}", {"x": x, "z": z, "y": y}), BASES[term](x, z), y)


@pytest.mark.parametrize("covered", [1, 0.35], ids=["scattered", "part of a period"])
@pytest.mark.parametrize("term", ["fourier(x, 5, period=1)", "chebyshev(x, 8, domain=[0, 1])"])
def test_so_is_a_fit_large_enough_for_the_fast_kernels(term, covered):
    """Repeating every row changes no coefficient, so the exact answer is still cheap."""
    rng = np.random.default_rng(5)
    x, y = rng.uniform(0, covered, ROWS), rng.normal(size=ROWS)
    fit = gramfit.fit(f"y ~ {term}", {"x": np.tile(x, 3000), "y": np.tile(y, 3000)})
    columns = [np.ones(ROWS), *BASES[term](x, x)]
    truth = exact_fit(columns, y)
    assert truth.digits(fit.coef) >= min(truth.digits(qr_fit(columns, y)) - 1, 12)
    assert truth.digits(fit.coef) >= fit.digits


@pytest.mark.parametrize("start", [1.7e9 + 0.1, 2.0**40, -(2**53) - 1])
def test_a_large_time_costs_a_harmonic_no_digits(start):
    rng = np.random.default_rng(6)
    t, y = start + rng.integers(0, 500, ROWS), rng.normal(size=ROWS)
    fit = gramfit.fit("y ~ fourier(t, 4, period=12.42)", {"t": t, "y": y})
    check_against_qr(fit, fourier(t, 4, Fraction(12.42)), y)


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ('fourier(t, 3, period="7us")', lambda s: fourier(s, 3, Fraction(7, 10**6))),
        ('harmonics(t, ["0.1s", "1min"])', lambda s: waves(s * 10, s / 60)),
        ("poly(t, 3)", lambda s: [s, s**2, s**3]),
        (
            "chebyshev(t, 4, domain=[1700000000, 1700000100])",
            lambda s: series("chebyshev", s, 4, (1700000000, 1700000100))[1:],
        ),
        (
            'bs(t, knots="2023-11-14 22:14", domain=["2023-11-14 22:13:20", "2023-11-14 22:15"])',
            lambda s: b_splines(s, [1700000040], (1700000000, 1700000100))[1:],
        ),
    ],
)
def test_every_nanosecond_counts(term, columns):
    rng = np.random.default_rng(7)
    ticks, y = 17 * 10**17 + rng.integers(0, 10**11, ROWS), rng.normal(size=ROWS)
    fit = gramfit.fit(f"y ~ {term}", {"t": pa.array(ticks, pa.timestamp("ns")), "y": y})
    truth = exact_fit([np.ones(ROWS), *columns(exact(ticks) / 10**9)], y)
    assert truth.digits(fit.coef) >= max(13, fit.digits)
