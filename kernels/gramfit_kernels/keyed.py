"""Sums by key: each row's products go to the table row that its labels choose."""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import Pair, add_product, normalise, two_product, two_sum
from gramfit_kernels.vectors import (
    Vector,
    array_at,
    fma,
    in_order,
    load_quad,
    prefetch,
    store,
    transpose,
)

_CACHED_BYTES = 1 << 18
_STRIP = 64
SPARE = _STRIP + 4
_MOST_ADDITIONS = 128  # Additions to a low word before it is normalised.
ONES = np.empty(0, np.int64)  # Stands for counts that are all 1.


@inlined
def _product(z: Floats, a: int, b: int, r: int) -> Pair:
    return two_product(load_quad(z, a, r), load_quad(z, b, r))


@inlined
def _with_tails(z: Floats, a: int, b: int, tail_of: Integers, r: int, low: Vector) -> Vector:
    low = fma(load_quad(z, tail_of[np.uint64(a)], r), load_quad(z, b, r), low)
    return fma(load_quad(z, a, r), load_quad(z, tail_of[np.uint64(b)], r), low)


@inlined
def _deposit(
    highs: Floats, lows: Floats, at: int, value: Vector, tail: Vector, renormalise: bool
) -> None:
    high, error = two_sum(load_quad(highs, 0, at), value)
    low = load_quad(lows, 0, at) + (error + tail)
    if renormalise:
        high, low = normalise(high, low)
    store(highs, 0, at, high)
    store(lows, 0, at, low)


@inlined
def _deposit_rounded(highs: Floats, at: int, value: Vector) -> None:
    store(highs, 0, at, load_quad(highs, 0, at) + value)


@step
def _normalise_rows(keys: Indices, sums: Floats) -> None:
    width, every_key, previous = sums.shape[1] // 2, 8 * len(sums) < len(keys), -1
    for r in range(len(sums) if every_key else len(keys)):
        key = r if every_key else keys[r]
        for e in range(0, width if key != previous else 0, 4):
            high, low = normalise(load_quad(sums, key, e), load_quad(sums, key, e + width))
            store(sums, key, e, high)
            store(sums, key, e + width, low)
        previous = key


@step
def _add_one_by_key(
    z: Floats, a: int, b: int, tail_of: Integers, keys: Indices, sums: Floats
) -> None:
    """As `add_by_key`, for a table whose one entry is z[a]·z[b]."""
    a_tail, b_tail = tail_of[a], tail_of[b]
    for key in keys[:_STRIP]:
        prefetch(sums.ctypes.data + 16 * key)
    for r in range(len(keys)):
        prefetch(sums.ctypes.data + 16 * keys[min(r + _STRIP, len(keys) - 1)])
        key = np.uint32(keys[r])
        sums[key, 0], sums[key, 1] = add_product(
            sums[key, 0], sums[key, 1], z[a, r], z[a_tail, r], z[b, r], z[b_tail, r]
        )


@step
def add_by_key(
    z: Floats,
    left: int,
    tail_of: Integers,
    pairs: Indices,
    keys: Indices,
    starts: Integers,
    exact: bool,
    sums: Floats,
) -> None:
    """sums[keys[r], e] += z[left + pairs[e, 0], r] · z[pairs[e, 1], r], tails included.

    A row of `sums` is the high words, then the low words, of 1 entry or a multiple of 4. `z` is
    zero past the last of `keys`, up to a multiple of 4 rows. `starts` is scratch, SPARE longer.

    Unless `exact`, the products and the additions may be in float64.
    """
    if len(pairs) == 1:
        _add_one_by_key(z, pairs[0, 0] + left, pairs[0, 1], tail_of, keys, sums)
        return
    width, count, zero, repeats = len(pairs), len(keys), len(z) // 4 - 1, 0
    for r in range(count):
        starts[r] = 2 * width * keys[r]
    for r in range(count, count + SPARE):
        starts[r] = starts[count - 1]
    for r in range(count):
        repeats += starts[r] == starts[r + 1]
    # Normalising each sum triples the chain of additions to a frequent key, so then it waits.
    renormalise = 4 * repeats < count
    # A large table is visited a strip of rows at a time, so that their sums are fetched once.
    is_large = 16 * width * len(sums) > _CACHED_BYTES
    strip = _STRIP if is_large and width > 4 else _MOST_ADDITIONS
    for start in range(0, count, strip):
        for e in range(0, width, 4):
            address = sums.ctypes.data + 8 * e
            highs = array_at(address, (1, sums.size - e), np.float64)
            lows = array_at(address + 8 * width, (1, sums.size - e - width), np.float64)
            a0, a1, b0, b1 = (
                pairs[e, 0] + left,
                pairs[e + 1, 0] + left,
                pairs[e, 1],
                pairs[e + 1, 1],
            )
            a2, a3 = pairs[e + 2, 0] + left, pairs[e + 3, 0] + left
            b2, b3, tailed = pairs[e + 2, 1], pairs[e + 3, 1], False
            for i in range(e, e + 4):
                tailed |= (tail_of[pairs[i, 0] + left] != zero) | (tail_of[pairs[i, 1]] != zero)
            for r in range(start, min(start + strip, count), 4):
                in_order()
                at = array_at(starts.ctypes.data + 8 * r, SPARE, np.int64)
                if is_large:
                    for i in range(_STRIP, SPARE):
                        prefetch(address + 8 * (at[i] + e * exact))
                (h0, l0), (h1, l1) = _product(z, a0, b0, r), _product(z, a1, b1, r)
                (h2, l2), (h3, l3) = _product(z, a2, b2, r), _product(z, a3, b3, r)
                h0, h1, h2, h3 = transpose(h0, h1, h2, h3)
                if not exact:
                    _deposit_rounded(highs, at[0], h0)
                    _deposit_rounded(highs, at[1], h1)
                    _deposit_rounded(highs, at[2], h2)
                    _deposit_rounded(highs, at[3], h3)
                    continue
                if tailed:
                    l0, l1 = (
                        _with_tails(z, a0, b0, tail_of, r, l0),
                        _with_tails(z, a1, b1, tail_of, r, l1),
                    )
                    l2, l3 = (
                        _with_tails(z, a2, b2, tail_of, r, l2),
                        _with_tails(z, a3, b3, tail_of, r, l3),
                    )
                l0, l1, l2, l3 = transpose(l0, l1, l2, l3)
                _deposit(highs, lows, at[0], h0, l0, renormalise)
                _deposit(highs, lows, at[1], h1, l1, renormalise)
                _deposit(highs, lows, at[2], h2, l2, renormalise)
                _deposit(highs, lows, at[3], h3, l3, renormalise)
        if exact and not renormalise:
            _normalise_rows(keys[start : start + strip], sums)


@step
def _add_counts(keys: Indices, counts: Integers, sign: int, total: Integers) -> int:
    prefetched = len(keys) - _STRIP if total.nbytes > _CACHED_BYTES else 0
    for i in range(len(keys)):
        if i < prefetched:
            prefetch(total.ctypes.data + total.itemsize * keys[i + _STRIP])
        key = np.uint32(keys[i])
        old = total[key]
        total[key] = new = old + (sign * counts[i] if len(counts) else sign)
        if total[key] != new:
            total[key] = old
            return i
    return len(keys)


@kernel("i4[1] i8[1] i8 i8 i8 i8")
def add_counts(
    keys: Indices, counts: Integers, sign: int, address: int, width: int, size: int
) -> int:
    """total[keys] += sign·counts, which may be `ONES`.

    The total is `size` signed integers of `width` bytes at the address, and the keys are in range.
    Stops before a sum that would overflow, and returns how many it added.
    """
    if width == 8 and not len(counts) and 8 * size <= 4 * _CACHED_BYTES:
        total = array_at(address, size, np.int64)  # The usual case needs no checks or prefetch.
        for key in keys:
            total[np.uint32(key)] += sign
        return len(keys)
    if width == 1:
        return _add_counts(keys, counts, sign, array_at(address, size, np.int8))
    if width == 2:
        return _add_counts(keys, counts, sign, array_at(address, size, np.int16))
    if width == 4:
        return _add_counts(keys, counts, sign, array_at(address, size, np.int32))
    return _add_counts(keys, counts, sign, array_at(address, size, np.int64))
