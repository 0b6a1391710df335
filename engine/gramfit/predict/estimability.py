"""Telling the rows whose prediction would depend on which collinear column was dropped.

Each dropped column, less its fit on the others, is a function that vanishes on the fit's rows. A
new row is estimable if they all vanish on it too. One random mixture of them tests all at once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramfit.passes.rows import Rows
from gramfit.solve import rounding
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import as_sparse
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags, Floats, Indices

_MARGIN = 256  # Times the rounding. Well above what makes a column count as collinear.
_EXACT = 1e-100  # Stands for the rounding of a column that was zero in every row.
_REFINEMENTS = 4


class Probe(NamedTuple):
    mixture: Floats  # (2, functions)
    by_level: Floats | None  # What each level of an absorbed factor adds to it.
    rounding: Floats  # (2, functions): how much of each function's size may be error.
    tolerance: float  # What the fit's own rows left of the mixture.

    @staticmethod
    def of(solution: Solution, *, penalised: bool) -> Probe | None:
        """None if no column was dropped, but those that fixed effects always lose."""
        system, solved, effects = solution.system, solution.solved, solution.effects
        always = len(effects.terms) - 1 + len(effects.spare) if effects else 0
        if np.count_nonzero(solved.aliased[0]) <= always:
            return None
        if penalised:  # Too weakly to settle every coefficient.
            solved = system.solve()
        aliased, factor = solved.aliased[0], solved.basis_inverse_cholesky[0]
        if (order := solution.basis.elimination_order) is not None:
            aliased = aliased[order]
        echelon, norms = system.echelon(), system.norms[0]
        stored = rounding.of_values(
            solution.basis, solution.sums, system.norms, column_stats.STORED
        )
        noise = np.hypot(stored, system.abs_error)[0]
        own_noise = np.sqrt(echelon.squared(_two_words(noise**2))[0, : len(aliased)])
        shares = np.random.default_rng(0).uniform(1, 2, len(aliased))
        mixture = echelon.to_basis(_two_words(aliased * shares / np.maximum(own_noise, _EXACT)))
        for _ in range(_REFINEMENTS):
            fitted = (factor @ _products(system.gram[0], mixture)) @ factor
            high = mixture[0] - fitted
            part = high - mixture[0]
            lost = (mixture[0] - (high - part)) - (fitted + part)
            mixture = np.stack([high, mixture[1] + lost])
        left = abs(mixture[0] @ _products(system.gram[0], mixture))
        weight, rows = solution.weight_sum[0], solution.counts[0]
        typical = np.linalg.norm(mixture[0] * noise)
        tolerance = (_MARGIN * typical + 2 * np.sqrt(left * rows)) / np.sqrt(weight)
        relative = np.divide(noise, norms, out=np.zeros_like(noise), where=norms > noise)
        errors = _two_words(_MARGIN * relative * np.abs(mixture[0]))
        means = effects.extended(mixture)[0, len(norms) :] if effects else None
        return Probe(mixture, means, errors, tolerance)

    def inestimable(self, rows: Rows, levels: Indices | None) -> Flags:
        values = rows.combine(self.mixture)[0]
        values = np.abs(values if self.by_level is None else values + self.by_level[levels])
        suspect: Flags = values > self.tolerance
        if suspect.any():  # Rounding grows with the row, which may lie far beyond the fit's.
            loadings = [each._replace(weights=np.abs(each.weights)) for each in rows.loadings]
            sizes = rows._replace(z=np.abs(rows.z), loadings=loadings).combine(self.rounding)[0]
            suspect &= values > self.tolerance + sizes
        return suspect


def _two_words(values: Floats) -> Floats:
    return np.stack([values, np.zeros_like(values)])


def _products(gram: Floats, combination: Floats) -> Floats:
    """The sum of each function times the combination, formed in double-double."""
    return as_sparse(combination[None])(gram)[:, 0, 0]
