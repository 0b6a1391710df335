"""How far to go along a Newton step that is too long, or far too short."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramfit.estimators.glm.families import RowTotals
from gramfit.estimators.glm.rules import Iterate
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Floats

DEVIANCE_ROUNDING = 1e-11
_LENGTHS = 32  # That one pass tries.
_SHORTEST, _LONGEST = 2.0**-80, 2.0**16
_NARROW = 1.1  # The ratio of the ends of a bracket.


class Line(NamedTuple):
    """The points from a base towards a target, which lies at a length of 1."""

    base: Iterate
    at_base: RowTotals
    target: Solution

    def at(self, length: float) -> Iterate:
        return self.base.towards(self.target, length)

    @property
    def rounding(self) -> float:
        """Of the deviance."""
        return DEVIANCE_ROUNDING * (self.at_base.deviance + self.at_base.curvature)

    def rise(self, length: float, there: RowTotals) -> float:
        """The ratio of the penalised deviance to the base's, with its rounding allowed for."""
        before = self.at_base.deviance + self._penalty(0.0) + self.rounding
        return (there.deviance + self._penalty(length)) / before

    def best_length(self, slopes_at: Callable[[Floats], Floats], *, longer: bool) -> float:
        """Nearly that of the least penalised deviance, on one side of 1, and never beyond it.

        `slopes_at` gives the deviance's derivatives at some lengths. It is convex, so they bracket
        its minimum, even where its values differ by less than their rounding.
        """
        low, high = (1.0, _LONGEST) if longer else (_SHORTEST, 1.0)
        while high > _NARROW * low:
            lengths = np.geomspace(low, high, _LENGTHS + 1)[1:]
            # A central difference is exact for a quadratic.
            bends = [(self._penalty(each + 1) - self._penalty(each - 1)) / 2 for each in lengths]
            slopes = slopes_at(lengths) + bends
            if longer and not (slopes > 0).any():  # There is no minimum, as under separation.
                return low
            falling = int(np.append(slopes < 0, False).argmin())
            low, high = np.array([low, *lengths, high])[falling : falling + 2].tolist()
        return low

    def _penalty(self, length: float) -> float:
        """That of any smooths, with the target's strengths."""
        if not self.target.solved.smooths:
            return 0.0
        point = self.at(length)
        coef = np.dot(point.shares, [each.solved.coef[0, 0] for each in point.solutions])
        return self.target.solved.penalty(coef)
