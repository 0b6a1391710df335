"""Rows of a text file whose numbers are the sums of other rows, and whether chance explains that.

Evidence is counted in digits: a coincidence worth d digits has a chance of about 10⁻ᵈ.
"""

from __future__ import annotations

import re
from math import log10
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.buffers import validity, view_values
from gramfit.base.caching import cached_property
from gramfit.sources.text.blocks import TextBlock
from gramfit.sources.text.delimited import Delimited
from gramfit_kernels.arrays import Flags, Floats, Integers

TOTAL_WORDS = rb"(grand |sub-?)?total[es]?|(zwischen)?sum(me)?|gesamt|(gesamt)?ergebnis"
# The digits that a row needs, by its label. A firm may be named Total.
_NAMED, _BLANK, _UNMARKED = 3, 5, 6
_MARKS = (
    (re.compile(rb"(?i)sub-?total|zwischensumme").search, 0),
    (re.compile(rb"(?i)\b(%b)\b" % TOTAL_WORDS).search, _NAMED),  # Such as "East Total".
    (re.compile(rb'(?: *|"")[,;|\t][^a-df-zA-DF-Z\x80-\xff]*\Z').match, _BLANK),
)
_STORED = {pa.float64().id: np.float64, pa.int64().id: np.int64}
_EXACT = 1e-9  # A spreadsheet writes about ten digits of each term.
_NEAR = 1e-3  # For a named total, whose terms may have been rounded afterwards.
_MOST_SUBTOTALS = 32
_MOST_SUSPECTS = 8
_INSPECTED_ROWS = 1000


class Rows:
    """A block's columns of numbers, and its text."""

    def __init__(self, data: pa.RecordBatch, block: TextBlock, syntax: Delimited) -> None:
        self.data, self.block, self._syntax = data, block, syntax
        self.names, columns = [], []
        for name, column in zip(data.schema.names, data.columns, strict=True):
            if stored := _STORED.get(column.type.id):
                values, valid = view_values(column, stored), validity(column)
                self.names.append(name)
                columns.append(values if valid is None else np.where(valid, values, 0))
        values = buffers.empty(len(columns) * len(data))
        if columns:
            np.concatenate(columns, out=values)
        self.values: Floats = values.reshape(len(columns), len(data))  # 0 for what is missing.

    @cached_property
    def running_sums(self) -> Floats:
        return np.cumsum(self.values, axis=1, out=self.scratch())

    def scratch(self) -> Floats:
        return buffers.empty(self.values.size).reshape(self.values.shape)

    def text(self, at: int) -> tuple[int, bytes]:
        """The row's line number, and the row."""
        starts = self._line_starts
        if len(starts) - 1 != len(self.data):
            return self._rows[at]
        return self.block.line + at, bytes(self.block.data[starts[at] : starts[at + 1]])

    @cached_property
    def _line_starts(self) -> Integers:
        """With the block's end last. Lines are found far faster than rows."""
        codes = np.frombuffer(self.block.data, np.uint8)
        is_end = buffers.apply(np.equal, codes[:-1], ord("\n"), dtype=np.bool_)
        return np.concatenate([[0], np.flatnonzero(is_end) + 1, [len(codes)]])

    @cached_property
    def _rows(self) -> list[tuple[int, bytes]]:
        return self._syntax.rows(self.block)

    def digits_needed(self, at: int) -> int:
        _, row = self.text(at)
        return next((digits for has, digits in _MARKS if has(row)), _UNMARKED)


class Total(NamedTuple):
    """A row that may be the sum of others."""

    rows: Rows
    at: int
    column: str = ""  # That shows it best.
    digits: float = 0.0

    @property
    def is_marked(self) -> bool:
        return self.rows.digits_needed(self.at) < _UNMARKED

    def compared(self, sums: Floats, terms: Floats) -> Total:
        """With the evidence that it is the `sums`, given some of their `terms`, nearest first."""
        values, by_ratio = self.rows.values[:, self.at], dict[float, tuple[float, str]]()
        needed = self.rows.digits_needed(self.at)
        for c in np.flatnonzero(agree(values, sums, _NEAR if needed <= _NAMED else _EXACT)):
            digits, column = 0.0, self.rows.values[c]
            # Values often repeat or cancel, and those of a series often add up.
            if not (agree(abs(terms[c]), abs(values[c])).any() or _is_sorted(column)):
                digits = significant_digits(values[c], column, cautious=needed == _UNMARKED)
                digits = min(digits, -log10(3 * abs(1 - sums[c] / values[c]) + 1e-10))
            # Columns in proportion agree together, and so count as one.
            ratio = round(float(np.log(abs(terms[c, 0] / values[c]))), 1)
            by_ratio[ratio] = max(by_ratio.get(ratio, (0, "")), (digits, self.rows.names[c]))
        found = by_ratio.values()
        return self._replace(column=max(found, default=(0, ""))[1], digits=sum(d for d, _ in found))


class Subtotals:
    """Follows groups from the start of a file while each has its sum below it, or else above."""

    def __init__(self, *, lead: bool) -> None:
        self._lead = lead
        self._head: Total | None = None  # If sums lead, the open group's.
        self._sums: Floats = np.zeros(())  # Of the open group's rows in earlier blocks.
        self._open_rows = self._closed_rows = self._count = 0
        self._digits = 0.0
        self.first_line = 0

    def take(self, rows: Rows, sums: Floats, is_suspect: bool) -> list[Total]:
        """The next block's totals that are beyond chance. `sums` has its columns' sums."""
        start, found, count = 0, [], len(rows.data)
        if self._head:  # Whose value the group's sum may pass within this block.
            short = self._head.rows.values[:, self._head.at] - self._sums
            is_suspect |= bool((short * (short - sums) < 0).any())
        # Once some groups have closed, the next is sought until it is far longer than they are.
        is_suspect |= self._open_rows < 16 * self._closed_rows
        while is_suspect and start < count and self._count < _MOST_SUBTOTALS:
            if self._lead and not self._head:
                self._head, start = Total(rows, start), start + 1
            if not (closing := self._closing(rows, start)):
                break
            total, stop = closing
            self.first_line = self.first_line or total.rows.text(total.at)[0]
            self._closed_rows += self._open_rows + stop - start
            self._head, self._sums, self._open_rows, start = None, np.zeros(()), 0, stop
            self._count, self._digits = self._count + 1, self._digits + total.digits
            is_sure = self._digits >= total.rows.digits_needed(total.at)
            if is_sure and (total.is_marked or self._count > 1):
                found.append(total)
        self._sums = self._sums + (rows.values[:, start:].sum(axis=1) if start else sums)
        self._open_rows += count - start
        return found

    def _closing(self, rows: Rows, start: int) -> tuple[Total, int] | None:
        """The open group's likeliest total, and the place after the group."""
        values, running, head = rows.values[:, start:], rows.running_sums[:, start:], self._head
        earlier = (self._sums - (start and rows.running_sums[:, start - 1]))[..., None]
        # These are `agree`, with few passes over the block.
        if head:
            totals = head.rows.values[:, head.at, None]
            low, high = (totals - earlier + side * _NEAR * abs(totals) for side in (-1, 1))
            places = np.flatnonzero(((running > low) & (running < high)).any(axis=0))
            sums = running[:, places] + earlier
        else:
            ratios = np.add(running, earlier, out=rows.scratch()[:, start:])
            ratios /= values
            places = np.flatnonzero(((ratios > 2 - _NEAR) & (ratios < 2 + _NEAR)).any(axis=0))
            totals = values[:, places]
            sums = running[:, places] + earlier - totals
        ranks = np.argsort(-agree(totals, sums).sum(axis=0), kind="stable")
        best = None
        for rank in ranks[:_MOST_SUSPECTS]:
            at = int(places[rank])
            terms = values[:, : at + 1] if head else values[:, :at][:, ::-1]
            terms = terms if terms.size else np.zeros((len(values), 1))
            total = (head or Total(rows, start + at)).compared(sums[:, rank], terms)
            if not total.column:
                continue
            if not total.is_marked:  # Any row might have agreed, and in any column.
                tries = (self._open_rows + at + 1) * len(values)
            elif head:
                tries = self._open_rows + at + 1
            else:
                tries = sum(Total(rows, start + each).is_marked for each in range(at + 1))
            total = total._replace(digits=total.digits - log10(tries))
            is_likelier = best is None or total.digits > best[0].digits
            if is_likelier and (total.digits > 0 or (total.is_marked and tries <= 2)):
                best = total, start + at + 1
        return best


def agree(values: Floats, sums: Floats | float, tolerance: float = _EXACT) -> Flags:
    """Never for a zero, which is the sum of nothing."""
    return abs(values - sums) < tolerance * abs(values)


def significant_digits(value: float, column: Floats, *, cautious: bool = False) -> float:
    """Those after the first, up to nine; but in steps, if the column has multiples of one.

    To be `cautious`, take its least gap for such a step anyway.
    """
    digits = len(f"{abs(value):.9e}".partition("e")[0].rstrip("0")) - 2
    sizes = np.sort(abs(column[:_INSPECTED_ROWS]))
    gaps = np.diff(sizes, prepend=0)
    step = gaps[gaps > _EXACT * abs(value)].min(initial=abs(value))
    is_multiple = abs(sizes / step - np.rint(sizes / step)) < _NEAR
    is_stepped = cautious or (len(sizes) > 2 and is_multiple.all())
    return min(digits, log10(abs(value) / step)) if digits > 0 and is_stepped else digits


def _is_sorted(column: Floats) -> bool:
    steps = np.diff(column)
    return bool((steps >= 0).all() or (steps <= 0).all())
