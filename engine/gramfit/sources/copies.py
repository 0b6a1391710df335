"""The links and copies among a source's files, found with as little reading as possible."""

import zlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import chain, groupby, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind, kind_of, without_views
from gramfit.base.labels import folded_name
from gramfit.errors import SourceError, StateError
from gramfit.sources.file_identity import FileFacts, Relation, copy_refusal, partition_of, relation
from gramfit.sources.files import FileSource
from gramfit.sources.piece import Request, Source
from gramfit.sources.stores import File, read_each
from gramfit.sources.streams import ChainSource
from gramfit.sources.text.blocks import read_chunks
from gramfit.sources.text.options import compression_of
from gramfit_kernels.arrays import Floats
from gramfit_kernels.checksum import KEY

_PROBE_BYTES = 1 << 12
_SAMPLE_ROWS = 1 << 10
_LEAST_RUN = 20


def without_repeats(source: Source, duplicates: str | None) -> Source:
    """The source with each of its files' rows once."""
    if isinstance(source, ChainSource):
        return ChainSource([without_repeats(member, duplicates) for member in source.members])
    if not isinstance(source, FileSource) or len(source.files) < 2:
        return source
    repeats = repeats_in(source, source.files, duplicates, for_ledger=False)
    if not repeats:
        return source
    left_out = [(file, repeats[file.path]) for file in source.files if file.path in repeats]
    return replace(source.only(f for f in source.files if f.path not in repeats), repeats=left_out)


def repeats_in(
    source: FileSource, new: Sequence[File], duplicates: str | None, *, for_ledger: bool
) -> dict[str, str]:
    """The paths of the new files to leave out, each with that of the file that holds its rows."""
    repeats: dict[str, str] = {}
    refusal = StateError if for_ledger else SourceError

    def leave_out(file: File, original: File, found: Relation) -> None:
        if found is Relation.COPY and duplicates is None:
            raise refusal(copy_refusal(file.name, original.name))
        repeats[file.path] = original.path

    for group in _groups_with_one_hash(source, new, duplicates, for_ledger):
        kept: list[File] = []
        # Files without rows are many and alike, so do not compare each pair of them.
        for file in group if holds_rows(source, group[0]) else ():
            related = partial(relation, FileFacts.of(file))
            for original in sorted(kept, key=lambda other: other.inode != file.inode):
                found = related(FileFacts.of(original), duplicates, lambda _: True)
                if found is not Relation.DISTINCT:
                    leave_out(file, original, found)
                    break
            else:
                kept.append(file)
    if new and duplicates != "count":
        rest = {file.path for file in new} - repeats.keys()
        for file, original in _compressed_copies(source, rest):
            leave_out(file, original, Relation.COPY)
    return repeats


def holds_rows(source: FileSource, file: File) -> bool:
    """Files without rows are all alike, without one being a copy of another."""
    request = Request(tuple(source.stored_schema(file, Request(())).names[:1]))
    return bool(request.columns) and any(map(len, _batches(source, file, request)))


def may_hold_rows_of(source: FileSource, file: File, other: File, request: Request) -> bool:
    """Whether the numbers in at least half of the other's first rows are those of a row of it."""
    first = next(filter(len, _batches(source, other, request)), None)
    unmet = sample = np.unique(_projected(first[:_SAMPLE_ROWS])) if first else np.empty(0)
    for batch in _batches(source, file, request):
        unmet = np.setdiff1d(unmet, _projected(batch))
    return 2 * len(unmet) <= len(sample)


class Sharing(Enum):
    """Which rows of two files agree in every column that both have."""

    NONE = auto()
    SOME = auto()
    RUN = auto()  # Just one unbroken run of either file, as when exports overlap.
    UNKNOWN = auto()


def shared_records(a: FileSource, b: FileSource, modelled: Collection[str]) -> Sharing:
    """Of two sources of one file each.

    Unknown if they may be one grid measured twice: as many rows, and only the `modelled` columns.
    """
    ours, theirs = (each.stored_schema(each.files[0], Request(())) for each in (a, b))
    kinds = {
        field.name: {kind_of(field.type), kind_of(other.type)}
        for field, other in product(ours, theirs)
        if field.name == other.name
    }
    request = Request(tuple(name for name in kinds if Kind.OTHER not in kinds[name]))
    numbers = [name for name in kinds if kinds[name] == {Kind.NUMBER}]
    (rows, count), (others, other_count) = (_records(each, request, numbers) for each in (a, b))
    shared = {row.text for row in rows} & {row.text for row in others}
    # Above the last hash of a full sample, nothing shows whether its file has a row too.
    bound = min((s[-1].hash for s in (rows, others) if len(s) == _SAMPLE_ROWS), default=np.inf)
    marks = [
        sorted((row.position, row.text in shared) for row in sample if row.hash < bound)
        for sample in (rows, others)
    ]
    places = [[position for position, is_shared in each if is_shared] for each in marks]
    runs = min(sum(is_shared for is_shared, _ in groupby(each, itemgetter(1))) for each in marks)
    is_aligned = count == other_count and places[0] == places[1]
    if runs == 1 and len(shared) >= _LEAST_RUN and not is_aligned:
        return Sharing.RUN
    if count == other_count and {*map(folded_name, kinds)} <= {*map(folded_name, modelled)}:
        return Sharing.UNKNOWN
    return Sharing.SOME if shared else Sharing.NONE


class _Record(NamedTuple):
    hash: int  # Of its numbers.
    position: int
    text: str  # Spelt alike in any format.


def _records(source: FileSource, request: Request, numbers: list[str]) -> tuple[list[_Record], int]:
    """The rows with the least hashes, in that order, and the count of all."""
    least: list[_Record] = []
    count = 0
    for batch in _batches(source, source.files[0], request):
        hashes = _projected(batch.select(numbers)).view(np.int64) * KEY
        bound = least[-1].hash if len(least) == _SAMPLE_ROWS else hashes.max(initial=0)
        chosen = np.flatnonzero(hashes <= bound)
        chosen = chosen[np.argsort(hashes[chosen])[:_SAMPLE_ROWS]]
        columns = (without_views(column).take(chosen).to_pylist() for column in batch.columns)
        texts = (repr([*map(_spelt, row)]) for row in zip(*columns, strict=True))
        found = map(_Record, hashes[chosen].tolist(), (count + chosen).tolist(), texts)
        least = sorted([*least, *found])[:_SAMPLE_ROWS]
        count += len(batch)
    return least, count


def _spelt(value: object) -> str:
    """Text does not tell a date from a time, an integer from a float, or a null from a NaN."""
    text = str(value).removesuffix(".0").removesuffix(" 00:00:00")
    return "" if text in ("None", "nan") else text


def _projected(batch: pa.RecordBatch) -> Floats:
    total = np.zeros(len(batch))
    for at, column in enumerate(batch.columns):
        if kind_of(column.type) is Kind.NUMBER:
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            total += np.sin(at + 1) * np.nan_to_num(values, posinf=0, neginf=0)
    return total


def _batches(source: FileSource, file: File, request: Request) -> Iterator[pa.RecordBatch]:
    pieces = source.only([file]).pieces(request, portable=True)
    return (batch.data for piece in pieces for batch in piece.batches())


def _groups_with_one_hash(
    source: FileSource, files: Sequence[File], duplicates: str | None, for_ledger: bool
) -> list[list[File]]:
    """Tests go from cheap to costly, and each sees only the files that are alike so far."""
    groups = _split([files], [file.size for file in files])
    if duplicates == "count":
        groups = _split(groups, [(f.inode or f.path, f.stamp) for f in chain(*groups)])
    elif source.is_partitioned:
        groups = _split(groups, [key for group in groups for key in _partitions_of(group)])
    for read in (lambda file: _probe(file, for_ledger), File.portable_hash):
        groups = _split(groups, read_each(read, [*chain(*groups)]))
    return groups


def _split(groups: Iterable[Sequence[File]], keys: Iterable[Hashable]) -> list[list[File]]:
    """The groups, split by their files' keys in turn, without the files that are then alone."""
    parts: dict[tuple[int, Hashable], list[File]] = {}
    numbered = ((number, file) for number, group in enumerate(groups) for file in group)
    for (number, file), key in zip(numbered, keys, strict=True):
        parts.setdefault((number, key), []).append(file)
    return [part for part in parts.values() if len(part) > 1]


def _partitions_of(files: Sequence[File]) -> list[Hashable]:
    partitions = [partition_of(file.name) for file in files]
    # A file that lacks a key may be a copy of one in any of its partitions.
    comparable = all(each.keys() == partitions[0].keys() for each in partitions)
    return [frozenset(each.items()) if comparable else None for each in partitions]


def _probe(file: File, for_ledger: bool) -> Hashable:
    """A hash of a few bytes from the middle, where formats keep values and not their schema."""
    if file.size <= 4 * _PROBE_BYTES and (for_ledger or file.store.remote):
        return file.portable_hash()  # As quick from a store, and a ledger needs it anyway.
    return hash(file.store.peek(file, _PROBE_BYTES, max(0, file.size - _PROBE_BYTES) // 2))


def _compressed_copies(source: FileSource, new: set[str]) -> Iterator[tuple[File, File]]:
    """Each new file that has the text of its namesake, as `a.csv.gz` may of `a.csv`."""

    def plain_name(file: File) -> str:
        return file.location.rpartition(".")[0] if compression_of(file.location) else file.location

    texts = [file for file in source.files if not file.location.endswith(".parquet")]
    for group in _split([texts], map(plain_name, texts)):
        original, *others = sorted(group, key=lambda file: file.path in new)
        for file in (other for other in others if other.path in new):
            if _text_checksum(file) == _text_checksum(original) and holds_rows(source, file):
                yield file, original


def _text_checksum(file: File) -> int:
    checksum = 0
    with file.guarded():
        for chunk in read_chunks(file.open, file.name, "latin-1"):  # Any bytes are valid Latin-1.
            checksum = zlib.crc32(chunk, checksum)
    return checksum
