"""Solving a sparse Schur complement in float64, by preconditioned conjugate gradients.

Scaling it to a unit diagonal (Jacobi's preconditioner) suits levels that are well connected. If
that makes slow progress, coarse corrections from aggregation multigrid are added.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from gramfit.base import limits
from gramfit_kernels.arrays import Floats, Indices, aligned_zeros
from gramfit_kernels.schur import BLOCK, multiply_block, subtract_product

_MOST_STEPS = 5_000
_JACOBI_STEPS = 12
_LEAST_PROGRESS = 1e-3  # What those steps must multiply the residual by.
_COARSEST = 1_500  # Unknowns, to solve directly.
_SHIFT = 1e-10  # Added to the diagonal in the preconditioner, since the matrix is singular.
_STRONG = 0.05  # An entry, as a share of its row's largest, that may join two levels.
_LEAST_PIVOT = 1e-11

_Map = Callable[[Floats], Floats]


class ScaledSystem:
    """The matrix K − MᵀM, positive semidefinite with a unit diagonal. Threads may share one.

    `near_null` is the vector that it nearly annihilates within each of the `blocks` of unknowns.
    """

    def __init__(self, k: Any, m: Any, near_null: Floats, blocks: Indices) -> None:
        self._k, self._m, self._near_null, self._blocks = k, m, near_null, blocks
        self._with_multigrid: tuple[_Map, _Map] | None = None
        self._building = threading.Lock()

    def solver(self) -> Callable[[Floats, float], Floats]:
        """A function of right-hand sides (unknowns, BLOCK) and the residual norm to reach.

        It solves them as one long system. It keeps to multigrid once it has needed that.
        """
        needs_multigrid = False

        def solve(rhs: Floats, tolerance: float) -> Floats:
            nonlocal needs_multigrid
            matrix, b = self._operator(self._apply), rhs.ravel()
            x, residual = np.zeros_like(b), float(np.linalg.norm(b))
            iterate = partial(cg, b=b, rtol=0.0, atol=tolerance)
            while not needs_multigrid:
                x, unfinished = iterate(matrix, x0=x, maxiter=_JACOBI_STEPS)
                before = residual
                residual = float(np.linalg.norm(b - matrix @ x)) if unfinished else 0.0
                if residual <= tolerance:
                    return np.reshape(x, rhs.shape)
                needs_multigrid = not residual < _LEAST_PROGRESS * before
            matrix, preconditioner = map(self._operator, self._matrix_and_preconditioner())
            x, _ = iterate(matrix, x0=x, M=preconditioner, maxiter=_MOST_STEPS)
            return np.reshape(x, rhs.shape)

        return solve

    def rank(self) -> int:
        """By Cholesky's method with pivoting, on the dense matrix."""
        matrix = self._formed().toarray()
        return int(linalg.lapack.dpstrf(matrix.T, tol=_LEAST_PIVOT, overwrite_a=True)[2])

    def _apply(self, x: Floats) -> Floats:
        x = _aligned(x)
        out = _times(self._k, x)
        subtract_product(self._m.indptr, self._m.indices, self._m.data, x, out)
        return out

    def _operator(self, function: _Map) -> Any:
        size = len(self._near_null) * BLOCK
        return LinearOperator(
            (size, size), lambda x: function(x.reshape(-1, BLOCK)).ravel(), dtype=np.float64
        )

    def _formed(self) -> Any:
        return (self._k - self._m.T.tocsr() @ self._m).tocsr()

    def _matrix_and_preconditioner(self) -> tuple[_Map, _Map]:
        """Multigrid needs the matrix formed, and is done without if that would be too large."""
        entries = min((np.diff(self._m.indptr) ** 2.0).sum(), len(self._near_null) ** 2)
        with self._building:
            if self._with_multigrid is None and 40 * entries < limits.STATE_BYTES:
                matrix = self._formed()
                is_shorter = matrix.nnz < self._k.nnz + 3 * self._m.nnz
                self._with_multigrid = (
                    partial(_times, matrix) if is_shorter else self._apply,
                    _multigrid(matrix, self._near_null, self._blocks),
                )
        return self._with_multigrid or (self._apply, np.copy)


def _times(matrix: Any, x: Floats) -> Floats:
    out = aligned_zeros(matrix.shape[0], BLOCK)
    starts, indices = (a.astype(np.int32, copy=False) for a in (matrix.indptr, matrix.indices))
    multiply_block(starts, indices, matrix.data, _aligned(x), out)
    return out


def _aligned(x: Floats) -> Floats:
    """So that each row is one cache line."""
    if x.ctypes.data % 64 == 0:
        return x
    aligned = aligned_zeros(*x.shape)
    aligned[:] = x
    return aligned


def _multigrid(matrix: Any, near_null: Floats, blocks: Indices) -> _Map:
    """An additive multilevel preconditioner: Jacobi's, plus the same on aggregates of unknowns."""
    size = matrix.shape[0]
    if size <= _COARSEST:
        # Not LU factors: SciPy's solver changes their pivots while it runs, and threads share this.
        return partial(np.matmul, np.linalg.inv(matrix.toarray() + _SHIFT * np.eye(size)))
    jacobi = 1 / (np.abs(matrix.diagonal()) + _SHIFT)[:, None]
    members, aggregates = _aggregates(matrix, blocks)
    norms = np.sqrt(np.bincount(aggregates, near_null[members] ** 2))
    if not 0 < len(norms) < 0.8 * size:
        return lambda x: jacobi * x
    values = near_null[members] / norms[aggregates]
    restriction = sparse.csr_array((values, (aggregates, members)), (len(norms), size))
    prolongation = restriction.T.tocsr()
    coarse_blocks = np.empty(len(norms), np.int32)
    coarse_blocks[aggregates] = blocks[members]
    coarse = _multigrid(restriction @ (matrix @ prolongation), norms, coarse_blocks)
    return lambda x: jacobi * x + _times(prolongation, coarse(_times(restriction, x)))


def _aggregates(matrix: Any, blocks: Indices) -> tuple[Indices, Indices]:
    """The unknowns that have strong neighbours, and the aggregate of each, within its block."""
    from pyamg.aggregation import standard_aggregation
    from pyamg.strength import classical_strength_of_connection

    strong = classical_strength_of_connection(matrix, _STRONG)
    # Strong in both rows, or a level that meets most others would gather them all.
    found = standard_aggregation(strong.minimum(strong.T).tocsr())[0].tocoo()
    pairs = found.col * np.int64(blocks.max() + 1) + blocks[found.row]
    return found.row, np.unique(pairs, return_inverse=True)[1].astype(np.int32)
