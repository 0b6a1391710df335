"""Which columns are collinear: the later is dropped, whatever the units or the number of rows."""

import numpy as np
import pytest

import gramfit
from gramfit.errors import DataError
from gramfit.solve.echelon import Echelon
from tests.exact import Product, exact_fit


def cases():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 400))
    a32, b32 = a.astype("f4"), b.astype("f4")
    start = 1e6 + a
    end = start + rng.uniform(0, 1, 400)
    year = rng.integers(1990, 2025, 400).astype(float)
    hour, minute = rng.integers(0, 24, 400), rng.integers(0, 60, 400)
    return {
        "a copy": ("a + b + c", {"a": a, "b": b, "c": a}, ("c",)),
        "a rounded sum": ("a + b + c", {"a": a, "b": b, "c": a + b}, ("c",)),
        "a sum that comes first": ("c + a + b", {"a": a, "b": b, "c": a + b}, ("b",)),
        "a float32 sum": ("a + b + c", {"a": a32, "b": b32, "c": a32 + b32}, ("c",)),
        "a duration": ("a + b + c", {"a": start, "b": end, "c": end - start}, ("c",)),
        "a constant": ("c + a", {"a": a, "c": np.full(400, 0.1)}, ("c",)),
        "zeros": ("c + a", {"a": a, "c": np.zeros(400)}, ("c",)),
        "a clock": ("a + b + c", {"a": hour, "b": minute, "c": 100 * hour + minute}, ("c",)),
        "a two-valued square": ("c + I(c**2)", {"c": (a > 0) * 0.3 + 7}, ("I(c**2)",)),
        "a product with a constant": ("c * a", {"a": a, "c": year * 0 + 2013}, ("c", "c:a")),
        "epoch seconds": ("c", {"c": 1.7e9 + np.arange(400) % 4}, ()),
        "a year's fourth power": ("poly(c, 4)", {"c": year}, ()),
        "a near copy": ("a + c", {"a": a, "c": a + 1e-11 * b}, ()),
    }


@pytest.mark.parametrize("name", cases())
@pytest.mark.parametrize(("scale", "copies"), [(1, 1), (1e-30, 1), (3e20, 1), (1, 500)])
def test_the_rank_ignores_units_and_repeated_rows(name, scale, copies):
    terms, columns, aliased = cases()[name]
    columns = {**columns, "y": np.random.default_rng(1).normal(size=400)}
    columns["c"] = columns["c"] * scale if scale != 1 else columns["c"]
    if "poly" in terms and scale < 1:
        columns["c"] *= 1e20
    fit = gramfit.fit(f"y ~ {terms}", {k: np.tile(v, copies) for k, v in columns.items()})
    assert fit.aliased == aliased
    assert np.isnan(fit.coef).tolist() == [name in aliased for name in fit.names]
    assert fit.df_resid == 400 * copies - len(fit.names) + len(aliased)


def test_the_kept_columns_have_the_fit_without_the_dropped_one():
    rng = np.random.default_rng(2)
    a, b, y = rng.normal(size=(3, 200)) + 1e6
    fit = gramfit.fit("y ~ c + a + a:b", {"a": a, "b": b, "c": 2 * a, "y": y})
    exact = exact_fit([np.ones(200, int), 2 * a, Product([a, b])], y)
    assert fit.aliased == ("a",)
    assert exact.digits(fit.coef[[0, 1, 3]]) > 14


@pytest.mark.parametrize("rows", [50, 100_000])
@pytest.mark.parametrize(("scale", "fault"), [(1e160, "overflow"), (1e-150, "underflow")])
def test_a_column_past_the_range_of_squares_is_refused_by_name(rows, scale, fault):
    data = dict(zip("abcdefy", np.random.default_rng(3).normal(size=(7, rows)), strict=True))
    with pytest.raises(DataError, match=rf"\bc\b.*{fault}"):
        gramfit.fit("y ~ .", data | {"c": data["c"] * scale})


@pytest.mark.parametrize("rows", [50, 100_000])
@pytest.mark.parametrize("scale", [1e130, 1e75, 1e-75, 1e-125])
@pytest.mark.parametrize("scaled", ["c", "y"])
def test_a_column_within_that_range_keeps_its_digits(rows, scale, scaled):
    data = dict(zip("abcdefy", np.random.default_rng(3).normal(size=(7, rows)), strict=True))
    plain = gramfit.fit("y ~ .", data)
    power = 2.0 ** round(np.log2(scale))  # Scaling by this is exact, and so is its effect.
    fit = gramfit.fit("y ~ .", data | {scaled: data[scaled] * power})
    effect = power if scaled == "y" else np.where(np.array(fit.names) == "c", 1 / power, 1)
    assert np.abs((fit.coef / effect - plain.coef) / plain.se).max() < 1e-12
    assert fit.se / effect == pytest.approx(plain.se, rel=1e-13)
    assert fit.digits >= 12


def test_an_elimination_is_used_again_only_with_norms_that_choose_its_pivots():
    echelon = Echelon([{0: 1}, {1: 6, 2: 1}, {3: 1}], 2, np.ones(4))  # 1, (z + 3)² − 9, y.
    assert echelon.suits(np.array([[9.0, 2, 11, 9]]))
    assert not echelon.suits(np.array([[9.0, 2, 11, 9], [1, 1, 13, 1]]))
