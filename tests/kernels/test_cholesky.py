"""Factoring and solving in double-double, against systems whose answers are known exactly."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from gramfit_kernels import cholesky
from tests.kernels.operands import assert_within, exact, joined, random_values, split


def factor(grams, k, noise=0.0, cuts=()):
    """The inverse Cholesky factors of the first k columns, and which of those are aliased."""
    inverses, aliased = np.zeros((len(grams), k, 2, k)), np.empty((len(grams), k), bool)
    noises, scratch = np.full((len(grams), k), noise), np.empty((k + 1, 2, k))
    for start, stop in itertools.pairwise([0, *cuts, k]):
        cholesky.factor_columns(split(grams, 2), noises, start, stop, scratch, inverses, aliased)
    return joined(inverses, 2), aliased.tolist()


def refine(grams, inverses):
    """The coefficients and residual sum of squares of each later column, and if all converged."""
    systems, k, responses = *inverses.shape[:2], grams.shape[1] - inverses.shape[1]
    beta, rss = np.zeros((systems, responses, 2, k)), np.empty((systems, responses, 2))
    converged = cholesky.refine(split(grams, 2), split(inverses, 2), np.empty((2, k)), beta, rss)
    return joined(beta, 2), joined(rss, 2), converged


def with_responses(gram, beta, rss):
    """The Gram matrix, bordered by responses that have these coefficients and residuals."""
    combination = np.vstack([exact(np.eye(len(gram))), beta])
    return combination @ gram @ combination.T + np.diag([0] * len(gram) + rss)


@pytest.mark.parametrize(("systems", "cuts"), [(2, []), (1, [1, 4])], ids=["stack", "in parts"])
def test_the_factor_is_the_inverse_of_a_planted_triangle(systems, cuts):
    rng = np.random.default_rng(0)
    lowers = np.tril(random_values(rng, systems, 6, 6), -1) + exact(3 * np.eye(6))
    inverses, aliased = factor(np.array([lower @ lower.T for lower in lowers]), 6, cuts=cuts)
    assert aliased == [[False] * 6] * systems
    assert_within(1e-30, inverses @ lowers, [np.eye(6)] * systems)


@pytest.mark.parametrize(("noise", "is_aliased"), [(1e-9, True), (1e-12, False)])
def test_the_later_column_is_dropped_if_what_is_new_in_it_is_noise(noise, is_aliased):
    a, b, c, d = exact(np.random.default_rng(0).normal(size=(4, 12)))
    z = np.array([a, b, a - b + c / 10**9, d])
    [inverse], [aliased] = factor((z @ z.T)[None], 4, noise)
    assert aliased == [False, False, is_aliased, False]
    assert_within(1e-12, inverse @ z @ z.T @ inverse.T, np.diag([1, 1, 1 - is_aliased, 1]))


def test_a_hilbert_system_is_solved_that_float64_cannot_solve():
    k = 12  # The condition number is 2e16.
    hilbert = np.array([[Fraction(1, i + j + 1) for j in range(k)] for i in range(k)])
    grams = with_responses(hilbert, exact(np.ones((1, k))), [5])[None]
    beta, rss, _ = refine(grams, factor(grams, k)[0])
    assert_within(1e-14, beta, np.ones((1, 1, k)))
    assert_within(1e-28, rss, [[5]])


@pytest.mark.parametrize(("error", "converges"), [(1e-8, True), (0.5, False)])
def test_refinement_mends_a_factor_that_is_only_near(error, converges):
    rng = np.random.default_rng(0)
    planted, columns = random_values(rng, 3, 2, 4), random_values(rng, 3, 4, 20)
    grams = np.array(
        [with_responses(columns[s] @ columns[s].T, planted[s], [0, 7]) for s in range(3)]
    )
    beta, rss, converged = refine(grams, factor(grams, 4)[0] * Fraction(1 + error))
    assert converged == converges
    if converges:
        assert_within(1e-29, beta, planted)
        assert_within(1e-28, rss, [[0, 7]] * 3)


def total_squares(grams, column, centre, about_mean):
    out = np.empty((len(grams), 2))
    cholesky.total_squares(split(grams, 2), column, centre, about_mean, out)
    return joined(out, 1)


@pytest.mark.parametrize("about_mean", [True, False])
def test_total_squares_do_not_depend_on_the_centre(about_mean):
    ys, centre = 100 + random_values(np.random.default_rng(0), 2, 9), 97.3
    columns = [np.array([y**0, 0 * y, y - Fraction(centre)]) for y in ys]
    expected = np.array([sum((y - about_mean * sum(y) / len(y)) ** 2) for y in ys])
    found = total_squares(np.array([z @ z.T for z in columns]), 2, centre, about_mean)
    assert_within(1e-30 * expected, found, expected)


def test_the_factor_is_bordered_by_the_coefficients_and_minus_one():
    rng, rows = np.random.default_rng(0), np.zeros((2, 5, 2, 5))
    inverses, beta = rng.normal(size=(2, 3, 2, 3)), rng.normal(size=(2, 2, 2, 3))
    cholesky.border(inverses, beta, rows)
    assert np.array_equal(rows[..., :3], np.hstack([inverses, beta]))
    assert (rows[:, :, 0, 3:] == -np.eye(5)[:, 3:]).all()
    assert not rows[:, :, 1, 3:].any()
