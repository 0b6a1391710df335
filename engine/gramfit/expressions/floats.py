"""Every stored kind of number to the nearest float64."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base.buffers import apply, converted, validity, view_values
from gramfit.base.kinds import Kind, is_text, kind_of
from gramfit.base.times import SECONDS_A_DAY
from gramfit.errors import DataError

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EXACT_INTEGERS = 2**53  # float64 holds every integer up to this.
_EXACT_POWERS_OF_TEN = range(23)
_STORED = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, _STORED)}


def to_float64(array: pa.Array) -> NDArray[np.float64]:
    """The nearest float64s, with times as seconds and NaN for null. May be a read-only view."""
    if pa.types.is_dictionary(array.type) and not is_text(array.type.value_type):
        array = array.dictionary_decode()
    kind = kind_of(array.type)
    if kind is Kind.EMPTY:
        return np.full(len(array), np.nan)
    if kind in (Kind.LABEL, Kind.OTHER):
        raise DataError(f"Values of type {array.type} are not numbers. Convert them first.")
    if pa.types.is_decimal(array.type):
        values = _decimals(array)
    elif kind in (Kind.TIME, Kind.DURATION):
        values = to_seconds(*ticks_of(array))
    else:
        values = converted(stored_numbers(array), np.float64)
    valid = validity(array)
    return values if valid is None else np.where(valid, values, np.nan)


def stored_numbers(array: pa.Array) -> NDArray[Any]:
    """An integer, float or boolean array's values, in the NumPy type that matches."""
    return view_values(array, _DTYPES[array.type.id])


def ticks_of(array: pa.Array) -> tuple[NDArray[np.int64], int]:
    """A time or duration array as whole ticks, and how many ticks make a second."""
    ticks = view_values(array, f"i{array.type.byte_width}").astype(np.int64, copy=False)
    if pa.types.is_date32(array.type):
        return ticks * SECONDS_A_DAY, 1
    return ticks, PER_SECOND["ms" if pa.types.is_date64(array.type) else array.type.unit]


def to_seconds(ticks: NDArray[Any], per_second: int) -> NDArray[np.float64]:
    """ticks / per_second, rounded once."""
    if per_second == 1:
        return converted(ticks, np.float64)
    if ticks.dtype == object:
        return converted(ticks / per_second, np.float64)
    seconds: NDArray[np.float64] = apply(np.divide, ticks, per_second)
    if magnitude(ticks) <= EXACT_INTEGERS:
        return seconds
    whole = ticks // per_second
    split = whole + (ticks - whole * per_second) / per_second
    np.copyto(seconds, split, where=np.abs(seconds) * per_second >= EXACT_INTEGERS / 2)
    return seconds


def magnitude(integers: NDArray[Any]) -> int:
    """The largest absolute value."""
    if integers.size == 1:
        return abs(int(integers.item()))
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def decimal_numbers(array: pa.Array) -> NDArray[Any]:
    """Decimals as int64 if they are integers that fit, as databases export those; else float64."""
    integers = unscaled_decimals(array) if array.type.scale == 0 else None
    return to_float64(array) if integers is None else integers


def unscaled_decimals(array: pa.Array) -> NDArray[np.int64] | None:
    """A decimal array's digits as integers, or None if any needs more than 64 bits."""
    width = array.type.byte_width
    if width <= 8:
        return view_values(array, f"i{width}").astype(np.int64, copy=False)
    words = view_values(array, f"V{width}").view(np.int64).reshape(-1, width // 8)
    low = np.ascontiguousarray(words[:, 0])
    fits = words[:, 1:] == (low >> 63)[:, None]
    valid = validity(array)
    return low if np.all(fits if valid is None else fits[valid]) else None


def _decimals(array: pa.Array) -> NDArray[np.float64]:
    # Arrow's own cast to float64 is not correctly rounded. One exact division is, as is parsing.
    digits, scale = unscaled_decimals(array), array.type.scale
    if digits is not None and scale in _EXACT_POWERS_OF_TEN and magnitude(digits) <= EXACT_INTEGERS:
        return digits / float(10**scale)
    return view_values(array.cast(pa.string()).cast(pa.float64()), np.float64)
