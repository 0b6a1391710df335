"""A table with a cell for every pair of two labels' levels, which needs no hashing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.base import buffers, limits
from gramfit_kernels import grids
from gramfit_kernels.arrays import DDVector, Indices, Integers
from gramfit_kernels.keyed import add_counts
from gramfit_kernels.linear_maps import add_rows

_FEWEST_CELLS = 1 << 16  # A smaller table is quick and small in any form.
_MOST_CELLS = 1 << 29
_CELLS_PER_KEY = 32
_BYTES_PER_KEY = 64  # That a grid may take, unless it is small. A hashed key takes 30 to 50.
_SMALL_BYTES = 64 << 20
_NO_COUNTS = np.empty(0, np.int64)


def may_be_grid(shape: tuple[int, ...], entries: int) -> bool:
    return len(shape) == 2 and entries <= 1 and shape[0] * shape[1] >= _FEWEST_CELLS


def fewest_keys(shape: tuple[int, ...], entries: int, itemsize: int = 1) -> float:
    """How many keys make a grid worth its memory, if its counts have so many bytes."""
    cells = math.prod(shape)
    size = cells * (itemsize + 16 * entries)
    if cells > _MOST_CELLS or size > limits.STATE_BYTES:
        return math.inf
    return max(cells / _CELLS_PER_KEY, size / _BYTES_PER_KEY * (size > _SMALL_BYTES))


def bytes_for(count: int) -> int:
    """Those of the narrowest signed integer that holds it."""
    return np.min_scalar_type(-1 - count).itemsize


class Grid:
    """The label of fewer levels varies fastest. The counts widen as they need to."""

    def __init__(self, shape: tuple[int, ...], entries: int, itemsize: int) -> None:
        """`shape` is the number of each label's levels, and `itemsize` the bytes of a count."""
        self.shape, self.size, self.width = shape, math.prod(shape), min(shape)
        self.order = _order(shape)
        capacity = min(buffers.capacity_for(self.size, itemsize + 16 * entries), _MOST_CELLS)
        self._counts = buffers.growable_zeros(capacity, f"i{itemsize}")
        self._sums = buffers.growable_zeros((capacity, 2, entries))
        self.sums[::256] = 0.0  # A page that is read before it is written costs two faults.

    @property
    def counts(self) -> NDArray[Any]:
        return self._counts[: self.size]

    @property
    def sums(self) -> DDVector:
        return self._sums[: self.size]

    def replace_sums(self, sums: DDVector) -> None:
        self._counts, self._sums = self.counts, sums

    def lengthen(self, shape: tuple[int, ...]) -> bool:
        """Take this shape, if no cell need move and there is room."""
        size = math.prod(shape)
        if (min(shape), _order(shape)) != (self.width, self.order) or size > len(self._counts):
            return False
        self.shape, self.size = shape, size
        return True

    def cells(self, codes: Sequence[Indices]) -> Indices:
        """The numbers of pairs that lie on the grid."""
        slow, fast = codes[self.order]
        cells: Indices = buffers.apply(np.multiply, slow, self.width, dtype=np.int32)
        cells += fast
        return cells

    def find(self, codes: Sequence[Indices]) -> Indices:
        """The number of each pair, or -1 if it lies off the grid."""
        inside = [(own >= 0) & (own < size) for own, size in zip(codes, self.shape, strict=True)]
        return np.where(inside[0] & inside[1], self.cells(codes), -1)

    def pairs(self, cells: Indices) -> list[Indices]:
        slow = cells // self.width
        return [slow, cells - slow * self.width][self.order]

    def occupied(self, start: int, stop: int) -> tuple[list[Indices], Integers, DDVector]:
        """The codes, counts and sums of those of a run of cells whose counts are not 0."""
        length, sums = len(self.counts[start:stop]), self.sums
        listed = [buffers.empty(length, kind) for kind in (np.int32, np.int32, np.int64)]
        count = grids.list_cells(
            self._counts.ctypes.data, self._counts.itemsize, start, self.width, *listed
        )
        rows, columns, counts = (each[:count] for each in listed)
        codes = [rows, columns][self.order]
        if sums.size and count < length:
            return codes, counts, sums.take(self.cells(codes), axis=0)
        return codes, counts, sums[start : start + count]

    def add_counts(self, cells: Indices, counts: Integers, sign: int) -> None:
        total = self._counts
        done = add_counts(cells, counts, sign, total.ctypes.data, total.itemsize, len(total))
        if done < len(cells):
            self._widen_counts(2 * total.itemsize)
            self.add_counts(cells[done:], counts[done:], sign)

    def add(self, cells: Indices, counts: Integers, sums: DDVector, sign: int) -> None:
        self.add_counts(cells, counts, sign)
        if sums.size:
            add_rows(sums, _NO_COUNTS, sign, cells, self._sums, _NO_COUNTS)
            if sign < 0:
                self._sums[cells[self._counts[cells] == 0]] = 0.0

    def add_grid(self, part: Grid, recoded: Sequence[Indices], sign: int) -> None:
        """Add a grid of the same `order`. `recoded` is as in `Table.merge`."""
        self._widen_counts(bytes_for(int(self.counts.max()) + int(part.counts.max())))
        counts = part.counts.astype(self._counts.dtype, copy=False)
        recoded = recoded or [np.arange(size, dtype=np.int32) for size in part.shape]
        places = [ours[:size] for ours, size in zip(recoded, part.shape, strict=True)]
        rows, columns = places[self.order]
        grids.add_grid(
            counts.ctypes.data, counts.itemsize, part.sums, rows, columns, sign,
            self._counts.ctypes.data, self.width, self._sums,
        )  # fmt: skip
        if sign < 0:
            self.sums[self.counts == 0] = 0.0

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_counts": self.counts, "_sums": self.sums}

    def _widen_counts(self, itemsize: int) -> None:
        if itemsize > self._counts.itemsize:
            narrow = self.counts
            self._counts = buffers.growable_zeros(len(self._counts), f"i{itemsize}")
            self.counts[:] = narrow


def _order(shape: tuple[int, ...]) -> slice:
    """Puts the label of more levels first, and back again."""
    return slice(None, None, 1 if shape[0] >= shape[1] else -1)
