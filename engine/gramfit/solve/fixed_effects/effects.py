"""A model's fixed effects, taken out of its Gram matrix by the Frisch–Waugh–Lovell theorem.

The largest is eliminated exactly: taking each level's means from every function changes the Gram
matrix by −Σ weight·means·meansᵀ. Any other large ones are then projected out by a sparse solve,
and the small ones stay as hidden columns.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.errors import LimitError
from gramfit.solve.basis import Basis
from gramfit.solve.centred_functions import Loadings
from gramfit.solve.double_double import added, diagonal, high, widened
from gramfit.solve.fixed_effects.components import Components
from gramfit.solve.fixed_effects.hidden import HiddenColumns, dummy_count
from gramfit.solve.fixed_effects.products import Products
from gramfit.solve.fixed_effects.singletons import Singletons
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.smooths.curves import unpenalised
from gramfit.solve.sparse import Sparse, as_sparse, stacked
from gramfit.solve.sparse_vectors import Codes, FunctionFamily, OuterProducts, families_of
from gramfit.solve.system import Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Indices

if TYPE_CHECKING:
    from gramfit.solve.fixed_effects.schur import PartialRegression, RightHandSides, SchurComplement

# A fixed effect with more levels than this is large. Beside a sparse solve the lower figure holds,
# since each hidden column is then one more right-hand side.
_MOST_DUMMIES, _MOST_BESIDE_SPARSE = 200, 64
_ROW_ERROR = 1e-13  # To aim for in the residuals and the partialled regressors, relatively.
_MOST_TIGHTENING = 1e-8
_ROUGH_ERROR = 1e-8  # The same where only the Gram matrix is needed.
_USUAL_GROWTH = 16  # From the relative errors of the basis's functions to those.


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
        self.products = Products(
            self.largest, sums, families_of(whole.basis), threads, least_entries=whole.basis.size**2
        )
        """Of the largest with the basis."""
        self._components: dict[tuple[FixedEffect, FixedEffect], Components] = {}
        self._excluded, self._least_errors = self.hidden.references(whole), whole.abs_error[0]
        self._within, self._regression = self._without_largest(whole)
        self.system = self._within
        if self._regression is None:
            self.solved = self._solve(self.system)
        else:
            self.system, self.solved, self._regression = self._solve_sparse(self._regression)

    def __getstate__(self) -> dict[str, object]:
        """Without the Schur complement, which is large and is made again if it is needed."""
        return {name: value for name, value in vars(self).items() if name != "_complement"}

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
        return _row_error(solved, self._for_rows[1], self.hidden.width) if self.sparse else 0.0

    def extended(self, combinations: DDVector) -> DDVector:
        """Combinations of the basis, each followed by minus its regression on the eliminated."""
        parts = [combinations, self.products.means_of(-combinations)]
        if self.sparse:
            parts.append(self._for_rows[0](-combinations))
            parts[1] = added(parts[1], self._complement.means(-parts[2]))
        return np.concatenate(parts, axis=-1)

    def extended_coef(self, solved: Solved) -> DDVector:
        """For each response. That of the effects' own solution is kept, since it is slow."""
        return self._own_coef if solved is self.solved else self.extended(solved.augmented_coef[0])

    def moved_to(self, coef: DDVector) -> Effects:
        """A copy that gives this `extended_coef` for its own solution, to evaluate on rows."""
        moved = copy.copy(self)
        moved._own_coef = coef
        return moved

    @cached_property
    def _own_coef(self) -> DDVector:
        return self.extended(self.solved.augmented_coef[0])

    def places(self) -> Iterator[tuple[FixedEffect, int]]:
        """Each eliminated term, and the place of its first function."""
        return _placed(self.eliminated, self._basis.size)

    def loadings(self, codes: Codes) -> list[Loadings]:
        """Those of the eliminated terms, on rows with these codes."""
        return [
            each for term, at in self.places() for each in term.loadings(term.levels(codes), at)
        ]

    @property
    def families(self) -> list[FunctionFamily]:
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

    def parameters_of(self, term: FixedEffect, singletons: Singletons | None) -> int:
        """How much a fixed effect's constants add to the rank, beside the intercept."""
        has_rows = (singletons.counts[term] if singletons else term.counts) > 0
        if term is self.largest:
            return int(has_rows.sum()) - 1
        rank = self.ranks[term] - (singletons.parameters[term] if singletons else 0)
        if not any(each.has_slopes for each in self.eliminated):
            return rank
        if singletons:  # Some of those rows cost the largest term a slope instead.
            rank += singletons.slopes_lost(self.largest)
        # The rank mixes constants with slopes, so the constants are counted from the components.
        components = self.components_of(self.largest, term).second[has_rows]
        return min(len(components) - len(np.unique(components)), rank, self.ranks[term])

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
        if not self.sparse:
            return None
        random = np.random.default_rng(0)
        if self._components_suffice:
            count, _, own = self.components_of(self.largest, self.sparse[0])
            if count == 1:
                return None
            vector = widened(random.normal(size=count)[own])
        else:
            sizes = np.concatenate([_sizes_of_coefficients(term) for term in self.sparse])
            vector = self._complement.null_vector(random.normal(size=len(sizes)) * sizes)
        return np.hstack([np.zeros((2, self._basis.size)), self._complement.means(-vector), vector])

    @property
    def _components_suffice(self) -> bool:
        """Whether each redundancy among the eliminated terms is a connected component."""
        is_pair = len(self.sparse) == 1 and not any(term.has_slopes for term in self.eliminated)
        return is_pair or not self.sparse

    @cached_property
    def _sparse_rank(self) -> int | None:
        """That of the Schur complement, if components do not give it and it is small enough."""
        if self._components_suffice or sum(term.rank for term in self.sparse) > limits.COLUMNS:
            return None
        return self._complement.rank()

    def _without_largest(self, whole: System) -> tuple[System, PartialRegression | None]:
        """The system less its levels' means, and the equations for the other large terms."""
        size, largest = self._basis.size, self.largest
        rhs = self._right_hand_sides() if self.sparse else None

        def outer_products(at: slice, rows: Sparse) -> tuple[slice, Sparse, OuterProducts]:
            scales = -self.products.inverse_squares(at).values
            return at, rows, OuterProducts(size).add(rows, scales)

        within, slope_squares = OuterProducts(size, self.gram[0]), np.zeros(size)
        for at, rows, part in self.products.map(outer_products):
            within.merge(part)
            if rhs:
                means = self._complement.means
                rhs.add(means._replace(starts=means.starts[at.start : at.stop + 1]), -1.0, rows)
            if at.start >= len(largest.counts):  # The rounding of slopes' variables adds errors.
                noise = np.repeat(largest.noise[at], np.diff(rows.starts))
                slope_squares += np.bincount(rows.indices, (noise * rows.values[0]) ** 2, size)
        errors = 2 * whole.abs_error + np.sqrt(slope_squares)  # The means carry the sums' twice.
        if self.sparse and any(term.has_slopes for term in self.eliminated):
            errors += self.noise * whole.norms  # Their coefficients are not known yet.
        system = whole._replace(gram=_without_constant(within.total()), abs_error=errors)
        return system, rhs.unsolved() if rhs else None

    def _solve(self, system: System) -> Solved:
        return unpenalised(system).solve(self._excluded, self.hidden.spanned, self.gram)

    def _solve_sparse(
        self, regression: PartialRegression
    ) -> tuple[System, Solved, PartialRegression]:
        """The Gram matrix has twice the digits of the regression, so a rough one usually serves."""
        # Beside a standard error, a coefficient's error is √n times as large as beside a norm.
        most = min(_ROUGH_ERROR, math.sqrt(_ROW_ERROR / math.sqrt(self.sums.n)))
        if not self.model.instruments:  # Their columns are not among those solved here.
            norms = np.sqrt(np.abs(diagonal(self._within.gram[0])))
            aims = np.maximum(most / _USUAL_GROWTH * norms, self._least_errors)
            found = _, solved, regression = self._refined(regression, aims)
            is_full_rank = solved.aliased.sum() <= len(self._excluded) + len(self.hidden.spanned)
            if is_full_rank and _row_error(solved, regression.errors, 0) <= most:
                return found
        return self._refined_for_rows(regression)

    def _refined_for_rows(
        self, regression: PartialRegression
    ) -> tuple[System, Solved, PartialRegression]:
        """Refines twice if the regressors or the residuals prove small beside the basis."""
        aims, hidden = self._least_errors, self.hidden.width
        found = _, solved, regression = self._refined(regression, aims)
        errors = regression.errors
        if _row_error(solved, errors, hidden) <= 10 * _ROW_ERROR or (errors > aims).any():
            return found
        tightening = max(_ROW_ERROR / _row_error(solved, aims, hidden), _MOST_TIGHTENING)
        return self._refined(regression, aims * tightening)

    def _refined(
        self, regression: PartialRegression, aims: Floats
    ) -> tuple[System, Solved, PartialRegression]:
        within = self._within
        regression = self._complement.refined(regression, within.norms[0], aims)
        system = within._replace(
            gram=_without_constant(added(within.gram[0], -regression.explained())),
            abs_error=np.maximum(within.abs_error, regression.errors),
        )
        return system, self._solve(system), regression

    @cached_property
    def _for_rows(self) -> tuple[Sparse, Floats]:
        """The basis's coefficients on the sparse terms, right to the sums' own digits, and the
        norms of the errors in its fitted values.
        """
        assert self._regression is not None
        regression = self._refined_for_rows(self._regression)[2]
        return as_sparse(regression.coef().T), regression.errors

    def _right_hand_sides(self) -> RightHandSides:
        from gramfit.solve.fixed_effects.schur import RightHandSides

        families = families_of(self._basis)
        products = (Products(term, self.sums, families, self._threads) for term in self.sparse)
        return RightHandSides(stacked([each.matrix() for each in products]), self._basis.size)

    @cached_property
    def _complement(self) -> SchurComplement:
        from gramfit.solve.fixed_effects.schur import SchurComplement

        families = {term: term.families(at) for term, at in _placed(self.sparse, 0)}

        def with_others(term: FixedEffect) -> Products:
            others = [each for other, own in families.items() if other is not term for each in own]
            return Products(term, self.sums, others, self._threads, merged=True)

        sizes = [len(term.counts) for term in self.sparse for _ in term.slots]
        return SchurComplement(
            np.hstack([term.squares for term in self.sparse]),
            stacked([with_others(term).matrix() for term in self.sparse]),
            with_others(self.largest).matrix(of_means=True),
            self.largest.squares,
            self.noise,
            np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
            self._threads,
        )


def _without_constant(gram: DDMatrix) -> DDMatrix:
    """As a stack of one. The fixed effects span the constant, of which only rounding is left."""
    gram[0] = gram[:, :, 0] = 0.0
    return gram[None]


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
