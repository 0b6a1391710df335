"""A hash table that numbers 64-bit tokens in order of first sight, and other look-ups."""

import numpy as np

from gramfit_kernels.arrays import BITS, Flags, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.vectors import array_at, prefetch

_AHEAD = 16
_STRIP = 512
_FIRST_SLOTS = 4
_CACHED_SLOTS = 1 << 16

# A word of eight flags times these has in its top byte the flags as bits, and their sum.
_TO_BITS, _TO_SUM = np.uint64(0x0102040810204080), np.uint64(0x0101010101010101)
_TOP_BYTE = np.uint64(56)
# By those bits, the places of the true flags, two to a word.
_PLACES = np.argsort(1 - BITS.view(np.uint8).reshape(256, 8), kind="stable").astype(np.int32)
_PLACES = _PLACES[np.argsort(BITS * _TO_BITS >> _TOP_BYTE)].view(np.uint64)


@inlined
def _hash(token: int, bits: np.uint64) -> tuple[np.uint64, np.uint32]:
    """By Fibonacci hashing: the slot where linear probing starts, and a tag for its upper bits."""
    word = np.uint64(token)
    upper = ((word ^ (word >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return upper >> (np.uint64(32) - bits), np.uint32(upper << bits)


@step
def _guess_places(
    tokens: Integers, slots: Indices, bits: np.uint64, known: Integers, out: Indices
) -> None:
    """out = the place of the tag among each token's first slots, or else any place in `known`.

    No branch depends on the data, so the processor waits for many cache misses at once.
    """
    mask, last = np.uint64(len(slots) - 1), np.uint32(len(known) - 1)
    for i in range(len(tokens)):
        at, tag = _hash(tokens[i], bits)
        least = np.uint32(slots[at] ^ tag)
        for further in range(1, _FIRST_SLOTS):
            least = min(least, np.uint32(slots[(at + np.uint64(further)) & mask] ^ tag))
        out[i] = min(np.uint32(least - 1), last)
        prefetch(known.ctypes.data + 8 * out[i])


@kernel("i8[1] i4[1]! i8[1]! i8 b1 i4[1]!")
def number_tokens(
    tokens: Integers, slots: Indices, known: Integers, size: int, insert: bool, out: Indices
) -> tuple[int, int]:
    """out[i] = the place of tokens[i] in known[:size], appended if new and `insert`, or else -1.

    `slots` has a length that is a power of two greater than `known`'s. Each holds 0, or a place
    plus one under a tag. Stops early when `known` is full. Returns how many tokens it numbered,
    and the new size.
    """
    mask, bits = np.uint64(len(slots) - 1), np.uint64(0)
    while mask >> bits:
        bits += np.uint64(1)
    is_large, earlier_size = len(slots) > _CACHED_SLOTS, size
    for start in range(0, len(tokens), _STRIP):
        own, places = tokens[start : start + _STRIP], out[start : start + _STRIP]
        for token in own[: len(own) * is_large]:
            prefetch(slots.ctypes.data + 4 * np.int64(_hash(token, bits)[0]))
        guesses = is_large and 2 * (size - earlier_size) < _STRIP  # No use if most are new.
        if guesses:
            _guess_places(own, slots, bits, known, places)
        earlier_size = size
        for i in range(len(own)):
            token = own[i]
            if guesses and (places[i] < size) & (known[np.uint32(places[i])] == token):
                continue
            at, tag = _hash(token, bits)
            number = np.uint32(slots[at] ^ tag)
            while number != tag and (number > mask or known[np.uint32(number - 1)] != token):
                at = (at + np.uint64(1)) & mask
                number = np.uint32(slots[at] ^ tag)
            if number != tag:
                places[i] = number - 1
            elif not insert:
                places[i] = -1
            elif size == len(known):
                return start + i, size
            else:
                places[i], known[size], slots[at] = size, token, tag | (size + 1)
                size += 1
    return len(tokens), size


@kernel("i8[1] i8[1]!")
def collapse_runs(tokens: Integers, out: Integers) -> int:
    """Write one token for each run of equal ones to `out`, which is as long; return how many."""
    last = np.uint64(0)
    for i in range(len(tokens)):
        last += np.uint64(tokens[i] != tokens[max(i - 1, 0)])
        out[last] = tokens[i]
    return min(len(tokens), int(np.int64(last)) + 1)


@kernel("i8[1] i4[1] i4[1]!")
def expand_runs(tokens: Integers, numbers: Indices, out: Indices) -> None:
    """out[i] = the number of the run of equal tokens that tokens[i] is in."""
    run = np.uint64(0)
    for i in range(len(tokens)):
        run += np.uint64(tokens[i] != tokens[max(i - 1, 0)])
        out[i] = numbers[run]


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


def _look_up(indices: Indices | Integers, rows: Indices, table: Indices, out: Indices) -> bool:
    """out = table[indices[rows]], or table[indices] if `rows` is empty; True if none is below -1.

    An index outside the table takes its last entry.
    """
    last, lowest = np.uint64(len(table) - 1), np.int32(0)
    for i in range(len(out)):
        index = indices[np.uint32(rows[i])] if len(rows) else indices[i]
        out[i] = table[min(np.uint64(index), last)]
        lowest = min(lowest, out[i])
    return bool(lowest >= -1)


look_up = kernel("i4[1] i4[1] i4[1] i4[1]!")(_look_up)
look_up_wide = kernel("i8[1] i4[1] i4[1] i4[1]!")(_look_up)


@inlined
def count_flags(word: np.uint64) -> int:
    return int(np.int64(word * _TO_SUM >> _TOP_BYTE))


@step
def list_where(flags: Flags, wanted: bool, rows: Indices) -> int:
    """As `list_rows`, for the flags that equal `wanted`. `rows` need only have room for those."""
    words = array_at(flags.ctypes.data, len(flags) // 8, np.uint64)
    flip, count, done = np.uint64(0) if wanted else _TO_SUM, 0, 0
    while done < len(words) and count + 8 <= len(rows):
        word, first = (words[done] ^ flip) & _TO_SUM, np.uint64(done * (8 << 32 | 8))
        places = _PLACES[word * _TO_BITS >> _TOP_BYTE]
        out = array_at(rows.ctypes.data + 4 * count, 4, np.uint64)
        for i in range(4):
            out[i] = places[i] + first
        count, done = count + count_flags(word), done + 1
    for r in range(8 * done, len(flags)):
        if flags[r] == wanted:
            rows[count], count = r, count + 1
    return count


@kernel("b1[1] i4[1]!")
def list_rows(keep: Flags, rows: Indices) -> int:
    """Write the positions of the true flags to `rows`, which is as long; return how many."""
    return list_where(keep, True, rows)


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
