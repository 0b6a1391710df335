"""Linear maps on double-double sums: merging, moving the centre, and changes of basis.

A sparse matrix is three arrays: row i has `values` (2, nonzeros) from starts[i] to starts[i + 1],
in the columns that `indices` gives. A table of sums is (keys, 2, entries); the sum of z[i]·z[j] is
its entry number entry[i, j], and an entry number of -1 means the key's count.
"""

import numpy as np

from gramfit_kernels.arrays import DDArray, DDMatrix, DDVector, Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import Pair, add, add_product, multiply, normalise, two_sum
from gramfit_kernels.vectors import LANES, lane, load, prefetch, splat

UNPACKED = np.empty((0, 2 * LANES))


@inlined
def row_entries(starts: Indices, row: int) -> range:
    """Their places in a sparse matrix: unsigned, since a signed index costs a test of its sign."""
    return range(np.uint64(starts[np.uint64(row)]), np.uint64(starts[np.uint64(row + 1)]))


@inlined
def read_sum(sums: DDVector, counts: Integers, key: int, e: int) -> Pair:
    if e < 0:
        return float(counts[key]), 0.0
    return sums[key, 0, np.uint32(e)], sums[key, 1, np.uint32(e)]


@kernel("f8[3] i8[1] i8 i4[1] f8[3]! i8[1]!")
def add_rows(
    sums: DDVector,
    counts: Integers,
    sign: int,
    rows: Indices,
    total: DDVector,
    total_counts: Integers,
) -> None:
    """total[rows] += sign·sums, and likewise the counts. A row whose count reaches 0 is cleared.

    Both counts may be empty, to add only the sums.
    """
    for key in range(len(rows)):
        ahead = rows[min(key + 48, len(rows) - 1)]
        prefetch(total.ctypes.data + 16 * total.shape[2] * ahead)
        prefetch(total.ctypes.data + 16 * total.shape[2] * (ahead + 1) - 8)
        prefetch(total_counts.ctypes.data + 8 * ahead)
        row, keep = np.uint32(rows[key]), 1.0
        if len(counts):
            total_counts[row] += sign * counts[key]
            keep = 1.0 if total_counts[row] else 0.0
        for e in range(sums.shape[2]):
            high, low = add(
                total[row, 0, e], total[row, 1, e], sign * sums[key, 0, e], sign * sums[key, 1, e]
            )
            total[row, 0, e], total[row, 1, e] = high * keep, low * keep


@kernel("f8[3] i8 f8[3]! i8[1]!", brief=True)
def add_dense(sums: DDVector, count: int, total: DDVector, total_counts: Integers) -> None:
    """As `add_rows`, for a table of one row and a sign of 1."""
    total_counts[0] += count
    high, low, part, part_low = total[0, 0], total[0, 1], sums[0, 0], sums[0, 1]
    for e in range(len(high)):
        high[e], low[e] = add(high[e], low[e], part[e], part_low[e])


@kernel("f8[3] i8[1] i4[2] i4[2] i4[1] i4[1] f8[2] f8[3]!")
def move_sums(
    sums: DDVector,
    counts: Integers,
    entry: Indices,
    pairs: Indices,
    starts: Indices,
    indices: Indices,
    values: DDArray,
    out: DDVector,
) -> None:
    """out = T·sums·Tᵀ for each key, where entry e is the product of the columns pairs[e]."""
    for key in range(len(sums)):
        for e in range(len(pairs)):
            i, j = pairs[e, 0], pairs[e, 1]
            high = low = 0.0
            for p in range(starts[i], starts[i + 1]):
                if values[0, p] == 0.0:
                    continue
                inner = inner_low = 0.0
                for q in range(starts[j], starts[j + 1]):
                    if values[0, q] != 0.0:
                        a, b = read_sum(sums, counts, key, entry[indices[p], indices[q]])
                        inner, inner_low = add_product(
                            inner, inner_low, a, b, values[0, q], values[1, q]
                        )
                high, low = add_product(high, low, inner, inner_low, values[0, p], values[1, p])
            out[key, 0, e], out[key, 1, e] = high, low


@kernel("f8[1] f8[1] i8[2] i4[1] f8[1] f8[2]! f8[2]!", brief=True)
def fill_shift(
    old: Floats,
    new: Floats,
    products: Integers,
    quotients: Indices,
    binomials: Floats,
    powers: DDArray,
    values: DDArray,
) -> None:
    """values = binomials · (old − new)**quotients: the map from monomials about `old` to `new`.

    `powers` (2, slots) is scratch for the value of each monomial at old − new.
    """
    for slot in range(len(old)):
        powers[0, slot], powers[1, slot] = two_sum(old[slot], -new[slot])
    powers[0, 0], powers[1, 0] = 1.0, 0.0
    for n in range(len(products)):
        slot, a, b = products[n, 0], products[n, 1], products[n, 2]
        high, low = multiply(powers[0, a], powers[1, a], powers[0, b], powers[1, b])
        powers[0, slot], powers[1, slot] = normalise(high, low)
    for p in range(len(quotients)):
        high, low = multiply(powers[0, quotients[p]], powers[1, quotients[p]], binomials[p], 0.0)
        values[0, p], values[1, p] = normalise(high, low)


@kernel("i4[1] i4[1] f8[2] f8[3] f8[2]! f8[3]!")
def apply_sparse(
    starts: Indices, indices: Indices, values: DDArray, x: DDVector, packed: Floats, out: DDVector
) -> None:
    """out[n] = T·x[n], for double-double vectors x (count, 2, columns) and out (count, 2, rows).

    Columns of T past the end of x are left out. Each sum waits for its last addition, so vectors go
    side by side through the scratch `packed` (columns, 2·LANES). If that is empty they go singly.
    """
    columns, step = x.shape[2], LANES if len(packed) else 1
    for n in range(0, len(x), step):
        count = min(step, len(x) - n)
        if count == 1:
            for i in range(len(starts) - 1):
                high = low = 0.0
                for p in row_entries(starts, i):
                    j = np.uint32(indices[p])
                    if j < columns:
                        high, low = add_product(
                            high, low, values[0, p], values[1, p], x[n, 0, j], x[n, 1, j]
                        )
                out[n, 0, i], out[n, 1, i] = high, low
            continue
        for column in range(columns):
            for at in range(LANES):
                own = x[n + min(at, count - 1)]
                packed[column, at], packed[column, LANES + at] = own[0, column], own[1, column]
        for i in range(len(starts) - 1):
            highs = lows = splat(0.0)
            for p in row_entries(starts, i):
                source = np.int64(indices[p])
                if source < columns:
                    highs, lows = add_product(
                        highs, lows, splat(values[0, p]), splat(values[1, p]),
                        load(packed, source, 0), load(packed, source, LANES),
                    )  # fmt: skip
            for at in range(count):
                out[n + at, 0, i], out[n + at, 1, i] = lane(highs, at), lane(lows, at)


@kernel("f8[3] i8[1] i4[2] i4[1] i4[2] i4[1] f8[3] i4[2] i4[1] f8[3] b1 f8[4]! f8[2]!")
def assemble(
    sums: DDVector,
    counts: Integers,
    entry: Indices,
    groups: Indices,
    a_places: Indices,
    a_columns: Indices,
    a_weights: DDArray,
    b_places: Indices,
    b_columns: Indices,
    b_weights: DDArray,
    same: bool,
    gram: DDMatrix,
    squares: Floats,
) -> None:
    """Add a table's part of the products between two blocks of functions to gram[groups[key]].

    On a key's rows, function places[key, w] gains weights[:, key, w]·z[columns[w]]; a place or a
    group of -1 is skipped, and a key axis of length 1 serves all keys. `gram` is (groups, n, 2, n).
    If the blocks are the `same`, `squares` gains each function's sum of squared terms, which bounds
    the rounding in its row of `gram`.

    It is quickest if a's equal places, and b's equal columns, are next to each other.
    """
    for key in range(len(sums)):
        group = groups[key]
        if group < 0 or counts[key] == 0:
            continue
        a_key, b_key = min(key, len(a_places) - 1), min(key, len(b_places) - 1)
        a_at, b_at = min(key, a_weights.shape[1] - 1), min(key, b_weights.shape[1] - 1)
        stop = 0
        while stop < len(a_columns):
            start, i = stop, a_places[a_key, stop]
            while stop < len(a_columns) and a_places[a_key, stop] == i:
                if same and i >= 0:
                    square = read_sum(sums, counts, key, entry[a_columns[stop], a_columns[stop]])[0]
                    squares[group, i] += (
                        square * a_weights[0, a_at, stop] * a_weights[0, a_at, stop]
                    )
                stop += 1
            column, inner, inner_low = -1, 0.0, 0.0
            for q in range(len(b_columns) if i >= 0 else 0):
                j = b_places[b_key, q]
                if j < 0:
                    continue
                if b_columns[q] != column:
                    column, inner, inner_low = b_columns[q], 0.0, 0.0
                    for p in range(start, stop):
                        high, low = read_sum(sums, counts, key, entry[a_columns[p], column])
                        inner, inner_low = add_product(
                            inner,
                            inner_low,
                            high,
                            low,
                            a_weights[0, a_at, p],
                            a_weights[1, a_at, p],
                        )
                high, low = multiply(inner, inner_low, b_weights[0, b_at, q], b_weights[1, b_at, q])
                high, low = add(gram[group, i, 0, j], gram[group, i, 1, j], high, low)
                gram[group, i, 0, j], gram[group, i, 1, j] = high, low
                if not same:
                    gram[group, j, 0, i], gram[group, j, 1, i] = high, low


@kernel("f8[3] i4[2] i4[1] f8[3] f8[2] f8[2]!")
def add_combination(
    z: DDArray,
    places: Indices,
    columns: Indices,
    weights: DDArray,
    coefficients: DDVector,
    out: DDVector,
) -> None:
    """out[:, r] += Σ coefficients[:, places[r, w]]·weights[:, r, w]·z[:, columns[w], r].

    All are double-double. `places` and `weights` are as in `assemble`, with a key for each row.
    A column whose coefficient is zero is not read.
    """
    high, low = out[0], out[1]
    for w in range(len(columns)):
        values, tails = z[0, columns[w]], z[1, columns[w]]
        if len(places) == 1 and weights.shape[1] == 1 and places[0, w] >= 0:
            i = places[0, w]
            a, b = multiply(
                coefficients[0, i], coefficients[1, i], weights[0, 0, w], weights[1, 0, w]
            )
            for r in range(len(high) if a else 0):
                high[r], low[r] = add_product(high[r], low[r], a, b, values[r], tails[r])
            continue
        for r in range(len(high)):
            ahead = coefficients.ctypes.data + 8 * places[min(r + 24, len(places) - 1), w]
            prefetch(ahead)
            prefetch(ahead + coefficients.strides[0])
            i, at = places[min(r, len(places) - 1), w], min(r, weights.shape[1] - 1)
            if i >= 0 and coefficients[0, i]:
                a, b = multiply(
                    coefficients[0, i], coefficients[1, i], weights[0, at, w], weights[1, at, w]
                )
                high[r], low[r] = add_product(high[r], low[r], a, b, values[r], tails[r])
