"""The pass that sums rows about the centres of their levels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramfit.design.factors import Discrete
from gramfit.passes.accumulate import Accumulation
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.sources.piece import Batch
from gramfit.sums.level_centres import LevelCentres
from gramfit.sums.levels import Levels
from gramfit.sums.sums import Sums
from gramfit_kernels import columns
from gramfit_kernels.arrays import Indices
from gramfit_kernels.packing import OFFSETS


def recentred(block: Block, centres: LevelCentres, codes: Mapping[Discrete, Indices]) -> Block:
    """The block, less the offset of each row's level. It never moves the shared centres."""
    if not centres:
        return block
    inputs, held = np.pad(block.inputs, [(0, 0), (0, 1)]), []
    inputs[:, columns.ROLE] = inputs[:, columns.ROLE].clip(min=columns.UNCENTRED)
    for variable, (factors, values, _) in centres.items():
        held.append(values[tuple(codes[factor] for factor in factors)])
        inputs[inputs[:, columns.SLOT] == variable + 1, OFFSETS] = held[-1].ctypes.data
    return replace(block, inputs=inputs, arrays=[*block.arrays, *held])


@dataclass(frozen=True, slots=True, kw_only=True)
class LevelPass(GramPass):
    offsets: LevelCentres
    levels: Mapping[int, Levels]  # By label: those whose codes the offsets go by.

    def reduce(self, batches: Iterable[Batch], position: int) -> Sums:
        tally = Accumulation(self.reader, self.care, position, self.centres)
        coders = {
            factor: Coder(
                partial(self.levels[factor.label].encode, insert=False),
                untyped=self.reader.is_untyped(factor.label),
            )
            for offsets in self.offsets.values()
            for factor in offsets.factors
        }
        for block in map(self.reader.read, batches):
            if block.count:
                codes: dict[Discrete, Indices] = {
                    factor: coder.codes(block.labels[factor.label], block.rows)
                    for factor, coder in coders.items()
                }
                tally.add(recentred(block, self.offsets, codes))
            if block.count < block.size:
                tally.count_dropped(block)
        return tally.finish()
