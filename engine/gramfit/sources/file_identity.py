"""Whether two files hold the same rows, and if so, whether they are one file."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from functools import lru_cache
from posixpath import basename
from typing import NamedTuple

from gramfit.sources.partitions import keys_in
from gramfit.sources.stores import File, covers_all_bytes

_COMPARED_BYTES = 1 << 22
_SUFFIXES = re.compile(r"(\.(snappy|gz|zstd))?(\.[a-z]+)?(\.(gz|bz2|zst|lz4|xz))?$", re.IGNORECASE)
_PADDING = re.compile(r"(?<==)0+(?=\d)|(?<==)(\d+)\.0+(?=/|$)")


class Relation(Enum):
    SAME_FILE = auto()  # One file under two names, by a link or a move. It counts once.
    COPY = auto()  # Two files with the same rows. The user says how they count.
    DISTINCT = auto()


class FileFacts(NamedTuple):
    """What is known of a listed or a counted file. What is not known is empty or 0."""

    name: str
    inode: int
    stamp: str
    portable_hash: str = ""
    local_hash: str = ""  # The fingerprint of a local file. An object's says nothing of its bytes.
    readable: File | None = None
    vanished: bool = False  # Whether it was looked for under that name, and is not there.

    @staticmethod
    def of(file: File) -> FileFacts:
        local_hash = "" if file.store.remote else file.fingerprint()
        return FileFacts(file.name, file.inode, file.stamp, file.portable_hash(), local_hash, file)


def relation(
    a: FileFacts,
    b: FileFacts,
    duplicates: str | None,
    holds_rows: Callable[[File], bool],
    columns: Collection[str] | None = None,
) -> Relation:
    """How two files that share a hash are related. `columns` are the model's, if it is bound.

    The first case that applies decides:

    another hash differs, or a partition key does            DISTINCT
    the same inode, size and time                            SAME_FILE
    one has vanished, and the other has its time or name     SAME_FILE
    duplicates="count", or no rows, or the bytes differ      DISTINCT
    otherwise                                                COPY
    """
    hashes = [(a.portable_hash, b.portable_hash), (a.local_hash, b.local_hash)]
    if any(ours and theirs and ours != theirs for ours, theirs in hashes):
        return Relation.DISTINCT
    bytes_agree = any(ours == theirs and covers_all_bytes(ours) for ours, theirs in hashes)
    one_vanished, clashing = a.vanished != b.vanished, clashing_keys(a.name, b.name)
    if one_vanished and columns is not None:
        clashing.intersection_update(columns)  # No other key changes a moved file's rows.
    if clashing:
        return Relation.DISTINCT
    if a.inode and a.stamp and (a.inode, a.stamp) == (b.inode, b.stamp):
        return Relation.SAME_FILE
    readable = [facts.readable for facts in (a, b) if facts.readable]
    if one_vanished:
        # A move keeps the time, except in an object store. A copied folder keeps its files' names.
        is_object = any(file.store.remote for file in readable)
        same_time = a.stamp == b.stamp and not is_object
        same_name = bytes_agree and basename(a.name) == basename(b.name)
        if same_time or (duplicates != "count" and (is_object or same_name)):
            return Relation.SAME_FILE
    if duplicates == "count" or (readable and not holds_rows(readable[0])):
        return Relation.DISTINCT
    if len(readable) == 2 and not (bytes_agree or _same_bytes(*readable)):
        return Relation.DISTINCT
    return Relation.COPY


def copy_refusal(copy: str, original: str) -> str:
    return (
        f"{copy} has the same contents as {original}, so those rows would count twice. Give "
        'duplicates="skip" to count them once, or duplicates="count" if each file is data of '
        "its own."
    )


def folder_of(name: str) -> str:
    """A file's folder, with numbers in partitions spelt one way: `d=01` and `d=1.0` as `d=1`."""
    return _unpadded(name.rpartition("/")[0])


@lru_cache(maxsize=1_024)
def _unpadded(folder: str) -> str:
    return _PADDING.sub(r"\1", folder)


def stem_of(name: str) -> str:
    return _SUFFIXES.sub("", basename(name), count=1)


def partition_of(name: str) -> Mapping[str, str | None]:
    return keys_in(folder_of(name))


def clashing_keys(name: str, other: str) -> set[str]:
    """The partition keys to which two files' folders give different values."""
    ours, theirs = partition_of(name), partition_of(other)
    return {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}


def _same_bytes(file: File, other: File) -> bool:
    with file.reading() as ours, other.reading() as theirs:
        runs = range(0, file.size, _COMPARED_BYTES)
        return all(ours.read(_COMPARED_BYTES) == theirs.read(_COMPARED_BYTES) for _ in runs)
