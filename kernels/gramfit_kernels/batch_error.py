"""Estimating the fast kernel's error in one batch, from a float64 ridge regression on it."""

import math

from gramfit_kernels.arrays import DDVector, Floats, Indices
from gramfit_kernels.column_stats import (
    BLOCK_NORM_GUESSES,
    BLOCK_NORM_SQUARES,
    BLOCK_NORMS,
    MAX_BLOCK_NORM,
)
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import add_product
from gramfit_kernels.packing import BLOCK, GROUP
from gramfit_kernels.vectors import LANES, fma, lane, load, read_only, splat, totals

# The error of a lane's sum of 64 products, relative to the columns' block norms: three standard
# deviations for the worst rows, whose products are all equal and so round alike.
LANE_ERROR = 48 * 2.0**-53
# Packing rounds the response and each term of the guess, by these fractions of that.
_RESPONSE_ERROR, _TERM_ERROR = 1.5 / 48, 5 / 48

RIDGE = 1e-4  # Keeps the fit finite on collinear columns, which the fast kernel refuses anyway.


@inlined
def _dot(a: Floats, i: int, b: Floats, j: int, length: int) -> float:
    total = splat(0.0)
    for at in range(0, length, LANES):
        total = fma(load(a, i, at), load(b, j, at), total)
    return float(lane(totals(total, total, total, total), 0))


@step
def _factor(lower: Floats, matrix: Floats, pivots: Floats, count: int) -> None:
    """Cholesky of `matrix`, four rows at a time. `lower` starts as zeros and omits the diagonal."""
    for first in range(0, count, 4):
        for j in range(min(first + 4, count)):
            a = b = c = d = splat(0.0)
            for at in range(0, j, LANES):
                earlier = load(lower, j, at)
                a = fma(load(lower, first, at), earlier, a)
                b = fma(load(lower, first + 1, at), earlier, b)
                c = fma(load(lower, first + 2, at), earlier, c)
                d = fma(load(lower, first + 3, at), earlier, d)
            products = totals(a, b, c, d)
            for i in range(max(first, j), min(first + 4, count)):
                reduced = matrix[i, j] - lane(products, i - first)
                if i == j:
                    pivots[j] = 1.0 / math.sqrt(max(reduced, RIDGE / 2))
                else:
                    lower[i, j] = reduced * pivots[j]


@step
def _solve(lower: Floats, pivots: Floats, count: int, vectors: Floats, row: int) -> None:
    x = vectors[row]
    for i in range(count):
        x[i] = (x[i] - _dot(lower, i, vectors, row, i)) * pivots[i]
    for i in range(count - 1, -1, -1):
        x[i] *= pivots[i]
        value, above = x[i], lower[i]
        for j in range(i):
            x[j] -= value * above[j]


@step
def _regress(
    gram: Floats,
    entry: Indices,
    response: int,
    factored: bool,
    matrix: Floats,
    lower: Floats,
    vectors: Floats,
    coefficients: Floats,
) -> tuple[float, float]:
    """Regress the response on the other columns, given gram[entry[i, j]] = Σ z[i]·z[j].

    Returns the residual sum of squares, and an estimate of the largest variance inflation of any
    combination of the columns beside the constant.
    """
    count = len(entry)
    scales, pivots, fit, iterate = vectors[0], vectors[1], vectors[2], vectors[3]
    for i in range(count):
        squares = gram[entry[i, i]]
        # A column of zeros was summed without error, and so takes no part.
        scales[i] = 1.0 / math.sqrt(squares) if squares > 0.0 and i != response else 0.0
        for j in range(0 if factored else i):
            matrix[i, j], lower[i, j] = gram[entry[i, j]] * scales[i] * scales[j], 0.0
        matrix[i, i] = 1.0 + RIDGE if i else 1.0
        fit[i] = gram[entry[response, i]] * scales[i]
        iterate[i] = (i * 2654435761 % 1021 - 510.5) * (scales[i] > 0.0)
    _factor(lower, matrix, pivots, 0 if factored else count)
    _solve(lower, pivots, count, vectors, 2)
    rss = gram[entry[response, response]]
    for i in range(count):
        coefficients[i] = fit[i] * scales[i]
        rss -= coefficients[i] * gram[entry[response, i]] + RIDGE * fit[i] ** 2 * (i > 0)
    growth = 1.0
    for _ in range(4):  # Inverse iteration.
        iterate[0] = 0.0
        norm = math.sqrt(_dot(vectors, 3, vectors, 3, count))
        if not norm > 0.0:
            return rss, 1.0
        for i in range(count):
            iterate[i] /= norm
        _solve(lower, pivots, count, vectors, 3)
        iterate[0] = 0.0
        growth = math.sqrt(_dot(vectors, 3, vectors, 3, count))
    return rss, 1.0 / max(1.0 / growth - RIDGE, 1e-12)


@step
def _guess_rounding(
    gram: Floats, entry: Indices, block_norms: Floats, block_share: float, guess: Floats
) -> float:
    """The rounding error of subtracting the guess, as an addition to the response's block norm."""
    count, terms, explained = 0, 0.0, 0.0
    for i in range(len(guess)):
        count += guess[i] != 0.0
    in_groups = count > GROUP  # Then the response and the constant's term are exact.
    for i in range(int(in_groups), len(guess)):
        terms += guess[i] ** 2 * block_norms[i]
        for j in range(len(guess) if guess[i] and not in_groups else 0):
            explained += guess[i] * gram[entry[i, j]] * guess[j]
    return float(_RESPONSE_ERROR**2 * block_share * abs(explained) + _TERM_ERROR**2 * terms)


@kernel("f8[1] i4[2] i8 i8 i8 f8[1] b1 f8[2]! f8[2]! f8[2]! f8[2]! f8[1]!")
def estimate_error(
    gram: Floats,
    entry: Indices,
    response: int,
    rows: int,
    block: int,
    guess: Floats,
    factored: bool,
    matrix: Floats,
    lower: Floats,
    vectors: Floats,
    stats: Floats,
    better: Floats,
) -> tuple[float, float]:
    """Estimate the error of the fast sweep that made `gram` and `stats`, and complete `stats`.

    Returns the likely worst error of a coefficient, as a fraction of its standard error, and what
    that would be with the `better` guess that it writes. `matrix` and `lower` are square scratch
    and `vectors` four rows of it, all padded with zeros to a multiple of 8 columns. If
    `factored`, they are as a call left them whose `gram` differed only in the response.
    """
    rss, inflation = _regress(gram, entry, response, factored, matrix, lower, vectors, better)
    block_share = guess_error = 0.0
    for i in range(len(entry)):
        block_norm, squares = stats[BLOCK_NORMS, i], gram[entry[i, i]]
        if squares != 0.0:
            # The norm is made of fourth powers, which overflow and underflow before squares do.
            block_share = max(
                block_share, block_norm / squares if 1e-140 < squares < 1e140 else math.inf
            )
        guess_error += better[i] ** 2 * block_norm
        better[i] += guess[i]
        if better[i] ** 2 * block_norm * len(entry) < rss * stats[BLOCK_NORMS, 0] / gram[0]:
            better[i] = 0.0  # Such terms together are smaller than the residual: spare the work.
        stats[MAX_BLOCK_NORM, i] = block_norm
        stats[BLOCK_NORM_GUESSES, i] = block_norm * guess[i]
        stats[BLOCK_NORM_SQUARES, i] = block_norm * guess[i] ** 2
    unscale = (BLOCK / block) ** 2  # The norms are scaled for short lanes, which help no guess.
    own = unscale * _guess_rounding(gram, entry, stats[BLOCK_NORMS], block_share, guess)
    products = stats[BLOCK_NORMS, response] + guess_error
    stats[BLOCK_NORMS, response] += own
    if not (rss > 0.0 and block_share < math.inf):
        return math.inf, math.inf
    scale = LANE_ERROR * math.sqrt(block_share * rows / rss)
    better_own = _guess_rounding(gram, entry, stats[BLOCK_NORMS], block_share, read_only(better))
    return (
        scale * math.sqrt(inflation * products + own),
        scale * math.sqrt(inflation * block_share * rss + unscale * better_own),
    )


@inlined
def _add_term(gram: DDVector, to: int, of: int, factor: float) -> None:
    gram[0, to], gram[1, to] = add_product(
        gram[0, to], gram[1, to], gram[0, of], gram[1, of], factor, 0.0
    )


@kernel("i4[2] i8 f8[1] f8[2]!", brief=True)
def restore_response(entry: Indices, response: int, guess: Floats, gram: DDVector) -> None:
    """Turn sums with z[response] − guess·z into sums with z[response], in double-double."""
    own = entry[response]
    for j in range(len(guess)):
        _add_term(gram, own[response], own[j], guess[j])
    for j in range(len(guess)):
        for i in range(len(guess) if guess[j] else 0):
            if i != response:
                _add_term(gram, own[i], entry[j, i], guess[j])
    for j in range(len(guess)):  # The square takes the cross sums both before and after.
        _add_term(gram, own[response], own[j], guess[j])
