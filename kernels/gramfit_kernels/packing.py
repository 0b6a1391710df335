"""Packing a block of rows: converting, centring and forming every summed column, in cache.

The block `z` has four planes of `slots` rows each, STRIDE wide: the columns, their tails (the low
words of double-double), and both times the weight. Slot 0 is the constant, and the last
slot of each plane stays zero. `tail_of` names each slot's tail, or the zero slot if it has none.

For the exact kernel the columns carry tails. For the fast one they carry none, and are multiplied
by a `factor` that differs from block to block, so that repeated values do not round alike.
"""

from typing import NamedTuple

import numpy as np

from gramfit_kernels import columns
from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.column_stats import HIGHEST, LOG_MAX_ROWS, LOG_MAX_SUM, LOWEST
from gramfit_kernels.compiling import inlined, step
from gramfit_kernels.double_double import add, multiply, two_product, two_sum
from gramfit_kernels.vectors import (
    LANES,
    Vector,
    array_at,
    fma,
    if_less,
    in_order,
    lane,
    least_lane,
    load,
    magnitude,
    negate,
    splat,
    store,
    totals,
)
from gramfit_kernels.waves import fill_waves, to_phase

BLOCK = 64 * LANES  # So that a lane adds 64 products before it is flushed to double-double.
STRIDE = BLOCK + 8  # The padding keeps columns out of each other's cache sets.
SQUARES = BLOCK  # Where, in that padding, a product with a tail leaves its sum of squares.
UNROLL = 4 * LANES
GROUP = 16  # Terms of a guess that are added up in float64.
# An optional last field of `inputs`: 0, or the address of an offset to subtract from each used row.
OFFSETS = columns.FIELDS


class Packing(NamedTuple):
    """How a model's other slots are made from its inputs."""

    frequencies: Floats  # (slots, 2): of each phase.
    waves: Integers  # The steps of `fill_waves`.
    products: Integers  # Each row is a slot, and the two earlier slots that multiply to it.
    weight: int  # Its slot, or -1.


PACKING = "Packing(f8[2],i8[2],i8[2],i8)"


@inlined
def padded(count: int) -> int:
    return (count + UNROLL - 1) & -UNROLL


@inlined
def _total(vector: Vector) -> float:
    return float(lane(totals(vector, vector, vector, vector), 0))


@inlined
def lesser(a: Vector, b: Vector) -> Vector:
    return if_less(a, b, a, b)


@inlined
def greater(a: Vector, b: Vector) -> Vector:
    return if_less(b, a, a, b)


@inlined
def record_range(stats: Floats, slot: int, rows: int, bottom: float, top: float) -> None:
    stats[LOWEST, slot] = min(stats[LOWEST, slot], bottom)
    stats[HIGHEST, slot] = max(stats[HIGHEST, slot], top)
    if bottom != 0.0 or top != 0.0:
        exponent = np.float64(max(-bottom, top)).view(np.int64) >> 52
        stats[LOG_MAX_SUM, slot] += rows * (exponent - 1022.5)
        stats[LOG_MAX_ROWS, slot] += rows


@step
def _centre(
    source: Floats,
    row: int,
    z: Floats,
    slot: int,
    rows: int,
    tailed: bool,
    keep_tail: bool,
    centre: float,
    epoch: float,
    factor: float,
    stats: Floats,
) -> bool:
    """z[slot] = (source[row] + the slot's tail, if `tailed`) − centre; True if a tail remains.

    A factor of 0 asks for the difference in two words, and `keep_tail` for it times a factor.
    The range in `stats` is of the source plus `epoch`, which was taken from it already.
    """
    tail = slot + len(z) // 4
    lowest, highest, tail_norm = splat(np.inf), splat(-np.inf), splat(0.0)
    shift, shift_low = two_product(-centre, factor if factor else 1.0)
    plain = not (tailed or keep_tail) and shift_low == 0.0 and (factor != 0.0 or centre == 0.0)
    scale = splat(factor if factor else 1.0)
    if plain:
        for r in range(0, rows, 2 * LANES):
            a, b = load(source, row, r), load(source, row, r + LANES)
            lowest, highest = lesser(lesser(a, b), lowest), greater(greater(a, b), highest)
            store(z, slot, r, fma(a, scale, splat(shift)))
            store(z, slot, r + LANES, fma(b, scale, splat(shift)))
    else:
        for r in range(0, rows, LANES):
            a = load(source, row, r)
            lowest, highest = lesser(a, lowest), greater(a, highest)
            high, low = two_sum(a, splat(-centre))
            if tailed:
                high, low = two_sum(high, low + load(z, tail, r))
            tail_norm = tail_norm + magnitude(low)
            if factor:
                rounded = fma(high, scale, low * scale)
                high, low = rounded, fma(low, scale, fma(high, scale, negate(rounded)))
            store(z, slot, r, high)
            store(z, tail, r, low)
    record_range(stats, slot, rows, epoch + least_lane(lowest), epoch - least_lane(negate(highest)))
    return not plain and not factor and least_lane(negate(tail_norm)) != 0.0


@step
def _multiply_out(
    z: Floats, rows: int, products: Integers, tail_of: Integers, factor: float
) -> None:
    tails = len(z) // 4
    for n in range(len(products)):
        slot, a, b = products[n, 0], products[n, 1], products[n, 2]
        if factor:
            unscale = splat(1.0 / factor)
            for r in range(0, rows, LANES):
                store(z, slot, r, load(z, a, r) * load(z, b, r) * unscale)
            continue
        a_tail, b_tail, tail_of[slot] = tail_of[a], tail_of[b], slot + tails
        squares = other_squares = splat(0.0)
        for r in range(0, rows, LANES):
            high, low = multiply(
                load(z, a, r), load(z, a_tail, r), load(z, b, r), load(z, b_tail, r)
            )
            store(z, slot, r, high)
            store(z, slot + tails, r, low)
            squares, other_squares = other_squares, fma(high, high, squares)
        z[slot, SQUARES] = _total(squares + other_squares)


@step
def pack(
    inputs: Integers,
    size: int,
    rows: Indices,
    start: int,
    count: int,
    centres: Floats,
    packing: Packing,
    factor: float,
    with_tail: int,
    z: Floats,
    tail_of: Integers,
    stats: Floats,
) -> None:
    """Fill the first two planes from `count` used rows, and with zeros up to `padded(count)`.

    `centres` is by slot, and holds a phase's origin. A factor of 0 asks for tails, which the input
    in slot `with_tail` gets in any case. The inputs' ranges are added to `stats`.
    """
    tails, width = len(z) // 4, padded(count)
    for slot in range(tails):
        tail_of[slot] = tails - 1
    for r in range(0, width, LANES):
        store(z, 0, r, splat(factor if factor else 1.0))
    for c in range(len(inputs)):
        column = inputs[c]
        slot, role = column[columns.SLOT], column[columns.ROLE]
        scale = factor if role < columns.PHASE else 0.0
        offsets = column[OFFSETS] if len(column) > OFFSETS else 0
        storage, epoch = column[columns.STORAGE], 0.0
        in_place = storage == columns.BY_USED_ROW or (storage == columns.FLOAT64 and not len(rows))
        if in_place and count == width and not offsets:
            address = column[columns.ADDRESS] + 8 * start
            source, row, tailed = array_at(address, (1, count), np.float64), 0, False
        else:
            source, row, high, low = z, slot, z[slot], z[slot + tails]
            epoch = centres[slot] if column[columns.TICKS] > 1 else 0.0
            tailed = columns.convert(column, size, rows, start, count, epoch, high, low)
            if offsets:
                own = array_at(offsets + 8 * start, count, np.float64)
                for r in range(count):
                    high[r], low[r] = add(high[r], low[r] if tailed else 0.0, -own[r], 0.0)
                tailed = True
            for r in range(count, width):  # Repeating a row leaves the extents true.
                high[r], low[r] = high[0], low[0]
        keep_tail, centre = slot == with_tail, centres[slot] - epoch
        if _centre(source, row, z, slot, width, tailed, keep_tail, centre, epoch, scale, stats):
            tail_of[slot] = slot + tails
        elif role == columns.PHASE:
            for r in range(0, width, LANES):
                store(z, slot + tails, r, splat(0.0))
        if role == columns.PHASE:
            to_phase(z, slot, slot + tails, width, packing.frequencies[slot])
            tail_of[slot] = slot + tails
    fill_waves(z, width, packing.waves, tails, not factor, factor if factor else 1.0)
    _multiply_out(z, width, packing.products, tail_of, factor)
    for slot in range(tails if count < width else 0):
        for r in range(count, width):
            z[slot, r] = z[slot + tails, r] = 0.0


@step
def subtract_guess(z: Floats, rows: int, terms: Integers, guess: Floats, response: int) -> None:
    """z[response] −= Σ guess[j]·z[j] over `terms`, with little error beyond the terms' own.

    With more than GROUP terms, the response must have been packed with its tail.
    """
    tail, in_groups = response + len(z) // 4, len(terms) > GROUP
    if in_groups and terms[0] == 0:  # The constant's term is the largest, and is taken exactly.
        for r in range(0, rows, LANES):
            constant, constant_low = two_product(splat(-guess[0]), load(z, 0, r))
            high, low = two_sum(load(z, response, r), constant)
            store(z, response, r, high)
            store(z, tail, r, (low + constant_low) + load(z, tail, r))
        terms = terms[1:]
    for first in range(0, len(terms), GROUP):
        for r in range(0, rows, UNROLL):
            a = b = c = d = splat(0.0)
            for j in terms[first : first + GROUP]:
                in_order()
                weight = splat(-guess[np.uint64(j)])
                a = fma(weight, load(z, j, r), a)
                b = fma(weight, load(z, j, r + LANES), b)
                c = fma(weight, load(z, j, r + 2 * LANES), c)
                d = fma(weight, load(z, j, r + 3 * LANES), d)
            for i, part in enumerate((a, b, c, d)):
                at = r + i * LANES
                if not in_groups:
                    store(z, response, at, load(z, response, at) + part)
                    continue
                high, low = two_sum(load(z, response, at), part)
                low = low + load(z, tail, at)
                store(z, tail, at, low)
                store(z, response, at, high + low if first + GROUP >= len(terms) else high)


@step
def weigh(z: Floats, rows: int, count: int, weight: int, tail_of: Integers, exact: bool) -> None:
    """Fill the last two planes with the first `count` slots times the weight."""
    tails = len(z) // 4
    balance = weight + tails
    if exact:
        # Move a power of two near √w to the other operand: the exact kernel's error scales with
        # the product of the operands' norms.
        bits = array_at(z[weight].ctypes.data, rows, np.int64)
        powers = array_at(z[balance].ctypes.data, rows, np.int64)
        for r in range(rows):  # Halving the exponent field is far quicker than a square root.
            powers[r] = (((bits[r] >> 52) & 0x7FF) + 1023) >> 1 << 52
        for r in range(0, rows, LANES):
            store(z, weight, r, load(z, weight, r) / load(z, balance, r))
    for slot in range(count):
        weighted, tail = slot + 2 * tails, tail_of[slot]
        tail_of[weighted] = weighted + tails if exact else tails - 1
        for r in range(0, rows, LANES):
            value, w = load(z, slot, r), load(z, weight, r)
            high, low = two_product(value, w)
            store(z, weighted, r, high)
            if exact:
                store(z, weighted + tails, r, fma(load(z, tail, r), w, low))
                store(z, slot, r, value * load(z, balance, r))
                store(z, tail, r, load(z, tail, r) * load(z, balance, r))


@step
def dot(z: Floats, a: int, b: int, rows: int) -> float:
    s = t = u = v = splat(0.0)
    for r in range(0, rows, UNROLL):
        s = fma(load(z, a, r), load(z, b, r), s)
        t = fma(load(z, a, r + LANES), load(z, b, r + LANES), t)
        u = fma(load(z, a, r + 2 * LANES), load(z, b, r + 2 * LANES), u)
        v = fma(load(z, a, r + 3 * LANES), load(z, b, r + 3 * LANES), v)
    return _total((s + t) + (u + v))
