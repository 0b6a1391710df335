"""`columns` says what a model would read."""

import datetime as dt
import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import SourceError


def test_each_kind_with_its_gaps_and_range():
    noon = dt.datetime(2024, 1, 2, 12)
    found = gramfit.columns(
        pa.table(
            {
                "big": [2**62 + 1, None, -3],
                "float": [np.nan, 2.5, None],
                "price": [decimal.Decimal("0.35"), None, decimal.Decimal("1.10")],
                "flag": [True, None, False],
                "t": pa.array([noon, None, noon], pa.timestamp("ns", "Europe/Paris")),
                "day": [dt.date(9999, 12, 31), dt.date(1900, 1, 1), None],
                "wait": [dt.timedelta(seconds=90), None, dt.timedelta(0)],
                "text": pa.array(["e\u0301", "\u00e9", None], pa.string_view()),
                "none": [None] * 3,
                "list": [[1], [2], None],
            }
        )
    )
    said = {name: (c.kind, c.missing, c.lowest, c.highest) for name, c in found.items()}
    assert said == {
        "big": ("number", 1, -3, 2**62 + 1),
        "float": ("number", 2, 2.5, 2.5),
        "price": ("number", 1, 0.35, 1.1),
        "flag": ("boolean", 1, False, True),
        "t": ("time", 1, np.datetime64(noon), np.datetime64(noon)),
        "day": ("time", 1, np.datetime64("1900-01-01"), np.datetime64("9999-12-31")),
        "wait": ("duration", 1, np.timedelta64(0, "s"), np.timedelta64(90, "s")),
        "text": ("label", 1, None, None),
        "none": ("empty", 3, None, None),
        "list": ("other", 1, None, None),
    }
    assert (found.rows, found["t"].zone, found["text"].levels) == (3, "Europe/Paris", ("é",))
    assert json.loads(json.dumps(found.to_dict()))["columns"][5]["highest"] == "9999-12-31"


def test_levels_come_in_the_order_of_a_models_columns():
    grade = pd.Categorical(["high", "low", None, "mid"], ["unused", "low", "mid", "high"])
    found = gramfit.columns(pd.DataFrame({"grade": grade, "plain": grade.astype(object)}))
    assert found["grade"].levels == ("low", "mid", "high")
    assert found["plain"].levels == ("high", "low", "mid")


def test_very_many_levels_are_not_kept():
    found = gramfit.columns({"id": [f"u{n}" for n in range(10_001)]})
    assert found["id"].levels is None
    assert "over 10,000 levels" in str(found)


def test_it_names_the_files_that_lack_a_column(tmp_path):
    pq.write_table(pa.table({"x": [1, 2], "old": [0, 0]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"X": [3.5], "fee": [7]}), tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text("x,fee\n-1,NA\n")
    found = gramfit.columns(tmp_path)
    lacking = {n: [f.rpartition("/")[2] for f in c.absent_from] for n, c in found.items()}
    assert lacking == {"x": [], "old": ["b.parquet", "c.csv"], "fee": ["a.parquet"]}
    assert (found["x"].lowest, found["x"].highest, found["fee"].missing) == (-1, 3.5, 3)
    assert "'old' is not in 2 files" in str(found)


def test_a_column_that_a_model_would_refuse_stops_no_other(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("day;mass;price\n01/04/2025;3 kg;1,5\n02/04/2025;4 kg;2,5\n")
    found = gramfit.columns(path)
    assert "date_format" in found["day"].problem
    assert "3 kg" in found["mass"].problem
    assert (found["price"].highest, found["price"].problem) == (2.5, None)
    dated = gramfit.columns(path, csv={"date_format": "%d/%m/%Y"})
    assert dated["day"].highest == np.datetime64("2025-04-02")


def test_a_change_of_kind_names_the_file(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": ["one"]}), tmp_path / "b.parquet")
    assert "b.parquet" in gramfit.columns(tmp_path)["x"].problem


def test_a_fault_is_put_down_to_its_own_column_on_any_worker(tmp_path, process_pool):
    (tmp_path / "a.csv").write_text("x,y,z,z\n1,2,3,4\n")
    (tmp_path / "b.csv").write_text("x,y\n5,column 'x'\n")
    found = gramfit.columns(tmp_path, executor=process_pool)
    assert (found["x"].problem, found["x"].highest) == (None, 5)
    assert "b.csv" in found["y"].problem
    assert "Rename" in found["z"].problem


def test_a_damaged_file_is_an_error(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3\n4,5\n")
    with pytest.raises(SourceError, match="line 3"):
        gramfit.columns(tmp_path / "a.csv")


def test_control_characters_are_spelt_out():
    assert "\x1b" not in str(gramfit.columns({"\x1b[1m": ["\x1b[2J"]}))


def test_the_flights_agree_with_pandas(data_folder):
    path = data_folder / "real" / "nycflights13_flights.parquet"
    frame, found = pd.read_parquet(path), gramfit.columns(path)
    assert {name: c.missing for name, c in found.items()} == frame.isna().sum().to_dict()
    assert found["tailnum"].levels == tuple(sorted(frame["tailnum"].dropna().unique()))
    assert (found["arr_delay"].lowest, found["arr_delay"].highest) == (-86, 1272)
