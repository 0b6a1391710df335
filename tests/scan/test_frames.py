import os
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

from gramfit.errors import DataError, FormulaError, SourceError
from gramfit.parallel import Runner, open_any
from gramfit.sources import Request
from tests.scan.toy_passes import Total

NAME = "a.`b"  # Spark reads both marks as syntax.
SPARK = pytest.param("spark", marks=pytest.mark.slow)


@pytest.fixture(params=["dask", "dask on a cluster", "dask on a pool", SPARK])
def spread(request):
    """A runner, and a function that makes a source of start..stop in six partitions."""
    if request.param == "spark":
        spark = request.getfixturevalue("spark")

        def numbers(start, stop):
            frame = spark.range(start, stop, numPartitions=6).selectExpr("id", "'text'")
            return open_any(frame.toDF(NAME, "label"))

        return Runner(), numbers

    executors = {
        "dask on a cluster": request.getfixturevalue("dask_client"),
        "dask on a pool": request.getfixturevalue("process_pool"),
    }
    import dask.dataframe as dd

    def numbers(start, stop):
        frame = pd.DataFrame({NAME: range(start - 60, stop), "label": "text"})
        frame = dd.from_pandas(frame, npartitions=6)
        return open_any(frame[frame[NAME] >= start])

    return Runner(executor=executors.get(request.param)), numbers


def test_partitions_are_reduced_once_each_and_merged_in_order(spread):
    runner, numbers = spread
    heard = []
    total = runner.reduce(Total(NAME), numbers(0, 90_000), lambda *report: heard.append(report))
    assert (total["sum"], total["positions"]) == (sum(range(90_000)), list(range(6)))
    assert heard == [(total, ())]


@pytest.mark.parametrize("stop", [0, 3])
def test_partitions_may_be_empty(spread, stop):
    runner, numbers = spread
    assert runner.reduce(Total(NAME), numbers(0, stop))["sum"] == sum(range(stop))


def test_bad_data_raises_the_pass_s_own_error_and_names_the_partition(spread):
    runner, numbers = spread
    with pytest.raises(DataError, match="-1 in partition 0"):
        runner.reduce(Total(NAME), numbers(-1, 1000))


def test_the_schema_is_known_and_a_missing_column_refused(spread):
    runner, numbers = spread
    source = numbers(0, 10)
    schema = source.schema(Total("absent").request)
    assert (schema.names, schema.field(NAME).type) == ([NAME, "label"], pa.int64())
    with pytest.raises(SourceError, match="no column 'absent'"):
        runner.reduce(Total("absent"), source)


def test_rows_can_be_streamed_in_order(spread):
    runner, numbers = spread
    pieces = runner.each(list, numbers(0, 200), Total(NAME).request)
    streamed = [x for piece in pieces for batch in piece for x in batch.data[NAME].to_pylist()]
    assert streamed == list(range(200))


@pytest.mark.slow
def test_spark_reduces_on_its_own_workers(spark, process_pool):
    source = open_any(spark.range(10))
    assert os.getpid() not in Runner().reduce(Total("id"), source)["processes"]
    with pytest.raises(FormulaError, match="Leave out executor="):
        Runner(executor=process_pool).reduce(Total("id"), source)


@pytest.mark.slow
def test_spark_s_timestamps_are_instants_in_utc_whatever_the_session_s_zone(spark):
    frame = spark.range(1).selectExpr("timestamp_seconds(3600) T", "array(now()) a", "id")
    source, request = open_any(frame), Request(("t",))
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        (batch,) = (batch for piece in source.pieces(request) for batch in piece.batches())
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    assert batch.data["t"] == pa.array([3_600 * 10**6], pa.timestamp("us", "UTC"))
    assert source.schema(request).field("t").type == batch.data["t"].type


@pytest.mark.slow
def test_file_options_are_refused_for_a_frame(spark):
    with pytest.raises(SourceError, match="encoding="):
        open_any(spark.range(1), encoding="latin-1")


def test_other_sources_import_neither_engine():
    script = (
        "import sys, pyarrow, gramfit.parallel;"
        "gramfit.parallel.open_any(pyarrow.table({'x': [1]}));"
        "print(sorted({'dask', 'distributed', 'pyspark', 'tqdm'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.slow
def test_the_test_engines_listen_on_the_loopback_address_alone(dask_client, spark):
    import psutil  # Comes with Dask.

    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [
        s for process in family if process.status() != "zombie" for s in process.net_connections()
    ]
    hosts = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


@pytest.mark.usefixtures("dask_client")
def test_a_dask_column_of_objects_has_its_values_type_and_a_name_may_be_a_number():
    import dask
    import dask.dataframe as dd

    with dask.config.set({"dataframe.convert-string": False}):
        frame = pd.DataFrame({7: [1, 2], "label": pd.Series(["a", "b"], dtype=object)})
        source = open_any(dd.from_pandas(frame, npartitions=2))
        assert source.schema(Total("7").request).field("label").type == pa.string()
        assert Runner().reduce(Total("7"), source)["sum"] == 3
