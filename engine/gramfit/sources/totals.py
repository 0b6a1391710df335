"""Refusing the rows of a text file that their numbers show to be totals of others."""

import re

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import validity
from gramfit.base.kinds import kind_of
from gramfit.errors import SourceError
from gramfit.formula.syntax import Call, Expression
from gramfit.sources.pruning import Bounds, may_match
from gramfit.sources.subtotals import TOTAL_WORDS, Rows, Subtotals, Total, agree, significant_digits
from gramfit.sources.text.blocks import TextBlock
from gramfit.sources.text.delimited import Delimited
from gramfit.sources.text.options import setting
from gramfit_kernels.arrays import Flags, Floats

_BEGINS_AS_TOTAL = re.compile(rb"(?im)^[^\w\n]*(%b)\b" % TOTAL_WORDS)
_MANY_ROWS = 100
_MOST_LEVELS = 3  # Of totals, as SQL's ROLLUP gives for three keys or CUBE for two.


class TotalsCheck:
    """Refuses one file's totals. Threads give it blocks in any order, and it takes them in turn."""

    def __init__(self, syntax: Delimited, where: Expression | None) -> None:
        self._syntax, self._where = syntax, where
        self._waiting: dict[int, Rows] = {}
        self._turn = 0
        self._subtotals = Subtotals(lead=False), Subtotals(lead=True)
        self._sums = self._peaks = np.zeros(())  # By column. A peak is a magnitude.
        self._peak_rows: dict[int, Total] = {}

    def add(self, index: int, data: pa.RecordBatch, block: TextBlock) -> None:
        rows = Rows(data, block, self._syntax)
        with np.errstate(all="ignore"):
            if block.last and index:  # In another process, its turn never comes.
                self._refuse_closing_total(rows, None)
            if index >= self._turn:
                self._waiting[index] = rows
            # This needs no lock: one thread alone can take a turn's block, and so end the turn.
            while taken := self._waiting.pop(self._turn, None):
                self._take(taken)
                self._turn += 1

    def _take(self, rows: Rows) -> None:
        values, is_last = rows.values, rows.block.last
        if not values.size:
            return
        if is_last:
            self._refuse_closing_total(rows, self._sums + np.zeros(len(values)))
        # A sum of earlier blocks would dwarf their values, so few blocks need a search.
        peaks = np.maximum(values.max(axis=1), -values.min(axis=1))
        stand_out = np.flatnonzero(peaks > 1.5 * self._peaks).tolist()
        self._peaks = np.maximum(peaks, self._peaks)
        self._peak_rows |= {c: Total(rows, int(abs(values[c]).argmax())) for c in stand_out}
        self._sums = self._sums + (sums := values.sum(axis=1))
        # Each holds a block in memory, so drop those that are too small to be a grand total.
        is_large = (_MOST_LEVELS + 2) * self._peaks > abs(self._sums)
        self._peak_rows = {c: row for c, row in self._peak_rows.items() if is_large[c]}
        for subtotals in self._subtotals:
            for total in subtotals.take(rows, sums, is_last or bool(stand_out)):
                self._refuse(total, subtotals.first_line, "subtotal")
        if is_last:
            self._refuse_grand_total()

    def _refuse_grand_total(self) -> None:
        """Wherever it lies, it is a column's peak, and each level of totals adds it to the sum."""
        for c, total in self._peak_rows.items():
            rows, at = total.rows, total.at
            levels = np.rint(self._sums[c] / rows.values[c, at]) - 1
            if 1 <= levels <= _MOST_LEVELS and len(rows.data) > 3:
                sums = (self._sums - rows.values[:, at]) / levels
                total = total.compared(sums, np.delete(rows.values, at, axis=1))
                if total.digits and total.digits >= rows.digits_needed(at):
                    self._refuse(total, rows.text(at)[0], "total")

    def _refuse(self, total: Total, line: int, noun: str) -> None:
        data = total.rows.data
        if _is_complete(data)[total.at] and self._is_kept(data, total.at):
            raise SourceError(
                f"{self._syntax.name}, line {line}: the row and its value of {total.column!r} "
                f"suggest a {noun}, so rows would count twice. Delete every such row, or leave "
                f"them out with where=. To keep them, set {setting('footer', '0')}."
            )

    def _is_kept(self, data: pa.RecordBatch, row: int) -> bool:
        """Whether the row is sure to pass `where=`, which is how users leave out such rows."""

        def bounds(name: str) -> Bounds | None:
            if name not in data.schema.names:
                return None
            kind, value = kind_of(data[name].type), data[name][row].as_py()
            return Bounds(kind, value, value) if isinstance(value, str | float | int) else None

        return self._where is None or not may_match(Call("not", (self._where,)), bounds)

    def _refuse_closing_total(self, rows: Rows, earlier: Floats | None) -> None:
        """Of the last row with no value missing. `earlier` has the other blocks' sums, if known."""
        data, block = rows.data, rows.block
        texts = self._syntax.rows(block) if _BEGINS_AS_TOTAL.search(block.data[-1000:]) else []
        labelled = [at for at, (_, row) in enumerate(texts) if _BEGINS_AS_TOTAL.match(row)]
        for row in np.flatnonzero(_is_complete(data))[-1:].tolist():
            last, above = rows.values[:, row], rows.values[:, :row]
            is_suspect = np.ones(len(last), np.bool_)
            if earlier is not None:
                is_suspect = agree(last, earlier + above.sum(axis=1))
            for at in np.flatnonzero(is_suspect):
                terms, before = above[at][above[at] != 0], None if earlier is None else earlier[at]
                if _is_total(last[at], terms, before, labelled == [row]):
                    lines = [line for line, _ in self._syntax.rows(block)[row:]]
                    sign = f"value of {rows.names[at]!r}"
                    raise self._syntax.total_error(lines[0], len(lines), sign)


def _is_complete(data: pa.RecordBatch) -> Flags:
    is_complete = np.ones(len(data), np.bool_)
    for valid in map(validity, data.columns):
        is_complete &= True if valid is None else valid
    return is_complete


def _is_total(last: float, above: Floats, earlier: float | None, is_labelled: bool) -> bool:
    """Whether `last` is a total, given that it is the sum of `above` and the `earlier` blocks.

    A few small numbers add up by chance, as do 0, 1, 2, 3 and any series that doubles. If `earlier`
    is unknown, only the label or the size of `last` can tell.
    """
    digits = significant_digits(last, above)
    if (is_labelled and len(above) >= 2) or (earlier and digits >= 2):
        return True
    if len(above) < 3 or last in (0, 2 * above[-1]) or not np.isfinite(last + above.sum()):
        return False
    if earlier is None:
        return bool(len(above) >= _MANY_ROWS and above.min() > 0 and last >= above.sum())
    ratio = abs(last) / abs(above).max()
    return bool(digits >= (2 if ratio > 1 else 5) or (len(above) >= 10 and ratio > 2))
