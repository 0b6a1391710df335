"""Each column's range and error bounds, which are kept beside its sums."""

from __future__ import annotations

from dataclasses import dataclass

from gramfit_kernels import column_stats as rows
from gramfit_kernels.arrays import Floats


@dataclass(frozen=True, slots=True)
class _Statistic:
    index: int | slice

    def __get__(self, stats: ColumnStats, owner: type) -> Floats:
        return stats.values[self.index]


class ColumnStats:
    """Each attribute is a view with one value a slot. The kernels' module defines them."""

    __slots__ = ("values",)

    lowest, highest = _Statistic(rows.LOWEST), _Statistic(rows.HIGHEST)
    extents = _Statistic(slice(rows.LOWEST, rows.HIGHEST + 1))
    stored_error, computed_error = _Statistic(rows.STORED), _Statistic(rows.COMPUTED)
    abs_error = _Statistic(rows.ABS_ERROR)
    log_max_sum, log_max_rows = _Statistic(rows.LOG_MAX_SUM), _Statistic(rows.LOG_MAX_ROWS)
    block_norms, max_block_norm = _Statistic(rows.BLOCK_NORMS), _Statistic(rows.MAX_BLOCK_NORM)
    block_norm_moments = _Statistic(slice(rows.BLOCK_NORMS, rows.BLOCK_NORM_SQUARES + 1))

    def __init__(self, values: Floats) -> None:
        self.values = values

    @staticmethod
    def of_no_rows(slots: int) -> ColumnStats:
        return ColumnStats(rows.blank(slots).copy())

    def copy(self) -> ColumnStats:
        return ColumnStats(self.values.copy())

    def merge(self, other: ColumnStats) -> None:
        rows.merge(other.values, self.values)
