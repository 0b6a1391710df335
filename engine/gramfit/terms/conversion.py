"""Converting each batch to the meaning that the model gave its columns, or refusing it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import numpy as np
import pyarrow as pa

from gramfit import labels
from gramfit.buffers import from_numpy, from_strings
from gramfit.design import Design, orders
from gramfit.design.meanings import (
    DECIMAL_CONFLICT,
    NO_ZONE,
    UTC,
    is_local,
    order_remedy,
    zone_name,
    zone_remedy,
)
from gramfit.design.orders import Order
from gramfit.errors import DataError
from gramfit.kinds import Kind, is_text, kind_of
from gramfit.sources.piece import OFFSETS_KEY, Batch, Request
from gramfit.sources.pruning import as_stored
from gramfit.sources.text import DECIMAL_KEY
from gramfit.terms.categories import python_values

_Step = Callable[[pa.Array, str], pa.Array]
"""Converts a column of a batch, given the batch's origin."""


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
                zoned={name for name, zone in self._zones.items() if is_local(zone)},
            ),
            others=frozenset({*design.meanings.others, *design.columns}.difference(names)),
            local_times=self._uses.local_times.intersection(names),
        )
        self._decimals = dict(design.meanings.decimals)
        self._reads_metadata = bool(self.request.local_times or self._decimals)
        self._plan: tuple[pa.Schema, dict[int, _Step]] | None = None
        self._agreeing: dict[str, pa.Array] = {}  # The last dictionary checked, by column.

    def converted(self, batch: Batch) -> Batch:
        data, plan = batch.data, self._plan
        schema = data.schema
        if plan is None or not plan[0].equals(schema, self._reads_metadata):
            plan = self._plan = schema, self._steps(schema, batch.origin)
        if not plan[1]:
            return batch
        columns = data.columns
        for place, step in plan[1].items():
            columns[place] = step(columns[place], batch.origin)
        return batch._replace(data=pa.RecordBatch.from_arrays(columns, schema.names))

    def _kind_wanted(self, name: str) -> Kind:
        kind = self._design.columns[name]
        if kind in (Kind.NUMBER, Kind.EMPTY):
            return Kind.LABEL if name in self._design.label_columns else Kind.NUMBER
        return kind

    def _steps(self, schema: pa.Schema, origin: str) -> dict[int, _Step]:
        """What each batch of this schema needs, by the column's place."""
        steps: dict[int, _Step] = {}
        for place, (name, arrow_type) in enumerate(zip(schema.names, schema.types, strict=True)):
            kind, bound = kind_of(arrow_type), self.request.kinds[name]
            anything = name in self._design.label_columns and kind is not Kind.OTHER
            if kind not in (bound, Kind.EMPTY) and not anything:
                raise DataError(
                    f"Column {name!r} is of type {arrow_type} in {origin}, but the model "
                    f"takes it as a {bound}. Store it alike in all the data."
                )
            if (mark := self._decimals.get(name)) and decimal_of(schema.field(place)) not in (
                mark,
                "",
            ):
                raise DataError(f"With {origin}, column {name!r} {DECIMAL_CONFLICT}")
            if name in self._zones and pa.types.is_timestamp(arrow_type):
                self._check_zone(schema.field(place), origin)
                steps[place] = partial(_in_zone, self._zones[name])
            elif name in self._uses.compared and kind is Kind.LABEL:
                steps[place] = partial(self._in_order, name)
            elif name in self._uses.referenced and is_ordered(arrow_type) and not self._predicting:
                steps[place] = partial(self._checked, name)
        return steps

    def _check_zone(self, field: pa.Field, origin: str) -> None:
        """An instant converts to any zone, but rows from another clock may be meant by theirs."""
        ours, theirs = self._zones[field.name], zone_of(field)
        if is_local(ours) and NO_ZONE in (theirs, *offsets_of(field)):
            raise DataError(
                f"The model reads {field.name!r} in {ours}, and its times in {origin} have no "
                f"zone, so they may be local or UTC. Give them a zone or an offset. Or "
                f"{_lowered(zone_remedy(field.name))}"
            )
        if not is_local(ours) and not (self._predicting and ours == UTC):
            refuse_offsets(field, origin)
        if is_local(theirs) and theirs != ours and not (self._predicting and ours != NO_ZONE):
            raise DataError(
                f"Column {field.name!r} is in {theirs} in {origin}, but the model reads it in "
                f"{ours or 'no zone'}, as in its first rows. {zone_remedy(field.name)}"
            )

    def _checked(self, name: str, column: pa.Array, origin: str) -> pa.Array:
        """The column, if the order that it declares agrees with the model's."""
        known = self._agreeing.get(name)
        if not is_ordered(column.type) or (known is not None and known.equals(column.dictionary)):
            return column
        ours, theirs = self._orders.get(name), order_of(column)
        if ours and theirs:
            merged = orders.union(ours, theirs)
            if not merged or labels.identity(merged[0]) != labels.identity(ours[0]):
                self._refuse_order(name, theirs, origin)
        elif theirs and name in self._uses.compared and is_text(column.type.value_type):
            self._refuse_order(name, theirs, origin)
        self._agreeing[name] = column.dictionary
        return column

    def _refuse_order(self, name: str, theirs: Order, origin: str) -> NoReturn:
        raise DataError(
            f"Column {name!r} declares the order {orders.spelt(theirs)} in {origin}, but the "
            f"model has {orders.spelt(self._orders.get(name, ()))}, as in its first rows. "
            f"{order_remedy(name, self._uses)}"
        )

    def _in_order(self, name: str, column: pa.Array, origin: str) -> pa.Array:
        """The column as a dictionary that lists the model's levels in order, if it has any."""
        column, order = self._checked(name, column, origin), self._orders.get(name)
        if not order or not isinstance(order[0], str):
            return column
        column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        ranks, entries = orders.ranks(order), python_values(column.dictionary)
        places = np.array([ranks.get(labels.identity(entry), -1) for entry in entries], np.int32)
        known = from_numpy(places, places >= 0).take(column.indices)
        if known.null_count > column.null_count:
            used = (entries[at] for at in column.indices.unique().drop_null().to_pylist())
            for level in used:
                if level is not None and labels.identity(level) not in ranks:
                    raise DataError(
                        f"Column {name!r} holds {level!r} in {origin}, which has no place in its "
                        f"order, {orders.spelt(order)}. {order_remedy(name, self._uses)}"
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


def decimal_of(field: pa.Field) -> str:
    """What the text of a column of numbers said of its decimal mark, if anything."""
    return str((field.metadata or {}).get(DECIMAL_KEY, b"").decode())


def offsets_of(field: pa.Field) -> list[str]:
    """Those that the text of a column of times spelt, named as zones."""
    spelt = (field.metadata or {}).get(OFFSETS_KEY, b"").decode().split(",")
    return [NO_ZONE if offset == "none" else zone_name(offset) for offset in spelt if offset]


def refuse_offsets(field: pa.Field, origin: str) -> None:
    """An offset is no zone: it does not say when the clocks change."""
    if offsets := [offset for offset in offsets_of(field) if is_local(offset)]:
        raise DataError(
            f"The model reads {field.name!r} on its local clock, but the times in {origin} have "
            f"offsets, such as {offsets[0]}, and name no zone. {zone_remedy(field.name)}"
        )


def _in_zone(zone: str, times: pa.Array, origin: str) -> pa.Array:
    return times.view(pa.timestamp(times.type.unit, zone or None))


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
