"""Packing and summing a batch, against its columns in fractions."""

import functools
import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from flint import arb, ctx, fmpq

from gramfit_kernels import column_stats, combination, likelihoods, sweep
from gramfit_kernels.arrays import aligned_zeros
from gramfit_kernels.columns import ADDRESS, BY_USED_ROW, LINEAR, PHASE, STORAGE, WEIGHT
from gramfit_kernels.packing import BLOCK, STRIDE, Packing
from gramfit_kernels.tiles import EXACT_TILE, FAST_TILE, TRIANGLE
from tests.exact import exact_gram
from tests.kernels.operands import (
    ALL_ROWS,
    assert_within,
    exact,
    inputs_for,
    joined,
    random_values,
    split,
)

# Slots 0 to 8 are summed: 1, x, t, y, x·t, and two harmonics of x. Then come x's phase, the weight
# and the slot of zeros. The time t is in nanoseconds, which float64 cannot hold.
SUMMED, RESPONSE, PHASE_SLOT, WEIGHT_SLOT, SLOTS = 9, 3, 9, 10, 12
SIZE, FREQUENCY = 2 * BLOCK + 37, Fraction(1, 7)
RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(30, 20, SIZE), RNG.lognormal(0, 3, SIZE)
T, Y = RNG.integers(10**18, 2 * 10**18, SIZE), np.float32(3 * X + RNG.normal(size=SIZE))
INPUTS = inputs_for(
    X, T, Y, X, WEIGHTS,
    roles=[LINEAR, LINEAR, LINEAR, PHASE, WEIGHT],
    slots=[1, 2, RESPONSE, PHASE_SLOT, WEIGHT_SLOT],
    ticks=[1, 10**9, 1, 1, 1],
)  # fmt: skip
CENTRES = np.array([0, 30.1, 1.5e9, 90, *[0] * 8])
FREQUENCIES = split(np.where(np.arange(SLOTS) == PHASE_SLOT, FREQUENCY, 0), 1)
WAVES, PRODUCTS = np.int64([[5, -1, -1, PHASE_SLOT, 1], [7, 5, 5, PHASE_SLOT, 2]]), [[4, 1, 2]]
ERRORS = np.array([0] * 5 + [2e-16] * 4)  # Of the columns: sines and cosines have one word.

ROWS = pytest.mark.parametrize(
    "rows", [ALL_ROWS, np.int32(range(1, SIZE, 2)), np.int32([3, 5, 8])], ids=["all", "odd", "few"]
)


def packing(weighted):
    return Packing(FREQUENCIES, WAVES, np.int64(PRODUCTS), WEIGHT_SLOT if weighted else -1)


def cosine_and_sine(turns):
    with ctx.workprec(100):
        sine, cosine = arb.sin_cos_pi_fmpq(2 * fmpq(turns.numerator, turns.denominator))
    return [int(m) * Fraction(2) ** int(e) for m, e in (v.mid().man_exp() for v in (cosine, sine))]


@functools.cache
def every_row():
    x, t, y = exact(X), exact(T) / 10**9, exact(Y)
    waves = [np.array([cosine_and_sine(n * FREQUENCY * value) for value in x]).T for n in (1, 2)]
    x, t, y = np.array([x, t, y]) - exact(CENTRES[1:4, None])
    return np.array([x**0, x, t, y, x * t, *waves[0], *waves[1]])


def used(values, rows):
    return values[..., rows if len(rows) else slice(None)].copy()


def norms_of(z, weights):
    return np.sqrt(z.astype(float) ** 2 @ (np.ones(z.shape[1]) if weights is None else weights))


def tiling(height, width):
    """Tiles for every pair of columns, and where each product lies in their sums."""
    tiles, places = [], np.empty((SUMMED, SUMMED), np.int32)
    for top, side in itertools.product(range(0, SUMMED, height), range(0, SUMMED, width)):
        left, right = (top + np.arange(height)) % SUMMED, (side + np.arange(width)) % SUMMED
        cells = np.arange(height * width).reshape(width, height).T
        places[np.ix_(left, right)] = 2 * cells.size * len(tiles) + cells
        tiles.append([*left, *right])
    if (height, width) == FAST_TILE:
        for cell, (i, j) in enumerate(TRIANGLE):
            places[i + 1, j + 1] = 2 * height * width * len(tiles) + cell
        tiles.append([1, 2, 3, 4, -1, -1, -1])
    return np.int32(tiles), places.ravel(), places.diagonal().copy()


def run_sweep(
    rows, weighted=False, guess=None, tables=(), inputs=INPUTS, block=BLOCK, linearisation=None
):
    """The Gram matrix, or None unless finite, and the statistics. A guess picks the fast kernel."""
    shape = EXACT_TILE if guess is None else FAST_TILE
    tiles, kept = tiling(*shape), column_stats.blank(SLOTS).copy()
    gram, lists = np.empty((2, SUMMED**2)), np.zeros((3, sweep.list_length(SLOTS)), np.int64)
    workspace = sweep.Workspace(
        gram, kept, aligned_zeros(4 * SLOTS, STRIDE), lists, np.zeros(4 * SLOTS),
        aligned_zeros(len(tiles[0]), 2 * shape[0] * shape[1]),
    )  # fmt: skip
    given = (
        inputs, SIZE, rows, CENTRES, packing(weighted),
        sweep.Guess(np.zeros(SUMMED) if guess is None else guess, RESPONSE, 5, block),
        sweep.Tiling(guess is None, *tiles), np.int64(tables).reshape(-1, 5), workspace,
        linearisation,
    )  # fmt: skip
    finite = sweep.linearising_sweep(*given) if linearisation else sweep.sweep(*given)
    return joined(gram).reshape(SUMMED, SUMMED) if finite else None, kept


@ROWS
@pytest.mark.parametrize("weighted", [False, True])
def test_exact_sums_are_within_the_stated_rounding(weighted, rows):
    z, weights = used(every_row(), rows), used(WEIGHTS, rows) if weighted else None
    norms = norms_of(z, weights)
    tolerance = (column_stats.ROUNDING**2 + np.add.outer(ERRORS, ERRORS)) * np.outer(norms, norms)
    assert_within(tolerance, run_sweep(rows, weighted)[0], exact_gram(z, weights))


@ROWS
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("block", [BLOCK, BLOCK // 4])
def test_fast_sums_take_the_guess_from_the_response(block, weighted, rows):
    z, weights = used(every_row(), rows), used(WEIGHTS, rows) if weighted else None
    guess, before = np.array([0.3, 3, *[0] * 7]), norms_of(z, weights)
    z[RESPONSE] -= exact(guess) @ z
    bound = np.outer(before, norms_of(z, weights))
    found, stats = run_sweep(rows, weighted, guess, block=block)
    assert_within(1e-15 * (bound + bound.T), found, exact_gram(z, weights))
    squares = z[1].astype(float) ** 2 * (weights if weighted else 1)
    norm = np.linalg.norm(np.add.reduceat(squares, np.arange(0, len(squares), block)))
    assert stats[column_stats.BLOCK_NORMS, 1] == pytest.approx(norm * block / BLOCK)


@ROWS
def test_weights_may_be_given_for_the_used_rows_alone(rows):
    z, weights, inputs = used(every_row(), rows), used(WEIGHTS, rows), INPUTS.copy()
    weights[::3] = 0.0
    inputs[-1, [ADDRESS, STORAGE]] = weights.ctypes.data, BY_USED_ROW
    norms = norms_of(z[:5], weights)
    found = run_sweep(rows, weighted=True, inputs=inputs)[0][:5, :5]
    tolerance = column_stats.ROUNDING**2 * np.outer(norms, norms)
    assert_within(tolerance, found, exact_gram(z[:5], weights))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("height", [3, 5000], ids=["cached", "prefetched"])
@pytest.mark.parametrize("run", [1, 100], ids=["scattered", "in runs"])
@pytest.mark.parametrize("entries", [slice(8), slice(4, 5)], ids=["eight", "one"])
def test_each_row_is_added_exactly_to_the_sums_of_its_key(entries, run, height, weighted):
    keys = np.int32(np.arange(SIZE) // run % 3 * (height // 3))
    pairs = np.int32([[0, 0], [0, 1], [1, 1], [0, 2], [2, 3], [3, 3], [4, 1], [4, 4]])[entries]
    sums = np.zeros((height, 2, len(pairs)))
    table = [sums.ctypes.data, keys.ctypes.data, pairs.ctypes.data, height, len(pairs)]
    run_sweep(ALL_ROWS, weighted, tables=[table])
    for key in set(keys):
        z, weights = every_row()[:5, keys == key], WEIGHTS[keys == key] if weighted else None
        expected = np.array(exact_gram(z, weights))[*pairs.T]
        assert_within(1e-29 * norms_of(z, weights)[pairs].prod(1), joined(sums[key]), expected)
    assert np.count_nonzero(sums.any(axis=(1, 2))) == 3


@pytest.mark.parametrize("weighted", [False, True])
def test_the_fast_kernel_adds_rounded_rows_to_the_sums_of_their_keys(weighted):
    keys, pairs = np.int32(np.arange(SIZE) % 3), np.int32([[0, 0], [0, 2], [2, 3], [4, 1]])
    sums = np.zeros((3, 2, 4))
    table = [sums.ctypes.data, keys.ctypes.data, pairs.ctypes.data, 3, 4]
    run_sweep(ALL_ROWS, weighted, np.zeros(SUMMED), tables=[table])
    for key in range(3):
        z, weights = every_row()[:5, keys == key], WEIGHTS[keys == key] if weighted else None
        expected = np.array(exact_gram(z, weights))[*pairs.T]
        assert_within(1e-15 * norms_of(z, weights)[pairs].prod(1), joined(sums[key]), expected)


@ROWS
@pytest.mark.parametrize("guess", [None, np.zeros(SUMMED)], ids=["exact", "fast"])
@pytest.mark.parametrize("has_both", [False, True], ids=["plain", "offset and weights"])
def test_a_linearising_sweep_sums_the_working_values_of_a_poisson_model(has_both, guess, rows):
    z, codes = used(every_row(), rows), used(np.int32(np.arange(SIZE) % 3), rows)
    coefficients, constants = np.array([1, 0.02, 1e-9, *[0] * 6]), np.array([0.5, -1, 0])
    offset, prior = (5, WEIGHT_SLOT) if has_both else (-1, -1)  # The offset is a cosine.
    how = sweep.Linearisation(
        likelihoods.POISSON, 0, offset, prior, RESPONSE, coefficients,
        np.int64([[constants.ctypes.data, codes.ctypes.data]]), np.empty((4, likelihoods.BLOCK)),
        np.ones(5),
    )  # fmt: skip
    found = run_sweep(rows, True, guess, linearisation=how)[0]
    linear = exact(coefficients) @ z + exact(constants[codes])
    with mpmath.workdps(30):
        eta = linear + z[5] * has_both
        means = np.array([float(mpmath.exp(mpmath.mpf(v.numerator) / v.denominator)) for v in eta])
    own = used(WEIGHTS, rows) if has_both else np.ones(len(means))
    z[RESPONSE], weights = linear + 1 / exact(means) - 1, own * means  # Every y is 1.
    norms = norms_of(z, weights)
    assert_within(4e-15 * np.outer(norms, norms), found, exact_gram(z, weights))
    assert how.totals[[1, 3]] - 1 == pytest.approx([own @ (1 - means), weights.sum()], rel=1e-12)


@ROWS
@pytest.mark.parametrize("guess", [None, np.zeros(SUMMED)], ids=["exact", "fast"])
def test_a_sweep_records_the_extents_of_the_rows_used(guess, rows):
    extents = run_sweep(rows, guess=guess)[1][[column_stats.LOWEST, column_stats.HIGHEST]]
    assert extents[:, [1, 3]].T.tolist() == [
        [v.min(), v.max()] for v in used(np.array([X, Y]), rows)
    ]


@pytest.mark.parametrize("guess", [None, np.zeros(SUMMED)], ids=["exact", "fast"])
@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e200])
def test_a_sweep_reports_sums_that_are_not_finite(wild, guess):
    x, inputs = np.append(X[:-1], wild), INPUTS.copy()
    inputs[0] = inputs_for(x)
    assert run_sweep(ALL_ROWS, guess=guess, inputs=inputs)[0] is None


def combine(rows, start, count, coefficients, copied, weighted=False, sums=(), is_exact=True):
    out, columns = np.empty((2, count)), np.zeros((2, SUMMED, count))
    combination.combine(
        INPUTS, SIZE, rows, start, CENTRES, packing(weighted), aligned_zeros(4 * SLOTS, STRIDE),
        np.zeros(4 * SLOTS, np.int64), column_stats.blank(SLOTS).copy(), is_exact,
        split(coefficients), np.int32(copied), out, columns, np.asarray(sums, float),
    )  # fmt: skip
    return joined(out), joined(columns[:, copied])


@ROWS
def test_a_combination_of_the_columns_keeps_thirty_digits(rows):
    z, coefficients = used(every_row(), rows)[:, 1:], random_values(np.random.default_rng(1), 5)
    found, copies = combine(rows, 1, z.shape[1], coefficients, [2, 5, 6, 7, 8])
    assert_within(1e-30 * abs(z[4]).max(), found, coefficients @ z[:5])
    assert_within(1e-31 * abs(z[2]).astype(float), copies[0], z[2])  # However near the centre.
    assert_within(2e-16, copies[1:], z[5:])


@ROWS
def test_a_rounded_combination_has_the_errors_of_float64(rows):
    z, coefficients = used(every_row(), rows), random_values(np.random.default_rng(1), 5)
    found, copies = combine(rows, 0, z.shape[1], coefficients, [2, 5, 6, 7, 8], is_exact=False)
    assert_within(
        1e-15 * (abs(coefficients) @ abs(z[:5])).astype(float), found, coefficients @ z[:5]
    )
    assert_within(2e-16 * abs(z[2]).astype(float), copies[0], z[2])
    assert_within(1e-15, copies[1:], z[5:])


@ROWS
@pytest.mark.parametrize("weighted", [False, True])
def test_a_combination_adds_up_the_columns_on_request(weighted, rows):
    z, sums = used(every_row(), rows), np.ones(SUMMED)
    terms = z * exact(used(WEIGHTS, rows)) if weighted else z
    combine(rows, 0, z.shape[1], exact(np.zeros(5)), [], weighted, sums)
    assert_within(1e-14 * (1 + abs(terms).sum(1)), sums, 1 + terms.sum(1))
