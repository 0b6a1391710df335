"""Reading input columns where they lie: converting, screening, and choosing centres.

`inputs` has a row for each column, with the fields below. Columns come as addresses, so that one
compilation serves any number of them, of any types. `rows` lists the rows to use, in increasing
order; when it is empty, all are used.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from gramfit_kernels.arrays import Flags, Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.double_double import multiply, normalise, two_product
from gramfit_kernels.vectors import binade, pointer

# Fields of `inputs`.
ADDRESS = 0
STORAGE = 1
TICKS = 2  # Stored units a second for a time, minus the seconds a unit for days, otherwise 1.
ROLE = 3
SLOT = 4  # The row of the packed block that the column fills.
FIELDS = 5

STORAGES = tuple(map(np.dtype, ("f8", "f4", "i1", "i2", "i4", "u1", "i8", "u8")))
FLOAT64, FLOAT32, INT8, INT16, INT32, UINT8, INT64, UINT64 = range(len(STORAGES))

# Roles. A linear column is centred only where that gains digits, a powered one always.
LINEAR, POWERED, UNCENTRED, PHASE, WEIGHT = range(5)

SAMPLE = 31


@step
def _widen(source: Any, rows: Indices, start: int, count: int, out: Floats) -> None:
    if len(rows):
        chosen = rows[start:]
        for r in range(count):
            out[r] = source[np.uint32(chosen[r])]
    else:
        run = source[start:]
        for r in range(count):
            out[r] = run[r]


@step
def _widen_integers(
    source: Integers, signed: bool, rows: Indices, start: int, count: int, high: Floats, low: Floats
) -> bool:
    """As `_widen`, with what float64 cannot hold put in `low`; says whether there was any."""
    words = carray(pointer(low.ctypes.data), count, np.int64)
    _widen(source, rows, start, count, words)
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
    column: Integers, size: int, rows: Indices, start: int, count: int, high: Floats, low: Floats
) -> bool:
    """high + low = `count` used rows from `start`, times in seconds. Says whether `low` counts."""
    address, storage, tailed = pointer(column[ADDRESS]), column[STORAGE], False
    if storage == FLOAT64:
        _widen(carray(address, size, np.float64), rows, start, count, high)
    elif storage == FLOAT32:
        _widen(carray(address, size, np.float32), rows, start, count, high)
    elif storage == INT8:
        _widen(carray(address, size, np.int8), rows, start, count, high)
    elif storage == INT16:
        _widen(carray(address, size, np.int16), rows, start, count, high)
    elif storage == INT32:
        _widen(carray(address, size, np.int32), rows, start, count, high)
    elif storage == UINT8:
        _widen(carray(address, size, np.uint8), rows, start, count, high)
    else:
        source = carray(address, size, np.int64)
        tailed = _widen_integers(source, storage == INT64, rows, start, count, high, low)
    ticks = float(column[TICKS])
    if ticks == 1.0:
        return tailed
    unit, unit_low = -ticks, 0.0
    if ticks > 0:
        unit = 1.0 / ticks
        one, one_low = two_product(unit, ticks)
        unit_low = ((1.0 - one) - one_low) * unit
    for r in range(count):
        seconds, tail = multiply(high[r], low[r] if tailed else 0.0, unit, unit_low)
        high[r], low[r] = normalise(seconds, tail)
    return True


@step
def _is_finite(values: Any) -> bool:
    finite = True
    for r in range(len(values)):
        finite &= abs(values[r]) < np.inf
    return finite


@kernel("i8[2] i8 i8[1]!")
def find_suspects(inputs: Integers, size: int, suspects: Integers) -> int:
    """List the columns that hold a NaN or an infinity in any row; return how many."""
    found = 0
    for c in range(len(inputs)):
        address, storage = pointer(inputs[c, ADDRESS]), inputs[c, STORAGE]
        if (storage == FLOAT64 and not _is_finite(carray(address, size, np.float64))) or (
            storage == FLOAT32 and not _is_finite(carray(address, size, np.float32))
        ):
            suspects[found] = c
            found += 1
    return found


@kernel("b1[1] i4[1]!")
def list_rows(keep: Flags, rows: Indices) -> int:
    """Write the positions of the true flags to `rows`, which is as long; return how many."""
    count = 0
    for r in range(len(keep)):
        rows[np.uint64(count)] = r
        count += keep[r]
    return count


@inlined
def round_centre(middle: float, spread: float) -> Any:
    """A number near `middle` with few bits, so that subtracting it is mostly exact."""
    grid = binade(spread) / 8
    if not (grid > 0.0 and abs(middle) < grid * 2.0**53):
        return middle
    return np.rint(middle / grid) * grid + 0.0


@kernel("i8[2] i8 i4[1] b1 f8[1] f8[1]! f8[2]! i4[1]!")
def choose_centres(
    inputs: Integers,
    size: int,
    rows: Indices,
    exact: bool,
    old: Floats,
    new: Floats,
    sample: Floats,
    sampled: Indices,
) -> bool:
    """new = a centre for each slot: `old` where that is still near the median of a sample.

    A median lies within one standard deviation of the mean, and no wild row moves it. `sample`
    (2, SAMPLE) and `sampled` (SAMPLE,) are scratch. Says whether any centre changed.
    """
    used = len(rows) if len(rows) else size
    count = min(used, SAMPLE)
    for i in range(count):
        # One row from each stretch, at an irregular place so that no cycle is missed.
        first, width = i * used // count, (i + 1) * used // count - i * used // count
        position = first + i * 2654435761 % width
        sampled[i] = rows[position] if len(rows) else position
    values, changed = sample[0], False
    for slot in range(len(old)):
        new[slot] = old[slot]
    for c in range(len(inputs)):
        role, slot = inputs[c, ROLE], inputs[c, SLOT]
        if role > POWERED:
            continue
        convert(inputs[c], size, sampled[:count], 0, count, values, sample[1])
        ordered = sample[1]
        for i in range(count):  # Sorting by rank takes no branches.
            rank, value = 0, values[i]
            for j in range(count):
                rank += (values[j] < value) | ((values[j] == value) & (j < i))
            ordered[rank] = value
        median = ordered[count // 2]
        spread = ordered[3 * count // 4] - ordered[count // 4]
        if not math.isfinite(spread + median):
            continue
        reach = spread * (0.75 if role == POWERED else 8.0 if exact else 1.5)
        if exact and role == LINEAR and abs(median) <= reach:
            new[slot] = 0.0
        elif abs(median - old[slot]) > reach:
            new[slot] = round_centre(median, spread)
        changed |= new[slot] != old[slot]
    return changed
