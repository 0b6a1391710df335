"""Linear functions of the coefficients, carried exactly into the centred basis.

Far from zero, the errors of an intercept and a slope are correlated almost perfectly, and whatever
cancels between them is lost from the rounded covariance matrix. In the basis nothing cancels.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from gramfit.design.polynomials import two_words
from gramfit.solve.basis import Row
from gramfit.solve.echelon import Echelon
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Flags, Floats

_PIVOT_FIRST = 1e300  # A norm that makes elimination choose a coefficient whenever there is one.
_SAFE_SINE = 1e-3  # Estimates this far from collinear lose under three digits in float64.
_LEAST_SINE = 1e-12


class Contradiction(Exception):
    """No coefficients satisfy all the restrictions."""


class Restrictions:
    """A row weighs the model's k coefficients, then those of the basis, then the number 1."""

    def __init__(self, solution: Solution, response: int, roots: tuple[Floats, Floats]) -> None:
        """`roots` are those of the covariance, over the columns that are shown and over the basis."""
        self._solution, self._response = solution, response
        self._root, self._basis_root = roots
        self._width = solution.basis.width
        self.one = self._width + solution.basis.size

    def coefficients(self, columns: Sequence[int]) -> list[Fraction]:
        """To about 32 digits, so that a function of them may cancel."""
        words = self._reduced([{column: 1} for column in columns], jointly=False)[0]
        return [Fraction(high) + Fraction(low) for high, low in words.T.tolist()]

    def error_of(self, row: Row) -> float:
        """The standard error of one combination."""
        return float(np.linalg.norm(self._reduced([row], jointly=False)[1]))

    def scores(self, rows: Sequence[Row]) -> tuple[Floats, Flags]:
        """How many standard errors each row is from zero, given that the earlier ones are zero.

        Also says which rows count: one that follows from earlier ones does not, and scores 0. The
        squares add up to Wald's statistic. They are NaN where the covariance is singular.
        """
        values, root, counts = self._reduced(rows, jointly=True)
        scores = np.zeros(len(rows))
        scores[counts] = _standardised(values[0, counts], root[:, counts], _LEAST_SINE)
        return scores, counts

    def scores_of_columns(self, columns: Sequence[int]) -> Floats:
        """As `scores`, for these coefficients' being zero. None of them may be aliased."""
        solution, at = self._solution, np.array(columns, np.intp)
        values = solution.solved.coef[0, self._response, at]
        scores = _standardised(values, self._root[:, at - solution.shown.start], _SAFE_SINE)
        return self.scores([{c: 1} for c in columns])[0] if np.isnan(scores).any() else scores

    def beside_constant(self) -> list[Row]:
        """Rows that are all zero when the fitted values are one constant."""
        return [{place: 1} for place in range(self._width + 1, self.one)]

    def _reduced(self, rows: Sequence[Row], *, jointly: bool) -> tuple[Floats, Floats, Flags]:
        """The rows' values (2, rows), the root of their covariance, and which are not empty."""
        relations, width = self._relations, self._width
        spreads = np.linalg.norm(self._solution.solved.basis_root[0], axis=0)
        norms = np.concatenate([np.full(width, _PIVOT_FIRST), spreads, [0.0]])
        pivots = len(relations) + jointly * len(rows)
        reduced = Echelon([*relations, *rows], pivots, norms).forward
        starts = reduced.starts[len(relations) :]
        lengths = np.diff(starts)
        if jointly and (reduced.indices[starts[:-1][lengths == 1]] == self.one).any():
            raise Contradiction
        root = np.zeros((len(self._basis_root), 2, self.one))
        root[:, 0, width:] = self._basis_root
        values = reduced(self._point)[:, len(relations) :]
        return values, reduced(root)[:, 0, len(relations) :], lengths > 0

    @cached_property
    def _relations(self) -> list[Row]:
        """Each coefficient of the basis less the model's that make it up, which is zero."""
        solution, basis = self._solution, self._solution.basis
        relations: list[Row] = [{place: 1} for place in range(self._width, self.one)]
        # An absorbed intercept counts as aliased, yet still takes up the other columns' centres.
        kept = ~solution.solved.aliased[0] | (basis.terms < 0)
        for column, row in enumerate(basis.rows(solution.sums.centres)[: self._width]):
            for function, weight in row.items() if kept[column] else ():
                relations[function][column] = -weight
        return relations[::-1]  # The highest powers involve the fewest columns.

    @cached_property
    def _point(self) -> Floats:
        """The fit, in double-double, as far as a reduced row weighs it."""
        solution, response = self._solution, self._response
        point = np.zeros((2, self.one + 1))
        fitted = point[:, self._width : self.one]
        fitted[:] = solution.solved.residual[0, response]
        fitted[0, solution.basis.responses[response]] += 1.0
        centre = solution.sums.centres[solution.basis.model.responses[response] + 1]
        fitted[:, 0] = two_words(sum(map(Fraction, [*fitted[:, 0], centre]), Fraction()))
        point[0, self.one] = 1.0
        return point


def _standardised(values: Floats, root: Floats, least_sine: float) -> Floats:
    """Values of covariance rootᵀ·root, made independent in order; NaN if too nearly collinear."""
    norms = np.linalg.norm(root, axis=0)
    if len(values) <= len(root) and (norms > 0).all():
        upper = np.linalg.qr(root / norms, mode="r")
        if (np.abs(upper.diagonal()) > least_sine).all():
            scores: Floats = np.linalg.solve(upper.T, values / norms)
            return scores
    return np.full(len(values), np.nan)
