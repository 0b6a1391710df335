"""Keeping a later pass to the centres of an earlier one, or to those of each row's level."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from gramfit.base import buffers
from gramfit.design.layout import Layout
from gramfit.passes.reading.block import ALL_ROWS, Block
from gramfit.passes.reading.categories import Coder, Encode
from gramfit.passes.reading.reader import Reader
from gramfit.sums.level_centres import LevelCentres
from gramfit.sums.levels import Levels, Values
from gramfit.sums.sums import Sums
from gramfit_kernels import columns
from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.key_index import look_up
from gramfit_kernels.packing import OFFSETS

_SMALL_TABLE = 4096


@dataclass(frozen=True, slots=True)
class Origin:
    """What is subtracted from each row before summing: shared centres, and offsets by level."""

    centres: Floats
    offsets: LevelCentres
    levels: Mapping[int, Levels]  # By label: those whose codes index the offsets.
    coded_as: Sums | None = None  # Whose level codes the new sums start with.

    @staticmethod
    def of(sums: Sums, offsets: LevelCentres | None = None) -> Origin:
        """That of the sums, or their centres with other offsets."""
        offsets = offsets or sums.offsets
        labels = {factor.label for each in offsets.values() for factor in each.factors}
        return Origin(sums.centres, offsets, {label: sums.levels[label] for label in labels})

    def centres_in(self, layout: Layout) -> Floats:
        """The centres by slot. A layout that has gained a weight has one slot more."""
        return np.append(self.centres, np.zeros(layout.slots - len(self.centres)))

    def recentring(self, reader: Reader) -> Callable[[Block], Block]:
        """For one thread: a block less its rows' offsets, which never moves the shared centres."""
        coders = {label: coder_of(levels, reader, label) for label, levels in self.levels.items()}
        return partial(self._recentred, coders)

    def _recentred(self, coders: dict[int, Coder], block: Block) -> Block:
        inputs, held = np.zeros((len(block.inputs), OFFSETS + 1), np.int64), []
        inputs[:, :OFFSETS] = block.inputs
        inputs[:, columns.ROLE] = np.maximum(inputs[:, columns.ROLE], columns.UNCENTRED)
        codes = {at: coder.codes(block.labels[at], block.rows) for at, coder in coders.items()}
        for variable, (factors, values, _) in self.offsets.items():
            held.append(values[tuple(codes[factor.label] for factor in factors)])
            inputs[inputs[:, columns.SLOT] == variable + 1, OFFSETS] = held[-1].ctypes.data
        return replace(block, inputs=inputs, arrays=[*block.arrays, *held])


def coder_of(levels: Levels, reader: Reader, label: int) -> Coder:
    """Codes a label as earlier sums did, with -1 for a level that they never saw."""
    encode: Encode = partial(levels.encode, insert=False)
    known = levels.stored
    if (
        isinstance(known, np.ndarray)
        and len(known)
        and 0 <= known.min() <= known.max() < max(8 * len(known), _SMALL_TABLE)
    ):
        encode = _by_table(known, encode)
    return Coder(encode, untyped=reader.is_untyped(label))


def _by_table(known: Integers, by_hash: Encode) -> Encode:
    """For levels that are small integers, which a table codes several times as fast."""

    @cache
    def table() -> Indices:
        codes = np.full(known.max() + 2, -1, np.int32)  # The last serves all that lie outside.
        codes[known] = np.arange(len(known), dtype=np.int32)
        return codes

    def encode(values: Values) -> Indices:
        if not isinstance(values, np.ndarray) or 16 * len(values) < len(known):
            return by_hash(values)
        narrow = values
        if values.dtype == np.int64:
            narrow = buffers.empty(len(values), np.int32)
            np.clip(values, -1, len(table()) - 1, out=narrow, casting="unsafe")
        if narrow.dtype != np.int32:
            return by_hash(values)
        codes = buffers.empty(len(values), np.int32)
        look_up(np.ascontiguousarray(narrow), ALL_ROWS, table(), codes)
        return codes

    return encode
