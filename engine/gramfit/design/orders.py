"""Declared orders of levels, and when two of them agree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from gramfit.base import labels
from gramfit_kernels.arrays import Indices

Order = tuple[labels.Value, ...]


def declared_by(values: Iterable[labels.Value]) -> Order | None:
    """The order that a type's list of levels declares. A sorted list declares none."""
    levels = labels.alike([value for value in dict.fromkeys(values) if value is not None])
    return None if labels.order(levels) == list(range(len(levels))) else tuple(levels)


def ranks(order: Order) -> dict[str | None, int]:
    """Each level's place, by its identity."""
    return {labels.identity(level): place for place, level in enumerate(order)}


def ranks_of(order: Order, levels: Iterable[labels.Value]) -> Indices:
    """Each level's place in the order, or -1 if it has none."""
    places = ranks(order)
    return np.array([places.get(labels.identity(level), -1) for level in levels], np.int32)


def union(a: Order, b: Order) -> Order | None:
    """An order that keeps both, or None if they conflict or leave the first level open."""
    a, b = sorted((a, b), key=lambda order: (-len(order), [*map(labels.name, order)]))
    places = ranks(a)
    shared = [places[key] for key in ranks(b) if key in places]
    if not shared or shared != sorted(shared) or not (shared[0] == 0 or _starts_within(b, a)):
        return None
    # A level that only `b` has goes just before the next level of `b` that both have.
    ahead_of: dict[int, list[labels.Value]] = {}
    place = len(a)
    for level in reversed(b):
        if (key := labels.identity(level)) in places:
            place = places[key]
        else:
            ahead_of.setdefault(place, []).insert(0, level)
    merged = [each for at, own in enumerate(a) for each in (*ahead_of.get(at, ()), own)]
    return (*merged, *ahead_of.get(len(a), ()))


def containing(a: Order, b: Order) -> Order | None:
    """Whichever of the orders has all the other's levels, in the same order; else None."""
    merged = union(a, b)
    return merged if merged and len(merged) == max(len(a), len(b)) else None


def _starts_within(order: Order, other: Order) -> bool:
    return labels.identity(order[0]) in ranks(other)


def describe(order: Sequence[labels.Value], most: int = 6) -> str:
    shown = [labels.name(level)[:40] for level in order[:most]] + ["…"] * (len(order) > most)
    return " < ".join(shown) or "sorted order"
