"""Solving a stack of normal equations that share a basis."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from gramfit.design.coding import Coded
from gramfit.formula import Formula
from gramfit.solve import indicators, rounding
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import high, low
from gramfit.solve.echelon import Echelon
from gramfit.solve.factorisation import LAPACK_FROM, solve_normal_equations
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats
from gramfit_kernels.arrays import Flags, Floats

_MOST_NOISE = 1e150  # Its square is finite, and exceeds that of any column that can be summed.


@dataclass(slots=True)
class Solved:
    """Arrays whose first axis is the system. k counts the model's columns, and s the basis."""

    aliased: Flags  # (k,)
    coef: Floats  # (responses, k), 0 where aliased.
    augmented_coef: Floats  # (responses, 2, s): the weights of the basis that make Xβ − y.
    rss: Floats  # (responses, 2)
    inverse_cholesky: Floats  # (k, k): R, such that RᵀR is the inverse of XᵀWX.
    basis_inverse_cholesky: Floats  # (k, s): the same for the centred basis.
    basis_inverse_cholesky_low: Floats  # Its low words.
    repeats: indicators.Repeats | None = None  # Only for a single system.
    method: str = ""  # Of the factorisation: "diagonal", "LAPACK" or "double-double".

    @property
    def unit_variances(self) -> Floats:
        """(k,): the diagonal of the inverse of XᵀWX."""
        return np.asarray((self.inverse_cholesky**2).sum(axis=1))


class System(NamedTuple):
    """The Gram matrices of a basis, the size of their errors, and how to solve them."""

    basis: Basis
    sums: Sums
    gram: Floats  # (systems, s, 2, s)
    norms: Floats  # (systems, s)
    abs_error: Floats  # (systems, s)

    @staticmethod
    def of(basis: Basis, sums: Sums) -> System:
        gram, squares = basis.gram(sums)
        norms = np.sqrt(np.abs(squares))
        return System(basis, sums, gram, norms, rounding.of_sums(basis, sums, norms))

    def __reduce__(self) -> tuple[Any, ...]:
        """A basis holds threads' scratch memory, so it is made afresh."""
        model = self.basis.model
        own = None if model is self.sums.design else (model.formula, model.runs)
        return _restored, (own, self.sums, self.gram, self.norms, self.abs_error)

    def echelon(self, excluded: Collection[int] = ()) -> Echelon:
        """Its rows are in the basis's order of elimination."""
        centres = self.sums.centres
        last = _last_echelon.get(self.basis)
        if last and not excluded and last[0] == centres.tobytes():
            return last[1]
        rows, norms = self.basis.rows(centres), self.norms.max(axis=0)
        if (order := self.basis.elimination_order) is not None:
            rows[: len(order)] = [rows[column] for column in order]
            excluded = set(np.argsort(order)[list(excluded)].tolist())
        echelon = Echelon(rows, self.basis.width, norms, excluded)
        if not excluded and not echelon.depends_on_norms:
            _last_echelon[self.basis] = centres.tobytes(), echelon
        return echelon

    def solve(
        self,
        excluded: frozenset[int] = frozenset(),
        spare: Sequence[int] = (),
        whole_gram: Floats | None = None,
    ) -> Solved:
        """Solve without the excluded columns, and without the later of any that are collinear.

        The `spare` columns are known to be aliased, yet may be taken from the others.
        `whole_gram` is the Gram matrix before any fixed effects were absorbed.
        """
        whole = self.gram if whole_gram is None else whole_gram
        solved = self._solve(excluded, spare, whole)
        if len(self.gram) > 1 or np.count_nonzero(solved.aliased) <= len(excluded) + len(spare):
            return solved
        # The errors of x and x² are correlated, and may cancel. Repeat the rank test with that.
        slots, suspects = rounding.correlated_slots(self.basis, self.sums), solved.aliased[0]
        gram = high(whole[0])
        order = self.basis.elimination_order
        order = np.arange(len(suspects), dtype=np.int32) if order is None else order
        while slots:
            solved = self._solve(excluded, spare, whole, slots)
            # Each row of the factor is a column orthogonalised against the earlier ones, of norm 1.
            noise = rounding.of_combinations(
                self.basis, self.sums, slots, gram, solved.basis_inverse_cholesky[0]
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
        spare: Sequence[int],
        whole: Floats,
        unrounded: Sequence[int] = (),
    ) -> Solved:
        echelon, k = self.echelon(excluded), self.basis.width
        reduced = echelon.forward.congruence(self.gram)
        count, responses = len(reduced), reduced.shape[1] - k
        stored = rounding.of_values(
            self.basis, self.sums, self.norms, column_stats.STORED, unrounded
        )
        variances = np.zeros((count, 2, self.basis.size))
        high(variances)[:] = np.minimum(np.hypot(stored, self.abs_error / 8), _MOST_NOISE) ** 2
        noise = np.sqrt(high(echelon.squared(variances))[:, :k])
        if spare:  # Hidden columns have the same places in either order.
            noise[:, spare] = _MOST_NOISE

        (inverse, aliased, method), beta, rss = solve_normal_equations(reduced, noise)
        # The coefficients and the factor are combinations of the reduced rows, mapped together.
        both = np.zeros((count, responses + k, 2, k + responses))
        both[:, :responses, :, :k], both[:, responses:, :, :k] = beta, inverse
        for response in range(responses):
            high(both)[:, response, k + response] = -1.0
        columns, basis, used = echelon.to_columns(both), echelon.to_basis(both), echelon.used
        if (order := self.basis.elimination_order) is not None:
            back = np.argsort(order)
            rows = np.append(np.arange(responses), responses + back)
            columns, basis = columns[:, rows].take(back, axis=3), basis[:, rows]
            aliased, used = aliased[:, back], used[back]
        misused, repeats = None, None  # Aliased columns that were used to reduce others.
        if np.count_nonzero(aliased):
            misused = aliased & used
            misused[:, list(spare)] = False
            if misused.any() and not self.sums.design.by:
                dropped = aliased[0].copy()
                dropped[:1] &= not spare  # The absorbed intercept may be part of a repeat.
                repeats = indicators.repeats_among(
                    misused[0], dropped, self.basis, self.sums.centres, whole
                )
                misused[0, list(repeats)] = False
                columns = indicators.passed_on(np.ascontiguousarray(columns), repeats, k)
        columns = high(columns)[:, :, :k].copy()
        solved = Solved(
            aliased,
            columns[:, :responses],
            np.ascontiguousarray(basis[:, :responses]),
            rss,
            columns[:, responses:],
            high(basis)[:, responses:].copy(),
            low(basis)[:, responses:],
            repeats,
            method,
        )
        if misused is not None:
            self._solve_again(solved, misused, excluded, spare, whole, unrounded)
        return solved

    def _solve_again(
        self, solved: Solved, misused: Flags, excluded: frozenset[int], *how: Any
    ) -> None:
        """A column that proved aliased must have no part in the others, so reduce without it."""
        if not misused.any():
            return
        patterns, pattern_of = np.unique(misused, axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            if pattern.any():
                chosen = pattern_of == number
                part = System(
                    self.basis,
                    self.sums,
                    self.gram[chosen],
                    self.norms[chosen],
                    self.abs_error[chosen],
                )
                again = part._solve(excluded.union(np.flatnonzero(pattern).tolist()), *how)
                solved.repeats = again.repeats
                for field in fields(Solved)[:-2]:
                    getattr(solved, field.name)[chosen] = getattr(again, field.name)


def _restored(own: tuple[Formula, tuple[Coded, ...]] | None, sums: Sums, *rest: Any) -> System:
    model = sums.design if own is None else replace(sums.design.submodel(own[0]), runs=own[1])
    return System(Basis.of(model, sums), sums, *rest)


_last_echelon: weakref.WeakKeyDictionary[Basis, tuple[bytes, Echelon]] = weakref.WeakKeyDictionary()
