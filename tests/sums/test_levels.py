"""Levels against a plain dict."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from gramfit.passes.reading.categories import Coder
from gramfit.sums import texts
from gramfit.sums.levels import Levels


@pytest.mark.parametrize("colliding", [False, True])
def test_text_levels_keep_their_codes_even_if_hashes_collide(colliding, monkeypatch):
    if colliding:
        monkeypatch.setattr(texts, "hash_texts", lambda *arguments: arguments[-1].fill(7))
    rng, levels, seen = np.random.default_rng(0), Levels(), set()
    for _ in range(4):
        batch = ["é" * (n % 3) + str(n)[: n % 4] for n in rng.integers(0, 300, 100).tolist()]
        seen.update(batch)
        codes = levels.encode(batch)
        levels = pickle.loads(pickle.dumps(levels.copy()))
        assert [levels.values()[code] for code in codes] == batch
    assert len(levels) == len(seen)
    assert levels.encode(["unseen", None], insert=False).tolist() == [-1, -1]


def test_many_levels_sort_as_python_sorts_them():
    names = [f"{n * 7919 % 20_011}{'éz𝔸'[n % 3]}"[::-1] for n in range(20_000)]
    assert [names[code] for code in Levels(names).order()] == sorted(names)


def test_integers_keep_their_codes_when_other_labels_arrive():
    levels = Levels(np.array([7, 3]))
    assert levels.encode(["3", "x"], insert=False).tolist() == [1, -1]
    assert levels.encode(["007", "7", 2.5, None, True, 3]).tolist() == [2, 0, 3, 4, 5, 1]
    assert levels.stored == [7, 3, "007", 2.5, None, True]


@pytest.mark.parametrize("late", [3, 999, -1, 2**16, 2**32 + 1])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("form", [pa.array, lambda values: pa.array(values).dictionary_encode()])
def test_long_batches_are_coded_whatever_level_comes_late(form, step, late):
    levels, seen = Levels(), set()
    coder, rows = Coder(levels.encode, untyped=False), np.int32(range(0, 40_000, step))
    for batch, values in enumerate(np.random.default_rng(0).integers(0, 9, (3, 40_000))):
        values[[-2, -1]] = late + batch, 77  # The last row is used only if all are.
        codes = coder.codes(form(values), rows if step > 1 else rows[:0])
        assert np.array_equal(levels.stored[codes], values[rows])
        seen.update(np.unique(values[rows]).tolist())
    assert sorted(levels.values()) == sorted(seen)
