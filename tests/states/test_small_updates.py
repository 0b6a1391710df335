"""Small Arrow batches wait in a backlog, which nobody can tell."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from tests.exact import exact_fit


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=count) + 1e9, rng.integers(-99, 99, count, dtype=np.int16)
    return {"y": a + b + rng.normal(size=count), "note": ["x"] * count, "b": b, "a": a}


def test_many_small_batches_of_drifting_types_give_the_exact_fit():
    whole, acc = rows(9_000), gramfit.Accumulator("y ~ a + b")
    for number, start in enumerate(range(0, 9_000, 90)):
        part = {name: np.array(column[start : start + 90]) for name, column in whole.items()}
        part["b"] = part["b"].astype("f4" if number % 70 > 60 else "i2")
        acc.update((pa.table if number % 2 else pa.record_batch)(part))
        assert acc.last_update.n == 90
        part["a"][:] = np.nan  # The caller may use its arrays again.
    exact = exact_fit([np.ones(9_000, int), whole["a"], whole["b"]], whole["y"])
    assert exact.digits(acc.solve().coef) > 14


@pytest.mark.parametrize(
    "read", [lambda a: a, copy.copy, lambda a: pickle.loads(pickle.dumps(a)), lambda a: sum([a])]
)
def test_whatever_reads_the_state_sees_every_row(read):
    acc = gramfit.Accumulator("y ~ a + b")
    for seed in range(5):
        acc.update(pa.record_batch(rows(10, seed)).slice(3))
    assert read(acc).n == 35


@pytest.mark.parametrize(
    "change", [{"a": [1.0, np.inf]}, {"a": [1.0, 1e200]}, {"a": ["1", "2"]}, {"a": None}]
)
def test_a_bad_batch_is_refused_at_once_and_costs_no_other(change):
    acc = gramfit.Accumulator("y ~ a + b")
    for seed in range(3):
        acc.update(pa.record_batch(rows(10, seed)))
    bad = {name: column for name, column in (rows(2) | change).items() if column is not None}
    with pytest.raises(gramfit.GramfitError, match=r"\ba\b"):
        acc.update(pa.record_batch(bad))
    acc.update(pa.record_batch(rows(2) | {"a": [None, 1e9]}))
    acc.update(pa.record_batch(rows(2) | {"a": [np.nan, 1e9]}))
    assert (acc.n, acc.dropped) == (32, 2)
