"""Solving a sparse Schur complement in float64, by preconditioned conjugate gradients.

Scaling it to a unit diagonal (Jacobi's preconditioner) suits levels that are well connected. If
that makes slow progress, aggregation multigrid takes over, and if that does too, a sparse
factorisation, where that is affordable.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg, splu

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.parallel.cores import in_threads
from gramfit_kernels.arrays import Floats, Indices, aligned_zeros
from gramfit_kernels.graphs import aggregate
from gramfit_kernels.schur import BLOCK, multiply_block, subtract_product

JACOBI, _MULTIGRID, _FACTORISATION = range(3)
_JACOBI_STEPS, _MULTIGRID_STEPS, _MOST_STEPS = 12, 100, 3_000
_MOST_JACOBI_STEPS = 100
_LEAST_PROGRESS = 1e-3  # What Jacobi's steps must multiply the residual by, to be given more.
_COARSEST = 1_500  # Unknowns, to solve as a dense matrix.
_BALANCED_SHARE = 0.1  # The most aggregates for each unknown, if they are to be solved twice.
_MOST_WORK = 5e10  # Products in a sparse factorisation.
_FORMED_AT_ONCE = 1 << 19  # Entries.
_STRONG = 0.05  # An entry, as a share of its row's largest, that may join two levels.
_ROUNDING = 1e-14  # Of the matrix's entries, generously.
_LEAST_PIVOT = 1e-11

_Map = Callable[[Floats], Floats]


class ScaledSystem:
    """The matrix K − MᵀM, positive semidefinite with a unit diagonal. Threads may share one.

    `near_null` is the vector that it nearly annihilates within each of the `blocks` of unknowns.
    Eigenvalues below `noise` are the rounding of the data, and count as zero.
    """

    def __init__(
        self, k: Any, m: Any, near_null: Floats, blocks: Indices, noise: float, threads: int | None
    ) -> None:
        self._k, self._m, self._near_null, self._blocks = k, m, near_null, blocks
        self._noise, self._threads, self._lock = noise, threads, threading.Lock()
        self._entries = min((np.diff(m.indptr) ** 2.0).sum(), len(blocks) ** 2)  # Of MᵀM, at most.
        # The other methods multiply by the formed matrix, so the denser it is the more they cost.
        steps = _JACOBI_STEPS * self._entries / (1 + k.nnz + 2 * m.nnz)
        self._jacobi_steps = int(np.clip(steps, _JACOBI_STEPS, _MOST_JACOBI_STEPS))

    def solve(self, rhs: Floats, method: int, cancelled: threading.Event) -> tuple[Floats, int]:
        """Solutions for right-hand sides (unknowns, BLOCK), which leave a residual of norm 1.

        They are solved as one long system, starting with a method: JACOBI, or the one that an
        earlier solve needed and returned.
        """
        operator = partial(self._operator, cancelled=cancelled)
        b, implicit = rhs.ravel(), operator(self._apply)
        x, residual = np.zeros_like(b), float(np.linalg.norm(b))
        iterate = partial(cg, b=b, rtol=0.0, atol=1.0)
        while method == JACOBI and residual > 1:
            x, unfinished = iterate(implicit, x0=x, maxiter=self._jacobi_steps)
            before = residual
            residual = float(np.linalg.norm(b - implicit @ x)) if unfinished else 0.0
            if not residual < max(1, _LEAST_PROGRESS * before):
                method = _MULTIGRID
        while method != JACOBI:
            with self._lock:
                matrix = self._shifted
                preconditioner = (
                    method == _FACTORISATION and self._factorisation
                ) or self._multigrid
            product = implicit if matrix is None else operator(partial(_times, matrix))
            steps = _MULTIGRID_STEPS if method == _MULTIGRID else _MOST_STEPS
            x, unfinished = iterate(product, x0=x, M=operator(preconditioner), maxiter=steps)
            if not unfinished or method == _FACTORISATION:
                break
            method = _FACTORISATION
        return np.reshape(x, rhs.shape), method

    def rank(self) -> int:
        """By Cholesky's method with pivoting, on the dense matrix."""
        matrix, least = self._formed().toarray(), max(_LEAST_PIVOT, self._noise)
        return int(linalg.lapack.dpstrf(matrix.T, tol=least, overwrite_a=True)[2])

    def _apply(self, x: Floats) -> Floats:
        x = _aligned(x)
        out = _times(self._k, x)
        subtract_product(self._m.indptr, self._m.indices, self._m.data, x, out)
        return out

    def _operator(self, function: _Map, cancelled: threading.Event) -> Any:
        def apply(x: Floats) -> Floats:
            if cancelled.is_set():
                raise CancelledError
            return function(x.reshape(-1, BLOCK)).ravel()

        size = len(self._blocks) * BLOCK
        return LinearOperator((size, size), apply, dtype=np.float64)

    def _formed(self, shift: Floats | float = 0.0) -> Any:
        """Plus `shift` on its diagonal, which is not formed since its terms nearly cancel."""
        k, size, transposed = self._k, len(self._blocks), self._m.T.tocsr()
        k = k - sparse.diags_array(k.diagonal()) + sparse.diags_array((k.diagonal() > 0) + shift)
        step = -(-size // (1 + int(self._entries) // _FORMED_AT_ONCE))

        def rows_from(start: int) -> Any:
            part = transposed[start : start + step] @ self._m
            rows = np.arange(start, start + part.shape[0], dtype=np.int32)
            part.data[part.indices == rows.repeat(np.diff(part.indptr))] = 0.0
            return k[start : start + step] - part

        return sparse.vstack([*in_threads(rows_from, range(0, size, step), self._threads)], "csr")

    @cached_property
    def _shifted(self) -> Any:
        """The matrix, with enough added to its diagonal to make it definite; None if too large."""
        if 40 * self._entries > limits.STATE_BYTES:
            return None
        # Off the diagonal, nothing cancels in a single fixed effect without slopes.
        cancels = self._blocks[-1] > 0 or self._m.data.min(initial=0.0) < 0
        rounding = _ROUNDING * np.maximum(self._k.diagonal() * cancels, 1.0)
        return self._formed(rounding + self._noise)

    @cached_property
    def _multigrid(self) -> _Map:
        if self._shifted is None:
            return np.copy
        return _multigrid(self._shifted, self._near_null, self._blocks)

    @cached_property
    def _factorisation(self) -> _Map | None:
        """None unless a banded ordering shows that it is affordable."""
        if (matrix := self._shifted) is None:
            return None
        # The levels of a smaller block may each meet most others, and are then better left last.
        largest = np.flatnonzero(self._blocks == np.bincount(self._blocks).argmax())
        bordered = _bandwidths(matrix[largest][:, largest]) + len(self._blocks) - len(largest)
        widths = min(_bandwidths(matrix), bordered, key=lambda each: each @ each)
        if widths @ widths > _MOST_WORK or 24 * widths.sum() > limits.STATE_BYTES:
            return None
        factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        return lambda x: np.ascontiguousarray(factors.solve(x))


def _bandwidths(matrix: Any) -> Floats:
    """How far each row reaches left of the diagonal, in the reverse Cuthill–McKee ordering."""
    places = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return np.array(places - np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1]), float)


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
    """A multilevel preconditioner: Jacobi's, plus the same on aggregates of unknowns."""
    size = matrix.shape[0]
    if size <= _COARSEST:
        factor = linalg.cho_factor(matrix.toarray() + _LEAST_PIVOT * np.eye(size))
        return lambda x: np.ascontiguousarray(linalg.cho_solve(factor, x, check_finite=False))
    jacobi = 1 / np.maximum(matrix.diagonal(), _LEAST_PIVOT)[:, None]
    members, aggregates = _aggregates(matrix, blocks)
    norms = np.sqrt(np.bincount(aggregates, near_null[members] ** 2))
    if not 0 < len(norms) < 0.8 * size:
        return lambda x: jacobi * x
    values = near_null[members] / norms[aggregates]
    restriction = sparse.csr_array((values, (aggregates, members)), (len(norms), size))
    prolongation = restriction.T.tocsr()
    coarse_blocks = np.empty(len(norms), np.int32)
    coarse_blocks[aggregates] = blocks[members]
    product = matrix @ prolongation
    coarse = _multigrid(restriction @ product, norms, coarse_blocks)
    if len(norms) > _BALANCED_SHARE * size:
        return lambda x: jacobi * x + _times(prolongation, coarse(_times(restriction, x)))
    transposed = product.T.tocsr()

    def balanced(x: Floats) -> Floats:
        """Mandel's balancing: Jacobi's sees only what the aggregates leave, which saves steps."""
        first = coarse(_times(restriction, x))
        rest = _times(product, -first)
        rest += x
        rest *= jacobi
        rest += _times(prolongation, first - coarse(_times(transposed, rest)))
        return rest

    return balanced


def _aggregates(matrix: Any, blocks: Indices) -> tuple[Indices, Indices]:
    """The unknowns that have strong neighbours, and the aggregate of each, within its block."""
    starts, indices = (a.astype(np.int32, copy=False) for a in (matrix.indptr, matrix.indices))
    roots = np.empty(len(blocks), np.int32)
    aggregate(starts, indices, matrix.data, _STRONG, np.empty(len(blocks)), roots)
    members = np.flatnonzero(roots >= 0).astype(np.int32)
    pairs = roots[members] * np.int64(blocks.max() + 1) + blocks[members]
    return members, np.unique(pairs, return_inverse=True)[1].astype(np.int32)
