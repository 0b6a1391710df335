"""Sparse vectors over a basis: from rows of data or keys of a table, and their outer products."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit.base import limits
from gramfit.design.layout import ABSENT, Key
from gramfit.errors import FormulaError, LimitError
from gramfit.solve.basis import Basis
from gramfit.solve.centred_functions import Loadings
from gramfit.solve.coding import UNIT_WEIGHTS
from gramfit.solve.double_double import from_lower
from gramfit.solve.sparse import Sparse
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table, TableRows
from gramfit_kernels import sparse_rows
from gramfit_kernels.arrays import (
    DDArray,
    DDMatrix,
    DDVector,
    Flags,
    Indices,
    Integers,
    aligned_zeros,
)
from gramfit_kernels.linear_maps import add_rows

Codes = dict[int, Indices]
"""For each of some labels, its level code in each of a run of keys or rows."""

_CHUNK = 1 << 16  # Keys to hold at a time.
_PRODUCTS = 1 << 18  # Entries of their vectors to make at a time.


class Vectors(NamedTuple):
    """Vectors with one number of entries, as `gramfit_kernels.sparse_rows` describes."""

    indices: Indices
    values: DDArray

    @staticmethod
    def empty(count: int, length: int) -> Vectors:
        return Vectors(np.empty((count, length), np.int32), np.empty((2, count, length)))

    def among(self, chosen: Flags | slice) -> Vectors:
        return Vectors(self.indices[chosen], np.ascontiguousarray(self.values[:, chosen]))

    def as_matrix(self) -> Sparse:
        count, length = self.indices.shape
        starts = np.arange(count + 1, dtype=np.int32) * length
        return Sparse(starts, self.indices.ravel(), self.values.reshape(2, -1))


class StoredSums(NamedTuple):
    """Vectors whose values are entries of a table, as `sparse_rows.file_sums` describes."""

    sums: DDVector
    counts: Integers
    entries: Indices
    places: Indices


class FunctionFamily(NamedTuple):
    """Functions that depend on the same labels: a segment of a basis, or an absorbed factor."""

    labels: frozenset[int]
    breadth: int
    loadings: Callable[[Key, list[Indices]], Loadings]


def families_of(basis: Basis) -> list[FunctionFamily]:
    """The first is dense, and starts with the constant."""
    return [
        FunctionFamily(
            frozenset(factor.label for factor in segment.factors),
            basis.breadth(segment),
            partial(basis.table_loadings, segment),
        )
        for segment in basis.segments.values()
    ]


def table_of(sums: Sums, key: Key) -> Table:
    if key not in sums.tables:
        raise not_summed()
    return sums.tables[key]


def keys_of(
    sums: Sums, labels: Iterable[int], step: int = _CHUNK
) -> Iterator[tuple[Codes, Integers, DDVector]]:
    """Runs of the keys that have rows, in the table of these labels: codes, counts and sums."""
    key = tuple(sorted(labels))
    table = table_of(sums, key)
    for start in range(0, table.size, step):
        codes, counts, values = table.occupied(start, start + step)
        if len(counts):
            yield dict(zip(key, codes, strict=True)), counts, values


def keyed_products(
    sums: Sums, split: Key, a: FunctionFamily, b: FunctionFamily, combination: DDVector
) -> Iterator[tuple[Codes, Vectors]]:
    """`products_by_key` for runs of the keys of the table that also has the labels of `split`."""
    key = tuple(sorted({*split, *a.labels, *b.labels}))
    for codes, counts, values in keys_of(sums, key, _PRODUCTS // max(a.breadth, b.breadth) + 1):
        rows = TableRows([*codes.values()], counts, values)
        yield codes, products_by_key(sums, key, rows, a, b, combination)


def products_by_key(
    sums: Sums,
    key: Key,
    rows: TableRows,
    a: FunctionFamily,
    b: FunctionFamily,
    combination: DDVector,
) -> Vectors:
    """By key, the weighted sum of each function in `a` times a combination of those in `b`."""
    left, right = (family.loadings(key, rows.keys) for family in (a, b))
    entry = _entries(sums, key, left.columns, right.columns)
    vectors = Vectors.empty(rows.size, len(left.columns))
    sparse_rows.apply_keyed(rows.sums, rows.counts, entry, *left, *right, combination, *vectors)
    return vectors


def stored_sums(sums: Sums, key: Key, rows: TableRows, family: FunctionFamily) -> StoredSums | None:
    """By key, the weighted sum of each function in the family; None if any needs arithmetic."""
    places, columns, weights = family.loadings(key, rows.keys)
    if weights.shape[1] > 1 or (weights != UNIT_WEIGHTS).any():
        return None
    entries = _entries(sums, key, columns, np.zeros(1, np.int32))[columns, 0]
    return StoredSums(rows.sums, rows.counts, entries, places)


def _entries(sums: Sums, key: Key, left: Indices, right: Indices) -> Indices:
    """A table's entry numbers, which must include the products of these columns."""
    entry = sums.design.layout.tables[key].entry
    if (entry[left[:, None], right] == ABSENT).any():
        raise not_summed()
    return entry


def by_group(lengths: Integers, parts: Iterable[tuple[Indices, Vectors | StoredSums]]) -> Sparse:
    """A matrix whose rows are the sums of each group's vectors, which have `lengths` entries."""
    total = int(lengths.sum())
    check_bytes(20 * total, f"{len(lengths):,} levels or clusters")
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    matrix, cursors = Sparse(starts, np.empty(total, np.int32), np.empty((2, total))), starts.copy()
    for groups, vectors in parts:
        if isinstance(vectors, Vectors):
            sparse_rows.file_by_group(groups, *vectors, cursors, matrix.indices, matrix.values)
        else:
            sparse_rows.file_sums(groups, *vectors, cursors, matrix.indices, matrix.values)
    return matrix


class OuterProducts:
    """A running double-double sum of scale·v·vᵀ."""

    def __init__(self, size: int, start: DDMatrix | None = None) -> None:
        self._size, self._lower = size, aligned_zeros(size, 2, size // 8 * 8 + 8)
        if start is not None:
            self._lower[:, :, :size] = start

    def add(self, rows: Sparse, scales: DDVector | None = None) -> OuterProducts:
        """Add each of the matrix's rows, with its scale in (2, rows), or else 1."""
        width = self._lower.shape[2]
        if scales is None:
            scales = np.repeat([[1.0], [0.0]], len(rows.starts) - 1, axis=1)
        scratch = aligned_zeros(2, width), np.zeros((2, width), np.int32)
        sparse_rows.add_outer_products(*rows, scales, *scratch, self._lower.reshape(-1, width))
        return self

    def merge(self, other: OuterProducts) -> OuterProducts:
        rows, ones = np.arange(self._size, dtype=np.int32), np.ones(self._size, np.int64)
        add_rows(other._lower, ones, 1, rows, self._lower, ones.copy())
        return self

    def total(self) -> DDMatrix:
        """(size, 2, size)"""
        return from_lower(self._lower[:, :, : self._size])


def check_bytes(needed: int, what: str) -> None:
    if needed > limits.STATE_BYTES:
        raise LimitError(
            f"This model needs {needed / 2**30:.1f} GiB for its {what}, and the limit is "
            f"{limits.STATE_BYTES / 2**30:g} GiB. Use coarser factors or fewer terms."
        )


def not_summed() -> FormulaError:
    return FormulaError(
        "The sums lack products by level that this model needs. Solve a model made of the state's "
        "own terms and fixed effects, or fit this one from the data."
    )
