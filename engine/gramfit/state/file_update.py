"""The pass that sums new files and enters them in the ledger."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gramfit.parallel import Runner
from gramfit.passes.folds import ByFold
from gramfit.passes.forgetting import ByWindow
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.reading.reader import Reader
from gramfit.passes.split import ByFile, SplitPass
from gramfit.sources import FileSource, Piece, Portion
from gramfit.state.checksums import ChecksumPass, Checksums
from gramfit.state.encoding import encode
from gramfit.state.entries import entries_of
from gramfit.state.ledger import Shard
from gramfit.state.rewrites import Rereading, refuse_rewrites
from gramfit.state.state import State
from gramfit.state.update import Update
from gramfit.sums.folds import NO_ROWS, Folds, fold_of, summed
from gramfit.sums.forgetting import GapError
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

Checkpoint = Callable[[Callable[[], State]], None]
"""Called between whole pieces, with a function that makes the state so far."""


def gram_pass_for(reader: Reader, centres: Floats | None = None) -> GramPass | SplitPass[Any, Sums]:
    if reader.design.options.folds:
        return SplitPass(GramPass(reader), ByFold(reader.design))
    if reader.design.forgetting:
        return SplitPass(GramPass(reader, centres=centres), ByWindow())
    return GramPass(reader, centres=centres)


def folds_of(value: Sums | dict[int, Sums], state: State) -> Folds:
    if isinstance(value, Sums):
        return (fold_of(value),)
    return tuple(fold_of(value[k]) if k in value else NO_ROWS for k in range(len(state.untracked)))


class FileUpdate:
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
        task = gram_pass_for(reader)
        if state.recipe.per_file:
            by_fold = task.split if isinstance(task, SplitPass) else None
            task = SplitPass(GramPass(reader), ByFile(by_fold))
        self._task = ChecksumPass(task, reader)
        self._files = {file.path: file for file in source.files}
        shards, pending = state.ledger.shards - {shard}, state.ledger.pending.union(self._files)
        ledger = replace(state.ledger, shards=shards, pending=pending)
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
            with suppress(GapError):  # The files still to come may fill it.
                self._checkpoint(lambda: self._state_with(*value)[0])

    def _state_with(self, value: Any, checksums: Checksums) -> tuple[State, Update]:
        """The state that holds the pass's value, which the pass may go on to change."""
        before, entries = self._before, entries_of(self._portions, self._files, checksums)
        if before.recipe.per_file:
            by_file: dict[str, dict[int, Sums]] = {self._files[path].name: {} for path in entries}
            for (name, fold), sums in value.items():
                by_file[name][fold] = sums
            own = {path: folds_of(by_file[self._files[path].name], before) for path in entries}
            entries = {p: e._replace(own_sums=(encode(own[p]),)) for p, e in entries.items()}
            fresh = summed([folds_of({}, before), *own.values()])
        else:
            fresh = summed([folds_of(value, before)])
        for path, entry in entries.items():
            if earlier := before.ledger.get(path):
                entries[path] = earlier.joined(entry, path)
        if before.recipe.defaults.duplicates != "count":
            store = self._source.files[0].store
            rereading = Rereading(self._source.whole_file, self._design.columns, store)
            refuse_rewrites([before.ledger.entries], entries, rereading)
        update = Update.of(fresh, tuple(entries))
        ledger = before.ledger.with_entries(entries)
        return before.plus(self._design, fresh, ledger, tracked=True), update
