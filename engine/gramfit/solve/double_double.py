"""Named parts of double-double arrays.

A vector is (..., 2, n), its high words then its low ones. A matrix is a stack of rows, so Gram
matrices are (..., n, 2, n), with the constant as function 0.
"""

import numpy as np

from gramfit_kernels.arrays import Floats


def high(array: Floats) -> Floats:
    """A view of the high words, which are the values rounded to float64."""
    return array[..., 0, :]


def low(array: Floats) -> Floats:
    return array[..., 1, :]


def widened(values: Floats) -> Floats:
    """Float64 values as double-double."""
    array = np.zeros((*values.shape[:-1], 2, values.shape[-1]))
    high(array)[:] = values
    return array


def weight_sum(gram: Floats) -> Floats:
    return high(gram)[..., 0, 0]


def column_sums(gram: Floats) -> Floats:
    """Each function's weighted sum over the rows, in double-double."""
    return gram[..., 0, :, :]


def diagonal(gram: Floats) -> Floats:
    """Each function's sum of squares, rounded."""
    return high(gram).diagonal(axis1=-2, axis2=-1)
