"""Making harmonics from one another, and the sums of their products without forming them."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gramfit.design.layout import Layout
from gramfit.design.variables import Phase, Wave
from gramfit_kernels import waves
from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.linear_maps import apply_sparse

_MOST_ROUNDINGS = 12  # A wave that would inherit more is evaluated afresh.
_FEWEST_WAVES = 8

Angle = tuple[int, ...]
"""A multiple of each of the layout's phases."""


def _angles(layout: Layout) -> tuple[list[int], dict[Angle, int]]:
    """The phases' slots, and the slot of each wave's cosine."""
    phases = [source for source in layout.inputs if isinstance(source, Phase)]
    slots = {
        tuple(sum(m for p, m in wave.angle if p == phase) for phase in phases): slot
        for slot, wave in enumerate(layout.variables, 1)
        if isinstance(wave, Wave) and not wave.sine
    }
    return [layout.inputs[phase] for phase in phases], slots


def wave_program(layout: Layout) -> Integers:
    """The steps for `gramfit_kernels.waves.fill_waves`."""
    phases, _ = _angles(layout)
    steps: list[list[int]] = []
    made: dict[Angle, tuple[int, int]] = {}  # Its slot, and the roundings that it carries.
    fresh: list[Angle] = []
    for slot, wave in enumerate(layout.variables, 1):
        if not isinstance(wave, Wave) or wave.sine:
            continue
        terms = [(layout.inputs[phase], multiple) for phase, multiple in wave.angle]
        angle = tuple(sum(m for p, m in terms if p == phase) for phase in phases)
        parts = (tuple(m // 2 for m in angle), *fresh[:4], *fresh[-16:])
        splits = [
            (made[a][1] + made[b][1] + 1, made[a][0], made[b][0])
            for a in parts
            if a in made and (b := tuple(m - n for m, n in zip(angle, a, strict=True))) in made
        ]
        roundings, first, second = min(splits, default=(_MOST_ROUNDINGS + 1, -1, -1))
        if roundings > _MOST_ROUNDINGS:
            roundings, first, second = 1, -1, -1
            fresh.append(angle)
        made[angle] = slot, roundings
        steps.append([slot, first, second, *itertools.chain(*terms)])
    width = max(map(len, steps), default=waves.TERMS)
    return np.array([step + [0] * (width - len(step)) for step in steps], np.int64).reshape(
        -1, width
    )


class Identities(NamedTuple):
    """Entries of the dense table that are each a combination of four others."""

    targets: Indices
    starts: Indices
    sources: Indices
    weights: Floats

    def fill(self, gram: Floats) -> None:
        derived = np.empty((1, 2, len(self.targets)))
        apply_sparse(self.starts, self.sources, self.weights, gram, derived)
        gram[0][:, self.targets] = derived[0]


def identities(layout: Layout) -> Identities | None:
    """The products of the waves of the largest Fourier series, if it is large enough to matter.

    A product of waves a and b is a combination of the waves a + b and a − b. Each of those is a
    corner of the box of multiples plus a wave in it, so only corners need multiplying out.
    """
    box, order = _largest_box(layout)
    if len(box) < _FEWEST_WAVES or len(layout.products):
        return None
    angles, slots = np.array(list(box)), np.array(list(box.values()))
    dimensions, entry = angles.shape[1], layout.tables[()].entry
    # Over the whole box: the slot of each angle's cosine, and the sign of its sine.
    slot, sign = (np.zeros((2 * order + 1,) * dimensions, np.int64) for _ in range(2))
    for side in (1, -1):
        slot[tuple(side * angles.T + order)], sign[tuple(side * angles.T + order)] = slots, side

    def wave_sums(angle: Integers) -> tuple[Integers, Floats]:
        """(2, n, 2) entries and weights, whose products add up to Σ cos, then Σ sin, of each."""
        corner = np.where(angle < 0, -order, order)
        corner[(np.abs(angle) <= order).all(axis=1)] = 0
        (c, s), (t, u) = (
            (slot[at], sign[at])
            for at in ((*(corner.T + order),), (*((angle - corner).T + order),))
        )
        c_sine, t_sine = c + (s != 0), t + (u != 0)
        sources = [[entry[c, t], entry[c_sine, t_sine]], [entry[c_sine, t], entry[c, t_sine]]]
        weights = [[np.ones(len(c)), -s * u], [s, u]]
        return np.transpose(sources, (0, 2, 1)), np.transpose(weights, (0, 2, 1)) / 2

    plain = np.flatnonzero((np.abs(angles) != order).any(axis=1))
    a, b = (plain[side] for side in np.tril_indices(len(plain)))
    (minus, minus_weights), (plus, plus_weights) = (
        wave_sums(angles[a] + s * angles[b]) for s in (-1, 1)
    )
    targets, sources, weights = [], [], []
    # cos·cos, sin·sin, sin·cos, cos·sin: which sums they take, and the signs for a − b and a + b.
    for a_sine, b_sine, of_minus, of_plus in (
        (0, 0, 1, 1),
        (1, 1, 1, -1),
        (1, 0, 1, 1),
        (0, 1, -1, 1),
    ):
        part = a_sine ^ b_sine
        targets.append(entry[slots[a] + a_sine, slots[b] + b_sine])
        sources.append(np.hstack([minus[part], plus[part]]))
        weights.append(np.hstack([of_minus * minus_weights[part], of_plus * plus_weights[part]]))
    flat = np.ravel(weights)
    return Identities(
        np.ravel(targets).astype(np.int32),
        np.arange(0, len(flat) + 1, 4, dtype=np.int32),
        np.ravel(sources).astype(np.int32),
        np.stack([flat, np.zeros(len(flat))]),
    )


def _largest_box(layout: Layout) -> tuple[dict[Angle, int], int]:
    """The waves of the largest full series, by their multiples of its phases, and its order."""
    phases, slots = _angles(layout)
    families: dict[tuple[int, ...], list[Angle]] = defaultdict(list)
    for angle in slots:
        families[tuple(axis for axis in range(len(phases)) if angle[axis])].append(angle)
    best: tuple[dict[Angle, int], int] = ({}, 0)
    for axes, members in families.items():
        order = max(abs(multiple) for angle in members for multiple in angle)
        box = {
            tuple(angle[axis] for axis in axes): slots[angle]
            for family, inside in families.items()
            if set(family) <= set(axes)
            for angle in inside
            if max(map(abs, angle)) <= order
        }
        halves = all(angle > (0,) * len(axes) for angle in box)
        if halves and 2 * len(box) + 1 == (2 * order + 1) ** len(axes) and len(box) > len(best[0]):
            best = box, order
    return best
