"""A basis evaluated on rows of data, for predictions and for passes that need residuals."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit.design.factors import Categorical, Discrete
from gramfit.design.layout import Input
from gramfit.design.variables import Wave
from gramfit.passes.level_pass import recentred
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.passes.sweeper import sweeper_for
from gramfit.solve.basis import Basis, Loadings, Segment
from gramfit.solve.sparse_vectors import Vectors
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.linear_maps import add_combination
from gramfit_kernels.sparse_rows import evaluate

_CHUNK_CELLS = 1 << 16  # Small enough to stay in cache.


class Rows(NamedTuple):
    """A run of the rows that count: the summed columns, and each segment's functions of them."""

    run: slice
    z: Floats  # (2, columns, rows)
    loadings: list[Loadings]

    def combine(self, combination: Floats) -> Floats:
        """(2, rows): the value of a double-double combination (2, functions) of the basis."""
        values = np.zeros((2, self.z.shape[2]))
        for loadings in self.loadings:
            add_combination(self.z, *loadings, combination, values)
        return values

    def vectors(self, scales: Floats) -> Vectors:
        """Each row's functions that are not zero, times its scale."""
        vectors = Vectors.empty(len(scales), sum(len(each.columns) for each in self.loadings))
        start = 0
        for loadings in self.loadings:
            evaluate(self.z, *loadings, scales, start, *vectors)
            start += len(loadings.columns)
        return vectors

    def rounded(self, scales: Floats) -> tuple[Floats, Indices, Floats]:
        """Likewise in float64, by column: dense values, then the others' places and values."""
        first, *keyed = self.loadings
        places = np.ascontiguousarray(np.concatenate([each.places.T for each in keyed]))
        values = [self.z[0, each.columns] * each.weights[0].T for each in keyed]
        return self.z[0, first.columns] * scales, places, np.concatenate(values) * scales


def predictor_inputs(basis: Basis) -> tuple[set[Input], list[int]]:
    """The inputs and the labels that the model's columns depend on."""
    variables, numbers = basis.layout.variables, set[int]()
    for run in basis.model.runs:
        for factor in run.factors:
            parts = getattr(factor, "columns", ())
            numbers.update(v for part in parts for monomial, _ in part for v, _ in monomial)
            numbers.update([factor.variable] if hasattr(factor, "variable") else [])
    inputs: set[Input] = set()
    for variable in (variables[number] for number in numbers):
        inputs.update((p for p, _ in variable.angle) if isinstance(variable, Wave) else [variable])
    return inputs, sorted({factor.label for factor in basis.codings})


class RowLoadings:
    """Each segment's loadings on rows. Those of a single factor are looked up by position."""

    def __init__(self, basis: Basis) -> None:
        self._basis, self._by_position = basis, dict[Discrete, Loadings]()

    def at(self, positions: dict[Discrete, Indices], run: slice) -> list[Loadings]:
        here = {factor: at[run] for factor, at in positions.items()}
        return [self._of(segment, here) for segment in self._basis.segments.values()]

    def _of(self, segment: Segment, positions: dict[Discrete, Indices]) -> Loadings:
        if len(segment.factors) != 1:
            return self._basis.loadings(segment, positions)
        (factor,) = segment.factors
        if factor not in self._by_position:
            every = np.arange(len(self._basis.codings[factor].places), dtype=np.int32)
            self._by_position[factor] = self._basis.loadings(segment, {factor: every})
        (places, columns, weights), at = self._by_position[factor], positions[factor]
        weights = weights if weights.shape[1] == 1 else weights.take(at, axis=1)
        return Loadings(places.take(at, axis=0), columns, weights)


class RowBasis:
    """Evaluates a basis on the blocks of one thread, about the centres and levels of some sums."""

    def __init__(self, basis: Basis, sums: Sums, reader: Reader) -> None:
        self._basis, self._sums, self._loadings = basis, sums, RowLoadings(basis)
        self._coders = {
            label: Coder(
                partial(sums.levels[label].encode, insert=False), untyped=reader.is_untyped(label)
            )
            for label in reader.labels
        }

    def codes(self, block: Block, label: int) -> Indices:
        """The level code of each row that counts; -1 for a level that the sums never saw."""
        return self._coders[label].codes(block.labels[label], block.rows)

    def positions(self, block: Block) -> dict[Discrete, Indices]:
        """Where each row that counts stands in each discrete factor; -1 at an unseen level."""
        positions: dict[Discrete, Indices] = {}
        for factor, coding in self._basis.codings.items():
            if isinstance(factor, Categorical) and coding.order is not None:
                seen = np.full(len(coding.places) + 1, -1, np.int32)
                seen[coding.order] = coding.order
                positions[factor] = seen.take(self.codes(block, factor.label))
            else:
                intervals = np.asarray(block.labels[factor.label])
                positions[factor] = intervals[block.rows] if len(block.rows) else intervals
        return positions

    def rows(
        self, block: Block, positions: dict[Discrete, Indices], extra: int = 0
    ) -> Iterator[Rows]:
        """The rows that count, a run at a time. Values at an unseen level mean nothing.

        `extra` is how many numbers the caller will make of each row, which shortens the runs.
        """
        basis, segments = self._basis, self._basis.segments.values()
        breadth = basis.layout.count + sum(basis.breadth(s) for s in segments if s.factors)
        step = max(1024, _CHUNK_CELLS // max(breadth, extra) // 512 * 512)
        sweeper, block = sweeper_for(basis.layout), recentred(block, basis.offsets, positions)
        for start in range(0, block.count, step):
            run = slice(start, min(start + step, block.count))
            z = sweeper.expand(block, self._sums.centres, run.start, run.stop)
            yield Rows(run, z, self._loadings.at(positions, run))
