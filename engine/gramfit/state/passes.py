"""Passes that wrap the Gram pass, to learn what a ledger needs on the way."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from gramfit.parallel import Pass
from gramfit.passes.reading.reader import Reader
from gramfit.sources import Batch, Request
from gramfit.state.rewrites import checksum_of

Measures = tuple[Any, Counter[Hashable]]


@dataclass(frozen=True, slots=True)
class _Wrapper:
    task: Pass[Any]

    @property
    def request(self) -> Request:
        return self.task.request

    def warm(self) -> None:
        self.task.warm()


@dataclass(frozen=True, slots=True)
class ByFile(_Wrapper):
    """Its value holds the other pass's for each file, by name."""

    def empty(self) -> dict[str, Any]:
        return {}

    def reduce(self, batches: Iterable[Batch], position: int) -> dict[str, Any]:
        files = groupby(batches, attrgetter("origin"))
        return {name: self.task.reduce(its_batches, position) for name, its_batches in files}

    def merge(self, total: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
        for name, value in part.items():
            total[name] = self.task.merge(total.get(name) or self.task.empty(), value)
        return total


@dataclass(frozen=True, slots=True)
class Measured(_Wrapper):
    """Its value is the other pass's, and the totals of some measures of its batches."""

    measure: Callable[[Batch], Mapping[Any, int]]

    def empty(self) -> Measures:
        return self.task.empty(), Counter()

    def reduce(self, batches: Iterable[Batch], position: int) -> Measures:
        def measured() -> Iterator[Batch]:
            for batch in batches:
                totals.update(self.measure(batch))
                yield batch

        totals: Counter[Hashable] = Counter()
        return self.task.reduce(measured(), position), totals

    def merge(self, total: Measures, part: Measures) -> Measures:
        total[1].update(part[1])
        return self.task.merge(total[0], part[0]), total[1]


def file_measures(columns: tuple[str, ...], batch: Batch) -> dict[tuple[str, str], int]:
    name, (checksum, varied) = batch.origin, checksum_of(batch.data, columns)
    return {(name, "rows"): len(batch.data), (name, "checksum"): checksum, (name, "varied"): varied}


def row_checksum(reader: Reader, batch: Batch) -> dict[str, int]:
    """The sum of a hash of each row that counts, which no order or cut of the rows changes."""
    from gramfit.passes.folds import Dealer  # Late, to spare other updates its import.

    block = reader.read(batch)
    hashes = Dealer(reader, 2**31 - 1).folds_of(batch, block) if block.count else ()
    return {"checksum": int(np.sum(hashes, dtype=np.int64))}
