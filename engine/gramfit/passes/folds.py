"""Splitting rows into the folds of a cross-validation.

A row's fold is a function of its values alone, so it cannot depend on how the rows were split.
"""

import re
import zlib
from dataclasses import dataclass

import numpy as np

from gramfit.base import labels, limits
from gramfit.base.kinds import Kind
from gramfit.design import Design
from gramfit.errors import LimitError
from gramfit.formula import Column, parse_labels
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder, as_labels
from gramfit.passes.reading.conversion import Converter
from gramfit.passes.reading.reader import Reader
from gramfit.passes.split import Reducers, Sender
from gramfit.sources.piece import Batch
from gramfit.sums.levels import Values
from gramfit_kernels import hashing
from gramfit_kernels.arrays import Indices, Integers
from gramfit_kernels.compiling import warm

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_CHUNK = 1024  # Rows to hash at a time.


@dataclass(frozen=True, slots=True)
class ByFold:
    """Its keys are the folds' numbers. Fold 0 also counts the rows that were dropped."""

    design: Design

    def __post_init__(self) -> None:
        folds = self.design.options.folds or 1
        size = 16 * folds * len(self.design.layout.tables[()].pairs)
        if size > limits.STATE_BYTES:
            raise LimitError(
                f"The sums of {folds} folds would take {size / 2**30:.1f} GiB, and the limit "
                f"is {limits.STATE_BYTES >> 30} GiB. Use fewer folds or fewer terms."
            )

    def start(self, reader: Reader) -> Sender[int]:
        options = self.design.options
        return _FoldAssigner(reader, options.folds or 1, options.fold_by).send

    def warm(self) -> None:
        warm(hashing.mix_values, hashing.mix_words, hashing.to_buckets)


class _FoldAssigner:
    """Assigns the rows of one thread's blocks to folds."""

    def __init__(self, reader: Reader, folds: int, fold_by: str | None = None) -> None:
        self._reader, self._folds = reader, folds
        design = reader.design
        self._converter = Converter(design, tuple(reader.places), predicting=False)
        self._fold_by = parse_labels(fold_by, design.formula.functions) if fold_by else ()
        untyped = [
            isinstance(part, Column) and design.columns[part.name] is not Kind.LABEL
            for part in self._fold_by
        ] or [reader.is_untyped(label) for label in reader.labels]
        self._coders = [Coder(self._hashes, untyped=flag) for flag in untyped]

    def send(self, batch: Batch, reducer_for: Reducers[int]) -> Block:
        block = self._reader.read(batch)
        if block.count:
            folds = self.folds_of(batch, block).astype(np.uint8)  # NumPy sorts bytes by counting.
            ends = np.bincount(folds, minlength=self._folds).cumsum()
            for fold, rows in enumerate(np.split(np.argsort(folds, kind="stable"), ends[:-1])):
                reducer_for(fold).add(block.part(rows))
        if block.count < block.size:
            reducer_for(0).count_dropped(block)
        return block

    def folds_of(self, batch: Batch, block: Block) -> Indices:
        hashes = np.zeros(block.count, np.int64)
        if self._fold_by:
            evaluator = self._reader.model.evaluator(self._converter.converted(batch)[0].data)
            values = (evaluator.columns(part)[0] for part in self._fold_by)
            columns = [as_labels(column, missing_is_level=True)[0] for column in values]
        else:
            columns = [block.labels[label] for label in self._reader.labels]
            hashing.mix_values(block.inputs, block.size, block.rows, np.empty((2, _CHUNK)), hashes)
        for coder, column in zip(self._coders, columns, strict=True):
            hashed = coder.codes(column, block.rows)
            if len(self._fold_by) == 1:
                return hashed % np.int32(self._folds)
            hashing.mix_words(hashed.astype(np.int64), hashes)
        return _buckets(hashes, self._folds)

    def _hashes(self, values: Values) -> Indices:
        """A 31-bit hash of each label; but folds numbered from 0 or from 1 keep their numbers."""
        words = _words(values)
        hashed = label_hashes(words)
        np.copyto(hashed, words, "unsafe", where=(words >= 0) & (words <= self._folds))
        return hashed


def label_hashes(values: Values) -> Indices:
    """A 31-bit hash of each label."""
    return _buckets(_words(values), 1 << 31)


def _words(values: Values) -> Integers:
    words = values if isinstance(values, np.ndarray) else [_word(value) for value in values]
    return np.ascontiguousarray(words, np.int64)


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
