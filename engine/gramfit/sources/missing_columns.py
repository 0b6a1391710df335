"""Sources in which a column that a file or a table lacks is null."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from gramfit.sources.arrays import ArraySource
from gramfit.sources.files import FileSource
from gramfit.sources.frames import PolarsFrame
from gramfit.sources.piece import Batch, Piece, Request, Source, absent_field
from gramfit.sources.streams import ChainSource, OneShotSource, StreamSource
from gramfit.sources.tables import TableSource


def allowing_missing_columns(source: Source) -> Source:
    if isinstance(source, ChainSource):
        return ChainSource([*map(allowing_missing_columns, source.members)])
    if isinstance(source, OneShotSource):
        return source.with_each(allowing_missing_columns)
    if isinstance(source, ArraySource | TableSource | PolarsFrame | StreamSource):
        return Padded(source)
    return replace(source, allows_missing=True) if isinstance(source, FileSource) else source


@dataclass(frozen=True, slots=True)
class Padded:
    """A source of one schema, with a column of nulls for each that is requested and absent."""

    source: Source

    @property
    def rereadable(self) -> bool:
        return self.source.rereadable

    def row_count(self) -> int | None:
        return self.source.row_count()

    def schema(self, request: Request) -> pa.Schema:
        schema = self.source.schema(request)
        for name in _absent(schema, request):
            schema = schema.append(absent_field(name))
        return schema

    def pieces(self, request: Request) -> Iterator[Piece]:
        absent = _absent(self.source.schema(request), request)
        pieces = self.source.pieces(request.without(absent))
        return (Piece(partial(_padded, piece, absent)) for piece in pieces)


def _absent(schema: pa.Schema, request: Request) -> dict[str, int]:
    """Each one's place in the request."""
    stored = set(schema.names)
    return {name: at for at, name in enumerate(request.columns) if name not in stored}


def _padded(piece: Piece, absent: dict[str, int]) -> Iterator[Batch]:
    for batch in piece.batches():
        data = batch.data
        for name, at in absent.items():
            data = data.add_column(at, absent_field(name), pa.nulls(len(data)))
        yield batch.with_data(data)
