"""The sums of some rows, one set for each fold. A state without folds has just one."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gramfit.base import limits
from gramfit.errors import DataError, LimitError
from gramfit.sums.row_counts import RowCounts
from gramfit.sums.sums import Sums, check_level_count

_CHEAP_COPY_BYTES = 1 << 18

Folds = tuple[RowCounts, ...]
"""Each is `Sums` if it has rows."""

NO_ROWS = RowCounts()


def fold_of(sums: Sums) -> RowCounts:
    return sums if sums.n else RowCounts().merge_left_out(sums)


def merged_into(total: RowCounts, part: RowCounts, sign: int = 1) -> RowCounts:
    """The sum or the difference. May change and return `total`, but never changes `part`."""
    if isinstance(total, Sums) and isinstance(part, Sums):
        total.merge(part, sign)
        return total if sign > 0 else fold_of(total)
    if isinstance(part, Sums) and sign > 0:
        return part.copy().merge_left_out(total)
    return total.merge_left_out(part, sign)


def summed(many: Iterable[Folds]) -> Folds:
    """New folds that hold the rows of all these, of which there is at least one."""
    rest = iter(many)
    totals = tuple(fold.copy() for fold in next(rest))
    for folds in rest:
        totals = tuple(map(merged_into, totals, folds))
    check_finite(totals)
    return totals


def stacked(layers: tuple[Folds, ...], fresh: Folds) -> tuple[Folds, ...]:
    """Layers that add up to these and `fresh`. May change `fresh`, but not the old ones.

    Large layers are left alone until those above them are about as large, so that a small update
    does not copy the sums of a million groups.
    """
    top, new = layers[-1][0], fresh[0]
    if (
        len(layers) == len(fresh) == 1
        and isinstance(top, Sums)
        and isinstance(new, Sums)
        and not new.levels
        and top.centres.tobytes() == new.centres.tobytes()
    ):
        return ((new.merge(top),),)  # The same bits as the other way round, with no copy.
    kept = list(layers)
    while kept and _bytes(kept[-1]) <= max(_CHEAP_COPY_BYTES, 2 * _bytes(fresh)):
        fresh = summed((kept.pop(), fresh))
    kept.append(fresh)
    return tuple(kept) if len(kept) == 1 or _far_from_limits(kept) else (summed(kept),)


def check_finite(folds: Folds) -> None:
    if not all(np.isfinite(sums.dense).all() for sums in with_rows(folds)):
        raise DataError("Together these rows make the sums overflow. Rescale the largest columns.")


def with_rows(folds: Iterable[RowCounts]) -> list[Sums]:
    return [fold for fold in folds if isinstance(fold, Sums)]


def _bytes(folds: Folds) -> int:
    return sum(
        table.sums.nbytes + 8 * table.width * table.size
        for sums in with_rows(folds)
        for table in sums.tables.values()
    )


def _far_from_limits(layers: list[Folds]) -> bool:
    """Whether adding the layers up later is sure to succeed."""
    every = with_rows(fold for layer in layers for fold in layer)
    try:
        for label, levels in enumerate(zip(*(sums.levels for sums in every), strict=True)):
            check_level_count(every[0].design, label, sum(map(len, levels)))
    except LimitError:
        return False
    return sum(map(_bytes, layers)) < limits.STATE_BYTES // 2
