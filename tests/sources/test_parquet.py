import os
import pickle
import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import SourceError
from gramfit.sources import Request, open_source

X = Request(("x",))


def numbered_columns(rows, columns):
    return {f"c{j}": np.arange(rows) + j for j in range(columns)}


@pytest.mark.parametrize(
    ("rows", "columns", "group_rows", "least_pieces"),
    [
        pytest.param(200_000, 3, 50_000, 4, id="middling row groups"),
        pytest.param(200_000, 3, 500, 4, id="tiny row groups"),
        pytest.param(130_000, 20, 20_000, 4, id="wide"),
        pytest.param(1_800_000, 3, 1_800_000, 2, id="one giant row group"),
    ],
)
@pytest.mark.parametrize("portable", [False, True])
def test_any_layout_gives_every_row_once_in_even_batches(
    write, rows, columns, group_rows, least_pieces, portable
):
    data = numbered_columns(rows, columns)
    path = write("a.parquet", data, row_group_size=group_rows, use_dictionary=False)
    names = tuple(reversed(data))
    pieces = list(open_source(path).pieces(Request(names), portable=portable))
    if portable:
        pickles = [pickle.dumps(piece) for piece in pieces]
        assert max(map(len, pickles)) < 5_000
        pieces = list(map(pickle.loads, pickles))
    else:
        assert sum(any(piece.batches()) for piece in pieces) >= least_pieces
    batches = [batch for piece in pieces for batch in piece.batches()]
    assert pa.Table.from_batches(batch.data for batch in batches) == pa.table(data).select(names)
    assert all(batch.first_row == batch.data["c0"][0].as_py() for batch in batches)
    assert all(4_000 <= batch.data.num_rows <= 400_000 for batch in batches)
    parts = [n for piece in pieces for p in piece.portions for n in range(p.start, p.stop)]
    assert parts == list(range(-(-rows // group_rows)))


def test_a_giant_row_group_is_never_held_whole(write):
    rows = 6_000_000
    path = write("a.parquet", {"x": np.arange(rows)}, row_group_size=rows, use_dictionary=False)
    for portable in (False, True):
        before = pa.total_allocated_bytes()
        pieces = open_source(path).pieces(X, portable=portable)
        peak = max(pa.total_allocated_bytes() for piece in pieces for _ in piece.batches())
        assert peak - before < 8 * rows * 0.6


def test_small_files_are_grouped_and_keep_their_own_origin(write, tmp_path):
    paths = [write(f"{i:03}.parquet", {"x": [i, i]}) for i in range(100)]
    pieces = list(open_source(tmp_path).pieces(X))
    assert 8 <= len(pieces) <= 32
    batches = [batch for piece in pieces for batch in piece.batches()]
    assert [(b.origin, b.first_row) for b in batches] == [(str(path), 0) for path in paths]


def test_text_comes_as_dictionaries_even_from_tiny_row_groups(write, read):
    labels = [f"g{i // 7}" for i in range(1_000)]
    path = write("a.parquet", {"x": labels}, row_group_size=10)
    (batch,) = next(open_source(path).pieces(X)).batches()
    assert pa.types.is_dictionary(batch.data["x"].type)
    assert read(path, "x") == labels


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_is_read_in_any_encoding(write, read, encoding):
    options = {"use_dictionary": False, "column_encoding": {"x": encoding}}
    assert read(write("a.parquet", {"x": ["a", None, "b"]}, **options), "x") == ["a", None, "b"]


def test_each_file_keeps_its_own_types_and_column_order(write, read, tmp_path):
    write("1.parquet", {"x": pa.array([0.5], pa.float32()), "g": ["a"]})
    write("2.parquet", {"g": ["b"], "other": [0], "x": [0.1]})
    write("3.parquet", {"x": [2**60 + 1], "g": ["c"]})
    assert read(tmp_path, "x", "g") == {"x": [0.5, 0.1, 2**60 + 1], "g": ["a", "b", "c"]}


def test_an_empty_column_takes_its_type_from_a_later_file(write, tmp_path):
    for i in range(40):
        write(f"{i:02}.parquet", {"x": [None], "z": [None if i < 3 else "a"]})
    write("99.parquet", {"x": [1.5], "z": ["b"]})
    assert open_source(tmp_path).schema(X).types == [pa.float64(), pa.string()]


@pytest.mark.parametrize(
    ("names", "message"), [(["y", "z"], "no column 'x'"), (["x", "x"], "more than one column 'x'")]
)
def test_a_missing_or_repeated_column_names_the_file(write, read, tmp_path, names, message):
    write("1.parquet", {"x": [1]})
    write("2.parquet", pa.table([[1], [2]], names))
    with pytest.raises(SourceError, match=rf"{message} in .*2\.parquet"):
        read(tmp_path, "x")


def test_a_dotted_name_is_not_a_nested_path(write, read):
    path = write("a.parquet", {"a": [{"b": 1, "c": 5}], "a.b": [2], "x": [3]})
    assert read(path, "x", "a.b") == {"x": [3], "a.b": [2]}


def test_an_unnamed_pandas_index_is_offered_only_on_request(write):
    source = open_source(write("a.parquet", {"x": [1], "__index_level_0__": [7]}))
    assert source.schema(X).names == ["x"]
    assert len(source.schema(Request(("__index_level_0__",)))) == 2


@pytest.mark.parametrize("name", ["x", "X"])
def test_a_range_that_pandas_did_not_store_is_refused_with_a_remedy(name, tmp_path):
    frame = pd.DataFrame({"y": [1, 3, 2, 5]}, pd.RangeIndex(4, name=name))
    frame.reset_index().to_parquet(first := tmp_path / "a.parquet")
    frame.to_parquet(second := tmp_path / "b.parquet")
    for source in (second, tmp_path, pa.Table.from_pandas(frame)):
        with pytest.raises(SourceError, match=r"'x' was a RangeIndex.*reset_index"):
            gramfit.fit("y ~ x", source, missing_columns="null")
    assert gramfit.fit("y ~ 1", second).n == 4
    for source in (first, frame):
        assert gramfit.fit("y ~ x", source).coef == pytest.approx([1.1, 1.1])


def test_a_request_for_no_columns_still_counts_rows(write):
    for source in (write("a.parquet", {"x": [1, 2, 3]}), pa.table({"x": [1, 2, 3]})):
        pieces = open_source(source).pieces(Request(()))
        assert sum(batch.data.num_rows for piece in pieces for batch in piece.batches()) == 3


@pytest.mark.parametrize("keep", [0, 3, -20])
def test_a_truncated_file_is_an_error_that_names_it(write, read, keep):
    path = write("cut.parquet", {"x": range(100)})
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(SourceError, match=r"Cannot read .*cut\.parquet"):
        read(path, "x")


def test_a_flipped_bit_fails_the_checksum(write, read):
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    path = write("a.parquet", {"x": np.arange(1_000.0)}, **options)
    damaged = bytearray(path.read_bytes())
    damaged[4_000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(SourceError, match="checksum"):
        read(path, "x")


def test_truncation_in_the_middle_of_a_read_is_an_error_and_not_a_crash(write):
    path = write("a.parquet", {"x": np.arange(600_000.0)}, use_dictionary=False)
    batches = next(open_source(path).pieces(X)).batches()
    next(batches)
    os.truncate(path, 1_000)
    with pytest.raises(SourceError, match="changed or removed"):
        list(batches)


def test_int96_dates_outside_the_nanosecond_range_are_right(write, read):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(2024, 1, 1, 1, 2, 3, 4)]
    assert (
        read(write("a.parquet", {"x": times}, use_deprecated_int96_timestamps=True), "x") == times
    )


def test_int96_from_spark_matches_the_values_documented_by_apache(reference_data):
    source = open_source(reference_data / "parquet" / "int96_from_spark.parquet")
    (batch,) = next(source.pieces(Request(("a",)))).batches()
    assert batch.data["a"].view(pa.int64()).to_pylist() == [
        *(1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000),
        *(None, 9089380393200000000),
    ]


def test_files_from_other_writers_read_as_pyarrow_reads_them(reference_data, read):
    paths = [p for p in (reference_data / "parquet").glob("*.parquet") if "int96" not in p.name]
    assert paths
    for path in paths:
        table = pq.read_table(path, coerce_int96_timestamp_unit="us")
        names = table.schema.names
        expected = table.to_pydict() if len(names) > 1 else table[0].to_pylist()
        assert repr(read(path, *names)) == repr(expected), path.name  # By repr, for NaN.


def test_plain_parquet_and_arrays_import_no_slow_library(write):
    path = write("k=a/n=1/a.parquet", {"x": [1.5], "g": ["a"]})
    script = f"""
import sys, numpy
from gramfit.formula import parse_expression
from gramfit.sources import Request, open_source
for source, request in [
    ({str(path)!r}, Request(("x", "g", "k", "n"), where=parse_expression("x > 0 and n == 1"))),
    (numpy.ones((5, 2)), Request(("x0", "x1"))),
]:
    source = open_source(source)
    source.schema(request)
    assert [batch for piece in source.pieces(request) for batch in piece.batches()]
slow = ["pandas", "polars", "pyarrow.dataset", "pyarrow.compute", "pyarrow.fs"]
print(*filter(sys.modules.get, slow))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
