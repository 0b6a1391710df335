"""Merging, moving and changing the basis of sums, against matrices of fractions."""

import itertools
import math

import numpy as np
import pytest

from gramfit_kernels import linear_maps
from tests.kernels.operands import assert_within, exact, joined, random_values, split, triangle


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sparse(matrix):
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, range(len(matrix) + 1))
    return np.int32(starts), np.int32(columns), split(matrix[rows, columns])


def table_of(grams):
    """The sums, counts and entry numbers of Gram matrices whose first cell is their count."""
    pairs, entry = triangle(grams.shape[1])
    i, j = pairs[1:].T
    return split(grams[:, i, j], 1), grams[:, 0, 0].astype(np.int64), entry - 1


def random_grams(rng, keys, size):
    grams = np.triu(random_values(rng, keys, size, size))
    grams += np.triu(grams, 1).transpose(0, 2, 1)
    grams[:, 0, 0] = rng.integers(1, 9, keys).tolist()
    return grams


def add_rows(sums, counts, sign, rows, total, total_counts):
    total, total_counts = split(total, 1), np.int64(total_counts)
    linear_maps.add_rows(
        split(sums, 1), np.int64(counts), sign, np.int32(rows), total, total_counts
    )
    return joined(total, 1), total_counts.tolist()


@pytest.mark.parametrize(("sign", "counts"), [(1, [7, 5, 10, 6]), (-1, [3, 5, 0, 4])])
def test_rows_are_added_and_one_whose_count_reaches_zero_is_cleared(sign, counts, rng):
    sums, total, rows = random_values(rng, 3, 7), random_values(rng, 4, 7), [3, 0, 2]
    found, found_counts = add_rows(sums, [1, 2, 5], sign, rows, total, [5] * 4)
    total[rows] += sign * sums
    total[np.equal(counts, 0)] = 0
    assert found_counts == counts
    assert_within(1e-30, found, total)


def test_rows_may_be_added_without_counts(rng):
    sums, total, rows = random_values(rng, 3, 7), random_values(rng, 4, 7), [3, 0, 2]
    found, _ = add_rows(sums, [], -1, rows, total, [])
    total[rows] -= sums
    assert_within(1e-30, found, total)


def add_dense(sums, count, total, total_count):
    total, counts = split(total[None], 1), np.int64([total_count])
    linear_maps.add_dense(split(sums[None], 1), count, total, counts)
    return joined(total[0]), counts[0]


def test_a_dense_table_is_added(rng):
    sums, total = random_values(rng, 2, 21)
    found, count = add_dense(sums, 3, total, 2**40)
    assert count == 2**40 + 3
    assert_within(1e-30, found, sums + total)


def move_sums(grams, matrix):
    pairs, entry = triangle(len(matrix))
    out = np.empty((len(grams), 2, len(pairs)))
    linear_maps.move_sums(*table_of(grams), pairs, *sparse(matrix), out)
    return joined(out, 1)[:, entry]


def test_moved_sums_are_the_map_times_the_sums_times_its_transpose(rng):
    grams, matrix = random_grams(rng, 3, 5), random_values(rng, 5, 5) * (rng.random((5, 5)) < 0.6)
    assert_within(1e-29, move_sums(grams, matrix), [matrix @ gram @ matrix.T for gram in grams])


def fill_shift(old, new, products, quotients, binomials):
    values = np.empty((2, len(quotients)))
    linear_maps.fill_shift(
        old, new, np.int64(products), np.int32(quotients), np.float64(binomials),
        np.empty((2, len(old))), values,
    )  # fmt: skip
    return joined(values)


def test_a_shift_has_the_terms_of_the_binomial_theorem():
    old, new = np.array([0, 1.7e9, 0, 0, 0]), np.array([0, 0.1, 0, 0, 0])  # Slot p is a power p.
    powers, binomials = range(5), [math.comb(4, p) for p in range(5)]
    found = fill_shift(old, new, [(2, 1, 1), (3, 2, 1), (4, 2, 2)], powers, binomials)
    gap = (exact(old) - exact(new))[1]
    expected = np.array([binomials[p] * gap**p for p in powers])
    assert_within(1e-30 * expected, found, expected)


def apply_sparse(matrix, vectors, packs=False):
    out = np.empty((len(vectors), 2, len(matrix)))
    packed = np.full((vectors.shape[1] * packs, linear_maps.UNPACKED.shape[1]), np.nan)
    linear_maps.apply_sparse(*sparse(matrix), split(vectors, 1), packed, out)
    return joined(out, 1)


@pytest.mark.parametrize("length", [6, 4])
def test_a_sparse_matrix_multiplies_vectors_that_may_be_short(length, rng):
    matrix = random_values(rng, 5, 6) * (rng.random((5, 6)) < 0.5)
    vectors = random_values(rng, 3, length)
    assert_within(1e-30, apply_sparse(matrix, vectors), vectors @ matrix[:, :length].T)


@pytest.mark.parametrize("count", [2, 8, 9, 19])
def test_packing_vectors_side_by_side_changes_no_bit(count, rng):
    matrix = random_values(rng, 5, 6) * (rng.random((5, 6)) < 0.5)
    vectors = random_values(rng, count, 4)
    packed = apply_sparse(matrix, vectors, packs=True)
    assert_within(1e-30, packed, vectors @ matrix[:, :4].T)
    assert (packed == apply_sparse(matrix, vectors)).all()


def random_block(rng, keys, columns, functions, shared):
    """Places, columns and weights, and the matrix from columns to functions for each key."""
    own_places, own_weights = (1 if name in shared else keys for name in ("places", "weights"))
    places = rng.choice([-1, *functions], (own_places, len(columns))).astype(np.int32)
    places[0, :2] = functions[0], -1
    weights = random_values(rng, own_weights, len(columns))
    matrices = np.zeros((keys, 6, 4), object)
    for key, (w, column) in itertools.product(range(keys), enumerate(columns)):
        if (place := places[key % own_places, w]) >= 0:
            matrices[key, place, column] += weights[key % own_weights, w]
    return (places, np.int32(columns), split(weights)), matrices


def assemble(grams, groups, a, b):
    gram, squares = np.zeros((2, 6, 2, 6)), np.zeros((2, 6))
    linear_maps.assemble(*table_of(grams), np.int32(groups), *a, *b, a is b, gram, squares)
    return joined(gram, 2), squares


SHARED = ["", "places", "weights", "places and weights"]


@pytest.mark.parametrize("shared", SHARED)
@pytest.mark.parametrize("same", [True, False])
def test_the_products_of_two_blocks_are_assembled_by_group(same, shared, rng):
    grams, groups = random_grams(rng, 6, 4), [1, 0, -1, 1, 0, 1]
    a, left = random_block(rng, 6, [0, 1, 2, 3], [0, 1, 2], shared)
    b, right = (a, left) if same else random_block(rng, 6, [2, 1, 0], [3, 4, 5], shared)
    expected, squares = np.zeros((2, 6, 6), object), np.zeros((2, 6), object)
    for key in np.flatnonzero(np.greater_equal(groups, 0)):
        part = left[key] @ grams[key] @ right[key].T
        expected[groups[key]] += part if same else part + part.T
        squares[groups[key]] += same * left[key] ** 2 @ grams[key].diagonal()
    found, found_squares = assemble(grams, groups, a, b)
    assert_within(1e-29, found, expected)
    assert_within(1e-13, found_squares, squares)


def add_combination(z, block, coefficients, start):
    out = split(start)
    linear_maps.add_combination(split(z), *block, split(coefficients), out)
    return joined(out)


@pytest.mark.parametrize("shared", SHARED)
def test_a_combination_of_functions_is_added_to_each_row(shared, rng):
    block, matrices = random_block(rng, 9, [3, 1, 0, 2], range(6), shared)
    z, coefficients, start = (random_values(rng, *shape) for shape in [(4, 9), (6,), (9,)])
    expected = [start[r] + coefficients @ matrices[r] @ z[:, r] for r in range(9)]
    assert_within(1e-29, add_combination(z, block, coefficients, start), expected)
