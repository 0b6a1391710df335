"""Turning batches into blocks."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind
from gramfit.design import Design
from gramfit.design.layout import Input, Weight
from gramfit.design.variables import Phase, Value
from gramfit.expressions.evaluation import Functions, keep_mask
from gramfit.expressions.storage import Storage, storage_of
from gramfit.formula import Column, columns_of
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.conversion import Converter
from gramfit.passes.reading.screening import Screening
from gramfit.sources.piece import Batch
from gramfit.sums.column_stats import ColumnStats
from gramfit_kernels import columns
from gramfit_kernels.addresses import fill_addresses
from gramfit_kernels.arrays import Integers

_Description = tuple[Integers, ColumnStats, list[int]]
"""A block's inputs but for their addresses, its record, and the bytes in each input's values."""

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Reader:
    """Reads a design's inputs and labels, or only those given. Threads may share one.

    When `predicting`, a row for which a term has no value is left out instead of being an error.
    """

    def __init__(
        self,
        design: Design,
        functions: Functions,
        inputs: Collection[Input] | None = None,
        labels: Collection[int] | None = None,
        *,
        predicting: bool = False,
    ) -> None:
        self.design, self.functions, self.predicting = design, functions, predicting
        self._chosen = inputs, labels
        self.sources = [s for s in design.layout.inputs if inputs is None or s in inputs]
        self.labels = tuple(range(len(design.labels)) if labels is None else labels)
        used = [source.expression for source in self.sources]
        used += [design.labels[label].expression for label in self.labels]
        needed = set(columns_of(*used, *filter(None, [design.where])))
        whole = inputs is None and labels is None
        names = tuple(name for name in design.columns if whole or name in needed)
        self._converter = Converter(design, names, predicting=predicting)
        self.request = self._converter.request
        self.places = {name: place for place, name in enumerate(names)}
        # Where each input lies in a batch, or -1 if it must be computed.
        self.stored = [
            self.places[source.expression.name]
            if isinstance(source, Value | Phase | Weight) and isinstance(source.expression, Column)
            else -1
            for source in self.sources
        ]
        self._stored_at = np.array(self.stored, np.int64)
        self.is_plain = not (self.labels or design.weights or -1 in self.stored)
        self._schema: tuple[pa.Schema, _Description | None] | None = None
        self._described = functools.lru_cache(maxsize=16)(self._describe)

    def __reduce__(self) -> tuple[object, ...]:
        make = functools.partial(Reader, predicting=self.predicting)
        return make, (self.design, self.functions, *self._chosen)

    def is_untyped(self, label: int) -> bool:
        """Whether text in this label's column spells what the design knows as other values."""
        source = self.design.labels[label].source
        return isinstance(source, Column) and self.design.columns[source.name] is not Kind.LABEL

    def read(self, batch: Batch, *, screen: bool = True) -> Block:
        """The batch as a block. Unless told to `screen`, it may leave NaNs for a sweep to meet."""
        batch, shown = self._converter.converted(batch)
        block = self._block(batch, screen)
        block.shown = shown
        return block

    def _block(self, batch: Batch, screen: bool) -> Block:
        data = batch.data
        known = self._schema
        if known is None or not known[0].equals(data.schema):
            known = self._schema = data.schema, self._stored_inputs(data.schema)
        if known[1] and not screen and data.num_rows:
            inputs, roundings, _ = known[1]
            inputs = inputs.copy()
            if (exported := point_at(data, self._stored_at, inputs)) is not None:
                block = Block(data.num_rows, inputs, [exported], roundings, count=data.num_rows)
                if self.design.where is not None:
                    block.keep(keep_mask(self.design.where, data, self.functions))
                    block.filtered = block.size - block.count
                return block
        return Screening(self, batch, data.columns).block()

    def _stored_inputs(self, schema: pa.Schema) -> _Description | None:
        """Describe the inputs, if all are stored."""
        types = schema.types
        if not self.is_plain:
            return None
        storages = tuple(storage_of(types[place]) for place in self.stored)
        return self._described(storages) if all(storage.code >= 0 for storage in storages) else None

    def block_of(self, size: int, arrays: list[pa.Array], storages: tuple[Storage, ...]) -> Block:
        described, roundings, widths = self._described(storages)
        inputs = described.copy()
        inputs[:, columns.ADDRESS] = [
            array.buffers()[1].address + array.offset * width if size else 0
            for array, width in zip(arrays, widths, strict=True)
        ]
        return Block(size, inputs, arrays, roundings)

    def _describe(self, storages: tuple[Storage, ...]) -> _Description:
        layout = self.design.layout
        inputs = np.zeros((len(storages), columns.FIELDS), np.int64)
        roundings = ColumnStats.of_no_rows(layout.slots)
        for row, source, storage in zip(inputs, self.sources, storages, strict=True):
            slot = layout.inputs[source]
            role = _ROLES.get(type(source), columns.UNCENTRED)
            row[columns.STORAGE], row[columns.TICKS] = storage.code, storage.ticks
            row[columns.ROLE], row[columns.SLOT] = role, slot
            if role == columns.LINEAR and layout.powered[slot]:
                row[columns.ROLE] = columns.POWERED
            roundings.stored_error[slot] = storage.rounding
        return inputs, roundings, [storage.width for storage in storages]


def point_at(data: pa.RecordBatch, places: Integers, inputs: Integers) -> object:
    """Point the inputs at these columns. Gives what keeps them alive, or None if one has a null."""
    exported = data.__arrow_c_array__()[1]
    found = fill_addresses(_pointer_in(exported, b"arrow_array"), places, inputs)
    return exported if found else None


_ROLES = {Value: columns.LINEAR, Phase: columns.PHASE, Weight: columns.WEIGHT}
