"""Sums of sparse rows and of their outer products, with each product rounded to float64."""

from typing import Any

import numpy as np

from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import two_sum
from gramfit_kernels.vectors import prefetch

_AHEAD = 8


@inlined
def _add(total: Floats, i: Any, j: Any, value: float) -> None:
    total[i, 0, j], lost = two_sum(total[i, 0, j], value)
    total[i, 1, j] += lost


@kernel("f8[2] i4[2] f8[2] f8[3]!")
def add_half_products(dense: Floats, places: Indices, values: Floats, total: Floats) -> None:
    """total + totalᵀ gains Σ v·vᵀ, but for the products among v's dense entries.

    Row r's vector v starts with dense[:, r], and gains values[p, r] at places[p, r] unless that is
    -1. `total` is (size, 2, size): the sums, and what their additions lost.
    """
    for r in range(places.shape[1]):
        for p in range(len(places)):
            if places[p, r] < 0:
                continue
            i, value = np.uint32(places[p, r]), values[p, r]
            for q in range(len(dense)):
                _add(total, i, q, value * dense[q, r])
            for q in range(p):
                if places[q, r] >= 0:
                    _add(total, i, np.uint32(places[q, r]), value * values[q, r])
            _add(total, i, i, value * value / 2)


@kernel("i4[1] f8[2] i4[2] f8[2] f8[3]! i8[1]!")
def add_by_key(
    keys: Indices, dense: Floats, places: Indices, values: Floats, total: Floats, counts: Integers
) -> None:
    """total[keys[r]] gains row r's vector, which is as above, and counts[keys[r]] gains 1."""
    size = total.shape[2]
    for r in range(len(keys)):
        soon = min(r + _AHEAD, len(keys) - 1)
        for word in range(2):
            start = total.ctypes.data + 8 * size * (2 * keys[soon] + word)
            prefetch(start)
            for p in range(len(places)):
                prefetch(start + 8 * max(places[p, soon], 0))
        key = np.uint32(keys[r])
        counts[key] += 1
        for q in range(len(dense)):
            _add(total, key, q, dense[q, r])
        for p in range(len(places)):
            if places[p, r] >= 0:
                _add(total, key, np.uint32(places[p, r]), values[p, r])
