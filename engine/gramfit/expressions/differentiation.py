"""An expression's derivative on each row, by the chain rule."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gramfit.design.meanings import CALENDAR_FIELDS
from gramfit.expressions.arithmetic import OPERATORS, STEPS, UNARY, complex_step
from gramfit.expressions.conditions import COMPARISONS
from gramfit.expressions.evaluation import Evaluator
from gramfit.expressions.floats import to_float64
from gramfit.formula import Call, Column, Expression, columns_of, error_at, name_of
from gramfit_kernels.arrays import Floats

_PIECEWISE_CONSTANT = {
    *(*STEPS, *COMPARISONS, "and", "or", "not", "in", "not in", "is_null", "round"),
    *(*CALENDAR_FIELDS, "trunc"),
}
_Values = Floats | float


@dataclass(frozen=True, slots=True)
class Differentiator:
    by: Expression  # A column, or a part of the expressions such as log(x).
    evaluator: Evaluator

    def of(self, node: Expression) -> Floats:
        """At a step it is 0, and at a corner it is that of one side."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._slope(node), self.evaluator.batch.num_rows).astype(
                np.float64
            )

    def _value(self, node: Expression) -> Floats:
        return to_float64(self.evaluator.values(node))

    def _slope(self, node: Expression) -> _Values:
        if node == self.by:
            return 1.0
        if set(columns_of(node)).isdisjoint(columns_of(self.by)):
            return 0.0
        if isinstance(node, Column):
            raise error_at(
                node,
                f"This depends on {node.name} other than through {name_of(self.by)}. "
                f'Write derivative="{node.name}".',
            )
        assert isinstance(node, Call)
        name, operands = node.function, [*node.arguments, *(value for _, value in node.keywords)]
        if name in _PIECEWISE_CONSTANT:
            return 0.0
        if name in OPERATORS:
            return self._of_arithmetic(node)
        if name in UNARY or name == "I":
            outer = 1.0 if name == "I" else complex_step(name, self._value(operands[0]))
            return outer * self._slope(operands[0])
        if name not in ("minimum", "maximum", "fill_null", "atan2", "arctan2") or node.keywords:
            raise error_at(
                node,
                f"The derivative of this by {name_of(self.by)} is unknown. "
                f"Differentiate by the whole of it, with derivative={name_of(node)!r}.",
            )
        (a, b), (da, db) = map(self._value, operands), map(self._slope, operands)
        if name in ("atan2", "arctan2"):
            return (b * da - a * db) / (a * a + b * b)
        return np.where(self._value(node) == a, da, db)

    def _of_arithmetic(self, call: Call) -> _Values:
        operator, slopes = call.function, [*map(self._slope, call.arguments)]
        if operator in ("+", "-"):
            rest = sum(slopes[1:], 0.0)
            return -slopes[0] if len(slopes) == 1 else OPERATORS[operator](slopes[0], rest)
        a, da = self._value(call.arguments[0]), slopes[0]
        for operand, db in zip(call.arguments[1:], slopes[1:], strict=True):
            b = self._value(operand)
            result = OPERATORS[operator](a, b)
            if operator == "*":
                da = da * b + a * db
            elif operator == "/":
                da = (da - result * db) / b
            elif operator == "**":
                da = _times(da, b * a ** (b - 1)) + _times(db, result * np.log(a))
            else:
                da = da - db * (a // b) if operator == "%" else 0.0
            a = result
        return da


def _times(slope: _Values, factor: Floats) -> Floats:
    """0 wherever the slope is, though the factor may not be finite there."""
    return np.where(slope == 0, 0.0, slope * factor)
