"""Sparse vectors and their products, against dense matrices of fractions."""

import numpy as np
import pytest

from gramfit_kernels import sparse_rows
from tests.kernels.operands import assert_within, exact, joined, random_values, split
from tests.kernels.test_linear_maps import SHARED, random_block, random_grams, table_of


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def dense(indices, values, size):
    """The vectors in full, with the values of a repeated index added."""
    vectors = np.zeros((len(indices), size), object)
    np.add.at(vectors, (np.arange(len(indices))[:, None], indices), values)
    return vectors


def random_vectors(rng, count, length, size):
    return rng.integers(0, size, (count, length), np.int32), random_values(rng, count, length)


@pytest.mark.parametrize("shared", SHARED)
def test_each_row_becomes_a_vector_of_its_functions_times_its_scale(shared, rng):
    block, matrices = random_block(rng, 9, [3, 1, 0, 2], range(6), shared)
    z, scales = random_values(rng, 4, 9), rng.normal(size=9)
    indices, values = np.zeros((9, 6), np.int32), np.zeros((2, 9, 6))
    sparse_rows.evaluate(split(z), *block, scales, 1, indices, values)
    expected = [matrices[r] @ z[:, r] * exact(scales)[r] for r in range(9)]
    assert_within(1e-30, dense(indices, joined(values), 6), expected)
    assert not values[:, :, [0, 5]].any()


def test_columns_are_scaled_and_stored_by_row(rng):
    z, scales, out = random_values(rng, 4, 9), rng.normal(size=9), np.empty((9, 2, 3))
    sparse_rows.scale_columns(split(z), np.int32([3, 0, 2]), scales, out)
    assert_within(1e-30, joined(out, 1), (z[[3, 0, 2]] * exact(scales)).T)


def test_vectors_times_a_matrix_are_added_to_their_rows(rng):
    (indices, values), matrix = random_vectors(rng, 7, 3, 5), random_values(rng, 5, 11)
    rows, out = np.int32([2, 0, 2, 2, 1, 0, 2]), np.zeros((3, 2, 13))
    by_row = np.ascontiguousarray(split(matrix).swapaxes(0, 1))
    sparse_rows.add_images(rows, indices, split(values), by_row, out)
    expected = np.zeros((3, 11), object)
    np.add.at(expected, rows, dense(indices, values, 5) @ matrix)
    assert_within(1e-29, joined(out[:, :, 2:], 1), expected)
    assert not out[:, :, :2].any()


def test_runs_of_scaled_columns_are_summed(rng):
    z, scales, out = random_values(rng, 4, 50), rng.normal(size=50), np.empty((4, 2, 3))
    edges = np.array([0, 1, 17, 20, 50])
    sparse_rows.sum_runs(split(z), np.int32([3, 0, 2]), scales[None], edges, True, out)
    expected = np.add.reduceat((z[[3, 0, 2]] * exact(scales)).T, edges[:-1])
    assert_within(1e-30, joined(out, 1), expected)


def test_long_runs_may_be_summed_with_rounded_products(rng):
    z, scales, out = exact(rng.normal(size=(2, 500))), rng.normal(size=500), np.empty((3, 2, 2))
    edges = np.array([0, 3, 203, 500])
    sparse_rows.sum_runs(split(z), np.int32([0, 1]), scales[None], edges, False, out)
    assert_within(1e-14, joined(out, 1), np.add.reduceat((z * exact(scales)).T, edges[:-1]))


@pytest.mark.parametrize("shared", SHARED)
def test_each_key_gives_its_sums_of_functions_times_a_combination(shared, rng):
    grams, combination = random_grams(rng, 6, 4), random_values(rng, 6)
    a, left = random_block(rng, 6, [0, 1, 2, 3], [0, 1, 2], shared)
    b, right = random_block(rng, 6, [2, 1, 0], [3, 4, 5], shared)
    indices, values = np.empty((6, 4), np.int32), np.empty((2, 6, 4))
    sparse_rows.apply_keyed(*table_of(grams), *a, *b, split(combination), indices, values)
    expected = [left[key] @ grams[key] @ right[key].T @ combination for key in range(6)]
    assert_within(1e-29, dense(indices, joined(values), 6), expected)


def test_vectors_are_appended_to_their_groups_rows_in_order(rng):
    (indices, values), groups = random_vectors(rng, 30, 3, 7), rng.integers(0, 5, 30, np.int32)
    ends = 3 * np.bincount(groups).cumsum()
    cursors, filed = np.int32([0, *ends[:-1]]), (np.empty(90, np.int32), np.empty((2, 90)))
    sparse_rows.file_by_group(groups, indices, split(values), cursors, *filed)
    order = np.argsort(groups, kind="stable")
    assert filed[0].tolist() == indices[order].ravel().tolist()
    assert_within(0, joined(filed[1]), values[order].ravel())
    assert cursors.tolist() == ends.tolist()


@pytest.mark.parametrize("shared", [False, True])
def test_a_tables_entries_are_filed_at_their_places(shared, rng):
    sums, counts = random_values(rng, 30, 4), rng.integers(1, 9, 30)
    groups, entries = rng.integers(0, 5, 30, np.int32), np.int32([3, -1, 0])
    places = rng.integers(-1, 7, (1 if shared else 30, 3), np.int32)
    starts = 3 * np.cumsum([0, *np.bincount(groups)])
    filed = np.empty(90, np.int32), np.empty((2, 90))
    sparse_rows.file_sums(groups, split(sums, 1), counts, entries, places, np.int32(starts), *filed)
    found, expected = np.zeros((2, 5, 8), object)  # The last column takes the places of -1.
    np.add.at(found, (np.repeat(range(5), np.diff(starts)), filed[0]), joined(filed[1]))
    np.add.at(expected, (groups[:, None], places), np.column_stack([sums, counts])[:, entries])
    assert_within(0, found[:, :7], expected[:, :7])


def test_rows_are_divided_by_the_divisors_that_are_positive(rng):
    values, divisors = random_values(rng, 9), (1 + abs(random_values(rng, 4))) * [1, 0, 1, -1]
    found = split(values)
    sparse_rows.divide_rows(np.int32([0, 2, 4, 7, 9]), split(divisors), found)
    expected = values / np.repeat(np.where(divisors > 0, divisors, 1), [2, 2, 3, 2])
    assert_within(1e-30, joined(found), expected)


@pytest.mark.parametrize(("length", "size"), [(6, 5), (3, 41)], ids=["dense", "sparse"])
def test_scaled_outer_products_are_added_to_the_lower_triangle(length, size, rng):
    (indices, values), scales = random_vectors(rng, 12, length, size), random_values(rng, 12)
    width, start = size // 8 * 8 + 8, random_values(rng, size, size)
    total = np.pad(split(start, 1), [(0, 0), (0, 0), (0, width - size)])
    sparse_rows.add_outer_products(
        np.int32(range(0, 13 * length, length)), indices.ravel(), split(values.ravel()),
        split(scales), np.zeros((2, width)), np.zeros((2, width), np.int32),
        total.reshape(-1, width),
    )  # fmt: skip
    vectors = dense(indices, values, size)
    expected = start + (vectors.T * scales) @ vectors
    assert_within(1e-29, np.tril(joined(total, 1)[:, :size]), np.tril(expected))


def test_a_quadratic_form_keeps_its_digits_though_it_cancels(rng):
    indices, values = random_vectors(rng, 8, 5, 6)
    values[:, -1] -= values.sum(axis=1)  # So that the matrix's large constant has no part.
    factor, out = random_values(rng, 6, 6), np.empty(8)
    matrix, vectors = factor @ factor.T + 10**12, dense(indices, values, 6)
    sparse_rows.quadratic_forms(indices, split(values), split(matrix, 1), out)
    expected = (vectors @ matrix * vectors).sum(axis=1)
    assert_within(3e-16 * expected, out, expected)


def test_a_congruence_keeps_its_digits_though_it_cancels(rng):
    factors, roots = np.tril(random_values(rng, 2, 3, 5), 2), random_values(rng, 2, 5, 5)
    factors[..., 0] -= factors.sum(axis=2)  # So that the matrices' large constant has no part.
    grams, out = roots @ roots.swapaxes(1, 2) + 10**12, np.empty((2, 3, 3))
    sparse_rows.congruences(split(np.hstack(factors), 1), split(grams, 2), np.empty((2, 5)), out)
    expected = factors @ grams @ factors.swapaxes(1, 2)
    assert_within(3e-16 * abs(expected), out, expected)
