"""Hashing rows by their values. Saved folds depend on these exact bits."""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.columns import convert
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.vectors import array_at

_GOLDEN = -0x61C8864680B583EB  # 2⁶⁴ over the golden ratio, as a signed word.


@inlined
def _mix(word: int) -> int:
    """A bijection in which every bit bears on the upper half."""
    return (word ^ ((word >> 32) & 0xFFFFFFFF)) * _GOLDEN


@kernel("i8[2] i8 i4[1] f8[2]! i8[1]!")
def mix_values(
    inputs: Integers, size: int, rows: Indices, scratch: Floats, hashes: Integers
) -> None:
    """Mix each used row's inputs into its hash, as float64 whatever type stores them.

    `inputs` and `rows` are as `columns` describes; `scratch` is (2, any length).
    """
    high, low, run = scratch[0], scratch[1], scratch.shape[1]
    words = array_at(high.ctypes.data, run, np.int64)
    for start in range(0, len(hashes), run):
        count, part = min(run, len(hashes) - start), hashes[start:]
        for c in range(len(inputs)):
            convert(inputs[c], size, rows, start, count, 0.0, high, low)
            for r in range(count):
                word = words[r] if words[r] << 1 else 0  # Zero has two signs.
                part[r] = _mix(part[r] + word + _GOLDEN)


@kernel("i8[1] i8[1]!")
def mix_words(words: Integers, hashes: Integers) -> None:
    """Mix a word into each hash."""
    for r in range(len(hashes)):
        hashes[r] = _mix(hashes[r] + words[r] + _GOLDEN)


@kernel("i8[1] i8 i4[1]!")
def to_buckets(hashes: Integers, buckets: int, out: Indices) -> None:
    """out = a number below `buckets` (at most 2³¹) that every bit of the hash bears on."""
    for r in range(len(hashes)):
        upper = (_mix(_mix(hashes[r] + _GOLDEN)) >> 32) & 0xFFFFFFFF
        out[r] = (upper * buckets) >> 32
