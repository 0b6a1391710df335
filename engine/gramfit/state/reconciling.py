"""Listed files against a ledger: which are new, counted, moved, copied, rewritten or deleted."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from posixpath import basename
from typing import NamedTuple

from gramfit.errors import StateError
from gramfit.passes.reading.conversion import Converter
from gramfit.sources import File, FileSource
from gramfit.sources.copies import repeats_in
from gramfit.sources.file_identity import FileFacts, Relation, copy_refusal, relation
from gramfit.sources.shared_rows import holds_rows, may_hold_rows_of
from gramfit.sources.stores import read_each
from gramfit.state import deletions
from gramfit.state.deletions import Folders
from gramfit.state.entries import (
    copy_key,
    current_facts,
    entry_at,
    facts_of,
    is_unchanged,
    is_unchanged_by_listing,
    may_hide_edit,
    path_of_copy,
    with_copy,
)
from gramfit.state.ledger import ID_PREFIX, Entry, incomplete
from gramfit.state.state import State


class Reconciled(NamedTuple):
    state: State  # With moved files under their new paths, and without the sums that must go.
    unread: FileSource
    known: list[str]  # Counted already, wholly or in part, under any name.
    replaced: tuple[str, ...]
    removed: tuple[str, ...]
    doubtful: list[File]  # Known, but perhaps edited between the bytes that were sampled.
    copies: list[tuple[str, str]]  # The keys of skipped files, and of originals that may be unread.


def reconcile(state: State, source: FileSource, folders: Folders) -> Reconciled:
    """Opens no counted file that the listing shows to be untouched."""
    matching = _Matching(state, source)
    repeats = repeats_in(source, matching.new, state.recipe.defaults.duplicates, for_ledger=True)
    new = [file for file in matching.new if file.path not in repeats]
    unlisted = matching.unlisted()
    moves = matching.moves() | deletions.grown_and_moved(new, unlisted)
    followed = deletions.in_moved_folders(unlisted, moves, source.files)
    replaced = _rewritten(state, source, unlisted | followed)
    unlisted = {key: entry for key, entry in (unlisted | followed).items() if key not in replaced}
    removed = _deleted(state, new, unlisted, folders)
    if new and state.recipe.defaults.duplicates != "count":
        matching.refuse_changed_copies(new, repeats, {*replaced, *removed})

    state = state.with_ledger(state.ledger.with_entries(followed)).without([*replaced, *removed])
    ledger = state.ledger.without(matching.moved).with_entries(matching.updated)
    unknown, entries = {file.path for file in new}, ledger.entries
    known = [file.path for file in source.files if file.path not in unknown]
    begun = {path: entries[path].ranges for path in incomplete(entries)}
    unread = source.only([f for f in source.files if f.path in unknown or f.path in begun])
    begun = {file.path: begun[file.path] for file in unread.files if file.path in begun}
    state, unread = state.with_ledger(ledger), unread.without(begun)
    copies = [(copy_key(f), repeats[f.path]) for f in matching.new if f.path in repeats]
    return Reconciled(state, unread, known, replaced, removed, matching.doubtful, copies)


class _Matching:
    """For each listed file, the entry that holds its rows, if one does."""

    def __init__(self, state: State, source: FileSource) -> None:
        self._state, self._source, self._entries = state, source, state.ledger.entries
        self._found: dict[str, File] = {}  # By key, the file that has an entry's contents now.
        self.updated: dict[str, Entry] = {}
        self.moved: set[str] = set()  # Keys whose entries are in `updated` under other paths.
        self.new: list[File] = []
        self.doubtful: list[File] = []
        unmatched = self._match_by_path()
        for file, keys in zip(unmatched, self._candidates(unmatched), strict=True):
            if (key := next((key for key in keys if self._has_rows_of(file, key)), None)) is None:
                self.new.append(file)
            else:
                self._enter(file, key)

    def unlisted(self) -> dict[str, Entry]:
        """The entries of files whose contents the listing did not lead to."""
        found = self._found
        entries = self._entries.items() if len(found) < len(self._entries) else ()
        return {k: e for k, e in entries if k not in found and not k.startswith(ID_PREFIX)}

    def moves(self) -> dict[str, File]:
        """The moved files, by their old names."""
        return {self._entries[key].link or key: self._found[key] for key in self.moved}

    def _match_by_path(self) -> list[File]:
        """Enter the files that are where they were counted, and unchanged. Gives the others."""
        unmatched = []
        for file in self._source.files:
            entry = self._entries.get(file.path)
            untouched = entry is not None and is_unchanged_by_listing(file, entry)
            if entry is None or not (untouched or is_unchanged(file, entry)):
                unmatched.append(file)
                continue
            self._found[file.path] = file
            if not untouched or (file.store.remote and not entry.portable_hash):
                self._update(file, entry)
            elif entry.inode != file.inode:  # As from version 1. The file stays unopened.
                link = entry.link or (file.name if file.name != file.path else "")
                self.updated[file.path] = entry._replace(
                    inode=file.inode, ctime=file.ctime, link=link
                )
        return unmatched

    def _update(self, file: File, entry: Entry) -> None:
        self.updated[file.path] = entry_at(file, entry)
        if may_hide_edit(file, entry):
            self.doubtful.append(file)

    def _candidates(self, files: list[File]) -> list[list[str]]:
        """For each file, the keys of the entries that share a hash with it, the likeliest first."""
        entries = self._entries if files else {}
        sizes = {entry.size for entry in entries.values() if entry.portable_hash}
        # Of entries from version 1, in which 0 may be any size.
        old_sizes = {e.size for e in entries.values() if e.fingerprint and not e.portable_hash}
        by_copy = {copy: key for key, e in entries.items() if e.copies for copy in e.copies}

        def compared_with(file: File) -> str | None:
            return by_copy.get(copy_key(file)) if by_copy and file.stamp_is_reliable else None

        def hashes_of(file: File) -> list[str]:
            if compared_with(file):
                return []
            hashes = {file.portable_hash()} if file.size in sizes else set()
            return sorted(hashes | ({file.fingerprint()} if old_sizes & {0, file.size} else set()))

        hashes = read_each(hashes_of, files) if entries else [[] for _ in files]
        by_hash: dict[str, list[str]] = {digest: [] for each in hashes for digest in each}
        for key, entry in entries.items() if by_hash else ():
            digest = entry.portable_hash or entry.fingerprint
            if digest in by_hash and not (entry.is_empty or key.startswith(ID_PREFIX)):
                by_hash[digest].append(key)
        return [
            [compared]
            if (compared := compared_with(file))
            else sorted((key for h in each for key in by_hash[h]), key=partial(self._rank, file))
            for file, each in zip(files, hashes, strict=True)
        ]

    def _rank(self, file: File, key: str) -> tuple[bool, ...]:
        same_inode = self._entries[key].inode == file.inode
        return not same_inode, key in self._found, basename(key) != basename(file.path)

    def _facts(self, key: str, file: File) -> FileFacts:
        entry = self._entries[key]
        if key in self._found:
            return facts_of(key, entry, self._found[key], vanished=False)
        return current_facts(key, entry, None if "://" in file.location else file.store)

    def _has_rows_of(self, file: File, key: str) -> bool:
        """Refuses a copy, unless the state has been told how copies count."""
        if key == file.path and key not in self._found:  # The file has changed.
            return False
        counted, design = self._facts(key, file), self._state.design
        was_compared = file.stamp_is_reliable and copy_key(file) in self._entries[key].copies
        if was_compared and not counted.vanished:
            listed = FileFacts(file.name, file.inode, file.stamp)
            counted = counted._replace(readable=None)
        else:
            listed = FileFacts.of(file)
        duplicates = self._state.recipe.defaults.duplicates
        has_rows = partial(holds_rows, self._source)
        found = relation(listed, counted, duplicates, has_rows, design.columns if design else None)
        if found is Relation.COPY and duplicates is None:
            raise StateError(copy_refusal(file.name, f"{counted.name}, which was counted"))
        return found is not Relation.DISTINCT

    def _enter(self, file: File, key: str) -> None:
        """Record that the counted file has moved here, or that this is a link or a copy of it."""
        entry, counted = self._entries[key], self._facts(key, file)
        if counted.vanished or not (entry.is_complete or key in self._found):
            self.moved.add(key)
            self._found[key] = file
            self._update(file, entry)
            return
        if key not in self._found:  # Listed without its original, the copy stands in for it.
            self.updated[key] = entry._replace(link=file.name)
        self._found[key] = counted.readable or file
        if key not in self.moved:
            self.updated[key] = with_copy(self.updated.get(key, entry), copy_key(file))

    def refuse_changed_copies(
        self, new: list[File], repeats: Mapping[str, str], gone: Collection[str]
    ) -> None:
        """Refuse a file that had the contents of another and has changed, if rows would repeat."""
        by_path = {file.path: file for file in new}
        for key, entry in self._entries.items():
            if not (entry.copies or key in self.moved) or entry.is_empty:
                continue
            paths = {key, *map(path_of_copy, entry.copies)}
            # One that is now a copy of some other file, as `latest.csv` may be, adds no rows.
            paths -= {original for path, original in repeats.items() if path not in paths}
            changed = [by_path[path] for path in sorted(paths) if path in by_path]
            holder = changed.pop(0) if changed and key in gone else self._found.get(key)
            for file in changed:
                if self._may_repeat(file, holder):
                    raise StateError(
                        f"{file.name} had the contents of another file, which were counted once "
                        f"as {key}, and has since changed, so those rows may count twice. Keep "
                        "only this file, and make the state again unless it has per_file=True and "
                        'deleted="remove". If all its rows are new, give it a new name.'
                    )

    def _may_repeat(self, file: File, holder: File | None) -> bool:
        design = self._state.design
        if holder is None or design is None:
            return True
        request = Converter(design, tuple(design.columns), predicting=False).request
        return may_hold_rows_of(self._source, file, holder, replace(request, where=None))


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
    elif file.store.remote:
        if file.fingerprint() == entry.fingerprint or file.portable_hash() == entry.portable_hash:
            cause = "was uploaded again, and is too large for its samples to show no edit"
            remedy = "If its bytes are the same, give it another name. If not, restore it"
    elif file.fingerprint() == entry.fingerprint:
        cause = "has a new modification time, and is too large for its fingerprint to show no edit"
        seconds, nanoseconds = divmod(int(entry.stamp.rpartition(":")[2]), 10**9)
        touch = f"touch -d @{seconds}.{nanoseconds:09}"
        remedy = f"If its rows are the same, put its time back with `{touch}`. If not, restore it"
    return StateError(
        f"{file.name} {cause}. {remedy} or leave it out, or make the state again; with "
        "per_file=True, new contents replace the old."
    )
