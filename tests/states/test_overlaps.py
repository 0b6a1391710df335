"""Files whose rows lie scattered among others, or were rewritten with a few changes."""

import datetime
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import gramfit
from gramfit import Accumulator
from gramfit.errors import SourceError, StateError
from tests.states.rows import FORMULA, assert_fits, table, write
from tests.states.test_rewrites import assert_refused_by_every_route, of


def dated(rows, day=1):
    return rows.append_column("day", pa.array([datetime.date(2025, 1, day)] * len(rows)))


def corrected(rows):
    y = rows["y"].to_numpy() + (np.arange(len(rows)) % 25 == 0)
    return rows.set_column(rows.schema.names.index("y"), "y", pa.array(y))


CHANGES = {
    "adds": lambda rows: pa.concat_tables([rows, dated(table(999, len(rows) // 20))]),
    "drops": lambda rows: rows.take(np.flatnonzero(np.arange(len(rows)) % 20)),
    "corrects": corrected,
}


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("change", [lambda rows: rows, *CHANGES.values()], ids=["same", *CHANGES])
def test_a_compaction_of_scattered_files_is_refused(change, parts, tmp_path):
    tables = [dated(table(seed, 40 + seed % 7)) for seed in range(70)]
    for at, rows in enumerate(tables):
        write(tmp_path / f"{at:02}.parquet", rows)
    chosen = np.random.default_rng(0).permutation(70)[:30]
    rows = change(pa.concat_tables(tables[at] for at in chosen)).sort_by("x")
    cuts = np.array_split(np.arange(len(rows)), parts)
    new = [write(tmp_path / f"c{at}.parquet", rows.take(cut)) for at, cut in enumerate(cuts)]
    with pytest.raises(SourceError, match=r"c\d\.parquet holds rows of .* and perhaps other files"):
        gramfit.fit(FORMULA, tmp_path)
    if parts == 1:
        assert_refused_by_every_route(tmp_path, new)


def test_a_saved_state_knows_the_rows_of_scattered_files_that_have_gone(tmp_path):
    data, tables = tmp_path / "data", [table(seed) for seed in range(70)]
    paths = [write(data / f"{at:02}.parquet", rows) for at, rows in enumerate(tables)]
    of(data).save(tmp_path / "state")
    write(data / "compacted.parquet", pa.concat_tables(tables[::3]))
    for path in paths[::3]:
        path.unlink()
    state = gramfit.load(tmp_path / "state")
    with pytest.raises(StateError, match=r"compacted\.parquet holds rows of"):
        state.update(data, deleted="keep")
    assert state.update(data, deleted="keep", duplicates="count").n == 60 * (70 + 24)


def test_a_scattered_compaction_is_refused_though_its_response_is_binary(tmp_path):
    tables = [table(seed) for seed in range(70)]
    tables = [t.set_column(4, "y", pa.array(t["y"].to_numpy() > 0.5, pa.bool_())) for t in tables]
    for at, rows in enumerate(tables):
        write(tmp_path / f"{at:02}.parquet", rows)
    new = write(tmp_path / "compacted.parquet", pa.concat_tables(tables[::3]))
    assert_refused_by_every_route(tmp_path, [new])


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_file_beside_a_rewrite_with_a_few_changes_is_refused(change, tmp_path):
    rows = dated(table(0, 3_000))
    write(tmp_path / "sales.parquet", rows, row_group_size=500)
    new = write(tmp_path / "clean.parquet", change(rows).sort_by("z"), row_group_size=700)
    assert_refused_by_every_route(tmp_path, [new])
    new.unlink()
    pa.csv.write_csv(change(rows), tmp_path / "clean.csv")
    with pytest.raises(SourceError, match=r"holds rows of [^{]*, as after"):
        gramfit.fit(FORMULA, tmp_path)


def test_a_part_of_a_split_is_refused_until_none_is_left(tmp_path):
    tables = [table(seed, 200) for seed in range(12)]
    for at, rows in enumerate(tables):
        write(tmp_path / f"{at:02}.parquet", rows)
    rows = pa.concat_tables(tables).sort_by("x")
    for at in range(3):
        write(tmp_path / f"part-{at}.parquet", rows[800 * at : 800 * (at + 1)])
    for at in range(3):
        with pytest.raises(SourceError, match="holds rows of"):
            gramfit.fit(FORMULA, tmp_path)
        (tmp_path / f"part-{at}.parquet").unlink()
    assert_fits(gramfit.fit(FORMULA, tmp_path), *tables)


@pytest.mark.parametrize("extra", [lambda rows: rows, dated], ids=["bare", "dated"])
@pytest.mark.parametrize(
    ("first", "second"),
    [((0, 700), (500, 1200)), ((0, 300), (0, 1200)), ((0, 40), (0, 80)), ((0, 900), (300, 600))],
    ids=["window", "cumulative", "short", "extract"],
)
def test_exports_that_overlap_are_refused(first, second, extra, tmp_path):
    rows = extra(table(0, 1200))
    write(tmp_path / "monday.parquet", rows[slice(*first)])
    new = write(tmp_path / "tuesday.parquet", rows[slice(*second)], row_group_size=100)
    assert_refused_by_every_route(tmp_path, [new])


KINDS = {
    "binary": lambda r, n: {"x": r.normal(size=n), "y": r.integers(0, 2, n)},
    "integers": lambda r, n: {"x": r.integers(1, 900, n), "y": r.integers(1, 900, n)},
    "one row is common": lambda r, n: dict(
        zip("xy", r.integers(1, 900, (2, n)) * r.integers(0, 2, n), strict=True)
    ),
}


@pytest.mark.parametrize("draw", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("step", "growth"), [(20, 0), (0, 5)], ids=["window", "cumulative"])
def test_a_series_of_exports_is_refused_though_most_rows_are_in_many(step, growth, draw, tmp_path):
    rows = pa.table(draw(np.random.default_rng(0), 2000) | {"id": np.arange(2000)})
    for day in range(8):
        write(tmp_path / f"{day}.parquet", rows.slice(step * day, 1000 + growth * day))
    with pytest.raises(SourceError, match="holds rows of"):
        gramfit.fit("y ~ x", tmp_path)


@pytest.mark.parametrize(("files", "size", "added"), [(4, 500, 700), (40, 5, 10)])
def test_a_compaction_with_new_rows_is_refused_once_the_old_have_gone(files, size, added, tmp_path):
    tables = [table(seed, size) for seed in range(files)]
    paths = [write(tmp_path / f"{at}.parquet", rows) for at, rows in enumerate(tables)]
    state = of(tmp_path)
    write(tmp_path / "all.parquet", pa.concat_tables([*tables, table(99, added)]))
    for path in paths:
        path.unlink()
    with pytest.raises(StateError, match=r"all\.parquet holds rows of"):
        state.update(tmp_path, deleted="keep")


def test_sensors_on_one_grid_may_agree_in_every_reading(tmp_path):
    hours, state = np.arange(24), Accumulator("y ~ x")
    for sensor in range(8):
        rows = {"x": hours, "y": 2 * hours + (hours == sensor % 5), "sensor": [sensor] * 24}
        write(tmp_path / f"{sensor}.parquet", pa.table(rows))
        assert state.update(tmp_path).n == 24 * (sensor + 1)
    assert gramfit.fit("y ~ x", tmp_path).n == 192
    write(tmp_path / "7-sorted.parquet", pa.table(rows).take(hours[::-1]))
    with pytest.raises(SourceError, match="holds rows of"):
        gramfit.fit("y ~ x", [tmp_path / f"{name}.parquet" for name in (0, 1, 7, "7-sorted")])


N = 600
GRID = np.linspace(0, 1, N)
PEOPLE = np.random.default_rng(1).normal(size=(2, 2 * N))


def people(chosen):
    return {"x": PEOPLE[0, chosen], "y": PEOPLE[1, chosen]}


def snapshot(random, day):
    """Nearly everyone stays and keeps their wage, so only a column outside the model differs."""
    rows = people(np.flatnonzero(random.random(N) < 0.99))
    return rows | {"day": [f"day {day}"] * len(rows["x"])}


HONEST = {
    "coin on a grid": lambda r, _: {"x": GRID, "y": r.integers(0, 2, N)},
    "rare events": lambda r, _: {"x": GRID, "y": r.binomial(1, 0.04, N)},
    "dose and response": lambda r, _: {"x": GRID, "y": 1 * (r.normal(0.5, 0.04, N) < GRID)},
    "sensor at rest": lambda r, _: {"x": GRID, "y": 20 + (r.random(N) < 0.03) * r.normal(size=N)},
    "calibration": lambda r, _: {"x": GRID, "y": np.rint(4095 * GRID + r.normal(0, 0.05, N))},
    "counts": lambda r, _: {"x": r.poisson(3, N), "y": r.poisson(5, N)},
    "small integers": lambda r, _: {"x": r.integers(0, 40, N), "y": r.integers(0, 60, N)},
    "half a population": lambda r, _: people(r.permutation(2 * N)[:N]),
    "bootstrap": lambda r, _: people(r.integers(0, N, N)),
    "snapshots": snapshot,
}


@pytest.mark.parametrize("draw", HONEST.values(), ids=HONEST)
def test_independent_files_that_share_many_rows_are_all_counted(draw, tmp_path):
    random, n = np.random.default_rng(0), 0
    kept, inbox = Accumulator("y ~ x"), Accumulator("y ~ x")
    for day in range(6):
        n += len(rows := pa.table(draw(random, day)))
        write(tmp_path / "all" / f"{day}.parquet", rows)
        inbox.update(write(tmp_path / "inbox" / f"{day}.parquet", rows), deleted="keep")
        shutil.rmtree(tmp_path / "inbox")
        kept.update(tmp_path / "all")
        assert inbox.n == kept.n == gramfit.fit("y ~ x", tmp_path / "all").n == n


@pytest.mark.parametrize(
    "value",
    [
        pa.scalar(2**62),
        pa.scalar(2**31 - 1, pa.date32()),  # PostgreSQL's and DuckDB's infinity.
        pa.scalar(253402300799000, pa.timestamp("ms", "Asia/Tokyo")),  # The end of 9999.
    ],
    ids=["id", "date", "time"],
)
def test_an_extreme_value_outside_the_model_does_not_hide_an_overlap(value, tmp_path):
    rows = table(0, 3000).append_column("other", pa.repeat(value, 3000))
    write(tmp_path / "a.parquet", rows[:2000])
    write(tmp_path / "b.parquet", rows[1000:])
    with pytest.raises(SourceError, match="holds rows of"):
        gramfit.fit(FORMULA, tmp_path)


CENTS = np.arange(3000) * 70
INSTANTS = pa.array(CENTS, pa.timestamp("s", "UTC"))


@pytest.mark.parametrize(
    "forms",
    [
        (INSTANTS, INSTANTS.cast(pa.timestamp("ms", "Asia/Tokyo"))),
        (pa.array(CENTS / 100), pa.array([Decimal(int(each)).scaleb(-2) for each in CENTS])),
    ],
    ids=["zones", "decimals"],
)
def test_another_type_outside_the_model_does_not_hide_an_overlap(forms, tmp_path):
    earlier, later = (table(0, 3000).append_column("other", form) for form in forms)
    write(tmp_path / "a.parquet", earlier[:2000])
    write(tmp_path / "b.parquet", later[1000:])
    with pytest.raises(SourceError, match="holds rows of"):
        gramfit.fit(FORMULA, tmp_path)
