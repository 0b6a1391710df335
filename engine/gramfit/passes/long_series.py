"""The sums of a long Fourier series, for work in each row that does not grow with its length.

One pass sums the model with the series cut to its first harmonic. A second spreads that model's
columns and residuals onto a grid, whose transform gives their products with the other harmonics.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from gramfit.design import Design, with_factors
from gramfit.design.arguments import Arguments
from gramfit.design.variables import Phase, Wave
from gramfit.formula import Call, Constant, unparse
from gramfit.parallel import Reading
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.model import Model
from gramfit.passes.rows import dense_loadings
from gramfit.passes.spreading import MARGIN, Columns, Grid, Spread, attenuation, spread
from gramfit.solve.double_double import widened
from gramfit.solve.solution import Solution
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import DDArray, Floats, Indices
from gramfit_kernels.batch_error import LANE_ERROR
from gramfit_kernels.spreading import multiply_waves

_FEWEST_HARMONICS = 12  # With fewer, the exact kernel is as quick,
_LONG = 60  # and with fewer than these, the fast one.
_LONG_FOR_TEXT = 200  # Or for any source that does not know its rows, and is slow to read twice.
_FEWEST_WAVES = 1 << 22  # Rows times harmonics.
_CELLS_A_CYCLE = 20  # Of the highest wave, which leaves aliases under 1e-20.
_SPREADING_ERROR = 6 * 2.0**-53  # As LANE_ERROR, for the few roundings of a row's share of a cell.
_WIDE = np.longdouble  # For the transform, whose errors do not average out over the rows.
_TRANSFORM_ERROR = 8 * float(np.finfo(_WIDE).eps)


class Series(NamedTuple):
    design: Design
    short: Design  # With only the first harmonic.
    phase: Phase
    waves: Indices  # The slot of each harmonic's cosine, which its sine follows.
    slots: Indices  # For each slot of the short design, its place in the long one.

    def beats_fast_kernel(self, reading: Reading) -> bool:
        is_counted = reading.source.row_count() is not None
        return len(self.waves) >= (_LONG if is_counted else _LONG_FOR_TEXT)

    def sums(self, model: Model, reading: Reading) -> Sums | None:
        """None if the rows are too few to gain. The caller must check the fast kernel's digits."""
        rows = reading.source.row_count()
        if rows is not None and rows * len(self.waves) < _FEWEST_WAVES:
            return None
        model = model.with_design(self.short.with_meanings(model.design.meanings))
        sums = accumulate(model, reading, policy=KernelPolicy.EXACT)
        if sums.n * len(self.waves) < _FEWEST_WAVES:
            return None
        solution = Solution.of(sums, sums.design)
        (places,), slots, _ = dense_loadings(solution.basis)
        guess = np.zeros((2, self.short.layout.count))
        guess[:, slots] = solution.fitted_coef(0)[:, places]
        others = self._others()
        units = np.eye(solution.basis.size)[places[np.argsort(slots)][others]]
        cells = 1 << (2 * _CELLS_A_CYCLE * len(self.waves)).bit_length()
        grid = Grid(self.phase, cells, cells / 2, cells + 2 * MARGIN + 2, _WIDE)
        found = spread(solution, model, reading, grid, Columns(widened(units)))
        return self._lengthened(sums, found, cells, guess)

    def _others(self) -> list[int]:
        """The short design's columns but for the constant, the response and the series' own."""
        own = {0, self.design.responses[0] + 1, *self.waves, *(self.waves + 1)}
        return [at for at in range(self.short.layout.count) if self.slots[at] not in own]

    def _lengthened(self, short: Sums, found: Spread, cells: int, guess: DDArray) -> Sums:
        layout, order = self.design.layout, len(self.waves)
        entry, response = layout.tables[()].entry, self.design.responses[0] + 1
        summed = self.slots[: short.design.layout.count]
        columns = [0, response, *self.slots[self._others()]]
        waves = np.stack([self.waves, self.waves + 1])

        transforms = _transforms(found.grids, cells, 2 * order)
        gram = np.zeros((2, len(layout.tables[()].pairs)))
        multiply_waves(_two_words(transforms[0] / 2), self.waves, entry, gram)
        gram[:, entry[columns][:, waves]] = _two_words(transforms[:, :, 1 : order + 1])
        # The response is the residuals plus the short model's fitted values.
        products = gram[:, entry[summed][:, waves]].sum(axis=0, dtype=_WIDE)
        fitted = np.tensordot(guess.sum(axis=0, dtype=_WIDE), products, 1)
        gram[:, entry[response, waves]] = _two_words(transforms[1, :, 1 : order + 1] + fitted)
        exact = short.design.layout.tables[()].entry
        gram[:, entry[np.ix_(summed, summed)]] = short.tables[()].sums[0][:, exact]

        sums = Sums(self.design.with_meanings(short.design.meanings), layout.origins.copy())
        sums.merge_left_out(short, 1)
        sums.tables[()].add_dense(short.n, gram[None])
        sums.centres[self.slots] = short.centres
        sums.stats.values[:, self.slots] = short.stats.values
        block_norms, guessed = np.zeros((2, layout.count))
        block_norms[columns] = np.sqrt(found.squared_block_norms)
        block_norms[waves], guessed[summed] = block_norms[0] / 2, guess[0]
        norms = (_SPREADING_ERROR * block_norms + _TRANSFORM_ERROR * sums.squares) / LANE_ERROR
        sums.stats.max_block_norm[: layout.count] = norms
        sums.stats.block_norm_moments[:, : layout.count] = norms * guessed ** np.c_[:3]
        return sums


@functools.lru_cache(maxsize=8)
def series_in(design: Design) -> Series | None:
    """The design's longest series in one variable, unless it is short or in an interaction."""
    formula, layout = design.formula, design.layout
    if design.labels or design.instruments or design.responses[1:] or _TRANSFORM_ERROR > 1e-17:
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
    return Series(design, short, phase, np.array(waves, np.int32), np.array(slots, np.int32))


def _transforms(grids: Floats, cells: int, order: int) -> Floats:
    """(columns, 2, order + 1): Σ v·cos kθ and Σ v·sin kθ, from grids that span one turn."""
    wrapped = np.zeros((len(grids), cells), _WIDE)
    np.add.at(wrapped.T, (np.arange(grids.shape[1]) - MARGIN - cells // 2) % cells, grids.T)
    sums = np.fft.rfft(wrapped)[:, : order + 1]
    sums /= attenuation(np.arange(order + 1, dtype=_WIDE) / cells)
    return np.stack([sums.real, -sums.imag], axis=1)


def _two_words(values: Floats) -> DDArray:
    high = values.astype(np.float64)
    return np.stack([high, (values - high).astype(np.float64)])
