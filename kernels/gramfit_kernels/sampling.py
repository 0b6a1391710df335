"""Systematic sampling within strata."""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.compiling import kernel


@kernel("i4[1] f8[1] f8[1]! i4[1]!")
def take_systematically(strata: Indices, rates: Floats, due: Floats, taken: Indices) -> int:
    """List the share rates[s] ≤ 1 of the rows of each stratum s, evenly spread; return how many.

    A row is taken when its stratum's rates add up to due[s], then to due[s] + 1, and so on. The
    caller guarantees that the strata are in range, and that `taken` has room for every row.
    """
    count = 0
    for r in range(len(strata)):
        stratum = np.uint32(strata[r])
        left = due[stratum] - rates[stratum]
        if left <= 0:
            left, taken[count] = left + 1, r
            count += 1
        due[stratum] = left
    return count
