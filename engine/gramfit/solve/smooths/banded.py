"""The Cholesky factor L of a banded matrix with a dense border, in blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import lapack

from gramfit_kernels.arrays import Floats, Indices

_BLOCK = 64


class BandedCholesky:
    def __init__(self, matrix: Any, banded: int, bandwidth: int) -> None:
        """The sparse matrix's first `banded` rows and columns are zero beyond the `bandwidth`.

        If there are none, it may be dense. Raises LinAlgError unless it is positive definite.
        """
        self._banded, self._reach = banded, bandwidth + _BLOCK
        band, border = self._zeros(), matrix
        if not isinstance(matrix, np.ndarray):
            entries, border = matrix[:banded, :banded].tocoo(), matrix[:, banded:].toarray()
            band[entries.row, entries.col] = entries.data
        self._blocks: list[tuple[slice, slice, Floats, Floats]] = []
        for start in range(0, banded, _BLOCK):
            own = slice(start, min(start + _BLOCK, banded))
            below = slice(own.stop, min(own.stop + bandwidth, banded))
            inverse = _inverse_factor(band[own, own])
            panel = band[below, own] @ inverse.T
            band[below, below] -= panel @ panel.T.copy()
            self._blocks.append((own, below, inverse, panel))
        self._side = side = self._band_forward(border[:banded])
        self._corner = _inverse_factor(border[banded:] - side.T @ side)
        inverses = [self._corner, *(block[2] for block in self._blocks)]
        self.log_determinant = -2 * sum(float(np.log(each.diagonal()).sum()) for each in inverses)

    def forward(self, right: Floats) -> Floats:
        """L⁻¹·right, in place."""
        top, rest = self._band_forward(right[: self._banded]), right[self._banded :]
        rest[:] = self._corner @ (rest - self._side.T @ top)
        return right

    def solve(self, right: Floats) -> Floats:
        top, rest = np.split(self.forward(right.copy()), [self._banded])
        rest = self._corner.T @ rest
        return np.concatenate([self._band_backward(top - self._side @ rest), rest])

    def inverse_at(self, rows: Indices, columns: Indices) -> Floats:
        """Entries of the inverse, within the band or the border, by Takahashi's recurrence."""
        band, banded = self._zeros(), self._banded
        border = self._band_backward(self._side @ self._corner.T)
        for own, below, inverse, panel in reversed(self._blocks):
            multipliers = panel @ inverse
            band[below, own] = beside = -(band[below, below] @ multipliers)
            band[own, below] = beside.T
            block = inverse.T @ inverse - beside.T @ multipliers
            band[own, own] = (block + block.T) / 2  # Any asymmetry would grow exponentially.
        for own, below, _, _ in self._blocks:
            band[own.start : below.stop, own] += border[own.start : below.stop] @ border[own].T
        corner = lapack.dlauum(self._corner, lower=True)[0]
        later, earlier = np.maximum(rows, columns), np.minimum(rows, columns)
        values, inside = np.empty(len(rows)), later < banded
        values[inside] = band[later[inside], earlier[inside]]
        outside = earlier >= banded
        values[outside] = corner[later[outside] - banded, earlier[outside] - banded]
        if (across := ~(inside | outside)).any():
            values[across] = -(border @ self._corner)[earlier[across], later[across] - banded]
        return values

    def _zeros(self) -> Floats:
        """A square matrix that has storage of its own only near the diagonal."""
        size, stride = self._banded, min(2 * self._reach, self._banded)
        return as_strided(np.zeros(size * (stride + 1)), (size, size), (8 * stride, 8))

    def _band_forward(self, right: Floats) -> Floats:
        for own, below, inverse, panel in self._blocks:
            right[own] = inverse @ right[own]
            right[below] -= panel @ right[own]
        return right

    def _band_backward(self, right: Floats) -> Floats:
        for own, below, inverse, panel in reversed(self._blocks):
            right[own] = inverse.T @ (right[own] - panel.T @ right[below])
        return right


def _inverse_factor(matrix: Floats) -> Floats:
    if not matrix.size:
        return matrix
    lower, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError
    return np.asarray(lapack.dtrtri(lower, lower=True)[0])
