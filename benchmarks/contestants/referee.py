"""The surface's true coefficients, by a route that shares nothing with any contestant."""

from fractions import Fraction

import numpy as np
import pyarrow.parquet as pq

from benchmarks.bases import SURFACE_CENTRE
from benchmarks.contestants.by_hand import arrays
from datasets import UnavailableError


def surface(problem, path):
    """Centre exactly, sum each batch to 19 digits, then solve and uncentre in fractions."""
    if np.finfo(np.longdouble).nmant < 63:
        raise UnavailableError("long double is no wider than double here")
    cx, cy = SURFACE_CENTRE

    def run():
        system = np.full((5, 6), Fraction(0))
        for batch in pq.ParquetFile(path).iter_batches(columns=["x", "y", "v"]):
            x, y, v = (column.astype(np.longdouble) for column in arrays(batch).values())
            x, y = x - cx, y - cy
            z = [np.ones_like(x), x, y, x * x, y * y, v]
            for i, j in np.ndindex(system.shape):
                system[i, j] += Fraction(*(z[i] * z[j]).sum().as_integer_ratio())
        for i in range(5):  # Gauss-Jordan elimination.
            pivot_row = system[i] / system[i, i]
            system -= np.outer(system[:, i], pivot_row)
            system[i] = pivot_row
        a, b, c, d, e = system[:, -1]
        intercept = a - b * cx - c * cy + d * cx**2 + e * cy**2
        return {"coef": np.array([intercept, b - 2 * d * cx, c - 2 * e * cy, d, e], float)}

    return run
