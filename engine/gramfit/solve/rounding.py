"""How much rounding each function of a basis carries, as the norm of its error over the rows."""

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramfit.design import polynomials
from gramfit.design.variables import Orthogonal, Wave
from gramfit.errors import DataError
from gramfit.formula import name_of
from gramfit.solve.basis import Basis
from gramfit.sums.sums import Sums
from gramfit_kernels import noise, record
from gramfit_kernels.arrays import Floats, Indices

EPSILON = 2.0**-53
_FLOAT32 = 2.0**-24  # A rank test at float16's own rounding would drop columns that vary by 1%.
_WAVE_ERROR = 8 * EPSILON
_PHASE_ERROR = 2.0**-103
_MOST_PHASE_NOISE = 2.0**-15  # Large times that are whole numbers were never rounded at all.
_AS_FLOAT64 = 2.0**44  # Products far below the exact kernel's scale still add up in float64.
_SMALLEST_SQUARES = 1e-280  # Below this, the low words of sums underflow.


class _Anatomy(NamedTuple):
    """For each function: its monomial's slot, the function with 1 in its place, and for each
    variable in it (padded with power 0) that slot, the power, and the function divided by it."""

    slots: Indices
    units: Indices
    variables: Indices
    powers: Floats
    divided: Indices
    floors: Floats  # By slot: the absolute error of evaluating a bounded basis.
    splines: Indices  # For each function, the slot of a spline's local variable, or 0.
    turns: list[tuple[int, int, float]]  # A wave's slot, a phase's, and its radians a unit.


_anatomies: weakref.WeakKeyDictionary[Basis, _Anatomy] = weakref.WeakKeyDictionary()


def anatomy(basis: Basis) -> _Anatomy:
    if known := _anatomies.get(basis):
        return known
    layout, size = basis.layout, basis.size
    most = max(
        len(monomial) for segment in basis.segments.values() for monomial in segment.monomials
    )
    slots, units, splines = np.zeros((3, size), np.int32)
    variables, divided = np.zeros((2, most, size), np.int32)
    powers, floors = np.zeros((most, size)), np.zeros(layout.slots)
    for segment in basis.segments.values():
        cells = np.arange(segment.cells)
        local = max((getattr(factor, "variable", -1) for factor in segment.factors), default=-1)
        for monomial, start in segment.monomials.items():
            at = slice(start, start + segment.cells)
            slots[at], units[at] = layout.slot[monomial], segment.monomials[()] + cells
            splines[at] = local + 1
            for n, (variable, power) in enumerate(monomial):
                variables[n, at], powers[n, at] = variable + 1, power
                divided[n, at] = segment.monomials[polynomials.lowered(monomial, variable)] + cells
    turns = []
    for slot, source in enumerate(layout.variables, 1):
        if isinstance(source, Wave):
            for phase, multiple in source.angle:
                rate = math.tau * abs(multiple) * float(phase.frequency)
                turns.append((slot, layout.inputs[phase], rate))
            floors[slot] = _WAVE_ERROR
        elif isinstance(source, Orthogonal):
            floors[slot] = (2 + 2 * source.degree) * EPSILON
    found = _Anatomy(slots, units, variables, powers, divided, floors, splines, turns)
    return _anatomies.setdefault(basis, found)


def of_values(
    basis: Basis, sums: Sums, norms: Floats, row: int, as_float64: Sequence[int] = ()
) -> Floats:
    """The error from the STORED or the COMPUTED rounding of the variables, for each of `norms`.

    The slots `as_float64` count as if they were stored so.
    """
    parts, error, stored = anatomy(basis), np.empty_like(norms), sums.record[record.STORED]
    if row == record.STORED:
        relative = np.minimum(stored, _FLOAT32)
        if as_float64:
            relative[as_float64] = EPSILON
    else:  # Only times have a rounding this fine, and it comes from turning ticks into seconds.
        relative = sums.record[row] + stored * (stored < EPSILON) / 16
    floors = parts.floors
    if parts.turns:
        floors = floors.copy()
        largest = np.abs(sums.record[[record.LOWEST, record.HIGHEST]]).max(axis=0)
        for slot, phase, rate in parts.turns:
            blur = rate * max(relative[phase], _PHASE_ERROR) * largest[phase]
            floors[slot] += min(blur, _MOST_PHASE_NOISE) if row == record.STORED else blur
    noise.of_values(
        norms, parts.variables, parts.powers, parts.divided, parts.splines, relative,
        sums.centres, floors, error,
    )  # fmt: skip
    return error


def narrow_slots(sums: Sums) -> list[int]:
    """The slots of columns that were stored as float32 or float16."""
    slots = sums.design.layout.centred
    return list(slots[sums.record[record.STORED, slots] >= _FLOAT32].tolist())


def of_narrow_values(basis: Basis, sums: Sums, gram: Floats, combinations: Floats) -> Floats:
    """The error in each of the combinations (count, size) from the narrow slots' rounding.

    A relative error in x moves f by that much of x·∂f/∂x, which the basis also spans. So the errors
    of x and x² cancel here as they do in the rows, where `of_values` takes them for independent.
    """
    parts, squares = anatomy(basis), np.zeros(len(combinations))
    for slot in narrow_slots(sums):
        n, functions = np.nonzero(parts.variables == slot)
        scaled = combinations[:, functions] * parts.powers[n, functions]
        moved = np.hstack([scaled, scaled * sums.centres[slot]])
        places = np.concatenate([functions, parts.divided[n, functions]])
        squares += np.abs((moved @ gram[np.ix_(places, places)] * moved).sum(axis=1))
    return np.array(_FLOAT32 * np.sqrt(squares))


def of_sums(basis: Basis, sums: Sums, norms: Floats) -> Floats:
    """d, such that double-double arithmetic leaves the sum of two functions within d[i]·d[j]."""
    parts, error = anatomy(basis), record.ROUNDING * norms
    if sums.record[record.DUST].any():
        error += dust_in(sums, parts.slots, norms[:, parts.units])
    return error


def of_shared_entries(basis: Basis, sums: Sums) -> Floats | float:
    """How many times `of_sums` each function's error may be, given that products share entries.

    x·x may have been summed as 1·x², whose error scales with the norms of those two.
    """
    layout = basis.layout
    if not len(layout.products):
        return 1.0
    entry, norms = layout.tables[()].entry, np.sqrt(sums.squares)
    own, worst = np.outer(norms, norms), np.zeros(entry.max() + 1)
    np.maximum.at(worst, entry, own)
    ratios = np.divide(worst[entry], own, out=np.ones_like(own), where=own > 0).max(axis=1)
    return np.array(np.sqrt(np.minimum(ratios, _AS_FLOAT64))[anatomy(basis).slots])


def dust_in(sums: Sums, slots: Indices | slice, roots: Floats) -> Floats:
    """The most of the slots' dust that some of the rows can hold, given the root of their weight.

    A subtraction's dust may all lie in one cell. An early move of the centre leaves its dust on the
    rows summed by then, which so have more than their share; but no move was much longer than the
    range of the data.
    """
    layout, extents = sums.design.layout, sums.record
    whole = extents[record.DUST, : layout.count][slots]
    if sums.subtracted or not sums.levels:
        return np.array(whole * np.ones_like(roots))
    ranges = np.ones(layout.slots)
    ranges[layout.centred] = (extents[record.HIGHEST] - extents[record.LOWEST])[layout.centred]
    spans = np.array([math.prod(ranges[v + 1] ** p for v, p in m) for m in layout.monomials])
    by_row = np.maximum(whole / math.sqrt(sums.dense[0]), record.ROUNDING * spans[slots])
    return np.array(np.minimum(whole, roots * by_row))


def check_range(sums: Sums) -> None:
    """Refuse a column that varies, but so little that its squares have lost digits to underflow."""
    layout, squares = sums.design.layout, sums.squares
    if min(squares.tolist()) >= _SMALLEST_SQUARES:
        return
    lowest, highest = sums.record[[record.LOWEST, record.HIGHEST]]
    sources = {slot: source for source, slot in layout.inputs.items()}
    for slot in np.flatnonzero(squares < _SMALLEST_SQUARES).tolist():
        factors = [(v + 1, 2 * power) for v, power in layout.monomials[slot] if v + 1 in sources]
        if not all(highest[at] > lowest[at] for at, _ in factors):
            continue  # A constant is truly zero about its centre.
        orders = {at: power * math.log10(highest[at] - lowest[at]) for at, power in factors}
        if layout.weight >= 0:
            orders[layout.weight] = math.log10(highest[layout.weight])
        if sum(orders.values()) < math.log10(_SMALLEST_SQUARES) + 20:
            name = name_of(sources[min(orders, key=orders.__getitem__)].expression)
            raise DataError(
                f"The values of {name} are so small that their products underflow. Rescale it."
            )
