"""Ways in which arrays, Arrow and Python itself give a wrong answer without an error."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import gramfit
from tests.exact import Product, exact_fit

X, Y = np.random.default_rng(0).normal(size=(2, 40))
ONES = np.ones(40, int)


def test_counts_may_pass_two_to_the_31_and_their_squares_two_to_the_63(tmp_path):
    rows, copies = {"x": X, "y": Y, "g": np.arange(40) % 2}, 2**34
    sums = gramfit.Accumulator("y ~ x + C(g)", cluster="I(x > 0)").update(rows)
    for _ in range(34):
        sums += sums
    sums.save(tmp_path / "state")
    fit = gramfit.load(tmp_path / "state").solve(se="classical")
    exact = exact_fit([ONES, X, rows["g"]], Y)
    assert (fit.n, fit.df_resid) == (40 * copies, 40 * copies - 3)
    assert exact.digits(fit.coef) >= 14
    assert fit.se == pytest.approx(exact.se * np.sqrt(37 / fit.df_resid), rel=1e-12, abs=0)
    assert np.isfinite([*sums.solve().se, fit.aic, fit.bic]).all()


def test_files_may_store_one_time_in_different_units(tmp_path):
    seconds = 1_700_000_000 + np.arange(40) ** 2
    for part, unit in enumerate(["s", "ms", "us", "ns"]):
        times = pa.array(seconds[part::4].astype("M8[s]")).cast(pa.timestamp(unit))
        pq.write_table(pa.table({"t": times, "y": Y[part::4]}), tmp_path / f"{unit}.parquet")
    assert exact_fit([ONES, seconds], Y).digits(gramfit.fit("y ~ t", tmp_path).coef) >= 14


def test_a_float32_file_does_not_round_the_files_after_it(tmp_path):
    first = X[:20].astype("f4")
    pq.write_table(pa.table({"x": first, "y": Y[:20]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": X[20:], "y": Y[20:]}), tmp_path / "b.parquet")
    exact = exact_fit([ONES, np.concatenate([first, X[20:]])], Y)
    assert exact.digits(gramfit.fit("y ~ x", tmp_path).coef) >= 14


@pytest.mark.parametrize(
    "column",
    [
        np.ma.masked_array(np.arange(40) + 2**60, np.arange(40) == 0),
        pa.array([None, *range(2**60 + 1, 2**60 + 40)]),
        np.array(["NaT", *range(1_700_000_001, 1_700_000_040)], "M8[s]"),
    ],
    ids=["masked", "null", "NaT"],
)
def test_one_missing_value_is_dropped_and_rounds_no_other(column):
    fit = gramfit.fit("y ~ x", {"x": column, "y": Y})
    slope = exact_fit([ONES[1:], np.arange(39)], Y[1:]).coef[1]
    assert (fit.n, fit.dropped) == (39, 1)
    assert fit["x"] == pytest.approx(float(slope), rel=1e-14, abs=0)


def test_a_file_of_no_bytes_is_named_but_one_of_no_rows_is_harmless(tmp_path):
    table = pa.table({"x": X, "y": Y})
    pq.write_table(table[:0], tmp_path / "a.parquet")
    pq.write_table(table, tmp_path / "b.parquet")
    assert gramfit.fit("y ~ x", tmp_path).n == 40
    (tmp_path / "c.parquet").touch()
    with pytest.raises(gramfit.GramfitError, match=r"c\.parquet"):
        gramfit.fit("y ~ x", tmp_path)


def test_a_caret_is_a_power_and_integer_products_do_not_wrap():
    a, b = np.random.default_rng(1).integers(50_000, 2**31, (2, 40), np.int32)
    fit = gramfit.fit("y ~ I(a^3) + a:b", {"a": a, "b": b, "y": Y})
    assert exact_fit([ONES, Product([a, a, a]), Product([a, b])], Y).digits(fit.coef) >= 14


def test_zero_and_minus_zero_are_one_level():
    fit = gramfit.fit("y ~ 0 + C(g)", {"g": np.resize([0.0, -0.0, 1.0, 1.0], 40), "y": Y})
    assert fit.names == ("C(g)[0]", "C(g)[1]")


def test_names_and_levels_may_look_like_formulas():
    levels = np.resize(["a:b", "c[T.d] + e"], 40)
    fit = gramfit.fit("y ~ 0 + `g:h`:`x [m]`", {"g:h": levels, "x [m]": X, "y": Y})
    columns = [Product([(levels == level) * 1, X]) for level in levels[:2]]
    assert exact_fit(columns, Y).digits(fit.coef) >= 14


@pytest.mark.parametrize(("terms", "about"), [("0 + x", 0.0), ("0 + C(g)", np.mean(Y + 5))])
def test_r2_is_about_the_mean_only_if_the_model_spans_a_constant(terms, about):
    fit = gramfit.fit(f"y ~ {terms}", {"x": X, "g": X > 0, "y": Y + 5})
    assert fit.r2 == pytest.approx(1 - fit.rss / ((Y + 5 - about) ** 2).sum())


def test_a_tiny_p_value_is_not_zero():
    y = 100 * X + Y
    exact = exact_fit([ONES, X], y)
    expected = 2 * stats.t.sf(float(exact.coef[1]) / exact.se[1], 38)
    assert 0 < expected < 1e-60
    assert gramfit.fit("y ~ x", {"x": X, "y": y}).p[1] == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_saved_state_does_not_depend_on_the_hash_seed(tmp_path):
    script = """if True:
        import sys, gramfit
        rows = {"y": range(60), "x": [1, 2, 4, 8, 9] * 12, "g": [*"abc"] * 20, "h": [*"uv"] * 30}
        gramfit.Accumulator("y ~ x * g * h").update(rows, id="first").save(sys.argv[1])
    """
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, tmp_path / seed], env=environment, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
