"""Paths, folders and patterns to a list of files, each once and in a fixed order."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any
from urllib.parse import unquote

from gramfit.errors import SourceError
from gramfit.sources.stores import File, LocalStore, Store, is_hidden, is_hidden_folder
from gramfit.sources.table_logs import Folder, folders_without_logs, live_files

_WILDCARD = re.compile(r"[*?[]")


def list_files(paths: Iterable[str | os.PathLike[str]], filesystem: Any = None) -> list[File]:
    texts = [os.fspath(path) for path in paths]
    local = LocalStore()
    places: Iterable[tuple[Store, str]] = ((local, text) for text in texts)
    if filesystem is not None or any("://" in text for text in texts):
        from gramfit.sources.remote import Locator

        places = map(Locator(filesystem, local).locate, texts)
    files: dict[str, File] = {}
    without_logs: set[Folder] = set()
    for text, (store, location) in zip(texts, places, strict=True):
        location = _absolute(location) if store is local else location
        found = _files_at(store, location, without_logs)
        # Writers put "%20" in keys as it is, but a URI may also mean a space by it.
        if not found and store.remote and "://" in text and unquote(location) != location:
            found = _files_at(store, unquote(location), without_logs)
        if not found:
            raise _no_files(store.name_of(location), exists=found is not None)
        for file in found:
            files.setdefault(file.path, file)
    return live_files(list(files.values()), without_logs)


def _no_files(name: str, *, exists: bool) -> SourceError:
    if not exists:
        return SourceError(f"There is no file or folder {name}. Check the path.")
    return SourceError(
        f"No data file was found at {name}. Check the path; names that start with "
        '"_" or "." are read only when given in full.'
    )


def _absolute(path: str) -> str:
    if not path or "\0" in path:
        raise SourceError(f"{path!r} is not a path. Give a file, a folder or a pattern.")
    path = os.path.expanduser(path)
    # After a link, ".." leads to the parent of its target, which only the filesystem knows.
    return (os.path.realpath if ".." in path else os.path.abspath)(path).replace(os.sep, "/")


def _files_at(store: Store, location: str, without_logs: set[Folder]) -> list[File] | None:
    """None if it is neither a pattern nor the location of anything."""
    name = store.name_of(location)
    try:
        found = store.find(location)
        if isinstance(found, File):
            return [found]
        if found is not None:
            files = list(store.walk(found))
            if store.remote:
                without_logs |= folders_without_logs(store, found, files)
                files = list(_visible(files, found))
        elif _WILDCARD.search(name):
            files = list(_matches(store, *_split_pattern(store, location)))
        else:
            return None
    except SourceError:
        raise
    except store.errors as error:
        store.fail("list", location, error, "Check the path and the permissions")
    for file in files:
        file.listed_through = name
    return sorted(files, key=attrgetter("location"))


def _visible(walked: Iterable[File], folder: str) -> Iterator[File]:
    for file in walked:
        *folders, name = file.location[len(folder) :].split("/")
        if not is_hidden(name) and not (folders and any(map(is_hidden_folder, folders))):
            yield file


def _split_pattern(store: Store, pattern: str) -> tuple[str, list[str]]:
    """The deepest folder that the pattern names outright, and the segments below it."""
    segments = pattern.split("/")
    for depth, segment in enumerate(segments):
        if _WILDCARD.search(segment) and not store.find("/".join(segments[: depth + 1])):
            break
    # A shell takes both for "none of", and fnmatch only one.
    below = [segment.replace("[^", "[!") for segment in segments[depth:]]
    return "/".join(segments[:depth]) or ("/" if depth else ""), below


def _matches(store: Store, place: File | str | None, segments: Sequence[str]) -> Iterator[File]:
    if isinstance(place, str) and place:
        place = store.find(place)
    if isinstance(place, File) and not segments:
        yield place
    if not isinstance(place, str):
        return
    if not segments:
        yield from _visible(store.walk(place), place)
    elif "**" in segments:
        for file in _visible(store.walk(place), place):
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
