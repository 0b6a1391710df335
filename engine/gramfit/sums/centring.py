"""Moving sums from one centre to another, a linear map by the binomial theorem."""

from __future__ import annotations

import numpy as np

from gramfit.design.layout import Key, Layout
from gramfit.sums.column_stats import ColumnStats
from gramfit.sums.table import Table
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import DDVector, Floats
from gramfit_kernels.linear_maps import fill_shift, move_sums


class Move:
    """The matrix T that gives each monomial about `new` in terms of those about `old`."""

    def __init__(self, layout: Layout, old: Floats, new: Floats) -> None:
        self._layout, shift = layout, layout.shift
        self._values = np.empty((2, len(shift.indices)))
        scratch = np.empty((2, layout.slots))
        fill_shift(
            old, new, layout.products, shift.quotients, shift.binomials, scratch, self._values
        )

    def sums(self, key: Key, table: Table) -> DDVector:
        (pairs, entry), shift = self._layout.tables[key], self._layout.shift
        if not pairs.any():  # Counts and weights are the same about any centre.
            return table.sums
        moved, matrix = np.empty_like(table.sums), (shift.starts, shift.indices, self._values)
        counts = table.counts.astype(np.int64, copy=False)
        move_sums(table.sums, counts, entry, pairs, *matrix, moved)
        return moved

    def stats(self, stats: ColumnStats, dense: Floats) -> ColumnStats:
        """The columns' statistics, with the rounding error that the move adds."""
        shift, moved = self._layout.shift, stats.copy()
        column_stats.add_move_error(
            stats.values, dense, self._layout.diagonal, shift.rows, shift.indices, self._values,
            moved.values,
        )  # fmt: skip
        return moved

    def pull_back(self, combination: Floats) -> Floats:
        """A combination of the monomials about `new`, as one of those about `old`."""
        shift = self._layout.shift
        return np.bincount(shift.indices, combination[shift.rows] * self._values[0]).astype(float)
