import tracemalloc
from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from gramfit.base.kinds import Kind, kind_of
from gramfit.errors import SourceError
from gramfit.sources import Request, open_source
from gramfit.sources.to_arrow import UNUSABLE

ROWS = 70_000
COLUMNS = {
    "x": [i / 2 for i in range(ROWS)],
    "unused": [0] * ROWS,
    "g": [None if i % 9 == 0 else f"g{i % 5}" for i in range(ROWS)],
    'n "^.*$': list(range(ROWS)),
}
TABLE = pa.table(COLUMNS)


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


REREADABLE = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "tiny chunks": lambda: pa.Table.from_batches(TABLE.to_batches(50)),
    "list of batches": lambda: TABLE.to_batches(50),
    "dict of lists": lambda: COLUMNS,
    "dict of series": lambda: dict(TABLE.to_pandas().set_axis(range(ROWS, 0, -1)).items()),
    "dict of Polars series": lambda: pl.from_arrow(TABLE).to_dict(),
    "pandas": TABLE.to_pandas,
    "pandas on Arrow": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": lambda: TABLE.to_pandas().astype({"g": "category"}),
    "Polars": lambda: pl.from_arrow(TABLE),
    "Polars categories": lambda: pl.from_arrow(TABLE).cast({"g": pl.Categorical}),
    "Polars lazy": lambda: pl.from_arrow(TABLE).lazy(),
    "DuckDB": lambda: duckdb.from_arrow(TABLE),
    "dataset": lambda: ds.dataset(TABLE),
}
ONE_SHOT = {
    "reader": lambda: TABLE.to_reader(50),
    "C stream": OnlyAStream,
    "scanner": lambda: ds.dataset(TABLE).scanner(),
    "generator": lambda: iter(TABLE.to_batches(500)),
    "generator of frames": lambda: (batch.to_pandas() for batch in TABLE.to_batches(9_000)),
}


@pytest.mark.parametrize("name", REREADABLE | ONE_SHOT)
def test_every_container_gives_the_same_rows_in_a_few_batches(name):
    source = open_source((REREADABLE | ONE_SHOT)[name]())
    request = Request(('n "^.*$', "g", "x"))
    schema = source.schema(request)
    assert schema.names == list(COLUMNS)
    assert list(map(kind_of, schema.types)) == [Kind.NUMBER, Kind.NUMBER, Kind.LABEL, Kind.NUMBER]
    batches = [batch for piece in source.pieces(request) for batch in piece.batches()]
    assert 1 <= len(batches) <= 8
    assert all(batch.first_row == batch.data[0][0].as_py() for batch in batches)
    for at, column in enumerate(request.columns):
        assert [v for batch in batches for v in batch.data[at].to_pylist()] == COLUMNS[column]
    assert source.rereadable == (name in REREADABLE)
    assert open_source(source) is source


@pytest.mark.parametrize("name", ONE_SHOT)
def test_a_second_pass_over_a_stream_is_an_error_and_not_empty(name, read):
    source = open_source(ONE_SHOT[name]())
    read(source, "x")
    with pytest.raises(SourceError, match="only once"):
        read(source, "x")


@pytest.mark.parametrize("name", ["table", "pandas", "Polars", "Polars lazy", "DuckDB", "reader"])
def test_a_missing_column_is_named(name, read):
    with pytest.raises(SourceError, match="no column 'absent'"):
        read((REREADABLE | ONE_SHOT)[name](), "absent")


def test_a_repeated_name_is_refused_only_when_used(read):
    frame = pd.DataFrame([[1, 2, 3]], columns=["x", "x", 7])
    assert read(frame, "7") == [3]
    for source in (frame, pa.table([[1], [2]], ["x", "x"])):
        with pytest.raises(SourceError, match="more than one column 'x'"):
            read(source, "x")


def test_a_generator_may_refill_its_arrays(read):
    def refilled():
        x = np.empty(3)
        for value in range(4):
            x[:] = value
            yield {"x": x}

    assert read(refilled(), "x") == list(np.repeat(range(4), 3))


def test_lazy_queries_compute_only_the_columns_used(read):
    query = pl.LazyFrame({"x": [1], "s": ["a"]}).with_columns(bad=pl.col("s").cast(pl.Int64))
    relation = duckdb.sql("select 1 x, s::int bad from (values ('a')) t(s)")
    for source in (query, relation):
        assert read(source, "x") == [1]
        with pytest.raises(SourceError, match="failed"):
            read(source, "bad")


def test_polars_times_keep_their_values(read):
    columns = {"t": [datetime(2024, 1, 1, 6, tzinfo=UTC)], "d": [date(2024, 1, 2)]}
    for source in (pl.DataFrame(columns), pl.LazyFrame(columns)):
        assert read(source, "t", "d") == columns


def test_a_dataset_keeps_its_filter(write, read):
    dataset = ds.dataset(write("a.parquet", {"x": [1, 2, 3]})).filter(ds.field("x") > 1)
    assert read(dataset, "x") == [2, 3]


def test_columns_that_arrow_cannot_hold_matter_only_when_used(read):
    frame = pd.DataFrame({"x": [1, 2], "mixed": [1, "a"], "z": [1j, 2j]})
    kinds = list(map(kind_of, open_source(frame).schema(Request(())).types))
    assert kinds == [Kind.NUMBER, Kind.OTHER, Kind.OTHER]
    assert read(frame, "x") == [1, 2]
    with pytest.raises(SourceError, match="Column 'mixed'"):
        read(frame, "mixed")
    odd = pl.DataFrame({"x": [1], "o": [object()], "big": pl.Series([1], dtype=pl.Int128)})
    for source in (odd, odd.lazy()):
        assert open_source(source).schema(Request(())).field("o").type == UNUSABLE
        assert read(source, "x", "big") == {"x": [1], "big": [1]}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.ma.array([1.5, 9e99], mask=[0, 1]), [1.5, None]),
        (np.ma.array([2**60 + 1, 0], mask=[0, 1]), [2**60 + 1, None]),
        (np.ma.array([1.5, 2.5]), [1.5, 2.5]),
        (np.array([1.5, 2.5], ">f8"), [1.5, 2.5]),
        (np.array([1.5, 2.5], np.longdouble), [1.5, 2.5]),
        (np.array([1.5, 2.5], np.float16), [1.5, 2.5]),
        (np.array([1, 2, 3])[::-2], [3, 1]),
        (np.broadcast_to(4, 2), [4, 4]),
        (np.array([True, True, False])[::2], [True, False]),
        (np.array(["a", "bc"]), ["a", "bc"]),
        (np.array(["a", "bc"], "T"), ["a", "bc"]),
        (np.array(["2024-03", "NaT"], "M8[M]"), [datetime(2024, 3, 1), None]),
        (pd.Series([2**60 + 1, None], dtype="Int64"), [2**60 + 1, None]),
        (pd.Series(["2024-01-01"], dtype="M8[ns, UTC]"), [datetime(2024, 1, 1, tzinfo=UTC)]),
        (pd.Categorical(["a", None]), ["a", None]),
        (["a", float("nan")], ["a", None]),
        (range(2), [0, 1]),
    ],
)
def test_every_kind_of_column_keeps_its_values(read, column, expected):
    assert read({"x": column}, "x") == expected


@pytest.mark.parametrize(
    "source",
    [
        {"x": [1, 2], "y": [1]},
        {"x": {1, 2}},
        {"x": np.ones((2, 2)), "y": [1, 2, 3]},
        np.ones(3),
        pd.Series([1]),
    ],
)
def test_what_is_not_a_table_is_refused(source):
    with pytest.raises(SourceError):
        open_source(source)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize(
    "arrange",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda matrix: matrix[::2, ::-1],
        lambda matrix: matrix[::-1],
        lambda matrix: np.ma.masked_less(matrix, 10),
    ],
)
def test_a_matrix_in_any_order_has_columns_x0_x1_and_so_on(read, arrange, dtype):
    matrix = arrange(np.random.default_rng(0).integers(0, 1_000, (40_001, 6)).astype(dtype))
    wanted = {f"x{j}": matrix[:, j].tolist() for j in (4, 0, 1, 2)}
    assert read(matrix, *wanted) == wanted


def test_packed_records_in_a_memory_map_are_read_by_field(read, tmp_path):
    dtype = [("flag", "?"), ("x", "f8"), ("y", "f8"), ("n", "i4"), ("g", "U2")]
    records = np.memmap(tmp_path / "records", dtype, "w+", shape=5_000)
    records["x"], records["y"], records["n"] = np.arange(15_000).reshape(3, -1)
    records["g"] = "ab"
    names = ("y", "g", "n", "x", "flag")
    assert read(records, *names) == {name: records[name].tolist() for name in names}


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        np.asfortranarray,
        lambda matrix: np.ma.masked_less(matrix, 0),
        lambda matrix: pd.DataFrame(matrix, copy=False),
        lambda matrix: pd.DataFrame(matrix).astype("Float64"),
    ],
)
def test_arrays_are_never_copied_whole(wrap):
    matrix = np.ones((1_000_000, 4))
    data = wrap(matrix)
    few = open_source(wrap(matrix[:9_000]))  # So that loading a kernel or a module is not counted.
    for piece in few.pieces(Request(tuple(few.schema(Request(())).names))):
        assert all(batch.data for batch in piece.batches())
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    source = open_source(data)
    pieces = source.pieces(Request(tuple(source.schema(Request(())).names)))
    batches = (batch for piece in pieces for batch in piece.batches())
    arrow_peak = max(pa.total_allocated_bytes() for batch in batches if batch.data)
    numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert arrow_peak - before + numpy_peak < matrix.nbytes / 5
