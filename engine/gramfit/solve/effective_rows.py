"""The effective number of rows of sums that forget, and what follows from it.

Row i has decay d and a weight u of its own. If the columns are unrelated to time, the covariance of
the coefficients is σ²·c·(XᵀDUX)⁻¹, where c is the mean decay Σd²u/Σdu. Σd/Σd² times the residual
sum of squares is nearly σ²χ², on Kish's (Σd)²/Σd² rows less the parameters (Satterthwaite, 1946).
A frequency weight stands for so many rows in each of these sums.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gramfit.design import Design
from gramfit.design.layout import Key, blocks_of, in_order
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table, TableRows
from gramfit_kernels.arrays import Floats, Indices


class EffectiveRows(NamedTuple):
    """Each array has a value for each system."""

    rows: Floats
    rss_scale: Floats  # Σd/Σd²
    mean_decay: Floats
    parameter_cost: Floats  # The mean degrees of freedom that one takes; less in a faded level.

    @staticmethod
    def of(
        sums: Sums,
        model: Design,
        systems: int = 1,
        system_of: Callable[[Key, list[Indices]], Indices] | None = None,
        parts: Mapping[Key, TableRows] | None = None,
    ) -> EffectiveRows:
        """The last three arguments are as in `Basis.gram`."""
        layout, (decay, *variance) = sums.design.layout, sums.design.decay_slots
        tables: Mapping[Key, Table | TableRows] = parts or sums.tables

        def by_cell(labels: set[int], *pairs: tuple[int, int]) -> tuple[Indices, Floats]:
            key = tuple(sorted(labels.union(layout.partition)))
            table, entry = tables[key], layout.tables[key].entry
            codes, counts, values = TableRows(table.codes(), table.counts, table.sums).occupied(
                0, table.size
            )
            owners = system_of(key, codes) if system_of else np.zeros(len(counts), np.int32)
            return owners, values[:, 0, [entry[pair] for pair in pairs]].T

        unit = variance[0] if variance else 0  # 1/u, which cancels a precision weight.
        owners, found = by_cell(set(), (0, 0), (0, decay), (0, unit), (decay, unit))
        weight, decayed, total, squares = (np.bincount(owners, each, systems) for each in found)
        mean_decay = decayed / weight

        # A level's parameter takes its leverage on the rows' decays, which is their mean in it.
        blocks = {factors: len(each) for factors, each in blocks_of(model.subterms, ()).items()}
        blocks |= {in_order(factors): 1 + len(slopes) for factors, slopes in model.absorbed}
        parameters = np.full(systems, float(blocks.pop(())))
        cost = parameters.copy()
        for factors, width in blocks.items():  # Each has one level's worth in common with those.
            owners, (weight, decayed) = by_cell({f.label for f in factors}, (0, 0), (0, decay))
            parameters += width * (np.bincount(owners, minlength=systems) - 1)
            cost += width * (np.bincount(owners, decayed / weight, systems) / mean_decay - 1)
        return EffectiveRows(total**2 / squares, total / squares, mean_decay, cost / parameters)
