"""Levels far from the centre that all the levels share, and columns of narrow floats."""

import numpy as np
import pytest

import gramfit
from tests.exact import Product, exact_fit


def fit_by_level(rows, degree):
    powers = [Product([rows["x"]] * power) for power in range(1, degree + 1)]
    columns = [rows["g"] * 0 + 1, rows["g"], *powers, *(Product([rows["g"], p]) for p in powers)]
    return exact_fit(columns, rows["y"], rows.get("w"))


@pytest.mark.parametrize("seed", range(8))
def test_a_light_level_answers_for_early_moves_of_the_centre(seed):
    rng = np.random.default_rng(seed)
    sums = gramfit.Accumulator("y ~ C(g) * poly(x, 3)", weights="w")
    parts = [
        {"x": rng.normal(at, 1, 30), "y": rng.normal(size=30), "g": [g] * 30, "w": [w] * 30}
        for at, g, w in [(0, 1, 1.0), (2e4, 0, 1e3), (0, 0, 1e16), (0, 0, 1e16)]
    ]
    for part in parts:
        sums.update(part)
    fit, rows = sums.solve(), {name: np.concatenate([p[name] for p in parts]) for name in "xygw"}
    assert fit.digits <= fit_by_level(rows, 3).digits(fit.coef)


@pytest.mark.parametrize(("degree", "centres"), [(1, (1e6, 0)), (2, (0, 1e3))])
def test_float32_rounding_at_the_centre_drops_no_column_of_another_level(degree, centres):
    rng, g = np.random.default_rng(1), (np.arange(400) % 4 == 0) * 1
    x = rng.normal(np.take(centres, g), np.take([centres[0] / 1000 + 1, 1], g)).astype("f4")
    rows = {"x": x, "g": g, "y": rng.normal(size=400)}
    fit = gramfit.fit(f"y ~ C(g) * poly(x, {degree})", rows)
    assert fit.aliased == ()
    assert fit_by_level(rows, degree).digits(fit.coef) >= max(fit.digits, 12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("coarse", ["C(half)", "dose"])
def test_a_date_times_a_column_that_the_levels_determine_keeps_its_digits(seed, coarse):
    rng, g = np.random.default_rng(seed), np.arange(120) % 6
    t, w, y = 1.7e9 + rng.uniform(0, 0.01, 120), rng.uniform(1, 2, 120), rng.normal(size=120)
    rows = {"g": g, "half": g // 3, "dose": 0.1 + 0.7 * g, "t": t, "w": w, "y": y}
    fit = gramfit.fit(f"y ~ 0 + C(g) + t:{coarse}", rows, weights="w")
    slopes = [rows["dose"]] if coarse == "dose" else [(g < 3) * 1, (g >= 3) * 1]
    columns = [*((g == level) * 1 for level in range(6)), *(Product([t, s]) for s in slopes)]
    exact = exact_fit(columns, y, w)
    assert exact.digits(fit.coef) >= max(fit.digits, 14)
    assert fit.se == pytest.approx(exact.se, rel=1e-14, abs=0)


def test_a_float32_sum_is_still_aliased_in_each_level():
    rng, g = np.random.default_rng(2), np.arange(400) % 2
    a, b, y = rng.normal(100 * g, 1, (3, 400)).astype("f4")
    fit = gramfit.fit("y ~ C(g) + C(g):(a + b + c)", {"a": a, "b": b, "c": a + b, "g": g, "y": y})
    assert fit.aliased == ("C(g)[0]:c", "C(g)[1]:c")


def test_a_float16_column_that_varies_by_one_percent_is_kept():
    x, y = np.random.default_rng(3).normal(10, 0.1, (2, 100)).astype("f2")
    assert gramfit.fit("y ~ x", {"x": x, "y": y}).aliased == ()
