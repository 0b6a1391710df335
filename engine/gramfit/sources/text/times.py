"""Dates and times of day as people write them."""

import re
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.sources.text.cells import count_matches, keep_matches
from gramfit.sources.text.options import setting

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_GAP = r"[-./, ]+"
DATE_SHAPE = (
    rf"(^|{_WEEKDAY})((\d{{4}}|\d\d?)[-./]\d\d?[-./](\d{{4}}|\d\d?)"
    rf"|\d{{1,4}}{_GAP}{_MONTH}{_GAP}\d{{1,4}}|{_MONTH}{_GAP}\d\d?{_GAP}\d{{2,4}})($|[T ,])"
)
CLOCK_SHAPE = r"^\d\d?:\d\d(:\d\d([.,]\d+)?)?\pZ?(?i:[ap]m)?$"
_PARTS = (
    r"^(?P<day>.*?)(?:(?:^|[T ,]+)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?\pZ?(?P<half>(?i:[ap]m))?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>[01]\d):?(?P<zone_minute>[0-5]\d)?)?)?$"
)
_UNMISTAKABLE = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
ISO_TYPES = tuple(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))


@dataclass(frozen=True, slots=True)
class Dates:
    type: pa.DataType
    format: str | None = None  # The user's, for the whole cell or for its date.
    order: str | None = None  # Of day and month, where the first rows prove one.

    def parse(self, text: pa.Array) -> pa.Array:
        """Null where a cell is not a date."""
        if not self.format:
            with suppress(pa.ArrowInvalid):
                return text.cast(self.type)
        parts = pc.extract_regex(text, _PARTS)
        day = pc.struct_field(parts, "day")
        if self.format:
            midnight = _strptime(day, self.format)
        else:
            day = _spaced(day)
            forms = (*_UNMISTAKABLE, self.order) if self.order else _UNMISTAKABLE
            midnight = pc.coalesce(*(_strptime(day, form) for form in forms))
        ticks = pc.add(self._ticks(midnight), _time_of_day(parts, self.type.unit))
        if self.format:
            ticks = pc.coalesce(self._ticks(_strptime(text, self.format)), ticks)
        return ticks.cast(self.type)

    def _ticks(self, seconds: pa.Array) -> pa.Array:
        per_second = 10 ** _digits(self.type.unit)
        in_range = pc.less(pc.abs(seconds), 2**63 // per_second - 2 * 86_400)
        return pc.multiply(pc.if_else(in_range, seconds, None), per_second)

    def complaint(self, value: str) -> str:
        parts = re.match(r"\d\d?([-./])\d\d?\1(\d{4}|\d\d)\b", value)
        if parts and not self.format and not self.order:
            year = "%Y" if len(parts[2]) == 4 else "%y"
            day_first, month_first = (
                parts[1].join([*order.split()[:2], year]) for order in (_DAY_FIRST, _MONTH_FIRST)
            )
            century = "" if year == "%Y" else ", or the century"
            return (
                f"and the first rows do not settle the order of day and month{century}. "
                f"Set {setting('date_format', day_first)} or {month_first!r}."
            )
        named = re.match(rf"\d\d?({_GAP}){_MONTH}({_GAP})\d\d\b", value)
        if named and not self.format:
            return (
                "whose year has only two digits. If it comes last, set "
                f"{setting('date_format', f'%d{named[1]}%b{named[2]}%y')}."
            )
        like = f"in the format {self.format!r}" if self.format else "like the others"
        return (
            f"which is not a date {like}. Correct it, set the csv option date_format or missing, "
            "or use C() for a column of labels."
        )


@dataclass(frozen=True, slots=True)
class Clocks:
    type: pa.DataType = pa.duration("us")  # noqa: RUF009

    def parse(self, text: pa.Array) -> pa.Array:
        parts = pc.extract_regex(keep_matches(text, CLOCK_SHAPE), _PARTS)
        whole = pc.equal(pc.struct_field(parts, "day"), "")
        return pc.if_else(whole, _time_of_day(parts, "us"), None).cast(self.type)

    def complaint(self, value: str) -> str:
        return "which is not a time of day. Correct it, or use C() for a column of labels."


def dates_like(text: pa.Array, date_format: str | None) -> Dates:
    """The spelling of a sample of dates, which holds no nulls."""
    unit = "ns" if count_matches(text, r":\d\d[.,]\d{6}0*[1-9]") else "us"
    zoned = count_matches(text, r":\d\d.*(Z|UTC|GMT|[-+]\d\d:?(\d\d)?)$")
    arrow_type = pa.timestamp(unit, "UTC" if zoned else None)
    if date_format and (not len(text) or fits_format(text, date_format)):
        return Dates(arrow_type, date_format)
    day = _spaced(pc.struct_field(pc.extract_regex(text, _PARTS), "day"))
    lead = _strptime(day, _MONTH_FIRST).null_count - _strptime(day, _DAY_FIRST).null_count
    return Dates(arrow_type, order=None if not lead else _DAY_FIRST if lead > 0 else _MONTH_FIRST)


def fits_format(text: pa.Array, date_format: str) -> bool:
    """Whether a sample is in the user's format. Bare digits must be so exactly, and mostly."""
    times = Dates(pa.timestamp("us"), date_format).parse(text)
    if count_matches(text, r"^\d+$") * 2 <= len(text):
        return bool(times.null_count < len(text))
    written = pc.strftime(times.cast(pa.timestamp("s"), safe=False), date_format)
    return bool(pc.equal(written, text).true_count * 2 > len(text))


def _spaced(day: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.replace_substring_regex(day, _WEEKDAY, ""), _GAP, " ")


def _strptime(text: pa.Array, form: str) -> pa.Array:
    """Seconds since 1970, or null."""
    if "%Y" in form:
        text = keep_matches(text, r"\d{4}")  # Or 1/2/25 would fall in the year 25.
    return pc.strptime(text, form, "s", error_is_null=True).cast(pa.int64())


def _digits(unit: str) -> int:
    return 9 if unit == "ns" else 6


def _time_of_day(parts: pa.Array, unit: str) -> pa.Array:
    """Ticks from midnight UTC, or null."""

    def number(name: str) -> pa.Array:
        return pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.int64())

    def sixties(high: pa.Array, low: pa.Array) -> pa.Array:
        return pc.add(pc.multiply(high, 60), low)

    hour, half = number("hour"), pc.utf8_lower(pc.struct_field(parts, "half"))
    hour = pc.if_else(pc.and_(pc.equal(half, "am"), pc.equal(hour, 12)), 0, hour)
    hour = pc.if_else(pc.and_(pc.equal(half, "pm"), pc.less(hour, 12)), pc.add(hour, 12), hour)
    zone = sixties(number("zone_hour"), number("zone_minute"))
    zone = pc.if_else(pc.equal(pc.struct_field(parts, "sign"), "-"), pc.negate(zone), zone)
    seconds = sixties(pc.subtract(sixties(hour, number("minute")), zone), number("second"))
    digits = _digits(unit)
    fraction = pc.utf8_rpad(pc.struct_field(parts, "fraction"), digits, "0")
    fraction = pc.utf8_slice_codeunits(fraction, 0, digits).cast(pa.int64())
    return pc.add(pc.multiply(seconds, 10**digits), fraction)
