"""Means and standard deviations from exact sums, so that the order of the rows cannot matter."""

from __future__ import annotations

import decimal
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.lookahead.survey import Sample
from gramfit_kernels.moments import BIAS, EXPONENTS, LIMB, MOST_ROWS, add_moments


@dataclass(slots=True)
class Moments:
    count: Fraction = Fraction()
    total: Fraction = Fraction()
    squares: Fraction = Fraction()

    def add(self, sample: Sample) -> None:
        values, per_unit = sample.exact()
        if sample.repeats is None:
            self._add(values, per_unit, Fraction(1))
            return
        left = sample.repeats.copy()
        while most := left.max(initial=0):  # One binary digit of the weights at a time.
            digit = math.ldexp(0.5, math.frexp(most)[1])
            chosen = left >= digit
            left -= chosen * digit
            self._add(values[chosen], per_unit, Fraction(digit))

    def _add(self, values: NDArray[Any], per_unit: int, repeats: Fraction) -> None:
        floating = values.dtype.kind == "f"
        for start in range(0, len(values), MOST_ROWS):
            limbs = np.zeros((EXPONENTS if floating else 1, 8), np.int64)
            add_moments(values[start : start + MOST_ROWS].view(np.int64), floating, limbs)
            used = np.flatnonzero(limbs[:, 3] | limbs[:, 5] | limbs[:, 7])
            if not len(used):
                continue
            total = squares = 0
            for e, row in zip((used - used[0]).tolist(), limbs[used].tolist(), strict=True):
                total += _joined(row[:3]) << e
                squares += _joined(row[3:]) << 2 * e
            unit = Fraction(2) ** (int(used[0]) - BIAS * floating) / per_unit
            self.total += total * unit * repeats
            self.squares += squares * unit**2 * repeats
        self.count += len(values) * repeats

    def absorb(self, other: Moments) -> None:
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
