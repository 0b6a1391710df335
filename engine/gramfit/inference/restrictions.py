"""Linear functions of the coefficients, carried exactly into the centred basis.

Far from zero, the errors of an intercept and a slope are correlated almost perfectly, and whatever
cancels between them is lost from the rounded covariance matrix. In the basis nothing cancels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design.polynomials import two_words
from gramfit.estimators.covariance import Covariance
from gramfit.solve.basis import Row
from gramfit.solve.double_double import high, widened
from gramfit.solve.echelon import Echelon, subtract
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse, inner_products
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats

_PIVOT_FIRST = 1e300  # A norm that makes elimination choose a coefficient whenever there is one.
_SAFE_SINE = 1e-3  # Estimates this far from collinear lose under three digits in float64.
_LEAST_SINE, _LEAST_DOUBLE_DOUBLE_SINE = 1e-12, 1e-20  # Rounding may explain a smaller one.
_LEAST_ROBUST = 1e-6  # Of the classical error. A singular sandwich leaves rounding below this.


class Contradiction(Exception):
    """No coefficients satisfy all the restrictions."""


class Restrictions:
    """A restriction is a `Row`: multiples of the k coefficients, the basis's and the number 1."""

    def __init__(
        self,
        solution: Solution,
        response: int,
        covariance: Covariance | None = None,
        sigma: float = 1.0,
    ) -> None:
        """`sigma` is the residual standard deviation. Without a `covariance`, it must be 1."""
        self._solution, self._response, self._sigma = solution, response, sigma
        self._root_of = covariance.root_of if covariance else np.asarray
        unit = solution.solved.inverse_cholesky[0, :, solution.shown]
        self._cov_factor = covariance.square_root() if covariance else unit
        self._width = solution.basis.width
        self.one = self._width + solution.basis.size

    def coefficients(self, columns: Sequence[int]) -> list[Fraction]:
        """These coefficients to about 32 digits, so that a function of them may cancel."""
        words = self._in_basis([{column: 1} for column in columns], jointly=False)(self._point)
        return [Fraction(first) + Fraction(second) for first, second in words.T.tolist()]

    def error_of(self, row: Row) -> float:
        """The standard error of one combination; NaN if the covariance gives it none."""
        if self._lacks_errors([row]):
            return math.nan
        whitened = high(self._whitened(self._in_basis([row], jointly=False)))
        error = float(np.linalg.norm(self._root_of(whitened)))
        return error if error > _LEAST_ROBUST * self._sigma * np.linalg.norm(whitened) else math.nan

    def z_values(self, rows: Sequence[Row]) -> tuple[Floats, Flags]:
        """How many standard errors each row is from zero, given that the earlier ones are zero.

        Also says which rows are independent of the earlier ones; the others get 0. The squares add
        up to Wald's statistic. They are NaN where the covariance is singular.
        """
        reduced = self._in_basis(rows, jointly=True)
        lengths = np.diff(reduced.starts)
        if (reduced.indices[reduced.starts[:-1][lengths == 1]] == self.one).any():
            raise Contradiction
        independent = lengths > 0
        z_values = np.where(independent, np.nan, 0.0)
        if not self._lacks_errors(rows):
            both = np.vstack([self._whitened(reduced), reduced(self._point)[None]])
            z_values[independent] = self._z_values_of(both[..., independent])
        return z_values, independent

    def _z_values_of(self, columns: DDMatrix) -> Floats:
        """From a column for each independent restriction: its whitened form, and then its value."""
        norms = np.linalg.norm(high(columns)[:-1], axis=0)
        # With smooths, the factor has only the digits of float64.
        rounded = high(columns if self._solution.smooths else _orthogonalised(columns))
        whitened, values = rounded[:-1], rounded[-1]
        classical = np.abs(_triangle(whitened).diagonal())
        least = np.maximum(_LEAST_DOUBLE_DOUBLE_SINE * norms, _LEAST_ROBUST * classical)
        factor = self._root_of(whitened)
        floors = np.maximum(self._sigma * least, _LEAST_SINE * np.linalg.norm(factor, axis=0))
        return _standardised(values, factor, floors)

    def z_values_of_columns(self, columns: Sequence[int]) -> Floats:
        """As `z_values`, for the hypothesis that these coefficients are zero. None is aliased."""
        solution, at = self._solution, np.array(columns, np.intp)
        values = solution.solved.coef[0, self._response, at]
        factor = self._cov_factor[:, at - solution.shown.start]
        z_values = _standardised(values, factor, _SAFE_SINE * np.linalg.norm(factor, axis=0))
        return self.z_values([{c: 1} for c in columns])[0] if np.isnan(z_values).any() else z_values

    def only_constant(self) -> list[Row]:
        """Rows that are all zero when the fitted values are one constant."""
        return [{place: 1} for place in range(self._width + 1, self.one)]

    def _lacks_errors(self, rows: Sequence[Row]) -> bool:
        lacking = (
            np.flatnonzero(np.isnan(self._cov_factor).any(axis=0)) + self._solution.shown.start
        )
        return not set(lacking.tolist()).isdisjoint(place for row in rows for place in row)

    def _in_basis(self, rows: Sequence[Row], *, jointly: bool) -> Sparse:
        """The rows with the model's coefficients eliminated, and if `jointly` the earlier rows."""
        relations = self._relations
        spreads = np.linalg.norm(self._solution.solved.basis_inverse_cholesky[0], axis=0)
        norms = np.concatenate([np.full(self._width, _PIVOT_FIRST), spreads, [0.0]])
        pivots = len(relations) + jointly * len(rows)
        reduced = Echelon([*relations, *rows], pivots, norms).forward
        return reduced._replace(starts=reduced.starts[len(relations) :])

    def _whitened(self, reduced: Sparse) -> DDMatrix:
        """The rows' values at each row of the inverse Cholesky factor."""
        padded = np.zeros((self._width, 2, self.one))
        padded[..., self._width :] = self._solution.solved.whitened[0]
        return reduced(padded)

    @cached_property
    def _rows(self) -> list[Row]:
        return self._solution.basis.rows(self._solution.sums.centres)

    @cached_property
    def _relations(self) -> list[Row]:
        """Each coefficient of the basis less the model's that make it up, which is zero."""
        solution, basis = self._solution, self._solution.basis
        relations: list[Row] = [{place: 1} for place in range(self._width, self.one)]
        # An absorbed intercept counts as aliased, yet still takes up the other columns' centres.
        kept = ~solution.aliased[0] | (basis.terms < 0)
        rows = [dict(row) for row in self._rows[: self._width]]
        # The fit may hold any multiple of a repeated column less those that it repeats.
        for column, parts in (solution.solved.repeats or {}).items():
            kept[column] = True
            for part, multiple in parts.items():
                subtract(rows[column], multiple, rows[part])
        for column, row in enumerate(rows):
            for function, weight in row.items() if kept[column] else ():
                relations[function][column] = -weight
        return relations[::-1]  # The highest powers involve the fewest columns.

    @cached_property
    def _point(self) -> DDVector:
        """The fit, in double-double, as a point at which to evaluate a reduced row."""
        solution, response = self._solution, self._response
        point = np.zeros((2, self.one + 1))
        fitted = point[:, self._width : self.one]
        fitted[:] = solution.solved.augmented_coef[0, response]
        for function, weight in self._rows[self._width + response].items():
            fitted[:, function] = two_words(sum(map(Fraction, fitted[:, function]), weight))
        point[0, self.one] = 1.0
        return point


def _triangle(factor: Floats) -> Floats:
    """The Cholesky factor of FᵀF, by the QR factorisation of this F."""
    upper = np.asarray(np.linalg.qr(factor, mode="r"))
    return np.pad(upper, [(0, factor.shape[1] - len(upper)), (0, 0)])


def _orthogonalised(columns: DDMatrix) -> DDMatrix:
    """Each column that the earlier ones nearly span, less its projection on them.

    The last row takes no part in the projection. It holds the restrictions' values, whose z-values
    this leaves as they were, but now within the reach of float64.
    """
    rounded = high(columns)[:-1]
    upper = _triangle(rounded)
    pivots = upper.diagonal()
    near = np.abs(pivots) < _SAFE_SINE * np.linalg.norm(rounded, axis=0)
    if not (near.any() and pivots.all()):
        return columns
    multiples = np.linalg.solve(upper / pivots[:, None], np.eye(len(upper))[:, near])
    columns = columns.copy()
    columns[..., near] = inner_products(columns, widened(np.asarray(multiples.T, np.float64)))
    return columns


def _standardised(values: Floats, factor: Floats, floors: Floats) -> Floats:
    """Values whose covariance is FᵀF for this factor F, whitened by its Cholesky factor.

    They are all NaN unless each one's standard error, given the earlier ones, is above its floor.
    """
    upper = _triangle(factor)
    if not (np.abs(upper.diagonal()) > floors).all():
        return np.full(len(values), np.nan)
    norms = np.linalg.norm(factor, axis=0)
    return np.array(np.linalg.solve((upper / norms).T, values / norms))
