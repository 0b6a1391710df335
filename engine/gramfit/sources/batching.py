"""How rows are cut into pieces and batches. Nothing here depends on the number of threads."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.formula import suggest
from gramfit.sources.piece import Batch, Request, without_absent

BATCH_ROWS = 32_768
_MOST_BATCH_ROWS = 262_144
_LEAST_BATCH_CELLS = 1 << 21  # Fewer take so little time that Python's share would show.
FEWEST_BATCH_ROWS = 2_048
PIECE_ROWS = 1 << 20
PIECES = 16  # A source of middling size is cut into about this many, so that cores share it.
_BATCH_CELLS = 1 << 23
_RUN_BYTES = 16 << 20


class MissingColumnError(SourceError):
    column: str

    def __init__(self, column: str, cause: str) -> None:
        super().__init__(column, cause, column=column)

    def __str__(self) -> str:
        return (
            f'{self.args[1]} If only some data has it, fit or update with missing_columns="null".'
        )


def batch_rows(columns: int) -> int:
    """The rows in a batch: fewer for wide rows, so that it stays near 64 MB.

    But the fast kernel needs several rows a column, which is worth up to 256 MB.
    """
    if columns * BATCH_ROWS < _LEAST_BATCH_CELLS:
        # Arrow rounds its buffers up to a power of two.
        return min(_MOST_BATCH_ROWS, _LEAST_BATCH_CELLS >> (max(columns, 1) - 1).bit_length())
    rows = max(_BATCH_CELLS // columns, min(8 * columns, 4 * _BATCH_CELLS // columns))
    return max(FEWEST_BATCH_ROWS, min(BATCH_ROWS, rows // 256 * 256))


def even_batch_rows(rows: int, columns: int) -> int:
    """The batch size near the usual one that leaves no small last batch."""
    batches = max(1, round(rows / batch_rows(columns)))
    return max(1, -(-rows // (256 * batches))) * 256


def piece_rows(total_rows: int, columns: int, most_pieces: int = 0) -> int:
    """The rows in a piece of a source of this size."""
    size = min(batch_rows(columns), BATCH_ROWS)
    usual = max(1, min(PIECE_ROWS, total_rows // PIECES) // size) * size
    return max(usual, -(-total_rows // most_pieces)) if most_pieces else usual


def resized(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in order, with large batches sliced and small neighbours joined."""
    small: list[pa.RecordBatch] = []
    small_rows = 0
    for batch in batches:
        rows = batch.num_rows
        is_small = rows < size // 8
        if small and (not is_small or small_rows >= size or batch.schema != small[0].schema):
            yield from _joined(small)
            small, small_rows = [], 0
        if is_small:
            if rows:
                small.append(batch)
                small_rows += rows
        elif rows <= size + size // 2:
            yield batch
        else:
            yield from (batch.slice(start, size) for start in range(0, rows, size))
    yield from _joined(small)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) < 2 or not _declare_alike(batches):
        return batches
    try:
        return [pa.concat_batches(batches)]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return batches  # Their dictionaries hold nulls, or together outgrow the index type.


def _declare_alike(batches: list[pa.RecordBatch]) -> bool:
    """Joining unlike dictionaries would make up an order that none of them declares."""
    first, *rest = batches
    return all(
        batch.column(at).dictionary.equals(first.column(at).dictionary)
        for at, stored in enumerate(first.schema.types)
        if pa.types.is_dictionary(stored) and stored.ordered
        for batch in rest
    )


def numbered(batches: Iterable[pa.RecordBatch], origin: str, first_row: int = 0) -> Iterator[Batch]:
    for batch in batches:
        yield Batch(batch, origin, first_row)
        first_row += batch.num_rows


def bounded_runs(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """The batches of a stream in runs that are small enough for every worker to hold one."""
    run: list[Batch] = []
    cells = rows = 0
    for batch in batches:
        run.append(batch)
        rows += batch.data.num_rows
        cells += batch.data.num_rows * batch.data.num_columns
        if 8 * cells >= _RUN_BYTES or rows >= PIECE_ROWS:
            yield run
            run, cells, rows = [], 0, 0
    if run:
        yield run


def positions(names: Sequence[str], wanted: Sequence[str], origin: str) -> list[int]:
    """Where each wanted column stands among the names, in which it must occur exactly once."""
    places = {name: index for index, name in enumerate(names)}
    for name in wanted:
        if name not in places:
            remedy = "Leave that source out, or the column out of the model."
            raise MissingColumnError(name, f"There is no column {name!r} in {origin}. {remedy}")
        if len(places) < len(names) and names.index(name) != places[name]:
            raise SourceError(
                f"There is more than one column {name!r} in {origin}. Rename all but one.",
                column=name,
            )
    return [places[name] for name in wanted]


class SchemaKey:
    """A schema as a key of a cache. Its own hash takes longer than a small fit."""

    __slots__ = ("schema",)

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema

    def __hash__(self) -> int:
        return len(self.schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SchemaKey) and bool(self.schema.equals(other.schema, True))


def with_later_columns(
    schema: pa.Schema, later: Iterable[pa.Schema], request: Request, takes_all: bool = False
) -> pa.Schema:
    """With the requested columns that only later data has, so that errors can say which lacks one.

    For one that none has, it adds the column that may have been meant, for an error to suggest.
    """
    absent = set(request.columns).difference(without_absent(schema).names)
    others: dict[str, pa.Field] = {}
    for other in later if absent or takes_all else ():
        known = set(schema.names)
        for column in without_absent(other):
            if column.name not in known and (takes_all or column.name in absent):
                schema = schema.append(column)
            elif column.name not in known:
                others.setdefault(column.name, column)
            absent.discard(column.name)
        if not (takes_all or absent):
            break
    for name in sorted(absent):
        if (nearest := suggest(name, others)) is not None:
            schema = schema.append(others.pop(nearest))
    return schema


def resolved(schema: pa.Schema, later: Iterable[pa.Schema], names: Iterable[str]) -> pa.Schema:
    """The schema with each of these columns that is all null typed as in a later schema."""
    untyped = {field.name for field in schema if pa.types.is_null(field.type)}.intersection(names)
    for other in later if untyped else ():
        for field in other:
            if field.name in untyped and not pa.types.is_null(field.type):
                schema = schema.set(schema.names.index(field.name), field)
                untyped.remove(field.name)
        if not untyped:
            break
    return schema
