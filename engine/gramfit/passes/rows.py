"""The row evaluator: a basis and a combination of it, for predictions, residuals and weights."""

from __future__ import annotations

import functools
import threading
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gramfit.base import buffers
from gramfit.design import Design
from gramfit.design.factors import Categorical, Discrete
from gramfit.design.layout import Input, Layout
from gramfit.design.variables import Wave
from gramfit.passes.origin import Origin, coder_of
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.passes.sweeper import packing_of
from gramfit.solve.basis import Basis
from gramfit.solve.centred_functions import Loadings
from gramfit.solve.coding import UNIT_WEIGHTS
from gramfit.solve.double_double import diagonal, high
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes, Vectors
from gramfit.sums.column_stats import ColumnStats
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Indices, aligned_zeros
from gramfit_kernels.combination import combine
from gramfit_kernels.linear_maps import add_combination
from gramfit_kernels.packing import STRIDE
from gramfit_kernels.sparse_rows import evaluate, scale_columns

_RUN_CELLS = 1 << 17  # Small enough to stay in cache.
_LONG_RUN = 1 << 15  # Enough rows that Python's share of the time is small.
MOST_CANCELLATION = 256.0  # Of the terms' sizes over their total's, for sums in float64.
_EMPTY = np.empty(0)


class Rows(NamedTuple):
    """A run of the rows that count: the packed columns, and each segment's functions of them."""

    run: slice
    z: Floats  # (2, slots, rows), of which only the slots that were wanted are filled.
    loadings: list[Loadings]

    def combine(self, combination: Floats) -> Floats:
        """(2, rows): the value of a double-double combination (2, functions) of the basis."""
        values = np.zeros((2, self.z.shape[2]))
        for loadings in self.loadings:
            add_combination(self.z, *loadings, combination, values)
        return values

    def combinations(self, several: Floats) -> Floats:
        """(combinations, rows): the value of each, rounded only at the end."""
        values = np.empty((len(several), self.z.shape[2]))
        for out, combination in zip(values, several, strict=True):
            out[:] = high(self.combine(combination))
        return values

    def dense(self, scales: Floats, width: int) -> Floats:
        """(rows, 2, width): each row's first functions, which are dense, times its scale."""
        vectors = buffers.empty(len(scales) * 2 * width).reshape(-1, 2, width)
        scale_columns(self.z, self.loadings[0].columns[:width], scales, vectors)
        return vectors

    def vectors(self, scales: Floats) -> Vectors:
        """Each row's functions that are not zero, times its scale."""
        vectors = Vectors.empty(len(scales), sum(len(each.columns) for each in self.loadings))
        start = 0
        for loadings in self.loadings:
            evaluate(self.z, *loadings, scales, start, *vectors)
            start += len(loadings.columns)
        return vectors


def dense_loadings(basis: Basis) -> Loadings:
    """The loadings of the functions that depend on no label."""
    return basis.loadings(basis.segments[()], {})


def may_round(solution: Solution, response: int, squares: float) -> bool:
    """Whether float64 leaves fitted values wrong by under 1e-13 of the root of these squares."""
    sizes = np.abs(solution.solved.augmented_coef[0, response, 0]) @ solution.system.norms[0]
    return bool(sizes <= MOST_CANCELLATION * np.sqrt(squares))


def greatest_inflation(solution: Solution) -> float:
    """The largest variance inflation factor, about the centres and with any fixed effects."""
    gram = solution.effects.gram if solution.effects else solution.system.gram
    scaled = high(solution.whitened_regressors[0]) ** 2 * np.abs(diagonal(gram[0]))
    return float(scaled.sum(axis=0).max())


def are_indicators(loadings: Loadings) -> bool:
    return loadings.columns.tolist() == [0] and np.array_equal(loadings.weights, UNIT_WEIGHTS)


def coded_labels(solution: Solution) -> set[int]:
    """Those of the categories, the fixed effects and the clusters."""
    labels = {factor.label for factor in solution.basis.codings if isinstance(factor, Categorical)}
    return labels.union(*solution.sums.design.clusters, *(t.key for t in solution.fixed_effects))


def predictor_variables(model: Design) -> set[int]:
    """The variables that the model's columns and absorbed slopes depend on."""
    numbers = set[int]()
    for subterm in model.subterms:
        for factor in subterm.factors:
            parts = getattr(factor, "columns", ())
            numbers.update(v for part in parts for monomial, _ in part for v, _ in monomial)
            numbers.update([factor.variable] if hasattr(factor, "variable") else [])
    return numbers.union(*(term.slopes for term in model.absorbed))


def predictor_inputs(basis: Basis) -> tuple[set[Input], list[int]]:
    """The inputs and the labels that the model's columns depend on."""
    variables, numbers = basis.layout.variables, predictor_variables(basis.model)
    inputs: set[Input] = {basis.model.offset} if basis.model.offset else set()
    for variable in (variables[number] for number in numbers):
        inputs.update((p for p, _ in variable.angle) if isinstance(variable, Wave) else [variable])
    return inputs, sorted({f.label for f in basis.codings.keys() - basis.only_in_instruments})


class _Scratch(threading.local):
    def __init__(self, layout: Layout) -> None:
        self.z = aligned_zeros(4 * layout.slots, STRIDE)
        self.tail_of = np.zeros(4 * layout.slots, np.int64)
        self.stats = ColumnStats.of_no_rows(layout.slots)


# Apart from the sweeper's, which may hold NaNs: a slot that is never read must stay finite.
_scratch_for = functools.lru_cache(maxsize=8)(_Scratch)


class RowEvaluator:
    """Evaluates a linear combination of a basis, in double-double, on one thread's blocks.

    The dense functions are combined as they are packed, and written out only if they are wanted.
    """

    def __init__(
        self,
        basis: Basis,
        sums: Sums,
        reader: Reader,
        coefficients: Floats,
        wanted: Collection[int] = (),
        run_rows: int | None = None,
        groups: int = 1,
        *,
        exact: bool = True,
    ) -> None:
        """`coefficients` are (2, functions), about the centres and by the levels of `sums`.

        With several `groups`, each one's coefficients follow those of the one before.

        `wanted` are the slots that the caller will read from `Rows.z`, and `run_rows` is the
        length of a run, which by default suits the cache. Unless `exact`, the functions and
        their combination may be in float64, and harmonics come from the angle-addition formulas.
        """
        self._basis, self._sums = basis, sums
        self._coefficients, self._wanted = coefficients, set(wanted)
        self._reader, self._coders = reader, dict[int, Coder]()
        self._recentre = Origin.of(sums).recentring(reader) if basis.offsets else None
        self._output = _EMPTY  # Reused, so that it stays in cache.
        self._exact = exact
        self._rounded = _EMPTY if exact else np.append(coefficients[0], 0.0)  # Place -1 is none.
        dense = dense_loadings(basis)
        self._by_slot = np.zeros((2, basis.layout.count))
        self._by_group: Indices | None = None  # The places of each group's dense functions.
        if groups > 1:
            self._by_group = dense.places + basis.size * np.arange(groups, dtype=np.int32)[:, None]
            self._wanted.update(dense.columns.tolist())
        else:
            self._by_slot[:, dense.columns] = coefficients[:, dense.places[0]]
        breadth = len(self._wanted) + sum(
            basis.breadth(s) for s in basis.segments.values() if s.factors
        )
        rows = _RUN_CELLS // (breadth + 2)
        rows = rows if exact else max(rows, min(6 * rows, _LONG_RUN))  # It has no low words.
        self._step = run_rows or max(1024, rows // 512 * 512)

    def codes(self, block: Block, label: int) -> Indices:
        """The level code of each row that counts; -1 for a level that the sums never saw."""
        if label in block.codes:
            return block.codes[label]
        if label not in self._coders:
            self._coders[label] = coder_of(self._sums.levels[label], self._reader, label)
        return self._coders[label].codes(block.labels[label], block.rows)

    def positions(self, block: Block, unread: Collection[Discrete] = ()) -> dict[Discrete, Indices]:
        """Where each row that counts stands in each discrete factor; -1 at an unseen level.

        The `unread` factors must have no part in the combination.
        """
        positions: dict[Discrete, Indices] = {}
        for factor, coding in self._basis.codings.items():
            if factor in unread:
                positions[factor] = np.zeros(block.count, np.int32)
            elif isinstance(factor, Categorical) and coding.order is not None:
                positions[factor] = self.codes(block, factor.label)
                if len(coding.order) < len(coding.places):  # Some levels have no rows.
                    seen = np.full(len(coding.places) + 1, -1, np.int32)
                    seen[coding.order] = coding.order
                    positions[factor] = seen.take(positions[factor])
            else:
                intervals = np.asarray(block.labels[factor.label])
                positions[factor] = intervals[block.rows] if len(block.rows) else intervals
        return positions

    def runs(
        self,
        block: Block,
        positions: dict[Discrete, Indices],
        column_sums: Floats = _EMPTY,
        groups: Indices | None = None,
        effects: tuple[Effects | None, Codes] = (None, {}),
    ) -> Iterator[tuple[Rows, Floats]]:
        """The rows that count, a run at a time, and the combination's values (2, rows) on them.

        Both last only until the next run, and mean nothing at an unseen level. `column_sums` gains
        each column's weighted sum. `groups` has each row's, if there are several. `effects` are
        any whose functions follow the basis in the combination, and the rows' codes in them.
        """
        layout, segments = self._basis.layout, self._basis.segments.values()
        scratch, packing = _scratch_for(layout), packing_of(layout)
        block = self._recentre(block) if self._recentre else block
        for start in range(0, block.count, self._step):
            run = slice(start, min(start + self._step, block.count))
            here = {factor: at[run] for factor, at in positions.items()}
            loadings = [self._basis.loadings(segment, here) for segment in segments]
            copied = self._wanted.union(*(each.columns.tolist() for each in loadings[1:]))
            count, slots = run.stop - start, max(copied, default=-1) + 1
            values, z = self._outputs(slots, count)
            combine(
                block.inputs, block.size, block.rows, start, self._sums.centres, packing, scratch.z,
                scratch.tail_of, scratch.stats.values, self._exact, self._by_slot,
                np.fromiter(copied, np.int32), values, z, column_sums,
            )  # fmt: skip
            keyed_from = 1
            if self._by_group is not None and groups is not None:
                dense = loadings[0]._replace(places=self._by_group.take(groups[run], axis=0))
                loadings = [dense, *(self._in_groups(each, groups[run]) for each in loadings[1:])]
                keyed_from = 0
            if effects[0]:
                loadings += effects[0].loadings({at: each[run] for at, each in effects[1].items()})
            for keyed in loadings[keyed_from:]:
                if self._exact or not are_indicators(keyed):
                    add_combination(z, *keyed, self._coefficients, values)
                else:
                    values[0] += self._rounded.take(keyed.places[:, 0])
            yield Rows(run, z, loadings), values

    def _outputs(self, slots: int, count: int) -> tuple[Floats, Floats]:
        """Room for the values and the columns."""
        size = 2 * (1 + slots) * count
        if len(self._output) < size:
            self._output = buffers.empty(size)
        values, z = self._output[: 2 * count], self._output[2 * count : size]
        return values.reshape(2, count), z.reshape(2, slots, count)

    def _in_groups(self, loadings: Loadings, groups: Indices) -> Loadings:
        places = loadings.places + self._basis.size * groups[:, None]
        return loadings._replace(places=np.where(loadings.places < 0, -1, places))
