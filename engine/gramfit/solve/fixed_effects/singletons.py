"""Singletons: rows that are alone in a level, or become so once other singletons are taken out.

The fixed effects fit such a row exactly, so it changes no coefficient and no residual. It is found
from the sums, since those of a level with one row are that row's.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gramfit.design.layout import Key
from gramfit.solve.double_double import with_counts
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.sparse_vectors import Codes, OuterProducts, Vectors, keys_of, table_of
from gramfit.sums.sums import Sums
from gramfit_kernels import graphs, sparse_rows
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Indices, Integers

_ONE_ROW = 1 + 1e-9  # The most frequency weight, allowing for rounding.


@dataclass(frozen=True)
class Singletons:
    counts: Mapping[FixedEffect, Integers]  # The rows left in each level.
    parameters: Mapping[FixedEffect, int]  # How many each term loses: in all, one for each row.
    codes: Codes  # Of each singleton, in the labels of the terms and of the clusters.
    values: DDVector  # (singletons, 2, values): the weight, and each response times it.

    @staticmethod
    def of(terms: Sequence[FixedEffect], responses: Sequence[int], sums: Sums) -> Singletons | None:
        """`terms` are in order of elimination. None if there is no singleton."""
        if not any((term.counts == 1).any() for term in terms):
            return None
        starts = np.cumsum([0, *(len(term.counts) for term in terms)])
        further = sums.design.layout.partition
        totals = np.zeros((starts[-1], len(terms) + len(further)), np.int64)
        for term, start in zip(terms, starts, strict=False):
            own = totals[start : start + len(term.counts)]
            for column, other in enumerate(terms):
                for codes, counts, _ in keys_of(sums, {*term.key, *other.key}):
                    nodes = other.levels(codes) + starts[column]
                    np.add.at(own[:, column], term.levels(codes), counts * nodes)
            for column, label in enumerate(further, len(terms)):
                for codes, counts, _ in keys_of(sums, {*term.key, *further}):
                    np.add.at(own[:, column], term.levels(codes), counts * codes[label])
        left = np.concatenate([term.counts for term in terms])
        values = np.concatenate([_level_sums(term, responses, sums) for term in terms])
        peeled, emptied = peeled_rows(left, totals, values, len(terms), sums)
        if not len(peeled):
            return None

        rows = totals[peeled].T.astype(np.int32, order="C")
        found = dict(zip(further, rows[len(terms) :], strict=True))
        for term, nodes, start in zip(terms, rows, starts, strict=False):
            by_level = zip(term.key, term.table.codes(), strict=True)
            found |= {label: codes[nodes - start] for label, codes in by_level}
        lost = np.bincount(emptied, minlength=len(terms)).tolist()
        parameters = dict(zip(terms, lost, strict=True))
        by_term = dict(zip(terms, np.split(left, starts[1:-1]), strict=True))
        return Singletons(by_term, parameters, found, values[peeled])

    def __len__(self) -> int:
        return len(self.values)

    def is_kept(self, codes: Codes) -> Flags:
        """Which of the fit's rows, given their codes, are not singletons."""
        kept = [left[term.levels(codes)] > 0 for term, left in self.counts.items()]
        return np.array(np.all(kept, axis=0))

    def slopes_lost(self, term: FixedEffect) -> int:
        """Those of levels that are left with too few rows to determine them."""
        return int((term.ranks - np.maximum(self.counts[term], 1)).clip(min=0).sum())

    def counts_left(self, sums: Sums, key: Key) -> Integers:
        """The counts of a table, less the singletons."""
        table = table_of(sums, key)
        rows = table.find([self.codes[label] for label in key])
        return table.counts - np.bincount(rows, minlength=table.size)

    def taken_from(self, gram: DDMatrix, responses: Sequence[int]) -> DDMatrix:
        """A Gram matrix in which the constant and these responses have lost the singletons."""
        assert self.values.shape[2] == 1 + len(responses)
        places = np.tile(np.array([0, *responses], np.int32), (len(self), 1))
        rows = Vectors(places, self.values.swapaxes(0, 1).copy()).as_matrix()
        weights = self.values[:, :, 0].T.copy()
        sparse_rows.divide_rows(rows.starts, weights, rows.values)
        return OuterProducts(len(gram[0]), gram[0]).add(rows, -weights).total()[None]


def peeled_rows(
    counts: Integers, totals: Integers, values: DDVector, terms: int, sums: Sums
) -> tuple[Indices, Indices]:
    """What `graphs.peel` finds. It takes the singletons out of the arrays."""
    most = _ONE_ROW if sums.design.options.weight_kind == "frequency" else math.inf
    stack, peeled, emptied = np.empty((3, len(counts) + 1), np.int32)
    count = 0
    # Once it has decayed, a frequency weight no longer shows a single row.
    if not (sums.design.forgetting and most < math.inf):
        count = graphs.peel(counts, totals, values, terms, most, stack, peeled, emptied)
    return peeled[:count], emptied[:count]


def _level_sums(term: FixedEffect, responses: Sequence[int], sums: Sums) -> DDVector:
    entries = sums.design.layout.tables[term.key].entry[0, [0, *np.add(responses, 1)]]
    return with_counts(term.table.sums, term.counts).take(entries, axis=2)
