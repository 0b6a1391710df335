"""What makes a weighted least-squares problem one step of a generalised linear model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramfit.design.layout import Key
from gramfit.solve.sparse_vectors import Codes
from gramfit.sums.table import Table
from gramfit_kernels.arrays import Flags, Floats


class Observed(NamedTuple):
    """A run of rows."""

    y: Floats
    offset: Floats | None
    weights: Floats | None  # The model's own.
    fitted: list[Floats]  # Xβ, without the offset: the solution's, then that of each other one.


class Working(NamedTuple):
    """The working values of a run of rows."""

    weights: Floats
    residuals: Floats
    response: Floats | None = None  # For the next step.
    statistic: float | Floats = 0.0  # Whatever the rule wants added up over the rows.


class DroppedLevels(NamedTuple):
    """Levels of a category or a fixed effect, whose rows are left out."""

    key: Key
    table: Table  # Numbers the levels.
    flags: Flags

    def holds(self, codes: Codes) -> Flags:
        """Which rows, given their codes, are at these levels."""
        own = [np.maximum(codes[label], 0) for label in self.key]
        levels = self.table.find(own) if own[1:] else own[0]
        return np.array(self.flags.take(levels, mode="clip"), copy=None)
