"""Evaluate an expression on a batch of rows.

A null or NaN in an input is missing, and gives a null. A NaN or infinity that the expression itself
makes stays in the result as a value, for the caller to report.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.kinds import Kind
from gramfit.design.arguments import PARAMETERS
from gramfit.design.meanings import CALENDAR_FIELDS
from gramfit.design.periods import PERIOD_NUMBER
from gramfit.errors import FormulaError
from gramfit.expressions import arithmetic, calendar, conditions, dates, error_bounds
from gramfit.expressions.user_functions import Functions, call_function
from gramfit.expressions.values import (
    EXACT,
    ErrorBound,
    Mask,
    Vector,
    from_arrow,
    from_literal,
    to_arrow,
)
from gramfit.formula import (
    Call,
    Column,
    Constant,
    Expression,
    Items,
    check_columns,
    constant_value,
    error_at,
    suggest,
)
from gramfit.formula.dialects import ADVICE, RENAMED


@dataclass(frozen=True, slots=True)
class _BuiltIn:
    function: Callable[..., Vector]  # Takes the call, then a Vector for each parameter.
    required: tuple[str, ...] = ("x",)
    optional: tuple[str, ...] = ()


def _extreme(call: Call, a: Vector, b: Vector) -> Vector:
    return arithmetic.combine(call, getattr(np, call.function), a, b)


BUILT_IN = {
    "I": _BuiltIn(lambda call, x: x),
    **dict.fromkeys(arithmetic.UNARY, _BuiltIn(arithmetic.apply_unary)),
    **dict.fromkeys(("atan2", "arctan2"), _BuiltIn(arithmetic.arctan2, ("y", "x"))),
    "round": _BuiltIn(arithmetic.round_to, optional=("digits",)),
    **dict.fromkeys(("minimum", "maximum"), _BuiltIn(_extreme, ("a", "b"))),
    "is_null": _BuiltIn(conditions.is_null),
    "fill_null": _BuiltIn(conditions.fill_null, ("x", "value")),
    **dict.fromkeys(CALENDAR_FIELDS, _BuiltIn(calendar.calendar_field, ("t",), ("tz",))),
    "trunc": _BuiltIn(calendar.truncated, ("t", "unit"), ("tz",)),
    "date": _BuiltIn(dates.date, optional=("format", "unit", "origin")),
}


@dataclass(frozen=True, slots=True)
class Evaluator:
    """Evaluates expressions on one batch. A `Model` makes one that knows the user's functions."""

    batch: pa.RecordBatch
    functions: Functions = field(default_factory=dict)
    bounded: bool = False  # Whether to bound each result's rounding error, which takes time.

    def values(self, expression: Expression) -> pa.Array:
        """One value for each row of the batch. A bare column comes back untouched."""
        if isinstance(expression, Column):
            return self.column(expression)
        with np.errstate(all="ignore"):
            return to_arrow(self.vector(expression), self.batch.num_rows)

    def columns(self, expression: Expression) -> list[pa.Array]:
        """As `values`, but a user's function may return several columns.

        If no row has all its inputs, their number is unknown, and there is one column of nulls.
        """
        return self.columns_and_error(expression)[0]

    def columns_and_error(self, expression: Expression) -> tuple[list[pa.Array], ErrorBound]:
        """As `columns`, with a bound on their rounding errors if it is `bounded`."""
        if isinstance(expression, Column):
            return [self.column(expression)], EXACT
        with np.errstate(all="ignore"):
            vectors = (
                self.user_columns(expression)
                if isinstance(expression, Call) and expression.user
                else [self.vector(expression)]
            )
            if self.bounded and vectors[0].values.dtype in (np.float16, np.float32):
                # Or the result of -x would be taken to have that type's rounding.
                vectors[0] = vectors[0]._replace(values=vectors[0].floats())
            arrays = [to_arrow(vector, self.batch.num_rows) for vector in vectors]
        is_rounded = self.bounded and pa.types.is_floating(arrays[0].type)
        return arrays, error_bounds.as_floats(vectors[0]) if is_rounded else vectors[0].error

    def keep_mask(self, where: Expression) -> Mask:
        """The rows for which the condition is true, and so neither false nor missing."""
        with np.errstate(all="ignore"):
            condition = self.vector(where)
        keep = buffers.empty(self.batch.num_rows, np.bool_)
        keep[:] = conditions.truth(condition)
        if condition.valid is not None:
            keep &= condition.valid
        return keep

    def column(self, node: Column) -> pa.Array:
        position = self.batch.schema.get_field_index(node.name)
        if position < 0:
            check_columns([node], self.batch.schema.names)
            raise error_at(node, f"Several columns are named {node.name!r}. Rename all but one.")
        return self.batch.column(position)

    def user_columns(self, call: Call) -> list[Vector]:
        return call_function(call, self.functions[call.user], self.vector, self.batch.num_rows)

    def vector(self, node: Expression) -> Vector:
        if isinstance(node, Column):
            return from_arrow(node, self.column(node))
        if isinstance(node, Constant):
            return from_literal(node, node.value)
        if isinstance(node, Items):
            raise error_at(node, "One value is needed here. To test a list, write x in [1, 2].")
        name = node.function
        if name in arithmetic.OPERATORS:
            return self._arithmetic(node)
        if name in conditions.COMPARISONS:
            return conditions.compare(node, name, *map(self.vector, node.arguments))
        if name in ("and", "or"):
            return reduce(partial(conditions.connect, node, name), map(self.vector, node.arguments))
        if name == "not":
            return conditions.invert(node, self.vector(node.arguments[0]))
        if name in ("in", "not in"):
            found = self._membership(node)
            return found if name == "in" else conditions.invert(node, found)
        if not node.user:
            return self._built_in(node)
        first, *others = self.user_columns(node)
        if others:
            raise error_at(
                node,
                f"{node.user}() returns {len(others) + 1} columns, but one is needed here. "
                "Use it as a term of its own, or have it return one.",
            )
        return first

    def _with_error(self, name: str, result: Vector, *operands: Vector) -> Vector:
        error = error_bounds.propagated(name, result, *operands) if self.bounded else result.error
        return result if error is result.error else result._replace(error=error)

    def _arithmetic(self, call: Call) -> Vector:
        first, *rest = call.arguments
        result = self.vector(first)
        is_constant = result.literal is not None
        if not rest:
            result = self._with_error("-", arithmetic.negate(call, result), result)
        for operand in rest:
            operator = call.function
            match operand:
                # Subtracted as typed, since a time minus a time is a duration.
                case Call("-", (subtrahend,)) if operator == "+":
                    operator, operand = "-", subtrahend
            pair = result, self.vector(operand)
            result = self._with_error(operator, arithmetic.operate(call, operator, *pair), *pair)
        if is_constant:
            with suppress(FormulaError):  # Not constant after all, or not finite.
                return from_literal(call, constant_value(call))._replace(error=result.error)
        return result

    def _membership(self, call: Call) -> Vector:
        x, listed = self.vector(call.arguments[0]), call.arguments[1]
        if not isinstance(listed, Items | Constant):  # `x in (1)` is a list of one, as in SQL.
            raise error_at(listed, "A list is needed here. Write it in brackets: x in [1, 2].")
        items = listed.items if isinstance(listed, Items) else (listed,)
        constants = [item.value if isinstance(item, Constant) else None for item in items]
        if (found := conditions.among_constants(call, x, constants)) is not None:
            return found
        matches = (conditions.compare(call, "==", x, self.vector(item)) for item in items)
        nothing = Vector(call, Kind.BOOLEAN, np.zeros(1, np.bool_), x.valid)
        return reduce(partial(conditions.connect, call, "or"), matches, nothing)

    def _built_in(self, call: Call) -> Vector:
        name = call.function.removeprefix("np.").removeprefix("numpy.")
        built_in = BUILT_IN.get(name)
        if name == PERIOD_NUMBER:
            name, built_in = "trunc", replace(BUILT_IN["trunc"], function=calendar.period_number)
        if built_in is None:
            raise self._unknown(call, name)
        if name != call.function:
            call = replace(call, function=name)
        parameters = built_in.required + built_in.optional
        given = dict(zip(parameters, call.arguments, strict=False)) | dict(call.keywords)
        all_used = len(given) == len(call.arguments) + len(call.keywords)
        if not (all_used and set(built_in.required) <= given.keys() <= set(parameters)):
            usage = ", ".join([*built_in.required, *(f"{name}=..." for name in built_in.optional)])
            raise error_at(call, f"These arguments do not fit. Write {call.function}({usage}).")
        operands = {key: self.vector(given[key]) for key in parameters if key in given}
        return self._with_error(name, built_in.function(call, **operands), *operands.values())

    def _unknown(self, call: Call, name: str) -> FormulaError:
        if name in PARAMETERS and name == call.function:
            return error_at(
                call,
                f"{name}() cannot be used here. Make it a term of the formula, or a factor of one.",
            )
        if name in ADVICE:
            return error_at(call, f"There is no function {call.function}(). {ADVICE[name]}")
        nearest = RENAMED.get(name) or suggest(name, [*BUILT_IN, *PARAMETERS, *self.functions])
        guess = f"Did you mean {nearest}()? " if nearest else ""
        return error_at(
            call,
            f"There is no function {call.function}() that can be used here. {guess}"
            f"Pass one of your own as functions={{{call.function!r}: ...}}.",
        )
