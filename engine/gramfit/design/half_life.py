"""What `half_life=` and `max_gap=` mean: a row's weight decays exponentially with its age."""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

from gramfit.base.kinds import Kind
from gramfit.base.times import NANOSECONDS
from gramfit.design.arguments import seconds_in
from gramfit.design.variables import Decay, Unsummed
from gramfit.errors import FormulaError
from gramfit.formula import Expression, error_at, name_of

# In half-lives. A gap is less suspect among plain numbers, which no clock can place in the future.
_LONGEST_GAP, _LONGEST_GAP_INTO_THE_FUTURE = 64, 10


class Forgetting(NamedTuple):
    """Lengths of time are in seconds, or in the unit of a column of plain numbers."""

    time: Unsummed
    is_dated: bool  # Whether the times are timestamps or dates.
    half_life: Fraction
    max_gap: float
    variables: tuple[Decay, ...]  # Summed after the model's own, for the errors.

    @staticmethod
    def of(
        time: Expression,
        kind: Kind,
        half_life: str | float,
        max_gap: str | float | None,
        has_precisions: bool,
    ) -> Forgetting:
        has_unit, is_dated = kind in (Kind.TIME, Kind.DURATION), kind is Kind.TIME
        for name, length in (("half_life", half_life), ("max_gap", max_gap)):
            if (
                length is not None
                and kind is not Kind.EMPTY
                and isinstance(length, str) != has_unit
            ):
                held = 'times, so give a duration such as "30d"'
                held = held if has_unit else "plain numbers, so give a number in their unit"
                raise error_at(
                    time, f"{name}={length!r} does not suit: {name_of(time)} holds {held}."
                )
        usual = _LONGEST_GAP_INTO_THE_FUTURE if is_dated else _LONGEST_GAP
        gap = usual * length_of(half_life) if max_gap is None else length_of(max_gap)
        variables = (Decay(time), Decay(time, of_precision=True))[: 1 + has_precisions]
        return Forgetting(Unsummed(time), is_dated, length_of(half_life), float(gap), variables)


def checked_length(option: str, given: object) -> str | float:
    """A duration as text, or a plain number."""
    if isinstance(given, timedelta):
        given = f"{given // timedelta(microseconds=1)}us"
    if isinstance(given, str) and seconds_in(given):
        return given
    if isinstance(given, str | Real) and not isinstance(given, bool):
        with suppress(ValueError, OverflowError):
            if 1e-290 < float(given) < 1e290:
                return float(given)
    raise FormulaError(
        f'{option}={given!r} is no length of time. Give a duration such as "30d" '
        f"({', '.join(NANOSECONDS)}), or a finite number above zero if the times are plain numbers."
    )


def length_of(checked: str | float) -> Fraction:
    return (isinstance(checked, str) and seconds_in(checked)) or Fraction(checked)


def spelling(checked: str | float | None) -> str:
    """One text for each length, in the longest unit up to a day that divides it."""
    if not isinstance(checked, str):
        return "" if checked is None else repr(checked).removesuffix(".0")
    nanoseconds = length_of(checked) * NANOSECONDS["s"]
    whole = (unit for unit, size in NANOSECONDS.items() if unit != "w" and not nanoseconds % size)
    unit = next(whole, "ns")
    return f"{nanoseconds / NANOSECONDS[unit]}{unit}"
