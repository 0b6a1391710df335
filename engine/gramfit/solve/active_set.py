"""Minimising ½‖y − Xβ‖² + l1·‖β‖₁ + ½·l2·‖β‖², given the Gram matrix of X and y.

With the signs of β fixed, the minimum solves linear equations. Coordinate descent guesses the
signs, and an active-set method corrects them, in double-double, until the Karush–Kuhn–Tucker
conditions hold. So the answer depends on no tolerance, however slowly the descent converges.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gramfit.solve.double_double import added, diagonal, high, widened
from gramfit.solve.factorisation import Factorisation, solve_normal_equations
from gramfit_kernels import cholesky, descent, shrinkage
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats, Integers

_TIE = 1 + 2.0**-49  # Gradients within this factor of l1 are equal to it, which has been rounded.
_MOST_DEPENDENT = 20  # Collinear columns in a guess. With more, l1 is lowered in short steps.
_SHORT_STEPS = 50
_MOST_SWEEPS = 30  # Sweeps of the descent that cost about as much as correcting one sign.


class Minimum(NamedTuple):
    augmented_coef: Floats  # (2, k + 1): β and then −1, which combine the columns into Xβ − y.
    active: Integers  # The columns that were solved for. The others' coefficients are zero.
    inverse_cholesky: Floats  # That of their penalised Gram matrix.
    aliased: Flags  # (k,): left at zero only because the sums cannot tell them from others.

    def as_stack(self) -> Minima:
        inverse = np.zeros((len(self.aliased),) * 2)
        inverse[np.ix_(self.active, self.active)] = self.inverse_cholesky
        return Minima(self.augmented_coef[None], inverse[None], self.aliased[None])


class Minima(NamedTuple):
    """As `Minimum`, with a first axis for the systems."""

    augmented_coef: DDVector
    inverse_cholesky: Floats  # (systems, k, k): zero in the rows and columns that are not active.
    aliased: Flags


class Equations(NamedTuple):
    """The Gram matrix of X and then y, and its errors. A first axis may list several systems."""

    gram: DDMatrix  # Zero in the row and column of anything that is zero within rounding.
    abs_error: Floats  # Entry i, j is right to abs_error[i]·abs_error[j].
    stored_error: Floats  # The norm of the rounding error in each column's own values.

    @staticmethod
    def of(gram: DDMatrix, abs_error: Floats, stored_error: Floats) -> Equations:
        varies = diagonal(gram) > (cholesky.MARGIN * abs_error / 8) ** 2
        both = varies[..., None, None, :] & varies[..., :, None, None]
        return Equations(gram * both, abs_error, stored_error)

    @property
    def varies(self) -> Flags:
        """Which columns of X are not zero."""
        return diagonal(self.gram)[..., :-1] > 0

    @property
    def largest_l1(self) -> Floats:
        """The least l1 at which every coefficient is zero."""
        return np.asarray(np.abs(high(self.gram)[..., -1, :-1]).max(axis=-1))

    def noise(self, *, is_penalised: bool) -> Floats:
        """For the rank test. With no penalty, a coefficient would fit a column's own rounding."""
        of_sums = self.abs_error / 8
        return of_sums if is_penalised else np.hypot(of_sums, self.stored_error)

    def excess(self, augmented_coef: DDVector, gradient: DDVector, l1: float | Floats) -> Floats:
        """By how much each column's gradient surely exceeds l1. At a minimum, it does in none."""
        sizes = np.vecdot(self.abs_error, np.abs(high(augmented_coef)))
        rounding = self.abs_error * sizes[..., None]
        return np.asarray(np.abs(high(gradient)) - l1 * _TIE - rounding)[..., :-1]


def minimise_with_guessed_signs(
    equations: Equations, l1: Floats, l2: Floats
) -> tuple[Minima, Flags]:
    """Solve a stack of systems at once, for the signs that descent guesses and with no correction.

    Also gives which of the solutions are minima. Each of the others needs an `ActiveSet`.
    """
    gram, (count, k) = equations.gram, equations.varies.shape
    beta, scratch = np.zeros((count, k)), np.empty(k)
    for at in np.flatnonzero((l1 > 0) & (l1 * _TIE < equations.largest_l1)).tolist():
        descent.descend(gram[at], l1[at], l2[at], _MOST_SWEEPS, scratch, beta[at])
    signs = np.sign(beta)
    active = np.where(l1[:, None] > 0, signs != 0, equations.varies)

    penalties = np.zeros((count, k + 1, k + 1))
    penalties[:, range(k), range(k)] = l2[:, None]
    penalties[:, k, :k] = penalties[:, :k, k] = -l1[:, None] * signs
    penalised = added(gram, widened(penalties))
    penalised[:, :k][~active] = 0.0  # The factorisation then leaves these columns out.
    noise = equations.noise(is_penalised=bool((l1 + l2).all()))[:, :k]
    factors, coef, _ = solve_normal_equations(penalised, np.ascontiguousarray(noise))

    augmented_coef, gradient = np.zeros((2, count, 2, k + 1))
    augmented_coef[:, :, :k], high(augmented_coef)[:, k] = coef[:, 0], -1.0
    for at in np.flatnonzero(l1).tolist():
        shrinkage.quadratic_form(gram[at], augmented_coef[at], gradient[at])
    keeps_sign = (signs == 0) | (high(coef)[:, 0] * signs > 0)
    stays_zero = equations.excess(augmented_coef, gradient, l1[:, None]) <= 0
    is_minimum = np.asarray(np.where(active, keeps_sign & ~factors.aliased, stays_zero).all(axis=1))
    return Minima(augmented_coef, high(factors.inverse_cholesky), np.zeros_like(active)), is_minimum


class ActiveSet:
    """Minimises one system. Each minimum starts the next, so a path is cheap if taken in order."""

    def __init__(self, equations: Equations) -> None:
        self._equations, self._gram, self._k = equations, equations.gram, len(equations.gram) - 1
        self.largest_l1 = float(equations.largest_l1)
        self._last, self._last_l1 = np.zeros(self._k), self.largest_l1
        self._factored: tuple[tuple[float, bytes], Factorisation] | None = None

    def minimise(self, l1: float, l2: float) -> Minimum:
        if not l1:
            noise = self._equations.noise(is_penalised=l2 > 0)
            active, self._factored = np.flatnonzero(self._equations.varies), None
            return self._solve(active, self._k, np.zeros(self._k), l2, noise)
        start, stronger = self._last.copy(), self._last_l1
        self._descend(l1, l2)
        if stronger > 2 * l1 and self._count_dependent(l2) > _MOST_DEPENDENT:
            # Dropping columns costs a solve each. Short steps down from a stronger penalty keep
            # the guess from holding many more than are independent.
            self._last = start
            for between in np.geomspace(stronger, l1, _SHORT_STEPS)[1:-1].tolist():
                self._descend(between, l2)
                self._correct_signs(between, l2)
            self._descend(l1, l2)
        return self._correct_signs(l1, l2)

    def _descend(self, l1: float, l2: float) -> None:
        self._last_l1 = min(l1, self.largest_l1)
        descent.descend(self._gram, l1, l2, _MOST_SWEEPS, np.empty(self._k), self._last)
        if l1 * _TIE >= self.largest_l1 or not np.isfinite(self._last).all():
            self._last[:] = 0.0

    def _count_dependent(self, l2: float) -> int:
        """How many of the guess's active columns are combinations of the others."""
        active = np.flatnonzero(self._last)
        return int(self._solve(active, self._k, np.zeros(self._k), l2).aliased.sum())

    def _correct_signs(self, l1: float, l2: float) -> Minimum:
        """From the guess to the minimum, adding one column to the active set in each round."""
        beta, visited = self._last, set[bytes]()
        signs = np.sign(beta) + 0.0  # No negative zeros, since signs are compared as bytes.
        while True:
            found = self._minimise_with_signs(beta, signs, l1, l2)
            gradient = np.empty_like(found.augmented_coef)
            shrinkage.quadratic_form(self._gram, found.augmented_coef, gradient)
            excess = np.where(
                signs, 0.0, self._equations.excess(found.augmented_coef, gradient, l1)
            )
            # Every round goes downhill, so only the rounding of the sums can bring signs back.
            if excess.max() <= 0 or signs.tobytes() in visited:
                return found._replace(aliased=excess > 0)
            visited.add(signs.tobytes())
            entering = excess.argmax()
            signs[entering] = -np.sign(gradient[0, entering])

    def _minimise_with_signs(self, beta: Floats, signs: Floats, l1: float, l2: float) -> Minimum:
        """Move `beta` to the minimum for its `signs`, dropping each that reaches zero first."""
        while True:
            active = np.flatnonzero(signs)
            found = self._solve(active, self._k, l1 * signs, l2)
            minimum = high(found.augmented_coef)[:-1]
            if found.aliased.any():
                step = self._null_direction(active, int(found.aliased.argmax()), signs, l2)
                blocking = np.flatnonzero(step * signs < 0)
            else:
                step, blocking = minimum - beta, active[minimum[active] * signs[active] <= 0]
            if not len(blocking):
                beta[:] = minimum
                return found
            lengths = np.abs(beta[blocking]) / np.maximum(np.abs(step[blocking]), 1e-300)
            beta += lengths.min() * step
            first = blocking[lengths.argmin()]
            beta[first] = signs[first] = 0

    def _null_direction(self, active: Integers, collinear: int, signs: Floats, l2: float) -> Floats:
        """A direction that leaves Xβ as it is and does not raise ‖β‖₁."""
        step = high(self._solve(active, collinear, np.zeros(self._k), l2).augmented_coef)[:-1]
        step[collinear] = -1.0
        step *= signs[collinear]  # In a tie, the later column gives way.
        return -step if step @ signs > 2.0**-48 * np.abs(step).sum() else step

    def _solve(
        self, active: Integers, target: int, shifts: Floats, l2: float, noise: Floats | None = None
    ) -> Minimum:
        """Regress a column on the active ones, less `shifts` on the right-hand side."""
        m, aliased = len(active), np.zeros(self._k, np.bool_)
        augmented_coef = np.zeros((2, self._k + 1))
        high(augmented_coef)[-1] = -1.0
        if not m:
            return Minimum(augmented_coef, active, np.empty((0, 0)), aliased)
        equations, key = np.empty((1, m + 1, 2, m + 1)), (l2, active.tobytes())
        shrinkage.restrict(self._gram, active, target, shifts[active], l2, equations[0])
        noise = (self._equations.noise(is_penalised=True) if noise is None else noise)[None, active]
        known = self._factored[1] if self._factored and self._factored[0] == key else None
        factors, beta, _ = solve_normal_equations(equations, noise, known)
        self._factored = key, factors
        augmented_coef[:, active], aliased[active] = beta[0, 0], factors.aliased[0]
        return Minimum(augmented_coef, active, high(factors.inverse_cholesky[0]), aliased)
