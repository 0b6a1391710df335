"""Double-double matrices in compressed sparse row form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit.design.polynomials import two_words
from gramfit.errors import DataError
from gramfit.solve.basis import Row
from gramfit_kernels.arrays import DDArray, DDMatrix, DDVector, Indices
from gramfit_kernels.linear_maps import UNPACKED, apply_sparse


class Sparse(NamedTuple):
    starts: Indices
    indices: Indices
    values: DDArray

    @staticmethod
    def of(rows: Sequence[Row]) -> Sparse:
        try:
            values = [two_words(value) for row in rows for value in row.values()]
        except OverflowError:
            raise DataError(
                "The powers of a column overflow at its distance from zero. Shift or rescale it."
            ) from None
        return Sparse(
            np.array([0, *itertools.accumulate(map(len, rows))], np.int32),
            np.array([column for row in rows for column in row], np.int32),
            np.array(values).reshape(-1, 2).T.copy(),
        )

    @staticmethod
    def diagonal(values: DDArray) -> Sparse:
        starts = np.arange(values.shape[1] + 1, dtype=np.int32)
        return Sparse(starts, starts[:-1], values)

    def rounded(self, columns: int) -> Any:
        """In float64, as one of SciPy's arrays."""
        from scipy.sparse import csr_array

        shape = len(self.starts) - 1, columns
        return csr_array((self.values[0], self.indices, self.starts), shape)

    def transposed(self, columns: int) -> Sparse:
        order = self.indices.argsort(kind="stable")
        lengths = self.starts[1:] - self.starts[:-1]
        rows = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        starts = self.indices[order].searchsorted(np.arange(columns + 1)).astype(np.int32)
        return Sparse(starts, rows[order], self.values.take(order, axis=1))

    def __call__(self, vectors: DDVector) -> DDVector:
        """The matrix times each vector: (..., 2, columns) to (..., 2, rows).

        Vectors that are shorter than the matrix is wide are taken to end in zeros.
        """
        *leading, _, columns = vectors.shape
        count, rows = math.prod(leading), len(self.starts) - 1
        out = np.empty((count, 2, rows))
        # Packing repays its cost only if each value is used several times.
        packs = count > 1 and len(self.indices) > 2 * columns
        packed = np.empty((columns, UNPACKED.shape[1])) if packs else UNPACKED
        apply_sparse(*self, vectors.reshape(count, 2, columns), packed, out)
        return out.reshape(*leading, 2, rows)

    def congruence(self, grams: DDMatrix) -> DDMatrix:
        """T·G·Tᵀ for each of a stack of symmetric matrices."""
        return self(np.ascontiguousarray(self(grams).swapaxes(1, 3)))


def as_sparse(matrix: DDMatrix) -> Sparse:
    rows, columns = np.nonzero(matrix[:, 0])
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1)).astype(np.int32)
    return Sparse(starts, columns.astype(np.int32), matrix[rows, :, columns].T.copy())


def stacked(matrices: Sequence[Sparse]) -> Sparse:
    """The rows of each matrix in turn."""
    lengths = np.concatenate([[0], *(np.diff(matrix.starts) for matrix in matrices)])
    indices = np.concatenate([matrix.indices for matrix in matrices])
    values = np.hstack([matrix.values for matrix in matrices])
    return Sparse(lengths.cumsum(dtype=np.int32), indices, values)


def transposed(matrix: DDMatrix) -> DDMatrix:
    return np.ascontiguousarray(matrix.swapaxes(-3, -1))


def inner_products(left: DDMatrix, right: DDMatrix) -> DDMatrix:
    """left·rightᵀ, for dense matrices, or for each pair in two stacks of them."""
    *stack, rows, _, inner = left.shape
    count, columns = math.prod(stack), right.shape[-3]
    if not (left.size and right.size):
        return np.zeros((*stack, rows, 2, columns))
    if count == 1:
        return as_sparse(right.reshape(columns, 2, -1))(np.ascontiguousarray(left))
    blocks = as_sparse(right.reshape(-1, 2, inner))  # To be set along a diagonal.
    blocks.indices[:] += inner * np.arange(count).repeat(np.diff(blocks.starts[::columns]))
    found = blocks(np.ascontiguousarray(np.moveaxis(left, 0, 2)).reshape(rows, 2, -1))
    return np.ascontiguousarray(np.moveaxis(found.reshape(rows, 2, count, columns), 2, 0))


def product(left: DDMatrix, right: DDMatrix) -> DDMatrix:
    return inner_products(left, transposed(right))
