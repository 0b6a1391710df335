"""The penalties of P-splines: squared second differences along each margin of each curve."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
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
        self.eigenvalues = [_eigenvalues(curve.margins) for curve in curves]
        self.starts = np.cumsum([0, *map(len, kept)])
        self._margins, self._kept = [curve.margins for curve in curves], kept
        parts = []
        for margins, own, start in zip(self._margins, kept, self.starts, strict=False):
            for axis in range(len(margins)):
                part = _differences_along(margins, axis)[:, own]
                placed = part.data, part.indices + start, part.indptr
                parts.append(sparse.csr_array(placed, (part.shape[0], size)))
        self.owners = np.repeat(np.arange(len(parts)), [part.shape[0] for part in parts])
        self._square(parts)

    def _square(self, parts: list[Any]) -> None:
        self._parts, self.differences = parts, sparse.vstack(parts, format="csr")
        self.transposed = self.differences.T  # SciPy takes longer to make it than to use it.
        squares = [(part.T @ part).tocoo() for part in parts]
        places = [np.stack([s.row, s.col, np.full(s.nnz, at)]) for at, s in enumerate(squares)]
        self.places, self.entries = np.hstack(places), np.concatenate([s.data for s in squares])
        """Each entry's row, column and penalty; and its value."""

    def in_basis(self, change: Any) -> Penalties:
        """Of the coefficients of `change`'s columns."""
        changed = copy.copy(self)
        changed._square([part @ change for part in self._parts])
        return changed

    def null_vectors(self, penalty: int) -> Iterator[tuple[int, Integers, Integers]]:
        """A basis of a surface penalty's null space: straight lines along its axis, in integers.

        Each is a coefficient at which the others vanish, the coefficients it has, and their values.
        """
        curve, axis = self.curve_of[penalty], self.axis_of[penalty]
        margins, kept = self._margins[curve], self._kept[curve]
        grid = np.full((margins[1].size, margins[0].size), -1)
        grid.flat[kept] = self.starts[curve] + np.arange(len(kept))
        steps, is_cyclic = np.arange(margins[axis].size), margins[axis].cyclic
        for line in grid.T if axis else grid:
            anchors = np.flatnonzero(line < 0).tolist() or [0]  # Those not kept must stay zero.
            if len(anchors) == 1 and not is_cyclic:
                anchors.append(0 if 2 * anchors[0] >= len(line) else len(line) - 1)
            for anchor, other in zip(anchors, anchors[::-1], strict=True):
                if line[anchor] >= 0:
                    values = np.ones_like(steps) if is_cyclic else steps - other
                    yield line[anchor], line[values != 0], values[values != 0]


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
