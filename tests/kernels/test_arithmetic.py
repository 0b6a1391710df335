"""Double-double arithmetic against the same equations in fractions."""

import numpy as np
from numba import njit

from gramfit_kernels import double_double
from gramfit_kernels.double_double import two_product, two_sum
from tests.kernels.operands import assert_within, joined, random_values, split


def test_compensation_survives_compiling_even_under_a_fastmath_caller():
    assert njit(lambda a, b: two_sum(a, b), fastmath=True)(1e16, 1.0) == (1e16, 1.0)


def test_a_product_keeps_its_error():
    x = 1 + 2.0**-30
    assert njit(lambda a: two_product(a, a))(x) == (1 + 2.0**-29, 2.0**-60)


def multiply_arrays(a, b):
    out = np.empty((2, len(a)))
    double_double.multiply_arrays(split(a), split(b), out)
    return joined(out)


def test_double_double_products_keep_thirty_digits():
    a, b = random_values(np.random.default_rng(0), 2, 50)
    assert_within(1e-30 * abs(a * b), multiply_arrays(a, b), a * b)
