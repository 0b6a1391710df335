"""Counted files that have vanished from the folders being read, and what may have replaced them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from posixpath import basename

from gramfit.errors import StateError
from gramfit.sources import File
from gramfit.sources.file_identity import clashing_keys, folder_of, stem_of
from gramfit.sources.stores import LocalStore, Store, is_hidden
from gramfit.state.entries import begins_with
from gramfit.state.ledger import Entry

_UP_TO_WILDCARD = re.compile(r"[^*?[]*")


class Folders:
    """The folders that a listing reads, whether it was given them, patterns or single files."""

    def __init__(self, files: Iterable[File], *, mirrored: bool) -> None:
        self._whole: dict[str, Store] = {}  # Listed entirely.
        self._partly: dict[str, Store] = {}
        # One file stands for all those that were found through the same folder or pattern.
        for given, file in {file.listed_through or file.name: file for file in files}.items():
            if "://" in file.location:  # Web servers have no folders.
                continue
            if file.name.startswith(given.rstrip("/") + "/"):
                self._whole[given.rstrip("/")] = file.store
            else:
                fixed = given if given == file.name else _UP_TO_WILDCARD.findall(given)[0]
                self._partly[_parent(fixed)] = file.store
        self._add_parents(mirrored)
        for folders in (self._whole, self._partly):
            folders |= {os.path.realpath(f): s for f, s in folders.items() if f and not s.remote}

    def _add_parents(self, mirrored: bool) -> None:
        """A shell expands patterns first, so it never names a deleted folder. Watch the parent."""

        def is_of_a_series(folder: str) -> bool:
            return _is_partition(folder) or (mirrored and any(map(str.isdigit, basename(folder))))

        folders = self._partly | {f: s for f, s in self._whole.items() if is_of_a_series(f)}
        while folders:
            siblings = Counter(map(_parent, folders))
            folders = {
                _parent(name): store
                for name, store in folders.items()
                if siblings[_parent(name)] > 1 or is_of_a_series(name)
                if len(_parent(name)) > len(store.prefix)  # But not in a whole store.
            }
            self._partly |= folders

    @property
    def names(self) -> list[str]:
        return sorted(self._whole | self._partly)

    def have_lost(self, key: str, entry: Entry) -> bool:
        """Whether a counted file that was not listed has vanished from them."""
        for name in {key, entry.link or key}:
            hidden, store = False, None
            for folder, child in _ancestry(name):
                hidden = hidden or is_hidden(child)
                if folder in self._whole and not hidden:
                    return True
                store = store or self._partly.get(folder) or self._whole.get(folder)
            if store and store.file_at(name) is None:
                return True
        return False


def grown_and_moved(new: Sequence[File], unlisted: Mapping[str, Entry]) -> dict[str, File]:
    """By their old names, the counted files that were appended to and now have other names."""
    by_inode = {file.inode: file for file in new if file.inode}
    return {
        entry.link or key: file
        for key, entry in unlisted.items()
        if (file := by_inode.get(entry.inode)) and file.path != key
        if entry.size < file.size and not entry.is_empty and begins_with(file, entry)
    }


def in_moved_folders(
    unlisted: Mapping[str, Entry], moves: Mapping[str, File], listed: Sequence[File]
) -> dict[str, Entry]:
    """The unlisted entries whose folders have moved, each with its name in the new folder.

    `moves` gives the file that is now at each of some old names. A folder has moved with such a
    file if it has none of its counted files left.
    """
    candidates: dict[tuple[str, str], Store] = {}
    for name, file in moves.items():
        ancestries = zip(_ancestry(name), _ancestry(file.name), strict=False)
        for (old, old_child), (new, new_child) in ancestries:
            if old_child != new_child or old == new or not old:
                break
            candidates[old + "/", new + "/"] = file.store
    followed: dict[str, Entry] = {}
    rest = {entry.link or key: key for key, entry in unlisted.items()}
    for (old, new), store in sorted(candidates.items()) if rest else ():
        names = [name for name in rest if name.startswith(old)]
        home = store if store.reaches(old) else LocalStore()
        elsewhere = (file for file in listed if not file.name.startswith(new))
        if not names or any(file.name.startswith(old) for file in elsewhere):
            continue
        if not any((left := home.file_at(name)) and left.path == rest[name] for name in names):
            for name in names:
                key = rest.pop(name)
                followed[key] = unlisted[key]._replace(link=new + name.removeprefix(old))
    return followed


def refusal(vanished: Sequence[str], per_file: bool) -> StateError:
    others = f" and {len(vanished) - 1:,} more" if len(vanished) > 1 else ""
    otherwise = (
        'deleted="remove" to take their rows out, so that the state mirrors the folders'
        if per_file
        else "if the files were rewritten or compacted, make the state again from those that are "
        'there; with per_file=True it can then mirror them, under deleted="remove"'
    )
    return StateError(
        f"Counted files have vanished: {vanished[0]}{others}. If other files now hold their rows, "
        f'those would count twice. Give deleted="keep" if the rows are to stay, or {otherwise}.'
    )


def refuse_replacements(
    new: Sequence[File], unlisted: Mapping[str, Entry], folders: Folders, per_file: bool
) -> None:
    """Refuse a new file that seems to hold the rows of a vanished one, which are being kept."""
    keys_by_trait: dict[tuple[str, object], list[str]] = {}
    for key, entry in unlisted.items():
        name = entry.link or key
        traits = [("stem", stem_of(name)), ("inode", entry.inode or None), ("in", folder_of(name))]
        for trait in [*traits, *(("below", folder) for folder in _partitions_above(name))]:
            keys_by_trait.setdefault(trait, []).append(key)
    for file in new:
        for key, reason in _suspects(file, keys_by_trait, unlisted):
            if folders.have_lost(key, unlisted[key]):
                remedy = 'give deleted="remove", or remove the old file' if per_file else ""
                raise StateError(
                    f"{file.name} {reason} {unlisted[key].link or key}, which was counted and has "
                    "vanished, so it may hold the same rows. Leave it out, or "
                    f"{remedy or 'make the state again from the files that are there'}."
                )


def _suspects(
    file: File, keys_by_trait: Mapping[tuple[str, object], list[str]], unlisted: Mapping[str, Entry]
) -> Iterator[tuple[str, str]]:
    """The counted files that this one may replace, each with the reason to think so."""
    name = file.name
    places = [("below", folder_of(name)), *(("in", folder) for folder in _partitions_above(name))]
    for place in places:
        yield from ((key, "is new in the partition of") for key in keys_by_trait.get(place, ()))
    for key in keys_by_trait.get(("stem", stem_of(name)), ()):
        old = unlisted[key].link or key
        # Writers give the files of every folder the same names, so those alone are no sign.
        if basename(old) != basename(name) and not clashing_keys(old, name):
            yield key, "has the stem of"
    for key in keys_by_trait.get(("inode", file.inode), ()):
        if begins_with(file, unlisted[key]):  # An unrelated file may have reused the inode.
            yield key, "begins with the contents of"


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _is_partition(folder: str) -> bool:
    return basename(folder).find("=") > 0


def _partitions_above(name: str) -> Iterator[str]:
    """The `key=value` folders that hold the file, up to the first plain folder."""
    folder = folder_of(name)
    while _is_partition(folder):
        yield folder
        folder = _parent(folder)


def _ancestry(name: str) -> Iterator[tuple[str, str]]:
    """Each folder above the file, from the nearest, with its child on the way there."""
    while "/" in name:
        name, _, child = name.rpartition("/")
        yield name, child
