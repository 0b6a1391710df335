"""Harmonics by the angle-addition formulas, and their Gram matrix by the product-to-sum ones."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfit.design.layout import Layout
from gramfit.design.variables import Phase, Wave
from gramfit_kernels import waves
from gramfit_kernels.arrays import DDArray, DDVector, Flags, Floats, Indices, Integers
from gramfit_kernels.linear_maps import UNPACKED, apply_sparse

_MOST_ROUNDINGS = 24  # A wave that would inherit more is evaluated afresh.
_FEWEST_WAVES = 5

Angle = tuple[int, ...]
"""A multiple of each of the layout's phases."""


def _cosines(layout: Layout) -> Iterator[tuple[int, Angle, list[tuple[int, int]]]]:
    """Each wave's slot, its angle, and that as pairs (a phase's slot, its multiple)."""
    phases = [slot for source, slot in layout.inputs.items() if isinstance(source, Phase)]
    for slot, wave in enumerate(layout.variables, 1):
        if isinstance(wave, Wave) and not wave.sine:
            terms = [(layout.inputs[phase], multiple) for phase, multiple in wave.angle]
            yield slot, tuple(sum(m for p, m in terms if p == phase) for phase in phases), terms


def phases_by_column(layout: Layout) -> Flags:
    """(count, slots): whether each summed column depends on the phase in each slot."""
    depends = np.zeros((layout.count, layout.slots), np.bool_)
    for slot, _, terms in _cosines(layout):
        depends[slot : slot + 2, [phase for phase, _ in terms]] = True
    for slot, first, second in layout.products:
        depends[slot] = depends[first] | depends[second]
    return depends


def wave_program(layout: Layout) -> Integers:
    """The steps for `gramfit_kernels.waves.fill_waves`."""
    steps: list[list[int]] = []
    made: dict[Angle, tuple[int, int]] = {}  # Its slot, and the roundings that it carries.
    fresh: list[Angle] = []
    for slot, angle, terms in _cosines(layout):
        parts = (*fresh[:4], *fresh[-16:], tuple(m // 2 for m in angle))
        splits = [
            (made[a][1] + made[b][1] + 1, made[a][0], made[b][0])
            for a in parts
            if a in made and (b := tuple(m - n for m, n in zip(angle, a, strict=True))) in made
        ]
        # Of equals, the first wave times the latest, since those are still in cache.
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
    weights: DDArray

    def fill(self, gram: DDVector) -> None:
        derived = np.empty((1, 2, len(self.targets)))
        apply_sparse(self.starts, self.sources, self.weights, gram, UNPACKED, derived)
        gram[0, 0, self.targets], gram[0, 1, self.targets] = derived[0]


def identities(layout: Layout) -> Identities | None:
    """The products of the waves of the largest Fourier series, if it is large enough to matter.

    A product of waves a and b is a combination of the waves a + b and a − b. Each of those is a
    corner of the box of multiples plus a wave in it, so only corners need multiplying out.
    """
    box = _largest_box(layout)
    if box is None or len(layout.products):
        return None
    entry = layout.tables[()].entry
    inner = [angle for angle in box.slots if set(map(abs, angle)) != {box.order}]
    angles = np.array([(0,) * len(inner[0]), *inner])  # The constant is the cosine of 0.
    slots = np.array([0, *(box.slots[angle] for angle in inner)])
    a, b = (side[1:] for side in np.tril_indices(len(angles)))
    minus, plus = (box.wave_sums(angles[a] + sign * angles[b], entry) for sign in (-1, 1))
    targets, sources, weights = [], [], []
    for (a_sine, b_sine), signs in _PRODUCTS.items():
        part, exists = a_sine ^ b_sine, b >= b_sine
        targets.append(entry[slots[a] + a_sine, slots[b] + b_sine][exists])
        sources.append(np.hstack([minus[0][part], plus[0][part]])[exists])
        weights.append(np.hstack([signs[0] * minus[1][part], signs[1] * plus[1][part]])[exists])
    halves = np.vstack(weights).ravel() / 2
    return Identities(
        np.hstack(targets),
        np.arange(0, len(halves) + 1, 4, dtype=np.int32),
        np.vstack(sources).ravel(),
        np.stack([halves, np.zeros(len(halves))]),
    )


# By whether a and b are sines: the signs of the waves a − b and a + b in twice their product.
_PRODUCTS = {(0, 0): (1, 1), (1, 1): (1, -1), (1, 0): (1, 1), (0, 1): (-1, 1)}


class _Box(NamedTuple):
    """Every wave with multiples up to an order, but for opposites, and the slot of its cosine."""

    slots: dict[Angle, int]
    order: int

    def wave_sums(self, angles: Integers, entry: Indices) -> tuple[Indices, Floats]:
        """(2, angles, 2) entries and weights, whose products add up to Σ cos, then Σ sin."""
        corners = np.where(angles < 0, -self.order, self.order)
        (c, c_sign), (r, r_sign) = self._find(corners), self._find(angles - corners)
        c_sine, r_sine = c + 1, r + (r_sign != 0)
        sources = [[entry[c, r], entry[c_sine, r_sine]], [entry[c_sine, r], entry[c, r_sine]]]
        weights = [[np.ones(len(c)), -c_sign * r_sign], [c_sign, r_sign]]
        return np.transpose(sources, (0, 2, 1)), np.transpose(weights, (0, 2, 1))

    def _find(self, angles: Integers) -> Integers:
        """The slot of each angle's cosine, and the sign of its sine."""
        own = np.array(list(self.slots)).T
        found = np.zeros((2, *[2 * self.order + 1] * len(own)), np.int64)
        for sign in (1, -1):
            found[0, *(sign * own)], found[1, *(sign * own)] = list(self.slots.values()), sign
        return found[:, *angles.T]


def _largest_box(layout: Layout) -> _Box | None:
    slots = {angle: slot for slot, angle, _ in _cosines(layout)}
    boxes = []
    for axes in {tuple(axis for axis, m in enumerate(angle) if m) for angle in slots}:
        inside = {
            tuple(angle[axis] for axis in axes): slot
            for angle, slot in slots.items()
            if not any(m for axis, m in enumerate(angle) if axis not in axes)
        }
        order = max(abs(multiple) for angle in inside for multiple in angle)
        mirrored = {*inside, *(tuple(-m for m in angle) for angle in inside)}
        if _FEWEST_WAVES * 2 <= len(mirrored) == (2 * order + 1) ** len(axes) - 1:
            boxes.append(_Box(inside, order))
    return max(boxes, key=lambda box: (len(box.slots), max(box.slots.values())), default=None)
