"""Double-double sums and exact counts, one row for each key seen."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gramfit.base import limits
from gramfit.base.buffers import capacity_for, growable_zeros
from gramfit.errors import LimitError
from gramfit.parallel.threads import wait_for_room
from gramfit.sums.grid import Grid, bytes_for, fewest_keys, may_be_grid
from gramfit.sums.key_index import TupleIndex
from gramfit_kernels.arrays import DDVector, Indices, Integers
from gramfit_kernels.keyed import ONES, add_counts
from gramfit_kernels.linear_maps import add_dense, add_rows

_ONLY_ROW = np.zeros(1, np.int32)
_INDEX_BYTES = 40  # About what it takes to find a key.
_RUN = 1 << 18  # Rows to move at a time, so that their codes stay in cache.


class Table:
    """A key is one level code for each of `width` labels. With no labels there is one row.

    A row whose count is 0 holds zeros, and stands for a key that is not there.

    A large table of two labels and at most one entry keeps its rows in a `Grid` if its keys are
    dense enough. It then has a row for every pair of levels.
    """

    def __init__(self, width: int, entries: int) -> None:
        self.width, self._entries = width, entries
        wait_for_room(16 * entries)
        self._clear()

    def _clear(self) -> None:
        self.size = 0 if self.width else 1
        self._index = TupleIndex(self.width)
        self._counts: Integers = np.zeros(self.size, np.int64)
        self._sums = np.zeros((self.size, 2, self._entries))
        self._grid: Grid | None = None  # Stands in for the three above.

    @property
    def counts(self) -> Integers:
        """Narrower than int64 on a grid; `occupied` and `take` widen them."""
        if self._grid:
            return self._grid.counts
        return self._counts[: self.size] if self.width else self._counts

    @property
    def sums(self) -> DDVector:
        """(keys, 2, entries): high words, then low words."""
        if self._grid:
            return self._grid.sums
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
        if self._grid:
            return TableRows(*self._grid.occupied(start, stop))
        run = _run_of(self, start, stop)
        return run.occupied(0, run.size)

    def find(self, codes: Sequence[Indices]) -> Indices:
        """The row of each key, or -1."""
        return self._grid.find(codes) if self._grid else self._index.number(codes, insert=False)

    def rows_for(self, codes: Sequence[Indices]) -> Indices:
        """The row of each key, made if it is new. The table is then no grid."""
        if not self.width:
            return _ONLY_ROW
        if self._grid:
            self._move_to(None)
        rows = self._index.number(codes)
        self._lengthen(self._index.size_with(rows))
        return rows

    def count(self, codes: Sequence[Indices], shape: tuple[int, ...]) -> Indices:
        """Count each key once, and give its row. `shape` is the number of each label's levels."""
        if self._may_change_form(shape):
            self._choose_form(shape, len(codes[0]))
        rows = self._rows(codes, shape)
        if self._grid:
            self._grid.add_counts(rows, ONES, 1)
        else:
            add_counts(rows, ONES, 1, self._counts.ctypes.data, self._counts.itemsize, self.size)
        return rows

    def merge(
        self,
        part: Table | TableRows,
        shape: tuple[int, ...],
        recoded: Sequence[Indices] = (),
        sign: int = 1,
    ) -> None:
        """Add the part's rows. If its codes differ, `recoded` maps each label's to this table's."""
        if self._may_change_form(shape):
            self._choose_form(shape, int(np.count_nonzero(part.counts)))
        self._add_table(part, shape, recoded, sign)

    def add(self, rows: Indices, counts: Integers, sums: DDVector, sign: int = 1) -> None:
        counts = counts.astype(np.int64, copy=False)
        if self._grid:
            self._grid.add(rows, counts, sums, sign)
        else:
            add_rows(sums, counts, sign, rows, self._sums, self._counts)

    def add_dense(self, count: int, sums: DDVector) -> None:
        add_dense(sums, count, self._sums, self._counts)

    def replace_sums(self, sums: DDVector) -> None:
        if self._grid:
            self._grid.replace_sums(sums)
        else:
            self._counts, self._sums = self.counts, sums

    def copy(self) -> Table:
        copied = Table.__new__(Table)  # Several times as quick as `copy.copy`.
        vars(copied).update(self.__getstate__())
        copied._index = self._index.copy() if self.width else self._index
        copied._grid = self._grid and copy.deepcopy(self._grid)
        copied._counts, copied._sums = copied._counts.copy(), copied._sums.copy()
        return copied

    def __getstate__(self) -> dict[str, object]:
        return {
            **vars(self),
            "_counts": self._counts[: self.size],
            "_sums": self._sums[: self.size],
        }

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
        if grid and self._grid and grid.order == self._grid.order:
            self._grid.add_grid(grid, recoded, sign)
            return
        for start in range(0, part.size, _RUN):
            stop = start + _RUN
            keys, counts, sums = grid.occupied(start, stop) if grid else _run_of(part, start, stop)
            if recoded:
                keys = [ours.take(theirs) for ours, theirs in zip(recoded, keys, strict=True)]
            self.add(self._rows(keys, shape), counts, sums, sign)

    def _may_change_form(self, shape: tuple[int, ...]) -> bool:
        return may_be_grid(shape, self._entries) and not (self._grid and self._grid.shape == shape)

    def _choose_form(self, shape: tuple[int, ...], coming: int) -> None:
        """Become a grid of this shape, or cease to be one, given at most so many new keys."""
        old, counts = self._grid, self.counts
        if not old and self.size + coming < fewest_keys(shape, self._entries):
            return
        itemsize = counts.itemsize if old else bytes_for(int(counts.max(initial=0)))
        if not self._has_keys(fewest_keys(shape, self._entries, itemsize) - coming):
            if old:
                self._move_to(None)
            return
        wait_for_room(math.prod(shape) * (itemsize + 16 * self._entries))
        if old and old.lengthen(shape):
            self.size = old.size
        else:
            self._move_to(Grid(shape, self._entries, itemsize))

    def _has_keys(self, least: float) -> bool:
        """Whether at least so many keys have rows. It stops counting once they do."""
        runs = (self.counts[start : start + _RUN] for start in range(0, self.size, _RUN))
        totals = accumulate((int(np.count_nonzero(run)) for run in runs), initial=0)
        return any(keys >= least for keys in totals)

    def _move_to(self, grid: Grid | None) -> None:
        """Move the rows to an empty grid, or to an index."""
        old = copy.copy(self)
        self._clear()
        if grid:
            self._grid, self.size = grid, grid.size
        self._add_table(old, ())

    def _lengthen(self, size: int) -> None:
        if size > self.size:
            wait_for_room(size * (row_bytes(self.width, self._entries) + _INDEX_BYTES))
        if size > len(self._counts):
            self._reserve(size)
        self.size = max(self.size, size)

    def _reserve(self, size: int) -> None:
        each = row_bytes(self.width, self._entries)
        check_table_size(size, each)
        capacity = capacity_for(size, each)
        counts = growable_zeros(capacity, np.int64)
        sums = growable_zeros((capacity, 2, self._entries))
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
        run = _run_of(self, start, stop)
        if np.count_nonzero(run.counts) == len(run.counts):
            return run
        kept = run.counts != 0
        return TableRows([each[kept] for each in run.keys], run.counts[kept], run.sums[kept])


def _run_of(rows: Table | TableRows, start: int, stop: int) -> TableRows:
    return TableRows(rows.codes(start, stop), rows.counts[start:stop], rows.sums[start:stop])


def row_bytes(width: int, entries: int) -> int:
    return 16 * entries + 8 * width


def check_table_size(size: int, each: int) -> None:
    if size * each > limits.STATE_BYTES:
        raise LimitError(
            f"Sums for {size:,} or more combinations of levels, groups and clusters, at "
            f"{each:,} bytes each, pass the limit of {limits.STATE_BYTES >> 30} GiB. "
            "Use coarser groups or fewer terms, or fit parts of the data with where=."
        )
