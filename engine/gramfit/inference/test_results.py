"""The small frozen results of tests and estimates, and how they print."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from gramfit.base.phrases import listed, matching_name, short_formula, shortened
from gramfit.base.terminal import columns, printable
from gramfit.errors import GramfitError

_LEAST_P = 1e-300  # Stands for a p-value that underflowed to zero.


class UnknownTermError(GramfitError, KeyError):
    """A name that is not among a fit's."""

    __str__ = Exception.__str__


@dataclass(frozen=True, slots=True)
class FTest:
    """Where `f` and `p` are NaN, `reason` says why."""

    f: float
    df: int
    df_denom: float
    p: float
    reason: str = ""

    def __str__(self) -> str:
        if self.reason:
            return f"No F test. {self.reason}"
        if self.df_denom == math.inf:
            return str(ChiSquaredTest(self.f * self.df, self.df, self.p))
        return f"F({self.df:,}, {round(self.df_denom, 2):,.15g}) = {self.f:.6g}, {_p_is(self.p)}"


@dataclass(frozen=True, slots=True)
class ChiSquaredTest:
    """Where `statistic` and `p` are NaN, `reason` says why."""

    statistic: float
    df: int
    p: float
    reason: str = ""

    def __str__(self) -> str:
        if self.reason:
            return f"No test. {self.reason}"
        return f"chi2({self.df:,}) = {self.statistic:.6g}, {_p_is(self.p)}"


class InstrumentTests(NamedTuple):
    first_stage: dict[str, FTest]  # By endogenous column: that the instruments explain nothing.
    wu_hausman: FTest  # That the endogenous columns are exogenous.
    sargan: ChiSquaredTest  # Of the overidentifying restrictions.


@dataclass(frozen=True, slots=True)
class Estimate:
    """A function of the coefficients. Where `se` is NaN, `reason` says why."""

    text: str
    value: float
    se: float
    t: float
    p: float
    low: float
    high: float
    level: float
    reason: str = ""

    def __str__(self) -> str:
        value, low, high = (_to_precision(x, self.se) for x in (self.value, self.low, self.high))
        head = f"{printable(self.text)} = {value}"
        if self.reason:
            return f"{head}, with no standard error. {self.reason}"
        return (
            f"{head}, se = {self.se:.4g}, t = {self.t:.4g}, {_p_is(self.p)}, "
            f"{100 * self.level:g}% interval {low} to {high}"
        )


class AnovaRow(NamedTuple):
    term: str
    df: float
    sum_sq: float
    f: float
    p: float


@dataclass(frozen=True, slots=True, repr=False)
class Anova:
    """A row for each term, then one for the residual. `table["x"]` is the row of a term."""

    title: str
    rows: tuple[AnovaRow, ...]
    notes: tuple[str, ...] = ()

    def __getitem__(self, term: str) -> AnovaRow:
        rows = {row.term: row for row in self.rows}
        if (term := matching_name(str(term), rows)) not in rows:
            raise UnknownTermError(f"The table has no row {term!r}. It has {listed(rows)}.")
        return rows[term]

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_pylist([row._asdict() for row in self.rows])

    def __repr__(self) -> str:
        terms = shortened(row.term for row in self.rows)
        cells = [
            [
                term,
                f"{df:,.15g}",
                _cell(sum_sq),
                _cell(f),
                _cell(p, ".3g") if p else f"<{_LEAST_P:g}",
            ]
            for term, (_, df, sum_sq, f, p) in zip(terms, self.rows, strict=True)
        ]
        table = columns([["", "df", "sum of squares", "F", "p"], *cells])
        return "\n".join(
            [printable(short_formula(self.title)), *table, *map(printable, self.notes)]
        )


def _p_is(p: float) -> str:
    return f"p = {p:.3g}" if p else f"p < {_LEAST_P:g}"


def _cell(number: float, form: str = ".6g") -> str:
    return "" if math.isnan(number) else format(number, form)


def _to_precision(number: float, se: float) -> str:
    """The number, with enough digits to show a change of a fraction of the standard error."""
    extra = math.log10(abs(number) / se) if abs(number) > se > 0 else 0
    return f"{number:.{min(max(6, int(extra) + 4), 17)}g}"
