"""Numbers as people write them: with a decimal point or comma, and digits in groups."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit.base.buffers import view_values
from gramfit.sources.text.cells import FEW_CELLS, cast_or_none, count_matches, keep_matches
from gramfit.sources.text.options import setting

# Wider than what can be read, so that `$5` or `12%` is an error and never a category.
NUMBER_SHAPE = (
    r"^[-+−(]?[$€£¥]? ?[-+−]?[.,]?\pN[\pN.,'’\pZ]*([eEdD][-+]?\d+)?[%$€£)-]?$"
    r"|^[-+]?(?i:inf|infinity)$"
)
AMBIGUOUS = r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is about one, or over a thousand.
OTHER_MARK = {".": ",", ",": "."}
_ALWAYS_GROUPING = r"'’\pZ"


@dataclass(frozen=True, slots=True)
class Numbers:
    decimal: str | None  # None where nothing shows it.
    guess: bool  # Whether 1.500 then has a decimal point, or is refused.
    grouped: bool = False  # Whether the other mark separates thousands.
    type: pa.DataType = pa.float64()  # noqa: RUF009

    def parse(self, text: pa.Array) -> pa.Array:
        """Null where a cell is not a number."""
        decimal = self.decimal or "."
        if not self.decimal and not self.guess:
            text = keep_matches(text, AMBIGUOUS, invert=True)
        grouping = _ALWAYS_GROUPING + (OTHER_MARK[decimal] if self.grouped else "")
        text = keep_matches(text, _pattern(decimal, grouping))
        text = pc.replace_substring_regex(text, rf"^\+|[{grouping}]", "")
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), ",", ".")
        values = text.cast(pa.float64())
        wants_integers = self.type == pa.int64() or may_be_rounded(values)
        integers = cast_or_none(text, pa.int64()) if wants_integers else None
        return values if integers is None else integers

    def complaint(self, value: str) -> str:
        if re.match(AMBIGUOUS, value):
            mark = value[-4]
            return (
                f"where {mark!r} may mark decimals or thousands. "
                f"Set {setting('decimal', mark)} or {setting('thousands', mark)}."
            )
        if re.search(r"\d", value) and (unit := re.search("[$€£¥%]", value)):
            return f"which has a unit. Save the column without {unit[0]!r}, as plain numbers."
        if re.fullmatch(r"[-+]?[\d.,]*\d[.,][\d.,]+", value):
            return (
                f"which is not a number with the decimal mark {self.decimal or '.'!r}. Correct it, "
                "set the csv options decimal and thousands, or use C() for a column of labels."
            )
        return (
            f"which is not a number. Correct it, set {setting('missing', value)} if it marks a "
            "missing value, or use C() for a column of labels."
        )


def may_be_rounded(values: pa.Array) -> bool:
    """Whether these are whole floats, and reach the size at which they skip integers."""
    if values.type != pa.float64() or values.null_count == len(values):
        return False
    x = view_values(values.drop_null() if values.null_count else values, np.float64)
    return bool(2**53 <= max(x.max(), -x.min()) <= 2**63 and (x == np.floor(x)).all())


def without_sentinels(values: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Null for markers such as -999, by value, so that -999.0 is missing too."""
    for marker in missing:
        if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", marker):
            found = pc.equal(values.cast(pa.float64(), safe=False), float(marker))
            values = pc.if_else(found, None, values)
    return values


def decimal_shown(columns: Iterable[pa.Array]) -> str | None:
    """The mark with which more of the cells that read only one way do so."""
    comma, point = (_pattern(mark, _ALWAYS_GROUPING + OTHER_MARK[mark]) for mark in ",.")
    raw = ((cells, bytes(cells.buffers()[-1] or b"")) for cells in columns)
    columns = [cells for cells, data in raw if b"." in data or b"," in data]
    for rows in (FEW_CELLS, None) if columns else ():
        text = pc.utf8_trim_whitespace(pa.concat_arrays([cells[:rows] for cells in columns]))
        text = keep_matches(text, AMBIGUOUS, invert=True)
        if lead := count_matches(text, comma) - count_matches(text, point):
            return "," if lead > 0 else "."
    return None


def _pattern(decimal: str, grouping: str) -> str:
    # Groups of two before the last are the Indian style.
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}})"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+−]?({digits}|(?i:inf|infinity|nan))$"
