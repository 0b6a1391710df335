"""Robust errors from a second pass over the rows, which must be the rows that were fitted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfit.blas import one_blas_thread
from gramfit.design.layout import Weight
from gramfit.errors import DataError
from gramfit.scan import Runner
from gramfit.solve import robust
from gramfit.solve.clusters import ClusterScores
from gramfit.solve.frame import Frame
from gramfit.solve.rows import RowBasis, Rows
from gramfit.solve.solution import Solution
from gramfit.solve.vectors import Codes, OuterProducts
from gramfit.sources import Batch, Request, Source
from gramfit.terms.block import Block
from gramfit.terms.expressions import Functions
from gramfit.terms.floats import to_float64
from gramfit.terms.reader import Reader, reader_for
from gramfit_kernels import linear_maps, record, sparse_rows, sweep
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # Of 1 − leverage, which divides a squared residual.
_SATURATED = 1e-10  # Nearer than this to 1, a leverage leaves too few digits to divide by.
_SAME = 1e-8  # How far the two passes' totals may differ, relatively.


def robust_errors(
    solution: Solution, kind: str, functions: Functions, source: Source, runner: Runner
) -> robust.Robust:
    """HC0 to HC3 or clustered errors, by reading the source again."""
    frame = Frame(solution, 0, leverages=kind in _LEVERAGE_POWERS)
    task = ScorePass(reader_for(solution.sums.design, functions), frame, kind)
    with one_blas_thread():
        totals = runner.fold(task, source)
    _check_same_rows(solution, totals)
    if totals.clusters is not None:
        return robust.from_cluster_scores(frame, totals.clusters)
    meat = totals.whitened if totals.sparse is None else frame.whiten(totals.sparse.total())
    return robust.heteroskedastic(frame, kind, meat, totals.saturated)


class _Run(NamedTuple):
    rows: Rows
    codes: Codes
    weights: Floats
    residuals: Floats


class Totals:
    """The scores of some rows, in one of three forms, and totals by which to recognise the rows."""

    def __init__(self, frame: Frame, kind: str) -> None:
        self.n, self.saturated, self.rss = 0, 0, 0.0
        self.columns = np.zeros(frame.solution.basis.layout.count)
        self.clusters = ClusterScores(frame) if kind == "clustered" else None
        by_row = self.clusters is None
        self.sparse = OuterProducts(frame.size) if by_row and not frame.is_whitened else None
        self.whitened = np.zeros((frame.size * (by_row and frame.is_whitened),) * 2)


@dataclass(frozen=True, slots=True)
class ScorePass:
    reader: Reader
    frame: Frame
    kind: str

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> Totals:
        return Totals(self.frame, self.kind)

    def reduce(self, batches: Iterable[Batch], position: int) -> Totals:
        totals = self.empty()
        for run in self._runs(batches):
            totals.n += len(run.weights)
            totals.rss += float((run.weights * run.residuals**2).sum())
            totals.columns += np.einsum("cr,r->c", run.rows.z[0], run.weights)
            if totals.clusters is None:
                self._add_rows(run, totals)
            else:
                self._add_to_clusters(run, totals.clusters)
        return totals

    def merge(self, total: Totals, part: Totals) -> Totals:
        total.n, total.saturated = total.n + part.n, total.saturated + part.saturated
        total.rss += part.rss
        total.columns += part.columns
        total.whitened += part.whitened
        if total.clusters is not None and part.clusters is not None:
            total.clusters.merge(part.clusters)
        if total.sparse is not None and part.sparse is not None:
            total.sparse.merge(part.sparse)
        return total

    def warm(self) -> None:
        warm(sweep.expand, linear_maps.add_combination)
        if not self.frame.is_whitened:
            warm(sparse_rows.evaluate, sparse_rows.add_outer_products, sparse_rows.quadratic_forms)

    def _runs(self, batches: Iterable[Batch]) -> Iterator[_Run]:
        frame, solution = self.frame, self.frame.solution
        evaluator = RowBasis(solution.basis, solution.sums, self.reader)
        labels = {label for key in solution.sums.design.clusters for label in key}
        labels.update(solution.effects.labels if solution.effects else ())
        for block in map(self.reader.read, batches):
            if not block.count:
                continue
            positions, weights = evaluator.positions(block), self._weights(block)
            codes = {label: evaluator.codes(block, label) for label in labels}
            if any(each.min() < 0 for each in (*positions.values(), *codes.values())) or any(
                term.levels(codes).min() < 0 for term in solution.fixed_effects
            ):
                raise _changed("a level that the first did not")
            for rows in evaluator.rows(block, positions, frame.size if frame.is_whitened else 0):
                here = {label: each[rows.run] for label, each in codes.items()}
                if solution.effects:
                    rows.loadings.append(solution.effects.loadings(here))
                yield _Run(rows, here, weights[rows.run], rows.combine(frame.residual)[0])

    def _weights(self, block: Block) -> Floats:
        for source, array in zip(self.reader.sources, block.arrays, strict=True):
            if isinstance(source, Weight):
                return to_float64(array)[block.positions()]
        return np.ones(block.count)

    def _whitened(self, rows: Rows) -> Floats:
        """(directions, rows)"""
        return np.array([rows.combine(direction)[0] for direction in self.frame.directions])

    def _add_to_clusters(self, run: _Run, clusters: ClusterScores) -> None:
        scales = run.weights * run.residuals
        if self.frame.is_whitened:
            scores = np.zeros((self.frame.size, 2, len(scales)))
            np.multiply(self._whitened(run.rows), scales, out=scores[:, 0])
            clusters.add_whitened(run.codes, scores)
        else:
            clusters.add_sparse(run.codes, run.rows.vectors(scales))
        for number, term in enumerate(self.frame.solution.fixed_effects):
            clusters.meet(number, term.levels(run.codes), run.codes)

    def _add_rows(self, run: _Run, totals: Totals) -> None:
        """A frequency weight is so many rows of weight 1, each with its own score and leverage."""
        repeated = self.reader.design.options.weight_kind == "frequency"
        own = np.ones_like(run.weights) if repeated else run.weights
        scales = (np.sqrt(run.weights) if repeated else run.weights) * run.residuals
        whitened = self._whitened(run.rows) if totals.sparse is None else None
        if power := _LEVERAGE_POWERS.get(self.kind):
            room = self._room(run, own, whitened)
            totals.saturated += int(np.count_nonzero(room < _SATURATED))
            scales /= np.maximum(room, _SATURATED) ** (power / 2)
        if whitened is not None:
            whitened *= scales
            totals.whitened += whitened @ whitened.T
        elif totals.sparse is not None:
            totals.sparse.add(run.rows.vectors(scales).as_matrix())

    def _room(self, run: _Run, weights: Floats, whitened: Floats | None) -> Floats:
        """1 − each row's leverage."""
        if whitened is None:
            forms = np.empty(len(weights))
            vectors = run.rows.vectors(np.ones(len(weights)))
            sparse_rows.quadratic_forms(*vectors, self.frame.inverse, forms)
        else:
            forms = np.einsum("dr,dr->r", whitened, whitened)
        if not (effects := self.frame.solution.effects):
            return 1 - weights * forms
        levels = effects.absorbed.levels(run.codes)
        room = 1 - weights * (forms + 1 / effects.weights[0, levels])
        # The only row of an absorbed level has no influence on any coefficient.
        return np.where(effects.absorbed.counts[levels] == 1, 1.0, room)


def _check_same_rows(solution: Solution, totals: Totals) -> None:
    sums = solution.sums
    if totals.n != sums.n:
        raise _changed(f"{totals.n:,} rows where the first met {sums.n:,}")
    columns = sums.dense[sums.design.layout.tables[()].entry[0]]
    sizes = np.sqrt(sums.squares) + sums.record[record.DUST, : len(columns)] / _SAME
    rss, squares = solution.rss[0, 0], sums.squares[solution.basis.model.responses[0] + 1]
    rounding = 1e-13 if sums.record[record.PEAK].any() else 1e-26  # By the first pass's kernel.
    slack = _SAME * rss + rounding * squares + 64 * solution.rss_floor[0, 0]
    moved = np.abs(totals.columns - columns) > _SAME * sizes * sizes[0]
    if moved.any() or not abs(totals.rss - rss) <= slack:
        raise _changed("other values than the first")


def _changed(what: str) -> DataError:
    return DataError(
        f"Robust errors need a second pass over the same rows, and it met {what}. Fit a copy of "
        "the data that does not change, and use no random sampling or random functions."
    )
