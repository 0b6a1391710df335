"""A step of Newton's method within the sweep, which then reads each row once and stores nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit.passes.reading.block import Block
from gramfit.passes.rows import are_indicators, coded_labels, dense_loadings
from gramfit.passes.working import WorkingPlan, observed_slots
from gramfit.solve.sparse_vectors import families_of
from gramfit_kernels import columns, likelihoods
from gramfit_kernels.arrays import Floats
from gramfit_kernels.sweep import Linearisation


class LinearPredictor(NamedTuple):
    """A linear predictor that is a combination of the slots, plus a constant by level."""

    model: int  # As in `likelihoods`.
    by_slot: Floats
    by_level: list[tuple[int, Floats]]  # Labels, and the constant at each of their codes.
    slots: tuple[int, int, int, int]  # As in `Linearisation`.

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
        return LinearPredictor(model, by_slot, by_level, (y, offset, prior, response))

    def linearised(self, block: Block, weight: int) -> tuple[Block, Floats]:
        """The block that a sweep sums with its working values, and the totals that it will fill.

        `weight` is the slot of the working weights.
        """
        y, offset, prior, response = self.slots
        if block.sampling_weights is not None:
            sampling = block.sampling_weights[block.positions()]
            sampling = sampling if prior < 0 else sampling * block.stored(prior)
            block, prior = block.with_inputs({weight: (columns.WEIGHT, sampling)}), weight
        by_level = [(own.ctypes.data, block.codes[at].ctypes.data) for at, own in self.by_level]
        linearisation = Linearisation(
            self.model, y, offset, prior, response, self.by_slot,
            np.array(by_level, np.int64).reshape(-1, 2), np.empty((4, likelihoods.BLOCK)),
            np.zeros(likelihoods.TOTALS),
        )  # fmt: skip
        return replace(block, linearisation=linearisation), linearisation.totals
