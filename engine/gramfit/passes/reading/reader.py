"""Turning batches into blocks."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.kinds import is_view
from gramfit.design import Design
from gramfit.design.layout import Input
from gramfit.design.meanings import Meanings
from gramfit.design.variables import Value
from gramfit.expressions.storage import storage_of
from gramfit.formula import Column
from gramfit.passes.model import Model
from gramfit.passes.reading.block import ALL_ROWS, Block, listed
from gramfit.passes.reading.categories import as_labels
from gramfit.passes.reading.conversion import Converter
from gramfit.passes.reading.screening import Screening
from gramfit.passes.reading.selection import Description, Selection
from gramfit.sources.piece import Batch, Strided
from gramfit_kernels.addresses import fill_addresses, list_complete_rows
from gramfit_kernels.arrays import Integers
from gramfit_kernels.columns import ADDRESS, STEP, STORAGE, STRIDED, find_suspects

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
        sources = {label: design.labels[label].source for label in self.labels}
        self._labels_at = {
            label: self.places[source.name]
            for label, source in sources.items()
            if isinstance(source, Column)
        }
        self._reads_in_place = (
            not (design.weights or design.forgetting or -1 in self.stored)
            and len(self._labels_at) == len(self.labels)
            and not (self.labels and any(term[1:] for term in design.formula.absorbed))
        )
        self.is_plain = self._reads_in_place and not self.labels
        only_values = all(isinstance(s, Value) for s in self.sources)
        self._must_screen = not (self.is_plain or only_values)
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
        screen |= self._must_screen
        needs_arrow = screen or not self.is_plain or self.design.where is not None
        data = batch.data if needs_arrow else batch.held
        block = self._in_place(data, shown, screen) if self._reads_in_place else None
        return block or Screening(self, batch).block(shown, screen=screen or self.is_plain)

    def _in_place(
        self, data: pa.RecordBatch | Strided, shown: Meanings | None, screen: bool
    ) -> Block | None:
        """The block, if the kernels can read every input where it lies; it takes little Python.

        None if a NaN is found, or if a filter needs more than its own mask.
        """
        last, schema, size = self._last, data.schema, data.num_rows
        if last is None or not last[0].equals(schema):
            types = schema.types
            storages = tuple(storage_of(types[place]) for place in self.stored)
            # pyarrow 21 crashes if it exports views whose texts are all short.
            has_views = any(is_view(getattr(each, "value_type", each)) for each in types)
            readable = not has_views and all(storage.code >= 0 for storage in storages)
            last = self._last = schema, self.describe(storages) if readable else None
        if last[1] is None or not size:
            return None
        inputs, where = last[1].inputs.copy(), self.design.where
        if isinstance(data, Strided):
            inputs[:, ADDRESS] = data.addresses[self._stored_at]
            inputs[:, STEP] = steps = data.steps[self._stored_at]
            inputs[steps > 0, STORAGE] = STRIDED
            return Block(size, inputs, [data], last[1].stats, size, shown=shown)
        exported, address = _exported(data)
        is_complete = fill_addresses(address, self._stored_at, inputs)
        if where is not None and (screen or self.labels or not is_complete):
            return None
        block = Block(size, inputs, [exported], last[1].stats, size, screened=screen, shown=shown)
        with_nulls = []
        for label, place in self._labels_at.items():
            column, is_level = data.column(place), self.design.labels[label].missing_is_level
            block.labels[label], valid = as_labels(column, missing_is_level=is_level)
            if valid is not None:
                if not 0 < np.count_nonzero(valid) == size - column.null_count:
                    return None  # Its bitmap, if it has one, does not tell which rows lack a label.
                with_nulls.append(place)
        if where is not None:
            block.rows, block.count = listed(self.model.evaluator(data).keep_mask(where), size)
            block.filtered = size - block.count
        elif with_nulls or not is_complete:
            return self._without_nulls(block, address, self.stored + with_nulls)
        elif screen and find_suspects(inputs, size, np.empty(len(inputs), np.int64)):
            return None
        return block

    def _without_nulls(self, block: Block, address: int, checked: list[int]) -> Block | None:
        size, nulls = block.size, np.empty(len(checked), np.int64)
        keep, rows = buffers.empty(size, np.bool_), buffers.empty(size, np.int32)
        places, names = np.array(checked, np.int64), self.request.columns
        count = list_complete_rows(address, places, block.inputs, block.screened, keep, rows, nulls)
        if count < 0:
            return None
        block.rows, block.count = rows[:count] if count < size else ALL_ROWS, count
        by_place = zip(checked, nulls.tolist(), strict=True)
        block.missing = {names[at]: n for at, n in by_place if n}
        return block


@functools.lru_cache(maxsize=8)
def _shared_reader(design: Design) -> Reader:
    """Shared, since a reader remembers what it has learnt of schemas."""
    return Reader(Model(design))


def point_at(data: pa.RecordBatch, places: Integers, inputs: Integers) -> object:
    """Point the inputs at these columns. Gives what keeps them alive, or None if one has a null."""
    exported, address = _exported(data)
    return exported if fill_addresses(address, places, inputs) else None


def _exported(data: pa.RecordBatch) -> tuple[object, int]:
    """What keeps the batch's C structure alive, and its address."""
    exported = data.__arrow_c_array__()[1]
    return exported, _pointer_in(exported, b"arrow_array")
