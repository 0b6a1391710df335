"""Solving a stack of normal equations that share a basis."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.design.coding import Subterm
from gramfit.design.factors import PSpline
from gramfit.formula import Formula
from gramfit.solve import indicators, rounding
from gramfit.solve.basis import Basis, BasisKey
from gramfit.solve.double_double import diagonal, high
from gramfit.solve.echelon import Echelon
from gramfit.solve.factorisation import LAPACK_FROM, Regression, is_diagonal
from gramfit.solve.reorthogonalisation import reorthogonalised
from gramfit.solve.sparse import Sparse
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats
from gramfit_kernels.arrays import DDMatrix, DDVector, Flags, Floats
from gramfit_kernels.noise import MOST_NOISE, for_rank_test


class ChosenCurve(NamedTuple):
    """What was chosen for a curve or a surface, beyond what its sums determine."""

    sp: tuple[float, ...]
    constraints: Floats


class Smoothing(NamedTuple):
    """How one curve or surface was smoothed."""

    name: str
    term: int
    margins: tuple[PSpline, ...]
    columns: slice  # Among those that are shown.
    edf: float  # The effective degrees of freedom.
    sp: tuple[float, ...]  # For each margin.
    constraints: Floats  # The rows of its null space, times its Gram matrix. They centre it.
    is_aliased: bool  # Whether, on these rows, the unpenalised terms and fixed effects span it.

    @property
    def size(self) -> int:
        return int(self.columns.stop - self.columns.start)


@dataclass(slots=True)
class Solved:
    """Arrays whose first axis is the system. k counts the model's columns, and s the basis."""

    aliased: Flags  # (k,)
    coef: Floats  # (responses, k), 0 where aliased.
    augmented_coef: DDVector  # (responses, 2, s): Xβ − y, as a combination of the basis.
    rss: Floats  # (responses, 2)
    inverse_cholesky: Floats  # (k, k): R, such that RᵀR is the inverse of XᵀWX.
    whitened: (
        DDMatrix  # (k, 2, s): the same for the basis, and so orthonormal columns in its terms.
    )
    repeats: indicators.Repeats | None = None  # Only for a single system.
    method: str = ""  # Of the factorisation: "diagonal", "LAPACK" or "double-double".
    smooths: tuple[Smoothing, ...] = ()
    smoothing_error: float = 0.0  # Relative, in the variances.
    unpenalised: Solved | None = None  # With smooths, the fit of the other columns alone.
    is_refined: bool = False  # Whether a pass over the rows has corrected it.

    @property
    def unit_variances(self) -> Floats:
        """(k,): the diagonal of the inverse of XᵀWX."""
        return np.asarray((self.inverse_cholesky**2).sum(axis=1))

    @property
    def basis_inverse_cholesky(self) -> Floats:
        return high(self.whitened)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        coefficients = self.aliased, self.coef, self.augmented_coef
        return *coefficients, self.rss, self.inverse_cholesky, self.whitened

    def penalty(self, coef: Floats) -> float:
        """What the smooths' penalties would add for these coefficients."""
        return 0.0

    def with_systems(self, chosen: Flags, others: Solved) -> Solved:
        """A copy in which the others stand for the chosen systems."""
        arrays: list[Any] = [array.copy() for array in self.arrays]
        for array, part in zip(arrays, others.arrays, strict=True):
            array[chosen] = part
        return Solved(*arrays)


class System(NamedTuple):
    """The Gram matrices of a basis, the size of their errors, and how to solve them."""

    basis: Basis
    sums: Sums
    gram: DDMatrix  # (systems, s, 2, s)
    norms: Floats  # (systems, s)
    abs_error: Floats  # (systems, s)

    @staticmethod
    def of(basis: Basis, sums: Sums) -> System:
        gram, squares = basis.gram(sums)
        return System(basis, sums, gram, *rounding.of_sums(basis, sums, squares))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled without its basis, which is quick to make again."""
        model = self.basis.model
        own = (
            None
            if model is self.sums.design
            else (model.formula, model.subterms, model.instruments)
        )
        return _restored, (own, self.sums, self.gram, self.norms, self.abs_error)

    def among(self, chosen: Flags) -> System:
        return System(self.basis, self.sums, *(each[chosen] for each in self[2:]))

    def stored_error(self, unrounded: Sequence[int] = ()) -> Floats:
        """(systems, s): each function's error from the rounding of its variables."""
        return rounding.of_values(self.basis, self.sums, self.norms, column_stats.STORED, unrounded)

    def noise(self) -> Floats:
        """(systems, s): that error and the error of the sums together."""
        return np.array(np.hypot(self.stored_error(), self.abs_error))

    def of_responses(self, sizes: Floats) -> Floats:
        """(systems, responses): a bound on each centred response, given one on each function."""
        rows = self.basis.response_rows(self.sums.centres)
        bounds = np.zeros((len(sizes), len(rows)))
        for bound, row in zip(bounds.T, rows, strict=True):
            for function in filter(None, row):
                bound += abs(float(row[function])) * sizes[:, function]
        return bounds

    def has_orthogonal_columns(self) -> bool:
        """Whether the first system's columns, as the formula writes them, are orthogonal."""
        return is_diagonal(*self._as_written(self.stored_error()[0]))

    def vanishing_columns(self) -> Flags:
        """Which of the first system's columns are zero within rounding, once demeaned."""
        noise = self.noise()[0]
        noise[0] = 0.0
        gram, sizes = self._as_written(noise)
        return np.array(diagonal(gram) <= (cholesky.MARGIN * sizes) ** 2)

    def _as_written(self, noise: Floats) -> tuple[DDMatrix, Floats]:
        """The Gram matrix and the noise of the model's columns, given the noise of the basis."""
        rows = self.basis.rows(self.sums.centres)[: self.basis.width]
        sizes = [sum(abs(float(value)) * noise[at] for at, value in row.items()) for row in rows]
        return Sparse.of(rows).congruence(self.gram[:1])[0], np.array(sizes)

    def echelon(self, excluded: frozenset[int] = frozenset()) -> Echelon:
        """Its rows are in the basis's order of elimination."""
        centres = self.sums.centres
        last, key = _last_echelon.get(self.basis.key), (centres.tobytes(), excluded)
        if last and last[0] == key and last[1].suits(self.norms):
            return last[1]
        rows, norms = self.basis.rows(centres), self.norms.max(axis=0)
        if (order := self.basis.elimination_order) is not None:
            rows[: len(order)] = [rows[column] for column in order]
            excluded = frozenset(np.argsort(order)[list(excluded)].tolist())
        echelon = Echelon(rows, self.basis.width, norms, excluded)
        _last_echelon[self.basis.key] = key, echelon
        return echelon

    def solve(
        self,
        excluded: frozenset[int] = frozenset(),
        spanned: Sequence[int] = (),
        whole_gram: DDMatrix | None = None,
    ) -> Solved:
        """Solve without the excluded columns, and without the later of any that are collinear.

        The `spanned` columns are known to be aliased, yet may be subtracted from the others.
        `whole_gram` is the Gram matrix before any fixed effects were absorbed.
        """
        whole = self.gram if whole_gram is None else whole_gram
        solved = self._solve(excluded, spanned, whole)
        if len(self.gram) > 1 or np.count_nonzero(solved.aliased) <= len(excluded) + len(spanned):
            return solved
        # The errors of x and x² are correlated, and may cancel. Repeat the rank test with that.
        slots, suspects = rounding.correlated_slots(self.basis, self.sums), solved.aliased[0]
        order = self.basis.elimination_order
        order = np.arange(len(suspects), dtype=np.int32) if order is None else order
        while slots:
            solved = self._solve(excluded, spanned, whole, slots)
            # Each row of the factor is a column orthogonalised against the earlier ones, of norm 1.
            noise = rounding.of_combinations(
                self.basis, self.sums, slots, high(whole[0]), solved.basis_inverse_cholesky[0]
            )
            noisy = order[cholesky.MARGIN * noise[order] >= 1]
            if not len(noisy):
                break
            # A noisy column adds noise to later ones, so drop one at a time while solving is cheap.
            at_once = noisy[suspects[noisy]].tolist() if len(suspects) >= LAPACK_FROM else []
            excluded = excluded.union([int(noisy[0]), *at_once])
        return solved

    def _solve(
        self,
        excluded: frozenset[int],
        spanned: Sequence[int],
        whole: DDMatrix,
        unrounded: Sequence[int] = (),
    ) -> Solved:
        """As `solve`, with the errors of the `unrounded` slots left out of the rank test."""
        echelon, k, is_single = self.echelon(excluded), self.basis.width, len(self.gram) == 1
        noise = self.stored_error(unrounded)
        for_rank_test(np.ascontiguousarray(self.abs_error), noise)
        noise = echelon.noise(noise)
        if spanned:  # Hidden columns have the same places in either order.
            noise[:, spanned] = MOST_NOISE
        found = Regression.of(echelon.congruence(self.gram), noise)
        basis, dropped = echelon.to_basis(found.rows), np.count_nonzero(found.aliased)
        # If the columns span the whole basis, then its functions are independent.
        may_depend = is_single and basis.shape[1] - dropped < self.basis.size
        if may_depend and (
            better := reorthogonalised(found, basis[0], self.gram, self.abs_error[0])
        ):
            found, basis = better, echelon.to_basis(better.rows)

        columns, aliased, used = echelon.to_columns(found.rows), found.aliased, echelon.used
        if (order := self.basis.elimination_order) is not None:
            back = np.argsort(order)
            rows = np.append(back, np.arange(k, basis.shape[1]))
            columns, basis = columns[:, rows].take(back, axis=3), basis[:, rows]
            aliased, used = aliased[:, back], used[back]
        if not dropped:
            return _solved(found, aliased, columns, basis)

        # Solve again if a kept column uses an aliased one, unless that one only repeats others.
        to_exclude, repeats = aliased & used, None
        to_exclude[:, list(spanned)] = False
        if to_exclude.any() and not self.sums.design.by:
            unusable = aliased[0].copy()
            unusable[:1] &= not spanned  # The absorbed intercept may be part of a repeat.
            repeats = indicators.repeats_among(
                to_exclude[0], unusable, self.basis, self.sums.centres, whole
            )
            to_exclude[0, list(repeats)] = False
            columns = indicators.passed_on(np.ascontiguousarray(columns), repeats, k)
        solved = _solved(found, aliased, columns, basis, repeats)
        for chosen, pattern in _alike(to_exclude):
            again = self.among(chosen)._solve(excluded.union(pattern), spanned, whole, unrounded)
            if is_single:
                return again
            solved = solved.with_systems(chosen, again)
        return solved


def _solved(
    found: Regression,
    aliased: Flags,
    columns: DDMatrix,
    basis: DDMatrix,
    repeats: indicators.Repeats | None = None,
) -> Solved:
    """Given the regression's rows as combinations of the model's columns, and of the basis."""
    k = aliased.shape[1]
    rounded = columns[:, :, 0, :k].copy()
    coef, augmented = rounded[:, k:], np.ascontiguousarray(basis[:, k:])
    factors = rounded[:, :k], np.ascontiguousarray(basis[:, :k])
    return Solved(aliased, coef, augmented, found.rss, *factors, repeats, found.method)


def _alike(flags: Flags) -> Iterator[tuple[Flags, list[int]]]:
    """Each set of systems that flag the same columns, if any, and those columns."""
    if flags.any():
        patterns, pattern_of = np.unique(flags, axis=0, return_inverse=True)
        for number in np.flatnonzero(patterns.any(axis=1)):
            yield pattern_of == number, np.flatnonzero(patterns[number]).tolist()


def _restored(
    own: tuple[Formula, tuple[Subterm, ...], tuple[Subterm, ...]] | None, sums: Sums, *rest: Any
) -> System:
    model = sums.design
    if own is not None:
        model = replace(model.submodel(own[0]), subterms=own[1], instruments=own[2])
    return System(Basis.of(model, sums), sums, *rest)


_last_echelon: weakref.WeakKeyDictionary[BasisKey, tuple[object, Echelon]] = (
    weakref.WeakKeyDictionary()
)
