"""Checksums of the rows that a pass sums, by which a ledger knows them in any order and format."""

from __future__ import annotations

from collections import defaultdict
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
from gramfit.state.samples import united
from gramfit.sums.levels import Values
from gramfit.sums.sums import Sums
from gramfit.sums.texts import Texts
from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.checksum import RUN, SAMPLE, SAMPLE_SIZE, summarise_rows, text_words
from gramfit_kernels.compiling import warm

_NO_LABELS = np.empty((0, 0), np.int32)


class Checksum(NamedTuple):
    total: int = 0
    rows: int = 0  # Read, whether or not they count.
    # Unrelated files often agree if they have few distinct rows, or rare events on one grid.
    is_varied: bool = False
    sample: bytes = b""  # As `samples` describes.

    @staticmethod
    def of(summary: Integers) -> Checksum:
        total, rows, is_varied, sampled = summary[:SAMPLE].tolist()
        sample = summary[SAMPLE : SAMPLE + sampled + 1].tobytes()
        return Checksum(total % CHECKSUM_MODULUS, rows, bool(is_varied), sample)

    def plus(self, other: Checksum) -> Checksum:
        total = (self.total + other.total) % CHECKSUM_MODULUS
        is_varied, sample = self.is_varied or other.is_varied, united(self.sample, other.sample)
        return Checksum(total, self.rows + other.rows, is_varied, sample)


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
        reader, scratch = self.reader, np.empty((4, RUN))
        summaries = defaultdict[str, Integers](np.zeros(SAMPLE + SAMPLE_SIZE, np.int64).copy)
        labels = () if self.is_screen else reader.labels
        coders = {label: Coder(_label_hashes, untyped=reader.is_untyped(label)) for label in labels}
        response = reader.design.responses[0] + 1
        terms = 1 if self.is_screen else len(reader.sources)

        def observe(batch: Batch, block: Block) -> None:
            rows, count, codes = block.rows, block.count, _NO_LABELS
            if coders and count:
                coded = [coder.codes(block.labels[label], rows) for label, coder in coders.items()]
                codes = np.array(coded)
            summary, size = summaries[batch.origin], block.size
            summarise_rows(
                block.inputs, response, terms, size, rows, count, codes, scratch, summary
            )

        value = self.task.reduce(batches, position, observe)
        return value, {origin: Checksum.of(summary) for origin, summary in summaries.items()}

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
        warm(summarise_rows)


def _label_hashes(values: Values) -> Indices:
    """With no Python object for each text, since a file may hold millions."""
    if isinstance(values, np.ndarray):
        return label_hashes(values)
    if not isinstance(values, Texts):
        values = Texts.of([str(value).encode() for value in values])
    text_words(values.data, values.offsets, values.chosen, words := np.empty(len(values), np.int64))
    return label_hashes(words)
