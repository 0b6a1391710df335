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


@pytest.mark.parametrize("first", [0, BLOCK])
def test_the_cross_product_takes_one_block_of_columns(rng, first):
    (matrix, stored), (other, other_stored) = random_sparse(rng), random_sparse(rng, 2 * BLOCK)
    weights, before = random_values(rng, ROWS), random_values(rng, COLUMNS, BLOCK)
    out, scratch = as_block(before), np.empty((2, BLOCK))
    schur.subtract_cross_product(*stored, split(weights), *other_stored, first, scratch, out)
    expected = before - matrix.T * weights @ other[:, first : first + BLOCK]
    assert_within(1e-29, joined(out.reshape(-1, 2, BLOCK), 1), expected)


def test_the_diagonal(rng):
    (matrix, stored), weights = random_sparse(rng), random_values(rng, ROWS)
    out = split(before := random_values(rng, COLUMNS))
    schur.subtract_diagonal(*stored, split(weights), out)
    assert_within(1e-29, joined(out), before - weights @ matrix**2)
