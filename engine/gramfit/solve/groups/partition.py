"""Which rows of a state's tables belong to each group, and the sums of some or one of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.design.layout import ABSENT, COUNT, Key
from gramfit.errors import LimitError
from gramfit.solve import rounding
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.sums.key_index import TupleIndex
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table, TableRows
from gramfit_kernels.arrays import Floats, Indices, Integers

GroupRows = dict[Key, TableRows]
"""Some groups' rows in each of the tables that are keyed by group."""


class Partition:
    """The groups that have rows, numbered in the order of their labels."""

    def __init__(self, sums: Sums) -> None:
        self.sums, self.by, self.split = sums, sums.design.by, sums.design.layout.partition
        index = TupleIndex(len(self.by))
        table = sums.tables[self.split]
        numbers = index.number(self._by_codes(self.split, table.codes()))
        counts = np.bincount(numbers, table.counts).astype(np.int64)
        codes = index.codes(slice(0, len(counts)))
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
        self.group_index = GroupIndex(levels, index, inverse(order, len(counts) + 1))
        self._sorted = {key: _Sorted(self, key) for key in sums.tables if {*self.split} <= {*key}}

    def __len__(self) -> int:
        return len(self.counts)

    def groups_of(self, key: Key, codes: list[Indices]) -> Indices:
        """The group of each of a table's rows; -1 for one whose rows were all subtracted."""
        return self.group_index.of_codes(self._by_codes(key, codes))

    def key_with(self, label: int) -> Key:
        """The key of the smallest table by group and by this label."""
        return min((key for key in self._sorted if label in key), key=len)

    def batch(self, groups: range) -> GroupBatch:
        rows = {key: table.rows(groups.start, groups.stop) for key, table in self._sorted.items()}
        return GroupBatch(self, groups, rows)

    def recoded(self, parts: GroupRows) -> Sums:
        """The sums of all the groups, from their rows with other level codes."""
        whole, own = self.sums, self.sums.without_rows()
        own.tables[()].add_dense(whole.n, whole.tables[()].sums)
        for key in filter(None, own.tables):
            self._add_up(parts, key, own.tables[key])
        own.stats, own.subtracted = whole.stats.copy(), whole.subtracted
        return own

    def alone(self, group: int) -> Sums:
        """One group's sums, as if there had been no other rows."""
        whole, parts = self.sums, self.batch(range(group, group + 1)).rows
        own = Sums(whole.design, whole.centres)
        for key, part in parts.items():
            values = (
                whole.levels[label].at(codes) for label, codes in zip(key, part.keys, strict=True)
            )
            parts[key] = part._replace(keys=list(map(own.encode, key, values)))
        for key, table in own.tables.items():
            self._add_up(parts, key, table)
        # As after a subtraction, the ranges are too wide and any one cell may hold all the error.
        own.stats, own.subtracted = whole.stats.copy(), True
        own.stats.abs_error[: whole.design.layout.count] = self.abs_error(own.dense[:1])[0]
        return own

    def abs_error(self, weights: Floats) -> Floats:
        """(groups, summed columns): a bound on the rounding error in groups of these weights."""
        return rounding.abs_error_in(self.sums, slice(None), np.sqrt(weights)[:, None])

    def _add_up(self, parts: GroupRows, key: Key, table: Table) -> None:
        """Fill an empty table, by summing the rows by group over the labels that its key lacks."""
        for place, (source, entries) in enumerate(self._sources[key]):
            codes, counts, sums = parts[source]
            padded = np.zeros((len(counts), 2, sums.shape[2] + 2))  # With ABSENT and COUNT.
            padded[:, :, :ABSENT], padded[:, 0, COUNT] = sums, counts
            kept = [codes[source.index(label)] for label in key]
            rows = table.rows_for(kept) if key else np.zeros(len(counts), np.int32)
            table.add(rows, counts * (place == 0), padded.take(entries, axis=2))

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


@dataclass(frozen=True, slots=True)
class GroupBatch:
    """Consecutive groups that are solved together, one system each, and their rows."""

    partition: Partition
    groups: range
    rows: GroupRows

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def span(self) -> slice:
        """Its place in an array of all the groups."""
        return slice(self.groups.start, self.groups.stop)

    def systems_of(self, key: Key, codes: list[Indices]) -> Indices:
        """The system that each of a table's rows belongs to."""
        return self.partition.groups_of(key, codes) - self.groups.start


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

    def rows(self, start: int, stop: int) -> TableRows:
        rows, table = self._rows[self._starts[start] : self._starts[stop]], self._table
        codes = [at[rows] for at in self._codes]
        return TableRows(codes, table.counts[rows], table.sums.take(rows, axis=0))


def inverse(order: Indices | Integers, size: int | None = None) -> Indices:
    """The place of each number in `order`, or -1."""
    places = np.full(size or len(order), -1, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places
