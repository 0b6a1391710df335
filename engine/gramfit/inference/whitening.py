"""The coordinates in which a model's columns are orthonormal, and in which a meat is kept.

A sum of outer products squares the condition number. It is therefore taken in double-double in the
model's own basis, where a category stays sparse, and whitened afterwards. Fixed effects make every
row dense in that basis, so with them each row or score is whitened first, and float64 then serves.
So it is for a refined solution, whose columns are too nearly collinear even for double-double.
"""

from __future__ import annotations

import math

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.base.caching import cached_property
from gramfit.passes.rows import MOST_CANCELLATION, Rows, greatest_inflation
from gramfit.solve import rounding
from gramfit.solve.double_double import high, widened
from gramfit.solve.factorisation import MOST_INFLATION
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import as_sparse, transposed
from gramfit.solve.sparse_vectors import check_bytes, families_of
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats
from gramfit_kernels.batch_error import LANE_ERROR
from gramfit_kernels.sparse_rows import add_images, congruences, quadratic_forms

_FEW_COLUMNS, _MANY_REGRESSORS = 32, 8
_RUN = 256  # Rows whose whitened columns stay in cache.


def regressors(solution: Solution) -> slice:
    """The rows of the inverse Cholesky factor that the covariance depends on; at least one.

    The factor is triangular, so those of the fixed effects' hidden columns have no part in it.
    """
    basis = solution.basis
    return slice(min(basis.shown.start, basis.width - 1), basis.width)


def error_growth(solution: Solution) -> float:
    """How much whitening magnifies the rounding of outer products."""
    return _rounded_inflation(solution) or 1.0


def _is_sparse(solution: Solution) -> bool:
    """Whether a row is zero in most of the columns, which are many."""
    basis = solution.basis
    if len(solution.counts) > 1 or solution.effects or basis.width <= _FEW_COLUMNS:
        return False
    return basis.width > 2 * sum(family.breadth for family in families_of(basis))


def _rounded_inflation(solution: Solution) -> float | None:
    """The largest variance inflation factor, if the columns are to be whitened in float64.

    They are if they are sparse and well conditioned.
    """
    if not _is_sparse(solution):
        return None
    inflation = greatest_inflation(solution)
    return inflation if inflation <= MOST_INFLATION else None


class Whitening:
    """Its `directions` (size, 2, functions) are rows of the inverse Cholesky factor.

    With several systems, the functions of each follow those of the one before.
    """

    def __init__(self, solution: Solution, *, with_hidden: bool = False) -> None:
        """Leverages need the directions of the hidden columns too."""
        effects = solution.effects
        self.solution, self._is_sparse = solution, _is_sparse(solution)
        self.by_row = bool(effects) or solution.solved.is_refined
        self._is_rounded = not self.by_row and _rounded_inflation(solution) is not None
        rows = slice(None) if with_hidden else regressors(solution)
        directions = solution.whitened_regressors[:, rows].transpose(1, 2, 0, 3)
        directions = np.ascontiguousarray(directions).reshape(len(directions), 2, -1)
        self.size = len(directions)
        if effects:
            levels = sum(term.functions for term in effects.eliminated)
            check_bytes(32 * self.size * levels, f"{levels:,} absorbed levels")
        self.directions = effects.extended(directions) if effects else directions

    @cached_property
    def scores_by_row(self) -> bool:
        """Whether to whiten all of each row's score, which takes the square of its size.

        Summing by cluster first gains little if it is short, or dense with few rows to a cluster.
        """
        solution, sums = self.solution, self.solution.sums
        if not solution.effects or solution.solved.is_refined:
            return self.by_row
        clusters = math.prod(len(sums.levels[at]) for at in set().union(*sums.design.clusters))
        is_dense = self.size <= families_of(solution.basis)[0].breadth
        return self.size < _MANY_REGRESSORS or (is_dense and 4 * clusters > sums.n)

    @cached_property
    def by_function(self) -> Floats:
        """(functions, 2, size): the `directions`, transposed."""
        return transposed(self.directions)

    @property
    def may_round_scores(self) -> bool:
        """Whether the sums are rounded already, and whitening in float64 keeps about 13 digits."""
        solution = self.solution
        if self.by_row or not solution.sums.stats.max_block_norm.any():
            return False
        growth = np.abs(high(self.directions)) @ solution.system.norms[0]
        return bool(growth.max() <= MOST_CANCELLATION)

    def of_rows(self, rows: Rows) -> Floats:
        """The whitened rows, as (size, rows)."""
        dense, count = len(rows.loadings[0].columns), rows.z.shape[2]
        if not self.solution.effects or self.size < dense + 2 * _MANY_REGRESSORS:
            return rows.combinations(self.directions)
        # Most columns belong to levels, whose directions are then read in order.
        whitened, places = np.empty((self.size, count)), np.arange(_RUN, dtype=np.int32)
        vectors = rows.vectors(np.ones(count))
        for start in range(0, count, _RUN):
            own = vectors.among(at := slice(start, start + _RUN))
            images = np.zeros((len(own.indices), 2, self.size))
            add_images(places, *own, self.by_function, images)
            whitened[:, at] = high(images).T
        return whitened

    def of_products(self, products: Floats) -> Floats:
        """(systems, size, size), from sums of products (systems, functions, 2, functions)."""
        if self._is_rounded:
            return np.array(high(self.directions) @ high(products) @ high(self.directions).T)
        whitened = np.empty((len(products), self.size, self.size))
        congruences(self.directions, products, np.empty((2, products.shape[1])), whitened)
        return whitened

    def squared_norms(self, rows: Rows) -> Floats:
        """The whitened rows' squared norms, which are their leverages at unit weight."""
        if not self._is_sparse:
            whitened = self.of_rows(rows)
            return np.array(np.einsum("dr,dr->r", whitened, whitened))
        norms = np.empty(rows.z.shape[2])
        quadratic_forms(*rows.vectors(np.ones(len(norms))), self._inverse, norms)
        return norms

    def fast_kernel_errors(self, sums: Sums) -> Floats:
        """A bound on the fast kernel's error in the diagonal of these sums, once whitened."""
        slots, squares = rounding.structure(self.solution.basis).slots, high(self.directions) ** 2
        peaks, totals = sums.stats.max_block_norm[slots], sums.stats.block_norms[slots]
        return np.array(LANE_ERROR * np.sqrt(squares @ peaks) * np.sqrt(squares @ totals))

    @property
    def may_round_products(self) -> bool:
        """Whether float64 products in the basis would still reveal a variance that vanishes.

        One that rests on a few rows has an inflation factor near the number of rows.
        """
        return self._is_rounded and error_growth(self.solution) <= int(self.solution.counts[0]) / 16

    @cached_property
    def _inverse(self) -> Floats:
        """(functions, 2, functions): the inverse of the Gram matrix."""
        if self._is_rounded:
            with one_blas_thread():
                return widened(high(self.directions).T @ high(self.directions))
        return as_sparse(self.by_function)(self.by_function)
