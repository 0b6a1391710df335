"""Fixed effects. The largest factor is eliminated from the sums; the others are hidden columns.

This is the within transformation. Subtracting each level's means from every function leaves the
Schur complement, Gram − Σ weight·means·meansᵀ. A level's means are sparse: they are zero for the
other factors' levels that never occur with it.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from gramfit.base import limits
from gramfit.design import Design
from gramfit.design.coding import HIDDEN, Coded
from gramfit.design.factors import Categorical, Discrete
from gramfit.design.layout import Key, blocks_of, numeric_parts
from gramfit.errors import LimitError
from gramfit.solve.basis import Basis, Loadings
from gramfit.solve.coding import UNIT_WEIGHTS, coding_of, named_level
from gramfit.solve.double_double import diagonal
from gramfit.solve.sparse import Sparse
from gramfit.solve.sparse_vectors import (
    Codes,
    Family,
    OuterProducts,
    by_group,
    families_of,
    keyed_products,
    keys_of,
    table_of,
)
from gramfit.solve.system import Solved, System
from gramfit.sums.level_centres import crossed_runs
from gramfit.sums.sums import Sums
from gramfit_kernels import sparse_rows
from gramfit_kernels.arrays import Floats, Indices, Integers

_CONSTANT = np.zeros(1, np.int32)
_LARGE = 1e3  # Times a column's size about the centre: its value at the centre then costs digits.


class FixedEffect:
    """One term after the bar. Its levels are numbered as the rows of its table are."""

    def __init__(self, factors: tuple[Categorical, ...], sums: Sums) -> None:
        self.factors, self.name = factors, ":".join(factor.name for factor in factors)
        self.key: Key = tuple(sorted({factor.label for factor in factors}))
        self.table = table_of(sums, self.key)
        self.counts: Integers = self.table.counts
        self.size = int(np.count_nonzero(self.counts))
        self.columns = slice(0, 0)  # Its hidden columns in the model, unless it is absorbed.
        self.spanned: list[tuple[tuple[Discrete, ...], Codes, slice]] = []
        """Factors that are constant in each level: their codes there, and their hidden columns."""

    def levels(self, codes: Codes) -> Indices:
        """The number of each level, or -1 for a combination that the sums never saw."""
        own = [codes[label] for label in self.key]
        return own[0] if len(own) == 1 else self.table.find(own)

    def nesting_codes(self, labels: set[int], sums: Sums) -> Codes | None:
        """The labels' codes in each level, unless some level has more than one."""
        key = tuple(sorted({*self.key, *labels}))
        if np.count_nonzero(table_of(sums, key).counts) > self.size:
            return None
        found = {label: np.zeros(len(self.counts), np.int32) for label in labels}
        for codes, _, _ in keys_of(sums, key):
            for label, own in found.items():
                own[self.levels(codes)] = codes[label]
        return found


class Effects:
    """A model's fixed effects, and the solution of what is left once the largest is absorbed."""

    def __init__(self, sums: Sums, model: Design) -> None:
        self.terms = [FixedEffect(factors, sums) for factors in model.absorbed]
        self.absorbed = max(self.terms, key=lambda term: term.size)
        self.labels = tuple(sorted({label for term in self.terms for label in term.key}))
        basis = Basis(self._with_hidden_columns(model, sums), sums)
        self._first = basis.size
        whole = System.of(basis, sums)
        self.gram = whole.gram
        """The Gram matrix before absorbing."""
        self.means, self.weights = self._level_means(basis, sums)

        within = OuterProducts(basis.size, self.gram[0]).add(self.means, -self.weights).total()
        within[0] = within[:, :, 0] = 0.0
        # The means carry the sums' errors twice more.
        self.system = whole._replace(gram=within[None], abs_error=2 * whole.abs_error)
        spans = [columns for term in self.terms for _, _, columns in term.spanned]
        self.spare = sorted([0, *(c for span in spans for c in range(span.start, span.stop))])
        """Hidden columns that the fixed effects span. They take up the other columns' centres."""
        excluded = self._reference_columns(basis)
        self.solved: Solved = self.system.solve(excluded, self.spare, self.gram)
        self._fitted: dict[int, Floats] = {}

    @cached_property
    def hidden(self) -> int:
        """How many columns come before the regressors: the intercept, then the other factors'."""
        return max(self.spare[-1] + 1, *(term.columns.stop for term in self.terms))

    def extended(self, combinations: Floats) -> Floats:
        """Combinations (..., 2, functions) of the basis, followed by minus their mean by level.

        So extended, a combination has mean zero in each level. `loadings` places the levels.
        """
        return np.concatenate([combinations, self.means(-combinations)], axis=-1)

    def loadings(self, codes: Codes) -> Loadings:
        """The absorbed levels' indicators, as functions that follow the basis's own."""
        places = self.absorbed.levels(codes) + np.int32(self._first)
        return Loadings(places[:, None], _CONSTANT, UNIT_WEIGHTS)

    @property
    def family(self) -> Family:
        return Family(
            frozenset(self.absorbed.key),
            1,
            lambda key, codes: self.loadings(dict(zip(key, codes, strict=True))),
        )

    def by_level(self, response: int) -> Floats:
        """What each absorbed level adds to the fit in the centred basis."""
        if response not in self._fitted:
            self._fitted[response] = self.means(-self.solved.augmented_coef[0, response])[0]
        return self._fitted[response]

    def at(self, codes: list[Indices], response: int) -> Floats:
        """`by_level` for rows with these codes of `labels`; NaN where a level was never seen."""
        known = np.all([each >= 0 for each in codes], axis=0)
        by_label = {label: each * known for label, each in zip(self.labels, codes, strict=True)}
        for term in self.terms:
            levels = term.levels(by_label)
            known &= (levels >= 0) & (term.counts[levels] > 0)
        return np.where(known, self.by_level(response)[self.absorbed.levels(by_label)], np.nan)

    def _with_hidden_columns(self, model: Design, sums: Sums) -> Design:
        runs, start = [], 1
        for term in self.terms:
            if term is not self.absorbed:
                cells = math.prod(
                    int(np.count_nonzero(sums.level_counts(f.label))) for f in term.factors
                )
                term.columns, start = slice(start, start + cells), start + cells
                runs.append(Coded(-1, term.factors, (False,) * len(term.factors)))
            if start > limits.COLUMNS:
                raise LimitError(
                    f"Only the largest fixed effect, {self.absorbed.name}, is absorbed. With "
                    f"{term.name}, the others make {start - 1:,} columns, and the limit is "
                    f"{limits.COLUMNS:,}. Use coarser factors for them."
                )
        for factors in _large_constants(model, sums):
            labels = {factor.label for factor in factors}
            is_categorical = labels and all(isinstance(f, Categorical) for f in factors)
            for term in self.terms if is_categorical else ():
                if codes := term.nesting_codes(labels, sums):
                    cells = math.prod(coding_of(factor, sums).size for factor in factors)
                    term.spanned.append((factors, codes, slice(start, start + cells)))
                    runs.append(Coded(HIDDEN, factors, (False,) * len(factors)))
                    start += cells
                    break
        return replace(model, runs=(model.runs[0], *runs, *model.runs[1:]))

    def _level_means(self, basis: Basis, sums: Sums) -> tuple[Sparse, Floats]:
        """Each level's means of the basis, and its weight (2, levels)."""
        absorbed, families = self.absorbed, families_of(basis)
        only = Loadings(_CONSTANT[None], _CONSTANT, UNIT_WEIGHTS)
        constant, one = Family(frozenset(), 1, lambda *_: only), UNIT_WEIGHTS[:, 0]
        lengths = np.zeros(len(absorbed.counts), np.int64)
        for family in families:
            for codes, _, _ in keys_of(sums, {*absorbed.key, *family.labels}):
                np.add.at(lengths, absorbed.levels(codes), family.breadth)
        means = by_group(
            lengths,
            (
                (absorbed.levels(codes), vectors)
                for family in families
                for codes, vectors in keyed_products(sums, absorbed.key, family, constant, one)
            ),
        )
        weights = means(one)
        sparse_rows.divide_rows(means.starts, weights, means.values)
        return means, weights

    def _reference_columns(self, basis: Basis) -> frozenset[int]:
        """A level of each hidden factor, which the absorbed factor stands for.

        It is the one that ref= names, or else the first that has rows.
        """
        sums, squares, left_out = self.system.sums, diagonal(self.gram[0]), set()
        rows = basis.rows(sums.centres)
        for term in self.terms:
            if span := range(term.columns.start, term.columns.stop):
                shape = [basis.codings[factor].size for factor in term.factors]
                named = [max(0, named_level(f, sums, basis.codings[f].order)) for f in term.factors]
                first = span[np.ravel_multi_index(named, shape, order="F")]
                left_out.add(next(at for at in (first, *span) if squares[min(rows[at])] > 0))
        return frozenset(left_out)


def _large_constants(model: Design, sums: Sums) -> list[tuple[Discrete, ...]]:
    """The blocks in which writing a column about its centre leaves large constants by level."""
    slot, far = sums.design.layout.slot, list(crossed_runs(model.runs, sums.offsets))
    for run in model.runs:
        if any(isinstance(factor, Categorical) for factor in run.factors):
            monomials = {m for part in numeric_parts(run) for m, _ in part if m and m in slot}
            for monomial in monomials:
                constant = abs(math.prod(sums.centres[v + 1] ** power for v, power in monomial))
                if constant > _LARGE * math.sqrt(sums.squares[slot[monomial]] / sums.dense[0]):
                    far.append(run)
    return list(blocks_of(far, ())) if far else []
