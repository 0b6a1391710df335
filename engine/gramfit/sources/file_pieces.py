"""The pieces that files are cut into, and the plan that they all follow."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from gramfit.sources.ipc import IpcReader, is_ipc_name
from gramfit.sources.parquet import Layout, ParquetFile
from gramfit.sources.partitions import PartitionColumns, keys_of
from gramfit.sources.piece import Batch, OpenStream, Portion, Request
from gramfit.sources.pruning import Bounds, may_match
from gramfit.sources.stores import File
from gramfit.sources.text.options import format_of

_ANY_FORMAT = re.compile(r"\.data?(\.\w+)?$", re.IGNORECASE)  # Compressed or not.


class SequentialReader(Protocol):
    """Reads a format that has no row groups, from its start to its end."""

    def schema(self, open_stream: OpenStream, name: str, request: Request) -> pa.Schema: ...

    def runs(
        self, open_stream: OpenStream, name: str, request: Request
    ) -> Iterator[Callable[[], Iterator[Batch]]]: ...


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
    from gramfit.sources.text.reader import TextReader  # Late, to spare pyarrow.compute.

    return TextReader(csv)


def _is_text_data(file: File) -> bool:
    """Whether it is named as data of any format, and does not start as Parquet does."""
    if not _ANY_FORMAT.search(file.name):
        return False
    with file.reading() as stream:
        return bool(stream.read(4) != b"PAR1")


class Selection(NamedTuple):
    """Which parts of a file are to be read."""

    counted: Sequence[tuple[int, int]] = ()
    shards: Sequence[tuple[int, int]] = ()

    def parts(self, file: File, count: int) -> Sequence[int]:
        parts: Sequence[int] = range(max(1, count))
        if self.shards:
            # Not the whole path, so that machines which mount the files elsewhere agree.
            identity = (file.name.rpartition("/")[2], file.size, [*keys_of(file).values()])
            turn = int.from_bytes(hashlib.blake2b(ascii(identity).encode(), digest_size=8).digest())
            for index, shards in self.shards:
                parts = parts[(index - turn) % shards :: shards]
                turn //= shards
        for start, stop in self.counted:
            parts = [part for part in parts if not start <= part < stop]
        return parts


def neighbours(parts: Iterable[int]) -> Iterator[range]:
    """Ascending numbers as runs without gaps."""
    for _, run in groupby(enumerate(parts), lambda pair: pair[1] - pair[0]):
        members = [part for _, part in run]
        yield range(members[0], members[-1] + 1)


def portions_of(file: File, parts: Sequence[int], count: int) -> tuple[Portion, ...]:
    fingerprint = file.fingerprint() if parts else ""
    return tuple(
        Portion(file.path, fingerprint, run.start, run.stop, max(1, count))
        for run in neighbours(parts)
    )


@dataclass(slots=True)
class Plan:
    """How one pass reads any of its files."""

    request: Request  # Of the columns that the files store.
    keys: PartitionColumns
    csv: Mapping[str, Any] | None
    _layout: Layout | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type[Plan], tuple[Any, ...]]:
        return Plan, (self.request, self.keys, self.csv)

    def rules_out(self, file: File) -> bool:
        """Whether no row of the file's partition can match."""
        return bool(self.keys.types) and not may_match(
            self.request.where, partial(self.keys.bounds, file)
        )

    def parquet(self, file: File, stream: pa.NativeFile, metadata: Any = None) -> ParquetFile:
        parquet = ParquetFile(file, stream, self.request, metadata, self._layout)
        self._layout = parquet.layout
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


@dataclass(slots=True)
class WholeFiles:
    """Files that are opened only when the piece is read, so that workers open them in parallel."""

    plan: Plan
    files: Sequence[tuple[File, Selection]]
    footer: Any = None  # Of a lone Parquet file, if it has been read.
    _row_groups: dict[str, int] = field(default_factory=dict)

    @property
    def portions(self) -> tuple[Portion, ...]:
        portions: list[Portion] = []
        for file, selection in self.files:
            count = self._count_parts(file)
            portions += portions_of(file, selection.parts(file, count), count)
        return tuple(portions)

    def _count_parts(self, file: File) -> int:
        if file.path in self._row_groups:
            return self._row_groups[file.path]
        if sequential_reader(file, self.plan.csv):
            return 1
        with file.reading() as stream:
            count: int = ParquetFile(file, stream).metadata.num_row_groups
        return count

    def batches(self) -> Iterator[Batch]:
        for file, selection in self.files:
            if not self.plan.rules_out(file):
                yield from self.plan.keys.add_to(self._stored_batches(file, selection), file)

    def _stored_batches(self, file: File, selection: Selection) -> Iterator[Batch]:
        plan = self.plan
        if reader := sequential_reader(file, plan.csv):
            if selection.parts(file, 1):
                with file.guarded():
                    for run in reader.runs(file.open, file.name, plan.request):
                        yield from run()
            return
        with file.reading() as stream:
            parquet = plan.parquet(file, stream, self.footer)
            starts = parquet.row_starts()
            self._row_groups[file.path] = len(starts) - 1
            groups = plan.matching(file, parquet, selection.parts(file, len(starts) - 1))
            for span in neighbours(groups):
                yield from parquet.batches(span, range(starts[span.start], starts[span.stop]))


@dataclass(slots=True)
class RowGroups:
    """Some row groups of one Parquet file."""

    plan: Plan
    file: File
    parts: Sequence[int]  # With those that cannot match, which count as read.
    count: int
    spans: Sequence[tuple[range, range]]  # Neighbouring row groups to read, and their rows.
    metadata: Any = None

    def __reduce__(self) -> tuple[type[RowGroups], tuple[Any, ...]]:
        # Without the footer, which may run to megabytes.
        return RowGroups, (self.plan, self.file, self.parts, self.count, self.spans)

    @property
    def portions(self) -> tuple[Portion, ...]:
        return portions_of(self.file, self.parts, self.count)

    def batches(self, *, threaded: bool = False) -> Iterator[Batch]:
        if self.spans:
            with self.file.reading() as stream:
                parquet = self.plan.parquet(self.file, stream, self.metadata)
                for groups, rows in self.spans:
                    batches = parquet.batches(groups, rows, threaded=threaded)
                    yield from self.plan.keys.add_to(batches, self.file)


class Run(NamedTuple):
    """A stretch of a file that is read in order. Only the last completes a part."""

    read: Callable[[], Iterator[Batch]]
    completes: WholeFiles | RowGroups | None

    @property
    def portions(self) -> tuple[Portion, ...]:
        return self.completes.portions if self.completes else ()

    def batches(self) -> Iterator[Batch]:
        return self.read()


def run_pieces(
    reads: Iterator[Callable[[], Iterator[Batch]]], whole: WholeFiles | RowGroups
) -> Iterator[Run]:
    """A piece for each stretch of the whole, then an empty one that completes it."""
    yield from (Run(read, None) for read in reads)
    yield Run(partial(iter, ()), whole)
