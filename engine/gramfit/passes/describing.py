"""A pass that describes each column as a model would read it: kind, gaps, and range or levels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base import labels
from gramfit.base.kinds import Kind, is_text, kind_of, type_name
from gramfit.design import orders
from gramfit.errors import DataError, GramfitError
from gramfit.expressions.floats import stored_numbers, ticks_of, to_float64
from gramfit.expressions.label_values import python_values
from gramfit.parallel import Reading
from gramfit.passes.reading.categories import as_labels
from gramfit.passes.reading.conversion import order_of, zone_of
from gramfit.sources import Batch, FileSource, Request
from gramfit.sources.piece import is_absent
from gramfit.sources.streams import members_of
from gramfit.sums.levels import Levels
from gramfit.sums.measurements import refuse_measurements

MOST_LEVELS = 10_000


@dataclass(frozen=True, slots=True)
class ColumnSummary:
    """One column of a source, as a model would read it."""

    name: str
    kind: str  # "number", "time", "duration", "boolean", "label", "empty" or "other".
    missing: int = 0  # The rows with a null or NaN, or from a file that lacks the column.
    lowest: Any = None  # A number, or a `datetime64` in UTC, or a `timedelta64`.
    highest: Any = None
    zone: str | None = None
    levels: tuple[labels.Value, ...] | None = ()  # In order. None if there are over MOST_LEVELS.
    absent_from: tuple[str, ...] = ()  # The files that lack it.
    problem: str | None = None  # Why a model would refuse it.


@dataclass(slots=True)
class _Seen:
    """What some rows showed of one column."""

    missing: int = 0
    extremes: tuple[Any, ...] = ()  # The lowest and the highest, if there is a value.
    counts: Counter[labels.Value] = field(default_factory=Counter)
    has_many_levels: bool = False  # Then `counts` holds only some.
    order: orders.Order | None = None
    absent_from: dict[str, None] = field(default_factory=dict)

    @staticmethod
    def of(column: pa.Array) -> _Seen:
        kind = kind_of(column.type)
        if kind is Kind.LABEL:
            return _Seen._of_labels(column)
        if kind in (Kind.EMPTY, Kind.OTHER):
            return _Seen(column.null_count)
        values = _present_values(column.drop_null(), kind)
        extremes = (values.min(), values.max()) if len(values) else ()
        return _Seen(len(column) - len(values), extremes)

    @staticmethod
    def _of_labels(column: pa.Array) -> _Seen:
        coded, has_label = as_labels(column, missing_is_level=False)
        codes = stored_numbers(coded.indices).astype(np.intp)
        rows = np.bincount(codes if has_label is None else codes[has_label])
        used = np.flatnonzero(rows)
        seen = _Seen(len(column) - int(rows.sum()), has_many_levels=len(used) > MOST_LEVELS)
        levels = python_values(coded.dictionary.take(used := used[:MOST_LEVELS]))
        for level, count in zip(levels, rows[used].tolist(), strict=True):
            seen.counts[level] += count
        seen.order = order_of(column)
        return seen

    def add(self, other: _Seen) -> None:
        self.missing += other.missing
        if both := self.extremes + other.extremes:
            self.extremes = min(both), max(both)
        if not self.has_many_levels:
            self.counts.update(other.counts)
        self.has_many_levels |= other.has_many_levels or len(self.counts) > MOST_LEVELS
        if self.order and other.order:
            self.order = orders.union(self.order, other.order) or self.order
        self.order = self.order or other.order
        self.absent_from |= other.absent_from

    def levels(self) -> tuple[labels.Value, ...] | None:
        if self.has_many_levels:
            return None
        found = Levels([*self.counts]).values()
        ranks = orders.ranks(self.order or ())
        ascending = (found[place] for place in labels.order(found))
        return tuple(sorted(ascending, key=lambda v: ranks.get(labels.identity(v), len(ranks))))


def _present_values(column: pa.Array, kind: Kind) -> NDArray[Any]:
    if kind in (Kind.TIME, Kind.DURATION):
        ticks, per_second = ticks_of(column)
        micros = ticks * (10**6 // per_second) if per_second <= 10**6 else ticks // 1000
        return micros.view("M8[us]" if kind is Kind.TIME else "m8[us]")
    values = to_float64(column) if pa.types.is_decimal(column.type) else stored_numbers(column)
    return values[~np.isnan(values)] if values.dtype.kind == "f" else values


_Value = tuple[int, dict[str, _Seen]]  # The rows, and what they showed of each column.


@dataclass(frozen=True, slots=True)
class _DescribingPass:
    request: Request

    def empty(self) -> _Value:
        return 0, {name: _Seen() for name in self.request.columns}

    def reduce(self, batches: Iterable[Batch], position: int) -> _Value:
        rows, seen = self.empty()
        for data, origin in ((batch.data, batch.origin) for batch in batches):
            rows += len(data)
            for stored, column in zip(data.schema, data.columns, strict=True):
                expected = self.request.kinds[stored.name]
                kinds = {kind_of(stored.type), expected}
                if kinds - {expected, Kind.EMPTY} and kinds != {Kind.BOOLEAN, Kind.NUMBER}:
                    raise DataError(
                        f"Column {stored.name!r} is of type {type_name(stored.type)} in "
                        f"{origin}, but a {expected} before that. Store it alike in all the data, "
                        "or use C().",
                        column=stored.name,
                    )
                seen[stored.name].add(_Seen.of(column))
                if is_absent(stored):
                    seen[stored.name].absent_from[origin] = None
        return rows, seen

    def merge(self, total: _Value, part: _Value) -> _Value:
        for name, seen in total[1].items():
            seen.add(part[1][name])
        return total[0] + part[0], total[1]

    def warm(self) -> None:
        """It needs no kernels."""


def describe_columns(reading: Reading) -> tuple[int, list[ColumnSummary]]:
    """The number of rows, and each column. One that cannot be read stops no other."""
    names = [*reading.source.schema(Request(())).names]
    for member in members_of(reading.source):
        schemas: Iterable[pa.Schema] = [member.schema(Request(()))]
        if isinstance(member, FileSource):
            schemas = (member.stored_schema(file, Request(())) for file in member.files)
        for stored in schemas:
            names += [n for n in Request(tuple(names)).renamed(stored.names) if n not in names]
    names = [*dict.fromkeys(names)]
    schema = reading.source.schema(Request(tuple(names)))
    fields = {stored.name: stored for stored in schema}
    problems: dict[str, str] = {}
    while True:
        kinds = {name: kind_of(fields[name].type) for name in names if name not in problems}
        try:
            rows, seen = reading.reduce(_DescribingPass(Request(tuple(kinds), kinds)))
            break
        except GramfitError as error:
            if error.column is None or error.column not in kinds or not reading.rereadable:
                raise
            problems[error.column] = str(error)
    return rows, [_summary(fields[name], seen.get(name), problems.get(name)) for name in names]


def _summary(stored: pa.Field, seen: _Seen | None, problem: str | None) -> ColumnSummary:
    name, kind = stored.name, kind_of(stored.type)
    if seen is None:
        return ColumnSummary(name, kind.value, problem=problem)
    try:
        if is_text(stored.type):
            refuse_measurements(name, seen.counts.items())
    except DataError as error:
        problem = str(error)
    lowest, highest = [v if v.dtype.kind in "Mm" else v.item() for v in seen.extremes] or [None] * 2
    zone, files = zone_of(stored) or None, tuple(seen.absent_from)
    return ColumnSummary(
        name, kind.value, seen.missing, lowest, highest, zone, seen.levels(), files, problem
    )
