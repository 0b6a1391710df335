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
from gramfit.sums.levels import Values
from gramfit.sums.sums import Sums
from gramfit.sums.texts import Texts
from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.checksum import checksum_rows, text_words
from gramfit_kernels.compiling import warm

_RUN = 1024  # Rows to hash at a time, which stay in the nearest cache.
_INSPECTED_ROWS = 32
_RESPONSE_CHANGES = 32
_NO_LABELS = np.empty((0, 0), np.int32)


class Checksum(NamedTuple):
    total: int = 0
    rows: int = 0  # Read, whether or not they count.
    # Unrelated files often agree if they have few distinct rows, or rare events on one grid.
    is_varied: bool = False

    def plus(self, other: Checksum) -> Checksum:
        total = (self.total + other.total) % CHECKSUM_MODULUS
        return Checksum(total, self.rows + other.rows, self.is_varied or other.is_varied)


Checksums = dict[str, Checksum]
"""By the batches' origin."""

NO_CHECKSUM = Checksum()


@dataclass(frozen=True, slots=True)
class ChecksumPass:
    """Its value is another pass's, and the checksums of the blocks that it read.

    A checksum takes every input and label. A screen takes just the response and the first input,
    so as to cost little, and can show only that rows differ.
    """

    task: GramPass | SplitPass[Any, Sums]
    reader: Reader
    is_screen: bool = False

    @property
    def request(self) -> Request:
        return self.task.request

    def empty(self) -> tuple[Any, Checksums]:
        return self.task.empty(), {}

    def reduce(self, batches: Iterable[Batch], position: int) -> tuple[Any, Checksums]:
        reader, checksums = self.reader, Checksums()
        scratch, hashes = np.empty((2, _RUN)), np.empty(_RUN, np.int64)
        labels = () if self.is_screen else reader.labels
        coders = {label: Coder(_label_hashes, untyped=reader.is_untyped(label)) for label in labels}
        inputs = _response_and_first(reader) if self.is_screen else slice(None)

        def observe(batch: Batch, block: Block) -> None:
            known = checksums.get(batch.origin, NO_CHECKSUM)
            total, is_varied, rows, count = known.total, known.is_varied, block.rows, block.count
            if count:
                coded = [coder.codes(block.labels[label], rows) for label, coder in coders.items()]
                codes = np.stack(coded) if coded else _NO_LABELS
                chosen = block.inputs[inputs].copy()
                total += checksum_rows(chosen, block.size, rows, count, codes, scratch, hashes)
                if not is_varied and _are_distinct(hashes[:count]):
                    is_varied = self.is_screen or _response_varies(reader, block)
            total %= CHECKSUM_MODULUS
            checksums[batch.origin] = Checksum(total, known.rows + block.size, is_varied)

        return self.task.reduce(batches, position, observe), checksums

    def merge(
        self, total: tuple[Any, Checksums], part: tuple[Any, Checksums]
    ) -> tuple[Any, Checksums]:
        checksums = total[1]
        for origin, checksum in part[1].items():
            checksums[origin] = (
                checksums[origin].plus(checksum) if origin in checksums else checksum
            )
        return self.task.merge(total[0], part[0]), checksums

    def warm(self) -> None:
        self.task.warm()
        warm(checksum_rows)


def _label_hashes(values: Values) -> Indices:
    """With no Python object for each text, since a file may hold millions."""
    if isinstance(values, np.ndarray):
        return label_hashes(values)
    if not isinstance(values, Texts):
        values = Texts.of([str(value).encode() for value in values])
    text_words(values.data, values.offsets, values.chosen, words := np.empty(len(values), np.int64))
    return label_hashes(words)


def _are_distinct(hashes: Integers) -> bool:
    return 2 * len({*hashes[:_INSPECTED_ROWS].tolist()}) > _INSPECTED_ROWS


def _response_varies(reader: Reader, block: Block) -> bool:
    """Whether it starts with many values, or often changes from one row to the next."""
    response = block.inputs[_response_and_first(reader)][-1:].copy()
    for count in (min(block.count, _RUN), block.count):  # The first rows usually settle it.
        scratch, hashes = np.empty((2, count)), np.empty(count, np.int64)
        checksum_rows(response, block.size, block.rows, count, _NO_LABELS, scratch, hashes)
        if _are_distinct(hashes) or np.count_nonzero(np.diff(hashes)) >= _RESPONSE_CHANGES:
            return True
    return False


def _response_and_first(reader: Reader) -> slice:
    """Their places among a block's inputs."""
    slots = [reader.design.layout.inputs[source] for source in reader.sources]
    response = slots.index(reader.design.responses[0] + 1)
    return slice(0, response + 1, response or 1)
