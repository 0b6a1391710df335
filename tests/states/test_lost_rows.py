"""No row goes missing from a fit without a refusal."""

import copy
import errno
import os
import stat
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import gramfit
from gramfit import Accumulator, update_state
from gramfit.errors import SourceError, StateError
from tests.states.rows import FORMULA, assert_fits, table, write

SOLVERS = {
    "solve": lambda state, **options: state.solve(**options).n,
    "solve_many": lambda state, **options: state.solve_many(**options).n[0],
    "path": lambda state, **options: state.path(gramfit.Ridge(), **options)[0].n,
    "cross_validate": lambda state, **options: state.cross_validate(**options).fit.n,
}


def of(source, **options):
    return Accumulator(FORMULA).update(source, **options)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_state_that_lacks_a_shard_solves_only_if_allowed(solver, tmp_path):
    path = write(tmp_path / "a.parquet", table(1, 100), row_group_size=10)
    state = sum(Accumulator(FORMULA, folds=2).update(path, shard=(i, 5)) for i in range(4))
    with pytest.raises(StateError, match=r"missing 1 shard: 4/5.*allow_incomplete=True"):
        SOLVERS[solver](state)
    assert SOLVERS[solver](state, allow_incomplete=True) == 80


@pytest.mark.parametrize("name", ["late.csv", "later.csv", "latest.csv", "late.parquet"])
def test_a_file_that_arrives_between_shards_is_missed_by_neither(name, days, data, tmp_path):
    first = tmp_path / "first"
    update_state(first, data, formula=FORMULA, shard=(0, 2))
    if name.endswith("csv"):
        pa.csv.write_csv(table(9), data / name)
    else:
        write(data / name, table(9), row_group_size=10)
    second = of(data, shard=(1, 2))
    both = gramfit.load(first) + second
    with pytest.raises(StateError, match="different listings"):
        both.solve()
    assert_fits(both.update(data).solve(), *days.values(), table(9))
    again = update_state(first, data, shard=(0, 2))
    assert_fits((again + second).solve(), *days.values(), table(9))


def test_each_shard_must_have_read_each_folder(tmp_path):
    folders = [tmp_path / name for name in "ab"]
    for seed, folder in enumerate(folders):
        folder.mkdir()
        pa.csv.write_csv(table(seed), folder / "rows.csv")
    both = of(folders[0], shard=(0, 2)).update(folders[1], shard=(0, 2))
    other = of(folders[1], shard=(1, 2))
    with pytest.raises(StateError, match="different listings"):
        (both + other).solve()
    assert_fits((both + other.update(folders[0], shard=(1, 2))).solve(), table(0), table(1))


def test_an_interrupted_update_stays_so_until_its_files_are_read(days, data, tmp_path):
    path, bad = tmp_path / "state", data / "9.parquet"
    bad.write_bytes(b"half a file" * 1000)
    with pytest.raises(SourceError):
        update_state(path, data, formula=FORMULA, checkpoint_seconds=0, threads=1)
    elsewhere = write(tmp_path / "elsewhere" / "a.parquet", table(8))
    with pytest.raises(StateError, match="interrupted"):
        update_state(path, elsewhere).solve()
    bad.unlink()
    assert_fits(update_state(path, data).solve(), *days.values(), table(8))


@pytest.mark.parametrize(
    "derive", [lambda s: s, copy.copy, lambda s: of(table(4)) + s, lambda s: s - of(table(1))]
)
def test_a_save_does_not_overwrite_an_update_that_came_between(derive, tmp_path):
    path = tmp_path / "state"
    update_state(path, table(1), formula=FORMULA)
    mine = derive(gramfit.load(path).update(table(3)))
    update_state(path, table(2))
    with pytest.raises(StateError, match="has changed since"):
        mine.save(path)
    assert_fits(gramfit.load(path).solve(), table(1), table(2))
    mine.save(tmp_path / "other")


def test_a_state_may_be_saved_again_and_again_and_over_a_stranger(tmp_path):
    path = tmp_path / "state"
    state = update_state(path, table(1), formula=FORMULA)
    for seed in (2, 3):
        state.update(table(seed)).save(path)
    assert gramfit.load(path).n == 180
    of(table(4)).save(path)
    assert gramfit.load(path).n == 60


def test_an_update_does_not_overwrite_a_save_that_came_during_it(tmp_path):
    def rows():
        gramfit.load(path).update(table(2)).save(path)
        yield table(3)

    update_state(path := tmp_path / "state", table(1), formula=FORMULA)
    with pytest.raises(StateError, match="has changed since"):
        update_state(path, rows())
    assert_fits(gramfit.load(path).solve(), table(1), table(2))


def test_of_simultaneous_saves_just_one_succeeds(tmp_path):
    def save(state):
        start.wait()
        try:
            state.save(path)
        except StateError:
            return
        saved.append(state.n)

    of(table(0)).save(path := tmp_path / "state")
    saved, start = [], threading.Barrier(4)
    states = [gramfit.load(path).update(table(n, 10 * n)) for n in range(1, 5)]
    threads = [threading.Thread(target=save, args=(state,)) for state in states]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert saved == [gramfit.load(path).n]


FORMS = {
    "table": lambda rows: rows,
    "list": lambda rows: [rows[:1], rows[1:]],
    "generator": lambda rows: (rows[at : at + 1] for at in reversed(range(len(rows)))),
    "reader": lambda rows: rows.to_reader(),
    "pandas": lambda rows: rows.to_pandas(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", [{"y": [1, 0, 0, 1]}, {"g": list("abba")}, {"x": [0, 1, 1, 1]}])
def test_an_id_is_known_by_its_rows_in_any_form_and_order(change, form):
    columns = {"x": [0, 1, 0, 1], "y": [0, 1, 1, 0], "g": list("aabb")}
    rows, state = pa.table(columns), Accumulator("y ~ x + g")
    state.update(FORMS[form](rows), id=1)
    assert all(state.update(as_form(rows), id=1).n == 4 for as_form in FORMS.values())
    for other in (pa.table(columns | change), pa.concat_tables([rows, rows])):
        with pytest.raises(StateError, match="id='1' was counted with 4 rows"):
            state.update(FORMS[form](other), id=1)


def test_a_generator_may_read_the_state_that_it_feeds():
    def chunks():
        for _ in range(12):
            seen.append(state.n)
            yield {"x": x, "y": x}

    x, seen = np.arange(150_000.0), []
    state = Accumulator("y ~ x")
    for _ in range(3):  # Some of these wait in the row buffer.
        state.update(pa.table({"x": x[:5], "y": x[:5]}))
    thread = threading.Thread(target=lambda: state.update(chunks(), threads=2), daemon=True)
    thread.start()
    thread.join(60)
    assert seen == [15] * 12
    assert state.n == 1_800_015


def test_a_state_is_saved_on_a_mount_that_cannot_sync_a_folder(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    of(table(1)).save(tmp_path / "state")
    assert gramfit.load(tmp_path / "state").n == 60


def test_a_file_deleted_between_shards_is_named_with_remedies_that_work(tmp_path):
    paths = [write(tmp_path / f"{n}.parquet", table(n), row_group_size=20) for n in range(3)]
    shards = [Accumulator(FORMULA, per_file=True) for _ in range(2)]
    shards[0].update(tmp_path, shard=(0, 2), deleted="keep")
    paths[0].unlink()
    state = (shards[0] + shards[1].update(tmp_path, shard=(1, 2))).update(tmp_path)
    with pytest.raises(
        StateError, match=r"0\.parquet, has been deleted, restore it first or remove"
    ):
        state.solve()
    assert_fits(copy.copy(state).remove(paths[0]).solve(), table(1), table(2))
    write(paths[0], table(0), row_group_size=20)
    assert_fits(state.update(tmp_path).solve(), *map(table, range(3)))
