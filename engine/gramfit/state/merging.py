"""States that are to merge, against one another: a file that two have counted, under any names."""

from collections.abc import Iterable, Iterator
from posixpath import basename

from gramfit.errors import StateError
from gramfit.sources import FileSource
from gramfit.sources.copies import clashing_keys, copy_refusal, holds_rows, same_bytes
from gramfit.state.defaults import Defaults
from gramfit.state.entries import holder_of, is_local, is_whole
from gramfit.state.ledger import ID_PREFIX, Entry
from gramfit.state.rewrites import Rewrites
from gramfit.state.state import State


def merged(states: Iterable[State], duplicates: str | None) -> State:
    """Takes the states one at a time, so that they need not all be in memory."""
    total = State.merged(_Overlaps(duplicates).removed_from(states))
    return total.with_defaults(total.recipe.defaults.overridden(duplicates=duplicates))


class _Overlaps:
    def __init__(self, duplicates: str | None) -> None:
        self._given = self._duplicates = Defaults(duplicates=duplicates).duplicates
        self._entries: dict[str, Entry] = {}  # Of the states so far.
        self._by_hash: dict[str, list[str]] = {}

    def removed_from(self, states: Iterable[State]) -> Iterator[State]:
        answers: set[str | None] = set()
        rewrites = Rewrites({})
        for state in states:
            answers = (answers | {state.recipe.defaults.duplicates}) - {None}
            self._duplicates = self._given or (next(iter(answers)) if len(answers) == 1 else None)
            state = self._without_repeats(state) if self._entries else state
            is_first = not self._entries
            for key, entry in state.ledger.entries.items():
                if earlier := self._entries.get(key):
                    entry = earlier.joined(entry, key)
                elif not entry.is_empty and not key.startswith(ID_PREFIX):
                    for digest in {entry.sample, entry.fingerprint} - {""}:
                        self._by_hash.setdefault(digest, []).append(key)
                self._entries[key] = entry._replace(own=())
            joined = {key: self._entries[key] for key in state.ledger.entries}
            rewrites.add(joined, check=not is_first and self._duplicates != "count")
            yield state

    def _without_repeats(self, state: State) -> State:
        entries = state.ledger.entries
        repeats: dict[str, str] = {}  # From a key to the one under which its rows are held.
        renamed: dict[str, str] = {}
        taken = set(entries)  # A state that holds both files has settled how they count.
        for key, entry in entries.items():
            if earlier := self._entries.get(key):
                same = entry.fingerprint == earlier.fingerprint and entry.sample == earlier.sample
                if self._duplicates == "skip" and same and earlier.holds(entry):
                    repeats[key] = key
                continue
            twins = self._twins(key, entry, taken)
            if rest := next((k for k in twins if self._completes(key, entry, k)), None):
                renamed[key] = rest
                taken.add(rest)
            elif twin := next((k for k in twins if self._repeats(key, entry, state, k)), None):
                repeats[key] = twin
        if repeats:
            state = self._skipping(state, repeats)
        moved = {
            new: entries[old]._replace(fingerprint=self._entries[new].fingerprint)
            for old, new in renamed.items()
        }
        return state.with_ledger(state.ledger.without(renamed).with_entries(moved))

    def _twins(self, key: str, entry: Entry, taken: set[str]) -> list[str]:
        """The earlier files whose hashes agree with this one's, the likest first."""
        digests = (entry.sample, entry.fingerprint)
        keys = dict.fromkeys(k for d in digests for k in self._by_hash.get(d, ()) if k not in taken)
        twins = []
        for other in keys:
            twin = self._entries[other]
            pairs = [{entry.sample, twin.sample}]
            pairs += [{entry.fingerprint, twin.fingerprint}] * (is_local(key) and is_local(other))
            name, other_name = entry.link or key, twin.link or other
            if not clashing_keys(name, other_name) and all(len(pair - {""}) < 2 for pair in pairs):
                twins.append(other)
        return sorted(twins, key=lambda other: not _same_inode(entry, self._entries[other]))

    def _completes(self, key: str, entry: Entry, other: str) -> bool:
        """Whether they are different row groups of one file, as shards at two mounts count."""
        twin = self._entries[other]
        named_alike = basename(entry.link or key) == basename(twin.link or other)
        return named_alike and entry.parts == twin.parts and not entry.overlaps(twin)

    def _repeats(self, key: str, entry: Entry, state: State, other: str) -> bool:
        twin = self._entries[other]
        same_file = _same_inode(entry, twin)
        if self._duplicates == "count" and not same_file:
            return False
        pairs = ((key, entry), (other, twin))
        files = [file for k, e in pairs if is_local(k) and (file := holder_of(k, e))]
        csv = dict(state.recipe.defaults.csv)
        if files and not holds_rows(FileSource.of(files, csv), files[0]):
            return False
        if len(files) == 2 and not (same_file or is_whole(entry.sample) or same_bytes(*files)):
            return False
        # A move to another filesystem keeps the time but not the inode.
        moved = len(files) == 1 and is_local(key) and is_local(other) and entry.stamp == twin.stamp
        if not (same_file or moved or self._duplicates):
            raise StateError(copy_refusal(key, f"{other}, which another of the states counted"))
        return True

    def _skipping(self, state: State, repeats: dict[str, str]) -> State:
        entries = state.ledger.entries
        held = [key for key, twin in repeats.items() if self._entries[twin].holds(entries[key])]
        if len(held) == len(repeats):
            if state.recipe.per_file:
                return state.without(held)
            rest = (entry for key, entry in entries.items() if key not in repeats)
            if not state.ledger.unnamed and all(entry.is_empty for entry in rest):
                return State.empty(state.recipe)
        key, twin = next(iter(repeats.items()))
        alias = f", one of them as {key}" * (key != twin)
        raise StateError(
            f"Both states have counted {twin}{alias}, and its rows cannot be told from the others "
            "in their sums. Update one state with the other's files instead, or make both with "
            "per_file=True."
        )


def _same_inode(entry: Entry, other: Entry) -> bool:
    known = bool(entry.inode and entry.stamp)
    return known and (entry.inode, entry.stamp) == (other.inode, other.stamp)
