"""What makes a weighted least-squares problem one step of a generalised linear model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design.layout import Key
from gramfit.solve import digits
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.solution import Solution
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


class SeparatingStep(NamedTuple):
    """Two steps of Newton's method, between which only separated rows' fitted values moved."""

    after: Solution
    before: Solution


LeftOut = tuple[DroppedLevels | SeparatingStep, ...]
"""Each applies to the rows that the earlier ones keep."""


class WorkingRule(Protocol):
    """How a generalised linear model makes weights and residuals of a solution's fitted values."""

    @property
    def left_out(self) -> LeftOut: ...

    @property
    def others(self) -> Sequence[Solution]:
        """The solutions whose fitted values it needs too."""

    @property
    def is_final(self) -> bool:
        """Whether it gives the weights and the residuals that the solution's own sums had."""

    @property
    def plain_model(self) -> int | None:
        """The kernels' number for the likelihood, if it only linearises that at the solution.

        A sweep may then do its work. The statistic is the totals of `likelihoods.linearise`,
        followed by any `response_statistic`.
        """

    @property
    def response_statistic(self) -> Callable[[Observed], Floats] | None:
        """What it adds up of the rows that needs no fitted values."""

    @property
    def observations(self) -> float: ...

    @property
    def dispersion(self) -> float: ...

    @property
    def has_known_dispersion(self) -> bool: ...

    def __call__(self, rows: Observed) -> Working: ...

    def warm(self) -> None: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkingSolution(Solution):
    """A solution with the rule that gives its rows' weights, and that has left out singletons."""

    rule: WorkingRule

    @staticmethod
    def under(rule: WorkingRule, parts: Solution) -> WorkingSolution:
        return WorkingSolution(parts.system, parts.solved, parts.counts, parts.effects, rule=rule)

    def _solved_with(self, effects: Effects) -> WorkingSolution:
        return WorkingSolution.under(self.rule, super()._solved_with(effects))

    @cached_property
    def observations(self) -> Floats:
        return np.full(1, float(self.rule.observations))

    @cached_property
    def hides_residuals(self) -> Flags:
        return np.zeros((1, 1), np.bool_)

    @property
    def row_variance(self) -> Floats:
        return np.full((1, 1), self.rule.dispersion)

    @cached_property
    def residual_variance(self) -> Floats:
        """A working residual may be huge where its weight is tiny, so the dispersion caps it."""
        return np.minimum(super().residual_variance, self.rule.dispersion)

    def digits(self, response: int, error: digits.Error | None = None) -> Floats:
        """The standard errors do not depend on the working residuals' squares."""
        error = error or self.errors(response).total()
        return super().digits(response, error._replace(rss=0 * error.rss))

    def _judged_rss(self, response: int) -> Floats:
        return np.nan_to_num(self.residual_variance * self.df_resid[:, None])
