"""Where Newton's method starts: a value of η for each row, from least-squares fits of y."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramfit.estimators.glm.rules import NewtonRule, Start
from gramfit.estimators.glm.separation import mean_response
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


def level_means(sums: Sums, term: int | None) -> Solution:
    """The mean response in each level of the fixed effect at this place, or else overall."""
    formula = sums.design.formula
    absorbed = () if term is None else (formula.absorbed[term],)
    slopes = ((),) * len(absorbed)
    means = replace(formula, intercept=True, terms=(), absorbed=absorbed, slopes=slopes)
    return Solution.of(sums, sums.design.submodel(means))
