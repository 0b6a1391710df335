"""The reweighted passes of one fit."""

from __future__ import annotations

from dataclasses import replace

from gramfit.estimators.glm.rules import ObservedRule
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.residuals import FittedRows
from gramfit.passes.reweight import NewWeights, Reweighting
from gramfit.solve.solution import Solution
from gramfit.solve.working import WorkingSolution
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats


def _working_values(run: FittedRows) -> NewWeights:
    assert run.working is not None
    return NewWeights(run.working.weights, run.working.response, run.working.statistic)


class Passes:
    """Runs one fit's reweighted passes, and numbers them for the progress bar."""

    def __init__(self, model: Model, reading: Reading, first: Sums) -> None:
        self._model, self._reading, self._first, self._count = model, reading, first, 1

    def run(self, solution: Solution, rule: ObservedRule) -> tuple[Sums, float | Floats]:
        """Sums that can be solved as the first were, and the rule's statistic."""
        self._count += 1
        runner = replace(self._reading.runner, label=f"Pass {self._count}")
        sums, statistic = accumulate(
            self._model,
            Reading(self._reading.source, runner),
            reweight=Reweighting(WorkingSolution(solution, rule), 0, _working_values),
            policy=KernelPolicy.EXACT,
        )
        if shared := self._first.shared:
            found, sums = sums, shared.about_levels(self._first.offsets, sums)
            response = sums.design.responses[0] + 1  # Its range is no longer that of the first.
            sums.stats.extents[:, response] = found.stats.extents[:, response]
        return sums.merge_left_out(self._first), statistic

    def solve(self, sums: Sums, *, allow_few_rows: bool = True) -> Solution:
        threads = self._reading.runner.threads
        return Solution.of(sums, sums.design, allow_few_rows=allow_few_rows, threads=threads)
