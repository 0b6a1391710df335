"""Named parts of double-double vectors and matrices. A Gram matrix has the constant first."""

import numpy as np

from gramfit_kernels.arrays import DDMatrix, DDVector, Floats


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


def weight_sum(gram: DDMatrix) -> Floats:
    return high(gram)[..., 0, 0]


def column_sums(gram: DDMatrix) -> DDVector:
    """Each function's weighted sum over the rows, in double-double."""
    return gram[..., 0, :, :]


def diagonal(gram: DDMatrix) -> Floats:
    """Each function's sum of squares, rounded."""
    return high(gram).diagonal(axis1=-2, axis2=-1)
