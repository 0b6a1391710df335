"""Solving a stack of normal equations that share a basis."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.design.coding import Coded
from gramfit.formula import Formula
from gramfit.solve import indicators, rounding
from gramfit.solve.basis import Basis
from gramfit.solve.echelon import Echelon
from gramfit.sums.sums import Sums
from gramfit_kernels import cholesky, column_stats
from gramfit_kernels.arrays import Flags, Floats

ORTHOGONAL = 1e-11  # The largest cosine between two columns that counts as a right angle.
_LAPACK_FROM = 200  # Columns. Below this, double-double takes only milliseconds.
_MOST_NOISE = 1e150  # Its square is finite, and it blurs any column whose squares are.
MOST_INFLATION = 1e4  # Of a variance, for a float64 inverse to keep 12 digits.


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

    @property
    def root(self) -> Floats:
        return self.inverse_cholesky

    @property
    def basis_root(self) -> Floats:
        return self.basis_inverse_cholesky

    @property
    def basis_root_low(self) -> Floats:
        return self.basis_inverse_cholesky_low

    @property
    def residual(self) -> Floats:
        return self.augmented_coef


@dataclass(slots=True)
class System:
    """The Gram matrices of a basis, the size of their errors, and how to solve them."""

    basis: Basis
    sums: Sums
    gram: Floats  # (systems, s, 2, s)
    norms: Floats  # (systems, s)
    abs_error: Floats  # (systems, s)
    start: str = ""  # Where solving began: "diagonal", "LAPACK" or "double-double".

    @staticmethod
    def of(basis: Basis, sums: Sums, gram: Floats, reach: Floats) -> System:
        norms = np.sqrt(np.abs(reach))
        return System(basis, sums, gram, norms, rounding.of_sums(basis, sums, norms))

    def __reduce__(self) -> tuple[Any, ...]:
        """A basis holds threads' scratch memory, so it is made afresh."""
        model = self.basis.model
        own = None if model is self.sums.design else (model.formula, model.runs)
        return _restored, (own, self.sums, self.gram, self.norms, self.abs_error, self.start)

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
        gram = whole[0, :, 0]
        order = self.basis.elimination_order
        order = np.arange(len(suspects), dtype=np.int32) if order is None else order
        while slots:
            solved = self._solve(excluded, spare, whole, slots)
            # Each row of the root is what is new in its column, scaled to length 1.
            noise = rounding.of_combinations(
                self.basis, self.sums, slots, gram, solved.basis_inverse_cholesky[0]
            )
            blurred = order[cholesky.MARGIN * noise[order] >= 1]
            if not len(blurred):
                break
            # A blurred column blurs later ones, so each has its own trial while solving is cheap.
            hasty = blurred[suspects[blurred]].tolist() if len(suspects) >= _LAPACK_FROM else []
            excluded = excluded.union([int(blurred[0]), *hasty])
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
        variances[:, 0] = np.minimum(np.hypot(stored, self.abs_error / 8), _MOST_NOISE) ** 2
        noise = np.sqrt(echelon.squared(variances)[:, 0, :k])
        if spare:  # Hidden columns have the same places in either order.
            noise[:, spare] = _MOST_NOISE

        rss = np.empty((count, responses, 2))
        for self.start, begin in STARTS:
            if (begun := begin(reduced, noise)) is not None:
                beta = np.zeros((count, responses, 2, k))
                if cholesky.refine(reduced, begun[0], np.empty((2, k)), beta, rss):
                    break
        assert begun is not None
        root, aliased = begun
        # The residuals and the root are combinations of the reduced rows, and are mapped together.
        both = np.zeros((count, responses + k, 2, k + responses))
        both[:, :responses, :, :k], both[:, responses:, :, :k] = beta, root
        for response in range(responses):
            both[:, response, 0, k + response] = -1.0
        columns, basis, used = echelon.to_columns(both), echelon.to_basis(both), echelon.used
        if (order := self.basis.elimination_order) is not None:
            back = np.argsort(order)
            rows = np.append(np.arange(responses), responses + back)
            columns, basis = columns[:, rows].take(back, axis=3), basis[:, rows]
            aliased, used = aliased[:, back], used[back]
        tainted, repeats = None, None
        if np.count_nonzero(aliased):
            tainted = aliased & used
            tainted[:, list(spare)] = False
            if tainted.any() and not self.sums.design.by:
                dropped = aliased[0].copy()
                dropped[:1] &= not spare  # The absorbed intercept may be part of a repeat.
                repeats = indicators.repeats_among(
                    tainted[0], dropped, self.basis, self.sums.centres, whole
                )
                tainted[0, list(repeats)] = False
                columns = indicators.passed_on(np.ascontiguousarray(columns), repeats, k)
        columns = columns[:, :, 0, :k].copy()
        solved = Solved(
            aliased,
            columns[:, :responses],
            np.ascontiguousarray(basis[:, :responses]),
            rss,
            columns[:, responses:],
            basis[:, responses:, 0].copy(),
            basis[:, responses:, 1],
            repeats,
        )
        if tainted is not None:
            self._solve_again(solved, tainted, excluded, spare, whole, unrounded)
        return solved

    def _solve_again(
        self, solved: Solved, tainted: Flags, excluded: frozenset[int], *how: Any
    ) -> None:
        """A column that proved aliased must have no part in the others, so reduce without it."""
        if not tainted.any():
            return
        patterns, pattern_of = np.unique(tainted, axis=0, return_inverse=True)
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
                for field in fields(Solved)[:-1]:
                    getattr(solved, field.name)[chosen] = getattr(again, field.name)


def _restored(own: tuple[Formula, tuple[Coded, ...]] | None, sums: Sums, *rest: Any) -> System:
    model = sums.design if own is None else replace(sums.design.submodel(own[0]), runs=own[1])
    return System(Basis.of(model, sums), sums, *rest)


_last_echelon: weakref.WeakKeyDictionary[Basis, tuple[bytes, Echelon]] = weakref.WeakKeyDictionary()


def _cosines(gram: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The cosines between the columns, and one over their norms; 0 for a column that is noise."""
    k = len(noise)
    squares = gram[:k, 0, :k].diagonal()
    present = squares > (cholesky.MARGIN * noise) ** 2
    scales = present / np.sqrt(np.where(present, squares, 1.0))
    cosines = gram[:k, 0, :k] * scales * scales[:, None]
    np.fill_diagonal(cosines, 0.0)
    return cosines, scales


def is_diagonal(gram: Floats, noise: Floats) -> bool:
    return bool(np.abs(_cosines(gram, noise)[0]).max() <= ORTHOGONAL)


def _in_two_words(root: Floats, scales: Floats) -> tuple[Floats, Flags]:
    return np.stack([root, np.zeros_like(root)], axis=1)[None], (scales == 0)[None]


def _from_diagonal(grams: Floats, noise: Floats) -> tuple[Floats, Flags] | None:
    if len(grams) > 1 or noise.shape[1] < 2:
        return None
    (a, _), (b, c) = grams[0, :2, 0, :2].tolist()
    if b * b > ORTHOGONAL**2 * a * c:  # Nearly always settles it.
        return None
    cosines, scales = _cosines(grams[0], noise[0])
    if np.abs(cosines).max() > ORTHOGONAL:
        return None
    return _in_two_words((np.diag(scales > 0) - np.tril(cosines)) * scales, scales)


def _from_lapack(grams: Floats, noise: Floats) -> tuple[Floats, Flags] | None:
    if len(grams) > 1 or noise.shape[1] < _LAPACK_FROM:
        return None
    from scipy.linalg import lapack

    cosines, scales = _cosines(grams[0], noise[0])
    np.fill_diagonal(cosines, 1.0)
    with one_blas_thread():
        lower, failed = lapack.dpotrf(cosines, lower=True)
        root, singular = lapack.dtrtri(lower, lower=True)
    squares = root**2
    if failed or singular or not squares.sum(axis=0).max() <= MOST_INFLATION:
        return None
    if (squares * (cholesky.MARGIN * noise[0] * scales) ** 2).sum(axis=1).max() >= 1:
        return None
    return _in_two_words(np.ascontiguousarray(root * scales), scales)


def _from_double_double(grams: Floats, noise: Floats) -> tuple[Floats, Flags]:
    count, k = noise.shape
    roots, aliased = np.zeros((count, k, 2, k)), np.empty((count, k), np.bool_)
    cholesky.factor(grams, noise, np.empty((k + 1, 2, k)), roots, aliased)
    return roots, aliased


STARTS = (
    ("diagonal", _from_diagonal),
    ("LAPACK", _from_lapack),
    ("double-double", _from_double_double),
)
