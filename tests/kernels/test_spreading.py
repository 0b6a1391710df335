"""Spreading against the B-spline in fractions, and products of waves against sums over rows."""

import math
from fractions import Fraction

import numpy as np
import pytest

from gramfit.passes.spreading import window
from gramfit_kernels import spreading
from tests.kernels.operands import exact, joined, split, triangle

CELLS, NONE = 24, np.zeros((0, 0))


def b_spline(x):
    """Of degree 15, on [0, 16], from its truncated powers."""
    terms = ((-1) ** k * math.comb(16, k) * (x - k) ** 15 for k in range(17) if x > k)
    return Fraction(sum(terms), math.factorial(15))


def spread(high, low, weights, values, compensated):
    grid, norms = np.zeros((2, len(values), CELLS)), np.zeros(len(values))
    factors = np.random.default_rng(0).uniform(1, 2, len(high) // spreading.BLOCK + 1)
    inside = spreading.spread(
        high, low, 3.0, -3e9, weights, values, window(), factors, *spreading.scratch(),
        grid[0], grid[1] if compensated else NONE, norms,
    )  # fmt: skip
    return inside, joined(grid), norms


@pytest.mark.parametrize("compensated", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_rows_are_shared_among_cells_by_a_b_spline(weighted, compensated):
    rng, repeats = np.random.default_rng(0), 3000
    high, low = 1e9 + rng.uniform(0, 2.6, 7), rng.uniform(-1e-8, 1e-8, 7)
    weights, values = rng.uniform(1, 2, 7) ** weighted, rng.uniform(1, 2, (2, 7)) * [[1], [-1]]
    rows = [np.tile(each, repeats) for each in (high, low, weights[: 7 * weighted], values)]
    inside, grid, norms = spread(*rows, compensated)

    places = 3 * (exact(high) + exact(low)) - 3 * 10**9
    shares = [[b_spline(cell + Fraction(1, 2) - x) for cell in range(CELLS)] for x in places]
    expected = repeats * (exact(weights) * exact(values)) @ np.array(shares)
    assert inside
    # Repeated rows do not round alike, so the error is far under one row's rounding.
    assert (
        abs(grid - expected).max()
        < (5e-17 if compensated else 7 * repeats * 2**-53) * abs(expected).max()
    )
    squares = np.tile(weights * values**2, repeats)
    blocks = np.add.reduceat(squares, np.arange(0, 7 * repeats, spreading.BLOCK), axis=1)
    np.testing.assert_allclose(norms, compensated * (blocks**2).sum(axis=1), rtol=1e-12)


@pytest.mark.parametrize("time", [1e9 - 0.2, 1e9 + 2.9, 1e300, math.nan])
def test_a_row_off_the_grid_is_refused(time):
    inside, grid, _ = spread(np.array([time]), np.zeros(1), np.zeros(0), np.ones((1, 1)), True)
    assert not inside
    assert not grid.any()


def test_products_of_waves_follow_from_their_sums():
    rows = []  # Angles whose cosines and sines are fractions.
    for a, b, c in [(3, 4, 5), (-5, 12, 13), (8, -15, 17)]:
        rows.append(waves := [(Fraction(1), Fraction(0))])
        for _ in range(6):
            cosine, sine = waves[-1]
            waves.append(((cosine * a - sine * b) / c, (cosine * b + sine * a) / c))
    waves, entry = np.array(rows), triangle(6)[1]
    gram, z = np.zeros((2, entry.max() + 1)), waves[:, [2, 1, 3]].reshape(3, 6)
    sums = np.ascontiguousarray(split(waves.sum(axis=0).T / 2))
    spreading.multiply_waves(sums, np.array([2, 0, 4], np.int32), entry, gram)
    assert abs(joined(gram)[entry] - z.T @ z).max() < 1e-30
