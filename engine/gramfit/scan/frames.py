"""Dask and Spark DataFrames: sources whose partitions are reduced where they lie."""

import pickle
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

import pyarrow as pa

from gramfit.errors import FormulaError, GramfitError, SourceError
from gramfit.scan.job import FAN_IN, Job, Part, decode_rows, encode_rows
from gramfit.scan.task import Pass
from gramfit.sources import Batch, Piece, Portion, Request, Source, open_source
from gramfit.sources.batching import positions, resolved

V = TypeVar("V")


def open_any(source: Any, **options: Any) -> Source:
    """Open a Dask or Spark DataFrame, or whatever `open_source` can."""
    for module, opener in (("dask.dataframe", DaskFrame), ("pyspark.sql", SparkFrame)):
        # Whoever holds such a frame has imported its library already.
        if isinstance(source, getattr(sys.modules.get(module), "DataFrame", ())):
            if given := [name for name, value in options.items() if value is not None]:
                raise SourceError(
                    f"{given[0]}= says how to read files, but this source is a DataFrame. "
                    "Give the option to the call that made the DataFrame."
                )
            return opener(source)
    return open_source(source, **options)


class _Frame:
    rereadable = True

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def row_count(self) -> None:
        """Counting would compute the frame once more."""

    def _positions(self, request: Request) -> list[int]:
        return positions(list(map(str, self._frame.columns)), request.columns, "the DataFrame")


class DaskFrame(_Frame):
    def schema(self, request: Request) -> pa.Schema:
        from dask.dataframe.utils import meta_nonempty

        sample = meta_nonempty(self._frame._meta).reset_index(drop=True)
        if not any(dtype == "object" for dtype in sample.dtypes):
            return open_source(sample).schema(request)
        # Only the values tell the type of such a column, and the first partitions may have none.
        schemas = (open_source(rows.compute()).schema(request) for rows in self._frame.to_delayed())
        return resolved(next(schemas), schemas, request.columns)

    def pieces(self, request: Request) -> Iterator[Piece]:
        """The rows themselves, a partition at a time, for results that are wanted here."""
        for position, partition in enumerate(self._partitions(request)):
            yield _DaskPartition(partition, request, position)

    def fold(self, task: Pass[V], executor: Any, threads: int | None) -> V:
        """One graph, on the executor if there is one, else wherever Dask computes by default."""
        from dask import delayed

        job = Job.pack(task)
        reduce_partition = delayed(partial(_reduce_pandas, job, task.request), pure=False)
        merge = delayed(partial(Job.merge, job), pure=False)
        nodes = [reduce_partition(rows, i) for i, rows in enumerate(self._partitions(task.request))]
        while len(nodes) > 1:
            nodes = [merge(*nodes[i : i + FAN_IN]) for i in range(0, len(nodes), FAN_IN)]
        if not nodes:
            return task.empty()
        where = {"num_workers": threads} if executor is None else {"scheduler": executor}
        root: Part[V] = nodes[0].compute(**where)
        return root.value

    def _partitions(self, request: Request) -> list[Any]:
        return list(self._frame[list(self._frame.columns[self._positions(request)])].to_delayed())


@dataclass(frozen=True)
class _DaskPartition:
    delayed: Any
    request: Request
    position: int
    portions: tuple[Portion, ...] = ()

    def batches(self) -> Iterator[Batch]:
        return _pandas_batches(self.delayed.compute(), self.request, self.position)


def _pandas_batches(rows: Any, request: Request, position: int) -> Iterator[Batch]:
    for piece in open_source(rows).pieces(request):
        for batch in piece.batches():
            yield batch._replace(origin=f"partition {position} of the Dask DataFrame")


def _reduce_pandas(job: Job[V], request: Request, rows: Any, position: int) -> Part[V]:
    return job.reduce(_pandas_batches(rows, request, position), position)


class SparkFrame(_Frame):
    def schema(self, request: Request) -> pa.Schema:
        from pyspark.sql.pandas.types import to_arrow_schema

        return to_arrow_schema(self._frame.schema)

    def pieces(self, request: Request) -> Iterator[Piece]:
        """The rows themselves, a partition at a time, for results that are wanted here."""
        encoded = self._select(request).mapInArrow(_encode_batches, "rows binary")
        batches = (decode_rows(bytes(row.rows)) for row in encoded.toLocalIterator())
        return map(_Fetched, _located(batches, request, "the Spark DataFrame"))

    def fold(self, task: Pass[V], executor: Any, threads: int | None) -> V:
        """One value a partition comes to the driver, which merges them in order."""
        if executor is not None:
            raise FormulaError("A Spark DataFrame is reduced by Spark itself. Leave out executor=.")
        reduce_partition = partial(_reduce_arrow, Job.pack(task), task.request)
        outcomes = self._select(task.request).mapInArrow(
            reduce_partition, "position long, outcome binary"
        )
        rows = sorted(outcomes.collect(), key=lambda row: row.position)
        values: Iterator[V] = (_value_or_raise(row.outcome) for row in rows)
        return reduce(task.merge, values) if rows else task.empty()

    def _select(self, request: Request) -> Any:
        """The columns under plain names, since Spark reads dots and backticks as syntax."""
        plain = self._frame.toDF(*(f"c{i}" for i in range(len(self._frame.columns))))
        return plain.select(*(f"c{i}" for i in self._positions(request)))


FRAMES = (DaskFrame, SparkFrame)


@dataclass(frozen=True)
class _Fetched:
    batch: Batch
    portions: tuple[Portion, ...] = ()

    def batches(self) -> Iterator[Batch]:
        yield self.batch


def _located(batches: Iterable[pa.RecordBatch], request: Request, origin: str) -> Iterator[Batch]:
    first_row = 0
    for data in batches:
        yield Batch(data.rename_columns(list(request.columns)), origin, first_row)
        first_row += data.num_rows


def _encode_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for data in batches:
        yield pa.record_batch({"rows": [encode_rows(data)]})


def _reduce_arrow(
    job: Job[V], request: Request, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    position = TaskContext.get().partitionId()
    located = _located(batches, request, f"partition {position} of the Spark DataFrame")
    outcome: Part[V] | GramfitError
    try:
        outcome = job.reduce(located, position)
    except GramfitError as error:
        outcome = error  # If raised, Spark would retry it, then bury it in a Java stack trace.
    yield pa.record_batch({"position": [position], "outcome": [pickle.dumps(outcome)]})


def _value_or_raise(pickled: bytes) -> Any:
    outcome = pickle.loads(pickled)
    if isinstance(outcome, GramfitError):
        raise outcome
    return outcome.value
