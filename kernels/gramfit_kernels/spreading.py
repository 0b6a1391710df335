"""Spreading rows onto an even grid, and interpolating it, for non-uniform Fourier transforms."""

import numpy as np

from gramfit_kernels.arrays import DDArray, DDVector, Floats, Indices, aligned_zeros
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import add, multiply, two_sum
from gramfit_kernels.vectors import (
    LANES,
    Vector,
    array_at,
    fma,
    lane,
    load,
    prefetch,
    splat,
    store,
    totals,
)

WIDTH = 16  # The cells that a row reaches, and the terms of the window's polynomial in each.
BLOCK = 256  # Rows that share a factor.


def scratch() -> tuple[Floats, Floats, Indices]:
    return aligned_zeros(WIDTH, WIDTH), aligned_zeros(2, BLOCK * WIDTH), np.zeros(BLOCK, np.int32)


@inlined
def _four_terms(window: Floats, p: int, at: int) -> tuple[Vector, ...]:
    a, b = load(window, p, at), load(window, p + 1, at)
    return a, b, load(window, p + 2, at), load(window, p + 3, at)


@inlined
def _cubic(terms: tuple[Vector, ...], x: Vector) -> Vector:
    return fma(fma(fma(terms[3], x, terms[2]), x, terms[1]), x, terms[0])


@step
def _share(window: Floats, rows: int, shares: Floats) -> None:
    """Row r's WIDTH shares, in shares[1], from its u in shares[0]: a cubic in u⁴ of cubics in u."""
    for at in range(0, WIDTH, LANES):
        a, b = _four_terms(window, 0, at), _four_terms(window, 4, at)
        c, d = _four_terms(window, 8, at), _four_terms(window, 12, at)
        for r in range(rows):
            u = splat(shares[0, r])
            cubics = _cubic(a, u), _cubic(b, u), _cubic(c, u), _cubic(d, u)
            store(shares, 1, r * WIDTH + at, _cubic(cubics, (u * u) * (u * u)))


@step
def _locate(
    high: Floats, low: Floats, scale: float, shift: float, last: int, cells: Indices, u: Floats
) -> bool:
    inside = True
    for r in range(len(high)):
        x, x_low = multiply(high[r], low[r], scale, 0.0)
        x, x_low = add(x, x_low, shift, 0.0)
        cell = np.rint(x)
        inside &= (cell >= 0.0) & (cell <= last)
        cells[r], u[r] = np.int32(cell), (x - cell) + x_low
    return inside


@step
def _add(shares: Floats, cells: Indices, start: int, grid: Floats) -> None:
    for r in range(len(cells)):
        value, i = splat(shares[0, r]), start + cells[r]
        for at in range(start, start + WIDTH + 1, 8):  # A long grid is not in cache.
            prefetch(grid.ctypes.data + 8 * (cells[min(r + 24, len(cells) - 1)] + at))
        for at in range(0, WIDTH, LANES):
            share = load(shares, 1, r * WIDTH + at)
            store(grid, 0, i + at, fma(share, value, load(grid, 0, i + at)))


@step
def _add_compensated(shares: Floats, cells: Indices, start: int, grid: Floats, low: Floats) -> None:
    for r in range(len(cells)):
        value, i = splat(shares[0, r]), start + cells[r]
        for at in range(0, WIDTH, LANES):
            total, lost = two_sum(load(grid, 0, i + at), value * load(shares, 1, r * WIDTH + at))
            store(grid, 0, i + at, total)
            store(low, 0, i + at, load(low, 0, i + at) + lost)


@kernel("f8[1] f8[1] f8 f8 f8[1] f8[2] i4[1] f8[3] f8[1] f8[2]! f8[2]! i4[1]! f8[2]! f8[2]! f8[1]!")
def spread(
    high: Floats,
    low: Floats,
    scale: float,
    shift: float,
    weights: Floats,
    values: Floats,
    keys: Indices,
    window: DDArray,
    factors: Floats,
    scaled: Floats,
    shares: Floats,
    cells: Indices,
    grid: Floats,
    grid_low: Floats,
    block_norms: Floats,
) -> bool:
    """grid[c, i + j] += weights[r]·values[c, r]·Σ window[:, p, j]·uᵖ, for each row r and j < WIDTH.

    Here i + u = scale·(high[r] + low[r]) + shift, with i whole and |u| ≤ 1/2. Returns False at a
    row that is off the grid. `weights` is empty if all are 1. `grid_low` takes the rounding errors
    of the additions, unless it is empty. The three before `grid` are `scratch()`.

    The grid's last rows are those of `values`, but that column 0 lies keys[r] rows earlier, unless
    `keys` is empty. The caller guarantees that there are so many.

    Each BLOCK of rows multiplies the window and divides the values by its own one of the `factors`,
    so that repeated rows do not round alike. block_norms[c] gains (Σ weights·values[c]²)² of each.
    """
    last, is_compensated = grid.shape[1] - WIDTH, len(grid_low) > 0
    flat = array_at(grid.ctypes.data, (1, grid.size), np.float64)
    flat_low = array_at(grid_low.ctypes.data, (1, grid_low.size), np.float64)
    for first in range(0, len(high), BLOCK):
        stop, factor = min(first + BLOCK, len(high)), factors[first // BLOCK]
        for p in range(WIDTH):
            for j in range(WIDTH):
                scaled[p, j] = fma(window[0, p, j], factor, window[1, p, j] * factor)
        for c in range(len(values) if is_compensated else 0):
            squares = 0.0
            for r in range(first, stop):
                squares += (weights[r] if len(weights) else 1.0) * values[c, r] ** 2
            block_norms[c] += squares**2
        if not _locate(high[first:stop], low[first:stop], scale, shift, last, cells, shares[0]):
            return False
        _share(scaled, stop - first, shares)
        for c in range(len(values) - 1, -1, -1):
            for r in range(len(keys[first:stop]) if c == 0 else 0):
                cells[r] -= keys[first + r] * grid.shape[1]
            start = (c + len(grid) - len(values)) * grid.shape[1]
            own, weighted = values[c, first:stop], shares[0]
            for r in range(len(own)):
                weighted[r] = own[r] * (1.0 / factor)
            for r in range(len(weights[first:stop])):
                weighted[r] *= weights[first + r]
            if is_compensated:
                _add_compensated(shares, cells[: len(own)], start, flat, flat_low)
            else:
                _add(shares, cells[: len(own)], start, flat)
    return True


@kernel("f8[1] f8[1] f8 f8 f8[2] f8[2] f8[2] f8[2]! i4[1]! f8[1]!")
def subtract_interpolated(
    high: Floats,
    low: Floats,
    scale: float,
    shift: float,
    window: Floats,
    grid: DDVector,
    values: DDVector,
    shares: Floats,
    cells: Indices,
    out: Floats,
) -> bool:
    """out[r] = values[:, r] − Σ grid[:, i + j]·window[p, j]·uᵖ. The rest is as in `spread`.

    The shares add up to 1, so they need multiply only each cell's difference from the middle one.
    Their rounding then scales with the grid's slope, and not with its values.
    """
    for first in range(0, len(high), BLOCK):
        stop, last = min(first + BLOCK, len(high)), grid.shape[1] - WIDTH
        if not _locate(high[first:stop], low[first:stop], scale, shift, last, cells, shares[0]):
            return False
        _share(window, stop - first, shares)
        for r in range(first, stop):
            i, total = cells[r - first], splat(0.0)
            middle = grid[0, i + WIDTH // 2]
            for at in range(0, WIDTH, LANES):
                difference = (load(grid, 0, i + at) - splat(middle)) + load(grid, 1, i + at)
                total = fma(load(shares, 1, (r - first) * WIDTH + at), difference, total)
            rest = lane(totals(total, total, total, total), 0)
            out[r] = ((values[0, r] - middle) - rest) + values[1, r]
    return True


@kernel("f8[3] i4[1] i4[2] f8[2]!")
def multiply_waves(sums: DDArray, slots: Indices, entry: Indices, gram: DDVector) -> None:
    """gram[:, entry[i, j]] = Σ z[i]·z[j] for the waves of a series, by the product-to-sum formulas.

    z[slots[k]] is cos (k + 1)θ, and the next slot its sine. `sums` (2, 2, 2·len(slots) + 1) holds
    half of Σ cos kθ and of Σ sin kθ, from k = 0.
    """
    for a in range(len(slots)):
        for b in range(a + 1):
            for a_sine in range(2):
                for b_sine in range(2):
                    part, e = a_sine ^ b_sine, entry[slots[a] + a_sine, slots[b] + b_sine]
                    minus = -1.0 if b_sine > a_sine else 1.0
                    plus = -1.0 if a_sine & b_sine else 1.0
                    gram[0, e], gram[1, e] = add(
                        minus * sums[0, part, a - b], minus * sums[1, part, a - b],
                        plus * sums[0, part, a + b + 2], plus * sums[1, part, a + b + 2],
                    )  # fmt: skip
