import io
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.errors import DataError, FormulaError, SourceError
from gramfit.parallel import Runner, progress
from gramfit.parallel.cores import usable_cores
from gramfit.parallel.threads import reduce_on_threads, threads_for_piece, wait_for_room
from gramfit.sources import Piece
from tests.scan.toy_passes import Listed, Numbers, Shape, Total, counting

PATIENCE = 20  # Seconds; reached only when a test is about to fail.


def workers_alive():
    workers = [thread for thread in threading.enumerate() if thread.name == "gramfit-scan"]
    for worker in workers:
        worker.join(PATIENCE)
    return [worker for worker in workers if worker.is_alive()]


def first_value(batches):
    return next(iter(batches)).data["x"][0].as_py()


@pytest.mark.parametrize("threads", [None, 1, 2, 7])
@pytest.mark.parametrize("pieces", [0, 1, 2, 100])
def test_every_piece_counts_once_and_is_reported_in_order(threads, pieces):
    heard = []
    total = Runner(threads).reduce(
        Total(), counting(pieces), lambda total, new: heard.append((total["sum"], *new[0].portions))
    )
    assert total["sum"] == pieces * (pieces - 1) // 2
    assert total["positions"] == list(range(pieces))
    assert heard == [(i * (i + 1) // 2, i) for i in range(pieces)]
    assert not workers_alive()


def test_pieces_share_the_threads_that_find_none():
    both_done, deadline = threading.Barrier(2, timeout=PATIENCE), time.monotonic() + PATIENCE

    def share(*_):
        while threads_for_piece() < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        found = threads_for_piece()
        both_done.wait()
        return found

    assert [part.value for part in reduce_on_threads(share, iter([Piece(tuple)] * 2), 4)] == [2, 2]
    assert threads_for_piece() == 1


@pytest.mark.parametrize(("megabytes", "most"), [(1000, 4), (16, 8), (1, 16)])
def test_as_many_pieces_run_together_as_their_tables_leave_room_for(megabytes, most):
    together, made = threading.Barrier(most, timeout=PATIENCE), []

    def grow(_, position):
        wait_for_room(megabytes << 20)
        made.append(position)
        if position < most:
            together.wait()
        return position

    for merged, part in enumerate(reduce_on_threads(grow, iter([Piece(tuple)] * 40), 16)):
        assert part.value == merged
        assert most == 16 or max(made) < merged + most
    assert sorted(made) == list(range(40))
    assert not workers_alive()


def test_pieces_that_wait_for_room_never_take_it_if_the_pass_fails():
    started, made = threading.Barrier(8, timeout=PATIENCE), []

    def grow(_, position):
        if position < 8:
            started.wait()
        wait_for_room(1 << 30)
        made.append(position)
        if not position:
            raise DataError("first")

    with pytest.raises(DataError, match="first"):
        list(reduce_on_threads(grow, iter([Piece(tuple)] * 20), 8))
    assert not workers_alive()
    assert max(made) < 4


@pytest.mark.parametrize("how", [{}, {"by": "g"}, {"cluster": "g"}])
def test_waiting_for_room_changes_no_bit(how, monkeypatch):
    monkeypatch.setattr("gramfit.parallel.admission._SPARE_BYTES", 1)
    monkeypatch.setattr("gramfit.sources.tables.piece_rows", lambda *_: 500)
    x, y, g = np.random.default_rng(0).integers(0, 50, (3, 20_000))
    rows, fit = pa.table({"x": x, "y": y, "g": g}), gramfit.fit_many if "by" in how else gramfit.fit
    one, many = (fit("y ~ x", rows, threads=threads, **how) for threads in (1, 16))
    assert np.array_equal([one.coef, one.se], [many.coef, many.se])


@pytest.mark.parametrize(("seconds", "here"), [(PATIENCE, 5), (-1, 2)])
def test_tiny_files_go_to_threads_only_if_they_prove_slow(seconds, here, monkeypatch):
    monkeypatch.setattr("gramfit.parallel.threads._GIL_BOUND_SECONDS", seconds)
    pieces = [Piece(tuple, tiny_files=3)] * 5 + [Piece(tuple)] * 2
    parts = reduce_on_threads(lambda _, at: (at, threading.get_ident()), iter(pieces), 2)
    found = [(at, thread == threading.get_ident()) for at, thread in (p.value for p in parts)]
    assert found == [(at, at < here) for at in range(7)]


def test_values_merge_in_piece_order_though_they_finish_out_of_it():
    third_started = threading.Event()

    class FirstIsSlow(Shape):
        def reduce(self, batches, position):
            if position == 0:
                assert third_started.wait(PATIENCE)
            if position == 2:
                third_started.set()
            return position

    assert Runner(2).reduce(FirstIsSlow(), counting(4)) == (((0, 1), 2), 3)


@pytest.mark.parametrize(("threads", "pieces"), [(8, 1), (1, 5)])
def test_one_piece_or_one_thread_runs_on_the_caller(threads, pieces):
    seen = Runner(threads).each(lambda _: threading.get_ident(), counting(pieces), Total().request)
    assert list(seen) == [threading.get_ident()] * pieces


def test_only_a_few_results_are_made_ahead_of_a_slow_consumer():
    taken = []
    endless = Listed(taken.append(i) or Numbers([i]) for i in itertools.count())
    results = Runner(3).each(first_value, endless, Total().request)
    for expected in range(10):
        assert next(results) == expected
        threading.Event().wait(0.005)
        assert len(taken) <= expected + 5
    results.close()
    assert not workers_alive()


def test_the_earliest_failing_piece_gives_the_error_though_a_later_fails_first():
    failed = threading.Event()

    def fail_now():
        failed.set()
        raise DataError("later")

    pieces = [Numbers([1]), Numbers([2, -1], lambda: failed.wait(PATIENCE)), Numbers([3], fail_now)]
    with pytest.raises(DataError, match="-1 in the list"):
        Runner(3).reduce(Total(), Listed(pieces))
    assert not workers_alive()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("good", [0, 1, 2, 9])
def test_a_source_that_breaks_reports_the_pieces_before_the_break(threads, good):
    heard = []
    source = Listed([*counting(good).items, SourceError("cut short")])
    with pytest.raises(SourceError, match="cut short"):
        Runner(threads).reduce(Total(), source, lambda _, new: heard.extend(new[0].portions))
    assert heard == list(range(good))


def test_a_bad_first_piece_comes_before_a_source_that_breaks_next():
    with pytest.raises(DataError):
        Runner(2).reduce(Total(), Listed([Numbers([-1]), SourceError("cut short")]))


def test_ctrl_c_stops_workers_in_the_middle_of_endless_pieces():
    batches = itertools.count()

    def interrupt_once():
        if next(batches) == 500:
            signal.raise_signal(signal.SIGINT)

    endless = Listed([Numbers(itertools.repeat(1), interrupt_once)] * 4)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Runner(2).reduce(Total(), endless)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not workers_alive()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_the_default_respects_the_affinity_mask():
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(mask)})
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, mask)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("threads", bad) for bad in (0, -1, 2.0, True, "2", 10**6)),
        ("executor", 4),
        ("progress", 1),
    ],
)
def test_a_bad_option_is_refused_by_name(name, value):
    with pytest.raises(FormulaError, match=f"{name}="):
        Runner(**{name: value})


@pytest.mark.parametrize(
    ("wanted", "terminal", "quiet_seconds", "shown"),
    [
        (None, True, 0, True),
        (None, False, 0, False),
        (True, False, 0, True),
        (False, True, 0, False),
        (None, True, 3600, False),
    ],
)
def test_the_bar_shows_on_a_terminal_after_a_moment(
    monkeypatch, wanted, terminal, quiet_seconds, shown
):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    Runner(progress=wanted).reduce(Total(), counting(5))
    text = stderr.getvalue()
    assert ("rows/s" in text and "/1.00k" in text) if shown else text == ""
