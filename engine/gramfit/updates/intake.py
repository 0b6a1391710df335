"""Reading a source into a state: what is new is summed and entered, and the rest is skipped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

import pyarrow as pa

from gramfit.binding import design_for
from gramfit.design import Design
from gramfit.errors import SourceError, StateError
from gramfit.scan import Pass, Runner
from gramfit.sources import Batch, FileSource, Piece, Portion, Request, Source
from gramfit.sources.arrays import ArraySource
from gramfit.sources.frames import PolarsFrame
from gramfit.sources.streams import ChainSource
from gramfit.sources.tables import TableSource
from gramfit.sums.encoding import encode
from gramfit.sums.folds import NO_ROWS, Folds, fold_of, summed, with_rows
from gramfit.sums.ledger import ID_PREFIX, Entry, Shard
from gramfit.sums.state import State
from gramfit.sums.sums import Sums
from gramfit.tally import GramPass
from gramfit.tally.backlog import Backlog
from gramfit.terms.expressions import Functions
from gramfit.terms.reader import reader_for
from gramfit.updates.reconciling import entries_of, reconcile
from gramfit_kernels import record

Checkpoint = Callable[[Callable[[], State]], None]
"""Is offered, between whole pieces, a way to make the state so far."""


class Update(NamedTuple):
    """What one update did. Files are given by path, and other data as `id=...`."""

    n: int = 0
    dropped: int = 0
    read: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # Counted before.
    replaced: tuple[str, ...] = ()  # Rewritten, so that their old sums were taken out.

    def __str__(self) -> str:
        said = f"Added {counted(self.n, 'row')}"
        said += f" from {_listed(self.read)}" if self.read else ""
        said += f"; left out {counted(self.dropped, 'row')}" if self.dropped else ""
        said += f"; replaced {_listed(self.replaced)}" if self.replaced else ""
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


class Intake:
    """Reads with a user's functions. Its methods give a new state, and change none."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self._last: tuple[Design, Pass[Any]] | None = None

    def take(
        self,
        state: State,
        source: Source,
        runner: Runner,
        id: str | None = None,
        shard: Shard | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> tuple[State, Update]:
        if id is not None:
            return self._take_named(state, source, runner, id)
        if isinstance(source, FileSource):
            return self._take_files(state, source, runner, shard, checkpoint)
        if shard is not None:
            raise SourceError("Only files can be split into shards. Give paths, or no shard.")
        if isinstance(source, ChainSource):
            return self._take_each(state, source, runner)
        design, fresh, update = self._sum(state, source, runner)
        return state.plus(design, fresh, state.ledger, named=False), update

    def backlog_for(self, state: State, data: pa.RecordBatch) -> Backlog | None:
        design, recipe = state.settled_design, state.recipe
        if design is None or recipe.per_file or recipe.options.folds or self.functions:
            return None
        return Backlog.for_batches_like(data, reader_for(design, {}))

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
        key, held = ID_PREFIX + id, isinstance(source, TableSource | ArraySource | PolarsFrame)
        known = state.ledger.get(key)
        if known and not (held and known.fingerprint):
            return state, Update(skipped=(key,))
        design, fresh, update = self._sum(state, source, runner)
        fingerprint = _fingerprint_of(fresh, update) if held else ""
        if known:
            if known.fingerprint != fingerprint:
                raise StateError(
                    f"id={id!r} was counted with {known.fingerprint}, and now has {fingerprint}. "
                    "Give new rows a new id; to replace the old ones, take them out first."
                )
            return state, Update(skipped=(key,))
        own = (encode(fresh),) if state.recipe.per_file else ()
        ledger = state.ledger.with_entries({key: Entry(fingerprint, "", 1, ((0, 1),), own)})
        return state.plus(design, fresh, ledger, named=True), update._replace(read=(key,))

    def _take_files(
        self,
        state: State,
        source: FileSource,
        runner: Runner,
        shard: Shard | None,
        checkpoint: Checkpoint | None,
    ) -> tuple[State, Update]:
        state, unread, known, replaced = reconcile(state, source)
        unread = unread.shard(*shard) if shard else unread
        update, shards = Update(), state.ledger.shards - {shard}
        if unread.files:
            design, task, _ = self._bind(state, source)
            reading = _Reading(state, design, task, unread, shards, checkpoint)
            state, update = reading.run(runner)
        if shard:
            shards |= {shard}
        elif shards and {file.path for file in source.files}.issuperset(state.ledger.entries):
            shards = frozenset()  # This update has read whatever they left.
        read = set(update.read)
        return (
            state.with_ledger(replace(state.ledger, shards=shards, interrupted=False)),
            update._replace(skipped=tuple(p for p in known if p not in read), replaced=replaced),
        )

    def _sum(self, state: State, source: Source, runner: Runner) -> tuple[Design, Folds, Update]:
        design, task, source = self._bind(state, source)
        if isinstance(task, GramPass):
            task = GramPass(task.reader, centres=state.centres)
        fresh = _folds_of(runner.fold(task, source))
        return design, fresh, _update_of(fresh)

    def _bind(self, state: State, source: Source) -> tuple[Design, Pass[Any], Source]:
        design, recipe = state.settled_design, state.recipe
        if design is None:
            design, source = design_for(recipe.formula, recipe.options, source, self.functions)
        if self._last is None or self._last[0] is not design:
            reader = reader_for(design, self.functions)
            if recipe.options.folds:
                from gramfit.tally.folds import FoldPass

                self._last = design, FoldPass(reader)
            else:
                self._last = design, GramPass(reader)
        return design, self._last[1], source


def _fingerprint_of(fresh: Folds, update: Update) -> str:
    """The number of rows and a checksum of the columns' ranges, which no reordering changes."""
    ranges = (
        sums.record[[record.LOWEST, record.HIGHEST]][:, sums.design.layout.centred]
        for sums in with_rows(fresh)
    )
    spelt = " ".join(f"{end + 0.0:.12g}" for ends in ranges for end in ends.flat)
    return f"{counted(update.n + update.dropped, 'row')} (checksum {crc32(spelt.encode()):08x})"


def _folds_of(value: Sums | list[Sums]) -> Folds:
    return (fold_of(value),) if isinstance(value, Sums) else tuple(map(fold_of, value))


def _update_of(fresh: Folds) -> Update:
    n = dropped = 0
    for fold in fresh:  # Quicker than sum(), which a 100-row update would notice.
        n, dropped = n + fold.n, dropped + fold.dropped
    return Update(n, dropped)


@dataclass(frozen=True, slots=True)
class _ByFile:
    """A pass whose value holds another's for each file, by name."""

    task: Pass[Any]

    @property
    def request(self) -> Request:
        return self.task.request

    def empty(self) -> dict[str, Any]:
        return {}

    def reduce(self, batches: Iterable[Batch], position: int) -> dict[str, Any]:
        files = groupby(batches, attrgetter("origin"))
        return {name: self.task.reduce(its_batches, position) for name, its_batches in files}

    def merge(self, total: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
        for name, value in part.items():
            total[name] = self.task.merge(total.get(name) or self.task.empty(), value)
        return total

    def warm(self) -> None:
        self.task.warm()


class _Reading:
    """One pass over files, which can give a whole state whenever it is between their parts."""

    def __init__(
        self,
        state: State,
        design: Design,
        task: Pass[Any],
        source: FileSource,
        shards: frozenset[Shard],
        checkpoint: Checkpoint | None,
    ) -> None:
        self._design, self._source, self._checkpoint = design, source, checkpoint
        self._task = _ByFile(task) if state.recipe.per_file else task
        self._before = state.with_ledger(replace(state.ledger, shards=shards, interrupted=True))
        self._files = {file.path: file for file in source.files}
        self._portions: list[Portion] = []

    def run(self, runner: Runner) -> tuple[State, Update]:
        return self._state_with(runner.fold(self._task, self._source, self._on_merged))

    def _on_merged(self, value: Any, pieces: tuple[Piece, ...]) -> None:
        closing: tuple[Portion, ...] = ()
        for piece in pieces:
            closing = piece.portions
            self._portions += closing
        # A piece with no portions may end midway through a part, which a ledger cannot express.
        if closing and self._checkpoint:
            self._checkpoint(lambda: self._state_with(value)[0])

    def _state_with(self, value: Any) -> tuple[State, Update]:
        """The state that holds the pass's value, which the pass may go on to change."""
        before, entries = self._before, entries_of(self._portions, self._files)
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
            if earlier := before.ledger.get(path):
                entries[path] = earlier.joined(entry, path)
        update = _update_of(fresh)._replace(read=tuple(entries))
        ledger = before.ledger.with_entries(entries)
        return before.plus(self._design, fresh, ledger, named=True), update
