"""A step of Newton's method within the sweep, which then reads each row once and stores nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit.base import buffers
from gramfit.passes.reading.block import Block
from gramfit.passes.rows import are_indicators, coded_labels, dense_loadings
from gramfit.passes.working import WorkingPlan, observed_slots
from gramfit.solve.sparse_vectors import families_of
from gramfit.solve.working import Observed
from gramfit_kernels import columns, likelihoods
from gramfit_kernels.arrays import Floats
from gramfit_kernels.sweep import Linearisation

_RUN_ROWS = 1 << 15  # Few enough to stay in cache.


class LinearPredictor(NamedTuple):
    """A linear predictor that is a combination of the slots, plus a constant by level."""

    model: int  # As in `likelihoods`.
    by_slot: Floats
    by_level: list[tuple[int, Floats]]  # Labels, and the constant at each of their codes.
    slots: tuple[int, int, int, int]  # As in `Linearisation`.
    response_statistic: Callable[[Observed], Floats] | None

    @staticmethod
    def of(plan: WorkingPlan) -> LinearPredictor | None:
        """None unless the rule and the solution are that simple, and float64 serves."""
        (solution, coef, is_exact), model = plan.own, plan.rule.plain_model
        if model is None or is_exact or solution.sums.offsets:
            return None
        basis, effects, coef = solution.basis, solution.effects, np.append(coef[0], 0.0)
        by_slot, dense = np.zeros(basis.layout.count), dense_loadings(basis)
        by_slot[dense.columns] = coef[dense.places[0]]
        by_level = []
        for family in families_of(basis)[1:] + (effects.families if effects else []):
            if len(key := tuple(family.labels)) > 1 or key[0] not in coded_labels(solution):
                return None
            every = np.arange(len(solution.sums.levels[key[0]]), dtype=np.int32)
            if not are_indicators(loadings := family.loadings(key, [every])):
                return None
            by_level.append((key[0], coef[loadings.places[:, 0]]))
        y, offset, prior = (-1 if slot is None else slot for slot in observed_slots(solution))
        response = solution.sums.design.responses[0] + 1
        slots = y, offset, prior, response
        return LinearPredictor(model, by_slot, by_level, slots, plan.rule.response_statistic)

    def linearised(self, block: Block, weight: int) -> tuple[Block, Floats]:
        """The block that a sweep sums with its working values, and the rule's statistic.

        The sweep fills in the first totals of that. `weight` is the slot of the working weights.
        """
        y, offset, prior, response = self.slots
        sampling, statistic = block.sampling_weights, np.zeros(likelihoods.TOTALS)
        if sampling is not None:
            sampling = sampling[block.positions()] * (1.0 if prior < 0 else _values(block, prior))
        if self.response_statistic:
            given = [None if slot < 0 else _values(block, slot) for slot in (offset, prior)]
            weights = given[1] if sampling is None else sampling
            rows = Observed(_values(block, y), given[0], weights, [])
            statistic = np.append(statistic, sum(map(self.response_statistic, _runs(rows))))
        if sampling is not None:
            block, prior = block.with_inputs({weight: (columns.WEIGHT, sampling)}), weight
        by_level = [(own.ctypes.data, block.codes[at].ctypes.data) for at, own in self.by_level]
        linearisation = Linearisation(
            self.model, y, offset, prior, response, self.by_slot,
            np.array(by_level, np.int64).reshape(-1, 2), np.empty((4, likelihoods.BLOCK)),
            statistic[: likelihoods.TOTALS],
        )  # fmt: skip
        return replace(block, linearisation=linearisation), statistic


def _values(block: Block, slot: int) -> Floats:
    """An input's values in the rows that count, with times in seconds."""
    (ticks,) = block.inputs[block.inputs[:, columns.SLOT] == slot, columns.TICKS]
    values = np.ascontiguousarray(buffers.converted(block.stored(slot), np.float64))
    return values if ticks == 1 else values / ticks if ticks > 0 else values * -ticks


def _runs(rows: Observed) -> Iterator[Observed]:
    for start in range(0, len(rows.y), _RUN_ROWS):
        run = slice(start, start + _RUN_ROWS)
        offset, weights = (None if each is None else each[run] for each in rows[1:3])
        yield Observed(rows.y[run], offset, weights, [])
