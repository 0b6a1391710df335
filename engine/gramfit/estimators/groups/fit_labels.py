"""The labels of many fits: a group's, a response's name, or both."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.expressions.label_values import as_arrow
from gramfit.formula import name_of
from gramfit.solve.groups.partition import Partition


class FitLabels:
    """Fits are numbered by group, and within a group by response."""

    def __init__(self, model: Design, partition: Partition | None) -> None:
        self.partition = partition
        self.by = tuple(name_of(model.labels[label].expression) for label in model.by)
        self.responses = tuple(map(name_of, model.formula.responses))
        self._names_response = len(self.responses) > 1 or not self.by
        self.headings = self.by + ("response",) * self._names_response

    def find(self, key: Any) -> int:
        """The number of the fit, or -1."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if len(parts) != len(self.headings):
            return -1
        response = parts.pop() if self._names_response else self.responses[0]
        if not isinstance(response, str) or response not in self.responses:
            return -1
        group = 0 if self.partition is None else self.partition.group_index.of_labels(parts)
        return -1 if group < 0 else group * len(self.responses) + self.responses.index(response)

    def at(self, numbers: Any) -> list[Any]:
        """The labels of these fits."""
        columns = [
            values[codes].tolist()
            if isinstance(values, np.ndarray)
            else [values[code] for code in codes.tolist()]
            for values, codes in self._columns(numbers)
        ]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def arrays(self, numbers: Any) -> list[pa.Array]:
        """A column for each heading."""
        return [as_arrow(values).take(from_numpy(at)) for values, at in self._columns(numbers)]

    def _columns(self, numbers: Any) -> list[tuple[Any, Any]]:
        """For each heading, its distinct values and the place among them of each fit's."""
        groups, responses = np.divmod(numbers, len(self.responses))
        columns = [(values, codes[groups]) for values, codes in self._levels]
        return columns + [(self.responses, responses)] * self._names_response

    @cached_property
    def _levels(self) -> list[tuple[Any, Any]]:
        """For each `by` label, its values by code, and each group's code."""
        if (partition := self.partition) is None:
            return []
        every = (partition.sums.levels[label] for label in partition.by)
        values = (of.stored if isinstance(of.stored, np.ndarray) else of.values() for of in every)
        return list(zip(values, partition.codes, strict=True))
