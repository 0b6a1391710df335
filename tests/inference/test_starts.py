"""Wherever solving starts, it ends at the same answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import gramfit


def fit_and_check(x, y, aliased=(), formula="y ~ ."):
    """Compare with NumPy's QR on the columns that are not aliased. Says where solving began."""
    fit = gramfit.fit(formula, {"y": y, **{f"x{j}": column for j, column in enumerate(x.T)}})
    assert fit.aliased == tuple(f"x{j}" for j in aliased)
    q, r = np.linalg.qr(np.column_stack([np.ones(len(y)), np.delete(x, aliased, axis=1)]))
    coef, kept = np.linalg.solve(r, q.T @ y), ~np.isnan(fit.coef)
    sigma = np.linalg.norm(y - q @ (q.T @ y)) / np.sqrt(len(y) - len(coef))
    se = sigma * np.linalg.norm(np.linalg.inv(r), axis=1)
    assert_allclose((fit.coef[kept] - coef) / se, 0, atol=1e-8)
    assert_allclose(fit.se[kept], se, rtol=1e-9)
    return fit._estimates.solution.solved.method


@pytest.mark.parametrize("k", [2, 30, 250])
def test_orthogonal_columns_start_from_the_diagonal(k):
    rng = np.random.default_rng(0)
    x, y = rng.permutation(hadamard(512))[:, 1 : k + 1] * 0.1, rng.normal(size=512)
    assert fit_and_check(x, y) == "diagonal"
    x[:, 1] = 0.0
    assert fit_and_check(x, y, [1]) == "diagonal"


@pytest.mark.parametrize(
    ("second", "aliased", "start"),
    [
        (lambda x: x[:, 9], [], "LAPACK"),
        (lambda x: 0 * x[:, 9] + 3, [9], "LAPACK"),
        (lambda x: x[:, 0] + x[:, 1], [9], "double-double"),
        (lambda x: x[:, 0] + 1e-4 * x[:, 9], [], "double-double"),
    ],
)
def test_many_columns_start_from_lapack_where_it_is_accurate(second, aliased, start):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(700, 220))
    x[:, 9] = second(x)
    assert fit_and_check(x, x[:, 0] + rng.normal(size=700), aliased) == start


@pytest.mark.slow
@pytest.mark.parametrize("redundant", [False, True])
def test_thousands_of_levels_agree_with_their_means(redundant):
    level, y = np.arange(9000) % 3000, np.random.default_rng(2).normal(size=9000)
    formula = "y ~ C(level)" + " + I(level * 2)" * redundant
    fit = gramfit.fit(formula, {"y": y, "level": level})
    means = y.reshape(3, 3000).mean(axis=0)
    assert_allclose(fit.coef[1:3000], means[1:] - means[0], atol=1e-13)
    assert_allclose(fit.se[1:3000], fit.sigma * np.sqrt(2 / 3), rtol=1e-11)
    assert len(fit.aliased) == redundant
