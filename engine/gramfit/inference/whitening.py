"""The coordinates in which a model's columns are orthonormal, and in which a meat is kept.

A sum of outer products squares the condition number. It is therefore taken in double-double in the
model's own basis, where a category stays sparse, and whitened afterwards. Fixed effects make every
row dense in that basis, so with them each row is whitened first, and float64 then serves.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gramfit.passes.rows import Rows
from gramfit.solve.factorisation import MOST_INFLATION
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse, as_sparse
from gramfit.solve.sparse_vectors import check_bytes, families_of
from gramfit_kernels.arrays import Floats
from gramfit_kernels.sparse_rows import quadratic_forms

_FEW_COLUMNS = 32


class Whitening:
    """Its `directions` (size, 2, functions) are the rows of the inverse Cholesky factor.

    With several systems, the functions of each follow those of the one before.
    """

    def __init__(self, solution: Solution, *, leverages: bool = False) -> None:
        basis, solved, effects = solution.basis, solution.solved, solution.effects
        self.solution = solution
        breadth = sum(family.breadth for family in families_of(basis))
        # Whether a row is zero in most of the columns, which are many.
        is_single = len(solution.counts) == 1
        self.is_sparse = is_single and not effects and basis.width > max(_FEW_COLUMNS, 2 * breadth)
        # The factor is triangular, so hidden columns' directions have no part in the covariance.
        self.wanted = slice(0 if leverages else min(solution.shown.start, basis.width - 1), None)
        words = solved.basis_inverse_cholesky, solved.basis_inverse_cholesky_low
        directions = np.stack([word[:, self.wanted].swapaxes(0, 1) for word in words], axis=1)
        directions = np.ascontiguousarray(directions).reshape(len(directions), 2, -1)
        self.size = len(directions)
        if effects:
            levels = len(effects.absorbed.counts)
            check_bytes(32 * self.size * levels, f"{levels:,} absorbed levels")
        self.directions = effects.extended(directions) if effects else directions

    def of_rows(self, rows: Rows) -> Floats:
        """(size, rows)"""
        return np.array([rows.combine(direction)[0] for direction in self.directions])

    def of_products(self, products: Floats) -> Floats:
        """(size, size), from outer products (functions, 2, functions) in the basis."""
        if self._is_rounded:
            factor = self.directions[:, 0]
            return np.array(factor @ products[:, 0] @ factor.T)
        return as_sparse(self.directions).congruence(products[None])[0, :, 0]

    def of_each(self, products: Floats) -> Floats:
        """As `of_products`, with a first axis for the systems."""
        count, functions = products.shape[:2]
        if count == 1:
            return self.of_products(products[0])[None]
        # The factors, as the blocks of one block-diagonal matrix.
        places = np.arange(count * functions, dtype=np.int32).reshape(count, 1, functions)
        values = self.directions.reshape(self.size, 2, count, functions).transpose(1, 2, 0, 3)
        starts = np.arange(count * self.size + 1, dtype=np.int32) * functions
        blocks = Sparse(
            starts, places.repeat(self.size, axis=1).ravel(), values.copy().reshape(2, -1)
        )
        half = blocks(products.transpose(1, 2, 0, 3).copy().reshape(functions, 2, -1))
        half = half.reshape(functions, 2, count, self.size).swapaxes(0, 3).copy()
        whole = blocks(half.reshape(self.size, 2, -1))
        return whole[:, 0].reshape(self.size, count, self.size).swapaxes(0, 1)

    def squared_norms(self, rows: Rows) -> Floats:
        """Of the whitened rows: the leverages at unit weight."""
        if not self.is_sparse:
            whitened = self.of_rows(rows)
            return np.array(np.einsum("dr,dr->r", whitened, whitened))
        norms = np.empty(rows.z.shape[2])
        quadratic_forms(*rows.vectors(np.ones(len(norms))), self._inverse, norms)
        return norms

    @property
    def may_round_products(self) -> bool:
        """Whether float64 products in the basis would still show a variance that vanishes.

        One that rests on a few rows has an inflation near the number of rows.
        """
        return self._is_rounded and self._inflation <= int(self.solution.counts[0]) / 16

    @property
    def error_growth(self) -> float:
        """How much whitening magnifies the rounding of outer products."""
        return self._inflation if self._is_rounded else 1.0

    @property
    def _is_rounded(self) -> bool:
        """Whether to whiten in float64, since the columns are many and well conditioned."""
        return self.is_sparse and self._inflation <= MOST_INFLATION

    @cached_property
    def _inflation(self) -> float:
        """The largest variance inflation factor."""
        scaled = self.directions[:, 0] * self.solution.system.norms[0]
        return float((scaled**2).sum(axis=0).max())

    @cached_property
    def _inverse(self) -> Floats:
        """(functions, 2, functions): that of the Gram matrix."""
        if self._is_rounded:
            inverse = self.directions[:, 0].T @ self.directions[:, 0]
            return np.stack([inverse, np.zeros_like(inverse)], axis=1)
        transposed = np.ascontiguousarray(self.directions.swapaxes(0, 2))
        return as_sparse(transposed)(transposed)
