"""Products with Mᵀ·W·M, the part of a Schur complement that eliminating a fixed effect subtracts.

M is a sparse matrix, as `linear_maps` describes, and W is diagonal. The product is never formed.
Vectors come BLOCK at a time, as the columns of an array, so that one entry of each fills a cache
line. In double-double that array is (n, 2·BLOCK): the high words, then the low ones.
"""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import add, add_product, multiply
from gramfit_kernels.vectors import LANES, Vector, fma, load, prefetch, splat, store

BLOCK = 8
_AHEAD = 12  # Entries.


@inlined
def _prefetch_row(array: Floats, indices: Indices, p: int) -> None:
    start = array.ctypes.data + 8 * array.shape[1] * indices[min(p + _AHEAD, len(indices) - 1)]
    for offset in range(0, 8 * array.shape[1], 64):
        prefetch(start + offset)


@kernel("i4[1] i4[1] f8[1] f8[2] f8[2]!")
def multiply_block(
    starts: Indices, indices: Indices, values: Floats, x: Floats, out: Floats
) -> None:
    """out = M·x, in float64."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            total = splat(0.0)
            for p in range(starts[row], starts[row + 1]):
                _prefetch_row(x, indices, p)
                total = fma(splat(values[p]), load(x, indices[p], j), total)
            store(out, row, j, total)


@kernel("i4[1] i4[1] f8[1] f8[2] f8[2]!")
def subtract_product(
    starts: Indices, indices: Indices, values: Floats, x: Floats, out: Floats
) -> None:
    """out −= Mᵀ·M·x, in float64."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            total = splat(0.0)
            for p in range(starts[row], starts[row + 1]):
                _prefetch_row(x, indices, p)
                _prefetch_row(out, indices, p)
                total = fma(splat(-values[p]), load(x, indices[p], j), total)
            for p in range(starts[row], starts[row + 1]):
                store(out, indices[p], j, fma(splat(values[p]), total, load(out, indices[p], j)))


@inlined
def _scatter(
    indices: Indices, values: Floats, start: int, stop: int, high: Vector, low: Vector, j: int,
    out: Floats,
) -> None:  # fmt: skip
    """Lanes from j on of each listed row of `out` gain its entry times (high + low)."""
    for p in range(start, stop):
        _prefetch_row(out, indices, p)
        i = indices[p]
        own, own_low = add_product(
            load(out, i, j), load(out, i, BLOCK + j),
            splat(values[0, p]), splat(values[1, p]), high, low,
        )  # fmt: skip
        store(out, i, j, own)
        store(out, i, BLOCK + j, own_low)


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2] f8[2]!")
def add_exact_product(
    starts: Indices, indices: Indices, values: Floats, weights: Floats, x: Floats, out: Floats
) -> None:
    """out += Mᵀ·W·M·x, in double-double. `weights` is (2, rows)."""
    for row in range(len(starts) - 1):
        for j in range(0, BLOCK, LANES):
            high = low = splat(0.0)
            for p in range(starts[row], starts[row + 1]):
                _prefetch_row(x, indices, p)
                high, low = add_product(
                    high, low, splat(values[0, p]), splat(values[1, p]),
                    load(x, indices[p], j), load(x, indices[p], BLOCK + j),
                )  # fmt: skip
            high, low = multiply(high, low, splat(weights[0, row]), splat(weights[1, row]))
            _scatter(indices, values, starts[row], starts[row + 1], high, low, j, out)


@kernel("i4[1] i4[1] f8[2] f8[2] i4[1] i4[1] f8[2] i8 f8[2]! f8[2]!")
def subtract_cross_product(
    starts: Indices,
    indices: Indices,
    values: Floats,
    weights: Floats,
    b_starts: Indices,
    b_indices: Indices,
    b_values: Floats,
    first: int,
    dense: Floats,
    out: Floats,
) -> None:
    """out −= Mᵀ·W·B, in double-double, for the BLOCK columns of a sparse B from `first` on.

    `dense` (2, BLOCK) is scratch.
    """
    for row in range(len(starts) - 1):
        dense[:] = 0.0
        for p in range(b_starts[row], b_starts[row + 1]):
            at = b_indices[p] - first
            if 0 <= at < BLOCK:
                dense[0, at], dense[1, at] = add(
                    dense[0, at], dense[1, at], b_values[0, p], b_values[1, p]
                )
        for j in range(0, BLOCK, LANES):
            high, low = multiply(
                load(dense, 0, j), load(dense, 1, j),
                splat(-weights[0, row]), splat(-weights[1, row]),
            )  # fmt: skip
            _scatter(indices, values, starts[row], starts[row + 1], high, low, j, out)


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2]!")
def subtract_diagonal(
    starts: Indices, indices: Indices, values: Floats, weights: Floats, out: Floats
) -> None:
    """out (2, columns) −= the diagonal of Mᵀ·W·M. No index may repeat within a row."""
    for row in range(len(starts) - 1):
        for p in range(starts[row], starts[row + 1]):
            i = np.uint32(indices[p])
            high, low = multiply(values[0, p], values[1, p], -weights[0, row], -weights[1, row])
            out[0, i], out[1, i] = add_product(
                out[0, i], out[1, i], high, low, values[0, p], values[1, p]
            )
