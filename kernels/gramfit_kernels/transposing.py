"""Copying the columns out of a matrix that is stored row by row."""

import numpy as np

from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import kernel, step
from gramfit_kernels.vectors import array_at, load_quad, prefetch, store, transpose

_TILE = 16  # Rows: two cache lines of each column.
_AHEAD = 4096  # Bytes.


@step
def copy_four_columns(matrix: Floats, c: int, out: Floats, to: int, at: int) -> None:
    """out[to + j, at + r] = matrix[r, c + j], for j < 4 and every row r. No bit changes."""
    whole = len(matrix) & -4
    for r in range(0, whole, 4):
        first, second, third, fourth = transpose(
            load_quad(matrix, r, c),
            load_quad(matrix, r + 1, c),
            load_quad(matrix, r + 2, c),
            load_quad(matrix, r + 3, c),
        )
        store(out, to, at + r, first)
        store(out, to + 1, at + r, second)
        store(out, to + 2, at + r, third)
        store(out, to + 3, at + r, fourth)
    for r in range(whole, len(matrix)):
        for j in range(4):
            out[to + j, at + r] = matrix[r, c + j]


@kernel("i8 i8 i8 f8[2]!")
def copy_columns(address: int, stride: int, rows: int, out: Floats) -> None:
    """out[c, r] = the 8 bytes at address + 8·(r·stride + c), for r < rows. No bit changes.

    The caller guarantees that `out` has from 4 to `stride` rows, each at least `rows` long.
    """
    for top in range(0, rows, _TILE):
        tile = array_at(address + 8 * top * stride, (min(_TILE, rows - top), stride), np.float64)
        ahead = address + 8 * (top + _TILE) * stride + _AHEAD
        for left in range(0, len(out), 4):
            for line in range(_TILE // 2):  # As much of the next tile as is copied of this one.
                prefetch(ahead + 8 * _TILE * left + 64 * line)
            c = min(left, len(out) - 4)  # The last four may overlap those before.
            copy_four_columns(tile, c, out, c, top)
