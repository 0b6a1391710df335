"""The connected components of the graph whose nodes are two fixed effects' levels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.sparse_vectors import keys_of
from gramfit.sums.sums import Sums
from gramfit_kernels import graphs
from gramfit_kernels.arrays import Indices


class Components(NamedTuple):
    """A row joins its two levels. Component 0 has the most rows; a level with none has -1."""

    total: int
    first: Indices  # The component of each level of the first fixed effect.
    second: Indices

    @staticmethod
    def of(first: FixedEffect, second: FixedEffect, sums: Sums) -> Components:
        split = len(first.counts)
        parents = np.arange(split + len(second.counts), dtype=np.int32)
        for codes, _, _ in keys_of(sums, {*first.key, *second.key}):
            graphs.join(first.levels(codes), second.levels(codes) + np.int32(split), parents)
        graphs.flatten(parents)
        rows = np.bincount(parents[:split], first.counts, len(parents))
        roots = np.flatnonzero(rows)
        numbers = np.full(len(parents), -1, np.int32)
        numbers[roots[np.argsort(-rows[roots], kind="stable")]] = np.arange(len(roots))
        return Components(len(roots), numbers[parents[:split]], numbers[parents[split:]])
