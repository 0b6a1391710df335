"""The frequencies of a period search, and the grids that they need.

A narrow band is shifted to zero (heterodyned), so that its grids can be coarse.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from gramfit.base import limits
from gramfit.design.variables import Phase
from gramfit.errors import LimitError
from gramfit.formula import name_of
from gramfit.passes.residuals import FittedRows
from gramfit.passes.spreading import MARGIN, SpreadColumns
from gramfit.solve.double_double import widened
from gramfit_kernels.arrays import DDVector, Floats
from gramfit_kernels.double_double import multiply_arrays

# The time is read as the phase of a wave with this period, so no whole turn is ever taken out.
ENDLESS = 2.0**200
_CELLS_A_CYCLE = 8  # Of the highest wave, which leaves aliases under 1e-13.
_FEW_CELLS = 1 << 20  # Not worth heterodyning, which multiplies the work for each row.


@dataclass(frozen=True)
class Band:
    lowest: float
    highest: float
    harmonics: int
    columns: int  # The weights, the residuals, and the orthonormal columns but for a constant.
    first: float  # Of the times.
    last: float
    shift: float = 0.0  # The frequency that the grids take as zero.

    @property
    def span(self) -> float:
        return self.last - self.first

    @property
    def rate(self) -> float:
        """Cells a unit of time. They also serve the width of a peak beyond the band."""
        return _CELLS_A_CYCLE * 2 * self.harmonics * (self.highest - self.shift + 1 / self.span)

    @property
    def slack(self) -> float:
        """Cells to spare at each end, since the first and last times are rounded."""
        return 2 + 2 * self.rate * math.ulp(max(-self.first, self.last))

    @property
    def cells(self) -> float:
        return self.rate * self.span + 2 * (MARGIN + self.slack)

    @property
    def total_cells(self) -> float:
        return self.cells * len(self.grid_multiples)

    @property
    def multiples(self) -> list[range]:
        """For each column, the k of the sums Σ v·exp(ikθ) that the power needs."""
        return [range(2 * self.harmonics + 1), *[range(1, self.harmonics + 1)] * (self.columns - 1)]

    @property
    def grid_multiples(self) -> list[range]:
        """Those that each grid serves. With a shift, each sum has a real and an imaginary grid."""
        if not self.shift:
            return self.multiples
        return [range(k, k + 1) for own in self.multiples for k in own for _ in range(2)]

    def heterodyned_if_smaller(self) -> Band:
        shifted = replace(self, shift=self.lowest)
        return shifted if self.total_cells > max(shifted.total_cells, _FEW_CELLS) else self

    def check_size(self, time: Phase) -> None:
        spans = f"{name_of(time.expression)} spans {self.span:.6g}"
        if not (cycles := self.span * self.highest) <= limits.SEARCH_CYCLES:
            raise LimitError(
                f"{spans}, which is {cycles:.3g} of the shortest period, and the limit is "
                f"{limits.SEARCH_CYCLES:.0e}. Raise the shortest period, check its unit, or "
                "leave out far times with where=."
            )
        if not self.total_cells <= limits.SEARCH_CELLS:
            raise LimitError(
                f"{spans}, so this range of periods needs {self.total_cells:.3g} cells with these "
                f"terms and harmonics, and the limit is {limits.SEARCH_CELLS:.3g}. Narrow the "
                "range or raise it, check its unit, or leave out far times with where=."
            )


@dataclass(frozen=True)
class Heterodyned(SpreadColumns):
    """Each column times the real and the imaginary part of exp(2πi·k·shift·t), for each k."""

    band: Band

    @property
    def count(self) -> int:
        return len(self.band.grid_multiples)

    def of(self, run: FittedRows, phase: DDVector) -> Floats:
        turns, shift = np.empty(phase.shape), np.full(phase.shape[1], self.band.shift * ENDLESS)
        multiply_arrays(np.ascontiguousarray(phase), widened(shift), turns)
        wave = np.exp(2j * np.pi * (turns[0] - np.rint(turns[0]) + turns[1]))
        waves = np.vander(wave, 2 * self.band.harmonics + 1, increasing=True).T
        values = zip(super().of(run, phase), self.band.multiples, strict=True)
        return np.array([
            value * part for value, own in values for k in own
            for part in (waves[k].real, waves[k].imag)
        ])  # fmt: skip
