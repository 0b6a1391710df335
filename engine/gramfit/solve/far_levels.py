"""Finding the levels that lie far from the shared centre, for their own spread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from gramfit.design import Design
from gramfit.design.factors import Categorical, Discrete, Numeric
from gramfit.design.layout import Key, blocks_of
from gramfit.design.polynomials import Monomial, Polynomial, about, degree
from gramfit.design.variables import Value
from gramfit.errors import DataError
from gramfit.formula import name_of
from gramfit.solve import rounding
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import column_sums, diagonal, high, with_counts
from gramfit.sums.downdating import FEWEST_DIGITS
from gramfit.sums.level_centres import LevelCentres, Offsets
from gramfit.sums.sums import Sums
from gramfit.sums.table import TableRows
from gramfit_kernels import cholesky, column_stats
from gramfit_kernels.arrays import DDMatrix, Flags, Floats, Indices
from gramfit_kernels.double_double import multiply_arrays

_FAR = 4.0  # A level's distance from the shared centre, in its standard deviations.
_MOST_ERROR = 2.0**-20  # Above this relative error in a level, an aliased column may be real.
_INTEGER_SCALE = 2.0**20  # With that error, small enough to show that integers are all equal.


class LevelMoments(NamedTuple):
    """Of one variable, in each of some levels or groups."""

    offset: Floats  # The mean less the shared centre.
    size: Floats  # The mean's magnitude, which is 0 if within rounding of it.
    spread: Floats  # The standard deviation, which is 0 if the sums cannot resolve it.
    scale: Floats  # What errors are judged against: the spread, or the size of a constant.

    @staticmethod
    def of(
        gram: DDMatrix, place: int, abs_error: Floats, sums: Sums, variable: int
    ) -> LevelMoments:
        """From Gram matrices that have the constant first, and the variable at `place`."""
        centre, stored = sums.centres[variable + 1], sums.stats.stored_error[variable + 1]
        totals = column_sums(gram)
        weight, squares = totals[:, :, 0].T.copy(), np.empty((len(gram), 2))
        cholesky.total_squares(gram, place, centre, True, squares)
        shift = np.empty_like(weight)
        multiply_arrays(weight, np.array([[centre], [0.0]]).repeat(len(gram), axis=1), shift)
        size = np.abs((shift + totals[:, :, place].T).sum(axis=0)) / weight[0]
        size[size <= 2.0**-90 * abs(centre)] = 0.0
        spread = np.sqrt(np.where(squares[:, 0] > abs_error**2, squares[:, 0], 0.0) / weight[0])
        flat = np.where(size > 0, size if stored else size.clip(max=_INTEGER_SCALE), np.inf)
        offset = high(totals)[:, place] / weight[0]
        return LevelMoments(offset, size, spread, np.where(spread > 0, spread, flat))


class Cells:
    """The combinations of levels that have rows, of categories that multiply some variables."""

    def __init__(
        self,
        model: Design,
        sums: Sums,
        factors: tuple[Categorical, ...],
        monomials: list[Monomial],
        split: Key,
        parts: Mapping[Key, TableRows] | None,
    ) -> None:
        self._model, self._sums, self.factors, self.monomials = model, sums, factors, monomials
        self.variables = sums.design.layout.variables
        self.key = tuple(sorted({*split, *(factor.label for factor in factors)}))
        table, entry = (parts or sums.tables)[self.key], sums.design.layout.tables[self.key].entry
        rows = np.flatnonzero(table.counts)
        self.codes: list[Indices] = [codes[rows] for codes in table.codes()]
        self.counts = table.counts[rows]
        values = with_counts(table.sums[rows], self.counts)
        self.weights = high(values)[:, entry[0, 0]]
        self.moments: dict[int, LevelMoments] = {}
        for variable in sorted({v for monomial in monomials for v, _ in monomial}):
            slots = [0, variable + 1]
            gram = np.ascontiguousarray(values[:, :, entry[np.ix_(slots, slots)]].swapaxes(1, 2))
            error = column_stats.ROUNDING * np.sqrt(np.abs(diagonal(gram)[:, 1]))
            error += rounding.abs_error_in(sums, slice(slots[1], slots[1] + 1), self.weights**0.5)
            self.moments[variable] = LevelMoments.of(gram, 1, error, sums, variable)

    def distance(self, variable: int) -> Floats:
        """Each cell's distance from the shared centre, on its own scale."""
        moments = self.moments[variable]
        return np.where(self.counts > 1, np.abs(moments.offset) / moments.scale, 0.0)

    def separation(self, variable: int) -> float:
        """The greatest distance of a cell from the shared centre, on its own scale or the others'.

        A far cell of one row loses nothing itself, but its squares swamp those of the rest.
        """
        moments = self.moments[variable]
        pooled = math.sqrt(np.average(moments.spread**2, weights=self.weights))
        across = np.abs(moments.offset).max() / pooled if pooled else 0.0
        return float(max(across, self.distance(variable).max()))

    def errors(self, *, of_columns: bool = False) -> Floats:
        """(monomials, cells): the sums' rounding, as a fraction of each one's size in the cell.

        With `of_columns`, a power's size is that of the model's column, which may be larger.
        """
        errors = np.full((len(self.monomials), len(self.counts)), column_stats.ROUNDING)
        for error, monomial in zip(errors, self.monomials, strict=True):
            for variable, power in monomial:
                ratio, varies = 1 + self.distance(variable), self.moments[variable].spread > 0
                gain = self._linear_part(variable) if of_columns and power > 1 else 1.0
                error *= np.fmax(ratio ** np.where(varies, power, 1) / gain, ratio)
            error[self.counts <= degree(monomial)] = 0.0  # Lower powers fit so few rows exactly.
        return errors

    def _linear_part(self, variable: int) -> Floats | float:
        """At least how many times its top power a variable's only column varies in each cell.

        With no x in the model to take it away, x² keeps its linear part, which is the larger.
        """
        sums, moments = self._sums, self.moments[variable]
        factors = (f for s in self._model.spanned for f in s.factors if isinstance(f, Numeric))
        columns = {c for f in factors for c in f.columns if variable in _variables_in(c)}
        if len(columns) != 1 or len(_variables_in(column := columns.pop())) > 1:
            return 1.0
        terms = {degree(m): c for m, c in about(column, [*map(Fraction, sums.centres[1:])])}
        slope = [float(p * terms.get(p, 0)) for p in range(max(terms), 0, -1)]
        moved = np.abs(sums.offsets[variable].values).max() if variable in sums.offsets else 0.0
        from_roots = np.abs(moments.offset - np.roots(slope)[:, None]) - moved
        return np.array(np.maximum(1.0, from_roots / moments.scale).prod(axis=0))

    def unresolved(self) -> Flags:
        """Where rounding could hide a monomial's residual on those of lower degree."""
        return self.errors(of_columns=True) > _MOST_ERROR

    def involved(self, basis: Basis, levels: Mapping[Discrete, int]) -> Flags:
        """The cells that a column at these levels depends on: its own, and its baselines'."""
        found = np.ones(len(self.counts), np.bool_)
        for factor in levels.keys() & self.factors:
            coding = basis.codings[factor]
            codes = [
                coding.code_at(at) for at in (levels[factor], coding.reference, coding.omitted)
            ]
            found &= np.isin(self.codes[self.key.index(factor.label)], codes)
        return found


def _variables_in(column: Polynomial) -> set[int]:
    return {variable for monomial, _ in column for variable, _ in monomial}


def cells_of(
    basis: Basis, sums: Sums, split: Key = (), parts: Mapping[Key, TableRows] | None = None
) -> Iterator[Cells]:
    """`split` and `parts` are as in `Basis.gram`."""
    variables = basis.layout.variables
    for segment in basis.segments.values():
        factors = tuple(factor for factor in segment.factors if isinstance(factor, Categorical))
        centred = [
            monomial
            for monomial in segment.monomials
            if monomial and all(isinstance(variables[v], Value) for v, _ in monomial)
        ]
        if centred and factors and factors == segment.factors:
            yield Cells(basis.model, sums, factors, centred, split, parts)


def level_centres(basis: Basis, sums: Sums) -> LevelCentres:
    """For each variable that has far levels, a centre in each cell of the farthest categories."""
    farthest: dict[int, tuple[float, Cells]] = {}
    fixed = set(basis.model.responses).union(*(term.slopes for term in basis.model.absorbed))
    for cells in cells_of(basis, sums):
        for variable in cells.moments.keys() - fixed:
            distance = cells.separation(variable)
            if distance >= farthest.get(variable, (_FAR,))[0]:
                farthest[variable] = distance, cells
    centres = {}
    for variable, (_, cells) in farthest.items():
        values, spreads = np.zeros((2, *(len(sums.levels[f.label]) for f in cells.factors)))
        at = tuple(cells.codes[cells.key.index(factor.label)] for factor in cells.factors)
        moments = cells.moments[variable]
        values[at], spreads[at] = moments.offset, cells.weights * moments.spread**2
        centres[variable] = Offsets(cells.factors, values, spreads)
    return centres


def _has_rows(basis: Basis, sums: Sums, levels: Mapping[Discrete, int]) -> bool:
    """If not, a column at these levels is zero, and surely aliased."""
    own = {
        f.label: basis.codings[f].code_at(at)
        for f, at in levels.items()
        if isinstance(f, Categorical)
    }
    if len(own) < 2 or not (table := sums.tables.get(tuple(sorted(own)))):
        return True
    (row,) = table.find([np.array([own[label]], np.int32) for label in sorted(own)])
    return bool(row >= 0 and table.counts[row])


def check_rank(basis: Basis, sums: Sums, aliased: Flags) -> None:
    """Refuse if an aliased column may be a real one that cancellation in a far level has hidden."""
    for cells in cells_of(basis, sums):
        for monomial, unresolved in zip(cells.monomials, cells.unresolved(), strict=True):
            if not unresolved.any():
                continue
            columns = (
                (subterm, at)
                for subterm in basis.model.subterms
                for _, at in basis.columns_of(subterm)
            )
            for column, (subterm, levels) in compress(enumerate(columns), aliased):
                is_involved = any(monomial in each for each in blocks_of([subterm], ()).values())
                doubtful = unresolved & cells.involved(basis, levels)
                if is_involved and doubtful.any() and _has_rows(basis, sums, levels):
                    raise _too_far(
                        f"whether {basis.names[column]} is aliased", sums, cells, monomial
                    )


def check_digits(basis: Basis, sums: Sums, digits: float) -> None:
    """Refuse if the sums give only this many digits, too few, and a far level is the cause."""
    for cells in cells_of(basis, sums) if digits < FEWEST_DIGITS else ():
        for monomial, errors in zip(cells.monomials, cells.errors(), strict=True):
            if errors.max() > _MOST_ERROR:
                raise _too_far(f"the coefficients to {FEWEST_DIGITS} digits", sums, cells, monomial)


def _too_far(unknown: str, sums: Sums, cells: Cells, monomial: Monomial) -> DataError:
    farthest = max(monomial, key=lambda each: cells.distance(each[0]).max())[0]
    name = name_of(cast(Value, cells.variables[farthest]).expression)
    first = "Measure" if sums.offsets else "Use fit() on data that can be read twice, measure"
    return DataError(
        f"The sums cannot tell {unknown}: some levels of {cells.factors[-1].name} lie too far from "
        f"the others in {name}, for their own spread. {first} {name} from each level's start, or "
        "fit a level at a time with where=."
    )
