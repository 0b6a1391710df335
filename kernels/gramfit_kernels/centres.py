"""Choosing the centres that columns are summed about."""

import math
from typing import Any

import numpy as np

from gramfit_kernels.arrays import Flags, Floats, Indices, Integers
from gramfit_kernels.columns import LINEAR, POWERED, ROLE, SLOT, convert
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.vectors import binade, read_only

SAMPLE = 31
_FEW_ROWS = 4096


@inlined
def _rounded(middle: float, spread: float) -> Any:
    """A number near `middle` with few bits, so that subtracting it is mostly exact."""
    grid = binade(spread) / 8
    if not (grid > 0.0 and abs(middle) < grid * 2.0**53):
        return middle
    return np.rint(middle / grid) * grid + 0.0


@kernel("i8[2] i8 i4[1] b1 f8[1] f8[1]! f8[2]! i4[1]!", brief=True)
def choose(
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

    A median lies within one standard deviation of the mean, and no outlier moves it. `sample`
    (2, SAMPLE) and `sampled` (SAMPLE,) are scratch. True if any centre changed.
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
        convert(inputs[c], size, read_only(sampled), 0, count, 0.0, values, sample[1])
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
        tolerance = spread * (0.75 if role == POWERED else 8.0 if exact else 1.5)
        # A centre of 0 leaves no low words to sum, but on few rows a move would cost more.
        if (
            exact
            and role == LINEAR
            and abs(median) <= tolerance
            and (used > _FEW_ROWS or not old[slot])
        ):
            new[slot] = 0.0
        elif abs(median - old[slot]) > tolerance:
            new[slot] = _rounded(median, spread)
        changed |= new[slot] != old[slot]
    return changed


@kernel("f8[1] f8[1] f8[1] i4[2] i4[1] b1[1] f8[1]!", brief=True)
def choose_common(
    a: Floats,
    b: Floats,
    b_centres: Floats,
    entry: Indices,
    slots: Indices,
    powered: Flags,
    centres: Floats,
) -> None:
    """Move those of `centres`, which are a's, that lie too far from the mean of a and b together.

    `a` and `b` hold sums of z[i]·z[j] at entry[i, j].
    """
    weight = a[0] + b[0]
    for slot in slots:
        shift, first, second = b_centres[slot] - centres[slot], entry[slot, 0], entry[slot, slot]
        offset = (a[first] + b[first] + shift * b[0]) / weight
        squares = (a[second] + b[second] + shift * (2 * b[first] + shift * b[0])) / weight
        spread = math.sqrt(max(squares - offset * offset, 1e-14 * squares))
        if abs(offset) > spread * (0.5 if powered[slot] else 16.0):
            centres[slot] = _rounded(centres[slot] + offset, spread)
