"""A file's entry in a ledger: making one, and telling whether a file is the one that it records."""

import os
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from gramfit.errors import StateError
from gramfit.sources import File, Portion
from gramfit.sources.copies import read_each
from gramfit.sources.stores import SAMPLED, LocalStore, Store
from gramfit.state.ledger import ID_PREFIX, Entry, Ledger


def entries_of(portions: Iterable[Portion], files: Mapping[str, File]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path, fingerprint, start, stop, parts in portions:
        entry = Entry(fingerprint, "", parts, ((start, stop),))
        entries[path] = entries[path].joined(entry, path) if path in entries else entry
    read_each(File.sample, [files[path] for path in entries])
    return {path: held_by(files[path], entry) for path, entry in entries.items()}


def held_by(file: File, entry: Entry) -> Entry:
    """The entry, under this file's path."""
    link = file.name if file.name != file.path else ""
    return restamped(file, entry)._replace(sample=file.sample(), link=link)


def restamped(file: File, entry: Entry) -> Entry:
    stamp = file.stamp if file.stamp_is_proof else ""
    return entry._replace(stamp=stamp, size=file.size, inode=file.inode, ctime=file.ctime)


def is_untouched(file: File, entry: Entry) -> bool:
    """Whether the listing alone shows that the file at an entry's path is unchanged."""
    return entry.stamp == file.stamp and entry.ctime in (0, file.ctime)


def is_unchanged(file: File, entry: Entry) -> bool:
    if is_untouched(file, entry):
        return True
    if file.fingerprint() == entry.fingerprint:
        return not entry.may_differ_unseen(file.stamp)
    # An object's version changes when the same bytes are uploaded again.
    return is_whole(entry.sample) and file.sample() == entry.sample


def is_whole(digest: str) -> bool:
    """Whether a sample, or a local file's fingerprint, is a hash of every byte."""
    return bool(digest) and not digest.startswith(SAMPLED)


def is_local(key: str) -> bool:
    return "://" not in key


def holder_of(key: str, entry: Entry, store: Store | None = None) -> File | None:
    """The file at an entry's path, if it is unchanged. An object needs its store."""
    found = (store or LocalStore()).file_at(key)
    return found if found and is_unchanged(found, entry) else None


def key_of(given: str | os.PathLike[str] | int, ledger: Ledger) -> str:
    """The key of an id, or of a file by any name that it has or had when it was counted."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
    if not is_local(text):
        from gramfit.sources.remote import without_credentials

        text = without_credentials(text)
    path = os.path.abspath(os.path.expanduser(text))
    for key in (ID_PREFIX + text, text, os.path.realpath(path), path, unquote(text)):
        if ledger.get(key):
            return key
    file = LocalStore().file_at(path)
    for key, entry in ledger.entries.items():
        if entry.link == path or (file and (entry.inode, entry.stamp) == (file.inode, file.stamp)):
            return key
    raise StateError(f"The state has not counted {text}. Its `files` lists those that it has.")
