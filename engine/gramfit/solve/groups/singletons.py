"""The singletons of a batch of groups whose fixed effects are dummy columns."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design.layout import Key
from gramfit.solve.double_double import added, widened, with_counts
from gramfit.solve.fixed_effects.singletons import peeled_rows
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse
from gramfit.sums.table import Table, TableRows
from gramfit_kernels import sparse_rows
from gramfit_kernels.arrays import DDMatrix, DDVector, Indices, Integers


@dataclass(frozen=True, eq=False, kw_only=True)
class LessSingletons(Solution):
    """Each singleton takes with it the one parameter that fitted it."""

    lost: Integers
    gram_left: DDMatrix  # In which the constant and the responses have lost the singletons.

    @property
    def n(self) -> Integers:
        return self.counts - self.lost

    @cached_property
    def rank(self) -> Integers:
        return np.array((~self.aliased).sum(axis=1) - self.lost)

    @cached_property
    def _whole_gram(self) -> DDMatrix:
        return self.gram_left


def without_singletons(solution: Solution, batch: GroupBatch) -> LessSingletons:
    model, gram = solution.basis.model, solution.system.gram.copy()
    terms = [tuple(sorted({factor.label for factor in each.factors})) for each in model.absorbed]
    owners, values = _singletons(batch, terms, model.responses)
    order, lost = owners.argsort(), np.bincount(owners, minlength=len(batch))
    weights, *weighted = np.ascontiguousarray(values[order].T)
    starts, each = np.append(0, lost.cumsum()).astype(np.int32), np.arange(len(order) + 1)

    def subtract(row: int, column: int, left: DDVector, right: DDVector) -> None:
        totals = Sparse(starts, each[:-1].astype(np.int32), left)(right)
        gram[:, row, :, column] = added(gram[:, row, :, column].T, -totals).T
        gram[:, column, :, row] = gram[:, row, :, column]

    ones = widened(np.ones(len(order)))
    subtract(0, 0, weights, ones)
    for variable, times_weight in zip(model.responses, weighted, strict=True):
        place, response = solution.basis.place_of(variable), times_weight.copy()
        sparse_rows.divide_rows(each.astype(np.int32), weights, response)
        subtract(place, 0, times_weight, ones)
        subtract(place, place, times_weight, response)
    return LessSingletons(
        solution.system, solution.solved, solution.counts, lost=lost, gram_left=gram
    )


def _singletons(
    batch: GroupBatch, terms: list[Key], responses: tuple[int, ...]
) -> tuple[Indices, DDVector]:
    """Each one's system, and its weight followed by each response times that."""
    sums, levels = batch.partition.sums, [Table(1 + len(t), 1 + len(responses)) for t in terms]

    def cells(number: int, *others: int) -> tuple[Key, TableRows, Indices]:
        """The batch's rows in the table of these terms, and each one's level of the first."""
        key = tuple(sorted({*batch.partition.split, *terms[number], *others}))
        rows = batch.rows[key]
        codes = [rows.keys[key.index(label)] for label in terms[number]]
        return key, rows, levels[number].rows_for([batch.systems_of(key, rows.keys), *codes])

    for number, table in enumerate(levels):
        key, rows, at = cells(number)
        entries = sums.design.layout.tables[key].entry[0, [0, *np.add(responses, 1)]]
        table.add(at, rows.counts, with_counts(rows.sums, rows.counts).take(entries, axis=2))
    starts = np.cumsum([0, *(table.size for table in levels)])
    totals = np.zeros((starts[-1], len(terms)), np.int64)
    for a, b in itertools.product(range(len(terms)), repeat=2):
        (_, rows, own), (_, _, other) = cells(a, *terms[b]), cells(b, *terms[a])
        np.add.at(totals[:, b], own + starts[a], rows.counts * (other + starts[b]))
    left = np.concatenate([table.counts for table in levels])
    values = np.concatenate([table.sums for table in levels])
    peeled, _ = peeled_rows(left, totals, values, len(terms), sums)
    return np.concatenate([table.codes()[0] for table in levels])[peeled], values[peeled]
