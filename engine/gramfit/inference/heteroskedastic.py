"""HC0 to HC3, whose meat is the Gram matrix weighted by the squared residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfit.estimators.covariance import Covariance, SecondPass, TwoPassType
from gramfit.inference.robust import SUM_ERROR, Robust, Sandwiches
from gramfit.inference.whitening import Whitening, regressors
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.residuals import FittedRows
from gramfit.passes.reweight import NewWeights, ReweightedSums, Reweighting
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Flags, Floats

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # Of 1 − leverage, which divides a squared residual.
_SATURATED = 1e-10  # Nearer than this to 1, a leverage leaves too few digits to divide by.
_HEAVIER_TAILS = 3  # A margin for how much more the rows round once they are reweighted.


@dataclass(frozen=True)
class Heteroskedastic(TwoPassType):
    """White's covariance (HC0), and MacKinnon and White's corrections of it (HC1 to HC3)."""

    def of(
        self, solution: Solution, response: int, model: Model, reading: Reading | None
    ) -> Covariance:
        assert reading is not None
        rule = _SquaredResiduals(self.name, solution, response, None)
        policy = KernelPolicy.BY_BATCH if rule.suits_fast_kernel() else KernelPolicy.EXACT
        found = accumulate(model, reading, reweight=rule.reweighting, policy=policy)
        if rule.loses_digits(found):
            found = accumulate(model, reading, reweight=rule.reweighting, policy=KernelPolicy.EXACT)
        return rule.meats(found).covariance(0, solution)

    def second_pass(
        self, solution: Solution, response: int, group_index: GroupIndex | None = None
    ) -> SecondPass:
        rule = _SquaredResiduals(self.name, solution, response, group_index)
        return SecondPass(rule.reweighting, rule.meats)


class _SquaredResiduals:
    """The rule that weights the rows of the meat. Its statistic counts the rows of leverage 1.

    With fixed effects it gives the columns too: the regressors, with the effects partialled out
    (the Frisch–Waugh–Lovell theorem). Their sums need no tables by level. So it does for nearly
    collinear columns, whose products would lose the digits that refinement restored.
    """

    def __init__(
        self, kind: str, solution: Solution, response: int, group_index: GroupIndex | None
    ) -> None:
        self._kind, self._power = kind, _LEVERAGE_POWERS.get(kind, 0)
        if self._power:
            solution = solution.with_dummies(f"{kind} errors", "Use HC1, or cluster=.")
        self._solution, self._response, self._group_index = solution, response, group_index
        self._whitening = Whitening(solution, with_hidden=self._power > 0)
        rows = regressors(solution)
        self._new_columns = rows.stop - rows.start if self._whitening.by_row else 0
        # Powers of two near 1/σ² keep each system's new weights from overflowing.
        rss = np.maximum(solution.rss[:, response], solution.rss_floor[:, response])
        exponents = np.frexp(rss / np.maximum(solution.observations, 1))[1]
        self._scales = np.ldexp(1.0, -np.maximum(exponents, -1000))

    @property
    def reweighting(self) -> Reweighting:
        needs_columns = bool(self._power or self._new_columns)
        return Reweighting(
            self._solution,
            self._response,
            self,
            needs_columns,
            self._group_index,
            self._new_columns,
        )

    def __call__(self, run: FittedRows) -> NewWeights:
        # A frequency weight is so many rows of weight 1, each with its own score and leverage.
        precisions = run.precisions
        scale = self._scales[0] if run.groups is None else self._scales.take(run.groups)
        weights = np.multiply(run.weighted_squares, scale, out=run.weighted_squares)
        if precisions is not None:
            weights *= precisions
        whitened = self._whitening.of_rows(run.rows) if self._new_columns else None
        columns = None if whitened is None else whitened[-self._new_columns :]
        new = NewWeights(weights, columns=columns)
        if not self._power:
            return new
        leverages = self._unit_leverages(run, whitened)
        complements = 1 - (leverages if precisions is None else precisions * leverages)
        weights /= np.maximum(complements, _SATURATED) ** self._power
        if not (saturated := complements < _SATURATED).any():
            return new
        systems = np.zeros(len(weights), np.int32) if run.groups is None else run.groups
        counts = np.bincount(systems[saturated], minlength=len(self._scales))
        return new._replace(statistic=counts.astype(np.float64))

    def _unit_leverages(self, run: FittedRows, whitened: Floats | None) -> Floats:
        """The leverages that the rows would have at a weight of 1."""
        if whitened is None:
            return self._whitening.squared_norms(run.rows)
        leverages: Floats = np.einsum("dr,dr->r", whitened, whitened)
        if not (effects := self._solution.effects):
            return leverages
        largest, singletons = effects.largest, self._solution.singletons
        levels = largest.levels(run.codes)
        leverages += largest.leverages(run.rows.z, levels)
        # A row that the fixed effects alone fit exactly has no influence on any coefficient.
        matters = largest.counts[levels] > largest.ranks[levels]
        if singletons:
            matters &= singletons.is_kept(run.codes)
        return np.where(matters, leverages, 0.0)

    def suits_fast_kernel(self) -> bool:
        """Whether the first pass shows that the fast kernel is unlikely to cost a digit."""
        if self._new_columns:  # They are orthonormal, and already rounded to float64.
            return True
        if not np.count_nonzero((sums := self._solution.sums).stats.max_block_norm):
            return False
        return bool(
            0 < self._whitening.fast_kernel_errors(sums).max() <= SUM_ERROR / _HEAVIER_TAILS
        )

    def loses_digits(self, found: ReweightedSums) -> bool:
        """Whether the fast kernel may have left more error in the meat than `digits` allows for."""
        if self._new_columns or not np.count_nonzero(found.sums.stats.max_block_norm):
            return False
        diagonal = self._whitening.of_products(self._grams(found.sums))[0].diagonal()
        return not (self._whitening.fast_kernel_errors(found.sums) <= SUM_ERROR * diagonal).all()

    def meats(self, found: ReweightedSums) -> Meats:
        solution, rows = self._solution, regressors(self._solution)
        if self._new_columns:
            meats = found.of_new_columns()[None]
        else:
            meats = self._whitening.of_products(self._grams(found.sums))
        meats /= self._scales[:, None, None]
        if self._kind == "HC1":
            n, df = solution.observations, solution.df_resid
            meats *= np.divide(n, df, out=np.ones_like(n), where=df > 0)[:, None, None]
        saturated = np.zeros(len(meats)) + found.statistic
        absent = solution.aliased[:, rows] if self._group_index else None
        return Meats(self._kind, self._response, meats, saturated, absent)

    def _grams(self, sums: Sums) -> Floats:
        basis, group_index = self._solution.basis, self._group_index
        if group_index is None:
            return basis.gram(sums)[0]
        return basis.gram(
            sums,
            sums.design.layout.partition,
            len(self._solution.counts),
            lambda key, codes: group_index.of_codes(
                [codes[key.index(by)] for by in sums.design.by]
            ),
        )[0]


class Meats(NamedTuple):
    """The `Covariances` of HC errors."""

    kind: str
    response: int
    matrices: Floats  # Whitened.
    saturated: Floats  # The number of rows of leverage 1.
    absent: Flags | None  # In a stack, the columns of levels that a system alone does not have.

    def covariance(self, system: int, solution: Solution) -> Robust:
        meat, undefined = self.matrices[system], None
        if self.absent is not None:
            meat = meat[np.ix_(~self.absent[system], ~self.absent[system])]
        if saturated := self.saturated[system]:
            undefined = (
                f"{self.kind} errors are undefined, because the leverage is 1 in {saturated:,.0f} "
                "of the rows, as it is for the only row of a level. Use HC1, or leave such rows "
                "out."
            )
        return Robust(solution, self.response, self.kind, meat, (), undefined)

    def se_and_digits(self, solution: Solution) -> tuple[Floats, Floats]:
        matrices = np.where(self.saturated[:, None, None] > 0, np.nan, self.matrices)
        sandwiches = Sandwiches(solution, self.response, matrices)
        return np.sqrt(sandwiches.variances), sandwiches.digits
