"""The null model, which is fitted on the passes of the full one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gramfit.estimators.glm.families import RowTotals


@dataclass
class NullModel:
    """A constant beside the offset, by safeguarded Newton steps."""

    constant: float
    is_free: bool  # If not, the model has no constant.
    deviance: float | None = None  # Once it has converged.
    totals: RowTotals | None = None  # Where it was last evaluated.
    low: float = -math.inf
    high: float = math.inf
    longest_step: float = 2.0

    @property
    def next_constant(self) -> float | None:
        """Where the next pass should evaluate it, if anywhere."""
        return self.constant if self.deviance is None else None

    def update(self, totals: RowTotals) -> None:
        if self.deviance is not None:
            return
        self.totals = totals
        step = totals.score / totals.curvature if self.is_free else 0.0
        if abs(step) < 1e-5:
            self.deviance = max(0.0, totals.deviance - step * totals.score)
            return
        self.low, self.high = (self.constant, self.high) if step > 0 else (self.low, self.constant)
        self.constant += min(max(step, -self.longest_step), self.longest_step)
        self.longest_step *= 2
        if not self.low < self.constant < self.high:
            self.constant = (self.low + self.high) / 2
