"""One row mask over the filter, the terms, the labels and the weights."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import apply, empty, from_numpy, validity, view_values
from gramfit.base.kinds import is_text, without_views
from gramfit.design.layout import Input, Weight
from gramfit.design.meanings import Meanings
from gramfit.design.variables import Local, Orthogonal, Value
from gramfit.errors import DataError
from gramfit.expressions import error_bounds
from gramfit.expressions.floats import stored_numbers, to_float64
from gramfit.expressions.orthogonal import intervals, series
from gramfit.expressions.storage import storage_of, widened
from gramfit.expressions.values import EXACT, ErrorBound
from gramfit.formula import Call, Column, Expression, columns_of, name_of, unparse, walk
from gramfit.passes.reading.block import Block, listed
from gramfit.passes.reading.categories import as_labels
from gramfit.passes.reading.selection import Selection
from gramfit.sources.piece import Batch
from gramfit.sums.column_stats import ColumnStats
from gramfit_kernels import columns
from gramfit_kernels.arrays import Flags, Floats, Indices, Integers

_Evaluated = tuple[list[pa.Array], ErrorBound]
_Fault = tuple[Input, Floats, Flags]
"""An input, the values to quote, and the rows in which it cannot be fitted."""


class Screening:
    """Computes one batch's inputs and labels, and finds every row that cannot count."""

    def __init__(self, selection: Selection, batch: Batch) -> None:
        self._selection, self._batch, self._stored = selection, batch, batch.data.columns
        self._size, where = batch.data.num_rows, selection.design.where
        evaluator = selection.model.evaluator
        self._wanted = None if where is None else evaluator(batch.data).keep_mask(where)
        self._keep = self._wanted
        self._present: dict[str, Flags] = {}  # By column, for those that rows lack.
        self._evaluated: dict[Expression, _Evaluated] = {}
        self._series: dict[tuple[object, ...], Floats] = {}
        self._intervals: dict[Local, Indices] = {}

    def block(self, shown: Meanings | None, *, screen: bool) -> Block:
        selection, size = self._selection, self._size
        arrays, inputs, stats = self._inputs()
        labels = {label: self._label(label) for label in selection.labels}
        # A sweep notices a value that is not finite, which spares looking for one here.
        screen = screen or bool(self._present)
        faults = self._non_finite(arrays, inputs) if screen else []
        wanted = size if self._wanted is None else int(np.count_nonzero(self._wanted))
        missing = {name: wanted - self._count(rows) for name, rows in self._present.items()}
        weightless = outside = 0
        # A weight is always the last input.
        if selection.sources and isinstance(weight := selection.sources[-1], Weight):
            weights = to_float64(arrays[-1])
            weightless = self._drop(weights == 0)
            faults.append((weight, weights, weights < 0))
        # An infinite offset is to blame for the response that it is taken from.
        faults.sort(key=lambda fault: fault[0] != selection.design.offset)
        for source, values, bad in faults + self._outside_domains():
            if selection.predicting:
                outside += self._drop(bad)
            elif (bad := _both(bad, self._keep)).any():
                self._refuse(source, values, int(bad.argmax()))
        rows, count = listed(self._keep, size)
        if count and not selection.predicting:
            self._refuse_slopes(labels, rows)
            stats = self._with_errors(stats, rows)
        return Block(
            size, inputs, arrays, stats, count, rows, labels,
            screened=screen, filtered=size - wanted, weightless=weightless, outside=outside,
            missing=missing, shown=shown,
        )  # fmt: skip

    def _inputs(self) -> tuple[list[pa.Array], Integers, ColumnStats]:
        """Each input's values, in a type that the kernels read, and their description."""
        arrays, storages, addresses = [], [], []
        for source, place in zip(self._selection.sources, self._selection.stored, strict=True):
            array = self._computed(source) if place < 0 else self._stored[place]
            if array.null_count:
                self._drop_missing(source.expression, validity(array))
            storage = storage_of(array.type)
            if storage.code < 0:
                array, storage = widened(array)
            arrays.append(array)
            storages.append(storage)
            start = array.offset * storage.width
            addresses.append(array.buffers()[1].address + start if self._size else 0)
        blank, stats = self._selection.describe(tuple(storages))
        inputs = blank.copy()
        inputs[:, columns.ADDRESS] = addresses
        return arrays, inputs, stats

    def _evaluate(self, expression: Expression) -> pa.Array:
        return self._with_error(expression, bounded=False)[0][0]

    def _with_error(self, expression: Expression, *, bounded: bool) -> _Evaluated:
        if isinstance(expression, Column):
            return [self._stored[self._selection.places[expression.name]]], EXACT
        if found := self._evaluated.get(expression):
            return found
        data, model = self._batch.data, self._selection.model
        if self._wanted is not None and self._may_raise(expression):
            data = blanked(data, self._wanted)
        try:
            found = model.evaluator(data, bounded=bounded).columns_and_error(expression)
        except DataError as error:
            raise DataError(f"In {self._batch.origin}: {error}") from error.__cause__
        return self._evaluated.setdefault(expression, found)

    def _may_raise(self, expression: Expression) -> bool:
        calls = (node for node in walk([expression]) if isinstance(node, Call))
        return any(call.user or call.function == "date" for call in calls)

    def _computed(self, source: Input) -> pa.Array:
        found, _ = self._with_error(source.expression, bounded=not self._selection.predicting)
        output = source.output if isinstance(source, Value) else None
        if found[0].null_count == self._size:
            return found[0]
        width = (
            dict(self._selection.design.shapes)[unparse(source.expression)].width
            if output is not None
            else 1
        )
        if len(found) != width:
            raise DataError(
                f"{name_of(source.expression)} gave {len(found)} columns in {self._batch.origin}, "
                f"and {width} before. Have it return the same number for any rows."
            )
        array = found[output or 0]
        if isinstance(source, Local):
            self._intervals[source], values = intervals(array, source)
        elif isinstance(source, Orthogonal):
            family = (source.expression, source.family, source.domain)
            if family not in self._series:
                members = (s for s in self._selection.sources if isinstance(s, Orthogonal))
                top = max(s.degree for s in members if s.expression == source.expression)
                self._series[family] = series(array, source.family, source.domain, top)
            values = self._series[family][source.degree]
        else:
            return array
        return from_numpy(values, validity(array))

    def _label(self, number: int) -> pa.Array | Indices:
        label = self._selection.design.labels[number]
        if isinstance(label.source, Local):
            return self._intervals.get(label.source, np.zeros(self._size, np.int32))
        column = self._evaluate(label.source)
        column, valid = as_labels(column, missing_is_level=label.missing_is_level)
        self._drop_missing(label.source, valid)
        return column

    def _refuse_slopes(self, labels: dict[int, pa.Array | Indices], rows: Indices) -> None:
        """`| firm:x` may be meant as a slope for each firm, but would be a constant for each x."""
        design = self._selection.design
        for term, (factors, _) in zip(design.formula.absorbed, design.absorbed, strict=True):
            for expression, factor in zip(term, factors, strict=True) if term[1:] else ():
                is_explicit = isinstance(expression, Call) and expression.function == "C"
                if is_explicit or factor.label not in labels:
                    continue
                untyped = self._selection.is_untyped(factor.label)
                if value := first_fraction(labels[factor.label], rows, untyped=untyped):
                    name, typed = name_of(expression), ":".join(map(name_of, term))
                    raise DataError(
                        f"{name} is {value} in {self._batch.origin}, so {typed} after the bar "
                        f"would absorb a constant for each value of {name}, and no slopes. For "
                        f"slopes, write [{name}] after the factor; for constants, write C({name})."
                    )

    def _with_errors(self, shared: ColumnStats, rows: Indices) -> ColumnStats:
        """The statistics with the error bounds of what was computed, over the rows kept."""
        selection, stats = self._selection, shared
        for source, place in zip(selection.sources, selection.stored, strict=True):
            if place >= 0:
                continue
            relative, absolute = self._bounds(source, rows)
            if relative or absolute:
                stats = shared.copy() if stats is shared else stats
                slot = selection.design.layout.inputs[source]
                stats.stored_error[slot] = max(stats.stored_error[slot], relative)
                stats.computed_error[slot] = absolute
        return stats

    def _bounds(self, source: Input, rows: Indices) -> tuple[float, float]:
        """The relative and the absolute error of an input."""
        own = error_bounds.ULP * isinstance(source, Local)
        arrays, error = self._with_error(source.expression, bounded=True)
        relative, absolute = error
        is_uniform = isinstance(relative, float) and isinstance(absolute, float)
        if is_uniform and (isinstance(source, Value) or not (relative or absolute)):
            return own + float(relative), float(absolute)
        with np.errstate(all="ignore"):
            relative, absolute = self._bounds_over_rows(source, arrays[0], error, rows)
        return own + relative, absolute

    def _bounds_over_rows(
        self, source: Input, array: pa.Array, error: ErrorBound, rows: Indices
    ) -> tuple[float, float]:
        def kept(sizes: Any) -> Any:
            if not len(rows) or np.size(sizes) == 1:
                return sizes
            return sizes.take(rows, out=empty(len(rows), sizes.dtype), mode="clip")

        error = ErrorBound(*map(kept, error))
        values = kept(stored_numbers(array))
        if isinstance(source, Weight):
            return error_bounds.of_weights(error, values), 0.0
        if isinstance(source, Local):  # A B-spline's slope is at most its degree, as a rule 3.
            scales = np.take(source.scales, kept(self._intervals[source]))
            return 4 * error_bounds.largest(error_bounds.total(error, values) * scales), 0.0
        if isinstance(source, Orthogonal):  # By Markov's inequality.
            worst = error_bounds.largest(error.relative) * np.abs(source.domain).max()
            worst += error_bounds.largest(error.absolute)
            return 0.0, worst * 2 * source.degree**2 / (source.domain[1] - source.domain[0])
        return error_bounds.over_rows(error, values)

    def _non_finite(self, arrays: list[pa.Array], inputs: Integers) -> list[_Fault]:
        """Drop the rows with a stored NaN, and list every other value that is not finite."""
        suspects, faults = np.empty(len(inputs), np.int64), []
        for at in suspects[: columns.find_suspects(inputs, self._size, suspects)]:
            source, values = self._selection.sources[at], stored_numbers(arrays[at])
            if isinstance(source.expression, Column):
                stored = to_float64(self._evaluate(source.expression))
                self._drop_missing(source.expression, ~np.isnan(stored))
                values = stored if isinstance(source, Local | Orthogonal) else values
            faults.append((source, values, ~np.isfinite(stored_numbers(arrays[at]))))
        return faults

    def _outside_domains(self) -> list[_Fault]:
        bounded = {
            (source.expression, source.domain): source
            for source in self._selection.sources
            if isinstance(source, Local | Orthogonal) and source.domain
        }
        faults: list[_Fault] = []
        for (expression, (low, high)), source in bounded.items():
            values = to_float64(self._evaluate(expression))
            faults.append((source, values, (values < low) | (values > high)))
        return faults

    def _drop_missing(self, expression: Expression, valid: Flags | None) -> None:
        """Drop the rows where the expression is missing, and note which columns they lack."""
        if valid is None:
            return
        self._keep = _both(valid, self._keep)
        names = columns_of(expression)
        for name in names:
            present = valid
            if len(names) > 1:
                column = self._stored[self._selection.places[name]]
                present = valid | ~view_values(column.is_null(nan_is_null=True), np.bool_)
            self._present[name] = _both(present, self._present.get(name))

    def _count(self, rows: Flags) -> int:
        return int(np.count_nonzero(_both(rows, self._wanted)))

    def _drop(self, rows: Flags) -> int:
        """Leave these rows out, and return how many of them counted till now."""
        rows = _both(rows, self._keep)
        count = int(np.count_nonzero(rows))
        if count:
            self._keep = _both(~rows, self._keep)
        return count

    def _refuse(self, source: Input, values: Floats, row: int) -> NoReturn:
        expression, value = source.expression, float(values[row])
        name = name_of(expression)
        place = f"row {self._batch.first_row + row + 1:,} of {self._batch.origin}"
        if not isinstance(expression, Column):
            stored = (
                (c, self._stored[self._selection.places[c]][row]) for c in columns_of(expression)
            )
            place += f", where {' and '.join(f'{c} is {cell}' for c, cell in stored)}"
        if source == self._selection.design.offset:
            raise DataError(
                f"The offset {name} is {value} in {place}. A row with no exposure says nothing of "
                "the rate: leave such rows out with where=, or correct them."
            )
        if isinstance(source, Weight):
            raise DataError(
                f"The weight {name} is {value:g} in {place}. Weights must be finite and not "
                "negative: correct it, or leave such rows out with where=."
            )
        if isinstance(source, Local | Orthogonal) and source.domain and np.isfinite(value):
            raise DataError(
                f"{name} is {value!r} in {place}, outside the domain {list(source.domain)} of its "
                "basis. Widen domain=, or leave such rows out with where=."
            )
        raise DataError(
            f"{name} is {value} in {place}, which cannot be fitted. Correct it, or leave such rows "
            "out with where=."
        )


def _both(flags: Flags, others: Flags | None) -> Flags:
    return flags if others is None else apply(np.logical_and, flags, others, dtype=np.bool_)


def first_fraction(labels: pa.Array, rows: Indices, *, untyped: bool) -> object:
    """The first label that is a number with a fraction, in these rows or else in all; or None."""
    if not pa.types.is_dictionary(labels.type) or not len(values := labels.dictionary):
        return None  # `as_labels` leaves only whole numbers plain.
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        fractions = to_float64(values) % 1 > 0
    elif untyped and is_text(values.type):
        import pyarrow.compute as pc

        matches = pc.match_substring_regex(values, r"^[-+]?\d*[.,]\d*[1-9]\d*$")
        fractions = view_values(matches, np.bool_)
    else:
        return None
    if not fractions.any():
        return None
    codes = stored_numbers(labels.indices)
    codes = codes[rows] if len(rows) else codes
    found = codes[fractions[codes]]
    return values[found[0]].as_py() if len(found) else None


def blanked(data: pa.RecordBatch, wanted: Flags) -> pa.RecordBatch:
    """The batch with nulls in the rows not wanted, so that no transform meets their values."""
    rows = from_numpy(np.arange(len(wanted)), wanted)
    taken = [without_views(column).take(rows) for column in data.columns]
    return pa.RecordBatch.from_arrays(taken, data.schema.names)
