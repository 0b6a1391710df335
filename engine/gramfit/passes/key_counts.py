"""Counting a wide table's keys from the labels alone, to refuse it before it is allocated."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from gramfit.base import limits
from gramfit.design import Design
from gramfit.design.layout import Key
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.sources.piece import Batch, Request, Source
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table, check_table_size, row_bytes

_WIDE = 512  # Bytes a key. Counting such keys takes a small fraction of the time to sum them.

Counted = tuple[Sums, dict[Key, Table]]
"""Empty sums that hold the levels, and tables that hold only keys."""


def tables_at_risk(design: Design, source: Source) -> list[Key]:
    """The wide tables by group, cluster or fixed effect that its rows could make too large."""
    many = {*design.layout.partition, *(f.label for term in design.absorbed for f in term.factors)}
    found = []
    for key, entries in design.layout.tables.items():
        size = row_bytes(len(key), len(entries.pairs))
        if size >= _WIDE and many.intersection(key):
            rows = source.row_count() or 0
            most = min(rows, limits.GROUPS) if key == design.by else rows
            found += [key] * (most * size > limits.STATE_BYTES)
    return found


@dataclass(frozen=True, slots=True)
class KeyCountPass:
    """Raises LimitError as soon as one of the tables would."""

    reader: Reader
    keys: list[Key]

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> Counted:
        return Sums(self.reader.design), {key: Table(len(key), 0) for key in self.keys}

    def reduce(self, batches: Iterable[Batch], position: int) -> Counted:
        sums, tables = counted = self.empty()
        coders = {
            label: Coder(partial(sums.encode, label), untyped=self.reader.is_untyped(label))
            for label in set().union(*self.keys)
        }
        for block in map(self.reader.read, batches):
            if block.count:
                codes = {
                    at: each.codes(block.labels[at], block.rows) for at, each in coders.items()
                }
                for key, table in tables.items():
                    table.rows_for([codes[label] for label in key])
        return self._checked(counted)

    def merge(self, total: Counted, part: Counted) -> Counted:
        codes = [total[0].encode(at, levels.packed) for at, levels in enumerate(part[0].levels)]
        for key, table in part[1].items():
            own = zip(key, table.codes(), strict=True)
            total[1][key].rows_for([codes[label][theirs] for label, theirs in own])
        return self._checked(total)

    def warm(self) -> None:
        """Coding labels needs only brief kernels."""

    def _checked(self, counted: Counted) -> Counted:
        for key, table in counted[1].items():
            entries = len(self.reader.design.layout.tables[key].pairs)
            check_table_size(table.size, row_bytes(len(key), entries))
        return counted
