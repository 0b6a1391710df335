"""Files that hold the same rows: links, which count once, and copies, which the user decides."""

import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

from gramfit.errors import SourceError
from gramfit.sources.files import FileSource
from gramfit.sources.partitions import keys_in
from gramfit.sources.piece import Request, Source
from gramfit.sources.stores import SAMPLED, File
from gramfit.sources.streams import ChainSource
from gramfit.sources.text.blocks import read_chunks
from gramfit.sources.text.options import compression_of

V = TypeVar("V")

_PROBE_BYTES = 1 << 12
_COMPARED_BYTES = 1 << 22
_REQUESTS_AT_ONCE = 16
_PADDING = re.compile(r"(?<==)0+(?=\d)|(?<==)(\d+)\.0+(?=/|$)")


def without_repeats(source: Source, duplicates: str | None) -> Source:
    """The source with each of its files' rows once."""
    if isinstance(source, ChainSource):
        return ChainSource([without_repeats(member, duplicates) for member in source.members])
    if not isinstance(source, FileSource) or len(source.files) < 2:
        return source
    repeats = repeats_in(source, source.files, duplicates, SourceError)
    return source.only(f for f in source.files if f.path not in repeats) if repeats else source


def repeats_in(
    source: FileSource, new: Sequence[File], duplicates: str | None, refusal: type[Exception]
) -> set[str]:
    """The paths of the new files to leave out, since another of the source holds their rows.

    Each test costs more than the last, and is put only to the files that the last left alike.
    """
    groups = _alike([new], lambda file: file.size)
    if duplicates == "count":
        groups = _alike(groups, lambda file: (file.inode or file.path, file.stamp))
    else:
        groups = [part for group in groups for part in _by_partition(group)]
    groups = _alike_when_read(_alike_when_read(groups, _probe), File.sample)
    repeats: set[str] = set()
    for group in groups:
        kept: list[File] = []
        for file in group:
            if any(is_link(file, earlier) for earlier in kept):
                repeats.add(file.path)
            elif duplicates == "count" or not (original := _original_of(file, kept)):
                kept.append(file)
            elif not holds_rows(source, file):
                break
            elif duplicates == "skip":
                repeats.add(file.path)
            else:
                raise refusal(copy_refusal(file.name, original.name))
    if new and duplicates != "count":
        for file, original in _compressed_copies(source, {file.path for file in new} - repeats):
            if duplicates is None:
                raise refusal(copy_refusal(file.name, original.name))
            repeats.add(file.path)
    return repeats


def _compressed_copies(source: FileSource, new: set[str]) -> Iterator[tuple[File, File]]:
    """Each new file that has the text of its namesake, as `a.csv.gz` may of `a.csv`."""

    def plain_name(file: File) -> str:
        return file.location.rpartition(".")[0] if compression_of(file.location) else file.location

    texts = [file for file in source.files if not file.location.endswith(".parquet")]
    for group in _alike([texts], plain_name):
        original, *others = sorted(group, key=lambda file: file.path in new)
        for file in others:
            if file.path in new and _same_text(file, original) and holds_rows(source, file):
                yield file, original


def copy_refusal(copy: str, original: str) -> str:
    return (
        f"{copy} has the same contents as {original}, so those rows would count twice. Give "
        'duplicates="skip" to count them once, or duplicates="count" if each file is data of '
        "its own."
    )


def partition_of(name: str) -> Mapping[str, str | None]:
    return keys_in(folder_of(name))


def folder_of(name: str) -> str:
    """A file's folder, with numbers in partitions spelt one way: `d=01` and `d=1.0` as `d=1`."""
    return _unpadded(name.rpartition("/")[0])


@lru_cache(maxsize=1_024)
def _unpadded(folder: str) -> str:
    return _PADDING.sub(r"\1", folder)


def clashing_keys(name: str, other: str) -> set[str]:
    """The partition keys to which two files' folders give different values."""
    ours, theirs = partition_of(name), partition_of(other)
    return {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}


def is_link(file: File, other: File) -> bool:
    """Whether two files of equal contents are one. In two partitions, its rows differ."""
    same = file.inode and (file.inode, file.stamp) == (other.inode, other.stamp)
    return bool(same) and not clashing_keys(file.name, other.name)


def same_bytes(file: File, other: File) -> bool:
    if file.sample() != other.sample() or not file.sample().startswith(SAMPLED):
        return file.sample() == other.sample()
    with file.reading() as ours, other.reading() as theirs:
        runs = range(0, file.size, _COMPARED_BYTES)
        return all(ours.read(_COMPARED_BYTES) == theirs.read(_COMPARED_BYTES) for _ in runs)


def _same_text(file: File, other: File) -> bool:
    """Whether two files are equal once decompressed, by their CRC-32."""
    checksums = set()
    for each in (file, other):
        checksum = 0
        with each.guarded():
            for chunk in read_chunks(each.open, each.name, "latin-1"):  # Which any bytes are.
                checksum = zlib.crc32(chunk, checksum)
        checksums.add(checksum)
    return len(checksums) == 1


def holds_rows(source: FileSource, file: File) -> bool:
    """Files without rows are all alike, without one being a copy of another."""
    request = Request(tuple(source.stored_schema(file, Request(())).names[:1]))
    pieces = source.only([file]).pieces(request, portable=True) if request.columns else ()
    return any(len(batch.data) for piece in pieces for batch in piece.batches())


def read_each(read: Callable[[File], V], files: Sequence[File]) -> list[V]:
    """With several requests under way, if they go to an object store."""
    if not any(file.store.remote for file in files):
        return [*map(read, files)]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return [*pool.map(read, files)]


def _alike(groups: Iterable[Sequence[File]], key: Callable[[File], Hashable]) -> list[list[File]]:
    """The groups, split by the key, without the files that are then alone."""
    parts: dict[tuple[int, Hashable], list[File]] = {}
    for number, group in enumerate(groups):
        for file in group:
            parts.setdefault((number, key(file)), []).append(file)
    return [part for part in parts.values() if len(part) > 1]


def _alike_when_read(
    groups: Sequence[Sequence[File]], read: Callable[[File], Hashable]
) -> list[list[File]]:
    found = iter(read_each(read, [file for group in groups for file in group]))
    return _alike(groups, lambda _: next(found))


def _by_partition(group: list[File]) -> list[list[File]]:
    """Split without any reading, unless some lack a key, and so may match several partitions."""
    if len({frozenset(partition_of(file.name)) for file in group}) > 1:
        return [group]
    return _alike([group], lambda file: frozenset(partition_of(file.name).items()))


def _probe(file: File) -> int:
    """A hash of a few bytes from the middle, where formats keep values and not their schema."""
    start = max(0, file.size - _PROBE_BYTES) // 2
    with file.reading() as stream:
        return hash(stream.read_at(min(file.size, _PROBE_BYTES), start))


def _original_of(file: File, earlier: Iterable[File]) -> File | None:
    peers = (other for other in earlier if not clashing_keys(file.name, other.name))
    return next((other for other in peers if same_bytes(file, other)), None)
