"""The quick fit that judges a fast sweep, against ridge regression in fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat

from gramfit_kernels import batch_error, column_stats
from gramfit_kernels.arrays import aligned_zeros
from gramfit_kernels.packing import BLOCK
from tests.kernels.operands import assert_within, exact, joined, random_values, split, triangle


def new_scratch():
    return aligned_zeros(16, 16), aligned_zeros(16, 16), aligned_zeros(4, 16)


def estimate_error(gram, block_norms, guess, scratch=None, factored=False):
    """The error, the better guess and the statistics. The response is last."""
    (pairs, entry), better, stats = (
        triangle(len(gram)),
        guess.copy(),
        column_stats.blank(len(gram)).copy(),
    )
    stats[column_stats.BLOCK_NORMS] = block_norms
    error, _ = batch_error.estimate_error(
        gram[*pairs.T].astype(float), entry, len(gram) - 1, int(gram[0, 0]), BLOCK, guess, factored,
        *(scratch or new_scratch()), stats, better,
    )  # fmt: skip
    return error, better, stats


def ridge(gram):
    """The coefficients, all but the constant penalised, and their residual sum of squares."""
    system = gram[:-1, :-1] + np.diag([0, *gram.diagonal()[1:-1] * Fraction(batch_error.RIDGE)])
    left, right = (
        fmpq_mat([[fmpq(*value.as_integer_ratio()) for value in row] for row in matrix])
        for matrix in (system, gram[:-1, -1:])
    )
    beta = np.array([Fraction(str(value)) for value in left.solve(right).entries()] + [-1])
    return np.append(beta[:-1], 0), beta @ gram @ beta


def gram_of(x, y):
    z = exact(np.vstack([np.ones(len(y)), x, y]))
    return z @ z.T


@pytest.mark.parametrize("count", [1, 4, 10])
def test_the_better_guess_adds_a_ridge_fit_to_the_guess(count):
    rng = np.random.default_rng(count)
    x, guess = rng.normal(1, size=(count, 40)), np.append(rng.random(count + 1), 0)
    gram = gram_of(x, 9 + 5 * x.sum(axis=0) + rng.normal(size=40))
    block_norms = gram.diagonal().astype(float) / 2
    _, better, stats = estimate_error(gram, block_norms, guess)
    assert_within(1e-11, better, exact(guess) + ridge(gram)[0])
    assert stats[column_stats.MAX_BLOCK_NORM].tolist() == block_norms.tolist()
    assert stats[column_stats.BLOCK_NORM_GUESSES] == pytest.approx(block_norms * guess, rel=1e-15)
    assert stats[column_stats.BLOCK_NORM_SQUARES] == pytest.approx(
        block_norms * guess**2, rel=1e-15
    )


def test_another_response_is_fitted_with_the_same_factor():
    *x, y, other = np.random.default_rng(0).normal(1, size=(8, 40))
    scratch, gram = new_scratch(), gram_of(x, 9 + 5 * sum(x) + other)
    estimate_error(gram_of(x, y), np.ones(8), np.zeros(8), scratch)
    better = estimate_error(gram, np.ones(8), np.zeros(8), scratch, factored=True)[1]
    assert_within(1e-11, better, ridge(gram)[0])


@pytest.mark.parametrize("apart", [0.3, 0.03])
def test_the_error_grows_with_the_variance_inflation(apart):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 20))
    x, y = np.array([a, a + apart * b]), a + noise
    gram = gram_of(np.hstack([x, -x]), np.append(y, -y))  # The means are zero.
    (beta, rss), squares = ridge(gram), gram.diagonal()
    inflation = 1 / (1 - gram[1, 2] / math.sqrt(squares[1] * squares[2]))
    products = (squares[-1] + beta**2 @ squares) / 4
    expected = batch_error.LANE_ERROR * math.sqrt(40 / 4 / rss * inflation * products)
    error = estimate_error(gram, squares.astype(float) / 4, np.zeros(4))[0]
    assert error == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("scale", [1e-80, 1e80])
def test_the_error_is_unbounded_where_fourth_powers_leave_the_range(scale):
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    assert estimate_error(gram_of(x * scale, y), np.ones(3), np.zeros(3))[0] == math.inf


def restore_response(gram, response, guess):
    pairs, entry = triangle(len(gram))
    sums = split(gram[*pairs.T])
    batch_error.restore_response(entry, response, guess, sums)
    return joined(sums)[entry]


@pytest.mark.parametrize("response", [1, 4])
def test_restoring_gives_the_sums_of_the_response_itself(response):
    z, guess = random_values(np.random.default_rng(0), 5, 8), np.array([0.3, -2.1, 0, 0.7, 1.9])
    guess[response], less = 0, z.copy()
    less[response] -= exact(guess) @ z
    assert_within(1e-29, restore_response(less @ less.T, response, guess), z @ z.T)
