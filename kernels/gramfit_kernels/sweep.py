"""One sweep over a batch: each block is packed, then summed while it is still in cache."""

import math
from typing import NamedTuple

import numpy as np

from gramfit_kernels.arrays import DDVector, Floats, Indices, Integers
from gramfit_kernels.column_stats import BLOCK_NORMS
from gramfit_kernels.combination import combine_rounded
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import two_sum
from gramfit_kernels.keyed import SPARE, add_by_key
from gramfit_kernels.likelihoods import add_linearised
from gramfit_kernels.packing import (
    BLOCK,
    GROUP,
    PACKING,
    SQUARES,
    Packing,
    dot,
    pack,
    padded,
    subtract_guess,
    weigh,
)
from gramfit_kernels.row_major import pack_matrix, part_to_fetch
from gramfit_kernels.tiles import add_exact, add_fast
from gramfit_kernels.vectors import array_at

# Fields of a row of `tables`: three addresses and two sizes.
SUMS, KEYS, PAIRS, HEIGHT, WIDTH = range(5)
_LARGEST = 1e290


class Guess(NamedTuple):
    """The fast kernel sums z[response] − coefficients·z in the response's place."""

    coefficients: Floats  # One for each summed column; zeros for the exact kernel.
    response: int
    seed: int  # Of the factors that scatter the rounding.
    block: int = BLOCK  # Its rows. With fewer, a lane's error shrinks, and so do the block norms.


class Tiling(NamedTuple):
    """The products to form, and where their sums lie in `Workspace.tile_sums`."""

    exact: bool  # Whether the tiles are the exact kernel's, or the fast one's.
    tiles: Indices  # (tiles, left columns + right columns)
    places: Indices  # Of each entry of the Gram matrix, or -1 to leave it zero.
    diagonal: Indices  # Of each column's sum of squares, or of a bound on it.
    start: int = 0  # If the tiles are only a run of them all, the number of the first.

    def run(self, start: int, stop: int) -> "Tiling":
        """Some of the tiles. A sweep of them leaves the entries of the others as they are."""
        return self._replace(tiles=self.tiles[start:stop], start=start)


class Workspace(NamedTuple):
    """The two results, and then scratch memory."""

    gram: DDVector  # (2, entries)
    stats: Floats  # Gains the ranges and the block norms.
    z: Floats  # (4·slots, STRIDE): the packed block.
    lists: Integers  # (3, list_length(slots))
    sizes: Floats  # (4·slots,)
    tile_sums: Floats  # (tiles, twice the entries of a tile)


class Linearisation(NamedTuple):
    """What makes the working weights and the working response of a step of Newton's method."""

    model: int  # As in `likelihoods`.
    y: int  # This and the next three are slots. Those of y and the offset have centres of 0.
    offset: int  # Or -1.
    prior: int  # Of the model's own weights, or -1.
    response: int
    coefficients: Floats  # Of the summed columns in the linear predictor.
    by_level: Integers  # Each row has the addresses of some constants, and of each row's code.
    scratch: Floats  # As for `likelihoods.linearise`,
    totals: Floats  # whose sums these gain.


def list_length(slots: int) -> int:
    return max(4 * slots, BLOCK + SPARE)


@inlined
def _block_factor(seed: int) -> float:
    """A scattered number of 26 bits in [1, 2)."""
    bits = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return 1.0 + float(bits >> np.uint64(39) | np.uint64(1)) * 2.0**-25


@step
def _find_norms(z: Floats, rows: int, count: int, offset: int, intact: bool, norms: Floats) -> bool:
    """Fill in the norms of some slots. True if their squares are finite.

    If `intact`, no row was padded or weighted, so packing has found those of the products.
    """
    finite = True
    for slot in range(offset, offset + count):
        squares = z[slot, SQUARES] if intact and z[slot, SQUARES] else dot(z, slot, slot, rows)
        norms[slot] = math.sqrt(squares)
        finite &= squares < _LARGEST
    return finite


@step
def _linearise(z: Floats, first: int, used: int, weight: int, how: Linearisation) -> None:
    """Put the working values in the slots of the weight and the response."""
    spare = len(z) // 2  # Two rows of the weighted plane, which is filled later.
    combine_rounded(z, padded(used), how.coefficients, spare)
    linear, eta, offset = z[spare], z[spare + 1, :used], z[max(how.offset, 0)]
    for constants_at, codes_at in how.by_level:
        constants = array_at(constants_at, 2**31, np.float64)
        codes = array_at(codes_at + 4 * first, used, np.int32)
        for r in range(used):
            linear[r] += constants[np.uint32(codes[r])]
    for r in range(used):
        eta[r] = linear[r] + (offset[r] if how.offset >= 0 else 0.0)
    y, prior = z[how.y, :used], z[max(how.prior, 0), : used if how.prior >= 0 else 0]
    add_linearised(how.model, y, eta, prior, how.scratch, z[weight], eta, how.totals)
    response = z[how.response]
    for r in range(used):
        response[r] = linear[r] + eta[r]


def _sweep(
    inputs: Integers,
    size: int,
    rows: Indices,
    centres: Floats,
    packing: Packing,
    guess: Guess,
    tiling: Tiling,
    tables: Integers,
    workspace: Workspace,
    linearisation: Linearisation | None,
) -> bool:
    """gram = Σ weight·z zᵀ over the used rows; True if it is all finite.

    The arguments up to `packing` are `pack`'s. It also adds to the keyed `tables`. The fast
    kernel subtracts the guess from the response, and randomises its rounding unless it is given a
    table or a `linearisation`.
    """
    coefficients, response, seed, block = guess
    exact, tiles, places, diagonal, start = tiling
    gram, stats, z, lists, sizes, tile_sums = workspace
    count, weight = len(coefficients), packing.weight
    left = len(z) // 2 if weight >= 0 else 0
    is_unscaled = len(tables) > 0 or linearisation is not None
    stop = len(rows) if len(rows) else size
    tail_of, next_block, terms, nonzero = lists[0], lists[1, : len(inputs)], lists[2], 0
    for slot in range(count):
        sizes[slot], terms[nonzero] = 0.0, slot
        nonzero += coefficients[slot] != 0.0
    flat = array_at(tile_sums.ctypes.data, tile_sums.size, np.float64)
    words, tile_sums = tile_sums.shape[1] // 2, tile_sums[start:]
    lowest, beyond = 2 * words * start, 2 * words * (start + len(tiles))
    for i in range(np.uint64(lowest), np.uint64(beyond)):
        flat[i] = 0.0

    for first in range(0, stop, block):
        used = min(block, stop - first)
        width, following = padded(used), min(first + BLOCK, stop - 1)
        factor = 0.0 if exact else 1.0 if is_unscaled else _block_factor(seed + first)
        low, high, with_tail = 0, len(inputs), response if nonzero > GROUP else -1
        if not (exact or len(rows)):
            low, high = pack_matrix(inputs, first, used, centres, factor, with_tail, z, stats)
        others = inputs[low:high]
        pack(
            others, size, rows, first, used, centres, packing, factor, with_tail, z, tail_of, stats
        )
        if linearisation is not None:
            _linearise(z, first, used, weight, linearisation)
            tail_of[linearisation.response] = len(z) // 4 - 1
        following = rows[following] if len(rows) else following
        for c in range(len(inputs)):
            next_block[c] = part_to_fetch(inputs[c], following)
        if not exact:
            subtract_guess(z, width, terms[:nonzero], coefficients, response)
        if left:
            weigh(z, width, count, weight, tail_of, exact)
        if not exact:
            add_fast(z, width, left, tiles, 1.0 / (factor * factor), next_block, tile_sums)
            for slot in range(count):
                stats[BLOCK_NORMS, slot] += (flat[diagonal[slot]] - sizes[slot]) ** 2
                sizes[slot] = flat[diagonal[slot]]
        else:
            for offset in range(0, left + 1, max(left, 1)):
                if not _find_norms(z, width, count, offset, used == width and not left, sizes):
                    return False
            add_exact(z, width, left, tiles, tail_of, sizes, next_block, tile_sums)
        for table in tables:
            sums = array_at(table[SUMS], (table[HEIGHT], 2 * table[WIDTH]), np.float64)
            keys = array_at(table[KEYS] + 4 * first, used, np.int32)
            pairs = array_at(table[PAIRS], (table[WIDTH], 2), np.int32)
            add_by_key(z, left, tail_of, pairs, keys, lists[2], exact, sums)

    for slot in range(count):
        stats[BLOCK_NORMS, slot] = math.sqrt(stats[BLOCK_NORMS, slot]) * (block / BLOCK)
    finite = True
    for e in range(len(places)):
        at = places[e]
        if at < 0:
            gram[0, e] = gram[1, e] = 0.0
        elif lowest <= at < beyond:
            gram[0, e], gram[1, e] = two_sum(flat[at], flat[at + words])
            finite &= abs(gram[0, e]) < _LARGEST
    if weight < 0:
        gram[0, 0], gram[1, 0] = stop, 0.0
    return finite


# Compiled apart, so that least squares does not wait for the likelihoods.
_ARGUMENTS = (
    f"i8[2] i8 i4[1] f8[1] {PACKING} Guess(f8[1],i8,i8,i8) Tiling(b1,i4[2],i4[1],i4[1],i8)"
    " i8[2] Workspace(f8[2],f8[2],f8[2],i8[2],f8[1],f8[2])"
)
sweep = kernel(f"{_ARGUMENTS} none")(_sweep)
linearising_sweep = kernel(f"{_ARGUMENTS} Linearisation(i8,i8,i8,i8,i8,f8[1],i8[2],f8[2],f8[1])")(
    _sweep
)
