"""Minimising ½‖y − Xβ‖² + l1·‖β‖₁ + ½·l2·‖β‖², given the Gram matrix of X and y.

With the signs of β fixed, the minimum solves linear equations. Coordinate descent guesses the
signs, and an active-set method corrects them, in double-double, until the Karush–Kuhn–Tucker
conditions hold. So the answer depends on no tolerance, however slowly the descent converges.
"""

from typing import NamedTuple

import numpy as np

from gramfit.solve.double_double import diagonal, high
from gramfit.solve.factorisation import Factorisation, solve_normal_equations
from gramfit_kernels import cholesky, descent, shrinkage
from gramfit_kernels.arrays import Flags, Floats, Integers

_TIE = 1 + 2.0**-49  # Gradients within this factor of l1 are equal to it, which has been rounded.
_MOST_DEPENDENT, _SHORT_STEPS = 20, 50
_MOST_SWEEPS = 30  # Sweeps of the descent that cost about as much as correcting one sign.


class Minimum(NamedTuple):
    augmented_coef: Floats  # (2, k + 1): β and then −1, which combine the columns into Xβ − y.
    active: Integers  # The columns that were solved for. The others' coefficients are zero.
    inverse_cholesky: Floats  # That of their penalised Gram matrix.
    aliased: Flags  # (k,): left at zero only because the sums cannot tell them from others.


class ActiveSet:
    """Each minimum is a warm start for the next, so a path is cheap if taken in order."""

    def __init__(self, gram: Floats, abs_error: Floats, stored: Floats) -> None:
        """Entry i, j is right to abs_error[i]·abs_error[j]. `stored` is each column's rounding."""
        self._varies = diagonal(gram) > (cholesky.MARGIN * abs_error / 8) ** 2
        self._gram = gram * (self._varies & self._varies[:, None, None])
        self._abs_error, self._stored, self._k = abs_error, stored, len(gram) - 1
        self._last, self._last_l1 = np.zeros(self._k), self.largest_l1
        self._factored: tuple[tuple[float, bytes], Factorisation] | None = None

    @property
    def largest_l1(self) -> float:
        """The least l1 at which every coefficient is zero."""
        return float(np.abs(high(self._gram)[-1, :-1]).max())

    def minimise(self, l1: float, l2: float) -> Minimum:
        if not l1:
            # With no penalty to restrain it, a coefficient would fit the columns' own rounding.
            noise = self._abs_error / 8 if l2 else np.hypot(self._abs_error / 8, self._stored)
            active, self._factored = np.flatnonzero(self._varies[:-1]), None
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
            rounding = self._abs_error * (self._abs_error @ np.abs(high(found.augmented_coef)))
            excess = np.where(signs, 0.0, (np.abs(gradient[0]) - l1 * _TIE - rounding)[:-1])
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
        noise = (self._abs_error / 8 if noise is None else noise)[None, active]
        known = self._factored[1] if self._factored and self._factored[0] == key else None
        factors, beta, _ = solve_normal_equations(equations, noise, known)
        self._factored = key, factors
        augmented_coef[:, active], aliased[active] = beta[0, 0], factors.aliased[0]
        return Minimum(augmented_coef, active, high(factors.inverse_cholesky[0]), aliased)
