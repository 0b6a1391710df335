"""Listed files as one source, cut so that any layout gives every core work."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, filterfalse, islice, pairwise
from typing import Any

import pyarrow as pa

from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind, kind_of
from gramfit.errors import SourceError
from gramfit.sources.batching import (
    FEWEST_BATCH_ROWS,
    PIECES,
    bounded_runs,
    piece_rows,
    resolved,
    with_later_columns,
)
from gramfit.sources.file_pieces import (
    FileReader,
    Footer,
    PartSelection,
    portions_of,
    sequential_reader,
    spans_of,
)
from gramfit.sources.parquet import FETCH_BYTES, ParquetFile
from gramfit.sources.partitions import KeyTexts, PartitionColumns, key_type
from gramfit.sources.piece import Piece, Portion, Request, absent_field
from gramfit.sources.prefetch import prefetched
from gramfit.sources.projection import offered
from gramfit.sources.stores import TINY_BYTES, File
from gramfit.sources.text.options import format_of

_PIECE_BYTES = 64 << 20
_PIECE_FILES = 256
_PIECE_OBJECTS = 8
_LARGE_GROUP_CELLS = 1 << 21  # A row group with fewer is decoded in milliseconds by one core.
_SCHEMA_SEARCH = 32  # How many files are searched for the type of a column that no one named.
_SCHEMA_SAMPLE = 16  # How many are searched for a column that the first lacks.
_EMPTY_BYTES = 64  # The most that nothing takes when it is compressed.
_SHORT_TEXT_BYTES = 1 << 16  # Such a file may hold little but a stray word in some column.


@dataclass(frozen=True)
class FileSource:
    files: Sequence[File]
    _listed: Sequence[File] = field(repr=False)  # All of them, from which columns get their types.
    _key_texts: KeyTexts = field(repr=False)
    _csv: Mapping[str, Any] | None = None
    _counted: Mapping[str, Sequence[tuple[int, int]]] = field(default_factory=dict, repr=False)
    _shard: tuple[int, int] | None = None
    repeats: Sequence[tuple[File, str]] = ()  # Links and copies left out, and their originals.
    allows_missing: bool = False  # Whether a column that a file lacks is null there.

    rereadable = True

    @classmethod
    def of(cls, files: Sequence[File], csv: Mapping[str, Any] | None = None) -> FileSource:
        return cls(files, files, KeyTexts(files), csv)

    def only(self, files: Iterable[File]) -> FileSource:
        """Just these of its files, with the same columns. The others are not even opened."""
        return replace(self, files=list(files))

    def whole_file(self, file: File) -> FileSource:
        return self.relisted([file])

    def relisted(self, files: Sequence[File]) -> FileSource:
        """All of any other files, read with the same options."""
        return replace(FileSource.of(files, self._csv), allows_missing=self.allows_missing)

    def without(self, counted: Mapping[str, Sequence[tuple[int, int]]]) -> FileSource:
        """All but these (start, stop) ranges of parts, by each file's `path`."""
        return replace(self, _counted=counted)

    def shard(self, index: int, shards: int) -> FileSource:
        """One of so many shares of the parts, from 0. A part's share depends on its file alone."""
        if not 0 <= index < shards:
            raise SourceError(
                f"There is no shard {index} of {shards}. Number the shards from 0 to one less "
                "than their count."
            )
        return replace(self, _shard=(index, shards))

    def portions(self) -> tuple[Portion, ...]:
        """What its pieces cover, found without reading rows."""
        selected = [(file, self._selection(file)) for file in self.files]
        return self._reader(Request(())).portions(selected)

    def _selection(self, file: File) -> PartSelection:
        return PartSelection(self._counted.get(file.path, ()), self._shard)

    def schema(self, request: Request) -> pa.Schema:
        first, later = self._listed[self._first], self._listed[self._first + 1 :]
        keys = self._keys(request)
        stored_request = request.without(keys.types)
        of_file = partial(self._file_schema, request=stored_request)
        schema = of_file(first)
        if later:
            spread = later[:: -(len(later) // _SCHEMA_SAMPLE + 1)]  # So that a typo costs little.
            searched = chain(spread, later if self.allows_missing else ())
            # Spark leaves out of a JSON part any key that is null throughout.
            takes_all = format_of(first.name) == "jsonl" and "/part-" in first.name
            schema = with_later_columns(schema, map(of_file, searched), stored_request, takes_all)
            if first.size < _SHORT_TEXT_BYTES and format_of(first.name):
                schema = _without_stray_labels(schema, partial(of_file, later[0]), request)
            schema = resolved(schema, map(of_file, later[:_SCHEMA_SEARCH]), schema.names)
            schema = resolved(schema, map(of_file, later[_SCHEMA_SEARCH:]), request.columns)
        # Unless asked for, a folder that all files share is not data.
        stored = schema.names
        for key, texts in self._key_texts.as_named_by(request).items():
            if key in keys.types:
                schema = schema.append(pa.field(key, keys.types[key].arrow))
            elif key not in stored and len(texts) > 1:
                schema = schema.append(pa.field(key, key_type(key, texts, request).arrow))
        for name in request.columns if self.allows_missing else ():
            if name not in schema.names:
                schema = schema.append(absent_field(name))
        return schema

    @property
    def is_partitioned(self) -> bool:
        return bool(self._key_texts.names)

    def stored_schema(self, file: File, request: Request) -> pa.Schema:
        return self._file_schema(file, request.without(self._keys(request).types))

    def _file_schema(self, file: File, request: Request) -> pa.Schema:
        if reader := sequential_reader(file, self._csv):
            with file.guarded():
                return reader.schema(file.open, file.name, request)
        if file is self._listed[0]:
            return offered(self._first_footer[1], request)
        with file.reading() as stream:
            return offered(ParquetFile(file, stream).schema, request)

    def _keys(self, request: Request) -> PartitionColumns:
        """The requested columns that come from folders. One that the files store wins."""
        texts = self._key_texts.as_named_by(request)
        keys = [name for name in request.columns if name in texts]
        if keys:  # But a key that is spelt exactly wins over a column that is not.
            stored = request.without(self._key_texts.names).renamed(self._first_names)
            keys = [key for key in keys if key not in stored]
        types = {key: key_type(key, texts[key], request) for key in keys}
        return PartitionColumns(request, types)

    @cached_property
    def _first_names(self) -> list[str]:
        names: list[str] = self._file_schema(self._listed[self._first], Request(())).names
        return names

    @cached_property
    def _first(self) -> int:
        """The place of the first file that can show the columns. Spark writes empty text files."""
        for at, file in enumerate(self._listed):
            is_tiny_text = file.size <= _EMPTY_BYTES and format_of(file.name)
            if not is_tiny_text or self._file_schema(file, Request(())).names:
                return at
        return 0

    @cached_property
    def _first_footer(self) -> tuple[Any, pa.Schema]:
        """The metadata, unless it must be read with each request, and the schema."""
        with self._listed[0].reading() as stream:
            parquet = ParquetFile(self._listed[0], stream)
        return None if parquet.is_signed else parquet.metadata, parquet.schema

    def row_count(self) -> int | None:
        """Exact for one Parquet file; for more, estimated from the largest."""
        largest = max(self.files, key=lambda file: file.size, default=None)
        if largest is None or self._counted or sequential_reader(largest, self._csv):
            return None
        footer = self._first_footer[0] if largest is self._listed[0] else None
        if footer is None:
            with largest.reading() as stream:
                footer = ParquetFile(largest, stream).metadata
        rows: float = footer.num_rows
        rows /= self._shard[1] if self._shard else 1
        return round(rows * (sum(file.size for file in self.files) / largest.size))

    def reads_several(self, request: Request) -> bool:
        """Whether more than one file lies in a partition that may match."""
        if len(self.files) < 2:
            return False
        return len([*islice(filterfalse(self._reader(request).rules_out, self.files), 2)]) > 1

    def _reader(self, request: Request) -> FileReader:
        keys = self._keys(request)
        return FileReader(request.without(keys.types), keys, self._csv, self.allows_missing)

    def pieces(self, request: Request, *, portable: bool = False) -> Iterator[Piece]:
        """The pieces in order. Portable ones hold no rows, so other processes can read them."""
        pieces = self._cut(self._reader(request), portable)
        if portable or not any(file.store.remote for file in self.files):
            return pieces
        # Small objects cost round trips, and large ones memory.
        return prefetched(pieces, 16 if max(file.size for file in self.files) < 1 << 20 else 4)

    def _cut(self, reader: FileReader, portable: bool) -> Iterator[Piece]:
        sizes = [0 if reader.rules_out(file) else file.size for file in self.files]
        total = sum(sizes)
        share = min(total // PIECES, _PIECE_BYTES)
        most_pieces = reader.request.most_pieces
        if most_pieces and not any(file.store.remote for file in self.files):
            share = max(share, total // most_pieces)
        small: list[tuple[File, PartSelection]] = []
        small_bytes = 0
        for file, size in zip(self.files, sizes, strict=True):
            most = _PIECE_OBJECTS if file.store.remote else _PIECE_FILES
            if small and (small_bytes + size > share or len(small) >= most):
                yield reader.whole_files(small)
                small, small_bytes = [], 0
            selection = self._selection(file)
            if size <= share or (size <= TINY_BYTES and size < total):
                small.append((file, selection))
                small_bytes += size
            elif (sequential := sequential_reader(file, self._csv)) is None:
                footer = self._first_footer[0] if file is self._listed[0] else None
                if footer is not None and footer.num_rows <= FEWEST_BATCH_ROWS:
                    yield reader.whole_files([(file, selection)], footer)
                else:
                    scale, own = total / size, reader.suited_to(file)
                    yield from _parquet_pieces(own, file, selection, scale, portable, footer)
            elif selection.parts(file, 1):
                whole = reader.whole_files([(file, selection)])
                if not portable:  # The runs hold the rows, and an empty piece completes the file.
                    yield from reader.suited_to(file).runs(file, sequential)
                yield whole if portable else whole.without_rows()
        if small:
            yield reader.whole_files(small)


def _without_stray_labels(
    schema: pa.Schema, next_schema: Callable[[], pa.Schema], request: Request
) -> pa.Schema:
    """A short text file's labels, as numbers where the next file has numbers.

    Its words are then an error, as they would be in the other order, and make no category.
    """
    labels = {f.name for f in schema if kind_of(f.type) is Kind.LABEL}.intersection(request.columns)
    for other in next_schema() if labels else ():
        if other.name in labels and kind_of(other.type) is Kind.NUMBER:
            schema = schema.set(schema.names.index(other.name), other)
    return schema


def _parquet_pieces(
    reader: FileReader,
    file: File,
    selection: PartSelection,
    scale: float,
    portable: bool,
    footer: Any,
) -> Iterator[Piece]:
    """The pieces of a file in a source that is `scale` times its size."""
    with file.reading() as stream:
        parquet = reader.parquet(file, stream, footer)
        starts = parquet.row_starts()
        parts = selection.parts(file, len(starts) - 1)
        matching = reader.matching(file, parquet, parts)
    rows = {group: starts[group + 1] - starts[group] for group in matching}
    source_rows = sum(rows.values()) + round(starts[-1] * (scale - 1))
    columns = len(reader.request.columns)
    # Each row group's cost, as a fraction of a full piece.
    loads = {group: count / piece_rows(source_rows, columns) for group, count in rows.items()}
    if file.store.remote:
        loads = {g: max(load, parquet.stored_bytes(g) / FETCH_BYTES) for g, load in loads.items()}
    runs = list(_packed(parts, loads))
    # Too much of the source for one core, and pyarrow cannot start within a row group.
    too_long = max(source_rows // 4, _LARGE_GROUP_CELLS // max(columns, 1))
    lengths = [sum(rows.get(group, 0) for group in members) for members in runs]
    is_shared = [not portable and length > too_long for length in lengths]
    if (most := reader.request.most_pieces) and not (file.store.remote or any(is_shared)):
        runs = _joined(runs, math.ceil(most / scale))
    for members, shared in zip(runs, is_shared, strict=False):
        spans = spans_of((group for group in members if group in rows), starts)
        read = partial(reader.row_groups, file, spans, Footer(parquet.metadata))
        # Row groups that cannot match count as read.
        piece = Piece(read, partial(portions_of, file, members, len(starts) - 1))
        if shared:
            yield from map(Piece.holding, bounded_runs(read(threaded=True)))
            piece = piece.without_rows()
        yield piece


def _joined(runs: list[list[int]], most: int) -> list[list[int]]:
    """At most so many runs, of nearly equal lengths; the longer first, so threads end together."""
    most = max(1, min(most, len(runs)))
    each, longer = divmod(len(runs), most)
    edges = sorted({number * each + min(number, longer) for number in range(most + 1)})
    return [[*chain.from_iterable(runs[start:stop])] for start, stop in pairwise(edges)]


def _packed(parts: Sequence[int], loads: Mapping[int, float]) -> Iterator[list[int]]:
    """The parts in runs whose loads add up to at most 1, unless one alone has more."""
    members: list[int] = []
    filled = 0.0
    for part in parts:
        load = loads.get(part, 0.0)
        if load and filled and filled + load > 1:
            yield members
            members, filled = [], 0.0
        members.append(part)
        filled += load
    if members:
        yield members
