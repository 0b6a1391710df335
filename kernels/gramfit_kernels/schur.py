"""Products with Mᵀ·W·M, the part of a Schur complement that eliminating a fixed effect subtracts.

M is a sparse matrix, as `linear_maps` describes, and W is diagonal. The product is never formed.
Vectors come BLOCK at a time, as the columns of an array, so that one entry of each fills a cache
line. In double-double that array is (n, 2·BLOCK): the high words, then the low ones.
"""

import math

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import Pair, add, add_product, multiply
from gramfit_kernels.linear_maps import row_entries
from gramfit_kernels.vectors import LANES, Vector, fma, load, negate, prefetch, splat, store

BLOCK = 8
_AHEAD = 12  # Entries.


@inlined
def _prefetch_row(array: Floats, lines: int, indices: Indices, p: int) -> None:
    """That of a later entry, in an array whose rows are so many cache lines."""
    later = indices[min(np.uint64(p + _AHEAD), np.uint64(len(indices) - 1))]
    for line in range(lines):
        prefetch(array.ctypes.data + 64 * (lines * later + line))


@inlined
def _row_product(indices: Indices, values: Floats, entries: range, j: int, x: Floats) -> Vector:
    """Lanes from j on of the sum of each listed row of x times its entry."""
    total = splat(0.0)
    for p in entries:
        _prefetch_row(x, 1, indices, p)
        total = fma(splat(values[p]), load(x, indices[p], j), total)
    return total


@kernel("i4[1] i4[1] f8[1] f8[2] f8[2]!")
def multiply_block(
    starts: Indices, indices: Indices, values: Floats, x: Floats, out: Floats
) -> None:
    """out = M·x, in float64."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            store(out, row, j, _row_product(indices, values, row_entries(starts, row), j, x))


@kernel("i4[1] i4[1] f8[1] f8[2] f8[2]!")
def subtract_product(
    starts: Indices, indices: Indices, values: Floats, x: Floats, out: Floats
) -> None:
    """out −= Mᵀ·M·x, in float64."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            total = negate(_row_product(indices, values, row_entries(starts, row), j, x))
            for p in row_entries(starts, row):
                _prefetch_row(out, 1, indices, p)
                store(out, indices[p], j, fma(splat(values[p]), total, load(out, indices[p], j)))


@inlined
def _scatter(
    indices: Indices, values: Floats, entries: range, high: Vector, low: Vector, j: int, out: Floats
) -> None:
    """Lanes from j on of each listed row of `out` gain its entry times (high + low)."""
    for p in entries:
        _prefetch_row(out, 2, indices, p)
        i = indices[p]
        own, own_low = add_product(
            load(out, i, j), load(out, i, BLOCK + j),
            splat(values[0, p]), splat(values[1, p]), high, low,
        )  # fmt: skip
        store(out, i, j, own)
        store(out, i, BLOCK + j, own_low)


@inlined
def _gather(indices: Indices, values: Floats, entries: range, j: int, x: Floats) -> Pair:
    """As `_row_product`, in double-double."""
    high = low = splat(0.0)
    for p in entries:
        _prefetch_row(x, 2, indices, p)
        high, low = add_product(
            high, low, splat(values[0, p]), splat(values[1, p]),
            load(x, indices[p], j), load(x, indices[p], BLOCK + j),
        )  # fmt: skip
    return high, low


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2]!")
def subtract_exact(
    starts: Indices, indices: Indices, values: Floats, x: Floats, out: Floats
) -> None:
    """out −= M·x, in double-double."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            high, low = _gather(indices, values, row_entries(starts, row), j, x)
            high, low = add(load(out, row, j), load(out, row, BLOCK + j), negate(high), negate(low))
            store(out, row, j, high)
            store(out, row, BLOCK + j, low)


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2] f8[2]!")
def add_exact_product(
    starts: Indices, indices: Indices, values: Floats, weights: Floats, x: Floats, out: Floats
) -> None:
    """out += Mᵀ·W·M·x, in double-double. `weights` is (2, rows)."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            high, low = _gather(indices, values, row_entries(starts, row), j, x)
            high, low = multiply(high, low, splat(weights[0, row]), splat(weights[1, row]))
            _scatter(indices, values, row_entries(starts, row), high, low, j, out)


@kernel("i4[1] i4[1] f8[2] f8 i4[1] i4[1] f8[2] f8[2]! f8[3]!")
def add_cross_product(
    starts: Indices,
    indices: Indices,
    values: Floats,
    sign: float,
    b_starts: Indices,
    b_indices: Indices,
    b_values: Floats,
    dense: Floats,
    out: Floats,
) -> None:
    """out += sign·Mᵀ·B, in double-double, for a sparse B. `out` has a block for each BLOCK columns.

    `dense` (2, blocks·BLOCK) is zeroed scratch.
    """
    for row in range(len(starts) - 1):
        for p in row_entries(b_starts, row):
            i = np.uint32(b_indices[p])
            dense[0, i], dense[1, i] = add(
                dense[0, i], dense[1, i], sign * b_values[0, p], sign * b_values[1, p]
            )
        for at in range(0, dense.shape[1], LANES):
            high, low, block = load(dense, 0, at), load(dense, 1, at), out[at // BLOCK]
            _scatter(indices, values, row_entries(starts, row), high, low, at % BLOCK, block)
            store(dense, 0, at, splat(0.0))
            store(dense, 1, at, splat(0.0))


@kernel("f8[2] f8[2] f8[2]!")
def add_inner_products(a: Floats, b: Floats, out: Floats) -> None:
    """out += aᵀ·b, for blocks in double-double. `out` is a block of BLOCK rows."""
    for row in range(len(a)):
        for j in range(0, BLOCK, LANES):
            for i in range(BLOCK):
                high, low = add_product(
                    load(out, i, j), load(out, i, BLOCK + j), splat(a[row, i]),
                    splat(a[row, BLOCK + i]), load(b, row, j), load(b, row, BLOCK + j),
                )  # fmt: skip
                store(out, i, j, high)
                store(out, i, BLOCK + j, low)


@kernel("i4[1] i4[1] f8[1] i8[1] f8[1] f8[1] i4[1]! i4[1]! f8[1]! f8[1]!")
def take_scaled(
    starts: Indices,
    indices: Indices,
    values: Floats,
    rows: Integers,
    weights: Floats,
    scales: Floats,
    out_starts: Indices,
    out_indices: Indices,
    out_values: Floats,
    squares: Floats,
) -> None:
    """out = these rows of √W·M·diag(scales), in float64. `squares` gains its columns' own."""
    at = out_starts[0] = np.uint64(0)
    for number in range(len(rows)):
        row = rows[number]
        root = math.sqrt(weights[row])
        for p in row_entries(starts, row):
            i = np.uint32(indices[p])
            out_indices[at], out_values[at] = i, values[p] * (root * scales[i])
            squares[i] += out_values[at] ** 2
            at += np.uint64(1)
        out_starts[number + 1] = at


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2]!")
def subtract_diagonal(
    starts: Indices, indices: Indices, values: Floats, weights: Floats, out: Floats
) -> None:
    """out (2, columns) −= the diagonal of Mᵀ·W·M. No index may repeat within a row."""
    for row in range(len(starts) - 1):
        for p in row_entries(starts, row):
            i = np.uint32(indices[p])
            high, low = multiply(values[0, p], values[1, p], -weights[0, row], -weights[1, row])
            out[0, i], out[1, i] = add_product(
                out[0, i], out[1, i], high, low, values[0, p], values[1, p]
            )
