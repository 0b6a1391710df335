"""Copying the columns out of a matrix that is stored row by row."""

import numpy as np

from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import kernel
from gramfit_kernels.vectors import array_at, load_quad, prefetch, store, transpose

_TILE = 16  # Rows: two cache lines of each column.
_AHEAD = 4096  # Bytes.


@kernel("i8 i8 i8 f8[2]!")
def copy_columns(address: int, stride: int, rows: int, out: Floats) -> None:
    """out[c, r] = the 8 bytes at address + 8·(r·stride + c), for r < rows. No bit changes.

    The caller guarantees that `out` has from 4 to `stride` rows, each at least `rows` long.
    """
    matrix, width = array_at(address, (rows, stride), np.float64), len(out)
    tiled = rows - rows % _TILE
    for top in range(0, tiled, _TILE):
        ahead = address + 8 * (top + _TILE) * stride + _AHEAD
        for left in range(0, width, 4):
            c = min(left, width - 4)  # The last four may overlap those before.
            for r in range(top, top + _TILE, 4):
                prefetch(ahead)  # As much of the next tile as is copied of this one.
                prefetch(ahead + 64)
                ahead += 128
                first, second, third, fourth = transpose(
                    load_quad(matrix, r, c),
                    load_quad(matrix, r + 1, c),
                    load_quad(matrix, r + 2, c),
                    load_quad(matrix, r + 3, c),
                )
                store(out, c, r, first)
                store(out, c + 1, r, second)
                store(out, c + 2, r, third)
                store(out, c + 3, r, fourth)
    for r in range(tiled, rows):
        for c in range(width):
            out[c, r] = matrix[r, c]
