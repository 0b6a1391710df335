"""Which summaries a formula's bases need, and the arguments that follow from them."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from gramfit.design import factors_of, unknowns, with_factors
from gramfit.design.arguments import Arguments
from gramfit.design.bases import Binder, Probe
from gramfit.design.splines import knot_count
from gramfit.errors import DataError
from gramfit.formula import Expression, Formula, name_of
from gramfit.parallel import Reading
from gramfit.passes.lookahead.moments import Moments
from gramfit.passes.lookahead.quantiles import QuantileSearch
from gramfit.passes.lookahead.summaries import Extent, Summary, SummaryPass
from gramfit.passes.model import Model

_Fill = Callable[[list[tuple[Expression, Summary]]], list[Any]]
"""Runs one pass, and gives a filled copy of each blank summary."""


def look_ahead(formula: Formula, draft: Model, reading: Reading, probe: Probe) -> Formula:
    """The formula with every unknown found. Bases share passes, unless one is inside another.

    The `draft` is its model with made-up values for them.
    """
    binder = Binder(probe)
    while calls := unknowns.innermost(factors_of(formula)):
        statistics = _Statistics(calls, binder)
        statistics.gather(lambda blanks: reading.reduce(SummaryPass(blanks, draft)))
        changed = {f: unknowns.completed(f, statistics.supply) for f in factors_of(formula)}
        formula = with_factors(formula, changed)
    return formula


class _Statistics:
    def __init__(self, calls: list[Arguments], binder: Binder) -> None:
        self._variables = {each.call: list(map(binder.number, each.variables)) for each in calls}
        self._summaries: dict[tuple[Expression, type], Any] = {}
        self._searches: dict[tuple[Expression, tuple[float, float] | None], QuantileSearch] = {}
        for arguments in {each.call: each for each in calls}.values():
            lacking, variables = unknowns.lacking(arguments), self._variables[arguments.call]
            self._summaries |= {(x, Extent): Extent() for x in variables}
            if "mean" in lacking or "sd" in lacking:
                self._summaries[variables[0], Moments] = Moments()
            if "knots" in lacking:
                self._search(arguments).probabilities.update(_probabilities(arguments))

    def _search(self, spline: Arguments) -> QuantileSearch:
        """As in R, only values inside a given domain place the knots."""
        domain = (
            spline.interval("domain", spline.get("domain")) if "domain" in spline.given else None
        )
        return self._searches.setdefault(
            (self._variables[spline.call][0], domain), QuantileSearch(domain)
        )

    def gather(self, fill: _Fill) -> None:
        first = list(self._summaries)
        searches = [(x, search) for (x, _), search in self._searches.items()]
        while first or searches:
            blanks = [(key[0], self._summaries[key]) for key in first]
            filled = fill(blanks + [(x, each.histogram(len(searches))) for x, each in searches])
            self._summaries.update(zip(first, filled, strict=False))
            for (_, search), histogram in zip(searches, filled[len(first) :], strict=True):
                search.narrow(histogram)
            first, searches = [], [(x, search) for x, search in searches if not search.done]

    def supply(self, arguments: Arguments) -> dict[str, Any]:
        if arguments.call not in self._variables:
            return {}
        variables, values = self._variables[arguments.call], dict[str, Any]()
        extents = [self._summaries[x, Extent] for x in variables]
        for typed, extent in zip(arguments.variables, extents, strict=True):
            if extent.low > extent.high:
                raise DataError(
                    f"There are no rows in which {name_of(typed)} has a finite value, and "
                    f"{name_of(arguments.call)} needs some. Check the data, where= and weights=."
                )
        domains = [(each.low, each.high) for each in extents[: len(arguments.bounded)]]
        values["domain"] = unknowns.domain_argument(domains)
        if moments := self._summaries.get((variables[0], Moments)):
            given = arguments.get("mean")
            values["mean"] = moments.mean
            values["sd"] = moments.sd(None if given is None else arguments.number("mean", given))
        if "knots" in unknowns.lacking(arguments):
            search = self._search(arguments)
            if not search.count:
                raise DataError(
                    f"There are no rows inside the domain of {name_of(arguments.call)}, so it has "
                    "no knots. Widen domain=, or leave it out."
                )
            values["knots"] = tuple(k + 0.0 for k in search.quantiles(_probabilities(arguments)))
        return values


def _probabilities(spline: Arguments) -> list[Fraction]:
    steps = knot_count(spline) + 1
    return [Fraction(step, steps) for step in range(1, steps)]
