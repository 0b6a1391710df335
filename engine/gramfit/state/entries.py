"""A file's entry in a ledger: making one, and telling whether a file is the one that it records."""

import os
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from gramfit.errors import StateError
from gramfit.sources import File, Portion
from gramfit.sources.file_identity import FileFacts
from gramfit.sources.stores import LocalStore, Store, covers_all_bytes, is_uri, read_each
from gramfit.state.checksums import NO_CHECKSUM, Checksums
from gramfit.state.ledger import ID_PREFIX, Entry, Ledger


def entries_of(
    portions: Iterable[Portion], files: Mapping[str, File], checksums: Checksums
) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path, fingerprint, start, stop, parts in portions:
        entry = Entry(fingerprint, parts, ((start, stop),))
        entries[path] = entries[path].joined(entry, path) if path in entries else entry
    read_each(File.portable_hash, [files[path] for path in entries])
    for path, entry in entries.items():
        fields = _fields_from(files[path])
        found = checksums.get(files[path].name, NO_CHECKSUM)
        fields |= {"has_no_rows": not found.rows, "checksum": found.total}
        fields |= {"is_varied": found.is_varied, "sample": found.sample}
        entries[path] = Entry(entry.fingerprint, entry.parts, entry.ranges, **fields)
    return entries


def entry_at(file: File, entry: Entry) -> Entry:
    """The entry, updated to describe the file that now holds its rows."""
    return entry._replace(fingerprint=file.fingerprint(), **_fields_from(file))


def _fields_from(file: File) -> dict[str, Any]:
    return {
        "stamp": file.stamp if file.stamp_is_reliable else "",
        "size": file.size,
        "inode": file.inode,
        "ctime": file.ctime,
        "portable_hash": file.portable_hash(),
        "link": "" if (name := file.name) == file.path else name,
    }


def is_unchanged_by_listing(file: File, entry: Entry) -> bool:
    """Whether the listing alone shows that the file at an entry's path is unchanged."""
    return entry.stamp == file.stamp and entry.ctime in (0, file.ctime)


def is_unchanged(file: File, entry: Entry) -> bool:
    if is_unchanged_by_listing(file, entry):
        return True
    if file.fingerprint() == entry.fingerprint:
        return not entry.may_be_edited(file.stamp)
    # An object's version changes when the same bytes are uploaded again.
    return covers_all_bytes(entry.portable_hash) and file.portable_hash() == entry.portable_hash


def may_hide_edit(file: File, entry: Entry) -> bool:
    """Whether a file that passes for the entry's was only sampled, and has a new change time."""
    is_sampled = not covers_all_bytes(entry.fingerprint)
    return is_sampled and bool(entry.ctime and file.ctime) and entry.ctime != file.ctime


def begins_with(file: File, entry: Entry) -> bool:
    """Whether the file starts with all the bytes that the entry's file had."""
    if entry.size > file.size:
        return False
    head = file.head(entry.size)
    if entry.portable_hash and head.portable_hash() != entry.portable_hash:
        return False
    # An object's fingerprint, which has no inode beside it, says nothing of its bytes.
    is_object = entry.portable_hash and not (entry.inode and file.inode)
    return bool(is_object) or head.fingerprint() == entry.fingerprint


def with_copy(entry: Entry, copy: str) -> Entry:
    """The entry, with that key among those of the files that were skipped as links or copies."""
    others = (other for other in entry.copies if path_of_copy(other) != path_of_copy(copy))
    return entry if copy in entry.copies else entry._replace(copies=(*others, copy))


def with_copies(ledger: Ledger, copies: Iterable[tuple[str, str]]) -> Ledger:
    """Takes each copy's key, with the key of its original's entry."""
    for copy, original in copies:
        if entry := ledger.get(original):
            ledger = ledger.with_entries({original: with_copy(entry, copy)})
    return ledger


def copy_key(file: File) -> str:
    """Spares a skipped copy from being compared again by every update."""
    times = f"{file.stamp.replace(' ', '_')}:{file.ctime}" if file.stamp_is_reliable else ""
    return times + copy_key_at(file.path)


def copy_key_at(path: str) -> str:
    """The key of a copy whose times are unknown."""
    return f" {path}"


def path_of_copy(key: str) -> str:
    return key.partition(" ")[2]


def facts_of(key: str, entry: Entry, found: File | None, *, vanished: bool) -> FileFacts:
    """What is known of a counted file. `found` has its contents now, if any file is known to."""
    inode, stamp = (found or entry).inode, (found or entry).stamp
    local_hash = "" if is_uri(key) else entry.fingerprint
    name = entry.link or key
    return FileFacts(name, inode, stamp, entry.portable_hash, local_hash, found, vanished)


def current_facts(key: str, entry: Entry, store: Store | None = None) -> FileFacts:
    """As `facts_of`, after looking at its path. An object needs a store that reaches it."""
    if not is_uri(key):
        store = LocalStore()
    elif not (store and store.reaches(key)):
        return facts_of(key, entry, None, vanished=False)
    found = store.file_at(key)
    found = found if found and is_unchanged(found, entry) else None
    # If the path has become a link, the file has moved to where that leads.
    return facts_of(key, entry, found, vanished=found is None or found.path != key)


def key_of(given: str | os.PathLike[str] | int, ledger: Ledger) -> str:
    """The key of an id, or of a file by any name that it has or had when it was counted."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
    if is_uri(text):
        from gramfit.sources.remote import without_credentials  # Which imports pyarrow.fs.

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
