"""Two factorisations of H = XᵀWX + Σ λ·S: banded in float64, and dense in double-double.

Float64 loses a weak penalty beside heavy rows. It would also lose one beside a strong penalty in a
surface's other direction, unless the basis has columns for that one's null space.
"""

from __future__ import annotations

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gramfit.base.caching import cached_property
from gramfit.solve.double_double import added, diagonal, high, widened
from gramfit.solve.factorisation import in_double_double, solve_normal_equations
from gramfit.solve.rounding import EPSILON
from gramfit.solve.smooths.banded import BandedCholesky
from gramfit.solve.smooths.penalties import Penalties
from gramfit.solve.sparse import Sparse
from gramfit_kernels.arrays import DDMatrix, Floats
from gramfit_kernels.column_stats import ROUNDING

_LEAST_BANDED = 200
_LOPSIDED = 1e3  # The ratio of a surface's two strengths.


class Residuals(NamedTuple):
    """Those of some coefficients, from which others are found as a correction."""

    coef: Floats
    rss: float
    scores: Floats  # XᵀW·residuals


class BandedEquations:
    def __init__(self, gram: Any, penalties: Penalties, lead: int) -> None:
        """The first `lead` coefficients are banded, if that gains anything."""
        self.gram, self.penalties, differences = gram, penalties, penalties.differences
        pattern = (abs(gram) + abs(differences.T @ differences))[:lead, :lead].tocoo()
        bandwidth = int((pattern.row - pattern.col).max())
        self.band = (lead, bandwidth) if lead > max(_LEAST_BANDED, 2 * bandwidth) else (0, 0)
        self._lead, self._separated = lead, dict[tuple[int, ...], Separated]()

    def plus(self, entries: Floats) -> Any:
        """The Gram matrix with these added at the penalties' places. Dense, if it has no band."""
        rows, columns, _ = self.penalties.places
        if self.band[0]:
            return self.gram + sparse.csr_array((entries, (rows, columns)), self.gram.shape)
        size = self.gram.shape[0]
        matrix = np.bincount(rows * size + columns, entries, size**2).reshape(size, size)
        return np.add(matrix, self._dense_gram, out=matrix)

    @cached_property
    def _dense_gram(self) -> Floats:
        return np.asarray(self.gram.toarray())

    def factor(self, sp: Floats) -> BandedFactor:
        penalties, strong = self.penalties, []
        for second in np.flatnonzero(penalties.axis_of):
            weaker, stronger = second - 1 + np.argsort(sp[second - 1 : second + 1])
            own = slice(*penalties.starts[penalties.curve_of[second] :][:2])
            if sp[stronger] > max(_LOPSIDED * sp[weaker], self.gram.diagonal()[own].mean()):
                strong.append(int(stronger))
        if not (key := tuple(strong)):
            return BandedFactor(self, sp)
        if key not in self._separated:
            self._separated = {key: self._separate(key)}
        return SeparatedFactor(self, self._separated[key], sp)

    def _separate(self, strong: tuple[int, ...]) -> Separated:
        """The strong penalties' null vectors replace as many B-splines, and go in the border."""
        size = self.gram.shape[0]
        replaced, rows, values = zip(*chain(*map(self.penalties.null_vectors, strong)), strict=True)
        ends = np.cumsum([0, *map(len, rows)])
        vectors = np.concatenate(values), np.concatenate(rows), ends
        null = sparse.csc_array(vectors, (size, len(replaced)), np.float64).tocsr()
        others = np.setdiff1d(np.arange(size), replaced)
        change = sparse.hstack([sparse.eye_array(size, format="csc")[:, others], null], "csr")
        lead = int(np.count_nonzero(others < self._lead))
        equations = BandedEquations(
            (change.T @ self.gram @ change).tocsr(), self.penalties.in_basis(change), lead
        )
        log_determinant = np.log(np.abs(null[list(replaced)].diagonal())).sum()
        return Separated(equations, change, float(log_determinant))


class Separated(NamedTuple):
    """Equations for the coefficients of the columns of `change`."""

    equations: BandedEquations
    change: Any
    log_determinant: float  # Of `change`.


class BandedFactor(BandedCholesky):
    method = "LAPACK"

    def __init__(self, equations: BandedEquations, sp: Floats) -> None:
        self._gram, self._penalties, self._sp = equations.gram, equations.penalties, sp
        self._original = self._penalties
        self._entries = self._penalties.entries * sp[self._penalties.places[2]]
        super().__init__(equations.plus(self._entries), *equations.band)

    def minimum(self, start: Residuals) -> tuple[Floats, float]:
        """The coefficients, and their residual sum of squares plus the penalties."""
        before = self._original.differences @ start.coef
        pulled = self._sp[self._penalties.owners] * before
        scores = start.scores - self._original.transposed @ pulled
        step, at_start = self.solve(scores), start.rss + before @ pulled
        return start.coef + step, max(at_start - step @ scores, 1e-14 * at_start)

    def inverse_diagonal(self, count: int) -> Floats:
        return self.inverse_at(*np.tile(np.arange(count, dtype=np.int32), (2, 1)))

    @property
    def traces(self) -> Floats:
        """tr(H⁻¹·λS): the degrees of freedom that each penalty takes away."""
        return np.bincount(self._penalties.places[2], self._entries * self._inverse).astype(float)

    @property
    def rounding(self) -> float:
        """The relative error that rounding H may leave in its inverse."""
        rows, columns, _ = self._penalties.places
        of_rows = (self._gram.diagonal()[rows] * self._inverse)[rows == columns]
        return EPSILON * float(np.abs(self._entries * self._inverse).sum() + np.abs(of_rows).sum())

    @cached_property
    def _inverse(self) -> Floats:
        """H⁻¹ at the penalties' entries."""
        return self.inverse_at(*self._penalties.places[:2])


class SeparatedFactor(BandedFactor):
    """Factors the separated equations, but takes and gives the coefficients of the original."""

    def __init__(self, original: BandedEquations, separated: Separated, sp: Floats) -> None:
        super().__init__(separated.equations, sp)
        self._change, self._original = separated.change, original.penalties
        self.log_determinant -= 2 * separated.log_determinant

    def forward(self, right: Floats) -> Floats:
        return super().forward(self._change.T @ right)

    def solve(self, right: Floats) -> Floats:
        return np.asarray(self._change @ super().solve(right))

    def inverse_diagonal(self, count: int) -> Floats:
        rows = self._change[:count]
        inverse = (abs(rows).T @ abs(rows)).tocoo()
        inverse.data = self.inverse_at(inverse.row, inverse.col)
        return np.asarray(((rows @ inverse) * rows).sum(axis=1))


class DenseEquations:
    def __init__(self, gram: DDMatrix, abs_error: Floats, penalties: Penalties) -> None:
        """The response is the Gram matrix's last column. `abs_error` is that of the others."""
        self.gram, self.abs_error, self.penalties = gram, abs_error, penalties
        rows, columns, owners = penalties.places
        # The penalties along one axis have no coefficient in common, so they share a matrix.
        axes, size = penalties.axis_of[owners], len(gram)
        self._squares = np.zeros((axes.max() + 1, size, 2, size))
        self._squares[axes, rows, 0, columns] = penalties.entries
        self._owners = np.zeros((len(self._squares), size), np.int64)
        self._owners[axes, rows] = owners

    def factor(self, sp: Floats) -> DenseFactor:
        matrix = self.gram
        for square, owners in zip(self._squares, self._owners, strict=True):
            matrix = added(matrix, Sparse.diagonal(widened(sp[owners]))(square))
        return DenseFactor(self, sp, matrix)


class DenseFactor:
    """As a `BandedFactor`. It keeps L⁻¹, whose rounding costs far less than that of H."""

    method = "double-double"

    def __init__(self, equations: DenseEquations, sp: Floats, matrix: DDMatrix) -> None:
        self._penalties, self._sp = equations.penalties, sp
        *errors, of_response = ROUNDING * np.sqrt(np.abs(diagonal(matrix)))
        self._noise = noise = np.hypot(equations.abs_error, errors)
        found = in_double_double(matrix[None], noise[None])
        if found.aliased.any():
            raise np.linalg.LinAlgError
        _, coef, rss = solve_normal_equations(matrix[None], noise[None], found)
        self._minimum = coef[0, 0, 0], max(float(rss[0, 0, 0]), of_response**2)
        self._inverse_factor = high(found.inverse_cholesky[0]).copy()
        self.log_determinant = -2 * float(np.log(self._inverse_factor.diagonal()).sum())

    def minimum(self, start: Residuals) -> tuple[Floats, float]:
        return self._minimum

    def forward(self, right: Floats) -> Floats:
        return self._inverse_factor @ right

    def solve(self, right: Floats) -> Floats:
        return self._inverse_factor.T @ self.forward(right)

    def inverse_diagonal(self, count: int) -> Floats:
        return np.array((self._inverse_factor[:, :count] ** 2).sum(axis=0))

    @cached_property
    def traces(self) -> Floats:
        whitened = self._penalties.differences @ self._inverse_factor.T
        return self._sp * np.bincount(self._penalties.owners, np.vecdot(whitened, whitened))

    @cached_property
    def rounding(self) -> float:
        of_sums = float(((np.abs(self._inverse_factor) @ self._noise) ** 2).sum())
        return of_sums + 16 * EPSILON * len(self._noise)
