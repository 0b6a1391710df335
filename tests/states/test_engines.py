"""Whole fits on the real engines, with categories and a user's function."""

import os
from functools import partial

import pyarrow as pa
import pytest

import gramfit
from tests.states.rows import FORMULA, assert_fits, table, write

TABLES = [table(seed, 300, 1e6 * (seed % 3), "abcde"[seed % 4 :]) for seed in range(20)]
WITH_FUNCTION = "y ~ x + same(z) + g"


def same(values):
    return values


def same_but_fatal_once(marker, driver, values):
    if os.getpid() != driver and not marker.exists():
        marker.touch()
        os._exit(1)
    return values


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    for number, rows in enumerate(TABLES):
        write(folder / f"{number:02}.parquet", rows, row_group_size=100)
    return folder


@pytest.mark.parametrize("engine", ["process_pool", "dask_client"])
def test_an_executor_sums_files_and_the_ledger_follows(engine, folder, request):
    executor = request.getfixturevalue(engine)
    state = gramfit.Accumulator(WITH_FUNCTION, per_file=True, functions={"same": same})
    state.update(folder / "0*", executor=executor).update(folder, executor=executor)
    assert len(state.last_update.skipped) == len(state.last_update.read) == 10
    assert_fits(state.solve(), *TABLES)
    assert_fits(state.remove(folder / "00.parquet").solve(), *TABLES[1:])


def test_accumulators_travel_between_processes(process_pool, folder):
    states = process_pool.map(gramfit.Accumulator(FORMULA).update, sorted(folder.iterdir()))
    assert_fits(gramfit.merge(states).update(folder).solve(), *TABLES)


def test_a_dask_worker_may_die_mid_fit(dask_client, folder, tmp_path):
    functions = {"same": partial(same_but_fatal_once, tmp_path / "died", os.getpid())}
    state = gramfit.Accumulator(WITH_FUNCTION, functions=functions)
    assert_fits(state.update(folder, executor=dask_client).solve(), *TABLES)
    assert (tmp_path / "died").exists()
    dask_client.wait_for_workers(2)


def test_a_dask_frame_is_a_source(dask_client):
    import dask.dataframe as dd

    frame = dd.from_pandas(pa.concat_tables(TABLES).to_pandas(), npartitions=7)
    fit = gramfit.fit(WITH_FUNCTION, frame, functions={"same": lambda z: z}, executor=dask_client)
    assert_fits(fit, *TABLES)


@pytest.mark.slow
def test_a_spark_frame_is_a_source(spark, folder):
    frame = spark.read.parquet(str(folder))
    state = gramfit.Accumulator(WITH_FUNCTION, functions={"same": lambda z: z})
    assert_fits(state.update(frame, id="all").update(frame, id="all").solve(), *TABLES)


def test_folds_may_follow_a_column_outside_the_model(process_pool, folder):
    state = gramfit.Accumulator("y ~ x + z", folds=2, fold_by="g")
    assert state.update(folder, executor=process_pool).n == 6000


def test_a_dask_column_of_objects_is_typed_by_its_first_values():
    dask = pytest.importorskip("dask")
    import dask.dataframe as dd

    rows = table(1).to_pandas().astype({"x": object})
    rows.loc[:29, "x"] = None
    with dask.config.set({"dataframe.convert-string": False}):
        assert_fits(gramfit.fit(FORMULA, dd.from_pandas(rows, npartitions=3)), table(1)[30:])
