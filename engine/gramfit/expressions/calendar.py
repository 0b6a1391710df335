"""The calendar's fields and periods of a time."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind
from gramfit.base.times import SECONDS_A_DAY, local_seconds, possible_instants
from gramfit.expressions.dates import quoted_text
from gramfit.expressions.values import Vector
from gramfit.formula import Call, Constant, error_at, name_of, walk
from gramfit_kernels.arrays import Integers

_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0.
_HOUR = 3600
_SECONDS_IN = {"second": 1, "minute": 60, "hour": _HOUR, "day": SECONDS_A_DAY}
_SECONDS_IN["week"] = 7 * SECONDS_A_DAY
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_PERIOD = re.compile(rf"([1-9][0-9]{{0,5}})? ?({'|'.join(_SECONDS_IN | _MONTHS_IN)})s?")


def calendar_field(call: Call, t: Vector, tz: Vector | None = None) -> Vector:
    """The hour (0 to 23), weekday (Monday is 0), month (1 to 12) or year on the local clock."""
    seconds, zone = _seconds_and_zone(call, t, tz)
    seconds = local_seconds(seconds, zone) if zone else seconds
    days = seconds // SECONDS_A_DAY
    if call.function == "hour":
        values = (seconds - days * SECONDS_A_DAY) // _HOUR
    elif call.function == "weekday":
        values = (days + _EPOCH_WEEKDAY) % 7
    elif call.function == "month":
        values = _months(seconds) % 12 + 1
    else:
        values = _months(seconds) // 12 + 1970
    return Vector(call, Kind.NUMBER, values, t.valid)


def truncated(call: Call, t: Vector, unit: Vector, tz: Vector | None = None) -> Vector:
    """The moment at which a time's period began, on the local clock."""
    period, (seconds, zone) = _Period.of(unit), _seconds_and_zone(call, t, tz)
    starts = period.starts(seconds, zone)
    return Vector(call, Kind.TIME, starts, t.valid, 1, t.zone if tz is None else zone or "UTC")


def period_number(call: Call, t: Vector, unit: Vector, tz: Vector | None = None) -> Vector:
    """As `truncated`, but whole numbers that rise by one from each period to the next."""
    period, (seconds, zone) = _Period.of(unit), _seconds_and_zone(call, t, tz)
    if zone and period.divides_hour:
        seconds, zone = period.starts(seconds, zone), None
    numbers = period.numbers(local_seconds(seconds, zone) if zone else seconds)
    return Vector(call, Kind.NUMBER, numbers, t.valid)


class _Period(NamedTuple):
    """A length of so many seconds or months. Periods are counted from 1970, weeks from a Monday."""

    seconds: int
    months: int
    shift: int  # Seconds from the start of period 0 to 1970.

    @staticmethod
    def of(unit: Vector) -> _Period:
        if not (match := _PERIOD.fullmatch(quoted_text(unit, '"hour"'))):
            units = ", ".join(_SECONDS_IN | _MONTHS_IN)
            message = f'There is no such period. Use {units}, or a multiple such as "15 minutes".'
            raise error_at(unit.node, message)
        count, name = int(match[1] or 1), match[2]
        shift = _EPOCH_WEEKDAY * SECONDS_A_DAY * (name == "week")
        return _Period(count * _SECONDS_IN.get(name, 0), count * _MONTHS_IN.get(name, 0), shift)

    @property
    def divides_hour(self) -> bool:
        """If so, an hour that the clocks repeat has periods of its own."""
        return not (self.months or _HOUR % self.seconds)

    def numbers(self, local: Integers) -> Integers:
        if self.months:
            return _months(local) // self.months
        return (local + self.shift if self.shift else local) // self.seconds

    def starts(self, seconds: Integers, zone: str | None) -> Integers:
        local = local_seconds(seconds, zone) if zone else seconds
        numbers = self.numbers(local)
        starts = numbers * self.seconds - self.shift
        if self.months:
            starts = (numbers * self.months).view("M8[M]").astype("M8[s]").view(np.int64)
        if not zone or self.divides_hour:
            return seconds - (local - starts)
        # The first moment that shows the start or later.
        starts, rows = np.unique(starts, return_inverse=True)
        first, last = possible_instants(starts, zone)
        instants: Integers = np.where(local_seconds(first, zone) >= starts, first, last)[rows]
        return instants


def _months(seconds: Integers) -> Integers:
    return (seconds // SECONDS_A_DAY).view("M8[D]").astype("M8[M]").view(np.int64)


def _seconds_and_zone(call: Call, t: Vector, tz: Vector | None) -> tuple[Integers, str | None]:
    """Whole seconds since 1970, and the zone whose clock to read them on; None for UTC."""
    if t.kind not in (Kind.TIME, Kind.EMPTY):
        name = name_of(t.node)
        raise error_at(
            t.node,
            f"{call.function}() needs a time, but {t.describe()}. Convert it, as in "
            f'date({name}, "%Y%m%d") or date({name}, unit="s").',
        )
    texts = (str(node.value) for node in walk([t.node]) if isinstance(node, Constant))
    if tz is None and any("%z" in text for text in texts):
        message = 'An offset does not say when the clocks change. Add a zone: tz="Europe/Paris".'
        raise error_at(call, message)
    seconds = (t.values // t.per_second).astype(np.int64, copy=False)
    if (zone := t.zone if tz is None else quoted_text(tz, '"Europe/Paris"')) and zone != "UTC":
        try:
            local_seconds(np.zeros(1, np.int64), zone)
        except pa.ArrowInvalid:
            message = f'There is no time zone {zone!r}. Use a name such as "Europe/Paris".'
            raise error_at((tz or t).node, message) from None
        return seconds, zone
    return seconds, None
