"""The three ways to ask for predictions."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, Literal, TypeVar, overload

import numpy as np
import pyarrow as pa

from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.parallel import Runner
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.intervals import Intervals
from gramfit.predict.output_table import output_batch, output_schema
from gramfit.predict.predictor import Predicted, Predictor
from gramfit.predict.reading import check_choice, open_rows
from gramfit.sources import Batch, Source
from gramfit_kernels.arrays import Floats

T = TypeVar("T", Floats, pa.RecordBatch)

_AHEAD_BYTES = 48 << 20  # The most output that a worker makes before its turn to be written.


@overload
def predict(
    estimates: Estimates, source: Any, *, return_counts: Literal[False] = False, **options: Any
) -> Floats: ...
@overload
def predict(
    estimates: Estimates, source: Any, *, return_counts: Literal[True], **options: Any
) -> tuple[Floats, PredictionCounts]: ...
def predict(
    estimates: Estimates, source: Any, *, return_counts: bool = False, **options: Any
) -> Any:
    """One value an input row, in order; NaN where there is none.

    The options are `unseen`, `filtered`, `threads`, `progress`, `filesystem` and `csv`.
    """
    if wanting_a_table := {"keep", "residuals", "interval", "level"}.intersection(options):
        raise FormulaError(
            f"predict gives a single array, which has no place for {min(wanting_a_table)}=. "
            "Use predict_table or predict_to."
        )
    job = _Job(estimates, source, **options)
    parts = list(job.results(lambda predicted: predicted.columns["prediction"]))
    values = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])
    return (values, job.counts) if return_counts else values


def predict_table(
    estimates: Estimates, source: Any, *, return_counts: bool = False, **options: Any
) -> Any:
    """What `predict_to` would write, as an Arrow table. It takes the same options."""
    job = _Job(estimates, source, **options)
    schema, batches = job.table()
    table = pa.Table.from_batches(list(batches), schema)
    return (table, job.counts) if return_counts else table


def predict_to(
    estimates: Estimates, source: Any, path: str | os.PathLike[str], **options: Any
) -> PredictionCounts:
    """Stream predictions to a Parquet file, which appears whole or not at all.

    The options are those of `predict`, and `keep`, `residuals`, `interval` and `level`.
    """
    from gramfit.predict.output import checked_target, write_parquet

    job = _Job(estimates, source, **options)
    target = checked_target(path, source, job.source)
    schema, batches = job.table()
    with closing(batches):
        write_parquet(target, schema, job.keep, batches)
    job.counts.path = os.fspath(path)
    return job.counts


class _Job:
    """One pass of a predictor over a source."""

    def __init__(
        self,
        estimates: Estimates,
        source: Any,
        *,
        keep: str | Sequence[str] | None = (),
        residuals: bool = False,
        interval: str | None = None,
        level: float = 0.95,
        unseen: str = "error",
        filtered: str = "nan",
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: Any = None,
        csv: Mapping[str, Any] | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            raise TypeError(f"A prediction takes no keyword {min(unknown)!r}. Check its spelling.")
        check_choice("unseen", unseen, "error", "nan")
        check_choice("filtered", filtered, "nan", "predict")
        self._estimates, self._refuses = estimates, unseen == "error"
        self.keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep or ()))
        self._runner = Runner(threads, None, progress)
        intervals = None if interval is None else Intervals(estimates, interval, level)
        self.source: Source = open_rows(source, filesystem, csv, estimates.defaults)
        self._predictor = Predictor(
            estimates,
            self.source,
            keep=self.keep,
            verbatim=self.keep,  # As numbers, 007 and long identifiers would change.
            residuals=bool(residuals),
            intervals=intervals,
            filtered=filtered == "nan",
        )
        self.counts = PredictionCounts()

    def table(self) -> tuple[pa.Schema, Generator[pa.RecordBatch, None, None]]:
        schema = output_schema(self._predictor, self.source, self.keep)
        return schema, self.results(lambda predicted: output_batch(predicted, schema))

    def results(self, finish: Callable[[Predicted], T]) -> Generator[T, None, None]:
        """Each batch's result, in order. A refusal waits for the end, to name every level."""

        def begin(batches: Iterable[Batch]) -> Iterator[tuple[T, PredictionCounts]]:
            # A piece may be a row group of any length. The reader of the results does the rest.
            rest = ((finish(each), each.counts) for each in self._predictor.predicted(batches))
            made, size = [], 0
            while size < _AHEAD_BYTES and (result := next(rest, None)):
                made.append(result)
                size += result[0].nbytes
            return chain(made, rest)

        refused = False
        with closing(self._runner.each(begin, self.source, self._predictor.request)) as pieces:
            for result, counts in chain.from_iterable(pieces):
                self.counts.add(counts)
                refused |= self._refuses and bool(counts.unseen or counts.inestimable)
                if not refused:
                    yield result
        if refused:
            raise self.counts.refusal(self._estimates.aliased)
