"""Minimising ½‖y − Xβ‖² + l1·‖β‖₁ + ½·l2·‖β‖², given the Gram matrix of X and y.

With the signs of β fixed, the minimum solves linear equations. Coordinate descent guesses the
signs, and double-double solves correct them until no zero coefficient would gain by moving. So the
answer depends on no tolerance, however slowly the descent converges.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from gramfit.solve.system import STARTS
from gramfit_kernels import cholesky, descent, shrinkage
from gramfit_kernels.arrays import Flags, Floats, Integers

_TIE = 1 + 2.0**-49  # Slopes within this factor of l1 are equal to it, which has been rounded.
_MOST_SURPLUS, _SHORT_STEPS = 20, 50
_PATIENCE = 30  # Sweeps of the descent that cost about as much as correcting one sign.


class Minimum(NamedTuple):
    residual: Floats  # (2, k + 1): β and then −1, which combine the columns into Xβ − y.
    active: Integers  # The columns that were solved for. The others' coefficients are zero.
    root: Floats  # The inverse of their penalised Gram matrix is rootᵀ·root.
    aliased: Flags  # (k,): left at zero only because the sums cannot tell them from others.


class ActiveSet:
    """Each minimum starts from the last, so a path is cheap if taken in order."""

    def __init__(self, gram: Floats, dust: Floats, stored: Floats) -> None:
        """Entry i, j is right to dust[i]·dust[j]; `stored` is the norm of a column's rounding."""
        self._varies = gram[:, 0].diagonal() > (cholesky.MARGIN * dust / 8) ** 2
        self._gram = gram * (self._varies & self._varies[:, None, None])
        self._abs_error, self._stored, self._k = dust, stored, len(gram) - 1
        self._last, self._last_l1 = np.zeros(self._k), self.steepest
        self._factored: tuple[tuple[float, bytes], tuple[Floats, Flags]] | None = None

    @property
    def steepest(self) -> float:
        """The least l1 at which every coefficient is zero."""
        return float(np.abs(self._gram[-1, 0, :-1]).max())

    def minimise(self, l1: float, l2: float) -> Minimum:
        if not l1:
            # With no penalty to restrain it, a coefficient would fit the columns' own rounding.
            noise = self._abs_error / 8 if l2 else np.hypot(self._abs_error / 8, self._stored)
            active, self._factored = np.flatnonzero(self._varies[:-1]), None
            return self._solve(active, self._k, np.zeros(self._k), l2, noise)
        start, stronger = self._last.copy(), self._last_l1
        self._descend(l1, l2)
        if stronger > 2 * l1 and self._count_surplus(l2) > _MOST_SURPLUS:
            # Shedding columns costs a solve each. Short steps down from a stronger penalty keep
            # the guess from holding many more than are independent.
            self._last = start
            for between in np.geomspace(stronger, l1, _SHORT_STEPS)[1:-1].tolist():
                self._descend(between, l2)
                self._correct(between, l2)
            self._descend(l1, l2)
        return self._correct(l1, l2)

    def _descend(self, l1: float, l2: float) -> None:
        self._last_l1 = min(l1, self.steepest)
        descent.descend(self._gram, l1, l2, _PATIENCE, np.empty(self._k), self._last)
        if l1 * _TIE >= self.steepest or not np.isfinite(self._last).all():
            self._last[:] = 0.0

    def _count_surplus(self, l2: float) -> int:
        """Of the guess's columns, how many are combinations of the others."""
        active = np.flatnonzero(self._last)
        return int(self._solve(active, self._k, np.zeros(self._k), l2).aliased.sum())

    def _correct(self, l1: float, l2: float) -> Minimum:
        """From the guess to the minimum, letting in one column a round."""
        beta, met = self._last, set[bytes]()
        signs = np.sign(beta) + 0.0  # No negative zeros, since signs are compared as bytes.
        while True:
            found = self._settle(beta, signs, l1, l2)
            slopes = np.empty_like(found.residual)
            shrinkage.quadratic_form(self._gram, found.residual, slopes)
            doubt = self._abs_error * (self._abs_error @ np.abs(found.residual[0]))
            excess = np.where(signs, 0.0, (np.abs(slopes[0]) - l1 * _TIE - doubt)[:-1])
            # Every round goes downhill, so only the rounding of the sums can bring signs back.
            if excess.max() <= 0 or signs.tobytes() in met:
                return found._replace(aliased=excess > 0)
            met.add(signs.tobytes())
            entering = excess.argmax()
            signs[entering] = -np.sign(slopes[0, entering])

    def _settle(self, beta: Floats, signs: Floats, l1: float, l2: float) -> Minimum:
        """Move `beta` to the minimum for its `signs`, dropping each that reaches zero first."""
        while True:
            active = np.flatnonzero(signs)
            found = self._solve(active, self._k, l1 * signs, l2)
            goal = found.residual[0, :-1]
            if found.aliased.any():
                step = self._level_step(active, int(found.aliased.argmax()), signs, l2)
                blocking = np.flatnonzero(step * signs < 0)
            else:
                step, blocking = goal - beta, active[goal[active] * signs[active] <= 0]
            if not len(blocking):
                beta[:] = goal
                return found
            reach = np.abs(beta[blocking]) / np.maximum(np.abs(step[blocking]), 1e-300)
            beta += reach.min() * step
            first = blocking[reach.argmin()]
            beta[first] = signs[first] = 0

    def _level_step(self, active: Integers, collinear: int, signs: Floats, l2: float) -> Floats:
        """A direction that leaves Xβ as it is and does not raise ‖β‖₁."""
        step = self._solve(active, collinear, np.zeros(self._k), l2).residual[0, :-1]
        step[collinear] = -1.0
        step *= signs[collinear]  # In a tie, the later column gives way.
        return -step if step @ signs > 2.0**-48 * np.abs(step).sum() else step

    def _solve(
        self, active: Integers, target: int, pulls: Floats, l2: float, noise: Floats | None = None
    ) -> Minimum:
        """Regress a column on the active ones, with `pulls` taken from the right-hand side."""
        m, residual, aliased = len(active), np.zeros((2, self._k + 1)), np.zeros(self._k, np.bool_)
        residual[0, -1] = -1.0
        if not m:
            return Minimum(residual, active, np.empty((0, 0)), aliased)
        equations, key = np.empty((1, m + 1, 2, m + 1)), (l2, active.tobytes())
        shrinkage.restrict(self._gram, active, target, pulls[active], l2, equations[0])
        noise = (self._abs_error / 8 if noise is None else noise)[None, active]
        known = [self._factored[1]] if self._factored and self._factored[0] == key else []
        fresh = (begin(equations, noise) for _, begin in STARTS)
        for factored in filter(None, chain(known, fresh)):
            beta = np.zeros((1, 1, 2, m))
            if cholesky.refine(equations, factored[0], np.empty((2, m)), beta, np.empty((1, 1, 2))):
                break
        self._factored = key, factored
        residual[:, active], aliased[active] = beta[0, 0], factored[1][0]
        return Minimum(residual, active, factored[0][0, :, 0], aliased)
