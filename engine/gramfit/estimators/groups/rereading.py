"""Reading some groups' rows again, each apart from the others."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gramfit.parallel import Reading
from gramfit.passes.accumulate import accumulate
from gramfit.passes.group_finder import GroupFinder
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import changed_rows_error
from gramfit.passes.split import Reducers, Sender
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.solve.groups.partition import Partition
from gramfit.sources import Batch
from gramfit.sums.sums import Sums


@dataclass(frozen=True, slots=True)
class ByGroup:
    """A split whose keys are the numbers of some groups. Other rows are left out."""

    group_index: GroupIndex

    @staticmethod
    def of(partition: Partition, groups: Iterable[int]) -> ByGroup:
        index = partition.group_index
        is_chosen = np.isin(index.groups, list(groups))
        return ByGroup(index._replace(groups=np.where(is_chosen, index.groups, -1)))

    def start(self, reader: Reader) -> Sender[int]:
        def send(batch: Batch, reducer_for: Reducers[int]) -> Block:
            block = reader.read(batch)
            for group, places in finder.split(block):
                if group >= 0:
                    reducer_for(group).add(block.part(places))
            return block

        finder = GroupFinder(self.group_index, reader)
        return send

    def warm(self) -> None:
        """The first pass has compiled what coding the labels needs."""


def own_sums(
    model: Model, reading: Reading, partition: Partition, groups: list[int]
) -> dict[int, Sums]:
    """Each of these groups' sums, about a centre of its own."""
    split = ByGroup.of(partition, groups)
    found = accumulate(model, reading, split=split)
    if any(at not in found or found[at].n != partition.counts[at] for at in groups):
        raise changed_rows_error(
            "other rows than the first in the groups that lie far from the others"
        )
    return found
