"""How much rounding each function of a basis carries, as the norm of its error over the rows."""

import math
import weakref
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
_WAVE_ERROR = 8 * EPSILON
_PHASE_ERROR = 2.0**-103
_MOST_PHASE_NOISE = 2.0**-15  # Large times that are whole numbers were never rounded at all.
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


def of_values(basis: Basis, sums: Sums, norms: Floats, row: int) -> Floats:
    """The error from the STORED or the COMPUTED rounding of the variables, for each of `norms`."""
    parts, relative, error = anatomy(basis), sums.record[row], np.empty_like(norms)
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


def of_sums(basis: Basis, sums: Sums, norms: Floats) -> Floats:
    """d, such that double-double arithmetic leaves the sum of two functions within d[i]·d[j]."""
    parts, error = anatomy(basis), np.empty_like(norms)
    # A move's dust is spread evenly over the rows, but a subtraction's may all lie in one cell.
    whole = 0.0 if sums.subtracted else math.sqrt(sums.dense[0])
    noise.of_sums(norms, parts.slots, parts.units, sums.record[record.DUST], whole, error)
    return error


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
