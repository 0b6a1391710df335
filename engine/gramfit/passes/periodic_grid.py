"""Between a grid over one turn of a phase and the harmonics of that phase, in double-double.

A transform's errors do not average out over the rows, so float64 would not serve.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from gramfit.design.polynomials import two_words
from gramfit.design.variables import Phase
from gramfit.passes.spreading import MARGIN, PhaseGrid
from gramfit.solve.double_double import added, high, low, widened
from gramfit_kernels import fourier
from gramfit_kernels.arrays import DDVector, Floats
from gramfit_kernels.double_double import multiply_arrays
from gramfit_kernels.spreading import WIDTH

_CELLS_A_CYCLE = 20  # Of the highest wave, which leaves aliases under 1e-20.


class PeriodicGrid:
    def __init__(self, phase: Phase, order: int) -> None:
        """For the harmonics from 0 to `order`."""
        self.cells, self._order = 1 << (_CELLS_A_CYCLE * order).bit_length(), order
        self.grid = PhaseGrid(phase, self.cells, self.cells / 2, self.cells + 2 * MARGIN + 2, True)
        self._zero = MARGIN + self.cells // 2  # The cell at phase 0.
        self._reversed = (
            np.arange(self.cells).reshape([2] * (self.cells.bit_length() - 1)).T.ravel()
        )
        self._roots = np.empty((2, 2, self.cells // 2))
        fourier.fill_roots(self._roots)

        spline = np.zeros((2, 2, self.cells))
        for at in range(1, WIDTH):
            terms = ((-1) ** k * math.comb(WIDTH, k) * (at - k) ** (WIDTH - 1) for k in range(at))
            spline[0, :, at - MARGIN] = two_words(Fraction(sum(terms), math.factorial(WIDTH - 1)))
        attenuation = self._transform(spline, order + 1)[0]
        self._gain = widened(1 / high(attenuation))  # Its reciprocal, by a step of Newton's method.
        one = _times(attenuation, self._gain)
        low(self._gain)[:] = high(self._gain) * ((1 - high(one)) - low(one))

    def wave_sums(self, spread: DDVector) -> DDVector:
        """(2, 2, order + 1): the rows' Σ v·cos kθ and Σ v·sin kθ, from their cells."""
        margins = np.zeros((2, self.cells))
        margins[:, : 2 * MARGIN + 2] = spread[:, self.cells :]
        wrapped = np.zeros((2, 2, self.cells))
        wrapped[0] = np.roll(added(spread[:, : self.cells], margins), -self._zero, axis=1)
        parts = self._transform(wrapped, self._order + 1)
        return np.stack([_times(part, self._gain) for part in parts])

    def cells_of(self, coefficients: Floats) -> DDVector:
        """Those between which the B-spline interpolates Σ a[k]·cos kθ + b[k]·sin kθ, from k = 1."""
        spectrum, own = np.zeros((2, 2, self.cells)), slice(1, coefficients.shape[1] + 1)
        for part, each in zip(spectrum, (coefficients[0], -coefficients[1]), strict=True):
            part[:, own] = _times(widened(each), self._gain[:, own])
        values: DDVector = self._transform(spectrum, self.cells)[0]
        return values.take(np.arange(self.grid.cells) - self._zero, axis=1, mode="wrap")

    def _transform(self, vector: DDVector, count: int) -> DDVector:
        fourier.transform(self._roots, vector)
        return vector.take(self._reversed[:count], axis=-1)


def _times(a: DDVector, b: DDVector) -> DDVector:
    product = np.empty(a.shape)
    multiply_arrays(np.ascontiguousarray(a), np.ascontiguousarray(b), product)
    return product
