"""Renumbering each group's levels, so that all are solved in a basis as wide as the widest group.

If 1,000 stores each have 5 tills of their own, C(till) has 5,000 columns, nearly all zero in each
store. So each store's tills are renumbered as the first 5, and its coefficients are afterwards put
back in the columns of its real tills. A reference level keeps its number.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.design.factors import Categorical
from gramfit.solve.basis import Basis
from gramfit.solve.groups.partition import Partition, inverse
from gramfit_kernels.arrays import Indices, Integers


class OwnLevels(NamedTuple):
    """The renumbered sums and their basis, and the way back to the real levels' columns."""

    partition: Partition
    basis: Basis
    width: int  # The number of real columns.
    # (groups, basis.width): each column's real one, or -1. None if no level was renumbered.
    columns: Indices | None = None

    def put(self, out: NDArray[Any], groups: slice, values: NDArray[Any], blank: float) -> None:
        """Write values (groups, ..., columns) to the real columns of `out`; others are `blank`.

        `out` may lack the first columns, which are those of fixed effects.
        """
        skipped = self.width - out.shape[-1]
        if self.columns is None:
            out[groups] = values[..., skipped:]
            return
        columns = self.columns[groups] - skipped
        group, own = np.nonzero(columns >= 0)
        out[groups] = blank
        out[groups][group, ..., columns[group, own]] = values[group, ..., own]


class _Renumbering(NamedTuple):
    """Of one label. A place is a level's position in `order`."""

    order: Indices  # The level codes.
    cells: Integers  # Sorted: group · levels + place, for each level that a group has.
    new_places: Integers  # For each cell, the place that its level is renumbered to.

    def recoded(self, groups: Indices, codes: Indices) -> Indices:
        places = inverse(self.order, int(self.order.max()) + 1)[codes]
        cells = np.searchsorted(self.cells, groups * np.int64(len(self.order)) + places)
        return self.order[self.new_places[cells]]

    def places(self, groups: int) -> Indices:
        """(groups, renumbered levels): the place of the real level, or -1."""
        used, at = np.unique(self.new_places, return_inverse=True)
        places = np.full((groups, len(used)), -1, np.int32)
        owners, own = np.divmod(self.cells, len(self.order))
        places[owners, at] = own
        return places


def own_levels(partition: Partition, basis: Basis) -> OwnLevels:
    references: dict[int, set[int]] = defaultdict(set)  # By label, which several factors may use.
    orders: dict[int, Indices] = {}
    for factor, coding in basis.codings.items():
        absorbed = isinstance(factor, Categorical) and factor.absorbed
        if coding.order is not None and factor.label not in partition.split and not absorbed:
            references[factor.label].add(coding.reference)
            orders[factor.label] = coding.order
    every = {at: _renumbering(partition, at, orders[at], references[at]) for at in orders}
    if not (changed := {label: each for label, each in every.items() if each}):
        return OwnLevels(partition, basis, basis.width)
    parts = partition.batch(range(len(partition))).rows
    for key, part in parts.items():
        groups = partition.groups_of(key, part.keys)
        codes = [
            changed[label].recoded(groups, own) if label in changed else own
            for label, own in zip(key, part.keys, strict=True)
        ]
        parts[key] = part._replace(keys=codes)
    sums = partition.recoded(parts)
    narrow = Basis(basis.model, sums)
    places = {label: each.places(len(partition)) for label, each in changed.items()}
    columns = _columns(basis, narrow, places, len(partition))
    return OwnLevels(Partition(sums), narrow, basis.width, columns)


def _renumbering(
    partition: Partition, label: int, order: Indices, references: set[int]
) -> _Renumbering | None:
    """None if some group has every level, so that renumbering would save nothing."""
    key = partition.key_with(label)
    table = partition.sums.tables[key]
    codes = [each[table.counts > 0] for each in table.codes()]
    groups = partition.groups_of(key, codes)
    if len(key) == len(partition.split) + 1 and np.bincount(groups).max() == len(order):
        return None  # The usual case, in which some group has every level, needs no sorting.
    places = inverse(order, int(order.max()) + 1)[codes[key.index(label)]]
    cells = np.unique(groups * np.int64(len(order)) + places)
    owners, new_places = np.divmod(cells, len(order))
    others = np.setdiff1d(np.arange(len(order)), list(references))
    moves = np.isin(new_places, others)
    # Each level's rank among those of its own group.
    ranks = np.arange(np.count_nonzero(moves)) - np.searchsorted(owners[moves], owners[moves])
    if ranks.max(initial=-1) + 1 == len(others):
        return None
    new_places[moves] = others[ranks]
    return _Renumbering(order, cells, new_places)


def _columns(whole: Basis, narrow: Basis, places: dict[int, Indices], groups: int) -> Indices:
    """(groups, narrow.width): the real column of each renumbered one, or -1."""
    subterms, start = [], 0
    for subterm, width in zip(whole.model.subterms, whole.widths, strict=True):
        columns, stride = np.full((groups, 1), start, np.int32), 1
        for factor, full in zip(subterm.factors, subterm.full, strict=True):
            count = len(whole.factor_names(factor, full))
            own = np.arange(count, dtype=np.int32)[None]
            if isinstance(factor, Categorical) and factor.label in places:
                own = places[factor.label]
                if not full:
                    own = np.delete(own, narrow.codings[factor].reference, axis=1)
                    own -= own > whole.codings[factor].reference
            before, own = columns[:, None], own[:, :, None]  # The first factor varies fastest.
            columns = np.where((own < 0) | (before < 0), -1, before + stride * own)
            columns, stride = columns.reshape(groups, -1), stride * count
        subterms.append(columns)
        start += width
    return np.hstack(subterms)
