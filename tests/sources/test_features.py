"""Whole fits: every kind of source gives what the same rows give to statsmodels and pandas."""

import io
import json
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import DataError, SourceError

ONCE = ["standard input", "iterator"]
AGAIN = ["csv", "jsonl", "feather", "lake", "mixed", "polars", "lazy", "duckdb", "records"]


@pytest.fixture(scope="module")
def frame():
    random, n = np.random.default_rng(0), 600
    x, y = random.normal(size=(2, n))
    labels = {"g": random.choice(["a", "b b", "é,c"], n), "k": np.arange(n) // 50}
    return pd.DataFrame({"x": x, "y": x + y, "w": random.uniform(1, 3, n), **labels})


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_feather(folder / "rows.feather")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    frame[:200].to_csv(folder / "first.csv.gz", index=False)
    frame[200:400].to_parquet(folder / "second.parquet")
    hive = {"partitioning": ["k"], "partitioning_flavor": "hive"}
    ds.write_dataset(pa.table(frame), folder / "lake", format="parquet", **hive)
    return folder


@pytest.fixture
def source(request, frame, folder, monkeypatch):
    def make():
        lines = io.BytesIO((folder / "rows.jsonl").read_bytes())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(lines))
        return {
            "standard input": lambda: "-",
            "iterator": lambda: (frame[at : at + 70] for at in range(0, len(frame), 70)),
            "lake": lambda: folder / "lake",
            "mixed": lambda: [folder / "first.csv.gz", folder / "second.parquet", frame[400:]],
            "polars": lambda: pl.from_pandas(frame),
            "lazy": lambda: pl.scan_csv(folder / "rows.csv"),
            "duckdb": lambda: duckdb.read_csv(str(folder / "rows.csv")),
            "records": lambda: frame.to_records(index=False),
        }.get(request.param, lambda: folder / f"rows.{request.param}")()

    return make


@pytest.mark.parametrize("source", ONCE + AGAIN, indirect=True)
def test_one_pass_features(source, frame):
    kept = frame[frame.k >= 3]
    expected = smf.wls("y ~ g + C(k) + x", kept, weights=kept.w).fit()
    sums = gramfit.Accumulator("y ~ g + C(k) + x", where="k >= 3", weights="w").update(source())
    assert_allclose([sums.solve().coef, sums.solve().se], [expected.params, expected.bse])

    slopes = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in frame.groupby("k")]
    assert_allclose(gramfit.fit_many("y ~ x", source(), by="k").coef[:, 1], slopes)

    predicted = gramfit.fit("y ~ x + g", frame).predict(source())
    assert_allclose(np.sort(predicted), np.sort(smf.ols("y ~ x + g", frame).fit().fittedvalues))


@pytest.mark.parametrize("source", AGAIN, indirect=True)
def test_features_that_read_again(source, frame):
    expected = smf.ols("y ~ center(x) + w", frame).fit(cov_type="HC3")
    fit = gramfit.fit("y ~ center(x) + w", source(), se="HC3")
    assert_allclose([fit.coef, fit.se], [expected.params, expected.bse])


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(lambda rows: pd.cut(rows.w, [1, 2, 3]), id="intervals"),
        pytest.param(
            lambda rows: pd.period_range("2024", periods=12, freq="M")[rows.k], id="months"
        ),
    ],
)
def test_pandas_labels_are_named_as_pandas_prints_them(labels, frame):
    rows = frame.assign(c=labels(frame))
    fit = gramfit.fit("y ~ 0 + c", rows)
    means = {f"c[{label}]": mean for label, mean in rows.groupby("c").y.mean().items()}
    assert dict(zip(fit.names, fit.coef, strict=True)) == pytest.approx(means)


def test_a_named_pandas_index_is_a_column_if_the_model_names_it(frame):
    rows = frame[["x", "y", "w"]].astype({"w": "Sparse[float]"}).set_index("x")
    assert_allclose(gramfit.fit("y ~ x + w", rows).coef, smf.ols("y ~ x + w", frame).fit().params)
    assert gramfit.fit("y ~ .", rows).names == ("Intercept", "w")


def test_a_stray_word_among_python_numbers_is_named():
    rows = {"x": [1, 2, 4], "stray": [1, "oops", 2], "y": [1, 2, 3]}
    assert gramfit.fit("y ~ x", rows).n == 3
    with pytest.raises(SourceError, match=r"'stray'.*'oops'"):
        gramfit.fit("y ~ stray", rows)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failed_fit_leaves_duckdb_free(threads):
    connection = duckdb.connect()
    rows = connection.sql("select range::double as x from range(8_000_000)")
    with pytest.raises(DataError) as held:
        gramfit.fit("log(x) ~ 1", rows, threads=threads)
    assert connection.sql("select 1").fetchall() == [(1,)]
    assert "log(x)" in str(held.value)


def test_a_duckdb_interval_is_a_number_of_seconds():
    rows = duckdb.sql("select to_hours(range * 20) as taken, range as y from range(5)")
    assert gramfit.fit("y ~ 0 + taken", rows).coef == pytest.approx([1 / 72_000])


@pytest.mark.parametrize("width", [4, 5, 11])
@pytest.mark.parametrize("dtype", ["f8", "i8", "f4"])
def test_columns_of_a_row_major_matrix_keep_every_bit(width, dtype, read):
    matrix = np.random.default_rng(0).integers(-(2**63), 2**63, (2_075, width + 2)).astype(dtype)
    names = [f"x{column}" for column in range(1, width + 1)]
    assert list(read(matrix, *names).values()) == matrix[:, 1:-1].T.tolist()


def test_the_format_option_reads_text_under_any_name(tmp_path):
    (tmp_path / "part-0").write_text("x,y\n1,2\n2,4\n")
    with pytest.raises(SourceError, match="format='csv'"):
        gramfit.fit("y ~ 0 + x", tmp_path)
    assert gramfit.fit("y ~ 0 + x", tmp_path, csv={"format": "csv"})["x"] == 2


def test_marks_for_gaps_never_make_numbers_a_category(tmp_path):
    (tmp_path / "a.csv").write_text("x,sign,y\n-,+,1\n-,-,1\n?,+,1\n-,+,1\n1.5,-,3\n2.5,-,5\n")
    with pytest.raises(DataError, match="line 2: column 'x' holds '-'"):
        gramfit.fit("y ~ x", tmp_path)
    assert gramfit.fit("y ~ 0 + x", tmp_path, csv={"missing": "-,?"})["x"] == 2
    assert gramfit.fit("y ~ 0 + sign", tmp_path).names == ("sign[+]", "sign[-]")


def test_a_spreadsheets_dates_are_read_as_the_message_says(tmp_path):
    (tmp_path / "a.csv").write_text("day,serial\n3-Apr-25,45750\n4-Apr-25,45751\n9-May-25,45786\n")
    formula = 'date(serial, unit="d", origin="1899-12-30") ~ day'
    with pytest.raises(DataError, match="date_format='%d-%b-%y'"):
        gramfit.fit(formula, tmp_path)
    fit = gramfit.fit(formula, tmp_path, csv={"date_format": "%d-%b-%y"})
    assert fit.coef == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("name", ["a.csv", "z.csv"])
def test_a_stray_word_in_a_file_of_its_own_is_an_error_in_either_order(name, tmp_path):
    (tmp_path / name).write_text("x,y\nunknown,1\n")
    (tmp_path / "m.csv").write_text("x,y\n1.5,1\n2.5,3\n2.5,5\n")
    with pytest.raises(DataError, match=rf"{name}, line 2: column 'x' holds"):
        gramfit.fit("y ~ x", tmp_path)
    assert list(gramfit.fit("y ~ 0 + C(x)", tmp_path).coef) == [1, 4, 1]


@pytest.mark.parametrize("name", ["a.csv", "z.csv"])
def test_a_gap_in_a_file_of_its_own_is_missing_in_either_order(name, tmp_path):
    (tmp_path / name).write_text("x,y\n?,1\n")
    (tmp_path / "m.csv").write_text("x,y\n0,1\n1,3\n2,2\n3,5\n")
    assert gramfit.fit("y ~ x", tmp_path).coef == pytest.approx([1.1, 1.1])
