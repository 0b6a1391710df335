"""The extents and the bounds on rounding errors, against their equations in fractions."""

import numpy as np

from gramfit_kernels import noise, record
from tests.kernels.operands import assert_within, exact


def merge(part, total):
    total = total.copy()
    record.merge(part, total)
    return total


def test_records_merge_by_minimum_maximum_quadrature_and_sum():
    a, b = np.random.default_rng(0).random((2, record.ROWS, 9))
    expected, found = exact(a) + exact(b), exact(merge(a, b))
    expected[record.LOWEST] = np.minimum(a, b)[record.LOWEST]
    for row in (record.HIGHEST, record.STORED, record.COMPUTED, record.PEAK):
        expected[row] = np.maximum(a, b)[row]
    expected[record.DUST] = (exact(a) ** 2 + exact(b) ** 2)[record.DUST]
    found[record.DUST] **= 2
    assert_within(1e-15, found, expected)


def test_the_blank_record_is_the_identity_of_merging():
    part = np.random.default_rng(0).random((record.ROWS, 9))
    part[[record.LOWEST, record.HIGHEST]] -= 0.5
    assert merge(part, record.blank(9)).tolist() == part.tolist()


def move_dust(errors, squares, matrix):
    before = record.blank(len(errors)).copy()
    before[record.DUST], (rows, columns) = errors, np.int32(np.nonzero(matrix))
    moved, values = before.copy(), np.array([matrix[rows, columns], np.zeros(len(rows))])
    diagonal = np.int32(range(len(errors)))[::-1].copy()
    record.move_dust(before, squares[::-1].copy(), diagonal, rows, columns, values, moved)
    return moved[record.DUST]


def test_a_move_carries_each_columns_error_into_the_columns_that_take_from_it():
    errors, norms = np.array([0, 1e-14, 3e-13, 2e-15]), np.array([10.0, 3, 40, 7])
    below = np.tril(np.random.default_rng(0).normal(size=(4, 4)), -1)
    expected = exact(errors) + abs(exact(below)) @ (exact(errors) + exact(record.ROUNDING * norms))
    assert_within(1e-15 * expected, move_dust(errors, norms**2, np.eye(4) + below), expected)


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
