"""Double-double sums and exact counts, one row for each key seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramfit.base import limits
from gramfit.errors import LimitError
from gramfit.sums.key_index import TupleIndex
from gramfit_kernels.arrays import DDVector, Indices, Integers, aligned_zeros
from gramfit_kernels.linear_maps import add_dense, add_rows

_ONLY_ROW = np.zeros(1, np.int32)


class Table:
    """A key is one level code for each of `width` labels. With no labels there is one row.

    A row whose count is 0 holds zeros, and stands for a key that is not there.
    """

    def __init__(self, width: int, entries: int) -> None:
        self.width = width
        self.size = 0 if width else 1
        self._index = TupleIndex(width)
        self._counts = np.zeros(self.size, np.int64)
        self._sums = np.zeros((self.size, 2, entries))

    @property
    def counts(self) -> Integers:
        return self._counts[: self.size] if self.width else self._counts

    @property
    def sums(self) -> DDVector:
        """(keys, 2, entries): high words, then low words."""
        return self._sums[: self.size] if self.width else self._sums

    def codes(self, start: int = 0, stop: int | None = None) -> list[Indices]:
        """For each label, its level code in each of a run of rows."""
        stop = self.size if stop is None else min(stop, self.size)
        return self._index.codes(start, stop) if self.width else []

    def find(self, codes: Sequence[Indices]) -> Indices:
        """The row of each key, or -1."""
        return self._index.number(codes, insert=False)

    def rows_for(self, codes: Sequence[Indices]) -> Indices:
        """The row of each key, made if it is new."""
        if not self.width:
            return _ONLY_ROW
        rows = self._index.number(codes)
        size = max(self.size, int(rows.max(initial=-1)) + 1)
        if size > len(self._counts):
            self._reserve(size)
        self.size = size
        return rows

    def add(self, rows: Indices, counts: Integers, sums: DDVector, sign: int = 1) -> None:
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

    def _reserve(self, size: int) -> None:
        entries = self._sums.shape[2]
        each = row_bytes(self.width, entries)
        check_table_size(size, each)
        # Pages that are never touched cost nothing, so growing in big steps is cheap. The last
        # step is early, because it copies the table.
        most = limits.STATE_BYTES // each
        capacity = 4 * size if 16 * size < most else most
        counts, sums = np.zeros(capacity, np.int64), aligned_zeros(capacity, 2, entries)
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


def row_bytes(width: int, entries: int) -> int:
    return 16 * entries + 8 * width


def check_table_size(size: int, each: int) -> None:
    if size * each > limits.STATE_BYTES:
        raise LimitError(
            f"Sums for {size:,} or more combinations of levels, groups and clusters, at "
            f"{each:,} bytes each, pass the limit of {limits.STATE_BYTES >> 30} GiB. "
            "Use coarser groups or fewer terms, or fit parts of the data with where=."
        )
