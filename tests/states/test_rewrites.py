"""A row counts once when its folder is moved, or its file is compacted, sorted or compressed."""

import gzip
import os
import re
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import gramfit
from gramfit import Accumulator
from gramfit.errors import SourceError, StateError
from gramfit.state.ledger import Entry
from gramfit.state.rewrites import Comparison, Rereading
from tests.states.rows import FORMULA, assert_fits, table, write

MIRROR = {"per_file": True, "deleted": "remove"}


def of(source, per_file=False, **options):
    return Accumulator(FORMULA, per_file=per_file).update(source, **options)


def backwards(*seeds):
    rows = pa.concat_tables(map(table, seeds))
    return rows.take(np.arange(len(rows))[::-1])


def lake_of(folder, *seeds):
    for seed in seeds:
        write(folder / f"d={seed}" / "p.parquet", table(seed))
    return folder


def overwritten(partition):
    write(partition / "p.parquet", table(9))
    return [table(9)]


def compacted(partition):
    (partition / "p.parquet").unlink()
    write(partition / "c.parquet", backwards(1))
    return [table(1)]


def expired(partition):
    shutil.rmtree(partition)
    return []


@pytest.mark.parametrize("seen_first", [None, "d=3"])
@pytest.mark.parametrize("change", [overwritten, compacted, expired])
def test_a_change_in_a_moved_folder_is_noticed(change, seen_first, tmp_path):
    lake = lake_of(tmp_path / "lake", 1, 2, 3)
    plain, mirror = of(lake), of(lake, **MIRROR)
    (tmp_path / "disk").mkdir()
    lake = lake.rename(tmp_path / "disk" / "moved")
    for state in (plain, mirror) if seen_first else ():
        assert state.update(lake / seen_first).n == 180
    rows = change(lake / "d=1")
    with pytest.raises(StateError, match=r"moved/d=1/p\.parquet"):
        plain.update(lake)
    assert_fits(mirror.update(lake).solve(), *rows, table(2), table(3))
    if change is expired:
        assert_fits(plain.update(lake, deleted="keep").solve(), *map(table, (1, 2, 3)))
    else:
        with pytest.raises(StateError, match=r"moved/d=1/p\.parquet"):
            plain.update(lake, deleted="keep")


def test_one_file_that_moves_out_does_not_take_its_folder_along(tmp_path):
    first, _ = (write(tmp_path / "in" / f"{seed}.parquet", table(seed)) for seed in (1, 2))
    state = of(tmp_path / "in", **MIRROR)
    write(tmp_path / "out" / "2.parquet", table(3))
    first.rename(tmp_path / "out" / "1.parquet")
    assert_fits(state.update(tmp_path / "out").solve(), *map(table, (1, 2, 3)))


@pytest.mark.parametrize("pattern", ["*", "*/*.parquet"])
@pytest.mark.parametrize("folder", ["year={}", "2024-0{}"])
def test_a_window_named_by_a_shell_shrinks_to_one_folder(folder, pattern, tmp_path):
    for seed in (1, 2):
        write(tmp_path / folder.format(seed) / f"{seed}.parquet", table(seed))
    state = of([*tmp_path.glob(pattern)], **MIRROR)
    shutil.rmtree(tmp_path / folder.format(1))
    assert_fits(state.update([*tmp_path.glob(pattern)]).solve(), table(2))


@pytest.mark.parametrize("options", [{}, {"deleted": "keep"}, {"duplicates": "skip"}])
@pytest.mark.parametrize("folder", ["d=1", "flat"])
def test_states_from_before_and_after_a_compaction_do_not_merge(folder, options, tmp_path):
    old = [write(tmp_path / folder / f"{seed}.parquet", table(seed)) for seed in (1, 2)]
    before, apart = of(tmp_path, **options), [*map(of, old)]
    shutil.rmtree(tmp_path / folder)
    write(tmp_path / folder / "c.parquet", backwards(1, 2))
    write(tmp_path / folder / "later.parquet", table(3))
    after = of(tmp_path, **options)
    for states in ([before, after], [after, before], [*apart, after]):
        with pytest.raises(StateError, match=r'holds rows of .*duplicates="count"'):
            gramfit.merge(states)
    assert gramfit.merge([before, after], duplicates="count").n == 300
    assert_fits(gramfit.merge(apart).solve(), table(1), table(2))


@pytest.mark.parametrize("folder", ["d=1", "inbox"])
def test_states_of_a_folder_that_was_emptied_in_between_merge(folder, tmp_path):
    states = []
    for seed in range(3):
        write(tmp_path / folder / f"{seed}.parquet", table(seed))
        states.append(of(tmp_path))
        shutil.rmtree(tmp_path / folder)
    assert_fits(sum(states).solve(), *map(table, range(3)))


@pytest.mark.parametrize("per_file", [False, True])
@pytest.mark.parametrize("seeds", [(0,), (1, 2), (0, 1, 2, 3)])
def test_a_rewrite_is_refused_while_the_old_files_are_still_there(seeds, per_file, days, data):
    state = of(data, per_file, deleted="keep")
    pa.csv.write_csv(backwards(*seeds), data / "compacted.csv")
    with pytest.raises(StateError, match=rf"compacted\.csv holds rows of .*[{seeds}]\.parquet"):
        state.update(data)
    for seed in seeds:
        (data / f"{seed}.parquet").unlink()
    with pytest.raises(StateError, match="holds rows of"):
        state.update(data)
    if per_file:
        state.update(data, deleted="remove")
    assert_fits(state.solve(), *days.values())


def test_an_inbox_goes_on_but_not_a_folder_rewritten_under_new_names(tmp_path):
    state = Accumulator(FORMULA)
    for seed in range(3):
        path = write(tmp_path / f"{seed}.parquet", table(seed))
        state.update(tmp_path, deleted="keep")
        path.unlink()
    rows = backwards(0, 1, 2)
    for name, part in {"a": rows[:100], "b": rows[100:]}.items():
        write(tmp_path / f"{name}.parquet", part)
    with pytest.raises(StateError, match="holds rows of"):
        state.update(tmp_path)
    assert_fits(state.solve(), *map(table, range(3)))


def test_files_of_a_few_distinct_rows_are_not_taken_for_rewrites(tmp_path):
    state, random = Accumulator("y ~ x"), np.random.default_rng(0)
    for number in range(4):
        order = random.permutation(100)
        write(tmp_path / f"{number}.parquet", pa.table({"x": order % 2, "y": order % 5 / 10}))
        state.update(tmp_path)
    assert state.n == 400


def test_a_file_beside_its_compressed_copy_is_refused_until_told(tmp_path):
    pa.csv.write_csv(table(1), tmp_path / "a.csv")
    state = of(tmp_path, deleted="keep")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes()))
    said = r"a\.csv\.gz has the same contents as .*a\.csv"
    with pytest.raises(SourceError, match=said):
        gramfit.fit(FORMULA, tmp_path)
    with pytest.raises(StateError, match=said):
        state.update(tmp_path)
    assert_fits(gramfit.fit(FORMULA, tmp_path, duplicates="skip"), table(1))
    assert_fits(state.update(tmp_path, duplicates="skip").solve(), table(1))
    assert gramfit.fit(FORMULA, tmp_path, duplicates="count").n == 120
    pa.csv.write_csv(table(2), tmp_path / "a.csv")
    assert_fits(gramfit.fit(FORMULA, tmp_path), table(1), table(2))


@pytest.mark.parametrize("spelling", ["d=01", "d=1.0"])
def test_a_partition_is_known_however_its_number_is_spelt(spelling, tmp_path):
    state = of(lake_of(tmp_path, 1, 10), per_file=True, deleted="keep")
    shutil.rmtree(tmp_path / "d=1")
    write(tmp_path / spelling / "new.parquet", table(9))
    with pytest.raises(StateError, match="new in the partition"):
        state.update(tmp_path)
    assert_fits(state.update(tmp_path, deleted="remove").solve(), table(9), table(10))


def test_a_partition_above_just_one_of_two_equal_files_hides_no_copy(tmp_path):
    first = write(tmp_path / "run=1" / "a.parquet", table(1))
    state, copy = of(first), write(tmp_path / "plain" / "a.parquet", table(1))
    for mistake in (lambda: state.update(copy), lambda: state + of(copy), lambda: of(tmp_path)):
        with pytest.raises(StateError, match="same contents"):
            mistake()
    with pytest.raises(SourceError, match="same contents"):
        gramfit.fit(FORMULA, tmp_path)
    assert_fits(state.update(tmp_path, duplicates="skip").solve(), table(1))


def test_a_shard_that_lost_a_file_is_completed_by_an_update(tmp_path):
    for seed in range(6):
        pa.csv.write_csv(table(seed), tmp_path / f"{seed}.csv")
    state = of(tmp_path, shard=(0, 2)).update(table(6), id="extra")
    assert 0 < len(state.files) < 6
    os.remove(state.files[0])
    assert_fits(state.update(tmp_path, deleted="keep").solve(), *map(table, range(7)))


@pytest.mark.parametrize("options", [{}, {"deleted": "keep"}, MIRROR])
@pytest.mark.parametrize("folder", ["", "d={}"])
def test_a_folder_that_was_moved_and_converted_is_refused(folder, options, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for seed in (1, 2):
        write(old / folder.format(seed) / f"{seed}.parquet", table(seed))
        write(new / folder.format(seed) / f"{seed}.parquet", backwards(seed), compression="zstd")
    state = of(old, **options)
    shutil.rmtree(old)
    for mistake in (lambda: state.update(new), lambda: state + of(new, **options)):
        with pytest.raises(StateError, match=r"new/.*1\.parquet holds rows of .*old/"):
            mistake()
    assert_fits(state.solve(), table(1), table(2))


def test_a_moved_folder_in_which_every_file_grew_is_followed(tmp_path):
    (old := tmp_path / "old").mkdir()
    for seed in (1, 2):
        pa.csv.write_csv(table(seed), old / f"{seed}.csv")
    plain, rolling = of(old), of(old, per_file=True)
    new = old.rename(tmp_path / "new")
    for seed in (1, 2):
        with (new / f"{seed}.csv").open("ab") as log:
            pa.csv.write_csv(table(seed + 2), log, pa.csv.WriteOptions(include_header=False))
    with pytest.raises(StateError, match=r"new/1\.csv has changed since it was counted as .*old/"):
        plain.update(new)
    assert_fits(rolling.update(new).solve(), *map(table, (1, 2, 3, 4)))


@pytest.mark.parametrize("fit", [gramfit.fit, gramfit.fit_many])
@pytest.mark.parametrize("n", [60, 50_000])
def test_a_rewrite_of_the_files_of_a_saved_fit_is_refused(fit, n, tmp_path):
    tables, data = [table(seed, n).to_pydict() for seed in (1, 2)], tmp_path / "data"
    tables[0]["z"][5] = np.nan
    old = [write(data / f"{at}.parquet", pa.table(rows)) for at, rows in enumerate(tables)]
    fit("y ~ x + z", data, save=tmp_path / "state")
    write(data / "compacted.parquet", pa.concat_tables(map(pa.table, tables[::-1])))
    for path in old:
        path.unlink()
    with pytest.raises(StateError, match=r"compacted\.parquet holds rows of"):
        gramfit.load(tmp_path / "state").update(data, deleted="keep")


def log(path, *seeds):
    path.parent.mkdir(exist_ok=True)
    pa.csv.write_csv(pa.concat_tables(map(table, seeds)), path)
    return path


@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copyfile])
def test_a_copied_folder_that_is_read_in_place_of_its_original_is_mirrored(copy, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    log(old / "a.csv", 1)
    log(old / "b.csv", 2)
    plain, mirror = of(old), of(old, **MIRROR)
    shutil.copytree(old, new, copy_function=copy)
    for state in (plain, mirror):
        assert state.update(new, duplicates="skip").n == 120
    (new / "a.csv").unlink()
    with pytest.raises(StateError, match=r"vanished: .*new/a\.csv"):
        plain.update(new)
    assert_fits(mirror.update(new).solve(), table(2))
    log(new / "b.csv", 2, 3)
    with pytest.raises(StateError, match=r"new/b\.csv has changed"):
        plain.update(new, deleted="keep")
    assert_fits(mirror.update(new).solve(), table(2), table(3))


@pytest.mark.parametrize("options", [{}, MIRROR])
@pytest.mark.parametrize(("grows", "stays"), ["ab", "ba"])
def test_a_skipped_copy_or_its_original_that_grows_is_refused(grows, stays, options, tmp_path):
    paths = {name: log(tmp_path / name / "x.csv", 1) for name in "ab"}
    state = of(tmp_path, duplicates="skip", **options)
    log(paths[grows], 1, 2)
    with pytest.raises(StateError, match=rf"{grows}/x\.csv had the contents .* since changed"):
        state.update(tmp_path)
    if options:
        paths[stays].unlink()
        assert_fits(state.update(tmp_path).solve(), table(1), table(2))


def test_a_file_and_its_skipped_copy_may_grow_together(tmp_path):
    state = Accumulator(FORMULA, per_file=True)
    for seeds in ((1,), (1, 2), (1, 2, 3)):
        log(tmp_path / "a.csv", *seeds)
        log(tmp_path / "b.csv", *seeds)
        assert_fits(state.update(tmp_path, duplicates="skip").solve(), *map(table, seeds))


@pytest.mark.parametrize("name", ["latest.csv", "0.csv"])
def test_a_copy_of_the_latest_file_is_skipped_day_after_day(name, tmp_path):
    state = Accumulator(FORMULA)
    for seed in (1, 2, 3):
        shutil.copyfile(log(tmp_path / f"{seed}.csv", seed), tmp_path / name)
        state.update(tmp_path, duplicates="skip")
    assert_fits(state.solve(), *map(table, (1, 2, 3)))


@pytest.mark.parametrize("old", ["day={}", "days/{}"])
@pytest.mark.parametrize("new", [["month=1"], ["all"], ["region=a", "region=b"]], ids=str)
def test_rows_that_are_partitioned_anew_are_refused(old, new, tmp_path):
    for seed in (1, 2, 3):
        write(tmp_path / old.format(seed) / f"p{seed}.parquet", table(seed))
    state, rows = of(tmp_path, deleted="keep"), backwards(1, 2, 3)
    for at, folder in enumerate(new):
        write(tmp_path / folder / "c.parquet", rows.take(np.arange(at, 180, len(new))))
    with pytest.raises(SourceError, match="holds rows of"):
        gramfit.fit(FORMULA, tmp_path)
    for seed in (1, 2, 3):
        shutil.rmtree(tmp_path / old.format(seed))
    for mistake in (lambda: state.update(tmp_path), lambda: state + of(tmp_path)):
        with pytest.raises(StateError, match="holds rows of"):
            mistake()
    assert_fits(state.solve(), *map(table, (1, 2, 3)))


FITS = {
    "plain": partial(gramfit.fit, FORMULA),
    "many": partial(gramfit.fit_many, FORMULA),
    "clustered": partial(gramfit.fit, FORMULA, cluster="w"),
    "filtered": partial(gramfit.fit, FORMULA, where="w > 0"),
    "saved": partial(gramfit.fit, FORMULA, save="state"),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize(
    ("name", "seeds"),
    [("1.csv", [1]), ("old/1.parquet", [1]), ("all.parquet", [1, 2]), ("c/all.parquet", [2, 3])],
)
def test_a_fit_refuses_files_beside_their_rewrite(name, seeds, fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (1, 2, 3):
        write(tmp_path / "data" / f"{seed}.parquet", table(seed))
    write(tmp_path / "data" / "4.parquet", table(4, 100))
    writer = pa.csv.write_csv if name.endswith("csv") else lambda rows, path: write(path, rows)
    writer(backwards(*seeds), tmp_path / "data" / name)
    with pytest.raises(SourceError, match=r'holds rows of .*duplicates="count"'):
        fit("data")
    assert not os.path.exists("state")
    assert fit("data", duplicates="count").n == 280 + 60 * len(seeds)


def test_files_whose_numbers_of_rows_add_up_are_no_rewrite(tmp_path):
    tables = [table(seed, n) for seed, n in enumerate((60, 60, 50, 110))]
    paths = [write(tmp_path / f"{at}.parquet", rows) for at, rows in enumerate(tables)]
    assert_fits(gramfit.fit(FORMULA, paths), *tables)


def assert_refused_by_every_route(data, rewritten):
    """The rewritten files are beside the others, or come after them, or are in another state."""
    originals = sorted({*data.rglob("*.parquet")} - {*rewritten})
    before = of(originals)
    for mistake in (
        lambda: gramfit.fit(FORMULA, data),
        lambda: of(data),
        lambda: before.update(data),
        lambda: before + of(rewritten),
        lambda: of(data, shard=(0, 2)) + of(data, shard=(1, 2)),
    ):
        with pytest.raises((SourceError, StateError), match="holds rows of"):
            mistake()


@pytest.mark.parametrize("options", [{"compression": "zstd"}, {"row_group_size": 7}], ids=str)
@pytest.mark.parametrize("files", [1, 5, 150])
def test_a_file_beside_its_rewrite_under_another_stem_is_refused(files, options, tmp_path):
    for seed in range(files):
        write(tmp_path / f"{seed:03}.parquet", table(seed))
    again = write(tmp_path / "000-again.parquet", table(files // 2), **options)
    assert_refused_by_every_route(tmp_path, [again])


@pytest.mark.parametrize("name", ["compacted-{}", "part-{:03}-f00d", "c/{}"])
@pytest.mark.parametrize(
    ("files", "rows", "merged", "parts"),
    [
        (4, 60, range(4), 3),
        (12, 5, range(2, 11), 2),  # Too short to tell anything alone.
        (6, 60, range(1, 5), 4),
        (150, 30, range(13, 124), 7),
        (100, 30, range(3, 94), 40),
    ],
)
def test_files_beside_their_compaction_into_several_are_refused(
    files, rows, merged, parts, name, tmp_path
):
    tables = [table(seed, rows + seed % 3) for seed in range(files + 1)]
    paths = [write(tmp_path / f"part-{at:03}-beef.parquet", t) for at, t in enumerate(tables[:-1])]
    whole = pa.concat_tables(tables[at] for at in merged).sort_by("x")
    cuts = np.array_split(np.arange(len(whole)), parts)
    new = [write(tmp_path / f"{name.format(k)}.parquet", whole.take(c)) for k, c in enumerate(cuts)]
    later = write(tmp_path / "part-999-cafe.parquet", tables[-1])
    for second, path in enumerate([*paths, *new, later]):
        os.utime(path, (second, second))
    assert_refused_by_every_route(tmp_path, new)
    new[0].unlink()
    with pytest.raises(SourceError, match="holds rows of"):
        gramfit.fit(FORMULA, tmp_path)


@pytest.mark.parametrize("parts", [1, 3])
def test_a_few_files_that_join_thousands_are_compared_with_every_run(parts):
    def entry(checksum):
        return Entry("", 1, ((0, 1),), checksum=checksum % 2**64, is_varied=True)

    checksums = np.random.default_rng(0).integers(1, 2**63, 5_002).tolist()
    counted = {f"/lake/{at}": entry(checksum) for at, checksum in enumerate(checksums[2:])}
    others = checksums[: parts - 1]
    new = {f"/new/{at}": entry(checksum) for at, checksum in enumerate(others)}
    rereading = Rereading(None, ())
    assert Comparison([counted], new, rereading).rewrite_refusal() is None
    new["/new/last"] = entry(sum(checksums[1_002:3_456]) - sum(others))
    run = ", ".join(map(str, range(1_000, 3_454)))
    assert (
        f"holds rows of /lake/{{{run}}}," in Comparison([counted], new, rereading).rewrite_refusal()
    )


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("files", "merged", "parts"),
    [
        (6, range(6), 4),
        (6, [0, 3], 1),
        (12, range(0, 12, 2), 3),
        (50, [3, 20, 41], 2),
        (40, range(9, 30), 5),
    ],
)
def test_leaving_out_either_named_set_counts_each_row_once(files, merged, parts, side, tmp_path):
    for seed in range(files):
        write(tmp_path / f"day{seed:02}.parquet", table(seed))
    rows = backwards(*merged)
    cuts = [rows.take(np.arange(at, len(rows), parts)) for at in range(parts)]
    new = [write(tmp_path / f"part-{at}.parquet", cut) for at, cut in enumerate(cuts)]
    assert_refused_by_every_route(tmp_path, new)
    with pytest.raises(SourceError) as refusal:
        gramfit.fit(FORMULA, tmp_path)
    for name in re.findall(r"[\w-]+\.parquet", str(refusal.value).split("holds rows of")[side]):
        (tmp_path / name).unlink()
    assert_fits(gramfit.fit(FORMULA, tmp_path), *map(table, range(files)))


GRID = np.arange(40.0)
STATIC = {"x": GRID, "y": np.sin(GRID)}
DISTINCT = {
    "later term": ("y ~ x + z", {}, lambda r: STATIC | {"z": r.normal(size=40)}),
    "one imputed": ("y ~ x + z", {}, lambda r: STATIC | {"z": [*GRID[1:] ** 2, r.normal()]}),
    "pairing": ("y ~ x + z", {}, lambda r: STATIC | {"z": r.permutation(GRID)}),
    "labels": ("y ~ g", {}, lambda r: {"y": r.permutation(GRID), "g": [*"abcd"] * 10}),
    "absorbed": ("y ~ x | g", {}, lambda r: STATIC | {"g": r.integers(0, 4, 40)}),
    "clusters": ("y ~ x", {"cluster": "g"}, lambda r: STATIC | {"g": r.integers(0, 4, 40)}),
    "weights": ("y ~ x", {"weights": "w"}, lambda r: STATIC | {"w": r.integers(1, 99, 40)}),
    "rare events": ("y ~ x", {}, lambda r: {"x": GRID, "y": r.binomial(1, 0.02, 40)}),
    "threshold": ("y ~ x", {}, lambda r: {"x": GRID, "y": 1 * (r.normal(20, 2) < GRID)}),
}


@pytest.mark.parametrize(("formula", "options", "draw"), DISTINCT.values(), ids=DISTINCT)
def test_files_that_agree_in_part_or_by_chance_are_no_rewrite(formula, options, draw, tmp_path):
    random, state = np.random.default_rng(0), Accumulator(formula, **options)
    for day in range(20):
        rows = pa.table(draw(random) | {"day": [day] * 40})
        write(tmp_path / "all" / f"{day}.parquet", rows)
        path = write(tmp_path / "inbox" / f"{day}.parquet", rows)
        state.update(path, deleted="keep")
        path.unlink()
    assert state.n == gramfit.fit(formula, tmp_path / "all", **options).n == 800


@pytest.mark.parametrize(("n", "rate"), [(200, 0.5), (20_000, 0.002)])
def test_a_rewrite_is_refused_though_its_response_is_binary(n, rate, tmp_path):
    random = np.random.default_rng(0)
    labels = random.choice(["a", "b", "c", "d", "e", "é", "7", "-7", "07"], n)
    rows = pa.table({"x": random.normal(size=n), "y": random.binomial(1, rate, n), "g": labels})
    state = Accumulator("y ~ x + g").update(write(tmp_path / "a.parquet", rows))
    pa.csv.write_csv(rows.sort_by("y"), tmp_path / "b.csv")
    for mistake in (state.update, partial(gramfit.fit, "y ~ x + g")):
        with pytest.raises((SourceError, StateError), match="holds rows of"):
            mistake(tmp_path)


@pytest.mark.parametrize("days", [3, 20])
def test_equal_rows_in_other_partitions_are_no_rewrite(days, tmp_path):
    for day in range(days):
        for seed in (1, 2):
            write(tmp_path / f"d={day}" / f"{seed}.parquet", table(seed), row_group_size=day + 20)
    assert_fits(gramfit.fit(FORMULA, tmp_path), *[table(1), table(2)] * days)


SKIPPING = {
    "update": lambda data, **options: of(data, duplicates="skip", **options),
    "merge": lambda data, **options: gramfit.merge(
        [of(path, **options) for path in sorted(data.iterdir())], duplicates="skip"
    ),
    "saved fit": lambda data: (
        gramfit.fit(FORMULA, data, duplicates="skip", save=data / "_state"),
        gramfit.load(data / "_state"),
    )[1],
}


@pytest.mark.parametrize(("changes", "stays"), ["ab", "ba"])
@pytest.mark.parametrize(
    ("route", "options"), [*((route, {}) for route in SKIPPING), ("update", MIRROR)], ids=str
)
def test_a_skipped_copy_or_its_original_that_is_rewritten_is_refused(
    route, options, changes, stays, tmp_path
):
    paths = {name: write(tmp_path / f"{name}.parquet", table(1)) for name in "ab"}
    state = SKIPPING[route](tmp_path, **options)
    write(paths[changes], backwards(1, 2))
    with pytest.raises(StateError, match=rf"{changes}\.parquet had the contents .* since changed"):
        state.update(tmp_path)
    if options:
        paths[stays].unlink()
        assert_fits(state.update(tmp_path).solve(), table(1), table(2))
    else:
        write(paths[changes], table(2))
        assert_fits(state.update(tmp_path).solve(), table(1), table(2))
