"""Each cluster's score, summed over rows of data or keys of a table."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gramfit.design.layout import Key
from gramfit.inference.frame import Frame
from gramfit.passes.rows import Rows
from gramfit.solve.sparse_vectors import Codes, OuterProducts, Vectors, by_group, families_of
from gramfit.sums.table import Table
from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.rounded_products import add_by_key

MOST_DENSE_BYTES = 64 << 20
_MOST_SPREAD = 8  # Cells of a dense matrix for each score: about the memory that a keyed one takes.


class ClusterScores:
    """A mergeable value: a table for each clustering, and with two, one for their intersection.

    Scores that are whitened or few are dense, and keyed by cluster. Of others, so are those of the
    dense functions; the rest are keyed by the cluster's row in that table, and by function.
    """

    def __init__(self, frame: Frame, *, from_rows: bool = False) -> None:
        ways = [tuple(sorted(set(labels))) for labels in frame.solution.sums.design.clusters]
        self.keys: list[Key] = ways + [tuple(sorted({*ways[0], *ways[-1]}))] * (len(ways) - 1)
        most = math.prod(len(frame.solution.sums.levels[label]) for label in self.keys[-1])
        small = from_rows and 16 * most * frame.size <= MOST_DENSE_BYTES
        self._is_dense = frame.is_whitened or (small and frame.may_round)
        dense = frame.size if self._is_dense else families_of(frame.solution.basis)[0].breadth
        self._tables = [(Table(len(key), dense), Table(2, 1)) for key in self.keys]

        # For each fixed effect and label of a clustering, the label's code in each level, or -1.
        # An entry goes as soon as a level meets a second code.
        self._owners = {
            (number, label): np.full(len(term.counts), -1, np.int32)
            for number, term in enumerate(frame.solution.fixed_effects)
            for label in self.keys[-1]
        }

    def add_whitened(self, codes: Codes, scores: Floats) -> None:
        """Add double-double scores (directions, 2, count)."""
        by_row = np.ascontiguousarray(scores.swapaxes(0, 2))
        for key, (table, _) in zip(self.keys, self._tables, strict=True):
            _add(table, [codes[label] for label in key], by_row)

    def add_rows(self, codes: Codes, rows: Rows, scales: Floats) -> None:
        """Add each row's functions times its scale, in a frame that is not whitened."""
        if not self._is_dense:
            self.add_sparse(codes, rows.vectors(scales), len(rows.loadings[0].columns))
            return
        scores = rows.rounded(scales)
        for key, (table, _) in zip(self.keys, self._tables, strict=True):
            keys = table.rows_for([codes[label] for label in key])
            add_by_key(keys, *scores, table.sums, table.counts)

    def add_sparse(self, codes: Codes, scores: Vectors, dense: int) -> None:
        """The first `dense` entries of each vector are all the dense functions', or it is 0."""
        leading = np.ascontiguousarray(scores.values[:, :, :dense].swapaxes(0, 1))
        rest = np.ascontiguousarray(scores.values[:, :, dense:].T)
        places = np.ascontiguousarray(scores.indices[:, dense:].T)
        for key, (table, by_function) in zip(self.keys, self._tables, strict=True):
            rows = table.rows_for([codes[label] for label in key])
            if dense:
                table.add(rows, np.ones(len(rows), np.int64), leading)
            for at, values in zip(places, rest, strict=True):
                _add(by_function, [rows, at], values[:, :, None])

    def meet(self, term: int, levels: Indices, codes: Codes) -> None:
        """Note the clusters in which these levels of a fixed effect have rows."""
        for label in self.keys[-1]:
            self._meet(term, label, levels, codes[label])

    def nests(self, term: int) -> bool:
        """Whether, in either clustering, each level of the fixed effect lies in one cluster."""
        return any(all((term, label) in self._owners for label in key) for key in self.keys[:2])

    def merge(self, other: ClusterScores) -> None:
        for (table, by_function), (part, rest) in zip(self._tables, other._tables, strict=True):
            rows, (theirs, places) = table.rows_for(part.codes()), rest.codes()
            table.add(rows, part.counts, part.sums)
            by_function.add(by_function.rows_for([rows[theirs], places]), rest.counts, rest.sums)
        self._owners = {at: owners for at, owners in self._owners.items() if at in other._owners}
        for (term, label), owners in other._owners.items():
            levels = np.flatnonzero(owners >= 0).astype(np.int32)
            self._meet(term, label, levels, owners[levels])

    def outer_products(self, frame: Frame) -> Iterator[tuple[int, Floats]]:
        """For each of `keys`, the number of clusters, and Σ score·scoreᵀ once whitened."""
        for table, by_function in self._tables:
            count = int(np.count_nonzero(table.counts))
            if self._is_dense:
                scores = table.sums.sum(axis=1)
                products = scores.T @ scores
                yield count, products if frame.is_whitened else frame.whiten(products[:, None])
            elif frame.may_round and table.size * frame.size <= _MOST_SPREAD * by_function.size:
                yield count, frame.whiten(_spread_products(frame.size, table, by_function))
            else:
                yield count, frame.whiten(_sparse_products(frame.size, table, by_function))

    def _meet(self, term: int, label: int, levels: Indices, codes: Indices) -> None:
        if (owners := self._owners.get((term, label))) is not None:
            before = owners[levels]
            owners[levels] = np.where(before < 0, codes, before)
            if (owners[levels] != codes).any():
                del self._owners[term, label]


def _spread_products(size: int, table: Table, by_function: Table) -> Floats:
    """(size, 1, size), by BLAS, for clusters that each meet many of the functions."""
    scores = np.zeros((table.size, size))
    scores[tuple(by_function.codes())] = by_function.sums[:, 0, 0]
    scores[:, : table.sums.shape[2]] += table.sums[:, 0]
    return np.array(scores.T @ scores)[:, None]


def _sparse_products(size: int, table: Table, by_function: Table) -> Floats:
    """(size, 2, size), in double-double."""
    (clusters, places), dense = by_function.codes(), table.sums.shape[2]
    every = np.arange(table.size, dtype=np.int32)
    leading = np.tile(np.arange(dense, dtype=np.int32), (table.size, 1))
    parts = [
        (rows, Vectors(indices, np.ascontiguousarray(part.sums.swapaxes(0, 1))))
        for rows, indices, part in (
            (every, leading, table),
            (clusters, places[:, None], by_function),
        )
    ]
    lengths = np.bincount(clusters, minlength=table.size) + dense
    return OuterProducts(size).add(by_group(lengths, parts)).total()


def _add(table: Table, codes: list[Indices], sums: Floats) -> None:
    table.add(table.rows_for(codes), np.ones(len(sums), np.int64), sums)
