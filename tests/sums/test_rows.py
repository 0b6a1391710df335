"""Which rows count, and what is said of those that cannot."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import DataError
from tests.exact import exact_fit


def columns(rows):
    return dict(zip("abcdefy", np.random.default_rng(0).uniform(1, 2, (7, rows)), strict=True))


@pytest.mark.parametrize("rows", [40, 80_000])
@pytest.mark.parametrize("as_null", [False, True])
def test_nan_and_null_drop_their_rows_alike(rows, as_null):
    data = columns(rows)
    data["b"][[3, -2]], data["y"][[3, 5, -1]] = np.nan, np.nan
    data["a"][5] = np.inf  # In a row that does not count.
    table = pa.table({k: pa.array(v, from_pandas=as_null) for k, v in data.items()})
    fit = gramfit.fit("y ~ .", table)
    assert (fit.n, fit.dropped, fit.missing) == (rows - 4, 4, {"b": 2, "y": 3})
    *x, y = (np.delete(column, [3, 5, -2, -1]) for column in data.values())
    assert exact_fit([np.ones(len(y), int), *x], y).digits(fit.coef) > 13


@pytest.mark.parametrize("kind", [pa.int8(), pa.float64(), pa.string(), "dictionary"], ids=str)
def test_a_null_label_drops_its_row(kind):
    data, rows = columns(20_003), np.arange(20_003)
    g = pa.array(rows % 3, mask=rows % 7 == 0)
    g = g.dictionary_encode() if kind == "dictionary" else g.cast(kind)
    table = pa.table({"g": g, "a": pa.array(data["a"], mask=rows % 5 == 0), "y": data["y"]})
    fit, kept = gramfit.fit("y ~ C(g) + a", table.slice(3)), (rows % 7 > 0) & (rows % 5 > 0)
    kept[:3] = False
    assert (fit.n, fit.missing) == (kept.sum(), {"g": 2857, "a": 4000})
    x = [np.ones(fit.n, int), *((rows[kept] % 3 == level) * 1 for level in (1, 2)), data["a"][kept]]
    assert exact_fit(x, data["y"][kept]).digits(fit.coef) > 13


def test_what_lies_under_a_null_is_never_used():
    values = np.array([1.0, np.inf, 2.0, 1e308, 4.0])
    x = pa.Array.from_buffers(pa.float64(), 5, [pa.py_buffer(b"\x15"), pa.py_buffer(values)])
    fit = gramfit.fit("y ~ x", {"x": x, "y": [3.0, 0.0, 5.0, 0.0, 9.0]})
    assert fit.coef.tolist() == [1.0, 2.0]


def test_dropped_rows_do_not_choose_the_centre():
    data = columns(3000)
    data["a"][:2900], data["y"][:2900] = 1e12, np.nan
    kept = {name: column[2900:] for name, column in data.items()}
    expected = np.polynomial.Polynomial.fit(kept["a"], kept["y"], 3).convert().coef
    assert gramfit.fit("y ~ poly(a, 3)", data).coef == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "value", "said"),
    [
        ("y ~ .", np.inf, "c is inf"),
        ("c ~ a", -np.inf, "c is -inf"),
        ("y ~ log(c)", 0.0, r"log\(c\) is -inf"),
        ("y ~ sqrt(c)", -1.0, r"sqrt\(c\) is nan"),
        ("y ~ fourier(c, 2)", np.inf, "c is inf"),
        ("y ~ I(c**2)", np.inf, "c is inf"),
    ],
)
def test_a_value_that_is_not_finite_is_refused_by_file_column_and_row(
    formula, value, said, tmp_path
):
    data = columns(90_000)
    data["c"][77_000] = value
    pq.write_table(pa.table(data), tmp_path / "bad.parquet", row_group_size=50_000)
    with pytest.raises(DataError, match=rf"{said} in row 77,001 of .*bad\.parquet"):
        gramfit.fit(formula, tmp_path / "bad.parquet")


def test_the_filter_guards_transforms_and_users_functions():
    def strict_log(x):
        assert x.min() > 0
        return np.log(x)

    data = {"x": [0.0, 1.0, 2.0, None, 4.0, -1.0], "y": [9.0, 1.0, 2.0, 9.0, 3.0, 9.0]}
    for term in ("log(x)", "f(x)"):
        fit = gramfit.fit(f"y ~ {term}", data, where="x > 0", functions={"f": strict_log})
        assert fit.coef == pytest.approx([1, 1 / np.log(2)], rel=1e-15)
        assert (fit.n, fit.dropped, fit.missing) == (3, 0, {})


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"x": np.empty(0), "y": np.empty(0)}, "no rows"),
        ({"x": [1.0, 2.0], "y": [None, np.nan]}, "2 lack y"),
        ({"x": [1.0], "y": [1.0]}, "fewer than the model's 2"),
    ],
)
def test_too_few_rows_are_explained(data, said):
    with pytest.raises(DataError, match=said):
        gramfit.fit("y ~ x", data)


def test_a_column_that_turns_into_text_is_refused_by_file(tmp_path):
    pq.write_table(pa.table({"x": [1, 2], "y": [1, 2]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": ["3", "4"], "y": [1, 2]}), tmp_path / "b.parquet")
    with pytest.raises(DataError, match=r"'x'.*b\.parquet"):
        gramfit.fit("y ~ x", tmp_path)


def test_only_kept_rows_make_levels_whatever_the_dictionary_holds():
    dictionary = pa.array(["unused", "b", None, "a", "b", "dropped"])
    g = pa.DictionaryArray.from_arrays(pa.array([1, 2, 3, 4, None, 5, 3], pa.uint8()), dictionary)
    fit = gramfit.fit("y ~ 0 + g", {"g": g, "y": [1.0, 9.0, 5.0, 3.0, 9.0, None, 7.0]})
    assert dict(zip(fit.names, fit.coef, strict=True)) == {"g[a]": 6.0, "g[b]": 2.0}
    assert fit.missing == {"g": 2, "y": 1}
