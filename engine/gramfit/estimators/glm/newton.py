"""Newton's method with step halving, on a fixed set of rows."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit.estimators.glm.families import RowTotals
from gramfit.estimators.glm.null_model import NullModel
from gramfit.estimators.glm.passes import Passes, tolerates_rounding
from gramfit.estimators.glm.rules import Iterate, NewtonRule, ObservedRule, Saturated, Statistics
from gramfit.estimators.glm.sampled import corrected, is_sample_enough, sampled_start
from gramfit.estimators.glm.separation import (
    DivergingTerms,
    TermScales,
    binary_counts,
    mean_response,
    no_maximum_error,
)
from gramfit.estimators.glm.start import first_guess
from gramfit.estimators.glm.step_bound import step_bound
from gramfit.passes.residuals import changed_rows_error
from gramfit.solve.solution import Solution
from gramfit.solve.working import SeparatingStep
from gramfit.sums.sums import Sums
from gramfit_kernels.likelihoods import MOVING

MOST_PASSES = 250
_MOST_IDLE = 100  # Steps in a row that lower the deviance by no more than its rounding.
_TOLERANCE = 1e-9  # For the last step, in standard errors.
_STILL = 2e-10  # A change in η that moves no standard error by more than half as much, relatively.
_LONG = 1e-3  # A change in η after which even a corrected step does not end the fit.
_MOST_ROUNDED = 3  # Of the iterations, whose sums may be in float64.
_MOST_CORRECTED = 4  # Of the iterations, so that those which may show separation are Newton's own.
_MODERATE = 0.3  # A typical change in η beyond which the sample cannot correct a step.
_DEVIANCE_ROUNDING = 1e-11
_MOST_FIRST_RISE = 1e4
_SLOW = 7  # From this iteration on, even long steps are measured, for they may show separation.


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


class Newton:
    def __init__(
        self, passes: Passes, rule: ObservedRule, observed: Sums, mean_offset: float
    ) -> None:
        """Finds the first target. `observed` are the sums that the rule gives."""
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
        self.iterations = 0
        self._target, self._at_null = self._start(linear)

    def maximise(self) -> Maximum | SeparationFound:
        base, at_base, last = Iterate((), (), self._null.constant), self._at_null, self._target
        scales, aliased = TermScales.of(last), last.solved.aliased
        uncorrected: Solution | None = None  # Newton's own target, if the sample has moved it.
        length, is_first, is_short, idle, bound = 1.0, True, False, 0, math.inf
        while self.iterations < MOST_PASSES and idle < _MOST_IDLE:
            point = base.towards(self._target, length) if length else base
            should_measure = length == 1 and (is_short or self.iterations >= _SLOW)
            is_measured = should_measure and base.solution is not None
            # Only a pass with exact sums may be the last.
            is_far_off = self.iterations < _MOST_ROUNDED and bound > _LONG and not is_measured
            exact = not (is_far_off and self._passes.is_long and tolerates_rounding(self._target))
            sums, found = self._pass(point, base.solution if is_measured else None, exact=exact)
            slack = _DEVIANCE_ROUNDING * (at_base.deviance + at_base.curvature)
            new, old = (_penalty(each, self._target) for each in (point, base))
            rise = (found.totals.deviance + new) / (at_base.deviance + old + slack)
            # The first step was not taken from the null model, so it need not descend from it.
            if length and not rise <= (_MOST_FIRST_RISE if is_first else 1):
                if uncorrected:
                    self._target, uncorrected, self._uses_sample = uncorrected, None, False
                else:  # A deviance that has exploded did so about exponentially in the length.
                    length = 0.0 if is_first else length / max(2, math.log(rise) / 4)
                continue
            if base.solution and found.step.diverging and not found.step.others_moved:
                step = SeparatingStep(self._target, base.solution)
                return SeparationFound(step, DivergingTerms.of(step, scales))
            idle = idle + 1 if at_base.deviance - found.totals.deviance <= slack else 0
            base, at_base, last, uncorrected = point, found.totals, self._target, None
            length, is_first = 1.0, False
            self._target = target = self._solve(sums, found, last)
            if (target.solved.aliased != aliased).any() or scales.lost_in(target):
                break  # The weights of all the rows behind some coefficient have vanished.
            bound = step_bound(target, last, self._observed) if point.solution else math.inf
            if exact and self._has_converged(found, target, bound, is_measured=is_measured):
                return self._maximum(target.checked(), found)
            typical = _typical_change(found.totals, target)
            may_correct = self._uses_sample and self.iterations <= _MOST_CORRECTED
            if may_correct and typical <= _MODERATE and MOVING < bound < math.inf:
                better = corrected(self._passes, self._rule, last, target)
                self._target, uncorrected = (better, target) if better else (target, None)
            # Measuring costs a second linear predictor, which a tight bound makes needless.
            is_short = typical <= MOVING and not bound < (_LONG if uncorrected else MOVING)
        terms = DivergingTerms.of(SeparatingStep(self._target, last), scales)
        terms = terms._replace(columns=terms.columns or scales.lost_in(self._target))
        has_offset = bool(self._observed.design.offset)
        raise no_maximum_error(terms, self.iterations, MOST_PASSES, has_offset=has_offset)

    def _start(self, linear: Solution) -> tuple[Solution, RowTotals]:
        """The first target, and the totals at the null model."""
        guess, rule = first_guess(self._rule, linear)
        null = replace(self._null)
        if self._uses_sample and (found := sampled_start(self._passes, rule, guess, linear, null)):
            if self._observed.design.offset:  # Otherwise the constant is exact already.
                self._null.constant = null.constant
            assert null.totals is not None
            return found, null.totals
        sums, statistics = self._run(guess, rule)
        first = self._solve(sums, statistics, linear, allow_few_rows=bool(self._rule.left_out))
        assert self._null.totals is not None
        return first, self._null.totals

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
        own, *others = point.solutions or (self._target,)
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

    def _has_converged(
        self, found: Statistics, solution: Solution, bound: float, *, is_measured: bool
    ) -> bool:
        """Whether the pass was at the maximum, so that its weights give the covariance.

        The `bound` on the next step may show it. Where that is loose, the last step must: one that
        changed each η by Δ leaves a next one of at most about √Σ weight·Δ⁴, in the norm of the
        Hessian. Under separation that shrinks too, but some rows keep moving.
        """
        variance = np.fmax(self._dispersion(found, solution), 1e-30)
        is_small = found.step.fourth_powers <= _TOLERANCE**2 * variance
        was_short = is_measured and is_small and not found.step.moving
        is_still = bound <= _STILL * min(1.0, math.sqrt(variance))
        return bool((was_short or is_still) and self._null.deviance is not None)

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


def _penalty(point: Iterate, target: Solution) -> float:
    """That of any smooths at the point, with the target's strengths."""
    if not (target.solved.smooths and point.solutions):
        return 0.0
    return target.solved.penalty(
        np.dot(point.shares, [s.solved.coef[0, 0] for s in point.solutions])
    )


def _typical_change(totals: RowTotals, target: Solution) -> float:
    """The root mean square of the step in η, which is what it explains of the working residuals."""
    explained = (1 - _DEVIANCE_ROUNDING) * totals.squared_residuals - target.solved.rss[0, 0, 0]
    return math.sqrt(max(explained, 0.0) / totals.curvature)
