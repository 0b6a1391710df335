"""Newton's method with a line search, on a fixed set of rows."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit.estimators.glm.families import RowTotals
from gramfit.estimators.glm.level_steps import with_exact_levels
from gramfit.estimators.glm.line_search import DEVIANCE_ROUNDING, Line
from gramfit.estimators.glm.null_model import NullModel
from gramfit.estimators.glm.passes import Passes
from gramfit.estimators.glm.rules import (
    Iterate,
    NewtonRule,
    ObservedRule,
    Saturated,
    SlopeRule,
    Statistics,
)
from gramfit.estimators.glm.sampled import corrected, is_sample_enough, sampled_start
from gramfit.estimators.glm.separation import (
    DivergingTerms,
    TermScales,
    binary_counts,
    mean_response,
    no_maximum_error,
)
from gramfit.estimators.glm.start import as_solution, first_guess
from gramfit.estimators.glm.step_bound import step_bound
from gramfit.estimators.least_squares import needs_refining
from gramfit.passes.residuals import changed_rows_error
from gramfit.solve.solution import Solution
from gramfit.solve.working import SeparatingStep
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats
from gramfit_kernels.likelihoods import MOVING

MOST_PASSES = 250
_MOST_IDLE = 100  # Steps in a row that lower the deviance by no more than its rounding.
_MOST_RETREATS = 8  # From points whose weights are too uneven to solve with.
_TOLERANCE = 1e-9  # For the last step, in standard errors.
_STILL = 2e-10  # A relative change in the weights. It moves no standard error by more than half.
_LONG = 1e-3  # A change in η after which even a corrected step seldom ends the fit.
_LOOSE = 1e-2  # A bound on a short step that even a corrected one will leave too high.
_MOST_ROUNDED = 3  # Of the iterations, whose sums may be in float64.
_MOST_CORRECTED = 4  # Of the iterations, so that those which may show separation are Newton's own.
_MODERATE = 0.3  # A typical change in η beyond which the sample cannot correct a step.
_MOST_FIRST_RISE = 1e4  # Of the deviance, as a ratio.
_MILD_RISE = 10.0  # After which half the step is tried, since a search costs several passes.
_SLOW = 7  # From this iteration on, even long steps are measured, for they may show separation.
_MOST_FULL_STEPS = 10  # In a row. In an exponential tail, each moves η by only about 1.


class Maximum(NamedTuple):
    solution: Solution
    deviance: float
    null_deviance: float
    loglik: float
    dispersion: float
    has_fractions: bool


class SeparationFound(NamedTuple):
    """A step along which the likelihood rises for ever."""

    step: SeparatingStep
    terms: DivergingTerms


class _Step(NamedTuple):
    """A step that was taken, and what the pass at its end found."""

    line: Line
    length: float
    sums: Sums
    found: Statistics
    is_measured: bool
    is_exact: bool  # Only such a pass may be the last.


class Newton:
    def __init__(
        self, passes: Passes, rule: ObservedRule, observed: Sums, mean_offset: float
    ) -> None:
        """`observed` are the sums that the rule gives."""
        self._passes, self._observed, self._family = passes, observed, rule.family
        design, linear = observed.design, passes.solve(observed)
        is_frequency = design.options.weight_kind == "frequency"
        self._rule = NewtonRule(rule.family, rule.left_out, is_frequency=is_frequency)
        self._observations, self._uses_sample = rule.observations, is_sample_enough(passes, linear)
        has_constant = bool(design.formula.intercept or linear.centred)
        constant = float(self._family.link_function(np.array(mean_response(observed))))
        self._null = NullModel(constant - mean_offset if has_constant else 0.0, has_constant)
        self._saturated: Saturated | None = None  # At a dispersion of 1.
        if self._family.is_binomial and not design.offset and (counts := binary_counts(observed)):
            outcomes, eta = np.arange(2.0), np.full(2, self._null.constant)  # They need no pass.
            self._null.update(self._family.linearised(outcomes, eta, np.array(counts))[1])
            self._saturated = Saturated(0.0, 0)
        self._linear, self.iterations = linear, 0

    def maximise(self) -> Maximum | SeparationFound:
        line = self._start(self._linear)
        del self._linear  # With many fixed effects, it is large.
        target = last = line.target
        scales, aliased = TermScales.of(last), last.solved.aliased
        uncorrected: Line | None = None  # Newton's own, if its target has been corrected.
        length, is_near, is_short = 1.0, False, False
        idle = full_steps = retreats = 0
        while self.iterations < MOST_PASSES and idle < _MOST_IDLE:
            if full_steps >= _MOST_FULL_STEPS:
                length = self._best_length(line, longer=True)
                full_steps = _MOST_FULL_STEPS - 4 if length > 2 else 0
            step = self._descend(line, uncorrected, length, is_near=is_near, is_short=is_short)
            line, uncorrected, found, last = step.line, None, step.found, step.line.target
            if line.base.solution and found.step.diverging and not found.step.others_moved:
                separating = SeparatingStep(last, line.base.solution)
                return SeparationFound(separating, DivergingTerms.of(separating, scales))
            idle = idle + 1 if line.at_base.deviance - found.totals.deviance <= line.rounding else 0
            full_steps = full_steps + 1 if step.length >= 1 else 0
            target = self._solve(step.sums, found, last)
            if (target.solved.aliased != aliased).any() or scales.lost_in(target):
                # The weights of all the rows behind some coefficient have vanished.
                if idle or (retreats := retreats + 1) > _MOST_RETREATS:
                    break
                length = min(step.length, 1.0) / 2
                continue
            bound = step_bound(target, last, self._observed) if step.length == 1 else math.inf
            if self._has_converged(step, target, bound):
                return self._maximum(*self._refined(target.checked(), found))
            line, length = Line(line.at(step.length), found.totals, target), 1.0
            typical = _typical_change(found.totals, target)
            del step  # It holds the last base's sums, which may be large.
            if better := self._corrected(last, target, bound, typical):
                line, uncorrected = line._replace(target=better), line
            is_near = typical <= MOVING or bound <= _LONG
            # Measuring costs a second linear predictor, which a tight bound makes needless.
            is_short = typical <= MOVING and not bound < (_LOOSE if uncorrected else MOVING)
        terms = DivergingTerms.of(SeparatingStep(target, last), scales)
        terms = terms._replace(columns=terms.columns or scales.lost_in(target))
        has_offset = bool(self._observed.design.offset)
        raise no_maximum_error(terms, self.iterations, MOST_PASSES, has_offset=has_offset)

    def _corrected(
        self, point: Solution, target: Solution, bound: float, typical: float
    ) -> Solution | None:
        if self.iterations > _MOST_CORRECTED or bound <= MOVING:
            return None
        if self._uses_sample and typical <= _MODERATE and bound < math.inf:
            return corrected(self._passes, self._rule, point, target)
        return self._with_exact_levels(target)

    def _with_exact_levels(self, target: Solution) -> Solution | None:
        return with_exact_levels(target, self._observed) if self._family.name == "poisson" else None

    def _descend(
        self, line: Line, uncorrected: Line | None, length: float, *, is_near: bool, is_short: bool
    ) -> _Step:
        """Try the length, then Newton's own target, and then shorter steps."""
        # The first step was not taken from the null model, so it need not descend from it.
        most_rise = 1.0 if line.base.solutions else _MOST_FIRST_RISE
        has_searched = False
        while True:
            should_measure = length == 1 and (is_short or self.iterations >= _SLOW)
            before = line.base.solution if should_measure else None
            is_far_off = self.iterations < _MOST_ROUNDED and not is_near
            exact = not (is_far_off and self._passes.tolerates_rounding(line.target))
            sums, found = self._pass(line.at(length), before, exact=exact)
            rise = line.rise(length, found.totals)
            if rise <= most_rise or self.iterations >= MOST_PASSES:
                return _Step(line, length, sums, found, before is not None, exact)
            if uncorrected:
                line, uncorrected, self._uses_sample = uncorrected, None, False
            elif has_searched or (length >= 1 and rise <= _MILD_RISE):
                length = min(1.0, length / 2)
            else:
                length, has_searched = self._best_length(line, longer=False), True

    def _best_length(self, line: Line, *, longer: bool) -> float:
        def slopes_at(lengths: Floats) -> Floats:
            rule = SlopeRule(
                self._family, self._rule.left_out, others=line.base.solutions, base=line.base,
                lengths=tuple(lengths),
            )  # fmt: skip
            self.iterations += 1
            return np.asarray(self._passes.run(line.target, rule)[1])

        return line.best_length(slopes_at, longer=longer)

    def _start(self, linear: Solution) -> Line:
        """From the null model to the first target."""
        guess, rule = first_guess(self._rule, linear)
        null = replace(self._null)
        if self._uses_sample and (found := sampled_start(self._passes, rule, guess, linear, null)):
            if self._observed.design.offset:  # Otherwise the constant is exact already.
                self._null.constant = null.constant
            assert null.totals is not None
            return Line(Iterate((), (), self._null.constant), null.totals, found)
        may_round = self._passes.tolerates_rounding(linear)
        if may_round and (plain := as_solution(rule, linear)):
            guess, rule = plain, replace(self._rule, shares=(1.0,))
        for exact in (False, True) if may_round else (True,):
            sums, statistics = self._run(guess, rule, exact=exact)
            first = self._solve(sums, statistics, linear, allow_few_rows=bool(self._rule.left_out))
            if exact or self._passes.tolerates_rounding(first):  # It settles the rank.
                break
        first = self._with_exact_levels(first) or first
        assert self._null.totals is not None
        return Line(Iterate((), (), self._null.constant), self._null.totals, first)

    def _solve(
        self, sums: Sums, found: Statistics, last: Solution, *, allow_few_rows: bool = True
    ) -> Solution:
        """Smooths are chosen afresh for each working model: Gu's performance iteration."""
        dispersion = self._dispersion(found, last)
        return self._passes.solve(
            sums, allow_few_rows=allow_few_rows, dispersion=dispersion if dispersion > 0 else None,
            earlier=last,
        )  # fmt: skip

    def _pass(
        self, point: Iterate, before: Solution | None, *, exact: bool
    ) -> tuple[Sums, Statistics]:
        """`before` is where the step to the point began, if it is to be measured."""
        own, *others = point.solutions
        rule = replace(
            self._rule, others=(*others, *filter(None, [before])), shares=point.shares,
            constant=point.constant, measures_step=before is not None,
        )  # fmt: skip
        return self._run(own, rule, exact=exact)

    def _run(
        self, solution: Solution, rule: NewtonRule, *, exact: bool = True
    ) -> tuple[Sums, Statistics]:
        rule = replace(rule, null=self._null.next_constant, saturates=not self._saturated)
        sums, statistic = self._passes.run(solution, rule, exact=exact)
        if sums.n != self._observed.n:
            raise changed_rows_error(f"{sums.n:,} rows where the first met {self._observed.n:,}")
        self.iterations += 1
        found = Statistics.of(statistic)
        self._null.update(found.null)
        self._saturated = self._saturated or found.saturated
        return sums, found

    def _has_converged(self, step: _Step, solution: Solution, bound: float) -> bool:
        """Whether the pass was at the maximum, so that its weights give the covariance.

        The `bound` on the next step may show it. Where that is loose, the last step must: one that
        changed each η by Δ leaves a next one of at most about √Σ weight·Δ⁴, in the norm of the
        Hessian. Under separation that shrinks too, but some rows keep moving.
        """
        size, variance = step.found.step, np.fmax(self._dispersion(step.found, solution), 1e-30)
        was_short = step.is_measured and size.fourth_powers <= _TOLERANCE**2 * variance
        is_still = bound * self._family.weight_sensitivity <= _STILL * min(1.0, math.sqrt(variance))
        is_settled = (was_short or is_still) and step.is_measured and not size.moving
        is_settled |= is_still and self.iterations <= _SLOW  # Later, rows may lie far in a tail.
        return bool(step.is_exact and is_settled and self._null.deviance is not None)

    def _refined(self, solution: Solution, found: Statistics) -> tuple[Solution, Statistics]:
        """With the digits that the sums of nearly collinear columns have lost."""
        if solution.smooths or not needs_refining(solution):
            return solution, found
        for _ in range(2):  # One step reaches the maximum, and the next has the weights there.
            solution = self._passes.refined(solution, replace(self._rule, shares=(1.0,)))
            self.iterations += 1
        return solution, self._pass(Iterate.at(solution), None, exact=True)[1]

    def _dispersion(self, found: Statistics, solution: Solution) -> float:
        """Pearson's estimate, unless it is known."""
        if self._family.has_known_dispersion:
            return 1.0
        df = self._observations - float(solution.parameters[0])
        return found.totals.squared_scores / df if df > 0 else math.nan

    def _maximum(self, solution: Solution, last: Statistics) -> Maximum:
        start = self._saturated or last.saturated
        deviance, dispersion = max(0.0, last.totals.deviance), self._dispersion(last, solution)
        loglik = math.nan
        if dispersion > 0:
            loglik = self._saturated_loglik(solution, start.loglik, dispersion) - deviance / (
                2 * dispersion
            )
        assert self._null.deviance is not None
        has_fractions = self._family.has_known_dispersion and start.fractions > 0
        return Maximum(solution, deviance, self._null.deviance, loglik, dispersion, has_fractions)

    def _saturated_loglik(self, solution: Solution, at_one: float, dispersion: float) -> float:
        """The first pass found it at a dispersion of 1. Rows of equal precision gain alike."""
        if dispersion == 1:
            return at_one
        if self._observed.design.weights and not self._rule.is_frequency:
            rule = replace(self._rule, shares=(1.0,), dispersion=dispersion, saturates=True)
            return Statistics.of(self._passes.run(solution, rule)[1]).saturated.loglik
        of_one_row = partial(self._family.saturated_loglik, np.ones(1), None, None)
        return at_one + self._observations * (of_one_row(dispersion) - of_one_row(1.0))


def _typical_change(totals: RowTotals, target: Solution) -> float:
    """The root mean square of the step in η, which is what it explains of the working residuals."""
    explained = (1 - DEVIANCE_ROUNDING) * totals.squared_residuals - target.solved.rss[0, 0, 0]
    return math.sqrt(max(explained, 0.0) / totals.curvature)
