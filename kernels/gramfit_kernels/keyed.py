"""Sums by key: each row's products go to the table row that its labels choose."""

from typing import Any

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import add_product, normalise
from gramfit_kernels.vectors import (
    Vector,
    array_at,
    fma,
    in_order,
    load_quad,
    load_transposed,
    negate,
    prefetch,
    splat_quad,
    store,
    transpose,
)

_CACHED_BYTES = 1 << 18
_STRIP = 64
_AHEAD = 32  # Rows of a large table that are fetched while as many are summed.
SPARE = _AHEAD + 4
_MOST_ADDITIONS = 128  # Additions to a low word before it is normalised.
ONES = np.empty(0, np.int64)  # Stands for counts that are all 1.

Slots = tuple[Any, Any, Any, Any]
# The ways to add products, each compiled as a loop of its own so that it fits the registers.
_ROUNDED, _BY_ONE_SLOT, _UNTAILED, _TAILED = range(4)


@inlined
def _tails(tail_of: Integers, slots: Slots) -> Slots:
    a, b, c, d = slots
    return tail_of[a], tail_of[b], tail_of[c], tail_of[d]


@inlined
def _product(z: Floats, a: int, b: int, r: int) -> Vector:
    return load_quad(z, a, r) * load_quad(z, b, r)


@inlined
def _cross_terms(z: Floats, a: int, b: int, a_tail: int, b_tail: int, r: int) -> Vector:
    return fma(load_quad(z, a_tail, r), load_quad(z, b, r), _product(z, a, b_tail, r))


@inlined
def _deposit(
    highs: Floats, lows: Floats, at: int, a: Vector, b: Vector, tail: Vector, renormalise: bool
) -> None:
    """Add a·b + tail by Knuth's two-sum, whose fused last step takes in the product's error."""
    old = load_quad(highs, 0, at)
    high = old + a * b
    added = high - old
    low = (load_quad(lows, 0, at) + (fma(a, b, negate(added)) + tail)) + (old - (high - added))
    if renormalise:
        high, low = normalise(high, low)
    store(highs, 0, at, high)
    store(lows, 0, at, low)


@inlined
def _add_quad(
    z: Floats,
    slots: tuple[Slots, Slots, Slots, Slots],
    starts: Integers,
    rows: tuple[int, int],
    places: tuple[int, int, int],
    way: int,
    renormalise: bool,
) -> None:
    """Add a run of rows to four entries. `slots` has the left and right factors, then their tails.

    `places` has the addresses in the table's first row of the high words, of the low words, and
    of the cache line to fetch for later rows, or 0.
    """
    (a, b, s, t), (high_at, low_at, fetch_at) = slots, places
    highs, lows = (
        array_at(high_at, (1, 2**62), np.float64),
        array_at(low_at, (1, 2**62), np.float64),
    )
    for r in range(rows[0], rows[1], 4):
        in_order()
        at = array_at(starts.ctypes.data + 8 * r, SPARE, np.int64)
        if fetch_at:
            for i in range(_AHEAD, SPARE):
                prefetch(fetch_at + 8 * at[i])
        if way == _ROUNDED:
            p = transpose(
                _product(z, a[0], b[0], r), _product(z, a[1], b[1], r),
                _product(z, a[2], b[2], r), _product(z, a[3], b[3], r),
            )  # fmt: skip
            for i in range(4):
                store(highs, 0, at[i], load_quad(highs, 0, at[i]) + p[i])
            continue
        nothing = splat_quad(-0.0)  # Adding this compiles to nothing.
        p, tails = load_transposed(z, a, r), (nothing, nothing, nothing, nothing)
        if way == _BY_ONE_SLOT:
            one = array_at(z[np.uint64(b[0])].ctypes.data + 8 * r, 4, np.float64)
            q = splat_quad(one[0]), splat_quad(one[1]), splat_quad(one[2]), splat_quad(one[3])
        else:
            q = load_transposed(z, b, r)
        if way == _TAILED:
            tails = transpose(
                _cross_terms(z, a[0], b[0], s[0], t[0], r),
                _cross_terms(z, a[1], b[1], s[1], t[1], r),
                _cross_terms(z, a[2], b[2], s[2], t[2], r),
                _cross_terms(z, a[3], b[3], s[3], t[3], r),
            )
        _deposit(highs, lows, at[0], p[0], q[0], tails[0], renormalise)
        _deposit(highs, lows, at[1], p[1], q[1], tails[1], renormalise)
        _deposit(highs, lows, at[2], p[2], q[2], tails[2], renormalise)
        _deposit(highs, lows, at[3], p[3], q[3], tails[3], renormalise)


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
    untailed = zero, zero, zero, zero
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
    strip = _AHEAD if is_large and width > 4 else _MOST_ADDITIONS
    for start in range(0, count, strip):
        rows = start, min(start + strip, count)
        for e in range(0, width, 4):
            at, p = sums.ctypes.data + 8 * e, array_at(pairs.ctypes.data + 8 * e, 8, np.uint32)
            places = at, at + 8 * width, (at + 8 * e * exact) * is_large
            a = p[0] + left, p[2] + left, p[4] + left, p[6] + left
            b = np.int64(p[1]), np.int64(p[3]), np.int64(p[5]), np.int64(p[7])
            slots = a, b, _tails(tail_of, a), _tails(tail_of, b)
            if not exact:
                _add_quad(z, slots, starts, rows, places, _ROUNDED, False)
            elif slots[2] != untailed or slots[3] != untailed:
                _add_quad(z, slots, starts, rows, places, _TAILED, renormalise)
            elif not renormalise:
                _add_quad(z, slots, starts, rows, places, _UNTAILED, False)
            elif b[0] == b[1] == b[2] == b[3]:
                _add_quad(z, slots, starts, rows, places, _BY_ONE_SLOT, True)
            else:
                _add_quad(z, slots, starts, rows, places, _UNTAILED, True)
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
