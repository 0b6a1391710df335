"""The frames, queries and streams of other libraries, known by their classes' names."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from gramfit.errors import SourceError
from gramfit.sources.arrays import ArraySource
from gramfit.sources.arrow_types import ordered_field
from gramfit.sources.batching import BATCH_ROWS, positions
from gramfit.sources.piece import Piece, Request, Source
from gramfit.sources.projection import Projection, offered, with_categoricals
from gramfit.sources.streams import StreamSource, copy_of, failing_as
from gramfit.sources.tables import TableSource
from gramfit.sources.to_arrow import polars_column


def open_frame(frame: Any) -> Source | None:
    """The source for an object of another library, or None if it is of no known kind."""
    classes = {(base.__module__.split(".")[0], base.__name__) for base in type(frame).__mro__}
    if classes & {("dask", "DataFrame"), ("dask_expr", "DataFrame"), ("pyspark", "DataFrame")}:
        raise SourceError(
            "A Dask or Spark DataFrame must be the whole source, and not one of several. Join "
            "them with dask.dataframe.concat or union, or give each to Accumulator.update."
        )
    if ("pandas", "DataFrame") in classes:
        return _pandas_frame(frame)
    if ("pandas", "Series") in classes:
        raise _not_a_table(frame, " For one row of a frame, write frame.iloc[[i]].")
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
        return offered(_polars_table(self._frame.clear()).schema, request)

    def row_count(self) -> int:
        return len(self._frame)

    def pieces(self, request: Request) -> Iterator[Piece]:
        names = request.renamed(self._frame.columns)
        chosen = self._frame[:, positions(names, request.columns, "the data frame") or [0]]
        return TableSource(_polars_table(chosen), "the data frame").pieces(request)


def _polars_table(frame: Any) -> pa.Table:
    """Column by column, since exporting a whole frame first copies it into one chunk."""
    return pa.Table.from_arrays(list(map(polars_column, frame)), frame.columns)


def _polars_query(query: Any) -> Source:
    import polars  # Loaded already: the query is its own.

    def read(columns: Projection) -> Iterator[pa.RecordBatch]:
        # By position, since Polars reads names such as "*" and "^a$" as patterns.
        chosen = query.select(polars.nth(columns.places or [0]))
        streams = hasattr(chosen, "collect_batches")  # From Polars 1.34.
        frames = (
            chosen.collect_batches(chunk_size=4 * BATCH_ROWS) if streams else [chosen.collect()]
        )
        for frame in frames:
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

    def read(columns: Projection) -> Iterator[pa.RecordBatch]:
        chosen = projected(columns.stored_names)
        name = "to_arrow_reader" if hasattr(chosen, "to_arrow_reader") else "fetch_arrow_reader"
        with getattr(chosen, name)(BATCH_ROWS) as reader:  # The second is its name in DuckDB 1.4.
            yield from reader

    with failing_as("the relation"):
        types = [sql_type.id for sql_type in relation.types]
        intervals = {name for at, name in enumerate(relation.columns) if types[at] == "interval"}
        stored = pa.table((projected(relation.columns) if intervals else relation).limit(0)).schema
    schema = pa.schema(
        ordered_field(f) if types[at] == "enum" else f for at, f in enumerate(stored)
    )
    return StreamSource(schema, read, "the relation", rereadable=True)


def _arrow_dataset(dataset: Any) -> Source:
    """Read through the dataset's own scanner, which applies its filter and its schema."""
    import pyarrow.dataset as ds  # Loaded already: the dataset is its own.

    schema, options = dataset.schema, None
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        schema = with_categoricals(schema)
        # Only its own options hold the keys to its files, and pyarrow cannot copy them.
        if not _may_need_keys(dataset):
            options = ds.ParquetFragmentScanOptions(
                use_buffered_stream=True,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
            )

    def read(columns: Projection) -> Iterator[pa.RecordBatch]:
        yield from dataset.to_batches(
            columns=columns.stored_names,
            batch_size=BATCH_ROWS,
            batch_readahead=4,
            fragment_readahead=2,
            fragment_scan_options=options,
        )

    return StreamSource(schema, read, "the dataset", rereadable=True)


def _may_need_keys(dataset: Any) -> bool:
    """An encrypted Parquet file has a footer that is unreadable, or followed by a signature."""
    import pyarrow.parquet as pq

    # Asking for the filesystem of a buffer crashes pyarrow.
    if (path := next(iter(dataset.files), "<Buffer>")) == "<Buffer>":
        return True
    try:
        with dataset.filesystem.open_input_file(path) as stream:
            footer_bytes = int.from_bytes(stream.read_at(4, stream.size() - 8), "little")
            return bool(pq.read_metadata(stream).serialized_size != footer_bytes)
    except (OSError, pa.ArrowException):
        return True


def _not_a_table(value: Any, advice: str = "") -> SourceError:
    return SourceError(
        f"This {type(value).__name__} is not a table of named columns. "
        f"Pass a data frame, or a dict such as {{'x': x, 'y': y}}.{advice}"
    )


def _arrow_stream(stream: Any) -> Source:
    try:
        is_reader = isinstance(stream, pa.RecordBatchReader)
        reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowException as error:
        raise _not_a_table(stream) from error

    def read(columns: Projection) -> Iterator[pa.RecordBatch]:
        # By name, since nothing makes a generator's batches agree with its reader's schema.
        return (copy_of(batch.select(columns.stored_names)) for batch in reader)

    return StreamSource(reader.schema, read, "the stream", rereadable=False)
