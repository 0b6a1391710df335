"""A second Cholesky step (CholeskyQR2), for a basis that is linearly dependent on the rows.

An empty cell, a nested category or a variable that is constant within levels makes some combination
of the basis zero on every row. A column that is far from zero, such as a category times a date,
can hold a huge multiple of that combination, which magnifies the Gram matrix's rounding error by
its square. Once the dependent functions are written in terms of the others, it cancels beforehand.
"""

import numpy as np

from gramfit.solve.double_double import high, widened
from gramfit.solve.factorisation import Regression, in_double_double, solve_normal_equations
from gramfit.solve.rounding import of_vectors
from gramfit.solve.sparse import as_sparse
from gramfit_kernels import cholesky
from gramfit_kernels.arrays import DDMatrix, Floats

_HARMLESS = 1e-11  # Under this bound on a relative error, 15 digits are left in practice.
_MOST_FUNCTIONS = 400  # The products are dense, and their cost grows as the cube of this.
_DEPENDENT = 1 / 8  # Of the sums' error bound, so that neglecting such a residual stays within it.


def reorthogonalised(
    first: Regression, rows: DDMatrix, gram: DDMatrix, abs_error: Floats
) -> Regression | None:
    """One system's regression again, with the same rank; None if that would gain no digits.

    `rows` are those of `first` in the basis, whose Gram matrix and error bound are also given.
    """
    k, size = first.aliased.shape[1], len(abs_error)
    if size > _MOST_FUNCTIONS or not of_vectors(rows[None, :k], abs_error[None])[1] > _HARMLESS:
        return None
    (dependent,) = in_double_double(gram, abs_error[None] * _DEPENDENT / cholesky.MARGIN).aliased
    if not dependent.any():
        return None
    order, rank = np.argsort(dependent, kind="stable"), size - int(dependent.sum())
    gram, rows = gram.take(order, axis=1).take(order, axis=3), rows.take(order, axis=2)
    _, (relations,), (rss,) = solve_normal_equations(gram, np.zeros((1, rank)))
    # What the relations leave out must lie within the error that the solution already admits to.
    errors, sizes = abs_error[order], np.abs(high(rows))
    unseen = _DEPENDENT * (np.abs(high(relations)) @ errors[:rank] + errors[rank:])
    neglected = sizes[:, rank:] @ np.sqrt(unseen**2 + np.abs(rss[:, 0]))
    norms = np.append(np.ones(k), np.abs(first.rss[0, :, 0]) ** 0.5)
    if not (neglected <= sizes @ errors / 2 + _HARMLESS * norms).all():
        return None
    substitution = as_sparse(np.concatenate([widened(np.eye(rank)), relations]))
    rows = substitution.transposed(rank)(rows)
    second = second_step(as_sparse(rows).congruence(gram), k)
    if (second.aliased != first.aliased).any():
        return None
    combine = as_sparse(first.rows[0]).transposed(len(rows))
    return first._replace(rows=combine(second.rows), rss=second.rss)


def second_step(gram: DDMatrix, k: int) -> Regression:
    """Better rows for a regression on k columns, in terms of those that have this Gram matrix."""
    second = Regression.of(gram, np.zeros((1, k)))
    second.rows[:, k:] *= -1.0  # Its responses were already Xβ − y.
    return second
