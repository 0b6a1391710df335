"""What a model's columns mean beyond their kinds: time zones and the order of levels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gramfit.base import labels
from gramfit.base.kinds import Kind
from gramfit.design import orders
from gramfit.design.orders import Order
from gramfit.design.variables import without_identity
from gramfit.errors import StateError
from gramfit.formula import Call, Column, Constant, Expression, Items, columns_of, quote, walk

UTC = "UTC"
NO_ZONE = ""
INEQUALITIES = ("<", "<=", ">", ">=")

_CALENDAR_FIELDS = ("hour", "weekday", "month")
# These read a quoted time in the zone of the operand beside it.
_ZONE_LENDERS = (
    *INEQUALITIES, "==", "!=", "in", "not in", "+", "-", "minimum", "maximum", "fill_null",
)  # fmt: skip
_HAS_OFFSET = re.compile(r"[T ][0-9:.]+[-+Z]")
_UTC_NAMES = re.compile(r"(etc/)?(utc|uct|gmt|z|zulu|universal)|[-+]00:?00", re.IGNORECASE)


class Uses(NamedTuple):
    """The columns whose zone or order a model depends on."""

    local_times: frozenset[str]  # Read on their own clock, as by hour(t).
    compared: frozenset[str]  # Labels in an inequality.
    categories: frozenset[str]  # Labels whose order is that of the model's columns.
    referenced: frozenset[str]  # Those of them whose first level is the reference.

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


def _read_locally(call: Call) -> tuple[str, ...]:
    function = call.function.rpartition(".")[2]
    operands = [*call.arguments, *(value for _, value in call.keywords)]
    if function in _CALENDAR_FIELDS:
        return columns_of(*operands) if len(operands) == 1 else ()
    if function in _ZONE_LENDERS and any(not _HAS_OFFSET.search(t) for t in _quoted(operands)):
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


def is_local(zone: str) -> bool:
    return zone not in (UTC, NO_ZONE)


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
    others: tuple[str, ...] = ()  # Columns seen beside the model's, that differ only by case.
    decimals: tuple[tuple[str, str], ...] = ()  # "," where text showed it, "?" for a guessed point.

    @staticmethod
    def of(
        zones: Mapping[str, str], ordered: Mapping[str, Order], others: Iterable[str] = ()
    ) -> Meanings:
        pairs = tuple(sorted(ordered.items(), key=lambda pair: pair[0]))
        return Meanings(tuple(sorted(zones.items())), pairs, tuple(sorted({*others})))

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
        joined = Meanings.of(zones, ordered, self.others + other.others)
        return replace(joined, decimals=tuple(sorted(decimals.items())))

    def to_plain(self) -> dict[str, Any]:
        ordered = {name: [*map(labels.to_plain, order)] for name, order in self.orders}
        zones, decimals = dict(self.zones), dict(self.decimals)
        return {"zones": zones, "orders": ordered, "others": self.others, "decimals": decimals}

    @staticmethod
    def from_plain(saved: Mapping[str, Any]) -> Meanings:
        zones = {name: zone_name(zone) for name, zone in saved["zones"].items()}
        ordered = {name: (*map(labels.from_plain, o),) for name, o in saved["orders"].items()}
        decimals = tuple((name, str(mark)) for name, mark in saved["decimals"].items())
        return replace(Meanings.of(zones, ordered, map(str, saved["others"])), decimals=decimals)


def _joined_zone(name: str, ours: str, theirs: str) -> str:
    if ours != theirs and (is_local(ours) or is_local(theirs)):
        first, second = (zone or "no zone" for zone in (ours, theirs))
        raise StateError(
            f"The states read {name!r} on different clocks: one in {first}, the other in "
            f"{second}. {zone_remedy(name)}"
        )
    return ours or theirs


def _joined_order(name: str, ours: Order, theirs: Order, uses: Uses) -> Order:
    if ours == theirs:
        return ours
    merged = orders.union(ours, theirs) if ours and theirs else ()
    if name in uses.compared:
        agree = merged and len(merged) == max(len(ours), len(theirs))
    else:
        agree = merged is not None or name not in uses.referenced
    if not agree:
        raise StateError(
            f"Column {name!r} has {orders.spelt(ours)} in some rows, and "
            f"{orders.spelt(theirs)} in others. {order_remedy(name, uses)}"
        )
    return merged or ()
