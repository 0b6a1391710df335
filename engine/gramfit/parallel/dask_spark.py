"""Dask and Spark DataFrames: sources whose partitions are reduced where they lie."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import pyarrow as pa

from gramfit.errors import FormulaError, GramfitError, SourceError
from gramfit.parallel.job import FAN_IN, Job, decode_rows, encode_rows, merge_in_order
from gramfit.parallel.task import Parts, Pass, Reduced
from gramfit.sources import Batch, Piece, Request, Source, open_source
from gramfit.sources.arrow_types import unordered_field, with_order
from gramfit.sources.batching import positions, resolved
from gramfit.sources.to_arrow import UNUSABLE

V = TypeVar("V")
_ReadPandas = Callable[[Any, int], Iterator[Batch]]
_INSTANTS = pa.timestamp("us", "UTC")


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

    def _names(self, request: Request) -> list[str]:
        return request.renamed(list(map(str, self._frame.columns)))

    def _positions(self, request: Request) -> list[int]:
        return positions(self._names(request), request.columns, "the DataFrame")


class DaskFrame(_Frame):
    def schema(self, request: Request) -> pa.Schema:
        sample = self._frame._meta.reset_index(drop=True)
        if not any(dtype == "object" for dtype in sample.dtypes):
            schema = open_source(sample).schema(request)
        else:
            # Only the values tell such a column's type, and the first partitions may have none.
            partitions = self._frame.to_delayed()
            schemas = (open_source(rows.compute()).schema(request) for rows in partitions)
            schema = resolved(next(schemas), schemas, request.columns)
        unordered = self._unordered(request)
        return pa.schema(unordered_field(f) if f.name in unordered else f for f in schema)

    def _unordered(self, request: Request) -> frozenset[str]:
        """The categoricals whose levels each partition finds for itself, in any order."""
        from dask.dataframe.utils import has_known_categories

        columns = zip(self._names(request), self._frame._meta.items(), strict=True)
        return frozenset(
            name
            for name, (_, column) in columns
            if column.dtype == "category"
            and not (column.cat.ordered or has_known_categories(column))
        )

    def pieces(self, request: Request) -> Iterator[Piece]:
        """The rows themselves, a partition at a time, for results that are wanted here."""
        read = partial(_pandas_batches, request, self._unordered(request))
        for position, partition in enumerate(self._partitions(request)):
            yield Piece(partial(_computed, read, partition, position))

    def reduce(self, task: Pass[V], executor: Any, threads: int | None) -> Parts[V]:
        """One graph, on the executor if there is one, else wherever Dask computes by default."""
        from dask import delayed

        job = Job.pack(task)
        read = partial(_pandas_batches, task.request, self._unordered(task.request))
        reduce_partition = delayed(partial(_reduce_pandas, job, read), pure=False)
        merge = delayed(partial(Job.merge, job), pure=False)
        nodes = [reduce_partition(rows, i) for i, rows in enumerate(self._partitions(task.request))]
        while len(nodes) > 1:
            nodes = [merge(*nodes[i : i + FAN_IN]) for i in range(0, len(nodes), FAN_IN)]
        where = {"num_workers": threads} if executor is None else {"scheduler": executor}
        if nodes:
            yield nodes[0].compute(**where)

    def _partitions(self, request: Request) -> list[Any]:
        return list(self._frame[list(self._frame.columns[self._positions(request)])].to_delayed())


def _computed(read: _ReadPandas, partition: Any, position: int) -> Iterator[Batch]:
    return read(partition.compute(), position)


def _pandas_batches(
    request: Request, unordered: frozenset[str], rows: Any, position: int
) -> Iterator[Batch]:
    for piece in open_source(rows).pieces(request):
        for batch in piece.batches():
            data = batch.data
            for name in unordered.intersection(request.columns):
                at = request.columns.index(name)
                data = data.set_column(at, name, with_order(data.column(at), False))
            yield Batch(data, f"partition {position} of the Dask DataFrame", batch.first_row)


def _reduce_pandas(job: Job[V], read: _ReadPandas, rows: Any, position: int) -> Reduced[V]:
    return job.reduce(read(rows, position), position)


class SparkFrame(_Frame):
    def schema(self, request: Request) -> pa.Schema:
        fields = zip(self._names(request), self._frame.schema, strict=True)
        return pa.schema((name, _arrow_type(field.dataType)) for name, field in fields)

    def pieces(self, request: Request) -> Iterator[Piece]:
        """The rows themselves, a partition at a time, for results that are wanted here."""
        encoded = self._select(request).mapInArrow(_encode_batches, "rows binary")
        batches = (decode_rows(bytes(row.rows)) for row in encoded.toLocalIterator())
        located = _located(batches, request, "the Spark DataFrame")
        return (Piece.holding([batch]) for batch in located)

    def reduce(self, task: Pass[V], executor: Any, threads: int | None) -> Parts[V]:
        """One value a partition comes to the driver, which merges them in order."""
        if executor is not None:
            raise FormulaError("A Spark DataFrame is reduced by Spark itself. Leave out executor=.")
        reduce_partition = partial(_reduce_arrow, Job.pack(task), task.request)
        outcomes = self._select(task.request).mapInArrow(
            reduce_partition, "position long, outcome binary"
        )
        rows = sorted(outcomes.collect(), key=lambda row: row.position)
        if rows:
            yield reduce(partial(merge_in_order, task), (_unpickled(row.outcome) for row in rows))

    def _select(self, request: Request) -> Any:
        """The columns under plain names, since Spark reads dots and backticks as syntax."""
        plain = self._frame.toDF(*(f"c{i}" for i in range(len(self._frame.columns))))
        return plain.select(*(f"c{i}" for i in self._positions(request)))


FRAMES = (DaskFrame, SparkFrame)


def _arrow_type(spark_type: Any) -> pa.DataType:
    """Spark's timestamps are instants with no zone. They are read in UTC, as in its files."""
    from pyspark.sql.pandas.types import to_arrow_type
    from pyspark.sql.types import TimestampType

    if isinstance(spark_type, TimestampType):
        return _INSTANTS
    try:
        return to_arrow_type(spark_type)
    except (TypeError, AssertionError):  # No type of Arrow's, or a timestamp within another type.
        return UNUSABLE


def _located(batches: Iterable[pa.RecordBatch], request: Request, origin: str) -> Iterator[Batch]:
    first_row = 0
    for data in batches:
        for at, stored in enumerate(data.schema.types):
            if getattr(stored, "tz", None):  # The session's.
                data = data.set_column(at, "", data.column(at).view(_INSTANTS))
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
    outcome: Reduced[V] | GramfitError
    try:
        outcome = job.reduce(located, position)
    except GramfitError as error:
        outcome = error  # If raised, Spark would retry it, then bury it in a Java stack trace.
    yield pa.record_batch({"position": [position], "outcome": [pickle.dumps(outcome)]})


def _unpickled(pickled: bytes) -> Any:
    outcome = pickle.loads(pickled)
    if isinstance(outcome, GramfitError):
        raise outcome
    return outcome
