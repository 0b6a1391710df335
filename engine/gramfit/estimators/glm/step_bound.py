"""How far a step can move any row's linear predictor, without reading the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gramfit.solve.centred_functions import Loadings
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import families_of
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices


def step_bound(after: Solution, before: Solution, rows: Sums) -> float:
    """By the triangle inequality, from the ranges of the columns in the `rows`.

    It is loose where columns cancel, as nearly collinear ones do.
    """
    if rows.offsets:
        return math.inf
    sizes, bound = greatest_magnitudes(rows), 0.0
    pairs = zip(_slot_coefficients(after, rows), _slot_coefficients(before, rows), strict=True)
    for (slots, new), (old_slots, old) in pairs:
        if not np.array_equal(slots, old_slots) or new.shape != old.shape:
            return math.inf
        bound += float((np.abs(new - old) @ sizes[slots]).max())
    return bound


def greatest_terms(solution: Solution, rows: Sums) -> Floats:
    """The most that each slot of each family of functions adds to any row's Xβ."""
    sizes, each = greatest_magnitudes(rows), _slot_coefficients(solution, rows)
    return np.concatenate([np.abs(coef).max(axis=0) * sizes[slots] for slots, coef in each])


def greatest_magnitudes(rows: Sums) -> Floats:
    """Of each summed column about its centre. That of the constant, or of a wave, is 1."""
    layout = rows.design.layout
    sizes, inputs = np.ones(layout.slots), list(layout.inputs.values())
    sizes[inputs] = np.abs(rows.stats.extents[:, inputs] - rows.centres[inputs]).max(axis=0)
    for slot, a, b in layout.products:
        sizes[slot] = sizes[a] * sizes[b]
    return sizes


def _slot_coefficients(solution: Solution, rows: Sums) -> Iterator[tuple[Indices, Floats]]:
    """For each family of functions, some slots and their coefficients (keys, slots) in Xβ."""
    coef, effects = np.append(solution.fitted_coef(0)[0], 0.0), solution.effects
    for family in families_of(solution.basis) + (effects.families if effects else []):
        key = tuple(sorted(family.labels))
        table = rows.tables[key]
        loadings: Loadings = family.loadings(key, table.occupied(0, table.size).keys)
        yield loadings.columns, coef[loadings.places] * loadings.weights[0]
