"""The centred basis that a model is solved in, and the model's own columns in terms of it.

Each function of the basis is a monomial in the centred variables, times a level's indicator or a
spline for each of some discrete factors.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gramfit.base import labels
from gramfit.base.caching import cached_property
from gramfit.design import Design, polynomials
from gramfit.design.budget import check_width
from gramfit.design.coding import HIDDEN, Subterm
from gramfit.design.factors import Categorical, Discrete, Factor, Numeric
from gramfit.design.layout import ABSENT, Key, blocks_of, in_order, numeric_parts
from gramfit.design.polynomials import Monomial, Polynomial, Rational
from gramfit.errors import FormulaError
from gramfit.solve.coding import UNIT_WEIGHTS, Coding, coding_of
from gramfit.sums.level_centres import centring_factors, crossed_subterms
from gramfit.sums.sums import Sums
from gramfit.sums.table import TableRows
from gramfit_kernels.arrays import DDArray, DDMatrix, Floats, Indices
from gramfit_kernels.double_double import multiply_arrays
from gramfit_kernels.linear_maps import assemble

Row = dict[int, Rational]
"""A sparse combination of functions."""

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


class BasisKey:
    """Shared by bases that differ only in their levels' names and codes, as a key for caches."""


class Basis:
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
        self._levels = {f: sums.levels[f.label] for f in factors if isinstance(f, Categorical)}
        self.widths = list(map(self.width_of, model.subterms))
        self.width = sum(self.widths)
        if self.codings:
            widest = max(self.codings, key=lambda factor: self.codings[factor].size)
            count = self._width(widest, True)
            own = sum(
                w
                for subterm, w in zip(model.subterms, self.widths, strict=True)
                if subterm.term != HIDDEN
            )
            check_width(f"The formula, with the {count:,} levels of {widest.name},", own)
        self.segments: dict[tuple[Discrete, ...], Segment] = {}
        self.size = 0
        for block, monomials in blocks.items():
            cells = math.prod(self.codings[factor].size for factor in block)
            places = {monomial: self.size + i * cells for i, monomial in enumerate(monomials)}
            self.segments[block] = Segment(block, places, cells)
            self.size += cells * len(monomials)
        check_width("The formula, with its lower-order terms,", self.size // 2)
        self.responses: Sequence[int | None] = model.responses
        """The variable of each, or None for one that is a combination of several functions."""
        sizes = tuple((c.size, c.reference, c.omitted) for c in self.codings.values())
        self.key = BasisKey() if self.offsets else _key_of(model, known, sizes)

    @staticmethod
    def of(model: Design, sums: Sums) -> Basis:
        """As the constructor, but reused where it does not depend on any levels."""
        if model is not sums.design or len(model.layout.blocks) > 1:
            return Basis(model, sums)
        return _basis_without_levels(model)

    def place_of(self, variable: int) -> int:
        """The function that is this variable, less its centre."""
        return self.segments[()].monomials[((variable, 1),)]

    def width_of(self, subterm: Subterm) -> int:
        return math.prod(map(self._width, subterm.factors, subterm.full))

    @cached_property
    def shown(self) -> slice:
        """The columns that get a coefficient: with fixed effects, those of the formula's terms."""
        widths = zip(self.model.subterms, self.widths, strict=True)
        return slice(sum(w for each, w in widths if self.model.absorbed and each.term < 0), None)

    @cached_property
    def only_in_instruments(self) -> frozenset[Discrete]:
        """The factors that no fitted value depends on."""
        used = {factor for subterm in self.model.subterms for factor in subterm.factors}
        used.update(*(each.factors for each in self.offsets.values()))
        return frozenset(self.codings.keys() - used)

    def _width(self, factor: Factor, full: bool) -> int:
        if isinstance(factor, Numeric):
            return len(factor.names)
        coding = self.codings[factor]
        return coding.size + (full and coding.reference >= 0)

    def _not_summed(self) -> FormulaError:
        return FormulaError(
            f"The sums lack products that {self.model.text!r} needs. Solve a model made of the "
            "state's own terms, or fit this one from the data."
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(
            name for subterm in self.model.subterms for name in self._subterm_names(subterm)
        )

    @cached_property
    def terms(self) -> Indices:
        """For each of the model's columns, the place of its term in the formula; -1 for none."""
        return np.repeat([subterm.term for subterm in self.model.subterms], self.widths).astype(
            np.int32
        )

    def _subterm_names(self, subterm: Subterm) -> Iterator[str]:
        parts = list(map(self.factor_names, subterm.factors, subterm.full))
        for chosen in itertools.product(*reversed(parts)):
            yield ":".join(reversed(chosen)) or "Intercept"

    def factor_names(self, factor: Factor, full: bool) -> list[str]:
        if isinstance(factor, Numeric):
            return list(factor.names)
        coding = self.codings[factor]
        if not isinstance(factor, Categorical) or coding.order is None:
            return [f"{factor.name}[{number + 1}]" for number in range(coding.size)]
        values, mark = self._levels[factor].values(), "" if full else "T."
        return [
            f"{factor.name}[{mark}{labels.name(values[code])}]"
            for place, code in enumerate(coding.order.tolist())
            if full or place != coding.reference
        ]

    def rows(self, centres: Floats) -> list[Row]:
        """The model's columns and then its responses, exactly, in the basis about these centres."""
        return self.rows_of(self.model.subterms, centres) + self.response_rows(centres)

    def response_rows(self, centres: Floats) -> list[Row]:
        rows: list[Row] = []
        for variable in self.model.responses:
            place, centre = self.place_of(variable), _exactly(float(centres[variable + 1]))
            rows.append({place: 1, 0: centre} if centre else {place: 1})
        return rows

    def rows_of(self, subterms: Iterable[Subterm], centres: Floats) -> list[Row]:
        """As `rows`, for the columns of these subterms."""
        exact = list(map(_exactly, centres[1:].tolist()))
        return [row for subterm in subterms for row in self._subterm_rows(subterm, exact)]

    def columns_of(self, subterm: Subterm) -> Iterator[tuple[int, dict[Discrete, int]]]:
        """Each column's place among the subterm's numeric parts, and among each factor's levels."""
        widths = list(map(self._width, subterm.factors, subterm.full))
        for backwards in itertools.product(*map(range, reversed(widths))):
            part, stride, levels = 0, 1, dict[Discrete, int]()
            for factor, full, width, column in zip(
                subterm.factors, subterm.full, widths, backwards[::-1], strict=True
            ):
                if isinstance(factor, Numeric):
                    part, stride = part + stride * column, stride * width
                else:
                    skips = not full and 0 <= self.codings[factor].reference <= column
                    levels[factor] = column + skips
            yield part, levels

    @cached_property
    def elimination_order(self) -> Indices | None:
        """The columns, with those of any level named by ref= last, since the later is dropped.

        None if that is the formula's own order.
        """
        named = [f for f in self._levels if f.reference is not None and not f.absorbed]
        if not named:
            return None
        at_reference = [
            sum(levels.get(factor) == self.codings[factor].reference for factor in named)
            for subterm in self.model.subterms
            for _, levels in self.columns_of(subterm)
        ]
        order = np.argsort(at_reference, kind="stable").astype(np.int32)
        return order if any(at_reference) else None

    def _subterm_rows(self, subterm: Subterm, centres: list[Rational]) -> Iterator[Row]:
        parts, centring = numeric_parts(subterm), centring_factors(subterm, self.offsets)
        recentred: dict[tuple[int, ...], list[Polynomial]] = {}
        for part, levels in self.columns_of(subterm):
            row: Row = {}
            # A column is the sum of its parts in the cells that have centres of their own.
            for here in self._cells(levels, centring) if centring else [levels]:
                cell = tuple(here[factor] for factor in centring)
                if cell not in recentred:
                    about = self._centres_at(here, centres) if cell else centres
                    recentred[cell] = [polynomials.about(each, about) for each in parts]
                self._add_product(row, here, recentred[cell][part])
            yield {place: value for place, value in row.items() if value} if centring else row

    def times_centre(self, variable: int, centre: float) -> list[Row]:
        """Each function that the variable multiplies, times the variable's centre in each cell."""
        centring, rows = self.offsets[variable].factors, [Row() for _ in range(self.size)]
        shared: list[Rational] = [Fraction(centre)] * len(self.layout.variables)
        for factors, monomials, _ in self.segments.values():
            lower = [m for m in monomials if polynomials.times(m, ((variable, 1),)) in monomials]
            codings = {factor: self.codings[factor] for factor in reversed(factors)}
            kept = ([at + (0 <= c.omitted <= at) for at in range(c.size)] for c in codings.values())
            for cell, chosen in enumerate(itertools.product(*kept) if lower else ()):
                for here in self._cells(dict(zip(codings, chosen, strict=True)), centring):
                    own = self._centres_at(here, shared)[variable]
                    for monomial in lower:
                        self._add_product(
                            rows[monomials[monomial] + cell], here, ((monomial, own),)
                        )
        return rows

    def _cells(
        self, levels: dict[Discrete, int], centring: tuple[Categorical, ...]
    ) -> Iterator[dict[Discrete, int]]:
        """The levels, with each combination of those of the other centring factors."""
        free = [factor for factor in centring if factor not in levels]
        for cell in itertools.product(*(range(self._width(factor, True)) for factor in free)):
            yield levels | dict(zip(free, cell, strict=True))

    def _centres_at(self, levels: Mapping[Discrete, int], shared: list[Rational]) -> list[Rational]:
        centres = shared.copy()
        for variable, (factors, values, _) in self.offsets.items():
            if all(factor in levels for factor in factors):
                codes = tuple(self.codings[factor].code_at(levels[factor]) for factor in factors)
                centres[variable] += Fraction(values[codes])
        return centres

    def _add_product(self, row: Row, levels: Mapping[Discrete, int], numeric: Polynomial) -> None:
        """Add a polynomial times one level, or one function, of each of some factors."""
        for chosen in itertools.product(*itertools.starmap(self._expansion, levels.items())):
            functions = {factor: function for factor, function, _ in chosen if function >= 0}
            segment, cell, stride = self.segments[in_order(functions)], 0, 1
            for factor in segment.factors:
                cell, stride = cell + stride * functions[factor], stride * self.codings[factor].size
            sign = math.prod(sign for _, _, sign in chosen)
            for monomial, coefficient in numeric:
                place = segment.monomials[monomial] + cell
                row[place] = row.get(place, 0) + sign * coefficient

    def _expansion(self, factor: Discrete, level: int) -> list[tuple[Discrete, int, int]]:
        """One of a factor's columns as signed functions of it, with -1 for the constant."""
        coding = self.codings[factor]
        if level == coding.omitted:
            return [(factor, -1, 1), *((factor, function, -1) for function in range(coding.size))]
        return [(factor, level - (0 <= coding.omitted < level), 1)]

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


def _exactly(value: float) -> Rational:
    return int(value) if value.is_integer() else Fraction(value)


@lru_cache(maxsize=16)
def _key_of(model: Design, summed: Design, sizes: tuple[tuple[int, int, int], ...]) -> BasisKey:
    return BasisKey()


@lru_cache(maxsize=8)
def _basis_without_levels(design: Design) -> Basis:
    return Basis(design, Sums(design))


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
