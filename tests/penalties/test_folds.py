import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.base import limits
from gramfit.design import Options
from gramfit.parallel import Reading, Runner, open_any
from gramfit.passes.accumulate import accumulate
from gramfit.passes.binding import Specification, bind
from gramfit.passes.folds import ByFold
from gramfit.sums.sums import Sums


def folds_of(formula, source, threads=1, folds=5, **options):
    model, rows = bind(Specification(formula, Options(folds=folds, **options)), open_any(source))
    found = accumulate(model, Reading(rows, Runner(threads)), split=ByFold(model.design))
    return [found.get(fold, Sums(model.design)) for fold in range(folds)]


def sizes(*arguments, **options):
    return [part.n for part in folds_of(*arguments, **options)]


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 150_000
    whole = {name: rng.integers(-99, 99, n) for name in "abcdy"}
    return pa.table(whole | {"g": rng.integers(0, 40, n), "t": np.arange(n) * 1000})


def test_folds_depend_on_neither_threads_nor_order_nor_the_split(table):
    formula = "y ~ a + b + C(g)"
    shuffled = table.take(np.random.default_rng(1).permutation(len(table)))
    halves = np.add(sizes(formula, shuffled[:777]), sizes(formula, shuffled[777:], threads=2))
    assert halves.tolist() == sizes(formula, table)


def test_folds_are_alike_for_any_storage(table):
    formula = "y ~ a + b + c + t + C(g)"
    seconds = table.set_column(6, "t", table["t"].cast(pa.timestamp("s")))
    other = {
        "y": table["y"].cast(pa.int8()),
        "a": table["a"].cast(pa.float32()),
        "b": -(0.0 - table["b"].to_numpy()),  # Its zeros are negative.
        "c": table["c"].cast(pa.decimal128(22, 2)),
        "t": seconds["t"].cast(pa.timestamp("ns")),
        "g": table["g"].cast(pa.string()),
    }
    assert sizes(formula, pa.table(other)) == sizes(formula, seconds)


@pytest.mark.parametrize("options", [{}, {"fold_by": "t"}, {"fold_by": "t:g"}])
def test_regular_values_are_spread_evenly(table, options):
    counts = np.array(sizes("t ~ 1", table, folds=8, **options))
    assert np.abs(counts - len(table) / 8).max() < 4 * np.sqrt(len(table) / 8)


@pytest.mark.parametrize("kind", [int, float, str])
def test_numbered_folds_keep_their_numbers(kind):
    numbers = np.repeat([0, 1, 2], [3, 1, 2]).astype(kind)
    assert sizes("y ~ 1", {"y": range(6), "f": numbers}, folds=3, fold_by="f") == [3, 1, 2]
    from_one = np.repeat([1, 2, 3], [3, 1, 2]).astype(kind)
    assert sizes("y ~ 1", {"y": range(6), "f": from_one}, folds=3, fold_by="f") == [2, 3, 1]


@pytest.mark.parametrize("label", ["north", None, 123_456, 2.5])
def test_rows_of_one_label_share_a_fold(label):
    assert max(sizes("y ~ 1", {"y": range(50), "f": [label] * 50}, fold_by="f")) == 50


def test_dropped_rows_are_counted_once(awkward):
    parts = folds_of(awkward.formula, awkward.table, weights="w", fold_by="fold")
    assert [part.n for part in parts] == np.bincount(awkward.fold).tolist()
    assert [part.dropped for part in parts] == [600 - len(awkward.y), 0, 0, 0, 0]


def test_the_folds_add_up_to_the_whole_fit(table):
    fit = gramfit.Accumulator("y ~ a + b + c + d", folds=3).update(table).solve()
    columns = np.column_stack([np.ones(len(table)), *(table[name] for name in "abcd")])
    assert fit.coef == pytest.approx(np.linalg.lstsq(columns, table["y"])[0], rel=1e-10)


def test_folds_that_would_not_fit_in_memory_are_refused(table, monkeypatch):
    monkeypatch.setattr(limits, "STATE_BYTES", 10_000)
    with pytest.raises(gramfit.GramfitError, match="fewer folds"):
        folds_of("y ~ a + b + c + d", table, folds=100)
