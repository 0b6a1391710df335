"""Robust errors from a second pass over the rows, which must be the rows that were fitted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.design.layout import Weight
from gramfit.errors import DataError
from gramfit.expressions.floats import to_float64
from gramfit.inference import robust
from gramfit.inference.clusters import ClusterScores
from gramfit.inference.frame import Frame
from gramfit.inference.row_products import Exact, Rounded, Whitened, products_for
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.rows import RowBasis, Rows
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes
from gramfit.sources import Batch, Request
from gramfit_kernels import linear_maps, rounded_products, sparse_rows, sweep
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # Of 1 − leverage, which divides a squared residual.
_SATURATED = 1e-10  # Nearer than this to 1, a leverage leaves too few digits to divide by.
_SAME = 1e-8  # How far the two passes' totals may differ, relatively.


def robust_errors(
    solution: Solution,
    kind: str,
    model: Model,
    reading: Reading,
    response: int = 0,
) -> robust.Robust:
    """HC0 to HC3 or clustered errors, by reading the source again."""
    task = ScorePass.of(solution, response, kind, model.with_design(solution.sums.design).reader)
    with one_blas_thread():
        totals = reading.reduce(task)
    return task.errors(totals)


def residual_squares(solution: Solution, model: Model, reading: Reading, response: int) -> float:
    """The residual sum of squares, from each row's own residual."""
    task = ScorePass.of(solution, response, "none", model.with_design(solution.sums.design).reader)
    totals = reading.reduce(task)
    _check_same_rows(solution, response, totals)
    return totals.rss


class _Run(NamedTuple):
    rows: Rows
    codes: Codes
    weights: Floats
    residuals: Floats


class Totals:
    """The scores of some rows, and totals by which to recognise the rows."""

    def __init__(self, frame: Frame, kind: str) -> None:
        self.n, self.saturated, self.rss = 0, 0, 0.0
        self.columns = np.zeros(frame.solution.basis.layout.count)
        self.scores: ClusterScores | Whitened | Rounded | Exact | None = None
        if kind == "clustered":
            self.scores = ClusterScores(frame, from_rows=True)
        elif kind != "none":
            self.scores = products_for(frame)

    def merge(self, other: Totals) -> Totals:
        self.n, self.saturated = self.n + other.n, self.saturated + other.saturated
        self.rss += other.rss
        self.columns += other.columns
        if self.scores:
            self.scores.merge(other.scores)  # type: ignore[arg-type]
        return self


@dataclass(frozen=True, slots=True)
class ScorePass:
    reader: Reader
    frame: Frame
    kind: str

    @staticmethod
    def of(solution: Solution, response: int, kind: str, reader: Reader) -> ScorePass:
        return ScorePass(
            reader, Frame(solution, response, leverages=kind in _LEVERAGE_POWERS), kind
        )

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> Totals:
        return Totals(self.frame, self.kind)

    def reduce(self, batches: Iterable[Batch], position: int) -> Totals:
        tally = ScoreTally(self)
        for batch in batches:
            tally.add(self.reader.read(batch))
        return tally.finish()

    def merge(self, total: Totals, part: Totals) -> Totals:
        return total.merge(part)

    def warm(self) -> None:
        warm(sweep.expand, linear_maps.add_combination)
        if not self.frame.is_whitened:
            warm(rounded_products.add_half_products, rounded_products.add_by_key)
            warm(sparse_rows.evaluate, sparse_rows.add_outer_products, sparse_rows.quadratic_forms)

    def errors(self, totals: Totals) -> robust.Robust:
        """From the totals of all the rows."""
        frame = self.frame
        _check_same_rows(frame.solution, frame.response, totals)
        if isinstance(totals.scores, ClusterScores):
            return robust.from_cluster_scores(frame, totals.scores)
        assert totals.scores is not None
        return robust.heteroskedastic(frame, self.kind, totals.scores.meat(frame), totals.saturated)


class ScoreTally:
    """Takes blocks on one thread, then gives their totals."""

    def __init__(self, task: ScorePass) -> None:
        self.reader, self.frame, self.kind = task.reader, task.frame, task.kind
        solution = task.frame.solution
        self._totals = task.empty()
        self._evaluator = RowBasis(solution.basis, solution.sums, task.reader)
        self._labels = {label for key in solution.sums.design.clusters for label in key}
        self._labels.update(solution.effects.labels if solution.effects else ())

    def add(self, block: Block) -> None:
        totals = self._totals
        for run in self._runs(block) if block.count else ():
            totals.n += len(run.weights)
            totals.rss += float((run.weights * run.residuals**2).sum())
            totals.columns += np.einsum("cr,r->c", run.rows.z[0], run.weights)
            if isinstance(totals.scores, ClusterScores):
                self._add_to_clusters(run, totals.scores)
            elif totals.scores:
                self._add_rows(run, totals.scores)

    def finish(self) -> Totals:
        return self._totals

    def _runs(self, block: Block) -> Iterator[_Run]:
        frame, solution, evaluator = self.frame, self.frame.solution, self._evaluator
        positions, weights = evaluator.positions(block), self._weights(block)
        codes = {label: evaluator.codes(block, label) for label in self._labels}
        if any(each.min() < 0 for each in (*positions.values(), *codes.values())) or any(
            term.levels(codes).min() < 0 for term in solution.fixed_effects
        ):
            raise changed("a level that the first did not")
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
            clusters.add_rows(run.codes, run.rows, scales)
        for number, term in enumerate(self.frame.solution.fixed_effects):
            clusters.meet(number, term.levels(run.codes), run.codes)

    def _add_rows(self, run: _Run, products: Whitened | Rounded | Exact) -> None:
        """A frequency weight is so many rows of weight 1, each with its own score and leverage."""
        repeated = self.reader.design.options.weight_kind == "frequency"
        own = np.ones_like(run.weights) if repeated else run.weights
        scales = (np.sqrt(run.weights) if repeated else run.weights) * run.residuals
        whitened = self._whitened(run.rows) if self.frame.is_whitened else None
        if power := _LEVERAGE_POWERS.get(self.kind):
            room = self._room(run, own, whitened)
            self._totals.saturated += int(np.count_nonzero(room < _SATURATED))
            scales /= np.maximum(room, _SATURATED) ** (power / 2)
        products.add(run.rows if whitened is None else whitened, scales)  # type: ignore[arg-type]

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


def _check_same_rows(solution: Solution, response: int, totals: Totals) -> None:
    sums = solution.sums
    if totals.n != sums.n:
        raise changed(f"{totals.n:,} rows where the first met {sums.n:,}")
    columns = sums.dense[sums.design.layout.tables[()].entry[0]]
    sizes = np.sqrt(sums.squares) + sums.stats.abs_error[: len(columns)] / _SAME
    rss, squares = (
        solution.rss[0, response],
        sums.squares[solution.basis.model.responses[response] + 1],
    )
    rounding = 1e-13 if sums.stats.max_block_norm.any() else 1e-26  # By the first pass's kernel.
    slack = _SAME * rss + rounding * squares + 64 * solution.rss_floor[0, response]
    moved = np.abs(totals.columns - columns) > _SAME * sizes * sizes[0]
    if moved.any() or not abs(totals.rss - rss) <= slack:
        raise changed("other values than the first")


def changed(what: str) -> DataError:
    return DataError(
        f"This fit needs a second pass over the same rows, and it met {what}. Fit a copy of the "
        "data that does not change, and use no random sampling or random functions."
    )
