"""Which categories of a term keep their reference level, so that no column repeats another."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gramfit.base import limits
from gramfit.design.factors import Categorical, Factor, Numeric, Spline
from gramfit.errors import FormulaError, LimitError
from gramfit.formula import Expression, Formula, Term

_MOST_CATEGORIES = limits.COLUMNS.bit_length() - 1
HIDDEN = -2  # The term of columns that fixed effects span, and that are never estimated.

# Each factor present, by its place in the term, and whether it keeps every level.
_Choice = dict[int, bool]


@dataclass(frozen=True, slots=True)
class Subterm:
    """Part of a term, as in patsy: every product of one column from each of its factors."""

    term: int  # Its place among the formula's terms; -1 for the intercept; or HIDDEN.
    factors: tuple[Factor, ...]
    full: tuple[bool, ...]  # For each factor, whether its reference level has a column too.


def code_terms(
    terms: Sequence[tuple[Factor, ...]], intercept: bool, exogenous: int
) -> tuple[Subterm, ...]:
    """The terms' columns in formula order. Lower-order terms choose first, as in R and formulaic.

    A term spans each subset of its categories, without their reference levels, times its other
    factors. It contributes the subsets that no earlier term spans. The first `exogenous` terms
    choose before any other, so that they have the same columns in both stages.
    """
    spanned: set[frozenset[Factor]] = {frozenset()} if intercept else set()
    coded = [Subterm(-1, (), ())] if intercept else []
    for number, term in sorted(
        enumerate(terms), key=lambda pair: (pair[0] >= exogenous, len(pair[1]))
    ):
        if sum(isinstance(factor, Categorical) for factor in term) > _MOST_CATEGORIES:
            raise LimitError(
                f"A term crosses more than {_MOST_CATEGORIES} categories, which makes more than "
                f"{limits.COLUMNS:,} columns. Cross fewer."
            )
        options = [(True, False) if isinstance(f, Categorical) else (True,) for f in term]
        fresh = []
        for present in itertools.product(*options):
            subset = frozenset(itertools.compress(term, present))
            if subset not in spanned:
                spanned.add(subset)
                fresh.append(dict.fromkeys(itertools.compress(range(len(term)), present), False))
        coded += [
            Subterm(number, tuple(term[place] for place in choice), tuple(choice.values()))
            for choice in _joined(fresh)
        ]
    return tuple(sorted(coded, key=lambda subterm: subterm.term))


def _joined(choices: list[_Choice]) -> list[_Choice]:
    """Join each pair that differs by one reduced category into one choice with it in full."""
    done: list[_Choice] = []
    for choice in sorted(choices, key=len):
        for other in done:
            extra = choice.items() - other.items()
            if len(choice) == len(other) + 1 and len(extra) == 1 and not min(extra)[1]:
                done.remove(other)
                done = _joined([*done, choice | {min(extra)[0]: True}])
                break
        else:
            done.append(choice)
    return done


def code_formula(
    formula: Formula, bound: Mapping[Expression, Factor]
) -> tuple[tuple[Subterm, ...], tuple[Subterm, ...]]:
    """The subterms of the model, and those that its instruments add to the exogenous ones."""
    exogenous, constant = len(formula.exogenous), formula.intercept or bool(formula.absorbed)

    def coded(terms: tuple[Term, ...]) -> tuple[Subterm, ...]:
        return code_terms([tuple(bound[f] for f in term) for term in terms], constant, exogenous)

    subterms = coded(formula.terms)
    if not formula.instruments:
        return subterms, ()
    endogenous, instruments = (
        tuple(subterm for subterm in each if subterm.term >= exogenous)
        for each in (subterms, coded(formula.exogenous + formula.instruments))
    )
    if not endogenous:
        raise FormulaError(
            "The exogenous terms already span the endogenous ones. Leave out the instruments, or "
            "the exogenous terms that contain an endogenous one."
        )
    has_levels = any(isinstance(f, Categorical) for each in instruments for f in each.factors)
    given, needed = least_width(instruments), least_width(endogenous)
    if given < needed and not has_levels:
        raise FormulaError(
            f"There are too few instruments: {given:,} for {needed:,} endogenous columns. Give at "
            "least one for each."
        )
    return subterms, instruments


def least_width(subterms: tuple[Subterm, ...]) -> int:
    return sum(math.prod(map(least_width_of, subterm.factors)) for subterm in subterms)


def least_width_of(factor: Numeric | Categorical | Spline) -> int:
    """The least number of columns that the factor makes."""
    if isinstance(factor, Numeric):
        return len(factor.names)
    return factor.size if isinstance(factor, Spline) else 1
