"""The pass that summarises a few variables, reading only the columns that they need."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base.kinds import Kind, kind_of
from gramfit.errors import DataError
from gramfit.expressions.floats import stored_numbers, ticks_of, to_float64
from gramfit.formula import Column, Expression, columns_of, name_of
from gramfit.passes.model import Model
from gramfit.passes.reading.conversion import Converter
from gramfit.passes.reading.screening import blanked
from gramfit.sources.piece import Batch
from gramfit_kernels.arrays import Flags, Floats, Integers
from gramfit_kernels.compiling import warm
from gramfit_kernels.summaries import add_moments, count_bins, find_ends, select_bins


class FiniteValues:
    """One batch of a variable's finite values, in the rows that count.

    Any other value is left for the main pass, which refuses it, naming the row, if that is used.
    """

    def __init__(self, array: pa.Array, keep: Flags | None, repeats: Floats | None) -> None:
        self._array, self._keep, self._repeats = array, keep, repeats
        self._rows: slice | Integers = slice(None)
        self.values = to_float64(array)
        if keep is not None or not self._find_ends():
            finite = np.isfinite(self.values)
            self._rows = np.flatnonzero(finite if keep is None else finite & keep)
            self.values = self.values.take(self._rows)
            self._find_ends()
        self.repeats = None if repeats is None else repeats[self._rows]

    def _find_ends(self) -> bool:
        """Whether they are finite. With no values, both are NaN."""
        ends = np.empty(2)
        find_ends(self.values.view(np.int64), ends.view(np.int64))
        self.low, self.high = ends.tolist()
        return math.isfinite(self.low) and math.isfinite(self.high)

    def between(self, low: float, high: float) -> FiniteValues:
        values = to_float64(self._array)
        inside = (values >= low) & (values <= high)
        keep = inside if self._keep is None else inside & self._keep
        return FiniteValues(self._array, keep, self._repeats)

    def exact(self) -> tuple[NDArray[Any], int]:
        """The values as floats or, where those would round, as int64; and how many make a unit."""
        if kind_of(self._array.type) in (Kind.TIME, Kind.DURATION):
            ticks, per_second = ticks_of(self._array)
            return ticks[self._rows], per_second
        if self._array.type == pa.int64():
            return stored_numbers(self._array)[self._rows], 1
        return self.values, 1


class Summary(Protocol):
    def add(self, finite: FiniteValues) -> None: ...

    def finish(self) -> None:
        """Let go of what only `add` needs."""

    def merge(self, other: Self) -> None:
        """Take in the other's rows, leaving it as it was."""


@dataclass(slots=True)
class Extent:
    low: float = math.inf
    high: float = -math.inf

    def add(self, finite: FiniteValues) -> None:
        if len(finite.values):
            self.merge(Extent(finite.low, finite.high))

    def finish(self) -> None:
        pass

    def merge(self, other: Extent) -> None:
        # Adding 0.0 makes -0.0 the same as 0.0, whichever comes first.
        self.low, self.high = min(self.low, other.low) + 0.0, max(self.high, other.high) + 0.0


class SummaryPass:
    """Fills a copy of each blank summary with the values of its variable."""

    def __init__(self, blanks: list[tuple[Expression, Summary]], model: Model) -> None:
        design = model.design
        self._blanks, self._model = blanks, model
        self._where, self._weights = design.where, design.weights
        self._repeated = design.options.weight_kind == "frequency"
        names = columns_of(*(x for x, _ in blanks), *filter(None, [self._where, self._weights]))
        self._converter = Converter(design, names, predicting=False)
        self.request = self._converter.request

    def empty(self) -> list[Any]:
        return [copy.deepcopy(blank) for _, blank in self._blanks]

    def reduce(self, batches: Iterable[Batch], position: int) -> list[Any]:
        summaries = self.empty()
        for batch in batches:
            by_variable = self._finite_values(self._converter.converted(batch)[0])
            for (variable, _), summary in zip(self._blanks, summaries, strict=True):
                summary.add(by_variable[variable])
        for summary in summaries:
            summary.finish()
        return summaries

    def _finite_values(self, batch: Batch) -> dict[Expression, FiniteValues]:
        data, keep, weights = batch.data, None, None
        variables = dict.fromkeys(variable for variable, _ in self._blanks)
        try:
            if self._where is not None:
                keep = self._model.evaluator(data).keep_mask(self._where)
                if not all(isinstance(x, Column | None) for x in (*variables, self._weights)):
                    data = blanked(data, keep)
            if self._weights is not None:
                weights = to_float64(self._numbers(self._weights, data))
                positive = (weights > 0) & (weights < math.inf)
                keep = positive if keep is None else keep & positive
            repeats = weights if self._repeated else None
            return {x: FiniteValues(self._numbers(x, data), keep, repeats) for x in variables}
        except DataError as error:
            raise DataError(f"In {batch.origin}: {error}") from error.__cause__

    def _numbers(self, expression: Expression, data: pa.RecordBatch) -> pa.Array:
        array = self._model.evaluator(data).values(expression)
        if kind_of(array.type) in (Kind.LABEL, Kind.OTHER):
            raise DataError(
                f"{name_of(expression)} is of type {array.type}, but the model takes it as a "
                "number. Store it alike in all the data."
            )
        return array

    def merge(self, total: list[Any], part: list[Any]) -> list[Any]:
        for summary, other in zip(total, part, strict=True):
            summary.merge(other)
        return total

    def warm(self) -> None:
        warm(add_moments, count_bins, find_ends, select_bins)
