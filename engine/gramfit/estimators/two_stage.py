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
from gramfit.solve.sparse import inner_products, product, transposed
from gramfit.solve.system import Solved
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats


class Controls(NamedTuple):
    """An orthonormal basis of the first stage's residuals, which are the control functions."""

    rows: DDMatrix  # (systems, endogenous columns, 2, functions), with zeros beyond the rank.
    products: DDMatrix  # Of each row with each function.

    @staticmethod
    def of(first: FirstStage) -> Controls:
        system, residuals = first.system, first.solved.augmented_coef
        noise = np.linalg.norm(high(residuals) * system.noise()[:, None], axis=2)
        gram = inner_products(inner_products(residuals, system.gram), residuals)
        rows = product(in_double_double(gram, noise).inverse_cholesky, residuals)
        return Controls(rows, inner_products(rows, system.gram))

    @property
    def rank(self) -> int:
        """That of the first system."""
        return int(self.rows[0].any(axis=(1, 2)).sum())

    def part_of(self, combinations: DDVector) -> DDVector:
        """The projection of each combination of the basis on the controls."""
        return product(inner_products(combinations, self.products), self.rows)


class Stages(NamedTuple):
    """What a two-stage solution knows beyond its coefficients."""

    first: FirstStage
    controls: Controls
    ordinary_rss: Floats  # (systems, responses, 2): that of ordinary least squares.
    controlled_rss: Floats  # Likewise, with the controls as further regressors.


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStage(Solution):
    """Its inverse Cholesky factor is that of X̂ᵀX̂, and its residuals are the structural ones."""

    stages: Stages

    least_r2: ClassVar[float] = -math.inf

    @staticmethod
    def from_ordinary(ordinary: Solution) -> TwoStage:
        """From the same model's solution by least squares, which settles the aliased columns."""
        found = TwoStage.of_stack(ordinary)
        _check_order(ordinary, found.stages.first)
        if (unidentified := found.solved.aliased[0] & ~ordinary.solved.aliased[0]).any():
            names = listed(compress(ordinary.basis.names, unidentified))
            raise DataError(
                f"The instruments do not identify {names}: they explain nothing of it beyond the "
                "other terms. Add an instrument that does."
            )
        return found

    @staticmethod
    def of_stack(ordinary: Solution) -> TwoStage:
        """Likewise for any number of systems, but a column that is not identified is aliased."""
        system, effects = ordinary.system, ordinary.effects
        first = FirstStage.within(ordinary)
        controls = Controls.of(first)
        explained = product(transposed(controls.products), controls.products)  # By the controls.
        errors = np.abs(high(controls.rows)) @ system.abs_error[:, :, None]
        projected = system._replace(
            gram=added(system.gram, -explained),
            abs_error=system.abs_error + (errors * np.abs(high(controls.products))).sum(axis=1),
        )
        solved = solve_like(projected, effects)
        squares = inner_products(
            inner_products(solved.augmented_coef, system.gram), solved.augmented_coef
        )
        stages = Stages(first, controls, ordinary.solved.rss, solved.rss)
        solved = replace(solved, rss=squares.diagonal(0, 1, 3).swapaxes(1, 2).copy())
        return TwoStage(system, solved, ordinary.counts, effects, stages=stages)

    def is_regular(self, aliased: Flags, least_digits: float) -> Flags:
        """The systems whose stages alias just these exogenous columns, and have these digits."""
        first = self.stages.first
        shared = first.basis.exogenous
        sound = [(self.rss > 0).all(axis=1), (self.aliased == aliased).all(axis=1)]
        sound += [(first.aliased[:, :shared] == aliased[:, :shared]).all(axis=1)]
        sound += [~each[:, shared:].any(axis=1) for each in (first.aliased, aliased)]
        sound += [first.digits(at) >= least_digits for at in range(first.rss.shape[1])]
        return np.array(np.all(sound, axis=0) & (first.basis.width >= self.basis.width))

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
        return added(self.solved.whitened, -self.stages.controls.part_of(self.solved.whitened))

    def projected_residual(self, response: int) -> tuple[DDMatrix, Floats]:
        """Each system's residual projected on the instruments, and its sum of squares."""
        whitened = self.stages.first.solved.whitened
        products = inner_products(self.solved.augmented_coef[:, response, None], self.system.gram)
        coordinates = inner_products(products, whitened)
        return product(coordinates, whitened), (high(coordinates) ** 2).sum(axis=(1, 2))

    def errors(self, response: int) -> digits.Errors:
        """First-order perturbation bounds.

        With p the residual's projection on the instruments, an error E in the Gram matrix moves the
        normal equations by X̂ᵀ·E·u + Vᵀ·E·p, and X̂ᵀX̂ by X̂ᵀ·E·X̂ + 2·Vᵀ·E·X̂. Each part has the form
        that least squares bounds. The RSS also moves by 2·uᵀX·δβ, since u is not orthogonal to X.
        """
        solved, gram, whitened = self.solved, self.system.gram, self.solved.whitened
        residual = solved.augmented_coef[:, response, None]
        slopes = high(inner_products(inner_products(residual, gram), whitened))[:, 0]
        factor = np.dstack([solved.inverse_cholesky, slopes])  # uᵀX·β comes last.
        unexplained = self.stages.controls.part_of(whitened)
        # Bounds the norm of any combination of V's columns, over that of the same one of X̂'s.
        shares = high(inner_products(whitened, self.stages.controls.products))
        norm = np.linalg.norm(shares, axis=(1, 2))[:, None]

        def bounds(regressors: DDMatrix, coef: DDMatrix, rss: Floats) -> digits.Errors:
            """Those of least squares, had it these whitened regressors and this residual."""
            squares = np.column_stack([rss, np.zeros_like(rss)])[:, None]
            ordinary = Solved(solved.aliased, solved.coef, coef, squares, factor, regressors)
            return digits.errors_of(self.system, ordinary, 0)

        def joined(own: digits.Error, other: digits.Error) -> digits.Error:
            coef = own.coef + norm * other.coef
            variances = (1 + norm) * own.variances + norm * other.variances
            return digits.Error(coef[:, :-1], variances[:, :-1], own.rss + 2 * coef[:, -1:])

        of_projected = bounds(self.whitened_regressors, residual, solved.rss[:, response, 0])
        of_projected = self._with_rss_error(of_projected, response)
        unexplained /= np.where(norm, norm, 1.0)[:, None, None]
        of_unexplained = bounds(unexplained, *self.projected_residual(response))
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
