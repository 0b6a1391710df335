"""Finding the groups that lie too far from the centre that all the groups share.

Sums about a distant centre lose digits to cancellation. `digits` allows for that in the
coefficients, but an independent column could also look collinear, or a residual look zero.
"""

import numpy as np

from gramfit.design.variables import Value
from gramfit.solve import rounding
from gramfit.solve.double_double import column_sums, high, weight_sum
from gramfit.solve.far_levels import LevelMoments, cells_of
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.solution import Solution
from gramfit.solve.system import System
from gramfit_kernels.arrays import Flags

_MOST_ERROR = 2.0**-30  # Of a column's rounding error, as a fraction of its spread in the group.


def is_imprecise(
    solution: Solution, batch: GroupBatch, collinear: Flags, tolerance: float
) -> Flags:
    """(groups, responses): whether the shared centre may have spoilt the rank or a variance.

    `tolerance` is the relative error that a variance may have.
    """
    system, partition = solution.system, batch.partition
    found = _has_imprecise_errors(solution, tolerance) | collinear[:, None]
    if (suspects := np.asarray(found.any(axis=1))).any():
        found[suspects] &= _is_far(system.among(suspects))[:, None]
    if collinear.any():  # A far level within a group may also make a column look collinear.
        for cells in cells_of(system.basis, partition.sums, partition.split, batch.rows):
            unresolved = batch.systems_of(cells.key, cells.codes)[cells.unresolved().any(axis=0)]
            found[unresolved[collinear[unresolved]]] = True
    return np.array(found | _underflows(system)[:, None])


def _has_imprecise_errors(solution: Solution, tolerance: float) -> Flags:
    """(groups, responses): whether rounding in the sums could move a variance by this share."""
    solved, abs_error = solution.solved, solution.system.abs_error
    of_inverse = np.einsum("gks,gs->gk", np.abs(solved.basis_inverse_cholesky), abs_error) ** 2
    of_rss = np.einsum("grs,gs->gr", np.abs(high(solved.augmented_coef)), abs_error) ** 2
    is_precise = (of_inverse <= tolerance).all(axis=1)[:, None]
    imprecise: Flags = ~(is_precise & (of_rss < tolerance * solution.rss))
    return imprecise


def _underflows(system: System) -> Flags:
    """Whether a column is not all zeros in the group, yet too small to square."""
    tiny = system.norms**2 < rounding.SMALLEST_SQUARES
    found: Flags = (tiny & ((system.norms > 0) | (high(column_sums(system.gram)) != 0))).any(axis=1)
    return found


def _is_far(system: System) -> Flags:
    """For each group, whether some column has far more rounding error than in its own fit."""
    basis, sums, gram, _, abs_error = system
    dense = basis.segments[()].monomials
    root_weight = np.sqrt(weight_sum(gram))
    noise = system.noise()
    scales, own_errors = {}, {}
    for variable, source in enumerate(basis.layout.variables):
        if isinstance(source, Value) and (place := dense.get(((variable, 1),))):
            own = LevelMoments.of(gram, place, abs_error[:, place], sums, variable)
            stored = sums.stats.stored_error[variable + 1]
            scales[variable] = own.scale
            error = stored * (own.size + own.spread) + sums.stats.computed_error[variable + 1]
            own_errors[variable] = error / own.scale
    far = np.zeros(len(gram), np.bool_)
    for monomial, place in dense.items():
        if monomial and all(variable in scales for variable, _ in monomial):
            scale = np.prod([scales[v] ** power for v, power in monomial], axis=0) * root_weight
            own_error = np.sum([own_errors[v] * power for v, power in monomial], axis=0)
            far |= noise[:, place] > scale * np.maximum(_MOST_ERROR, 64 * own_error)
    return far
