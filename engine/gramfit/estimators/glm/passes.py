"""The reweighted passes of one fit."""

from __future__ import annotations

from dataclasses import replace

from gramfit.estimators.glm.rules import ObservedRule
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.refinement import refined
from gramfit.passes.residuals import FittedRows
from gramfit.passes.reweight import NewWeights, ReweightedSums, Reweighting
from gramfit.passes.rows import greatest_inflation
from gramfit.passes.sample import Sample, SampleReading
from gramfit.solve.solution import Solution
from gramfit.solve.working import WorkingSolution
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

_LONG_ROWS = 1 << 17  # Fewer are not worth rounded sums, or compiling another sweep.
_MOST_INFLATION = 1e3  # Of a variance.


def _working_values(run: FittedRows) -> NewWeights:
    assert run.working is not None
    return NewWeights(run.working.weights, run.working.response, run.working.statistic)


class Passes:
    """Runs one fit's reweighted passes, and numbers them for the progress bar."""

    def __init__(self, model: Model, reading: Reading, first: Sums, sample: Sample | None) -> None:
        self._model, self._reading, self._first, self._count = model, reading, first, 1
        self._sample = None if sample is None else SampleReading(sample, reading.runner)
        self.sample_size = 0 if sample is None else sample.row_count()
        self._is_long = first.n >= _LONG_ROWS

    def tolerates_rounding(self, solution: Solution) -> bool:
        """Whether a step from it may be summed in float64: no rank is in doubt, little cancels."""
        effects = solution.effects
        if not self._is_long or (effects and (effects.sparse or effects.largest.has_slopes)):
            return False
        # The constant, and a reference level of each small fixed effect.
        redundant = len(effects.hidden.spanned) + len(effects.hidden.dummies) if effects else 0
        has_full_rank = int(solution.solved.aliased.sum()) <= redundant
        return has_full_rank and greatest_inflation(solution) <= _MOST_INFLATION

    def run(
        self, solution: Solution, rule: ObservedRule, *, exact: bool = True
    ) -> tuple[Sums, float | Floats]:
        """Sums that can be solved as the first were, and the rule's statistic."""
        sums, statistic = self._summed(self._next_reading(), solution, rule, exact)
        if shared := self._first.shared:
            found, sums = sums, shared.about_levels(self._first.offsets, sums)
            response = sums.design.responses[0] + 1  # Its range is no longer that of the first.
            sums.stats.extents[:, response] = found.stats.extents[:, response]
        return sums.merge_left_out(self._first), statistic

    def run_on_sample(self, solution: Solution, rule: ObservedRule) -> ReweightedSums:
        """Estimates of what `run` gives, but for the counts of rows."""
        assert self._sample is not None
        found = self._summed(self._sample, solution, rule, not self.tolerates_rounding(solution))
        found.sums.merge_left_out(self._first)  # A pass from their solution must expect NaNs too.
        return found

    def refined(self, solution: Solution, rule: ObservedRule) -> Solution:
        """A step from it, summed in its whitened columns, which are not collinear."""
        return refined(WorkingSolution.under(rule, solution), self._model, self._next_reading())

    def _next_reading(self) -> Reading:
        self._count += 1
        runner = replace(self._reading.runner, label=f"Pass {self._count}")
        return Reading(self._reading.source, runner)

    def _summed(
        self, reading: Reading, solution: Solution, rule: ObservedRule, exact: bool
    ) -> ReweightedSums:
        policy = KernelPolicy.EXACT if exact else KernelPolicy.ROUNDED
        working = WorkingSolution.under(rule, solution)
        reweight = Reweighting(working, 0, _working_values, in_sweep=self._is_long)
        return accumulate(self._model, reading, reweight=reweight, policy=policy)

    def solve(
        self, sums: Sums, *, allow_few_rows: bool = True, dispersion: float | None = None,
        earlier: Solution | None = None,
    ) -> Solution:  # fmt: skip
        """REML chooses the strengths of any smooths, given the last two arguments."""
        threads = self._reading.runner.threads
        found = Solution.unsmoothed(
            sums, sums.design, allow_few_rows=allow_few_rows, threads=threads
        )
        return found.smoothed(dispersion, earlier)
