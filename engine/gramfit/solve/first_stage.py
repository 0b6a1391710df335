"""The first stage: each endogenous column's fit to the exogenous columns and the instruments.

It has the basis and the Gram matrix of the model itself, so fixed effects are absorbed only once.
"""

from __future__ import annotations

import math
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
from gramfit.solve.basis import Basis, BasisKey, Row
from gramfit.solve.factorisation import rss_given
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.fixed_effects.singletons import Singletons
from gramfit.solve.solution import Solution
from gramfit.solve.system import Solved, System
from gramfit_kernels.arrays import Floats, Integers


class FirstStageBasis(Basis):
    """The structural model's functions, with its endogenous columns as the responses.

    A column such as `d:x` or `C(d)[T.a]` is `derived`: a combination of functions, and no variable.
    In `responses` and in the model's, the structural response holds its place.
    """

    def __init__(self, structural: Basis) -> None:
        model, formula = structural.model, structural.model.formula
        self._structural, self.key = structural, BasisKey()
        self.layout, self.offsets = structural.layout, structural.offsets
        self.codings, self._levels = structural.codings, structural._levels
        self.segments, self.size = structural.segments, structural.size
        exogenous = tuple(each for each in model.subterms if each.term < len(formula.exogenous))
        endogenous = model.subterms[len(exogenous) :]
        self.exogenous = sum(map(self.width_of, exogenous))
        """How many columns the stages share."""
        self.widths = list(map(self.width_of, exogenous + model.instruments))
        self.width = sum(self.widths)

        variables = [variable for each in endogenous for variable in self._variables_of(each)]
        self.derived = [variable is None for variable in variables]
        responses = tuple(model.responses[0] if v is None else v for v in variables)
        self.responses = [self.segments[()].monomials[((v, 1),)] for v in responses]
        written = tuple(map(Column, structural.names[self.exogenous :]))
        terms = formula.exogenous + formula.instruments
        shapes = {unparse(column): Shape(Kind.NUMBER) for column in written}
        self.model = replace(
            model,
            formula=replace(
                formula, responses=written, terms=terms, offsets=(), endogenous=0, instruments=()
            ),
            shapes=tuple((shapes | dict(model.shapes)).items()),
            responses=responses,
            subterms=exogenous + model.instruments,
            instruments=(),
        )

    def _variables_of(self, subterm: Subterm) -> Iterator[int | None]:
        """For each of its columns, the variable that it is, if any."""
        is_numeric = all(isinstance(factor, Numeric) for factor in subterm.factors)
        plain = {
            polynomials.variable(number): number
            for number, variable in enumerate(self.layout.variables)
            if is_numeric and isinstance(variable, Value) and number not in self.offsets
        }
        parts = numeric_parts(subterm)
        return (plain.get(parts[part]) for part, _ in self.columns_of(subterm))

    def rows(self, centres: Floats) -> list[Row]:
        endogenous = self._structural.rows(centres)[self.exogenous : self._structural.width]
        return super().rows(centres)[: self.width] + endogenous


class FirstStage(Solution):
    basis: FirstStageBasis

    def __init__(
        self,
        structural: System,
        counts: Integers,
        effects: Effects | None,
        solved: Solved | None = None,
        singletons: Singletons | None = None,
    ) -> None:
        system = structural._replace(basis=FirstStageBasis(structural.basis))
        super().__init__(
            system, solved or solve_like(system, effects), counts, effects, singletons=singletons
        )
        self._structural = structural

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._structural, self.counts, self.effects, self.solved, self.singletons
        return FirstStage, parts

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

    def without_singletons(self) -> FirstStage:
        if not self.effects:
            return self
        found = Singletons.of(self.effects.in_order, self.basis.model.responses, self.sums)
        return FirstStage(self._structural, self.counts, self.effects, self.solved, found)

    def with_dummies(self, purpose: str, remedy: str) -> Solution:
        if not (effects := self._effects_as_dummies(purpose, remedy)):
            return self
        return FirstStage(effects.system, self.counts, effects, None, self.singletons)

    @cached_property
    def total(self) -> Floats:
        total = super().total
        if any(derived := self.basis.derived):
            rows = self.basis.rows(self.sums.centres)[self.basis.width :]
            squares = rss_given([{0: 1}] * self.centred, rows, self._whole_gram)
            total[0, derived, 0] = np.nan if self.singletons else squares[derived]
            total[0, derived, 1] = 0.0
        return total

    @cached_property
    def r2(self) -> Floats:
        total = self.total[:, :, 0]
        of_derived = np.clip(1 - self.rss / np.where(total > 0, total, np.nan), 0.0, 1.0)
        return np.where(self.basis.derived, of_derived, super().r2)

    def r2_within(self, response: int) -> float:
        return r2_within_of(self, response)


def solve_like(system: System, effects: Effects | None) -> Solved:
    """Solve a system that has the hidden columns of these fixed effects, as they solve theirs."""
    if not effects:
        return system.solve()
    references = effects.hidden.references(system._replace(gram=effects.gram))
    return system.solve(references, effects.hidden.spanned, effects.gram)


def r2_within_of(solution: Solution, response: int) -> float:
    """1 − RSS / (the RSS of the fixed effects alone), for any response and any residuals."""
    if not solution.effects:
        return math.nan
    basis, system, aliased = solution.basis, solution.system, solution.solved.aliased[0]
    rows = basis.rows(solution.sums.centres)
    hidden = [rows[column] for column in range(solution.shown.start) if not aliased[column]]
    row = {
        function: weight for function, weight in rows[basis.width + response].items() if function
    }
    total = float(rss_given(hidden, [row], system.gram)[0])
    error = sum(abs(float(weight)) * system.abs_error[0, at] for at, weight in row.items())
    return 1 - float(solution.rss[0, response]) / total if total > error**2 else math.nan
