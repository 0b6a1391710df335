"""What a model's columns mean beyond their kinds, such as time zones and the order of levels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base import labels
from gramfit.base.kinds import Kind
from gramfit.base.times import has_offset, local_seconds
from gramfit.design import orders
from gramfit.design.orders import Order
from gramfit.design.variables import without_identity
from gramfit.errors import StateError
from gramfit.formula import (
    INEQUALITIES,
    Call,
    Column,
    Constant,
    Expression,
    Items,
    columns_of,
    quote,
    walk,
)

UTC = "UTC"
NO_ZONE = ""

CALENDAR_FIELDS = ("hour", "weekday", "month", "year")
# These read a quoted time in the zone of the operand beside it.
_TAKING_QUOTED_TIMES = (
    *INEQUALITIES, "==", "!=", "in", "not in", "+", "-", "minimum", "maximum", "fill_null",
)  # fmt: skip
_UTC_NAMES = re.compile(r"(etc/)?(utc|uct|gmt|z|zulu|universal)|[-+]00:?00", re.IGNORECASE)


class DecimalMark(StrEnum):
    """What the text of a column of numbers showed of its decimal mark."""

    COMMA = ","
    GUESSED_POINT = "?"  # As in 1.500, whose point might instead separate thousands.


class Uses(NamedTuple):
    """The columns whose zone or order a model depends on."""

    local_times: frozenset[str]  # Read on their own clock, as by hour(t).
    compared: frozenset[str]  # Labels in an inequality.
    categories: frozenset[str]  # Labels whose order is that of the model's columns.
    without_ref: frozenset[str]  # Those of them whose first level is the reference, by default.

    @property
    def ordered(self) -> frozenset[str]:
        return self.compared | self.categories

    @staticmethod
    def of(
        expressions: Iterable[Expression],
        categories: Iterable[tuple[Expression, bool]],
        kinds: Mapping[str, Kind],
    ) -> Uses:
        """`categories` pairs each category's expression with whether `ref=` is given."""
        calls = [node for node in walk(expressions) if isinstance(node, Call)]
        local = (name for call in calls for name in _read_locally(call))
        compared = (
            ordering_column(side)
            for call in calls
            if call.function in INEQUALITIES
            for side in call.arguments
        )
        named = [
            (name, has_ref)
            for expression, has_ref in categories
            if (name := ordering_column(expression)) and kinds[name] in (Kind.LABEL, Kind.EMPTY)
        ]
        return Uses(
            frozenset(name for name in local if kinds[name] is Kind.TIME),
            frozenset(name for name in compared if name and kinds[name] is Kind.LABEL),
            frozenset(name for name, _ in named),
            frozenset(name for name, has_ref in named if not has_ref),
        )


def ordering_column(expression: Expression) -> str | None:
    """The column whose levels the expression gives, and so whose order it keeps."""
    match without_identity(expression):
        case Column(name):
            return name
        case Call("fill_null", (first, *_)):
            return ordering_column(first)
    return None


def is_calendar_field(expression: Expression) -> bool:
    """Such as hour(t): a number, which is a category when it stands as a term."""
    match without_identity(expression):
        case Call("fill_null", (first, *_)):
            return is_calendar_field(first)
        case Call(function):
            return function.rpartition(".")[2] in CALENDAR_FIELDS
    return False


def _read_locally(call: Call) -> tuple[str, ...]:
    function = call.function.rpartition(".")[2]
    operands = [*call.arguments, *(value for _, value in call.keywords)]
    if function in CALENDAR_FIELDS:
        return columns_of(*operands) if len(operands) == 1 else ()
    if function == "trunc":
        return columns_of(*operands) if len(operands) == 2 else ()
    if function in _TAKING_QUOTED_TIMES and not all(map(has_offset, _quoted(operands))):
        return columns_of(*operands)
    return ()


def _quoted(operands: Iterable[Expression]) -> Iterator[str]:
    for operand in operands:
        match operand:
            case Constant(str(text)):
                yield text
            case Items(inner) | Call("date" | "-", inner) if not columns_of(operand):
                yield from _quoted(inner)


def zone_name(zone: str | None) -> str:
    """One spelling for an Arrow type's zone."""
    return UTC if zone and _UTC_NAMES.fullmatch(zone) else zone or NO_ZONE


def is_local_zone(zone: str) -> bool:
    return zone not in (UTC, NO_ZONE)


@lru_cache(maxsize=64)
def same_clock(a: str, b: str) -> bool:
    """Whether two zones are one, as US/Eastern and America/New_York are."""
    if a == b or not (is_local_zone(a) and is_local_zone(b)):
        return a == b
    hours = np.arange("1880", "2037", dtype="M8[h]").astype("M8[s]").view(np.int64)
    try:
        return np.array_equal(local_seconds(hours, a), local_seconds(hours, b))
    except pa.ArrowInvalid:  # An unknown zone.
        return False


def zone_remedy(name: str) -> str:
    return (
        f'Name the zone in the model, as in hour({quote(name)}, tz="Europe/Paris"), and give any '
        'quoted time an offset, as in "2024-01-31 00:00+01:00". Stored times '
        "with no zone then count as UTC, so first give local ones their zone."
    )


def order_remedy(name: str, uses: Uses) -> str:
    if name in uses.compared:
        return (
            "Declare one order in all the data, or list the levels that are meant, as in "
            f'{quote(name)} in ["a", "b"].'
        )
    return f"Declare one order in all the data, or choose the reference: C({quote(name)}, ref=...)."


@dataclass(frozen=True, slots=True)
class Meanings:
    """A column that is absent from `zones` or `orders` is not bound yet, and suits any data."""

    zones: tuple[tuple[str, str], ...] = ()
    orders: tuple[tuple[str, Order], ...] = ()  # An empty order is sorted order, for good.
    case_variants: tuple[str, ...] = ()  # Other columns, whose names differ only by case.
    decimals: tuple[tuple[str, DecimalMark], ...] = ()
    texts: tuple[str, ...] = ()  # Stored as plain text, which does not declare them categories.

    @staticmethod
    def of(
        zones: Mapping[str, str],
        ordered: Mapping[str, Order],
        case_variants: Iterable[str] = (),
        decimals: Iterable[tuple[str, DecimalMark]] = (),
        texts: Iterable[str] = (),
    ) -> Meanings:
        """With everything sorted by name, so that equal meanings compare equal."""
        return Meanings(
            tuple(sorted(zones.items())),
            tuple(sorted(ordered.items(), key=lambda pair: pair[0])),
            tuple(sorted({*case_variants})),
            tuple(sorted(decimals)),
            tuple(sorted({*texts})),
        )

    def joined(self, other: Meanings, uses: Uses) -> Meanings:
        """The meanings of two sets of rows together."""
        zones, ordered = dict(self.zones), dict(self.orders)
        for name, theirs in other.zones:
            zones[name] = _joined_zone(name, zones.get(name, theirs), theirs)
        for name, order in other.orders:
            ordered[name] = _joined_order(name, ordered.get(name, order), order, uses)
        decimals = dict(self.decimals)
        for name, mark in other.decimals:
            if decimals.setdefault(name, mark) != mark:
                raise StateError(
                    f"Column {name!r} has decimal commas in some rows, and in others cells such as "
                    "1.500, whose point may separate thousands. Read each file with the csv "
                    "option thousands='.' or decimal='.', as fits it."
                )
        variants = self.case_variants + other.case_variants
        return Meanings.of(zones, ordered, variants, decimals.items(), self.texts + other.texts)

    def to_plain(self) -> dict[str, Any]:
        return {
            "zones": dict(self.zones),
            "orders": {name: [*map(labels.to_plain, order)] for name, order in self.orders},
            "others": self.case_variants,
            "decimals": dict(self.decimals),
            "texts": self.texts,
        }

    @staticmethod
    def from_plain(saved: Mapping[str, Any]) -> Meanings:
        return Meanings.of(
            {name: zone_name(zone) for name, zone in saved["zones"].items()},
            {name: (*map(labels.from_plain, order),) for name, order in saved["orders"].items()},
            map(str, saved["others"]),
            ((name, DecimalMark(mark)) for name, mark in saved["decimals"].items()),
            map(str, saved["texts"]),
        )


def _joined_zone(name: str, ours: str, theirs: str) -> str:
    if (is_local_zone(ours) or is_local_zone(theirs)) and not same_clock(ours, theirs):
        first, second = (zone or "no zone" for zone in (ours, theirs))
        raise StateError(
            f"The states read {name!r} on different clocks: one in {first}, the other in "
            f"{second}. {zone_remedy(name)}"
        )
    return ours or theirs


def _joined_order(name: str, ours: Order, theirs: Order, uses: Uses) -> Order:
    if ours == theirs:
        return ours
    if name in uses.compared:  # Rows have been filtered or coded by the order, so all of it counts.
        merged = orders.containing(ours, theirs) if ours and theirs else None
    else:
        merged = orders.union(ours, theirs) if ours and theirs else ()
    if merged is None and name in uses.compared | uses.without_ref:
        raise StateError(
            f"Column {name!r} has {orders.describe(ours)} in some rows, and "
            f"{orders.describe(theirs)} in others. {order_remedy(name, uses)}"
        )
    return merged or ()
