"""Penalised least squares on a model's columns as written, with the intercept left free."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.solve import rounding
from gramfit.solve.active_set import ActiveSet, Minimum
from gramfit.solve.basis import Row
from gramfit.solve.double_double import column_sums, high, weight_sum, widened
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse
from gramfit.solve.system import Solved, System
from gramfit_kernels import column_stats, shrinkage
from gramfit_kernels.arrays import Floats


class PenalisedEquations:
    """The normal equations of one response. With an intercept, the columns are centred."""

    def __init__(self, system: System) -> None:
        basis, k = system.basis, system.basis.width
        self.system, self.weight = system, float(weight_sum(system.gram[0]))
        rows = basis.rows(system.sums.centres)
        columns: list[Row] = [{j: 1} for j in range(k)]
        if basis.model.formula.intercept:
            # A row's constant holds its offset, which is thus removed exactly.
            varying = [{at: value for at, value in row.items() if at} for row in rows]
            words = Sparse.of([{0: 1}, *varying[1:]])(column_sums(system.gram[0]))
            weight, *totals = (Fraction(a) + Fraction(b) for a, b in words.T.tolist())
            means = [Fraction(0), *(total / weight for total in totals)]
            columns[0] = {j: -means[j] - rows[j].get(0, 0) for j in range(1, k + 1)}
            rows = [{**row, 0: -mean} for row, mean in zip(varying, means, strict=True)]
        forward = Sparse.of(rows)
        self._to_basis, self._to_columns = forward.transposed(basis.size), Sparse.of(columns)
        stored = rounding.of_values(basis, system.sums, system.norms, column_stats.STORED)
        sizes = widened(np.vstack([system.abs_error, stored]))
        abs_error, noise = high(forward._replace(values=np.abs(forward.values))(sizes))
        self.solver = ActiveSet(forward.congruence(system.gram)[0], abs_error, noise)

    def coefficients(self, found: Minimum) -> Floats:
        """The coefficients of the model's columns; 0 where aliased."""
        return high(self._to_columns(found.augmented_coef))

    def in_basis(self, found: Minimum) -> Floats:
        """Xβ − y, as a combination of the basis."""
        return self._to_basis(found.augmented_coef)

    def solved(self, found: Minimum) -> Solved:
        """Its factor is of the penalised matrix: it tells how errors spread, not a covariance."""
        k, combination = self.system.basis.width, self.in_basis(found)
        padded = np.zeros((1, k, 2, k))
        high(padded[0])[np.ix_(found.active, found.active)] = found.inverse_cholesky
        inverse, in_basis = high(self._to_columns(padded)), self._to_basis(padded)
        if self.system.basis.model.formula.intercept:
            inverse[:, 0, 0] = high(in_basis)[:, 0, 0] = 1 / math.sqrt(self.weight)
        rss = np.array([sum_of_squares(self.system.gram[0], combination), 0.0])
        by_response = (a[None, None] for a in (self.coefficients(found), combination, rss))
        coef, combination, rss = by_response
        return Solved(found.aliased[None], coef, combination, rss, inverse, in_basis)


class PenalisedSolution(Solution):
    """Its degrees of freedom are the effective ones: the trace of the hat matrix."""

    def __init__(self, equations: PenalisedEquations, l1: float, l2: float) -> None:
        system, found = equations.system, equations.solver.minimise(l1, l2)
        super().__init__(system, equations.solved(found), system.sums.tables[()].counts)
        inverse = found.inverse_cholesky
        trace = np.count_nonzero(inverse.diagonal()) - l2 * (inverse**2).sum()
        self._free = float(trace) + self.centred

    @cached_property
    def df_resid(self) -> Floats:
        return self._df_less(self._free)

    @cached_property
    def centred(self) -> bool:
        return self.basis.model.formula.intercept


def sum_of_squares(gram: Floats, combination: Floats) -> float:
    """cᵀ·gram·c, for a double-double combination c of the basis."""
    return max(shrinkage.quadratic_form(gram, combination, np.empty_like(combination)), 0.0)
