"""Which categories of a term keep their reference level, so that no column repeats another."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gramfit.base import limits
from gramfit.design.factors import Categorical, Factor, Numeric, PSpline, Smooth, Spline
from gramfit.errors import FormulaError, LimitError
from gramfit.formula import Expression, Formula, Term, error_at

_MOST_CATEGORIES = limits.COLUMNS.bit_length() - 1  # Each at least doubles a term's columns.
HIDDEN = -2  # The `term` of columns that fixed effects span. They are never reported.

_Choice = dict[int, bool]
"""A subterm in the making: for the place of each factor in it, whether that keeps every level."""


@dataclass(frozen=True, slots=True)
class Subterm:
    """Part of a term, as in patsy: every product of one column from each of its factors."""

    term: int  # Its place among the formula's terms; -1 for the intercept; or HIDDEN.
    factors: tuple[Factor, ...]
    full: tuple[bool, ...]  # For each factor, whether its reference level has a column too.

    @property
    def margins(self) -> tuple[PSpline, ...]:
        """The P-splines of its smooth, if it has one. They are its first factors."""
        return tuple(factor for factor in self.factors if isinstance(factor, PSpline))


def code_terms(
    terms: Sequence[tuple[Factor | Smooth, ...]],
    intercept: bool,
    exogenous: int,
    absorbed: Collection[frozenset[object]] = (),
) -> tuple[Subterm, ...]:
    """The terms' subterms in formula order, coded as R and formulaic code them.

    With categories a and b, the term a:b:x spans x, a⁻:x, b⁻:x and a⁻:b⁻:x, where a⁻ is a without
    its reference level. The term gets those parts that no earlier term spans. Terms of fewer
    factors count as earlier. So do the first `exogenous` terms, which must have the same columns
    in both stages of a fit with instruments.

    A smooth has a curve for every column of the term's other factors. The curves are centred, so
    those factors are also a term of their own, unless they are `absorbed`.
    """
    spanned: set[frozenset[Factor]] = {frozenset()} if intercept else set()
    coded = [Subterm(-1, (), ())] if intercept else []
    curves = []

    def precedence(number: int) -> tuple[bool, bool, int]:
        return number >= exogenous, Smooth in map(type, terms[number]), len(terms[number])

    for number in sorted(range(len(terms)), key=precedence):
        whole = terms[number]
        term = tuple(factor for factor in whole if not isinstance(factor, Smooth))
        if margins := [m for each in whole if isinstance(each, Smooth) for m in each.margins]:
            factors = (*margins, *term)
            curves.append(
                Subterm(number, factors, tuple(isinstance(f, Categorical) for f in factors))
            )
            if frozenset(term) in absorbed:
                continue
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
    return tuple(sorted(coded + curves, key=lambda subterm: subterm.term))


def _joined(choices: list[_Choice]) -> list[_Choice]:
    """Use as few subterms as can be: x and a⁻:x together become a:x, with every level of a."""
    done: list[_Choice] = []
    for choice in sorted(choices, key=len):
        for other in done:
            extra = choice.items() - other.items()
            if len(choice) != len(other) + 1 or len(extra) != 1:
                continue
            ((place, is_full),) = extra
            if not is_full:
                done.remove(other)
                done = _joined([*done, choice | {place: True}])
                break
        else:
            done.append(choice)
    return done


def code_formula(
    formula: Formula, bound: Mapping[Expression, Factor | Smooth]
) -> tuple[tuple[Subterm, ...], tuple[Subterm, ...]]:
    """The subterms of the model, and those that its instruments add to the exogenous ones."""
    exogenous, constant = len(formula.exogenous), formula.intercept or bool(formula.absorbed)
    absorbed = {frozenset(map(bound.get, term)) for term in formula.absorbed}
    for term in formula.terms + formula.instruments:
        smooths = [factor for factor in term if isinstance(bound[factor], Smooth)]
        if smooths[1:]:
            raise error_at(smooths[1], "A term takes one smooth. For a surface, write te(x, z).")
        if smooths and formula.instruments:
            raise error_at(
                smooths[0], "A smooth cannot be combined with instruments. Write ns(x, df=5), say."
            )

    def coded(terms: tuple[Term, ...]) -> tuple[Subterm, ...]:
        factors = [tuple(bound[f] for f in term) for term in terms]
        return code_terms(factors, constant, exogenous, absorbed)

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


def least_width_of(factor: Factor | Smooth) -> int:
    """The least number of columns that the factor makes."""
    if isinstance(factor, Smooth):
        return math.prod(margin.size for margin in factor.margins)
    if isinstance(factor, Numeric):
        return len(factor.names)
    return factor.size if isinstance(factor, Spline) else 1
