"""A second pass, which gives each row's residual and checks that the rows are the fitted ones."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gramfit.base import buffers
from gramfit.design.factors import Discrete
from gramfit.errors import DataError
from gramfit.parallel import Reading
from gramfit.passes.block_pass import BlockPass, Reducer
from gramfit.passes.group_finder import GroupFinder
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.rows import (
    MOST_CANCELLATION,
    RowEvaluator,
    Rows,
    coded_labels,
    dense_loadings,
    greatest_inflation,
)
from gramfit.passes.working import WorkingPlan, WorkingRows, observed_slots
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes
from gramfit.solve.working import Working, WorkingSolution
from gramfit.sources.piece import Batch
from gramfit_kernels import combination, linear_maps
from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.compiling import warm

V = TypeVar("V")
V_co = TypeVar("V_co", covariant=True)

_TOLERANCE = 1e-8  # The relative tolerance between the two passes' totals.
_WORKING_TOLERANCE = 1e-6  # The same, if their weights are a step of Newton's method apart.
_NONE = np.empty(0)


class FittedRows(NamedTuple):
    """A run of rows, which lasts until the next. Any absorbed levels have its last loadings.

    For a generalised linear model, the weights and the residuals are the working ones, and their
    products are formed only under a final rule.
    """

    rows: Rows
    codes: Codes  # Of the labels of the categories, the clusters and the fixed effects.
    weights: Floats | None
    residuals: Floats
    weighted_residuals: Floats
    weighted_squares: Floats
    groups: Indices | None = None  # Each row's system, if the solution is of groups.
    precisions: Floats | None = None  # The weights, without any that count repeated rows.
    working: Working | None = None


class RowStep(Protocol[V_co]):
    """What one thread computes from the residuals."""

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        """The runs are the block's rows that count. The totals are only of those that it takes."""

    def finish(self) -> V_co: ...


@dataclass(slots=True)
class Totals:
    """Totals over some rows, which show whether two passes read the same ones."""

    column_sums: Floats
    n: int
    rss: Floats  # By system.

    @staticmethod
    def of_no_rows(solution: Solution) -> Totals:
        return Totals(np.zeros(solution.basis.layout.count), 0, np.zeros(len(solution.counts)))

    def __add__(self, other: Totals) -> Totals:
        return Totals(self.column_sums + other.column_sums, self.n + other.n, self.rss + other.rss)


class WithTotals(NamedTuple, Generic[V]):
    value: V
    totals: Totals


class ResidualPass(BlockPass[WithTotals[V]]):
    """Subclasses say what is computed from the residuals."""

    def __init__(
        self,
        reader: Reader,
        solution: Solution,
        response: int,
        needs_columns: bool = False,
        run_rows: int | None = None,
        group_index: GroupIndex | None = None,
    ) -> None:
        """With `needs_columns`, the runs hold all the basis and not only the residuals.

        `run_rows` is as in `RowEvaluator`. With a `group_index`, the solution has a system for each
        of its groups, and other rows are left out.
        """
        self.reader, self.solution, self.response = reader, solution, response
        self.run_rows, self.group_index = run_rows, group_index
        by_system = solution.solved.augmented_coef[:, response]
        self.coefficients = -np.ascontiguousarray(by_system.swapaxes(0, 1)).reshape(2, -1)
        layout = solution.basis.layout
        self.slots = {layout.weight} - {-1}
        if solution.effects:
            self.coefficients = -solution.extended_coef[response]
            self.slots |= solution.effects.slots
        self.labels, self.is_exact = coded_labels(solution), True
        self.plan = WorkingPlan(solution) if isinstance(solution, WorkingSolution) else None
        if self.plan:
            _, self.coefficients, self.is_exact = self.plan.own
            self.is_exact |= needs_columns and greatest_inflation(solution) > MOST_CANCELLATION**2
            self.slots.update(filter(None, observed_slots(solution)))
        if needs_columns:
            self.slots.update(dense_loadings(solution.basis).columns.tolist())

    @abstractmethod
    def step(self, position: int) -> RowStep[V]: ...

    @abstractmethod
    def merge_values(self, total: V, part: V) -> V: ...

    def start(self, position: int) -> Reducer[WithTotals[V]]:
        return _Residuals(self, self.step(position))

    def merge(self, total: WithTotals[V], part: WithTotals[V]) -> WithTotals[V]:
        return WithTotals(self.merge_values(total.value, part.value), total.totals + part.totals)

    def warm(self) -> None:
        warm(combination.combine, linear_maps.add_combination)
        if self.plan:
            self.plan.rule.warm()

    def check(self, parts: Iterable[WithTotals[V]]) -> None:
        """Raise unless the parts together have the rows, column sums and RSS of the solution."""
        solution, sums, layout = self.solution, self.solution.sums, self.solution.basis.layout
        if self.plan and not self.plan.rule.is_final:
            return
        totals = sum((part.totals for part in parts), Totals.of_no_rows(solution))
        if totals.n != (n := int(solution.counts.sum())):
            raise changed_rows_error(f"{totals.n:,} rows where the first met {n:,}")
        if self.plan:  # The column sums were taken without the working weights.
            rss, size = solution.rss[0, 0], sums.squares[sums.design.responses[0] + 1]
            if not abs(totals.rss[0] - rss) <= _WORKING_TOLERANCE * rss + 1e-18 * (
                size + sums.dense[0]
            ):
                raise changed_rows_error("other values than the first")
            return
        norms = np.sqrt(sums.squares) + sums.stats.abs_error[: layout.count] / _TOLERANCE
        basis, slots = solution.basis, np.arange(layout.count, dtype=np.int32)
        column_sums = sums.dense[layout.tables[()].entry[0]]
        squares = (solution.system.of_responses(solution.system.norms)[:, self.response] ** 2).sum()
        if self.group_index:
            (places,), slots, _ = dense_loadings(basis)
            column_sums = solution.system.gram[:, 0, 0, places].sum(axis=0)
        same = (
            np.abs(totals.column_sums[slots] - column_sums) <= _TOLERANCE * norms[slots] * norms[0]
        )
        rss, floor = solution.rss[:, self.response], solution.rss_floor[:, self.response]
        rounding = 1e-13 if sums.stats.max_block_norm.any() else 1e-26  # By the first's kernel.
        slack = _TOLERANCE * rss + rounding * squares + 64 * floor
        if not (same.all() and (np.abs(totals.rss - rss) <= slack).all()):
            raise changed_rows_error("other values than the first")


class _Residuals(Reducer[WithTotals[V]]):
    def __init__(self, task: ResidualPass[V], step: RowStep[V]) -> None:
        solution = task.solution
        self.reader, self._task, self._step = task.reader, task, step
        self._evaluator = RowEvaluator(
            solution.basis,
            solution.sums,
            task.reader,
            task.coefficients,
            task.slots,
            task.run_rows,
            len(solution.counts),
            exact=task.is_exact,
        )
        self._working = task.plan and WorkingRows(task.plan, self._evaluator, task.reader)
        self._is_frequency = solution.sums.design.options.weight_kind == "frequency"
        self._totals = Totals.of_no_rows(solution)
        self._finder = GroupFinder(task.group_index, task.reader) if task.group_index else None

    def read(self, batch: Batch) -> Block:
        """If the first pass dropped no row, a NaN is a changed row, and the totals will show it."""
        block = self.reader.read(batch, screen=self._task.solution.sums.dropped > 0)
        self.add(block)
        return block

    def add(self, block: Block) -> None:
        if not block.count:
            return
        codes = {label: self._evaluator.codes(block, label) for label in self._task.labels}
        block = replace(block, codes=codes)
        block = self._working.start(block) if self._working else block
        groups = self._finder.groups(block) if self._finder and block.count else None
        if groups is not None and groups.min() < 0:
            kept = np.flatnonzero(groups >= 0)
            block, groups = block.part(kept), groups[kept]
        if not block.count:
            return
        positions, terms = self._evaluator.positions(block), self._task.solution.fixed_effects
        if any(each.min() < 0 for each in (*positions.values(), *block.codes.values())) or any(
            term.levels(block.codes).min() < 0 for term in terms
        ):
            raise changed_rows_error("a level that the first did not")
        self._step.add(block, self._runs(block, positions, groups))

    def finish(self) -> WithTotals[V]:
        return WithTotals(self._step.finish(), self._totals)

    def _runs(
        self, block: Block, positions: dict[Discrete, Indices], groups: Indices | None
    ) -> Iterator[FittedRows]:
        solution, evaluator, totals = self._task.solution, self._evaluator, self._totals
        weight, codes, plan = solution.basis.layout.weight, block.codes, self._task.plan
        effects = solution.effects, codes
        column_sums = totals.column_sums[:0] if self._working else totals.column_sums
        for rows, values in evaluator.runs(block, positions, column_sums, groups, effects):
            here = {label: each[rows.run] for label, each in codes.items()}
            residuals, weights = values[0], rows.z[0, weight] if weight >= 0 else None
            precisions, working = None if self._is_frequency else weights, None
            if self._working:
                working, prior = self._working.of_run(rows, values[0])
                weights, residuals = working.weights, working.residuals
                if plan and not plan.rule.is_final:
                    yield FittedRows(rows, here, weights, residuals, _NONE, _NONE, working=working)
                    continue
                precisions = (
                    weights / prior if self._is_frequency and prior is not None else weights
                )
            weighted = (
                residuals if weights is None else buffers.apply(np.multiply, weights, residuals)
            )
            # The residuals' low words are not needed, and their memory is still in cache.
            squares = np.multiply(weighted, residuals, out=values[1])
            totals.n += len(squares)
            own = None if groups is None else groups[rows.run]
            if own is None:
                totals.rss += squares.sum()
            else:
                np.add.at(totals.rss, own, squares)
            yield FittedRows(
                rows, here, weights, residuals, weighted, squares, own, precisions, working
            )


class _TotalsPass(ResidualPass[None]):
    def step(self, position: int) -> RowStep[None]:
        return _NoStep()

    def merge_values(self, total: None, part: None) -> None:
        return None


class _NoStep:
    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        for _ in runs:
            pass

    def finish(self) -> None:
        return None


def residual_squares(solution: Solution, model: Model, reading: Reading, response: int) -> float:
    """The residual sum of squares, from each row's own residual."""
    task = _TotalsPass(Reader.of(model.with_design(solution.sums.design)), solution, response)
    found = reading.reduce(task)
    task.check([found])
    return float(found.totals.rss[0])


def changed_rows_error(what: str) -> DataError:
    return DataError(
        f"This fit needs a second pass over the same rows, and it met {what}. Fit a copy of the "
        "data that does not change, and use no random sampling or random functions."
    )
