"""Finding the groups that lie too far from the centre that all the groups share.

Sums about a distant centre spend their digits on the distance. `digits` allows for that in the
coefficients, but a real column could also pass for collinear, or a real residual for zero.
"""

import numpy as np

from gramfit.design.variables import Value
from gramfit.solve import rounding
from gramfit.solve.far_levels import Moments
from gramfit.solve.solution import Solution
from gramfit.solve.system import System
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags

_MOST_BLUR = 2.0**-30  # Of a column's rounding error, as a fraction of its spread in the group.
_SMALLEST_SQUARES = 1e-280  # Below this, the low words of sums underflow.


def has_vague_errors(solution: Solution, tolerance: float) -> Flags:
    """(groups, responses): whether rounding in the sums could move a variance by this share."""
    solved, dust = solution.solved, solution.system.abs_error
    of_inverse = np.einsum("gks,gs->gk", np.abs(solved.basis_inverse_cholesky), dust) ** 2
    of_rss = np.einsum("grs,gs->gr", np.abs(solved.augmented_coef[:, :, 0]), dust) ** 2
    is_sharp = (of_inverse <= tolerance).all(axis=1)[:, None]
    vague: Flags = ~(is_sharp & (of_rss < tolerance * solution.rss))
    return vague


def underflows(system: System) -> Flags:
    """Whether a column is not all zeros in the group, yet too small to square."""
    faint = system.norms**2 < _SMALLEST_SQUARES
    found: Flags = (faint & ((system.norms > 0) | (system.gram[:, 0, 0] != 0))).any(axis=1)
    return found


def is_remote(system: System, groups: Flags) -> Flags:
    """For these groups, whether some column is far more blurred than in a fit of its own."""
    basis, sums = system.basis, system.sums
    gram, dust, dense = system.gram[groups], system.abs_error[groups], basis.segments[()].monomials
    root_weight = np.sqrt(gram[:, 0, 0, 0])
    noise = np.hypot(
        rounding.of_values(basis, sums, system.norms[groups], column_stats.STORED), dust
    )
    scales, own_blurs = {}, {}
    for variable, source in enumerate(basis.layout.variables):
        if isinstance(source, Value) and (place := dense.get(((variable, 1),))):
            own = Moments.of(gram, place, dust[:, place], sums, variable)
            stored = sums.stats.stored_error[variable + 1]
            scales[variable] = own.scale
            error = stored * (own.size + own.spread) + sums.stats.computed_error[variable + 1]
            own_blurs[variable] = error / own.scale
    remote = np.zeros(len(gram), np.bool_)
    for monomial, place in dense.items():
        if monomial and all(variable in scales for variable, _ in monomial):
            scale = np.prod([scales[v] ** power for v, power in monomial], axis=0) * root_weight
            own_blur = np.sum([own_blurs[v] * power for v, power in monomial], axis=0)
            remote |= noise[:, place] > scale * np.maximum(_MOST_BLUR, 64 * own_blur)
    return remote
