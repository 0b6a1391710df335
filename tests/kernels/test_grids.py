"""Listing and adding the cells of grids, against NumPy's indexing and fractions."""

import numpy as np
import pytest

from gramfit_kernels import grids
from tests.kernels.operands import assert_within, joined, random_values, split

KINDS = [np.int8, np.int16, np.int32, np.int64]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("start", "stop"), [(0, 91), (5, 83), (14, 14)])
def test_the_cells_listed_are_those_that_are_not_zero(kind, start, stop):
    grid = np.random.default_rng(0).choice([0, 0, 1, -3, np.iinfo(kind).max], (13, 7)).astype(kind)
    listed = [np.empty(stop - start, each) for each in (np.int32, np.int32, np.int64)]
    count = grids.list_cells(grid.ctypes.data, grid.itemsize, start, 7, *listed)
    expected = [(*divmod(at, 7), grid.flat[at]) for at in range(start, stop) if grid.flat[at]]
    assert [*zip(*(each[:count] for each in listed), strict=True)] == expected


def add_grid(part, sums, places, sign, total, total_sums):
    grids.add_grid(
        part.ctypes.data, part.itemsize, sums, *places, sign, total.ctypes.data, total.shape[1],
        total_sums,
    )  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sign", [1, -1])
def test_counts_are_added_at_their_places(kind, sign):
    rng = np.random.default_rng(0)
    part, total = (
        rng.integers(60, size=(9, 4), dtype=kind),
        rng.integers(60, size=(13, 7), dtype=kind),
    )
    places, expected = [np.int32(rng.permutation(13)[:9]), np.int32([6, 0, 3, 2])], total.copy()
    expected[np.ix_(*places)] += sign * part
    add_grid(part, np.empty((36, 2, 0)), places, sign, total, np.empty((91, 2, 0)))
    assert np.array_equal(total, expected)


def test_sums_are_added_beside_narrow_counts():
    rng = np.random.default_rng(0)
    part, total = np.ones((9, 4), np.int8), np.full((13, 7), 2, np.int8)
    values, expected = random_values(rng, 9, 4), random_values(rng, 13, 7)
    places, sums = [np.int32(rng.permutation(13)[:9]), np.int32([6, 0, 3, 2])], split(expected, 2)
    add_grid(part, split(values, 2).reshape(-1, 2, 1), places, -1, total, sums.reshape(-1, 2, 1))
    expected[np.ix_(*places)] -= values
    assert_within(1e-30, joined(sums, 2), expected)
