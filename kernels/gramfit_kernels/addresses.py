"""Finding a batch's columns in one step, from the C structure that describes it."""

import numpy as np

from gramfit_kernels.arrays import BITS, Flags, Indices, Integers
from gramfit_kernels.columns import ADDRESS, FLOAT32, FLOAT64, STORAGE, WIDTHS, is_suspect
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.key_index import count_flags, list_where
from gramfit_kernels.vectors import array_at

# The words of an ArrowArray, as the C data interface fixes them where pointers have 64 bits.
_NULL_COUNT, _OFFSET, _CHILD_COUNT, _BUFFERS, _CHILDREN = 1, 2, 4, 5, 6
_LARGEST = 1e100
_FEW_ROWS = 8  # Up to one row in so many is quicker to visit than all are to scan.


@inlined
def _column(batch: int, place: int) -> tuple[int, int, int]:
    """A child's bitmap, or 0 if it has no nulls, then its values, and its first row in both."""
    parent = array_at(batch, _CHILDREN + 1, np.int64)
    children = array_at(parent[_CHILDREN], parent[_CHILD_COUNT], np.int64)
    child = array_at(children[place], _CHILDREN + 1, np.int64)
    buffers = array_at(child[_BUFFERS], 2, np.int64)
    bitmap = buffers[0] if child[_NULL_COUNT] else 0  # A count of -1 is unknown.
    return bitmap, buffers[1], parent[_OFFSET] + child[_OFFSET]


@kernel("i8 i8[1] i8[2]!", brief=True)
def fill_addresses(batch: int, places: Integers, inputs: Integers) -> bool:
    """Point each input at the values of the batch's child at its place. False if any has a null."""
    is_complete = True
    for c in range(len(places)):
        bitmap, values, offset = _column(batch, places[c])
        inputs[c, ADDRESS] = values + offset * WIDTHS[inputs[c, STORAGE]]
        is_complete &= bitmap == 0
    return is_complete


@kernel("i8 i8[1] i8[2] b1 b1[1]! i4[1]! i8[1]!")
def list_complete_rows(
    batch: int,
    places: Integers,
    inputs: Integers,
    screen: bool,
    keep: Flags,
    rows: Indices,
    nulls: Integers,
) -> int:
    """List the rows with no null in the inputs that `fill_addresses` found; return how many.

    Returns -1 if another row holds a NaN or an infinity, which no sweep would meet. It may do so
    for any row, and does if told to `screen`. `nulls` gets each input's number of nulls. `rows` is
    as long as the batch, and so is `keep`, which is scratch.
    """
    words = array_at(keep.ctypes.data, len(keep) // 8, np.uint64)
    for r in range(len(keep)):
        keep[r] = True
    for c in range(len(places)):
        bitmap, _, offset = _column(batch, places[c])
        present, shift = 0 if bitmap else len(keep), offset & 7
        bits = array_at(bitmap + (offset >> 3), (shift + len(keep) + 7) >> 3, np.uint8)
        for i in range(len(words) if bitmap else 0):
            pair = np.int64(bits[i]) | np.int64(bits[np.uint64(i + (shift > 0))]) << 8
            word = BITS[pair >> shift & 255]
            words[i] &= word
            present += count_flags(word)
        for r in range(8 * len(words), len(keep) if bitmap else 0):
            is_valid = bool(bits[(shift + r) >> 3] >> ((shift + r) & 7) & 1)
            keep[r] &= is_valid
            present += is_valid
        nulls[c] = len(keep) - present
    count = list_where(keep, True, rows)
    others = rows[count : 0 if screen or _FEW_ROWS * (len(rows) - count) > len(rows) else len(rows)]
    if len(others):  # Or else all the rows are searched.
        list_where(keep, False, others)
    for c in range(len(inputs)):
        if is_suspect(inputs[c], len(rows), others):
            return -1
    return count


@kernel("i8[2] i8 i8[2] i8", brief=True)
def append_rows(inputs: Integers, size: int, store: Integers, held: int) -> bool:
    """Copy each input to its column of the store, after `held` rows.

    Returns False if a value is NaN, or so large that its products could overflow.
    """
    in_range = True
    for c in range(len(inputs)):
        address, storage = inputs[c, ADDRESS], inputs[c, STORAGE]
        length = size * WIDTHS[storage]
        source = array_at(address, length, np.uint8)
        target = array_at(store[c, ADDRESS] + held * WIDTHS[storage], length, np.uint8)
        for i in range(length):
            target[i] = source[i]
        doubles, singles = array_at(address, size, np.float64), array_at(address, size, np.float32)
        for r in range(size if storage == FLOAT64 else 0):
            in_range &= abs(doubles[r]) < _LARGEST
        for r in range(size if storage == FLOAT32 else 0):
            in_range &= abs(singles[r]) < _LARGEST
    return in_range
