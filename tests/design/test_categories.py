import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import LimitError


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z, y = rng.normal(3, 1, (3, 500))
    g, h = rng.choice(["b", "a", "c"], 500), rng.choice(["u", "v w"], 500)
    k, seconds = rng.choice([10, 2, -1], 500), rng.integers(1.6e9, 1.7e9, 500)
    t = pd.to_datetime(seconds, unit="s", utc=True)
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": g, "h": h, "k": k, "t": t})


def means(frame, labels):
    return frame["y"].groupby(labels).mean().to_numpy()


@pytest.mark.parametrize(
    "terms",
    [
        *("g", "0 + g", "g + h", "0 + g + h", "C(k)", "g * h", "0 + g * h", "g:h", "0 + g:h"),
        *("g + g:h", "h + g:h", "g:h + g", "x:g", "0 + x:g", "x + x:g", "g + x:g", "x * g"),
        *("x * g * h", "x:g:h", "x:z:g + x:g", "g:h:C(k)", "g * h * C(k)", "g:h + h:C(k)"),
        *("(g + h + C(k))**2", "(x + z):g", "0 + x + g:h + x:h", "x:g + x:h", "g * h - g"),
    ],
)
def test_names_coding_and_rank_are_those_of_formulaic(frame, terms):
    matrix, fit = formulaic.model_matrix(terms, frame), gramfit.fit(f"y ~ {terms}", frame)
    expected, _, rank, _ = np.linalg.lstsq(matrix, frame["y"])
    assert dict(zip(fit.names, fit.coef, strict=True)) == pytest.approx(
        dict(zip(matrix.columns, expected, strict=True))
    )
    assert fit.df_resid == 500 - rank


def test_an_empty_cell_is_aliased(frame):
    part = frame[(frame["g"] != "c") | (frame["h"] == "u")]
    fit = gramfit.fit("y ~ g * h", part)
    assert fit.aliased == ("g[T.c]:h[T.v w]",)
    assert len(part) - fit.df_resid == np.linalg.matrix_rank(formulaic.model_matrix("g * h", part))


def test_ref_chooses_the_level_that_the_others_are_compared_with(frame):
    fit, (a, b, c) = gramfit.fit('y ~ C(g, ref="b")', frame), means(frame, frame["g"])
    assert fit.names[1:] == ('C(g, ref="b")[T.a]', 'C(g, ref="b")[T.c]')
    np.testing.assert_allclose(fit.coef, [b, a - b, c - b])
    with pytest.raises(gramfit.GramfitError, match=r"No row has the reference level 'B'.*'b'"):
        gramfit.fit('y ~ C(g, ref="B")', frame)


def test_missing_labels_are_dropped_or_filled_or_a_level():
    rows = {"g": ["a", None, "b", None, "a"], "y": [1, 2, 4, 8, 16]}
    assert gramfit.fit("y ~ 0 + g", rows).dropped == 2
    assert sorted(gramfit.fit('y ~ 0 + C(g, missing="level")', rows).coef) == [4, 5, 8.5]
    assert list(gramfit.fit('y ~ 0 + fill_null(g, "b")', rows).coef) == [8.5, 14 / 3]


@pytest.mark.parametrize(
    "types",
    [
        (pa.int64(), pa.float64(), pa.int8()),
        (pa.null(), pa.float32(), pa.uint64()),
        (pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_a_level_is_one_level_however_each_file_stores_it(tmp_path, types):
    for number, kind in enumerate(types):
        k = pa.array([number, number + 1])
        k = k.cast(pa.string()) if types[0] == pa.string() else k
        k = pa.nulls(2) if kind == pa.null() else k.cast(kind)
        pq.write_table(pa.table({"k": k, "y": [10.0 * number] * 2}), tmp_path / f"{number}.parquet")
    fit = gramfit.fit("y ~ 0 + C(k)", tmp_path)
    expected = {1: 10, 2: 15, 3: 20} if types[0] == pa.null() else {0: 0, 1: 5, 2: 15, 3: 20}
    assert dict(zip(fit.names, fit.coef, strict=True)) == {
        f"C(k)[{k}]": v for k, v in expected.items()
    }


def test_states_with_different_levels_merge(frame):
    a, b = (
        gramfit.Accumulator("y ~ 0 + g").update(part)
        for _, part in frame.groupby(frame["g"] == "a")
    )
    np.testing.assert_allclose((a + b).solve().coef, means(frame, frame["g"]))


@pytest.mark.parametrize("field", ["hour", "weekday", "month", "year"])
def test_calendar_fields_are_categories_in_the_zone_given(frame, field):
    fit = gramfit.fit(f'y ~ 0 + {field}(t, tz="America/New_York")', frame)
    local = frame["t"].dt.tz_convert("America/New_York")
    np.testing.assert_allclose(
        fit.coef, means(frame, getattr(local.dt, field.replace("weekday", "day_of_week")))
    )


@pytest.mark.parametrize(
    ("terms", "message"),
    [("C(id)", r"\bid\b.*6,000|6,000.*\bid\b"), ("C(id % 100):C(id // 100)", r"6,000")],
)
def test_too_many_levels_are_refused_by_name_and_count(terms, message):
    with pytest.raises(LimitError, match=message):
        gramfit.fit(f"y ~ {terms}", {"id": np.arange(6000), "y": np.ones(6000)})


@pytest.mark.parametrize("first", ["no rows", "no rows or types", "all null"])
def test_a_first_file_that_shows_nothing_does_not_decide_the_kinds(frame, tmp_path, first):
    table = pa.Table.from_pandas(frame)
    blank = pa.table({name: pa.nulls(3 * (first == "all null")) for name in table.column_names})
    pq.write_table(table[:0] if first == "no rows" else blank, tmp_path / "0.parquet")
    pq.write_table(table, tmp_path / "1.parquet")
    formula = 'y ~ g + bs(x, df=4) + scale(z) + fourier(t, 1, "1d") + month(t)'
    fit, expected = gramfit.fit(formula, tmp_path), gramfit.fit(formula, table)
    assert (fit.formula, fit.names) == (expected.formula, expected.names)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-12)
    streamed = gramfit.fit(fit.formula, iter([pq.read_table(tmp_path / "0.parquet"), table]))
    np.testing.assert_allclose(streamed.coef, expected.coef, rtol=1e-12)
