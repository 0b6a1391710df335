"""A pass that reads batches as blocks, and can therefore be given any part of a batch's rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.sources.piece import Batch, Request

V = TypeVar("V")

Observer = Callable[[Batch, Block], None]
"""Is shown each batch once, with the whole block that it was read as."""


class Reducer(ABC, Generic[V]):
    """Takes rows on one thread, then gives their value."""

    @abstractmethod
    def read(self, batch: Batch) -> Block:
        """Take a whole batch, and give the block that it was read as."""

    @abstractmethod
    def add(self, block: Block) -> None:
        """Take the rows that count of a screened block."""

    def count_dropped(self, block: Block) -> None:
        """Note the other rows of a whole block, if the value counts them."""

    @abstractmethod
    def finish(self) -> V: ...


class BlockPass(ABC, Generic[V]):
    """A `parallel.Pass` that is defined by its reducer."""

    reader: Reader

    @abstractmethod
    def start(self, position: int) -> Reducer[V]:
        """A reducer for the piece at that index."""

    @abstractmethod
    def merge(self, total: V, part: V) -> V: ...

    @abstractmethod
    def warm(self) -> None: ...

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> V:
        return self.start(0).finish()

    def reduce(self, batches: Iterable[Batch], position: int, observe: Observer | None = None) -> V:
        reducer = self.start(position)
        for batch in batches:
            block = reducer.read(batch)
            if observe:
                observe(batch, block)
        return reducer.finish()
