"""Merging states so that a file which two of them have counted, under any names, counts once."""

from collections.abc import Iterable, Iterator
from functools import partial
from posixpath import basename

from gramfit.errors import StateError
from gramfit.sources import File, FileSource
from gramfit.sources.file_identity import Relation, copy_refusal, relation
from gramfit.sources.shared_rows import holds_rows
from gramfit.state.defaults import Defaults, agreed
from gramfit.state.entries import copy_key_at, current_facts, facts_of, with_copies
from gramfit.state.ledger import ID_PREFIX, Entry
from gramfit.state.rewrites import Rereading, refuse_rewrites
from gramfit.state.state import State


def merged(states: Iterable[State], duplicates: str | None) -> State:
    """Takes the states one at a time, so that they need not all be in memory."""
    given = Defaults(duplicates=duplicates).duplicates
    earlier, answers = _EarlierEntries(), set[str | None]()

    def each_without_repeats() -> Iterator[State]:
        for state in states:
            answers.add(state.recipe.defaults.duplicates)
            if earlier.entries:
                state = earlier.without_repeats(state, given or agreed(answers))
            earlier.add(state)
            yield state

    total = State.merged(each_without_repeats())
    if (given or agreed(answers)) != "count" and (len(earlier.ledgers) > 1 or earlier.joined):
        columns = total.design.columns if total.design else ()
        rereading = Rereading(partial(_source_of, total), columns)
        refuse_rewrites(earlier.ledgers, earlier.joined, rereading)
    total = total.with_ledger(with_copies(total.ledger, earlier.skipped))
    return total.with_defaults(total.recipe.defaults.overridden(duplicates=duplicates))


def _source_of(state: State, file: File) -> FileSource:
    return FileSource.of([file], dict(state.recipe.defaults.csv))


class _EarlierEntries:
    """The entries of the states so far."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.ledgers: list[dict[str, Entry]] = []  # The files that each state was first to count.
        self.joined: dict[str, Entry] = {}  # Those of which several counted parts.
        self.skipped: list[tuple[str, str]] = []  # As `with_copies` takes them.
        self._by_hash: dict[str, list[str]] = {}

    def add(self, state: State) -> None:
        files = {}
        for key, entry in state.ledger.entries.items():
            entry = entry._replace(own_sums=()) if entry.own_sums else entry
            if earlier := self.entries.get(key):
                entry = self.joined[key] = earlier.joined(entry, key)
            elif not entry.is_empty and not key.startswith(ID_PREFIX):
                files[key] = entry
                for digest in {entry.portable_hash, entry.fingerprint} - {""}:
                    self._by_hash.setdefault(digest, []).append(key)
            self.entries[key] = entry
        if files:
            self.ledgers.append(files)

    def without_repeats(self, state: State, duplicates: str | None) -> State:
        """The state without the files counted so far, and with their keys for their other parts."""

        def has_rows(file: File) -> bool:
            return holds_rows(_source_of(state, file), file)

        entries = state.ledger.entries
        repeats: dict[str, str] = {}  # From a key to the earlier one that holds its rows.
        renamed: dict[str, str] = {}
        settled = set(entries)  # A state that holds both files has settled how they count.
        for key, entry in entries.items():
            if earlier := self.entries.get(key):
                if duplicates == "skip" and earlier.is_same_version(entry) and earlier.holds(entry):
                    repeats[key] = key
                continue
            candidates = [other for other in self._sharing_a_hash(entry) if other not in settled]
            if rest := next((k for k in candidates if self._is_rest_of(k, key, entry)), None):
                renamed[key] = rest
                settled.add(rest)
                continue
            for other in candidates:
                pair = current_facts(key, entry), current_facts(other, self.entries[other])
                found = relation(*pair, duplicates, has_rows)
                if found is Relation.COPY and duplicates is None:
                    original = f"{other}, which another of the states counted"
                    raise StateError(copy_refusal(key, original))
                if found is not Relation.DISTINCT:
                    repeats[key] = other
                    self.skipped += [(copy_key_at(key), other)] * (found is Relation.COPY)
                    break
        state = self._skipping(state, repeats) if repeats else state
        parts = {
            new: entries[old]._replace(fingerprint=self.entries[new].fingerprint)
            for old, new in renamed.items()
        }
        return state.with_ledger(state.ledger.without(renamed).with_entries(parts))

    def _sharing_a_hash(self, entry: Entry) -> list[str]:
        """The keys of such files, those with its inode first."""
        digests = (entry.portable_hash, entry.fingerprint)
        keys = dict.fromkeys(key for digest in digests for key in self._by_hash.get(digest, ()))
        return sorted(keys, key=lambda key: self.entries[key].inode != entry.inode)

    def _is_rest_of(self, other: str, key: str, entry: Entry) -> bool:
        """Whether they are different row groups of one file, as shards at two mounts count."""
        earlier = self.entries[other]
        if entry.parts != earlier.parts or entry.overlaps(earlier):
            return False
        a, b = (facts_of(*pair, None, vanished=False) for pair in ((key, entry), (other, earlier)))
        is_alike = relation(a, b, None, bool) is not Relation.DISTINCT
        return is_alike and basename(a.name) == basename(b.name)

    def _skipping(self, state: State, repeats: dict[str, str]) -> State:
        entries = state.ledger.entries
        if all(self.entries[other].holds(entries[key]) for key, other in repeats.items()):
            if state.recipe.per_file:
                return state.without(repeats)
            rest = (entry for key, entry in entries.items() if key not in repeats)
            if not state.ledger.has_untracked_rows and all(entry.is_empty for entry in rest):
                return State.empty(state.recipe)
        key, other = next(iter(repeats.items()))
        alias = f", one of them as {key}" if key != other else ""
        raise StateError(
            f"Both states have counted {other}{alias}, and its rows cannot be told from the others "
            "in their sums. Update one state with the other's files instead, or make both with "
            "per_file=True."
        )
