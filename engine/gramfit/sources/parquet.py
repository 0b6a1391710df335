"""One Parquet file: its schema, the bounds of its row groups, and their rows."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow._parquet import FileMetaData, ParquetReader, ParquetSchema

from gramfit.base.kinds import Kind, is_text, kind_of
from gramfit.base.times import SECONDS_A_DAY
from gramfit.sources.arrow_types import unordered_field
from gramfit.sources.batching import SchemaKey, even_batch_rows, resized
from gramfit.sources.joined_files import require_one_parquet_file
from gramfit.sources.piece import Batch, Request
from gramfit.sources.projection import Projection, declared, projection, with_categoricals
from gramfit.sources.pruning import Bounds
from gramfit.sources.stores import File

# Smaller than a page, so that pages are read straight to where they are decoded, still in cache.
_LOCAL_BUFFER = 1 << 14
_REMOTE_BUFFER = 1 << 22
_ONE_READ_BYTES = 1 << 19
_FOOTER_BYTES = 1 << 16
_MANY_COLUMNS = 16
_SHORT_GROUP_ROWS = 1 << 18
FETCH_BYTES = 32 << 20  # The most that is fetched from an object store ahead of decoding.
_NO_COLUMNS = Request(())
_NO_PROJECTION = Projection(pa.schema([]), _NO_COLUMNS, "")
_UUID_STORAGE = pa.binary(16)
_TICKS = {"milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}

Span = tuple[range, range]  # Neighbouring row groups, and the rows that they hold.


class ColumnMap(NamedTuple):
    """Where the requested columns lie in files of one Parquet schema."""

    stored_schema: ParquetSchema
    declarations: object  # The writer's metadata, which also decides the types of labels.
    columns: Projection
    leaves: list[int]  # The primitive columns that Parquet stores them in.
    flat: dict[str, int]  # The leaf of each column that is not nested.
    text: list[int]  # The leaves to read as dictionaries.
    int96: list[str]  # The columns of times in Spark's old format.


class ParquetFile:
    """An open file. pyarrow's own `ParquetFile` takes several times as long to open one."""

    def __init__(
        self,
        file: File,
        stream: pa.NativeFile,
        request: Request = _NO_COLUMNS,
        metadata: FileMetaData | None = None,
        known: ColumnMap | None = None,  # Of the last file read, which is probably alike.
    ) -> None:
        tail = None
        if file.size <= _ONE_READ_BYTES:
            whole = stream.read_buffer(file.size)
            stream, tail = pa.BufferReader(whole), whole if metadata is None else None
        elif metadata is None and file.store.remote:
            metadata = _metadata_in(tail := _read_footer(stream, file.size))
        elif metadata is None:
            tail = stream.read_at(8, file.size - 8)
        self._file, self._stream, self._columns = file, stream, request.columns
        self._reader = self._open(metadata, known.text if known else [])
        self.metadata: FileMetaData = self._reader.metadata
        # A signature follows the footer of a file that has encrypted columns.
        self.is_signed = tail is not None and _footer_length(tail) != self.metadata.serialized_size
        if tail is not None and not self.is_signed:
            require_one_parquet_file(stream, self.metadata, file.name)
        stored = ParquetSchema(self.metadata)  # `metadata.schema` would make a reference cycle.
        if known is None or not self._is_stored_alike(stored, known):
            if known and known.text:  # Asking for dictionaries hides the stored types.
                self._reader = self._open(self.metadata, [])
            known = self._mapped(stored, request)
            if known.text:
                self._reader = self._open(self.metadata, known.text)
        self.column_map: ColumnMap = known
        # Asking pyarrow for an encrypted column's metadata ends the process, so a row is read
        # first, which raises an error instead.
        if self.is_signed and known.leaves and self.metadata.num_row_groups:
            next(self._reader.iter_batches(1, [0], known.leaves, False), None)

    def _open(
        self, metadata: FileMetaData | None, text: list[int], whole: bool = False
    ) -> ParquetReader:
        """If `whole`, each column of a row group is read at once, and not page by page."""
        remote = self._file.store.remote
        reader = ParquetReader()
        reader.open(
            self._stream,
            metadata=metadata,
            read_dictionary=text,
            buffer_size=0 if whole else _REMOTE_BUFFER if remote else _LOCAL_BUFFER,
            pre_buffer=whole and remote,
            coerce_int96_timestamp_unit="us",  # Nanoseconds wrap outside the years 1678 to 2261.
            page_checksum_verification=True,
        )
        return reader

    @property
    def schema(self) -> pa.Schema:
        schema, unsure = _declared(SchemaKey(self._reader.schema_arrow))
        for at in unsure:
            field = schema.field(at)
            leaf = self._reader.column_paths.index([field.name])
            if field.type != _UUID_STORAGE and not self._has_dictionary(leaf):
                # The levels would come in the order in which the rows meet them.
                schema = schema.set(at, unordered_field(field))
            elif ParquetSchema(self.metadata).column(leaf).logical_type.type == "UUID":
                schema = schema.set(at, field.with_type(pa.uuid()))
        return schema

    def _has_dictionary(self, leaf: int) -> bool:
        """Judged by the first row group with rows; true if there is none."""
        for group in map(self.metadata.row_group, range(self.metadata.num_row_groups)):
            if group.num_rows:
                return any("DICTIONARY" in encoding for encoding in group.column(leaf).encodings)
        return True

    def _declarations(self, columns: Projection, flat: dict[str, int], text: list[int]) -> object:
        """Equal for files of one Parquet schema whose labels have the same types."""
        if not (text or columns.converted):
            return None
        written = self.metadata.metadata or {}
        # Without its digits, since pandas also records each file's numbers of rows and levels.
        types = written.get(b"pandas", b"").translate(None, b"0123456789")
        leaves = (flat.get(self._columns[at]) for at in columns.converted)
        encoded = [self._has_dictionary(leaf) for leaf in leaves if leaf is not None]
        return types or written.get(b"ARROW:schema"), encoded

    def _is_stored_alike(self, stored: ParquetSchema, known: ColumnMap) -> bool:
        return stored.equals(known.stored_schema) and known.declarations == self._declarations(
            known.columns, known.flat, known.text
        )

    def _mapped(self, stored: ParquetSchema, request: Request) -> ColumnMap:
        if not request.columns:
            return ColumnMap(stored, None, _NO_PROJECTION, [], {}, [], [])
        columns = projection(self.schema, request, self._file.name)
        rank = {name: at for at, name in enumerate(columns.stored_names)}
        paths = self._reader.column_paths
        leaves = [leaf for leaf, path in enumerate(paths) if path[0] in rank]
        leaves.sort(key=lambda leaf: rank[paths[leaf][0]])
        flat = {self._columns[rank[paths[n][0]]]: n for n in leaves if len(paths[n]) == 1}
        physical = {name: stored.column(leaf).physical_type for name, leaf in flat.items()}
        text = [leaf for name, leaf in flat.items() if physical[name] == "BYTE_ARRAY"]
        int96 = [name for name in flat if physical[name] == "INT96"]
        declarations = self._declarations(columns, flat, text)
        return ColumnMap(stored, declarations, columns, leaves, flat, text, int96)

    def row_starts(self) -> list[int]:
        """The first row of each row group, then the number of rows."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [0, *accumulate(group.num_rows for group in groups)]

    def stored_bytes(self, group: int) -> int:
        """The size of the requested columns of a row group."""
        chunk = self.metadata.row_group(group).column
        return sum(chunk(leaf).total_compressed_size for leaf in self.column_map.leaves)

    def bounds(self, group: int, name: str) -> Bounds | None:
        if name not in self.column_map.flat:
            return None
        statistics = self.metadata.row_group(group).column(self.column_map.flat[name]).statistics
        if statistics is None or not statistics.has_min_max:
            return None
        columns, at = self.column_map.columns, self._columns.index(name)
        if at in columns.converted and not _is_unordered_text(columns.fields[at].type):
            return None  # Its values compare in another way than the stored ones.
        stored_type = self._reader.schema_arrow.field(columns.stored_names[at]).type
        kind, logical = kind_of(stored_type), statistics.logical_type
        low, high = statistics.min_raw, statistics.max_raw
        if pa.types.is_integer(stored_type) or kind == Kind.BOOLEAN:
            return Bounds(kind, statistics.min, statistics.max)
        if statistics.physical_type in ("FLOAT", "DOUBLE"):
            return Bounds(kind, low, high, inexact=True)
        if logical.type == "STRING" and low.isascii() and high.isascii():
            return Bounds(kind, low.decode(), high.decode())
        if logical.type == "DATE":
            return Bounds(kind, low * SECONDS_A_DAY, high * SECONDS_A_DAY)
        if logical.type == "TIMESTAMP":
            ticks = _TICKS[json.loads(logical.to_json())["timeUnit"]]
            zoned = getattr(stored_type, "tz", None) not in (None, "UTC")
            return Bounds(kind, low // ticks, -(-high // ticks), zoned=zoned)
        return None

    def batches(self, spans: Iterable[Span], *, threaded: bool = False) -> Iterator[Batch]:
        """If `threaded`, pyarrow's threads share out the columns."""
        for groups, rows in spans:
            size = even_batch_rows(len(rows), len(self._columns))
            decoded = self._decoded(groups, size, threaded)
            if self.column_map.int96:
                decoded = map(self._with_late_dates_restored, decoded)
            decoded = map(self.column_map.columns.conformed, decoded)
            found = 0
            for data in resized(decoded, size):
                yield Batch(data, self._file.name, rows.start + found)
                found += data.num_rows
            if found != len(rows):
                raise OSError(f"its footer promises {len(rows):,} rows where {found:,} lie")

    def _decoded(
        self, groups: Sequence[int], size: int, threaded: bool
    ) -> Iterator[pa.RecordBatch]:
        reader, leaves, remote = self._reader, self.column_map.leaves, self._file.store.remote
        text = [leaf for leaf in self.column_map.text if not self._is_delta_encoded(leaf, groups)]
        if not (remote or threaded) and _MANY_COLUMNS < len(leaves) == len(self.column_map.flat):
            longest = max(self.metadata.row_group(group).num_rows for group in groups)
            if longest <= _SHORT_GROUP_ROWS:
                reader = self._open(self.metadata, text, whole=True)
                return self._by_columns(reader, groups, longest + 1, size)
        prefetch = remote and sum(map(self.stored_bytes, groups)) <= FETCH_BYTES
        if prefetch or text != self.column_map.text:
            reader = self._open(self.metadata, text, prefetch)
        if threaded:  # Enough at a time to be worth waking the threads for.
            size *= max(1, (1 << 20) // size // max(1, len(leaves)))
        reader.set_use_threads(threaded)
        batches: Iterator[pa.RecordBatch] = reader.iter_batches(size, groups, leaves, threaded)
        return batches

    def _is_delta_encoded(self, leaf: int, groups: Sequence[int]) -> bool:
        """pyarrow cannot read such text as a dictionary."""
        chunks = (self.metadata.row_group(group).column(leaf) for group in groups)
        return any("DELTA" in encoding for chunk in chunks for encoding in chunk.encodings)

    def _by_columns(
        self, reader: ParquetReader, groups: Sequence[int], longest: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        """Whole row groups, as many as make a batch, decoded a few columns at a time.

        An open column holds a page and a dictionary of about 1 MB each. For a short row group that
        is more than its values, and many of them crowd each other out of the cache.
        """
        leaves, width = self.column_map.leaves, max(4, _SHORT_GROUP_ROWS // longest)
        for run in np.array_split(groups, -(-len(groups) // max(1, size // longest))):
            tables = (
                reader.read_row_groups(run.tolist(), leaves[start : start + width], False)
                for start in range(0, len(leaves), width)
            )
            columns = [column for table in tables for column in table.columns]
            yield from pa.Table.from_arrays(columns, self._columns).to_batches()
            del columns  # Before the next are decoded.

    def _with_late_dates_restored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in self.column_map.int96:
            at = self._columns.index(name)
            batch = batch.set_column(at, name, _restore_int96(batch.column(at)))
        return batch


@lru_cache(maxsize=8)
def _declared(key: SchemaKey) -> tuple[pa.Schema, list[int]]:
    """The schema as its writer meant it, and the columns whose types only the footer settles."""
    schema = with_categoricals(declared(key.schema))
    return schema, [
        at
        for at, stored in enumerate(schema.types)
        if (pa.types.is_dictionary(stored) and stored.ordered) or stored == _UUID_STORAGE
    ]


def _read_footer(stream: pa.NativeFile, size: int) -> bytes:
    """The end of a large file, with all its footer. Usually one request is enough."""
    tail: bytes = stream.read_at(_FOOTER_BYTES, size - _FOOTER_BYTES)
    if tail.endswith(b"PAR1") and 0 < (more := _footer_length(tail) + 8 - len(tail)) < size:
        return bytes(stream.read_at(more, max(0, size - len(tail) - more)) + tail)
    return tail


def _footer_length(tail: bytes | pa.Buffer) -> int:
    return int.from_bytes(memoryview(tail)[-8:-4], "little")


def _metadata_in(tail: bytes) -> FileMetaData:
    reader = ParquetReader()
    reader.open(pa.BufferReader(tail))
    return reader.metadata


def _is_unordered_text(stored: pa.DataType) -> bool:
    return pa.types.is_dictionary(stored) and not stored.ordered and is_text(stored.value_type)


def _restore_int96(times: pa.Array) -> pa.Array:
    """Undo the misreading of times that overflowed as Spark counted them from Julian day 0.

    Spark stores their day and nanoseconds as negative numbers, which pyarrow takes as unsigned.
    The result lies before day 0, where no INT96 time can, and is off by a known amount mod 2⁶⁴.
    """
    day = SECONDS_A_DAY * 10**6
    day_zero = -2_440_588 * day
    validity, values = times.buffers()
    micros = np.frombuffer(values, np.int64, times.offset + len(times))
    misread = micros < day_zero
    if not misread.any():
        return times
    restored = micros - np.int64((day << 32) % 2**64)
    restored[(restored - day_zero) % day != 0] -= 2**64 // 1_000
    buffers = [validity, pa.py_buffer(np.where(misread, restored, micros))]
    return pa.Array.from_buffers(times.type, len(times), buffers, offset=times.offset)
