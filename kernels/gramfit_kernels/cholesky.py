"""Cholesky's method in double-double, for a stack of systems.

The inverse of a Gram matrix A is kept as an inverse Cholesky factor: the lower triangular R with
A⁻¹ = RᵀR. An aliased column has a row and a column of zeros in R.
"""

import itertools
import math

from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats
from gramfit_kernels.compiling import kernel, step
from gramfit_kernels.double_double import Pair, add_product, inverse_root, multiply, normalise

# A column is aliased if its residual on the earlier ones is within this many times its rounding.
MARGIN = 32.0
_MOST_STEPS = 20
_MOST_WORK = 1 << 25  # Products in one call, which take about a tenth of a second.


@step
def _add_multiple(
    target: DDVector, high: float, low: float, source: DDVector, start: int, stop: int
) -> None:
    """target[:, start:stop] += (high + low)·source[:, start:stop]."""
    if high == 0.0:
        return
    t, t_low, s, s_low = target[0, start:], target[1, start:], source[0, start:], source[1, start:]
    for j in range(stop - start):
        t[j], t_low[j] = add_product(t[j], t_low[j], high, low, s[j], s_low[j])


@step
def _dot(a: DDVector, b: DDVector, length: int) -> Pair:
    high = low = 0.0
    for j in range(length):
        high, low = add_product(high, low, a[0, j], a[1, j], b[0, j], b[1, j])
    return high, low


def factor(
    grams: DDMatrix, noise: Floats, upper: DDMatrix, inverse_factors: DDMatrix, aliased: Flags
) -> None:
    """The inverse factor of each Gram matrix's first k columns. Of collinear ones, the later goes.

    `noise` (systems, k) is the norm of each column's rounding error. `inverse_factors`
    (systems, k, 2, k) starts as zeros, and `upper` (k + 1, 2, k) is scratch.
    """
    count, k = noise.shape
    # Python hears Ctrl-C only between kernels, so a wide system is taken a few columns at a time.
    step = max(1, _MOST_WORK // max(k, 1) ** 2)
    if step >= k:
        factor_columns(grams, noise, 0, k, upper, inverse_factors, aliased)
        return
    for system, start in itertools.product(range(count), range(0, k, step)):
        one, stop = slice(system, system + 1), min(start + step, k)
        factor_columns(
            grams[one], noise[one], start, stop, upper, inverse_factors[one], aliased[one]
        )


@kernel("f8[4] f8[2] i8 i8 f8[3]! f8[4]! b1[2]!")
def factor_columns(
    grams: DDMatrix,
    noise: Floats,
    start: int,
    stop: int,
    upper: DDMatrix,
    inverse_factors: DDMatrix,
    aliased: Flags,
) -> None:
    """As `factor`, for columns start to stop. `upper` holds the earlier ones' Cholesky factor."""
    residual = upper[inverse_factors.shape[1]]
    for system in range(len(grams)):
        gram, inverse = grams[system], inverse_factors[system]
        for j in range(start, stop):
            for i in range(j):
                residual[0, i], residual[1, i] = gram[j, 0, i], gram[j, 1, i]
            pivot, pivot_low, row = gram[j, 0, j], gram[j, 1, j], inverse[j]
            for i in range(j):
                high, low = multiply(
                    residual[0, i], residual[1, i], inverse[i, 0, i], inverse[i, 1, i]
                )
                upper[i, 0, j], upper[i, 1, j] = high, low
                _add_multiple(residual, -high, -low, upper[i], i + 1, j)
                _add_multiple(row, -high, -low, inverse[i], 0, i + 1)
                pivot, pivot_low = add_product(pivot, pivot_low, -high, -low, high, low)
            # The row now gives the residual of column j on the earlier columns.
            row[0, j], noise_squared = 1.0, 0.0
            for i in range(j + 1):
                noise_squared += (row[0, i] * noise[system, i]) ** 2
            aliased[system, j] = not pivot > MARGIN**2 * noise_squared
            scale, scale_low = (0.0, 0.0) if aliased[system, j] else inverse_root(pivot, pivot_low)
            for i in range(j + 1):
                high, low = multiply(row[0, i], row[1, i], scale, scale_low)
                row[0, i], row[1, i] = normalise(high, low)


@kernel("f8[4] f8[4] f8[2]! f8[4]! f8[3]!")
def refine(
    grams: DDMatrix, inverse_factors: DDMatrix, residual: DDVector, solutions: DDVector, rss: Floats
) -> bool:
    """Regress each later column on the first k, by iterative refinement. True if all converged.

    The factors may be approximate. `solutions` (systems, responses, 2, k) starts as zeros, `rss` is
    (systems, responses, 2), and `residual` (2, k) is scratch.
    """
    k, converged = inverse_factors.shape[1], True
    for system in range(len(grams)):
        gram, inverse = grams[system], inverse_factors[system]
        for response in range(solutions.shape[1]):
            beta, cross = solutions[system, response], gram[k + response]
            total, previous = cross[0, k + response], math.inf
            for _ in range(_MOST_STEPS):
                for i in range(k):
                    residual[0, i], residual[1, i] = cross[0, i], cross[1, i]
                for i in range(k):
                    _add_multiple(residual, -beta[0, i], -beta[1, i], gram[i], 0, k)
                # yᵀy − βᵀ(Xᵀy + residual) is the residual sum of squares of any β.
                high, low = _dot(beta, residual, k)
                high, low = add_product(total, cross[1, k + response], -1.0, 0.0, high, low)
                fitted, fitted_low = _dot(beta, cross, k)
                high, low = add_product(high, low, -1.0, 0.0, fitted, fitted_low)
                change = 0.0
                for i in range(k):
                    projection, projection_low = _dot(inverse[i], residual, i + 1)
                    _add_multiple(beta, projection, projection_low, inverse[i], 0, i + 1)
                    change += projection * projection
                rss[system, response, 0], rss[system, response, 1] = high, low
                if change <= 2.0**-190 * total or not change < previous / 4:
                    break
                previous = change
            converged &= change <= 2.0**-120 * total
    return converged


@kernel("f8[4] f8[4] f8[4]!")
def border(inverse_factors: DDMatrix, solutions: DDVector, rows: DDMatrix) -> None:
    """rows = [[R, 0], [β, −I]] for each system. It starts as zeros."""
    k = inverse_factors.shape[1]
    for system in range(len(rows)):
        for i in range(rows.shape[1]):
            row = inverse_factors[system, i] if i < k else solutions[system, i - k]
            for j in range(k):
                rows[system, i, 0, j], rows[system, i, 1, j] = row[0, j], row[1, j]
            if i >= k:
                rows[system, i, 0, i] = -1.0


@kernel("f8[4] i8 f8 b1 f8[2]!")
def total_squares(
    grams: DDMatrix, column: int, centre: float, about_mean: bool, out: Floats
) -> None:
    """out (systems, 2) = a column's sum of squares about its mean, or else about zero.

    The column was summed about `centre`, and column 0 is the constant.
    """
    for system in range(len(grams)):
        constant, own = grams[system, 0], grams[system, column]
        if about_mean:
            scale, scale_low = inverse_root(constant[0, 0], constant[1, 0])
            high, low = multiply(own[0, 0], own[1, 0], scale, scale_low)
            by, by_low = -high, -low
        else:
            twice, twice_low = 2 * own[0, 0], 2 * own[1, 0]
            high, low = add_product(twice, twice_low, constant[0, 0], constant[1, 0], centre, 0.0)
            by, by_low = centre, 0.0
        out[system, 0], out[system, 1] = add_product(
            own[0, column], own[1, column], high, low, by, by_low
        )
