"""Kernels' arguments, to and from arrays of fractions."""

from fractions import Fraction

import numpy as np

from gramfit_kernels import columns

ALL_ROWS = np.empty(0, np.int32)
exact = np.vectorize(Fraction, otypes=[object])


def joined(words, axis=0):
    """The values of double-double numbers, whose two words lie along the axis."""
    return exact(words).sum(axis)


def split(values, axis=0):
    """The nearest double-double numbers."""
    high = np.array(values, float, order="C")
    return np.stack([high, np.array(values - exact(high), float, order="C")], axis)


def random_values(rng, *shape):
    """Normal values that need both words."""
    high, low = exact(rng.normal(size=(2, *shape)))
    return joined(split(high * (1 + low / 2**50)))


def assert_within(tolerance, found, expected):
    assert np.shape(found) == np.shape(expected)
    errors = np.array(abs(exact(found) - exact(expected)), float)
    assert np.all(errors <= tolerance), f"off by up to {errors.max():.1e}"


def inputs_for(*arrays, roles=columns.LINEAR, slots=None, ticks=1):
    """The table that describes these columns, which the caller keeps alive. Slots start at 1."""
    inputs = np.empty((len(arrays), columns.FIELDS), np.int64)
    inputs[:, columns.ADDRESS] = [array.ctypes.data for array in arrays]
    inputs[:, columns.STORAGE] = [columns.STORAGES.index(array.dtype) for array in arrays]
    inputs[:, columns.SLOT] = slots or range(1, len(arrays) + 1)
    inputs[:, columns.ROLE], inputs[:, columns.TICKS] = roles, ticks
    return inputs


def triangle(count):
    """The pairs (i, j) with j ≤ i, and the symmetric table of each pair's place among them."""
    i, j = np.tril_indices(count)
    entry = np.empty((count, count), np.int32)
    entry[i, j] = entry[j, i] = range(len(i))
    return np.column_stack([i, j]).astype(np.int32), entry
