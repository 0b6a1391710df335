"""Reading a source into a state: what is new is summed and entered, and the rest is skipped."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from posixpath import basename
from typing import Any, NamedTuple

import pyarrow as pa

from gramfit.base import limits
from gramfit.errors import FormulaError, SourceError, StateError
from gramfit.expressions.evaluation import Functions
from gramfit.parallel import Pass, Runner
from gramfit.passes.binding import bind, bind_zones
from gramfit.passes.folds import ByFold
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.passes.row_buffer import RowBuffer
from gramfit.passes.split import ByFile, SplitPass
from gramfit.sources import File, FileSource, Piece, Portion, Source
from gramfit.sources.sameness import partition_of
from gramfit.sources.stores import short_hash
from gramfit.sources.streams import ChainSource
from gramfit.state import version_1
from gramfit.state.checksums import NO_CHECKSUM, ChecksumPass, Checksums
from gramfit.state.defaults import Defaults
from gramfit.state.deletions import Folders
from gramfit.state.encoding import encode
from gramfit.state.entries import entries_of
from gramfit.state.ledger import CHECKSUM_MODULUS, ID_PREFIX, Entry, Ledger, Shard
from gramfit.state.reconciling import reconcile
from gramfit.state.rewrites import Rewrites
from gramfit.state.state import State
from gramfit.sums.folds import NO_ROWS, Folds, fold_of, summed
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

Checkpoint = Callable[[Callable[[], State]], None]
"""Is offered, between whole pieces, a way to make the state so far."""


class Update(NamedTuple):
    """What one update did. Files are given by path, and other data as `id=...`."""

    n: int = 0
    dropped: int = 0
    read: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # Counted before.
    replaced: tuple[str, ...] = ()  # Rewritten, so that their old sums were taken out.
    removed: tuple[str, ...] = ()  # Vanished, and taken out under deleted="remove".

    def plus(self, other: Update) -> Update:
        return Update(*map(operator.add, self, other))

    def __str__(self) -> str:
        said = f"Added {counted(self.n, 'row')}"
        said += f" from {_listed(self.read)}" if self.read else ""
        said += f"; left out {counted(self.dropped, 'row')}" if self.dropped else ""
        said += f"; replaced {_listed(self.replaced)}" if self.replaced else ""
        said += f"; removed {_listed(self.removed)}" if self.removed else ""
        said += f"; skipped {_listed(self.skipped)}, already counted" if self.skipped else ""
        return f"{said}."

    def __repr__(self) -> str:
        return f"<Update: {self}>"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _listed(keys: tuple[str, ...]) -> str:
    return repr(keys[0]) if keys[0].startswith(ID_PREFIX) else counted(len(keys), "file")


def members_of(source: Source) -> Iterator[Source]:
    if isinstance(source, ChainSource):
        for member in source.members:
            yield from members_of(member)
    else:
        yield source


class Ingestion:
    """Reads with a user's functions. Its methods give a new state, and change none."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self._reader: Reader | None = None  # Kept, since it remembers what it learns of schemas.

    def take(
        self,
        state: State,
        source: Source,
        runner: Runner,
        id: str | int | None = None,
        shard: Shard | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> tuple[State, Update]:
        if id is not None:
            return self._take_named(state, source, runner, _checked_id(id, shard))
        shard = None if shard is None else _checked_shard(shard)
        if isinstance(source, FileSource):
            return self._take_files(state, source, runner, shard, checkpoint)
        if shard is not None:
            raise SourceError("Only files can be split into shards. Give paths, or no shard.")
        if isinstance(source, ChainSource):
            return self._take_each(state, source, runner)
        reader, source = self._bind(state, source)
        task: Pass[Any] = _pass_for(reader, state.centres)
        fresh = _folds_of(runner.reduce(task, source), state)
        return state.plus(reader.design, fresh, state.ledger, named=False), _update_of(fresh)

    def row_buffer_for(self, state: State, data: pa.RecordBatch) -> RowBuffer | None:
        design, recipe = state.settled_design, state.recipe
        if design is None or recipe.per_file or recipe.options.folds or self.functions:
            return None
        return RowBuffer.for_batches_like(data, Model(design).reader)

    def _take_each(self, state: State, source: Source, runner: Runner) -> tuple[State, Update]:
        total = Update()
        for member in members_of(source):
            state, update = self.take(state, member, runner)
            total = total.plus(update)
        return state, total

    def _take_named(
        self, state: State, source: Source, runner: Runner, id: str
    ) -> tuple[State, Update]:
        if any(isinstance(member, FileSource) for member in members_of(source)):
            raise SourceError("Files are known by their paths, so they take no id=. Leave it out.")
        key = ID_PREFIX + id
        known = state.ledger.get(key)
        if known and not (known.portable_hash or known.fingerprint):  # A stream in version 1.
            return state, Update(skipped=(key,))
        reader, source = self._bind(state, source)
        task = ChecksumPass(_pass_for(reader, state.centres), reader, of_files=False)
        value, checksums = runner.reduce(task, source)
        fresh = _folds_of(value, state)
        update = _update_of(fresh, (key,))
        checksum = f"{sum(each.total for each in checksums.values()) % CHECKSUM_MODULUS:x}"
        entry = Entry("", 1, ((0, 1),), size=update.n + update.dropped, portable_hash=checksum)
        if known:
            ledger = state.ledger.with_entries({key: _confirmed(id, known, entry, fresh)})
            return state.with_ledger(ledger), Update(skipped=(key,))
        if state.recipe.per_file:
            entry = entry._replace(own=(encode(fresh),))
        ledger = state.ledger.with_entries({key: entry})
        return state.plus(reader.design, fresh, ledger, named=True), update

    def _take_files(
        self,
        state: State,
        source: FileSource,
        runner: Runner,
        shard: Shard | None,
        checkpoint: Checkpoint | None,
    ) -> tuple[State, Update]:
        folders = Folders(source.files, mirrored=state.recipe.defaults.deleted == "remove")
        state, unread, known, replaced, removed, doubtful = reconcile(state, source, folders)
        state, update = self._read_again(state, source, doubtful, runner)
        unread = unread.shard(*shard) if shard else unread
        if unread.files:
            reader, _ = self._bind(state, unread if state.settled_design else source)
            state, added = _FileUpdate(state, reader, unread, shard, checkpoint).run(runner)
            update = update.plus(added)
        read = set(update.read)
        skipped = tuple(path for path in known if path not in read)
        return (
            state.with_ledger(_finished(state.ledger, source, folders, shard)),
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
        found, update = _FileUpdate(empty, reader, source, None, None).run(runner)
        if per_file:
            ledger = state.ledger.with_entries(found.ledger.entries)
            state = state.without(update.read).plus(reader.design, found.folds, ledger, named=True)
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
        design, recipe = state.settled_design, state.recipe
        if design is None:
            model, source = bind(recipe.formula, recipe.options, source, self.functions)
        else:
            model, source = bind_zones(Model(design, self.functions), source)
        if self._reader is None or self._reader.design is not model.design:
            self._reader = model.reader
        return self._reader, source


def _confirmed(id: str, known: Entry, found: Entry, fresh: Folds) -> Entry:
    """The entry of an id that has been read again, if it had the same rows."""
    if known.portable_hash:
        before, now = counted(known.size, "row"), counted(found.size, "row")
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


def _pass_for(reader: Reader, centres: Floats | None = None) -> GramPass | SplitPass[Any, Sums]:
    if reader.design.options.folds:
        return SplitPass(GramPass(reader), ByFold(reader.design))
    return GramPass(reader, centres=centres)


def _finished(ledger: Ledger, source: FileSource, folders: Folders, shard: Shard | None) -> Ledger:
    """The ledger once an update has read the source, or that shard of it, to its end."""
    paths, store = {file.path for file in source.files}, source.files[0].store
    shards, listings = ledger.shards, ledger.listings
    if shard:
        # Not whole paths, so that machines which mount the files elsewhere agree.
        files = ((basename(f.name), f.size, *partition_of(f.name).items()) for f in source.files)
        place = (shard, short_hash(folders.names))
        others = {listing for listing in listings if listing[:2] != place}
        shards, listings = (
            shards | {shard},
            frozenset({(*place, short_hash(sorted(map(ascii, files)))), *others}),
        )
    elif shards and all(
        key in paths or key.startswith(ID_PREFIX) or folders.have_lost(key, entry)
        for key, entry in ledger.entries.items()
    ):
        shards, listings = frozenset(), frozenset()  # This update has read whatever they left.
    pending = frozenset(
        path for path in ledger.pending - paths if not store.reaches(path) or store.file_at(path)
    )
    return replace(
        ledger, shards=shards, listings=listings, interrupted=bool(pending), pending=pending
    )


def _folds_of(value: Sums | dict[int, Sums], state: State) -> Folds:
    if isinstance(value, Sums):
        return (fold_of(value),)
    return tuple(fold_of(value[k]) if k in value else NO_ROWS for k in range(len(state.unnamed)))


def _update_of(fresh: Folds, read: tuple[str, ...] = ()) -> Update:
    n = dropped = 0
    for fold in fresh:  # Quicker than sum(), which a 100-row update would notice.
        n, dropped = n + fold.n, dropped + fold.dropped
    return Update(n, dropped, read)


class _FileUpdate:
    """One pass over files, which can give a whole state whenever it is between their parts."""

    def __init__(
        self,
        state: State,
        reader: Reader,
        source: FileSource,
        shard: Shard | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._design, self._source, self._checkpoint = reader.design, source, checkpoint
        task = _pass_for(reader)
        if state.recipe.per_file:
            by_fold = task.split if isinstance(task, SplitPass) else None
            task = SplitPass(GramPass(reader), ByFile(by_fold))
        self._task = ChecksumPass(task, reader, of_files=True)
        self._files = {file.path: file for file in source.files}
        shards, pending = state.ledger.shards - {shard}, state.ledger.pending.union(self._files)
        ledger = replace(state.ledger, shards=shards, interrupted=True, pending=pending)
        self._before = state.with_ledger(ledger)
        self._portions: list[Portion] = []

    def run(self, runner: Runner) -> tuple[State, Update]:
        return self._state_with(*runner.reduce(self._task, self._source, self._on_merged))

    def _on_merged(self, value: tuple[Any, Checksums], pieces: tuple[Piece, ...]) -> None:
        closing: tuple[Portion, ...] = ()
        for piece in pieces:
            closing = piece.portions
            self._portions += closing
        # A piece with no portions may end midway through a part, which a ledger cannot express.
        if closing and self._checkpoint:
            self._checkpoint(lambda: self._state_with(*value)[0])

    def _state_with(self, value: Any, checksums: Checksums) -> tuple[State, Update]:
        """The state that holds the pass's value, which the pass may go on to change."""
        before, entries = self._before, entries_of(self._portions, self._files)
        own: dict[str, Folds] = {}
        if before.recipe.per_file:
            by_file: dict[str, dict[int, Sums]] = {self._files[path].name: {} for path in entries}
            for (name, fold), sums in value.items():
                by_file[name][fold] = sums
            own = {path: _folds_of(by_file[self._files[path].name], before) for path in entries}
            fresh = summed([_folds_of({}, before), *own.values()])
        else:
            fresh = summed([_folds_of(value, before)])
        for path, entry in entries.items():
            total, rows, is_varied = checksums.get(self._files[path].name, NO_CHECKSUM)
            blocks = (encode(own[path]),) if own else ()
            entry = entry._replace(own=blocks, rowless=not rows, checksum=total if is_varied else 0)
            earlier = before.ledger.get(path)
            entries[path] = earlier.joined(entry, path) if earlier else entry
        if before.recipe.defaults.duplicates != "count":
            Rewrites(before.ledger.entries).add(entries)
        update = _update_of(fresh, tuple(entries))
        ledger = before.ledger.with_entries(entries)
        return before.plus(self._design, fresh, ledger, named=True), update
