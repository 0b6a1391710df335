"""Compiled arithmetic against the same equations in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numba import njit

from gramfit_kernels import cholesky
from gramfit_kernels.double_double import multiply_arrays, two_product, two_sum
from gramfit_kernels.intervals import fill_series, locate
from gramfit_kernels.key_index import number_tokens


def exactly(words):
    return Fraction(words[0]) + Fraction(words[1])


def test_compensation_survives_compiling_even_under_a_fastmath_caller():
    assert njit(lambda a, b: two_sum(a, b), fastmath=True)(1e16, 1.0) == (1e16, 1.0)


def test_a_product_keeps_its_error():
    x = 1 + 2.0**-30
    assert njit(lambda a: two_product(a, a))(x) == (1 + 2.0**-29, 2.0**-60)


def test_double_double_products_keep_thirty_digits():
    a, b = np.random.default_rng(0).normal(size=(2, 2, 50)) * [[1.0], [2.0**-56]]
    out = np.empty_like(a)
    multiply_arrays(a, b, out)
    for i in range(50):
        assert abs(exactly(out[:, i]) / (exactly(a[:, i]) * exactly(b[:, i])) - 1) < 1e-30


def test_cholesky_solves_a_hilbert_system_that_float64_cannot():
    k = 12  # The condition number is 2e16.
    hilbert = [[Fraction(1, i + j + 1) for j in range(k)] for i in range(k)]
    cross = [sum(row) for row in hilbert]  # So that every coefficient is 1.
    whole = [[*row, total] for row, total in zip(hilbert, cross, strict=True)]
    whole.append([*cross, sum(cross) + 5])
    high = np.array(whole, float)
    low = np.array(np.array(whole) - np.vectorize(Fraction)(high), float)
    gram = np.stack([high, low], axis=1)[None]
    root, aliased = np.zeros((1, k, 2, k)), np.empty((1, k), bool)
    beta, rss = np.zeros((1, 1, 2, k)), np.empty((1, 1, 2))
    cholesky.factor(gram, np.zeros((1, k)), np.empty((k + 1, 2, k)), root, aliased)
    cholesky.refine(gram, root, np.empty((2, k)), beta, rss)
    assert not aliased.any()
    assert beta[0, 0, 0] == pytest.approx(np.ones(k), rel=1e-14)
    assert rss[0, 0, 0] == pytest.approx(5, rel=1e-15)


@pytest.mark.parametrize("edges", [1, 2, 3, 7, 64, 65])
def test_locating_agrees_with_searchsorted(edges):
    rng = np.random.default_rng(edges)
    knots = np.sort(rng.normal(size=edges))
    values = np.concatenate([rng.normal(size=1500) * 2, knots])
    interval, local = np.empty(len(values), np.int32), np.empty(len(values))
    locate(values, knots, np.full(edges, 4.0), interval, local)
    expected = np.maximum(np.searchsorted(knots, values, side="right") - 1, 0)
    assert interval.tolist() == expected.tolist()
    assert local.tolist() == (4 * (values - knots[expected])).tolist()


@pytest.mark.parametrize("family", ["Chebyshev", "Legendre"])
def test_orthogonal_polynomials_agree_with_numpy(family):
    x, out = np.linspace(2, 10, 33), np.empty((21, 33))
    fill_series(x, 2.0, 10.0, family == "Legendre", out)
    expected = [getattr(np.polynomial, family).basis(p, domain=[2, 10])(x) for p in range(21)]
    assert out == pytest.approx(np.array(expected), abs=1e-14)


def test_tokens_are_numbered_in_order_of_first_sight():
    tokens = np.random.default_rng(0).choice([-(2**63), -1, 0, 2**40, 2**63 - 1, *range(90)], 500)
    seen, out = {}, np.empty(500, np.int32)
    expected = [seen.setdefault(token, len(seen)) for token in tokens.tolist()]
    done = number_tokens(tokens, np.zeros(128, np.int32), np.empty(100, np.int64), 0, True, out)
    assert (done, out.tolist()) == ((500, len(seen)), expected)
