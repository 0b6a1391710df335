"""Times from text, in ISO 8601 or by a `strptime` format, and the offsets of time zones.

Python's `strptime` reads the dates, since Arrow's discards some directives and, in older versions,
accepts 31 February. It is slow, so it sees each distinct date once and never a clock.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base.buffers import from_numpy, from_strings, view_values

CLOCK = {  # The directives that are not part of the date.
    "%H": r"(?P<hour>[01]?\d|2[0-3])",
    "%I": r"(?P<hour12>0?[1-9]|1[0-2])",
    "%M": r"(?P<minute>[0-5]?\d)",
    "%S": r"(?P<second>[0-5]?\d)",
    "%f": r"(?P<fraction>\d+)",
    "%p": r"(?P<half>(?i:[ap]m))",
    "%z": r"(?P<offset>Z|[-+][01]\d:?(?:[0-5]\d)?)",
    "%Z": r"(?P<zone>Z|UTC|GMT)",  # Other names, such as CST, stand for several offsets.
}
_SYNONYMS = {
    **{"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%x": "%m/%d/%y", "%c": "%a %b %d %H:%M:%S %Y"},
    **{"%T": "%H:%M:%S", "%X": "%H:%M:%S", "%R": "%H:%M", "%r": "%I:%M:%S %p"},
    **{"%e": "%d", "%h": "%b", "%k": "%H", "%l": "%I"},
}
_NUMERIC = re.compile(r"(%Y.%m.%d|%d.%m.%Y|%m.%d.%Y)(.%H:%M(:%S)?)?")
_ISO = re.compile(
    r"\d{4}-?\d\d-?\d\d([T ]\d\d(:?\d\d(:?\d\d([.,](?P<fraction>\d{1,9}))?)?)?"
    r" ?(?P<offset>Z|[-+][\d:]+)?)?"
)
SECONDS_A_DAY = 86_400
NANOSECONDS = {  # In each unit of time that a formula can name.
    "w": 7 * SECONDS_A_DAY * 10**9,
    "d": SECONDS_A_DAY * 10**9,
    "h": 3600 * 10**9,
    "min": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
_EPOCH_IN_UTC = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH = _EPOCH_IN_UTC.toordinal()
_NO_DATE = -_EPOCH  # The day before the year 1.
_LAST_LISTED = 24_472 * SECONDS_A_DAY  # Arrow knows the changes of the clocks until 2037.
_GREGORIAN_CYCLE = 146_097 * SECONDS_A_DAY

Parts = dict[str, pa.Array]


class IsoTime(NamedTuple):
    """Ticks since 1970 UTC. A time that spells no offset is counted as if it were in UTC."""

    ticks: int
    per_second: int  # The coarsest unit that holds the digits: nanoseconds span only 584 years.
    offset: timedelta | None

    @property
    def seconds(self) -> float:
        return self.ticks / self.per_second


def parse_iso(text: str) -> IsoTime:
    """A date, and perhaps a time and an offset. Raises ValueError for anything else."""
    # `fromisoformat` alone drops nanoseconds, and takes the offset of 2024-01-31+01:00 for a time.
    if not (spelt := _ISO.fullmatch(text)):
        raise ValueError(f"{text!r} is not in ISO 8601.")
    moment, fraction = datetime.fromisoformat(text), spelt["fraction"] or ""
    since = moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC) - _EPOCH_IN_UTC
    digits = -(-len(fraction) // 3) * 3
    ticks = since // timedelta(seconds=1) * 10**digits + int(fraction.ljust(digits, "0") or 0)
    return IsoTime(ticks, 10**digits, moment.utcoffset())


def has_offset(text: str) -> bool:
    """Whether the text is a time in ISO 8601 that gives its offset from UTC."""
    return bool((spelt := _ISO.fullmatch(text)) and spelt["offset"])


def parse_times(text: pa.Array, format: str, digits: int) -> pa.Array:
    """Times since 1970 UTC, with `digits` decimals of a second; null where the format fails."""
    import pyarrow.compute as pc

    pattern, date_format = split_format(format)
    if digits or not _NUMERIC.fullmatch(format):
        return ticks_from(parts_of(text, pattern), (date_format,), digits)
    # Arrow is far faster, and errs here only by a short year or by running into the next month.
    quick = pc.strptime(text, format, "s", error_is_null=True)
    year, day = (view_values(field(quick), np.int64) for field in (pc.year, pc.day))
    doubtful = from_numpy((year < 1000) | (day <= 3) | view_values(quick.is_null(), np.bool_))
    careful = ticks_from(parts_of(text.filter(doubtful), pattern), (date_format,), 0)
    return pc.replace_with_mask(quick.view(pa.int64()), doubtful, careful)


@lru_cache(maxsize=64)
def split_format(format: str) -> tuple[str, str]:
    """A pattern with a group for each clock field and each part of the date between them.

    Also gives the format of the date's parts once they are `joined`.
    """
    format = re.sub("%-?(.)", lambda m: _SYNONYMS.get(f"%{m[1]}", f"%{m[1]}"), format)
    pattern, date_formats = "", list[str]()
    for token in re.findall(r"(?:%[^HIMSfpzZ]|[^%]|%$)+|%.", format):
        if token in CLOCK:  # One that is repeated fits no text.
            pattern += r"[^\s\S]" if CLOCK[token] in pattern else CLOCK[token]
        elif "%" in token:
            pattern += f"(?P<date{len(date_formats)}>.+?)"
            date_formats.append(token)
        else:
            pattern += r"\pZ+".join(map(re.escape, token.split(" ")))
    return f"(?i)^{pattern}(?P<date{len(date_formats)}>)$", "|".join([*date_formats, ""])


def parts_of(text: pa.Array, pattern: str) -> Parts:
    """The pattern's groups by name, null where a cell does not match."""
    import pyarrow.compute as pc

    groups = pc.extract_regex(text.cast(pa.string()), pattern)
    return dict(zip((field.name for field in groups.type), groups.flatten(), strict=True))


def ticks_from(parts: Parts, date_formats: tuple[str, ...], digits: int) -> pa.Array:
    """The times that the parts spell, with the date in the first of the formats that fits."""
    import pyarrow.compute as pc

    def field(name: str, value_of: Callable[[str], int] = lambda text: int(text or 0)) -> Any:
        return _mapped(parts[name], value_of) if name in parts else 0

    dates = joined([part for name, part in parts.items() if name.startswith("date")])
    days = _mapped(dates, partial(_day_number, date_formats))
    hour, pm = field("hour") + field("hour12"), field("half", lambda half: half.lower() == "pm")
    is_12_hour = ("hour12" in parts) | field("half", bool)
    hour = hour + 12 * (pm & (hour <= 12)) - 12 * (is_12_hour & (hour == 12))
    minutes = hour * 60 + field("minute") - field("offset", offset_minutes)
    seconds = days * SECONDS_A_DAY + minutes * 60 + field("second")
    ticks = seconds * 10**digits
    if "fraction" in parts and digits:
        padded = pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], digits, "0"), 0, digits)
        ticks += view_values(padded.cast(pa.int64()), np.int64)
    return from_numpy(ticks, (days != _NO_DATE) & (np.abs(seconds) < 2**63 // 10**digits))


def joined(parts: list[pa.Array]) -> pa.Array:
    """Each row's parts with bars between them."""
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*parts, from_strings(["|"]).cast(pa.string())[0])


def offset_minutes(offset: str) -> int:
    """Of an offset such as +0530, -08 or Z."""
    digits = re.sub(r"\D", "", offset).ljust(4, "0")
    return (int(digits[:2]) * 60 + int(digits[2:])) * (-1 if "-" in offset else 1)


def _mapped(text: pa.Array, value_of: Callable[[str], int]) -> NDArray[np.int64]:
    """A function of each cell, called once for each distinct one. A null is no date."""
    encoded = text.dictionary_encode(null_encoding="encode")
    values = [_NO_DATE if t is None else value_of(t) for t in encoded.dictionary.to_pylist()]
    return np.take(np.array(values, np.int64), view_values(encoded.indices, np.int32))


@lru_cache(maxsize=1 << 16)
def _day_number(formats: tuple[str, ...], text: str) -> int:
    for format in formats:
        try:
            day = datetime.strptime(text, format)
        except (ValueError, re.error):
            continue
        # strptime alone takes day 366 of 2023 for 1 January, and 2024111 for 1 November.
        if _integers(day.strftime(format)) == _integers(text):
            return day.toordinal() - _EPOCH
    return _NO_DATE


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def local_seconds(seconds: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    """What the zone's clocks show at these instants. Raises ArrowInvalid for an unknown zone."""
    import pyarrow.compute as pc

    local = view_values(
        pc.local_timestamp(from_numpy(seconds).view(pa.timestamp("s", zone))), np.int64
    )
    if zone[0] in "+-" or not (late := seconds >= _LAST_LISTED).any():
        return local
    # Clocks change on a quarter of an hour, and by rules that repeat with the calendar.
    alike = _LAST_LISTED + (seconds[late] - _LAST_LISTED) % _GREGORIAN_CYCLE
    quarters, rows = np.unique(alike // 900 * 900, return_inverse=True)
    moments = (datetime.fromtimestamp(q, ZoneInfo(zone)) for q in quarters.tolist())
    offsets = np.array([moment.utcoffset() for moment in moments], "m8[s]").view(np.int64)
    local = local.copy()
    local[late] = seconds[late] + offsets[rows]
    return local


def possible_instants(local: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    """(2, times), in order: what local times mean by the offsets of a day before and after."""
    nearby = local - SECONDS_A_DAY, local + SECONDS_A_DAY
    return np.sort([local + each - local_seconds(each, zone) for each in nearby], axis=0)
