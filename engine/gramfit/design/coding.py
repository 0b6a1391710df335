"""Which categories of a term keep their reference level, so that no column repeats another."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from gramfit.base import limits
from gramfit.design.factors import Categorical, Factor
from gramfit.errors import LimitError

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
