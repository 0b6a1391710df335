"""Products with a Schur complement's second term, against fractions."""

import numpy as np
import pytest

from gramfit_kernels import schur
from gramfit_kernels.schur import BLOCK
from tests.kernels.operands import assert_within, exact, joined, random_values, split

ROWS, COLUMNS = 23, 11


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_sparse(rng, columns=COLUMNS):
    """A matrix with some empty rows: its fractions, and its starts, indices and values."""
    present = rng.random((ROWS, columns)) < rng.choice([0, 0.2, 0.9], (ROWS, 1))
    matrix = random_values(rng, ROWS, columns) * present
    starts = np.cumsum([0, *present.sum(axis=1)], dtype=np.int32)
    return matrix, (starts, np.nonzero(present)[1].astype(np.int32), split(matrix[present]))


def as_block(values):
    return split(values, 1).reshape(len(values), 2 * BLOCK)


def test_float_products(rng):
    matrix, (starts, indices, values) = random_sparse(rng)
    x, before = rng.normal(size=(2, COLUMNS, BLOCK))
    product, rest = np.empty((ROWS, BLOCK)), before.copy()
    schur.multiply_block(starts, indices, values[0], x, product)
    schur.subtract_product(starts, indices, values[0], x, rest)
    assert_within(1e-14, product, matrix @ exact(x))
    assert_within(1e-13, rest, exact(before) - matrix.T @ matrix @ exact(x))


def test_the_exact_product(rng):
    (matrix, stored), weights = random_sparse(rng), random_values(rng, ROWS)
    x, before = random_values(rng, 2, COLUMNS, BLOCK)
    out = as_block(before)
    schur.add_exact_product(*stored, split(weights), as_block(x), out)
    assert_within(
        1e-29, joined(out.reshape(-1, 2, BLOCK), 1), before + matrix.T * weights @ matrix @ x
    )


def test_the_exact_product_with_one_matrix(rng):
    (matrix, stored), x = random_sparse(rng), random_values(rng, COLUMNS, BLOCK)
    out = as_block(before := random_values(rng, ROWS, BLOCK))
    schur.subtract_exact(*stored, as_block(x), out)
    assert_within(1e-29, joined(out.reshape(-1, 2, BLOCK), 1), before - matrix @ x)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_cross_product_has_a_block_for_each_run_of_columns(rng, sign):
    (matrix, stored), (other, other_stored) = random_sparse(rng), random_sparse(rng, 2 * BLOCK)
    before = random_values(rng, COLUMNS, 2 * BLOCK)
    out, scratch = np.stack([*map(as_block, np.hsplit(before, 2))]), np.zeros((2, 2 * BLOCK))
    schur.add_cross_product(*stored, sign, *other_stored, scratch, out)
    found = np.hstack(joined(out.reshape(2, -1, 2, BLOCK), 2))
    assert_within(1e-29, found, before + sign * matrix.T @ other)


def test_the_inner_products_of_two_blocks(rng):
    (a, b), before = random_values(rng, 2, ROWS, BLOCK), random_values(rng, BLOCK, BLOCK)
    out = as_block(before)
    schur.add_inner_products(as_block(a), as_block(b), out)
    assert_within(1e-29, joined(out.reshape(-1, 2, BLOCK), 1), before + a.T @ b)


def test_rows_are_taken_and_scaled(rng):
    (matrix, (starts, indices, values)), rows = random_sparse(rng), rng.permutation(ROWS)[:15]
    roots, scales, squares = rng.integers(1, 9, ROWS), rng.normal(size=COLUMNS), np.ones(COLUMNS)
    expected = (matrix * roots[:, None] * exact(scales))[rows]
    at = np.nonzero(expected)
    out = np.empty(16, np.int32), np.empty(len(at[0]), np.int32), np.empty(len(at[0]))
    schur.take_scaled(starts, indices, values[0], rows, roots**2.0, scales, *out, squares)
    assert out[0].tolist() == np.searchsorted(at[0], range(16)).tolist()
    assert out[1].tolist() == at[1].tolist()
    assert_within(1e-14, out[2], expected[at])
    assert_within(1e-12, squares, 1 + (expected**2).sum(axis=0))


def test_the_diagonal(rng):
    (matrix, stored), weights = random_sparse(rng), random_values(rng, ROWS)
    out = split(before := random_values(rng, COLUMNS))
    schur.subtract_diagonal(*stored, split(weights), out)
    assert_within(1e-29, joined(out), before - weights @ matrix**2)
