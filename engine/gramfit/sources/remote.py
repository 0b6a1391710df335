"""Object stores: the filesystems of pyarrow and of fsspec, and the URIs that name them."""

import os
import posixpath
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, quote
from urllib.request import url2pathname

import pyarrow as pa
import pyarrow.fs as pafs

from gramfit.errors import SourceError
from gramfit.sources.stores import File, LocalStore, Store, short_hash

# A secret may hold "/", and a "?" that no `key=` follows is a wildcard.
_URI = re.compile(
    r"(?P<scheme>[\w+.-]+)://"
    r"(?P<user>[^/]*@|(?<=s3://)[^/:]*:[^@]*@|[^/:]*:(?!\d+/)[^@]*@)?"
    r"(?P<host>[^/?]*)(?P<path>.*?)(?P<query>\?[\w.-]+=.*)?",
    re.DOTALL,
)
_SCHEMES = {"gcs": "gs", "s3a": "s3"}
# Parameters that grant access to a web address, and may change while its contents do not.
_GRANTS = re.compile(
    r"x-(amz|goog)-.*|(access_|auth_)?token|api_?key|sig(nature)?|expires|policy|key-pair-id"
    r"|(awsaccesskey|googleaccess)id",
    re.IGNORECASE,
)
_AZURE_GRANTS = re.compile(r"s(v|s|rt?|pr?|t|e|ip?|k\w+|dd)")  # Beside "sig".
_CLOCK_SKEW = 900  # Seconds. S3 refuses a client whose clock is further out.
_VERSION_KEYS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
    "created",
)


def without_credentials(text: str) -> str:
    """A URI as a ledger knows it."""
    uri = _URI.fullmatch(text)
    if uri is None:
        return "the URI"
    path, _, query = (uri["path"] + (uri["query"] or "")).partition("?")
    if uri["scheme"] == "file":
        return url2pathname(path)
    # In a URI that pyarrow opens, the query holds only the options of the connection.
    is_web = uri["scheme"] in ("http", "https")
    return _prefix(uri["scheme"]) + uri["host"] + (_query_mark(query) if is_web else "") + path


def _query_mark(query: str) -> str:
    """Tells apart the queries that may choose other rows: by a hash, since any may be secret."""
    pairs = parse_qsl(query, keep_blank_values=True)
    if "sig" in dict(pairs):
        pairs = [pair for pair in pairs if not _AZURE_GRANTS.fullmatch(pair[0])]
    chosen = [pair for pair in pairs if not _GRANTS.fullmatch(pair[0])]
    return f"(query {short_hash(chosen)})" if chosen else ""


class ArrowStore(Store):
    def __init__(self, filesystem: pafs.FileSystem, prefix: str) -> None:
        self._filesystem = filesystem
        self.prefix = prefix

    def find(self, location: str) -> File | str | None:
        return self._entry(self._filesystem.get_file_info(location))

    def children(self, folder: str) -> Iterator[File | str]:
        found = self._filesystem.get_file_info(pafs.FileSelector(folder))
        return filter(None, map(self._entry, found))

    def walk(self, folder: str) -> Iterator[File]:
        found = self._filesystem.get_file_info(pafs.FileSelector(folder, recursive=True))
        return (entry for entry in map(self._entry, found) if isinstance(entry, File))

    def _entry(self, info: pafs.FileInfo) -> File | str | None:
        if info.type != pafs.FileType.File:
            return info.path if info.type == pafs.FileType.Directory else None
        # Whole seconds, since S3 servers may list a finer time than they give for one object.
        stamp = f"{info.size}:{(info.mtime_ns or 0) // 10**9}"
        # So an object that is new may be replaced within the second that its stamp gives.
        settled = info.mtime_ns is not None and info.mtime_ns / 1e9 < time.time() - _CLOCK_SKEW
        return File(self, info.path, self.prefix + info.path, info.size, stamp, None, settled)

    def open(self, file: File) -> pa.NativeFile:
        stream = self._filesystem.open_input_file(file.location)
        if file.version is None and (version := _version(stream)) and super().is_unchanged(file):
            file.version = version
        return stream

    def is_unchanged(self, file: File) -> bool:
        if file.version is None:
            return super().is_unchanged(file)
        with self._filesystem.open_input_file(file.location) as stream:
            return _version(stream) == file.version


def _version(stream: pa.NativeFile) -> str | None:
    metadata = stream.metadata()
    return next((metadata[key].decode() for key in _VERSION_KEYS if metadata.get(key)), None)


class FsspecStore(Store):
    errors = (Exception,)  # Each implementation has error classes of its own.

    def __init__(self, filesystem: Any, prefix: str) -> None:
        self._filesystem = filesystem
        self.prefix = prefix
        filesystem.invalidate_cache()

    def name_of(self, location: str) -> str:
        # Filesystems such as HTTP's keep the whole URI.
        return without_credentials(location) if _URI.fullmatch(location) else self.prefix + location

    def location_of(self, text: str) -> str:
        location: str = self._filesystem._strip_protocol(text)
        return location

    def find(self, location: str) -> File | str | None:
        try:
            return self._entry(self._filesystem.info(location))
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> Iterator[File | str]:
        return map(self._entry, self._filesystem.ls(folder, detail=True))

    def walk(self, folder: str) -> Iterator[File]:
        found = self._filesystem.find(folder, detail=True).values()
        return (entry for entry in map(self._entry, found) if isinstance(entry, File))

    def _entry(self, info: Mapping[str, Any]) -> File | str:
        location: str = info["name"].rstrip("/")
        if info["type"] == "directory":
            return location
        if info["size"] is None:
            raise OSError("the server does not give its size")
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
        if isinstance(version, datetime):
            version = version.timestamp()
        etag = info.get("ETag") or info.get("etag")
        stamp = f"{info['size']}:{version}"
        return File(
            self, location, self.name_of(location), info["size"], stamp, etag, bool(version)
        )

    def open(self, file: File) -> pa.NativeFile:
        return pa.PythonFile(self._filesystem.open(file.location, "rb"), mode="r")

    def is_unchanged(self, file: File) -> bool:
        self._filesystem.invalidate_cache(file.location)
        return super().is_unchanged(file)


class Locator:
    """Turns URIs, or paths on the user's filesystem, into stores and locations within them."""

    def __init__(self, filesystem: Any, local: LocalStore) -> None:
        self._filesystem = filesystem
        self._local = local
        self._stores: dict[object, tuple[Store, str]] = {}

    def locate(self, text: str) -> tuple[Store, str]:
        uri = _URI.fullmatch(text)
        if self._filesystem is not None:
            key, path = None, uri["host"] + uri["path"] if uri else text
        elif uri is None:
            return self._local, text
        elif uri["scheme"] == "file":
            return self._local, url2pathname(uri["path"])
        else:
            key, path = uri.group("scheme", "user", "host", "query"), uri["path"]
        if key not in self._stores:
            self._stores[key] = _connect(*key) if key else self._adopt(self._filesystem)
        store, root = self._stores[key]
        if isinstance(store, FsspecStore) and not root:
            return store, store.location_of(text)
        return store, (posixpath.join(root, path.lstrip("/")) if root else path).rstrip("/")

    def _adopt(self, filesystem: Any) -> tuple[Store, str]:
        if isinstance(filesystem, pafs.SubTreeFileSystem):
            store, root = self._adopt(filesystem.base_fs)
            return store, posixpath.join(root, filesystem.base_path)
        if isinstance(filesystem, pafs.PyFileSystem) and hasattr(filesystem.handler, "fs"):
            return self._adopt(filesystem.handler.fs)
        if isinstance(filesystem, pafs.LocalFileSystem):
            return self._local, ""
        if isinstance(filesystem, pafs.FileSystem):
            return ArrowStore(filesystem, _prefix(filesystem.type_name)), ""
        if not hasattr(filesystem, "invalidate_cache"):
            raise SourceError(
                f"filesystem= was given a {type(filesystem).__name__}. "
                "Pass a filesystem object of pyarrow.fs or of fsspec."
            )
        protocol = filesystem.protocol
        protocol = protocol if isinstance(protocol, str) else protocol[0]
        if protocol == "file":
            return self._local, ""
        if protocol == "dir":
            store, root = self._adopt(filesystem.fs)
            return store, posixpath.join(root, filesystem.path)
        return FsspecStore(filesystem, _prefix(protocol) + _container(filesystem)), ""


def _container(filesystem: Any) -> str:
    """The archive or the server that an fsspec filesystem's paths lie in and do not name."""
    from fsspec.archive import AbstractArchiveFileSystem  # type: ignore[import-untyped]

    options = filesystem.storage_options
    if not isinstance(filesystem, AbstractArchiveFileSystem):
        return str(options.get("host", ""))
    archive = options.get("fo") or filesystem.storage_args[0]
    if not isinstance(archive, str | os.PathLike):
        archive = getattr(archive, "full_name", None) or getattr(archive, "name", None)
    if not isinstance(archive, str | os.PathLike):
        return f"({short_hash(filesystem.find('', detail=True))})!/"
    text = os.fspath(archive).rpartition("::")[2]
    if "://" not in text and "target_protocol" in options:
        text = f"{options['target_protocol']}://{text}"
    return (without_credentials(text) if "://" in text else os.path.realpath(text)) + "!/"


def _prefix(scheme: str) -> str:
    return f"{_SCHEMES.get(scheme, scheme)}://"


def _connect(scheme: str, user: str | None, host: str, query: str | None) -> tuple[Store, str]:
    user = quote(user[:-1], safe=":%") + "@" if user else ""
    try:
        filesystem, root = pafs.FileSystem.from_uri(f"{scheme}://{user}{host}/{query or ''}")
    except (pa.ArrowException, OSError, ValueError, ImportError):
        pass  # The error is dropped, not chained, since it may quote the credentials.
    else:
        prefix = _prefix(scheme)
        if root.strip("/") != host:  # The host is a server or an account, not a bucket.
            prefix += host if root.startswith("/") else f"{host}/"
        return ArrowStore(filesystem, prefix), root or "/"
    raise SourceError(
        f"Cannot open {scheme}://{host}. Check its name, its options and the connection, "
        "or pass a filesystem of pyarrow.fs or fsspec as filesystem=."
    )
