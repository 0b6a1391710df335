"""Solving normal equations: an inverse Cholesky factor, then iterative refinement in double-double.

The cheapest factor that lets the refinement converge is used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.solve.basis import Row
from gramfit.solve.double_double import high, widened
from gramfit.solve.sparse import Sparse
from gramfit_kernels import cholesky
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats

LAPACK_FROM = 200  # Columns. Below this, double-double takes only milliseconds.
MOST_INFLATION = 1e4  # The largest variance inflation factor at which float64 keeps 12 digits.
_ORTHOGONAL = 1e-11  # The largest cosine between two columns that count as orthogonal.


class Factorisation(NamedTuple):
    inverse_cholesky: DDMatrix  # (systems, k, 2, k): R, such that RᵀR is the inverse Gram matrix.
    aliased: Flags  # (systems, k)
    method: str


class Regression(NamedTuple):
    """Of each of n columns after the first k, on those k."""

    rows: DDMatrix  # (systems, n, 2, n): the inverse Cholesky factor, then each response's Xβ − y.
    rss: Floats  # (systems, responses, 2)
    aliased: Flags  # (systems, k)
    method: str

    @staticmethod
    def of(gram: DDMatrix, noise: Floats) -> Regression:
        """As `solve_normal_equations`, in a form that one product takes to another basis."""
        (inverse, aliased, method), coef, rss = solve_normal_equations(gram, noise)
        rows = np.zeros(gram.shape)
        cholesky.border(inverse, coef, rows)
        return Regression(rows, rss, aliased, method)


def solve_normal_equations(
    gram: DDMatrix, noise: Floats, known: Factorisation | None = None
) -> tuple[Factorisation, DDVector, Floats]:
    """Regress each later column of the Gram matrices on the first k.

    `noise` (systems, k) is the norm of each column's rounding error, for the rank test. Gives the
    factorisation, the coefficients (systems, responses, 2, k) and the RSS (systems, responses, 2).
    """
    count, k = noise.shape
    responses = gram.shape[1] - k
    rss = np.empty((count, responses, 2))
    for factors in _candidates(gram, noise, known):
        coef = np.zeros((count, responses, 2, k))
        if cholesky.refine(gram, factors.inverse_cholesky, np.empty((2, k)), coef, rss):
            break
    return factors, coef, rss


def regress(gram: DDMatrix, k: int) -> tuple[Floats, Floats]:
    """In one system, each later column's coefficients on the first k, of full rank, and its RSS."""
    _, (coef,), (rss,) = solve_normal_equations(gram, np.zeros((1, k)))
    return high(coef), rss


def rss_given(baseline: list[Row], rows: list[Row], gram: DDMatrix) -> Floats:
    """(rows, 2): the residual sum of squares of each row's fit to a baseline of full rank."""
    k, count = len(baseline), len(rows)
    if not count:
        return np.empty((0, 2))
    # The baseline spans the constant, so a row's own share of it would only cancel.
    rows = [{f: weight for f, weight in row.items() if f or not k} for row in rows]
    return regress(Sparse.of([*baseline, *rows]).congruence(gram), k)[1]


def is_diagonal(gram: DDMatrix, noise: Floats) -> bool:
    return bool(np.abs(_cosines(gram, noise)[0]).max() <= _ORTHOGONAL)


def _candidates(
    gram: DDMatrix, noise: Floats, known: Factorisation | None
) -> Iterator[Factorisation]:
    count, k = noise.shape
    if known:
        yield known
    if count == 1 and k > 1 and (found := _from_diagonal(gram[0], noise[0])):
        yield found
    if count == 1 and k >= LAPACK_FROM and (found := _from_lapack(gram[0], noise[0])):
        yield found
    yield in_double_double(gram, noise)


def in_double_double(gram: DDMatrix, noise: Floats) -> Factorisation:
    count, k = noise.shape
    inverse, aliased = np.zeros((count, k, 2, k)), np.empty((count, k), np.bool_)
    cholesky.factor(gram, noise, np.empty((k + 1, 2, k)), inverse, aliased)
    return Factorisation(inverse, aliased, "double-double")


def _cosines(gram: DDMatrix, noise: Floats) -> tuple[Floats, Floats]:
    """The cosines between the columns, and their reciprocal norms (0 if within rounding error)."""
    products = high(gram)[: len(noise), : len(noise)]
    squares = products.diagonal()
    present = squares > (cholesky.MARGIN * noise) ** 2
    scales = present / np.sqrt(np.where(present, squares, 1.0))
    cosines = products * scales * scales[:, None]
    np.fill_diagonal(cosines, 0.0)
    return cosines, scales


def _from_diagonal(gram: DDMatrix, noise: Floats) -> Factorisation | None:
    a, b, c = gram.item(0, 0, 0), gram.item(1, 0, 0), gram.item(1, 0, 1)
    if b * b > _ORTHOGONAL**2 * a * c:  # The first two columns nearly always settle it.
        return None
    cosines, scales = _cosines(gram, noise)
    if np.abs(cosines).max() > _ORTHOGONAL:
        return None
    inverse = (np.diag(scales > 0) - np.tril(cosines)) * scales
    return Factorisation(widened(inverse[None]), scales[None] == 0, "diagonal")


def _from_lapack(gram: DDMatrix, noise: Floats) -> Factorisation | None:
    from scipy.linalg import lapack

    cosines, scales = _cosines(gram, noise)
    np.fill_diagonal(cosines, 1.0)
    with one_blas_thread():
        lower, failed = lapack.dpotrf(cosines, lower=True)
        inverse, singular = lapack.dtrtri(lower, lower=True)
    squares = inverse**2
    if failed or singular or not squares.sum(axis=0).max() <= MOST_INFLATION:
        return None
    if (squares * (cholesky.MARGIN * noise * scales) ** 2).sum(axis=1).max() >= 1:
        return None
    return Factorisation(widened((inverse * scales)[None]), scales[None] == 0, "LAPACK")
