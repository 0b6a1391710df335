"""The first stage: each endogenous column's fit to the exogenous columns and the instruments.

It has the basis and the Gram matrix of the model itself, so fixed effects are absorbed only once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit.base.kinds import Kind
from gramfit.design import Shape, polynomials
from gramfit.design.coding import Subterm
from gramfit.design.factors import Numeric
from gramfit.design.layout import numeric_parts
from gramfit.design.variables import Value
from gramfit.formula import Column, unparse
from gramfit.solve.basis import Basis, Row
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats


class FirstStageBasis(Basis):
    """The structural model's functions, with its endogenous columns as the responses.

    A column such as `d:x` or `C(d)[T.a]` is a combination of functions, and no variable.
    """

    def __init__(self, structural: Basis, sums: Sums) -> None:
        self.structural, model, formula = structural, structural.model, structural.model.formula
        exogenous = tuple(each for each in model.subterms if each.term < len(formula.exogenous))
        self.exogenous = sum(structural.widths[: len(exogenous)])
        """How many columns the stages share."""
        self._endogenous = model.subterms[len(exogenous) :]
        variables = [variable for each in self._endogenous for variable in self._variables_of(each)]
        # The endogenous columns become the responses, under the names that reports show.
        written = tuple(map(Column, structural.names[self.exogenous :]))
        terms = formula.exogenous + formula.instruments
        shapes = {unparse(column): Shape(Kind.NUMBER) for column in written}
        first = replace(
            model,
            formula=replace(
                formula, responses=written, terms=terms, offsets=(), endogenous=0, instruments=()
            ),
            shapes=tuple((shapes | dict(model.shapes)).items()),
            responses=tuple(variable for variable in variables if variable is not None),
            subterms=exogenous + model.instruments,
            instruments=(),
        )
        super().__init__(first, sums, model)
        self.responses = variables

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

    def response_rows(self, centres: Floats) -> list[Row]:
        return self.structural.rows_of(self._endogenous, centres)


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


def solve_like(system: System, effects: Effects | None) -> Solved:
    """Solve a system that shares these fixed effects, with the same reference levels left out."""
    if not effects:
        return system.solve()
    references = effects.hidden.references(system._replace(gram=effects.gram))
    return system.solve(references, effects.hidden.spanned, effects.gram)
