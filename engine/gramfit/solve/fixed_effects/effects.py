"""A model's fixed effects, taken out of its Gram matrix by the Frisch–Waugh–Lovell theorem.

The largest is eliminated exactly: taking each level's means from every function changes the Gram
matrix by −Σ weight·means·meansᵀ. Any other large ones are then projected out by a sparse solve,
and the small ones stay as hidden columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from gramfit.base import limits
from gramfit.design import Design
from gramfit.errors import LimitError
from gramfit.solve.basis import Basis, Loadings
from gramfit.solve.double_double import added, high, widened
from gramfit.solve.fixed_effects.components import Components
from gramfit.solve.fixed_effects.hidden import HiddenColumns, dummy_count
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.sparse import Sparse, as_sparse, stacked
from gramfit.solve.sparse_vectors import Codes, Family, families_of, less_outer_products
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels import sparse_rows
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Indices

if TYPE_CHECKING:
    from gramfit.solve.fixed_effects.schur import SchurComplement

# A fixed effect with more levels than this is large. Beside a sparse solve the lower figure holds,
# since each hidden column is then one more right-hand side.
_MOST_DUMMIES, _MOST_BESIDE_SPARSE = 200, 64
_ROW_ERROR = 1e-13  # To aim for in the residuals and the partialled regressors, relatively.
_MOST_TIGHTENING = 1e-8


class Effects:
    """The fixed effects, partialled out.

    An extended vector lists the functions of the basis, and then those of each `eliminated` term.
    """

    def __init__(
        self, sums: Sums, model: Design, threads: int | None = None, *, dummies: bool = False
    ) -> None:
        """With `dummies`, every term but the largest is hidden columns, as leverages need."""
        self.sums, self.model, self._threads = sums, model, threads
        self.terms = [FixedEffect(term, sums) for term in model.absorbed]
        self.labels = tuple(sorted({label for term in self.terms for label in term.key}))
        self.largest = max(self.terms, key=lambda term: term.size)
        others = [term for term in self.terms if term is not self.largest]
        self.sparse = [] if dummies else _large_among(others, sums)
        self.eliminated = [self.largest, *self.sparse]
        small = [term for term in others if term not in self.sparse]
        self.hidden = HiddenColumns.of(small, self.terms, model, sums)
        if self.hidden.width > limits.COLUMNS:
            raise LimitError(
                f"The small fixed effects make {self.hidden.width - 1:,} columns, and the limit is "
                f"{limits.COLUMNS:,}. Use fewer of them."
            )
        whole = System.of(Basis(self.hidden.model, sums), sums)
        self._basis, self.gram = whole.basis, whole.gram  # Before eliminating.
        self.means = self._means_of(families_of(whole.basis))
        """A row for each function of the largest: the coefficients of the basis on it."""

        within = less_outer_products(self.gram[0], self.means, self.largest.squares, threads)
        # The means carry the sums' errors twice more.
        system = whole._replace(abs_error=2 * whole.abs_error + self._slope_errors(whole.norms))
        self._sparse_errors: Floats | None = None
        self._sparse_maps: tuple[Sparse, Sparse] | None = None
        self._sparse_rank: int | None = None
        self._components: dict[tuple[FixedEffect, FixedEffect], Components] = {}
        excluded = self.hidden.references(whole)
        if self.sparse:
            self.system, self.solved = self._solve_sparse(system, within, excluded, whole.abs_error)
        else:
            self.system, self.solved = self._solve(system, within, excluded)

    @property
    def in_order(self) -> list[FixedEffect]:
        """The terms in order of elimination."""
        return [*self.eliminated, *self.hidden.dummies]

    @cached_property
    def ranks(self) -> dict[FixedEffect, int]:
        """How much each term adds to the rank of those before it. See `is_rank_exact`."""
        ranks = {self.largest: self.largest.rank}
        for number, term in enumerate(self.sparse, 1):
            # In each component that it forms with an earlier term, one effect is redundant.
            pairs = (self.components_of(each, term) for each in self.eliminated[:number])
            ranks[term] = term.rank - max(components.total for components in pairs)
        if (left := self._sparse_rank) is not None:  # The last terms give up any excess.
            for term in self.sparse:
                ranks[term] = min(ranks[term], left)
                left -= ranks[term]
        for term, columns in self.hidden.dummies.items():
            ranks[term] = int(np.count_nonzero(~self.solved.aliased[0, columns]))
        return ranks

    @property
    def is_rank_exact(self) -> bool:
        """If not, `ranks` add up to an upper bound."""
        return self._components_suffice or self._sparse_rank is not None

    def row_error(self, solved: Solved) -> float:
        """The relative error that the sparse solve may leave in a residual or a regressor."""
        errors = self._sparse_errors
        return 0.0 if errors is None else _row_error(solved, errors, self.hidden.width)

    def extended(self, combinations: DDVector) -> DDVector:
        """Combinations of the basis, each followed by minus its regression on the eliminated."""
        parts = [combinations, self.means(-combinations)]
        if self._sparse_maps:
            coefficients, means = self._sparse_maps
            parts.append(coefficients(-combinations))
            parts[1] = added(parts[1], means(-parts[2]))
        return np.concatenate(parts, axis=-1)

    def places(self) -> Iterator[tuple[FixedEffect, int]]:
        """Each eliminated term, and the place of its first function."""
        return _placed(self.eliminated, self._basis.size)

    def loadings(self, codes: Codes) -> list[Loadings]:
        """Those of the eliminated terms, on rows with these codes."""
        return [
            each for term, at in self.places() for each in term.loadings(term.levels(codes), at)
        ]

    @property
    def families(self) -> list[Family]:
        return [family for term, at in self.places() for family in term.families(at)]

    @property
    def slots(self) -> set[int]:
        """Those that `loadings` read."""
        return {slot for term in self.eliminated for slot in term.slots.tolist()}

    @property
    def noise(self) -> float:
        """The relative rounding error of the eliminated functions, which float32 slopes raise."""
        return max(term.typical_noise for term in self.eliminated)

    @property
    def can_be_dummies(self) -> bool:
        """Whether every term but the largest could be hidden columns."""
        count = self.hidden.width + sum(dummy_count(term, self.sums) for term in self.sparse)
        return count <= limits.COLUMNS and not any(term.has_slopes for term in self.sparse)

    def components_of(self, first: FixedEffect, second: FixedEffect) -> Components:
        if (first, second) not in self._components:
            self._components[first, second] = Components.of(first, second, self.sums)
        return self._components[first, second]

    @cached_property
    def components(self) -> dict[FixedEffect, Indices]:
        """Each level's connected component, for the two terms with the most levels."""
        first, *others = sorted(self.in_order, key=lambda term: -term.size)
        if not others:
            return {first: np.zeros(len(first.counts), np.int32)}
        found = self.components_of(first, others[0])
        return {first: found.first, others[0]: found.second}

    @cached_property
    def null_vector(self) -> DDVector | None:
        """A random combination of the eliminated terms that is zero on the fit's rows.

        It is laid out as by `extended`, and each level's part of it is near 1 in size. None if it
        would be zero on every row.
        """
        if not self._sparse_maps:
            return None
        random = np.random.default_rng(0)
        if self._components_suffice:
            count, _, own = self.components_of(self.largest, self.sparse[0])
            if count == 1:
                return None
            vector = widened(random.normal(size=count)[own])
        else:
            sizes = np.concatenate([_sizes_of_coefficients(term) for term in self.sparse])
            vector = self._schur_complement().null_vector(random.normal(size=len(sizes)) * sizes)
        return np.hstack([np.zeros((2, self._basis.size)), self._sparse_maps[1](-vector), vector])

    @property
    def _components_suffice(self) -> bool:
        """Whether each redundancy among the eliminated terms is a connected component."""
        is_pair = len(self.sparse) == 1 and not any(term.has_slopes for term in self.eliminated)
        return is_pair or not self.sparse

    def _means_of(self, families: list[Family], *, merged: bool = False) -> Sparse:
        means = self.largest.products(self.sums, families, self._threads, merged=merged)
        sparse_rows.divide_rows(means.starts, self.largest.squares, means.values)
        return means

    def _slope_errors(self, norms: Floats) -> Floats | float:
        """What the rounding of the slopes' variables adds to each function's error."""
        errors: Floats | float = 0.0
        if self.largest.has_slopes:
            noise = np.repeat(self.largest.noise, np.diff(self.means.starts))
            own = slice(self.means.starts[len(self.largest.counts)], None)
            squares = (noise[own] * self.means.values[0, own]) ** 2
            errors = np.sqrt(np.bincount(self.means.indices[own], squares, norms.shape[1]))
        if self.sparse and any(term.has_slopes for term in self.eliminated):
            errors = errors + self.noise * norms  # Their coefficients are not known yet.
        return errors

    def _solve(
        self, system: System, within: DDMatrix, excluded: frozenset[int]
    ) -> tuple[System, Solved]:
        within[0] = within[:, :, 0] = 0.0
        system = system._replace(gram=within[None])
        return system, system.solve(excluded, self.hidden.spanned, self.gram)

    def _solve_sparse(
        self, system: System, within: DDMatrix, excluded: frozenset[int], aims: Floats
    ) -> tuple[System, Solved]:
        """Solves twice if the regressors or the residuals prove small beside the basis."""
        complement, families = self._schur_complement(), families_of(self._basis)
        if not self._components_suffice and sum(t.rank for t in self.sparse) <= limits.COLUMNS:
            self._sparse_rank = complement.rank()
        by_function = stacked(
            [term.products(self.sums, families, self._threads) for term in self.sparse]
        )
        products = by_function(widened(np.eye(self._basis.size)))
        norms, aims, abs_error = system.norms[0], aims[0], system.abs_error
        for _ in range(2):
            coef, explained, errors = complement.project(
                products, self.means, norms, aims, self._threads
            )
            system = system._replace(abs_error=np.maximum(abs_error, errors))
            system, solved = self._solve(system, added(within, -explained), excluded)
            self._sparse_errors = errors
            if self.row_error(solved) <= 10 * _ROW_ERROR or (errors > aims).any():
                break
            aims = aims * max(
                _ROW_ERROR / _row_error(solved, aims, self.hidden.width), _MOST_TIGHTENING
            )
        self._sparse_maps = as_sparse(coef.T), complement.means
        return system, solved

    def _schur_complement(self) -> SchurComplement:
        from gramfit.solve.fixed_effects.schur import SchurComplement

        families = {term: term.families(at) for term, at in _placed(self.sparse, 0)}

        def beside(term: FixedEffect) -> list[Family]:
            return [each for other, own in families.items() if other is not term for each in own]

        sizes = [len(term.counts) for term in self.sparse for _ in term.slots]
        return SchurComplement(
            np.hstack([term.squares for term in self.sparse]),
            stacked(
                [
                    term.products(self.sums, beside(term), self._threads, merged=True)
                    for term in self.sparse
                ]
            ),
            self._means_of(beside(self.largest), merged=True),
            self.largest.squares,
            self.noise,
            np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        )


def _large_among(terms: list[FixedEffect], sums: Sums) -> list[FixedEffect]:
    def over(most: int) -> list[FixedEffect]:
        return [term for term in terms if term.has_slopes or dummy_count(term, sums) > most]

    return over(_MOST_BESIDE_SPARSE) if over(_MOST_DUMMIES) else []


def _placed(terms: list[FixedEffect], first: int) -> Iterator[tuple[FixedEffect, int]]:
    return zip(terms, accumulate((term.functions for term in terms), initial=first), strict=False)


def _sizes_of_coefficients(term: FixedEffect) -> Floats:
    """For each function, a coefficient that makes it about 1 on its level's rows."""
    weights = term.squares[0, : len(term.counts)]
    return np.concatenate([weights > 0, *[np.sqrt(weights)] * (len(term.slots) - 1)])


def _row_error(solved: Solved, errors: Floats, hidden: int) -> float:
    of_regressors = np.abs(solved.basis_inverse_cholesky[0, hidden:]) @ errors
    of_residuals = np.abs(high(solved.augmented_coef[0])) @ errors
    residuals = np.sqrt(np.maximum(solved.rss[0, :, 0], of_residuals**2))
    of_residuals = np.divide(of_residuals, residuals, out=residuals, where=residuals > 0)
    return float(np.append(of_regressors, of_residuals).max())
