"""Rows that a model can fit perfectly only with an infinite coefficient."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from gramfit.base import labels
from gramfit.base.phrases import count_of, listed
from gramfit.design.factors import Categorical
from gramfit.design.layout import Key
from gramfit.errors import DataError
from gramfit.estimators.glm.families import Family
from gramfit.solve.double_double import with_counts
from gramfit.solve.solution import Solution
from gramfit.solve.working import DroppedLevels, SeparatingStep
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

_ROUNDING = 1e-26  # Of a level's sum of responses, relatively.
_MOST_GROWTH = 1e20  # Of a standard error, from the first step.
_MOST_NAMED = 5


class PerfectLevels(NamedTuple):
    term: str
    levels: DroppedLevels
    named: list[str]  # The first few.


def perfect_levels(family: Family, sums: Sums) -> Iterator[PerfectLevels]:
    """The levels that have a constant of their own, and only responses at one end of the range."""
    design = sums.design
    every = [term.factors for term in design.absorbed] + [each.factors for each in design.subterms]
    terms: dict[Key, list[Categorical]] = {}
    for factors in every if family.has_known_dispersion else ():
        categories = [factor for factor in factors if isinstance(factor, Categorical)]
        if factors and len(categories) == len(factors):
            terms.setdefault(tuple(sorted({factor.label for factor in categories})), categories)
    found: list[DroppedLevels] = []
    for key, categories in sorted(terms.items(), key=lambda term: len(term[0])):
        table, entries = sums.tables[key], design.layout.tables[key].entry[0]
        values = with_counts(table.sums, table.counts)
        weights, totals = values[:, :, entries[0]], values[:, :, entries[design.responses[0] + 1]]
        flags = totals[:, 0] <= _ROUNDING * weights[:, 0] * mean_response(sums)
        if family.is_binomial:
            flags |= (weights - totals).sum(axis=1) <= _ROUNDING * weights[:, 0]
        flags &= table.counts > 0
        codes = dict(zip(key, table.codes(), strict=True))
        for coarser in found:  # Whose levels need not be named again, cell by cell.
            if set(coarser.key) < set(key):
                flags &= ~coarser.holds(codes)
        if flags.any():
            found.append(DroppedLevels(key, table, flags))
            first = np.flatnonzero(flags)[:_MOST_NAMED]
            names = [
                _level_names(sums, f.label, codes[f.label][first].tolist()) for f in categories
            ]
            term = ":".join(factor.name for factor in categories)
            yield PerfectLevels(term, found[-1], [*map(":".join, zip(*names, strict=True))])


def mean_response(sums: Sums) -> float:
    """Its centre must be 0."""
    entries = sums.design.layout.tables[()].entry[0]
    return float(sums.dense[entries[sums.design.responses[0] + 1]] / sums.dense[entries[0]])


def binary_counts(sums: Sums) -> tuple[float, float] | None:
    """The weights of the 0s and the 1s, if a response in [0, 1] about a centre of 0 is no other."""
    slot, entry = sums.design.responses[0] + 1, sums.design.layout.tables[()].entry
    every, ones, squares = sums.tables[()].sums[0, :, entry[[0, 0, slot], [0, slot, slot]]]
    zeros, between = float((every - ones).sum()), float((ones - squares).sum())
    return (zeros, float(ones[0])) if between <= _ROUNDING * ones[0] else None


def _level_names(sums: Sums, label: int, codes: list[int]) -> list[str]:
    values = sums.levels[label].values()
    return [labels.name(values[code]) for code in codes]


def notes_on_levels(family: Family, found: list[PerfectLevels], response: str) -> Iterator[str]:
    for term in dict.fromkeys(each.term for each in found):
        own = [each for each in found if each.term == term]
        count = sum(int(np.count_nonzero(each.levels.flags)) for each in own)
        rows = sum(int(each.levels.table.counts[each.levels.flags].sum()) for each in own)
        named = [name for each in own for name in each.named][:_MOST_NAMED]
        more = f" and {count - len(named):,} more" * (count > len(named))
        always = "always 0 or always 1" if family.is_binomial else "always 0"
        yield (
            f"Left out {count_of(count, 'level')} of {term}, with {count_of(rows, 'row')}, where "
            f"{response} is {always}, so that no finite effect fits: {', '.join(named)}{more}."
        )


class TermScales(NamedTuple):
    """The columns that have coefficients, and a change in each that would be a large one."""

    names: list[str]
    scales: Floats  # Infinite for the intercept.

    @staticmethod
    def of(solution: Solution) -> TermScales:
        """Its weights must be moderate."""
        shown, basis = solution.shown, solution.basis
        scales = np.sqrt(solution.unit_variances[0, shown] * solution.weight_sum[0])
        return TermScales([*basis.names[shown]], np.where(basis.terms[shown] < 0, np.inf, scales))

    def lost_in(self, later: Solution) -> list[str]:
        """The columns whose rows have since come to weigh next to nothing."""
        variances = later.unit_variances[0, later.shown] * later.weight_sum[0]
        return [*compress(self.names, np.sqrt(variances) > _MOST_GROWTH * self.scales)]


class DivergingTerms(NamedTuple):
    """Those whose coefficients change from one step to the next."""

    columns: list[str]
    fixed_effects: list[str]

    @staticmethod
    def of(step: SeparatingStep, terms: TermScales) -> DivergingTerms:
        after, before = step
        change = after.solved.coef[0, 0, after.shown] - before.solved.coef[0, 0, before.shown]
        names = [terms.names[at] for at in np.flatnonzero(np.abs(change) > 1e-7 * terms.scales)]
        return DivergingTerms(names, [term.name for term in after.fixed_effects])

    def __str__(self) -> str:
        if self.columns:
            return listed(self.columns, 10) + " (with the fixed effects)" * bool(self.fixed_effects)
        if self.fixed_effects:
            return f"the fixed effects of {listed(self.fixed_effects)}"
        return "the intercept"


def note_on_rows(rows: int, terms: DivergingTerms, response: str) -> str:
    return (
        f"Left out {count_of(rows, 'row')} separated by {terms}: {response} would be fitted "
        "perfectly there as coefficients grew without limit."
    )


def separation_error(rows: int, terms: DivergingTerms, response: str) -> DataError:
    return DataError(
        f"The rows are separated by {terms}: {response} can be predicted perfectly in "
        f"{rows:,} of them or more, so the likelihood has no maximum at finite coefficients. "
        "Leave out or coarsen such a term, or leave those rows out with where=."
    )


def far_values_error(rows: int, terms: DivergingTerms) -> DataError:
    return DataError(
        f"The values of {terms} lie so far out in {count_of(rows, 'row')} that the other rows "
        "hardly count, as when a number stands for a missing value. Correct them, transform the "
        "column, or leave such rows out with where=."
    )


def no_maximum_error(
    terms: DivergingTerms, passes: int, most: int, *, has_offset: bool
) -> DataError:
    """Short of the `most` passes, Newton's method stops only where the likelihood is flat."""
    cause = (
        f"Newton's method did not converge in {passes} passes, in {terms}. The rows may be "
        "separated, or nearly so."
        if passes >= most
        else f"The rows are separated by {terms}, or so nearly that rounding hides the difference: "
        "the likelihood stays flat as the coefficients move."
    )
    return DataError(
        f"{cause} Leave out or coarsen such a term, or leave out far values with where=."
        + " An offset is on the link's scale, as in offset(log(exposure))." * has_offset
    )
