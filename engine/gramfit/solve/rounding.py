"""Bounds on the rounding error of each function of a basis, as a 2-norm over the rows."""

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramfit.design import polynomials
from gramfit.design.variables import Local, Orthogonal, Wave
from gramfit.errors import DataError
from gramfit.formula import Column, name_of
from gramfit.solve.basis import Basis, BasisKey
from gramfit.solve.double_double import high, widened
from gramfit.solve.sparse import Sparse
from gramfit.sums.level_centres import Offsets
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats, noise
from gramfit_kernels.arrays import DDMatrix, Flags, Floats, Indices

EPSILON = 2.0**-53
# The rank test's margin suits float64, whose last digits cost little. For float32, a margin of 4
# covers a sum of hundreds of columns. Float16's own rounding would drop columns that vary by 1%.
_FLOAT32 = 2.0**-24 * 4 / cholesky.MARGIN
_WAVE_ERROR = 8 * EPSILON
_PHASE_ERROR = 2.0**-103
_MOST_PHASE_NOISE = 2.0**-15  # Large times that are whole numbers were never rounded at all.
_SMALL_ERROR = 16 * EPSILON  # Of a variable's spread: too small to be worth a second rank test.
_AS_FLOAT64 = 2.0**44  # Products far below the exact kernel's scale still add up in float64.
SMALLEST_SQUARES = 1e-280  # Below this, the low words of sums underflow.


class _Structure(NamedTuple):
    """How each function of a basis is made of variables."""

    slots: Indices  # (functions,): the slot of its monomial.
    units: Indices  # (functions,): the function that has 1 in place of that monomial.
    variables: Indices  # (factors, functions): the slot of each variable in the monomial.
    powers: Floats  # (factors, functions): that variable's power; 0 for padding.
    divided: Indices  # (factors, functions): the function divided by that variable.
    evaluation: Floats  # By slot: the absolute error of evaluating a bounded basis.
    splines: Indices  # For each function, the slot of a spline's local variable, or 0.
    rates: list[tuple[int, int, float]]  # A wave's slot, a phase's, and the angular frequency.
    computed: Flags  # By slot: whether it is computed, as against stored.


_structures: weakref.WeakKeyDictionary[BasisKey, _Structure] = weakref.WeakKeyDictionary()


def structure(basis: Basis) -> _Structure:
    if known := _structures.get(basis.key):
        return known
    layout, size = basis.layout, basis.size
    most = max(
        len(monomial) for segment in basis.segments.values() for monomial in segment.monomials
    )
    slots, units, splines = np.zeros((3, size), np.int32)
    variables, divided = np.zeros((2, most, size), np.int32)
    powers, evaluation = np.zeros((most, size)), np.zeros(layout.slots)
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
    rates = []
    for slot, source in enumerate(layout.variables, 1):
        if isinstance(source, Wave):
            for phase, multiple in source.angle:
                rate = math.tau * abs(multiple) * float(phase.frequency)
                rates.append((slot, layout.inputs[phase], rate))
            evaluation[slot] = _WAVE_ERROR
        elif isinstance(source, Orthogonal):
            evaluation[slot] = (2 + 2 * source.degree) * EPSILON
    computed = np.zeros(layout.slots, np.bool_)
    for each, slot in layout.inputs.items():
        computed[slot] = isinstance(each, Local) or not isinstance(each.expression, Column)
    found = _Structure(
        slots, units, variables, powers, divided, evaluation, splines, rates, computed
    )
    return _structures.setdefault(basis.key, found)


def _variable_errors(parts: _Structure, sums: Sums, row: int) -> tuple[Floats, Floats]:
    """By slot, `relative` and `absolute` such that a value is within relative·|value| + absolute.

    The STORED errors are for the rank test, and the COMPUTED ones for the count of digits.
    """
    if row == column_stats.COMPUTED:
        stored, absolute = sums.stats.stored_error, sums.stats.computed_error.copy()
        # Only times have a rounding this fine, and it comes from turning ticks into seconds.
        relative = stored * np.where(stored < EPSILON, 1 / 16, parts.computed)
    else:
        relative, absolute = np.empty(len(parts.computed)), np.empty(len(parts.computed))
        noise.of_variables(sums.stats.values, _FLOAT32, relative, absolute)
    if parts.rates:
        largest = np.abs(sums.stats.extents).max(axis=0)
        for slot, phase, rate in parts.rates:
            shift = rate * (max(relative[phase], _PHASE_ERROR) * largest[phase] + absolute[phase])
            absolute[slot] += min(shift, _MOST_PHASE_NOISE) if row == column_stats.STORED else shift
    return relative, absolute


def of_values(
    basis: Basis, sums: Sums, norms: Floats, row: int, unrounded: Sequence[int] = ()
) -> Floats:
    """The error from the STORED or the COMPUTED rounding of the variables, for each of `norms`.

    The `unrounded` slots are left to `of_combinations`.
    """
    parts, error = structure(basis), np.empty(norms.shape)
    relative, absolute = _variable_errors(parts, sums, row)
    if unrounded:
        relative[unrounded] = absolute[unrounded] = 0.0
    centres = sums.centres
    if basis.offsets:
        centres = centres.copy()
        centres[[variable + 1 for variable in basis.offsets]] = 0.0
    noise.of_values(
        norms, parts.variables, parts.powers, parts.divided, parts.splines, relative,
        centres, absolute, parts.evaluation, error,
    )  # fmt: skip
    for variable, offsets in basis.offsets.items():
        n, functions = np.nonzero(parts.variables == variable + 1)
        sizes = _offset_sizes(basis, sums.centres[variable + 1], offsets)[functions]
        lower = parts.powers[n, functions] * norms[:, parts.divided[n, functions]]
        error[:, functions] += relative[variable + 1] * sizes * lower
    return error


def of_variables(sums: Sums, slots: Indices, norms: Floats) -> Floats:
    """The rank test's noise for the constant and some variables, given their norms in each cell."""
    stats, root_weights = sums.stats, norms[:, :1]
    magnitudes = norms + np.abs(sums.centres[slots]) * root_weights
    stored = np.minimum(stats.stored_error[slots], _FLOAT32) * magnitudes
    summed = column_stats.ROUNDING * norms + abs_error_in(sums, slots, root_weights)
    return np.array(np.hypot(stored + stats.computed_error[slots] * root_weights, summed / 8))


def _offset_sizes(basis: Basis, centre: float, offsets: Offsets) -> Floats:
    """For each function, the largest magnitude of a variable's centre on its rows."""
    magnitudes = np.abs(centre + offsets.values)
    sizes = np.full(basis.size, magnitudes.max())
    every = np.indices(magnitudes.shape, np.int32).reshape(magnitudes.ndim, -1)
    if segment := basis.segments.get(offsets.factors):
        places = basis.loadings(segment, dict(zip(offsets.factors, every, strict=True))).places
        cells, columns = np.nonzero(places >= 0)
        sizes[places[cells, columns]] = magnitudes.ravel()[cells]
    return sizes


def correlated_slots(basis: Basis, sums: Sums) -> list[int]:
    """The slots for which `of_values` may much overstate the error of a combination."""
    layout, stored = basis.layout, sums.stats.stored_error
    spreads = np.sqrt(sums.squares / sums.dense[0])
    rounded = [
        slot
        for slot in layout.centred.tolist()
        if stored[slot] >= (EPSILON if slot - 1 in basis.offsets else _FLOAT32)
        or (
            layout.powered[slot]
            and stored[slot] * abs(sums.centres[slot]) > EPSILON * spreads[slot]
        )
    ]
    absolute = _variable_errors(structure(basis), sums, column_stats.STORED)[1][: layout.count]
    uses = np.bincount(structure(basis).variables.ravel(), minlength=layout.count)
    computed = np.flatnonzero((uses > 1) & (absolute > _SMALL_ERROR * spreads))
    return sorted({*rounded, *computed.tolist()})


def of_combinations(
    basis: Basis, sums: Sums, slots: list[int], gram: Floats, combinations: Floats
) -> Floats:
    """The error in each of the combinations (count, size) from the STORED rounding of some slots.

    An error δ in x moves f by δ·∂f/∂x, and the basis spans both ∂f/∂x and x·∂f/∂x. So the errors
    of x and x² cancel here as they do in the rows, where `of_values` takes them for independent.
    """

    def squared_norms(vectors: Floats, places: Indices) -> Floats:
        return np.asarray(np.abs((vectors @ gram[np.ix_(places, places)] * vectors).sum(axis=1)))

    parts, squares = structure(basis), np.zeros(len(combinations))
    relative, absolute = _variable_errors(parts, sums, column_stats.STORED)
    for slot in slots:
        n, functions = np.nonzero(parts.variables == slot)
        derivative = combinations[:, functions] * parts.powers[n, functions]
        lower, centre = parts.divided[n, functions], sums.centres[slot]
        squares += squared_norms(absolute[slot] * derivative, lower)
        if not relative[slot]:
            continue
        moved = np.zeros(combinations.shape)
        moved[:, lower] = relative[slot] * derivative
        if slot - 1 in basis.offsets:
            times_centre = Sparse.of(basis.times_centre(slot - 1, centre)).transposed(basis.size)
            moved = high(times_centre(widened(moved)))
        else:
            moved *= centre
        moved[:, functions] += relative[slot] * derivative
        places = np.flatnonzero(moved.any(axis=0)).astype(np.int32)
        squares += squared_norms(moved[:, places], places)
    return np.sqrt(squares)


def of_sums(basis: Basis, sums: Sums, squares: Floats) -> tuple[Floats, Floats]:
    """The norms, and d such that d[i]·d[j] bounds the error of entry (i, j) of the Gram matrix."""
    norms, error = squares.copy(), np.empty(squares.shape)
    noise.of_sums(norms, error)
    if np.count_nonzero(sums.stats.abs_error):
        parts = structure(basis)
        error += abs_error_in(sums, parts.slots, norms[:, parts.units])
    return norms, error


def of_vectors(vectors: DDMatrix, abs_error: Floats, factor: float = 1.0) -> tuple[Floats, float]:
    """The squared error of each system's combinations of its basis, times a factor; and the sum."""
    assert vectors.shape[::3] == abs_error.shape
    each = np.empty(vectors.shape[:2])
    operands = np.ascontiguousarray(vectors), np.ascontiguousarray(abs_error)
    return each, noise.of_vectors(*operands, factor, each)


def of_shared_entries(basis: Basis, sums: Sums) -> Floats | float:
    """The factor by which each function's error may exceed `of_sums`, as products share entries.

    x·x may have been summed as 1·x², whose error scales with the norms of those two.
    """
    layout = basis.layout
    if not len(layout.products):
        return 1.0
    entry, norms = layout.tables[()].entry, np.sqrt(sums.squares)
    own, worst = np.outer(norms, norms), np.zeros(entry.max() + 1)
    np.maximum.at(worst, entry, own)
    ratios = np.divide(worst[entry], own, out=np.ones_like(own), where=own > 0).max(axis=1)
    return np.array(np.sqrt(np.minimum(ratios, _AS_FLOAT64))[structure(basis).slots])


def abs_error_in(sums: Sums, slots: Indices | slice, root_weights: Floats) -> Floats:
    """A bound on each slot's rounding error over a subset of the rows, given √(their weight).

    After a subtraction, all the error may lie in one cell. Otherwise it is spread over the rows,
    though unevenly: a move of the centre affects only those summed before it. A row's part is
    bounded, since the centre never moved by much more than the range of the data.
    """
    layout, stats = sums.design.layout, sums.stats
    whole = stats.abs_error[: layout.count][slots]
    if sums.subtracted or not sums.levels:
        return np.array(whole * np.ones_like(root_weights))
    ranges = np.ones(layout.slots)
    ranges[layout.centred] = (stats.highest - stats.lowest)[layout.centred]
    spans = np.array([math.prod(ranges[v + 1] ** p for v, p in m) for m in layout.monomials])
    by_row = np.maximum(whole / math.sqrt(sums.dense[0]), column_stats.ROUNDING * spans[slots])
    return np.array(np.minimum(whole, root_weights * by_row))


def check_range(sums: Sums) -> None:
    """Refuse a column that varies, but so little that its squares have lost digits to underflow."""
    layout = sums.design.layout
    if min(map(sums.dense.item, layout.diagonal.tolist())) >= SMALLEST_SQUARES:
        return
    squares, (lowest, highest) = sums.squares, sums.stats.extents
    sources = {slot: source for source, slot in layout.inputs.items()}
    for slot in np.flatnonzero(squares < SMALLEST_SQUARES).tolist():
        factors = [(v + 1, 2 * power) for v, power in layout.monomials[slot] if v + 1 in sources]
        if not all(highest[at] > lowest[at] for at, _ in factors):
            continue  # A constant is truly zero about its centre.
        orders = {at: power * math.log10(highest[at] - lowest[at]) for at, power in factors}
        if layout.weight >= 0:
            orders[layout.weight] = math.log10(highest[layout.weight])
        if sum(orders.values()) < math.log10(SMALLEST_SQUARES) + 20:
            name = name_of(sources[min(orders, key=orders.__getitem__)].expression)
            raise DataError(
                f"The values of {name} are so small that their products underflow. Rescale it."
            )
