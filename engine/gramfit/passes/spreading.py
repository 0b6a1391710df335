"""The pass that spreads rows onto an even grid, from which Σ v·exp(2πi·f·t) follows for any low f.

Each row is shared among its nearest cells by a B-spline. The grid's Fourier transform is then the
rows' own times the B-spline's, but for aliases of relative size (f/(1 − f))**WIDTH, where f is in
cycles a cell.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gramfit.base import buffers
from gramfit.design.polynomials import two_words
from gramfit.design.variables import Phase
from gramfit.parallel import Reading
from gramfit.parallel.threads import wait_for_room
from gramfit.passes.model import Model
from gramfit.passes.origin import coder_of
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import FittedRows, ResidualPass, changed_rows_error
from gramfit.solve.solution import Solution
from gramfit_kernels import spreading
from gramfit_kernels.arrays import DDArray, DDVector, Floats
from gramfit_kernels.compiling import warm
from gramfit_kernels.double_double import two_sum
from gramfit_kernels.spreading import BLOCK, WIDTH

MARGIN = WIDTH // 2  # The cells that a row reaches on each side.
_PIECES = 8  # Each has a grid to clear and to merge.


class PhaseGrid(NamedTuple):
    """A row lies at cell MARGIN + scale·turns + shift, given its phase in [−1/2, 1/2] turns."""

    phase: Phase
    scale: float
    shift: float
    cells: int  # With both margins.
    is_compensated: bool = False
    labels: tuple[int, ...] = ()  # The constant has a grid for each combination of their levels.

    def locating(self, phase: DDVector) -> tuple[Floats, Floats, float, float]:
        """The kernels' first arguments. An even number of cells is centred between two."""
        return phase[0], phase[1], self.scale, self.shift + 0.5


@dataclass(frozen=True)
class SpreadColumns:
    """What is spread: the constant, the residuals, and then any other columns."""

    others: DDVector  # (columns, 2, functions): combinations like the solution's `extended_coef`.

    @property
    def count(self) -> int:
        return 2 + len(self.others)

    def of(self, run: FittedRows, phase: DDVector) -> Floats:
        """(count, rows), given each row's phase in turns."""
        values = buffers.empty((2 + len(self.others)) * len(run.residuals))
        values = values.reshape(-1, len(run.residuals))
        values[0], values[1] = 1.0, run.residuals
        values[2:] = run.rows.combinations(self.others)
        return values


class Spread(NamedTuple):
    """Of each column times the weights."""

    grids: Floats  # (grids, cells). Any combinations of levels come first, in reverse order.
    low: Floats  # Their low words, if compensated.
    squared_block_norms: Floats  # As in `gramfit_kernels.column_stats`. Only if compensated.


def spread(
    solution: Solution, model: Model, reading: Reading, grid: PhaseGrid, columns: SpreadColumns
) -> Spread:
    """Read the solution's rows again."""
    task = _SpreadPass(solution, model, grid, columns)
    found = replace(reading, runner=replace(reading.runner, most_pieces=_PIECES)).reduce(task)
    task.check([found])
    return found.value


def attenuation(frequencies: ArrayLike) -> Floats:
    """The B-spline's transform at these cycles a cell."""
    return np.sinc(np.asarray(frequencies, np.float64)) ** WIDTH


@functools.cache
def window() -> DDArray:
    """[:, p, j] multiplies uᵖ in the centred B-spline at j + 1/2 − MARGIN − u, for |u| ≤ 1/2."""

    def coefficient(p: int, j: int) -> Fraction:
        terms = (
            (-1) ** (k + p) * math.comb(WIDTH, k) * (2 * (j - k) + 1) ** (WIDTH - 1 - p)
            for k in range(j + 1)
        )
        rest = WIDTH - 1 - p
        return Fraction(sum(terms), 2**rest * math.factorial(rest) * math.factorial(p))

    words = [[two_words(coefficient(p, j)) for j in range(WIDTH)] for p in range(WIDTH)]
    return np.ascontiguousarray(np.transpose(words, (2, 0, 1)))


class _SpreadPass(ResidualPass[Spread]):
    def __init__(
        self, solution: Solution, model: Model, grid: PhaseGrid, columns: SpreadColumns
    ) -> None:
        reader = Reader.of(model.with_design(solution.sums.design))
        super().__init__(reader, solution, 0, needs_columns=len(columns.others) > 0)
        self.grid, self.columns = grid, columns
        self.phase = solution.basis.layout.inputs[grid.phase]
        self.slots.add(self.phase)

    def step(self, position: int) -> _Spreading:
        return _Spreading(self, position)

    def merge_values(self, total: Spread, part: Spread) -> Spread:
        if total.low.size:
            total.grids[:], lost = two_sum(total.grids, part.grids)
            total.low[:] += part.low + lost
        else:
            total.grids[:] += part.grids
        total.squared_block_norms[:] += part.squared_block_norms
        return total

    def warm(self) -> None:
        super().warm()
        warm(spreading.spread)


class _Spreading:
    def __init__(self, task: _SpreadPass, position: int) -> None:
        self._task, self._random = task, np.random.default_rng(position)
        sums, count = task.solution.sums, task.columns.count
        self._levels = sums.shape(task.grid.labels)
        self._coders = {at: coder_of(sums.levels[at], task.reader, at) for at in task.grid.labels}
        shape = math.prod(self._levels) - 1 + count, task.grid.cells
        wait_for_room(math.prod(shape) * (16 if task.grid.is_compensated else 8))
        low = np.zeros(shape if task.grid.is_compensated else (0, 0))
        self._spread = Spread(buffers.growable_zeros(shape), low, np.zeros(count))
        self._scratch = spreading.scratch()

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        task, keys = self._task, np.empty(0, np.int32)
        codes = [coder.codes(block.labels[at], block.rows) for at, coder in self._coders.items()]
        for run in runs:  # They refuse a level that the sums never saw.
            phase = run.rows.z[:, task.phase]
            if codes:
                own = [each[run.rows.run] for each in codes]
                keys = np.ravel_multi_index(own, self._levels).astype(np.int32)
            weights = phase[0, :0] if run.weights is None else run.weights
            factors = self._random.uniform(1, 2, phase.shape[1] // BLOCK + 1)
            if not spreading.spread(
                *task.grid.locating(phase), weights, task.columns.of(run, phase), keys, window(),
                factors, *self._scratch, *self._spread,
            ):  # fmt: skip
                raise changed_rows_error("other times than the first")

    def finish(self) -> Spread:
        return self._spread
