"""Where files are kept, and the proof that a file is still the one that was listed."""

from __future__ import annotations

import hashlib
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NoReturn, TypeVar

import pyarrow as pa

from gramfit.errors import GramfitError, SourceError

T = TypeVar("T")
V = TypeVar("V")

SAMPLED = "~"  # Starts a fingerprint that leaves some of a file's bytes out.
TINY_BYTES = 1 << 15
_SAMPLES = 16
_FEW_SAMPLES = 4  # Each is a request to an object store.
_SAMPLE_BYTES = 1 << 16
_WHOLLY_HASHED_BYTES = 8 << 20  # Of a local file. A few milliseconds' work.
_REQUESTS_AT_ONCE = 16


@dataclass(slots=True)
class File:
    """A file as it was listed."""

    store: Store = field(repr=False)
    location: str = field(repr=False)  # How it was reached within the store.
    path: str  # What identifies it: absolute with links resolved, or a URI free of credentials.
    size: int
    stamp: str  # From the listing alone; it changes when the file does.
    version: str | None = None  # An object's ETag, pinned when it is first opened.
    stamp_is_reliable: bool = True  # False if a change could yet leave the stamp as it is.
    inode: int = 0  # Kept by a hard link and by a move within a filesystem. 0 if unknown.
    ctime: int = 0  # Nanoseconds. Unlike the stamp's time, no writer can set it back.
    listed_through: str = ""  # The file, folder or pattern that the user gave.
    name: str = field(init=False)  # In messages. It also tells the format and the partition.
    _fingerprint: str | None = field(default=None, repr=False, compare=False)
    _portable_hash: str | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.name = self.store.name_of(self.location)

    def fingerprint(self) -> str:
        """The object's version, or else a hash of the bytes: of a large file, 1 MiB of them."""
        if self._fingerprint is None:
            if self.version is None and self.store.remote:
                with self.reading():  # Opening an object pins its version.
                    pass
            if self.version is not None:
                self._fingerprint = _digest(f"{self.size} {self.version}")
            elif self.size <= _SAMPLES * _SAMPLE_BYTES:
                self._fingerprint = self.portable_hash()
            else:
                whole = not self.store.remote and self.size <= _WHOLLY_HASHED_BYTES
                self._fingerprint = self._hash(None if whole else _SAMPLES)
        return self._fingerprint

    def portable_hash(self) -> str:
        """A hash that is the same on every store: of all of up to 1 MiB, or else of 256 KiB."""
        if self._portable_hash is None:
            whole = self.size <= _SAMPLES * _SAMPLE_BYTES
            self._portable_hash = self._hash(None if whole else _FEW_SAMPLES)
        return self._portable_hash

    def _hash(self, samples: int | None) -> str:
        """Of the first `size` bytes, or of so many samples spread evenly through them."""
        with self.reading() as stream:
            if samples is None:
                return _digest(f"{self.size} None", stream.read(self.size))
            last = self.size - _SAMPLE_BYTES
            offsets = (last * sample // (samples - 1) for sample in range(samples))
            chunks = [stream.read_at(_SAMPLE_BYTES, offset) for offset in offsets]
        return SAMPLED + _digest(f"{self.size} None", *chunks)

    def head(self, size: int) -> File:
        """The file as it was at that size, if it has since only been appended to."""
        return replace(self, size=size, _fingerprint=None, _portable_hash=None)

    def open(self) -> pa.NativeFile:
        return self.store.open(self)

    @contextmanager
    def reading(self) -> Iterator[pa.NativeFile]:
        with self.guarded(), self.open() as stream:
            yield stream

    def guarded(self) -> _Guard:
        """Names the file in any error of reading, and fails if it has changed by the end."""
        return _Guard(self)


@dataclass(slots=True)
class _Guard:
    file: File

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        file = self.file
        if error is None or isinstance(error, GramfitError):
            self._require_unchanged()
        elif isinstance(error, file.store.errors) and not isinstance(error, MemoryError):
            self._require_unchanged()
            remedy = "Check that it is whole and in the format that its name says, or leave it out"
            if "magic bytes" in str(error) and not file.name.endswith(".parquet"):
                remedy = (
                    "A name that shows no other format is taken for Parquet. Leave the file out, "
                    "or if it is text, set the csv option format='csv' or 'jsonl'"
                )
            file.store.fail("read", file.location, error, remedy)

    def _require_unchanged(self) -> None:
        file = self.file
        try:
            unchanged = file.store.is_unchanged(file)
        except FileNotFoundError:
            unchanged = False
        except file.store.errors as error:
            remedy = "Check the connection and the permissions"
            file.store.fail("reach", file.location, error, remedy)
        if not unchanged:
            raise SourceError(
                f"{file.name} was changed or removed while it was in use, so its rows cannot be "
                "trusted. Run again once nothing is writing to it."
            )


def _digest(title: str, *chunks: bytes) -> str:
    digest = hashlib.sha256(title.encode())
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:32]


def short_hash(value: object) -> str:
    """A hash of the value's repr that is the same in every process."""
    return _digest(ascii(value))[:16]


def covers_all_bytes(digest: str) -> bool:
    """Whether a portable hash, or a local file's fingerprint, is of more than samples."""
    return bool(digest) and not digest.startswith(SAMPLED)


def is_uri(path: str) -> bool:
    return "://" in path


def read_each(read: Callable[[File], V], files: Sequence[File]) -> list[V]:
    return request_each(read, files, remote=any(file.store.remote for file in files))


def request_each(request: Callable[[T], V], items: Sequence[T], *, remote: bool) -> list[V]:
    """In order, with several requests under way if they go to an object store."""
    if not remote or len(items) < 2:
        return [*map(request, items)]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return [*pool.map(request, items)]


class Store(ABC):
    """Folders and files, whose locations are joined by "/"."""

    prefix = ""  # What turns a location into a URI.
    remote = True  # Whether requests are slow enough that few large ones are best.
    errors: tuple[type[Exception], ...] = (OSError, pa.ArrowException, UnicodeError)

    def name_of(self, location: str) -> str:
        """The location as a path, or as a URI free of credentials."""
        return self.prefix + location

    def fail(self, verb: str, location: str, error: Exception, remedy: str) -> NoReturn:
        name = self.name_of(location)
        cause = str(error).strip().rstrip(".")
        if not name.endswith(location):  # The library's words may quote the credentials.
            cause = type(error).__name__
        raise SourceError(f"Cannot {verb} {name}: {cause}. {remedy}.") from None

    @abstractmethod
    def find(self, location: str) -> File | str | None:
        """The file there, the location itself for a folder, or None."""

    def is_folder(self, location: str) -> bool:
        return isinstance(self.find(location), str)

    @abstractmethod
    def children(self, folder: str) -> Iterator[File | str]:
        """The files and the locations of the folders directly inside."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[File]:
        """The files at any depth. A local store leaves out what is hidden."""

    @abstractmethod
    def open(self, file: File) -> pa.NativeFile: ...

    def peek(self, file: File, size: int, offset: int) -> bytes:
        """Some bytes of the file, which may have changed since it was listed."""
        with file.reading() as stream:
            return bytes(stream.read_at(size, offset))

    def is_unchanged(self, file: File) -> bool:
        now = self.find(file.location)
        return isinstance(now, File) and now.stamp == file.stamp

    def reaches(self, path: str) -> bool:
        """Whether a file's `path` or `name` is one of this store's."""
        return path.startswith(self.prefix) if self.prefix else not is_uri(path)

    def file_at(self, path: str) -> File | None:
        """The file that is now at a path which this store reaches."""
        location = path.removeprefix(self.prefix)
        try:
            found = self.find(location)
        except FileNotFoundError:  # A link that leads nowhere.
            return None
        except self.errors as error:
            self.fail("reach", location, error, "Check the connection and the permissions")
        return found if isinstance(found, File) else None


def is_hidden(name: str) -> bool:
    """Whether writers use such a name for markers, checksums and unfinished files."""
    return name.startswith(("_", ".")) or name.endswith((".crc", ".tmp", "$folder$"))


def is_hidden_folder(name: str) -> bool:
    return is_hidden(name) and (name.startswith(".") or "=" not in name)  # `_key=1` is a partition.


class LocalStore(Store):
    remote = False

    def __init__(self) -> None:
        self._real_folders: dict[str, str] = {}

    def __reduce__(self) -> tuple[type[LocalStore], tuple[()]]:
        return LocalStore, ()

    def find(self, location: str, path: str | None = None) -> File | str | None:
        """`path` is the location with the links among its folders resolved, if that is known."""
        try:
            status = os.lstat(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISLNK(status.st_mode):
            status, path = os.stat(location), os.path.realpath(location)
        if stat.S_ISDIR(status.st_mode):
            return location
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(
                f"{location} is a pipe or a device, not a file. "
                'Send its text to standard input, and give "-" as the source.'
            )
        path, inode, ctime = path or self._resolved(location), status.st_ino, status.st_ctime_ns
        return File(self, location, path, status.st_size, _stamp(status), inode=inode, ctime=ctime)

    def is_folder(self, location: str) -> bool:
        # Where there is nothing, `access` is several times as quick, since it raises no error.
        return os.access(location, os.F_OK) and os.path.isdir(location)

    def _resolved(self, location: str) -> str:
        folder, _, name = location.rpartition("/")
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.join(os.path.realpath(folder + "/"), "")
        return self._real_folders[folder] + name

    def children(self, folder: str) -> Iterator[File | str]:
        # Bare locations, so that only the names that match a pattern are looked up.
        return (f"{folder.rstrip('/')}/{name}" for name in os.listdir(folder))

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[File]:
        real = os.path.realpath(folder)
        if real in above:  # A link leads back to a folder that contains it.
            return
        given, resolved = folder.rstrip("/") + "/", os.path.join(real, "")
        for name in sorted(os.listdir(folder)):  # So that the files lie in memory in that order.
            if not ((hidden := is_hidden(name)) and is_hidden_folder(name)):
                location = given + name
                found = self.find(location, location if given == resolved else resolved + name)
                if isinstance(found, File) and not hidden:
                    yield found
                elif isinstance(found, str):
                    yield from self.walk(found, (*above, real))

    def open(self, file: File) -> pa.NativeFile:
        if file.size <= TINY_BYTES:  # In half the time, which a folder of tiny files notices.
            return pa.BufferReader(_read_at(file.path, file.size, 0))
        # Not a memory map: if a mapped file is truncated, the process is killed.
        return pa.OSFile(os.fsencode(file.path))

    def peek(self, file: File, size: int, offset: int) -> bytes:
        try:
            return _read_at(file.path, size, offset)
        except OSError:
            return super().peek(file, size, offset)  # Which says what is wrong.

    def is_unchanged(self, file: File) -> bool:
        return _stamp(os.stat(file.path)) == file.stamp


def _read_at(path: str, size: int, offset: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        if offset:
            os.lseek(descriptor, offset, os.SEEK_SET)
        data = os.read(descriptor, size)
        while len(data) < size and (more := os.read(descriptor, size - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"
