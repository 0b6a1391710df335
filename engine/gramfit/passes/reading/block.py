"""One batch, ready for the kernels."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base import buffers
from gramfit.design.meanings import Meanings
from gramfit.sums.column_stats import ColumnStats
from gramfit.sums.time_spans import Spans
from gramfit_kernels import columns
from gramfit_kernels.arrays import Flags, Floats, Indices, Integers
from gramfit_kernels.key_index import list_rows
from gramfit_kernels.sweep import Linearisation

ALL_ROWS = np.empty(0, np.int32)


@dataclass(slots=True)
class Block:
    """Where each input column lies, each label's column, and the rows that count.

    Any `codes` are the earlier fit's level codes of the rows that count.
    """

    size: int
    inputs: Integers  # As `gramfit_kernels.columns` describes. Reading is all that is allowed.
    arrays: list[Any]  # What `inputs` points into, kept alive here.
    stats: ColumnStats  # Blank but for the rounding of each slot's values.
    count: int
    rows: Indices = field(default_factory=lambda: ALL_ROWS)  # Empty if all count, or none does.
    labels: dict[int, pa.Array | Indices] = field(default_factory=dict)
    codes: dict[int, Indices] = field(default_factory=dict)
    screened: bool = False  # If not, values in the rows that count may be NaN or infinite.
    filtered: int = 0
    weightless: int = 0
    outside: int = 0  # Rows for which a term has no value; an error except when predicting.
    missing: dict[str, int] | None = None
    shown: Meanings | None = None  # What the batch showed of its columns, for the model to learn.
    sampling_weights: Floats | None = None  # Of a sample: the rows that each one stands for.
    linearisation: Linearisation | None = None  # If the sweep is to find the weights.
    window: int = 0  # With a half-life, this and the next are as in `Sums`.
    spans: Spans = ()

    def positions(self) -> Indices:
        """The rows that count, listed even if all do."""
        return self.rows if self.count < self.size else np.arange(self.size, dtype=np.int32)

    def part(self, chosen: Indices | Integers) -> Block:
        """Those of the rows that count which have these places among them."""
        rows = self.rows[chosen] if len(self.rows) else np.ascontiguousarray(chosen, np.int32)
        codes = {label: each[chosen] for label, each in self.codes.items()}
        return replace(self, rows=rows, count=len(rows), codes=codes)

    def stored(self, slot: int) -> NDArray[Any]:
        """An input's values in the rows that count. They may last only as long as the block."""
        (column,) = self.inputs[self.inputs[:, columns.SLOT] == slot]
        is_strided = column[columns.STORAGE] == columns.STRIDED
        dtype = columns.STORAGES[columns.FLOAT64 if is_strided else column[columns.STORAGE]]
        step = int(column[columns.STEP]) if is_strided else 1
        length = ((self.size - 1) * step + 1) * dtype.itemsize
        memory = (ctypes.c_char * length).from_address(int(column[columns.ADDRESS]))
        values = np.frombuffer(memoryview(memory), dtype)[::step]
        return values[self.rows] if self.count < self.size else values

    def with_inputs(self, by_slot: Mapping[int, tuple[int, Floats]]) -> Block:
        """With these roles and values, one for each row that counts, in place of any it has."""
        inputs = [each for each in self.inputs.tolist() if each[columns.SLOT] not in by_slot]
        for slot, (role, values) in by_slot.items():
            new = [0] * columns.FIELDS
            new[columns.ADDRESS], new[columns.STORAGE] = values.ctypes.data, columns.BY_USED_ROW
            new[columns.TICKS], new[columns.SLOT], new[columns.ROLE] = 1, slot, role
            inputs.append(new)
        return replace(self, inputs=np.array(inputs, np.int64), arrays=[*self.arrays, by_slot])


def listed(keep: Flags | None, size: int) -> tuple[Indices, int]:
    """A block's `rows` and `count`, given which of its rows count, or None if all do."""
    if keep is None:
        return ALL_ROWS, size
    rows = buffers.empty(size, np.int32)
    count = list_rows(keep, rows)
    return rows[:count] if count < size else ALL_ROWS, count
