"""Chebyshev and Legendre polynomials, and the local variables of splines."""

import math

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.kinds import Kind, kind_of
from gramfit.design.variables import Local
from gramfit.expressions.floats import stored_numbers, ticks_of, to_float64
from gramfit.expressions.storage import widened
from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.intervals import fill_series, locate


def _from_origin(array: pa.Array, near: float) -> tuple[Floats, float]:
    """The values less an origin, and that origin. Integers and times subtract as integers."""
    if pa.types.is_decimal(array.type):
        array = widened(array)[0]
    if kind_of(array.type) in (Kind.TIME, Kind.DURATION):
        ticks, per_second = ticks_of(array)
    elif array.type in (pa.int64(), pa.uint64()):
        ticks, per_second = stored_numbers(array), 1
    else:
        return to_float64(array), 0.0
    origin = math.floor(near)
    base, bounds = origin * per_second, np.iinfo(ticks.dtype)
    if abs(base) <= 2**20 or not bounds.min <= base <= bounds.max:
        return to_float64(array), 0.0
    # Halves cannot overflow, and are exact for a difference that float64 can hold.
    halves = ((ticks >> 1).view(np.int64) - (base >> 1)).astype(np.float64)
    return (2 * halves + ((ticks & 1).view(np.int64) - (base & 1))) / per_second, float(origin)


def series(array: pa.Array, family: str, domain: tuple[float, float], degree: int) -> Floats:
    """(degree + 1, rows): the family's polynomials from degree 0, over the domain."""
    values, origin = _from_origin(array, domain[0])
    members = buffers.empty((degree + 1) * len(values)).reshape(degree + 1, len(values))
    fill_series(values, domain[0] - origin, domain[1] - origin, family == "legendre", members)
    return members


def intervals(array: pa.Array, local: Local) -> tuple[Indices, Floats]:
    """Each value's interval, and its local variable there."""
    values, origin = _from_origin(array, local.edges[0])
    if local.period:
        with np.errstate(invalid="ignore"):  # An infinite value is refused later.
            values = values % local.period
    interval, variable = buffers.empty(len(values), np.int32), buffers.empty(len(values))
    locate(values, np.array(local.edges) - origin, np.array(local.scales), interval, variable)
    return interval, variable
