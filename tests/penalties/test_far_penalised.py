"""A penalised fit keeps its digits when one level lies far from another."""

from fractions import Fraction

import numpy as np

import gramfit


def test_ridge_with_a_far_level_matches_exact_arithmetic():
    rng = np.random.default_rng(0)
    far = np.arange(60) % 2
    x, y = rng.integers(0, 20, 60) + 10**9 * far, rng.integers(0, 9, 60)
    columns = [(far == level) * x.astype(object) ** p for p in (1, 2) for level in (0, 1)]
    both = np.array([*columns, y.astype(object)])
    equations = (both[:-1] @ both.T + np.eye(4, 5, dtype=int)) * Fraction(1)
    for pivot in range(4):  # Gauss-Jordan elimination.
        row = equations[pivot] / equations[pivot, pivot]
        equations = equations - np.outer(equations[:, pivot], row)
        equations[pivot] = row
    rows = {"x": x, "y": y, "g": far}
    fit = gramfit.fit("y ~ 0 + C(g):x + C(g):I(x**2)", rows, penalty=gramfit.Ridge(1))
    np.testing.assert_allclose(fit.coef, equations[:, -1].astype(float), rtol=1e-11)
