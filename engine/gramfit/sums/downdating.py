"""Downdating sums. Raises if the rows were never added, or cancellation leaves too few digits."""

import numpy as np

from gramfit.base.kinds import Kind
from gramfit.design.variables import Value, Variable, Wave
from gramfit.errors import StateError
from gramfit.formula import Column, name_of
from gramfit.sums.folds import merged_into
from gramfit.sums.row_counts import RowCounts, never_added
from gramfit.sums.sums import Sums, common_centres
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags, Floats
from gramfit_kernels.batch_error import LANE_ERROR

FEWEST_DIGITS = 4
_RANK_DIGITS = 20  # With these, a column that looks aliased is so to 10 digits of its values.
_RECENTRINGS = 3  # Each finds the mean to about 8 more digits.
_REMEDY = (
    "Sum the remaining rows afresh, or keep the state with per_file=True and use remove(), which "
    "loses no digits."
)


def difference(total: RowCounts, part: RowCounts) -> RowCounts:
    rest = merged_into(total.copy(), part, -1)
    if isinstance(total, Sums) and isinstance(part, Sums):
        if not part.subtracted:
            _check_within_range(total, part)
        if not isinstance(rest, Sums):
            _check_same_rows(total, part)
            return rest
        # The remaining rows may lie far from the old centre.
        for _ in range(_RECENTRINGS if rest.dense[0] > 0 else 0):
            rest.move_to(common_centres(rest, Sums(rest.design, rest.centres)))
        _mark_constants(rest)
        check_digits_remain(rest)
    return rest


def check_digits_remain(sums: Sums) -> None:
    """Refuse if cancellation has left too few digits of some column's variance."""
    spreads, errors = _spreads(sums), _errors(sums)
    for slot in _varying(sums, ~(spreads >= errors * 10.0**FEWEST_DIGITS)):
        name = _name(sums, slot)
        if spreads[slot] < -100 * errors[slot] - 1e-12 * sums.squares[slot]:
            raise never_added(f"the variance of {name} would be negative")
        raise StateError(
            f"Subtraction leaves fewer than {FEWEST_DIGITS} correct digits of {name}: the rows "
            f"taken out held all or nearly all of its spread. {_REMEDY}"
        )


def doubt_of_rank(sums: Sums) -> str | None:
    """Why a column that looks aliased may instead have been cancelled, if it may."""
    if not sums.subtracted:
        return None
    abs_error = sums.stats.abs_error[: sums.design.layout.count]
    cancelled = _varying(sums, _spreads(sums) < abs_error**2 * 10.0**_RANK_DIGITS)
    if not cancelled:
        return None
    return (
        f"Subtraction cancelled so many digits of {_name(sums, cancelled[0])} that the sums "
        f"cannot tell whether a column is aliased or only small. {_REMEDY}"
    )


def _mark_constants(sums: Sums) -> None:
    """Narrow the range of each integer column that is left with one value.

    Unequal integers have a spread of at least 1/2. Floats, or weighted rows, may have any.
    """
    design = sums.design
    if design.weights is not None:
        return
    flat = np.abs(_spreads(sums)) + _errors(sums) < 1e-6
    for slot in design.layout.centred[flat[design.layout.centred]].tolist():
        column = design.variables[slot - 1].expression
        is_number = isinstance(column, Column) and design.columns[column.name] is Kind.NUMBER
        if is_number and not sums.stats.stored_error[slot]:
            mean = sums.centres[slot] + sums.dense[design.layout.tables[()].entry[0, slot]] / sums.n
            sums.stats.extents[:, slot] = np.rint(mean)


def _spreads(sums: Sums) -> Floats:
    """Each column's sum of squares, about its mean if it is one that gets centred."""
    layout, dense = sums.design.layout, sums.dense
    spreads: Floats = dense[layout.diagonal]
    if dense[0] > 0:
        totals = dense[layout.tables[()].entry[0, layout.centred]]
        spreads[layout.centred] -= totals / dense[0] * totals
    return spreads


def _errors(sums: Sums) -> Floats:
    """A bound on the error of each column's sum of squares."""
    stats, count = sums.stats, sums.design.layout.count
    errors: Floats = stats.abs_error[:count] ** 2 + LANE_ERROR * stats.block_norms[:count]
    errors += column_stats.ROUNDING**2 * sums.squares
    return errors


def _varying(sums: Sums, chosen: Flags) -> list[int]:
    """The chosen slots, but for those that are known to have no spread to lose."""
    constant = (sums.stats.lowest == sums.stats.highest) | (sums.n == 1)
    monomials = sums.design.layout.monomials
    slots = np.flatnonzero(chosen).tolist()
    return [slot for slot in slots if not any(constant[v + 1] for v, _ in monomials[slot])]


def _check_same_rows(total: Sums, part: Sums) -> None:
    """Subtracting as many rows as there are leaves nothing only if they are the same rows."""
    moved = part.copy()
    moved.move_to(total.centres)
    differences = np.abs(total.dense - moved.dense)[total.design.layout.tables[()].entry]
    tolerance = np.sqrt(1e-6 * total.squares + 100 * (_errors(total) + _errors(moved)))
    if (differences > np.outer(tolerance, tolerance)).any():
        raise never_added("it has as many rows, but other sums")


def _check_within_range(total: Sums, part: Sums) -> None:
    for slot in total.design.layout.centred.tolist():
        (low, high), (lowest, highest) = (
            sums.stats.extents[:, slot].tolist() for sums in (part, total)
        )
        tolerance = 1e-6 * max(abs(lowest), abs(highest))  # The rows may have come in another type.
        if low < lowest - tolerance or high > highest + tolerance:
            value = low if low < lowest - tolerance else high
            raise never_added(f"its {_name(total, slot)} reaches {value:.6g}")


def _name(sums: Sums, slot: int) -> str:
    variables = (sums.design.variables[v] for v, _ in sums.design.layout.monomials[slot])
    return " times ".join(map(_variable_name, variables)) or "the weights"


def _variable_name(variable: Variable) -> str:
    if isinstance(variable, Wave):
        return f"a harmonic of {name_of(variable.angle[0][0].expression)}"
    name = name_of(variable.expression)
    return name if isinstance(variable, Value) else f"a basis function of {name}"
