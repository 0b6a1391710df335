"""Penalised least squares on a model's columns as written, with the intercept left free."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.solve.active_set import ActiveSet, Equations, Minima, Minimum
from gramfit.solve.basis import Row
from gramfit.solve.double_double import high, weight_sum, widened
from gramfit.solve.effective_rows import EffectiveRows
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse
from gramfit.solve.system import Solved, System
from gramfit_kernels import shrinkage
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Integers


class PenalisedEquations:
    """The normal equations of one response in each system. With an intercept, they are centred."""

    def __init__(self, system: System) -> None:
        basis, k = system.basis, system.basis.width
        self.system, self.weights = system, weight_sum(system.gram)
        self._has_intercept = basis.model.formula.intercept
        rows = basis.rows(system.sums.centres)
        columns: list[Row] = [{j: 1} for j in range(k)]
        if self._has_intercept:
            # Each column's constant part may be large, so it is moved to the intercept exactly.
            columns[0] |= {j: -rows[j].get(0, 0) for j in range(1, k + 1)}
            rows[1:] = [{at: value for at, value in row.items() if at} for row in rows[1:]]
        forward = Sparse.of(rows)
        self._to_basis, self._to_columns = forward.transposed(basis.size), Sparse.of(columns)
        gram, self._means = forward.congruence(system.gram), np.zeros((len(system.gram), 2, k + 1))
        if self._has_intercept:
            shrinkage.centre(gram, self._means)
        sizes = widened(np.stack([system.abs_error, system.stored_error()]))
        errors = high(forward._replace(values=np.abs(forward.values))(sizes))
        self.centred = Equations.of(gram, *errors + np.abs(high(self._means)) * errors[..., :1])

    @property
    def weight(self) -> float:
        """That of the first system's rows."""
        return float(self.weights[0])

    @cached_property
    def solver(self) -> ActiveSet:
        """That of the first system."""
        return ActiveSet(Equations._make(each[0] for each in self.centred))

    def coefficients(self, found: Minimum) -> Floats:
        """The coefficients of the model's columns; 0 where aliased."""
        return high(self._to_columns(self._uncentred(found.augmented_coef[None, None])[0, 0]))

    def in_basis(self, found: Minimum) -> DDVector:
        """Xβ − y, as a combination of the basis."""
        return self._to_basis(self._uncentred(found.augmented_coef[None, None])[0, 0])

    def solution(
        self,
        found: Minima,
        l2: float | Floats,
        counts: Integers,
        by_group: EffectiveRows | None = None,
    ) -> PenalisedSolution:
        augmented_coef = self._uncentred(found.augmented_coef[:, None])
        factor = self._uncentred(widened(found.inverse_cholesky))
        if self._has_intercept:
            high(factor)[:, 0, 0] = 1 / np.sqrt(self.weights)
        residuals = self._to_basis(augmented_coef)
        rss = np.zeros((len(counts), 1, 2))
        rss[:, 0, 0] = list(map(sum_of_squares, self.system.gram, residuals[:, 0]))
        coef, inverse = high(self._to_columns(augmented_coef)), high(self._to_columns(factor))
        solved = Solved(found.aliased, coef, residuals, rss, inverse, self._to_basis(factor))
        active = np.count_nonzero(found.inverse_cholesky.diagonal(0, 1, 2), axis=1)
        trace = active - l2 * (found.inverse_cholesky**2).sum(axis=(1, 2)) + self._has_intercept
        return PenalisedSolution(self.system, solved, counts, by_group=by_group, trace=trace)

    def _uncentred(self, combinations: DDMatrix) -> DDMatrix:
        """From combinations (systems, count, 2, columns) of the centred columns."""
        combinations = combinations.copy()
        if self._has_intercept:
            shrinkage.uncentre(self._means, combinations)
        return combinations


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedSolution(Solution):
    """Its Cholesky factor is of the penalised matrix, so it bounds errors but is no covariance."""

    trace: Floats  # Of the hat matrix: the effective number of parameters.

    @cached_property
    def df_resid(self) -> Floats:
        return self._df_less(self.trace)

    @cached_property
    def centred(self) -> bool:
        return self.basis.model.formula.intercept


def sum_of_squares(gram: Floats, combination: Floats) -> float:
    """cᵀ·gram·c, for a double-double combination c of the basis."""
    return max(shrinkage.quadratic_form(gram, combination, np.empty_like(combination)), 0.0)
