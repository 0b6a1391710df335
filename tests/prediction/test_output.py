"""The Parquet file is whole or absent, keeps its keys, and spares the inputs."""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.predict import calls, output


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    pq.write_table(pa.table({"x": [1.0, 2.0], "g": ["a", "b"]}), "in/a.parquet")
    return gramfit.fit("y ~ x + g", {"x": [0, 1, 0, 1], "g": list("aabb"), "y": [0, 2, 10, 12]})


def test_the_file_holds_keys_and_results_and_the_summary_is_one_line(fit):
    new = {"id": [7, 8], "x": [1, None], "g": "b", "y": [13, 0]}
    counts = fit.predict_to(new, "out.parquet", keep=["id", "g"], residuals=True)
    assert str(counts) == "Predicted 1 of 2 rows to out.parquet; null for 1 with a missing value."
    first, second = pq.read_table("out.parquet").to_pylist()
    assert first == pytest.approx({"id": 7, "g": "b", "prediction": 12, "residual": 1})
    assert second["prediction"] is None


def test_no_rows_make_an_empty_file(fit):
    fit.predict_to(pq.read_table("in/a.parquet").slice(0, 0), "out.parquet", keep="g")
    assert pq.read_table("out.parquet").to_pydict() == {"g": [], "prediction": []}


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40]), [1, 2**40]),
        (pa.array([1]), pa.array([2.5]), [1, 2.5]),
        (pa.array([0.5], pa.float32()), pa.array([0.1]), [0.5, 0.1]),
        (pa.nulls(1), pa.array(["k"]), [None, "k"]),
        (pa.array(["k"]).dictionary_encode(), pa.array(["m"], pa.large_string()), ["k", "m"]),
        (pa.array([7]), pa.array(["007"]), ["7", "007"]),
        (pa.array([[1]]), pa.array([[2, 3]]), [[1], [2, 3]]),
    ],
)
def test_keys_whose_types_drift_keep_their_values(fit, first, second, kept):
    for name, key in (("in/a.parquet", first), ("in/b.parquet", second)):
        pq.write_table(pa.table({"x": [1], "g": ["a"], "key": key}), name)
    fit.predict_to("in", "out.parquet", keep="key")
    assert pq.read_table("out.parquet")["key"].to_pylist() == kept


def test_keys_in_text_files_keep_every_digit(fit):
    Path("a.csv").write_text("zip,id,x,g\n00123,9007199254740993,1,a\n10001,2,1,a\n")
    fit.predict_to("a.csv", "out.parquet", keep=["zip", "id"])
    kept = pq.read_table("out.parquet")
    assert kept["zip"].to_pylist() == ["00123", "10001"]
    assert kept["id"].to_pylist() == ["9007199254740993", "2"]


@pytest.mark.parametrize("keys", [([1], [0.5]), (np.float32([1]), [0.1])])
def test_a_key_is_never_rounded_to_fit(fit, keys):
    stream = (pa.table({"x": [1], "g": ["a"], "key": key}) for key in keys)
    with pytest.raises(gramfit.GramfitError, match="'key' is of type double"):
        fit.predict_to(stream, "out.parquet", keep="key")


def test_a_late_failure_leaves_the_old_file_and_nothing_else(fit, monkeypatch):
    monkeypatch.setattr(output, "_GROUP_ROWS", 1)
    Path("out.parquet").write_bytes(b"old")
    pq.write_table(pa.table({"x": [1.0], "g": ["new"]}), "in/b.parquet")
    with pytest.raises(gramfit.GramfitError, match="'new'"):
        fit.predict_to("in", "out.parquet")
    assert sorted(os.listdir()) == ["in", "out.parquet"]
    assert Path("out.parquet").read_bytes() == b"old"
    fit.predict_to("in", "out.parquet", unseen="nan")
    assert pq.read_metadata("out.parquet").num_rows == 3


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("in/a.parquet", "in/../in/a.parquet"),
        ("in/a.parquet", "soft.parquet"),
        ("soft.parquet", "in/a.parquet"),
        ("in/a.parquet", "hard.parquet"),
        ("in", "in/new.parquet"),
        ("in", "door/new.parquet"),
        ("in/*.parquet", "in/new.parquet"),
        ("i*", "in/new.parquet"),
        ([{"x": [1], "g": ["a"]}, "in/a.parquet"], "in/a.parquet"),
        (pl.scan_parquet("in/a.parquet"), "in/a.parquet"),
    ],
)
def test_an_input_is_never_overwritten_or_added_to(fit, source, path):
    os.symlink("in/a.parquet", "soft.parquet")
    os.symlink("in", "door")
    os.link("in/a.parquet", "hard.parquet")
    before = Path("in/a.parquet").read_bytes()
    with pytest.raises(gramfit.GramfitError, match="rite to another"):
        fit.predict_to(source, path)
    assert os.listdir("in") == ["a.parquet"]
    assert Path("in/a.parquet").read_bytes() == before


def test_the_output_may_lie_beside_inputs_that_cannot_match_it(fit):
    assert fit.predict_to("in/a*.parquet", "in/out.parquet").rows == 2


@pytest.mark.parametrize("path", ["in", "absent/out.parquet", "out.csv", "", "s3://b/k.parquet"])
def test_a_path_that_cannot_take_the_file_is_refused(fit, path):
    with pytest.raises(gramfit.GramfitError):
        fit.predict_to({"x": 1, "g": "a"}, path)
    assert os.listdir() == ["in"]


def test_long_row_groups_are_not_held_whole(monkeypatch, tmp_path):
    rows, held = 5 << 20, []
    x = (np.arange(rows) % 1000).astype(np.float64)
    pq.write_table(pa.table({"x": x}), tmp_path / "a.parquet", row_group_size=1 << 20)
    monkeypatch.setattr(calls, "_AHEAD_BYTES", 1 << 19)
    monkeypatch.setattr(output, "_GROUP_ROWS", 1 << 15)
    monkeypatch.setattr("gramfit.sources.batching._MOST_BATCH_ROWS", 1 << 15)
    before = pa.total_allocated_bytes()

    def watched(values):
        held.append(pa.total_allocated_bytes() - before)
        return values

    fit = gramfit.fit("y ~ f(x)", {"x": [0.0, 1.0], "y": [1, 3]}, functions={"f": watched})
    fit.predict_to(tmp_path / "a.parquet", tmp_path / "out.parquet", keep="x", threads=2)
    assert max(held) < 8 << 20  # One row group's keys.
    np.testing.assert_allclose(pq.read_table(tmp_path / "out.parquet")["prediction"], 1 + 2 * x)
