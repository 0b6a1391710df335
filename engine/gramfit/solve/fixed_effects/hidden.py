"""Small fixed effects, which are solved as dummy columns that the fit does not show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gramfit.design import Design
from gramfit.design.coding import HIDDEN, Subterm
from gramfit.design.factors import Absorbed, Categorical, Discrete
from gramfit.design.layout import blocks_of, numeric_parts
from gramfit.solve.coding import coding_of, named_level
from gramfit.solve.double_double import diagonal
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.sparse_vectors import Codes
from gramfit.solve.system import System
from gramfit.sums.level_centres import crossed_subterms
from gramfit.sums.sums import Sums

_LARGE = 1e3  # A centre this many times a column's spread costs digits.


class Nested(NamedTuple):
    """Dummy columns for some factors that are constant in each level of a fixed effect."""

    term: FixedEffect
    factors: tuple[Discrete, ...]
    codes: Codes  # Theirs in each level.
    columns: slice


class HiddenColumns(NamedTuple):
    """They follow the intercept, and come before the regressors."""

    model: Design  # With them.
    width: int  # With the intercept.
    dummies: dict[FixedEffect, slice]
    nested: list[Nested]  # Always aliased, but they take up the other columns' centres.

    @staticmethod
    def of(
        small: Sequence[FixedEffect], terms: Sequence[FixedEffect], model: Design, sums: Sums
    ) -> HiddenColumns:
        subterms, start, dummies, nested = [], 1, {}, []
        for term in small:
            dummies[term] = slice(start, start := start + dummy_count(term, sums))
            subterms.append(Subterm(-1, term.factors, (False,) * len(term.factors)))
        for factors in _large_constants(model, sums):
            labels = {factor.label for factor in factors}
            is_categorical = labels and all(isinstance(f, Categorical) for f in factors)
            for term in terms if is_categorical else ():
                if codes := term.nesting_codes(labels, sums):
                    cells = math.prod(coding_of(factor, sums).size for factor in factors)
                    nested.append(
                        Nested(term, factors, codes, slice(start, start := start + cells))
                    )
                    subterms.append(Subterm(HIDDEN, factors, (False,) * len(factors)))
                    break
        return HiddenColumns(_with_hidden(model, tuple(subterms)), start, dummies, nested)

    @property
    def spanned(self) -> list[int]:
        """The columns that the fixed effects are known to span."""
        spans = (each.columns for each in self.nested)
        return [0, *(column for span in spans for column in range(span.start, span.stop))]

    def references(self, system: System) -> frozenset[int]:
        """For each small term, the level that ref= names, or else the first that has rows."""
        basis, sums, squares, left_out = system.basis, system.sums, diagonal(system.gram[0]), set()
        rows = basis.rows(sums.centres) if self.dummies else []
        for term, columns in self.dummies.items():
            span = range(columns.start, columns.stop)
            shape = [basis.codings[factor].size for factor in term.factors]
            named = [max(0, named_level(f, sums, basis.codings[f].order)) for f in term.factors]
            first = span[np.ravel_multi_index(named, shape, order="F")]
            seen = (at for at in (first, *span) if squares[min(rows[at])] > term.least_weight)
            left_out.add(next(seen))
        return frozenset(left_out)


@lru_cache(maxsize=8)
def _with_hidden(model: Design, hidden: tuple[Subterm, ...]) -> Design:
    """Cached, so that the bases of repeated fits and of like groups share their `key`."""
    return replace(model, subterms=(model.subterms[0], *hidden, *model.subterms[1:]))


def dummy_count(term: FixedEffect | Absorbed, sums: Sums) -> int:
    """One for each combination of its factors' levels, even if that has no rows."""
    return math.prod(int(np.count_nonzero(sums.level_counts(f.label))) for f in term.factors)


def _large_constants(model: Design, sums: Sums) -> list[tuple[Discrete, ...]]:
    """The blocks in which writing a column about its centre leaves large constants by level."""
    slot, far = sums.design.layout.slot, list(crossed_subterms(model.spanned, sums.offsets))
    for subterm in model.spanned:
        if any(isinstance(factor, Categorical) for factor in subterm.factors):
            monomials = {m for part in numeric_parts(subterm) for m, _ in part if m and m in slot}
            for monomial in monomials:
                constant = abs(math.prod(sums.centres[v + 1] ** power for v, power in monomial))
                if constant > _LARGE * math.sqrt(sums.squares[slot[monomial]] / sums.dense[0]):
                    far.append(subterm)
    return list(blocks_of(far, ())) if far else []
