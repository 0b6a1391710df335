"""Finding the group of each row of a block."""

from collections.abc import Iterator

import numpy as np

from gramfit.passes.origin import coder_of
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.solve.groups.group_index import GroupIndex
from gramfit_kernels.arrays import Indices, Integers


class GroupFinder:
    """For one thread."""

    def __init__(self, group_index: GroupIndex, reader: Reader) -> None:
        self._group_index = group_index
        self._coders = {
            label: coder_of(levels, reader, label)
            for label, levels in zip(reader.design.by, group_index.levels, strict=True)
        }

    def groups(self, block: Block) -> Indices:
        """The group of each row that counts, or -1."""
        codes = [coder.codes(block.labels[by], block.rows) for by, coder in self._coders.items()]
        return self._group_index.of_codes(codes)

    def split(self, block: Block) -> Iterator[tuple[int, Integers]]:
        """Each group in the block, and the places of its rows among those that count."""
        return rows_by_group(self.groups(block)) if block.count else iter(())


def rows_by_group(groups: Indices) -> Iterator[tuple[int, Integers]]:
    order = np.argsort(groups, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        if len(places):
            yield int(groups[places[0]]), places
