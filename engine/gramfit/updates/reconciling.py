"""Listed files against a ledger: which are new, counted, rewritten or renamed."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gramfit.errors import StateError
from gramfit.sources import File, FileSource, Portion, Request
from gramfit.sources.stores import LocalStore
from gramfit.sums.ledger import Entry, Ranges
from gramfit.sums.state import State


class Reconciled(NamedTuple):
    state: State  # Without the old sums of rewritten files.
    unread: FileSource
    known: list[str]  # Counted already, wholly or in part.
    replaced: tuple[str, ...]


def reconcile(state: State, source: FileSource) -> Reconciled:
    """Opens no counted file whose stamp is unchanged."""
    entries, per_file = state.ledger.entries, state.recipe.per_file
    unread, new, known, rewritten = [], [], [], []
    restamped: dict[str, Entry] = {}
    begun: dict[str, Ranges] = {}
    for file in source.files:
        entry = entries.get(file.path)
        if entry is None:
            new.append(file)
        elif entry.stamp != file.stamp and _may_have_changed(file, entry):
            if not per_file:
                raise _changed(file, entry)
            rewritten.append(file.path)
        else:
            known.append(file.path)
            if entry.stamp != file.stamp:
                restamped[file.path] = entry._replace(stamp=_stamp(file))
            if entry.whole:
                continue
            begun[file.path] = entry.ranges
        unread.append(file)
    if new and len(known) + len(rewritten) < len(entries):
        _refuse_renames(state, source, new, {*known, *rewritten})
    state = state.with_ledger(state.ledger.with_entries(restamped))
    state = state.without(rewritten) if rewritten else state
    return Reconciled(state, source.only(unread).without(begun), known, tuple(rewritten))


def entries_of(portions: Iterable[Portion], files: Mapping[str, File]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path, fingerprint, start, stop, parts in portions:
        entry = Entry(fingerprint, _stamp(files[path]), parts, ((start, stop),))
        entries[path] = entries[path].joined(entry, path) if path in entries else entry
    return entries


def _stamp(file: File) -> str:
    return file.stamp if file.stamp_is_proof else ""


def _may_have_changed(file: File, entry: Entry) -> bool:
    return entry.may_differ_unseen(file.stamp) or file.fingerprint() != entry.fingerprint


def _changed(file: File, entry: Entry) -> StateError:
    cause, remedy = "has changed since it was counted", "Restore it"
    if file.fingerprint() == entry.fingerprint:
        cause = "has a new modification time, and is too large for its fingerprint to show no edit"
        if isinstance(file.store, LocalStore):
            seconds, nanoseconds = divmod(int(entry.stamp.rpartition(":")[2]), 10**9)
            touch = f"touch -d @{seconds}.{nanoseconds:09}"
            remedy = (
                f"If its rows are the same, put its time back with `{touch}`. If not, restore it"
            )
    return StateError(
        f"{file.name} {cause}. {remedy} or leave it out, or make the state again; with "
        "per_file=True, new contents replace the old."
    )


def _refuse_renames(
    state: State, source: FileSource, new: Iterable[File], listed: Collection[str]
) -> None:
    unlisted: dict[str, list[str]] = {}
    for path, entry in state.ledger.entries.items():
        if path not in listed:
            unlisted.setdefault(entry.fingerprint, []).append(path)
    for file in new:
        for old in unlisted.get(file.fingerprint(), ()):
            if not file.exists(old) and _holds_rows(source.only([file])):
                remedy = "remove() the old path" if state.recipe.per_file else "leave it out"
                raise StateError(
                    f"{file.name} has the contents of {old}, which was counted and is gone, so "
                    f"its rows would count twice. Give it its old name again, or {remedy}."
                )


def _holds_rows(source: FileSource) -> bool:
    """Empty files are all alike, without one being another renamed."""
    request = Request(tuple(source.schema(Request(())).names[:1]))
    return any(len(batch.data) for piece in source.pieces(request) for batch in piece.batches())
