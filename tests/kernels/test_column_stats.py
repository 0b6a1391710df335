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
        floors, out,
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
