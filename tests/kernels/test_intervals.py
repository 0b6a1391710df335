"""Places among knots, and orthogonal polynomials, against searching and exact polynomials."""

from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq_poly, fmpz_poly

from gramfit_kernels import intervals
from tests.kernels.operands import assert_within, exact


def locate(values, edges, scales):
    interval, local = np.empty(len(values), np.int32), np.empty(len(values))
    intervals.locate(values, edges, scales, interval, local)
    return interval, local


@pytest.mark.parametrize("count", [1, 2, 3, 7, 64, 65])
def test_a_value_is_placed_after_the_last_edge_that_it_reaches(count):
    rng = np.random.default_rng(count)
    edges, scales = np.sort(rng.normal(size=count)), 2.0 ** rng.integers(-3, 4, count)
    values = np.concatenate([rng.normal(size=1500) * 2, edges])
    interval, local = locate(values, edges, scales)
    expected = np.maximum(np.searchsorted(edges, values, side="right") - 1, 0)
    assert interval.tolist() == expected.tolist()
    assert local.tolist() == (scales[expected] * (values - edges[expected])).tolist()


def fill_series(values, low, high, legendre, degree):
    out = np.empty((degree + 1, len(values)))
    intervals.fill_series(values, low, high, legendre, out)
    return out


@pytest.mark.parametrize("legendre", [False, True], ids=["Chebyshev", "Legendre"])
def test_orthogonal_polynomials_agree_with_their_exact_coefficients(legendre):
    values, family = np.linspace(2, 10, 33), [fmpz_poly.chebyshev_t, fmpq_poly.legendre_p][legendre]
    x = (exact(values) - 6) / 4
    expected = [
        sum(Fraction(str(c)) * x**power for power, c in enumerate(family(degree).coeffs()))
        for degree in range(21)
    ]
    assert_within(1e-14, fill_series(values, 2.0, 10.0, legendre, 20), expected)
