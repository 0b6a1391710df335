"""The derivative of the summed columns. A prediction is linear in them, so its own follows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gramfit.design.variables import Label, Local, Orthogonal, Variable, Wave, without_identity
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.differentiation import Differentiator
from gramfit.formula import Column, Expression, name_of, parse_expression, suggest, walk
from gramfit.passes.reading.block import Block
from gramfit.passes.rows import Rows, predictor_variables
from gramfit.sources import Batch
from gramfit_kernels.arrays import Floats


class Derivative:
    def __init__(self, estimates: Estimates, text: str) -> None:
        basis, self._model = estimates.solution.basis, estimates.model
        self._layout, self._labels = basis.layout, estimates.solution.sums.design.labels
        variables = self._layout.variables
        self._used = {number: variables[number] for number in predictor_variables(basis.model)}
        self._slots = {variable: slot for slot, variable in enumerate(variables, 1)}
        self._offset = basis.model.offset
        self._expressions = {e for each in self._used.values() for e in _expressions_of(each)}
        self._expressions.update([self._offset.expression] if self._offset else [])
        parts = set(walk(self._expressions))
        self._by: Expression = Column(text)
        if self._by not in parts:
            self._by = without_identity(parse_expression(text, self._model.functions))
        if self._by not in parts:
            names = [part.name for part in parts if isinstance(part, Column)]
            hint = f" Did you mean {near!r}?" if (near := suggest(text, names)) else ""
            raise FormulaError(
                f"No term of the model varies smoothly with {name_of(self._by)}, so there is no "
                f"derivative by it. Name a number or a time that the formula uses.{hint}"
            )

    @property
    def slots(self) -> range:
        """Those that it reads."""
        return range(self._layout.count)

    def of_inputs(self, batch: Batch, block: Block) -> dict[Expression | Local, Floats]:
        """That of each expression and each spline's variable, on the rows that count."""
        differentiator = Differentiator(self._by, self._model.evaluator(batch.data))
        used = block.positions()
        slopes: dict[Expression | Local, Floats] = {
            each: differentiator.of(each)[used] for each in self._expressions
        }
        for local in (each for each in self._used.values() if isinstance(each, Local)):
            intervals = np.asarray(block.labels[self._labels.index(Label(local))])[used]
            slopes[local] = slopes[local.expression] * np.array(local.scales)[intervals]
        return slopes

    def of_rows(self, rows: Rows, of_inputs: dict[Expression | Local, Floats]) -> Rows:
        """The rows with each column's derivative in its place."""
        layout, z, found = self._layout, rows.z[0], np.zeros_like(rows.z)
        slopes = {key: values[rows.run] for key, values in of_inputs.items()}
        for number, variable in self._used.items():
            found[0, number + 1] = self._of_variable(variable, z, slopes)
        for slot, a, b in layout.products:
            found[0, slot] = found[0, a] * z[b] + z[a] * found[0, b]
        if self._offset and (slot := layout.inputs[self._offset]) < len(z):
            found[0, slot] = slopes[self._offset.expression]
        return rows._replace(z=found)

    def _of_variable(
        self, variable: Variable, z: Floats, slopes: dict[Expression | Local, Floats]
    ) -> Floats:
        if isinstance(variable, Wave):
            turns = sum(float(p.frequency * k) * slopes[p.expression] for p, k in variable.angle)
            partner = z[self._slots[replace(variable, sine=not variable.sine)]]
            return np.asarray(partner * turns * (math.tau if variable.sine else -math.tau))
        if not isinstance(variable, Orthogonal):
            return slopes[variable if isinstance(variable, Local) else variable.expression]
        # A member's derivative is a sum of every other one of lower degree.
        n, total = variable.degree, np.zeros(z.shape[1])
        for k in range(n - 1, -1, -2):
            weight = 2 * k + 1 if variable.family == "legendre" else 2 * n if k else n
            total += weight * z[self._slots[replace(variable, degree=k)]] if k else weight
        return total * slopes[variable.expression] * (2 / (variable.domain[1] - variable.domain[0]))


def _expressions_of(variable: Variable) -> list[Expression]:
    if isinstance(variable, Wave):
        return [phase.expression for phase, _ in variable.angle]
    return [variable.expression]
