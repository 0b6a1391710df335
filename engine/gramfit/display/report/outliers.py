"""Values far from the rest of their column, found from the sums, and a filter without them."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from gramfit.base.kinds import Kind
from gramfit.base.phrases import shortened
from gramfit.base.times import SECONDS_A_DAY
from gramfit.design.variables import Value, without_identity
from gramfit.estimators.estimates import Estimates
from gramfit.formula import Call, Constant, Expression, Term, columns_of, name_of, unparse
from gramfit.sums.sums import Sums

FAR, KEPT = 20, 15  # Standard deviations from the mean: to be pointed out, and to pass the filter.
# A value GROSS times the typical maximum of a block of rows inflates the standard deviation, so the
# filter then stops at HEADROOM times that maximum, or further if it might drop over MOST_DROPPED.
GROSS, HEADROOM, MOST_DROPPED = 1000, 4, 0.05
# Sorting hides a long tail from the blocks. So a value must also have this leverage, or make the
# standard deviation INFLATED times the distance from the mean to the other end, or be twice FAR.
LEVERAGE, INFLATED = 0.05, 4
MOST_NAMED = 5


class Extreme(NamedTuple):
    """One end of a column's range."""

    slot: int
    value: float
    deviations: float
    bound: float
    offset: float  # From the centre of the values to the bound; negative at the low end.


class Outliers(NamedTuple):
    sentence: str
    advice: str = ""  # The words that lead up to the filter.
    where: str | None = None  # On the predictors alone, with the fit's own filter.


def outliers_of(estimates: Estimates) -> Outliers | None:
    sums, model = estimates.solution.sums, estimates.solution.basis.model
    sums = estimates.likelihood.unweighted if estimates.likelihood else sums.shared or sums
    if estimates.solution.counts[0] != sums.n:  # The ranges would describe other rows.
        return None
    return outliers_in(sums, model.formula.terms, (model.formula.responses[estimates.response],))


def notes_of(estimates: Estimates) -> tuple[str, ...]:
    outliers = outliers_of(estimates)
    return (*estimates.notes, outliers.sentence) if outliers else estimates.notes


def outliers_in(sums: Sums, terms: Iterable[Term], responses: Term) -> Outliers | None:
    if sums.subtracted or sums.design.forgetting:  # The ranges include rows that are gone or faded.
        return None
    predictors = set(columns_of(*chain(*terms)))
    used = predictors.union(columns_of(*responses))
    bare_responses = {*map(without_identity, responses)}
    kinds = {text: shape.kind for text, shape in sums.design.shapes}
    phrases, conditions, in_response = [], [], False
    for extreme in sorted(_extremes(sums), key=lambda extreme: -extreme.deviations):
        variable = sums.design.variables[extreme.slot - 1]
        if not isinstance(variable, Value) or variable.output is not None:
            continue
        expression = variable.expression
        if used.issuperset(columns_of(expression)):
            is_time = kinds.get(unparse(expression)) == Kind.TIME
            phrases.append(_phrase(expression, extreme, is_time))
            if predictors.issuperset(columns_of(expression)) and expression not in bare_responses:
                conditions.append(_condition(expression, extreme, is_time))
            else:
                in_response = True
    if not phrases:
        return None
    if len(phrases) > MOST_NAMED:
        phrases[MOST_NAMED:] = [f"and {len(phrases) - MOST_NAMED} more"]
    sentence = f"Far-out values can decide a fit: {'; '.join(phrases)}."
    sentence += (
        " Check the response at its source: a filter on it would bias the fit." * in_response
    )
    if not conditions:
        return Outliers(sentence)
    if own := sums.design.where:
        conditions[:0] = own.arguments if isinstance(own, Call) and own.function == "and" else [own]
    where = conditions[0] if len(conditions) == 1 else Call("and", tuple(conditions))
    advice = f"To leave {'out those of the predictors' if in_response else 'them out'}, use"
    return Outliers(sentence, advice, unparse(where))


def _extremes(sums: Sums) -> list[Extreme]:
    layout, slots = sums.design.layout, sums.design.layout.centred
    low, high = sums.stats.lowest[slots], sums.stats.highest[slots]
    totals = sums.dense[layout.tables[()].entry[0]]
    with np.errstate(all="ignore"):
        shift = totals[slots] / totals[0]
        mean, sd = sums.centres[slots] + shift, np.sqrt(sums.squares[slots] / totals[0] - shift**2)
        usual = 2 ** (sums.stats.log_max_sum[slots] / sums.stats.log_max_rows[slots])
        gross = np.maximum(high, -low) > GROSS * usual
        # Only a column with nothing between its ends has this variance. A rare flag is no outlier.
        two_valued = ~gross & ((high - mean) * (mean - low) <= sd**2 * (1 + 1e-9))
        # In a long tail, most blocks of rows have a value that is nearly as far out. `usual` is
        # known to a factor of √2, and the largest of n values is allowed log₂ n times as much.
        tail = np.log2(sums.n) * (usual / math.sqrt(2) - np.abs(mean))
        extremes = []
        for side, ends, others in ((-1, low, high), (1, high, low)):
            deviations = side * (ends - mean) / sd
            is_far = (deviations > FAR) & (np.abs(ends - mean) > tail)
            stands_out = (deviations**2 > LEVERAGE * sums.n) | (sd > INFLATED * abs(mean - others))
            is_far &= stands_out | (tail > 0) & (deviations > 2 * FAR)
            for at in np.flatnonzero(is_far & (sd > 0) & ~two_valued):
                centre, offset = mean[at], side * KEPT * sd[at]
                if gross[at]:
                    near, far = abs(mean[at] - others[at]), abs(ends[at] - mean[at])
                    safe = others[at], side * _safe_distance(near, far, sd[at])
                    typical = 0, side * HEADROOM * usual[at]
                    looser = max(safe, typical, key=lambda cut: side * sum(cut))
                    if side * sum(looser) < side * (centre + offset):
                        centre, offset = looser
                numbers = map(float, (ends[at], deviations[at], centre + offset, offset))
                extremes.append(Extreme(int(slots[at]), *numbers))
    return extremes


def _safe_distance(near: float, far: float, sd: float) -> float:
    """A distance from one end of a range, beyond which lies at most MOST_DROPPED of the weight.

    The mean is `near` that end and `far` from the other. For u in [0, w], the indicator of u ≥ b
    is at most u(w + b − u)/(wb), whose mean the sums give (the Chebyshev–Markov inequality).
    """
    width = near + far
    spare = MOST_DROPPED - near / width
    # The last term allows for cancellation, and the factor for rounding to two figures.
    inner = max(0.0, (near * far - sd**2) / width) + 1e-12 * near
    return 1.05 * inner / spare if spare > 0 else math.inf


def _phrase(expression: Expression, extreme: Extreme, is_time: bool) -> str:
    value = f"{extreme.value:,.{max(6, max(_decimals(extreme), 0) + len(f'{extreme.value:.0f}'))}g}"
    if abs(extreme.value) >= 1e15:
        value = f"{extreme.value:.6g}"
    side = "above" if extreme.offset > 0 else "below"
    (name,) = shortened([name_of(expression)])
    return (
        f"{name} reaches {(is_time and _moment(extreme.value, False)) or value}, "
        f"{extreme.deviations:,.0f} standard deviations {side} its mean"
    )


def _condition(expression: Expression, extreme: Extreme, is_time: bool) -> Expression:
    decimals = _decimals(extreme)
    number = round(extreme.bound, decimals)
    bound: float | str = int(number) if number.is_integer() and abs(number) < 1e15 else number
    if is_time:
        # A bare date is read in the column's zone, which matters only when the offset is short.
        bound = _moment(extreme.bound, abs(extreme.offset) < 10 * SECONDS_A_DAY) or bound
    return Call("<=" if extreme.offset > 0 else ">=", (expression, Constant(bound)))


def _decimals(extreme: Extreme) -> int:
    """As many as give the offset two figures."""
    return 1 - math.floor(math.log10(abs(extreme.offset)))


def _moment(seconds: float, exact: bool) -> str | None:
    """None beyond the years 1 to 9999."""
    try:
        epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
        moment = epoch + datetime.timedelta(seconds=seconds)
    except OverflowError:
        return None
    return str(moment if exact else moment.date())
