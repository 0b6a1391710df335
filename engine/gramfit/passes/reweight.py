"""The Gram pass with each row's weight, and perhaps its response, taken from an earlier fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit.base import buffers
from gramfit.passes.accumulation import Accumulation, KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.model import Model
from gramfit.passes.origin import Origin
from gramfit.passes.reading.block import Block
from gramfit.passes.residuals import FittedRows, ResidualPass, WithTotals, changed
from gramfit.solve.groups.directory import Directory
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums
from gramfit_kernels import columns
from gramfit_kernels.arrays import Floats


class NewWeights(NamedTuple):
    """For a run of rows."""

    weights: Floats  # In place of the model's own. Finite, and not negative.
    response: Floats | None = None  # In place of the model's own, which must be in no term.
    statistic: float | Floats = 0.0  # Whatever the rule wants added up over the rows.


class Reweighting(NamedTuple):
    """A fit, and a rule that makes weights of its residuals. It can be pickled."""

    solution: Solution
    response: int
    rule: Callable[[FittedRows], NewWeights]
    needs_columns: bool = False  # Whether the rule reads `FittedRows.rows`.
    directory: Directory | None = None  # Of the groups, if the solution has a system for each.


class ReweightedSums(NamedTuple):
    """Finished, they have the centres and level codes of the fit's sums, so its basis serves."""

    sums: Sums
    statistic: float | Floats


class ReweightedPass(ResidualPass[ReweightedSums]):
    def __init__(self, model: Model, reweighting: Reweighting, policy: KernelPolicy) -> None:
        solution, response, self._rule, needs_columns, directory = reweighting
        reader = model.with_design(solution.sums.design.summed(reweighted=True)).reader
        super().__init__(
            reader, solution, response, needs_columns=needs_columns, directory=directory
        )
        self._gram = GramPass(reader, policy, origin=Origin.of(solution.sums))

    def step(self, position: int) -> _Reweight:
        slot = self.solution.basis.model.responses[self.response] + 1
        return _Reweight(self._gram.start(position), self._rule, slot)

    def merge_values(self, total: ReweightedSums, part: ReweightedSums) -> ReweightedSums:
        return ReweightedSums(total.sums.merge(part.sums), total.statistic + part.statistic)

    def warm(self) -> None:
        super().warm()
        self._gram.warm()

    def finished(self, found: WithTotals[ReweightedSums]) -> ReweightedSums:
        """With the level codes of the fit's sums."""
        sums, first = found.value.sums, self.solution.sums
        if first.levels:
            recoded = Sums(sums.design)
            for label, levels in enumerate(first.levels):
                recoded.encode(label, levels.packed)
            sums = recoded.merge(sums)
        if list(map(len, sums.levels)) != list(map(len, first.levels)):
            raise changed("a level that the first did not")
        return ReweightedSums(sums, found.value.statistic)


class _Reweight:
    def __init__(
        self, accumulation: Accumulation, rule: Callable[[FittedRows], NewWeights], response: int
    ) -> None:
        self._accumulation, self._rule, self._response_slot = accumulation, rule, response
        self._statistic: float | Floats = 0.0

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        weights, response = buffers.empty(block.count), None
        for run in runs:
            new = self._rule(run)
            weights[run.rows.run] = new.weights
            if new.response is not None:
                response = buffers.empty(block.count) if response is None else response
                response[run.rows.run] = new.response
            self._statistic += new.statistic
        weight_slot = self._accumulation.reader.design.layout.weight
        block = _with_input(block, weight_slot, columns.WEIGHT, weights)
        if response is not None:
            block = _with_input(block, self._response_slot, columns.LINEAR, response)
        self._accumulation.add(block)

    def finish(self) -> ReweightedSums:
        return ReweightedSums(self._accumulation.finish(), self._statistic)


def _with_input(block: Block, slot: int, role: int, values: Floats) -> Block:
    """The block with these values, one for each row that counts, as the slot's input."""
    described = [0] * columns.FIELDS
    described[columns.ADDRESS], described[columns.STORAGE] = values.ctypes.data, columns.BY_USED_ROW
    described[columns.TICKS], described[columns.ROLE], described[columns.SLOT] = 1, role, slot
    others = [each for each in block.inputs.tolist() if each[columns.SLOT] != slot]
    inputs = np.array([*others, described], np.int64)
    return replace(block, inputs=inputs, arrays=[*block.arrays, values])
