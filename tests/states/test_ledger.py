import os

import pyarrow as pa
import pyarrow.csv
import pytest

import gramfit
from gramfit import Accumulator
from gramfit.errors import FormulaError, SourceError, StateError
from gramfit.sources import File
from tests.states.rows import FORMULA, assert_fits, table, write


def of(source, per_file=False, **options):
    return Accumulator(FORMULA, per_file=per_file).update(source, **options)


def saved_and_loaded(state, tmp_path):
    state.save(tmp_path / "state")
    return gramfit.load(tmp_path / "state")


def test_counted_files_are_skipped_unopened_and_it_says_so(days, data, tmp_path, monkeypatch):
    *old, new = days
    state = saved_and_loaded(of(old), tmp_path).update(data)
    assert str(state.last_update) == "Added 60 rows from 1 file; skipped 3 files, already counted."
    assert state.last_update.read == (str(new),)
    monkeypatch.delattr(File, "open")
    assert_fits(state.update(data).solve(), *days.values())


def test_a_file_is_known_however_it_is_reached(days, data, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(data)
    monkeypatch.chdir(data)
    state = of(data).update(tmp_path / "link").update("*.parquet").update([data, table(7)])
    assert_fits(state.solve(), *days.values(), table(7))


def test_a_changed_file_is_refused_but_a_touched_one_is_not(days, data):
    state, first = of(data), next(iter(days))
    os.utime(first, (1, 1))
    assert len(state.update(data).last_update.skipped) == 4
    write(first, table(9), row_group_size=20)
    write(data / "new.parquet", table(10))
    with pytest.raises(StateError, match=r"0\.parquet has changed.*per_file=True"):
        state.update(data)
    assert_fits(state.solve(), *days.values())


@pytest.mark.parametrize("name", ["empty.parquet", "empty.csv"])
def test_one_empty_file_is_not_another_renamed(name, tmp_path):
    writer = pa.csv.write_csv if name.endswith("csv") else lambda rows, path: write(path, rows)
    writer(table(0, 0), tmp_path / name)
    state = saved_and_loaded(of(tmp_path / name), tmp_path)
    later = (tmp_path / name).rename(tmp_path / f"later-{name}")
    assert_fits(state.update(later).update(table(1)).solve(), table(1))
    assert len(state.files) == 2


def test_overlaps_and_strangers_are_refused_by_name(days):
    first, second, third, _ = days
    with pytest.raises(StateError, match=r"Both states have counted .*1\.parquet"):
        of([first, second]) + of([second, third])
    with pytest.raises(StateError, match=r"2\.parquet, which this one never counted"):
        of([first, second]) - of(third)
    state = of([first, second])
    write(second, table(9), row_group_size=20)
    with pytest.raises(StateError, match=r"different versions of .*1\.parquet"):
        state - of(second)


def test_a_subtracted_file_can_be_counted_again(days, data):
    first, *others = days
    rest = of(data) - of(first)
    assert_fits(rest.solve(), *map(days.get, others))
    assert_fits(rest.update(data).solve(), *days.values())


def test_an_id_protects_data_in_memory(data):
    state = of(table(1), id="jan").update(table(1), id="jan")
    assert str(state.last_update) == "Added 0 rows; skipped 'id=jan', already counted."
    assert_fits(state.solve(), table(1))
    with pytest.raises(StateError, match="id=jan"):
        state + of(table(1), id="jan")
    with pytest.raises(StateError, match="id=feb"):
        state - of(table(1), id="feb")
    with pytest.raises(StateError, match=r"60 rows.* now has 5 rows"):
        state.update(table(2, 5), id="jan")
    with pytest.raises(StateError, match="id='jan' was counted with 60 rows"):
        state.update(table(2), id="jan")
    assert state.update(table(1).to_pandas()[::-1], id="jan").last_update.skipped
    with pytest.raises(SourceError, match="no id="):
        state.update(data, id="files")


def test_a_long_run_of_ids_is_all_remembered():
    state, rows = Accumulator("y ~ x"), table(1, 2)
    for number in [*range(1200), *range(1200)]:
        state.update(rows, id=number)
    assert state.n == 2400


@pytest.mark.parametrize("per_file", [False, True])
def test_shards_cover_the_data_once_and_a_missing_one_is_named(days, data, per_file, tmp_path):
    shards = [saved_and_loaded(of(data, per_file, shard=(i, 5)), tmp_path) for i in range(5)]
    whole, short = gramfit.merge(shards), gramfit.merge(shards[:2] + shards[3:])
    assert_fits(whole.solve(), *days.values())
    assert "incomplete" not in whole.describe()
    for lacking in (short, whole - shards[2]):
        assert lacking.missing_shards == [(2, 5)]
        assert "missing 1 shard: 2/5" in lacking.describe()
        assert_fits(lacking.update(data).solve(), *days.values())
        assert not lacking.missing_shards
    with pytest.raises(StateError, match="Both states"):
        whole + max(shards, key=lambda shard: shard.n)


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), "0/2", (0.5, 2), (0, 10**9)])
def test_a_shard_that_cannot_exist_is_refused(data, shard):
    with pytest.raises(FormulaError, match="no shard"):
        of(data, shard=shard)


def test_a_saved_fit_has_counted_its_files(days, data, tmp_path):
    gramfit.fit(FORMULA, list(days)[:3], save=tmp_path / "state")
    assert_fits(gramfit.load(tmp_path / "state").update(data).solve(), *days.values())


def test_removing_a_file_that_is_gone_loses_no_digits(days, data, tmp_path):
    wild = write(data / "wild.parquet", table(8, centre=1e37, levels="q"))
    state = of(data, per_file=True).update(table(5)).update(table(6, centre=1e30), id="late")
    wild.unlink()
    state = saved_and_loaded(state, tmp_path).remove(wild).remove("late")
    assert_fits(saved_and_loaded(state, tmp_path).solve(), *days.values(), table(5), digits=14)
    assert state.solve().digits >= 14
    with pytest.raises(StateError, match=r"not counted .*wild"):
        state.remove(wild)
    with pytest.raises(StateError, match="per_file=True"):
        of(data).remove(next(iter(days)))


def test_a_rewritten_file_replaces_its_old_sums(days, data):
    first = write(next(iter(days)), table(8, centre=1e37))
    state = of(data, per_file=True)
    write(first, table(9, 33))
    assert state.update(data).last_update.replaced == (str(first),)
    assert_fits(state.solve(), table(9, 33), *list(days.values())[1:], digits=14)


def edited(path, pairs, **options):
    """A state of a file, in which one digit is then changed, far from any sampled byte."""
    text = bytearray(b"x,y\n" + b"1,1\n2,1\n" * pairs)
    path.write_bytes(text)
    os.utime(path, ns=(0, 1_700_000_000_000_000_042))
    state = Accumulator("y ~ x", **options).update(path)
    text[100_002] = ord("9")
    path.write_bytes(text)
    return state


def test_with_per_file_an_edit_between_the_fingerprints_samples_is_taken(tmp_path):
    path = tmp_path / "big.csv"
    assert edited(path, 1_100_000, per_file=True).update(path).rhs()[0] == 2_200_008


@pytest.mark.parametrize(
    ("pairs", "said"), [(400_000, "has changed"), (1_100_000, r"touch -d @1700000000\.000000042")]
)
def test_an_edit_that_keeps_the_size_is_refused(pairs, said, tmp_path):
    path = tmp_path / "big.csv"
    state = edited(path, pairs)
    with pytest.raises(StateError, match=said):
        state.update(path)
    with pytest.raises(StateError, match=r"big\.csv"):
        state - Accumulator("y ~ x").update(path)


def test_per_file_tells_apart_files_of_every_format(tmp_path):
    pa.csv.write_csv(table(1), tmp_path / "a.csv")
    with pa.ipc.new_file(tmp_path / "b.arrow", table(2).schema) as writer:
        writer.write_table(table(2))
    write(tmp_path / "c.parquet", table(3))
    write(tmp_path / "d.parquet", table(4, 0))
    state = of(tmp_path, per_file=True)
    assert_fits((state - of(tmp_path / "b.arrow", True)).solve(), table(1), table(3))
    assert_fits(state.remove(tmp_path / "a.csv").solve(), table(2), table(3))
    for path in state.files:
        state.remove(path)
    assert state.n == 0
