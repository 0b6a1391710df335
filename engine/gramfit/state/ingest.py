"""Reading a source into a state: what is new is summed and entered, and the rest is skipped."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from posixpath import basename
from typing import Any, NamedTuple
from zlib import crc32

import pyarrow as pa

from gramfit.base import limits
from gramfit.design import Design
from gramfit.errors import FormulaError, SourceError, StateError
from gramfit.expressions.evaluation import Functions
from gramfit.parallel import Pass, Runner
from gramfit.passes.binding import bind, bind_zones
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.model import Model
from gramfit.passes.row_buffer import RowBuffer
from gramfit.sources import FileSource, Piece, Portion, Source
from gramfit.sources.sameness import partition_of
from gramfit.sources.stores import short_hash
from gramfit.sources.streams import ChainSource
from gramfit.state.deletions import Folders
from gramfit.state.encoding import encode
from gramfit.state.entries import entries_of
from gramfit.state.ledger import CHECKSUM_MODULUS, ID_PREFIX, Entry, Ledger, Shard
from gramfit.state.passes import ByFile, Measured, Measures, file_measures, row_checksum
from gramfit.state.reconciling import reconcile
from gramfit.state.rewrites import Rewrites, checked_columns
from gramfit.state.state import State
from gramfit.sums.folds import NO_ROWS, Folds, fold_of, summed, with_rows
from gramfit.sums.sums import Sums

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
        self._last: tuple[Design, Pass[Any]] | None = None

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
        design, task, source = self._bind(state, source)
        fresh = _folds_of(runner.reduce(_about_centres(task, state), source))
        return state.plus(design, fresh, state.ledger, named=False), _update_of(fresh)

    def row_buffer_for(self, state: State, data: pa.RecordBatch) -> RowBuffer | None:
        design, recipe = state.settled_design, state.recipe
        if design is None or recipe.per_file or recipe.options.folds or self.functions:
            return None
        return RowBuffer.for_batches_like(data, Model(design).reader)

    def _take_each(self, state: State, source: Source, runner: Runner) -> tuple[State, Update]:
        total: tuple[Any, ...] = Update()
        for member in members_of(source):
            state, update = self.take(state, member, runner)
            total = tuple(a + b for a, b in zip(total, update, strict=True))
        return state, Update(*total)

    def _take_named(
        self, state: State, source: Source, runner: Runner, id: str
    ) -> tuple[State, Update]:
        if any(isinstance(member, FileSource) for member in members_of(source)):
            raise SourceError("Files are known by their paths, so they take no id=. Leave it out.")
        key = ID_PREFIX + id
        known = state.ledger.get(key)
        if known and not known.fingerprint:  # Version 1 kept none for a stream.
            return state, Update(skipped=(key,))
        design, task, source = self._bind(state, source)
        checksum = partial(row_checksum, Model(design, self.functions).reader)
        value, checksums = runner.reduce(Measured(_about_centres(task, state), checksum), source)
        fresh = _folds_of(value)
        update, rows = _update_of(fresh), f"{checksums.total():x}"
        fingerprint = _fingerprint_of(fresh, update)
        if known:
            if known.fingerprint != fingerprint or known.portable_hash not in ("", rows):
                now = "other values" if known.fingerprint == fingerprint else fingerprint
                raise StateError(
                    f"id={id!r} was counted with {known.fingerprint}, and now has {now}. "
                    "Give new rows a new id; to replace the old ones, take them out first."
                )
            ledger = state.ledger.with_entries({key: known._replace(portable_hash=rows)})
            return state.with_ledger(ledger), Update(skipped=(key,))
        own = (encode(fresh),) if state.recipe.per_file else ()
        entry = Entry(fingerprint, 1, ((0, 1),), own=own, portable_hash=rows)
        ledger = state.ledger.with_entries({key: entry})
        return state.plus(design, fresh, ledger, named=True), update._replace(read=(key,))

    def _take_files(
        self,
        state: State,
        source: FileSource,
        runner: Runner,
        shard: Shard | None,
        checkpoint: Checkpoint | None,
    ) -> tuple[State, Update]:
        folders = Folders(source.files, mirrored=state.recipe.defaults.deleted == "remove")
        state, unread, known, replaced, removed = reconcile(state, source, folders)
        unread = unread.shard(*shard) if shard else unread
        update = Update()
        if unread.files:
            design, task, _ = self._bind(state, unread if state.settled_design else source)
            state, update = _Reading(state, design, task, unread, shard, checkpoint).run(runner)
        read = set(update.read)
        skipped = tuple(path for path in known if path not in read)
        return (
            state.with_ledger(_finished(state.ledger, source, folders, shard)),
            update._replace(skipped=skipped, replaced=replaced, removed=removed),
        )

    def _bind(self, state: State, source: Source) -> tuple[Design, Pass[Any], Source]:
        design, recipe = state.settled_design, state.recipe
        if design is None:
            model, source = bind(recipe.formula, recipe.options, source, self.functions)
        else:
            model, source = bind_zones(Model(design, self.functions), source)
        design = model.design
        if self._last is None or self._last[0] is not design:
            reader = model.reader
            if recipe.options.folds:
                from gramfit.passes.folds import FoldPass

                self._last = design, FoldPass(reader)
            else:
                self._last = design, GramPass(reader)
        return design, self._last[1], source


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


def _about_centres(task: Pass[Any], state: State) -> Pass[Any]:
    return GramPass(task.reader, centres=state.centres) if isinstance(task, GramPass) else task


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


def _fingerprint_of(fresh: Folds, update: Update) -> str:
    """The number of rows and a checksum of the columns' ranges, which no reordering changes."""
    ranges = (sums.stats.extents[:, sums.design.layout.centred] for sums in with_rows(fresh))
    spelt = " ".join(f"{end + 0.0:.12g}" for ends in ranges for end in ends.flat)
    return f"{counted(update.n + update.dropped, 'row')} (checksum {crc32(spelt.encode()):08x})"


def _folds_of(value: Sums | list[Sums]) -> Folds:
    return (fold_of(value),) if isinstance(value, Sums) else tuple(map(fold_of, value))


def _update_of(fresh: Folds) -> Update:
    n = dropped = 0
    for fold in fresh:  # Quicker than sum(), which a 100-row update would notice.
        n, dropped = n + fold.n, dropped + fold.dropped
    return Update(n, dropped)


class _Reading:
    """One pass over files, which can give a whole state whenever it is between their parts."""

    def __init__(
        self,
        state: State,
        design: Design,
        task: Pass[Any],
        source: FileSource,
        shard: Shard | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._design, self._source, self._checkpoint = design, source, checkpoint
        measure = partial(file_measures, checked_columns(design))
        self._task = Measured(ByFile(task) if state.recipe.per_file else task, measure)
        self._files = {file.path: file for file in source.files}
        shards, pending = state.ledger.shards - {shard}, state.ledger.pending.union(self._files)
        ledger = replace(state.ledger, shards=shards, interrupted=True, pending=pending)
        self._before = state.with_ledger(ledger)
        self._portions: list[Portion] = []

    def run(self, runner: Runner) -> tuple[State, Update]:
        return self._state_with(runner.reduce(self._task, self._source, self._on_merged))

    def _on_merged(self, value: Measures, pieces: tuple[Piece, ...]) -> None:
        closing: tuple[Portion, ...] = ()
        for piece in pieces:
            closing = piece.portions
            self._portions += closing
        # A piece with no portions may end midway through a part, which a ledger cannot express.
        if closing and self._checkpoint:
            self._checkpoint(lambda: self._state_with(value)[0])

    def _state_with(self, measures: Measures) -> tuple[State, Update]:
        """The state that holds the pass's value, which the pass may go on to change."""
        before, entries = self._before, entries_of(self._portions, self._files)
        value, totals = measures
        nothing: Folds = (NO_ROWS,) * len(before.unnamed)
        if before.recipe.per_file:
            own = {name: _folds_of(its_value) for name, its_value in value.items()}
            fresh = summed([nothing, *own.values()])
            for path, entry in entries.items():
                blob = encode(own.pop(self._files[path].name, nothing))
                entries[path] = entry._replace(own=(blob,))
            assert not own, "Every batch comes from a file with portions."
        else:
            fresh = summed([_folds_of(value)])
        for path, entry in entries.items():
            name = self._files[path].name
            checksum = totals[name, "checksum"] % CHECKSUM_MODULUS if totals[name, "varied"] else 0
            entry = entry._replace(rowless=not totals[name, "rows"], checksum=checksum)
            earlier = before.ledger.get(path)
            entries[path] = earlier.joined(entry, path) if earlier else entry
        if before.recipe.defaults.duplicates != "count":
            Rewrites(before.ledger.entries).add(entries)
        update = _update_of(fresh)._replace(read=tuple(entries))
        ledger = before.ledger.with_entries(entries)
        return before.plus(self._design, fresh, ledger, named=True), update
