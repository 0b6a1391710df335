"""The pass that keeps sums by fold.

A row's fold is a function of its values alone, so it cannot depend on how the rows were split.
"""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gramfit.base import labels, limits
from gramfit.base.kinds import Kind
from gramfit.errors import LimitError
from gramfit.expressions.evaluation import evaluate_columns
from gramfit.formula import Column, parse_labels
from gramfit.passes.accumulate import Accumulation, KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder, as_labels
from gramfit.passes.reading.conversion import Converter
from gramfit.passes.reading.reader import Reader
from gramfit.sources.piece import Batch, Request
from gramfit.sums.levels import Values
from gramfit.sums.sums import Sums
from gramfit_kernels import hashing
from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.compiling import warm

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_RUN = 1024  # Rows to hash at a time.


@dataclass(frozen=True, slots=True)
class FoldPass:
    """Its value is one `Sums` a fold. The first also counts the rows that were dropped."""

    reader: Reader
    care: KernelPolicy = KernelPolicy.BY_BATCH

    def __post_init__(self) -> None:
        size = 16 * self.folds * len(self.reader.design.layout.tables[()].pairs)
        if size > limits.STATE_BYTES:
            raise LimitError(
                f"The sums of {self.folds} folds would take {size / 2**30:.1f} GiB, and the limit "
                f"is {limits.STATE_BYTES >> 30} GiB. Use fewer folds or fewer terms."
            )

    @property
    def folds(self) -> int:
        return self.reader.design.options.folds or 1

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> list[Sums]:
        return [Sums(self.reader.design) for _ in range(self.folds)]

    def reduce(self, batches: Iterable[Batch], position: int) -> list[Sums]:
        tallies = [Accumulation(self.reader, self.care, position) for _ in range(self.folds)]
        dealer = Dealer(self.reader, self.folds, self.reader.design.options.fold_by)
        for batch in batches:
            block = self.reader.read(batch)
            if block.count:
                for tally, rows in zip(tallies, dealer.deal(batch, block), strict=True):
                    tally.add(block.part(rows))
            if block.count < block.size:
                tallies[0].count_dropped(block)
        return [tally.finish() for tally in tallies]

    def merge(self, total: list[Sums], part: list[Sums]) -> list[Sums]:
        return [ours.merge(theirs) for ours, theirs in zip(total, part, strict=True)]

    def warm(self) -> None:
        GramPass(self.reader).warm()
        warm(hashing.absorb_values, hashing.absorb_words, hashing.to_buckets)


class Dealer:
    """Deals the rows of one thread's blocks into folds."""

    def __init__(self, reader: Reader, folds: int, fold_by: str | None = None) -> None:
        self._reader, self._folds = reader, folds
        design = reader.design
        self._converter = Converter(design, tuple(reader.places), predicting=False)
        self._followed = parse_labels(fold_by) if fold_by else ()
        untyped = [
            isinstance(part, Column) and design.columns[part.name] is not Kind.LABEL
            for part in self._followed
        ] or [reader.is_untyped(label) for label in reader.labels]
        self._coders = [Coder(self._tokens, untyped=flag) for flag in untyped]

    def deal(self, batch: Batch, block: Block) -> list[Integers]:
        """For each fold, which of the rows that count are in it, in increasing order."""
        folds = self.folds_of(batch, block).astype(np.uint8)  # NumPy sorts bytes by counting.
        ends = np.bincount(folds, minlength=self._folds).cumsum()
        return np.split(np.argsort(folds, kind="stable"), ends[:-1])

    def folds_of(self, batch: Batch, block: Block) -> Indices:
        hashes, functions = np.zeros(block.count, np.int64), self._reader.functions
        if self._followed:
            data = self._converter.converted(batch)[0].data
            values = (evaluate_columns(part, data, functions)[0] for part in self._followed)
            columns = [as_labels(column, missing_is_level=True)[0] for column in values]
        else:
            columns = [block.labels[label] for label in self._reader.labels]
            hashing.absorb_values(block.inputs, block.size, block.rows, np.empty((2, _RUN)), hashes)
        for coder, column in zip(self._coders, columns, strict=True):
            tokens = coder.codes(column, block.rows)
            if len(self._followed) == 1:
                return tokens % np.int32(self._folds)
            hashing.absorb_words(tokens.astype(np.int64), hashes)
        return _buckets(hashes, self._folds)

    def _tokens(self, values: Values) -> Indices:
        """A 31-bit hash of each label; but folds numbered from 0 or from 1 keep their numbers."""
        if not isinstance(values, np.ndarray):
            values = np.array([_word(value) for value in values], np.int64)
        tokens = _buckets(np.ascontiguousarray(values, np.int64), 1 << 31)
        np.copyto(tokens, values, "unsafe", where=(values >= 0) & (values <= self._folds))
        return tokens


def _buckets(hashes: Integers, count: int) -> Indices:
    buckets = np.empty(len(hashes), np.int32)
    hashing.to_buckets(hashes, count, buckets)
    return buckets


def _word(label: labels.Value) -> int:
    """The integer that the label spells, or else a checksum of its spelling."""
    text = labels.identity(label)
    if text is None:
        return -(1 << 62)
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return (1 << 62) + zlib.crc32(text.encode())
