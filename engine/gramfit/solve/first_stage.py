"""The first stage: each endogenous column's fit to the exogenous columns and the instruments.

It has the basis and the Gram matrix of the model itself, so fixed effects are absorbed only once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind
from gramfit.design import Shape, polynomials
from gramfit.design.coding import Subterm
from gramfit.design.factors import Numeric
from gramfit.design.layout import numeric_parts
from gramfit.design.variables import Value
from gramfit.errors import FormulaError
from gramfit.formula import Column, unparse
from gramfit.solve.basis import Basis, Row
from gramfit.solve.factorisation import rss_given
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats


class FirstStageBasis(Basis):
    """The structural model's functions, with its endogenous columns as the responses.

    A column such as `d:x` or `C(d)[T.a]` is `derived`: a combination of functions, and no variable.
    In `responses` and in the model's, the structural response holds its place.
    """

    def __init__(self, structural: Basis, sums: Sums) -> None:
        self.structural, model, formula = structural, structural.model, structural.model.formula
        exogenous = tuple(each for each in model.subterms if each.term < len(formula.exogenous))
        self.exogenous = sum(structural.widths[: len(exogenous)])
        """How many columns the stages share."""
        endogenous = model.subterms[len(exogenous) :]
        variables = [variable for each in endogenous for variable in self._variables_of(each)]
        self.derived = [variable is None for variable in variables]
        written = tuple(map(Column, structural.names[self.exogenous :]))
        terms = formula.exogenous + formula.instruments
        shapes = {unparse(column): Shape(Kind.NUMBER) for column in written}
        first = replace(
            model,
            formula=replace(
                formula, responses=written, terms=terms, offsets=(), endogenous=0, instruments=()
            ),
            shapes=tuple((shapes | dict(model.shapes)).items()),
            responses=tuple(model.responses[0] if v is None else v for v in variables),
            subterms=exogenous + model.instruments,
            instruments=(),
        )
        super().__init__(first, sums, model)

    def _variables_of(self, subterm: Subterm) -> Iterator[int | None]:
        """For each of its columns, the variable that it is, if any."""
        is_numeric = all(isinstance(factor, Numeric) for factor in subterm.factors)
        basis = self.structural
        plain = {
            polynomials.variable(number): number
            for number, variable in enumerate(basis.layout.variables)
            if is_numeric and isinstance(variable, Value) and number not in basis.offsets
        }
        parts = numeric_parts(subterm)
        return (plain.get(parts[part]) for part, _ in basis.columns_of(subterm))

    def rows(self, centres: Floats) -> list[Row]:
        endogenous = self.structural.rows(centres)[self.exogenous : self.structural.width]
        return super().rows(centres)[: self.width] + endogenous


class FirstStage(Solution):
    basis: FirstStageBasis

    @staticmethod
    def within(ordinary: Solution, solved: Solved | None = None) -> FirstStage:
        """From the sums, the fixed effects and the singletons of the model's own solution."""
        system = ordinary.system._replace(basis=FirstStageBasis(ordinary.basis, ordinary.sums))
        solved = solved or solve_like(system, ordinary.effects)
        return FirstStage(system, solved, ordinary.counts, ordinary.effects, ordinary.singletons)

    def __reduce__(self) -> tuple[Any, ...]:
        system = self.system._replace(basis=self.basis.structural)
        parts = Solution(system, self.solved, self.counts, self.effects, self.singletons)
        return FirstStage.within, (parts, self.solved)

    def _solved_with(self, effects: Effects) -> FirstStage:
        return FirstStage.within(super()._solved_with(effects))

    @property
    def instruments(self) -> list[int]:
        """The instruments' columns, but for any that the earlier columns determine."""
        kept = np.flatnonzero(~self.solved.aliased[0]).tolist()
        return [column for column in kept if column >= self.basis.exogenous]

    def response_variable(self, response: int) -> int:
        if self.basis.derived[response]:
            name = unparse(self.basis.model.formula.responses[response])
            raise FormulaError(
                f"The first stage of {name} has no predictions, residuals or nested models, since "
                "that is no plain numeric column. Add it to the data as one."
            )
        return super().response_variable(response)

    @cached_property
    def total(self) -> Floats:
        total = super().total
        if any(derived := self.basis.derived):
            rows = self.basis.rows(self.sums.centres)[self.basis.width :]
            squares = rss_given([{0: 1}] * self.centred, rows, self._whole_gram)
            total[0, derived] = np.nan if self.singletons else squares[derived]
        return total

    @cached_property
    def r2(self) -> Floats:
        of_derived = self._share_explained(self.total, self.solved.rss, 0.0)
        return np.where(self.basis.derived, of_derived, super().r2)


def solve_like(system: System, effects: Effects | None) -> Solved:
    """Solve a system that has the hidden columns of these fixed effects, as they solve theirs."""
    if not effects:
        return system.solve()
    references = effects.hidden.references(system._replace(gram=effects.gram))
    return system.solve(references, effects.hidden.spanned, effects.gram)
