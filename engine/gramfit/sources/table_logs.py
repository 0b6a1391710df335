"""Folders whose log says which of their files hold live rows."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import unquote

from gramfit.errors import SourceError
from gramfit.sources.stores import File, Store, request_each

Folder = tuple[Store, str]

_SPARK_SINK = "_spark_metadata"
_ICEBERG = "metadata"
_REFUSED = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    ".hoodie": ("a Hudi", "a Spark DataFrame of it"),
    _ICEBERG: ("an Iceberg", "PyIceberg's table.scan().to_arrow_batch_reader()"),
}
_LOGS = (_SPARK_SINK, *_REFUSED)
_TRANSACTION = re.compile(r"-tid-(\d+)-")  # In the name of a file that Databricks wrote.


def folders_without_logs(store: Store, root: str, walked: Iterable[File]) -> set[Folder]:
    """Those in which a walk that leaves nothing out saw no log, so that they need no request."""
    seen, marked = set(), set()
    for folder in set(map(_folder_of, walked)):
        while len(folder) >= len(root) and folder:
            seen.add(folder)
            folder, _, name = folder.rpartition("/")
            if name in _LOGS:
                marked.add(folder)
    return {(store, folder) for folder in seen - marked}


def live_files(files: list[File], without_logs: Collection[Folder]) -> list[File]:
    """The files, less those that a log leaves out. A table with a richer log is refused."""
    folders = [folder for folder in _folders_above(files) if folder not in without_logs]
    logs = request_each(_log_in, folders, remote=sum(store.remote for store, _ in folders) > 2)
    dead = set(_uncommitted(files))
    for (store, folder), log in zip(folders, logs, strict=True):
        if log in _REFUSED:
            table, source = _REFUSED[log]
            raise SourceError(
                f"{store.name_of(folder)} is {table} table. Read as bare files, it would "
                f"count rows that were deleted or replaced. Pass {source} as the source."
            )
        if log == _SPARK_SINK:
            logged = _sink_names(store, f"{folder}/{log}")
            inside = (f for f in files if f.store is store and f.location.startswith(f"{folder}/"))
            dead.update(file.path for file in inside if _name_of(file) not in logged)
    if len(dead) == len(files):
        raise SourceError(
            f"Spark's log has no commit of {files[0].name}, nor of any other file that was given. "
            "Wait for the job that writes them to finish."
        )
    return [file for file in files if file.path not in dead] if dead else files


def _folder_of(file: File) -> str:
    return file.location.rpartition("/")[0]


def _name_of(entry: File | str) -> str:
    return (entry.location if isinstance(entry, File) else entry).rpartition("/")[2]


def _folders_above(files: Sequence[File]) -> Iterator[Folder]:
    """Each folder, at any height, that could be the root of a table."""
    seen = set()
    for store, folder in {(file.store, file.location.rpartition("/")[0]): None for file in files}:
        # Web servers have no folders to look in.
        while folder and "://" not in folder and (store, folder) not in seen:
            seen.add((store, folder))
            parent, _, name = folder.rpartition("/")
            if "=" not in name:
                yield store, folder
            folder = parent


def _log_in(place: Folder) -> str | None:
    store, folder = place
    with suppress(*store.errors):  # Permission may cover the data and not the folders above it.
        for log in _LOGS:
            location = f"{folder}/{log}"
            if store.is_folder(location) and (log != _ICEBERG or _is_iceberg_log(store, location)):
                return log
    return None


def _is_iceberg_log(store: Store, folder: str) -> bool:
    """Other things may have a folder of that name too."""
    return any(".metadata.json" in _name_of(entry) for entry in store.children(folder))


def _sink_names(store: Store, log: str) -> set[str]:
    """The files that a Spark stream has committed. Each has a random name of its own."""
    names: set[str] = set()
    for _, entry in sorted(_entries(store, log, r"(\d+)(\.compact)?"), key=lambda e: -int(e[0])):
        with _parsing(entry) as text:
            _version, *lines = text.splitlines()
            names.update(unquote(json.loads(line)["path"]).rpartition("/")[2] for line in lines)
        if entry.location.endswith(".compact"):  # It repeats all the entries before it.
            break
    return names


def _uncommitted(files: Sequence[File]) -> Iterator[str]:
    """The paths of files that a Databricks job left unfinished, or that a later one removed."""
    folders: dict[Folder, list[File]] = {}
    marked = {(file.store, _folder_of(file)) for file in files if "-tid-" in file.location}
    for file in files if marked else ():
        if (folder := (file.store, _folder_of(file))) in marked and "://" not in folder[1]:
            folders.setdefault(folder, []).append(file)
    for (store, location), members in folders.items():
        begun, added, removed = set(), set(), set()
        for transaction, marker in _entries(store, location, r"_(?:started|committed)_(\w+)"):
            begun.add(transaction)
            if _name_of(marker).startswith("_committed_") and marker.size:
                with _parsing(marker) as text:
                    commit = json.loads(text)
                    added.update(commit["added"])
                    removed.update(commit["removed"])
        for file in members:
            name = _name_of(file)
            is_pending = name not in added and not begun.isdisjoint(_TRANSACTION.findall(name))
            if is_pending or name in removed:
                yield file.path


def _entries(store: Store, folder: str, pattern: str) -> list[tuple[str, File]]:
    """The files in the folder whose names match, each with what the pattern captures."""
    entries = []
    try:
        for child in store.children(folder):
            if match := re.fullmatch(pattern, _name_of(child)):
                found = child if isinstance(child, File) else store.find(child)
                entries += [(match[1], found)] if isinstance(found, File) else []
    except store.errors as error:
        store.fail("list", folder, error, "Check the permissions")
    return entries


@contextmanager
def _parsing(entry: File) -> Iterator[bytes]:
    with entry.reading() as stream:
        text = stream.read()
    try:
        yield text
    except (ValueError, LookupError, TypeError):
        raise SourceError(
            f"{entry.name} should say which files hold live rows, but it is damaged or of an "
            "unknown format. Pass a Spark DataFrame of the folder as the source."
        ) from None
