"""HC0 to HC3, whose meat is the Gram matrix weighted by the squared residuals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfit.inference.robust import Robust
from gramfit.inference.whitening import Whitening
from gramfit.passes.accumulation import KernelPolicy
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.residuals import FittedRows, ResidualPass, WithTotals
from gramfit.passes.reweight import NewWeights, ReweightedPass, Reweighting
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Floats

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # Of 1 − leverage, which divides a squared residual.
_SATURATED = 1e-10  # Nearer than this to 1, a leverage leaves too few digits to divide by.


class SquaredResiduals:
    """The rule that weights the rows of the meat. Its statistic counts the rows of leverage 1."""

    def __init__(self, whitening: Whitening, response: int, power: int) -> None:
        solution = whitening.solution
        self.whitening, self._power, self._effects = whitening, power, solution.effects
        # A frequency weight is so many rows of weight 1, each with its own score and leverage.
        self._repeats = solution.sums.design.options.weight_kind == "frequency"
        rss = max(solution.rss[0, response], solution.rss_floor[0, response])
        exponent = math.frexp(rss / solution.observations[0])[1]
        self.scale = 2.0 ** -max(exponent, -1000)
        """Makes the weights about as large as the fit's own, so that no product overflows."""

    def __call__(self, run: FittedRows, whitened: Floats | None = None) -> NewWeights:
        """`whitened` are the run's whitened rows, if the caller has them."""
        own = None if self._repeats else run.weights
        weights = np.multiply(run.weighted_squares, self.scale, out=run.weighted_squares)
        if own is not None:
            weights *= own
        if not self._power:
            return NewWeights(weights)
        leverages = (
            self.whitening.squared_norms(run.rows)
            if whitened is None
            else np.einsum("dr,dr->r", whitened, whitened)
        )
        if self._effects:
            levels = self._effects.absorbed.levels(run.codes)
            leverages += 1 / self._effects.weights[0, levels]
            # The only row of an absorbed level has no influence on any coefficient.
            leverages[self._effects.absorbed.counts[levels] == 1] = 0.0
        room = 1 - (leverages if own is None else own * leverages)
        weights /= np.maximum(room, _SATURATED) ** self._power
        return NewWeights(weights, statistic=int(np.count_nonzero(room < _SATURATED)))


class MeatPass:
    """The second pass for one response's errors, and the covariance that its value gives."""

    def __init__(self, solution: Solution, response: int, model: Model, kind: str) -> None:
        power = _LEVERAGE_POWERS.get(kind, 0)
        self._kind, self._whitening = kind, Whitening(solution, leverages=power > 0)
        self._rule = rule = SquaredResiduals(self._whitening, response, power)
        self.task: ResidualPass[Any]
        if solution.effects:
            self.task = _WhitenedPass(model, response, rule)
        else:
            reweighting = Reweighting(solution, response, rule, needs_columns=power > 0)
            self.task = ReweightedPass(model, reweighting, KernelPolicy.EXACT)

    def covariance(self, found: WithTotals[Any]) -> Robust:
        task, solution, undefined = self.task, self.task.solution, None
        task.check([found])
        if isinstance(task, ReweightedPass):
            sums, saturated = task.finished(found)
            meat = self._whitening.of_products(solution.basis.gram(sums)[0][0])
        else:
            meat, saturated = found.value.products, found.value.saturated
        meat = meat / self._rule.scale
        if self._kind == "HC1" and solution.df_resid[0] > 0:
            meat *= solution.observations[0] / solution.df_resid[0]
        if saturated:
            undefined = (
                f"{self._kind} errors are undefined, because the leverage is 1 in {saturated:,.0f} "
                "of the rows, as it is for the only row of a level. Use HC1, or leave such rows "
                "out."
            )
        return Robust(self._whitening, task.response, self._kind, meat, undefined=undefined)


@dataclass(slots=True)
class _Meat:
    products: Floats
    saturated: float = 0.0


class _WhitenedPass(ResidualPass[_Meat]):
    """With fixed effects. Weighted sums by level would hold an entry for each pair of levels."""

    def __init__(self, model: Model, response: int, rule: SquaredResiduals) -> None:
        solution, self._rule = rule.whitening.solution, rule
        reader = model.with_design(solution.sums.design).reader
        super().__init__(reader, solution, response, needs_columns=True, extra=rule.whitening.size)

    def step(self, position: int) -> _WhitenedStep:
        return _WhitenedStep(self._rule)

    def merge_values(self, total: _Meat, part: _Meat) -> _Meat:
        return _Meat(total.products + part.products, total.saturated + part.saturated)


class _WhitenedStep:
    def __init__(self, rule: SquaredResiduals) -> None:
        self._rule, self._meat = rule, _Meat(np.zeros((rule.whitening.size,) * 2))

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        for run in runs:
            scores = self._rule.whitening.of_rows(run.rows)
            weights, _, saturated = self._rule(run, scores)
            scores *= np.sqrt(weights)
            self._meat.products += scores @ scores.T
            self._meat.saturated += saturated

    def finish(self) -> _Meat:
        return self._meat
