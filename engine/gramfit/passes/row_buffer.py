"""Small batches, copied as they come and summed together, which costs a fraction as much."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gramfit.passes.accumulation import Accumulation, KernelPolicy
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader, point_at
from gramfit.sources import Batch
from gramfit.sums.sums import Sums
from gramfit_kernels.addresses import append_rows
from gramfit_kernels.arrays import Floats
from gramfit_kernels.columns import ADDRESS

_SMALL_ROWS = 1024
_CAPACITY = 4096
_MOST_COLUMNS = 256
_ARROW = pa.RecordBatch, pa.Table


def small_batch(source: object) -> pa.RecordBatch | None:
    """The source, if it is one Arrow batch with a few rows, or a table of one."""
    if not (isinstance(source, _ARROW) and 0 < source.num_rows <= _SMALL_ROWS):
        return None
    batches = source.to_batches() if isinstance(source, pa.Table) else [source]
    return batches[0] if len(batches) == 1 else None


class RowBuffer:
    """Holds rows of one schema that are sure to sum: none is missing, infinite or huge."""

    def __init__(self, reader: Reader, schema: pa.Schema, like: Block) -> None:
        self._reader, self._schema, self._stats = reader, schema, like.stats
        names = [reader.request.columns[place] for place in reader.stored]
        self._places = np.array([schema.get_field_index(name) for name in names], np.int64)
        self._values = np.empty((len(names), _CAPACITY), np.int64)
        self._coming, self._store = like.inputs.copy(), like.inputs.copy()
        self._store[:, ADDRESS] = self._values.ctypes.data + np.arange(len(names)) * 8 * _CAPACITY
        self.rows = 0

    @staticmethod
    def for_batches_like(data: pa.RecordBatch, reader: Reader) -> RowBuffer | None:
        """None unless the model is a plain sum of columns that the kernels can read as they are."""
        design, columns = reader.design, reader.request.columns
        if not reader.is_plain or design.where or len(design.layout.products):
            return None
        if len(columns) > _MOST_COLUMNS or -1 in map(data.schema.get_field_index, columns):
            return None
        block = reader.read(Batch(data.select(columns), "the table", 0), screen=False)
        return None if block.screened else RowBuffer(reader, data.schema, block)

    def suits(self, data: pa.RecordBatch) -> bool:
        return bool(self._schema.equals(data.schema))

    def has_room(self) -> bool:
        return self.rows + _SMALL_ROWS <= _CAPACITY

    def take(self, data: pa.RecordBatch) -> bool:
        """Copy a small batch that suits, given room; False if its rows need screening."""
        size, exported = data.num_rows, point_at(data, self._places, self._coming)
        if exported is None or not append_rows(self._coming, size, self._store, self.rows):
            return False
        self.rows += size
        return True

    def sums(self, centres: Floats | None) -> Sums:
        """Of the rows held, about these centres if they suit."""
        accumulation = Accumulation(self._reader, KernelPolicy.EXACT, centres=centres)
        accumulation.add(
            Block(self.rows, self._store, [], self._stats, count=self.rows, screened=True)
        )
        return accumulation.finish()
