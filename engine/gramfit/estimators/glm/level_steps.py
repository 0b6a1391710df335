"""A Poisson fit's exact step in each level of its fixed effects."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gramfit.estimators.glm.separation import mean_response
from gramfit.passes.rows import are_indicators
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import families_of
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

_SMALL = 0.1  # A correction that does no harm if several factors each make it.


def with_exact_levels(target: Solution, observed: Sums) -> Solution | None:
    """Newton's target, with its fixed effects corrected. It serves only to give linear predictors.

    Where a level's responses add up to r times its means, Newton's method raises its mean η by
    r − 1, and the right amount is log r. That is most of a step's error if levels have few rows.
    """
    if not target.effects or target.smooths or observed.offsets:
        return None
    sums, coef, common = target.sums, target.extended_coef.copy(), None
    for family in target.effects.families + families_of(target.basis)[1:]:
        key = tuple(sorted(family.labels))
        levels = sums.tables[key].occupied(0, sums.tables[key].size)
        loadings = family.loadings(key, levels.keys)
        if not are_indicators(loadings) or loadings.places.min() < 0:  # As at a reference level.
            continue
        table = observed.tables[key]
        entry = observed.design.layout.tables[key].entry[0, observed.design.responses[0] + 1]
        totals = table.sums[table.find(levels.keys) if key[1:] else levels.keys[0], 0, entry]
        change = _excess(totals / levels.sums[:, 0, sums.design.layout.tables[key].entry[0, 0]])
        if common is None:  # The largest factor alone makes the change that all the rows share.
            common = _excess(mean_response(observed) * observed.dense[0] / sums.dense[0])
        elif np.abs(change := change - common).max() > _SMALL:
            continue
        coef[0, 0, loadings.places[:, 0]] += change
    return replace(target, effects=target.effects.moved_to(coef))


def _excess(ratios: Floats) -> Floats:
    """The exact step less Newton's."""
    return np.log(ratios) - (ratios - 1)
