"""Tables that have a cell for every pair of two labels' levels, stored row by row.

A grid's counts are signed integers of `itemsize` bytes at an address.
"""

import numpy as np

from gramfit_kernels.arrays import DDVector, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import add
from gramfit_kernels.vectors import array_at, prefetch

_AHEAD = 32  # Rows.
_PREFETCHED_BYTES = 512  # Of a row. The processor follows longer ones by itself.


@step
def _list_cells(
    cells: Integers, start: int, width: int, rows: Indices, columns: Indices, counts: Integers
) -> int:
    found, row, column = np.uint64(0), start // width, start % width
    for cell in cells[start:]:
        rows[found], columns[found], counts[found] = row, column, cell
        found += np.uint64(cell != 0)
        column += 1
        if column == width:
            row, column = row + 1, 0
    return int(np.int64(found))


@kernel("i8 i8 i8 i8 i4[1]! i4[1]! i8[1]!")
def list_cells(
    address: int,
    itemsize: int,
    start: int,
    width: int,
    rows: Indices,
    columns: Indices,
    counts: Integers,
) -> int:
    """List those of len(counts) cells from `start` on that are not 0, and return how many."""
    stop = start + len(counts)
    if itemsize == 1:
        return _list_cells(array_at(address, stop, np.int8), start, width, rows, columns, counts)
    if itemsize == 2:
        return _list_cells(array_at(address, stop, np.int16), start, width, rows, columns, counts)
    if itemsize == 4:
        return _list_cells(array_at(address, stop, np.int32), start, width, rows, columns, counts)
    return _list_cells(array_at(address, stop, np.int64), start, width, rows, columns, counts)


@inlined
def _prefetch_row(address: int, stride: int, rows: Indices, i: int) -> None:
    start = address + stride * rows[min(i + _AHEAD, len(rows) - 1)]
    for offset in range(0, min(stride, _PREFETCHED_BYTES) + 63, 64):
        prefetch(start + offset)


@step
def _add_cells(
    part: int, rows: Indices, columns: Indices, sign: int, total: Integers, kind: type
) -> None:
    cells = array_at(part, (len(rows), len(columns)), kind)
    for i in range(len(rows)):
        _prefetch_row(total.ctypes.data, total.strides[0], rows, i)
        row, added = total[np.uint32(rows[i])], cells[i]
        for j in range(len(columns)):
            row[np.uint32(columns[j])] += sign * added[j]


@kernel("i8 i8 f8[3] i4[1] i4[1] i8 i8 i8 f8[3]!")
def add_grid(
    part: int,
    itemsize: int,
    sums: DDVector,
    rows: Indices,
    columns: Indices,
    sign: int,
    total: int,
    width: int,
    total_sums: DDVector,
) -> None:
    """total[rows[i], columns[j]] += sign·part[i, j], for counts and for sums (cells, 2, entries).

    No count may overflow.
    """
    shape = len(total_sums) // width, width
    if itemsize == 1:
        _add_cells(part, rows, columns, sign, array_at(total, shape, np.int8), np.int8)
    elif itemsize == 2:
        _add_cells(part, rows, columns, sign, array_at(total, shape, np.int16), np.int16)
    elif itemsize == 4:
        _add_cells(part, rows, columns, sign, array_at(total, shape, np.int32), np.int32)
    else:
        _add_cells(part, rows, columns, sign, array_at(total, shape, np.int64), np.int64)
    for e in range(sums.shape[2]):
        for i in range(len(rows)):
            _prefetch_row(total_sums.ctypes.data, total_sums.strides[0] * width, rows, i)
            for j in range(len(columns)):
                at, cell = np.uint64(rows[i] * width + columns[j]), np.uint64(i * len(columns) + j)
                total_sums[at, 0, e], total_sums[at, 1, e] = add(
                    total_sums[at, 0, e], total_sums[at, 1, e],
                    sign * sums[cell, 0, e], sign * sums[cell, 1, e],
                )  # fmt: skip
