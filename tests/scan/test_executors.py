import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from os import getpid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramfit.errors import DataError, FormulaError, SourceError, StateError
from gramfit.parallel import Runner, job, open_any
from tests.scan.toy_passes import BlasThreads, Fatal, Listed, Numbers, Shape, Total, counting


@pytest.fixture(params=["process_pool", "dask_client"])
def remote(request):
    return Runner(executor=request.getfixturevalue(request.param))


@pytest.mark.parametrize("pieces", [0, 1, 37])
def test_every_piece_counts_once_elsewhere_and_is_reported_in_order(remote, pieces):
    heard = []

    def listen(total, merged):
        heard.extend(portion for piece in merged for portion in piece.portions)
        assert total["positions"] == heard

    total = remote.reduce(Total(), counting(pieces), listen)
    assert total["sum"] == pieces * (pieces - 1) // 2
    assert heard == list(range(pieces))
    assert getpid() not in total["processes"]


def test_the_tree_has_one_shape_on_every_executor(remote):
    def chain(*values):
        return reduce(lambda left, right: (left, right), values)

    sixteen = chain(*(chain(*range(start, start + 4)) for start in (0, 4, 8, 12)))
    assert remote.reduce(Shape(), counting(22)) == (sixteen, (chain(16, 17, 18, 19), (20, 21)))


def test_workers_read_files_and_see_them_rewritten(remote, tmp_path):
    for top in (100, 200):
        for name in "abc":
            pq.write_table(pa.table({"x": range(top)}), tmp_path / f"{name}.parquet", 30)
        assert remote.reduce(Total(), open_any(tmp_path))["sum"] == 3 * sum(range(top))


def test_rows_in_memory_are_sent_to_the_workers(remote):
    total = remote.reduce(Total(), open_any(pa.table({"x": range(1000), "unused": range(1000)})))
    assert total["sum"] == 499_500


def test_the_earliest_failing_piece_gives_the_error(remote):
    source = Listed([Numbers([1]), Numbers([-1]), Numbers([-2]), SourceError("cut short")])
    with pytest.raises(DataError, match="-1 in the list"):
        remote.reduce(Total(), source)


def test_a_worker_on_another_version_refuses(remote, monkeypatch):
    monkeypatch.setattr(job, "installed_version", lambda: "99.0")
    with pytest.raises(StateError, match=r"driver runs 99\.0"):
        remote.reduce(Total(), counting(2))


def test_a_dask_worker_may_die(dask_client, tmp_path):
    marker = tmp_path / "died"
    total = Runner(executor=dask_client).reduce(Fatal(marker=marker), counting(40))
    assert marker.exists()
    assert (total["sum"], total["positions"]) == (780, list(range(40)))
    dask_client.wait_for_workers(2)


def test_a_retried_merge_gives_the_same_value():
    packed = job.Job.pack(Total())
    parts = [packed.reduce(Numbers([5]).batches(), position) for position in range(3)]
    assert [packed.merge(*parts).value["sum"] for _ in range(2)] == [15, 15]


def test_work_in_flight_is_bounded():
    class Lazy(Executor):
        """Counts the results that have been asked for, but not yet taken."""

        flying = most = 0

        def submit(self, function, *arguments):
            self.flying += 1
            self.most = max(self.most, self.flying)
            future = Future()
            future.result = lambda: self.take(function(*arguments))
            return future

        def take(self, result):
            self.flying -= 1
            return result

    executor = Lazy()
    assert Runner(3, executor).reduce(Total(), counting(100))["sum"] == 4950
    assert executor.most == 6


def test_kernels_are_warmed_before_any_task_is_sent(monkeypatch):
    events = []
    monkeypatch.setattr(Shape, "warm", lambda self: events.append("warm"))
    monkeypatch.setattr(Shape, "reduce", lambda *_: events.append("reduce"))
    with ThreadPoolExecutor(2) as pool:
        Runner(executor=pool).reduce(Shape(), counting(2))
    assert events == ["warm", "reduce", "reduce"]


def test_a_pass_that_cannot_travel_is_refused(process_pool):
    with pytest.raises(FormulaError, match="cannot be sent"):
        Runner(executor=process_pool).reduce(replace(Total(), column=(c for c in "x")), counting(1))


def test_a_slice_travels_without_its_parent():
    rows = pa.record_batch({"x": range(100_000)}).slice(500, 3)
    encoded = job.encode_rows(rows)
    assert len(pickle.dumps(encoded)) < 1000
    assert job.decode_rows(encoded)["x"].to_pylist() == [500, 501, 502]


def test_a_task_has_one_blas_thread(remote):
    threads = remote.reduce(BlasThreads(), counting(1))
    if not threads:
        pytest.skip("this BLAS has no thread limit to set")
    assert threads == {1}
