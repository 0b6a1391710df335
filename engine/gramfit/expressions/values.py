"""The value of an expression over one batch, and its conversion from and to Arrow."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base.buffers import apply, converted, from_numpy, from_strings, validity
from gramfit.base.kinds import Kind, is_text, kind_of
from gramfit.expressions.floats import (
    PER_SECOND,
    decimal_numbers,
    magnitude,
    stored_numbers,
    ticks_of,
    to_seconds,
)
from gramfit.formula import Expression, error_at, name_of

Mask = NDArray[np.bool_]
Sizes = NDArray[np.float64] | float  # One for each row, or one for all.
INT64_LIMIT = 2**63

_UNITS = {ticks: unit for unit, ticks in PER_SECOND.items()}
_DESCRIPTIONS = {
    Kind.NUMBER: "a number",
    Kind.TIME: "a time",
    Kind.DURATION: "a duration",
    Kind.BOOLEAN: "true or false",
    Kind.LABEL: "text",
    Kind.EMPTY: "empty",
}


class ErrorBound(NamedTuple):
    """Each value is within relative·|value| + absolute of what exact arithmetic would give."""

    relative: Sizes = 0.0
    absolute: Sizes = 0.0


EXACT = ErrorBound()


class Vector(NamedTuple):
    """One value a row, or a single value that NumPy broadcasts.

    Whole numbers and the ticks of times are int64, or Python integers where int64 is too small.
    Text is held as positions in `labels`. Only `valid` says what is missing: a NaN is a value.
    """

    node: Expression  # What an error about this value marks.
    kind: Kind
    values: NDArray[Any]
    valid: Mask | None = None
    per_second: int = 1
    zone: str | None = None
    labels: pa.Array | None = None
    literal: bool | int | float | str | None = None
    category: bool = False
    ordered: bool = False  # Whether `labels` lists the levels in their declared order.
    error: ErrorBound = EXACT  # Kept only by an evaluation that asks for it.

    @property
    def is_exact(self) -> bool:
        return self.values.dtype.kind != "f"

    def describe(self) -> str:
        return f"{name_of(self.node)} is {_DESCRIPTIONS[self.kind]}"

    def numbers(self) -> NDArray[Any]:
        """The values as they are held, but for booleans as 0 and 1."""
        if self.kind is Kind.LABEL:
            raise error_at(
                self.node,
                f"A number is needed here, but {self.describe()}. "
                'Compare text, as in x == "a", or use it as a term of its own.',
            )
        return self.values.astype(np.int64) if self.kind is Kind.BOOLEAN else self.values

    def floats(self) -> NDArray[np.float64]:
        return to_seconds(self.numbers(), self.per_second)

    def text(self, rows: int) -> pa.Array:
        assert self.labels is not None
        return self.labels.take(_arrow(self.values, self.valid, rows))


def all_valid(*vectors: Vector) -> Mask | None:
    masks = [vector.valid for vector in vectors if vector.valid is not None]
    return reduce(np.logical_and, masks) if masks else None


def narrowed(integers: NDArray[Any]) -> NDArray[Any]:
    """Python integers as int64, if they all fit."""
    fits = integers.dtype == object and magnitude(integers) < INT64_LIMIT
    return integers.astype(np.int64) if fits else integers


def from_literal(node: Expression, value: bool | int | float | str) -> Vector:
    if isinstance(value, str):
        codes = np.zeros(1, np.int64)
        return Vector(node, Kind.LABEL, codes, labels=from_strings([value]), literal=value)
    if isinstance(value, bool):
        return Vector(node, Kind.BOOLEAN, np.array([value]), literal=value)
    exact = np.int64 if abs(value) < INT64_LIMIT else object
    values = np.array([value], exact if isinstance(value, int) else np.float64)
    return Vector(node, Kind.NUMBER, values, literal=value)


def from_arrow(node: Expression, array: pa.Array) -> Vector:
    kind, valid = kind_of(array.type), validity(array)
    if kind is Kind.LABEL and pa.types.is_dictionary(array.type):
        return _from_dictionary(node, array)
    if kind is Kind.OTHER:
        raise error_at(
            node,
            f"Column {name_of(node)!r} has type {array.type}, which no expression can use. "
            "Convert it to numbers or text.",
        )
    if kind is Kind.EMPTY:
        return Vector(node, kind, np.zeros(len(array), np.int64), np.zeros(len(array), np.bool_))
    if kind is Kind.LABEL:
        wide = pa.large_binary() if "binary" in str(array.type) else pa.large_string()
        return Vector(node, kind, np.arange(len(array)), valid, labels=array.cast(wide))
    if kind in (Kind.TIME, Kind.DURATION):
        ticks, per_second = ticks_of(array)
        zone = getattr(array.type, "tz", None)
        return Vector(node, kind, _cleared(ticks, valid), valid, per_second, zone)
    values = _numbers(array)
    if values.dtype.kind in "iu":
        values = _cleared(values, valid)
        too_large = values.dtype == np.uint64 and magnitude(values) >= INT64_LIMIT
        values = values.astype(object) if too_large else converted(values, np.int64)
    elif values.dtype.kind == "f" and math.isnan(values.max(initial=0.0)):
        valid = ~np.isnan(values) if valid is None else valid & ~np.isnan(values)
    return Vector(node, kind, values, valid)


def to_arrow(vector: Vector, rows: int) -> pa.Array:
    if vector.kind is Kind.EMPTY:
        return pa.nulls(rows)
    if vector.kind is Kind.LABEL:
        return vector.text(rows)
    values, unit = narrowed(vector.values), _UNITS[vector.per_second]
    if values.dtype == np.int64 and vector.kind is Kind.TIME:
        array = _arrow(values, vector.valid, rows).view(pa.timestamp(unit, vector.zone))
    elif values.dtype == np.int64 and vector.kind is Kind.DURATION:
        array = _arrow(values, vector.valid, rows).view(pa.duration(unit))
    else:
        whole = values.dtype.kind in "bi" and vector.per_second == 1
        array = _arrow(values if whole else vector.floats(), vector.valid, rows)
    return array.dictionary_encode() if vector.category else array


def _numbers(array: pa.Array) -> NDArray[Any]:
    return decimal_numbers(array) if pa.types.is_decimal(array.type) else stored_numbers(array)


def _from_dictionary(node: Expression, array: pa.DictionaryArray) -> Vector:
    if not is_text(array.type.value_type):
        return from_arrow(node, array.dictionary_decode())._replace(category=True)
    entries, valid = from_arrow(node, array.dictionary), validity(array)
    codes = _cleared(stored_numbers(array.indices), valid).astype(np.int64)
    if entries.valid is not None:
        valid = entries.valid[codes] if valid is None else valid & entries.valid[codes]
    # Missing rows point at the first label, so there must be one.
    labels = entries.labels if len(array.dictionary) else from_strings([""])
    return Vector(node, Kind.LABEL, codes, valid, labels=labels, ordered=array.type.ordered)


def _cleared(integers: NDArray[Any], valid: Mask | None) -> NDArray[Any]:
    """Zeros under the nulls, where any bits may lie."""
    return integers if valid is None else apply(np.multiply, integers, valid, dtype=integers.dtype)


def _arrow(values: NDArray[Any], valid: Mask | None, rows: int) -> pa.Array:
    if len(values) != rows:
        values = np.repeat(values, rows)
    return from_numpy(values, None if valid is None else np.broadcast_to(valid, rows))
