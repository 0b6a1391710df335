"""The functions that a category or a spline contributes, given the levels that were seen."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gramfit import labels
from gramfit.design import polynomials, splines
from gramfit.design.factors import Categorical, Discrete, Spline
from gramfit.design.polynomials import Monomial
from gramfit.errors import DataError
from gramfit.formula import suggest
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices


class Coding(NamedTuple):
    """On a row at position p, function places[p, w] gains weights[:, p, w]·powers[w].

    A position is a category's level code, or a spline's interval. A place of -1 stands for none.
    """

    size: int
    places: Indices
    weights: Floats  # (2, positions or 1, w)
    powers: tuple[Monomial, ...]
    positions: Indices | None = None  # By level code, if they differ from it.
    order: Indices | None = None  # A category's codes of the levels that have rows, sorted.
    reference: int = -1  # Its place in `order`.


UNIT_WEIGHTS = np.array([[[1.0]], [[0.0]]])


def coding_of(factor: Discrete, sums: Sums) -> Coding:
    if isinstance(factor, Categorical):
        return _category(factor, sums)
    intervals = np.asarray(sums.levels[factor.label].stored, np.int32)
    return _spline(factor)._replace(positions=intervals)


def _category(factor: Categorical, sums: Sums) -> Coding:
    levels = sums.levels[factor.label]
    order = levels.order()
    order = order[sums.level_counts(factor.label)[order] > 0]
    reference = -1 if factor.absorbed else 0
    if factor.reference is not None and not factor.absorbed:
        found = np.flatnonzero(order == levels.encode([factor.reference], insert=False)[0])
        if not len(found):
            values = levels.values()
            nearest = suggest(str(factor.reference), [labels.name(values[code]) for code in order])
            raise DataError(
                f"No row has the reference level {factor.reference!r} of {factor.name}. "
                f"Choose one that occurs, such as {nearest or labels.name(values[order[0]])!r}."
            )
        reference = int(found[0])
    coded = order if reference < 0 else np.delete(order, reference)
    places = np.full((len(levels), 1), -1, np.int32)
    places[coded, 0] = np.arange(len(coded))
    return Coding(len(coded), places, UNIT_WEIGHTS, ((),), order=order, reference=reference)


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
