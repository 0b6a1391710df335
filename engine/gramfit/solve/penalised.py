"""Penalised least squares on a model's columns as written, with the intercept left free."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cached_property

import numpy as np

from gramfit.design import Design
from gramfit.errors import FormulaError
from gramfit.solve import rounding
from gramfit.solve.active_set import ActiveSet, Minimum
from gramfit.solve.basis import Basis, Row
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels import column_stats, shrinkage
from gramfit_kernels.arrays import Floats


def system_of(sums: Sums, model: Design) -> System:
    """The model's normal equations, which may have fewer rows than columns."""
    if not sums.n:
        Solution.of(sums)  # It refuses, and says where the rows went.
    if model.absorbed:
        raise FormulaError(
            "Penalties and cross-validation do not take fixed effects. Write the factors as "
            "C(...) terms."
        )
    rounding.check_range(sums)
    basis = Basis.of(model, sums)
    return System.of(basis, sums, *basis.gram(sums))


class Penalised:
    """One response of one system. Columns are taken about their means if there is an intercept."""

    def __init__(self, system: System, response: int = 0) -> None:
        basis, k = system.basis, system.basis.width
        self.system, self.weight = system, float(system.gram[0, 0, 0, 0])
        rows = basis.rows(system.sums.centres)
        rows = [*rows[:k], rows[k + response]]
        columns: list[Row] = [{j: 1} for j in range(k)]
        if basis.model.formula.intercept:
            # A row's constant holds its offset, which is thus removed exactly.
            varying = [{at: value for at, value in row.items() if at} for row in rows]
            high, low = Sparse.of([{0: 1}, *varying[1:]])(system.gram[0, 0]).tolist()
            weight, *totals = (Fraction(a) + Fraction(b) for a, b in zip(high, low, strict=True))
            means = [Fraction(0), *(total / weight for total in totals)]
            columns[0] = {j: -means[j] - rows[j].get(0, 0) for j in range(1, k + 1)}
            rows = [{**row, 0: -mean} for row, mean in zip(varying, means, strict=True)]
        forward = Sparse.of(rows)
        self._to_basis, self._to_columns = forward.transposed(basis.size), Sparse.of(columns)
        stored = rounding.of_values(basis, system.sums, system.norms, column_stats.STORED)
        sizes = np.zeros((2, 2, basis.size))
        sizes[:, 0] = system.abs_error[0], stored[0]
        dust, noise = forward._replace(values=np.abs(forward.values))(sizes)[:, 0]
        self.solver = ActiveSet(forward.congruence(system.gram)[0], dust, noise)

    def coefficients(self, found: Minimum) -> Floats:
        """Of the model's columns; 0 where aliased."""
        coefficients: Floats = self._to_columns(found.residual)[0]
        return coefficients

    def residual(self, found: Minimum) -> Floats:
        """The fit less the response, as a combination of the basis."""
        return self._to_basis(found.residual)

    def solved(self, found: Minimum) -> Solved:
        """Its roots are of the penalised matrix: they tell how errors spread, not a covariance."""
        k, residual = self.system.basis.width, self.residual(found)
        padded = np.zeros((k, 2, k))
        padded[found.active[:, None], 0, found.active] = found.root
        root, basis_root = self._to_columns(padded)[:, 0], self._to_basis(padded)
        if self.system.basis.model.formula.intercept:
            root[0, 0] = basis_root[0, 0, 0] = 1 / math.sqrt(self.weight)
        rss = np.array([sum_of_squares(self.system.gram[0], residual), 0.0])
        coef, residual, rss = (a[None, None] for a in (self.coefficients(found), residual, rss))
        high, low = basis_root[None, :, 0], basis_root[None, :, 1]
        return Solved(found.aliased[None], coef, residual, rss, root[None], high, low)


class PenalisedSolution(Solution):
    """Has no standard errors, and counts the coefficients by how freely they follow the data."""

    def __init__(self, problem: Penalised, found: Minimum, l2: float) -> None:
        system = problem.system
        super().__init__(system, problem.solved(found), system.sums.tables[()].counts)
        # The trace of the hat matrix on the columns that were solved for.
        free = np.count_nonzero(found.root.diagonal()) - l2 * (found.root**2).sum()
        self._free = float(free) + self.centred

    @cached_property
    def df_resid(self) -> Floats:
        return self.observations - self._free

    @cached_property
    def se(self) -> Floats:
        return np.full_like(self.coef, np.nan)

    @cached_property
    def centred(self) -> bool:
        return self.basis.model.formula.intercept


def sum_of_squares(gram: Floats, combination: Floats) -> float:
    """Of a double-double combination of the basis, over the rows that made the Gram matrix."""
    return max(shrinkage.quadratic_form(gram, combination, np.empty_like(combination)), 0.0)
