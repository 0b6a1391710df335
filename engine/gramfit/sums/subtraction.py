"""Subtracting sums, and refusing when the part is a stranger or takes the digits with it."""

import numpy as np

from gramfit.design.variables import Value, Wave
from gramfit.errors import StateError
from gramfit.formula import name_of
from gramfit.sums.centring import common_centres
from gramfit.sums.folds import Fold, absorbed
from gramfit.sums.sums import Sums
from gramfit_kernels import record
from gramfit_kernels.appraisal import LANE_ERROR

FEWEST_DIGITS = 4
_RECENTRINGS = 3  # Each finds the mean to about 8 more digits.


def difference(total: Fold, part: Fold) -> Fold:
    if isinstance(total, Sums) and isinstance(part, Sums) and not part.subtracted:
        _check_within_range(total, part)
    rest = absorbed(total.copy(), part, -1)
    if isinstance(rest, Sums) and part.n:
        # The rows that went may be all that kept the centre where it is.
        for _ in range(_RECENTRINGS if rest.dense[0] > 0 else 0):
            rest.move_to(common_centres(rest, Sums(rest.design, rest.centres)))
        check_digits_remain(rest)
    return rest


def check_digits_remain(sums: Sums) -> None:
    """Refuse sums in which the errors that subtraction left rival a column's own spread."""
    layout, kept = sums.design.layout, sums.record
    entry, weight = layout.tables[()].entry, sums.dense[0]
    errors = (kept[record.DUST] ** 2 + LANE_ERROR * kept[record.SPIKES])[: layout.count]
    spreads = sums.dense[layout.diagonal]
    if weight > 0 and sums.n > 1:
        spreads[layout.centred] -= sums.dense[entry[0, layout.centred]] ** 2 / weight
    constant = kept[record.LOWEST] == kept[record.HIGHEST]
    for slot in np.flatnonzero(~(spreads >= errors * 10.0**FEWEST_DIGITS)).tolist():
        variables = [variable for variable, _ in layout.monomials[slot]]
        if any(constant[v + 1] for v in variables) or (slot and sums.n == 1):
            continue
        name = " times ".join(_name(sums, variable) for variable in variables) or "the weights"
        if spreads[slot] < -100 * errors[slot] - 1e-12 * sums.squares[slot]:
            raise _stranger(f"the variance of {name} would be negative")
        raise StateError(
            f"Subtraction leaves fewer than {FEWEST_DIGITS} correct digits of {name}: the rows "
            "taken out held nearly all of its spread. Sum the remaining rows afresh, or keep the "
            "state with per_file=True and use remove(), which loses no digits."
        )


def _check_within_range(total: Sums, part: Sums) -> None:
    for slot in total.design.layout.centred.tolist():
        (low, high), (lowest, highest) = (
            sums.record[[record.LOWEST, record.HIGHEST], slot].tolist() for sums in (part, total)
        )
        slack = 1e-6 * max(abs(lowest), abs(highest))  # The rows may have come in another type.
        if low < lowest - slack or high > highest + slack:
            value = low if low < lowest - slack else high
            raise _stranger(f"its {_name(total, slot - 1)} reaches {value:.6g}")


def _stranger(proof: str) -> StateError:
    return StateError(
        f"The state to subtract holds rows that this one never counted: {proof}. "
        "Subtract only a part that was added."
    )


def _name(sums: Sums, number: int) -> str:
    variable = sums.design.variables[number]
    if isinstance(variable, Wave):
        return f"a harmonic of {name_of(variable.angle[0][0].expression)}"
    name = name_of(variable.expression)
    return name if isinstance(variable, Value) else f"a basis function of {name}"
