"""Finding the group of a label or of a table's key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit.base import labels
from gramfit.sums.key_index import TupleIndex
from gramfit.sums.levels import Levels
from gramfit_kernels.arrays import Flags, Indices


class GroupIndex(NamedTuple):
    """Numbers the groups. It holds no sums, so a pass can send it to workers. -1 is no group."""

    levels: list[Levels]  # Of each `by` label.
    combinations: TupleIndex
    groups: Indices  # By the number of a combination. The last is -1.

    def of_codes(self, codes: Sequence[Indices]) -> Indices:
        numbers = self.combinations.number(codes, insert=False)
        return self.groups.take(np.minimum(numbers, len(self.groups) - 1))

    def among(self, chosen: Flags) -> GroupIndex:
        """The index of these groups alone, numbered afresh."""
        numbers = np.append(np.where(chosen, chosen.cumsum() - 1, -1), -1).astype(np.int32)
        return self._replace(groups=numbers[self.groups])

    def of_labels(self, values: Sequence[Any]) -> int:
        codes = [_code(levels, value) for levels, value in zip(self.levels, values, strict=True)]
        return -1 if min(codes) < 0 else int(self.of_codes(list(np.array([codes], np.int32).T))[0])


def _code(levels: Levels, value: Any) -> int:
    label = labels.canonical(value)
    if isinstance(levels.stored, np.ndarray):  # Integers, among which text would be sought slowly.
        label = labels.from_untyped(label) if isinstance(label, str) else label
        if not isinstance(label, int):
            return -1
    return int(levels.encode([label], insert=False)[0])
