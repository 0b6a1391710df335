"""Learning from a source's first rows what its schema cannot say of a model's columns."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from gramfit.base.buffers import from_strings
from gramfit.base.kinds import Kind, is_text, kind_of
from gramfit.design import Design
from gramfit.design.meanings import Meanings
from gramfit.design.orders import Order
from gramfit.errors import DataError
from gramfit.expressions.label_values import python_values
from gramfit.formula import Column, columns_of, quote
from gramfit.passes.reading.conversion import is_ordered, order_of, refuse_offsets, zone_of
from gramfit.sources import Batch, Piece, Request, Source
from gramfit.sources.pruning import as_stored

MOST_BATCHES = 64  # To search for a column's first values.
_SAMPLE = 256
_DIGIT = re.compile(r"\d")
# A bound, a unit or a flag beside a number. Letters that touch a whole number, as in 4G or 2nd,
# are more often part of a label.
_BOUND = re.compile(r"^[<>≤≥~]=? ?")
_UNIT = re.compile(
    r"(?<=[\d%]) +\S{1,12}$|(?<=\d)(?:[*°‰]\S{0,3}|[kmµc]?[gmls]|[kM]?Wh?|min|h|lb|oz|ft|mph)$"
    r"|(?<=[.,]\d)(\d*)[^\d\s.,]{1,12}$"
)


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
    texts: frozenset[str] = frozenset()  # Terms with no C() around them, which may be measurements.

    @staticmethod
    def of(design: Design, schema: pa.Schema | None = None) -> Unsettled:
        """The `schema` is that of the first source of all. A later one can add only zones."""
        times = design.uses.local_times.difference(dict(design.meanings.zones))
        if schema is None:
            return Unsettled(times)
        types, compared = dict(zip(schema.names, schema.types, strict=True)), design.uses.compared
        ordered = (n for n in compared if is_ordered(types[n]) and is_text(types[n].value_type))
        bare = (f.name for term in design.formula.terms for f in term if isinstance(f, Column))
        texts = frozenset(name for name in bare if is_text(types[name]))
        return Unsettled(times, compared, frozenset(ordered), texts)


def meanings_in(rows: FirstRows, unsettled: Unsettled) -> Meanings:
    """The zones and the orders that the first rows show. Refuses measurements stored as text."""
    times, compared, ordered, texts = unsettled
    zones: dict[str, str] = {}
    orders: dict[str, Order] = dict.fromkeys(compared, ())
    for field, column, origin in rows.first_values(tuple(sorted(times | ordered | texts))):
        if field.name in texts:
            _refuse_measurements(field.name, column, origin)
        elif field.name in ordered:
            orders[field.name] = order_of(column) or ()
        elif kind_of(field.type) is Kind.TIME:
            refuse_offsets(field, origin)
            zones[field.name] = zone_of(field)
    return Meanings.of(zones, orders)


def _refuse_measurements(name: str, column: pa.Array, origin: str) -> None:
    """Text that is mostly numbers or dates would get a coefficient for each value."""
    sample = column.slice(0, _SAMPLE) if not column.null_count else _present(column)
    values = python_values(sample)
    if not _DIGIT.search("".join(map(str, set(values)))):
        return
    cells = [str(cell).strip() for cell in values if cell is not None]
    if all(map(str.isdecimal, cells)) or 2 * sum(map(bool, map(_DIGIT.search, cells))) < len(cells):
        return
    import pyarrow.compute as pc

    from gramfit.sources.text.numbers import NUMBER_SHAPE
    from gramfit.sources.text.times import DATE_SHAPE

    def matching(texts: list[str], pattern: str) -> list[bool]:
        found: list[bool] = pc.match_substring_regex(from_strings(texts), pattern).to_pylist()
        return found

    is_date, is_number = matching(cells, DATE_SHAPE), matching(cells, NUMBER_SHAPE)
    stripped = [_UNIT.sub(r"\1", _BOUND.sub("", cell)) for cell in cells]
    if 2 * sum(is_date) > len(cells):
        what, cell = "dates", cells[is_date.index(True)]
    elif 2 * sum(matching(stripped, NUMBER_SHAPE)) > len(cells):
        what, cell = "numbers", cells[is_number.index(all(is_number))]
    else:
        return
    raise DataError(
        f"Column {name!r} of {origin} is text, such as {cell[:60]!r}, but mostly looks like "
        f"{what}, and would get a coefficient for each value. Convert it to {what}, or write "
        f"C({quote(name)}) if its values are categories."
    )


def _present(column: pa.Array) -> pa.Array:
    is_view = column.type in (pa.string_view(), pa.binary_view())  # Arrow cannot filter these.
    return (column.cast(pa.large_binary()) if is_view else column).drop_null().slice(0, _SAMPLE)
