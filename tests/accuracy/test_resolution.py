"""Columns and residuals that are small beside their values, yet real."""

import numpy as np
import pytest

import gramfit
from tests.exact import exact_fit


def clocks(jitter, rows=500):
    """Two clocks over a year, in nanoseconds."""
    rng = np.random.default_rng(0)
    x = 1_700_000_000 * 10**9 + np.sort(rng.integers(0, 365 * 86400 * 10**9, rows))
    return {"x": x, "y": x + np.rint(jitter * rng.normal(size=rows)).astype(int)}


@pytest.mark.parametrize("jitter", [1e5, 100, 10, 3])
def test_tiny_residuals_have_their_own_sigma(jitter):
    rows = clocks(jitter)
    fit, exact = gramfit.fit("y ~ x", rows), exact_fit([np.ones(500, int), rows["x"]], rows["y"])
    assert fit.digits >= 10
    assert fit.sigma == pytest.approx(float(exact.rss / 498) ** 0.5, rel=10**-fit.digits)
    assert fit.se == pytest.approx(exact.se, rel=10**-fit.digits, abs=0)


@pytest.mark.parametrize("jitter", [1e5, 100, 10, 3])
def test_sums_claim_no_more_digits_than_sigma_has(jitter):
    rows = clocks(jitter)
    fit = gramfit.Accumulator("y ~ x").update(rows).solve()
    sigma = float(exact_fit([np.ones(500, int), rows["x"]], rows["y"]).rss / 498) ** 0.5
    assert fit.digits <= max(0, -np.log10(abs(fit.sigma / sigma - 1)))
    assert fit.sigma or "too small" in fit.notes[0]


def test_clocks_that_agree_fit_exactly():
    fit = gramfit.fit("y ~ x", clocks(0))
    assert (fit.sigma, fit.notes) == (0, ())
    assert fit.coef.tolist() == [0, 1]
    assert fit.digits >= 14


@pytest.mark.parametrize("x", [np.arange(50), np.linspace(0, 1, 50) + 1e3])
def test_sums_of_an_exact_fit_keep_their_digits(x):
    fit = gramfit.Accumulator("y ~ x").update({"x": x, "y": 2 * x + 1}).solve()
    assert (fit.sigma, fit.notes) == (0, ())
    assert fit.digits >= 14


@pytest.mark.parametrize(("centre", "spread"), [(-122.4, 2e-4), (1.7e9, 2000)])
def test_a_float32_column_with_many_values_is_kept(centre, spread):
    x, y = np.random.default_rng(0).normal(size=(2, 2000))
    rows = {"x": (centre + spread * x).astype("f4"), "y": x + 0.1 * y}
    exact = exact_fit([np.ones(2000, int), rows["x"]], rows["y"])
    assert exact.digits(gramfit.fit("y ~ x", rows).coef) >= 14


@pytest.mark.parametrize("columns", [3, 60])
def test_a_long_float32_sum_is_still_aliased(columns):
    values = np.random.default_rng(0).normal(100, 1, (columns + 1, 500)).astype("f4")
    rows = {f"x{at}": column for at, column in enumerate(values[1:])}
    rows |= {"total": sum(values[1:]), "y": values[0]}
    assert gramfit.fit("y ~ .", rows).aliased == ("total",)
