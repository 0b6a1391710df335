"""Paths, folders and patterns to a list of files, each once and in a fixed order."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from gramfit.errors import SourceError
from gramfit.sources.stores import File, LocalStore, Store, is_hidden, is_hidden_folder

_WILDCARD = re.compile(r"[*?[]")


def list_files(paths: Iterable[str | os.PathLike[str]], filesystem: Any = None) -> list[File]:
    texts = [os.fspath(path) for path in paths]
    local = LocalStore()
    places: Iterable[tuple[Store, str]] = ((local, text) for text in texts)
    if filesystem is not None or any("://" in text for text in texts):
        from gramfit.sources.remote import Locator

        places = map(Locator(filesystem, local).locate, texts)
    files: dict[str, File] = {}
    for store, location in places:
        for file in _files_at(store, _absolute(location) if store is local else location):
            files.setdefault(file.path, file)
    listed = list(files.values())
    _refuse_table_formats(listed)
    return listed


def _absolute(path: str) -> str:
    if not path or "\0" in path:
        raise SourceError(f"{path!r} is not a path. Give a file, a folder or a pattern.")
    path = os.path.expanduser(path)
    # After a link, ".." leads to the parent of its target, which only the filesystem knows.
    return (os.path.realpath if ".." in path else os.path.abspath)(path).replace(os.sep, "/")


def _files_at(store: Store, location: str) -> list[File]:
    name = store.name_of(location)
    try:
        found = store.find(location)
        if isinstance(found, File):
            return [found]
        if found is not None:
            files = list(_contents(store, found))
        elif _WILDCARD.search(name):
            files = list(_matches(store, *_split_pattern(store, location)))
        else:
            raise SourceError(f"There is no file or folder {name}. Check the path.")
    except SourceError:
        raise
    except store.errors as error:
        store.fail("list", location, error, "Check the path and the permissions")
    if not files:
        raise SourceError(
            f"No data file was found at {name}. Check the path; names that start with "
            '"_" or "." are read only when given in full.'
        )
    for file in files:
        file.given = name
    return sorted(files, key=attrgetter("location"))


def _contents(store: Store, folder: str) -> Iterator[File]:
    for file in store.walk(folder):
        *folders, name = file.location[len(folder) :].split("/")
        if not is_hidden(name) and not (folders and any(map(is_hidden_folder, folders))):
            yield file


def _split_pattern(store: Store, pattern: str) -> tuple[str, list[str]]:
    """The deepest folder that the pattern names outright, and the segments below it."""
    segments = pattern.split("/")
    for depth, segment in enumerate(segments):
        if _WILDCARD.search(segment) and not store.find("/".join(segments[: depth + 1])):
            break
    return "/".join(segments[:depth]) or ("/" if depth else ""), segments[depth:]


def _matches(store: Store, place: File | str | None, segments: Sequence[str]) -> Iterator[File]:
    if isinstance(place, str) and place:
        place = store.find(place)
    if isinstance(place, File) and not segments:
        yield place
    if not isinstance(place, str):
        return
    if not segments:
        yield from _contents(store, place)
    elif "**" in segments:
        for file in _contents(store, place):
            if _fits(file.location[len(place) :].lstrip("/").split("/"), segments):
                yield file
    elif not _WILDCARD.search(segments[0]):
        yield from _matches(store, f"{place}/{segments[0]}", segments[1:])
    else:
        fits = re.compile(fnmatch.translate(segments[0])).match
        for child in store.children(place):
            name = (child.location if isinstance(child, File) else child).rpartition("/")[2]
            if fits(name) and (not is_hidden_folder(name) or is_hidden(segments[0])):
                yield from _matches(store, child, segments[1:])


def _fits(names: Sequence[str], segments: Sequence[str]) -> bool:
    """Whether the pattern matches the file with this path, or a folder that holds it."""
    if not segments or not names:
        return not segments
    if segments[0] == "**":
        return _fits(names, segments[1:]) or _fits(names[1:], segments)
    return fnmatch.fnmatchcase(names[0], segments[0]) and _fits(names[1:], segments[1:])


def _refuse_table_formats(files: Sequence[File]) -> None:
    """Refuse files of a table whose log says which of its rows are live."""
    seen = set()
    for store, folder in {(file.store, file.location.rpartition("/")[0]) for file in files}:
        # Web servers have no folders to look in.
        while folder and "://" not in folder and (store, folder) not in seen:
            seen.add((store, folder))
            parent, _, name = folder.rpartition("/")
            if "=" not in name and (table := _table_format(store, folder)):
                raise SourceError(
                    f"{store.name_of(folder)} is {table[0]} table. Read as bare files, it would "
                    f"count rows that were deleted or replaced. Pass {table[1]} as the source."
                )
            folder = parent


def _table_format(store: Store, folder: str) -> tuple[str, str] | None:
    try:
        if store.find(f"{folder}/_delta_log"):
            return "a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"
        if store.find(f"{folder}/.hoodie"):
            return "a Hudi", "a Spark DataFrame of it"
        if isinstance(store.find(f"{folder}/metadata"), str) and any(
            _matches(store, f"{folder}/metadata", ["*.metadata.json*"])
        ):
            return "an Iceberg", "PyIceberg's table.scan().to_arrow_batch_reader()"
    except store.errors:
        pass  # Permission may cover the data and not the folders above it.
    return None
