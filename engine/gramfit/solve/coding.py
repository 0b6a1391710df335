"""The functions that a category or a spline contributes, given the levels that were seen."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gramfit.base import labels
from gramfit.design import polynomials, splines
from gramfit.design.factors import Categorical, Discrete, Spline
from gramfit.design.polynomials import Monomial
from gramfit.errors import DataError
from gramfit.formula import suggest
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import DDArray, Floats, Indices


class Coding(NamedTuple):
    """On a row at position p, function places[p, w] gains weights[:, p, w]·powers[w].

    A position is a category's level code, or a spline's interval. A place of -1 stands for none.
    """

    size: int
    places: Indices
    weights: DDArray  # (2, positions or 1, w)
    powers: tuple[Monomial, ...]
    positions: Indices | None = None  # By level code, if they differ from it.
    order: Indices | None = None  # A category's codes of the levels that have rows, sorted.
    reference: int = -1  # Its place in `order`.
    omitted: int = -1  # Likewise, of the level that has no function, being 1 less the others.

    def code_at(self, place: int) -> int:
        assert self.order is not None
        return int(self.order[place])

    def columns(self) -> Indices:
        """By level code, its column among those that leave out the reference; -1 if it has none."""
        assert self.order is not None
        return _numbered(self.order, self.reference, len(self.places))


UNIT_WEIGHTS = np.array([[[1.0]], [[0.0]]])
_LEAST_SHARE = 0.01  # Of the largest level's weight, or of its sum of squares.


def coding_of(factor: Discrete, sums: Sums) -> Coding:
    if isinstance(factor, Categorical):
        return _category(factor, sums)
    intervals = np.asarray(sums.levels[factor.label].stored, np.int32)
    return _spline(factor)._replace(positions=intervals)


def named_level(factor: Categorical, sums: Sums, order: Indices | None) -> int:
    """The place in `order` of the level that ref= names: 0 with no ref=, and -1 with no rows."""
    if factor.reference is None:
        return 0
    code = sums.levels[factor.label].encode([factor.reference], insert=False)[0]
    return int(np.flatnonzero(order == code).max(initial=-1))


def _category(factor: Categorical, sums: Sums) -> Coding:
    levels, order = sums.levels[factor.label], sums.level_order(factor.label)
    order = order[sums.level_counts(factor.label)[order] > 0]
    reference = -1 if factor.absorbed else named_level(factor, sums, order)
    if reference < 0 and not factor.absorbed:
        values = levels.values()
        nearest = suggest(str(factor.reference), [labels.name(values[code]) for code in order])
        raise DataError(
            f"No row has the reference level {factor.reference!r} of {factor.name}. "
            f"Choose one that occurs, such as {nearest or labels.name(values[order[0]])!r}."
        )
    omitted = _omitted(factor, sums, order, reference)
    places = _numbered(order, omitted, len(levels))[:, None]
    size = len(order) - (omitted >= 0)
    return Coding(size, places, UNIT_WEIGHTS, ((),), None, order, reference, omitted)


def _numbered(order: Indices, without: int, codes: int) -> Indices:
    kept = order[np.arange(len(order)) != without]
    numbers = np.full(codes, -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    return numbers


def _omitted(factor: Categorical, sums: Sums, order: Indices, reference: int) -> int:
    """The reference level, unless it is so small that total − others would cancel its sums."""
    design = sums.design
    if reference < 0 or not (sums.offsets or design.weights or design.forgetting):
        return reference
    if any(len(sums.levels[label]) > 1 for label in design.by):  # No level suits every group.
        return reference
    sizes: Floats = np.ones(len(order))
    if sums.design.layout.weight >= 0:
        key = min((key for key in sums.tables if factor.label in key), key=len)
        table, entry = sums.tables[key], sums.design.layout.tables[key].entry[0, 0]
        codes = table.codes()[key.index(factor.label)]
        sizes = np.bincount(codes, table.sums[:, 0, entry])[order].astype(float)
    for factors, _, spreads in sums.offsets.values():
        if factor in factors:
            own = np.moveaxis(spreads, factors.index(factor), 0)
            sizes = own.reshape(len(own), -1).sum(axis=1)[order]
    return reference if sizes[reference] >= _LEAST_SHARE * sizes.max() else int(sizes.argmax())


@functools.lru_cache(maxsize=64)
def _spline(factor: Spline) -> Coding:
    pieces, terms = splines.pieces(factor), factor.degree + 1
    most = max(map(len, pieces))
    places = np.full((len(pieces), most, terms), -1, np.int32)
    weights = np.zeros((2, len(pieces), most, terms))
    for interval, piece in enumerate(pieces):
        for at, (function, coefficients) in enumerate(piece.items()):
            for power, coefficient in enumerate(coefficients):
                if coefficient:
                    places[interval, at, power] = function
                    weights[:, interval, at, power] = polynomials.two_words(coefficient)
    powers = tuple(((factor.variable, power),) * (power > 0) for power in range(terms))
    return Coding(
        factor.size,
        places.reshape(len(pieces), -1),
        weights.reshape(2, len(pieces), -1),
        powers * most,
    )
