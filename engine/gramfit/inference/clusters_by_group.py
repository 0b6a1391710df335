"""Clustered errors for a batch of groups at once, from their sums by cluster."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from gramfit.design.layout import Key
from gramfit.estimators.covariance import GroupErrors
from gramfit.inference.clusters import clusterings, corrected_meat
from gramfit.inference.robust import Sandwiches
from gramfit.inference.whitening import Whitening
from gramfit.solve.centred_functions import Loadings
from gramfit.solve.double_double import high
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes, FunctionFamily, families_of, products_by_key
from gramfit.sums.table import Table
from gramfit_kernels.arrays import DDVector, Floats, Indices, Integers

_MOST_COLUMNS = 32  # The scores here are dense, so each cluster costs the square of this.


def errors_by_group(solution: Solution, response: int, batch: GroupBatch) -> GroupErrors | None:
    """`solution` has a system for each group. None if they must be solved one at a time."""
    if solution.effective or solution.basis.width > _MOST_COLUMNS:
        return None
    whitening, ways = Whitening(solution), clusterings(solution.sums.design)
    keys = ways + [tuple(sorted({*ways[0], *way})) for way in ways[1:]]
    tables = [Table(1 + len(key), whitening.size) for key in keys]  # By system and cluster.
    for systems, codes, scores in _scores(whitening, response, batch):
        for key, table in zip(keys, tables, strict=True):
            rows = table.rows_for([systems, *(codes[label] for label in key)])
            table.add(rows, np.ones(len(rows), np.int64), scores)
    parts = [_outer_products(table, len(batch)) for table in tables]
    fewest = np.min([count for count, _ in parts], axis=0)
    meats = np.where(
        fewest > 1, corrected_meat(parts, solution.observations, solution.df_resid), np.nan
    )
    sandwiches = Sandwiches(solution, response, np.moveaxis(meats, -1, 0))
    return GroupErrors(np.sqrt(sandwiches.variances), sandwiches.digits, fewest - 1.0)


def _scores(
    whitening: Whitening, response: int, batch: GroupBatch
) -> Iterator[tuple[Indices, Codes, DDVector]]:
    """The parts of the whitened scores that each key gives, with its system and its codes."""
    solution, basis = whitening.solution, whitening.solution.basis

    def in_own_system(family: FunctionFamily) -> FunctionFamily:
        """As in `Whitening`, the functions of each system follow those of the one before."""

        def loadings(key: Key, codes: list[Indices]) -> Loadings:
            found, first = family.loadings(key, codes), basis.size * batch.systems_of(key, codes)
            places = np.where(found.places < 0, -1, found.places + first[:, None])
            return found._replace(places=places)

        return family._replace(loadings=loadings)

    coefficients = solution.solved.augmented_coef[:, response].swapaxes(0, 1).copy().reshape(2, -1)
    for a, b in itertools.product(map(in_own_system, families_of(basis)), repeat=2):
        key = tuple(sorted({*batch.partition.split, *a.labels, *b.labels}))
        rows = batch.rows[key]
        scores = products_by_key(solution.sums, key, rows, a, b, coefficients)
        whitened = np.ascontiguousarray(scores.as_matrix()(whitening.directions).swapaxes(0, 2))
        yield batch.systems_of(key, rows.keys), dict(zip(key, rows.keys, strict=True)), whitened


def _outer_products(table: Table, systems: int) -> tuple[Integers, Floats]:
    """Each system's number of clusters, and its Σ score·scoreᵀ as (size, size, systems)."""
    owners = table.codes()[0]
    counts = np.bincount(owners, minlength=systems)
    scores = high(table.sums)[np.argsort(owners, kind="stable")].T.copy()
    starts = counts.cumsum() - counts
    return counts, np.stack([np.add.reduceat(scores * each, starts, axis=1) for each in scores])
