"""Solutions and their classical statistics, for a stack of systems and every response."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.errors import DataError, FormulaError, LimitError
from gramfit.formula import unparse
from gramfit.solve import digits, far_levels, rounding
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import weight_sum
from gramfit.solve.effective_rows import EffectiveRows, Meat
from gramfit.solve.equations import check_sums, why_no_rows
from gramfit.solve.factorisation import rss_given
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.fixed_effects.singletons import Singletons
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.smooths.curves import unpenalised
from gramfit.solve.system import ChosenCurve, Smoothing, Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats, noise
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats, Integers

_LEAST_DF = 1e-9  # Of the effective rows. Less may be rounding error.
_TYPICAL_SHARE = 1 / 64  # Of the bound on a sum's error, which rounding seldom passes.


class ResidualSquares(NamedTuple):
    rss: Floats  # Zero where it is within the rounding of the sums.
    floor: Floats  # The least residual sum of squares that can be told from zero.
    margin: float  # The least of rss / floor, and so 0 if any fit looks exact.


@dataclass(frozen=True, eq=False)
class Solution:
    """Arrays are (systems, ...), and (systems, responses, ...) where the response matters."""

    system: System  # With `effects`, it is their Schur complement, and has hidden columns first.
    solved: Solved
    counts: Integers  # With the `singletons`, which the statistics leave out.
    effects: Effects | None = None
    singletons: Singletons | None = None
    rss_from_rows: bool = False
    by_group: EffectiveRows | None = None  # With a half-life, if the systems are those of groups.

    least_r2: ClassVar[float] = 0.0

    @staticmethod
    def of(
        sums: Sums, model: Design, *, allow_few_rows: bool = False, threads: int | None = None
    ) -> Solution:
        """The fit to all the rows, of the sums' own model or of a sub-model. See `checked`."""
        found = Solution.unsmoothed(sums, model, allow_few_rows=allow_few_rows, threads=threads)
        return found.smoothed()

    @staticmethod
    def unsmoothed(
        sums: Sums, model: Design, *, allow_few_rows: bool = False, threads: int | None = None
    ) -> Solution:
        """As `of`, but with only the straight line of each smooth."""
        check_sums(sums)
        counts = sums.tables[()].counts.copy()
        if model.absorbed:
            effects = Effects(sums, model, threads)
            return Solution(effects.system, effects.solved, counts, effects)
        system, n = System.of(Basis.of(model, sums), sums), int(counts[0])
        free = unpenalised(system)
        width = free.basis.width
        is_frequency = sums.design.options.weight_kind == "frequency"
        if n < width and not allow_few_rows and (not is_frequency or sums.dense[0] < width):
            lost = sums.dropped or sums.filtered
            raise DataError(
                f"There are {n:,} rows, fewer than the model's {width:,} columns. "
                f"{why_no_rows(sums) if lost else 'Add rows, or use fewer terms.'}"
            )
        return Solution(system, free.solve(), counts)

    def smoothed(
        self,
        dispersion: float | None = None,
        earlier: Solution | None = None,
        chosen: Sequence[ChosenCurve] = (),
    ) -> Solution:
        """The whole fit, from an `unsmoothed` one. The arguments are those of `Smoothed`."""
        if not self.basis.model.has_smooths:
            return self
        from gramfit.solve.smooths.smoothed import Smoothed

        gram = self.effects.gram if self.effects else self.system.gram
        if self.sums.design.options.has_known_variance:
            dispersion = float(self.variance[0, 0])
        df = float(self.df_resid[0])
        before = earlier.solved if earlier else None
        solved = Smoothed(
            unpenalised(self.system), self.solved, gram, df, dispersion, before, chosen
        )
        return replace(self, solved=solved)

    @cached_property
    def unpenalised(self) -> Solution:
        """The fit of the columns that the rows alone must determine: all, but for smooths."""
        if not (solved := self.solved.unpenalised if self.smooths else None):
            return self
        return Solution(unpenalised(self.system), solved, self.counts, self.effects)

    def checked(self) -> Solution:
        """Refuse if a column that looks aliased may be a real one."""
        if self.basis.codings and self.aliased[0, self.shown].any():
            far_levels.check_rank(self.basis, self.sums, self.aliased[0])
        return self

    def with_rss(self, rss: Sequence[float]) -> Self:
        """With each response's residual sum of squares as a pass over the rows found it."""
        solved = replace(self.solved, rss=np.array([[[each, 0.0] for each in rss]]))
        return replace(self, solved=solved, rss_from_rows=True)

    def fitted_coef(self, response: int) -> DDVector:
        """Xβ less the response's centre, by the basis and then the eliminated fixed effects."""
        coef: DDVector = self.extended_coef[response].copy()
        coef[0, self.basis.place_of(self.response_variable(response))] += 1.0
        return coef

    @cached_property
    def extended_coef(self) -> DDVector:
        """For each response, Xβ − y by the basis and then the eliminated fixed effects."""
        effects = self.effects
        return effects.extended_coef(self.solved) if effects else self.solved.augmented_coef[0]

    def without_singletons(self) -> Self:
        if not self.effects:
            return self
        found = Singletons.of(self.effects.in_order, self.basis.model.responses, self.sums)
        return replace(self, singletons=found) if found else self

    def with_dummies(self, purpose: str, remedy: str) -> Solution:
        """The same fit with every fixed effect but the largest as columns, which leverages need."""
        if not (self.effects and self.effects.sparse):
            return self
        if not self.effects.can_be_dummies:
            raise LimitError(
                f"{purpose} need each row's leverage, which is known only if the fixed effects "
                f"other than {self.effects.largest.name} have no slopes, and at most "
                f"{limits.COLUMNS:,} levels in all. {remedy}"
            )
        again = self._solved_with(Effects(self.sums, self.effects.model, dummies=True))
        solved = copy.copy(again.solved)
        solved.rss = self.solved.rss
        return replace(
            again, solved=solved, singletons=self.singletons, rss_from_rows=self.rss_from_rows
        )

    def _solved_with(self, effects: Effects) -> Solution:
        """The same kind of solution, from another elimination of the fixed effects."""
        return Solution(effects.system, effects.solved, self.counts, effects).smoothed(None, self)

    @property
    def sums(self) -> Sums:
        return self.system.sums

    @cached_property
    def _whole_gram(self) -> DDMatrix:
        """Before any fixed effects were eliminated."""
        gram = self.effects.gram if self.effects else self.system.gram
        if not self.singletons:
            return gram
        places = [self.basis.place_of(variable) for variable in self.basis.model.responses]
        return self.singletons.taken_from(gram, places)

    @property
    def aliased(self) -> Flags:
        return self.solved.aliased

    @property
    def aliased_names(self) -> tuple[str, ...]:
        return tuple(compress(self.basis.names[self.shown], self.aliased[0, self.shown]))

    @property
    def _coef(self) -> Floats:
        """Zero where aliased."""
        return self.solved.coef

    @property
    def shown(self) -> slice:
        return self.basis.shown

    @property
    def basis(self) -> Basis:
        return self.system.basis

    @property
    def for_predicting(self) -> Solution:
        """A solution with the same fitted values, which may be far smaller."""
        return self

    @property
    def whitened_regressors(self) -> DDMatrix:
        """The orthonormal columns that the residuals are orthogonal to."""
        return self.solved.whitened

    def response_variable(self, response: int) -> int:
        if (variable := self.basis.responses[response]) is None:
            name = unparse(self.basis.model.formula.responses[response])
            raise FormulaError(
                f"The first stage of {name} has no predictions, residuals or nested models, since "
                "that is no plain numeric column. Add it to the data as one."
            )
        return variable

    @property
    def fixed_effects(self) -> Sequence[FixedEffect]:
        return self.effects.terms if self.effects else ()

    @property
    def weight_sum(self) -> Floats:
        return weight_sum(self._whole_gram)

    @property
    def n(self) -> Integers:
        """The rows, less any singletons."""
        return self.counts - len(self.singletons) if self.singletons else self.counts

    @cached_property
    def effective(self) -> EffectiveRows | None:
        """None unless the sums forget."""
        if self.by_group or not self.sums.design.forgetting:
            return self.by_group
        return EffectiveRows.of(self.basis, self.sums)

    @cached_property
    def meat(self) -> Meat:
        """Only if the sums forget."""
        assert self.effective
        return Meat(
            self.effective, self.system, self.solved, self.whitened_regressors, self.effects
        )

    @cached_property
    def observations(self) -> Floats:
        """The rows, or with frequency weights or a half-life the rows that they stand for."""
        if self.effective:
            return self.effective.rows
        is_frequency = self.sums.design.options.weight_kind == "frequency"
        return self.weight_sum if is_frequency else self.n.astype(np.float64)

    @cached_property
    def rank(self) -> Integers:
        rank: Integers = (~self.aliased).sum(axis=1)
        if not self.effects:
            return rank
        eliminated = sum(self.effects.ranks[term] for term in self.effects.eliminated)
        return rank + eliminated - len(self.singletons or ())

    @property
    def smooths(self) -> tuple[Smoothing, ...]:
        """Asks for `solved` only if there are any, since a large category makes that costly."""
        return self.solved.smooths if self.basis.model.has_smooths else ()

    @cached_property
    def parameters(self) -> Floats:
        """The rank, with each smooth counted by its effective degrees of freedom."""
        rank = self.rank.astype(np.float64)
        return rank - sum(each.size - each.edf for each in self.smooths) if self.smooths else rank

    @cached_property
    def df_resid(self) -> Floats:
        return self._df_less(self.parameters)

    def _df_less(self, parameters: Floats | Integers | float) -> Floats:
        """The residual degrees of freedom of a model with so many parameters."""
        if not self.effective:
            return self.observations - parameters
        df = self.observations - self.effective.rss_scale * self.meat.trace
        df[df < _LEAST_DF * self.observations] = 0.0
        is_frequency = self.sums.design.options.weight_kind == "frequency"
        return np.array(df if is_frequency else np.minimum(df, self.n - parameters))

    @cached_property
    def coef(self) -> Floats:
        """NaN if aliased. In an exact fit, a coefficient within its rounding error is zero."""
        coef = self._coef + 0.0
        if np.count_nonzero(self.aliased):
            coef = np.where(self.aliased[:, None], np.nan, coef)
        if not self.residuals.margin and not self.smooths:
            for response, own in enumerate(coef.swapaxes(0, 1)):
                is_rounding = np.abs(own) <= self.errors(response).exact.coef
                own[is_rounding & (self.rss[:, response, None] == 0)] = 0.0
        return coef

    @cached_property
    def residuals(self) -> ResidualSquares:
        solved, share = self.solved, _TYPICAL_SHARE
        if solved.is_refined or self.rss_from_rows:
            share = (column_stats.ROUNDING if solved.is_refined else self._residual_error) ** 2
        floor, _ = rounding.of_vectors(solved.augmented_coef, self.system.abs_error, share)
        rss = np.empty(floor.shape)
        margin = noise.above_floor(np.ascontiguousarray(solved.rss), floor, rss)
        return ResidualSquares(rss, floor, margin)

    @property
    def rss(self) -> Floats:
        return self.residuals.rss

    @property
    def rss_floor(self) -> Floats:
        return self.residuals.floor

    @property
    def _residual_error(self) -> float:
        """How much smaller the error of the residuals' norm is, if they are computed row by row."""
        errors = np.abs(self.solved.basis_inverse_cholesky[0]) @ self.system.abs_error[0]
        return float(np.linalg.norm(errors)) + column_stats.ROUNDING

    @cached_property
    def hides_residuals(self) -> Flags:
        """Whether a fit that looks exact could have residuals that the stored values would show."""
        exact: Flags = self.rss == 0
        if self.residuals.margin:
            return exact
        exact &= self.df_resid[:, None] > 0
        least = digits.least_real_residuals(self.system, self.solved, self.weight_sum)
        return np.array(exact & (self.rss_floor > least**2))

    @property
    def variance(self) -> Floats:
        """What sums of squares are compared with: σ², times the mean decay if there is one."""
        variance = self.row_variance
        return variance * self.effective.mean_decay[:, None] if self.effective else variance

    @property
    def row_variance(self) -> Floats:
        """σ², the variance of a row's error at unit weight. NaN with no degrees of freedom left."""
        if self.sums.design.options.has_known_variance:
            return np.ones_like(self.rss)
        return self.residual_variance * self.rss_scale if self.effective else self.residual_variance

    @property
    def rss_scale(self) -> Floats:
        """(systems, 1): the factor that makes the RSS σ² times a χ² on `df_resid`."""
        return self.effective.rss_scale[:, None] if self.effective else np.ones((1, 1))

    @cached_property
    def residual_variance(self) -> Floats:
        """σ² as the residuals show it, for judging rounding errors."""
        df = self.df_resid[:, None].copy()
        df[df <= 0] = np.nan
        return self.rss / df

    @property
    def unit_variances(self) -> Floats:
        return self.solved.unit_variances

    def inverse_gram(self) -> Floats:
        """That of the first system's `shown` columns, with zeros for the aliased ones."""
        factor = self.solved.inverse_cholesky[0, :, self.shown]
        return np.array(factor.T @ factor)

    @cached_property
    def se(self) -> Floats:
        unit = np.sqrt(self._decayed_variances if self.effective else self.unit_variances)
        if np.count_nonzero(self.aliased):
            unit[self.aliased] = np.nan
        se: Floats = np.sqrt(self.row_variance)[:, :, None] * unit[:, None]
        return se

    @cached_property
    def _decayed_variances(self) -> Floats:
        return self.meat.unit_variances(self.solved.inverse_cholesky)

    @property
    def meat_digits(self) -> Floats:
        """With a half-life, a limit on the correct digits of each system's standard errors."""
        errors = np.einsum("gk,gkc->gc", self.meat.errors, self.solved.inverse_cholesky**2)
        shares = errors / np.where(errors > 0, np.maximum(self._decayed_variances, errors), 1.0)
        return digits.as_digits(shares[:, self.shown].max(axis=1, initial=0.0))

    @cached_property
    def centred(self) -> bool:
        """Whether the model can fit a constant, so that R² is taken about the mean."""
        return bool(self.effects) or self.unpenalised.system.echelon().spans_constant

    @cached_property
    def total(self) -> Floats:
        """(systems, responses, 2): the sum of squares that R² compares with."""
        basis, totals = self.basis, np.empty((len(self.basis.responses), len(self.counts), 2))
        gram, centres = self._whole_gram, self.sums.centres
        for response, (variable, out) in enumerate(zip(basis.responses, totals, strict=True)):
            if variable is not None:
                place = basis.place_of(variable)
                cholesky.total_squares(gram, place, centres[variable + 1], self.centred, out)
            elif self.singletons:  # Only variables have had their singletons taken out.
                out[:] = np.nan
            else:
                row = basis.response_rows(centres)[response]
                out[:] = rss_given([{0: 1}] * self.centred, [row], gram)
        return totals.swapaxes(0, 1)

    @cached_property
    def r2(self) -> Floats:
        """NaN where the response does not vary."""
        floor = self.system.of_responses(self.system.abs_error) ** 2
        return self._share_explained(self.total, self.solved.rss, floor)

    def r2_within(self, response: int) -> float:
        """NaN without fixed effects, or if they leave nothing to explain."""
        if not self.effects:
            return math.nan
        rows = self.basis.rows(self.sums.centres)
        hidden = [rows[at] for at in range(self.shown.start) if not self.aliased[0, at]]
        row = {at: weight for at, weight in rows[self.basis.width + response].items() if at}
        error = self.system.of_responses(self.system.abs_error)[0, response]
        total = rss_given(hidden, [row], self.system.gram)
        return float(self._share_explained(total, self.solved.rss[:, response], error**2)[0])

    def _share_explained(self, total: Floats, rss: Floats, floor: Floats | float) -> Floats:
        """1 − rss/total, from both words of each. A sum of squares under the `floor` is zero."""
        explained, total = (total - rss).sum(axis=-1), total[..., 0]
        explained[np.abs(explained) <= floor] = 0.0
        share = explained / np.where(total > floor, total, np.nan)
        return np.array(np.clip(share, self.least_r2, 1.0))

    def explained(self, response: int) -> float:
        """The sum of squares that the terms explain, with no loss of digits if it is small."""
        return float((self.total[0, response] - self.solved.rss[0, response]).sum())

    def errors(self, response: int) -> digits.Errors:
        return self._with_rss_error(digits.errors_of(self.system, self.solved, response), response)

    def _with_rss_error(self, errors: digits.Errors, response: int) -> digits.Errors:
        """The errors of the sums, with a smaller one for an RSS that came from the rows."""
        if not self.rss_from_rows:
            return errors
        # The fitted values' error is orthogonal to the residuals, so it is of second order.
        rss, left = self.rss[:, response, None], np.sqrt(errors.exact.rss)
        error = (self._residual_error * left) ** 2 + rounding.EPSILON * (left * rss**0.5 + 8 * rss)
        return errors._replace(exact=errors.exact._replace(rss=error))

    def digits(self, response: int, error: digits.Error | None = None) -> Floats:
        """The correct digits of the worst figure, given all the errors or only this one."""
        if self.smooths:
            most = digits.as_digits(np.array([self.solved.smoothing_error]))
            return np.minimum(self.unpenalised.digits(response), most)
        error = error or self.errors(response).total()
        shown, variances = self.shown, self.unit_variances
        found = digits.digits_of(
            digits.Error(error.coef[:, shown], error.variances[:, shown], error.rss),
            self._coef[:, response, shown],
            variances[:, shown],
            self._judged_rss(response),
            self.df_resid[:, None],
        )
        return np.where(self.hides_residuals[:, response], 0.0, found)

    def _judged_rss(self, response: int) -> Floats:
        """The sum of squares behind the standard errors that `digits` compares errors with."""
        return self.rss[:, response, None]

    @cached_property
    def orthogonal(self) -> bool:
        """Whether the first system's columns, as the formula writes them, are orthogonal."""
        return not (self.effects or self.smooths) and self.system.has_orthogonal_columns()
