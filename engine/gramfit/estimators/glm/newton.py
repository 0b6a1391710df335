"""Newton's method with step halving, on a fixed set of rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gramfit.errors import DataError
from gramfit.estimators.glm.families import RowTotals
from gramfit.estimators.glm.passes import Passes
from gramfit.estimators.glm.rules import Iterate, NewtonRule, ObservedRule, Statistics
from gramfit.estimators.glm.separation import DivergingTerms, mean_response
from gramfit.passes.residuals import changed_rows_error
from gramfit.solve.solution import Solution
from gramfit.solve.working import SeparatingStep
from gramfit.sums.sums import Sums
from gramfit_kernels.likelihoods import MOVING

MOST_PASSES = 100
_TOLERANCE = 1e-9  # For the last step, in standard errors.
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


@dataclass
class _NullModel:
    """A constant beside the offset, by safeguarded Newton steps on the fit's own passes."""

    constant: float
    deviance: float | None = None  # Once it has converged.
    low: float = -math.inf
    high: float = math.inf
    longest_step: float = 2.0

    def update(self, totals: RowTotals, is_free: bool) -> None:
        step = totals.score / totals.curvature if is_free else 0.0
        if abs(step) < 1e-5:
            self.deviance = max(0.0, totals.deviance - step * totals.score)
            return
        self.low, self.high = (self.constant, self.high) if step > 0 else (self.low, self.constant)
        self.constant += min(max(step, -self.longest_step), self.longest_step)
        self.longest_step *= 2
        if not self.low < self.constant < self.high:
            self.constant = (self.low + self.high) / 2


class Newton:
    def __init__(
        self, passes: Passes, rule: ObservedRule, observed: Sums, mean_offset: float
    ) -> None:
        """`observed` are the sums that the rule gives."""
        self._passes, self._observed, self._family = passes, observed, rule.family
        design = observed.design
        is_frequency = design.options.weight_kind == "frequency"
        self._rule = NewtonRule(rule.family, rule.left_out, is_frequency=is_frequency)
        self._mean, self._observations = mean_response(observed), rule.observations
        self._guess = self._first_guess()
        has_intercept = design.formula.intercept or design.absorbed
        self._has_constant = bool(has_intercept or passes.solve(observed).centred)
        constant = float(self._family.link_function(np.array(self._mean))) - mean_offset
        self._null = _NullModel(constant if self._has_constant else 0.0)
        self.iterations = 0

    def maximise(self) -> Maximum | SeparationFound:
        base = Iterate((), (), self._null.constant)
        sums, start = self._pass(
            Iterate.at(self._guess),
            start_mean=self._mean,
            saturates=self._family.has_known_dispersion,
        )
        target = last = first = self._passes.solve(sums, allow_few_rows=bool(self._rule.left_out))
        at_base, length, is_short = start.null, 1.0, False
        while self.iterations < MOST_PASSES:
            del sums
            _forget_cross_tables(target.sums)
            point = base.towards(target, length) if length else base
            is_measured = length == 1 and (is_short or self.iterations >= _SLOW)
            before = base.solution if is_measured else None
            sums, found = self._pass(point, before)
            slack = _DEVIANCE_ROUNDING * (at_base.deviance + at_base.curvature)
            rise = found.totals.deviance / (at_base.deviance + slack)
            # The first step was not taken from the null model, so it need not descend from it.
            if length and not rise <= (_MOST_FIRST_RISE if target is first else 1):
                # A deviance that has exploded did so about exponentially in the length.
                length = 0.0 if target is first else length / max(2, math.log(rise) / 4)
                continue
            if before and found.step.diverging and not found.step.others_moved:
                step = SeparatingStep(target, before)
                return SeparationFound(step, DivergingTerms.of(step, first))
            last, target = target, self._passes.solve(sums)
            base, at_base, length = point, found.totals, 1.0
            if (target.solved.aliased != first.solved.aliased).any():
                break  # The weights of all the rows behind some coefficient have vanished.
            if before and self._has_converged(found, target):
                return self._maximum(target.checked(), found, start)
            # What the next step explains of the working residuals is Σ weight·Δ².
            explained = (
                1 - _DEVIANCE_ROUNDING
            ) * found.totals.squared_residuals - target.solved.rss[0, 0, 0]
            is_short = explained <= MOVING**2 * found.totals.curvature
        raise DataError(
            f"Newton's method did not converge in {self.iterations} passes, in "
            f"{DivergingTerms.of(SeparatingStep(target, last), first)}. The rows may be separated, "
            "or nearly so. Leave out or coarsen such a term, or leave out far values with where=."
            + " An offset is on the link's scale, as in offset(log(exposure))."
            * bool(self._observed.design.offset)
        )

    def _first_guess(self) -> Solution:
        """A least-squares fit of the response. For a log link, it must stay positive."""
        sums, design = self._observed, self._observed.design
        if self._family.is_binomial:
            return self._passes.solve(sums)
        sizes = [math.prod(len(sums.levels[f.label]) for f in t.factors) for t in design.absorbed]
        return level_means(sums, int(np.argmax(sizes)) if sizes else None)

    def _pass(
        self,
        point: Iterate,
        before: Solution | None = None,
        *,
        start_mean: float | None = None,
        saturates: bool = False,
    ) -> tuple[Sums, Statistics]:
        """`before` is where the step to the point began, if it is to be measured."""
        own, *others = point.solutions or (self._guess,)
        null = self._null.constant if self._null.deviance is None else None
        rule = replace(
            self._rule, others=(*others, *filter(None, [before])), shares=point.shares,
            constant=point.constant, start_mean=start_mean, measures_step=before is not None,
            null=null, saturates=saturates,
        )  # fmt: skip
        sums, statistic = self._passes.run(own, rule)
        if sums.n != self._observed.n:
            raise changed_rows_error(f"{sums.n:,} rows where the first met {self._observed.n:,}")
        self.iterations += 1
        found = Statistics.of(statistic)
        if null is not None:
            self._null.update(found.null, self._has_constant)
        return sums, found

    def _has_converged(self, found: Statistics, solution: Solution) -> bool:
        """Whether the pass was at the maximum, so that its weights give the covariance.

        A step that changed each η by Δ leaves a next one of at most about √Σ weight·Δ⁴, in the norm
        of the Hessian. Under separation that shrinks too, but some rows keep moving.
        """
        variance = np.fmax(self._dispersion(found, solution), 1e-30)
        is_small = found.step.fourth_powers <= _TOLERANCE**2 * variance
        return bool(is_small and not found.step.moving and self._null.deviance is not None)

    def _dispersion(self, found: Statistics, solution: Solution) -> float:
        """Pearson's estimate, unless it is known."""
        if self._family.has_known_dispersion:
            return 1.0
        df = self._observations - int(solution.rank[0])
        return found.totals.squared_scores / df if df > 0 else math.nan

    def _maximum(self, solution: Solution, last: Statistics, start: Statistics) -> Maximum:
        deviance, dispersion = max(0.0, last.totals.deviance), self._dispersion(last, solution)
        if self._family.has_known_dispersion:
            loglik = start.saturated - deviance / 2
        elif dispersion > 0:
            rule = replace(self._rule, shares=(1.0,), dispersion=dispersion, saturates=True)
            saturated = Statistics.of(self._passes.run(solution, rule)[1]).saturated
            loglik = saturated - deviance / (2 * dispersion)
        else:
            loglik = math.nan
        assert self._null.deviance is not None
        null_deviance, has_fractions = self._null.deviance, start.fractions > 0
        return Maximum(solution, deviance, null_deviance, loglik, dispersion, has_fractions)


def level_means(sums: Sums, term: int | None) -> Solution:
    """The mean response in each level of the fixed effect at this place, or else overall."""
    formula = sums.design.formula
    absorbed = () if term is None else (formula.absorbed[term],)
    slopes = ((),) * len(absorbed)
    means = replace(formula, intercept=True, terms=(), absorbed=absorbed, slopes=slopes)
    return Solution.of(sums, sums.design.submodel(means))


def _forget_cross_tables(sums: Sums) -> None:
    """Free the large sums by pairs of terms, once only the fitted values are still needed."""
    own = {tuple(sorted({factor.label for factor in each})) for each in sums.design.layout.blocks}
    labels = set().union(*own)
    sums.tables = {k: t for k, t in sums.tables.items() if k in own or not labels.issuperset(k)}
