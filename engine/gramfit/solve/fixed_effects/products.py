"""The products of a fixed effect's functions with others, made a run of levels at a time.

With a million levels, the whole matrix would take more memory than the sums, and filling it would
take longer than making each run in cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from gramfit.design.layout import Key
from gramfit.parallel.cores import in_threads
from gramfit.solve.double_double import widened
from gramfit.solve.fixed_effects.terms import ONE, FixedEffect
from gramfit.solve.sparse import Sparse
from gramfit.solve.sparse_vectors import (
    FunctionFamily,
    StoredSums,
    Vectors,
    by_group,
    check_bytes,
    products_by_key,
    stored_sums,
    table_of,
)
from gramfit.sums.sums import Sums
from gramfit.sums.table import TableRows
from gramfit_kernels import sparse_rows
from gramfit_kernels.arrays import DDVector, Indices, Integers
from gramfit_kernels.keyed import ONES, add_counts

R = TypeVar("R")

_RUN_ENTRIES = 1 << 18
_MOST_KEPT_ENTRIES = 1 << 20  # A larger matrix is made again for each use.


class Products:
    """A sparse matrix with a row for each of the term's functions: the weighted sums of its
    products with the functions of some families.
    """

    def __init__(
        self,
        term: FixedEffect,
        sums: Sums,
        families: Sequence[FunctionFamily],
        threads: int | None,
        *,
        merged: bool = False,
        least_entries: int = 0,
    ) -> None:
        """With `merged`, each family has one function a key, whose entries are added into one.

        A run has about `least_entries` more than usual, to repay what each costs its user.
        """
        self._term, self._sums, self._threads, self._merged = term, sums, threads, merged
        self._families = [(each, tuple(sorted({*term.key, *each.labels}))) for each in families]
        keys = {key: table_of(sums, key).count_keys() for _, key in self._families}
        entries = sum(keys[key] * (1 if merged else each.breadth) for each, key in self._families)
        self._levels, self._entries = len(term.counts), entries * len(term.slots)
        self._step = -(-self._levels // (1 + entries // (_RUN_ENTRIES + least_entries)))
        self._sorted = {key: self._sorted_by_run(key) for key in keys}
        self._kept: dict[int, Sparse] = {}  # By the run's first function.

    def map(self, function: Callable[[slice, Sparse], R], *, keep: bool = True) -> Iterator[R]:
        """The function of each run's place and rows, in order. Threads call it."""

        def of_run(first: int) -> R:
            rows = self._kept.get(first) or self._run(*divmod(first, self._levels))
            if keep and self._entries <= _MOST_KEPT_ENTRIES:
                self._kept[first] = rows
            return function(slice(first, first + len(rows.starts) - 1), rows)

        slots = range(0, self._term.functions, self._levels)
        firsts = [slot + start for slot in slots for start in range(0, self._levels, self._step)]
        return in_threads(of_run, firsts, self._threads)

    def matrix(self, *, of_means: bool = False) -> Sparse:
        """With `of_means`, each row is over its function's sum of squares."""
        check_bytes(20 * self._entries, f"{self._levels:,} levels")
        starts, indices = (
            np.zeros(self._term.functions + 1, np.int32),
            np.empty(self._entries, np.int32),
        )
        values = np.empty((2, self._entries))

        def divided(at: slice, rows: Sparse) -> tuple[slice, Sparse]:
            if of_means:
                rows = rows._replace(values=rows.values.copy())
                sparse_rows.divide_rows(rows.starts, self._term.squares[:, at].copy(), rows.values)
            return at, rows

        for at, rows in self.map(divided, keep=False):
            starts[at.start : at.stop + 1] = starts[at.start] + rows.starts
            own = slice(starts[at.start], starts[at.stop])
            indices[own], values[:, own] = rows.indices, rows.values
        return Sparse(starts, indices, values)

    def means_of(self, combinations: DDVector) -> DDVector:
        """The matrix of means times each of these vectors."""
        found = np.empty((*combinations.shape[:-1], self._term.functions))

        def fill(at: slice, rows: Sparse) -> None:
            found[..., at] = self.inverse_squares(at)(rows(combinations))

        list(self.map(fill))
        return found

    def inverse_squares(self, at: slice) -> Sparse:
        """The diagonal matrix that divides by those of these sums of squares that are not 0."""
        inverses = Sparse.diagonal(widened(np.ones(at.stop - at.start)))
        sparse_rows.divide_rows(inverses.starts, self._term.squares[:, at].copy(), inverses.values)
        return inverses

    def _run(self, p: int, start: int) -> Sparse:
        """The rows of each level's pth function, for the run of levels from `start`."""
        count = min(self._step, self._levels - start)
        lengths, parts = np.zeros(count, np.int64), []
        for family, key in self._families:
            keys = self._keys(key, start, start + count)
            if keys.size:
                rows = self._term.levels(dict(zip(key, keys.keys, strict=True))) - np.int32(start)
                breadth = 1 if self._merged else family.breadth
                add_counts(rows, ONES, breadth, lengths.ctypes.data, lengths.itemsize, count)
                parts.append((rows, self._vectors(p, family, key, keys)))
        return by_group(lengths, parts)

    def _vectors(
        self, p: int, family: FunctionFamily, key: Key, keys: TableRows
    ) -> Vectors | StoredSums:
        must_merge = self._merged and family.breadth > 1
        if not (p or must_merge) and (stored := stored_sums(self._sums, key, keys, family)):
            return stored
        vectors = products_by_key(self._sums, key, keys, family, self._term.family(p), ONE)
        return _merged(vectors) if must_merge else vectors

    def _keys(self, key: Key, start: int, stop: int) -> TableRows:
        """Those of a table that lie in a run of levels."""
        table = self._sums.tables[key]
        if (found := self._sorted[key]) is not None:
            order, edges = found
            return table.take(order[edges[start // self._step] : edges[start // self._step + 1]])
        if stop - start == self._levels:
            return table.occupied(0, table.size)
        each = self._rows_per_level(key)
        return table.occupied(start * each, stop * each)

    def _rows_per_level(self, key: Key) -> int:
        """0 unless the table has the same number of rows for each level in turn."""
        own = self._term.key
        if key == own:
            return 1
        return self._sums.tables[key].rows_per_level(key.index(own[0])) if len(own) == 1 else 0

    def _sorted_by_run(self, key: Key) -> tuple[Indices, Integers] | None:
        """A table's occupied rows by run, and where each run starts. None if no sort is needed."""
        if self._step == self._levels or self._rows_per_level(key):
            return None
        table, count = self._sums.tables[key], -(-self._levels // self._step)
        rows = np.flatnonzero(table.counts).astype(np.int32)

        def runs_of(start: int) -> Integers:
            codes = dict(zip(key, table.codes_at(rows[start : start + _RUN_ENTRIES]), strict=True))
            runs = self._term.levels(codes) // self._step
            return runs.astype(np.min_scalar_type(count))  # Narrow, so that they sort by radix.

        runs = np.concatenate(
            [*in_threads(runs_of, range(0, len(rows), _RUN_ENTRIES), self._threads)]
        )
        if (runs[1:] < runs[:-1]).any():
            order = runs.argsort(kind="stable")
            rows, runs = rows[order], runs[order]
        return rows, runs.searchsorted(np.arange(count + 1, dtype=runs.dtype))


def _merged(vectors: Vectors) -> Vectors:
    totals = vectors._replace(indices=np.zeros_like(vectors.indices)).as_matrix()(ONE)
    return Vectors(vectors.indices[:, :1].copy(), totals[:, :, None])
