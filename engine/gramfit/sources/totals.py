"""Telling from their numbers that rows of a text file are totals of others."""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.buffers import validity, view_values
from gramfit.base.kinds import kind_of
from gramfit.errors import SourceError
from gramfit.formula.syntax import Call, Expression
from gramfit.sources.pruning import Bounds, may_match
from gramfit.sources.text.blocks import TextBlock
from gramfit.sources.text.delimited import Delimited
from gramfit.sources.text.options import setting
from gramfit_kernels.arrays import Flags, Floats

_WORDS = rb"(grand |sub-?)?total[es]?|(zwischen)?sum(me)?|gesamt|(gesamt)?ergebnis"
_BEGINS_AS_TOTAL = re.compile(rb"(?im)^[^\w\n]*(%b)\b" % _WORDS)
_NAMES_A_TOTAL = re.compile(rb"(?i)\b(%b)\b" % _WORDS)  # As does a spreadsheet's "East Total".
_NAMES_A_SUBTOTAL = re.compile(rb"(?i)sub-?total|zwischensumme")
_HAS_BLANK_LABELS = re.compile(rb'(?: *|"")[,;|\t][^a-df-zA-DF-Z\x80-\xff]*\Z')
_STORED = {pa.float64().id: np.float64, pa.int64().id: np.int64}
_MANY_ROWS = 100
_TOLERANCE = 1e-9  # A spreadsheet writes about ten digits of each term.
_MOST_MARKED_ROWS = 32


class _Numbers(NamedTuple):
    """A block's columns of numbers."""

    names: list[str]
    values: Floats  # (columns, rows), with 0 for what is missing.

    @staticmethod
    def of(data: pa.RecordBatch) -> "_Numbers":
        names, columns = [], []
        for name, column in zip(data.schema.names, data.columns, strict=True):
            if stored := _STORED.get(column.type.id):
                values, valid = view_values(column, stored), validity(column)
                names.append(name)
                columns.append(values if valid is None else np.where(valid, values, 0))
        values = buffers.empty(len(names) * len(data))
        if columns:
            np.concatenate(columns, out=values)
        return _Numbers(names, values.reshape(len(names), len(data)))


class TotalsCheck:
    """Refuses one file's totals. Threads give it blocks in any order, and it takes them in turn."""

    def __init__(self, syntax: Delimited, where: Expression | None) -> None:
        self._syntax, self._where = syntax, where
        self._waiting: dict[int, tuple[pa.RecordBatch, _Numbers, TextBlock]] = {}
        self._turn = self._digits = self._first_line = 0
        # By column: the sum since the last row that may be a subtotal, and the largest magnitude.
        self._sums = self._peaks = np.zeros(())

    def add(self, index: int, data: pa.RecordBatch, block: TextBlock) -> None:
        numbers = _Numbers.of(data)
        with np.errstate(all="ignore"):
            if block.last and index:  # In another process, its turn never comes.
                self._refuse_closing_total(data, numbers, block, None)
            if index >= self._turn:
                self._waiting[index] = data, numbers, block
            # This needs no lock: one thread alone can take a turn's block, and so end the turn.
            while taken := self._waiting.pop(self._turn, None):
                self._take(*taken)
                self._turn += 1

    def _take(self, data: pa.RecordBatch, numbers: _Numbers, block: TextBlock) -> None:
        values, start = numbers.values, 0
        if not values.size:
            return
        self._sums = self._sums + np.zeros(len(values))
        if block.last:
            self._refuse_closing_total(data, numbers, block, self._sums)
        # A sum of earlier blocks would dwarf their values, so few blocks need a search.
        peaks = np.maximum(values.max(axis=1), -values.min(axis=1))
        stand_out = peaks > 1.5 * self._peaks
        self._peaks = np.where(stand_out, peaks, self._peaks)
        if self._may_hold_subtotal(values[stand_out], self._sums[stand_out], block):
            start = self._refuse_subtotals(data, numbers, block)
        self._sums = self._sums + values[:, start:].sum(axis=1)

    def _may_hold_subtotal(self, values: Floats, earlier: Floats, block: TextBlock) -> bool:
        """Whether a marked row has the sum of all above it, as the first subtotal does."""
        above = np.cumsum(values, axis=1) - values + earlier[:, None]
        suspects = np.flatnonzero(_agree(values, above).any(axis=0)).tolist()
        if not suspects:
            return False
        rows = [*islice(self._syntax.numbered_rows(block, values.shape[1]), suspects[-1] + 1)]
        return any(_is_marked(rows[at][1]) for at in suspects if at < len(rows))

    def _refuse_subtotals(self, data: pa.RecordBatch, numbers: _Numbers, block: TextBlock) -> int:
        """Follow the marked rows while each is a sum. Gives the place after the last such."""
        start, values, is_complete = 0, numbers.values, _is_complete(data)
        rows = islice(enumerate(self._syntax.numbered_rows(block, len(data))), len(data))
        marked = ((at, line, row) for at, (line, row) in rows if _is_marked(row))
        for at, line, row in islice(marked, _MOST_MARKED_ROWS):
            is_sum = _agree(values[:, at], self._sums + values[:, start:at].sum(axis=1))
            if not is_sum.any():
                break
            self._first_line, self._sums, start = self._first_line or line, 0 * self._sums, at + 1
            if at:  # Values often repeat, so the total of a single row shows nothing.
                is_sum &= values[:, at] != values[:, at - 1]
            self._digits += sum(map(_digits, values[is_sum, at]))
            is_sure = is_sum.any() and self._digits >= _digits_needed(row)
            if is_sure and is_complete[at] and self._is_kept(data, at):
                raise SourceError(
                    f"{self._syntax.name}, line {self._first_line}: the row's label and its value "
                    f"of {numbers.names[is_sum.argmax()]!r} suggest a subtotal, so rows would "
                    "count twice. Delete every such row, or leave them out with where=. To keep "
                    f"them, set {setting('footer', '0')}."
                )
        return start

    def _is_kept(self, data: pa.RecordBatch, row: int) -> bool:
        """Whether the row is sure to pass `where=`, which is how users leave out such rows."""

        def bounds(name: str) -> Bounds | None:
            if name not in data.schema.names:
                return None
            kind, value = kind_of(data[name].type), data[name][row].as_py()
            return Bounds(kind, value, value) if isinstance(value, str | float | int) else None

        return self._where is None or not may_match(Call("not", (self._where,)), bounds)

    def _refuse_closing_total(
        self, data: pa.RecordBatch, numbers: _Numbers, block: TextBlock, earlier: Floats | None
    ) -> None:
        """Of the last row with no value missing. `earlier` has the other blocks' sums, if known."""
        rows = self._syntax.rows(block) if _BEGINS_AS_TOTAL.search(block.data[-1000:]) else []
        labelled = [at for at, (_, row) in enumerate(rows) if _BEGINS_AS_TOTAL.match(row)]
        for row in np.flatnonzero(_is_complete(data))[-1:].tolist():
            last, above = numbers.values[:, row], numbers.values[:, :row]
            is_suspect = np.ones(len(last), np.bool_)
            if earlier is not None:
                is_suspect = _agree(last, earlier + above.sum(axis=1))
            for at in np.flatnonzero(is_suspect):
                terms, before = above[at][above[at] != 0], None if earlier is None else earlier[at]
                if _is_total(last[at], terms, before, labelled == [row]):
                    lines = [line for line, _ in self._syntax.rows(block)[row:]]
                    sign = f"value of {numbers.names[at]!r}"
                    raise self._syntax.total_error(lines[0], len(lines), sign)


def _is_complete(data: pa.RecordBatch) -> Flags:
    is_complete = np.ones(len(data), np.bool_)
    for valid in map(validity, data.columns):
        is_complete &= True if valid is None else valid
    return is_complete


def _is_marked(row: bytes) -> bool:
    return bool(_HAS_BLANK_LABELS.match(row) or _NAMES_A_TOTAL.search(row))


def _digits_needed(row: bytes) -> int:
    """Of agreement, for marked rows to be no chance sums. A firm may be named Total."""
    return 0 if _NAMES_A_SUBTOTAL.search(row) else 3 if _NAMES_A_TOTAL.search(row) else 5


def _agree(values: Floats, sums: Floats | float) -> Flags:
    """Never for a zero, which is the sum of nothing."""
    return abs(values - sums) < _TOLERANCE * abs(values)


def _digits(value: float) -> int:
    """The significant digits after the first, up to nine."""
    return len(f"{abs(value):.9e}".partition("e")[0].rstrip("0")) - 2


def _is_total(last: float, above: Floats, earlier: float | None, is_labelled: bool) -> bool:
    """Whether `last` is a total, given that it is the sum of `above` and the `earlier` blocks.

    A few small numbers add up by chance, as do 0, 1, 2, 3 and any series that doubles. If `earlier`
    is unknown, only the label or the size of `last` can tell.
    """
    if (is_labelled and len(above) >= 2) or (earlier and _digits(last) >= 2):
        return True
    if len(above) < 3 or last in (0, 2 * above[-1]) or not np.isfinite(last + above.sum()):
        return False
    if earlier is None:
        return bool(len(above) >= _MANY_ROWS and above.min() > 0 and last >= above.sum())
    digits, ratio = _digits(last), abs(last) / abs(above).max()
    return bool(digits >= (2 if ratio > 1 else 5) or (len(above) >= 10 and ratio > 2))
