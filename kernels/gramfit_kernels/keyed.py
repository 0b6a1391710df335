"""Sums by key: each row's products go, exactly, to the table row that its labels choose."""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import Pair, multiply, normalise, two_sum
from gramfit_kernels.vectors import Vector, in_order, load_quad, prefetch, store, transpose

_CACHED_BYTES = 1 << 18
_STRIP = 32


@inlined
def _product(z: Floats, slots: tuple[int, int, int, int], r: int) -> Pair:
    a, a_tail, b, b_tail = slots
    return multiply(
        load_quad(z, a, r), load_quad(z, a_tail, r), load_quad(z, b, r), load_quad(z, b_tail, r)
    )


@inlined
def _slots(pairs: Indices, e: int, left: int, tail_of: Integers) -> tuple[int, int, int, int]:
    a, b = pairs[e, 0] + left, pairs[e, 1] + 0
    return a, tail_of[a], b, tail_of[b]


@inlined
def _deposit(sums: Floats, key: int, e: int, width: int, value: Vector, tail: Vector) -> None:
    high, error = two_sum(load_quad(sums, key, e), value)
    store(sums, key, e, high)
    store(sums, key, e + width, load_quad(sums, key, e + width) + (error + tail))


@step
def add_by_key(
    z: Floats, left: int, tail_of: Integers, pairs: Indices, keys: Indices, sums: Floats
) -> None:
    """sums[keys[r], e] += z[left + pairs[e, 0], r] · z[pairs[e, 1], r], tails included.

    A row of `sums` is the high words, then the low words, of a multiple of 4 entries. `z` is zero
    past the last of `keys`, up to a multiple of 4 rows.
    """
    width, last, address = len(pairs), len(keys) - 1, sums.ctypes.data
    # A large table is visited a strip of rows at a time, so that their sums are fetched once.
    is_large = 16 * width * len(sums) > _CACHED_BYTES
    strip = _STRIP if is_large else len(keys)
    for start in range(0, len(keys), strip):
        stop = min(start + strip, len(keys))
        for e in range(0, width, 4):
            first, second = _slots(pairs, e, left, tail_of), _slots(pairs, e + 1, left, tail_of)
            third, fourth = _slots(pairs, e + 2, left, tail_of), _slots(pairs, e + 3, left, tail_of)
            for r in range(start, stop, 4):
                in_order()
                if is_large:
                    for i in range(4):
                        coming = keys[np.uint64(min(r + _STRIP + i, last))]
                        prefetch(address + 16 * (width * coming + e))
                (h0, l0), (h1, l1) = _product(z, first, r), _product(z, second, r)
                (h2, l2), (h3, l3) = _product(z, third, r), _product(z, fourth, r)
                h0, h1, h2, h3 = transpose(h0, h1, h2, h3)
                l0, l1, l2, l3 = transpose(l0, l1, l2, l3)
                _deposit(sums, keys[np.uint64(r)], e, width, h0, l0)
                _deposit(sums, keys[np.uint64(min(r + 1, last))], e, width, h1, l1)
                _deposit(sums, keys[np.uint64(min(r + 2, last))], e, width, h2, l2)
                _deposit(sums, keys[np.uint64(min(r + 3, last))], e, width, h3, l3)
        # Normalising afterwards keeps it out of the chain of additions to a frequent key.
        every_key, previous = len(sums) < stop - start, -1
        for r in range(len(sums) if every_key else stop - start):
            key = r if every_key else keys[np.uint64(start + r)]
            for e in range(0, width if key != previous else 0, 4):
                in_order()
                high, low = normalise(load_quad(sums, key, e), load_quad(sums, key, e + width))
                store(sums, key, e, high)
                store(sums, key, e + width, low)
            previous = key


@kernel("i4[1] i8[1]!")
def count_keys(keys: Indices, counts: Integers) -> None:
    """counts[key] += 1 for each key. The caller guarantees that they are in range."""
    for key in keys:
        counts[np.uint32(key)] += 1
