"""Finding a batch's columns in one step, from the C structure that describes it."""

import numpy as np

from gramfit_kernels.arrays import Integers
from gramfit_kernels.columns import ADDRESS, FLOAT32, FLOAT64, STORAGE, WIDTHS
from gramfit_kernels.compiling import kernel
from gramfit_kernels.vectors import array_at

# The words of an ArrowArray, as the C data interface fixes them where pointers have 64 bits.
_NULL_COUNT, _OFFSET, _CHILD_COUNT, _BUFFERS, _CHILDREN = 1, 2, 4, 5, 6
_LARGEST = 1e100


@kernel("i8 i8[1] i8[2]!", brief=True)
def fill_addresses(batch: int, places: Integers, inputs: Integers) -> bool:
    """Point each input at the values of the batch's child at its place. False if any has a null."""
    parent = array_at(batch, _CHILDREN + 1, np.int64)
    children = array_at(parent[_CHILDREN], parent[_CHILD_COUNT], np.int64)
    for c in range(len(places)):
        child = array_at(children[places[c]], _CHILDREN + 1, np.int64)
        buffers = array_at(child[_BUFFERS], 2, np.int64)
        if buffers[0] and child[_NULL_COUNT]:  # A count of -1 is unknown.
            return False
        offset = parent[_OFFSET] + child[_OFFSET]
        inputs[c, ADDRESS] = buffers[1] + offset * WIDTHS[inputs[c, STORAGE]]
    return True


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
