"""Reading input columns where they lie: converting and screening them.

`inputs` has a row for each column, with the fields below. Columns come as addresses, so that one
compilation serves any number of them, of any types. `rows` lists the rows to use, in increasing
order; when it is empty, all are used.
"""

from typing import Any

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import add, multiply, normalise, two_product
from gramfit_kernels.vectors import array_at, in_order, prefetch

# Fields of `inputs`.
ADDRESS = 0
STORAGE = 1
TICKS = 2  # Stored units a second for a time, minus the seconds a unit for days, otherwise 1.
ROLE = 3
SLOT = 4  # The row of the packed block that the column fills.
STEP = 5  # If STRIDED, the words from one row to the next.
FIELDS = 6

STORAGES = tuple(map(np.dtype, ("f8", "f4", "i1", "i2", "i4", "u1", "i8", "u8")))
FLOAT64, FLOAT32, INT8, INT16, INT32, UINT8, INT64, UINT64 = range(len(STORAGES))
BY_USED_ROW = len(STORAGES)  # Float64 that a pass has computed, for the used rows only.
STRIDED = (
    BY_USED_ROW + 1
)  # Float64 with gaps, as in a column of a C-ordered matrix. Never screened.

# Roles. A linear column is centred only where that gains digits, a powered one always.
LINEAR, POWERED, UNCENTRED, PHASE, WEIGHT = range(5)

WIDTHS = (*(storage.itemsize for storage in STORAGES), 8, 8)
_AHEAD = 256
_MAGIC = 1.5 * 2.0**52
_MAGIC_BITS = int(np.float64(_MAGIC).view(np.int64))


@inlined
def _gather(source: Any, chosen: Indices, count: int, out: Any) -> None:
    """Also fetches the rows of a later block, unless few are chosen."""
    for first in range(0, count - 7, 8):
        in_order()
        eight = array_at(chosen.ctypes.data + 4 * first, 8, np.uint32)
        prefetch(source.ctypes.data + source.itemsize * (np.int64(eight[0]) + _AHEAD))
        for r in range(8):
            out[np.uint64(first + r)] = source[eight[r]]
    for r in range(count & -8, count):
        out[r] = source[np.uint32(chosen[r])]


@step
def _widen(source: Any, rows: Indices, start: int, count: int, out: Any) -> None:
    if len(rows):
        _gather(source, rows[start:], count, out)
    else:
        run = source[start:]
        for r in range(count):
            out[r] = run[r]


@step
def _widen_integers(
    source: Integers, signed: bool, rows: Indices, start: int, count: int, high: Floats, low: Floats
) -> bool:
    """As `_widen`, with what float64 cannot hold put in `low`; True if there was any."""
    words = array_at(low.ctypes.data, count, np.int64)
    if len(rows):
        _gather(source, rows[start:], count, words)
    else:
        words = source[start:]
    # A small integer added to the bits of this float adds to its value.
    bits, beyond = array_at(high.ctypes.data, count, np.int64), 0
    for r in range(count):
        beyond |= (words[r] + signed * 2**51) >> (51 + signed)
        bits[r] = words[r] + _MAGIC_BITS
    if not beyond:
        for r in range(count):
            high[r] -= _MAGIC
        return False
    # Halves convert exactly, and with vector instructions that every processor has.
    flip, bias = (0, 0.0) if signed else (1 << 31, 2.0**31)
    inexact = False
    for r in range(count):
        upper = (np.int32((words[r] >> 32) ^ flip) + bias) * 2.0**32
        lower = np.int32(words[r] ^ (1 << 31)) + 2.0**31
        high[r], low[r] = normalise(upper, lower)
        inexact |= low[r] != 0.0
    return inexact


@step
def convert(
    column: Integers,
    size: int,
    rows: Indices,
    start: int,
    count: int,
    epoch: float,
    high: Floats,
    low: Floats,
) -> bool:
    """high + low = `count` used rows from `start`. Returns False if `high` alone holds them.

    Times become seconds. Ticks are counted from `epoch`, in seconds, before they are divided, so
    that the division's rounding error scales with the time since then. Other columns ignore it.
    """
    address, storage, tailed = column[ADDRESS], column[STORAGE], False
    if storage in (FLOAT64, BY_USED_ROW):  # As words, which a processor stores twice as fast.
        listed = rows if storage == FLOAT64 else rows[:0]
        words = array_at(high.ctypes.data, count, np.int64)
        _widen(array_at(address, size, np.int64), listed, start, count, words)
    elif storage == STRIDED:
        matrix = array_at(address, (size, column[STEP]), np.float64)
        for r in range(count):
            high[r] = matrix[np.uint64(rows[start + r] if len(rows) else start + r), 0]
    elif storage == FLOAT32:
        _widen(array_at(address, size, np.float32), rows, start, count, high)
    elif storage == INT8:
        _widen(array_at(address, size, np.int8), rows, start, count, high)
    elif storage == INT16:
        _widen(array_at(address, size, np.int16), rows, start, count, high)
    elif storage == INT32:
        _widen(array_at(address, size, np.int32), rows, start, count, high)
    elif storage == UINT8:
        _widen(array_at(address, size, np.uint8), rows, start, count, high)
    else:
        source = array_at(address, size, np.int64)
        tailed = _widen_integers(source, storage == INT64, rows, start, count, high, low)
    ticks = float(column[TICKS])
    if ticks == 1.0:
        return tailed
    unit, unit_low, first, first_low = -ticks, 0.0, 0.0, 0.0
    if ticks > 0:
        unit = 1.0 / ticks
        one, one_low = two_product(unit, ticks)
        unit_low = ((1.0 - one) - one_low) * unit
        first, first_low = two_product(epoch, ticks)
    for r in range(count):
        since, since_low = add(high[r], low[r] if tailed else 0.0, -first, -first_low)
        seconds, tail = multiply(since, since_low, unit, unit_low)
        high[r], low[r] = normalise(seconds, tail)
    return True


@step
def _is_finite(values: Any, rows: Indices) -> bool:
    finite = True
    for r in range(0 if len(rows) else len(values)):
        finite &= abs(values[r]) < np.inf
    for i in range(len(rows)):
        finite &= abs(values[np.uint32(rows[i])]) < np.inf
    return finite


@step
def is_suspect(column: Integers, size: int, rows: Indices) -> bool:
    """Whether the column holds a NaN or an infinity in those rows."""
    address, storage = column[ADDRESS], column[STORAGE]
    if storage == FLOAT32:
        return not _is_finite(array_at(address, size, np.float32), rows)
    return bool(storage == FLOAT64 and not _is_finite(array_at(address, size, np.float64), rows))


@kernel("i8[2] i8 i8[1]!")
def find_suspects(inputs: Integers, size: int, suspects: Integers) -> int:
    """List the columns that hold a NaN or an infinity in any row; return how many."""
    found = 0
    for c in range(len(inputs)):
        if is_suspect(inputs[c], size, array_at(0, 0, np.int32)):
            suspects[found] = c
            found += 1
    return found
