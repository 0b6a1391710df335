"""The frames, queries and streams of other libraries, known by their classes' names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.arrays import ArraySource
from gramfit.sources.batching import BATCH_ROWS, positions
from gramfit.sources.conversion import UNUSABLE
from gramfit.sources.piece import Piece, Request, Source
from gramfit.sources.streams import StreamSource, failing_as
from gramfit.sources.tables import TableSource


def open_frame(frame: Any) -> Source | None:
    """The source for an object of another library, or None if it is of no known kind."""
    classes = {(base.__module__.split(".")[0], base.__name__) for base in type(frame).__mro__}
    if ("pandas", "DataFrame") in classes:
        return _pandas_frame(frame)
    if ("polars", "DataFrame") in classes:
        return PolarsFrame(frame)
    if ("polars", "LazyFrame") in classes:
        return _polars_query(frame)
    if any(name == "DuckDBPyRelation" for _, name in classes):
        return _duckdb_relation(frame)
    if ("pyarrow", "Dataset") in classes:
        return _arrow_dataset(frame)
    if ("pyarrow", "Scanner") in classes:
        return open_frame(frame.to_reader())
    if hasattr(frame, "__arrow_c_stream__"):
        return _arrow_stream(frame)
    if hasattr(frame, "__arrow_c_array__"):
        return _arrow_stream(pa.record_batch(frame))
    return None


def _pandas_frame(frame: Any) -> Source:
    index = frame.index
    levels = {
        str(name): index.get_level_values(at)
        for at, name in enumerate(index.names)
        if name is not None and name not in frame.columns
    }
    return ArraySource([*frame.items(), *levels.items()], "the data frame", levels.keys())


class PolarsFrame:
    rereadable = True

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def schema(self, request: Request) -> pa.Schema:
        return _polars_table(self._frame.clear()).schema

    def row_count(self) -> int:
        return len(self._frame)

    def pieces(self, request: Request) -> Iterator[Piece]:
        names = self._frame.columns
        chosen = self._frame[:, positions(names, request.columns, "the data frame") or [0]]
        return TableSource(_polars_table(chosen), "the data frame").pieces(request)


def _polars_table(frame: Any) -> pa.Table:
    """Column by column, since exporting a whole frame first copies it into one chunk."""
    return pa.Table.from_arrays(list(map(_polars_column, frame)), frame.columns)


def _polars_column(series: Any) -> pa.ChunkedArray:
    import polars  # Loaded already: the series is its own.

    if series.dtype in (polars.Int128, polars.UInt128):  # Arrow has no such integers.
        series = series.cast(polars.Decimal(38, 0))
    with suppress(pa.ArrowInvalid):
        if series.dtype != polars.Object:  # Objects would come as their addresses.
            return pa.chunked_array(series)
    return pa.chunked_array([UNUSABLE.wrap_array(pa.nulls(len(series)))])


def _polars_query(query: Any) -> Source:
    import polars  # Loaded already: the query is its own.

    def read(request: Request) -> Iterator[pa.RecordBatch]:
        # By position, since Polars reads names such as "*" and "^a$" as patterns.
        wanted = positions(schema.names, request.columns, "the query") or [0]
        for frame in query.select(polars.nth(wanted)).collect_batches(chunk_size=4 * BATCH_ROWS):
            yield from _polars_table(frame).to_batches()

    try:
        schema = _polars_table(polars.DataFrame(schema=query.collect_schema())).schema
    except (polars.exceptions.PolarsError, OSError) as error:
        raise SourceError(f"The query is not valid: {error}. Correct it in Polars.") from error
    return StreamSource(schema, read, "the query", rereadable=True)


def _duckdb_relation(relation: Any) -> Source:
    def projected(names: Sequence[str]) -> Any:
        columns = []
        for name in names:
            quoted = '"' + name.replace('"', '""') + '"'
            # Arrow's intervals count months and days apart, so take their length in seconds.
            columns.append(f"epoch({quoted}) as {quoted}" if name in intervals else quoted)
        return relation.project(", ".join(columns) or "1")

    def read(request: Request) -> Iterator[pa.RecordBatch]:
        with projected(request.columns).to_arrow_reader(BATCH_ROWS) as reader:
            yield from reader

    with failing_as("the relation"):
        types = zip(relation.columns, map(str, relation.types), strict=True)
        intervals = {name for name, sql_type in types if sql_type == "INTERVAL"}
        schema = pa.table((projected(relation.columns) if intervals else relation).limit(0)).schema
    return StreamSource(schema, read, "the relation", rereadable=True)


def _arrow_dataset(dataset: Any) -> Source:
    """Read through the dataset's own scanner, which applies its filter and its schema."""

    def read(request: Request) -> Iterator[pa.RecordBatch]:
        import pyarrow.dataset as ds

        parquet = isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat)
        options = ds.ParquetFragmentScanOptions(
            use_buffered_stream=True,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        yield from dataset.to_batches(
            columns=list(request.columns),
            batch_size=BATCH_ROWS,
            batch_readahead=4,
            fragment_readahead=2,
            fragment_scan_options=options if parquet else None,
        )

    return StreamSource(dataset.schema, read, "the dataset", rereadable=True)


def _arrow_stream(stream: Any) -> Source:
    try:
        is_reader = isinstance(stream, pa.RecordBatchReader)
        reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowInvalid as error:
        raise SourceError(
            f"This {type(stream).__name__} is not a table of named columns. "
            "Pass a data frame, or a dict such as {'x': x, 'y': y}."
        ) from error
    return StreamSource(reader.schema, lambda _: reader, "the stream", rereadable=False)
