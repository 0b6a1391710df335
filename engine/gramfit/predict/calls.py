"""`Prediction`: a pass over new rows, to an array, a table or a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.intervals import Intervals, for_intervals
from gramfit.predict.output import checked_target, write_parquet
from gramfit.predict.output_table import output_batch, output_schema
from gramfit.predict.predictor import Predicted, Predictor
from gramfit.predict.reading import NewRows, in_shape_of
from gramfit.predict.some_terms import SomeTerms
from gramfit.sources import Batch
from gramfit_kernels.arrays import Floats

T = TypeVar("T", Floats, pa.RecordBatch)

_CHOICES = {
    "unseen": ("error", "nan"),
    "filtered": ("nan", "predict"),
    "scale": ("response", "link"),
}
_AHEAD_BYTES = 48 << 20  # The most output that a worker makes before its turn to be written.


@dataclass(frozen=True, slots=True)
class PredictionOptions:
    """From `keep` to `level`, they say what a table holds beside the predictions."""

    unseen: str = "error"
    filtered: str = "nan"
    scale: str = "response"
    keep: str | Sequence[str] | None = ()
    residuals: bool = False
    interval: str | None = None
    level: float = 0.95
    derivative: str | None = None
    terms: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, (first, second) in _CHOICES.items():
            if (value := getattr(self, name)) not in (first, second):
                hint = ", which gives null in a table or a file" * (second == "nan")
                raise FormulaError(
                    f'{name}={value!r} is unknown. Use "{first}" or "{second}"{hint}.'
                )
        if not isinstance(self.derivative, str | None):
            raise FormulaError('derivative= takes one column, as in "x". Predict once for each.')
        if self.derivative is not None and (self.residuals or self.interval == "prediction"):
            raise FormulaError(
                "A derivative is never observed, so it has no residuals and no prediction "
                'interval. Use interval="confidence".'
            )
        if self.terms is not None and self.interval == "prediction":
            raise FormulaError(
                'A new observation depends on every term. Use interval="confidence" with terms=.'
            )

    @property
    def applies_filter(self) -> bool:
        return self.filtered == "nan"


class Prediction:
    """One pass over a source: call one of `array`, `table` and `write`, then read `counts`."""

    def __init__(self, estimates: Estimates, rows: NewRows, options: PredictionOptions) -> None:
        keep, interval = options.keep, options.interval
        estimates = estimates if interval is None else for_intervals(estimates)
        self._estimates, self._options, self._rows = estimates, options, rows
        self._keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep or ()))
        names = [options.terms] if isinstance(options.terms, str) else options.terms
        self._terms = terms = None if names is None else SomeTerms(estimates, names)
        intervals = (
            None if interval is None else Intervals(estimates, interval, options.level, terms)
        )
        self._source = rows.open(estimates.defaults)
        self._predictor = self._predictor_of(bool(options.residuals), intervals)
        self.counts = PredictionCounts()

    def _predictor_of(self, residuals: bool, intervals: Intervals | None) -> Predictor:
        return Predictor(
            self._estimates,
            self._source,
            keep=self._keep,
            verbatim=self._keep,  # As numbers, 007 and long identifiers would change.
            residuals=residuals,
            intervals=intervals,
            filtered=self._options.applies_filter,
            link_scale=self._options.scale == "link",
            derivative=self._options.derivative,
            terms=self._terms,
        )

    def array(self) -> Floats:
        parts = list(self._results(lambda predicted: predicted.columns["prediction"]))
        values = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])
        return in_shape_of(self._source, self._predictor.request, values)

    def table(self) -> pa.Table:
        schema, batches = self._batches()
        return pa.Table.from_batches(list(batches), schema)

    def write(self, path: str | os.PathLike[str]) -> PredictionCounts:
        target = checked_target(path, self._rows.source, self._source)
        schema, batches = self._batches()
        with closing(batches):
            write_parquet(target, schema, self._keep, batches)
        return replace(self.counts, path=os.fspath(path))

    def _batches(self) -> tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]:
        schema = output_schema(self._predictor, self._source, self._keep)
        self.counts.blank = "null"
        return schema, self._results(lambda predicted: output_batch(predicted, schema))

    def _results(self, finish: Callable[[Predicted], T]) -> Generator[T, None, None]:
        """Each batch's result, in order. A refusal waits for the end, to name every level."""

        def run_ahead(batches: Iterable[Batch]) -> Iterator[tuple[T, PredictionCounts]]:
            # A piece may be a row group of any length. The reader of the results does the rest.
            rest = ((finish(each), each.counts) for each in self._predictor.predicted(batches))
            made, size = [], 0
            while size < _AHEAD_BYTES and (result := next(rest, None)):
                made.append(result)
                size += result[0].nbytes
            return chain(made, rest)

        runner, refuses, refused = self._rows.runner, self._options.unseen == "error", False
        with closing(runner.each(run_ahead, self._source, self._predictor.request)) as pieces:
            for result, counts in chain.from_iterable(pieces):
                self.counts.add(counts)
                refused |= refuses and bool(counts.unseen or counts.inestimable)
                if not refused:
                    yield result
        if refused:
            solution = self._estimates.solution.unpenalised  # It may have lost a smooth's line.
            raise self.counts.refusal(tuple(dict.fromkeys(solution.aliased_names)))
