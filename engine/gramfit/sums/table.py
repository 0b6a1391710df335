"""Double-double sums and exact counts, one row for each key seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import buffers, limits
from gramfit.base.buffers import growable_zeros
from gramfit.errors import LimitError
from gramfit.sums.key_index import GridIndex, TupleIndex
from gramfit_kernels import grids
from gramfit_kernels.arrays import DDVector, Indices, Integers
from gramfit_kernels.keyed import ONES, add_counts
from gramfit_kernels.linear_maps import add_dense, add_rows

_ONLY_ROW = np.zeros(1, np.int32)
_FEWEST_CELLS = 1 << 16  # A smaller table is quick and small in any form.
_MOST_CELLS = 1 << 29
_CELLS_PER_KEY = 32
_BYTES_PER_KEY = 64  # That a grid may take, unless it is small. A hashed key takes 30 to 50.
_SMALL_BYTES = 64 << 20
_LONG_STEP_BYTES = 256 << 20
_RUN = 1 << 18  # Rows to move at a time, so that their codes stay in cache.


class Table:
    """A key is one level code for each of `width` labels. With no labels there is one row.

    A row whose count is 0 holds zeros, and stands for a key that is not there.

    A large table of two labels that has only counts, or counts and weights, becomes a grid if its
    keys are dense enough. It then has a row for every pair of levels. Counts alone then have the
    narrowest type that holds them.
    """

    def __init__(self, width: int, entries: int) -> None:
        self.width = width
        self.size = 0 if width else 1
        self._index = TupleIndex(width)
        self._grid: GridIndex | None = None  # Stands in for the index.
        self._counts: NDArray[Any] = np.zeros(self.size, np.int64)
        self._sums = np.zeros((self.size, 2, entries))

    @property
    def counts(self) -> Integers:
        """Narrower than int64 on a grid; `occupied` widens them."""
        return self._counts[: self.size] if self.width else self._counts

    @property
    def sums(self) -> DDVector:
        """(keys, 2, entries): high words, then low words."""
        return self._sums[: self.size] if self.width else self._sums

    def codes(self, start: int = 0, stop: int | None = None) -> list[Indices]:
        """For each label, its level code in each of a run of rows."""
        stop = self.size if stop is None else min(stop, self.size)
        if self._grid:
            return self._grid.pairs(np.arange(start, stop, dtype=np.int32))
        return self._index.codes(slice(start, stop)) if self.width else []

    def count_keys(self) -> int:
        return int(np.count_nonzero(self.counts))

    def codes_at(self, rows: Indices) -> list[Indices]:
        return self._grid.pairs(rows) if self._grid else self._index.codes(rows)

    def take(self, rows: Indices) -> TableRows:
        counts = self.counts.take(rows).astype(np.int64, copy=False)
        return TableRows(self.codes_at(rows), counts, self.sums.take(rows, axis=0))

    def rows_per_level(self, place: int) -> int:
        """The width of a grid whose rows run by the label at this place of its keys, or else 0."""
        return self._grid.width if self._grid and [0, 1][self._grid.order][0] == place else 0

    def occupied(self, start: int, stop: int) -> TableRows:
        """Those of a run of rows whose counts are not 0."""
        counts, sums, grid = self.counts[start:stop], self.sums[start:stop], self._grid
        if not grid:
            return TableRows(self.codes(start, stop), counts, sums).occupied(0, len(counts))
        listed = [buffers.empty(len(counts), kind) for kind in (np.int32, np.int32, np.int64)]
        count = grids.list_cells(
            self._counts.ctypes.data, counts.itemsize, start, grid.width, *listed
        )
        rows, columns, counts = (each[:count] for each in listed)
        keys = [rows, columns][grid.order]
        sums = self.sums.take(grid.cells(keys), axis=0) if sums.size else sums[:count]
        return TableRows(keys, counts, sums)

    def find(self, codes: Sequence[Indices]) -> Indices:
        """The row of each key, or -1."""
        return self._grid.find(codes) if self._grid else self._index.number(codes, insert=False)

    def rows_for(self, codes: Sequence[Indices]) -> Indices:
        """The row of each key, made if it is new. The table is then no grid."""
        if not self.width:
            return _ONLY_ROW
        if self._grid:
            self._rebuild(None)
        rows = self._index.number(codes)
        self._lengthen(self._index.size_with(rows))
        return rows

    def count(self, codes: Sequence[Indices], shape: tuple[int, ...]) -> Indices:
        """Count each key once, and give its row. `shape` is the number of each label's levels."""
        if self._may_be_grid(shape):
            self._choose_form(shape, len(codes[0]))
        rows = self._rows(codes, shape)
        self._add_counts(rows, ONES, 1)
        return rows

    def merge(
        self,
        part: Table | TableRows,
        shape: tuple[int, ...],
        recoded: Sequence[Indices] = (),
        sign: int = 1,
    ) -> None:
        """Add the part's rows. If its codes differ, `recoded` maps each label's to this table's."""
        if self._may_be_grid(shape):
            self._choose_form(shape, int(np.count_nonzero(part.counts)))
        self._add_table(part, shape, recoded, sign)

    def add(self, rows: Indices, counts: Integers, sums: DDVector, sign: int = 1) -> None:
        if self._grid and not sums.shape[2]:
            self._add_counts(rows, counts, sign)
        else:
            add_rows(sums, counts, sign, rows, self._sums, self._counts)

    def add_dense(self, count: int, sums: DDVector) -> None:
        add_dense(sums, count, self._sums, self._counts)

    def replace_sums(self, sums: DDVector) -> None:
        self._counts, self._sums = self.counts, sums

    def copy(self) -> Table:
        copied = Table.__new__(Table)
        copied.__dict__.update(self.__getstate__())
        copied._index = self._index.copy() if self.width else self._index
        copied._counts, copied._sums = copied._counts.copy(), copied._sums.copy()
        return copied

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_counts": self.counts, "_sums": self.sums}

    def _rows(self, codes: Sequence[Indices], shape: tuple[int, ...]) -> Indices:
        """As `rows_for`, but a grid stays one."""
        if self.width == 1:
            self._lengthen(shape[0])
            return codes[0]
        return self._grid.cells(codes) if self._grid else self.rows_for(codes)

    def _add_table(
        self,
        part: Table | TableRows,
        shape: tuple[int, ...],
        recoded: Sequence[Indices] = (),
        sign: int = 1,
    ) -> None:
        """As `merge`, in the form that the table has."""
        grid = part._grid if isinstance(part, Table) else None
        if isinstance(part, Table) and grid and self._grid and grid.order == self._grid.order:
            same = [np.arange(size, dtype=np.int32) for size in grid.shape]
            places = [ours[:size] for ours, size in zip(recoded or same, grid.shape, strict=True)]
            self._add_grid(self._grid, part, places, sign)
            return
        for start in range(0, part.size, _RUN):
            stop = start + _RUN
            if grid:
                keys, counts, sums = part.occupied(start, stop)
            else:
                keys, counts = part.codes(start, stop), part.counts[start:stop]
                sums = part.sums[start:stop]
            if recoded:
                keys = [ours.take(theirs) for ours, theirs in zip(recoded, keys, strict=True)]
            self.add(self._rows(keys, shape), counts, sums, sign)

    def _add_counts(self, rows: Indices, counts: Integers, sign: int) -> None:
        total = self._counts
        done = add_counts(rows, counts, sign, total.ctypes.data, total.itemsize, len(total))
        if done < len(rows):
            self._widen_counts(2 * total.itemsize)
            self._add_counts(rows[done:], counts[done:], sign)

    def _widen_counts(self, itemsize: int) -> None:
        if itemsize > self._counts.itemsize:
            narrow, self._counts = self.counts, growable_zeros(len(self._counts), f"i{itemsize}")
            self._counts[: self.size] = narrow

    def _add_grid(self, grid: GridIndex, part: Table, places: Sequence[Indices], sign: int) -> None:
        """Add a grid whose rows run the same way, at these places among each label's levels."""
        self._widen_counts(_bytes_for(int(self.counts.max()) + int(part.counts.max())))
        counts = part.counts.astype(self._counts.dtype, copy=False)
        rows, columns = places[grid.order]
        grids.add_grid(
            counts.ctypes.data, counts.itemsize, part.sums, rows, columns, sign,
            self._counts.ctypes.data, grid.width, self._sums,
        )  # fmt: skip

    def _may_be_grid(self, shape: tuple[int, ...]) -> bool:
        """Whether the table is of that kind, and is not a grid of this shape already."""
        if self.width != 2 or self._sums.shape[2] > 1 or shape[0] * shape[1] < _FEWEST_CELLS:
            return False
        return not self._grid or self._grid.shape != shape

    def _choose_form(self, shape: tuple[int, ...], coming: int) -> None:
        """Become a grid of this shape, or cease to be one, given at most so many new keys."""
        old, cells, entries = self._grid, math.prod(shape), self._sums.shape[2]
        if not old and cells > _CELLS_PER_KEY * (self.size + coming):
            return
        narrow = self._counts.itemsize if old else _bytes_for(int(self.counts.max(initial=0)))
        itemsize = 8 if entries else narrow
        size = cells * (itemsize + 16 * entries)
        needed = max(cells / _CELLS_PER_KEY, size / _BYTES_PER_KEY * (size > _SMALL_BYTES))
        fits = cells <= _MOST_CELLS and size <= limits.STATE_BYTES
        if fits and self._has_keys(needed - coming):
            self._rebuild(GridIndex(shape), itemsize)
        elif old:
            self._rebuild(None)

    def _has_keys(self, least: float) -> bool:
        """Whether at least so many keys have rows. It stops counting once they do."""
        runs = (self.counts[start : start + _RUN] for start in range(0, self.size, _RUN))
        totals = accumulate((int(np.count_nonzero(run)) for run in runs), initial=0)
        return any(keys >= least for keys in totals)

    def _rebuild(self, grid: GridIndex | None, itemsize: int = 8) -> None:
        """Move the rows to a grid whose counts have so many bytes, or to an index."""
        entries = self._sums.shape[2]
        old = Table(2, entries)
        old.__dict__, self.__dict__ = self.__dict__, old.__dict__
        if grid:
            self._grid, self.size = grid, math.prod(grid.shape)
            is_longer = old._grid and (old._grid.width, old._grid.order) == (grid.width, grid.order)
            if is_longer and self.size <= len(old._counts):
                self._counts, self._sums = old._counts, old._sums
                return
            capacity = min(_capacity(self.size, itemsize + 16 * entries), _MOST_CELLS)
            self._counts = growable_zeros(capacity, f"i{itemsize}")
            self._sums = growable_zeros((capacity, 2, entries))
        self._add_table(old, ())

    def _lengthen(self, size: int) -> None:
        if size > len(self._counts):
            self._reserve(size)
        self.size = max(self.size, size)

    def _reserve(self, size: int) -> None:
        entries = self._sums.shape[2]
        each = row_bytes(self.width, entries)
        check_table_size(size, each)
        capacity = _capacity(size, each)
        counts, sums = growable_zeros(capacity, np.int64), growable_zeros((capacity, 2, entries))
        counts[: self.size], sums[: self.size] = self.counts, self.sums
        self._counts, self._sums = counts, sums


class TableRows(NamedTuple):
    """Some rows of a table, which can be read as a table is, but not looked up or added to."""

    keys: list[Indices]  # For each label, its level code in each row.
    counts: Integers
    sums: DDVector

    @property
    def size(self) -> int:
        return len(self.counts)

    def codes(self, start: int = 0, stop: int | None = None) -> list[Indices]:
        return [each[start:stop] for each in self.keys]

    def occupied(self, start: int, stop: int) -> TableRows:
        """Those of a run of rows whose counts are not 0."""
        run = TableRows(self.codes(start, stop), self.counts[start:stop], self.sums[start:stop])
        if np.count_nonzero(run.counts) == len(run.counts):
            return run
        kept = run.counts != 0
        return TableRows([each[kept] for each in run.keys], run.counts[kept], run.sums[kept])


def _capacity(size: int, each: int) -> int:
    """The rows to reserve, at so many bytes each.

    Pages that are never touched cost only address space, so growing in big steps is cheap. The
    last step is early, because it copies the table.
    """
    if 4 * size >= buffers.LEAST_MAPPED_ROWS and 8 * size * each <= _LONG_STEP_BYTES:
        return 8 * size
    most = limits.STATE_BYTES // each
    return 4 * size if 16 * size < most else most


def _bytes_for(count: int) -> int:
    return np.min_scalar_type(-1 - count).itemsize


def row_bytes(width: int, entries: int) -> int:
    return 16 * entries + 8 * width


def check_table_size(size: int, each: int) -> None:
    if size * each > limits.STATE_BYTES:
        raise LimitError(
            f"Sums for {size:,} or more combinations of levels, groups and clusters, at "
            f"{each:,} bytes each, pass the limit of {limits.STATE_BYTES >> 30} GiB. "
            "Use coarser groups or fewer terms, or fit parts of the data with where=."
        )
