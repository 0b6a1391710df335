"""The sum of the rows' outer products, in whichever coordinates a frame calls for."""

from __future__ import annotations

from typing import Self

import numpy as np

from gramfit.inference.frame import Frame
from gramfit.passes.rows import Rows
from gramfit.solve.sparse_vectors import OuterProducts
from gramfit_kernels.arrays import Floats
from gramfit_kernels.rounded_products import add_half_products


class Whitened:
    """Dense, and orthonormal, so float64 serves."""

    def __init__(self, size: int) -> None:
        self._total = np.zeros((size, size))

    def add(self, whitened: Floats, scales: Floats) -> None:
        whitened *= scales
        self._total += whitened @ whitened.T

    def merge(self, other: Self) -> None:
        self._total += other._total

    def meat(self, frame: Frame) -> Floats:
        return self._total


class Rounded:
    """Sparse, in a basis so well conditioned that only the sums need two words."""

    def __init__(self, size: int) -> None:
        self._half = np.zeros((size, 2, size))

    def add(self, rows: Rows, scales: Floats) -> None:
        dense, places, values = rows.rounded(scales)
        self._half[: len(dense), 0, : len(dense)] += dense @ dense.T / 2
        add_half_products(dense, places, values, self._half)

    def merge(self, other: Self) -> None:
        self._half += other._half

    def meat(self, frame: Frame) -> Floats:
        half = self._half.sum(axis=1, keepdims=True)
        return frame.whiten(half + half.swapaxes(0, 2))


class Exact:
    """Sparse, in double-double throughout."""

    def __init__(self, size: int) -> None:
        self._total = OuterProducts(size)

    def add(self, rows: Rows, scales: Floats) -> None:
        self._total.add(rows.vectors(scales).as_matrix())

    def merge(self, other: Self) -> None:
        self._total.merge(other._total)

    def meat(self, frame: Frame) -> Floats:
        return frame.whiten(self._total.total())


def products_for(frame: Frame) -> Whitened | Rounded | Exact:
    if frame.is_whitened:
        return Whitened(frame.size)
    return Rounded(frame.size) if frame.may_round else Exact(frame.size)
