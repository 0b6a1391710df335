"""Every typed source gives a column the same name, kind and declared order."""

import datetime as dt
import subprocess
import sys
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.feather as feather
import pytest

import gramfit
from gramfit.base.kinds import Kind, kind_of
from gramfit.errors import SourceError
from gramfit.parallel import open_any
from gramfit.sources import Request

LEVELS = ["low", "unused", "medium", "high"]
VALUES = ["high", "low", "medium", "low", None, "high"]


def saved(folder, name, write):
    write(folder / name)
    return folder / name


def dask_frame(frame):
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)


def as_polars(frame):
    enum = {name: pl.Enum(LEVELS) for name in frame if frame[name].dtype == "category"}
    return pl.from_pandas(frame.astype(dict.fromkeys(enum, object))).cast(enum)


def as_duckdb(frame):
    return duckdb.from_df(frame)


ROUTES = {
    "pandas": lambda frame, _: frame,
    "dict of series": lambda frame, _: dict(frame.items()),
    "table": lambda frame, _: pa.Table.from_pandas(frame),
    "batches": lambda frame, _: pa.Table.from_pandas(frame).to_batches(2),
    "reader": lambda frame, _: pa.Table.from_pandas(frame).to_reader(2),
    "generator": lambda frame, _: iter([frame[:2], frame[2:]]),
    "Parquet": lambda frame, at: saved(at, "a", lambda p: frame.to_parquet(p, row_group_size=2)),
    "Feather": lambda frame, at: saved(at, "a.feather", frame.to_feather),
    "dataset": lambda frame, at: ds.dataset(saved(at, "a", frame.to_parquet)),
    "dask": lambda frame, _: dask_frame(frame),
}
OTHER_LIBRARIES = {
    "Polars": lambda frame, _: as_polars(frame),
    "Polars series": lambda frame, _: as_polars(frame).to_dict(),
    "Polars lazy": lambda frame, _: as_polars(frame).lazy(),
    "Polars to Arrow": lambda frame, _: as_polars(frame).to_arrow(),
    "Polars Parquet": lambda frame, at: saved(at, "a", as_polars(frame).write_parquet),
    "Polars IPC": lambda frame, at: saved(at, "a.ipc", as_polars(frame).write_ipc),
    "DuckDB": lambda frame, _: as_duckdb(frame),
}
EVERY_ROUTE = ROUTES | OTHER_LIBRARIES


def column(source, name, **request):
    """Its type in the schema, and its batches."""
    source, request = open_any(source), Request((name,), **request)
    offered = source.schema(request).field(name).type
    batches = [batch.data for piece in source.pieces(request) for batch in piece.batches()]
    return offered, [batch[name] for batch in batches]


def values_of(arrays):
    return [value for array in arrays for value in array.to_pylist()]


def is_ordered(arrow_type):
    return pa.types.is_dictionary(arrow_type) and arrow_type.ordered


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_a_name_matches_the_one_column_that_differs_by_case(route, tmp_path):
    frame = pd.DataFrame({"other": 0, "Revenue": [1, 2, 3, 4]})
    offered, arrays = column(EVERY_ROUTE[route](frame, tmp_path), "revenue")
    assert kind_of(offered) is Kind.NUMBER
    assert values_of(arrays) == [1, 2, 3, 4]


@pytest.mark.parametrize("route", ["pandas", "table", "Parquet", "Feather", "Polars", "dataset"])
def test_an_exact_name_wins_and_two_near_ones_match_nothing(route, tmp_path, read):
    source = EVERY_ROUTE[route](pd.DataFrame({"Fee": [1], "FEE": [2]}), tmp_path)
    assert read(source, "FEE") == [2]
    with pytest.raises(SourceError, match="no column 'fee'"):
        read(source, "fee")


def test_a_column_of_its_own_never_stands_in(write):
    source = open_any(write("a.parquet", {"Fee": [1]}))
    with pytest.raises(SourceError, match="no column 'fee'"):
        list(next(source.pieces(Request(("fee",), others=frozenset(["Fee"])))).batches())


def test_names_may_change_case_between_files_and_still_prune(write, read, tmp_path):
    write("Year=1/a.parquet", {"airport_fee": [1, 9]}, row_group_size=1)
    write("year=2/a.parquet", {"Airport_fee": [2, 8]}, row_group_size=1)
    write("YEAR=3/a.parquet", {"x": [0]})
    got = read(tmp_path, "year", "airport_fee", where="airport_fee > 5 and year < 3")
    assert got == {"year": [1, 2], "airport_fee": [9, 8]}


def test_a_key_with_the_exact_name_wins_over_a_column_that_differs_by_case(write, read):
    path = write("year=1/a.parquet", {"Year": [7]})
    assert read(path, "year") == [1]
    assert read(path, "year", "Year") == {"year": [1], "Year": [7]}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_a_declared_order_arrives_whole(route, ordered, tmp_path):
    frame = pd.DataFrame({"x": 0, "Grade": pd.Categorical(VALUES, LEVELS, ordered)})
    offered, arrays = column(EVERY_ROUTE[route](frame, tmp_path), "grade")
    assert is_ordered(offered)
    assert all(is_ordered(a.type) and a.dictionary.to_pylist() == LEVELS for a in arrays)
    assert values_of(arrays) == VALUES


def reencoded(_):
    table = pa.Table.from_pandas(pd.DataFrame({"g": pd.Categorical(VALUES, LEVELS)}))
    return table.set_column(0, "g", table["g"].cast(pa.string()).dictionary_encode())


def without_dictionary_pages(folder):
    frame = pd.DataFrame({"g": pd.Categorical(VALUES, LEVELS, ordered=True)})
    return saved(folder, "a", lambda path: frame.to_parquet(path, use_dictionary=False))


def polars_categorical():
    return pl.DataFrame({"g": pl.Series(VALUES, dtype=pl.Categorical)})


UNDECLARED = {
    "dictionary": lambda _: pa.table({"g": pa.array(VALUES).dictionary_encode()}),
    "Polars": lambda _: polars_categorical(),
    "Polars Parquet": lambda at: saved(at, "a", polars_categorical().write_parquet),
    "encoded anew": reencoded,
    "no dictionary pages": without_dictionary_pages,
    "dask unknown": lambda _: dask_frame(pd.DataFrame({"g": VALUES})).astype("category"),
}


@pytest.mark.parametrize("route", UNDECLARED)
def test_levels_in_the_order_they_were_met_declare_nothing(route, tmp_path):
    offered, arrays = column(UNDECLARED[route](tmp_path), "g")
    assert pa.types.is_dictionary(offered)
    assert not any(map(is_ordered, [offered, *(array.type for array in arrays)]))
    assert values_of(arrays) == VALUES


def test_each_file_says_for_itself_whether_its_text_is_ordered(write, tmp_path):
    for index in range(40):  # So many that several share a piece.
        frame = pd.DataFrame({"g": pd.Categorical(VALUES, LEVELS) if index % 2 else VALUES})
        frame.to_parquet(tmp_path / f"{index:02}.parquet")
    offered, arrays = column(tmp_path, "g")
    assert not pa.types.is_dictionary(offered)
    assert [is_ordered(array.type) for array in arrays] == [False, True] * 20


def test_an_empty_first_file_leaves_the_order_declared(tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical(VALUES, LEVELS)})
    frame[:0].to_parquet(tmp_path / "a")
    frame.to_parquet(tmp_path / "b")
    offered, (array,) = column(tmp_path, "g")
    assert is_ordered(offered)
    assert is_ordered(array.type)


def test_small_batches_with_unlike_levels_do_not_make_up_an_order():
    frames = [pd.DataFrame({"g": pd.Categorical(levels)}) for levels in (["b", "c"], ["a", "b"])]
    _, arrays = column(iter(frames), "g")
    assert [array.dictionary.to_pylist() for array in arrays] == [["b", "c"], ["a", "b"]]


def test_statistics_in_sorted_order_do_not_prune_a_declared_one(read, tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical(["high"], LEVELS)})
    assert read(saved(tmp_path, "a", frame.to_parquet), "g", where="g >= 'medium'") == ["high"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_categorical_of_integers_is_labels_by_every_route(route, tmp_path):
    frame = pd.DataFrame({"dose": pd.Categorical([30, 10, 20, 10])})
    offered, arrays = column(ROUTES[route](frame, tmp_path), "dose")
    assert {kind_of(offered), *(kind_of(array.type) for array in arrays)} == {Kind.LABEL}
    assert values_of(arrays) == [30, 10, 20, 10]


# pandas cannot write bins to Parquet, nor read them from Feather.
@pytest.mark.parametrize("route", [r for r in ROUTES if r not in ("Parquet", "Feather", "dataset")])
def test_bins_keep_their_order(route, tmp_path):
    frame = pd.DataFrame({"size": pd.cut([500, 15, 50, 5_000], [0, 10, 20, 100, 1_000])})
    offered, arrays = column(ROUTES[route](frame, tmp_path), "size")
    assert is_ordered(offered)
    assert arrays[0].dictionary.to_pylist() == ["(0, 10]", "(10, 20]", "(20, 100]", "(100, 1000]"]
    assert values_of(arrays) == ["(100, 1000]", "(10, 20]", "(20, 100]", None]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (pd.PeriodIndex(["2024-03", None, "2024-01"], freq="M"), ["2024-03", None, "2024-01"]),
        (pd.IntervalIndex.from_tuples([None, (0, 1), (1, 2)]), [None, "(0.0, 1.0]", "(1.0, 2.0]"]),
    ],
    ids=["periods", "intervals"],
)
def test_periods_and_intervals_are_labels_by_every_route(route, values, labels, tmp_path):
    offered, arrays = column(ROUTES[route](pd.DataFrame({"m": values}), tmp_path), "m")
    assert pa.types.is_dictionary(offered)
    assert not offered.ordered
    assert values_of(arrays) == labels


def test_periods_and_bins_are_labels_before_pandas_is_imported(tmp_path):
    quarters = pd.period_range("2024Q1", periods=2, freq="Q")
    frame = pd.DataFrame({"y": [1.0, 2.0], "q": quarters, "c": quarters})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.assign(c=pd.cut([1, 2], [0, 1, 2])).to_feather(tmp_path / "b.feather")
    code = (
        "import sys; from gramfit.sources import Request, open_source\n"
        "for piece in open_source(sys.argv[1]).pieces(Request(('q', 'c'))):\n"
        "    for batch in piece.batches(): print(*batch.data.to_pylist()[0].values())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert printed.splitlines() == ["2024Q1 2024Q1", "2024Q1 (0, 1]"]


IDS = [uuid.UUID(int=2**127 + 5), None, uuid.UUID(int=7), uuid.UUID(int=7)]
TYPED = {
    "UUID": (
        pa.array([id and id.bytes for id in IDS], pa.uuid()),
        [id and str(id) for id in IDS],
    ),
    "bool8": (pa.bool8().wrap_array(pa.array([0, 2, None, 0], "i1")), [False, True, None, False]),
    "runs of numbers": (pc.run_end_encode([1.5, 1.5, None, 2]), [1.5, 1.5, None, 2]),
    "runs of text": (pc.run_end_encode(["a", "a", None, "b"]), ["a", "a", None, "b"]),
}


@pytest.mark.parametrize("name", TYPED)
def test_extension_and_run_end_columns_are_read_as_their_values(name, tmp_path):
    array, expected = TYPED[name]
    table = pa.table({"a": array})[1:]
    path = saved(tmp_path, "a.feather", lambda path: feather.write_feather(table, path))
    for source in (table, table.to_reader(), path, {"a": array[1:]}, {"a": table["a"]}):
        offered, arrays = column(source, "a")
        assert {offered} == {array.type for array in arrays}
        assert values_of(arrays) == expected[1:]
    assert column(table, "a", kept=frozenset("a"))[1] == [array[1:]]


def test_a_uuid_is_one_label_however_it_was_stored(write, tmp_path):
    array, expected = TYPED["UUID"]
    relation = duckdb.from_arrow(pa.table({"a": expected})).project("a::uuid a")
    relation.write_parquet(str(tmp_path / "duck"))
    for source in (relation, tmp_path / "duck", write("arrow", {"a": array})):
        assert values_of(column(source, "a")[1]) == expected


@pytest.mark.parametrize("route", ["pandas", "table", "reader", "Parquet", "Feather", "dataset"])
@pytest.mark.parametrize("index", [None, "customer", "__null_dask_index__"])
def test_an_index_is_no_part_of_the_dot(route, index, tmp_path):
    frame = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 2, 5]}, pd.Index([9, 2, 7, 1], name=index))
    assert gramfit.fit("y ~ .", ROUTES[route](frame, tmp_path)).names == ("Intercept", "x")
    if index:
        assert values_of(column(ROUTES[route](frame, tmp_path), index)[1]) == [9, 2, 7, 1]


def test_series_whose_indexes_disagree_are_refused():
    frame = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 2, 5]})
    with pytest.raises(SourceError, match=r"'x' and 'y' have different indexes.*to_numpy"):
        gramfit.fit("y ~ x", {"x": frame.x, "y": frame.y.sort_values()})


@pytest.mark.parametrize("wrap", [list, lambda values: pd.Series(values, dtype=object)])
@pytest.mark.parametrize("step", [1, -1])
def test_dates_beside_times_are_midnights(read, wrap, step):
    given = [dt.date(2024, 1, 1), None, dt.datetime(2024, 1, 1, 18)][::step]
    expected = [dt.datetime(2024, 1, 1), None, dt.datetime(2024, 1, 1, 18)][::step]
    assert read({"t": wrap(given)}, "t") == expected


@pytest.mark.parametrize("behind_reader", [False, True])
def test_a_generator_may_refill_its_values_and_its_dictionaries(read, behind_reader):
    x = np.zeros(1, np.int64)

    def batch():
        return pa.record_batch({"x": x, "g": pa.DictionaryArray.from_arrays([0], pa.array(x))})

    def refilled():
        for x[0] in range(3):
            yield batch()

    source = refilled()
    if behind_reader:
        source = pa.RecordBatchReader.from_batches(batch().schema, source)
    assert read(source, "x", "g") == {"x": [0, 1, 2], "g": [0, 1, 2]}


def test_streams_appended_to_one_file_are_all_read(read, tmp_path):
    path = tmp_path / "log.arrows"
    for table in (pa.table({"x": [1, 2], "y": [0, 0]}), pa.table({"y": [0], "x": [3.5]})):
        with path.open("ab") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    assert read(path, "x") == [1, 2, 3.5]
    with path.open("ab") as sink:
        sink.write(b"and then some other bytes")
    with pytest.raises(SourceError, match=r"log\.arrows"):
        read(path, "x")


@pytest.mark.parametrize("plain_footer", [False, True])
def test_an_encrypted_dataset_is_read_with_its_own_keys(read, tmp_path, plain_footer):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class HexKeys(encryption.KmsClient):
        def __init__(self, _):
            super().__init__()

        def wrap_key(self, key, _):
            return key.hex()

        def unwrap_key(self, wrapped, _):
            return bytes.fromhex(wrapped)

    keys = encryption.CryptoFactory(HexKeys), encryption.KmsConnectionConfig()
    secret = encryption.EncryptionConfiguration(
        footer_key="f", column_keys={"c": ["x"]}, plaintext_footer=plain_footer
    )
    writing = ds.ParquetFileFormat().make_write_options(
        encryption_config=ds.ParquetEncryptionConfig(*keys, secret)
    )
    ds.write_dataset(pa.table({"x": [1, 2]}), tmp_path, format="parquet", file_options=writing)
    scanning = ds.ParquetFragmentScanOptions(
        decryption_config=ds.ParquetDecryptionConfig(*keys, encryption.DecryptionConfiguration())
    )
    dataset = ds.dataset(tmp_path, format=ds.ParquetFileFormat(None, scanning))
    assert read(dataset, "x") == [1, 2]
    assert dataset.format.default_fragment_scan_options.pre_buffer  # As its owner left it.


def test_a_dataset_may_lie_in_a_buffer(write, read):
    parquet = ds.ParquetFileFormat()
    fragment = parquet.make_fragment(pa.py_buffer(write("a", {"x": [1]}).read_bytes()))
    assert read(ds.FileSystemDataset([fragment], fragment.physical_schema, parquet), "x") == [1]


def test_a_plain_dataset_has_its_checksums_verified(write, read):
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    path = write("a.parquet", {"x": ["sound"]}, **options)
    path.write_bytes(path.read_bytes().replace(b"sound", b"round"))
    with pytest.raises(SourceError, match="checksum"):
        read(ds.dataset(path), "x")
