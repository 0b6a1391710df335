"""Dates and times of day as people write them."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.base.times import CLOCK, joined, offset_minutes, parts_of, split_format, ticks_from
from gramfit.sources.text.cells import FEW_CELLS, cast_or_none, count_matches, keep_matches
from gramfit.sources.text.options import setting

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_SEP = r"[-./, ]+"
_NAME = rf"{_MONTH}(?i:[a-z]*){_SEP}"
DATE_SHAPE = (
    rf"(^|{_WEEKDAY})((\d{{4}}|\d\d?)[-./]\d\d?[-./](\d{{4}}|\d\d?)|{_NAME}\d\d?{_SEP}\d{{2,4}}"
    rf"|\d{{1,4}}{_SEP}{_NAME}\d{{1,4}}|\d\d?{_MONTH}(\d\d){{1,2}}(:.*)?)($|[T ,])"
)
CLOCK_SHAPE = r"^\d\d?:\d\d(:\d\d([.,]\d+)?)?\pZ?(?i:[ap]m)?$"
_PARTS = (
    rf"^(?P<date>.*?)(?:(?:^|[T ,:]+){CLOCK['%H']}:(?P<minute>[0-5]\d)"
    rf"(?::(?P<second>[0-5]\d)(?:[.,]{CLOCK['%f']})?)?\pZ?{CLOCK['%p']}?"
    rf" ?{CLOCK['%Z']}?{CLOCK['%z']}?)?$"
)
_NAMED = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d%b%Y")
_UNAMBIGUOUS = ("%Y %m %d", *_NAMED, *(form.replace("%b", "%B") for form in _NAMED))
_ORDERS = ("%d %m %Y", "%m %d %Y")


@dataclass(frozen=True, slots=True)
class Dates:
    type: pa.DataType
    format: str | None = None  # The user's, for the whole cell or for its date.
    order: str | None = None  # Of day and month, where the first rows prove one.

    def parse(self, text: pa.Array) -> pa.Array:
        """Null where a cell is not a date."""
        if not self.format and (values := cast_or_none(text, self.type)) is not None:
            return values
        return ticks_from(*self._split(text), 9 if self.type.unit == "ns" else 6).view(self.type)

    def _split(self, text: pa.Array) -> tuple[dict[str, pa.Array], tuple[str, ...]]:
        """The parts of each cell, and the formats that its date may have."""
        if self.format:
            pattern, date_format = split_format(self.format)
            if "<hour" in pattern or "<offset" in pattern:
                return parts_of(text, pattern), (date_format,)
            return parts_of(text, _PARTS), (date_format.removesuffix("|"),)
        parts = parts_of(text, _PARTS)
        date = pc.replace_substring_regex(parts["date"], _WEEKDAY, "")
        parts["date"] = pc.replace_substring_regex(date, _SEP, " ")
        return parts, (self.order, *_UNAMBIGUOUS) if self.order else _UNAMBIGUOUS

    def offsets(self, text: pa.Array) -> list[str]:
        """The distinct offsets from UTC, as +HH:MM, with "none" for cells that spell none."""
        if self.type.tz and not self.format and cast_or_none(text, self.type) is not None:
            ends = pc.utf8_slice_codeunits(text, -6).unique()  # A short cut for ISO 8601.
            parts = parts_of(ends, CLOCK["%z"] + "$")
        else:
            parts = self._split(text)[0]
        spelt = joined([parts[name] for name in ("zone", "offset") if name in parts] or [text[:0]])
        return sorted(set(map(_offset_name, spelt.unique().drop_null().to_pylist())))

    def complaint(self, value: str) -> str:
        parts = re.match(rf"\d\d?([-./, ]*)(\d\d?|{_MONTH})(\1)(\d{{4}}|\d\d)\b", value)
        if parts and not self.format and parts[2].isalpha() and len(parts[4]) == 2:
            form = setting("date_format", parts[1].join(["%d", "%b", "%y"]))
            return f"whose year has only two digits. If it comes last, set {form}."
        if parts and parts[1] and parts[2].isdigit() and not self.format and not self.order:
            year, century = ("%Y", "") if len(parts[4]) == 4 else ("%y", ", or the century")
            day_first, month_first = (parts[1].join([*o.split()[:2], year]) for o in _ORDERS)
            return (
                f"and the first rows do not settle the order of day and month{century}. "
                f"Set {setting('date_format', day_first)} or {month_first!r}."
            )
        like = f"in the format {self.format!r}" if self.format else "like the others"
        return (
            f"which is not a date {like}. Correct it, set the csv option date_format or missing, "
            "or use C() for a column of labels."
        )


class Clocks:
    type = pa.duration("us")

    def parse(self, text: pa.Array) -> pa.Array:
        dated = pc.utf8_replace_slice(keep_matches(text, CLOCK_SHAPE), 0, 0, "1970 ")
        return ticks_from(parts_of(dated, _PARTS), ("%Y",), 6).view(self.type)

    def complaint(self, value: str) -> str:
        return "which is not a time of day. Correct it, or use C() for a column of labels."


def dates_like(text: pa.Array, date_format: str | None) -> Dates:
    """The spelling of a sample of dates, which holds no nulls."""
    unit = "ns" if count_matches(text, r":\d\d[.,]\d{6}0*[1-9]") else "us"
    zoned = count_matches(text, r":\d\d.*(Z|UTC|GMT|[-+]\d\d:?(\d\d)?)$")
    arrow_type = pa.timestamp(unit, "UTC" if zoned else None)
    if date_format and (not len(text) or fits_format(text, date_format)):
        return Dates(arrow_type, date_format)
    days = parts_of(text, _PARTS)["date"].unique()
    unread = {Dates(arrow_type, None, order).parse(days).null_count: order for order in _ORDERS}
    return Dates(arrow_type, order=unread[min(unread)] if len(unread) > 1 else None)


def fits_format(text: pa.Array, date_format: str) -> bool:
    """Whether a sample is in the user's format. Of bare digits, most must be."""
    text = text.unique()[:FEW_CELLS]
    read = len(Dates(pa.timestamp("us"), date_format).parse(text).drop_null())
    return read > 0 if count_matches(text, r"^\d+$") * 2 <= len(text) else read * 2 > len(text)


def _offset_name(offset: str) -> str:
    minutes = offset_minutes(offset)
    hours, rest = divmod(abs(minutes), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}:{rest:02}" if offset.strip("|") else "none"
