"""Converting each batch to the meaning that the model gave its columns, or refusing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from gramfit.base import labels
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.kinds import Kind, kind_of, type_name
from gramfit.design import Design, orders
from gramfit.design.meanings import (
    NO_ZONE,
    DecimalMark,
    Meanings,
    is_local_zone,
    order_remedy,
    same_clock,
    zone_name,
    zone_remedy,
)
from gramfit.design.orders import Order
from gramfit.errors import DataError, StateError
from gramfit.expressions.label_values import python_values
from gramfit.expressions.values import from_arrow
from gramfit.formula import Column, quote
from gramfit.sources.piece import DECIMAL_KEY, OFFSETS_KEY, Batch, Request
from gramfit.sources.pruning import as_stored

_Step = Callable[[pa.Array, str], pa.Array]
"""Converts a column of a batch, given the batch's origin."""


class _Plan(NamedTuple):
    """What the batches of one schema need."""

    schema: pa.Schema
    steps: dict[int, _Step]  # By the column's place.
    ordered: list[str]  # The columns whose dictionaries may declare an order that matters.
    decimals: Meanings | None


class Converter:
    """Asks a source for a design's columns, and converts what comes. Threads may share one."""

    def __init__(self, design: Design, names: tuple[str, ...], *, predicting: bool) -> None:
        self._design, self._uses, self._predicting = design, design.uses, predicting
        self._zones, self._orders = dict(design.meanings.zones), dict(design.meanings.orders)
        self.request = Request(
            names,
            {name: self._kind_wanted(name) for name in names},
            as_stored(
                design.where,
                ordered={name for name, order in self._orders.items() if order},
                zoned={name for name, zone in self._zones.items() if is_local_zone(zone)},
            ),
            others=frozenset({*design.meanings.case_variants, *design.columns}.difference(names)),
            local_times=self._uses.local_times.intersection(names),
        )
        self._plan: _Plan | None = None
        self._declared: dict[str, tuple[pa.Array, Order | None]] = {}  # The last, by column.

    def converted(self, batch: Batch) -> tuple[Batch, Meanings | None]:
        """The batch, and anything that it shows of its columns and the model has yet to learn."""
        schema, plan = batch.held.schema, self._plan
        if plan is None or not plan.schema.equals(schema, True):
            plan = self._plan = self._plan_for(schema, batch.origin)
        shown = plan.decimals
        if plan.ordered:
            data = batch.data
            found = {
                name: order for name in plan.ordered if (order := self._order(name, data[name]))
            }
            shown = replace(shown or Meanings(), orders=tuple(found.items()))
            self._check(shown, batch.origin)
        if plan.steps:
            columns = batch.data.columns
            for place, step in plan.steps.items():
                columns[place] = step(columns[place], batch.origin)
            batch = batch.with_data(pa.RecordBatch.from_arrays(columns, schema.names))
        return batch, shown

    def _kind_wanted(self, name: str) -> Kind:
        kind = self._design.columns[name]
        if kind in (Kind.NUMBER, Kind.EMPTY):
            return Kind.LABEL if name in self._design.label_columns else Kind.NUMBER
        return kind

    def _plan_for(self, schema: pa.Schema, origin: str) -> _Plan:
        steps: dict[int, _Step] = {}
        for place, (name, arrow_type) in enumerate(zip(schema.names, schema.types, strict=True)):
            kind, bound = kind_of(arrow_type), self.request.kinds[name]
            only_labels = name in self._design.label_columns and kind is not Kind.OTHER
            if {kind, bound} == {Kind.BOOLEAN, Kind.NUMBER} and not only_labels:
                steps[place] = partial(_as_kind, bound, name)
            elif kind not in (bound, Kind.EMPTY) and not only_labels:
                raise DataError(
                    f"Column {name!r} is of type {type_name(arrow_type)} in {origin}, but the "
                    f"model takes it as a {bound}. Store it alike in all the data."
                )
            if name in self._zones and pa.types.is_timestamp(arrow_type):
                self._check_zone(schema.field(place), origin)
                steps[place] = partial(_in_zone, self._zones[name])
            elif name in self._uses.compared and kind is Kind.LABEL:
                steps[place] = partial(self._in_order, name)
        wanted = self._uses.compared if self._predicting else self._uses.ordered
        ordered = [
            name
            for name in sorted(wanted.intersection(schema.names))
            if is_ordered(schema.field(name).type)
        ]
        marks = [(field.name, mark) for field in schema if (mark := _decimal_of(field))]
        decimals = Meanings.of({}, {}, decimals=marks) if marks else None
        if decimals:
            self._check(decimals, origin)
        return _Plan(schema, steps, ordered, decimals)

    def _check(self, shown: Meanings, origin: str) -> None:
        try:
            self._design.with_meanings(shown)
        except StateError as conflict:
            raise DataError(f"In {origin}: {conflict}") from None

    def _order(self, name: str, column: pa.DictionaryArray) -> Order | None:
        last = self._declared.get(name)
        if last is None or not last[0].equals(column.dictionary):
            last = self._declared[name] = column.dictionary, order_of(column)
        if last[1] and name in self._uses.compared and not isinstance(last[1][0], str):
            raise DataError(
                f"Column {name!r} declares the order {orders.describe(last[1])}, which is not "
                f"that of its values. Compare {quote(name)} + 0 for the values, or list the "
                f"levels that are meant, as in {quote(name)} in [1, 2]."
            )
        return last[1]

    def _check_zone(self, field: pa.Field, origin: str) -> None:
        """An instant converts to any zone, but rows from another clock may be meant by theirs."""
        ours, theirs = self._zones[field.name], zone_of(field)
        if is_local_zone(ours) and NO_ZONE in (theirs, *offsets_of(field)):
            raise DataError(
                f"The model reads {field.name!r} in {ours}, and its times in {origin} have no "
                f"zone, so they may be local or UTC. Give them a zone or an offset."
            )
        if self._predicting and ours != NO_ZONE:
            return  # The fit has settled the clock.
        if not is_local_zone(ours):
            refuse_offsets(field, origin)
        if is_local_zone(theirs) and not same_clock(ours, theirs):
            raise DataError(
                f"Column {field.name!r} is in {theirs} in {origin}, but the model reads it in "
                f"{ours or 'no zone'}, as in its first rows. {zone_remedy(field.name)}"
            )

    def _in_order(self, name: str, column: pa.Array, origin: str) -> pa.Array:
        """The column as a dictionary that lists the model's levels in order, if it has any."""
        order = self._orders.get(name)
        if not order or not isinstance(order[0], str):
            return column
        column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        entries = python_values(column.dictionary)
        places = orders.ranks_of(order, entries)
        known = from_numpy(places, places >= 0).take(column.indices)
        if known.null_count > column.null_count:
            for at in column.indices.unique().drop_null().to_pylist():
                if entries[at] is not None and places[at] < 0:
                    raise DataError(
                        f"Column {name!r} holds {entries[at]!r} in {origin}, which has no place in "
                        f"its order, {orders.describe(order)}. {order_remedy(name, self._uses)}"
                    )
        listed = from_strings([*map(labels.name, order)])
        return pa.DictionaryArray.from_arrays(known, listed, ordered=True, safe=False)


def is_ordered(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(arrow_type) and arrow_type.ordered)


def order_of(column: pa.Array) -> Order | None:
    """The order of levels that the column's type declares, if any."""
    return orders.declared_by(python_values(column.dictionary)) if is_ordered(column.type) else None


def zone_of(field: pa.Field) -> str:
    return zone_name(getattr(field.type, "tz", None))


def _decimal_of(field: pa.Field) -> DecimalMark | None:
    """What the text of a column of numbers said of its decimal mark, if anything."""
    mark = (field.metadata or {}).get(DECIMAL_KEY)
    return DecimalMark(mark.decode()) if mark else None


def offsets_of(field: pa.Field) -> list[str]:
    """The UTC offsets that a column of times had as text, named as zones."""
    offsets = (field.metadata or {}).get(OFFSETS_KEY, b"").decode().split(",")
    return [NO_ZONE if offset == "none" else zone_name(offset) for offset in offsets if offset]


def refuse_offsets(field: pa.Field, origin: str) -> None:
    """An offset is no zone: it does not say when the clocks change."""
    if offsets := [offset for offset in offsets_of(field) if is_local_zone(offset)]:
        raise DataError(
            f"The model reads {field.name!r} on its local clock, but the times in {origin} have "
            f"offsets, such as {offsets[0]}, and name no zone. {zone_remedy(field.name)}"
        )


def _as_kind(kind: Kind, name: str, column: pa.Array, origin: str) -> pa.Array:
    """Booleans as the numbers 0 and 1, or the reverse."""
    if kind is Kind.NUMBER:
        return column.cast(pa.int64())
    numbers = from_arrow(Column(name), column)
    present = numbers.values if numbers.valid is None else numbers.values[numbers.valid]
    if len(others := present[(present != 0) & (present != 1)]):
        raise DataError(
            f"Column {name!r} holds {others[0]} in {origin}, but the model takes it as a boolean, "
            "as in its first rows. Store it alike in all the data."
        )
    return from_numpy(numbers.values == 1, numbers.valid)


def _in_zone(zone: str, times: pa.Array, origin: str) -> pa.Array:
    return times.view(pa.timestamp(times.type.unit, zone or None))
