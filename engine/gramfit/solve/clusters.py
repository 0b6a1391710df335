"""Each cluster's score, summed over rows of data or keys of a table."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gramfit.design.layout import Key
from gramfit.solve.frame import Frame
from gramfit.solve.vectors import Codes, OuterProducts, Vectors, by_group
from gramfit.sums.key_index import TupleIndex
from gramfit.sums.table import Table
from gramfit_kernels.arrays import Floats, Indices


class ClusterScores:
    """A mergeable value: a table for each clustering, and with two, one for their intersection.

    Whitened scores are dense, and keyed by cluster. Others are keyed by cluster and function.
    """

    def __init__(self, frame: Frame) -> None:
        ways = [tuple(sorted(set(labels))) for labels in frame.solution.sums.design.clusters]
        self.keys: list[Key] = ways + [tuple(sorted({*ways[0], *ways[-1]}))] * (len(ways) - 1)
        more, entries = (0, frame.size) if frame.is_whitened else (1, 1)
        self._tables = [Table(len(key) + more, entries) for key in self.keys]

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
        for key, table in zip(self.keys, self._tables, strict=True):
            _add(table, [codes[label] for label in key], by_row)

    def add_sparse(self, codes: Codes, scores: Vectors) -> None:
        by_entry = np.ascontiguousarray(scores.values.reshape(2, -1).T)[:, :, None]
        for key, table in zip(self.keys, self._tables, strict=True):
            repeated = [np.repeat(codes[label], scores.indices.shape[1]) for label in key]
            _add(table, [*repeated, scores.indices.ravel()], by_entry)

    def meet(self, term: int, levels: Indices, codes: Codes) -> None:
        """Note the clusters in which these levels of a fixed effect have rows."""
        for label in self.keys[-1]:
            self._meet(term, label, levels, codes[label])

    def nests(self, term: int) -> bool:
        """Whether, in either clustering, each level of the fixed effect lies in one cluster."""
        return any(all((term, label) in self._owners for label in key) for key in self.keys[:2])

    def merge(self, other: ClusterScores) -> None:
        for table, part in zip(self._tables, other._tables, strict=True):
            table.add(table.rows_for(part.codes()), part.counts, part.sums)
        self._owners = {at: owners for at, owners in self._owners.items() if at in other._owners}
        for (term, label), owners in other._owners.items():
            levels = np.flatnonzero(owners >= 0).astype(np.int32)
            self._meet(term, label, levels, owners[levels])

    def outer_products(self, frame: Frame) -> Iterator[tuple[int, Floats]]:
        """For each of `keys`, the number of clusters, and Σ score·scoreᵀ once whitened."""
        for table in self._tables:
            if frame.is_whitened:
                scores = table.sums[:, 0]
                yield int(np.count_nonzero(table.counts)), scores.T @ scores
                continue
            *codes, places = table.codes()
            clusters = TupleIndex(len(codes)).number(codes)
            lengths = np.bincount(clusters)
            entries = Vectors(places[:, None], np.ascontiguousarray(table.sums.swapaxes(0, 1)))
            products = OuterProducts(frame.size).add(by_group(lengths, [(clusters, entries)]))
            yield int(np.count_nonzero(lengths)), frame.whiten(products.total())

    def _meet(self, term: int, label: int, levels: Indices, codes: Indices) -> None:
        if (owners := self._owners.get((term, label))) is not None:
            before = owners[levels]
            owners[levels] = np.where(before < 0, codes, before)
            if (owners[levels] != codes).any():
                del self._owners[term, label]


def _add(table: Table, codes: list[Indices], sums: Floats) -> None:
    table.add(table.rows_for(codes), np.ones(len(sums), np.int64), sums)
