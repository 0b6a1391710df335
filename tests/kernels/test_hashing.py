"""Hashes of rows, which saved folds depend on, against Python's integers."""

import struct

import numpy as np
import pytest

from gramfit_kernels import columns, hashing
from tests.kernels.operands import ALL_ROWS, inputs_for

GOLDEN = 0x9E3779B97F4A7C15


def mixed(word):
    word %= 2**64
    return (word ^ word >> 32) * GOLDEN % 2**64


def random_words(seed):
    return np.random.default_rng(seed).integers(2**64, size=50, dtype=np.uint64)


def mix_words(words, hashes):
    hashes = hashes.copy()
    hashing.mix_words(words.view(np.int64), hashes.view(np.int64))
    return hashes.tolist()


def test_a_word_is_mixed_into_each_hash():
    words, hashes = random_words(0), random_words(1)
    pairs = zip(hashes.tolist(), words.tolist(), strict=True)
    assert mix_words(words, hashes) == [mixed(own + word + GOLDEN) for own, word in pairs]


def mix_values(arrays, rows):
    hashes = np.zeros(len(rows) or len(arrays[0]), np.int64)
    hashing.mix_values(inputs_for(*arrays), len(arrays[0]), rows, np.empty((2, 16)), hashes)
    return hashes.view(np.uint64).tolist()


def hash_of(values):
    own = 0
    for value in values:
        [word] = struct.unpack("Q", struct.pack("d", value + 0.0))  # The sum turns -0 into 0.
        own = mixed(own + word + GOLDEN)
    return own


@pytest.mark.parametrize("rows", [ALL_ROWS, np.int32(range(0, 50, 2))], ids=["all", "chosen"])
def test_values_hash_as_float64_whatever_stores_them(rows):
    whole = [random_words(0).astype(kind) for kind in columns.STORAGES]
    arrays = [*whole, np.arange(-25, 25), -np.linspace(0, 1, 50)]  # The last starts at -0.
    expected = [hash_of(array[r].item() for array in arrays) for r in rows.tolist() or range(50)]
    assert mix_values(arrays, rows) == expected


def to_buckets(hashes, buckets):
    out = np.empty(len(hashes), np.int32)
    hashing.to_buckets(hashes.view(np.int64), buckets, out)
    return out.tolist()


@pytest.mark.parametrize("buckets", [1, 10, 2**31])
def test_a_bucket_comes_from_the_upper_half_of_the_mixed_hash(buckets):
    uppers = [mixed(mixed(own + GOLDEN)) // 2**32 for own in random_words(0).tolist()]
    assert to_buckets(random_words(0), buckets) == [upper * buckets // 2**32 for upper in uppers]
