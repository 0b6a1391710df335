"""The normal equations of the other large fixed effects, once the largest is eliminated.

With E their functions, M the means of those in each level of the largest, and W those levels'
weights, the matrix is the Schur complement S = EᵀE − MᵀWM. It is sparse and singular. Solutions
in float64 are refined against residuals in double-double.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gramfit.base.blas import one_blas_thread
from gramfit.errors import DataError
from gramfit.parallel.cores import in_threads
from gramfit.solve.double_double import added, high, widened
from gramfit.solve.fixed_effects.iterative import ScaledSystem
from gramfit.solve.sparse import Sparse, as_sparse
from gramfit.solve.sparse_vectors import check_bytes
from gramfit_kernels import schur
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Indices, aligned_zeros
from gramfit_kernels.double_double import add
from gramfit_kernels.schur import BLOCK

_REDUCTION = 1e-10  # Of the residual, in one solve in float64.
_SAFETY = 4.0
_MOST_ROUNDS = 12


class PartialRegression(NamedTuple):
    """The regression of some functions on E, both less their means in the largest fixed effect."""

    coef: DDVector  # (functions, 2, unknowns)
    explained: DDMatrix  # (functions, 2, functions): the Gram matrix of the fitted values.


class SchurComplement:
    def __init__(
        self,
        squares: DDVector,
        products: Sparse,
        means: Sparse,
        weights: DDVector,
        noise: Floats,
        blocks: Indices,
    ) -> None:
        """EᵀE has the diagonal `squares` (2, unknowns), and `products` off it.

        `noise` is each function's rounding error, as a fraction of its norm. Functions of one of
        the `blocks` are those of one fixed effect, or of one of its slopes.
        """
        self.size, self.means = len(blocks), means
        self._products, self._weights, self._noise = products, weights, noise
        unknowns = np.arange(self.size + 1, dtype=np.int32)
        self._squares = Sparse(unknowns, unknowns[:-1], squares)
        diagonal = squares.copy()
        schur.subtract_diagonal(*means, weights, diagonal)
        # A function that the largest fixed effect spans, as a firm that nobody leaves, drops out.
        is_free = diagonal[0] > squares[0] * (32 * noise) ** 2
        norms = np.sqrt(np.where(is_free, diagonal[0], 1.0))
        self._scales = is_free / norms
        scales = sparse.diags_array(self._scales)

        # A row with one entry changes only the diagonal, and would cancel most of it. The others
        # are sorted by length, so that the processor can predict where each ends.
        lengths = np.diff(means.starts).clip(max=255).astype(np.uint8)
        kept = lengths.argsort(kind="stable")[np.count_nonzero(lengths <= 1) :]
        m = self._rounded(means)[kept]
        m.data *= np.repeat(np.sqrt(weights[0, kept]), np.diff(m.indptr)) * self._scales[m.indices]
        own = is_free + np.bincount(m.indices, m.data**2, self.size)
        k = (scales @ self._rounded(products) @ scales + sparse.diags_array(own)).tocsr()
        self._scaled = ScaledSystem(k, m, norms, blocks)

    def rank(self) -> int:
        """It takes time as the cube of the size."""
        return self._scaled.rank()

    def project(
        self, products: DDVector, means: Sparse, tolerances: Floats, threads: int | None
    ) -> PartialRegression:
        """For functions F, given FᵀE (functions, 2, unknowns) and their `means` as in M.

        The norm of the error in each one's fitted values is within its tolerance.
        """

        def solve(first: int) -> tuple[Floats, ...]:
            own = slice(first, first + BLOCK)
            rhs = _as_block(products[own])
            scratch = np.empty((2, BLOCK))
            schur.subtract_cross_product(*self.means, self._weights, *means, first, scratch, rhs)
            solved = self._solve(rhs, np.resize(tolerances[own], BLOCK))
            return tuple(_as_vectors(each)[: len(products[own])] for each in (rhs, *solved))

        check_bytes(6 * products.nbytes, "fixed effects")
        with one_blas_thread():
            parts = zip(*in_threads(solve, range(0, len(products), BLOCK), threads), strict=True)
            rhs, coef, residual = map(np.concatenate, parts)
            # With the residual's term, the error is of second order in that of the coefficients.
            second = high(coef) @ high(residual).T
        explained = added(as_sparse(rhs)(coef), widened(second))
        return PartialRegression(coef, added(explained, explained.T) / 2)

    def null_vector(self, start: Floats) -> DDVector:
        """(2, unknowns): a combination of E, corrected until the largest fixed effect spans it."""
        squares = self._squares.values[0] * start**2
        tolerances = np.full(BLOCK, np.sqrt(squares @ self._noise**2))
        vector = widened(start[None])
        with one_blas_thread():
            rhs = self._residual(_as_block(0 * vector), _as_block(vector))
            return added(vector[0], _as_vectors(self._solve(rhs, tolerances)[0])[0])

    def _solve(self, rhs: Floats, tolerances: Floats) -> tuple[Floats, Floats]:
        """A block of solutions by iterative refinement, and their residuals."""
        solve, scales = self._scaled.solver(), self._scales[:, None]
        x, residual, inverse_norm = aligned_zeros(*rhs.shape), rhs, 1.0
        for _ in range(_MOST_ROUNDS):
            scaled = residual[:, :BLOCK] * scales
            norms = np.linalg.norm(scaled, axis=0)
            # The squared error of the fitted values is rᵀS⁻¹r, judged by the corrections so far.
            enough = tolerances / (_SAFETY * np.sqrt(inverse_norm))
            if (norms <= enough).all():
                return x, residual
            units = np.where(norms <= enough, 0.0, np.maximum(_REDUCTION * norms, enough / 2))
            scaled = np.divide(scaled, units, out=np.zeros_like(scaled), where=units > 0)
            step = solve(scaled, 1.0)
            squares = (scaled**2).sum(axis=0)
            if not np.isfinite(step).all():
                break
            inverse_norm = max(inverse_norm, *(step * scaled).sum(axis=0) / squares.clip(min=1))
            x[:, :BLOCK], x[:, BLOCK:] = add(x[:, :BLOCK], x[:, BLOCK:], step * units * scales, 0.0)
            residual = self._residual(rhs, x)
            left = np.linalg.norm(residual[:, :BLOCK] * scales, axis=0)
            if (left > np.maximum(norms / 2, enough)).any():
                break
        raise DataError(
            "The fixed effects did not converge: their levels are too weakly connected, or their "
            "weights or slopes too unequal, for the digits of the sums. Leave out a factor that "
            "the others nearly determine, or combine levels."
        )

    def _residual(self, rhs: Floats, x: Floats) -> Floats:
        """rhs − S·x, for blocks."""
        vectors = -_as_vectors(x)
        total = added(_as_vectors(rhs), added(self._squares(vectors), self._products(vectors)))
        residual = _as_block(total)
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
