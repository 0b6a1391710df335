"""Which rows of a state's tables belong to each group, and the sums of some or one of them."""

from __future__ import annotations

import copy
from functools import cached_property

import numpy as np

from gramfit.base import labels, limits
from gramfit.design.layout import ABSENT, Key
from gramfit.errors import LimitError
from gramfit.solve import rounding
from gramfit.solve.groups.directory import Directory
from gramfit.sums.key_index import TupleIndex
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table
from gramfit_kernels.arrays import Floats, Indices, Integers


class Partition:
    """The groups that have rows, numbered in the order of their labels."""

    def __init__(self, sums: Sums) -> None:
        self.sums, self.by, self.split = sums, sums.design.by, sums.design.layout.partition
        index = TupleIndex(len(self.by))
        table = sums.tables[self.split]
        numbers = index.number(self._by_codes(self.split, table.codes()))
        counts = np.bincount(numbers, table.counts).astype(np.int64)
        codes = index.codes(0, len(counts))
        ranks = [
            inverse(sums.levels[by].order())[at] for by, at in zip(self.by, codes, strict=True)
        ]
        order = np.lexsort(ranks[::-1]) if len(ranks) > 1 else np.argsort(ranks[0])
        order = order[counts[order] > 0]
        _check_group_count(len(order))
        self.counts: Integers = counts[order]
        self.codes = [at[order] for at in codes]
        """For each `by` label, its level code in each group."""
        levels = [sums.levels[by] for by in self.by]
        self.directory = Directory(levels, index, inverse(order, len(counts) + 1))
        self._sorted = {key: _Sorted(self, key) for key in sums.tables if {*self.split} <= {*key}}

    def __len__(self) -> int:
        return len(self.counts)

    def groups_of(self, key: Key, codes: list[Indices]) -> Indices:
        """The group of each of a table's rows; -1 for one whose rows were all subtracted."""
        return self.directory.of_codes(self._by_codes(key, codes))

    def key_with(self, label: int) -> Key:
        """That of the smallest table by group and by this label."""
        return min((key for key in self._sorted if label in key), key=len)

    def run(self, start: int, stop: int) -> Sums:
        """The state with only these groups in its tables by group. It is only for reading."""
        sums = copy.copy(self.sums)
        sums.tables = sums.tables | {key: t.run(start, stop) for key, t in self._sorted.items()}
        return sums

    def alone(self, group: int) -> Sums:
        """One group's sums, as if there had been no other rows."""
        whole, parts = self.sums, {key: t.run(group, group + 1) for key, t in self._sorted.items()}
        own, codes = Sums(whole.design, whole.centres), {}
        for key, part in parts.items():
            for label, theirs in zip(key, part.codes(), strict=True):
                stored = whole.levels[label].stored
                values = stored[theirs] if isinstance(stored, np.ndarray) else _at(stored, theirs)
                codes[key, label] = own.encode(label, values)
        for key, table in own.tables.items():
            for place, (source, entries) in enumerate(self._sources[key]):
                part = parts[source]
                rows = table.rows_for([codes[source, label] for label in key])
                padded = np.pad(part.sums, [(0, 0), (0, 0), (0, 2)])  # For ABSENT and COUNT.
                padded[:, 0, -1] = part.counts
                counts = part.counts * (place == 0)
                table.add(np.resize(rows, part.size), counts, padded.take(entries, axis=2))
        # As after a subtraction, the ranges are too wide and any one cell may hold all the error.
        own.stats, own.subtracted = whole.stats.copy(), True
        own.stats.abs_error[: whole.design.layout.count] = self.abs_error(own.dense[:1])[0]
        return own

    def abs_error(self, weights: Floats) -> Floats:
        """(groups, summed columns): a bound on the rounding error in groups of these weights."""
        return rounding.abs_error_in(self.sums, slice(None), np.sqrt(weights)[:, None])

    @cached_property
    def _sources(self) -> dict[Key, list[tuple[Key, Indices]]]:
        """For each table, those by group that add up to it, and where its entries are in each."""
        tables, sources = self.sums.design.layout.tables, {}
        for key, (pairs, _) in tables.items():
            found: list[tuple[Key, Indices]] = []
            wanted = np.ones(len(pairs), np.bool_)
            for source in sorted((k for k in self._sorted if {*key} <= {*k}), key=len):
                entries = np.where(wanted, tables[source].entry[pairs[:, 0], pairs[:, 1]], ABSENT)
                if not found or (entries != ABSENT).any():
                    found.append((source, entries))
                    wanted &= entries == ABSENT
            sources[key] = found
        return sources

    def _by_codes(self, key: Key, codes: list[Indices]) -> list[Indices]:
        return [codes[key.index(label)] for label in self.by]


def check_groups_so_far(sums: Sums, _: object) -> None:
    """A pass limits the levels of each label by itself, but not their combinations."""
    if table := sums.tables.get(tuple(sorted(sums.design.by))):
        _check_group_count(table.size)


def _check_group_count(count: int) -> None:
    if count > limits.GROUPS:
        raise LimitError(
            f"There are {count:,} groups or more, and the limit is {limits.GROUPS:,}. Use coarser "
            "groups, or fit a part at a time with where=."
        )


class _Sorted:
    """A table's rows in order of group, so that a run of groups costs only its own rows."""

    def __init__(self, partition: Partition, key: Key) -> None:
        self._table = table = partition.sums.tables[key]
        self._codes = table.codes()
        groups = np.where(table.counts > 0, partition.groups_of(key, self._codes), -1)
        self._rows = np.argsort(groups.astype(np.int64) << 32 | np.arange(table.size))
        self._starts = np.bincount(groups + 1, minlength=len(partition) + 1).cumsum()

    def run(self, start: int, stop: int) -> Table:
        rows, table = self._rows[self._starts[start] : self._starts[stop]], self._table
        codes = [at[rows] for at in self._codes]
        return Selection(codes, table.counts[rows], table.sums.take(rows, axis=0))


class Selection(Table):
    """Some of a table's rows, with any codes. It is only for reading."""

    def __init__(self, codes: list[Indices], counts: Integers, sums: Floats) -> None:
        self.width, self.size = len(codes), len(counts)
        self._own_codes, self._own_counts, self._own_sums = codes, counts, sums

    @property
    def counts(self) -> Integers:
        return self._own_counts

    @property
    def sums(self) -> Floats:
        return self._own_sums

    def codes(self, start: int = 0, stop: int | None = None) -> list[Indices]:
        return [at[start:stop] for at in self._own_codes]


def inverse(order: Indices | Integers, size: int | None = None) -> Indices:
    """The place of each number in `order`, or -1."""
    places = np.full(size or len(order), -1, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def _at(values: list[labels.Value], codes: Indices) -> list[labels.Value]:
    return [values[code] for code in codes.tolist()]
