"""The sums of some rows, one set for each fold. A state without folds has just one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gramfit.base import limits
from gramfit.design import Design
from gramfit.errors import DataError, LimitError, StateError
from gramfit.sums.sums import Sums, check_level_count

_CHEAP_COPY_BYTES = 1 << 18


@dataclass(frozen=True, slots=True)
class Rowless:
    """Stands for sums of no rows. It suits any design, so an empty source decides nothing."""

    dropped: int = 0
    filtered: int = 0
    weightless: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    n = 0

    def copy(self) -> Rowless:
        return self

    def under(self, design: Design) -> Sums:
        sums = Sums(design)
        _set_left_out(sums, self)
        return sums


Fold = Sums | Rowless
Folds = tuple[Fold, ...]
NO_ROWS = Rowless()


def fold_of(sums: Sums) -> Fold:
    return sums if sums.n else _left_out(NO_ROWS, sums, 1)


def absorbed(total: Fold, part: Fold, sign: int = 1) -> Fold:
    """The sum or the difference. May change and return `total`, but never changes `part`."""
    if isinstance(total, Sums) and isinstance(part, Sums):
        total.merge(part, sign)
        return total if sign > 0 else fold_of(total)
    left_out = _left_out(total, part, sign)
    counts = (left_out.dropped, left_out.filtered, left_out.weightless, *left_out.missing.values())
    if min(total.n + sign * part.n, *counts) < 0:
        raise StateError(
            "The state to subtract holds rows that this one never counted. "
            "Subtract only a part that was added."
        )
    sums = total if isinstance(total, Sums) else part.copy()
    if isinstance(sums, Rowless):
        return left_out
    _set_left_out(sums, left_out)
    return sums


def summed(many: Iterable[Folds]) -> Folds:
    """New folds that hold the rows of all these, of which there is at least one."""
    rest = iter(many)
    totals = tuple(fold.copy() for fold in next(rest))
    for folds in rest:
        totals = tuple(map(absorbed, totals, folds))
    check_finite(totals)
    return totals


def stacked(layers: tuple[Folds, ...], fresh: Folds) -> tuple[Folds, ...]:
    """Layers that add up to these and `fresh`, which is used up. The old ones do not change.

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


def with_rows(folds: Iterable[Fold]) -> list[Sums]:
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


def _left_out(a: Fold, b: Fold, sign: int) -> Rowless:
    missing = a.missing.copy()
    missing.update({name: sign * count for name, count in b.missing.items()})
    return Rowless(
        a.dropped + sign * b.dropped,
        a.filtered + sign * b.filtered,
        a.weightless + sign * b.weightless,
        missing,
    )


def _set_left_out(sums: Sums, counts: Rowless) -> None:
    sums.dropped, sums.filtered = counts.dropped, counts.filtered
    sums.weightless, sums.missing = counts.weightless, counts.missing.copy()
