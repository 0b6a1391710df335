"""Further passes that treat each group's rows apart: for its own sums, or its robust errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from gramfit.base.blas import one_blas_thread
from gramfit.errors import DataError
from gramfit.inference.robust import Robust
from gramfit.inference.second_pass import ScorePass, ScoreTally, Totals
from gramfit.parallel import Reading
from gramfit.passes.accumulate import Accumulation
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.solve.groups.directory import Directory
from gramfit.solve.groups.partition import Partition
from gramfit.sources import Batch, Request
from gramfit.sums.sums import Sums

V = TypeVar("V")
V_co = TypeVar("V_co", covariant=True)


class _Tally(Protocol[V_co]):
    def add(self, block: Block) -> object: ...

    def finish(self) -> V_co: ...


@dataclass(frozen=True, slots=True)
class Rereader:
    """The source that a partition's sums came from."""

    reader: Reader
    reading: Reading

    def sums(self, partition: Partition, groups: Iterable[int]) -> dict[int, Sums]:
        """Each of these groups' sums, about a centre of its own."""
        readers = dict.fromkeys(groups, self.reader)
        task = ByGroup(self.reader, partition.directory, readers, Accumulation, Sums.merge)
        found = self.reading.reduce(task)
        if any(
            group not in found or found[group].n != partition.counts[group] for group in readers
        ):
            raise DataError(
                "Groups that lie far from the others need a second pass, and it met other rows "
                "than the first. Fit a copy of the data that does not change."
            )
        return found

    def errors(self, partition: Partition, passes: Mapping[int, ScorePass]) -> dict[int, Robust]:
        """The robust errors of these groups."""
        task = ByGroup(self.reader, partition.directory, passes, ScoreTally, Totals.merge)
        with one_blas_thread():
            found = self.reading.reduce(task)
        return {at: each.errors(found.get(at) or each.empty()) for at, each in passes.items()}


Setting = TypeVar("Setting")


@dataclass(frozen=True)
class ByGroup(Generic[Setting, V]):
    """A pass with a value for each group that has a setting, which `begin` makes a tally of."""

    reader: Reader
    directory: Directory
    settings: Mapping[int, Setting]
    begin: Callable[[Setting], _Tally[V]]
    combine: Callable[[V, V], V]

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> dict[int, V]:
        return {}

    def reduce(self, batches: Iterable[Batch], position: int) -> dict[int, V]:
        tallies: dict[int, _Tally[V]] = {}
        coders = self.directory.coders(self.reader)
        for block in map(self.reader.read, batches):
            for group, places in self.directory.split(block, coders):
                if group in self.settings:
                    if group not in tallies:
                        tallies[group] = self.begin(self.settings[group])
                    tallies[group].add(block.part(places))
        return {group: tally.finish() for group, tally in tallies.items()}

    def merge(self, total: dict[int, V], part: dict[int, V]) -> dict[int, V]:
        for group, value in part.items():
            if group not in total:  # Not `value` itself, which a later merge would change.
                total[group] = self.begin(self.settings[group]).finish()
            total[group] = self.combine(total[group], value)
        return total

    def warm(self) -> None:
        """The first pass has compiled what sums need, and scores need little more."""
