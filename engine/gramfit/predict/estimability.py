"""Finding the rows whose prediction is not estimable: it depends on which column was dropped.

Each aliased column, less its regression on the others, is a null vector of the Gram matrix: a
function that is zero on the fit's rows. A new row is estimable if they are all zero on it too. One
random null vector tests them all at once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramfit.passes.rows import Rows
from gramfit.solve.double_double import high, widened
from gramfit.solve.echelon import Echelon
from gramfit.solve.factorisation import solve_normal_equations
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import as_sparse
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats

_MARGIN = 256  # Times the rounding error. Well above what makes a column count as collinear.
_LEAST_ERROR = 1e-100  # Stands for the rounding error of a column that was zero in every row.
_OF_EFFECTS = 1e-13  # The relative error of a fixed effect's part in a null vector.
_AMONG_EFFECTS = 1e-7  # Far above the error in a null vector whose entries are near 1.


class NullVector(NamedTuple):
    coef: DDVector  # Of the basis, and of any eliminated fixed effects.
    errors: DDVector  # Times each function's size on a row, they bound its rounding error there.
    tolerance: float  # A bound on its value on the fit's own rows.

    @staticmethod
    def of(solution: Solution, *, penalised: bool) -> NullVector | None:
        """None if no column was dropped, but those that fixed effects always lose."""
        solution = solution.unpenalised
        system, aliased, effects = solution.system, solution.aliased[0], solution.effects
        always = len(effects.hidden.dummies) + len(effects.hidden.spanned) if effects else 0
        if np.count_nonzero(aliased) <= always:
            return None
        if penalised:  # Too weakly to determine every coefficient.
            aliased = system.solve().aliased[0]
        if (order := solution.basis.elimination_order) is not None:
            aliased = aliased[order]
        echelon, norms = system.echelon(), system.norms[0]
        (noise,) = system.noise()
        (by_column,) = echelon.noise(noise[None])
        weights = np.random.default_rng(0).uniform(1, 2, len(aliased))
        weights *= aliased / np.maximum(by_column, _LEAST_ERROR)
        coef, rss = _residual(system.gram, echelon, weights)
        weight_sum, rows = solution.weight_sum[0], solution.counts[0]
        typical = np.linalg.norm(high(coef) * noise)
        tolerance = (_MARGIN * typical + 2 * np.sqrt(rss * rows)) / np.sqrt(weight_sum)
        relative = np.divide(noise, norms, out=np.zeros_like(noise), where=norms > noise)
        errors = widened(_MARGIN * relative * np.abs(high(coef)))
        if effects:
            coef = effects.extended(coef)
            errors = np.hstack([errors, _OF_EFFECTS * np.abs(coef[:, len(norms) :])])
        return NullVector(coef, errors, tolerance)

    @staticmethod
    def among_effects(solution: Solution) -> NullVector | None:
        """One that large fixed effects make among themselves, as in separate components."""
        if not solution.effects or (coef := solution.effects.null_vector) is None:
            return None
        tolerance = _AMONG_EFFECTS + _MARGIN * solution.effects.noise
        return NullVector(coef, tolerance * np.abs(coef), tolerance)

    def inestimable(self, rows: Rows) -> Flags:
        values = np.abs(high(rows.combine(self.coef)))
        found: Flags = values > self.tolerance
        if found.any():  # Rounding grows with the row, which may lie far beyond the fit's.
            loadings = [each._replace(weights=np.abs(each.weights)) for each in rows.loadings]
            magnitudes = rows._replace(z=np.abs(rows.z), loadings=loadings)
            found &= values > self.tolerance + high(magnitudes.combine(self.errors))
        return found


def _residual(gram: DDMatrix, echelon: Echelon, weights: Floats) -> tuple[DDVector, float]:
    """Regress a weighted sum of reduced columns on those of weight 0.

    Gives the residual, as a combination of the basis, and its sum of squares.
    """
    kept = weights == 0
    chosen = as_sparse(widened(np.vstack([np.eye(len(weights))[kept], weights])))
    reduced = echelon.congruence(gram)
    _, coef, rss = solve_normal_equations(
        chosen.congruence(reduced), np.zeros((1, np.count_nonzero(kept)))
    )
    residual = widened(np.pad(weights, (0, reduced.shape[1] - len(weights))))  # No response.
    residual[:, np.flatnonzero(kept)] = -coef[0, 0]
    return echelon.to_basis(residual), abs(rss[0, 0, 0])
