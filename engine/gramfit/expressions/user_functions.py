"""Call a user's vectorised function on the rows that have all its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.base.kinds import Kind
from gramfit.errors import DataError, GramfitError
from gramfit.expressions.error_bounds import ULP
from gramfit.expressions.row_independence import Arrays, RowSample
from gramfit.expressions.values import ErrorBound, Mask, Vector, all_valid
from gramfit.formula import Call, Expression, columns_of, constant_value, error_at, name_of

Functions = Mapping[str, Callable[..., Any]]


class UserFunction:
    """A function for one fit or state, with some rows of each call's first batch.

    Beside those, a function that looks across rows shows even if later batches never vary.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.first_rows: dict[Call, Arrays] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def call_function(
    call: Call, function: Callable[..., Any], evaluate: Callable[[Expression], Vector], rows: int
) -> list[Vector]:
    """The function's columns. With no rows to call it on, that is one column, all missing."""
    nodes = [*call.arguments, *(node for _, node in call.keywords)]
    inputs = {position: evaluate(node) for position, node in enumerate(nodes) if columns_of(node)}
    constants = {i: constant_value(node) for i, node in enumerate(nodes) if i not in inputs}
    if not inputs:
        raise error_at(call, f"{call.user}() is given no column. Pass it at least one.")
    valid = all_valid(*inputs.values())
    present = np.ones(rows, np.bool_) if valid is None else np.broadcast_to(valid, rows)
    if not present.any():
        return [Vector(call, Kind.NUMBER, np.zeros(rows), present)]

    def apply(arrays: Arrays) -> Arrays:
        given = constants | dict(zip(inputs, arrays, strict=True))
        values, positional = [given[i] for i in range(len(nodes))], len(call.arguments)
        keywords = dict(zip((name for name, _ in call.keywords), values[positional:], strict=True))
        try:
            result = function(*values[:positional], **keywords)
        except GramfitError:  # Such as that a loaded state lacks the function, which says it all.
            raise
        except Exception as error:
            raise DataError(
                f"{name_of(call)} raised {type(error).__name__}: {str(error).rstrip('.')}. The "
                "function is given NumPy arrays of any number of rows; check that it accepts them."
            ) from error
        return _columns(call, result, len(arrays[0]))

    arrays = [_argument(vector, present) for vector in inputs.values()]
    sample = RowSample(arrays)
    columns = apply(arrays)
    vectors = [_spread(call, column, present) for column in columns]
    first_rows = function.first_rows if isinstance(function, UserFunction) else {}
    sample.check(call, apply, columns, first_rows.setdefault(call, sample.arrays))
    return vectors


def _argument(vector: Vector, present: Mask) -> NDArray[Any]:
    """A copy of the present rows, which the function is free to change."""
    if vector.labels is not None:
        codes = np.broadcast_to(vector.values, present.shape)[present]
        return np.array(vector.labels.to_pylist(), object).take(codes)
    values = vector.values if vector.kind is Kind.BOOLEAN else vector.floats()
    return np.broadcast_to(values, present.shape)[present]


def _columns(call: Call, result: Any, rows: int) -> list[NDArray[Any]]:
    remedy = "Return one number a row, an array of shape (rows, columns), or a tuple of arrays."
    several = isinstance(result, tuple) or (
        isinstance(result, list) and any(isinstance(part, np.ndarray) for part in result[:1])
    )
    columns: list[NDArray[Any]] = []
    for part in result if several else [result]:
        try:
            array = np.asanyarray(part)
        except (TypeError, ValueError) as error:
            raise DataError(f"{name_of(call)} returned no array. {remedy}") from error
        if array.ndim not in (1, 2) or len(array) != rows:
            raise DataError(
                f"{name_of(call)} returned shape {array.shape} for {rows:,} rows. {remedy}"
            )
        if array.dtype.kind not in "biuf":
            raise DataError(f"{name_of(call)} returned {array.dtype}, not real numbers. {remedy}")
        columns.extend(array.reshape(rows, array.size // rows).T)
    if not columns:
        raise DataError(f"{name_of(call)} returned no columns. {remedy}")
    return columns


def _spread(call: Call, column: NDArray[Any], present: Mask) -> Vector:
    values, valid = np.zeros(len(present)), present.copy()
    values[present] = column
    if hasattr(column, "mask"):
        valid[present] = ~np.ma.getmaskarray(column)
    return Vector(call, Kind.NUMBER, values, None if valid.all() else valid, error=ErrorBound(ULP))
