"""A model's smooths as curves, and the columns of the model that no penalty restrains."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit.design.coding import Subterm
from gramfit.design.factors import PSpline
from gramfit.solve.basis import Basis, BasisKey, Row
from gramfit.solve.echelon import subtract
from gramfit.solve.system import System
from gramfit_kernels.arrays import Floats, Integers


class Curve(NamedTuple):
    """A smooth, times one column of its term's other factors. It may be a surface."""

    name: str
    term: int
    margins: tuple[PSpline, ...]
    columns: slice  # Among the model's. The first margin's function varies fastest.

    @property
    def size(self) -> int:
        return math.prod(margin.size for margin in self.margins)

    def null_space(self) -> Integers:
        """Rows of coefficients that have no penalty: the constant, then lines and their product."""
        rows = np.ones((1, 1), np.int64)
        for margin in self.margins:
            steps = np.arange(margin.size) - margin.size // 2
            rows = np.kron([steps**0] if margin.cyclic else [steps**0, steps], rows)
        return rows


def curves_of(basis: Basis) -> list[Curve]:
    curves, start = [], 0
    for subterm, width in zip(basis.model.subterms, basis.widths, strict=True):
        if margins := subterm.margins:
            others = [*map(basis.factor_names, subterm.factors, subterm.full)][len(margins) :]
            size = math.prod(margin.size for margin in margins)
            for number, chosen in enumerate(itertools.product(*reversed(others))):
                name, first = ":".join([margins[0].name, *reversed(chosen)]), start + number * size
                curves.append(Curve(name, subterm.term, margins, slice(first, first + size)))
        start += width
    return curves


class UnpenalisedBasis(Basis):
    """The same functions, with other columns: the plain terms', and then each curve's lines.

    A curve's constant is left out, since the plain terms span it.
    """

    def __init__(self, whole: Basis, centres: Floats) -> None:
        self.layout, self.offsets, self.codings = whole.layout, whole.offsets, whole.codings
        self.segments, self.size, self.responses = whole.segments, whole.size, whole.responses
        self.curves, self.whole_rows = curves_of(whole), whole.rows(centres)
        subterms = whole.model.subterms
        is_plain = np.repeat([not each.margins for each in subterms], whole.widths)
        self.plain = np.flatnonzero(is_plain)
        self._rows = [self.whole_rows[column] for column in self.plain]
        self.names = tuple(whole.names[column] for column in self.plain)
        for curve in self.curves:
            for line in curve.null_space()[1:].tolist():
                row: Row = {}
                for multiple, own in zip(line, self.whole_rows[curve.columns], strict=True):
                    subtract(row, -multiple, own if multiple else {})
                self._rows.append(row)
                self.names += (curve.name,)
        self.key, self.width = BasisKey(), len(self._rows)
        self._rows += self.whole_rows[whole.width :]
        smooths_last = sorted(subterms, key=lambda each: bool(each.margins))
        self.model = replace(whole.model, subterms=tuple(smooths_last))
        self.widths = list(map(self.width_of, smooths_last))
        if (order := whole.elimination_order) is not None:
            places = np.searchsorted(self.plain, order[is_plain[order]])
            order = np.append(places, np.arange(len(places), self.width)).astype(np.int32)
        self.elimination_order = order

    def width_of(self, subterm: Subterm) -> int:
        width, margins = super().width_of(subterm), subterm.margins
        if not margins:
            return width
        lines = math.prod(1 if margin.cyclic else 2 for margin in margins) - 1
        return lines * width // math.prod(margin.size for margin in margins)

    def rows(self, centres: Floats) -> list[Row]:
        return self._rows.copy()


def unpenalised(system: System) -> System:
    """The system of the columns that least squares must determine: all, if it has no smooths."""
    if not system.basis.model.has_smooths or isinstance(system.basis, UnpenalisedBasis):
        return system
    return system._replace(basis=UnpenalisedBasis(system.basis, system.sums.centres))
