"""Named parts of double-double vectors and matrices. A Gram matrix has the constant first."""

import numpy as np

from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Integers
from gramfit_kernels.double_double import add


def high(array: DDVector) -> Floats:
    """A view of the high words, which are the values rounded to float64."""
    return array[..., 0, :]


def low(array: DDVector) -> Floats:
    return array[..., 1, :]


def widened(values: Floats) -> DDVector:
    """Float64 values as double-double."""
    array = np.zeros((*values.shape[:-1], 2, values.shape[-1]))
    high(array)[:] = values
    return array


def added(a: DDVector, b: DDVector) -> DDVector:
    return np.stack(add(high(a), low(a), high(b), low(b)), axis=-2)


def with_counts(sums: DDVector, counts: Integers) -> DDVector:
    """Rows of a table, each followed by its count, where the entry number COUNT finds that."""
    return np.concatenate([sums, widened(counts[:, None].astype(np.float64))], axis=-1)


def weight_sum(gram: DDMatrix) -> Floats:
    return high(gram)[..., 0, 0]


def column_sums(gram: DDMatrix) -> DDVector:
    """Each function's weighted sum over the rows, in double-double."""
    return gram[..., 0, :, :]


def diagonal(gram: DDMatrix) -> Floats:
    """Each function's sum of squares, rounded."""
    return high(gram).diagonal(axis1=-2, axis2=-1)


def from_lower(matrix: DDMatrix) -> DDMatrix:
    """The symmetric matrix that has this one's lower triangle."""
    is_lower = np.tri(len(matrix), dtype=np.bool_)[:, None]
    return np.ascontiguousarray(np.where(is_lower, matrix, matrix.swapaxes(0, 2)))
