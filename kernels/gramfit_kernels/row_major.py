"""Packing the columns of a C-ordered matrix for the fast kernel, as they are transposed.

`pack` can read them too, but a value at a time.
"""

import numpy as np

from gramfit_kernels.arrays import Floats, Integers
from gramfit_kernels.columns import ADDRESS, PHASE, ROLE, SLOT, STEP, STORAGE, STRIDED, WIDTHS
from gramfit_kernels.compiling import inlined, step
from gramfit_kernels.double_double import two_product
from gramfit_kernels.packing import BLOCK, OFFSETS, greater, lesser, padded, record_range
from gramfit_kernels.vectors import (
    array_at,
    fma,
    lane,
    load_quad,
    negate,
    prefetch,
    splat_quad,
    store,
    transpose,
)

_FEW_INPUTS = 20  # So few have too few tiles to fetch the next block, and packing helps.


@inlined
def part_to_fetch(column: Integers, row: int) -> int:
    """Where the input's part of a block starts. A matrix's columns take a run of its rows each."""
    address, gap = column[ADDRESS], column[STEP]
    if column[STORAGE] != STRIDED:
        return int(address + row * WIDTHS[column[STORAGE]])
    return int(address + 8 * (row * gap + (address >> 3) % gap * BLOCK))


@step
def _neighbours(inputs: Integers, c: int, centres: Floats, factor: float, with_tail: int) -> int:
    """How many inputs from the cth lie side by side, in a matrix and in slots, and need no tail."""
    address, gap, first = inputs[c, ADDRESS], inputs[c, STEP], inputs[c, SLOT]
    for j in range(len(inputs) - c):
        other, slot = inputs[np.uint64(c + j)], first + j
        is_next = other[ADDRESS] == address + 8 * j and other[SLOT] == slot != with_tail
        if not (is_next and other[STORAGE] == STRIDED and other[STEP] == gap > j):
            return j
        if other[ROLE] >= PHASE or two_product(centres[slot], factor)[1] != 0.0:
            return j
    return len(inputs) - c


@step
def _centre_four(
    matrix: Floats,
    z: Floats,
    slot: int,
    old: int,
    centres: Floats,
    factor: float,
    stats: Floats,
    ahead: int,
) -> None:
    """Centre and scale a matrix's first four columns. `stats` has the first `old` already."""
    lowest, highest, scale = splat_quad(np.inf), splat_quad(-np.inf), splat_quad(factor)
    by_slot = array_at(centres.ctypes.data, (1, len(centres)), np.float64)
    shift = negate(load_quad(by_slot, 0, slot)) * scale
    for r in range(0, len(matrix), 4):
        prefetch(ahead + 8 * r)
        a, b = load_quad(matrix, r, 0), load_quad(matrix, r + 1, 0)
        c, d = load_quad(matrix, r + 2, 0), load_quad(matrix, r + 3, 0)
        lowest = lesser(lesser(lesser(a, b), lesser(c, d)), lowest)
        highest = greater(greater(greater(a, b), greater(c, d)), highest)
        a, b, c, d = transpose(
            fma(a, scale, shift), fma(b, scale, shift), fma(c, scale, shift), fma(d, scale, shift)
        )
        store(z, slot, r, a)
        store(z, slot + 1, r, b)
        store(z, slot + 2, r, c)
        store(z, slot + 3, r, d)
    for j in range(old, 4):
        record_range(stats, slot + j, len(matrix), lane(lowest, j), lane(highest, j))


@step
def pack_matrix(
    inputs: Integers,
    start: int,
    count: int,
    centres: Floats,
    factor: float,
    with_tail: int,
    z: Floats,
    stats: Floats,
) -> tuple[int, int]:
    """Pack a matrix's columns, if four or more begin or end the inputs. Returns the others' range.

    The arguments are `pack`'s, for rows that are all used.
    """
    c = run = 0
    while c < len(inputs):
        is_strided = inputs[np.uint64(c), STORAGE] == STRIDED
        run = _neighbours(inputs, c, centres, factor, with_tail) if is_strided else 0
        if run >= 4 and (c == 0 or c + run == len(inputs)):
            break
        c += max(run, 1)
    if c == len(inputs) or count < padded(count) or inputs.shape[1] > OFFSETS:
        return 0, len(inputs)
    for at in range(0, run, 4):
        column = inputs[c + min(at, run - 4)]  # The last four may overlap those before.
        address = column[ADDRESS] + 8 * column[STEP] * start
        ahead = part_to_fetch(column, start + BLOCK) if len(inputs) <= _FEW_INPUTS else address
        matrix, old = array_at(address, (count, column[STEP]), np.float64), max(0, at + 4 - run)
        _centre_four(matrix, z, column[SLOT], old, centres, factor, stats, ahead)
    return (0, c) if c else (run, len(inputs))
