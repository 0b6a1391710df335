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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import buffers
from gramfit.design.polynomials import two_words
from gramfit.design.variables import Phase
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import FittedRows, ResidualPass, changed_rows_error
from gramfit.solve.solution import Solution
from gramfit_kernels import spreading
from gramfit_kernels.arrays import DDArray, DDVector, Floats
from gramfit_kernels.compiling import warm
from gramfit_kernels.spreading import BLOCK, WIDTH

MARGIN = WIDTH // 2  # The cells that a row reaches on each side.
_PIECES = 8  # Each has a grid to clear and to merge.


class Grid(NamedTuple):
    """A row lies at cell MARGIN + scale·turns + shift, given its phase in [−1/2, 1/2] turns."""

    phase: Phase
    scale: float
    shift: float
    cells: int  # With both margins.
    dtype: type[np.floating[Any]] = np.float64  # If wider, additions are compensated.


@dataclass(frozen=True)
class Columns:
    """What is spread: the constant, the residuals, and then any other columns."""

    others: DDVector  # Combinations (columns, 2, size) of the solution's basis.

    @property
    def count(self) -> int:
        return 2 + len(self.others)

    def of(self, run: FittedRows, phase: DDVector) -> Floats:
        """(count, rows), given each row's phase in turns."""
        values = buffers.empty((2 + len(self.others)) * len(run.residuals))
        values = values.reshape(-1, len(run.residuals))
        values[0], values[1] = 1.0, run.residuals
        for out, combination in zip(values[2:], self.others, strict=True):
            out[:] = run.rows.combine(combination)[0]
        return values


class Spread(NamedTuple):
    """Of each column times the weights."""

    grids: Floats  # (columns, cells)
    squared_block_norms: Floats  # As in `gramfit_kernels.column_stats`. Only if compensated.


def spread(
    solution: Solution, model: Model, reading: Reading, grid: Grid, columns: Columns
) -> Spread:
    """Read the solution's rows again."""
    task = _SpreadPass(solution, model, grid, columns)
    found = replace(reading, runner=replace(reading.runner, most_pieces=_PIECES)).reduce(task)
    task.check([found])
    return found.value


def attenuation(frequencies: NDArray[np.floating[Any]]) -> Floats:
    """The B-spline's transform at these cycles a cell, in their own precision."""
    angles = 4 * np.arctan(frequencies.dtype.type(1)) * frequencies
    sinc = np.divide(np.sin(angles), angles, out=np.ones_like(angles), where=angles != 0)
    return np.asarray(sinc**WIDTH)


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
    def __init__(self, solution: Solution, model: Model, grid: Grid, columns: Columns) -> None:
        reader = Reader.of(model.with_design(solution.sums.design))
        super().__init__(reader, solution, 0, needs_columns=len(columns.others) > 0)
        self.grid, self.columns = grid, columns
        self.phase = solution.basis.layout.inputs[grid.phase]
        self.slots.add(self.phase)

    def step(self, position: int) -> _Spreading:
        return _Spreading(self, position)

    def merge_values(self, total: Spread, part: Spread) -> Spread:
        for ours, theirs in zip(total, part, strict=True):
            ours += theirs
        return total

    def warm(self) -> None:
        super().warm()
        warm(spreading.spread)


class _Spreading:
    def __init__(self, task: _SpreadPass, position: int) -> None:
        self._task, self._random = task, np.random.default_rng(position)
        shape = task.columns.count, task.grid.cells
        self._high, self._norms = buffers.growable_zeros(shape), np.zeros(shape[0])
        self._low = np.zeros((0, 0) if task.grid.dtype is np.float64 else shape)
        self._scratch = spreading.scratch()

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        task, grid = self._task, self._task.grid
        for run in runs:
            high, low = phase = run.rows.z[:, task.phase]
            count, values = len(high), task.columns.of(run, phase)
            # An even number of cells is centred half way between two.
            if not spreading.spread(
                high, low, grid.scale, grid.shift + 0.5, low[:0] if run.weights is None else
                run.weights, values, window(), self._random.uniform(1, 2, count // BLOCK + 1),
                *self._scratch, self._high, self._low, self._norms,
            ):  # fmt: skip
                raise changed_rows_error("other times than the first")

    def finish(self) -> Spread:
        grids = (
            self._high.astype(self._task.grid.dtype) + self._low if self._low.size else self._high
        )
        return Spread(grids, self._norms)
