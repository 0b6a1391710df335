"""Arrow arrays to NumPy and back through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` would import pandas, which takes longer than a small fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray


def view_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A fixed-width array's values, read as `dtype`. Those under a null are arbitrary.

    The result is a read-only view, except that booleans are unpacked from their bits.
    """
    if len(array) == 0:
        return np.empty(0, dtype)
    data = array.buffers()[1]
    if pa.types.is_boolean(array.type):
        return _unpack(data, array.offset, len(array)).view(dtype)
    dtype = np.dtype(dtype)
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    values.flags.writeable = False
    return values


def validity(array: pa.Array) -> NDArray[np.bool_] | None:
    """Which rows are not null, or None if none is."""
    if array.null_count == 0:
        return None
    if array.null_count == len(array):
        return np.zeros(len(array), np.bool_)
    return _unpack(array.buffers()[0], array.offset, len(array))


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """One-dimensional numbers or booleans as an Arrow array, null where `valid` is false."""
    data = _pack(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    bitmap = None if valid is None else _pack(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, data])


def from_strings(strings: Sequence[str]) -> pa.Array:
    """Python strings as an Arrow `large_string` array."""
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def _pack(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpack(bitmap: pa.Buffer, offset: int, length: int) -> NDArray[np.bool_]:
    whole_bytes, skip = divmod(offset, 8)
    packed = np.frombuffer(bitmap, np.uint8, offset=whole_bytes)
    return np.unpackbits(packed, count=skip + length, bitorder="little")[skip:].view(np.bool_)
