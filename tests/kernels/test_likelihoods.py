"""The likelihoods' kernels, against derivatives of the log-likelihood in 150 digits."""

import mpmath
import numpy as np
import pytest
from mpmath import exp, expm1, log, ncdf

from gramfit_kernels import likelihoods

LOGLIK = {
    likelihoods.LOGIT: lambda y, eta: y * eta - log(1 + exp(eta)),
    likelihoods.PROBIT: lambda y, eta: y * log(ncdf(eta)) + (1 - y) * log(ncdf(-eta)),
    likelihoods.CLOGLOG: lambda y, eta: y * log(-expm1(-exp(eta))) - (1 - y) * exp(eta),
    likelihoods.POISSON: lambda y, eta: y * eta - exp(eta),
    likelihoods.GAMMA: lambda y, eta: -y * exp(-eta) - eta,
}


def linearised(model, y, eta, prior=()):
    out, totals, block = np.empty((2, len(y))), np.empty(5), np.full((4, likelihoods.BLOCK), np.nan)
    likelihoods.linearise(model, y, eta, np.array(prior, float), block, out, totals)
    return out, totals


def saturated(model, y):
    if model == likelihoods.GAMMA:
        return -1 - log(y)
    own = y * log(y) if y else 0
    return own - y if model == likelihoods.POISSON else own + ((1 - y) * log(1 - y) if y < 1 else 0)


@pytest.mark.parametrize("model", LOGLIK)
@pytest.mark.parametrize("y", [0.0, 0.25, 1.0])
def test_working_values_keep_their_digits_far_into_the_tails(model, y):
    y += 3 * (model == likelihoods.GAMMA)
    eta, prior = np.array([-19, -5.1, -4.9, -3.6, -3.4, 0, 0.7, 3, 5.2, 19]), np.arange(1.0, 11)
    out, totals = linearised(model, np.full(10, y), eta, prior)
    with mpmath.workdps(150):
        found = [[*mpmath.diffs(lambda at: LOGLIK[model](y, at), each, 2)] for each in eta.tolist()]
        deviances = [float(2 * (saturated(model, y) - each[0])) for each in found]
    _, scores, bends = np.array(found, float).T
    assert out[0] == pytest.approx(-prior * bends, rel=1e-12, abs=1e-98)
    assert out[0] * out[1] == pytest.approx(prior * scores, rel=1e-13, abs=1e-98)
    squares = out[0] * out[1] ** 2 / prior
    expected = np.array([deviances, scores, scores**2, -bends, squares]) @ prior
    assert totals == pytest.approx(expected, 1e-12)


def test_exponentials_and_logarithms_are_right_to_the_last_digits():
    rng = np.random.default_rng(0)
    eta = np.r_[rng.uniform(-228, 228, 300), rng.normal(size=301) * 10 ** rng.uniform(-20, 0, 301)]
    y = np.r_[np.exp(rng.uniform(-700, -5, 200)), 5e-324, 1e-310]
    ones, zero = np.ones(len(eta)), np.zeros(1)
    means = linearised(likelihoods.POISSON, 0 * ones, eta)[0][0]
    ratios, residuals = linearised(likelihoods.GAMMA, ones, eta[300:].repeat(2)[:601])[0]
    # A gamma deviance at η = 0 is 2·(y − 1 − log y), and a logit one at y = 0 is 2·log(1 + eᵑ).
    gammas = [linearised(likelihoods.GAMMA, zero + each, zero)[1][0] for each in y]
    logits = [linearised(likelihoods.LOGIT, zero, zero + each)[1][0] for each in eta]
    with mpmath.workdps(150):
        for found, expected in [
            (means, [exp(each) for each in eta]),
            (ratios * residuals, [expm1(-each) for each in eta[300:].repeat(2)[:601]]),
            (gammas, [2 * (each - 1 - log(each)) for each in map(mpmath.mpf, y)]),
            (logits, [2 * log(1 + exp(each)) for each in eta]),
        ]:
            assert found == pytest.approx(np.array(expected, float), rel=5e-16, abs=0)


@pytest.mark.parametrize("model", LOGLIK)
def test_a_wild_step_gives_finite_values_and_a_huge_deviance(model):
    out, totals = linearised(model, np.full(2, 0.5), np.array([-1e9, 1e9]))
    assert np.isfinite([*out.ravel(), *totals]).all()
    assert out[0].min() > 0
    assert totals[0] > 1e8


def test_a_step_is_measured_and_its_rows_are_counted():
    y, change = np.array([0, 1, 0, 0.5, 1, 0]), np.array([-1, 2, 0.5, -(2.0**-20), 0, -(2.0**-12)])
    weights, residuals, totals = np.arange(1.0, 7), np.ones(6), np.empty(4)
    likelihoods.measure_step(y, 1.0, 3 + change, np.full(6, 3.0), weights, residuals, totals)
    assert totals == pytest.approx([weights @ change**4, 4, 2, 2], rel=1e-15)


@pytest.mark.parametrize(("y", "moving"), [(0.0, 1), (0.5, 0), (1.0, 1)])
def test_a_smaller_change_moves_a_row_in_a_steep_tail(y, moving):
    one, totals = np.ones(1), np.empty(4)
    likelihoods.measure_step(y * one, 1.0, one + 1e-6, one, one, one / 50, totals)
    assert totals[1] == moving
