"""Splitting a pass's rows by a key, so that each key's sums have a centre of their own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from gramfit.passes.block_pass import BlockPass, Observer, Reducer
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.sources.piece import Batch, Request

K = TypeVar("K", bound=Hashable)
K_co = TypeVar("K_co", bound=Hashable, covariant=True)
V = TypeVar("V")

Reducers = Callable[[K], Reducer[Any]]
"""Gives the reducer of a key."""

Sender = Callable[[Batch, Reducers[K]], Block]
"""Gives each of a batch's rows to its key's reducer, or to none, and returns the whole block."""


class Split(Protocol[K_co]):
    """Which key each row has. It can be pickled."""

    def start(self, reader: Reader) -> Sender[K_co]:
        """A sender for one thread."""

    def warm(self) -> None: ...


@dataclass(frozen=True)
class SplitPass(Generic[K, V]):
    """Its value holds another pass's for each key that was met."""

    task: BlockPass[V]
    split: Split[K]

    def task_for(self, key: K) -> BlockPass[V]:
        return self.task

    @property
    def request(self) -> Request:
        return self.task.request

    def empty(self) -> dict[K, V]:
        return {}

    def reduce(
        self, batches: Iterable[Batch], position: int, observe: Observer | None = None
    ) -> dict[K, V]:
        def reducer_for(key: K) -> Reducer[V]:
            if key not in reducers:
                reducers[key] = self.task_for(key).start(position)
            return reducers[key]

        reducers: dict[K, Reducer[V]] = {}
        send = self.split.start(self.task.reader)
        for batch in batches:
            block = send(batch, reducer_for)
            if observe:
                observe(batch, block)
        return {key: reducer.finish() for key, reducer in reducers.items()}

    def merge(self, total: dict[K, V], part: dict[K, V]) -> dict[K, V]:
        for key, value in part.items():
            task = self.task_for(key)
            # Not `value` itself, which a later merge would change.
            total[key] = task.merge(total[key] if key in total else task.empty(), value)
        return total

    def warm(self) -> None:
        self.task.warm()
        self.split.warm()


@dataclass(frozen=True, slots=True)
class ByFile:
    """Its keys are a file's name and the key `within` the file, which is 0 if there is none."""

    within: Split[int] | None = None

    def start(self, reader: Reader) -> Sender[tuple[str, int]]:
        def send(batch: Batch, reducer_for: Reducers[tuple[str, int]]) -> Block:
            if within is None:
                return reducer_for((batch.origin, 0)).read(batch)
            return within(batch, lambda key: reducer_for((batch.origin, key)))

        within = self.within.start(reader) if self.within else None
        return send

    def warm(self) -> None:
        if self.within:
            self.within.warm()
