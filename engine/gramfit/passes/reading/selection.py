"""Which of a design's inputs and labels are read, and how the kernels are told of them."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gramfit.base.kinds import Kind
from gramfit.design.layout import Input, Weight
from gramfit.design.variables import Phase, Unsummed, Value
from gramfit.expressions.storage import Storage
from gramfit.formula import Column, columns_of
from gramfit.passes.model import Model
from gramfit.sums.column_stats import ColumnStats
from gramfit_kernels import columns
from gramfit_kernels.arrays import Integers

_ROLES = {Value: columns.LINEAR, Phase: columns.PHASE, Weight: columns.WEIGHT}


class Description(NamedTuple):
    """What the blocks of one set of storage types share. Copy it before filling it in."""

    inputs: Integers  # All but the addresses.
    stats: ColumnStats  # Blank but for the rounding of each type.


class Selection:
    """A design's inputs and labels, or only those given.

    When `predicting`, a row for which a term has no value is left out instead of being an error.
    """

    def __init__(
        self,
        model: Model,
        inputs: Collection[Input] | None,
        labels: Collection[int] | None,
        predicting: bool,
    ) -> None:
        design = model.design
        self.model, self.design, self.predicting = model, design, predicting
        self.sources = [s for s in design.layout.inputs if inputs is None or s in inputs]
        self.labels = tuple(range(len(design.labels)) if labels is None else labels)
        used = [source.expression for source in self.sources]
        used += [design.labels[label].expression for label in self.labels]
        needed = set(columns_of(*used, *filter(None, [design.where])))
        whole = inputs is None and labels is None
        names = (name for name in design.columns if whole or name in needed)
        self.places = {name: place for place, name in enumerate(names)}
        # Where each input lies in a batch, or -1 if it must be computed.
        self.stored = [
            self.places[source.expression.name]
            if isinstance(source, Value | Phase | Unsummed | Weight)
            and isinstance(source.expression, Column)
            else -1
            for source in self.sources
        ]
        self.describe = functools.lru_cache(maxsize=16)(self._describe)

    def is_untyped(self, label: int) -> bool:
        """Whether text in this label's column spells what the design knows as other values."""
        source = self.design.labels[label].source
        return isinstance(source, Column) and self.design.columns[source.name] is not Kind.LABEL

    def _describe(self, storages: tuple[Storage, ...]) -> Description:
        layout = self.design.layout
        inputs = np.zeros((len(storages), columns.FIELDS), np.int64)
        stats = ColumnStats.of_no_rows(layout.slots)
        for row, source, storage in zip(inputs, self.sources, storages, strict=True):
            slot = layout.inputs[source]
            role = _ROLES.get(type(source), columns.UNCENTRED)
            row[columns.STORAGE], row[columns.TICKS] = storage.code, storage.ticks
            row[columns.ROLE], row[columns.SLOT] = role, slot
            if role == columns.LINEAR and layout.powered[slot]:
                row[columns.ROLE] = columns.POWERED
            stats.stored_error[slot] = storage.rounding
        return Description(inputs, stats)
