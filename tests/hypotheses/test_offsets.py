"""Far from zero the rounded covariance matrix keeps no digits. Expected values are exact."""

from fractions import Fraction

import numpy as np
import pytest

import gramfit
from tests.exact import Product, exact_fit

ORIGIN, N = 10**9, 200
FORMULA = "y ~ t + I(t**2)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(8)
    t = ORIGIN + rng.uniform(-3, 3, N)
    return {"t": t, "y": 5 + (t - ORIGIN) - 0.5 * (t - ORIGIN) ** 2 + rng.normal(size=N)}


def near(expected):
    return pytest.approx(float(expected), rel=1e-12, abs=0)


def powers(t, *degrees):
    return [Product([t] * degree) if degree else np.ones(N) for degree in degrees]


def test_a_prediction_keeps_its_value_and_error(data):
    shifted = exact_fit(powers(data["t"] - ORIGIN, 0, 1, 2), data["y"])
    got = gramfit.fit(FORMULA, data).estimate("Intercept + 1e9*t + 1e18*`I(t**2)`")
    assert (got.value, got.se) == (near(shifted.coef[0]), near(shifted.se[0]))


def test_a_turning_point_keeps_its_value_and_error(data):
    _, b, c = exact_fit(powers(data["t"] - ORIGIN, 0, 1, 2), data["y"]).coef
    peak = -b / (2 * c)
    # About the peak the slope is zero, so its error alone moves the peak.
    about_peak = np.array([Fraction(t) - ORIGIN - peak for t in data["t"]], object)
    slope_error = exact_fit(powers(about_peak, 0, 1, 2), data["y"]).se[1]
    got = gramfit.fit(FORMULA, data).estimate("-t / (2*`I(t**2)`) - 1e9")
    assert (got.value, got.se) == (near(peak), near(slope_error / abs(2 * c)))


@pytest.mark.parametrize(
    ("hypotheses", "degrees"),
    [("t, I(t**2)", [0]), ("Intercept, t", [2]), ("Intercept", [1, 2])],
)
def test_joint_tests_keep_their_digits(data, hypotheses, degrees):
    full, rest = (exact_fit(powers(data["t"], *d), data["y"]).rss for d in ([0, 1, 2], degrees))
    expected = (rest - full) / (3 - len(degrees)) / (full / (N - 3))
    assert gramfit.fit(FORMULA, data).wald(hypotheses).f == near(expected)


def test_sums_of_squares_and_vif_keep_their_digits(data):
    t, fit = data["t"], gramfit.fit(FORMULA, data)
    rss = [exact_fit(powers(t, *range(k)), data["y"]).rss for k in (1, 2, 3)]
    assert [row.sum_sq for row in fit.anova().rows] == [
        near(rss[0] - rss[1]), near(rss[1] - rss[2]), near(rss[2]),
    ]  # fmt: skip
    total, left = (exact_fit(powers(t, *d), t).rss for d in ([0], [0, 2]))
    assert fit.vif()["t"] == near(total / left)
