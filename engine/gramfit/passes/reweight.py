"""The Gram pass with each row's weight, and perhaps other values, taken from an earlier fit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gramfit.base import buffers
from gramfit.base.kinds import Kind
from gramfit.design import Design, Options
from gramfit.design.bases import Shape
from gramfit.formula import parse_formula
from gramfit.parallel import Reading
from gramfit.passes.accumulation import Accumulation, KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.linearisation import LinearPredictor
from gramfit.passes.model import Model
from gramfit.passes.origin import Origin
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import FittedRows, ResidualPass, WithTotals, changed_rows_error
from gramfit.passes.split import K, Split, SplitPass
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.solve.solution import Solution
from gramfit.sums.column_stats import ColumnStats
from gramfit.sums.sums import Sums
from gramfit_kernels import columns
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm
from gramfit_kernels.sweep import linearising_sweep

# New columns are summed in runs that are long enough for the fast kernel.
_RUN_ROWS, _RUN_ROWS_PER_COLUMN = 8192, 5
_FEW_LEVELS, _MOST_PRECODED = 1 << 10, 1 << 18


class NewWeights(NamedTuple):
    """For a run of rows."""

    weights: Floats  # In place of the model's own. Finite, and not negative.
    response: Floats | None = None  # In place of the model's own, which must be in no term.
    statistic: float | Floats = 0.0  # Whatever the rule wants added up over the rows.
    columns: Floats | None = None  # (`Reweighting.new_columns`, rows)


class Reweighting(NamedTuple):
    """A fit, and a rule that makes weights of its residuals. It can be pickled."""

    solution: Solution
    response: int
    rule: Callable[[FittedRows], NewWeights]
    needs_columns: bool = False  # Whether the rule reads `FittedRows.rows`.
    group_index: GroupIndex | None = None  # Of the groups, if the solution has a system for each.
    new_columns: int = 0  # How many the rule computes, to be summed in place of the model's.
    in_sweep: bool = False  # Whether a `LinearPredictor` may stand in for the rule.


class ReweightedSums(NamedTuple):
    """Sums of the model's columns share the fit's centres and level codes, so its basis applies"""

    sums: Sums
    statistic: float | Floats

    def of_new_columns(self) -> Floats:
        """Their Gram matrix."""
        return self.sums.dense[self.sums.design.layout.tables[()].entry[1:, 1:]]


class _Recoded(ReweightedSums):
    """With the level codes of the fit already, where those of a piece have their own."""


def reweighted_sums(
    model: Model,
    reading: Reading,
    reweight: Reweighting | Mapping[K, Reweighting],
    split: Split[K] | None,
    policy: KernelPolicy,
) -> ReweightedSums | dict[K, ReweightedSums]:
    """What `accumulate` gives with `reweight`."""
    if isinstance(reweight, Reweighting):
        # Pieces that each meet most levels start with them all, so that no row is coded twice.
        sums = reweight.solution.sums
        most = _MOST_PRECODED if reading.runner.most_pieces else _FEW_LEVELS
        precoded = sum(map(len, sums.levels)) <= most and not (split or sums.design.forgetting)
        task = _ReweightedPass(model, reweight, policy, precoded=precoded)
        if split is None:
            return task.checked(reading.reduce(task))
        parts = reading.reduce(SplitPass(task, split))
        task.check(parts.values())
        return {key: task.recoded(part.value) for key, part in parts.items()}
    assert split is not None
    tasks = {key: _ReweightedPass(model, each, policy) for key, each in reweight.items()}
    parts = reading.reduce(_PassByKey(next(iter(tasks.values())), split, tasks))
    return {key: task.checked(parts.get(key) or task.empty()) for key, task in tasks.items()}


class _ReweightedPass(ResidualPass[ReweightedSums]):
    def __init__(
        self,
        model: Model,
        reweighting: Reweighting,
        policy: KernelPolicy,
        *,
        precoded: bool = False,
    ) -> None:
        solution, response, self._rule, needs_columns, group_index, count, _ = reweighting
        reader = Reader.of(model.with_design(solution.sums.design.summed(reweighted=True)))
        run_rows = max(_RUN_ROWS, _RUN_ROWS_PER_COLUMN * count) if count else None
        super().__init__(reader, solution, response, needs_columns, run_rows, group_index)
        origin = replace(Origin.of(solution.sums), coded_as=solution.sums if precoded else None)
        self._is_precoded = precoded
        if count:
            reader = Reader.of(Model(_design_of_columns(count)))
            origin = Origin(reader.design.layout.origins, {}, {})
        self._gram = GramPass(reader, policy, origin=origin)
        self._predictor = (
            LinearPredictor.of(self.plan) if self.plan and reweighting.in_sweep else None
        )

    def step(self, position: int) -> _Reweight:
        return _Reweight(self._gram.start(position), self._rule, self._predictor)

    def merge_values(self, total: ReweightedSums, part: ReweightedSums) -> ReweightedSums:
        sums = self._with_codes(total).merge(part.sums)  # Cheap while the total is small.
        return _Recoded(sums, total.statistic + part.statistic)

    def warm(self) -> None:
        super().warm()
        self._gram.warm()
        if self._predictor:
            warm(linearising_sweep)

    def checked(self, found: WithTotals[ReweightedSums]) -> ReweightedSums:
        self.check([found])
        return self.recoded(found.value)

    def recoded(self, found: ReweightedSums) -> ReweightedSums:
        """With the level codes of the fit's sums."""
        sums = self._with_codes(found)
        if sums.levels and list(map(len, sums.levels)) != list(map(len, self.solution.sums.levels)):
            raise changed_rows_error("a level that the first did not")
        for key, table in sums.tables.items():
            if len(key) == 1 and table.size < (size := len(sums.levels[key[0]])):
                table.rows_for([np.arange(size, dtype=np.int32)])  # Levels that were left out.
        return ReweightedSums(sums, found.statistic)

    def _with_codes(self, found: ReweightedSums) -> Sums:
        if self._is_precoded or isinstance(found, _Recoded) or not found.sums.levels:
            return found.sums
        recoded = self.solution.sums.without_rows(found.sums.design, found.sums.centres)
        return recoded.merge(found.sums)


@dataclass(frozen=True)
class _PassByKey(SplitPass[K, WithTotals[ReweightedSums]]):
    """Each key has a pass of its own. `task` is any of them, since all read alike."""

    tasks: Mapping[K, _ReweightedPass]

    def task_for(self, key: K) -> _ReweightedPass:
        return self.tasks[key]


class _Reweight:
    def __init__(
        self,
        accumulation: Accumulation,
        rule: Callable[[FittedRows], NewWeights],
        predictor: LinearPredictor | None,
    ) -> None:
        self._accumulation, self._rule, self._predictor = accumulation, rule, predictor
        self._response_slot = accumulation.reader.design.responses[0] + 1
        self._layout = accumulation.reader.design.layout
        self._statistic: float | Floats = 0.0

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        if self._predictor:
            block, totals = self._predictor.linearised(block, self._layout.weight)
            self._accumulation.add(block)
            self._statistic += totals
            return
        inputs: dict[int, Floats] = {}  # By slot, for the whole block.
        for run in runs:
            new = self._rule(run)
            self._statistic += new.statistic
            given = {self._layout.weight: new.weights}
            if new.columns is not None:  # They may be many, so they are summed a run at a time.
                count, stats = len(new.weights), ColumnStats.of_no_rows(self._layout.slots)
                blank = Block(count, block.inputs[:0], [], stats, count, screened=True)
                self._add(blank, given | dict(enumerate(new.columns, 1)))
                continue
            if new.response is not None:
                given[self._response_slot] = new.response
            for slot, values in given.items():
                if slot not in inputs:
                    inputs[slot] = buffers.empty(block.count)
                inputs[slot][run.rows.run] = values
        if inputs:
            self._add(block, inputs)

    def finish(self) -> ReweightedSums:
        return ReweightedSums(self._accumulation.finish(), self._statistic)

    def _add(self, block: Block, by_slot: Mapping[int, Floats]) -> None:
        """Sum the block with these inputs, which have a value for each row that counts."""
        weight = self._layout.weight
        roles = {
            s: (columns.WEIGHT if s == weight else columns.LINEAR, v) for s, v in by_slot.items()
        }
        self._accumulation.add(block.with_inputs(roles))


@functools.lru_cache(maxsize=8)
def _design_of_columns(count: int) -> Design:
    """A design that sums this many numeric columns, in slots 1 to `count`."""
    terms = " + ".join(["1", *(f"x{number}" for number in range(1, count))])
    design = Design.bind(parse_formula(f"y ~ {terms}"), Options(), lambda _: Shape(Kind.NUMBER))
    return design.summed(reweighted=True)
