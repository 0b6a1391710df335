"""The coordinates in which scores are summed for robust errors.

A sum of outer products squares the condition number, so it is taken either in whitened coordinates,
where the model's columns are orthonormal, or in double-double. The first is quicker for a dense
model. The second keeps a category sparse, so that a row costs the same however many levels it has.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import as_sparse, check_bytes, families_of
from gramfit.solve.system import MOST_INFLATION
from gramfit_kernels.arrays import Floats

_ALWAYS_WHITENED = 32  # Columns.


class Frame:
    """One response's residual, and the whitened directions, as combinations of the basis."""

    def __init__(self, solution: Solution, response: int, *, leverages: bool = False) -> None:
        self.solution, self.response = solution, response
        basis, solved, effects = solution.basis, solution.solved, solution.effects
        breadth = sum(family.breadth for family in families_of(basis))
        self.is_whitened = bool(effects) or basis.width <= max(_ALWAYS_WHITENED, 2 * breadth)
        # The root is triangular, so hidden columns' directions have no part in the covariance.
        self.wanted = slice(0 if leverages else min(solution.shown.start, basis.width - 1), None)
        self.residual = solved.residual[0, response]
        self.directions = np.stack(
            [solved.basis_root[0, self.wanted], solved.basis_root_low[0, self.wanted]], axis=1
        )
        if effects:
            levels = len(effects.absorbed.counts)
            check_bytes(32 * len(self.directions) * levels, f"{levels:,} absorbed levels")
            self.residual, self.directions = map(effects.extended, (self.residual, self.directions))

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.directions) if self.is_whitened else self.solution.basis.size

    def whiten(self, products: Floats) -> Floats:
        """Outer products (functions, 2, functions) in the basis, in whitened coordinates."""
        if self._is_well_conditioned:
            root = self.directions[:, 0]
            return np.array(root @ products[:, 0] @ root.T)
        return as_sparse(self.directions).congruence(products[None])[0, :, 0]

    @cached_property
    def inverse(self) -> Floats:
        """(functions, 2, functions): a row's leverage is its quadratic form in this matrix."""
        if self._is_well_conditioned:
            inverse = self.directions[:, 0].T @ self.directions[:, 0]
            return np.stack([inverse, np.zeros_like(inverse)], axis=1)
        transposed = np.ascontiguousarray(self.directions.swapaxes(0, 2))
        return as_sparse(transposed)(transposed)

    @property
    def may_round(self) -> bool:
        """Whether products may be rounded in the basis, with no variance that vanishes obscured.

        One that rests on a few rows has an inflation near the number of rows.
        """
        return self._inflation <= min(MOST_INFLATION, int(self.solution.counts[0]) / 16)

    @property
    def rounding_growth(self) -> float:
        """How much whitening magnifies the rounding of products that were summed in the basis."""
        return self._inflation if not self.is_whitened and self._is_well_conditioned else 1.0

    @property
    def _is_well_conditioned(self) -> bool:
        return self._inflation <= MOST_INFLATION

    @cached_property
    def _inflation(self) -> float:
        scaled = self.directions[:, 0] * self.solution.system.norms[0]
        return float((scaled**2).sum(axis=0).max())
