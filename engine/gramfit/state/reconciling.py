"""Listed files against a ledger: which are new, counted, moved, copied, rewritten or deleted."""

from posixpath import basename
from typing import NamedTuple

from gramfit.errors import StateError
from gramfit.sources import File, FileSource
from gramfit.sources.copies import (
    clashing_keys,
    copy_refusal,
    holds_rows,
    read_each,
    repeats_in,
    same_bytes,
)
from gramfit.state import deletions
from gramfit.state.deletions import Folders
from gramfit.state.entries import (
    held_by,
    holder_of,
    is_local,
    is_unchanged,
    is_untouched,
    is_whole,
    restamped,
)
from gramfit.state.ledger import ID_PREFIX, Entry
from gramfit.state.state import State


class Reconciled(NamedTuple):
    state: State  # With moved files under their new paths, and without the sums that must go.
    unread: FileSource
    known: list[str]  # Counted already, wholly or in part, under any name.
    replaced: tuple[str, ...]
    removed: tuple[str, ...]


def reconcile(state: State, source: FileSource, folders: Folders) -> Reconciled:
    """Opens no counted file that the listing shows to be untouched."""
    matching = _Matching(state, source)
    new = matching.new_files()
    repeats = repeats_in(source, new, state.recipe.defaults.duplicates, StateError)
    unlisted = matching.unlisted()
    followed = deletions.in_moved_folders(unlisted, matching.moves(), source.files)
    unlisted |= followed
    replaced = _rewritten(state, source, unlisted)
    new = [file for file in new if file.path not in repeats]
    unlisted = {key: entry for key, entry in unlisted.items() if key not in replaced}
    removed = _deleted(state, new, unlisted, folders)

    state = state.with_ledger(state.ledger.with_entries(followed)).without([*replaced, *removed])
    ledger = state.ledger.without(matching.moved) if matching.moved else state.ledger
    ledger = ledger.with_entries(matching.updated)
    unknown = {file.path for file in new}
    known = [file.path for file in source.files if file.path not in unknown]
    begun = {path: e.ranges for path in known if (e := ledger.get(path)) and not e.whole}
    unread = source.only(f for f in source.files if f.path in unknown or f.path in begun)
    return Reconciled(state.with_ledger(ledger), unread.without(begun), known, replaced, removed)


class _Matching:
    """Finds the entry, if any, that holds each listed file's rows."""

    def __init__(self, state: State, source: FileSource) -> None:
        self._state, self._source = state, source
        self._entries, self._duplicates = state.ledger.entries, state.recipe.defaults.duplicates
        self._holders: dict[str, File] = {}  # By key, the file that has an entry's contents now.
        self.updated: dict[str, Entry] = {}
        self.moved: set[str] = set()  # Keys whose entries are in `updated` under other paths.

    def new_files(self) -> list[File]:
        strangers = [file for file in self._source.files if not self._is_in_place(file)]
        if not strangers:
            return []
        by_hash: dict[str, list[str]] = {}
        copies: dict[str, str] = {}
        sizes: set[int] = set()
        unsampled: set[int] = set()  # The sizes of entries from version 1; 0 may be any.
        for key, entry in self._entries.items():
            if not (entry.is_empty or key.startswith(ID_PREFIX)):
                by_hash.setdefault(entry.sample or entry.fingerprint, []).append(key)
                (sizes if entry.sample else unsampled).add(entry.size)
                copies.update(dict.fromkeys(entry.copies, key))

        def keys_like(file: File) -> list[str]:
            if key := copies.get(_mark(file)):
                return [key]
            hashes = {file.sample()} if file.size in sizes else set()
            hashes |= {file.fingerprint()} if unsampled & {0, file.size} else set()
            return [key for digest in sorted(hashes) for key in by_hash.get(digest, ())]

        alike = zip(strangers, read_each(keys_like, strangers), strict=True)
        return [file for file, keys in alike if not (keys and self._is_counted(file, keys))]

    def unlisted(self) -> dict[str, Entry]:
        """The entries of files whose contents the listing did not lead to."""
        found, entries = self._holders, self._entries.items()
        return {k: e for k, e in entries if k not in found and not k.startswith(ID_PREFIX)}

    def moves(self) -> dict[str, File]:
        """The moved files, by their old names."""
        return {self._entries[key].link or key: self._holders[key] for key in self.moved}

    def _is_in_place(self, file: File) -> bool:
        entry = self._entries.get(file.path)
        if entry is None or not is_unchanged(file, entry):
            return False
        self._holders[file.path] = file
        if not is_untouched(file, entry):
            entry = entry._replace(fingerprint=file.fingerprint())
        elif entry.size and (entry.inode, bool(entry.sample)) == (file.inode, True):
            return True
        if not entry.sample and file.store.remote:  # A version alone does not survive a move.
            entry = held_by(file, entry)
        elif not (entry.sample or entry.inode) and file.name != file.path:
            entry = entry._replace(link=file.name)
        self.updated[file.path] = restamped(file, entry)
        return True

    def _is_counted(self, file: File, keys: list[str]) -> bool:
        """Whether the file's rows are those of one of these entries, whose hashes it shares."""

        def unlikeness(key: str) -> tuple[bool, ...]:
            entry = self._entries[key]
            return entry.inode != file.inode, key in self._holders, basename(key) != name

        name = basename(file.path)
        return any(self._matches(file, key) for key in sorted(keys, key=unlikeness))

    def _matches(self, file: File, key: str) -> bool:
        entry = self._entries[key]
        old_name, proven = entry.link or key, self._is_proven(file, key)
        if proven is False or (key == file.path and key not in self._holders):
            return False
        reachable = is_local(key) or (file.store.reaches(key) and "://" not in file.location)
        holder = self._holders.get(key)
        if holder is None and reachable:
            holder = holder_of(key, entry, None if is_local(key) else file.store)
        gone = reachable and (holder is None or holder.path == file.path)
        inode, stamp = (holder.inode, holder.stamp) if holder else (entry.inode, entry.stamp)
        same_inode = bool(inode) and (inode, stamp) == (file.inode, file.stamp)
        clashing = clashing_keys(file.name, old_name)
        if gone and (design := self._state.design):
            clashing.intersection_update(design.columns)  # Others leave a moved file's rows alone.
        if clashing:
            return False
        if not (same_inode or (gone and self._has_moved(file, key, bool(proven)))):
            if self._duplicates == "count":
                return False
            if _mark(file) not in entry.copies and not holds_rows(self._source, file):
                return False
            if holder and not proven and not same_bytes(file, holder):
                return False
            if self._duplicates is None:
                raise StateError(copy_refusal(file.name, f"{old_name}, which was counted"))
        self._record(file, key, None if gone else holder or file)
        return True

    def _is_proven(self, file: File, key: str) -> bool | None:
        """Whether the file has the entry's bytes; None if only samples of them agree."""
        entry = self._entries[key]
        if is_whole(entry.sample) or _mark(file) in entry.copies:
            return True
        if file.store.remote or not is_local(key):
            return None
        return file.fingerprint() == entry.fingerprint and (is_whole(entry.fingerprint) or None)

    def _has_moved(self, file: File, key: str, proven: bool) -> bool:
        """Whether the file is a vanished one, and not merely like it.

        A move keeps the time, except in an object store. A copied folder keeps its files' names.
        """
        if file.stamp == self._entries[key].stamp and not file.store.remote:
            return True
        named_alike = basename(key) == basename(file.path)
        return self._duplicates != "count" and (file.store.remote or (proven and named_alike))

    def _record(self, file: File, key: str, holder: File | None) -> None:
        entry = self._entries[key]
        if holder is None or not (entry.whole or key in self._holders):
            self.moved.add(key)
            self.updated[file.path] = held_by(file, entry)._replace(fingerprint=file.fingerprint())
            holder = file
        elif key not in self.moved and file.stamp_is_proof and _mark(file) not in entry.copies:
            entry = self.updated.get(key, entry)
            self.updated[key] = entry._replace(copies=(*entry.copies, _mark(file)))
        self._holders[key] = holder


def _mark(file: File) -> str:
    """Spares a skipped copy from being compared again by every update."""
    return f"{file.stamp}:{file.ctime} {file.path}"


def _rewritten(state: State, source: FileSource, unlisted: dict[str, Entry]) -> tuple[str, ...]:
    """The keys of the entries whose paths, or links, now lead to other contents."""
    if not unlisted:
        return ()
    listed = {name: file for file in source.files for name in (file.name, file.path)}
    keys = []
    for key, entry in unlisted.items():
        if file := listed.get(key) or listed.get(entry.link):
            if not (state.recipe.per_file or entry.is_empty):
                raise _changed(file, key, entry)
            keys.append(key)
    return tuple(keys)


def _deleted(
    state: State, new: list[File], unlisted: dict[str, Entry], folders: Folders
) -> tuple[str, ...]:
    """The keys of the vanished files whose rows are to go."""
    answer, per_file = state.recipe.defaults.deleted, state.recipe.per_file
    if answer == "remove":
        return tuple(key for key, entry in unlisted.items() if folders.have_lost(key, entry))
    held = {key: entry for key, entry in unlisted.items() if not entry.is_empty}
    if answer == "keep":
        if new and held:
            deletions.refuse_replacements(new, held, folders, per_file)
    elif lost := [
        entry.link or key for key, entry in held.items() if folders.have_lost(key, entry)
    ]:
        raise deletions.refusal(lost, per_file)
    return ()


def _changed(file: File, key: str, entry: Entry) -> StateError:
    cause, remedy = "has changed since it was counted", "Restore it"
    if file.path != key and file.name == file.path:
        cause = f"has changed since it was counted as {key}"
    elif file.path != key:
        cause = f"now leads to {file.path}, and led to {key} when it was counted"
        remedy = "If those are new rows, give that path instead. If not, restore the link"
    elif file.fingerprint() == entry.fingerprint:
        cause = "has a new modification time, and is too large for its fingerprint to show no edit"
        if not file.store.remote:
            seconds, nanoseconds = divmod(int(entry.stamp.rpartition(":")[2]), 10**9)
            touch = f"touch -d @{seconds}.{nanoseconds:09}"
            remedy = (
                f"If its rows are the same, put its time back with `{touch}`. If not, restore it"
            )
    return StateError(
        f"{file.name} {cause}. {remedy} or leave it out, or make the state again; with "
        "per_file=True, new contents replace the old."
    )
