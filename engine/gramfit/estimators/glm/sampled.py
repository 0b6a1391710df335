"""What a sample does for Newton's method: it gives the start, and corrects each full step."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramfit.errors import DataError
from gramfit.estimators.glm.families import RowTotals
from gramfit.estimators.glm.null_model import NullModel
from gramfit.estimators.glm.passes import Passes
from gramfit.estimators.glm.rules import NewtonRule, Statistics
from gramfit.estimators.glm.separation import TermScales
from gramfit.estimators.glm.step_bound import step_bound
from gramfit.passes.sample import FEWEST_ROWS
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums

_ROWS_PER_PARAMETER = 100
_MOST_SPREAD = 4.0
_MOST_STEPS = 10
_SETTLED = 0.5  # A change in η. Separated rows move by about 1 at every step.


def is_sample_enough(passes: Passes, linear: Solution) -> bool:
    """It is drawn without regard to the weights, so uneven ones make it count for less."""
    sums, size = linear.sums, passes.sample_size
    unevenness = 1.0
    if sums.design.weights:
        unevenness = sums.stats.highest[sums.design.layout.weight] * sums.n / sums.dense[0]
    needed = _ROWS_PER_PARAMETER * int(linear.rank[0]) * max(1.0, unevenness / 4)
    return bool(size >= max(FEWEST_ROWS, needed))


def sampled_start(
    passes: Passes, rule: NewtonRule, guess: Solution, linear: Solution, null: NullModel
) -> Solution | None:
    """Nearly the sample's maximum. It also improves `null`.

    The `rule` starts from the `guess`. `linear` is the least-squares fit to all the rows. None if
    the sample lacks a level or a column of that, or if its steps do not settle, as when it is
    separated.
    """
    point, deviance = guess, math.inf
    for _ in range(_MOST_STEPS):
        sums, statistic = passes.run_on_sample(point, replace(rule, null=null.next_constant))
        found = Statistics.of(statistic)
        null.update(found.null)
        target = _solved_like(linear, passes, sums) if found.totals.deviance <= deviance else None
        if target is None:
            return None
        if point is guess and not _is_spread_like(linear, target):
            return None
        if point is not guess:
            if step_bound(target, point, linear.sums) <= _SETTLED:
                return _calibrated(passes, rule, target, linear, found.totals)
            deviance = found.totals.deviance
        point, rule = target, replace(rule, start=None, others=(), shares=(1.0,))
    return None


def _is_spread_like(whole: Solution, sample: Solution) -> bool:
    """Not if a few far values, such as a code for missing ones, dominate a column."""
    ours, theirs = (TermScales.of(each.unpenalised).scales for each in (sample, whole))
    return not ((ours > _MOST_SPREAD * theirs) | (theirs > _MOST_SPREAD * ours)).any()


def _calibrated(
    passes: Passes, rule: NewtonRule, point: Solution, linear: Solution, totals: RowTotals
) -> Solution:
    """A step with the linear fit in the response's place, if that has the smaller residuals.

    A canonical link's scores are Σ x·(y − mean), and over all the rows Σ x·y is that of the linear
    fit. So the sample's noise in y need not enter, as in the regression estimator.
    """
    if not rule.family.is_canonical:
        return point
    sums, statistic = passes.run_on_sample(
        point, replace(rule, others=(linear,), fits_response=True)
    )
    if Statistics.of(statistic).totals.squared_scores > totals.squared_scores / 2:
        return point
    target = _solved_like(linear, passes, sums)
    return target if target and step_bound(target, point, linear.sums) <= 2 * _SETTLED else point


def corrected(
    passes: Passes, rule: NewtonRule, point: Solution, target: Solution
) -> Solution | None:
    """Newton's next step from the `target`, with the sums there estimated from the sample.

    The target's sums are those of all the rows at the `point`. The sample estimates only how they
    change, as in the difference estimator of survey sampling. So the error of order Δ² that a step
    Δ leaves is multiplied by the sample's relative error.
    """
    rule = replace(rule, shares=(1.0,))
    there, here = (passes.run_on_sample(each, rule)[0] for each in (target, point))
    return _solved_like(target, passes, (target.sums + there).merge(here, sign=-1))


def _solved_like(other: Solution, passes: Passes, sums: Sums) -> Solution | None:
    """None unless it has the other's parameters. Estimated sums may not be positive definite."""
    try:
        with np.errstate(all="ignore"):
            solution = passes.solve(sums)
    except DataError:
        return None
    ours, theirs = (
        [each.solved.aliased.tolist(), *(term.rank for term in each.fixed_effects)]
        for each in (solution, other)
    )
    return solution if ours == theirs and np.isfinite(solution.fitted_coef(0)).all() else None
