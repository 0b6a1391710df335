"""Clustered and HAC errors for a batch of groups at once, from their sums by cluster."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from gramfit.design.layout import Key
from gramfit.errors import DataError
from gramfit.estimators.covariance import GroupErrors
from gramfit.inference.autocorrelation import MOST_SPAN, Series, periods_of
from gramfit.inference.cluster_scores import outer_products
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


def clustered_errors(solution: Solution, response: int, batch: GroupBatch) -> GroupErrors | None:
    """`solution` has a system for each group. None if they must be solved one at a time."""
    ways = clusterings(solution.sums.design)
    keys = ways + [tuple(sorted({*ways[0], *way})) for way in ways[1:]]
    if not (tables := _score_tables(solution, response, batch, keys)):
        return None
    parts = []
    for table in tables:
        owners = table.codes()[0]
        counts, scores = _by_system(table, np.argsort(owners, kind="stable"))
        parts.append((counts, np.moveaxis(outer_products(scores, counts), 0, -1)))
    meats = np.moveaxis(corrected_meat(parts, solution.observations, solution.df_resid), -1, 0)
    return _errors(solution, response, meats, np.min([count for count, _ in parts], axis=0) - 1.0)


def autocorrelated_errors(
    solution: Solution, response: int, batch: GroupBatch, lags: int | None
) -> GroupErrors | None:
    """Likewise. Each group has its own periods and lags."""
    if not (tables := _score_tables(solution, response, batch, clusterings(solution.sums.design))):
        return None
    owners, codes = tables[0].codes()
    try:
        periods = periods_of(solution, codes)
    except DataError:  # It may be the fault of only some groups.
        return None
    span = int(np.ptp(periods)) + 1
    if len(batch) * (2 * span + (lags or 0)) >= MOST_SPAN:
        return None
    order = np.argsort(owners * np.int64(span) + (periods - periods.min()))
    counts, scores = _by_system(tables[0], order)
    series = Series(periods[order], scores, counts)
    df = np.where(series.are_refused(lags), np.nan, np.minimum(counts - 1, solution.df_resid))
    return _errors(solution, response, series.meats(lags, solution)[1], df)


def _errors(solution: Solution, response: int, meats: Floats, df: Floats) -> GroupErrors:
    sandwiches = Sandwiches(solution, response, np.where(df[:, None, None] > 0, meats, np.nan))
    return GroupErrors(np.sqrt(sandwiches.variances), sandwiches.digits, df)


def _score_tables(
    solution: Solution, response: int, batch: GroupBatch, keys: list[Key]
) -> list[Table]:
    """The whitened scores by system and by each key; none if a batch cannot hold them."""
    if solution.effective or solution.basis.width > _MOST_COLUMNS:
        return []
    whitening = Whitening(solution)
    tables = [Table(1 + len(key), whitening.size) for key in keys]
    for systems, codes, scores in _scores(whitening, response, batch):
        for key, table in zip(keys, tables, strict=True):
            rows = table.rows_for([systems, *(codes[label] for label in key)])
            table.add(rows, np.ones(len(rows), np.int64), scores)
    return tables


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


def _by_system(table: Table, order: Integers) -> tuple[Integers, Floats]:
    """Each system's number of clusters, and the scores (size, clusters) in this order."""
    return np.bincount(table.codes()[0]), high(table.sums)[order].T.copy()
