"""Keeping a later pass to the centres of an earlier one, or to those of each row's level."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramfit.design.layout import Layout
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.sums.level_centres import LevelCentres
from gramfit.sums.levels import Levels
from gramfit.sums.sums import Sums
from gramfit_kernels import columns
from gramfit_kernels.arrays import Floats
from gramfit_kernels.packing import OFFSETS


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
    known = stored if isinstance(stored := levels.stored, np.ndarray) else None
    encode = partial(levels.encode, insert=False)
    return Coder(encode, untyped=reader.is_untyped(label), known=known)
