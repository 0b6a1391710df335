"""Two-stage least squares, from the sums of least squares.

Let V hold the first stage's residuals. Partialling V out of the regressors X leaves their
projection X̂ on the instruments, so the second stage is least squares on a Gram matrix that has
lost V: a downdate whose rank is the number of endogenous columns. Its coefficients, applied to the
original Gram matrix, give the structural residual u = y − Xβ.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.base.phrases import count_of, listed
from gramfit.errors import DataError
from gramfit.solve import digits
from gramfit.solve.double_double import added, high
from gramfit.solve.factorisation import in_double_double
from gramfit.solve.first_stage import FirstStage, solve_like
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import as_sparse, inner_products, product, transposed
from gramfit.solve.system import Solved
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats


class Controls(NamedTuple):
    """An orthonormal basis of the first stage's residuals, which are the control functions."""

    rows: DDMatrix  # (rank, 2, functions)
    products: DDMatrix  # Of each row with each function.

    @staticmethod
    def of(first: FirstStage) -> Controls:
        system, residuals = first.system, first.solved.augmented_coef[0]
        noise = np.linalg.norm(high(residuals) * system.noise()[0], axis=1)
        factor = in_double_double(as_sparse(residuals).congruence(system.gram), noise[None])
        rows = product(factor.inverse_cholesky[0, ~factor.aliased[0]], residuals)
        return Controls(rows, inner_products(rows, system.gram[0]))

    def part_of(self, combinations: DDVector) -> DDVector:
        """The projection of each combination of the basis on the controls."""
        return product(inner_products(combinations, self.products), self.rows)


class Stages(NamedTuple):
    """What a two-stage solution knows beyond its coefficients."""

    first: FirstStage
    controls: Controls
    ordinary_rss: Floats  # (responses, 2): that of ordinary least squares.
    controlled_rss: Floats  # Likewise, with the controls as further regressors.


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStage(Solution):
    """Its inverse Cholesky factor is that of X̂ᵀX̂, and its residuals are the structural ones."""

    stages: Stages

    least_r2: ClassVar[float] = -math.inf

    @staticmethod
    def from_ordinary(ordinary: Solution) -> TwoStage:
        """From the same model's solution by least squares, which settles the aliased columns."""
        system, effects = ordinary.system, ordinary.effects
        first = FirstStage.within(ordinary)
        _check_order(ordinary, first)
        controls = Controls.of(first)
        explained = product(transposed(controls.products), controls.products)  # By the controls.
        errors = np.abs(high(controls.rows)) @ system.abs_error[0]
        projected = system._replace(
            gram=added(system.gram, -explained),
            abs_error=system.abs_error + errors @ np.abs(high(controls.products)),
        )
        solved = solve_like(projected, effects)
        if (unidentified := solved.aliased[0] & ~ordinary.solved.aliased[0]).any():
            names = listed(compress(system.basis.names, unidentified))
            raise DataError(
                f"The instruments do not identify {names}: they explain nothing of it beyond the "
                "other terms. Add an instrument that does."
            )
        rss = np.stack([_squares(each, system.gram) for each in solved.augmented_coef[0]])
        stages = Stages(first, controls, ordinary.solved.rss[0], solved.rss[0])
        solved = replace(solved, rss=rss[None])
        return TwoStage(system, solved, ordinary.counts, effects, stages=stages)

    @property
    def first_stage(self) -> FirstStage:
        first = self.stages.first
        return first.without_singletons() if self.singletons else first

    def checked(self) -> TwoStage:
        self.stages.first.checked()
        super().checked()
        return self

    def _solved_with(self, effects: Effects) -> TwoStage:
        return TwoStage.from_ordinary(super()._solved_with(effects))

    @cached_property
    def whitened_regressors(self) -> DDMatrix:
        (whitened,) = self.solved.whitened
        return added(whitened, -self.stages.controls.part_of(whitened))[None]

    def projected_residual(self, response: int) -> tuple[DDVector, float]:
        """The residual's projection on the instruments, and its sum of squares."""
        whitened = self.stages.first.solved.whitened[0]
        products = inner_products(
            self.solved.augmented_coef[0, response, None], self.system.gram[0]
        )
        coordinates = inner_products(products, whitened)
        return product(coordinates, whitened)[0], float((high(coordinates) ** 2).sum())

    def errors(self, response: int) -> digits.Errors:
        """First-order perturbation bounds.

        With p the residual's projection on the instruments, an error E in the Gram matrix moves the
        normal equations by X̂ᵀ·E·u + Vᵀ·E·p, and X̂ᵀX̂ by X̂ᵀ·E·X̂ + 2·Vᵀ·E·X̂. Each part has the form
        that least squares bounds. The RSS also moves by 2·uᵀX·δβ, since u is not orthogonal to X.
        """
        solved, gram, whitened = self.solved, self.system.gram[0], self.solved.whitened[0]
        residual = solved.augmented_coef[0, response, None]
        slopes = high(inner_products(inner_products(residual, gram), whitened))[0]
        factor = np.column_stack([solved.inverse_cholesky[0], slopes])[None]  # uᵀX·β comes last.
        unexplained = self.stages.controls.part_of(whitened)
        # Bounds the norm of any combination of V's columns, over that of the same one of X̂'s.
        norm = float(np.linalg.norm(high(inner_products(whitened, self.stages.controls.products))))
        projection, squares = self.projected_residual(response)

        def bounds(regressors: DDMatrix, coef: DDVector, rss: float) -> digits.Errors:
            """Those of least squares, had it these whitened regressors and this residual."""
            squares = np.array([[[rss, 0.0]]])
            ordinary = Solved(
                solved.aliased, solved.coef, coef[None, None], squares, factor, regressors
            )
            return digits.errors_of(self.system, ordinary, 0)

        def joined(own: digits.Error, other: digits.Error) -> digits.Error:
            coef = own.coef + norm * other.coef
            variances = (1 + norm) * own.variances + norm * other.variances
            return digits.Error(coef[:, :-1], variances[:, :-1], own.rss + 2 * coef[:, -1:])

        of_projected = bounds(self.whitened_regressors, residual[0], solved.rss[0, response, 0])
        of_projected = self._with_rss_error(of_projected, response)
        of_unexplained = bounds(unexplained[None] / (norm or 1.0), projection, squares)
        return digits.Errors(*map(joined, of_projected, of_unexplained))


def _check_order(ordinary: Solution, first: FirstStage) -> None:
    """The order condition, counting only the columns that earlier ones do not determine."""
    exogenous, given = first.basis.exogenous, len(first.instruments)
    needed = int(np.count_nonzero(~ordinary.solved.aliased[0, exogenous:]))
    if given < needed:
        aliased = list(compress(first.basis.names[exogenous:], first.solved.aliased[0, exogenous:]))
        why = f" The other terms or fixed effects determine {listed(aliased)}." * bool(aliased)
        raise DataError(
            f"There are too few instruments: {given:,} for "
            f"{count_of(needed, 'endogenous column')}.{why} Give at least one for each."
        )


def _squares(combination: DDVector, gram: DDMatrix) -> Floats:
    return as_sparse(combination[None]).congruence(gram)[0, 0, :, 0]
