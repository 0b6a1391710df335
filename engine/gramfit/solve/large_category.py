"""A category of many levels before the bar, solved by eliminating it as a fixed effect.

A level's coefficient is its effect less the reference's. Its variance follows from the level's
weight and its means of the other columns, so nothing has the size of the levels squared.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.design.factors import Categorical
from gramfit.formula import Formula
from gramfit.solve import digits
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import added, high, widened
from gramfit.solve.solution import ResidualSquares, Solution
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import DDVector, Flags, Floats, Integers

_MANY_LEVELS = 400


class LargeCategory(NamedTuple):
    """A main effect that is in no other term."""

    basis: Basis  # The model's own.
    factor: Categorical
    columns: slice
    absorbing: Design  # The model with it after the bar.

    @staticmethod
    def of(model: Design, sums: Sums) -> LargeCategory | None:
        is_possible = sums.levels and not (model.absorbed or model.instruments or sums.subtracted)
        # Under a half-life, the levels' means are correlated with the other coefficients.
        if not is_possible or model.forgetting or max(map(len, sums.levels)) <= _MANY_LEVELS:
            return None
        basis = Basis(model, sums)
        place = int(np.argmax(basis.widths))
        own, formula = model.subterms[place], model.formula
        others = [each for each in model.subterms if each is not own and each.factors]
        if len(own.factors) != 1 or not isinstance(factor := own.factors[0], Categorical):
            return None
        is_alone = all(getattr(f, "label", -1) != factor.label for s in others for f in s.factors)
        spans_constant = formula.intercept or own.full[0]
        if not (is_alone and spans_constant and _MANY_LEVELS < basis.width <= sums.n):
            return None
        term = formula.terms[own.term]
        terms = tuple(each for each in formula.terms if each is not term)
        moved = replace(formula, intercept=True, terms=terms, absorbed=(term,), slopes=((),))
        absorbing = model.submodel(moved)
        if [(s.factors, s.full) for s in absorbing.subterms[1:]] != [
            (s.factors, s.full) for s in others
        ]:
            return None
        start = sum(basis.widths[:place])
        return LargeCategory(basis, factor, slice(start, start + basis.widths[place]), absorbing)

    def solution(self, within: Solution) -> Solution | None:
        """From that of `absorbing`. None if the formula's order would drop one of the levels."""
        earlier = self.columns.start - self.basis.model.formula.intercept
        if within.solved.aliased[0, within.shown][:earlier].any():
            return None
        return _FromEffects(self, within)

    def arranged(self, within: Solution, functions: DDVector, columns: Floats) -> Floats:
        """Linear functions of the absorbed fit as the model's coefficients, on the last axis.

        Each is given as a combination of that fit's basis, and by that fit's columns.
        """
        assert within.effects is not None
        coding = self.basis.codings[self.factor]
        assert coding.order is not None
        by_level = within.effects.extended(functions)[..., within.basis.size :][..., coding.order]
        constants = high(by_level) + columns[..., :1]
        others = columns[..., within.shown]
        if not self.basis.model.formula.intercept:
            before, after = np.split(others, [self.columns.start], axis=-1)
            return np.concatenate([before, constants, after], axis=-1)
        reference, split = [coding.reference], self.columns.start - 1
        contrasts = np.delete(high(added(by_level, -by_level[..., reference])), reference, axis=-1)
        parts = constants[..., reference], others[..., :split], contrasts, others[..., split:]
        return np.concatenate(parts, axis=-1)

    def of_level_means(self, within: Solution) -> tuple[Floats, Floats]:
        """u and d, where the levels' own means add u·uᵀ + diag(d) to the inverse Gram matrix."""
        assert within.effects is not None
        coding, (u, d) = self.basis.codings[self.factor], np.zeros((2, self.basis.width))
        variances = 1 / within.effects.largest.squares[0, coding.order]
        if self.basis.model.formula.intercept:
            u[0] = np.sqrt(variances[coding.reference])
            u[self.columns], variances = -u[0], np.delete(variances, coding.reference)
        d[self.columns] = variances
        return u, d


class _FromEffects(Solution):
    """Its `system` and `solved`, which some tests need, come from a dense solve when first used."""

    def __init__(self, category: LargeCategory, within: Solution) -> None:
        self._category, self._within, found = category, within, within.solved
        self._loadings = category.arranged(within, found.whitened, found.inverse_cholesky)
        self._shared, self._own = category.of_level_means(within)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.basis.model.formula, self._within)

    @cached_property
    def dense(self) -> Solution:
        return Solution.of(self.sums, self.basis.model)

    @property
    def system(self) -> System:
        return self.dense.system

    @property
    def solved(self) -> Solved:
        return self.dense.solved

    @property
    def counts(self) -> Integers:
        return self._within.counts

    @property
    def sums(self) -> Sums:
        return self._within.sums

    @cached_property
    def aliased(self) -> Flags:
        aliased = np.zeros((1, self.basis.width), np.bool_)
        others = np.delete(np.arange(self.basis.width), self._category.columns)
        others = others[int(self.basis.model.formula.intercept) :]
        aliased[0, others] = self._within.aliased[0, self._within.shown]
        return aliased

    @cached_property
    def _coef(self) -> Floats:
        found = self._within.solved
        return self._category.arranged(self._within, found.augmented_coef, found.coef)

    @cached_property
    def residuals(self) -> ResidualSquares:
        return self._within.residuals

    def explained(self, response: int) -> float:
        return self._within.explained(response)

    @property
    def basis(self) -> Basis:
        return self._category.basis

    @property
    def for_predicting(self) -> Solution:
        return self._within

    @property
    def weight_sum(self) -> Floats:
        return self._within.weight_sum

    @cached_property
    def hides_residuals(self) -> Flags:
        return self._within.hides_residuals

    @cached_property
    def centred(self) -> bool:
        return True

    @cached_property
    def total(self) -> Floats:
        return self._within.total

    @cached_property
    def r2(self) -> Floats:
        return self._within.r2

    @cached_property
    def orthogonal(self) -> bool:
        return not self.basis.model.formula.intercept and self.dense.orthogonal

    @property
    def unit_variances(self) -> Floats:
        return np.array((self._loadings**2).sum(axis=1) + self._shared**2 + self._own)

    def inverse_gram(self) -> Floats:
        factor = np.vstack([self._loadings[0], self._shared])
        inverse: Floats = factor.T @ factor
        inverse[np.diag_indices_from(inverse)] += self._own
        return inverse

    def errors(self, response: int) -> digits.Errors:
        """One more row of the factor stands for each level's own mean."""
        within, found = self._within, self._within.solved
        constant = np.eye(1, within.basis.size)[None] / np.sqrt(self.weight_sum[0])
        own = np.sqrt(self._shared**2 + self._own)[None, None]
        factors = replace(
            found,
            inverse_cholesky=np.hstack([self._loadings, own]),
            whitened=np.hstack([found.whitened, widened(constant)]),
            is_refined=False,  # Robust errors come from the dense solve, which is not.
        )
        errors = digits.errors_of(within.system, factors, response)
        return errors._replace(exact=errors.exact._replace(rss=within.errors(response).exact.rss))


def _restored(formula: Formula, within: Solution) -> Solution:
    category = LargeCategory.of(within.sums.design.submodel(formula), within.sums)
    assert category is not None
    return _FromEffects(category, within)
