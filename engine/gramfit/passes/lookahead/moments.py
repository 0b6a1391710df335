"""Means and standard deviations from exact sums, so that the order of the rows cannot matter."""

from __future__ import annotations

import decimal
import math
from collections import Counter
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.passes.lookahead.summaries import FiniteValues
from gramfit_kernels.arrays import Integers
from gramfit_kernels.summaries import BIAS, EXPONENTS, LIMB, LIMBS, SUM_LIMBS, add_moments


class Moments:
    def __init__(self) -> None:
        self.count = self.total = self.squares = Fraction()
        # By whether the values are floats, how many make a unit, and how often each is repeated.
        self._limbs: dict[tuple[bool, int, float], Integers] = {}
        self._rows = Counter[float]()

    def add(self, finite: FiniteValues) -> None:
        values, per_unit = finite.exact()
        if finite.repeats is None:
            self._add(values, per_unit, 1.0)
            return
        left = finite.repeats.copy()
        while most := left.max(initial=0):  # One binary digit of the weights at a time.
            digit = math.ldexp(0.5, math.frexp(most)[1])
            chosen = left >= digit
            left -= chosen * digit
            self._add(values[chosen], per_unit, digit)

    def _add(self, values: NDArray[Any], per_unit: int, repeats: float) -> None:
        floating = values.dtype.kind == "f"
        if (key := (floating, per_unit, repeats)) not in self._limbs:
            self._limbs[key] = np.zeros((EXPONENTS if floating else 1, LIMBS), np.int64)
        add_moments(values.view(np.int64), floating, self._limbs[key])
        self._rows[repeats] += len(values)

    def finish(self) -> None:
        for (floating, per_unit, repeats), limbs in self._limbs.items():
            total = squares = 0
            for e in np.unique(np.flatnonzero(limbs != 0) // LIMBS).tolist():
                total += _joined(limbs[e, :SUM_LIMBS].tolist()) << e
                squares += _joined(limbs[e, SUM_LIMBS:].tolist()) << 2 * e
            scale = per_unit << BIAS * floating
            self.total += Fraction(total, scale) * Fraction(repeats)
            self.squares += Fraction(squares, scale**2) * Fraction(repeats)
        self.count += sum(Fraction(repeats) * rows for repeats, rows in self._rows.items())
        self._limbs.clear()
        self._rows.clear()

    def merge(self, other: Moments) -> None:
        self.count += other.count
        self.total += other.total
        self.squares += other.squares

    @property
    def mean(self) -> float:
        return float(self.total / self.count)

    def sd(self, about: float | None = None) -> float:
        """About the exact mean, or as in R about a centre that was given; over n - 1."""
        if self.count <= 1:
            return 0.0
        centre = self.total / self.count if about is None else Fraction(about)
        variance = (self.squares - centre * (2 * self.total - centre * self.count)) / (
            self.count - 1
        )
        wide = decimal.Context(prec=60)
        return float(wide.sqrt(wide.divide(variance.numerator, variance.denominator)))


def _joined(limbs: list[int]) -> int:
    whole = 0
    for limb in reversed(limbs):
        whole = (whole << LIMB) + limb
    return whole
