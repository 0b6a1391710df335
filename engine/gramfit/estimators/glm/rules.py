"""The `WorkingRule` of each kind of pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import ClassVar, NamedTuple

import numpy as np

from gramfit.estimators.glm.families import Family, RowTotals
from gramfit.solve.solution import Solution
from gramfit.solve.working import LeftOut, Observed, Working
from gramfit_kernels import likelihoods
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm

MOST_WITHIN = 3.0  # The most that a row's starting η may differ from that of its level.


class Iterate(NamedTuple):
    """η less the offset: a constant, plus a share of each of some solutions' fitted values.

    The solutions' bases may differ with their weights, so their coefficients cannot be mixed.
    """

    solutions: tuple[Solution, ...]
    shares: tuple[float, ...]
    constant: float = 0.0

    @staticmethod
    def at(solution: Solution) -> Iterate:
        return Iterate((solution,), (1.0,))

    def towards(self, solution: Solution, length: float) -> Iterate:
        """The point that lies this fraction of the way to the solution."""
        if length == 1:
            return Iterate.at(solution)
        shares = (length, *((1 - length) * share for share in self.shares))
        return Iterate((solution, *self.solutions), shares, (1 - length) * self.constant)

    @property
    def solution(self) -> Solution | None:
        """The solution that it is at, if any."""
        return self.solutions[0] if self.shares == (1.0,) else None


class Start(NamedTuple):
    """Makes a first η for each row, of least-squares fits of y."""

    mean: float  # Of y.
    spread: float = 0.0  # Of the linear fit about the levels' means, over the mean.

    def __call__(self, family: Family, y: Floats, fitted: list[Floats]) -> Floats:
        """The last of the `fitted` is the linear fit. For Poisson, the levels' means come first.

        If regressors are normal, a Poisson fit's slopes are the linear ones over the mean, by
        Stein's lemma. Where that would make η vary widely, it is not to be trusted.
        """
        mean, linear = self.mean, fitted[-1]
        if family.is_binomial:
            return family.link_function(np.clip(linear, mean / 8, 1 - (1 - mean) / 8))
        if family.name == "gamma":  # From a mean far above y, Newton's method overshoots.
            return np.log(y)
        within = (linear - fitted[0]) / (mean * max(1.0, self.spread))
        within = np.clip(within, -MOST_WITHIN, MOST_WITHIN)
        level = np.maximum(fitted[0], 1e-20 * mean) * math.exp(-(min(1.0, self.spread) ** 2) / 2)
        return np.log(np.maximum(level * np.exp(within), y / 16))


class StepSize(NamedTuple):
    """As `likelihoods.measure_step` gives it."""

    fourth_powers: float
    moving: float
    diverging: float
    others_moved: float


class Saturated(NamedTuple):
    """What depends on the responses alone."""

    loglik: float
    fractions: float  # The responses that are not whole numbers.


class Statistics(NamedTuple):
    """What a pass of Newton's method adds up. Those that were not asked for are 0."""

    totals: RowTotals
    null: RowTotals
    saturated: Saturated
    step: StepSize

    @staticmethod
    def of(sums: float | Floats) -> Statistics:
        """A sweep gives only the first parts, and the rest are then 0."""
        values = chain(np.asarray(sums).tolist(), repeat(0.0))
        parts = RowTotals, RowTotals, Saturated, StepSize
        return Statistics._make(part._make(islice(values, len(part._fields))) for part in parts)


@dataclass(frozen=True)
class ObservedRule:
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

    @property
    def plain_model(self) -> int | None:
        return None

    @property
    def response_statistic(self) -> Callable[[Observed], Floats] | None:
        return None

    def __call__(self, rows: Observed) -> Working:
        return Working(
            np.ones(len(rows.y)) if rows.weights is None else rows.weights, rows.y, rows.y
        )

    def warm(self) -> None:
        warm(likelihoods.linearise, likelihoods.measure_step)


@dataclass(frozen=True)
class FinalRule(ObservedRule):
    """Gives the working weights and residuals at the solution's own coefficients."""

    is_final: ClassVar[bool] = True

    def __call__(self, rows: Observed) -> Working:
        return self.family.linearised(rows.y, _plus_offset(rows.fitted[0], rows), rows.weights)[0]


@dataclass(frozen=True)
class NewtonRule(ObservedRule):
    """Gives the next step's weights and response, and `Statistics`.

    It is at an `Iterate` of the solution and the `others`, or else at the `start`.
    """

    shares: tuple[float, ...] = ()
    constant: float = 0.0
    start: Start | None = None  # If the solution is only a guess.
    fits_response: bool = False  # Whether the last of the `others` stands for the response.
    measures_step: bool = False  # From the last of the `others` to the solution.
    null: float | None = None  # The constant of a null model to evaluate too.
    saturates: bool = False  # Whether to add up the saturated log-likelihood, and the fractions.
    is_frequency: bool = False

    @property
    def plain_model(self) -> int | None:
        return None if self.start or self.others or self.shares != (1.0,) else self.family.model

    @property
    def response_statistic(self) -> Callable[[Observed], Floats] | None:
        return self._of_responses if self.saturates or self.null is not None else None

    def __call__(self, rows: Observed) -> Working:
        family, (y, offset, weights, fitted) = self.family, rows
        if self.start:
            eta = self.start(family, y, fitted)
            linear = eta if offset is None else eta - offset
        else:
            linear = (
                fitted[0]
                if self.shares == (1.0,)
                else _mixed(self.shares, self.constant, fitted, len(y))
            )
            eta = _plus_offset(linear, rows)
        working, totals = family.linearised(fitted[-1] if self.fits_response else y, eta, weights)
        step = np.zeros(len(StepSize._fields))
        if self.measures_step:
            likelihoods.measure_step(
                y, family.highest, linear, fitted[-1], working.weights, working.residuals, step
            )
        statistics = np.concatenate([totals, self._of_responses(rows), step])
        return working._replace(response=linear + working.residuals, statistic=statistics)

    def _of_responses(self, rows: Observed) -> Floats:
        """The null model's totals, and those of the saturated one."""
        family, y, weights = self.family, rows.y, rows.weights
        null, saturated, fractions = RowTotals(0, 0, 0, 0, 0), 0.0, 0
        if self.null is not None:
            null = family.linearised(y, _plus_offset(np.full(len(y), self.null), rows), weights)[1]
        if self.saturates:
            precisions, frequencies = (None, weights) if self.is_frequency else (weights, None)
            saturated = family.saturated_loglik(y, precisions, frequencies, self.dispersion)
            fractions = int(np.count_nonzero(y != np.rint(y)))
        return np.array([*null, saturated, fractions])


@dataclass(frozen=True, kw_only=True)
class SlopeRule(ObservedRule):
    """Its statistic is the deviance's derivative at some lengths along a step to the solution."""

    base: Iterate  # Whose solutions are the `others`.
    lengths: tuple[float, ...]

    def __call__(self, rows: Observed) -> Working:
        linear = _mixed(self.base.shares, self.base.constant, rows.fitted[1:], len(rows.y))
        eta, step, slopes = _plus_offset(linear, rows), rows.fitted[0] - linear, []
        step[np.abs(step) <= likelihoods.STILL] = 0.0  # Rounding would hide the rows that move.
        for length in self.lengths:
            working = self.family.linearised(rows.y, eta + length * step, rows.weights)[0]
            slopes.append(-2 * (working.weights * working.residuals * step).sum())
        return super().__call__(rows)._replace(statistic=np.array(slopes))


def _mixed(shares: tuple[float, ...], constant: float, fitted: list[Floats], rows: int) -> Floats:
    mixed = np.full(rows, constant)
    for share, values in zip(shares, fitted, strict=False):
        mixed += share * values
    return mixed


def _plus_offset(linear: Floats, rows: Observed) -> Floats:
    return linear if rows.offset is None else linear + rows.offset
