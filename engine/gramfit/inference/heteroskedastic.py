"""HC0 to HC3, whose meat is the Gram matrix weighted by the squared residuals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfit.inference.robust import Robust, Sandwiches
from gramfit.inference.whitening import Whitening
from gramfit.passes.accumulation import KernelPolicy
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.residuals import FittedRows, ResidualPass, WithTotals
from gramfit.passes.reweight import NewWeights, ReweightedPass, Reweighting
from gramfit.solve.groups.directory import Directory
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Flags, Floats

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # Of 1 − leverage, which divides a squared residual.
_SATURATED = 1e-10  # Nearer than this to 1, a leverage leaves too few digits to divide by.


class SquaredResiduals:
    """The rule that weights the rows of the meat. Its statistic counts the rows of leverage 1."""

    def __init__(self, whitening: Whitening, response: int, power: int) -> None:
        solution = whitening.solution
        self.whitening, self._power, self._effects = whitening, power, solution.effects
        # A frequency weight is so many rows of weight 1, each with its own score and leverage.
        self._repeats = solution.sums.design.options.weight_kind == "frequency"
        rss = np.maximum(solution.rss[:, response], solution.rss_floor[:, response])
        exponents = np.frexp(rss / solution.observations)[1]
        self.scales = np.ldexp(1.0, -np.maximum(exponents, -1000))
        """They make each system's weights about as large as its own, so that none overflows."""

    def __call__(self, run: FittedRows, whitened: Floats | None = None) -> NewWeights:
        """`whitened` are the run's whitened rows, if the caller has them."""
        own = None if self._repeats else run.weights
        scale = self.scales[0] if run.groups is None else self.scales.take(run.groups)
        weights = np.multiply(run.weighted_squares, scale, out=run.weighted_squares)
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
        if not (saturated := room < _SATURATED).any():
            return NewWeights(weights)
        systems = np.zeros(len(room), np.int32) if run.groups is None else run.groups
        counts = np.bincount(systems[saturated], minlength=len(self.scales))
        return NewWeights(weights, statistic=counts.astype(np.float64))


class Meats(NamedTuple):
    """Of one response, for each system. They hold no solution, so that many can be kept."""

    kind: str
    response: int
    matrices: Floats  # Whitened.
    saturated: Floats  # The number of rows of leverage 1.
    absent: Flags | None  # In a stack, the columns of levels that a system alone does not have.

    def covariance(self, system: int, solution: Solution) -> Robust:
        """`solution` is that of this system alone."""
        meat, undefined = self.matrices[system], None
        if self.absent is not None:
            meat = meat[np.ix_(~self.absent[system], ~self.absent[system])]
        if saturated := self.saturated[system]:
            undefined = (
                f"{self.kind} errors are undefined, because the leverage is 1 in {saturated:,.0f} "
                "of the rows, as it is for the only row of a level. Use HC1, or leave such rows "
                "out."
            )
        whitening = Whitening(solution, leverages=self.kind in _LEVERAGE_POWERS)
        return Robust(whitening, self.response, self.kind, meat, (), undefined)

    def sandwiches(self, whitening: Whitening) -> Sandwiches:
        matrices = np.where(self.saturated[:, None, None] > 0, np.nan, self.matrices)
        return Sandwiches(whitening, self.response, matrices)


class MeatPass:
    """The second pass for one response's errors, and the meats that its value gives."""

    def __init__(
        self,
        solution: Solution,
        response: int,
        model: Model,
        kind: str,
        directory: Directory | None = None,
    ) -> None:
        """With a `directory`, the solution has a system for each of its groups."""
        power = _LEVERAGE_POWERS.get(kind, 0)
        self._kind, self.whitening = kind, Whitening(solution, leverages=power > 0)
        self._rule = rule = SquaredResiduals(self.whitening, response, power)
        self.task: ResidualPass[Any]
        if solution.effects:
            self.task = _WhitenedPass(model, response, rule)
        else:
            reweighting = Reweighting(solution, response, rule, power > 0, directory)
            self.task = ReweightedPass(model, reweighting, KernelPolicy.EXACT)

    def meats(self, found: WithTotals[Any]) -> Meats:
        task, solution = self.task, self.task.solution
        task.check([found])
        if isinstance(task, ReweightedPass):
            sums, saturated = task.finished(found)
            meats = self.whitening.of_each(self._products(sums))
        else:
            meats, saturated = found.value.products[None], found.value.saturated
        meats = meats / self._rule.scales[:, None, None]
        if self._kind == "HC1":
            n, df = solution.observations, solution.df_resid
            meats *= (n / np.where(df > 0, df, n))[:, None, None]
        absent = solution.solved.aliased if task.directory else None
        return Meats(self._kind, task.response, meats, np.zeros(len(meats)) + saturated, absent)

    def _products(self, sums: Sums) -> Floats:
        solution, directory = self.task.solution, self.task.directory
        if directory is None:
            return solution.basis.gram(sums)[0]
        return solution.basis.gram(
            sums,
            sums.design.layout.partition,
            len(solution.counts),
            lambda key, codes: directory.of_codes([codes[key.index(by)] for by in sums.design.by]),
        )[0]


@dataclass(slots=True)
class _Meat:
    products: Floats
    saturated: float | Floats = 0.0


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
