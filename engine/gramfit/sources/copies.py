"""The links and copies among a source's files, found with as little reading as possible."""

import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from gramfit.errors import SourceError, StateError
from gramfit.sources.file_identity import FileFacts, Relation, copy_refusal, partition_of, relation
from gramfit.sources.files import FileSource
from gramfit.sources.piece import Source
from gramfit.sources.shared_rows import holds_rows
from gramfit.sources.stores import File, read_each
from gramfit.sources.streams import ChainSource
from gramfit.sources.text.blocks import read_chunks
from gramfit.sources.text.options import compression_of

_PROBE_BYTES = 1 << 12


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
