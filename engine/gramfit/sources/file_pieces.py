"""How one pass reads its files: whole, or by row groups."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from posixpath import basename
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from gramfit.sources.batching import MissingColumnError
from gramfit.sources.ipc import IpcReader, is_ipc_name
from gramfit.sources.parquet import ColumnMap, ParquetFile, Span
from gramfit.sources.partitions import PartitionColumns, keys_above
from gramfit.sources.piece import Batch, OpenStream, Piece, Portion, ReadBatches, Request
from gramfit.sources.pruning import Bounds, may_match
from gramfit.sources.stores import TINY_BYTES, File
from gramfit.sources.text.options import format_of

_ANY_FORMAT = re.compile(r"\.data?(\.\w+)?$", re.IGNORECASE)  # Compressed or not.


class SequentialReader(Protocol):
    """Reads a format that has no row groups, from its start to its end."""

    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema: ...

    def runs(self, open_stream: OpenStream, name: str, request: Request) -> Iterator[ReadBatches]:
        """Consecutive runs of rows. Each can be read later, on any thread."""


def sequential_reader(file: File, csv: Mapping[str, Any] | None) -> SequentialReader | None:
    """The reader that the name or the options call for; None for Parquet, which needs no suffix."""
    name = file.name
    if name.endswith(".parquet"):
        return None
    if is_ipc_name(name):
        return IpcReader()
    declared = isinstance(csv, Mapping) and csv.get("format")
    if not (declared or format_of(name) or _is_text_data(file)):
        return None
    from gramfit.sources.text.text_file import TextReader  # Late, to spare pyarrow.compute.

    return TextReader(csv)


def _is_text_data(file: File) -> bool:
    """Whether it is named as data of any format, and does not start as Parquet does."""
    if not _ANY_FORMAT.search(file.name):
        return False
    with file.reading() as stream:
        return bool(stream.read(4) != b"PAR1")


class PartSelection(NamedTuple):
    """Which parts of a file are to be read."""

    counted: Sequence[tuple[int, int]] = ()
    shard: tuple[int, int] | None = None  # Its index, and the number of shards.

    def parts(self, file: File, count: int) -> Sequence[int]:
        parts: Sequence[int] = range(max(1, count))
        if self.shard:
            # Not the whole path, so that machines which mount the files elsewhere agree.
            identity = (basename(file.name), file.size, [*keys_above(file.name).values()])
            turn = int.from_bytes(hashlib.blake2b(ascii(identity).encode(), digest_size=8).digest())
            index, shards = self.shard
            parts = parts[(index - turn) % shards :: shards]
        for start, stop in self.counted:
            parts = [part for part in parts if not start <= part < stop]
        return parts


def consecutive_runs(parts: Iterable[int]) -> list[range]:
    """Ascending numbers as runs without gaps."""
    runs: list[range] = []
    for part in parts:
        runs.append(range(runs.pop().start if runs and runs[-1].stop == part else part, part + 1))
    return runs


def spans_of(groups: Iterable[int], row_starts: Sequence[int]) -> list[Span]:
    return [
        (run, range(row_starts[run.start], row_starts[run.stop]))
        for run in consecutive_runs(groups)
    ]


def portions_of(file: File, parts: Sequence[int], count: int) -> tuple[Portion, ...]:
    fingerprint = file.fingerprint() if parts else ""
    return tuple(
        Portion(file.path, fingerprint, run.start, run.stop, max(1, count))
        for run in consecutive_runs(parts)
    )


class Footer(NamedTuple):
    """A Parquet file's metadata, if read. It may run to megabytes, so a pickle leaves it out."""

    metadata: Any = None

    def __reduce__(self) -> tuple[type[Footer], tuple[()]]:
        return Footer, ()


Selected = Sequence[tuple[File, PartSelection]]


@dataclass(slots=True)
class FileReader:
    """Reads any of a pass's files. Threads share it."""

    request: Request  # Of the columns that the files store.
    keys: PartitionColumns
    csv: Mapping[str, Any] | None
    allows_missing: bool = False  # Whether a column that a file lacks is null there.
    _column_map: ColumnMap | None = field(default=None, init=False)  # Of the last Parquet file.
    _group_counts: dict[str, int] = field(default_factory=dict, init=False)  # By each file's path.

    def __reduce__(self) -> tuple[type[FileReader], tuple[Any, ...]]:
        return FileReader, (self.request, self.keys, self.csv, self.allows_missing)

    def suited_to(self, file: File) -> FileReader:
        """A reader that asks the file for no column that it lacks, if that is allowed."""
        reader = self
        while self.allows_missing:
            try:
                reader._require_columns(file)
                break
            except MissingColumnError as error:
                request = reader.request.without([error.column])
                reader = FileReader(request, reader.keys.with_absent(error.column), self.csv)
        return reader

    def _require_columns(self, file: File) -> None:
        """By starting to read, since a key of JSON Lines may be in no schema."""
        self.keys.values(file)
        if reader := sequential_reader(file, self.csv):
            with file.guarded():
                next(reader.runs(file.open, file.name, self.request), None)
        else:
            with file.reading() as stream:
                self.parquet(file, stream)

    def rules_out(self, file: File) -> bool:
        """Whether no row of the file's partition can match."""
        try:
            return bool(self.keys.types) and not may_match(
                self.request.where, partial(self.keys.bounds, file)
            )
        except MissingColumnError:  # Left for reading to refuse or to allow.
            return False

    def parquet(self, file: File, stream: pa.NativeFile, metadata: Any = None) -> ParquetFile:
        parquet = ParquetFile(file, stream, self.request, metadata, self._column_map)
        self._column_map = parquet.column_map
        return parquet

    def matching(self, file: File, parquet: ParquetFile, parts: Sequence[int]) -> Sequence[int]:
        """Those of the row groups in which a row may match."""
        if not parquet.metadata.num_row_groups:
            return ()
        if self.request.where is None:
            return parts

        def bounds(group: int, name: str) -> Bounds | None:
            return self.keys.bounds(file, name) or parquet.bounds(group, name)

        return [group for group in parts if may_match(self.request.where, partial(bounds, group))]

    def whole_files(self, files: Selected, footer: Any = None) -> Piece:
        """A piece that opens its files only when read, so that workers open them in parallel."""
        batches = partial(self._whole_files, files, Footer(footer))
        are_tiny = all(file.size <= TINY_BYTES and not file.store.remote for file, _ in files)
        return Piece(batches, partial(self.portions, files), len(files) if are_tiny else 0)

    def portions(self, files: Selected) -> tuple[Portion, ...]:
        portions: list[Portion] = []
        for file, selection in files:
            count = self._count_parts(file)
            portions += portions_of(file, selection.parts(file, count), count)
        return tuple(portions)

    def _count_parts(self, file: File) -> int:
        if file.path in self._group_counts:
            return self._group_counts[file.path]
        if sequential_reader(file, self.csv):
            return 1
        with file.reading() as stream:
            count: int = ParquetFile(file, stream).metadata.num_row_groups
        return count

    def _whole_files(self, files: Selected, footer: Footer) -> Iterator[Batch]:
        for file, selection in files:
            if not self.rules_out(file):
                yield from self.suited_to(file)._whole_file(file, selection, footer)

    def _whole_file(self, file: File, selection: PartSelection, footer: Footer) -> Iterator[Batch]:
        if reader := sequential_reader(file, self.csv):
            if selection.parts(file, 1):
                with file.guarded():
                    for read in reader.runs(file.open, file.name, self.request):
                        yield from self.keys.add_to(read(), file)
            return
        with file.reading() as stream:
            parquet = self.parquet(file, stream, footer.metadata)
            count = self._group_counts[file.path] = parquet.metadata.num_row_groups
            groups = self.matching(file, parquet, selection.parts(file, count))
            spans = spans_of(groups, parquet.row_starts())
            yield from self.keys.add_to(parquet.batches(spans), file)

    def runs(self, file: File, reader: SequentialReader) -> Iterator[Piece]:
        """A piece for each run of rows, for a file that is too large to leave to one thread."""

        def with_keys(read: ReadBatches) -> Iterator[Batch]:
            return self.keys.add_to(read(), file)

        with file.guarded():
            for read in reader.runs(file.open, file.name, self.request):
                yield Piece(partial(with_keys, read))

    def row_groups(
        self, file: File, spans: Sequence[Span], footer: Footer, *, threaded: bool = False
    ) -> Iterator[Batch]:
        if spans:
            with file.reading() as stream:
                parquet = self.parquet(file, stream, footer.metadata)
                yield from self.keys.add_to(parquet.batches(spans, threaded=threaded), file)
