"""Which of a solution's columns are the cosine and the sine of one harmonic."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gramfit.design.factors import Factor, Harmonic, Numeric
from gramfit.solve.solution import Solution


class Pair(NamedTuple):
    """A harmonic, perhaps times other factors, and its two places among the fit's coefficients."""

    name: str
    harmonic: Harmonic
    cosine: int
    sine: int
    short_name: str  # With the harmonic's own short name.


def _waves(factor: Factor) -> tuple[Harmonic, ...]:
    return factor.harmonics if isinstance(factor, Numeric) else ()


def harmonic_pairs(solution: Solution) -> Iterator[Pair]:
    """In an interaction, the first factor with harmonics pairs up for each column of the rest."""
    basis = solution.basis
    if not any(_waves(factor) for subterm in basis.model.subterms for factor in subterm.factors):
        return
    start = -solution.shown.start  # Beside absorbed factors, the intercept is not shown.
    for subterm, width in zip(basis.model.subterms, basis.widths, strict=True):
        at = next((i for i, factor in enumerate(subterm.factors) if _waves(factor)), None)
        if at is not None:
            names = list(map(basis.factor_names, subterm.factors, subterm.full))
            strides = [math.prod(map(len, names[:i])) for i in range(len(names))]
            for column in range(width):
                chosen = [column // s % len(each) for s, each in zip(strides, names, strict=True)]
                if chosen[at] % 2 == 0:
                    harmonic = _waves(subterm.factors[at])[chosen[at] // 2]
                    parts = [each[i] for each, i in zip(names, chosen, strict=True)]
                    name, short = (
                        ":".join([*parts[:at], own, *parts[at + 1 :]])
                        for own in (harmonic.name, harmonic.short_name)
                    )
                    yield Pair(name, harmonic, start + column, start + column + strides[at], short)
        start += width
