"""Times from text and from numbers."""

from __future__ import annotations

import re
from bisect import bisect_left
from datetime import datetime, time
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_strings, validity, view_values
from gramfit.base.kinds import Kind
from gramfit.base.times import (
    NANOSECONDS,
    local_seconds,
    parse_iso,
    parse_times,
    possible_instants,
)
from gramfit.errors import DataError
from gramfit.expressions.floats import PER_SECOND
from gramfit.expressions.values import INT64_LIMIT, Mask, Vector, to_arrow
from gramfit.formula import Call, error_at, name_of

_SECOND = PER_SECOND["ns"]
_ONLY_DIGITS = re.compile("(%[YymdjHMS])+")


def as_kind_of(vector: Vector, other: Vector) -> Vector:
    """Read a quoted date or time of day as the operand beside it would; leave all else alone."""
    if not isinstance(vector.literal, str):
        return vector
    if other.kind is Kind.TIME:
        return _instant(vector, other.zone)
    if other.kind is Kind.DURATION and vector.kind is Kind.LABEL:
        return _time_of_day(vector, vector.literal)
    return vector


def date(
    call: Call,
    x: Vector,
    format: Vector | None = None,
    unit: Vector | None = None,
    origin: Vector | None = None,
) -> Vector:
    """The time that `x` spells in a format, or counts in some unit from an origin."""
    if x.kind not in (Kind.NUMBER, Kind.LABEL, Kind.EMPTY):
        raise error_at(
            x.node, f"date() reads numbers or text, but {x.describe()}. Use it as it is."
        )
    if unit is not None and format is None:
        return _count(call, x, unit, origin)
    if unit is None and origin is None:
        if format is not None:
            return _read(call, x, quoted_text(format, '"%Y%m%d"'))
        if isinstance(x.literal, str):
            return _instant(x, None)._replace(node=call, literal=x.literal)
    raise error_at(
        call,
        'Give either a format or a unit: date(x, "%Y%m%d") or '
        'date(x, unit="d", origin="1970-01-01").',
    )


def quoted_text(argument: Vector, example: str) -> str:
    if not isinstance(argument.literal, str) or not argument.literal:
        raise error_at(argument.node, f"This must be text in quotes, such as {example}.")
    return argument.literal


def _instant(quoted: Vector, zone: str | None) -> Vector:
    text = quoted_text(quoted, '"2024-01-31"')
    try:
        ticks, per_second = _parse_instant(text, zone)
    except ValueError:
        raise error_at(
            quoted.node,
            f'{text!r} does not name one moment. Write "2024-01-31" or "2024-01-31 08:30:00", '
            'with an offset such as "+01:00" after an hour that the clocks repeat.',
        ) from None
    return Vector(quoted.node, Kind.TIME, np.array([ticks]), None, per_second, zone)


@lru_cache(maxsize=1024)
def _parse_instant(text: str, zone: str | None) -> tuple[int, int]:
    ticks, per_second, offset = parse_iso(text)
    if abs(ticks) >= INT64_LIMIT:
        raise ValueError("Nanoseconds reach only from 1678 to 2261.")
    if zone is None or offset is not None:
        return ticks, per_second
    local, rest = divmod(ticks, per_second)

    def shown(instant: int) -> int:
        return int(local_seconds(np.array([instant]), zone)[0])

    first, last = possible_instants(np.array([local]), zone)[:, 0].tolist()
    if first < last and shown(first) == shown(last):
        raise ValueError("The clocks show this time twice.")
    # A time that the clocks skip stands for the moment at which they jump.
    instant = first + bisect_left(range(first, last), local, key=shown)
    return instant * per_second + rest * (shown(instant) == local), per_second


def _time_of_day(quoted: Vector, text: str) -> Vector:
    try:
        clock = time.fromisoformat(text)
    except ValueError:
        clock = None
    if clock is None or clock.tzinfo or ":" not in text:
        message = f'{text!r} is no duration. Write a number of seconds, or a time such as "08:30".'
        raise error_at(quoted.node, message)
    seconds = (clock.hour * 60 + clock.minute) * 60 + clock.second
    per_second = PER_SECOND["us" if clock.microsecond else "s"]
    ticks = np.array([seconds * per_second + clock.microsecond])
    return Vector(quoted.node, Kind.DURATION, ticks, None, per_second)


def _read(call: Call, x: Vector, format: str) -> Vector:
    if x.kind is Kind.EMPTY:
        return Vector(call, Kind.TIME, x.values, x.valid)
    if x.labels is None:
        if not x.is_exact:
            floats = x.floats()
            whole = (floats == np.floor(floats)) & (np.abs(floats) < INT64_LIMIT)
            _require(call, x, whole, f"a date in the format {format!r}")
            x = x._replace(values=floats.astype(np.int64))
        distinct = to_arrow(x._replace(valid=None, category=False), len(x.values))
        encoded = distinct.dictionary_encode()
        text, rows = encoded.dictionary.cast(pa.string()), view_values(encoded.indices, np.int32)
    else:
        text, rows = x.labels.view(pa.large_string()), x.values
    if x.labels is None and _ONLY_DIGITS.fullmatch(format) and not format.startswith("%Y"):
        width = len(datetime(2000, 1, 1).strftime(format))  # A number has lost its leading zeros.
        text = from_strings([digits.zfill(width) for digits in text.to_pylist()])
    digits = 6 if "%f" in format else 0
    parsed = parse_times(text, format, digits)
    if (readable := validity(parsed)) is None:
        readable = np.ones(len(text), np.bool_)
    _require(call, x, readable[rows], f"a date in the format {format!r}")
    ticks = (view_values(parsed, np.int64) * readable)[rows]
    return Vector(call, Kind.TIME, ticks, x.valid, 10**digits)


def _count(call: Call, x: Vector, unit: Vector, origin: Vector | None) -> Vector:
    if (nanoseconds := NANOSECONDS.get(quoted_text(unit, '"d"'))) is None:
        raise error_at(unit.node, f"There is no such unit. Use one of {', '.join(NANOSECONDS)}.")
    counts = x.numbers() if x.is_exact and x.per_second == 1 else x.floats()
    fractional = counts.dtype == np.float64
    start, start_per_second = 0, 1
    if origin is not None:
        instant = _instant(origin, None)
        start, start_per_second = int(instant.values[0]), instant.per_second
    per_second = max(
        _SECOND // nanoseconds, start_per_second, PER_SECOND["us" if fractional else "s"]
    )
    step, start = nanoseconds * per_second // _SECOND, start * per_second // start_per_second
    if abs(start) >= INT64_LIMIT:
        message = "Nanoseconds reach only from 1678 to 2261. Choose an origin within those years."
        raise error_at(call, message)
    in_range = np.abs(x.floats() * step + float(start)) < INT64_LIMIT * (1 - 1e-9)
    in_range &= np.abs(x.floats()) < INT64_LIMIT
    _require(call, x, in_range, f"a possible time in the unit {unit.literal!r}")
    counts = np.where(in_range, counts, 0)
    whole = np.floor(counts) if fractional else counts
    # The product may wrap, but the sum is known to fit, so it comes out right.
    ticks = whole.astype(np.int64) * step + start
    if fractional:
        ticks += np.rint((counts - whole) * step).astype(np.int64)
    return Vector(call, Kind.TIME, ticks, x.valid, per_second)


def _require(call: Call, x: Vector, good: Mask, wanted: str) -> None:
    bad = ~good if x.valid is None else ~good & x.valid
    if bad.any():
        value = x.values[bad][:1].tolist()[0]
        value = value if x.labels is None else x.labels[value].as_py()
        raise DataError(
            f"{name_of(call)} met {value!r}, which is not {wanted}. "
            "Correct the call, or leave such rows out with where=."
        )
