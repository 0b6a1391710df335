"""The state that an `Accumulator` holds now, which each change replaces wholly or not at all."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa

from gramfit.errors import FormulaError, StateError
from gramfit.expressions.user_functions import Functions
from gramfit.parallel import Runner
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.passes.row_buffer import RowBuffer, small_batch
from gramfit.sources import Source
from gramfit.state import file_format, merging
from gramfit.state.defaults import Defaults
from gramfit.state.entries import key_of
from gramfit.state.file_update import Checkpoint
from gramfit.state.ingest import Ingestion
from gramfit.state.ledger import Shard
from gramfit.state.state import State
from gramfit.state.state_file import PathLike, StateFile
from gramfit.state.update import Update

FileVersions = Mapping[Path, bytes | None]
"""The checksum of each file that a state came from or went to, as it was then."""


class MutableState:
    """A `State`, the user's functions that it calls, and the small batches that wait to join it."""

    def __init__(
        self, state: State, functions: Functions, versions: FileVersions | None = None
    ) -> None:
        self.functions = given_again(state.recipe.functions, functions, "load")
        self.last_update: Update | None = None
        self._summed, self._lock, self._versions = state, threading.RLock(), dict(versions or {})
        self._row_buffer: RowBuffer | None = None
        self._ingestion = Ingestion(self.functions)

    @staticmethod
    def load(file: StateFile, functions: Functions) -> MutableState:
        return MutableState(file.read(), functions, {file.path: file.checksum})

    def save(self, file: StateFile) -> None:
        """Refuses to replace a file that has changed since it was last read or written."""
        file.checksum = file.checksum or self._versions.get(file.path)
        file.write(self.state)
        self._versions[file.path] = file.checksum

    @property
    def state(self) -> State:
        # Nothing is buffered during an update, whose source may be asking, on another thread.
        if self._row_buffer and self._row_buffer.rows:
            with self._lock:
                self._sum_row_buffer()
        return self._summed

    @property
    def defaults(self) -> Defaults:
        return self._summed.recipe.defaults

    def update(
        self,
        source: Source,
        runner: Runner,
        defaults: Defaults,
        id: str | int | None,
        shard: Shard | None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        for function in self.functions.values():
            if isinstance(function, _AbsentFunction):
                function()
        if defaults.deleted == "remove" and not self._summed.recipe.per_file:
            raise StateError(
                'deleted="remove" needs each file\'s own sums, which this state does not keep. '
                "Make it again with per_file=True."
            )
        with self._lock:
            state = self.state if defaults is self.defaults else self.state.with_defaults(defaults)
            added = self._ingestion.add(state, source, runner, id, shard, checkpoint)
            self._summed, self.last_update = added

    def try_buffering(self, source: object) -> bool:
        """Put a small Arrow batch or table in the row buffer, if it can wait there."""
        if (data := small_batch(source)) is None:
            return False
        with self._lock:
            buffer = self._row_buffer
            if buffer is None or not buffer.suits(data):
                buffer = self._row_buffer = self._row_buffer_for(data)
            elif not buffer.has_room():
                self._sum_row_buffer()
            if buffer is None or not buffer.take(data):
                return False
            self.last_update = Update(data.num_rows)
            return True

    def _row_buffer_for(self, data: pa.RecordBatch) -> RowBuffer | None:
        design, recipe = self.state.final_design, self.state.recipe
        if design is None or recipe.per_file or recipe.options.folds or self.functions:
            return None
        return RowBuffer.for_batches_like(data, Reader.of(Model(design)))

    def _sum_row_buffer(self) -> None:
        buffer, state = self._row_buffer, self._summed
        if buffer and buffer.rows:
            fresh = buffer.sums(state.centres)
            state = state.plus(fresh.design, (fresh,), state.ledger, tracked=False)
            self._summed, buffer.rows = state, 0

    def remove(self, path_or_id: PathLike | int) -> None:
        if not self.state.recipe.per_file:
            raise StateError(
                "This state does not keep each file's own sums, so it cannot remove one. Make it "
                "with per_file=True, or subtract an Accumulator of that file."
            )
        with self._lock:
            self._summed = self.state.without([key_of(path_or_id, self.state.ledger)])

    def less(self, other: MutableState) -> MutableState:
        functions, versions = other._given() | self._given(), other._versions | self._versions
        return MutableState(self.state.less(other.state), functions, versions)

    @staticmethod
    def merged(parts: Iterable[MutableState], duplicates: str | None) -> MutableState:
        """Takes the parts one at a time, so that they need not all be in memory."""
        functions: dict[str, Any] = {}
        versions: dict[Path, bytes | None] = {}

        def states() -> Iterator[State]:
            for part in parts:
                functions.update(part._given() | functions)
                versions.update(part._versions)
                yield part.state

        return MutableState(merging.merged(states(), duplicates), functions, versions)

    def copy(self) -> MutableState:
        return MutableState(self.state, self.functions, self._versions)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (b"".join(file_format.to_chunks(self.state)), self._given())

    def _given(self) -> dict[str, Any]:
        return {name: f for name, f in self.functions.items() if not isinstance(f, _AbsentFunction)}


def _unpickled(data: bytes, functions: Functions) -> MutableState:
    return MutableState(file_format.from_bytes(data, "The pickled state"), functions)


def given_again(names: Iterable[str], functions: Functions, loader: str) -> Functions:
    """The functions that a saved file names. Calling one that was not given says how to give it."""
    return {name: functions.get(name, _AbsentFunction(name, loader)) for name in names}


@dataclass(frozen=True, slots=True)
class _AbsentFunction:
    """Holds the place of a user's function, so that no built-in one of that name takes it."""

    name: str
    loader: str

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise FormulaError(
            f"The model calls {self.name}(), and a saved file holds no code. Give it again, as "
            f"in gramfit.{self.loader}(path, functions={{{self.name!r}: ...}})."
        )
