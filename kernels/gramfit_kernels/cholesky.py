"""Cholesky's method in double-double, for a stack of systems.

A matrix is (rows, 2, columns). The inverse of a Gram matrix A is kept as an inverse factor: the
lower triangular R with A⁻¹ = RᵀR, whose row and column are zero for a column that was dropped.
"""

import itertools
import math

from gramfit_kernels.arrays import Flags, Floats
from gramfit_kernels.compiling import kernel, step
from gramfit_kernels.double_double import Pair, add_product, inverse_root, multiply, normalise

MARGIN = 32.0  # A column is aliased if what is new in it is within this many times its noise.
_MOST_STEPS = 20
_MOST_WORK = 1 << 25  # Products in one call, which take about a tenth of a second.


@step
def _add_multiple(
    target: Floats, high: float, low: float, source: Floats, start: int, stop: int
) -> None:
    """target[:, start:stop] += (high + low)·source[:, start:stop]."""
    if high == 0.0:
        return
    t, t_low, s, s_low = target[0, start:], target[1, start:], source[0, start:], source[1, start:]
    for j in range(stop - start):
        t[j], t_low[j] = add_product(t[j], t_low[j], high, low, s[j], s_low[j])


@step
def _dot(a: Floats, b: Floats, length: int) -> Pair:
    high = low = 0.0
    for j in range(length):
        high, low = add_product(high, low, a[0, j], a[1, j], b[0, j], b[1, j])
    return high, low


def factor(
    grams: Floats, noise: Floats, upper: Floats, inverse_factors: Floats, aliased: Flags
) -> None:
    """The inverse factor of each Gram matrix's first k columns, less the later of collinear ones.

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
    grams: Floats,
    noise: Floats,
    start: int,
    stop: int,
    upper: Floats,
    inverse_factors: Floats,
    aliased: Flags,
) -> None:
    """As `factor`, for some columns. `upper` holds what the earlier ones of the system left."""
    rest = upper[inverse_factors.shape[1]]
    for system in range(len(grams)):
        gram, inverse = grams[system], inverse_factors[system]
        for j in range(start, stop):
            for i in range(j):
                rest[0, i], rest[1, i] = gram[j, 0, i], gram[j, 1, i]
            pivot, pivot_low, row = gram[j, 0, j], gram[j, 1, j], inverse[j]
            for i in range(j):
                high, low = multiply(rest[0, i], rest[1, i], inverse[i, 0, i], inverse[i, 1, i])
                upper[i, 0, j], upper[i, 1, j] = high, low
                _add_multiple(rest, -high, -low, upper[i], i + 1, j)
                _add_multiple(row, -high, -low, inverse[i], 0, i + 1)
                pivot, pivot_low = add_product(pivot, pivot_low, -high, -low, high, low)
            # The row now weighs the columns so as to leave only what is new in column j.
            row[0, j], floor = 1.0, 0.0
            for i in range(j + 1):
                floor += (row[0, i] * noise[system, i]) ** 2
            aliased[system, j] = not pivot > MARGIN**2 * floor
            scale, scale_low = (0.0, 0.0) if aliased[system, j] else inverse_root(pivot, pivot_low)
            for i in range(j + 1):
                high, low = multiply(row[0, i], row[1, i], scale, scale_low)
                row[0, i], row[1, i] = normalise(high, low)


@kernel("f8[4] f8[4] f8[2]! f8[4]! f8[3]!")
def refine(
    grams: Floats, inverse_factors: Floats, rest: Floats, solutions: Floats, rss: Floats
) -> bool:
    """Solve for each column after the first k, refining from zero until the sums are satisfied.

    The factors need only be near the true ones. `solutions` (systems, responses, 2, k) starts as
    zeros, `rss` is (systems, responses, 2), and `rest` (2, k) is scratch. Says if all converged.
    """
    k, converged = inverse_factors.shape[1], True
    for system in range(len(grams)):
        gram, inverse = grams[system], inverse_factors[system]
        for response in range(solutions.shape[1]):
            beta, cross = solutions[system, response], gram[k + response]
            total, previous = cross[0, k + response], math.inf
            for _ in range(_MOST_STEPS):
                for i in range(k):
                    rest[0, i], rest[1, i] = cross[0, i], cross[1, i]
                for i in range(k):
                    _add_multiple(rest, -beta[0, i], -beta[1, i], gram[i], 0, k)
                # yᵀy − βᵀ(b + rest) is the residual sum of squares of β, whatever β is.
                high, low = _dot(beta, rest, k)
                high, low = add_product(total, cross[1, k + response], -1.0, 0.0, high, low)
                fitted, fitted_low = _dot(beta, cross, k)
                high, low = add_product(high, low, -1.0, 0.0, fitted, fitted_low)
                change = 0.0
                for i in range(k):
                    along, along_low = _dot(inverse[i], rest, i + 1)
                    _add_multiple(beta, along, along_low, inverse[i], 0, i + 1)
                    change += along * along
                rss[system, response, 0], rss[system, response, 1] = high, low
                if change <= 2.0**-190 * total or not change < previous / 4:
                    break
                previous = change
            converged &= change <= 2.0**-120 * total
    return converged


@kernel("f8[4] i8 f8 b1 f8[2]!")
def total_squares(grams: Floats, column: int, centre: float, about_mean: bool, out: Floats) -> None:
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
