"""Bases over a domain: a place among the knots of a spline, and orthogonal polynomials."""

import numpy as np

from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.compiling import kernel
from gramfit_kernels.vectors import fma

_STRIP = 512


@kernel("f8[1] f8[1] f8[1] i4[1]! f8[1]!")
def locate(values: Floats, edges: Floats, scales: Floats, interval: Indices, local: Floats) -> None:
    """interval = the last edge at or below each value; local = (value − that edge)·its scale.

    `edges` is sorted. A value below the first edge, or NaN, falls in interval 0.
    """
    for start in range(0, len(values), _STRIP):
        strip, found = values[start : start + _STRIP], interval[start : start + _STRIP]
        for r in range(len(strip)):
            found[r] = 0
        # Bisecting a strip in step takes no branches, and no search waits for another.
        width = len(edges)
        while width > 1:
            half = width >> 1
            for r in range(len(strip)):
                found[r] += half * (edges[np.uint32(found[r] + half)] <= strip[r])
            width -= half
    for r in range(len(values)):
        at = np.uint32(interval[r])
        local[r] = (values[r] - edges[at]) * scales[at]


@kernel("f8[1] f8 f8 b1 f8[2]!")
def fill_series(values: Floats, low: float, high: float, legendre: bool, out: Floats) -> None:
    """out[p] = the Chebyshev or Legendre polynomial of degree p, over [low, high]."""
    first, x = out[0], out[1]
    for r in range(len(values)):
        first[r], x[r] = 1.0, ((values[r] - low) + (values[r] - high)) / (high - low)
    for p in range(2, len(out)):
        member, last, before = out[p], out[p - 1], out[p - 2]
        ratio = (p - 1) / p if legendre else 1.0
        for r in range(len(values)):
            member[r] = fma(ratio, fma(x[r], last[r], -before[r]), x[r] * last[r])
