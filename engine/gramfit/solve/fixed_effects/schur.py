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
from gramfit_kernels.cholesky import MARGIN
from gramfit_kernels.double_double import add
from gramfit_kernels.schur import BLOCK

_REDUCTION = 1e-8  # Of the residual, in one solve in float64.
_SAFETY = 4.0
_MOST_ROUNDS = 30
_SLOWEST = 0.8  # What a round must multiply the residual by, to be given another.
_NULL_ERROR = 1e-16


class PartialRegression(NamedTuple):
    """The regression of some functions on E, both less their means in the largest fixed effect."""

    coef: DDVector  # (functions, 2, unknowns)
    explained: DDMatrix  # (functions, 2, functions): the Gram matrix of the fitted values.
    errors: Floats  # (functions,): the norm of the error in those.


class SchurComplement:
    def __init__(
        self,
        squares: DDVector,
        products: Sparse,
        means: Sparse,
        weights: DDVector,
        noise: float,
        blocks: Indices,
    ) -> None:
        """EᵀE has the diagonal `squares` (2, unknowns), and `products` off it.

        `noise` is the functions' rounding error, as a fraction of their norms. Functions of one of
        the `blocks` are those of one fixed effect, or of one of its slopes.
        """
        self.size, self.means = len(blocks), means
        self._products, self._weights, self._noise = products, weights, noise
        unknowns = np.arange(self.size + 1, dtype=np.int32)
        self._squares = Sparse(unknowns, unknowns[:-1], squares)
        diagonal = squares.copy()
        schur.subtract_diagonal(*means, weights, diagonal)
        # A function that the largest fixed effect spans, as a firm that nobody leaves, drops out.
        is_free = diagonal[0] > squares[0] * (MARGIN * noise) ** 2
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
        self._scaled = ScaledSystem(k, m, norms, blocks, (MARGIN * noise) ** 2)

    def rank(self) -> int:
        """It takes time as the cube of the size."""
        return self._scaled.rank()

    def project(
        self, products: DDVector, means: Sparse, norms: Floats, aims: Floats, threads: int | None
    ) -> PartialRegression:
        """For functions F, given FᵀE (functions, 2, unknowns), their `means` as in M, and `norms`.

        `aims` are the errors that the fitted values may have. Rounding may leave larger ones.
        """

        def solve(first: int) -> list[Floats]:
            own = slice(first, first + BLOCK)
            rhs, scratch = _as_block(products[own]), np.empty((2, BLOCK))
            schur.subtract_cross_product(*self.means, self._weights, *means, first, scratch, rhs)
            *blocks, errors = self._solve(rhs, *(np.resize(a[own], BLOCK) for a in (norms, aims)))
            return [each[: len(aims[own])] for each in (*map(_as_vectors, (rhs, *blocks)), errors)]

        check_bytes(6 * products.nbytes, "fixed effects")
        with one_blas_thread():
            try:
                parts = list(in_threads(solve, range(0, len(products), BLOCK), threads))
            except BaseException:
                self._scaled.cancelled.set()
                raise
            rhs, coef, residual, errors = map(np.concatenate, zip(*parts, strict=True))
            # With the residual's term, the error is of second order in that of the coefficients.
            second = high(coef) @ high(residual).T
        explained = added(as_sparse(rhs)(coef), widened(second))
        return PartialRegression(coef, added(explained, explained.T) / 2, errors)

    def null_vector(self, start: Floats) -> DDVector:
        """A combination of E, corrected until the largest fixed effect spans it."""
        norms, vector = (
            np.full(BLOCK, np.sqrt(self._squares.values[0] @ start**2)),
            widened(start[None]),
        )
        with one_blas_thread():
            rhs = self._residual(_as_block(0 * vector), _as_block(vector))
            correction = self._solve(rhs, norms, _NULL_ERROR * norms)[0]
        return added(vector[0], _as_vectors(correction)[0])

    def _solve(self, rhs: Floats, norms: Floats, aims: Floats) -> tuple[Floats, Floats, Floats]:
        """A block of solutions by iterative refinement, their residuals, and their errors.

        The squared error of the fitted values is rᵀS⁻¹r, which the corrections so far estimate.
        A solution that stops improving is kept if its residual is no more than rounding explains.
        """
        solve, scales = self._scaled.solver(), self._scales[:, None]
        x, residual, inverse_norm = aligned_zeros(*rhs.shape), rhs, 1.0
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
            step = solve(scaled)
            quotients = (step * scaled).sum(axis=0) / (scaled**2).sum(axis=0).clip(min=1)
            inverse_norm = max(inverse_norm, *quotients)
            before = np.where(wanted > 0, sizes, np.inf)
            x[:, :BLOCK], x[:, BLOCK:] = add(
                x[:, :BLOCK], x[:, BLOCK:], step * wanted * scales, 0.0
            )
            residual = self._residual(rhs, x)
        if not (is_done | (sizes <= MARGIN * self._noise * norms)).all():
            raise DataError(
                "The fixed effects did not converge: their levels are too weakly connected, or "
                "their weights too unequal, for the digits of the sums. Leave out a factor that "
                "the others nearly determine, or combine levels."
            )
        return x, residual, sizes * growth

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
