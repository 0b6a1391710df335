"""Turning batches into blocks."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gramfit.design import Design
from gramfit.design.layout import Input
from gramfit.design.meanings import Meanings
from gramfit.design.variables import Value
from gramfit.expressions.storage import storage_of
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block, listed
from gramfit.passes.reading.conversion import Converter
from gramfit.passes.reading.screening import Screening
from gramfit.passes.reading.selection import Description, Selection
from gramfit.sources.piece import Batch
from gramfit_kernels.addresses import fill_addresses
from gramfit_kernels.arrays import Integers

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Reader(Selection):
    """Reads a selection from batches. Threads may share one."""

    def __init__(
        self,
        model: Model,
        inputs: Collection[Input] | None = None,
        labels: Collection[int] | None = None,
        *,
        predicting: bool = False,
    ) -> None:
        super().__init__(model, inputs, labels, predicting)
        design, self._chosen = model.design, (inputs, labels)
        self._converter = Converter(design, tuple(self.places), predicting=predicting)
        self.request = self._converter.request
        self._stored_at = np.array(self.stored, np.int64)
        self.is_plain = not (
            self.labels or design.weights or design.forgetting or -1 in self.stored
        )
        only_values = all(isinstance(s, Value) for s in self.sources)
        self._must_screen = self.is_plain or not only_values  # Unless read where it lies.
        self._last: tuple[pa.Schema, Description | None] | None = None

    @staticmethod
    def of(model: Model) -> Reader:
        """The reader of all the model's inputs."""
        return Reader(model) if model.functions else _shared_reader(model.design)

    def __reduce__(self) -> tuple[object, ...]:
        make = functools.partial(Reader, predicting=self.predicting)
        return make, (self.model, *self._chosen)

    def of_labels(self, labels: Collection[int]) -> Reader:
        """A reader of these labels and no inputs."""
        return Reader(self.model, (), labels)

    def read(self, batch: Batch, *, screen: bool = True) -> Block:
        """The batch as a block. Unless told to `screen`, it may leave NaNs for a sweep to meet."""
        batch, shown = self._converter.converted(batch)
        block = self._unscreened(batch.data, shown) if self.is_plain and not screen else None
        return block or Screening(self, batch).block(shown, screen=screen or self._must_screen)

    def _unscreened(self, data: pa.RecordBatch, shown: Meanings | None) -> Block | None:
        """The block, if the kernels can read every input where it lies and none has a null."""
        last, schema, size = self._last, data.schema, data.num_rows
        if last is None or not last[0].equals(schema):
            types = schema.types
            storages = tuple(storage_of(types[place]) for place in self.stored)
            readable = all(storage.code >= 0 for storage in storages)
            last = self._last = schema, self.describe(storages) if readable else None
        if last[1] is None or not size:
            return None
        inputs, stats = last[1].inputs.copy(), last[1].stats
        if (exported := point_at(data, self._stored_at, inputs)) is None:
            return None
        if self.design.where is None:
            return Block(size, inputs, [exported], stats, size, shown=shown)
        rows, count = listed(self.model.evaluator(data).keep_mask(self.design.where), size)
        filtered = size - count
        return Block(size, inputs, [exported], stats, count, rows, filtered=filtered, shown=shown)


@functools.lru_cache(maxsize=8)
def _shared_reader(design: Design) -> Reader:
    """Shared, since a reader remembers what it has learnt of schemas."""
    return Reader(Model(design))


def point_at(data: pa.RecordBatch, places: Integers, inputs: Integers) -> object:
    """Point the inputs at these columns. Gives what keeps them alive, or None if one has a null."""
    exported = data.__arrow_c_array__()[1]
    found = fill_addresses(_pointer_in(exported, b"arrow_array"), places, inputs)
    return exported if found else None
