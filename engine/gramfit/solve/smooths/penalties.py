"""The penalties of P-splines: squared second differences along each margin of each curve."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gramfit.design.factors import PSpline
from gramfit.solve.smooths.curves import Curve
from gramfit_kernels.arrays import Floats, Integers


class Penalties:
    """Of `size` coefficients: those `kept` of each curve in turn, and then unpenalised ones."""

    def __init__(self, curves: Sequence[Curve], kept: Sequence[Integers], size: int) -> None:
        counts = [len(curve.margins) for curve in curves]
        self.curve_of = np.repeat(np.arange(len(curves)), counts)
        self.axis_of = np.concatenate([np.arange(count) for count in counts])
        self.given = np.array([m.sp or np.nan for curve in curves for m in curve.margins])
        parts, places, entries, start = list[Any](), [], [], 0
        for curve, own in zip(curves, kept, strict=True):
            for axis in range(len(curve.margins)):
                part = _differences_along(curve.margins, axis)[:, own]
                part = sparse.csr_array(
                    (part.data, part.indices + start, part.indptr), (part.shape[0], size)
                )
                square = (part.T @ part).tocoo()
                places.append(np.stack([square.row, square.col, np.full(square.nnz, len(parts))]))
                entries.append(square.data)
                parts.append(part)
            start += len(own)
        self.differences = sparse.vstack(parts, format="csr")
        self.owners = np.repeat(np.arange(len(parts)), [part.shape[0] for part in parts])
        self.places, self.entries = np.hstack(places), np.concatenate(entries)
        """Each entry's row, column and penalty; and its value."""
        self.eigenvalues = [_eigenvalues(curve.margins) for curve in curves]


@functools.lru_cache(maxsize=8)
def _second_differences(size: int, cyclic: bool) -> tuple[Any, Floats]:
    """The matrix, and the eigenvalues of its square, which are exactly 0 in its null space."""
    unit = np.eye(size)
    matrix = np.diff(np.vstack([unit, unit[:2]]) if cyclic else unit, 2, axis=0)
    singular = np.linalg.svd(matrix, compute_uv=False)[: size - (1 if cyclic else 2)]
    return sparse.csr_array(matrix), np.pad(singular**2, (0, size - len(singular)))


def penalty_of(margins: Sequence[PSpline], sp: Floats, coef: Floats) -> float:
    squares = [np.square(_differences_along(margins, at) @ coef).sum() for at in range(len(sp))]
    return float(sp @ squares)


def _differences_along(margins: Sequence[PSpline], axis: int) -> Any:
    parts = [
        _second_differences(each.size, each.cyclic)[0] if at == axis else sparse.identity(each.size)
        for at, each in enumerate(margins)
    ]
    return sparse.kron(parts[1], parts[0], format="csr") if parts[1:] else parts[0]


def _eigenvalues(margins: Sequence[PSpline]) -> Floats:
    """(margins, rank): each margin's penalty, on the eigenvectors that they share."""
    own = (_second_differences(each.size, each.cyclic)[1] for each in margins)
    grid = np.reshape(np.meshgrid(*own), (len(margins), -1))
    return grid[:, grid.any(axis=0)]
