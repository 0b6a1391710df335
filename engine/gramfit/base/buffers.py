"""Arrow arrays to NumPy and back through their buffers, and NumPy arrays in Arrow's memory.

`pa.array`, `pa.scalar` and `to_numpy` would import pandas, which takes longer than a small fit.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from gramfit.base import limits
from gramfit_kernels.arrays import BITS, aligned_zeros

_LEAST_POOLED_ROWS = 8192
_LEAST_MAPPED_ROWS = 1 << 18
_LONG_STEP_BYTES = 256 << 20
_BOOLEAN = pa.bool_().id


def empty(rows: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """As `np.empty`, for an array that each batch needs anew.

    Arrow's pool keeps freed memory for reuse. The C allocator returns it to the system, and the
    next batch then spends as long on page faults as on arithmetic.
    """
    if rows < _LEAST_POOLED_ROWS:
        return np.empty(rows, dtype)
    return np.frombuffer(pa.allocate_buffer(rows * np.dtype(dtype).itemsize), dtype)


def growable_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """As `np.zeros`, for a table with room to grow. It starts a cache line.

    A long one has pages of its own, which cost nothing until they are touched, and go back to the
    system with it. The C allocator would touch them all and keep them, which suits a short one.
    """
    shape = shape if isinstance(shape, tuple) else (shape,)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if shape[0] < _LEAST_MAPPED_ROWS or not size or not hasattr(mmap, "MAP_PRIVATE"):
        return np.ndarray(shape, dtype, aligned_zeros(-(-size // 8)))
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size:,} bytes for a table") from error
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and not always.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def capacity_for(size: int, each: int) -> int:
    """The rows to reserve with `growable_zeros`, at so many bytes each.

    A long table's untouched pages cost only address space, so it grows in big steps. The last step
    is early, because it copies the table.
    """
    if 4 * size >= _LEAST_MAPPED_ROWS and 8 * size * each <= _LONG_STEP_BYTES:
        return 8 * size
    most = limits.STATE_BYTES // each
    return 2 * size if 16 * size < most else most


def converted(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """The column itself if it has this type, or else a copy in an array from `empty`."""
    if values.dtype == dtype:
        return values
    copy = empty(len(values), dtype)
    copy[:] = values
    return copy


def apply(function: np.ufunc, *operands: Any, dtype: DTypeLike = np.float64) -> Any:
    """The function of some columns and single values, in an array from `empty` if it is long."""
    for operand in operands:
        if (rows := getattr(operand, "size", 1)) >= _LEAST_POOLED_ROWS:
            return function(*operands, out=empty(rows, dtype))
    return function(*operands)


def view_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A fixed-width array's values, read as `dtype`. Those under a null are arbitrary.

    The result is a read-only view, except that booleans are unpacked from their bits.
    """
    if len(array) == 0:
        return np.empty(0, dtype)
    data = array.buffers()[1]
    if array.type.id == _BOOLEAN:
        return _unpack(data, array.offset, len(array)).view(dtype)
    dtype = np.dtype(dtype)
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    values.setflags(write=False)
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
    packed = np.frombuffer(bitmap, np.uint8, -(-(skip + length) // 8), whole_bytes)
    words = BITS.take(converted(packed, np.intp), out=empty(len(packed), np.uint64), mode="clip")
    return words.view(np.bool_)[skip : skip + length]
