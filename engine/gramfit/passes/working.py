"""What a solution's `WorkingRule` needs of each block: the rows to keep, and other fits' values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramfit.base import buffers
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.rows import RowEvaluator, Rows, may_round
from gramfit.solve.solution import Solution
from gramfit.solve.working import Observed, SeparatingStep, Working, WorkingSolution
from gramfit_kernels.arrays import DDVector, Floats

_SEPARATED = 1e-6  # A change in η far beyond what a row that stays can have had.


def observed_slots(solution: Solution) -> tuple[int, int | None, int | None]:
    """Those of the response, the offset and the model's own weight."""
    design, layout = solution.sums.design, solution.basis.layout
    weight = layout.weight if design.weights else None
    if design.offset:
        return layout.inputs[design.observed], layout.inputs[design.offset], weight
    return design.responses[0] + 1, None, weight


class _Fitted(NamedTuple):
    """What evaluates a solution's Xβ. With many fixed effects, it is slow to make."""

    solution: Solution
    coef: DDVector
    is_exact: bool

    @staticmethod
    def of(solution: Solution) -> _Fitted:
        is_exact = not may_round(solution, 0, solution.weight_sum[0])
        return _Fitted(solution, solution.fitted_coef(0), is_exact)


class WorkingPlan:
    """What the threads of one pass share."""

    def __init__(self, solution: WorkingSolution) -> None:
        self.rule = rule = solution.rule
        self.own, self.others = _Fitted.of(solution), [*map(_Fitted.of, rule.others)]
        self.left_out = [
            [*map(_Fitted.of, each)] if isinstance(each, SeparatingStep) else each
            for each in rule.left_out
        ]


class WorkingRows:
    """For one thread. The sums of every solution have the response about a centre of 0."""

    def __init__(self, plan: WorkingPlan, evaluator: RowEvaluator, reader: Reader) -> None:
        self._rule, self._evaluator = plan.rule, evaluator
        self._slots = observed_slots(plan.own.solution)
        self._others = [_LinearPredictor(other, reader) for other in plan.others]
        self._left_out = [
            [_LinearPredictor(own, reader) for own in each] if isinstance(each, list) else each
            for each in plan.left_out
        ]
        self._fitted: list[Floats] = []
        self._sampling: Floats | None = None

    def start(self, block: Block) -> Block:
        """The rows of the block that the rule keeps, whose runs are to follow."""
        for each in self._left_out:
            if not block.count:
                break
            if isinstance(each, list):
                dropped = np.abs(each[0](block) - each[1](block)) > _SEPARATED
            else:
                dropped = each.holds({at: self._evaluator.codes(block, at) for at in each.key})
            if dropped.any():
                block = block.part(np.flatnonzero(~dropped))
        self._fitted = [other(block) for other in self._others] if block.count else []
        if block.sampling_weights is not None:
            self._sampling = block.sampling_weights[block.rows if len(block.rows) else slice(None)]
        return block

    def of_run(self, rows: Rows, fitted: Floats) -> tuple[Working, Floats | None]:
        """The working values, and the model's own weights."""
        y, offset, weights = (None if slot is None else rows.z[0, slot] for slot in self._slots)
        assert y is not None
        if self._sampling is not None:
            weights = self._sampling[rows.run] * (1.0 if weights is None else weights)
        every = [fitted, *(each[rows.run] for each in self._fitted)]
        return self._rule(Observed(y, offset, weights, every)), weights


class _LinearPredictor:
    """A solution's Xβ on the rows that count."""

    def __init__(self, fitted: _Fitted, reader: Reader) -> None:
        solution, coef, is_exact = fitted
        self._effects = effects = solution.effects
        slots = effects.slots if effects else ()
        self._evaluator = RowEvaluator(
            solution.basis, solution.sums, reader, coef, slots, exact=is_exact
        )

    def __call__(self, block: Block) -> Floats:
        evaluator, effects, fitted = self._evaluator, self._effects, buffers.empty(block.count)
        labels = effects.labels if effects else ()
        # A level that is new means that the rows have changed, which the pass itself will find.
        codes = {label: np.maximum(evaluator.codes(block, label), 0) for label in labels}
        positions = evaluator.positions(block)
        for rows, values in evaluator.runs(block, positions, effects=(effects, codes)):
            fitted[rows.run] = values[0]
        return fitted
