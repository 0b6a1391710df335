"""The steps of penalised fits, against their equations in fractions."""

from fractions import Fraction

import numpy as np
import pytest

from gramfit_kernels import descent, shrinkage
from tests.kernels.operands import assert_within, exact, joined, random_values, split


@pytest.fixture
def gram():
    columns = random_values(np.random.default_rng(0), 6, 20)
    return joined(split(columns @ columns.T))


def test_centring_gives_the_gram_matrix_of_the_deviations_from_the_means():
    columns = exact(np.random.default_rng(0).normal(1000, 1, size=(2, 4, 7)))
    columns[:, 0] = Fraction(1)
    grams = np.stack([split(each @ each.T, 1) for each in columns])
    means = np.zeros((2, 2, 4))
    shrinkage.centre(grams, means)
    for own, gram, mean in zip(columns, grams, means, strict=True):
        deviations = own - own.sum(axis=1, keepdims=True) / 7
        assert_within(1e-23, joined(gram, 1), deviations @ deviations.T)
        assert_within(1000 * 2.0**-104, joined(mean)[1:], own[1:].sum(axis=1) / 7)


def test_uncentring_moves_the_means_into_the_constant():
    rng = np.random.default_rng(0)
    means, vectors = random_values(rng, 2, 4), random_values(rng, 2, 3, 3)
    found = split(vectors, 2)
    shrinkage.uncentre(split(means, 1), found)
    vectors[:, :, 0] = -(vectors[:, :, 1:] * means[:, None, 1:3]).sum(axis=2)
    assert_within(1e-29, joined(found, 2), vectors)


def restrict(gram, active, target, pulls, l2):
    out = np.empty((len(active) + 1, 2, len(active) + 1))
    shrinkage.restrict(split(gram, 1), np.int64(active), target, np.float64(pulls), l2, out)
    return joined(out, 1)


@pytest.mark.parametrize(("active", "target"), [([], 5), ([3, 0, 4], 5), ([1, 4], 2)])
def test_the_normal_equations_of_the_active_columns_carry_the_penalties(active, target, gram):
    pulls = np.array([0.3, -0.3, 0.3])[: len(active)]
    expected = gram[np.ix_([*active, target], [*active, target])]
    expected[:-1, :-1] += exact(0.1 * np.eye(len(active)))
    expected[-1, :-1] -= exact(pulls)
    expected[:-1, -1] -= exact(pulls)
    assert_within(1e-29, restrict(gram, active, target, pulls, 0.1), expected)


def quadratic_form(gram, vector):
    product = np.full((2, len(vector)), np.nan)
    return shrinkage.quadratic_form(split(gram, 1), split(vector), product), joined(product)


def test_a_quadratic_form_survives_cancellation():
    x, noise = exact(np.random.default_rng(0).normal(size=(2, 20)))
    columns = np.array([x, x + noise / 10**6, noise])
    gram, vector = columns @ columns.T, np.array([Fraction(1, 3), Fraction(-1, 3), 0])
    form, product = quadratic_form(gram, vector)
    assert form == pytest.approx(float(vector @ gram @ vector), rel=1e-15, abs=0)
    assert_within(1e-29, product, gram @ vector)


def descend(gram, l1, l2, start):
    beta = np.full(len(gram) - 1, start)
    descent.descend(split(gram, 1), l1, l2, 1000, np.empty(len(beta)), beta)
    return beta


@pytest.mark.parametrize("start", [0.0, -1.0])
@pytest.mark.parametrize(("l1", "l2"), [(3, 0), (3, 2), (0, 2)])
def test_descent_reaches_a_minimum_that_was_planted(l1, l2, start, gram):
    beta, subgradient = exact([2, 0, -0.5, 0, 1]), exact([1, 0.5, -1, -0.75, 1])
    gram[-1, :-1] = gram[:-1, -1] = gram[:-1, :-1] @ beta + l2 * beta + l1 * subgradient
    found = descend(gram, float(l1), float(l2), start)
    assert_within(1e-6, found, beta)
    assert l1 == 0 or np.sign(found).tolist() == [1, 0, -1, 0, 1]
