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
from gramfit_kernels import record
from gramfit_kernels.arrays import Floats, Indices

EPSILON = 2.0**-53
_WAVE_ERROR = 8 * EPSILON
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


_anatomies: weakref.WeakKeyDictionary[Basis, _Anatomy] = weakref.WeakKeyDictionary()


def anatomy(basis: Basis) -> _Anatomy:
    if basis in _anatomies:
        return _anatomies[basis]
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
    for slot, source in enumerate(layout.variables, 1):
        if isinstance(source, Wave):
            floors[slot] = _WAVE_ERROR
        elif isinstance(source, Orthogonal):
            floors[slot] = (2 + 2 * source.degree) * EPSILON
    found = _Anatomy(slots, units, variables, powers, divided, floors, splines)
    return _anatomies.setdefault(basis, found)


def of_values(basis: Basis, sums: Sums, norms: Floats, row: int) -> Floats:
    """The error from the STORED or the COMPUTED rounding of the variables, for each of `norms`."""
    parts, layout, relative = anatomy(basis), basis.layout, sums.record[row]
    absolute = relative * np.abs(sums.centres) + parts.floors
    if layout.frequencies.any():
        largest = np.abs(sums.record[[record.LOWEST, record.HIGHEST]]).max(axis=0)
        for slot, wave in enumerate(layout.variables, 1):
            for phase, multiple in wave.angle if isinstance(wave, Wave) else ():
                at = layout.inputs[phase]
                turns = relative[at] * largest[at] * layout.frequencies[at, 0]
                absolute[slot] += math.tau * abs(multiple) * turns
    own = (parts.powers * relative[parts.variables]).sum(axis=0) + 2 * relative[parts.splines]
    lower = (parts.powers * absolute[parts.variables] * norms[:, parts.divided]).sum(axis=1)
    error: Floats = own * norms + lower
    return error


def of_sums(basis: Basis, sums: Sums, norms: Floats) -> Floats:
    """d, such that double-double arithmetic leaves the sum of two functions within d[i]·d[j]."""
    parts = anatomy(basis)
    dust = sums.record[record.DUST][parts.slots]
    # A move's dust is spread evenly over the rows, but a subtraction's may all lie in one cell.
    share = 1.0 if sums.subtracted else norms[:, parts.units] / math.sqrt(sums.dense[0])
    error: Floats = record.ROUNDING * norms + dust * share
    return error


def check_range(sums: Sums) -> None:
    """Refuse a column that varies, but so little that its squares have lost digits to underflow."""
    layout, squares = sums.design.layout, sums.squares
    if squares.min() >= _SMALLEST_SQUARES:
        return
    varies = sums.record[record.HIGHEST] > sums.record[record.LOWEST]
    spans = np.where(varies, sums.record[record.HIGHEST] - sums.record[record.LOWEST], 1.0)
    sources = {slot: source for source, slot in layout.inputs.items()}
    for slot in np.flatnonzero(squares < _SMALLEST_SQUARES).tolist():
        factors = [(v + 1, 2 * power) for v, power in layout.monomials[slot]]
        factors += [(layout.weight, 1)] * (layout.weight >= 0)
        sizes = {
            at: p
            * math.log10(sums.record[record.HIGHEST, at] if at == layout.weight else spans[at])
            for at, p in factors
        }
        if sum(sizes.values()) < math.log10(_SMALLEST_SQUARES) + 20 and all(
            varies[v + 1] for v, _ in layout.monomials[slot]
        ):
            source = sources[min(sizes, key=lambda at: sizes[at])]
            raise DataError(
                f"The values of {name_of(source.expression)} are so small that their products "
                "underflow. Rescale the column."
            )
