"""Every basis streams, merges, saves and interacts as a plain column does."""

import numpy as np
import pyarrow as pa
import pytest

import gramfit

FUNCTIONS = {"hinges": lambda x, at: np.maximum(x[:, None] - np.array(at), 0)}
TERMS = [
    "poly(x, z, 3)",
    "chebyshev(x, 4)",
    "legendre(x, z, 2)",
    "fourier(x, 3, period=11)",
    "fourier(x, z, 1, period=[11, 9])",
    'harmonics(t, ["12.42h", "1d"])',
    "bs(x, df=6)",
    "ns(x, df=4)",
    "ns(x, df=2):bs(z, df=4)",
    "poly(scale(x), 2)",
    "center(z)",
    "weekday(t)",
    "hinges(x, at=[2, 5])",
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z = np.sort(rng.uniform(0, 10, 900)), rng.uniform(0, 8, 900)
    t = pa.array(rng.integers(1.6e9, 1.7e9, 900), pa.timestamp("s"))
    y = np.sin(x) + z + rng.normal(size=900)
    return pa.table({"x": x, "z": z, "t": t, "g": rng.choice(["a", "b"], 900), "y": y})


@pytest.mark.parametrize("term", TERMS)
def test_streamed_merged_and_saved_sums_give_the_same_fit(table, term, tmp_path):
    whole = gramfit.fit(f"y ~ {term}", table, functions=FUNCTIONS)
    streamed = gramfit.fit(whole.formula, iter(table.to_batches(70)), functions=FUNCTIONS)
    a, b, c = (
        gramfit.Accumulator(whole.formula, functions=FUNCTIONS).update(table.slice(start, 300))
        for start in (0, 300, 600)
    )
    (c + a).save(tmp_path / "state")
    merged = gramfit.load(tmp_path / "state", functions=FUNCTIONS) + b
    for fit in (streamed, merged.solve(), merged.solve(f"y ~ {term}")):
        np.testing.assert_allclose([fit.coef, fit.se], [whole.coef, whole.se], rtol=1e-10)
    assert merged.solve(f"y ~ {term}").names == whole.names


@pytest.mark.parametrize("term", TERMS)
def test_crossing_with_a_category_fits_each_level_apart(table, term):
    crossed = gramfit.fit(f"y ~ g * {term}", table, functions=FUNCTIONS)
    alone = gramfit.fit(f"y ~ {term}", table, functions=FUNCTIONS).formula
    a, b = (gramfit.fit(alone, table, where=f"g == '{g}'", functions=FUNCTIONS) for g in "ab")
    expected = [a.coef[0], b.coef[0] - a.coef[0], *a.coef[1:], *(b.coef - a.coef)[1:]]
    np.testing.assert_allclose(crossed.coef, expected, rtol=1e-10)


@pytest.mark.parametrize("one_shot", [False, True])
def test_a_function_gives_several_columns_even_if_the_first_rows_are_missing(table, one_shot):
    x, y = np.where(np.arange(900) < 200, np.nan, table["x"]), table["y"].to_numpy()
    rows = pa.table({"x": x, "y": y, "g": table["g"].cast(pa.string_view())})
    fit = gramfit.fit(
        "y ~ hinges(x, [3, 5, 7])",
        iter(rows.to_batches(70)) if one_shot else rows,
        where="g != 'c'",
        functions=FUNCTIONS,
    )
    columns = np.c_[np.ones(700), FUNCTIONS["hinges"](x[200:], [3, 5, 7])]
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(columns, y[200:])[0], rtol=1e-11)
    assert (fit.names[-1], fit.dropped) == ("hinges(x, [3, 5, 7])[2]", 200)
