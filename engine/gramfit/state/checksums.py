"""Checksums of the rows that a pass sums, by which a ledger knows them in any order and format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfit.passes.folds import label_hashes
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.passes.split import SplitPass
from gramfit.sources import Batch, Request
from gramfit.state.ledger import CHECKSUM_MODULUS
from gramfit.sums.sums import Sums
from gramfit_kernels.checksum import checksum_rows
from gramfit_kernels.compiling import warm

_RUN = 4096  # Rows to hash at a time.
_INSPECTED_ROWS = 32
_NO_LABELS = np.empty((0, 0), np.int32)


class Checksum(NamedTuple):
    total: int = 0
    rows: int = 0  # Read, whether or not they count.
    # Unrelated files of a few distinct rows, such as zeros and ones, often hold the same rows.
    is_varied: bool = False
    used: int = 0  # The rows that count.

    def plus(self, other: Checksum) -> Checksum:
        total = (self.total + other.total) % CHECKSUM_MODULUS
        is_varied = self.is_varied or other.is_varied
        return Checksum(total, self.rows + other.rows, is_varied, self.used + other.used)

    @property
    def telling(self) -> int:
        """The total, or 0 if unrelated rows may well have it."""
        return self.total if self.is_varied else 0


Checksums = dict[str, Checksum]
"""By the batches' origin."""

NO_CHECKSUM = Checksum()


@dataclass(frozen=True, slots=True)
class ChecksumPass:
    """Its value is another pass's, and the checksums of the blocks that it read.

    The checksum `of_files` takes just the response and the first input, so as to cost little.
    """

    task: GramPass | SplitPass[Any, Sums]
    reader: Reader
    of_files: bool
    hashes: bool = True  # Otherwise it only counts the rows.

    @property
    def request(self) -> Request:
        return self.task.request

    def empty(self) -> tuple[Any, Checksums]:
        return self.task.empty(), {}

    def reduce(self, batches: Iterable[Batch], position: int) -> tuple[Any, Checksums]:
        reader, checksums = self.reader, Checksums()
        scratch, hashes = np.empty((2, _RUN)), np.empty(_RUN, np.int64)
        labels = () if self.of_files else reader.labels
        coders = {label: Coder(label_hashes, untyped=reader.is_untyped(label)) for label in labels}
        inputs = _response_and_first(reader) if self.of_files else slice(None)

        def observe(batch: Batch, block: Block) -> None:
            total, is_varied, rows, count = 0, False, block.rows, block.count
            if count and self.hashes:
                coded = [coder.codes(block.labels[label], rows) for label, coder in coders.items()]
                codes = np.stack(coded) if coded else _NO_LABELS
                chosen = block.inputs[inputs]
                total = checksum_rows(chosen, block.size, rows, count, codes, scratch, hashes)
                first = hashes[: min(count, _INSPECTED_ROWS)].tolist() if self.of_files else ()
                is_varied = 2 * len({*first}) > _INSPECTED_ROWS
            found = Checksum(total, block.size, is_varied, count)
            checksums[batch.origin] = checksums.get(batch.origin, NO_CHECKSUM).plus(found)

        return self.task.reduce(batches, position, observe), checksums

    def merge(
        self, total: tuple[Any, Checksums], part: tuple[Any, Checksums]
    ) -> tuple[Any, Checksums]:
        checksums = total[1]
        for origin, checksum in part[1].items():
            checksums[origin] = checksums.get(origin, NO_CHECKSUM).plus(checksum)
        return self.task.merge(total[0], part[0]), checksums

    def warm(self) -> None:
        self.task.warm()
        if self.hashes:
            warm(checksum_rows)


def _response_and_first(reader: Reader) -> list[int]:
    """Their places among a block's inputs."""
    slots = [reader.design.layout.inputs[source] for source in reader.sources]
    return sorted({0, slots.index(reader.design.responses[0] + 1)})
