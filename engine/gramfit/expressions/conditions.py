"""Comparisons, SQL's three-valued logic, and the functions that test for missing values."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base.buffers import from_strings, view_values
from gramfit.base.kinds import Kind
from gramfit.design import orders
from gramfit.errors import FormulaError
from gramfit.expressions.arithmetic import combine, common_ticks
from gramfit.expressions.dates import as_kind_of
from gramfit.expressions.floats import EXACT_INTEGERS, magnitude
from gramfit.expressions.label_values import is_composed, python_values
from gramfit.expressions.values import INT64_LIMIT, Mask, Vector, all_valid
from gramfit.formula import INEQUALITIES, Call, error_at

COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}

# 2024, 20240131 and an unquoted 2024-01-31 are all far likelier meant as dates than as seconds.
_LIKELY_A_DATE = 10**8


def compare(call: Call, operator: str, left: Vector, right: Vector) -> Vector:
    function, valid = COMPARISONS[operator], all_valid(left, right)
    if Kind.EMPTY in (left.kind, right.kind):
        assert valid is not None
        return Vector(call, Kind.BOOLEAN, valid, valid)
    left, right = as_kind_of(left, right), as_kind_of(right, left)
    kinds = {left.kind, right.kind}
    if kinds == {Kind.LABEL}:
        left, right = _normalised(left), _normalised(right)
        ranks = _ranks(call, left, right) if operator in INEQUALITIES else None
        values = _compare_text(function, left, right) if ranks is None else function(*ranks)
    elif Kind.LABEL in kinds or (Kind.TIME in kinds and kinds & {Kind.DURATION, Kind.BOOLEAN}):
        raise _mismatch(call, left, right)
    elif (ticks := common_ticks(left, right)) is not None:
        values = function(ticks[0], ticks[1])
    else:
        values = _compare_floats(function, left, right)
    for time, number in ((left, right), (right, left)):
        value = number.literal
        if time.kind is Kind.TIME and isinstance(value, int | float) and 0 < value < _LIKELY_A_DATE:
            raise error_at(
                number.node,
                f"{time.describe()}, so this would mean {value} seconds after 1970 began. "
                'Put a date in quotes, as in "2024-01-31".',
            )
    return Vector(call, Kind.BOOLEAN, values, valid)


def among_constants(call: Call, x: Vector, constants: Sequence[object]) -> Vector | None:
    """`x in constants` by one look-up a row, or None where each must be compared in turn."""
    strings = [value for value in constants if isinstance(value, str)]
    if x.labels is not None and len(strings) == len(constants):
        import pyarrow.compute as pc

        listed = from_strings([unicodedata.normalize("NFC", text) for text in strings])
        found = pc.is_in(_normalised(x).labels, listed.cast(x.labels.type))
        return Vector(call, Kind.BOOLEAN, view_values(found, np.bool_)[x.values], x.valid)
    limit = INT64_LIMIT if x.is_exact else EXACT_INTEGERS
    whole = [value for value in constants if isinstance(value, int) and abs(value) < limit]
    if x.kind is Kind.NUMBER and x.per_second == 1 and len(whole) == len(constants):
        return Vector(call, Kind.BOOLEAN, np.isin(x.values, np.array(whole, np.int64)), x.valid)
    return None


def truth(vector: Vector) -> Mask:
    """The values of a condition, whether or not they are missing."""
    if vector.kind not in (Kind.BOOLEAN, Kind.EMPTY):
        raise error_at(
            vector.node,
            f"A condition is needed here, but {vector.describe()}. "
            "Compare it with something, as in x > 0.",
        )
    return vector.values.astype(np.bool_, copy=False)


def invert(call: Call, x: Vector) -> Vector:
    return Vector(call, Kind.BOOLEAN, ~truth(x), x.valid)


def connect(call: Call, operator: str, left: Vector, right: Vector) -> Vector:
    """`and` or `or`. One side that settles the answer does so even if the other is missing."""
    settling = operator == "or"
    sides = ((truth(side) == settling, side.valid) for side in (left, right))
    settled = reduce(np.logical_or, (hit if ok is None else hit & ok for hit, ok in sides))
    valid = all_valid(left, right)
    values = settled if settling else ~settled
    return Vector(call, Kind.BOOLEAN, values, None if valid is None else valid | settled)


def is_null(call: Call, x: Vector) -> Vector:
    return Vector(call, Kind.BOOLEAN, np.zeros(1, np.bool_) if x.valid is None else ~x.valid)


def fill_null(call: Call, x: Vector, value: Vector) -> Vector:
    if Kind.EMPTY in (x.kind, value.kind):
        return (value if x.kind is Kind.EMPTY else x)._replace(node=call, literal=None)
    value = as_kind_of(value, x)
    present = np.ones(1, np.bool_) if x.valid is None else x.valid
    valid = None if value.valid is None else present | value.valid
    if x.labels is not None and value.labels is not None:
        alike = x.labels.type == value.labels.type
        parts = [
            side if alike else side.cast(pa.large_binary()) for side in (x.labels, value.labels)
        ]
        codes = np.where(present, x.values, value.values + len(x.labels))
        return Vector(
            call, Kind.LABEL, codes, valid, labels=pa.concat_arrays(parts), ordered=x.ordered
        )
    if Kind.LABEL in (x.kind, value.kind):
        raise _mismatch(call, x, value)
    filled = combine(call, lambda a, b: np.where(present, a, b), x, value)
    return filled._replace(valid=valid, category=x.category)


def _mismatch(call: Call, left: Vector, right: Vector) -> FormulaError:
    return error_at(
        call,
        f"These do not go together: {left.describe()}, but {right.describe()}. "
        "Put text and dates in quotes, and numbers without.",
    )


def _normalised(text: Vector) -> Vector:
    assert text.labels is not None
    if text.labels.type != pa.large_string() or is_composed(text.labels):
        return text
    return text._replace(labels=from_strings([str(v or "") for v in python_values(text.labels)]))


def _ranks(call: Call, left: Vector, right: Vector) -> list[NDArray[Any]] | None:
    """Each side's places in the order that one of them declares; None if neither does."""
    lists = (python_values(side.labels) for side in (left, right) if side.ordered)
    declared = [order for order in map(orders.declared_by, lists) if order]
    if not declared:
        return None
    if (order := orders.containing(declared[0], declared[-1])) is None:
        message = "These columns declare different orders of their levels. Give them the same one."
        raise error_at(call, message)
    sides = []
    for side in (left, right):
        entries = python_values(side.labels)
        places = orders.ranks_of(order, entries)[side.values]
        if (unplaced := (places < 0) & (True if side.valid is None else side.valid)).any():
            level = entries[side.values[unplaced.argmax()]]
            raise error_at(
                side.node,
                f"{level!r} has no place in the order {orders.describe(order)}. Use one of those.",
            )
        sides.append(places)
    return sides


def _compare_text(function: np.ufunc, left: Vector, right: Vector) -> Mask:
    import pyarrow.compute as pc

    assert left.labels is not None
    assert right.labels is not None
    # Against one string, a dictionary's entries are compared rather than its rows.
    if right.literal is not None:
        sides, rows = [left.labels, right.labels[0]], left.values
    elif left.literal is not None:
        sides, rows = [left.labels[0], right.labels], right.values
    else:
        count = np.broadcast(left.values, right.values).size
        sides, rows = [left.text(count), right.text(count)], np.arange(count)
    return view_values(pc.call_function(function.__name__, sides), np.bool_).take(rows)


def _compare_floats(function: np.ufunc, left: Vector, right: Vector) -> Mask:
    a, b = _comparable(left, right), _comparable(right, left)
    result: Mask = function(a, b)
    integers = (side for side in (left, right) if side.is_exact and side.per_second == 1)
    if any(magnitude(side.values) > EXACT_INTEGERS for side in integers):
        # Rounding an integer can make a tie, but never reverse an order. Python settles ties.
        ties = a == b
        exact = (np.broadcast_to(side.values, ties.shape)[ties] for side in (left, right))
        result[ties] = function(*(values.astype(object) for values in exact))
    return result


def _comparable(vector: Vector, other: Vector) -> NDArray[Any]:
    """As float64, but a typed 0.1 is first rounded as a float32 column's 0.1 was."""
    values = vector.floats()
    if isinstance(vector.literal, float) and other.values.dtype == np.float32:
        rounded = values.astype(np.float32)
        if np.isfinite(rounded[0]) and rounded[0] != 0:
            return rounded.astype(np.float64)
    return values
