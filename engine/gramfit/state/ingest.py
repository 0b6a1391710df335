"""Reading a source into a state: what is new is summed and entered, and the rest is skipped."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from posixpath import basename
from typing import Any

from gramfit.base import limits
from gramfit.base.phrases import count_of
from gramfit.errors import FormulaError, SourceError, StateError
from gramfit.expressions.user_functions import Functions
from gramfit.parallel import Pass, Runner
from gramfit.passes.binding import Specification, bind, bind_zones
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.sources import File, FileSource, Source
from gramfit.sources.file_identity import partition_of
from gramfit.sources.stores import short_hash
from gramfit.sources.streams import ChainSource, members_of
from gramfit.state import version_1
from gramfit.state.checksums import ChecksumPass
from gramfit.state.defaults import Defaults
from gramfit.state.deletions import Folders
from gramfit.state.encoding import encode
from gramfit.state.entries import with_copies
from gramfit.state.file_update import Checkpoint, FileUpdate, folds_of, gram_pass_for
from gramfit.state.ledger import CHECKSUM_MODULUS, ID_PREFIX, Entry, Ledger, Shard
from gramfit.state.reconciling import reconcile
from gramfit.state.state import State
from gramfit.state.update import Update
from gramfit.sums.folds import Folds


class Ingestion:
    """Reads with a user's functions. Its methods give a new state, and change none."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self._reader: Reader | None = None  # Kept, since it remembers what it learns of schemas.

    def add(
        self,
        state: State,
        source: Source,
        runner: Runner,
        id: str | int | None = None,
        shard: Shard | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> tuple[State, Update]:
        if id is not None:
            return self._add_with_id(state, source, runner, _checked_id(id, shard))
        shard = None if shard is None else _checked_shard(shard)
        if isinstance(source, FileSource):
            return self._add_files(state, source, runner, shard, checkpoint)
        if shard is not None:
            raise SourceError("Only files can be split into shards. Give paths, or no shard.")
        if isinstance(source, ChainSource):
            return self._add_each(state, source, runner)
        reader, source = self._bind(state, source)
        task: Pass[Any] = gram_pass_for(reader, state.centres)
        fresh = folds_of(runner.reduce(task, source), state)
        return state.plus(reader.design, fresh, state.ledger, tracked=False), Update.of(fresh)

    def _add_each(self, state: State, source: Source, runner: Runner) -> tuple[State, Update]:
        total = Update()
        for member in members_of(source):
            state, update = self.add(state, member, runner)
            total = total.plus(update)
        return state, total

    def _add_with_id(
        self, state: State, source: Source, runner: Runner, id: str
    ) -> tuple[State, Update]:
        if FileSource in map(type, members_of(source)):
            raise SourceError("Files are known by their paths, so they take no id=. Leave it out.")
        key = ID_PREFIX + id
        known = state.ledger.get(key)
        if known and not (known.portable_hash or known.fingerprint):  # A stream in version 1.
            return state, Update(skipped=(key,))
        reader, source = self._bind(state, source)
        task = ChecksumPass(gram_pass_for(reader, state.centres), reader)
        value, checksums = runner.reduce(task, source)
        fresh = folds_of(value, state)
        update = Update.of(fresh, (key,))
        checksum = f"{sum(each.total for each in checksums.values()) % CHECKSUM_MODULUS:x}"
        entry = Entry("", 1, ((0, 1),), size=update.n + update.dropped, portable_hash=checksum)
        if known:
            ledger = state.ledger.with_entries({key: _confirmed(id, known, entry, fresh)})
            return state.with_ledger(ledger), Update(skipped=(key,))
        if state.recipe.per_file:
            entry = entry._replace(own_sums=(encode(fresh),))
        ledger = state.ledger.with_entries({key: entry})
        return state.plus(reader.design, fresh, ledger, tracked=True), update

    def _add_files(
        self,
        state: State,
        source: FileSource,
        runner: Runner,
        shard: Shard | None,
        checkpoint: Checkpoint | None,
    ) -> tuple[State, Update]:
        folders = Folders(source.files, mirrored=state.recipe.defaults.deleted == "remove")
        state, unread, known, replaced, removed, doubtful, copies = reconcile(
            state, source, folders
        )
        state, update = self._read_again(state, source, doubtful, runner)
        unread = unread.shard(*shard) if shard else unread
        if unread.files:
            reader, _ = self._bind(state, unread if state.final_design else source)
            state, added = FileUpdate(state, reader, unread, shard, checkpoint).run(runner)
            update = update.plus(added)
        ledger, read = with_copies(state.ledger, copies), set(update.read)
        skipped = tuple(path for path in known if path not in read)
        return (
            state.with_ledger(_finished(ledger, source, folders, shard)),
            update.plus(Update(skipped=skipped, replaced=replaced, removed=removed)),
        )

    def _read_again(
        self, state: State, source: FileSource, files: list[File], runner: Runner
    ) -> tuple[State, Update]:
        """Replace these counted files' own sums, or else refuse any whose checksum has changed."""
        per_file, entries = state.recipe.per_file, state.ledger.entries
        if not (files := [file for file in files if per_file or entries[file.path].checksum]):
            return state, Update()
        source = source.only(files).without({f.path: entries[f.path].uncounted for f in files})
        reader, _ = self._bind(state, source)
        empty = State.empty(state.recipe).with_defaults(Defaults(duplicates="count"))
        found, update = FileUpdate(empty, reader, source, None, None).run(runner)
        if per_file:
            ledger = state.ledger.with_entries(found.ledger.entries)
            state = state.without(update.read)
            state = state.plus(reader.design, found.folds, ledger, tracked=True)
            return state, update._replace(replaced=update.read)
        for path, entry in found.ledger.entries.items():
            if entry.checksum not in (0, entries[path].checksum):
                raise StateError(
                    f"{path} has its old size and time, but not the rows that were counted. "
                    "Restore it, give the csv options that it was read with, or make the state "
                    "again; with per_file=True, new contents replace the old."
                )
        return state, Update()

    def _bind(self, state: State, source: Source) -> tuple[Reader, Source]:
        design, recipe = state.final_design, state.recipe
        if design is None:
            given = Specification(recipe.formula, recipe.options, self.functions)
            model, source = bind(given, source)
        elif self._reader and self._reader.design is design and not design.uses.local_times:
            return self._reader, source
        else:
            model, source = bind_zones(Model(design, self.functions), source)
        if self._reader is None or self._reader.design is not model.design:
            self._reader = Reader.of(model)
        return self._reader, source


def _confirmed(id: str, known: Entry, found: Entry, fresh: Folds) -> Entry:
    """The entry of an id that has been read again, if it had the same rows."""
    if known.portable_hash:
        before, now = count_of(known.size, "row"), count_of(found.size, "row")
    else:
        before, now = known.fingerprint, version_1.id_fingerprint(fresh)
    if before != now or known.portable_hash not in ("", found.portable_hash):
        raise StateError(
            f"id={id!r} was counted with {before}, and now has "
            f"{'other values' if before == now else now}. Give new rows a new id; to replace the "
            "old ones, take them out first."
        )
    return known._replace(size=found.size, portable_hash=found.portable_hash)


def _checked_id(id: object, shard: object) -> str:
    if not isinstance(id, str | Integral) or shard is not None:
        raise FormulaError(
            "id= takes text or a whole number, and names data that is not split into shards. "
            'Write id="2024-01", say.'
        )
    return str(id)


def _checked_shard(shard: Any) -> Shard:
    pair = isinstance(shard, tuple | list) and len(shard) == 2
    if not (pair and all(isinstance(number, Integral) for number in shard)) or not (
        0 <= shard[0] < shard[1] <= limits.SHARDS
    ):
        raise FormulaError(
            f"There is no shard {shard!r}. Give its index, from 0, and the number of shards, up "
            f"to {limits.SHARDS:,}: the last of eight is (7, 8)."
        )
    return int(shard[0]), int(shard[1])


def _finished(ledger: Ledger, source: FileSource, folders: Folders, shard: Shard | None) -> Ledger:
    """The ledger once an update has read the source, or that shard of it, to its end."""
    shards, listings, store = ledger.shards, ledger.listings, source.files[0].store
    paths = {file.path for file in source.files if shards or file.path in ledger.pending}
    if shard:
        # Not whole paths, so that machines which mount the files elsewhere agree.
        files = ((basename(f.name), f.size, *partition_of(f.name).items()) for f in source.files)
        place = (shard, short_hash(folders.names))
        others = {listing for listing in listings if listing[:2] != place}
        listings = frozenset({(*place, short_hash(sorted(map(ascii, files)))), *others})
        shards |= {shard}
    elif shards and all(
        key in paths or key.startswith(ID_PREFIX) or folders.have_lost(key, entry)
        for key, entry in ledger.entries.items()
    ):
        shards, listings = frozenset(), frozenset()  # This update has read whatever they left.
    pending = frozenset(
        path for path in ledger.pending - paths if not store.reaches(path) or store.file_at(path)
    )
    return replace(ledger, shards=shards, listings=listings, pending=pending)
