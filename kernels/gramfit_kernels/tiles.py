"""The two Gram kernels. Each adds a packed block's products to double-double sums, tile by tile.

A tile is a few left columns times a few right columns. A row of `tiles` lists those slots, and the
same row of `sums` holds the tile's high words and then its low words, left columns varying
fastest. Left columns are read `left` slots further on, where the weighted plane lies.

Arithmetic leaves the memory idle, so the tiles also fetch the next block's inputs, from the
addresses in `next_block`. Each takes a part of two inputs, since a burst would stall it.
"""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, step
from gramfit_kernels.double_double import Pair, add
from gramfit_kernels.vectors import (
    LANES,
    Vector,
    fma,
    in_order,
    load,
    load_quad,
    prefetch,
    splat,
    splat_quad,
    store,
    totals,
)

FAST_TILE = (4, 3)  # Twelve sums and four operands fill AVX2's sixteen registers.
EXACT_TILE = (2, 2)
# A fast tile whose right columns are -1 multiplies its left ones among themselves, in these pairs.
TRIANGLE = ((0, 0), (1, 0), (2, 0), (3, 0), (1, 1), (2, 1), (3, 1), (2, 2), (3, 2), (3, 3))


@inlined
def _halvings(next_block: Integers, tiles: int) -> int:
    """How often the inputs can be halved and still leave a tile for each two parts."""
    halvings = 0
    while halvings < 5 and len(next_block) << halvings <= tiles:
        halvings += 1
    return halvings


@inlined
def _to_fetch(next_block: Integers, remaining: int, halvings: int) -> tuple[int, int, int]:
    """Two addresses for a tile, and the bytes to advance from them with each vector of rows."""
    at, part = (remaining - 1) >> halvings << 1, -remaining & ((1 << halvings) - 1)
    first = next_block[np.uint64(at if at < len(next_block) else 0)]
    second = next_block[np.uint64(at + 1 if at + 1 < len(next_block) else 0)]
    pace = 8 * LANES >> halvings
    return first + 64 * pace * part, second + 64 * pace * part, pace


@inlined
def _add_step(a: Vector, b: Vector, total: Vector) -> Pair:
    """total + a·b rounded, and its error. If the total changes by less than a factor of two,
    its change is exact by Sterbenz's lemma. Otherwise the error is within one rounding of a·b.
    """
    after = fma(a, b, total)
    return after, fma(a, b, total - after)


@inlined
def _flush(sums: Floats, tile: int, at: int, value: Vector, scale: Vector) -> None:
    high, error = _add_step(value, scale, load_quad(sums, tile, at))
    store(sums, tile, at, high)
    store(sums, tile, at + 12, load_quad(sums, tile, at + 12) + error)


@step
def add_fast(
    z: Floats,
    rows: int,
    left: int,
    tiles: Indices,
    scale: float,
    next_block: Integers,
    sums: Floats,
) -> None:
    """sums += scale · Σ left·right, with one rounding for each product. They are not normalised."""
    unscale, halvings = splat_quad(scale), _halvings(next_block, len(tiles))
    for t in range(len(tiles)):
        i0, i1, i2, i3 = (
            tiles[t, 0] + left,
            tiles[t, 1] + left,
            tiles[t, 2] + left,
            tiles[t, 3] + left,
        )
        j0, j1, j2 = tiles[t, 4], tiles[t, 5], tiles[t, 6]
        p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = splat(0.0)
        first, second, pace = _to_fetch(next_block, len(tiles) - t, halvings)
        for at in range(0, rows if j0 < 0 else 0, LANES):
            in_order()
            prefetch(first)
            prefetch(second)
            first, second = first + pace, second + pace
            p, q = load(z, i0 - left, at), load(z, i1 - left, at)
            r, s = load(z, i2 - left, at), load(z, i3 - left, at)
            p0, a = fma(load(z, i0, at), p, p0), load(z, i1, at)
            p1, q0, a = fma(a, p, p1), fma(a, q, q0), load(z, i2, at)
            p2, q1, q3, a = fma(a, p, p2), fma(a, q, q1), fma(a, r, q3), load(z, i3, at)
            p3, q2, r0, r1 = fma(a, p, p3), fma(a, q, q2), fma(a, r, r0), fma(a, s, r1)
        for at in range(0, rows if j0 >= 0 else 0, LANES):
            prefetch(first)
            prefetch(second)
            first, second = first + pace, second + pace
            p, q, r = load(z, j0, at), load(z, j1, at), load(z, j2, at)
            a = load(z, i0, at)
            p0, q0, r0 = fma(a, p, p0), fma(a, q, q0), fma(a, r, r0)
            a = load(z, i1, at)
            p1, q1, r1 = fma(a, p, p1), fma(a, q, q1), fma(a, r, r1)
            a = load(z, i2, at)
            p2, q2, r2 = fma(a, p, p2), fma(a, q, q2), fma(a, r, r2)
            a = load(z, i3, at)
            p3, q3, r3 = fma(a, p, p3), fma(a, q, q3), fma(a, r, r3)
        _flush(sums, t, 0, totals(p0, p1, p2, p3), unscale)
        _flush(sums, t, 4, totals(q0, q1, q2, q3), unscale)
        _flush(sums, t, 8, totals(r0, r1, r2, r3), unscale)


@inlined
def _exact_tile(
    z: Floats,
    rows: int,
    slots: tuple[int, ...],
    tails: tuple[int, ...],
    norms: Floats,
    ahead: tuple[int, int, int],
    left_tailed: bool,
    right_tailed: bool,
) -> Pair:
    """The quads of a tile's sums and of their errors.

    By Cauchy and Schwarz, a bias of thrice the norms' product keeps a sum within a third of it. A
    larger bias would leave larger errors, which are only added in float64.
    """
    (i0, i1, j0, j1), (k0, k1, l0, l1), (first, second, pace) = slots, tails, ahead
    bias0, bias1 = splat(3 * norms[i0] * norms[j0]), splat(3 * norms[i1] * norms[j0])
    bias2, bias3 = splat(3 * norms[i0] * norms[j1]), splat(3 * norms[i1] * norms[j1])
    s0, s1, s2, s3 = bias0, bias1, bias2, bias3
    e0 = e1 = e2 = e3 = splat(0.0)
    for line in range(0, rows, 2 * LANES):
        for at in (line, line + LANES):  # In pairs, or each round would copy its sums back.
            in_order()
            prefetch(first)
            prefetch(second)
            first, second = first + pace, second + pace
            a, b, p, q = load(z, i0, at), load(z, i1, at), load(z, j0, at), load(z, j1, at)
            (s0, d0), (s1, d1) = _add_step(a, p, s0), _add_step(b, p, s1)
            (s2, d2), (s3, d3) = _add_step(a, q, s2), _add_step(b, q, s3)
            if left_tailed:
                d0, d1 = fma(load(z, k0, at), p, d0), fma(load(z, k1, at), p, d1)
                d2, d3 = fma(load(z, k0, at), q, d2), fma(load(z, k1, at), q, d3)
            if right_tailed:
                d0, d1 = fma(a, load(z, l0, at), d0), fma(b, load(z, l0, at), d1)
                d2, d3 = fma(a, load(z, l1, at), d2), fma(b, load(z, l1, at), d3)
            e0, e1, e2, e3 = e0 + d0, e1 + d1, e2 + d2, e3 + d3
    return totals(s0 - bias0, s1 - bias1, s2 - bias2, s3 - bias3), totals(e0, e1, e2, e3)


@step
def add_exact(
    z: Floats,
    rows: int,
    left: int,
    tiles: Indices,
    tail_of: Integers,
    norms: Floats,
    next_block: Integers,
    sums: Floats,
) -> None:
    """sums += Σ left·right, tails included, to about 1e-29 of the product of the slots' `norms`."""
    zero, halvings = len(z) // 4 - 1, _halvings(next_block, len(tiles))
    for t in range(len(tiles)):
        i0, i1, j0, j1 = tiles[t, 0] + left, tiles[t, 1] + left, tiles[t, 2], tiles[t, 3]
        tails = k0, k1, l0, l1 = tail_of[i0], tail_of[i1], tail_of[j0], tail_of[j1]
        slots, ahead = (i0, i1, j0, j1), _to_fetch(next_block, len(tiles) - t, halvings)
        # A loop is compiled for each case, since one with branches runs out of registers.
        if k0 == zero and k1 == zero and l0 == zero and l1 == zero:
            total, error = _exact_tile(z, rows, slots, tails, norms, ahead, False, False)
        elif k0 == zero and k1 == zero:
            total, error = _exact_tile(z, rows, slots, tails, norms, ahead, False, True)
        else:
            total, error = _exact_tile(z, rows, slots, tails, norms, ahead, True, True)
        high, low = add(load_quad(sums, t, 0), load_quad(sums, t, 4), total, error)
        store(sums, t, 0, high)
        store(sums, t, 4, low)
