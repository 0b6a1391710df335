"""Gaussian elimination on a model's columns, which removes the centre's distance from zero.

About a centre c, the column x² is z² + 2cz + c². Subtracting earlier columns leaves z², which
spans the same models and is as well conditioned as the data allow. This is exact, in fractions.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection
from fractions import Fraction

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design.polynomials import Rational
from gramfit.solve.basis import Row
from gramfit.solve.sparse import Sparse
from gramfit_kernels import noise
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats


class Echelon:
    """`rows` are the model's `width` columns and then its responses, in a basis of these norms.

    Each reduced row is its own column less a combination of earlier ones that are not `excluded`.
    """

    def __init__(
        self, rows: list[Row], width: int, norms: Floats, excluded: Collection[int] = ()
    ) -> None:
        self._size, self._pivots = len(norms), dict[int, int]()
        self._columns: dict[int, int] = {}  # By row, its pivot. `_pivots` is the inverse.
        self._reduced: list[Row] = []
        self._combinations: list[Row] = []
        self.used = np.zeros(width, np.bool_)  # Whether a column was subtracted from a later one.
        self._chosen: list[int] = []  # The rows whose pivots the norms decided.
        for number, row in enumerate(rows):
            reduced, combination = ({}, {}) if number in excluded else self._reduce(row)
            self.used[list(combination)] = True
            self._reduced.append(reduced)
            self._combinations.append({**combination, number: 1})
            if reduced and number < width:
                pivot = next(iter(reduced))
                if len(reduced) > 1:
                    pivot = _largest(reduced, norms)
                    self._chosen.append(number)
                self._pivots[pivot], self._columns[number] = number, pivot
        self.forward = Sparse.of(self._reduced)
        """The reduced rows."""
        # As is usual for a model of plain numbers. Small fits gain by skipping it.
        self._is_identity = self._reduced == [{function: 1} for function in range(self._size)]
        self.to_columns = Sparse.of(self._combinations).transposed(len(rows))
        """From a combination of the reduced rows to one of the original rows."""

    def suits(self, norms: Floats) -> bool:
        """Whether the same rows would be reduced alike with the largest of these systems' norms."""
        if not self._chosen:
            return True
        largest = norms.max(axis=0)
        return all(_largest(self._reduced[n], largest) == self._columns[n] for n in self._chosen)

    @cached_property
    def spans_constant(self) -> bool:
        return not self._reduce({0: 1})[0]

    def congruence(self, grams: DDMatrix) -> DDMatrix:
        """The Gram matrices of the reduced rows, from those of the basis."""
        return grams if self._is_identity else self.forward.congruence(grams)

    def to_basis(self, vectors: DDVector) -> DDVector:
        """From combinations of the reduced rows to those of the basis."""
        return vectors if self._is_identity else self._transposed(vectors)

    def noise(self, of_basis: Floats) -> Floats:
        """(systems, width): each reduced column's error, from the functions' independent ones."""
        found = np.empty((len(of_basis), len(self.used)))
        noise.of_rows(*self.forward, np.ascontiguousarray(of_basis), found)
        return found

    @cached_property
    def _transposed(self) -> Sparse:
        return self.forward.transposed(self._size)

    def _reduce(self, row: Row) -> tuple[Row, Row]:
        """The reduced row, and the combination of the original rows that was added to it."""
        row, combination = dict(row), dict[int, Rational]()
        waiting = sorted(self._pivots[column] for column in row if column in self._pivots)
        while waiting:
            earlier = heapq.heappop(waiting)
            pivot, other = self._columns[earlier], self._reduced[earlier]
            if pivot not in row:
                continue
            multiple = row[pivot] if other[pivot] == 1 else Fraction(row[pivot]) / other[pivot]
            for column in other:
                if column not in row and column in self._pivots:
                    heapq.heappush(waiting, self._pivots[column])
            subtract(row, multiple, other)
            subtract(combination, multiple, self._combinations[earlier])
        return row, combination


def subtract(row: Row, multiple: Rational, other: Row) -> None:
    for column, value in other.items():
        if rest := row.get(column, 0) - (multiple if value == 1 else multiple * value):
            row[column] = rest
        else:
            del row[column]


def _largest(row: Row, norms: Floats) -> int:
    return max(row, key=lambda function: abs(Fraction(norms.item(function)) * row[function]))
