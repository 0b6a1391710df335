"""Summing by cluster in the first pass, which saves a second while those sums are small."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from gramfit.parallel import Reading
from gramfit.passes.accumulation import KernelPolicy
from gramfit.passes.block_pass import Observer
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.sources import Batch, Request
from gramfit.sums.sums import Sums

MOST_BYTES = 64 << 20
_MOST_ENTRIES = 128  # For each key. With more, summing them takes longer than reading again.


def scan_if_small(model: Model, reading: Reading) -> Sums | None:
    """The sums by cluster; or None, as soon as they prove large."""
    layout = model.design.layout
    if len(layout.tables[layout.partition].pairs) > _MOST_ENTRIES:
        return None
    task = _BoundedPass(GramPass(Reader.of(model), KernelPolicy.EXACT), MOST_BYTES)
    with suppress(_TooLargeError):
        return reading.reduce(task, _stop_if_too_large)
    return None


class _TooLargeError(Exception):
    pass


def _stop_if_too_large(total: Sums | None, _: object) -> None:
    if total is None:
        raise _TooLargeError


@dataclass(frozen=True, slots=True)
class _BoundedPass:
    """A Gram pass whose value becomes None once its tables by cluster pass a size."""

    inner: GramPass
    most_bytes: int

    @property
    def reader(self) -> Reader:
        return self.inner.reader

    @property
    def request(self) -> Request:
        return self.inner.request

    def empty(self) -> Sums | None:
        return self.inner.empty()

    def reduce(
        self, batches: Iterable[Batch], position: int, observe: Observer | None = None
    ) -> Sums | None:
        accumulation = self.inner.start(position)
        for batch in batches:
            block = accumulation.read(batch)
            if observe:
                observe(batch, block)
            if self._bytes(accumulation.parts) > self.most_bytes:
                return None
        return self._bounded(accumulation.finish())

    def merge(self, total: Sums | None, part: Sums | None) -> Sums | None:
        if total is None or part is None:
            return None
        return self._bounded(self.inner.merge(total, part))

    def warm(self) -> None:
        self.inner.warm()

    def _bounded(self, sums: Sums) -> Sums | None:
        return sums if self._bytes([sums]) <= self.most_bytes else None

    def _bytes(self, parts: Iterable[Sums]) -> int:
        clusters = set(self.reader.design.layout.partition)
        tables = (t for sums in parts for key, t in sums.tables.items() if clusters.issubset(key))
        return sum(table.sums.nbytes + 3 * table.counts.nbytes for table in tables)
