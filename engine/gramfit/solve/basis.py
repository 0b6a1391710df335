"""A model's columns: their names, and each as an exact combination of the centred functions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from gramfit.base import labels
from gramfit.base.caching import cached_property
from gramfit.design import Design, polynomials
from gramfit.design.budget import check_width
from gramfit.design.coding import HIDDEN, Subterm
from gramfit.design.factors import Categorical, Discrete, Factor, Numeric
from gramfit.design.layout import in_order, numeric_parts
from gramfit.design.polynomials import Polynomial, Rational
from gramfit.solve.centred_functions import CentredFunctions
from gramfit.sums.level_centres import centring_factors
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices

Row = dict[int, Rational]
"""A sparse combination of functions."""


class BasisKey:
    """A key for caches. Bases share one if they differ only in their levels' names and codes."""


class Basis(CentredFunctions):
    """`size` counts the functions, and `width` the model's columns."""

    def __init__(self, model: Design, sums: Sums, within: Design | None = None) -> None:
        super().__init__(model, sums, within)
        self._levels = {f: sums.levels[f.label] for f in self.codings if isinstance(f, Categorical)}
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
        check_width("The formula, with its lower-order terms,", self.size // 2)
        self.responses: Sequence[int | None] = model.responses
        """The variable of each, or None for one that is a combination of several functions."""
        sizes = tuple((c.size, c.reference, c.omitted) for c in self.codings.values())
        self.key = BasisKey() if self.offsets else _key_of(model, sums.design, sizes)

    @staticmethod
    def of(model: Design, sums: Sums) -> Basis:
        """As the constructor, but reused where it does not depend on any levels."""
        if model is not sums.design or len(model.layout.blocks) > 1:
            return Basis(model, sums)
        return _basis_without_levels(model)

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
        """For a variable that has a centre in each cell: that centre times each function.

        Only the functions whose products with the variable are functions too get a row.
        """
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
        """A level's indicator as terms (factor, function, sign), where function -1 is the constant.

        The omitted level has no function of its own, and is 1 less all the others.
        """
        coding = self.codings[factor]
        if level == coding.omitted:
            return [(factor, -1, 1), *((factor, function, -1) for function in range(coding.size))]
        return [(factor, level - (0 <= coding.omitted < level), 1)]


def _exactly(value: float) -> Rational:
    return int(value) if value.is_integer() else Fraction(value)


@lru_cache(maxsize=16)
def _key_of(model: Design, summed: Design, sizes: tuple[tuple[int, int, int], ...]) -> BasisKey:
    return BasisKey()


@lru_cache(maxsize=8)
def _basis_without_levels(design: Design) -> Basis:
    return Basis(design, Sums(design))
