"""Learning from a source's first rows what its schema cannot say of a model's columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from gramfit.base.kinds import Kind, is_text, kind_of
from gramfit.design import Design
from gramfit.design.meanings import Meanings
from gramfit.design.orders import Order
from gramfit.formula import columns_of
from gramfit.passes.reading.conversion import is_ordered, order_of, refuse_offsets, zone_of
from gramfit.sources import Batch, Piece, Request, Source
from gramfit.sources.pruning import as_stored

MOST_BATCHES = 64  # To search for a column's first values.


class FirstRows:
    """If the source is one-shot, this stands in for it once read, and gives those rows again."""

    rereadable = False

    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._request = source, request
        self._held: list[list[Batch]] = []
        self._rest: Iterator[Piece] | None = None

    @property
    def source(self) -> Source:
        """What to read from now on."""
        return self._source if self._rest is None else self

    def batches(self, columns: tuple[str, ...] | None = None) -> Iterator[Batch]:
        """Batches that hold at least these columns, or all that were requested."""
        if self._source.rereadable:
            request = self._request
            if columns is not None:
                if request.where is not None:  # These columns' zones and orders are not known yet.
                    where = as_stored(request.where, ordered=columns, zoned=columns)
                    request = replace(request, where=where)
                    columns += columns_of(*filter(None, [where]))
                request = request.without({*request.columns}.difference(columns))
            yield from (b for piece in self._source.pieces(request) for b in piece.batches())
            return
        self._rest = self._rest or self._source.pieces(self._request)
        yield from chain.from_iterable(self._held)
        for piece in self._rest:
            self._held.append(list(piece.batches()))
            yield from self._held[-1]

    def first_values(self, columns: tuple[str, ...]) -> Iterator[tuple[pa.Field, pa.Array, str]]:
        """Each column in the first batch where it has a value, and that batch's origin."""
        unseen = list(columns)
        for batch in islice(self.batches(columns), MOST_BATCHES) if columns else ():
            for name in unseen.copy():
                if (column := batch.data.column(name)).null_count < len(column):
                    unseen.remove(name)
                    yield batch.data.field(name), column, batch.origin
            if not unseen:
                return

    def schema(self, request: Request) -> pa.Schema:
        return self._source.schema(request)

    def row_count(self) -> int | None:
        return self._source.row_count()

    def pieces(self, request: Request) -> Iterator[Piece]:
        assert self._rest is not None
        return chain(map(Piece.holding, self._held), self._rest)


class Unsettled(NamedTuple):
    """The columns of which something must be known before a row is summed."""

    times: frozenset[str]  # Read on a local clock, whose zone the model lacks.
    compared: frozenset[str] = frozenset()  # Labels in an inequality.
    ordered: frozenset[str] = frozenset()  # Those of them whose type may declare an order.

    @staticmethod
    def of(design: Design, schema: pa.Schema | None = None) -> Unsettled:
        """The `schema` is that of the first source of all. A later one can add only zones."""
        times = design.uses.local_times.difference(dict(design.meanings.zones))
        if schema is None:
            return Unsettled(times)
        types, compared = dict(zip(schema.names, schema.types, strict=True)), design.uses.compared
        ordered = (n for n in compared if is_ordered(types[n]) and is_text(types[n].value_type))
        return Unsettled(times, compared, frozenset(ordered))


def meanings_in(rows: FirstRows, unsettled: Unsettled) -> Meanings:
    """The zones and the orders that the first rows show."""
    times, compared, ordered = unsettled
    zones: dict[str, str] = {}
    orders: dict[str, Order] = dict.fromkeys(compared, ())
    for field, column, origin in rows.first_values(tuple(sorted(times | ordered))):
        if field.name in ordered:
            orders[field.name] = order_of(column) or ()
        elif kind_of(field.type) is Kind.TIME:
            refuse_offsets(field, origin)
            zones[field.name] = zone_of(field)
    return Meanings.of(zones, orders)
