"""An Arrow table or batch in memory, sliced without a copy."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from gramfit.sources.batching import (
    FEWEST_BATCH_ROWS,
    HeldPiece,
    batch_rows,
    numbered,
    piece_rows,
    resized,
)
from gramfit.sources.piece import Batch, Piece, Portion, Request
from gramfit.sources.projection import Projection, offered, projection


class TableSource:
    __slots__ = ("_data", "_origin")
    rereadable = True

    def __init__(self, data: pa.Table | pa.RecordBatch, origin: str = "the table") -> None:
        self._data = data
        self._origin = origin

    def schema(self, request: Request) -> pa.Schema:
        return offered(self._data.schema, request)

    def row_count(self) -> int:
        rows: int = self._data.num_rows
        return rows

    def pieces(self, request: Request) -> Iterator[Piece]:
        columns = projection(self._data.schema, request, self._origin)
        data = columns.selected(self._data)
        rows = data.num_rows
        if 0 < rows <= FEWEST_BATCH_ROWS and len(chunks := _chunks(data)) == 1:
            return iter((HeldPiece((Batch(columns.conformed(chunks[0]), self._origin, 0),)),))
        step = piece_rows(rows, len(request.columns))
        return (
            _Slice(data.slice(start, min(step, rows - start)), columns, self._origin, start)
            for start in range(0, rows, step)
        )


class _Slice(NamedTuple):
    data: pa.Table | pa.RecordBatch
    columns: Projection
    origin: str
    first_row: int
    portions: tuple[Portion, ...] = ()

    def batches(self) -> Iterator[Batch]:
        size = batch_rows(self.data.num_columns)
        batches = map(self.columns.conformed, _chunks(self.data))
        return numbered(resized(batches, size), self.origin, self.first_row)


def _chunks(data: pa.Table | pa.RecordBatch) -> list[pa.RecordBatch]:
    return [data] if isinstance(data, pa.RecordBatch) else data.to_batches()
