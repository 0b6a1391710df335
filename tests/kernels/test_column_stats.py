"""The extents and the bounds on rounding errors, against their equations in fractions."""

import numpy as np

from gramfit_kernels import column_stats, noise
from tests.kernels.operands import assert_within, exact


def merge(part, total):
    total = total.copy()
    column_stats.merge(part, total)
    return total


def test_statistics_merge_by_minimum_maximum_quadrature_and_sum():
    a, b = np.random.default_rng(0).random((2, column_stats.ROWS, 9))
    expected, found = exact(a) + exact(b), exact(merge(a, b))
    expected[column_stats.LOWEST] = np.minimum(a, b)[column_stats.LOWEST]
    for row in (
        column_stats.HIGHEST,
        column_stats.STORED,
        column_stats.COMPUTED,
        column_stats.MAX_BLOCK_NORM,
    ):
        expected[row] = np.maximum(a, b)[row]
    expected[column_stats.ABS_ERROR] = (exact(a) ** 2 + exact(b) ** 2)[column_stats.ABS_ERROR]
    found[column_stats.ABS_ERROR] **= 2
    assert_within(1e-15, found, expected)


def test_blank_statistics_are_the_identity_of_merging():
    part = np.random.default_rng(0).random((column_stats.ROWS, 9))
    part[[column_stats.LOWEST, column_stats.HIGHEST]] -= 0.5
    assert merge(part, column_stats.blank(9)).tolist() == part.tolist()


def add_move_error(errors, squares, matrix):
    before = column_stats.blank(len(errors)).copy()
    before[column_stats.ABS_ERROR], (rows, columns) = errors, np.int32(np.nonzero(matrix))
    moved, values = before.copy(), np.array([matrix[rows, columns], np.zeros(len(rows))])
    diagonal = np.int32(range(len(errors)))[::-1].copy()
    column_stats.add_move_error(
        before, squares[::-1].copy(), diagonal, rows, columns, values, moved
    )
    return moved[column_stats.ABS_ERROR]


def test_a_move_carries_each_columns_error_into_the_columns_that_take_from_it():
    errors, norms = np.array([0, 1e-14, 3e-13, 2e-15]), np.array([10.0, 3, 40, 7])
    below = np.tril(np.random.default_rng(0).normal(size=(4, 4)), -1)
    expected = exact(errors) + abs(exact(below)) @ (
        exact(errors) + exact(column_stats.ROUNDING * norms)
    )
    assert_within(1e-15 * expected, add_move_error(errors, norms**2, np.eye(4) + below), expected)


def of_values(norms, factors, splines, relative, centres, floors):
    """`factors` lists, for each function, its (variable, power, function without one of it)."""
    variables, powers, divided = np.int32(factors).T.copy()
    out = np.empty_like(norms)
    noise.of_values(
        norms, variables, np.float64(powers), divided, np.int32(splines), relative, centres,
        floors / 4, 3 * floors / 4, out,
    )  # fmt: skip
    return out


def test_the_errors_of_variables_reach_their_products_by_the_product_rule():
    rng, none = np.random.default_rng(0), (0, 0, 0)
    norms, (relative, floors, centres) = rng.random((3, 7)), rng.random((3, 4)) * [0, 1, 1, 1]
    # The functions 1, a, b, a², a²·b, a spline's function of the third variable, and a·b.
    factors = [[none, none], [(1, 1, 0), none], [(2, 1, 0), none], [(1, 2, 1), none]]
    factors += [[(1, 2, 6), (2, 1, 3)], [none, none], [(1, 1, 2), (2, 1, 1)]]
    found = of_values(norms, factors, [0, 0, 0, 0, 0, 3, 0], relative, -centres, floors)
    one, a, b, aa, aab, spline, ab = exact(norms).T
    _, of_a, of_b, of_spline = exact(relative)
    _, at_a, at_b, _ = exact(relative) * exact(centres) + exact(floors)  # The errors where z = 0.
    expected = [
        0 * one,
        of_a * a + at_a * one,
        of_b * b + at_b * one,
        2 * (of_a * aa + at_a * a),
        2 * (of_a * aab + at_a * ab) + of_b * aab + at_b * aa,
        2 * of_spline * spline,
        of_a * ab + at_a * b + of_b * ab + at_b * a,
    ]
    assert_within(1e-15, found.T, expected)


def test_sums_of_squares_become_norms_and_errors():
    squares, errors = np.array([[9.0, 0.0], [-0.25, 2.0**200]]), np.empty((2, 2))
    noise.of_sums(squares, errors)
    assert squares.tolist() == [[3, 0], [0.5, 2**100]]
    assert errors.tolist() == [[3 * 2.0**-47, 0], [2.0**-48, 2**53]]


def test_an_absolute_error_counts_in_full_only_if_it_could_explain_the_range():
    stats, (relative, absolute) = column_stats.blank(4).copy(), np.empty((2, 4))
    stats[column_stats.LOWEST, :3], stats[column_stats.HIGHEST, :3] = -3, 5
    stats[column_stats.STORED] = 0, 2.0**-53, 2.0**-11, 0
    stats[column_stats.COMPUTED] = 2.0**-40, 3.5, 4, 0
    noise.of_variables(stats, 2.0**-27, relative, absolute)
    assert relative.tolist() == [0, 2.0**-53, 2.0**-27, 0]
    assert absolute.tolist() == [2.0**-40, 8 * 2.0**-15, 4, 0]


def test_the_rank_test_adds_errors_in_quadrature_up_to_a_limit():
    errors = np.array([[3.0, 0, 1e200], [3 * 2.0**-600, np.inf, 5]])
    noise.for_rank_test(8 * np.array([[4.0, 0, 1], [4 * 2.0**-600, 1, 12]]), errors)
    assert errors.tolist() == [[5, 0, 1e150], [5 * 2.0**-600, 1e150, 13]]


def test_independent_errors_reach_a_sparse_matrixs_first_rows_in_quadrature():
    values, out = np.array([[1.0, -2, 7, 9], [0, 0, 0, 0]]), np.empty((2, 3))
    errors = np.array([[3.0, 1, 2], [5, 0.5, 6]])
    noise.of_rows(np.int32([0, 2, 2, 3, 4]), np.int32([0, 2, 1, 0]), values, errors, out)
    assert out.tolist() == [[5, 0, 7], [13, 0, 3.5]]


def test_independent_errors_reach_dense_vectors_in_quadrature():
    rng, out = np.random.default_rng(0), np.empty((3, 2))
    vectors, errors = rng.normal(size=(3, 2, 2, 5)), rng.random((3, 5))
    total = noise.of_vectors(vectors, errors, 0.25, out)
    expected = ((exact(vectors[:, :, 0]) * exact(errors[:, None])) ** 2).sum(axis=2) / 4
    assert_within(1e-15 * expected, out, expected)
    assert abs(total - expected.sum()) <= 1e-15 * expected.sum()


def test_a_sum_of_squares_is_zero_up_to_its_floor():
    def above_floor(rss, floor):
        out = np.empty((1, len(rss)))
        words = np.array([[[each, 1e-30] for each in rss]])
        return noise.above_floor(words, np.array([floor], float), out), out[0].tolist()

    assert above_floor([12, 5, 1], [2, 1, 0]) == (5, [12, 5, 1])
    assert above_floor([12, 2, -1], [2, 2, 0]) == (0, [12, 0, 0])
    assert above_floor([0], [0]) == (0, [0])
