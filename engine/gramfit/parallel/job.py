"""A pass packed for other processes, and what those processes do with it."""

import copy
import pickle
import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, Generic, TypeVar

import pyarrow as pa

from gramfit.base.blas import one_blas_thread
from gramfit.errors import FormulaError, StateError
from gramfit.parallel.task import Pass, Reduced, reduce_batches
from gramfit.sources.piece import Batch

V = TypeVar("V")

FAN_IN = 4  # Values to a merge, in every tree.


@dataclass(frozen=True)
class Job(Generic[V]):
    """The pass stays pickled until the worker has checked that it runs the driver's version."""

    version: str
    pickled_task: bytes
    nonce: str  # No two jobs are equal, so an engine cannot answer one from another's results.

    @staticmethod
    def pack(task: Pass[V]) -> "Job[V]":
        task.warm()
        return Job(installed_version(), _pickle(task), uuid.uuid4().hex)

    def reduce(self, batches: Iterable[Batch], position: int) -> Reduced[V]:
        task = self._unpack()
        with one_blas_thread():
            return reduce_batches(task.reduce, batches, position)

    def merge(self, first: Reduced[V], *rest: Reduced[V]) -> Reduced[V]:
        """Merge into a copy: the engine keeps the inputs, and may run this again."""
        return merge_in_order(self._unpack(), copy.deepcopy(first), *rest)

    def _unpack(self) -> Pass[V]:
        if installed_version() != self.version:
            raise StateError(
                f"A worker runs gramfit {installed_version()} and the driver runs {self.version}, "
                "so their sums may not mean the same. Install one version on every machine."
            )
        task: Pass[V] = pickle.loads(self.pickled_task)
        return task


def merge_in_order(task: Pass[V], *parts: Reduced[V]) -> Reduced[V]:
    """Merge from the left, into the first part's value."""
    value = reduce(task.merge, (part.value for part in parts))
    pieces = tuple(piece for part in parts for piece in part.pieces)
    return Reduced(value, sum(part.rows for part in parts), pieces)


@cache
def installed_version() -> str:
    from importlib.metadata import version

    return version("gramfit")


def _pickle(task: Pass[Any]) -> bytes:
    # Dask and Spark each bring a cloudpickle, which can send lambdas and a notebook's functions.
    pickler = sys.modules.get("cloudpickle") or sys.modules.get("pyspark.cloudpickle") or pickle
    try:
        pickled: bytes = pickler.dumps(task)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise FormulaError(
            f"The model cannot be sent to the workers: {error}. "
            "Define each of its functions at the top level of a module that they can import."
        ) from error
    return pickled


def encode_rows(data: pa.RecordBatch) -> bytes:
    """Arrow's stream format holds only a slice's own rows, where a pickle holds its parent's."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write_batch(data)
    encoded: bytes = sink.getvalue().to_pybytes()
    return encoded


def decode_rows(encoded: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(encoded).read_next_batch()
