"""A hash table that numbers 64-bit tokens in order of first sight, and other look-ups."""

import numpy as np

from gramfit_kernels.arrays import Flags, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.vectors import array_at, prefetch

_AHEAD = 16
_STRIP = 512
_CACHED_SLOTS = 1 << 16


@inlined
def _home(token: int, shift: np.uint64) -> np.uint64:
    """Where linear probing starts, by Fibonacci hashing."""
    bits = np.uint64(token)
    return ((bits ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)) >> shift


@kernel("i8[1] i4[1]! i8[1]! i8 b1 i4[1]!")
def number_tokens(
    tokens: Integers, slots: Indices, known: Integers, size: int, insert: bool, out: Indices
) -> tuple[int, int]:
    """out[i] = the place of tokens[i] in known[:size], appended if new and `insert`, or else -1.

    `slots` holds places plus one, or 0; its length is a power of two greater than `known`'s. Stops
    early when `known` is full. Returns how many tokens it numbered, and the new size.
    """
    mask, shift = np.uint64(len(slots) - 1), np.uint64(64)
    while np.uint64(1) << (np.uint64(64) - shift) <= mask:
        shift -= np.uint64(1)
    prefetched = len(tokens) - 2 * _AHEAD if len(slots) > _CACHED_SLOTS else 0
    for i in range(len(tokens)):
        if i < prefetched:
            prefetch(slots.ctypes.data + 4 * np.int64(_home(tokens[i + 2 * _AHEAD], shift)))
            prefetch(known.ctypes.data + 8 * np.int64(slots[_home(tokens[i + _AHEAD], shift)] - 1))
        token = tokens[i]
        at = _home(token, shift)
        while slots[at] and known[np.uint32(slots[at] - 1)] != token:
            at = (at + np.uint64(1)) & mask
        if insert and not slots[at]:
            if size == len(known):
                return i, size
            known[size] = token
            size += 1
            slots[at] = size
        out[i] = slots[at] - 1
    return len(tokens), size


@step
def _all_on_grid(first: Indices, second: Indices, grid: Indices, out: Indices) -> bool:
    """Number the pairs if none is new, in loops simple enough for vector instructions."""
    height, width, inside = np.uint32(grid.shape[0]), np.uint32(grid.shape[1]), True
    for i in range(len(second)):
        out[i] = second[i]
        inside &= bool(np.uint32(second[i]) < width)
    for i in range(len(first)):
        out[i] += np.int32(first[i] * width)
        inside &= bool(np.uint32(first[i]) < height)
    cells, lowest = array_at(grid.ctypes.data, grid.size, np.int32), np.int32(0)
    for i in range(len(out) if inside else 0):
        out[i] = cells[np.uint32(out[i])] - 1
        lowest |= out[i]
    return bool(inside and lowest >= 0)


@kernel("i4[1] i4[1] i4[2]! i8[1]! i8 i4[1]!")
def number_on_grid(
    first: Indices, second: Indices, grid: Indices, known: Integers, size: int, out: Indices
) -> tuple[int, int]:
    """As `number_tokens`, for the tokens of pairs of codes that index a grid of slots directly.

    `first` is empty if it is all zeros. Also stops early at a pair that lies off the grid.
    """
    height, width = np.uint32(grid.shape[0]), np.uint32(grid.shape[1])
    prefetched = len(first) - _AHEAD if grid.size > _CACHED_SLOTS else 0
    for start in range(0, len(second), _STRIP):
        strip = slice(start, start + _STRIP)
        if not prefetched and _all_on_grid(first[strip], second[strip], grid, out[strip]):
            continue
        for i in range(start, min(start + _STRIP, len(second))):
            if i < prefetched:
                ahead = np.int64(first[i + _AHEAD]) * width + second[i + _AHEAD]
                prefetch(grid.ctypes.data + 4 * ahead)
            row, column = np.uint32(first[i] if len(first) else 0), np.uint32(second[i])
            if row >= height or column >= width:
                return i, size
            if not grid[row, column]:
                if size == len(known):
                    return i, size
                known[size] = (np.int64(row) << 32) | column
                size += 1
                grid[row, column] = size
            out[i] = grid[row, column] - 1
    return len(second), size


@kernel("i4[1] i4[1] i8[1]!")
def join_codes(first: Indices, second: Indices, tokens: Integers) -> None:
    """One token for each pair of codes."""
    for i in range(len(tokens)):
        tokens[i] = (np.int64(first[i]) << 32) | np.uint32(second[i])


@kernel("i4[1] i4[1] i4[1] i4[1]!")
def look_up(indices: Indices, rows: Indices, table: Indices, out: Indices) -> bool:
    """out = table[indices[rows]], or table[indices] if `rows` is empty; True if none is below -1.

    An index outside the table takes its last entry.
    """
    last, lowest = np.uint32(len(table) - 1), np.int32(0)
    for i in range(len(out)):
        index = indices[np.uint32(rows[i])] if len(rows) else indices[i]
        out[i] = table[min(np.uint32(index), last)]
        lowest = min(lowest, out[i])
    return bool(lowest >= -1)


@kernel("b1[1] i4[1]!")
def list_rows(keep: Flags, rows: Indices) -> int:
    """Write the positions of the true flags to `rows`, which is as long; return how many."""
    count = 0
    for r in range(len(keep)):
        rows[np.uint64(count)] = r
        count += keep[r]
    return count


@kernel("i8 i8 i8 i4[1] i8")
def gather(source: int, width: int, size: int, rows: Indices, target: int) -> None:
    """Copy the listed rows of `size` words, 4 or 8 bytes wide, from one address to another."""
    if width == 4:
        narrow, out = array_at(source, size, np.int32), array_at(target, len(rows), np.int32)
        for i in range(len(rows)):
            out[i] = narrow[np.uint32(rows[i])]
    else:
        wide, whole = array_at(source, size, np.int64), array_at(target, len(rows), np.int64)
        for i in range(len(rows)):
            whole[i] = wide[np.uint32(rows[i])]
