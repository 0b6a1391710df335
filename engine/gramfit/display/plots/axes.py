"""How a column is laid along a picture: as it is, as the date that it spells, or as a phase."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.base.kinds import Kind, kind_of
from gramfit.design.variables import Phase
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.evaluation import Evaluator
from gramfit.expressions.floats import to_float64
from gramfit.formula import Call, Column, Expression, columns_of, walk
from gramfit.passes.rows import predictor_inputs
from gramfit_kernels.arrays import Floats

MOST_CYCLES = 60  # More cycles than this cannot be told apart in one plot.


class Axis(NamedTuple):
    name: str
    expression: Expression  # The column, or the model's conversion of it to a date.
    phase: Phase | None  # If given, the axis is folded at its period.

    @staticmethod
    def of(estimates: Estimates, name: str) -> Axis:
        expression, basis = date_of(estimates, name) or Column(name), estimates.solution.basis
        inputs, labels = predictor_inputs(basis)
        uses = [*inputs, *(basis.model.labels[label] for label in labels)]
        own = [use for use in uses if name in columns_of(use.expression)]
        if len(own) == 1 and isinstance(only := own[0], Phase) and only.expression == expression:
            return Axis(
                name, expression, only if cycles_of(estimates, only) > MOST_CYCLES else None
            )
        return Axis(name, expression, None)

    def shown_type(self, rows: pa.RecordBatch) -> pa.DataType:
        return pa.float64() if self.phase else self._values(rows).type

    def positions(self, rows: pa.RecordBatch) -> Floats:
        values = to_float64(self._values(rows))
        if self.phase is None:
            return values
        return (values - self.phase.origin) * float(self.phase.frequency) % 1

    def near(self, grid: Floats, rows: pa.RecordBatch) -> tuple[Floats, pa.Array]:
        """Positions at or near the grid, and values of the column that lie there."""
        column = rows.column(self.name)
        if isinstance(self.expression, Call):  # Not every number spells a date; the rows' own do.
            known = self.positions(rows)
            order = np.argsort(known)[: np.count_nonzero(~np.isnan(known))]
            if "unit" in dict(self.expression.keywords):  # A count does, and is linear in the time.
                return grid, from_numpy(np.interp(grid, known[order], to_float64(column)[order]))
            chosen = order[np.searchsorted(known[order], grid).clip(max=len(order) - 1)]
            return known[chosen], column.take(from_numpy(chosen))
        values = self.phase.origin + grid / float(self.phase.frequency) if self.phase else grid
        return grid, _as_column(values, column.type)

    def title(self, shown: pa.DataType) -> str:
        if self.phase:
            return f"Phase of {self.name}, in cycles"
        unit = " (seconds)" if kind_of(shown) is Kind.DURATION else ""
        return self.name + (" (UTC)" if getattr(shown, "tz", None) else unit)

    def _values(self, rows: pa.RecordBatch) -> pa.Array:
        return Evaluator(rows).values(self.expression)


def date_of(estimates: Estimates, name: str) -> Call | None:
    """The call by which the model's terms read this column as a date."""
    inputs = sorted(predictor_inputs(estimates.solution.basis)[0], key=repr)
    calls = (node for node in walk(each.expression for each in inputs) if isinstance(node, Call))
    return next((c for c in calls if c.function == "date" and c.arguments[0] == Column(name)), None)


def cycles_of(estimates: Estimates, phase: Phase) -> float:
    """How many of its periods the fit's rows span."""
    sums = estimates.solution.sums
    low, high = sums.stats.extents[:, sums.design.layout.inputs[phase]]
    return float((high - low) * float(phase.frequency))


def effect_name(estimates: Estimates) -> str:
    """The title of an axis on the scale of the coefficients."""
    name, found = estimates.response_name, estimates.likelihood
    return f"Effect on {f'{found.family.link}({name})' if found else name}"


def _as_column(values: Floats, stored: pa.DataType) -> pa.Array:
    """Numbers or seconds, as a column of the same kind as the stored one."""
    kind = kind_of(stored)
    if kind is Kind.NUMBER:
        return from_numpy(values)
    zone = getattr(stored, "tz", None)
    ticks = from_numpy(np.rint(values * 1e6).astype(np.int64))
    return ticks.view(pa.timestamp("us", zone) if kind is Kind.TIME else pa.duration("us"))
