"""The functions that a model is solved in, their values on keys and rows, and their Gram matrix.

Each function is a monomial in the centred variables, times a level's indicator or a spline for each
of some discrete factors.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design import Design, polynomials
from gramfit.design.factors import Discrete
from gramfit.design.layout import ABSENT, Key, blocks_of
from gramfit.design.polynomials import Monomial
from gramfit.errors import FormulaError
from gramfit.solve.coding import UNIT_WEIGHTS, Coding, coding_of
from gramfit.sums.level_centres import crossed_subterms
from gramfit.sums.sums import Sums
from gramfit.sums.table import TableRows
from gramfit_kernels.arrays import DDArray, DDMatrix, Floats, Indices
from gramfit_kernels.double_double import multiply_arrays
from gramfit_kernels.linear_maps import assemble

_CHUNK = 1 << 20  # Entries of loadings to hold at a time.


class Loadings(NamedTuple):
    """For each key or row, function places[key, w] gains weights[:, key, w]·z[columns[w]].

    A place of -1 stands for none, and a key axis of length 1 serves all keys.
    """

    places: Indices
    columns: Indices
    weights: DDArray

    def ordered_by(self, keys: Indices) -> Loadings:
        order = keys.argsort(kind="stable")
        return Loadings._make(each.take(order, axis=-1) for each in self)


class Segment(NamedTuple):
    """The functions that share some discrete factors: each cell of those, times each monomial.

    Among the cells, the first factor varies fastest.
    """

    factors: tuple[Discrete, ...]
    monomials: dict[Monomial, int]  # The place of each one's first cell.
    cells: int


class CentredFunctions:
    """Function 0 is the constant. Dense monomials and the responses follow, then the rest."""

    def __init__(self, model: Design, sums: Sums, within: Design | None = None) -> None:
        """`model` is the design of the sums, or a sub-model of it.

        The functions are those that span `within`, which by default is the model itself.
        """
        self.model, self.layout = model, sums.design.layout
        self.offsets = sums.offsets
        spanned, responses = (within or model).spanned, (within or model).responses
        blocks = blocks_of(spanned + crossed_subterms(spanned, self.offsets), responses)
        factors = dict.fromkeys(factor for block in blocks for factor in block)
        known = sums.design
        if len(model.variables) > len(known.variables) or len(model.labels) > len(known.labels):
            raise self._not_summed()
        if any(not any(factor.label in key for key in sums.tables) for factor in factors):
            raise self._not_summed()
        self.codings = {factor: coding_of(factor, sums) for factor in factors}
        self.segments: dict[tuple[Discrete, ...], Segment] = {}
        self.size = 0
        for block, monomials in blocks.items():
            cells = math.prod(self.codings[factor].size for factor in block)
            places = {monomial: self.size + i * cells for i, monomial in enumerate(monomials)}
            self.segments[block] = Segment(block, places, cells)
            self.size += cells * len(monomials)

    def place_of(self, variable: int) -> int:
        """The function that is this variable, less its centre."""
        return self.segments[()].monomials[((variable, 1),)]

    def _not_summed(self) -> FormulaError:
        return FormulaError(
            f"The sums lack products that {self.model.text!r} needs. Solve a model made of the "
            "state's own terms, or fit this one from the data."
        )

    def loadings(self, segment: Segment, positions: Mapping[Discrete, Indices]) -> Loadings:
        """The segment's functions on keys or rows that have these positions in its factors."""
        if len(segment.factors) != 1:
            return self._loadings(segment, positions) if segment.factors else self._dense_loadings
        (factor,) = segment.factors
        if factor not in self._by_position:  # Made once, since looking them up is quicker.
            every = np.arange(len(self.codings[factor].places), dtype=np.int32)
            self._by_position[factor] = self._loadings(segment, {factor: every})
        (places, columns, weights), at = self._by_position[factor], positions[factor]
        weights = weights if weights.shape[1] == 1 else weights.take(at, axis=1)
        return Loadings(places.take(at, axis=0), columns, weights)

    @cached_property
    def _by_position(self) -> dict[Discrete, Loadings]:
        return {}

    @cached_property
    def _dense_loadings(self) -> Loadings:
        return self._loadings(self.segments[()], {})

    def _loadings(self, segment: Segment, positions: Mapping[Discrete, Indices]) -> Loadings:
        cells, weights, stride = np.zeros((1, 1), np.int32), UNIT_WEIGHTS, 1
        powers: list[Monomial] = [()]
        for factor in segment.factors:
            coding, at = self.codings[factor], positions[factor]
            own, before = coding.places[at][:, :, None], cells[:, None, :]
            cells = np.where((own < 0) | (before < 0), -1, before + stride * own)
            cells = cells.reshape(len(at), len(coding.powers) * len(powers))
            weights = _products(coding, at, weights)
            powers = [polynomials.times(a, b) for a in coding.powers for b in powers]
            stride *= coding.size
        starts = np.array(list(segment.monomials.values()), np.int32)[None, :, None]
        places = np.where(cells[:, None, :] < 0, -1, starts + cells[:, None, :])
        columns = [
            self.layout.slot.get(polynomials.times(m, u)) for m in segment.monomials for u in powers
        ]
        if None in columns:
            raise self._not_summed()
        return Loadings(
            places.reshape(len(places), len(columns)),
            np.array(columns, np.int32),
            np.concatenate([weights] * len(segment.monomials), axis=2),
        )

    def table_loadings(self, segment: Segment, key: Key, codes: list[Indices]) -> Loadings:
        """The segment's functions on the rows of a table that have these level codes."""
        positions = {}
        for factor in segment.factors:
            by_code, at = self.codings[factor].positions, codes[key.index(factor.label)]
            positions[factor] = at if by_code is None else by_code.take(at)
        return self.loadings(segment, positions)

    def breadth(self, segment: Segment) -> int:
        """The number of the segment's loadings on each key."""
        return len(segment.monomials) * math.prod(
            len(self.codings[f].powers) for f in segment.factors
        )

    @cached_property
    def _segment_pairs(self) -> list[tuple[Segment, Segment, Key, int]]:
        """Each pair, the labels that its products depend on, and the keys to take at a time."""
        pairs = []
        for a, b in itertools.combinations_with_replacement(self.segments.values(), 2):
            key = tuple(sorted({factor.label for factor in a.factors + b.factors}))
            breadth = max(self.breadth(each) if each.factors else 1 for each in (a, b))
            pairs.append((a, b, key, _CHUNK // breadth + 1))
        return pairs

    def gram(
        self,
        sums: Sums,
        split: Key = (),
        groups: int = 1,
        group_of: Callable[[Key, list[Indices]], Indices] | None = None,
        parts: Mapping[Key, TableRows] | None = None,
    ) -> tuple[DDMatrix, Floats]:
        """The functions' Gram matrix (groups, size, 2, size), and error scales (groups, size).

        A function's error scale is its sum of squares with no cancellation. With `split`, the
        tables that also have those labels are used, and `group_of` gives each key a group, or -1.
        `parts` are the rows of those tables to use, if not all.
        """
        gram, scales = np.zeros((groups, self.size, 2, self.size)), np.zeros((groups, self.size))
        for a, b, labelled, step in self._segment_pairs:
            key = tuple(sorted({*split, *labelled})) if split else labelled
            if key not in sums.tables:
                raise self._not_summed()
            table, entry = (parts or sums.tables)[key], sums.design.layout.tables[key].entry
            for start in range(0, table.size, step):
                codes, counts, values = (
                    table.occupied(start, start + step) if key else ([], table.counts, table.sums)
                )
                if not len(counts):
                    continue
                left = self.table_loadings(a, key, codes)
                right = left if a is b else self.table_loadings(b, key, codes)
                if key and ABSENT in entry[left.columns[:, None], right.columns]:
                    raise self._not_summed()
                if len(a.factors) > 1 and min(left.weights.shape[1], right.weights.shape[1]) > 1:
                    left = left.ordered_by(left.places.max(axis=0))
                    right = right.ordered_by(right.columns)
                chosen = group_of(key, codes) if group_of else np.zeros(len(counts), np.int32)
                assemble(values, counts, entry, chosen, *left, *right, a is b, gram, scales)
        return gram, scales


def _products(coding: Coding, at: Indices, before: DDArray) -> DDArray:
    """Each of the coding's weights at these positions, times each of the weights before."""
    if coding.order is not None:  # A category, whose weights are all 1.
        return before
    own = coding.weights.take(at, axis=1)
    if before is UNIT_WEIGHTS:
        return own
    a, b = np.broadcast_arrays(own[:, :, :, None], before[:, :, None, :])
    product = np.empty((2, a[0].size))
    multiply_arrays(a.reshape(2, -1), b.reshape(2, -1), product)
    return product.reshape(2, len(at), own.shape[2] * before.shape[2])
