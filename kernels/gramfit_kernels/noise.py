"""The norms of the rounding errors in a basis's functions, for a stack of systems."""

import math

from gramfit_kernels.arrays import DDArray, DDMatrix, Floats, Indices
from gramfit_kernels.column_stats import COMPUTED, HIGHEST, LOWEST, ROUNDING, STORED
from gramfit_kernels.compiling import kernel

MOST_NOISE = 1e150  # Its square is finite, and exceeds that of any column that can be summed.
_MOST_ERROR = 2.0**-15  # Of a column's range: one row's large error must not alias the column.


@kernel("f8[2]! f8[2]!", brief=True)
def of_sums(squares: Floats, errors: Floats) -> None:
    """Replace sums of squares by norms, and give the error of the exact kernel's sums."""
    for system in range(len(squares)):
        for j in range(squares.shape[1]):
            squares[system, j] = math.sqrt(abs(squares[system, j]))
            errors[system, j] = ROUNDING * squares[system, j]


@kernel("f8[2] f8 f8[1]! f8[1]!", brief=True)
def of_variables(stats: Floats, most_relative: float, relative: Floats, absolute: Floats) -> None:
    """Each slot's errors as the rank test counts them.

    An absolute error counts in full only if it could explain the slot's range.
    """
    for slot in range(len(relative)):
        error, spread = stats[COMPUTED, slot], stats[HIGHEST, slot] - stats[LOWEST, slot]
        relative[slot] = min(stats[STORED, slot], most_relative)
        absolute[slot] = min(error, _MOST_ERROR * spread) if 2 * error < spread else error


@kernel("f8[2] i4[2] f8[2] i4[2] i4[1] f8[1] f8[1] f8[1] f8[1] f8[2]!")
def of_values(
    norms: Floats,
    variables: Indices,
    powers: Floats,
    divided: Indices,
    splines: Indices,
    relative: Floats,
    centres: Floats,
    absolute: Floats,
    evaluation: Floats,
    out: Floats,
) -> None:
    """First-order propagation of errors of up to relative·|value| + absolute in each variable.

    Function j has each of variables[:, j] to a power, and is function divided[:, j] without one of
    them; splines[j] is a local variable that it also depends on. A value is z + its centre.
    The error of its `evaluation` adds to the absolute one.
    """
    for system in range(len(norms)):
        for j in range(norms.shape[1]):
            error = 2 * relative[splines[j]] * norms[system, j]
            for n in range(len(variables)):
                v, lower = variables[n, j], norms[system, divided[n, j]]
                size = norms[system, j] + abs(centres[v]) * lower
                error += powers[n, j] * (relative[v] * size + (evaluation[v] + absolute[v]) * lower)
            out[system, j] = error


@kernel("f8[2] f8[2]!", brief=True)
def for_rank_test(summed: Floats, errors: Floats) -> None:
    """To the errors of the values, add in quadrature an eighth of the bound on that of the sums."""
    for system in range(len(errors)):
        for j in range(errors.shape[1]):
            error = math.hypot(errors[system, j], summed[system, j] / 8)
            errors[system, j] = MOST_NOISE if error > MOST_NOISE else error


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2]!")
def of_rows(
    starts: Indices, indices: Indices, values: DDArray, errors: Floats, out: Floats
) -> None:
    """out[g, i] = √Σ (T[i, j]·errors[g, j])², over j, for the first rows of a sparse matrix T."""
    for system in range(len(out)):
        for i in range(out.shape[1]):
            squares = 0.0
            for p in range(starts[i], starts[i + 1]):
                squares += (values[0, p] * errors[system, indices[p]]) ** 2
            out[system, i] = math.sqrt(squares)


@kernel("f8[4] f8[2] f8 f8[2]!")
def of_vectors(vectors: DDMatrix, errors: Floats, factor: float, out: Floats) -> float:
    """out[g, v] = factor·Σ (vectors[g, v, 0, j]·errors[g, j])², over j. Gives the sum of `out`."""
    total = 0.0
    for system in range(len(out)):
        for v in range(out.shape[1]):
            squares = 0.0
            for j in range(errors.shape[1]):
                squares += (vectors[system, v, 0, j] * errors[system, j]) ** 2
            out[system, v] = factor * squares
            total += out[system, v]
    return total


@kernel("f8[3] f8[2] f8[2]!", brief=True)
def above_floor(rss: Floats, floor: Floats, out: Floats) -> float:
    """out = the high words of rss, or 0 up to the floor. Gives the least of out / floor."""
    least = math.inf
    for system in range(len(out)):
        for response in range(out.shape[1]):
            value, limit = rss[system, response, 0], floor[system, response]
            value = out[system, response] = 0.0 if value <= limit else value
            ratio = value / limit if value else 0.0
            least = ratio if ratio < least else least
    return least
