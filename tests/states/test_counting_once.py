"""A row counts once, whatever housekeeping does to the file that holds it."""

import gzip
import os
import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit import Accumulator, update_state
from gramfit.errors import FormulaError, SourceError, StateError
from gramfit.sources import File, copies
from tests.states.rows import FORMULA, assert_fits, table, write


def of(source, per_file=False, **options):
    return Accumulator(FORMULA, per_file=per_file).update(source, **options)


def large_text(path, edit_at=None):
    """Over 8 MiB, so that only samples of it are hashed. Its y add up to 2,200,000, unedited."""
    text = bytearray(b"x,y\n" + b"1,1\n2,1\n" * 1_100_000)
    if edit_at:
        text[edit_at] = ord("9")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text)
    return path


def link_left_behind(data):
    data.symlink_to(data.rename(data.with_name("disk")))
    return data


def moved_to_another_disk(data):
    shutil.copytree(data, data.with_name("disk"))
    shutil.rmtree(data)
    return data.with_name("disk")


def restored_without_its_times(data):
    shutil.copytree(data, data.with_name("disk"), copy_function=shutil.copyfile)
    shutil.rmtree(data)
    return data.with_name("disk")


def renamed(data):
    (data / "1.parquet").rename(data / "one.parquet")
    return data


def swapped(data):
    for old, new in ("0x", "10", "x1"):
        (data / f"{old}.parquet").rename(data / f"{new}.parquet")
    return data


def hard_linked(data):
    os.link(data / "1.parquet", data / "latest.parquet")
    return data


def replaced_by_a_link_to_a_cache(data):
    cached = shutil.copyfile(data / "1.parquet", data.with_name("blob"))
    (data / "1.parquet").unlink()
    (data / "1.parquet").symlink_to(cached)
    return data


def moved_into_a_partition(data):
    data.with_name("year=2024").mkdir()
    return data.rename(data.with_name("year=2024") / "data")


HOUSEKEEPING = [
    link_left_behind,
    moved_to_another_disk,
    restored_without_its_times,
    renamed,
    swapped,
    hard_linked,
    replaced_by_a_link_to_a_cache,
    moved_into_a_partition,
]


@pytest.mark.parametrize("per_file", [False, True])
@pytest.mark.parametrize("tidy", HOUSEKEEPING)
def test_a_moved_or_linked_file_is_skipped(tidy, per_file, days, data, tmp_path, monkeypatch):
    path = tmp_path / "state"
    update_state(path, data, formula=FORMULA, per_file=per_file)
    data = tidy(data)
    write(data / "new.parquet", table(9))
    assert_fits(update_state(path, data).solve(), *days.values(), table(9))
    monkeypatch.delattr(File, "open")
    again = update_state(path, data)
    assert (again.n, len(again.files)) == (300, 5)


def test_a_moved_files_old_name_is_free_for_new_rows(tmp_path):
    today = write(tmp_path / "today.parquet", table(1))
    states = [of(tmp_path), of(tmp_path)]
    monday = today.rename(tmp_path / "monday.parquet")
    write(today, table(2))
    assert states[0].update(monday).n == 60
    for state in states:
        assert_fits(state.update(tmp_path).solve(), table(1), table(2))


@pytest.mark.parametrize("updated", [False, True])
def test_a_moved_file_is_removed_by_its_new_name(updated, days, data):
    state, (first, *others) = of(data, per_file=True), days
    moved = first.rename(data / "moved.parquet")
    state = state.update(data) if updated else state
    assert_fits(state.remove(moved).solve(), *map(days.get, others))


def test_a_reused_inode_is_not_taken_for_its_last_file(tmp_path):
    options = {"compression": "none", "use_dictionary": False}
    old = write(tmp_path / "a" / "old.parquet", table(1), **options)
    os.utime(old, (0, 0))
    state, size = of(old), old.stat().st_size
    new = write(old.rename(tmp_path / "a" / "new.parquet"), table(2), **options)
    os.utime(new, (0, 0))
    assert new.stat().st_size == size
    assert_fits(state.update(new, deleted="keep").solve(), table(1), table(2))


def test_a_file_rewritten_with_its_size_and_time_is_noticed(tmp_path):
    def export(seed):
        write(tmp_path / "e.parquet", table(seed), compression="none", use_dictionary=False)
        os.utime(tmp_path / "e.parquet", (0, 0))
        return (tmp_path / "e.parquet").stat().st_size

    size, plain, rolling = export(1), of(tmp_path), of(tmp_path, per_file=True)
    assert export(2) == size
    with pytest.raises(StateError, match=r"e\.parquet has changed"):
        plain.update(tmp_path)
    assert_fits(rolling.update(tmp_path).solve(), table(2))


def test_a_link_that_is_pointed_elsewhere_is_a_rewritten_file(tmp_path):
    old, new = (write(tmp_path / "blobs" / str(n), table(1, n)) for n in (50, 55))
    (link := tmp_path / "a.parquet").symlink_to(old)
    plain, rolling = of(link), of(link, per_file=True)
    link.unlink()
    link.symlink_to(new)
    assert_fits(rolling.update(link).solve(), table(1, 55))
    with pytest.raises(StateError, match=r"a\.parquet now leads to .*55"):
        plain.update(link)


@pytest.mark.parametrize("copy", [shutil.copyfile, shutil.copy2])
@pytest.mark.parametrize("counted_first", [False, True])
@pytest.mark.parametrize(("answer", "times"), [("skip", 0), ("count", 1)])
def test_a_copy_is_refused_until_the_state_is_told_once(
    answer, times, counted_first, copy, days, data, tmp_path
):
    path, (first, second, *_) = tmp_path / "state", days
    update_state(path, data if counted_first else second, formula=FORMULA)
    copy(first, data / "copy.parquet")
    with pytest.raises(StateError, match=r'copy\.parquet .*0\.parquet.*duplicates="skip"'):
        update_state(path, data)
    update_state(path, data, duplicates=answer)
    copy(second, data / "later.parquet")
    extra = [days[first], days[second]] * times
    assert_fits(update_state(path, data).solve(), *days.values(), *extra)


def test_a_copied_folder_is_refused(days, data, tmp_path):
    state = of(data)
    shutil.copytree(data, tmp_path / "backup")
    with pytest.raises(StateError, match=r"backup/0\.parquet .*data/0\.parquet"):
        state.update(tmp_path / "backup")
    assert state.update(tmp_path / "backup", duplicates="skip").n == 240


def test_a_skipped_copy_stands_in_when_its_original_goes(days, data):
    first = next(iter(days))
    shutil.copyfile(first, data / "copy.parquet")
    state = of(data, per_file=True, duplicates="skip", deleted="remove")
    first.unlink()
    assert_fits(state.update(data).solve(), *days.values())


@pytest.mark.parametrize("fit", [gramfit.fit, gramfit.fit_many])
def test_a_fit_counts_a_link_once_and_asks_about_a_copy(fit, days, data, tmp_path):
    hard_linked(data)
    assert fit(FORMULA, data).n == fit(FORMULA, data, duplicates="count").n == 240
    shutil.copy2(data / "2.parquet", data / "2 (copy).parquet")
    for source in (data, [table(7), data]):
        with pytest.raises(SourceError, match=r"2\.parquet has .*2 \(copy\)\.parquet"):
            fit(FORMULA, source)
    assert fit(FORMULA, data, duplicates="count").n == 300
    assert fit(FORMULA, data, duplicates="skip", save=tmp_path / "state").n == 240
    assert_fits(gramfit.load(tmp_path / "state").update(data).solve(), *days.values())


def test_files_of_unlike_sizes_are_not_read_to_compare_them(tmp_path, monkeypatch):
    for n in (30, 40, 50):
        write(tmp_path / f"{n}.parquet", table(n, n))
    monkeypatch.setattr(File, "portable_hash", None)
    monkeypatch.setattr(copies, "_probe", None)
    assert gramfit.fit(FORMULA, tmp_path).n == 120


@pytest.mark.parametrize("copy", [shutil.copy2, os.link])
def test_equal_files_in_two_partitions_hold_different_rows(copy, tmp_path):
    first = write(tmp_path / "k=1" / "a.parquet", table(1))
    state = of(tmp_path)
    (tmp_path / "k=2").mkdir()
    copy(first, tmp_path / "k=2" / "a.parquet")
    assert (state + of(tmp_path / "k=2")).n == 120
    assert state.update(tmp_path).n == gramfit.fit(FORMULA, tmp_path).n == 120


def test_a_move_between_partitions_matters_only_if_the_model_uses_the_key(tmp_path):
    write(tmp_path / "k=1" / "a.parquet", table(1))
    write(tmp_path / "k=2" / "b.parquet", table(2))
    blind, keyed = of(tmp_path), Accumulator("y ~ 0 + k", per_file=True).update(tmp_path)
    (tmp_path / "k=2").rename(tmp_path / "k=3")
    assert blind.update(tmp_path).n == 120
    with pytest.raises(StateError, match=r"k=3/b\.parquet begins with the contents"):
        keyed.update(tmp_path, deleted="keep")
    assert keyed.update(tmp_path, deleted="remove").gram()[0, 0] == 60 * (1 + 9)


def test_large_files_whose_samples_agree_are_compared_byte_by_byte(tmp_path, monkeypatch):
    first = large_text(tmp_path / "a.csv")
    state = Accumulator("y ~ x").update(first)
    other = Accumulator("y ~ x").update(large_text(tmp_path / "b.csv", edit_at=100_002))
    assert (state + other).rhs()[0] == state.update(tmp_path).rhs()[0] == 4_400_008
    assert gramfit.fit("y ~ x", tmp_path).n == 4_400_000
    large_text(tmp_path / "c.csv")
    assert state.update(tmp_path, duplicates="skip").n == 4_400_000
    monkeypatch.delattr(File, "open")  # The copy is not compared a second time.
    assert state.update(tmp_path).n == 4_400_000


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_without_rows_are_no_copies_and_are_not_missed(suffix, tmp_path):
    writer = pa.csv.write_csv if suffix == "csv" else pq.write_table
    write(tmp_path / "0.parquet", table(1))
    first, second = (tmp_path / f"{name}.{suffix}" for name in "ab")
    for path in (first, second):
        writer(table(0, 0), path)
    assert gramfit.fit(FORMULA, tmp_path).n == 60
    state = of([tmp_path / "0.parquet", first]) + of(second)
    first.unlink()
    writer(table(2), second)
    assert_fits(state.update(tmp_path).solve(), table(1), table(2))


@pytest.mark.parametrize("option", ["duplicates", "deleted"])
def test_an_unknown_answer_is_refused(option):
    with pytest.raises(FormulaError, match=f"{option}='yes' is unknown"):
        of(table(1), **{option: "yes"})


# Files that vanish.


def lake(folder, *days):
    for day, seed in days:
        rows = table(seed).append_column("day", pa.array([day] * 60))
        pq.write_to_dataset(rows, folder, ["day"], existing_data_behavior="delete_matching")
    return folder


NAMINGS = {
    "folder": lambda folder: folder,
    "pattern": lambda folder: folder / "day=*" / "*.parquet",
    "files": lambda folder: sorted(folder.glob("*/*")),
    "partitions": lambda folder: sorted(folder.iterdir()),
}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("per_file", [False, True])
def test_an_overwritten_partition_never_counts_twice(per_file, naming, tmp_path):
    state = of(lake(tmp_path, (1, 1), (2, 2)), per_file)
    source = NAMINGS[naming](lake(tmp_path, (2, 3)))
    remedy = 'deleted="remove" to take' if per_file else "make the state again"
    with pytest.raises(StateError, match=f'vanished: .*day=2.*deleted="keep".*{remedy}'):
        state.update(source)
    with pytest.raises(StateError, match="new in the partition"):
        state.update(source, deleted="keep")
    if per_file:
        assert_fits(state.update(source, deleted="remove").solve(), table(1), table(3))
    else:
        with pytest.raises(StateError, match="per_file=True"):
            state.update(source, deleted="remove")
        assert_fits(state.solve(), table(1), table(2))


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize(("answer", "kept"), [("keep", (1, 2, 3, 4)), ("remove", (3, 4))])
def test_retention_is_asked_about_once(answer, kept, naming, tmp_path):
    folder, path = tmp_path / "lake", tmp_path / "state"

    def roll(day, **options):
        write(folder / f"day={day}" / "part-0.parquet", table(day))
        shutil.rmtree(folder / f"day={day - 2}", ignore_errors=True)
        return update_state(path, NAMINGS[naming](folder), formula=FORMULA, **options)

    roll(1, per_file=True)
    roll(2)
    with pytest.raises(StateError, match=r"vanished: .*day=1"):
        roll(3)
    assert bool(roll(3, deleted=answer).last_update.removed) == (answer == "remove")
    assert_fits(roll(4).solve(), *map(table, kept))


def test_compaction_is_refused_or_mirrored(days, data):
    state = of(data, per_file=True)
    for path in days:
        path.unlink()
    with pytest.raises(SourceError, match="No data file"):
        state.update(data, deleted="remove")
    whole = write(data / "all.parquet", pa.concat_tables(days.values()))
    with pytest.raises(StateError, match=r"0\.parquet and 3 more"):
        state.update(whole)
    assert_fits(state.update(whole, deleted="remove").solve(), *days.values())
    assert str(state.last_update) == "Added 240 rows from 1 file; removed 4 files."


@pytest.mark.parametrize("name", ["a.csv.gz", "archive/a.csv.gz"])
def test_a_compressed_file_is_refused_even_if_deleted_rows_are_kept(name, tmp_path):
    pa.csv.write_csv(table(1), tmp_path / "a.csv")
    state = of(tmp_path, deleted="keep")
    (tmp_path / "archive").mkdir()
    (tmp_path / name).write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes()))
    (tmp_path / "a.csv").unlink()
    with pytest.raises(StateError, match=r"a\.csv\.gz has the stem of .*a\.csv"):
        state.update(tmp_path)


def test_a_log_that_grew_and_was_rotated_counts_once(tmp_path):
    (log := tmp_path / "log.csv").write_text("x,y\n0,1\n1,3\n2,2\n")
    state = Accumulator("y ~ x", per_file=True).update(tmp_path)
    with log.open("a") as stream:
        stream.write("3,5\n")
    log.rename(tmp_path / "log-1.csv")
    with pytest.raises(StateError, match=r"log-1\.csv begins with the contents of .*log\.csv"):
        state.update(tmp_path, deleted="keep")
    assert state.update(tmp_path, deleted="remove").solve().coef == pytest.approx([1.1, 1.1])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("part.0.parquet", "part.1.parquet"),
        ("2024.01.01.parquet", "2024.01.02.parquet"),
        ("jan/data.parquet", "feb/data.parquet"),
        ("year=1/month=1/0.parquet", "year=1/month=2/0.parquet"),
    ],
)
def test_names_that_are_merely_alike_do_not_stop_retention(old, new, tmp_path):
    state = of(write(tmp_path / old, table(1)), deleted="keep")
    write(tmp_path / new, table(2))
    (tmp_path / old).unlink()
    assert_fits(state.update(tmp_path).solve(), table(1), table(2))


def test_only_the_folders_being_read_are_searched_for_losses(days, data, tmp_path):
    first, *others = days
    elsewhere = write(tmp_path / "elsewhere" / "a.parquet", table(8))
    hidden = write(data / "_given.parquet", table(9))
    state = of([*days, elsewhere, hidden], per_file=True, deleted="remove")
    elsewhere.unlink()
    for source in (first, others, data / "1*", data):
        assert state.update(source).n == 360


# Merging.


@pytest.mark.parametrize("per_file", [False, True])
@pytest.mark.parametrize("tidy", [link_left_behind, moved_to_another_disk])
def test_states_of_one_data_set_at_two_mounts_merge_to_its_rows(tidy, per_file, days, data):
    state = of(data, per_file)
    assert_fits((state + of(tidy(data), per_file)).solve(), *days.values())


@pytest.mark.parametrize("per_file", [False, True])
def test_merging_asks_about_a_copy(per_file, days, data, tmp_path):
    first = next(iter(days))
    copy = shutil.copy2(first, tmp_path / "copy.parquet")
    states = [of(data, per_file), of(copy, per_file)]
    with pytest.raises(StateError, match=r"copy\.parquet has the same contents as .*0\.parquet"):
        sum(states)
    assert_fits(gramfit.merge(states, duplicates="count").solve(), *days.values(), days[first])
    assert_fits(gramfit.merge(states, duplicates="skip").solve(), *days.values())
    states[1].update(table(9))
    if per_file:
        assert_fits(gramfit.merge(states, duplicates="skip").solve(), *days.values(), table(9))
    else:
        with pytest.raises(StateError, match=r"Both states have counted .*per_file=True"):
            gramfit.merge(states, duplicates="skip")


def test_shards_at_two_mounts_make_one_whole(days, data, tmp_path):
    pa.csv.write_csv(table(9), data / "9.csv")
    mount = shutil.copytree(data, tmp_path / "mount", copy_function=shutil.copyfile)
    whole = of(data, shard=(0, 3)) + of(mount, shard=(1, 3)) + of(data, shard=(2, 3))
    assert_fits(whole.solve(), *days.values(), table(9))


@pytest.mark.parametrize(("answer", "times"), [("skip", 0), ("count", 1)])
def test_shards_that_each_see_a_copy_agree_about_it(answer, times, days, data):
    first = next(iter(days))
    shutil.copyfile(first, data / "copy.parquet")
    hard_linked(data)
    with pytest.raises(StateError, match="duplicates="):
        of(data, shard=(4, 5))
    shards = [
        of(data, shard=(i, 5), duplicates=answer).update(data, shard=(i, 5)) for i in range(5)
    ]
    assert_fits(sum(shards).solve(), *days.values(), *[days[first]] * times)
