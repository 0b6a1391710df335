"""Tables of counts or weights by two labels, as grids and as indexes, against a Counter."""

import pickle
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.sums.table import Table

# Each step is the labels' numbers of levels, the keys to count, and whether a grid then holds them.
HISTORIES = {
    "longer": [((9000, 10), 9000, True), ((9500, 10), 100, True), ((50_000, 10), 50_000, True)],
    "wider": [((10, 9000), 9000, True), ((13, 9001), 100, True)],
    "turned": [((300, 250), 9000, True), ((300, 400), 100, True)],
    "thinning": [((9000, 10), 9000, True), ((9000, 900), 100, False)],
    "filling": [((9000, 10), 100, False), ((9000, 10), 9000, True)],
}


def held(table):
    """The counts by key, which every way of reading the table must agree on."""
    runs = [table.occupied(start, start + 7001) for start in range(0, table.size, 7001)]
    assert all(run.counts.dtype == np.int64 and len(run.sums) == run.size for run in runs)
    keys = [np.concatenate([run.keys[label] for run in runs]) for label in (0, 1)]
    counts = np.concatenate([run.counts for run in runs])
    assert np.array_equal(table.counts[table.find(keys)], counts)
    assert np.array_equal(np.array(table.codes())[:, table.counts != 0], keys)
    return dict(zip(zip(*np.array(keys).tolist(), strict=True), counts.tolist(), strict=True))


@pytest.mark.parametrize("merging", [False, True], ids=["counted", "merged"])
@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_counts_survive_every_change_of_form(history, merging):
    rng, table, expected = np.random.default_rng(0), Table(2, 0), Counter()
    for shape, count, is_grid in history:
        codes = [rng.integers(size, size=count, dtype=np.int32) for size in shape]
        if merging:
            part, recoded = Table(2, 0), [np.int32(rng.permutation(size)) for size in shape]
            part.count(codes, shape)
            table.merge(part, shape, recoded)
            codes = [ours[theirs] for ours, theirs in zip(recoded, codes, strict=True)]
        else:
            table.count(codes, shape)
        expected.update(zip(*np.array(codes).tolist(), strict=True))
        assert (table.counts.itemsize == 1) == is_grid
        assert held(table) == held(table.copy()) == expected
        assert held(pickle.loads(pickle.dumps(table))) == expected
        strangers = [np.int32([-1, 0, shape[0], 0]), np.int32([1, -1, 0, shape[1]])]
        assert table.find(strangers).tolist() == [-1] * 4


@pytest.mark.parametrize("count", [127, 128, 40_000])
def test_a_grid_widens_its_counts_as_they_grow(count):
    table, shape, each = Table(2, 0), (9000, 10), np.arange(9000, dtype=np.int32)
    table.count([each, each % 10], shape)
    table.count([np.full(count, 5, np.int32), np.full(count, 6, np.int32)], shape)
    expected = {(code, code % 10): 1 for code in range(9000)} | {(5, 6): count}
    assert held(table) == expected
    table.merge(table.copy(), shape)
    assert held(table) == {key: 2 * each for key, each in expected.items()}
    table.merge(table.copy(), shape, sign=-1)
    assert not table.counts.any()


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_weights_survive_every_change_of_form(history):
    rng, table, expected = np.random.default_rng(0), Table(2, 1), Counter()
    for shape, count, is_grid in history:
        codes = [rng.integers(size, size=count, dtype=np.int32) for size in shape]
        part, recoded = Table(2, 1), [np.int32(rng.permutation(size)) for size in shape]
        rows, weights = part.count(codes, shape), rng.integers(1, 1000, count)
        np.add.at(part.sums[:, 0, 0], rows, weights)
        table.merge(part, shape, recoded)
        for *key, weight in zip(recoded[0][codes[0]], recoded[1][codes[1]], weights, strict=True):
            expected[*key] += weight
        assert (table.size == shape[0] * shape[1]) == (table.counts.itemsize == 1) == is_grid
        keys, _, sums = table.occupied(0, table.size)
        assert dict(zip(zip(*keys, strict=True), sums.sum(axis=(1, 2)), strict=True)) == expected
    for removed in (table.copy(), table.occupied(0, table.size)):
        emptied = table.copy()
        emptied.sums[emptied.counts > 0] += 1e-9  # As rounding might leave.
        emptied.merge(removed, shape, sign=-1)
        assert not emptied.counts.any()
        assert not emptied.sums.any()


@pytest.mark.parametrize("weights", [None, "1 + firm % 3"])
def test_a_large_panel_merges_subtracts_and_saves(weights, tmp_path):
    rng, firms, years = np.random.default_rng(0), 12_000, 25
    x, y = rng.normal(size=(2, firms, years))
    firm, year = np.indices(x.shape).reshape(2, -1)
    rows = pa.table({"firm": firm, "year": year, "x": x.ravel(), "y": y.ravel()})
    rows, formula = rows.take(rng.permutation(len(rows))), "y ~ x | firm + year"
    # In a balanced panel, taking out each factor's means takes out both exactly.
    w = 1 + np.arange(firms) % 3 * bool(weights)
    x, y = (z - z.mean(axis=1)[:, None] for z in (x, y))
    x, y = (z - w @ z / w.sum() for z in (x, y))
    expected = pytest.approx((w @ (x * y)).sum() / (w @ (x * x)).sum(), rel=1e-11)

    one, three = (gramfit.fit(formula, rows, weights=weights, threads=count) for count in (1, 3))
    accumulator = partial(gramfit.Accumulator, weights=weights)
    assert one["x"] == three["x"] == expected
    first, second = rows.slice(0, 200_000), rows.slice(200_000)
    accumulator(formula).update(first).save(tmp_path / "state")
    state = gramfit.load(tmp_path / "state").update(second)
    unbroken = accumulator(formula).update(first).update(second)
    assert state.solve()["x"] == unbroken.solve()["x"] == expected
    extra = accumulator(formula).update(rows.slice(50_000, 100_000))
    assert (state + extra - extra).solve()["x"] == expected
