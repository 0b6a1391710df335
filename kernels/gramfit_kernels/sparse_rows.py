"""Sparse double-double vectors over a basis, one for each row of data, key, level or cluster.

Vectors of one length are `indices` (count, length) and `values` (2, count, length), where a zero
pads. Others are the rows of a sparse matrix, as `linear_maps` describes. In both, an index may
repeat, and its values add.
"""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import (
    add,
    add_product,
    inverse_root,
    multiply,
    normalise,
    two_sum,
)
from gramfit_kernels.linear_maps import read_sum, row_entries
from gramfit_kernels.vectors import LANES, fma, lane, load, prefetch, splat, store

_AHEAD = 8


@kernel("f8[3] i4[2] i4[1] f8[3] f8[1] i8 i4[2]! f8[3]!")
def evaluate(
    z: Floats,
    places: Indices,
    columns: Indices,
    weights: Floats,
    scales: Floats,
    start: int,
    indices: Indices,
    values: Floats,
) -> None:
    """Each row's functions times its scale, from entry `start` of its vector on.

    `z` and the loadings are as in `add_combination`.
    """
    for r in range(len(indices)):
        key, at = min(r, len(places) - 1), min(r, weights.shape[1] - 1)
        for w in range(len(columns)):
            place, column = places[key, w], columns[w]
            high, low = multiply(
                z[0, column, r], z[1, column, r], weights[0, at, w], weights[1, at, w]
            )
            indices[r, start + w] = max(place, 0)
            values[0, r, start + w], values[1, r, start + w] = multiply(
                high, low, scales[r] if place >= 0 else 0.0, 0.0
            )


@kernel("f8[3] i4[1] f8[1] f8[3]!")
def scale_columns(z: Floats, columns: Indices, scales: Floats, out: Floats) -> None:
    """out[r, :, c] = scales[r]·z[:, columns[c], r], in double-double: dense vectors, by row."""
    for first in range(0, len(out), 8):  # A cache line of each column is read only once.
        for c in range(len(columns)):
            words, low_words = z[0, np.uint32(columns[c])], z[1, np.uint32(columns[c])]
            for r in range(np.uint64(first), np.uint64(min(first + 8, len(out)))):
                out[r, 0, c], out[r, 1, c] = multiply(words[r], low_words[r], scales[r], 0.0)


@kernel("f8[3] i4[1] f8[2] i8[1] b1 f8[3]!")
def sum_runs(
    z: Floats, columns: Indices, scales: Floats, edges: Integers, exact: bool, out: Floats
) -> None:
    """out[i, :, c] = Σ scales[0, r]·z[:, columns[c], r], over edges[i] ≤ r < edges[i + 1].

    That is the total of `scale_columns` over each run of rows, in double-double. Unless `exact`,
    the low words of `z` must be zero, and eight products at a time are added up in float64.
    """
    words, low_words, zero = z[0], z[1], splat(0.0)
    for i in range(len(out)):
        start, stop = edges[i], edges[i + 1]
        rest = stop - (stop - start) % LANES
        for c in range(len(columns)):
            column, highs, lows = np.int64(columns[c]), zero, zero
            first = start
            while not exact and first + 8 * LANES <= rest:
                total = zero
                for r in range(first, first + 8 * LANES, LANES):
                    total = fma(load(words, column, r), load(scales, 0, r), total)
                highs, lost = two_sum(highs, total)
                lows, first = lows + lost, first + 8 * LANES
            for r in range(first, rest, LANES):
                term, term_low = multiply(
                    load(words, column, r), load(low_words, column, r), load(scales, 0, r), zero
                )
                highs, lost = two_sum(highs, term)
                lows = lows + (lost + term_low)
            high = low = 0.0
            for at in range(LANES):
                high, low = add(high, low, lane(highs, at), lane(lows, at))
            for r in range(rest, stop):
                high, low = add_product(
                    high, low, words[column, r], low_words[column, r], scales[0, r], 0.0
                )
            out[i, 0, c], out[i, 1, c] = high, low


@kernel("f8[3] i8[1] i4[2] i4[2] i4[1] f8[3] i4[2] i4[1] f8[3] f8[2] i4[2]! f8[3]!")
def apply_keyed(
    sums: Floats,
    counts: Integers,
    entry: Indices,
    a_places: Indices,
    a_columns: Indices,
    a_weights: Floats,
    b_places: Indices,
    b_columns: Indices,
    b_weights: Floats,
    combination: Floats,
    indices: Indices,
    values: Floats,
) -> None:
    """For each key, the sum over its rows of each function in a, times a combination of those in b.

    The table and the loadings are as in `assemble`; `combination` is (2, functions).
    """
    for key in range(len(sums)):
        a_key, b_key = min(key, len(a_places) - 1), min(key, len(b_places) - 1)
        a_at, b_at = min(key, a_weights.shape[1] - 1), min(key, b_weights.shape[1] - 1)
        for p in range(len(a_columns)):
            high = low = 0.0
            for q in range(len(b_columns) if a_places[a_key, p] >= 0 else 0):
                j = b_places[b_key, q]
                if j >= 0:
                    by, by_low = multiply(
                        combination[0, j], combination[1, j],
                        b_weights[0, b_at, q], b_weights[1, b_at, q],
                    )  # fmt: skip
                    own, own_low = read_sum(sums, counts, key, entry[a_columns[p], b_columns[q]])
                    high, low = add_product(high, low, own, own_low, by, by_low)
            indices[key, p] = max(a_places[a_key, p], 0)
            values[0, key, p], values[1, key, p] = multiply(
                high, low, a_weights[0, a_at, p], a_weights[1, a_at, p]
            )


@kernel("i4[1] i4[2] f8[3] i4[1]! i4[1]! f8[2]!")
def file_by_group(
    groups: Indices,
    indices: Indices,
    values: Floats,
    cursors: Indices,
    filed_indices: Indices,
    filed_values: Floats,
) -> None:
    """Append each vector to its group's row of a sparse matrix, at the group's cursor."""
    last = len(groups) - 1
    for key in range(len(groups)):
        prefetch(cursors.ctypes.data + 4 * groups[min(key + 2 * _AHEAD, last)])
        soon = cursors[groups[min(key + _AHEAD, last)]]
        prefetch(filed_indices.ctypes.data + 4 * soon)
        prefetch(filed_values.ctypes.data + 8 * soon)
        prefetch(filed_values.ctypes.data + 8 * (soon + len(filed_indices)))
        at = cursors[groups[key]]
        cursors[groups[key]] = at + indices.shape[1]
        for p in range(indices.shape[1]):
            filed_indices[at + p] = indices[key, p]
            filed_values[0, at + p], filed_values[1, at + p] = values[0, key, p], values[1, key, p]


@kernel("i4[1] f8[3] i8[1] i4[1] i4[2] i4[1]! i4[1]! f8[2]!")
def file_sums(
    groups: Indices,
    sums: Floats,
    counts: Integers,
    entries: Indices,
    places: Indices,
    cursors: Indices,
    filed_indices: Indices,
    filed_values: Floats,
) -> None:
    """As `file_by_group`, for vectors that are these entries of a table, at these places.

    The table and the places are as in `assemble`.
    """
    highs, lows, last = filed_values[0], filed_values[1], len(places) - 1
    for p in range(len(entries)):
        e = entries[p]
        for key in range(len(groups)):
            group, place = np.uint32(groups[key]), places[np.uint64(min(key, last)), p]
            at, keep = np.uint32(cursors[group]), np.float64(place >= 0)
            high, low = read_sum(sums, counts, key, e)
            filed_indices[at], highs[at], lows[at] = max(place, 0), keep * high, keep * low
            cursors[group] = at + 1


@kernel("i4[1] f8[2] f8[2]!")
def divide_rows(starts: Indices, divisors: Floats, values: Floats) -> None:
    """Divide each row of a sparse matrix by its divisor (2, rows), unless that is not positive."""
    for row in range(len(starts) - 1):
        if divisors[0, row] > 0:
            root, root_low = inverse_root(divisors[0, row], divisors[1, row])
            by, by_low = multiply(root, root_low, root, root_low)
            for p in row_entries(starts, row):
                high, low = multiply(values[0, p], values[1, p], by, by_low)
                values[0, p], values[1, p] = normalise(high, low)


@inlined
def _add_row(total: Floats, i: int, high: float, low: float, vector: Floats) -> None:
    """Row i of `total` gains (high + low)·vector, in whole vectors that reach the diagonal."""
    for j in range(0, i + 1, LANES):
        own, own_low = add_product(
            load(total, 2 * i, j), load(total, 2 * i + 1, j), splat(high), splat(low),
            load(vector, 0, j), load(vector, 1, j),
        )  # fmt: skip
        store(total, 2 * i, j, own)
        store(total, 2 * i + 1, j, own_low)


@kernel("i4[1] i4[1] f8[2] f8[2] f8[2]! i4[2]! f8[2]!")
def add_outer_products(
    starts: Indices,
    indices: Indices,
    values: Floats,
    scales: Floats,
    vector: Floats,
    marks: Indices,
    total: Floats,
) -> None:
    """The lower triangle of total += Σ scales[:, r]·row·rowᵀ, over a sparse matrix's rows.

    `total` is (2·size, width), high and low words in alternate rows, where width is the size
    raised to the next multiple of 8. `vector` and `marks`, both (2, width), are zeroed scratch.
    """
    is_listed, listed = marks[0], marks[1]
    for row in range(len(starts) - 1):
        count = 0
        for p in row_entries(starts, row):
            i = np.uint32(indices[p])
            listed[np.uint64(count)] = i
            count += 1 - is_listed[i]
            is_listed[i] = 1
            vector[0, i], vector[1, i] = add(vector[0, i], vector[1, i], values[0, p], values[1, p])
        scale, scale_low = scales[0, row], scales[1, row]
        for i in listed[:count]:
            high, low = multiply(vector[0, np.uint32(i)], vector[1, np.uint32(i)], scale, scale_low)
            if i < LANES * count:
                _add_row(total, i, high, low, vector)
                continue
            for j in listed[:count]:
                if j <= i:
                    total[2 * i, j], total[2 * i + 1, j] = add_product(
                        total[2 * i, j], total[2 * i + 1, j], high, low, vector[0, j], vector[1, j]
                    )
        for at in range(count):
            i = np.uint32(listed[at])
            vector[0, i], vector[1, i], is_listed[i] = 0.0, 0.0, 0


@kernel("i4[1] i4[2] f8[3] f8[3] f8[3]!")
def add_images(
    rows: Indices, indices: Indices, values: Floats, matrix: Floats, out: Floats
) -> None:
    """out[rows[r], :, -size:] += vᵀ·matrix (..., 2, size), for the rth vector v."""
    size = matrix.shape[2]
    for r in range(len(indices)):
        total, total_low = out[rows[r], 0, -size:], out[rows[r], 1, -size:]
        for p in range(indices.shape[1]):
            a, a_low = values[0, r, p], values[1, r, p]
            row, row_low = matrix[indices[r, p], 0], matrix[indices[r, p], 1]
            for q in range(size if a else 0):
                total[q], total_low[q] = add_product(
                    total[q], total_low[q], a, a_low, row[q], row_low[q]
                )


@kernel("i4[2] f8[3] f8[3] f8[1]!")
def quadratic_forms(indices: Indices, values: Floats, matrix: Floats, out: Floats) -> None:
    """out[r] = vᵀ·matrix·v for each vector v, where `matrix` (size, 2, size) is symmetric."""
    for r in range(len(indices)):
        total = total_low = 0.0
        for p in range(indices.shape[1]):
            row, high, low = matrix[indices[r, p]], 0.0, 0.0
            for q in range(p + 1):
                j, twice = indices[r, q], 2.0 if q < p else 1.0
                high, low = add_product(
                    high, low, twice * row[0, j], twice * row[1, j],
                    values[0, r, q], values[1, r, q],
                )  # fmt: skip
            total, total_low = add_product(
                total, total_low, high, low, values[0, r, p], values[1, r, p]
            )
        out[r] = total


@kernel("f8[3] f8[4] f8[2]! f8[3]!")
def congruences(factors: Floats, grams: Floats, product: Floats, out: Floats) -> None:
    """out[n] = R·grams[n]·Rᵀ for each symmetric matrix (size, 2, size), rounded only at the end.

    R is the nth run of `size` columns in `factors` (rows, 2, systems·size), and its zeros cost
    nothing. `product` (2, size) is scratch.
    """
    size, sums, tails = grams.shape[1], product[0], product[1]
    for n in range(len(grams)):
        for i in range(len(factors)):
            for q in range(size):
                sums[q] = tails[q] = 0.0
            for p in range(size):
                a, a_low = factors[i, 0, n * size + p], factors[i, 1, n * size + p]
                row, row_low = grams[n, p, 0], grams[n, p, 1]
                for q in range(size if a else 0):
                    sums[q], tails[q] = add_product(sums[q], tails[q], a, a_low, row[q], row_low[q])
            for j in range(i + 1):
                high = low = 0.0
                for q in range(size):
                    a, a_low = factors[j, 0, n * size + q], factors[j, 1, n * size + q]
                    if a:
                        high, low = add_product(high, low, a, a_low, sums[q], tails[q])
                out[n, i, j] = out[n, j, i] = high
