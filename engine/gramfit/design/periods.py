"""The periods that `time=` names, as whole numbers whose differences count periods."""

from dataclasses import replace

from gramfit.base.kinds import Kind
from gramfit.design.bases import Probe
from gramfit.design.meanings import is_calendar_field
from gramfit.formula import Call, Expression, Term, error_at, name_of

PERIOD_NUMBER = "trunc as a number"  # A function that no formula can spell.


def period_number(time: Term, probe: Probe) -> Expression:
    period, *others = time
    if others:
        raise error_at(others[0], "time= takes one column, and a panel needs no unit. Name one.")
    if isinstance(period, Call) and period.function == "trunc":
        return replace(period, function=PERIOD_NUMBER)
    kind, name = probe(period).kind, name_of(period)
    if kind is Kind.TIME:
        raise error_at(
            period,
            f"{name} is a time, which does not say how long a period is. Write such as "
            f'trunc({name}, "day").',
        )
    if kind not in (Kind.NUMBER, Kind.EMPTY) or is_calendar_field(period):
        raise error_at(period, not_periods(name))
    return period


def not_periods(name: str) -> str:
    return (
        f"Periods must be whole numbers, and {name} holds fractions, text or categories. Number "
        'the periods in order, or write such as trunc(t, "day") of a time, or '
        'trunc(date(text, "%Y-%m"), "month") of text.'
    )
