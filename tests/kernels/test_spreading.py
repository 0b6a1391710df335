"""Spreading against the B-spline in fractions, and products of waves against sums over rows."""

import math
from fractions import Fraction

import numpy as np
import pytest

from gramfit.passes.spreading import window
from gramfit_kernels import spreading
from tests.kernels.operands import assert_within, exact, joined, random_values, split, triangle

CELLS, NONE, NO_KEYS = 24, np.zeros((0, 0)), np.zeros(0, np.int32)


def b_spline(x):
    """Of degree 15, on [0, 16], from its truncated powers."""
    terms = ((-1) ** k * math.comb(16, k) * (x - k) ** 15 for k in range(17) if x > k)
    return Fraction(sum(terms), math.factorial(15))


def spread(high, low, weights, values, compensated, keys=NO_KEYS):
    grid, norms = np.zeros((2, keys.max(initial=0) + len(values), CELLS)), np.zeros(len(values))
    factors = np.random.default_rng(0).uniform(1, 2, len(high) // spreading.BLOCK + 1)
    inside = spreading.spread(
        high, low, 3.0, -3e9, weights, values, keys, window(), factors, *spreading.scratch(),
        grid[0], grid[1] if compensated else NONE, norms,
    )  # fmt: skip
    return inside, joined(grid), norms


def shares_of(high, low):
    places = 3 * (exact(high) + exact(low)) - 3 * 10**9
    return np.array([[b_spline(at + Fraction(1, 2) - x) for at in range(CELLS)] for x in places])


@pytest.mark.parametrize("compensated", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_rows_are_shared_among_cells_by_a_b_spline(weighted, compensated):
    rng, repeats = np.random.default_rng(0), 3000
    high, low = 1e9 + rng.uniform(0, 2.6, 7), rng.uniform(-1e-8, 1e-8, 7)
    weights, values = rng.uniform(1, 2, 7) ** weighted, rng.uniform(1, 2, (2, 7)) * [[1], [-1]]
    rows = [np.tile(each, repeats) for each in (high, low, weights[: 7 * weighted], values)]
    inside, grid, norms = spread(*rows, compensated)

    expected = repeats * (exact(weights) * exact(values)) @ shares_of(high, low)
    assert inside
    # Repeated rows do not round alike, so the error is far under one row's rounding.
    assert (
        abs(grid - expected).max()
        < (5e-17 if compensated else 7 * repeats * 2**-53) * abs(expected).max()
    )
    squares = np.tile(weights * values**2, repeats)
    blocks = np.add.reduceat(squares, np.arange(0, 7 * repeats, spreading.BLOCK), axis=1)
    np.testing.assert_allclose(norms, compensated * (blocks**2).sum(axis=1), rtol=1e-12)


def test_the_first_column_has_a_grid_for_each_key():
    rng = np.random.default_rng(0)
    high, low, values = 1e9 + rng.uniform(0, 2.6, 7), np.zeros(7), rng.uniform(1, 2, (2, 7))
    keys = np.int32(np.arange(7) % 3)
    grid = spread(high, low, np.zeros(0), values, True, keys)[1]
    by_grid = np.array([*(values[0] * (keys == key) for key in (2, 1, 0)), values[1]])
    assert_within(1e-15, grid, exact(by_grid) @ shares_of(high, low))


def test_interpolating_rounds_only_the_slope():
    rng, repeats = np.random.default_rng(0), 40
    high, low = 1e9 + rng.uniform(0, 2.6, 7), rng.uniform(-1e-8, 1e-8, 7)
    grid, out = 10**6 + random_values(rng, CELLS), np.empty(7 * repeats)
    grid, values = split(grid), split(10**6 + random_values(rng, 7))

    def subtract(high):
        return spreading.subtract_interpolated(
            np.tile(high, repeats), np.tile(low, repeats), 3.0, -3e9, window()[0], grid,
            np.tile(values, repeats), *spreading.scratch()[1:], out,
        )  # fmt: skip

    assert subtract(high)
    assert_within(
        2e-15, out, np.tile(joined(values) - shares_of(high, low) @ joined(grid), repeats)
    )
    assert not subtract(high + 3)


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
