"""An Arrow table or batch in memory, sliced without a copy."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from gramfit.sources.batching import FEWEST_BATCH_ROWS, batch_rows, numbered, piece_rows, resized
from gramfit.sources.piece import Batch, Piece, Request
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
            return iter([Piece([Batch(columns.conformed(chunks[0]), self._origin, 0)].__iter__)])
        step = piece_rows(rows, len(request.columns), request.most_pieces)
        read = partial(self._batches, data, columns, step)
        return (Piece(partial(read, start)) for start in range(0, rows, step))

    def _batches(
        self, data: pa.Table | pa.RecordBatch, columns: Projection, rows: int, start: int
    ) -> Iterator[Batch]:
        batches = map(columns.conformed, _chunks(data.slice(start, min(rows, len(data) - start))))
        return numbered(resized(batches, batch_rows(data.num_columns)), self._origin, start)


def _chunks(data: pa.Table | pa.RecordBatch) -> list[pa.RecordBatch]:
    return [data] if isinstance(data, pa.RecordBatch) else data.to_batches()
