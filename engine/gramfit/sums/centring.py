"""Moving sums from one centre to another, which is a linear map on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gramfit.design.layout import Key, Layout
from gramfit.sums.column_stats import ColumnStats
from gramfit.sums.table import Table
from gramfit_kernels import centres, column_stats
from gramfit_kernels.arrays import Floats
from gramfit_kernels.linear_maps import fill_shift, move_sums

if TYPE_CHECKING:
    from gramfit.sums.sums import Sums


class Move:
    """The matrix T that gives each monomial about `new` in terms of those about `old`."""

    def __init__(self, layout: Layout, old: Floats, new: Floats) -> None:
        self._layout, shift = layout, layout.shift
        self._values = np.empty((2, len(shift.indices)))
        scratch = np.empty((2, layout.slots))
        fill_shift(
            old, new, layout.products, shift.quotients, shift.binomials, scratch, self._values
        )

    def sums(self, key: Key, table: Table) -> Floats:
        (pairs, entry), shift = self._layout.tables[key], self._layout.shift
        moved = np.empty_like(table.sums)
        move_sums(
            table.sums, table.counts, entry, pairs, shift.starts, shift.indices, self._values, moved
        )
        return moved

    def stats(self, sums: Sums) -> ColumnStats:
        """The state's record, with the dust that the move leaves."""
        shift, moved = self._layout.shift, sums.stats.copy()
        column_stats.add_move_error(
            sums.stats.values, sums.dense, self._layout.diagonal, shift.rows, shift.indices,
            self._values, moved.values,
        )  # fmt: skip
        return moved

    def pull_back(self, combination: Floats) -> Floats:
        """A combination of the monomials about `new`, as one of those about `old`."""
        shift = self._layout.shift
        return np.bincount(shift.indices, combination[shift.rows] * self._values[0]).astype(float)


def common_centres(a: Sums, b: Sums) -> Floats:
    """Centres that suit the rows of both states: those of `a`, where they still do."""
    layout, chosen = a.design.layout, a.centres.copy()
    entry = layout.tables[()].entry
    centres.share(a.dense, b.dense, b.centres, entry, layout.centred, layout.powered, chosen)
    return chosen
