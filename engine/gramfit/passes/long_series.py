"""The sums of a long Fourier series, for work in each row that does not grow with its length.

One pass sums the model with the series cut to its first harmonic. A second spreads that model's
columns and residuals onto a grid, whose transform gives their products with the other harmonics.
If the noise is so small that this leaves too few digits, a third spreads the residuals of the whole
series, as a step of iterative refinement.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from gramfit.design import Design, with_factors
from gramfit.design.arguments import Arguments
from gramfit.design.factors import Categorical
from gramfit.design.layout import Key
from gramfit.design.variables import Phase, Wave
from gramfit.formula import Call, Constant, unparse
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.periodic_grid import PeriodicGrid
from gramfit.passes.residuals import FittedRows
from gramfit.passes.rows import Rows, dense_loadings
from gramfit.passes.spreading import PhaseGrid, Spread, SpreadColumns, spread, window
from gramfit.solve.double_double import added, high, widened
from gramfit.solve.solution import Solution
from gramfit.solve.sparse import Sparse
from gramfit.solve.sparse_vectors import Codes
from gramfit.sums.sums import Sums
from gramfit.sums.table import TableRows
from gramfit_kernels import spreading
from gramfit_kernels.arrays import DDVector, Floats, Indices
from gramfit_kernels.batch_error import LANE_ERROR, restore_response

_FEWEST_HARMONICS = 12  # With fewer, the exact kernel is as quick,
_LONG = 60  # and with fewer than these, the fast one.
_LONG_FOR_TEXT = 200  # Or for any source that does not know its rows, and is slow to read twice.
_FEWEST_WAVES = 1 << 22  # Rows times harmonics.
_MOST_KEYS, _MOST_CELLS = 512, 1 << 22  # Combinations of levels, and all their grids' cells.
_WAVES_A_CELL = 16  # Transforming a cell takes as long as the exact kernel does for so many.
_SPREADING_ERROR = 6 * 2.0**-53  # As LANE_ERROR, for the few roundings of a row's share of a cell.


class Series(NamedTuple):
    design: Design
    short: Design  # With only the first harmonic.
    phase: Phase
    waves: Indices  # The slot of each harmonic's cosine, which its sine follows.
    slots: Indices  # For each slot of the short design, its place in the long one.
    labels: Key  # Of the categories and the fixed effects.

    def beats_kernels(self, reading: Reading) -> bool:
        if reading.source.row_count() is None:
            return len(self.waves) >= (_LONG if self.labels else _LONG_FOR_TEXT)
        return bool(self.labels) or len(self.waves) >= _LONG

    def solutions(self, model: Model, reading: Reading) -> Iterator[Solution]:
        """Ever more accurate ones, if they save work. The caller must check their digits."""
        rows, order = reading.source.row_count(), len(self.waves)
        if rows is not None and rows * order < _FEWEST_WAVES:
            return
        model = model.with_design(self.short.with_meanings(model.design.meanings))
        sums = accumulate(model, reading, policy=KernelPolicy.EXACT)
        periodic, keys = PeriodicGrid(self.phase, 2 * order), math.prod(sums.shape(self.labels))
        most_cells = min(_MOST_CELLS, sums.n * order / _WAVES_A_CELL)
        if sums.n * order < _FEWEST_WAVES or keys > min(_MOST_KEYS, most_cells / periodic.cells):
            return
        short, grid = Solution.of(sums, sums.design), periodic.grid._replace(labels=self.labels)
        guess = np.zeros((2, self.design.layout.count))
        guess[:, self._summed] = _coef_by_slot(short)
        others = np.equal.outer(self._others, self._summed).astype(np.float64)
        columns = SpreadColumns(_combinations(short, others))
        found = spread(short, model, reading, grid, columns)
        sums = self._lengthened(short, periodic, found, guess, is_refined=False)
        first = Solution.of(sums, sums.design)
        if first.aliased.sum() > short.aliased.sum():  # Rounding may have hidden a real column.
            return
        yield first
        if self.labels:
            return
        guess = high(_coef_by_slot(first))
        cells = periodic.cells_of(guess[[self.waves, self.waves + 1]])
        less_terms = -guess
        less_terms[[*self.waves, *(self.waves + 1)]], less_terms[self._response] = 0.0, 1.0
        wanted = np.vstack([others, less_terms[self._summed]])
        found = spread(
            short, model, reading, grid, _Refining(_combinations(short, wanted), grid, cells)
        )
        sums = self._lengthened(short, periodic, found, guess[None], is_refined=True)
        yield Solution.of(sums, sums.design)

    @property
    def _response(self) -> int:
        return self.design.responses[0] + 1

    @property
    def _summed(self) -> Indices:
        return self.slots[: self.short.layout.count]

    @property
    def _others(self) -> list[int]:
        """The slots of the columns but for the constant, the response and the series' own."""
        return sorted(
            {*self._summed.tolist()} - {0, self._response, *self.waves, *(self.waves + 1)}
        )

    def _lengthened(
        self,
        short: Solution,
        periodic: PeriodicGrid,
        found: Spread,
        guess: Floats,
        *,
        is_refined: bool,
    ) -> Sums:
        """The whole model's sums. The rows of `guess` add up to the residuals' coefficients."""
        layout, response, own = self.design.layout, self._response, slice(1, len(self.waves) + 1)
        waves, columns = np.stack([self.waves, self.waves + 1]), [0, response, *self._others]
        sums, shape = self._with_room(short.sums), short.sums.shape(self.labels)
        codes, by_key, rest = self._transformed(periodic, found, shape)
        for key, (pairs, entry) in layout.tables.items():
            if key and entry[0, waves[0, 0]] >= 0:  # It has the first harmonic already.
                part = np.zeros((len(by_key), 2, len(pairs)))
                part[:, :, entry[0, waves[:, 1:]]] = by_key[..., 2 : own.stop]
                rows = TableRows([codes[at] for at in key], np.zeros(len(part), np.int64), part)
                sums.tables[key].merge(rows, sums.shape(key))

        entry, (gram,) = layout.tables[()].entry, sums.tables[()].sums
        places = entry[np.ix_(self._summed, self._summed)]
        exact, weights = gram[:, places], _total(by_key, widened(np.ones(len(by_key))))
        spreading.multiply_waves(weights / 2, self.waves, entry, gram)
        for column, transform in zip(columns, (weights, *rest), strict=False):
            gram[:, entry[column, waves]] = transform[..., own]
        if self.labels:
            at, effects = entry[response, waves].ravel(), _level_effects(short, codes)
            gram[:, at] = added(gram[:, at], _total(by_key[..., own], effects).reshape(2, -1))
        if is_refined:  # Harmonic 0 is the plain sum, of the residuals and of their products.
            gram[:, entry[response, columns]] = rest[[0, *range(1 - len(columns), 0)], :, 0, 0].T
        for word in guess:
            restore_response(entry, response, word, gram)
        if not is_refined:  # Refined sums must all share the rounding of the waves' products.
            gram[:, places] = exact

        norms = np.zeros(layout.count)
        norms[columns] = np.sqrt(found.squared_block_norms[: len(columns)])
        norms[waves] = norms[0] / 2
        norms *= _SPREADING_ERROR / LANE_ERROR
        sums.stats.max_block_norm[: layout.count] = norms
        sums.stats.block_norm_moments[:, : layout.count] = norms * guess[0] ** np.c_[:3]
        return sums

    def _transformed(
        self, periodic: PeriodicGrid, found: Spread, shape: tuple[int, ...]
    ) -> tuple[Codes, Floats, Floats]:
        """The combinations of levels that have rows, their weights' sums, and the other columns'.

        Sums are (grids, two words, cosine and sine, harmonics).
        """
        keys = math.prod(shape)
        seen = np.flatnonzero(found.grids[keys - 1 :: -1].any(axis=1))
        grids = *(keys - 1 - seen), *range(keys, len(found.grids))
        words = (np.stack([found.grids[at], found.low[at]]) for at in grids)
        sums = np.array([periodic.wave_sums(each) for each in words]).swapaxes(1, 2)
        codes = np.indices(shape, np.int32).reshape(len(shape), keys).take(seen, axis=1)
        return dict(zip(self.labels, codes, strict=True)), sums[: len(seen)], sums[len(seen) :]

    def _with_room(self, short: Sums) -> Sums:
        """The short model's sums in the whole model's tables, with zeros for the other waves."""
        design = self.design.with_meanings(short.design.meanings)
        sums = short.without_rows(design, design.layout.origins.copy()).merge_left_out(short)
        sums.centres[self.slots] = short.centres
        sums.stats.values[:, self.slots] = short.stats.values
        for key, (pairs, entry) in design.layout.tables.items():
            sums.tables[key] = table = short.tables[key].copy()
            own_pairs, own_entry = short.design.layout.tables[key]
            longer = np.zeros((table.size, 2, len(pairs)))
            longer[..., entry[*self.slots[own_pairs.T]]] = table.sums[..., own_entry[*own_pairs.T]]
            table.replace_sums(longer)
        return sums


@dataclass(frozen=True)
class _Refining(SpreadColumns):
    """With the residuals of the whole series, and then their products with all but the constant.

    The last of the `others` is the response less the other terms, and is not itself spread.
    """

    grid: PhaseGrid
    cells: DDVector  # Of the series.

    @property
    def count(self) -> int:
        return 2 * len(self.others) + 1

    def of(self, run: FittedRows, phase: DDVector) -> Floats:
        values = SpreadColumns(self.others[:-1]).of(run, phase)
        spreading.subtract_interpolated(
            *self.grid.locating(phase), window()[0], self.cells, run.rows.combine(self.others[-1]),
            *spreading.scratch()[1:], values[1],
        )  # fmt: skip
        return np.vstack([values, values[1:] * values[1]])


def _coef_by_slot(solution: Solution) -> DDVector:
    """Those of the functions that depend on no label."""
    (places,), slots, _ = dense_loadings(solution.basis)
    coef = np.zeros((2, solution.basis.layout.count))
    coef[:, slots] = solution.fitted_coef(0)[:, places]
    return coef


def _combinations(solution: Solution, by_slot: Floats) -> DDVector:
    """The same combinations, of the solution's basis and fixed effects."""
    (places,), slots, _ = dense_loadings(solution.basis)
    combinations = np.zeros((len(by_slot), solution.extended_coef.shape[-1]))
    combinations[:, places] = by_slot[:, slots]
    return widened(combinations)


def _level_effects(solution: Solution, codes: Codes) -> DDVector:
    """What the categories and the fixed effects add to the fitted value, at these codes."""
    basis, effects = solution.basis, solution.effects
    positions = {factor: codes[factor.label] for factor in basis.codings}
    loadings = [basis.loadings(each, positions) for each in basis.segments.values() if each.factors]
    loadings += effects.loadings(codes) if effects else []
    constant = widened(np.ones(len(next(iter(codes.values())))))[:, None]
    return Rows(slice(None), constant, loadings).combine(solution.fitted_coef(0))


def _total(by_key: DDVector, factors: DDVector) -> DDVector:
    """(2, ...) = Σ factors[:, key]·by_key[key], where `by_key` is (keys, 2, ...)."""
    keys = np.arange(len(by_key), dtype=np.int32)
    vectors = np.ascontiguousarray(by_key.reshape(len(keys), 2, -1).T)
    total = Sparse(np.array([0, len(keys)], np.int32), keys, factors)(vectors)
    return np.ascontiguousarray(total.T).reshape(by_key.shape[1:])


@functools.lru_cache(maxsize=8)
def series_in(design: Design) -> Series | None:
    """The design's longest series in one variable, unless it is short or in an interaction."""
    formula, layout = design.formula, design.layout
    if design.instruments or design.responses[1:] or layout.partition:
        return None
    if any(monomials[1:] for factors, monomials in layout.blocks.items() if factors):
        return None  # Slopes by level.
    if not all(isinstance(factor, Categorical) for factor in chain(*layout.blocks)):
        return None
    calls = [f for f in chain(*formula.terms) if isinstance(f, Call) and f.function == "fourier"]
    longest = max(map(Arguments, calls), key=lambda each: each.get("n"), default=None)
    if longest is None or longest.variables[1:] or longest.get("n") < _FEWEST_HARMONICS:
        return None
    keywords = tuple((longest.given | {"n": Constant(1)}).items())
    first = replace(longest.call, arguments=longest.variables, keywords=keywords)
    shapes, cut = dict(design.shapes), with_factors(formula, {longest.call: first})
    short = Design.bind(cut, design.options, lambda expression: shapes[unparse(expression)])
    numbers = {each: n for n, each in enumerate(design.variables)}
    top = next(iter(numbers.keys() - short.variables), None)
    if not isinstance(top, Wave):  # Another term has the same waves.
        return None
    ((phase, _),) = top.angle
    waves = [numbers[Wave(((phase, k + 1),), False)] + 1 for k in range(longest.get("n"))]
    slots = [
        layout.slot[tuple(sorted((numbers[short.variables[v]], power) for v, power in monomial))]
        for monomial in short.layout.monomials
    ]
    slots += [layout.inputs[each] for each, at in short.layout.inputs.items() if at >= len(slots)]
    is_plain = not layout.powered[[design.responses[0] + 1, *waves, *np.add(waves, 1)]].any()
    if not is_plain or 4 * (short.layout.count - 4) > len(waves):
        return None
    slots.append(layout.slots - 1)
    labels = tuple(sorted({factor.label for factor in chain(*layout.blocks)}))
    return Series(
        design, short, phase, np.array(waves, np.int32), np.array(slots, np.int32), labels
    )
