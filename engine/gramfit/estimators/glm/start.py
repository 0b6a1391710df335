"""Where Newton's method starts: a value of η for each row, from least-squares fits of y."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramfit.estimators.glm.rules import MOST_WITHIN, NewtonRule, Start
from gramfit.estimators.glm.separation import mean_response
from gramfit.estimators.glm.step_bound import greatest_terms
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums


def first_guess(rule: NewtonRule, linear: Solution) -> tuple[Solution, NewtonRule]:
    """The solution and the rule of the first pass, given the model's least-squares fit."""
    sums, mean = linear.sums, mean_response(linear.sums)
    if rule.family.name != "poisson":
        return linear, replace(rule, start=Start(mean))
    sizes = [term.size for term in linear.fixed_effects]
    means = level_means(sums, int(np.argmax(sizes)) if sizes else None)
    explained = max(0.0, float(means.solved.rss[0, 0, 0] - linear.solved.rss[0, 0, 0]))
    spread = math.sqrt(explained / sums.dense[0]) / mean
    return means, replace(rule, start=Start(mean, spread), others=(linear,))


def as_solution(rule: NewtonRule, linear: Solution) -> Solution | None:
    """A Poisson `Start` with fixed effects, as coefficients, which a sweep can evaluate.

    None if some η may need clipping, which only the rule can do. The effects must have no slopes.
    """
    effects, sums, start = linear.effects, linear.sums, rule.start
    if not (start and rule.others and effects) or start.spread > 1:
        return None
    if linear.smooths or sums.offsets or sums.design.offset:
        return None
    term, first = next(effects.places())
    response, levels = sums.design.responses[0], np.flatnonzero(term.counts)
    entry = sums.design.layout.tables[term.key].entry[0, response + 1]
    means = term.table.sums[levels, 0, entry] / term.squares[0, levels]
    within = linear.fitted_coef(0)[None] / start.mean
    within[0, 0, linear.basis.place_of(response)] -= 1.0  # As in `extended_coef`.
    within[0, 0, first + levels] -= means / start.mean
    terms = greatest_terms(replace(linear, effects=effects.moved_to(within)), sums)
    if terms.max() > MOST_WITHIN or terms.sum() > 3 * MOST_WITHIN:
        return None
    coef = within.copy()
    coef[0, 0, first + levels] += np.log(means) - start.spread**2 / 2
    return replace(linear, effects=effects.moved_to(coef))


def level_means(sums: Sums, term: int | None) -> Solution:
    """The mean response in each level of the fixed effect at this place, or else overall."""
    formula = sums.design.formula
    absorbed = () if term is None else (formula.absorbed[term],)
    slopes = ((),) * len(absorbed)
    means = replace(formula, intercept=True, terms=(), absorbed=absorbed, slopes=slopes)
    return Solution.of(sums, sums.design.submodel(means))
