"""The `WorkingRule` of each kind of pass, and the pass itself."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from gramfit.estimators.glm.families import Family, RowTotals
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.residuals import FittedRows
from gramfit.passes.reweight import NewWeights, Reweighting
from gramfit.solve.solution import LeftOut, Solution
from gramfit.solve.working import Observed, Working
from gramfit.sums.sums import Sums
from gramfit_kernels import likelihoods
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm


class Point(NamedTuple):
    """η less the offset: a constant, plus a share of each of some solutions' fitted values.

    The solutions' bases may differ with their weights, so their coefficients cannot be mixed.
    """

    solutions: tuple[Solution, ...]
    shares: tuple[float, ...]
    constant: float = 0.0

    @staticmethod
    def at(solution: Solution) -> Point:
        return Point((solution,), (1.0,))

    def towards(self, solution: Solution, length: float) -> Point:
        """The point that lies this fraction of the way to the solution."""
        if length == 1:
            return Point.at(solution)
        shares = (length, *((1 - length) * share for share in self.shares))
        return Point((solution, *self.solutions), shares, (1 - length) * self.constant)

    @property
    def solution(self) -> Solution | None:
        """The solution that it is at, if any."""
        return self.solutions[0] if self.shares == (1.0,) else None


class StepSize(NamedTuple):
    """As `likelihoods.measure_step` gives it."""

    quartic: float
    moving: float
    receding: float
    opposing: float


class Statistics(NamedTuple):
    """What a pass of Newton's method adds up. Those that were not asked for are 0."""

    totals: RowTotals
    null: RowTotals
    step: StepSize
    saturated: float
    fractions: float  # The responses that are not whole numbers.
    squares: float  # The weighted sum of the squared working residuals.

    @staticmethod
    def of(sums: float | Floats) -> Statistics:
        each = np.asarray(sums).tolist()
        return Statistics(
            RowTotals(*each[:4]), RowTotals(*each[4:8]), StepSize(*each[8:12]), *each[12:]
        )


@dataclass(frozen=True)
class Rule:
    """Gives the rows as they were observed: the model's own weights, and its response."""

    family: Family
    left_out: LeftOut
    observations: float = 0.0
    dispersion: float = 1.0
    others: tuple[Solution, ...] = ()
    is_final: ClassVar[bool] = False

    @property
    def has_known_dispersion(self) -> bool:
        return self.family.has_known_dispersion

    def __call__(self, rows: Observed) -> Working:
        return Working(
            np.ones(len(rows.y)) if rows.weights is None else rows.weights, rows.y, rows.y
        )

    def warm(self) -> None:
        warm(likelihoods.linearise, likelihoods.measure_step)


@dataclass(frozen=True)
class FinalRule(Rule):
    """Gives the working weights and residuals at the solution's own coefficients."""

    is_final: ClassVar[bool] = True

    def __call__(self, rows: Observed) -> Working:
        return self.family.linearised(rows.y, _plus_offset(rows.fitted[0], rows), rows.weights)[0]


@dataclass(frozen=True)
class NewtonRule(Rule):
    """Gives the next step's weights and response, and `Statistics`.

    It is at a `Point` of the solution and the `others`, or else at the family's start.
    """

    shares: tuple[float, ...] = ()
    constant: float = 0.0
    start_mean: float | None = None  # The mean response, if the solution is only a guess to start.
    measures_step: bool = False  # From the last of the `others` to the solution.
    null: float | None = None  # The constant of a null model to evaluate too.
    saturates: bool = False  # Whether to add up the saturated log-likelihood, and the fractions.
    is_frequency: bool = False

    def __call__(self, rows: Observed) -> Working:
        family, (y, offset, weights, fitted) = self.family, rows
        if self.start_mean is not None:
            eta = family.start(y, fitted[0], self.start_mean)
            linear = eta if offset is None else eta - offset
        else:
            linear = fitted[0] if self.shares == (1.0,) else self._mixed(fitted)
            eta = _plus_offset(linear, rows)
        working, totals = family.linearised(y, eta, weights)
        statistics = np.zeros(15)
        statistics[:4] = totals
        statistics[14] = np.einsum("r,r,r", working.weights, working.residuals, working.residuals)
        if self.null is not None:
            null = _plus_offset(np.full(len(y), self.null), rows)
            statistics[4:8] = family.linearised(y, null, weights)[1]
        if self.measures_step:
            likelihoods.measure_step(
                y, family.highest, linear, fitted[-1], working.weights, statistics[8:12]
            )
        if self.saturates:
            precisions, frequencies = (None, weights) if self.is_frequency else (weights, None)
            statistics[12] = family.saturated(y, precisions, frequencies, self.dispersion)
            statistics[13] = np.count_nonzero(y != np.rint(y))
        return working._replace(response=linear + working.residuals, statistic=statistics)

    def _mixed(self, fitted: list[Floats]) -> Floats:
        mixed = np.full(len(fitted[0]), self.constant)
        for share, values in zip(self.shares, fitted, strict=False):
            mixed += share * values
        return mixed


def _plus_offset(linear: Floats, rows: Observed) -> Floats:
    return linear if rows.offset is None else linear + rows.offset


def _working_values(run: FittedRows) -> NewWeights:
    assert run.working is not None
    return NewWeights(run.working.weights, run.working.response, run.working.statistic)


class Passes:
    """Runs one fit's reweighted passes, and numbers them for the progress bar."""

    def __init__(self, model: Model, reading: Reading, first: Sums) -> None:
        self._model, self._reading, self._first, self._count = model, reading, first, 1

    def run(self, solution: Solution, rule: Rule) -> tuple[Sums, float | Floats]:
        """Sums that can be solved as the first were, and the rule's statistic."""
        self._count += 1
        runner = replace(self._reading.runner, label=f"Pass {self._count}")
        sums, statistic = accumulate(
            self._model,
            Reading(self._reading.source, runner),
            reweight=Reweighting(solution.with_working(rule), 0, _working_values),
            policy=KernelPolicy.EXACT,
        )
        if shared := self._first.shared:
            found, sums = sums, shared.about_levels(self._first.offsets, sums)
            response = sums.design.responses[0] + 1  # Its range is no longer that of the first.
            sums.stats.extents[:, response] = found.stats.extents[:, response]
        return sums.merge_left_out(self._first), statistic

    def solve(self, sums: Sums, *, allow_few_rows: bool = True) -> Solution:
        threads = self._reading.runner.threads
        return Solution.of(sums, sums.design, allow_few_rows=allow_few_rows, threads=threads)
