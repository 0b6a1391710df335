"""Columns that lie row by row in one block of memory, as in a C-ordered matrix.

A plain fit reads float64 ones where they lie. For other uses they are copied, and together, since
one at a time would fetch every cache line once a column.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gramfit.sources.piece import Strided
from gramfit.sources.to_arrow import is_numeric, number_type
from gramfit_kernels.transposing import copy_columns

_FEW_ROWS = 2_048  # So few stay in cache however they are copied.
_TILE_BYTES = 1 << 18


class Interleaved(NamedTuple):
    matrix: NDArray[Any]  # A view (rows, columns) of neighbouring columns.
    places: Sequence[int]  # Where each of them stands in the request.

    def gather(self, start: int, stop: int) -> Iterator[tuple[int, pa.Array]]:
        """Each column's place, and these rows of it as a contiguous array."""
        rows, dtype = stop - start, self.matrix.dtype
        # Padded, since columns a power of two apart would evict each other from the cache.
        pitch = (rows + 63) // 64 * 64 + 16
        size = len(self.places) * pitch
        buffer = pa.allocate_buffer(size * dtype.itemsize)
        _transpose(self.matrix[start:stop], np.frombuffer(buffer, dtype).reshape(-1, pitch))
        whole = pa.Array.from_buffers(number_type(dtype), size, [None, buffer])
        for index, place in enumerate(self.places):
            yield place, whole.slice(index * pitch, rows)


def _transpose(source: NDArray[Any], out: NDArray[Any]) -> None:
    (rows, columns), stride = source.shape, source.strides[0]
    if source.itemsize == 8 and source.flags.aligned and 4 <= columns <= stride // 8:
        copy_columns(source.ctypes.data, stride // 8, rows, out.view(np.float64))
        return
    tile = max(64, _TILE_BYTES // stride)
    for at in range(0, rows, tile):
        out[:, at : min(rows, at + tile)] = source[at : at + tile].T


def are_strided(columns: Sequence[Any]) -> bool:
    """Whether kernels can read them where they lie: they are numbers, and any with gaps float64."""
    return all(
        is_numeric(column)
        and len(column) > _FEW_ROWS
        and column.flags.aligned
        and (column.flags.c_contiguous or (column.dtype == np.float64 and column.strides[0] > 0))
        for column in columns
    )


class StridedColumns:
    def __init__(
        self, columns: Sequence[Any], schema: pa.Schema, copy: Callable[[int, int], pa.RecordBatch]
    ) -> None:
        self._schema, self._copy = schema, copy
        self._addresses = np.array([_address_of(column) for column in columns])
        self._strides = np.array([column.strides[0] for column in columns])
        self._steps = np.where(self._strides > 8, self._strides // 8, 0)

    def rows(self, start: int, stop: int) -> Strided:
        addresses, copy = self._addresses + start * self._strides, partial(self._copy, start, stop)
        return Strided(self._schema, stop - start, addresses, self._steps, copy)


def _address_of(column: NDArray[Any]) -> int:
    address: int = column.__array_interface__["data"][0]
    return address


def interleaved_groups(columns: Sequence[Any]) -> list[Interleaved]:
    """The runs of columns of one dtype in which each lies just after the last in memory."""
    alike = defaultdict(list)
    for place, column in enumerate(columns):
        if is_numeric(column) and len(column) > _FEW_ROWS and column.strides[0] > column.itemsize:
            alike[column.dtype, column.strides[0]].append((_address_of(column), place))
    groups = []
    for (dtype, stride), members in alike.items():
        runs = defaultdict(list)
        for rank, (address, place) in enumerate(sorted(members)):
            runs[address - rank * dtype.itemsize].append(place)
        for places in runs.values():
            first = columns[places[0]]
            matrix = as_strided(first, (len(first), len(places)), (stride, dtype.itemsize))
            groups.append(Interleaved(matrix, places))
    return groups
