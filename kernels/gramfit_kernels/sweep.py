"""One sweep over a batch: each block is packed, then summed while it is still in cache."""

import math

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.column_stats import BLOCK_NORMS
from gramfit_kernels.columns import ADDRESS, STORAGE, WIDTHS
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.keyed import SPARE, add_by_key
from gramfit_kernels.packing import (
    BLOCK,
    GROUP,
    pack,
    padded,
    subtract_guess,
    sum_of_squares,
    weigh,
)
from gramfit_kernels.tiles import add_exact, add_fast
from gramfit_kernels.vectors import array_at, binade

# Fields of a row of `tables`: three addresses and two sizes.
SUMS, KEYS, PAIRS, HEIGHT, WIDTH = range(5)
_LARGEST = 1e290


def list_length(slots: int) -> int:
    return max(4 * slots, BLOCK + SPARE)


@inlined
def _block_factor(seed: int) -> float:
    """A scattered number of 26 bits in [1, 2)."""
    bits = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return 1.0 + float(bits >> np.uint64(39) | np.uint64(1)) * 2.0**-25


@step
def _bound_norms(z: Floats, rows: int, count: int, offset: int, bounds: Floats) -> bool:
    """Put a power of two above each of some slots' norms; say if their squares are finite."""
    finite = True
    for slot in range(offset, offset + count):
        squares = sum_of_squares(z, slot, rows)
        bounds[slot] = 2.0 * binade(math.sqrt(squares))
        finite &= squares < _LARGEST
    return finite


@kernel(
    "i8[2] i8 i4[1] f8[1] f8[2] i8[2] i8[2] i8 f8[1] i8 i8 i4[2] i4[1] i4[1] i8[2]"
    " f8[2]! i8[2]! f8[1]! f8[2]! f8[2]! f8[2]!"
)
def sweep(
    inputs: Integers,
    size: int,
    rows: Indices,
    centres: Floats,
    frequencies: Floats,
    waves: Integers,
    products: Integers,
    weight: int,
    guess: Floats,
    response: int,
    seed: int,
    tiles: Indices,
    places: Indices,
    diagonal: Indices,
    tables: Integers,
    z: Floats,
    lists: Integers,
    sizes: Floats,
    tile_sums: Floats,
    record: Floats,
    gram: Floats,
) -> bool:
    """gram = Σ weight·z zᵀ over the used rows; says if it is all finite.

    The arguments up to `products` are `pack`'s, and `weight` is a slot or -1. A negative seed asks
    for the exact kernel, which also adds to the keyed `tables`. The fast one sums
    z[response] − guess·z in the response's place; `guess` has one entry a summed column.

    `places` says where in `tile_sums` each entry of `gram` (2, entries) lies, or is -1 to leave it
    zero, and `diagonal` where each column's sum of squares does, or a bound on it. `record` gains
    the extents and the spikes. `z`, `sizes`, `tile_sums` and `lists` (3, list_length) are scratch.
    """
    exact, count = seed < 0, len(guess)
    left = len(z) // 2 if weight >= 0 else 0
    stop = len(rows) if len(rows) else size
    tail_of, coming, terms, nonzero = lists[0], lists[1, : len(inputs)], lists[2], 0
    for slot in range(count):
        sizes[slot], terms[nonzero] = 0.0, slot
        nonzero += guess[slot] != 0.0
    flat = array_at(tile_sums.ctypes.data, tile_sums.size, np.float64)
    for i in range(len(flat)):
        flat[i] = 0.0

    for first in range(0, stop, BLOCK):
        used = min(BLOCK, stop - first)
        width, following = padded(used), min(first + BLOCK, stop - 1)
        factor = 0.0 if exact else _block_factor(seed + first)
        pack(
            inputs, size, rows, first, used, centres, frequencies, waves, products, factor,
            response if nonzero > GROUP else -1, z, tail_of, record,
        )  # fmt: skip
        following = rows[following] if len(rows) else following
        for c in range(len(inputs)):
            coming[c] = inputs[c, ADDRESS] + following * WIDTHS[inputs[c, STORAGE]]
        if not exact:
            subtract_guess(z, width, terms[:nonzero], guess, response)
        if left:
            weigh(z, width, count, weight, tail_of, exact)
        if not exact:
            add_fast(z, width, left, tiles, 1.0 / (factor * factor), coming, tile_sums)
            for slot in range(count):
                record[BLOCK_NORMS, slot] += (flat[diagonal[slot]] - sizes[slot]) ** 2
                sizes[slot] = flat[diagonal[slot]]
            continue
        for offset in range(0, left + 1, max(left, 1)):
            if not _bound_norms(z, width, count, offset, sizes):
                return False
        add_exact(z, width, left, tiles, tail_of, sizes, coming, tile_sums)
        for table in tables:
            sums = array_at(table[SUMS], (table[HEIGHT], 2 * table[WIDTH]), np.float64)
            keys = array_at(table[KEYS] + 4 * first, used, np.int32)
            pairs = array_at(table[PAIRS], (table[WIDTH], 2), np.int32)
            add_by_key(z, left, tail_of, pairs, keys, lists[2], sums)

    for slot in range(count):
        record[BLOCK_NORMS, slot] = math.sqrt(record[BLOCK_NORMS, slot])
    finite, words = True, tile_sums.shape[1] // 2
    for e in range(len(places)):
        at = places[e]
        gram[0, e], gram[1, e] = (flat[at], flat[at + words]) if at >= 0 else (0.0, 0.0)
        finite &= abs(gram[0, e]) < _LARGEST
    if weight < 0:
        gram[0, 0], gram[1, 0] = stop, 0.0
    return finite


@kernel("i8[2] i8 i4[1] i8 f8[1] f8[2] i8[2] i8[2] f8[2]! i8[1]! f8[2]! f8[3]!")
def expand(
    inputs: Integers,
    size: int,
    rows: Indices,
    start: int,
    centres: Floats,
    frequencies: Floats,
    waves: Integers,
    products: Integers,
    z: Floats,
    tail_of: Integers,
    record: Floats,
    out: Floats,
) -> None:
    """out (2, slots, n) = the first slots, in double-double, of n used rows from `start`."""
    for first in range(0, out.shape[2], BLOCK):
        used = min(BLOCK, out.shape[2] - first)
        pack(
            inputs, size, rows, start + first, used, centres, frequencies, waves, products, 0.0,
            -1, z, tail_of, record,
        )  # fmt: skip
        for slot in range(out.shape[1]):
            high, low, tail = out[0, slot, first:], out[1, slot, first:], tail_of[slot]
            for r in range(used):
                high[r], low[r] = z[slot, r], z[tail, r]
