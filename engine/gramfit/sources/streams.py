"""Sources that give their rows in order: queries, Arrow streams, iterators and lists of sources."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import tee

import pyarrow as pa

from gramfit.errors import GramfitError, SourceError
from gramfit.sources.batching import (
    batch_rows,
    bounded_runs,
    numbered,
    resized,
    resolved,
    with_later_columns,
)
from gramfit.sources.piece import Piece, Request, Source
from gramfit.sources.projection import Projection, offered, projection

# Gives the columns that a projection selects, as they are stored.
Read = Callable[[Projection], Iterable[pa.RecordBatch]]


def stream_pieces(
    batches: Iterable[pa.RecordBatch], columns: Sequence[str], origin: str
) -> Iterator[Piece]:
    sized = resized(batches, batch_rows(len(columns)))
    yield from map(Piece.holding, bounded_runs(numbered(sized, origin)))


def _already_read(origin: str) -> SourceError:
    return SourceError(
        f"The rows of {origin} come only once, and have been read. "
        "Pass a new one, or the files or table behind it."
    )


class StreamSource:
    """Batches that another library makes on demand."""

    def __init__(self, schema: pa.Schema, read: Read, origin: str, *, rereadable: bool) -> None:
        self.rereadable = rereadable
        self._schema = schema
        self._read = read
        self._origin = origin
        self._started = False

    def schema(self, request: Request) -> pa.Schema:
        return offered(self._schema, request)

    def row_count(self) -> None:
        return None

    def pieces(self, request: Request) -> Iterator[Piece]:
        columns = projection(self._schema, request, self._origin)
        if self._started and not self.rereadable:
            raise _already_read(self._origin)
        self._started = True
        return stream_pieces(self._batches(columns), request.columns, self._origin)

    def _batches(self, columns: Projection) -> Iterator[pa.RecordBatch]:
        with failing_as(self._origin):
            for batch in self._read(columns):
                # With no columns, a library gives any one, to count the rows by.
                yield columns.conformed(batch if columns.names else batch.select([]))


@contextmanager
def failing_as(origin: str) -> Iterator[None]:
    try:
        yield
    except (GramfitError, MemoryError):
        raise
    except Exception as error:  # Each library has error classes of its own.
        raise SourceError(
            f"Reading {origin} failed: {error}. Check that it can be read by itself."
        ) from error


class OneShotSource:
    """An iterator of batches, tables or frames, whose first gives the schema."""

    rereadable = False

    def __init__(self, first: Source, members: Iterator[Source]) -> None:
        self._first = first
        self._members: Iterator[Source] | None = members

    def with_each(self, change: Callable[[Source], Source]) -> "OneShotSource":
        return OneShotSource(change(self._first), map(change, self._members or ()))

    def schema(self, request: Request) -> pa.Schema:
        return self._first.schema(request)

    def row_count(self) -> None:
        return None

    def pieces(self, request: Request) -> Iterator[Piece]:
        members, self._members = self._members, None
        if members is None:
            raise _already_read("the iterator")
        batches = (
            copy_of(batch.data)
            for member in members
            for piece in member.pieces(request)
            for batch in piece.batches()
        )
        return stream_pieces(batches, request.columns, "the iterator")


def copy_of(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A copy, since a generator may fill the same arrays again before these rows are summed."""
    copy = pa.concat_batches([batch])
    for at, stored in enumerate(copy.schema.types):
        if pa.types.is_dictionary(stored):  # Which the copy still shares.
            column = copy.column(at)
            levels = pa.concat_arrays([column.dictionary])
            column = column.from_arrays(column.indices, levels, ordered=stored.ordered, safe=False)
            copy = copy.set_column(at, copy.field(at), column)
    return copy


class ChainSource:
    """Several sources, one after another."""

    def __init__(self, members: Sequence[Source]) -> None:
        self.members = members
        self.rereadable = all(member.rereadable for member in members)

    def schema(self, request: Request) -> pa.Schema:
        schemas = (member.schema(request) for member in self.members)
        first, (later, again) = next(schemas), tee(schemas)
        return resolved(with_later_columns(first, later, request), again, first.names)

    def row_count(self) -> int | None:
        counts = [member.row_count() for member in self.members]
        return None if None in counts else sum(filter(None, counts))

    def pieces(self, request: Request) -> Iterator[Piece]:
        return (piece for member in self.members for piece in member.pieces(request))


def members_of(source: Source) -> Iterator[Source]:
    if isinstance(source, ChainSource):
        for member in source.members:
            yield from members_of(member)
    else:
        yield source
