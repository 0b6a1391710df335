"""One column of NumPy or Python values as an Arrow array."""

import sys
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.sources.arrow_types import decoded, decoded_type, one_array, with_order

# The type of a column that Arrow cannot hold. Only a model that uses the column fails for it.
UNUSABLE = pa.opaque(pa.null(), "values of mixed or unknown types", "Python")
CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError)
_SAMPLE = 1_024
_TIME_UNITS = ("s", "ms", "us", "ns")


def is_plain(column: Any) -> bool:
    """Whether Arrow can use the column's memory as it lies."""
    return isinstance(column, pa.Array) or (
        is_numeric(column) and column.flags.c_contiguous and column.flags.aligned
    )


def is_numeric(column: Any) -> bool:
    """Whether the column is a NumPy array of numbers that Arrow stores alike, with no mask."""
    is_array = type(column) is np.ndarray or (
        isinstance(column, np.ndarray) and not is_masked(column)
    )
    return is_array and number_type(column.dtype) is not None


def is_masked(column: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(column, np.ma.MaskedArray)


@cache
def number_type(dtype: np.dtype[Any]) -> pa.DataType | None:
    native = dtype.kind in "fiu" and dtype.isnative and dtype.itemsize <= 8
    return pa.from_numpy_dtype(dtype) if native else None


def plain_column(values: Any) -> pa.Array:
    """A plain column in place: by its buffer, since `pa.array` imports pandas."""
    if isinstance(values, pa.Array):
        return values
    buffers = [None, pa.py_buffer(values)]
    return pa.Array.from_buffers(number_type(values.dtype), len(values), buffers)


def arrow_column(values: Any) -> pa.Array:
    if is_numeric(values):
        return plain_column(values if is_plain(values) else values.copy())
    if isinstance(values, np.ndarray):
        values = _in_arrow_dtype(values)
    elif hasattr(values, "isna") and values.dtype.name.startswith("Sparse"):
        values = np.asarray(values)
    column = values if isinstance(values, pa.Array | pa.ChunkedArray) else _inferred(values)
    if isinstance(column, pa.ChunkedArray):
        column = one_array(column)
    column = decoded(column, pa.field("", column.type))
    is_categorical = hasattr(values, "isna") and values.dtype.name == "category"
    return with_order(column, True) if is_categorical else column


def _inferred(values: Any) -> pa.Array | pa.ChunkedArray:
    """Arrow types dates by the first of them, so it would cut later times to days, or fail."""
    with suppress(*CONVERSION_ERRORS):
        column = pa.array(values, from_pandas=True)
        if not pa.types.is_date(column.type) or hasattr(values, "__arrow_array__"):
            return column
    if any(isinstance(value, datetime) and value == value for value in values):
        values = [datetime.combine(v, time()) if type(v) is date else v for v in values]
    return pa.array(values, from_pandas=True)


def polars_column(series: Any) -> pa.ChunkedArray:
    import polars  # Loaded already: the series is its own.

    if str(series.dtype) in ("Int128", "UInt128"):  # Arrow has no such integers.
        series = series.cast(polars.Decimal(38, 0))
    with suppress(pa.ArrowInvalid):
        if series.dtype != polars.Object:  # Objects would come as their addresses.
            try:
                return pa.chunked_array(series)
            except OSError:  # Polars 1.31 cannot stream times, decimals or categories.
                newest = polars.CompatLevel.newest()
                chunks = [chunk.to_arrow(compat_level=newest) for chunk in series.get_chunks()]
                is_enum = series.dtype == polars.Enum
                return pa.chunked_array([with_order(c, True) if is_enum else c for c in chunks])
    return pa.chunked_array([UNUSABLE.wrap_array(pa.nulls(len(series)))])


def _in_arrow_dtype(values: Any) -> Any:
    """The array in the nearest dtype that Arrow converts."""
    dtype = values.dtype
    if dtype.kind in "mM" and (unit := np.datetime_data(dtype)[0]) not in _TIME_UNITS:
        return values.astype(f"{dtype.kind}8[{'ns' if unit in ('ps', 'fs', 'as') else 's'}]")
    if dtype.kind == "f" and dtype.itemsize > 8:
        return values.astype(np.float64)
    if dtype.kind == "T":
        return values.astype(object)
    return values if dtype.isnative else values.astype(dtype.newbyteorder("="))


def arrow_type(column: Any) -> pa.DataType:
    """The type of the first values that have one."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return decoded_type(pa.field("", column.type))
    if is_numeric(column):
        return number_type(column.dtype)
    for start in range(0, max(1, len(column)), _SAMPLE):
        found = arrow_column(column[start : start + _SAMPLE]).type
        if not pa.types.is_null(found):
            return found
    return pa.null()


def blank_rows(rows: int) -> pa.RecordBatch:
    """So many rows of no columns."""
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
