"""Files that hold the same rows: links, which count once, and copies, which the user decides."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gramfit.errors import SourceError
from gramfit.sources.files import FileSource
from gramfit.sources.partitions import keys_in
from gramfit.sources.piece import Request, Source
from gramfit.sources.stores import SAMPLED, File
from gramfit.sources.streams import ChainSource

V = TypeVar("V")

_PROBE_BYTES = 1 << 12
_COMPARED_BYTES = 1 << 22
_REQUESTS_AT_ONCE = 16


def without_repeats(source: Source, duplicates: str | None) -> Source:
    """The source with each of its files' rows once."""
    if isinstance(source, ChainSource):
        return ChainSource([without_repeats(member, duplicates) for member in source.members])
    if isinstance(source, FileSource) and (repeats := repeats_in(source, duplicates, SourceError)):
        return source.only(file for file in source.files if file.path not in repeats)
    return source


def repeats_in(source: FileSource, duplicates: str | None, refusal: type[Exception]) -> set[str]:
    """The paths of the files to leave out, since an earlier one holds their rows.

    Each test costs more than the last, and is put only to the files that the last left alike.
    """
    groups = _alike([source.files], lambda file: file.size) if len(source.files) > 1 else []
    if duplicates == "count":
        groups = _alike(groups, lambda file: (file.inode or file.path, file.stamp))
    else:
        groups = _alike_or_linked(groups)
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
    return repeats


def copy_refusal(copy: str, original: str) -> str:
    return (
        f"{copy} has the same contents as {original}, so those rows would count twice. Give "
        'duplicates="skip" to count them once, or duplicates="count" if each file is data of '
        "its own."
    )


def partition_of(name: str) -> Mapping[str, str | None]:
    return keys_in(name.rpartition("/")[0])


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


def _alike_or_linked(groups: Iterable[Sequence[File]]) -> list[list[File]]:
    """Split by partition, which takes no reading, unless a link may join two partitions."""
    parts: list[list[File]] = []
    for group in groups:
        if len({file.inode or file.path for file in group}) < len(group):
            parts.append([*group])
        else:
            parts += _alike([group], lambda file: frozenset(partition_of(file.name).items()))
    return parts


def _probe(file: File) -> int:
    """A hash of a few bytes from the middle, where formats keep values and not their schema."""
    start = max(0, file.size - _PROBE_BYTES) // 2
    with file.reading() as stream:
        return hash(stream.read_at(min(file.size, _PROBE_BYTES), start))


def _original_of(file: File, earlier: Iterable[File]) -> File | None:
    peers = (other for other in earlier if partition_of(other.name) == partition_of(file.name))
    return next((other for other in peers if same_bytes(file, other)), None)
