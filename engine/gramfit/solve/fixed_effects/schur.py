"""The normal equations of the other large fixed effects, once the largest is eliminated.

With E their functions, M the means of those in each level of the largest, and W those levels'
weights, the matrix is the Schur complement S = EᵀE − MᵀWM. It is sparse and singular. Solutions
in float64 are refined against residuals in double-double.
"""

from __future__ import annotations

import itertools
import threading
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gramfit.base.blas import one_blas_thread
from gramfit.errors import DataError
from gramfit.parallel.cores import in_threads
from gramfit.solve.double_double import added, from_lower, widened
from gramfit.solve.fixed_effects.iterative import JACOBI, ScaledSystem
from gramfit.solve.sparse import Sparse
from gramfit.solve.sparse_vectors import check_bytes
from gramfit_kernels import schur
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Indices, aligned_zeros
from gramfit_kernels.cholesky import MARGIN
from gramfit_kernels.double_double import add
from gramfit_kernels.schur import BLOCK

_REDUCTION = 1e-10  # Of the residual, in one solve in float64.
_SAFETY = 4.0
_MOST_ROUNDS = 30
_SLOWEST = 0.8  # What a round must multiply the residual by, to be given another.
_NULL_ERROR = 1e-16


class Approximation(NamedTuple):
    """The solutions so far of S·x = rhs, for BLOCK right-hand sides. The arrays are blocks."""

    rhs: Floats
    x: Floats
    residual: Floats
    errors: Floats  # (BLOCK,): the norms of the errors in the fitted values.
    inverse_norm: float = 1.0  # Of S with a unit diagonal, as far as the corrections have shown.
    method: int = JACOBI

    @staticmethod
    def first(rhs: Floats) -> Approximation:
        return Approximation(rhs, aligned_zeros(*rhs.shape), rhs, np.full(BLOCK, np.inf))


class PartialRegression(NamedTuple):
    """The regression of some functions on E, both less their means in the largest fixed effect."""

    functions: int
    blocks: list[Approximation]

    @property
    def errors(self) -> Floats:
        return np.concatenate([block.errors for block in self.blocks])[: self.functions]

    def coef(self) -> DDVector:
        """(functions, 2, unknowns)"""
        return np.concatenate([_as_vectors(block.x) for block in self.blocks])[: self.functions]

    def explained(self) -> DDMatrix:
        """The Gram matrix of the fitted values, as (rhs + residual)ᵀx.

        Its error is the Gram matrix of theirs, and so of second order.
        """
        count = len(self.blocks)
        products = aligned_zeros(count, count, BLOCK, 2 * BLOCK)
        for (i, a), (j, b) in itertools.product(enumerate(self.blocks), repeat=2):
            if j <= i:
                schur.add_inner_products(a.rhs, b.x, products[i, j])
                schur.add_inner_products(a.x, b.residual, products[i, j])
        by_function = products.reshape(count, count, BLOCK, 2, BLOCK).transpose(0, 2, 3, 1, 4)
        size = self.functions
        return from_lower(by_function.reshape(count * BLOCK, 2, -1)[:size, :, :size])


class RightHandSides:
    """EᵀF − MᵀP for some functions F, whose products with the largest fixed effect's are P."""

    def __init__(self, products: Sparse, functions: int) -> None:
        """Start from the `products` EᵀF."""
        self._functions, unknowns = functions, len(products.starts) - 1
        check_bytes(96 * functions * unknowns, "fixed effects")
        self._blocks = aligned_zeros(-(-functions // BLOCK), unknowns, 2 * BLOCK)
        self.add(Sparse.diagonal(widened(np.ones(unknowns))), 1.0, products)

    def add(self, left: Sparse, sign: float, right: Sparse) -> None:
        """Add sign·leftᵀ·right."""
        scratch = aligned_zeros(2, len(self._blocks) * BLOCK)
        schur.add_cross_product(*left, sign, *right, scratch, self._blocks)

    def unsolved(self) -> PartialRegression:
        return PartialRegression(self._functions, [*map(Approximation.first, self._blocks)])


class SchurComplement:
    def __init__(
        self,
        squares: DDVector,
        products: Sparse,
        means: Sparse,
        weights: DDVector,
        noise: float,
        blocks: Indices,
        threads: int | None,
    ) -> None:
        """EᵀE has the diagonal `squares` (2, unknowns), and `products` off it.

        `noise` is the functions' rounding error, as a fraction of their norms. Functions of one of
        the `blocks` are those of one fixed effect, or of one of its slopes.
        """
        self.size, self.means, self._threads = len(blocks), means, threads
        self._products, self._weights, self._noise = products, weights, noise
        self._squares = Sparse.diagonal(squares)
        diagonal = squares.copy()
        schur.subtract_diagonal(*means, weights, diagonal)
        # A function that the largest fixed effect spans, as a firm that nobody leaves, drops out.
        is_free = diagonal[0] > squares[0] * (MARGIN * noise) ** 2
        norms = np.sqrt(np.where(is_free, diagonal[0], 1.0))
        self._scales = is_free / norms
        scales = sparse.diags_array(self._scales)

        # A row with one entry changes only the diagonal, and would cancel most of it. The others
        # are sorted by length, so that the processor can predict where each ends.
        lengths = np.diff(means.starts)
        kept = lengths.clip(max=255).astype(np.uint8).argsort(kind="stable")
        kept = kept[np.count_nonzero(lengths <= 1) :]
        entries, own = len(means.indices) - np.count_nonzero(lengths == 1), is_free * 1.0
        rows = np.empty(len(kept) + 1, np.int32), np.empty(entries, np.int32), np.empty(entries)
        schur.take_scaled(
            means.starts, means.indices, means.values[0], kept, weights[0], self._scales, *rows, own
        )
        m = sparse.csr_array(rows[::-1], (len(kept), self.size))
        k = (scales @ self._rounded(products) @ scales + sparse.diags_array(own)).tocsr()
        self._scaled = ScaledSystem(k, m, norms, blocks, (MARGIN * noise) ** 2, threads)

    def rank(self) -> int:
        """It takes time as the cube of the size."""
        return self._scaled.rank()

    def refined(
        self, regression: PartialRegression, norms: Floats, aims: Floats
    ) -> PartialRegression:
        """The regression of functions that have these `norms`.

        `aims` are the errors that the fitted values may have. Rounding may leave larger ones.
        """
        cancelled = threading.Event()

        def refine(number: int) -> Approximation:
            sizes, wanted = (np.resize(each[number * BLOCK :], BLOCK) for each in (norms, aims))
            return self._refined(regression.blocks[number], sizes, wanted, cancelled)

        with one_blas_thread():
            try:
                blocks = list(in_threads(refine, range(len(regression.blocks)), self._threads))
            finally:
                cancelled.set()
        return PartialRegression(regression.functions, blocks)

    def null_vector(self, start: Floats) -> DDVector:
        """A combination of E, corrected until the largest fixed effect spans it."""
        norms, vector = (
            np.full(BLOCK, np.sqrt(self._squares.values[0] @ start**2)),
            widened(start[None]),
        )
        with one_blas_thread():
            rhs = self._residual(_as_block(0 * vector), _as_block(vector))
            found = self._refined(
                Approximation.first(rhs), norms, _NULL_ERROR * norms, threading.Event()
            )
        return added(vector[0], _as_vectors(found.x)[0])

    def _refined(
        self, start: Approximation, norms: Floats, aims: Floats, cancelled: threading.Event
    ) -> Approximation:
        """By iterative refinement.

        The squared error of the fitted values is rᵀS⁻¹r, which the corrections so far estimate.
        A solution that stops improving is kept if its residual is no more than rounding explains.
        """
        rhs, x, residual, _, inverse_norm, method = start
        scales = self._scales[:, None]
        before, is_stuck = np.full(BLOCK, np.inf), np.zeros(BLOCK, np.bool_)
        for rounds in range(_MOST_ROUNDS):
            scaled = residual[:, :BLOCK] * scales
            sizes, growth = np.linalg.norm(scaled, axis=0), _SAFETY * np.sqrt(inverse_norm)
            is_done = sizes * growth <= aims
            is_stuck |= ~(sizes < _SLOWEST * before) | (rounds == _MOST_ROUNDS - 1)
            if (is_done | is_stuck).all():
                break
            wanted = np.maximum(_REDUCTION * sizes, aims / growth / 2) * ~(is_done | is_stuck)
            scaled = np.divide(scaled, wanted, out=np.zeros_like(scaled), where=wanted > 0)
            step, method = self._scaled.solve(scaled, method, cancelled)
            quotients = (step * scaled).sum(axis=0) / (scaled**2).sum(axis=0).clip(min=1)
            inverse_norm = max(inverse_norm, *quotients)
            before = np.where(wanted > 0, sizes, np.inf)
            earlier, x = x, aligned_zeros(*x.shape)
            x[:, :BLOCK], x[:, BLOCK:] = add(
                earlier[:, :BLOCK], earlier[:, BLOCK:], step * wanted * scales, 0.0
            )
            residual = self._residual(rhs, x)
        if not (is_done | (sizes <= MARGIN * self._noise * norms)).all():
            raise DataError(
                "The fixed effects did not converge: their levels are too weakly connected, or "
                "their weights too unequal, for the digits of the sums. Leave out a factor that "
                "the others nearly determine, or combine levels."
            )
        return Approximation(rhs, x, residual, sizes * growth, inverse_norm, method)

    def _residual(self, rhs: Floats, x: Floats) -> Floats:
        """rhs − S·x, for blocks."""
        residual = aligned_zeros(*rhs.shape)
        residual[:] = rhs
        for matrix in (self._squares, self._products):
            schur.subtract_exact(*matrix, x, residual)
        schur.add_exact_product(*self.means, self._weights, x, residual)
        return residual

    def _rounded(self, matrix: Sparse) -> sparse.csr_array:
        shape = len(matrix.starts) - 1, self.size
        return sparse.csr_array((matrix.values[0], matrix.indices, matrix.starts), shape)


def _as_block(vectors: DDVector) -> Floats:
    """Up to BLOCK double-double vectors, as the kernels take them."""
    block = aligned_zeros(vectors.shape[2], 2, BLOCK)
    block[:, :, : len(vectors)] = vectors.T
    return block.reshape(-1, 2 * BLOCK)


def _as_vectors(block: Floats) -> DDVector:
    return block.reshape(-1, 2, BLOCK).T.copy()
