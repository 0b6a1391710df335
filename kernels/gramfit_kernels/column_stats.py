"""Statistics of each slot (a column of the packed block): its range, and bounds on its errors."""

import functools
import math

import numpy as np

from gramfit_kernels.arrays import DDArray, Floats, Indices
from gramfit_kernels.compiling import kernel

ROUNDING = 2.0**-47
"""The error of an exact sum of z[i]·z[j] is within ROUNDING·‖z[i]‖ · ROUNDING·‖z[j]‖."""

# The first row merges by minimum, the next four by maximum, and ABS_ERROR in quadrature.
LOWEST, HIGHEST = 0, 1  # Before centring.
# Each value is within STORED·|value| + COMPUTED of the truth.
STORED = 2  # The relative rounding of the type that the values came in, or of computing them.
COMPUTED = 3  # The absolute error of computing them, where that cancelled digits.
MAX_BLOCK_NORM = 4  # The largest of the fast batches' block norms.
ABS_ERROR = 5  # What moves and subtractions have added to ROUNDING·‖z‖.
# Σ rows·log2(a block's largest magnitude), and Σ rows, over the blocks that are not all zero.
LOG_MAX_SUM, LOG_MAX_ROWS = 6, 7
# A fast batch's rounding errors scale with each column's block norm √Σ g², where g is a block's sum
# of squares. These are Σ block norm·guess**p over the batches, for p = 0, 1, 2.
BLOCK_NORMS, BLOCK_NORM_GUESSES, BLOCK_NORM_SQUARES = 8, 9, 10
ROWS = 11


@functools.lru_cache(maxsize=64)
def blank(slots: int) -> Floats:
    """The statistics of no rows, not to be written to."""
    stats = np.zeros((ROWS, slots))
    stats[LOWEST], stats[HIGHEST] = np.inf, -np.inf
    stats.flags.writeable = False
    return stats


@kernel("f8[2] f8[2]!", brief=True)
def merge(part: Floats, total: Floats) -> None:
    for slot in range(part.shape[1]):
        total[LOWEST, slot] = min(total[LOWEST, slot], part[LOWEST, slot])
        for row in range(HIGHEST, ABS_ERROR):
            total[row, slot] = max(total[row, slot], part[row, slot])
        total[ABS_ERROR, slot] = math.sqrt(total[ABS_ERROR, slot] ** 2 + part[ABS_ERROR, slot] ** 2)
        for row in range(ABS_ERROR + 1, ROWS):
            total[row, slot] += part[row, slot]


@kernel("f8[2] f8[1] i4[1] i4[1] i4[1] f8[2] f8[2]!", brief=True)
def add_move_error(
    stats: Floats,
    gram: Floats,
    diagonal: Indices,
    rows: Indices,
    columns: Indices,
    values: DDArray,
    moved: Floats,
) -> None:
    """Add to `moved`, a copy of `stats`, the rounding error of a unit triangular map."""
    for p in range(len(rows)):
        if columns[p] != rows[p]:
            rounding = ROUNDING * math.sqrt(abs(gram[diagonal[columns[p]]]))
            moved[ABS_ERROR, rows[p]] += abs(values[0, p]) * (
                stats[ABS_ERROR, columns[p]] + rounding
            )
