"""Solutions and their classical statistics, for a stack of systems and every response."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.errors import DataError, FormulaError, LimitError
from gramfit.solve import digits, far_levels, rounding
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import diagonal, high, weight_sum
from gramfit.solve.factorisation import is_diagonal
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.fixed_effects.singletons import Singletons
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.sparse import Sparse, as_sparse
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats, Integers

# A fit is exact if its residuals are within this many roundings, or 1/this of an integer's unit.
_EXACT_MARGIN = 1024.0
_TYPICAL_SHARE = 1 / 64  # Of the bound on a sum's error, which rounding seldom passes.


class Solution:
    """Arrays are (systems, ...), and (systems, responses, ...) where the response matters."""

    def __init__(
        self,
        system: System,
        solved: Solved,
        counts: Integers,
        effects: Effects | None = None,
        *,
        rss_from_rows: bool = False,
        singletons: Singletons | None = None,
    ) -> None:
        """With `effects`, the system is their Schur complement, and has hidden columns first.

        `counts` include the `singletons`, which the statistics leave out.
        """
        self.system, self.solved, self.counts = system, solved, counts
        self.sums, self.effects = system.sums, effects
        self._whole_gram = effects.gram if effects else system.gram
        self._rss_from_rows, self.singletons = rss_from_rows, singletons
        if singletons:
            self._whole_gram = singletons.taken_from(self._whole_gram, self.basis.responses)

    @staticmethod
    def of(
        sums: Sums, model: Design, *, allow_few_rows: bool = False, threads: int | None = None
    ) -> Solution:
        """The fit to all the rows, of the sums' own model or of a sub-model. See `checked`."""
        counts = sums.tables[()].counts.copy()
        if model.absorbed:
            _check_sums(sums)
            effects = Effects(sums, model, threads)
            return Solution(effects.system, effects.solved, counts, effects)
        _check_sums(sums)
        system, n = System.of(Basis.of(model, sums), sums), int(counts[0])
        width = system.basis.width
        if n < width and not allow_few_rows and _observations(sums, sums.dense, counts)[0] < width:
            lost = sums.dropped or sums.filtered
            raise DataError(
                f"There are {n:,} rows, fewer than the model's {width:,} columns. "
                f"{_why_no_rows(sums) if lost else 'Add rows, or use fewer terms.'}"
            )
        return Solution(system, system.solve(), counts)

    def checked(self) -> Solution:
        """Refuse if a column that looks aliased may be a real one."""
        if self.basis.codings and self.solved.aliased[0, self.shown].any():
            far_levels.check_rank(self.basis, self.sums, self.solved.aliased[0])
        return self

    def with_rss(self, rss: Sequence[float]) -> Solution:
        """With each response's residual sum of squares as a pass over the rows found it."""
        solved = replace(self.solved, rss=np.array([[[each, 0.0] for each in rss]]))
        return self._with(solved=solved, rss_from_rows=True)

    def fitted_coef(self, response: int) -> DDVector:
        """Xβ less the response's centre, by the basis and then the eliminated fixed effects."""
        coef = self.solved.augmented_coef[0, response]
        coef = self.effects.extended(coef) if self.effects else coef.copy()
        coef[0, self.basis.responses[response]] += 1.0
        return coef

    def without_singletons(self) -> Solution:
        if not self.effects:
            return self
        found = Singletons.of(self.effects.in_order, self.basis.model.responses, self.sums)
        return self._with(singletons=found)

    def with_dummies(self, purpose: str, remedy: str) -> Solution:
        """The same fit with every fixed effect but the largest as columns, which leverages need."""
        if not (effects := self._effects_as_dummies(purpose, remedy)):
            return self
        solved = replace(effects.solved, rss=self.solved.rss)
        return self._with(system=effects.system, solved=solved, effects=effects)

    def _effects_as_dummies(self, purpose: str, remedy: str) -> Effects | None:
        """None if they are columns already."""
        if not (self.effects and self.effects.sparse):
            return None
        if not self.effects.can_be_dummies:
            raise LimitError(
                f"{purpose} need each row's leverage, which is known only if the fixed effects "
                f"other than {self.effects.largest.name} have no slopes, and at most "
                f"{limits.COLUMNS:,} levels in all. {remedy}"
            )
        return Effects(self.sums, self.effects.model, dummies=True)

    def _with(self, **changes: Any) -> Solution:
        names = "system", "solved", "counts", "effects", "singletons"
        own: dict[str, Any] = {name: getattr(self, name) for name in names}
        own["rss_from_rows"] = self._rss_from_rows
        return Solution(**own | changes)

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
    def whitened_regressors(self) -> tuple[Floats, Floats]:
        """Both words of the orthonormal columns that the residuals are orthogonal to."""
        return self.solved.basis_inverse_cholesky, self.solved.basis_inverse_cholesky_low

    def response_variable(self, response: int) -> int:
        return self.basis.model.responses[response]

    @property
    def fixed_effects(self) -> Sequence[FixedEffect]:
        return self.effects.terms if self.effects else ()

    def parameters_of(self, term: FixedEffect) -> int:
        """How much a fixed effect's constants add to the rank, beside the intercept."""
        effects, singletons = self.effects, self.singletons
        assert effects is not None
        has_rows = (singletons.counts[term] if singletons else term.counts) > 0
        if term is effects.largest:
            return int(has_rows.sum()) - 1
        rank = effects.ranks[term] - (singletons.parameters[term] if singletons else 0)
        if not any(each.has_slopes for each in effects.eliminated):
            return rank
        if singletons:  # Some of those rows cost the largest term a slope instead.
            rank += singletons.slopes_lost(effects.largest)
        # The rank mixes constants with slopes, so the constants are counted from the components.
        components = effects.components_of(effects.largest, term).second[has_rows]
        return min(len(components) - len(np.unique(components)), rank, effects.ranks[term])

    @property
    def weight_sum(self) -> Floats:
        return weight_sum(self._whole_gram)

    @property
    def n(self) -> Integers:
        """The rows, less any singletons."""
        return self.counts - len(self.singletons) if self.singletons else self.counts

    @cached_property
    def observations(self) -> Floats:
        """The rows, or with frequency weights the rows that they stand for."""
        return _observations(self.sums, self.weight_sum, self.n)

    @cached_property
    def rank(self) -> Integers:
        rank: Integers = (~self.solved.aliased).sum(axis=1)
        if not self.effects:
            return rank
        eliminated = sum(self.effects.ranks[term] for term in self.effects.eliminated)
        return rank + eliminated - len(self.singletons or ())

    @cached_property
    def df_resid(self) -> Floats:
        return self.observations - self.rank

    @cached_property
    def coef(self) -> Floats:
        """NaN if aliased. In an exact fit, a coefficient within its rounding error is zero."""
        coef = np.where(self.solved.aliased[:, None], np.nan, self.solved.coef) + 0.0
        if np.count_nonzero(self.rss) < self.rss.size:
            for response, own in enumerate(coef.swapaxes(0, 1)):
                is_rounding = np.abs(own) <= self.errors(response).exact.coef
                own[is_rounding & (self.rss[:, response, None] == 0)] = 0.0
        return coef

    @cached_property
    def rss(self) -> Floats:
        """Zero where it is within the rounding of the sums."""
        rss = self.solved.rss[:, :, 0].copy()
        rss[rss <= self.rss_floor] = 0.0
        return rss

    @cached_property
    def rss_floor(self) -> Floats:
        """The least residual sum of squares that can be told from zero."""
        errors = high(self.solved.augmented_coef) * self.system.abs_error[:, None]
        bound: Floats = np.vecdot(errors, errors)
        return bound * (self._residual_error**2 if self._rss_from_rows else _TYPICAL_SHARE)

    @property
    def _residual_error(self) -> float:
        """The error of residuals computed row by row, relative to that of the RSS's square root."""
        errors = np.abs(self.solved.basis_inverse_cholesky[0]) @ self.system.abs_error[0]
        return float(np.linalg.norm(errors)) + column_stats.ROUNDING

    @cached_property
    def hides_residuals(self) -> Flags:
        """Whether a fit that looks exact could have residuals that the stored values would show."""
        exact: Flags = (self.rss == 0) & (self.df_resid[:, None] > 0)
        if not exact.any():
            return exact
        stored = self.system.stored_error()
        tolerance = np.einsum("grs,gs->gr", np.abs(high(self.solved.augmented_coef)), stored)
        types = self.sums.stats.stored_error[np.add(self.basis.model.responses, 1)]
        ticks = np.select([types == 0, types < rounding.EPSILON], [1.0, 1e-9])  # Integers; times.
        tolerance = (
            tolerance * _EXACT_MARGIN + ticks * np.sqrt(self.weight_sum)[:, None] / _EXACT_MARGIN
        )
        return np.array(exact & (self.rss_floor > tolerance**2))

    @cached_property
    def variance(self) -> Floats:
        """σ², the variance of a row's error at unit weight. NaN with no degrees of freedom left."""
        return self.residual_variance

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
        unit = np.sqrt(self.unit_variances)
        unit[self.solved.aliased] = np.nan
        se: Floats = np.sqrt(self.variance)[:, :, None] * unit[:, None]
        return se

    @cached_property
    def centred(self) -> bool:
        """Whether the model can fit a constant, so that R² is taken about the mean."""
        return bool(self.effects) or self.system.echelon().spans_constant

    @cached_property
    def total(self) -> Floats:
        """(systems, responses, 2): the sum of squares that R² compares with."""
        basis, totals = self.basis, np.empty((len(self.basis.responses), len(self.counts), 2))
        for out, place, variable in zip(
            totals, basis.responses, basis.model.responses, strict=True
        ):
            centre = self.sums.centres[variable + 1]
            cholesky.total_squares(self._whole_gram, place, centre, self.centred, out)
        return totals.swapaxes(0, 1)

    @cached_property
    def r2(self) -> Floats:
        """NaN where the response does not vary."""
        total, floor = self.total[:, :, 0], self.system.abs_error[:, self.basis.responses] ** 2
        explained = (self.total - self.solved.rss).sum(axis=2)
        explained[explained <= floor] = 0.0
        r2: Floats = np.clip(explained / np.where(total > floor, total, np.nan), 0.0, 1.0)
        return r2

    def r2_within(self, response: int) -> float:
        """NaN without fixed effects, or if they leave nothing to explain."""
        if not self.effects:
            return math.nan
        directions, place = self.solved.whitened[0], self.basis.responses[response]
        response_row = as_sparse(self.system.gram[0, place][None])
        explained = float((response_row(directions)[self.shown, 0] ** 2).sum())
        total = explained + float(self.rss[0, response])
        return explained / total if total > self.system.abs_error[0, place] ** 2 else math.nan

    def errors(self, response: int) -> digits.Errors:
        return self._with_rss_error(digits.errors_of(self.system, self.solved, response), response)

    def _with_rss_error(self, errors: digits.Errors, response: int) -> digits.Errors:
        """The errors of the sums, with a smaller one for an RSS that came from the rows."""
        if not self._rss_from_rows:
            return errors
        # The fitted values' error is orthogonal to the residuals, so it is of second order.
        rss, left = self.rss[:, response, None], np.sqrt(errors.exact.rss)
        error = (self._residual_error * left) ** 2 + rounding.EPSILON * (left * rss**0.5 + 8 * rss)
        return errors._replace(exact=errors.exact._replace(rss=error))

    def digits(self, response: int, error: digits.Error | None = None) -> Floats:
        """The correct digits of the worst figure, given all the errors or only this one."""
        error = error or self.errors(response).total()
        shown, variances = self.shown, self.unit_variances
        found = digits.digits_of(
            digits.Error(error.coef[:, shown], error.variances[:, shown], error.rss),
            self.solved.coef[:, response, shown],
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
        return not self.effects and is_diagonal(*self._as_written(self.system.stored_error()[0]))

    def vanishing_columns(self) -> Flags:
        """Which of the first system's columns are zero within rounding, once demeaned."""
        noise = self.system.noise()[0]
        noise[0] = 0.0
        gram, sizes = self._as_written(noise)
        return np.array(diagonal(gram) <= (cholesky.MARGIN * sizes) ** 2)

    def _as_written(self, noise: Floats) -> tuple[DDMatrix, Floats]:
        """The Gram matrix and the noise of the model's columns, given the noise of the basis."""
        rows = self.basis.rows(self.sums.centres)[: self.basis.width]
        sizes = [sum(abs(float(value)) * noise[at] for at, value in row.items()) for row in rows]
        return Sparse.of(rows).congruence(self.system.gram[:1])[0], np.array(sizes)


class Unsolved(Solution):
    """Stands for a solution that cannot be given: it has the columns, and NaN for every number."""

    def __init__(self, sums: Sums, model: Design) -> None:
        shown = model.subterms[1:] if model.absorbed else model.subterms  # Less the intercept.
        basis = Basis(replace(model, absorbed=(), subterms=shown), sums)
        k, size, responses = basis.width, basis.size, len(basis.responses)
        shapes = (responses, k), (responses, 2, size), (responses, 2), (k, k), (k, size), (k, size)
        blanks: list[Any] = [np.full((1, *shape), np.nan) for shape in shapes]
        solved = Solved(np.zeros((1, k), np.bool_), *blanks)
        super().__init__(System.of(basis, sums), solved, sums.tables[()].counts)

    @cached_property
    def df_resid(self) -> Floats:
        return np.full(1, np.nan)

    def digits(self, response: int, error: digits.Error | None = None) -> Floats:
        return np.full(1, np.nan)


def system_of(sums: Sums, model: Design) -> System:
    """The model's normal equations, which may have fewer rows than columns."""
    _check_sums(sums)
    if model.absorbed:
        raise FormulaError(
            "Penalties and cross-validation do not take fixed effects. Write the factors as "
            "C(...) terms."
        )
    if model.instruments:
        raise FormulaError(
            "Penalties and cross-validation do not take instruments. Leave out one or the other."
        )
    return System.of(Basis.of(model, sums), sums)


def _check_sums(sums: Sums) -> None:
    if not sums.n:
        raise DataError(f"There are no rows to fit. {_why_no_rows(sums)}")
    rounding.check_range(sums)


def normal_equations(sums: Sums) -> tuple[Floats, Floats]:
    """XᵀWX and XᵀWy for the model's columns as written; the latter has a column a response."""
    basis = Basis.of(sums.design, sums)
    whole = high(Sparse.of(basis.rows(sums.centres)).congruence(basis.gram(sums)[0])[0])
    return whole[: basis.width, : basis.width].copy(), whole[: basis.width, basis.width :].copy()


def _observations(sums: Sums, weights: Floats, counts: Integers) -> Floats:
    if sums.design.options.weight_kind == "frequency":
        return weights
    return counts.astype(np.float64)


def _why_no_rows(sums: Sums) -> str:
    causes = [f"{count:,} lack {name}" for name, count in sums.missing.most_common(5) if count]
    causes += [f"{sums.filtered:,} fail where="] * (sums.filtered > 0)
    causes += [f"{sums.weightless:,} have zero weight"] * (sums.weightless > 0)
    if not causes:
        return "Check that the source holds data, and that where= matches some of it."
    return f"Of the rows read, {', '.join(causes)}. Change the filter, or leave out such a column."
