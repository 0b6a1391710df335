"""Solving a model that has smooths, as a correction to the fit of its unpenalised columns.

A curve is its penalty's null space, plus all but that many of its B-splines. So the penalties have
full rank and stay banded, and however strong they are, they cannot round the null space away.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import linalg, sparse

from gramfit.base.blas import one_blas_thread
from gramfit.base.caching import cached_property
from gramfit.errors import DataError
from gramfit.solve.double_double import added, high, widened
from gramfit.solve.smooths.curves import UnpenalisedBasis
from gramfit.solve.smooths.factors import BandedEquations, DenseEquations, Residuals
from gramfit.solve.smooths.penalties import Penalties, penalty_of
from gramfit.solve.smooths.reml import Reml, Trial
from gramfit.solve.sparse import Sparse, as_sparse, inner_products, product, stacked
from gramfit.solve.system import ChosenCurve, Smoothing, Solved, System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import DDMatrix, DDVector, Floats, Integers

_LEAST_ERROR = 5e-7  # The strengths are found to about this.
# Float64 would lose a smaller penalty beside rows of like weights. Double-double takes its square.
_WEAKEST = 1e-10
_MOST_ERROR = 1e-5  # Of float64, before the strengths are chosen again in double-double.
_ROUGH = 1e-2  # With more error, even their scan is repeated.
_ALWAYS_DENSE, _MOST_DENSE = 64, 1000  # Coefficients.
_SPANNED = 1e-9  # Of a curve's sums of squares. If no more is left, other columns span it.
_DOMINANT = 0.05  # One row's share of all the weight.
_ROUNDING = 1e-14  # A smaller cosine is what the subtraction of other levels' sums has left.


class Smoothed(Solved):
    """Its factor is of the Bayesian covariance, and is formed only if it is asked for."""

    _log_sp: Floats  # Relative to the rows' weights.
    _dispersion: float | None

    def __init__(
        self, system: System, fitted: Solved, whole_gram: DDMatrix, df: float,
        dispersion: float | None = None, earlier: Solved | None = None,
        chosen: Sequence[ChosenCurve] = (),
    ) -> None:  # fmt: skip
        """`fitted` solves the `unpenalised` system, and leaves `df` degrees of freedom.

        `whole_gram` is from before any fixed effects were absorbed. An `earlier` solution, to the
        same rows with other weights, gives the first strengths and the weights that centre curves.
        A saved model has `chosen` both for good.
        """
        basis = system.basis
        assert isinstance(basis, UnpenalisedBasis)
        width = len(basis.whole_rows) - len(basis.responses)
        columns, gram = Sparse.of(basis.whole_rows[:width]), as_sparse(system.gram[0])
        self._rows, self._to_basis = columns.rounded(basis.size), columns.transposed(basis.size)
        products = self._rows @ gram.rounded(basis.size) @ self._rows.T
        whole = products
        if whole_gram is not system.gram:
            whole = self._rows @ sparse.csr_array(high(whole_gram[0])) @ self._rows.T
        constraints = [each.constraints for each in chosen]
        if isinstance(earlier, Smoothed):
            dispersion = dispersion or earlier._dispersion
            if [each.name for each in earlier.smooths] == [curve.name for curve in basis.curves]:
                constraints = [each.constraints for each in earlier.smooths]
        constraints = constraints or [
            curve.null_space() @ whole[curve.columns, curve.columns] for curve in basis.curves
        ]
        self._dispersion = dispersion

        # The unpenalised columns enter as orthonormal combinations, which float64 can then serve.
        lines = [_placed(c.null_space()[1:], c.columns, width) for c in basis.curves]
        to_columns = sparse.vstack([sparse.identity(width, format="csr")[basis.plain], *lines])
        (aliased,), self._start = fitted.aliased, fitted.coef[0, 0] @ to_columns
        self._orthonormal = np.ascontiguousarray(fitted.whitened[0, ~aliased])
        self._in_columns = fitted.inverse_cholesky[0, ~aliased] @ to_columns
        cross = high(columns(gram(self._orthonormal)))
        lost = np.split(aliased[len(basis.plain) :], np.cumsum([a.shape[0] for a in lines])[:-1])
        self._constrain(basis, constraints, lost, cross)

        sizes = np.bincount([c.term for c in basis.curves], [c.size for c in basis.curves])
        order = sorted(range(len(lost)), key=lambda at: -sizes[basis.curves[at].term])
        curves, squares = [basis.curves[at] for at in order], whole.diagonal().clip(0)
        kept = [_unpinned(curve.null_space(), squares[curve.columns]) for curve in curves]
        self._kept = np.concatenate(
            [c.columns.start + k for c, k in zip(curves, kept, strict=True)]
        )
        size = len(self._kept) + len(self._orthonormal)
        penalties = Penalties(curves, kept, size)
        weights = np.array([squares[curve.columns].mean() or 1.0 for curve in curves])

        def banded() -> BandedEquations:
            own = _pruned(products[self._kept][:, self._kept], squares[self._kept])
            side = cross[:, self._kept]
            joint = sparse.bmat([[own, side.T], [side, sparse.identity(len(side))]], format="csr")
            lead = sum(
                len(k) for c, k in zip(curves, kept, strict=True) if c.term == curves[0].term
            )
            return BandedEquations(joint, penalties, lead)

        def dense() -> DenseEquations:
            splines = Sparse.of([basis.whole_rows[at] for at in self._kept])
            rest = np.vstack([self._orthonormal, -fitted.augmented_coef[0, :1]])
            rows = stacked([splines, as_sparse(rest)])
            errors = abs(rows.rounded(basis.size)) @ system.abs_error[0]
            return DenseEquations(rows.congruence(system.gram)[0], errors[:-1], penalties)

        def residuals(coef: Floats) -> tuple[DDVector, Residuals]:
            augmented = added(fitted.augmented_coef[0, 0], self._in_basis(coef))
            pull = gram(augmented)
            rss = max(float(inner_products(pull[None], augmented[None])[0, 0, 0]), 0.0)
            free = inner_products(self._orthonormal, pull[None])[:, 0, 0]
            return augmented, Residuals(coef, rss, -np.append(columns(pull)[0, self._kept], free))

        def optimum(reml: Reml, near: Trial | None = None) -> Trial | None:
            if chosen:
                reml.fix(np.concatenate([chosen[at].sp for at in order]))
            with one_blas_thread(), suppress(np.linalg.LinAlgError):
                if near:
                    return reml.optimum(near.log_sp, first)
                if isinstance(earlier, Smoothed):
                    # A working model favours whichever optimum it was made at, unless that one
                    # misses a signal. Moving both ways could also cycle.
                    trial = reml.optimum(reml.start + earlier._log_sp, first)
                    trial = reml.global_optimum(trial, only_weaker=True)
                else:
                    trial = reml.global_optimum(reml.optimum(reml.start, first))
                # Again from the residuals in double-double, of which a close fit keeps few digits.
                return reml.optimum(trial, residuals(trial.coef)[1])
            return None

        (_, first), trial = residuals(np.zeros(size)), None
        lightest, has_dominant_rows = _spread_of_weights(system.sums)
        weakest = _WEAKEST * float(np.clip(1e3 * lightest, _WEAKEST, 1.0))
        if size > (_MOST_DENSE if has_dominant_rows else _ALWAYS_DENSE):
            trial = optimum(reml := Reml(banded(), weights, weakest, df, dispersion))
        if size <= _MOST_DENSE and (not trial or trial.error > _MOST_ERROR or trial.is_weakest):
            reml = Reml(dense(), weights, weakest * _WEAKEST, df, dispersion)
            trial = optimum(reml, trial if trial and trial.error < _ROUGH else None) or trial
        if trial is None:
            raise DataError(
                "The rows and the penalties together do not determine the smooths. Raise sp=, "
                "lower k=, or use weights that differ less."
            )
        self._factor, self._log_sp = trial.factor, trial.log_sp - reml.start
        augmented, last = residuals(trial.coef)
        splines, free = self._centred(trial.coef[None], self._start)
        self.coef = (self._start + splines + free @ self._in_columns)[None]
        self.augmented_coef, self.rss = augmented[None, None], np.array([[[last.rss, 0.0]]])
        self.aliased = np.zeros((1, width), np.bool_)
        self.aliased[0, basis.plain] = aliased[: len(basis.plain)]
        self.smoothing_error = max(trial.error, _LEAST_ERROR)
        self.repeats, self.is_refined, self.unpenalised = None, False, fitted
        self.method = trial.factor.method
        self._curves = [
            (curve, trial.sp[penalties.curve_of == at]) for at, curve in enumerate(curves)
        ]
        found, hidden = {}, basis.shown.start
        unexplained = products.diagonal() - (cross**2).sum(axis=0)
        for place, (at, curve) in enumerate(zip(order, curves, strict=True)):
            mine = penalties.curve_of == place
            edf = max(float(trial.edf[mine].sum()), 0.0) + int((~lost[at]).sum())
            sp = (m.sp or s for m, s in zip(curve.margins, trial.sp[mine].tolist(), strict=True))
            shown = slice(curve.columns.start - hidden, curve.columns.stop - hidden)
            is_spanned = unexplained[curve.columns].sum() <= _SPANNED * squares[curve.columns].sum()
            found[at] = Smoothing(
                curve.name, curve.term, curve.margins, shown, edf, tuple(sp), constraints[at],
                is_aliased=bool(is_spanned and lost[at].all()),
            )  # fmt: skip
        self.smooths = tuple(found[at] for at in sorted(found))

    def penalty(self, coef: Floats) -> float:
        return sum(penalty_of(c.margins, sp, coef[c.columns]) for c, sp in self._curves)

    def _constrain(
        self, basis: UnpenalisedBasis, every: list[Floats], lost: list[Any], cross: Floats
    ) -> None:
        """Make each curve orthogonal to its constant, and to any line that other terms span."""
        repeated, constraints = [], []
        for curve, products, flags in zip(basis.curves, every, lost, strict=True):
            own, weighted = (a[np.append(True, flags)] for a in (curve.null_space(), products))
            norms = np.sqrt(np.abs(weighted * own).sum(axis=1, keepdims=True))
            norms[norms == 0] = np.inf
            repeated.append(_placed(own / norms, curve.columns, cross.shape[1]))
            constraints.append(_placed(weighted / norms, curve.columns, cross.shape[1]))
        self._repeated, weighted = sparse.vstack(repeated), sparse.vstack(constraints).toarray()
        self._as_orthonormal = self._repeated @ cross.T
        self._null_vectors = self._repeated.toarray() - self._as_orthonormal @ self._in_columns
        self._excess = weighted.T @ np.linalg.pinv(self._null_vectors @ weighted.T, 1e-9)

    def _centred(self, coef: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        """Rows of REML's coefficients, as multiples of the model's and the orthonormal columns."""
        penalised, free = np.split(coef, [len(self._kept)], axis=1)
        excess = penalised @ self._excess[self._kept] + free @ (self._in_columns @ self._excess)
        excess += 0.0 if start is None else start @ self._excess
        splines = -excess @ self._repeated.toarray()
        splines[:, self._kept] += penalised
        return splines, free + excess @ self._as_orthonormal

    def _in_basis(self, coef: Floats) -> DDVector:
        splines, free = map(widened, self._centred(coef[None], self._start))
        return np.asarray(added(self._to_basis(splines), product(free, self._orthonormal))[0])

    @cached_property
    def unit_variances(self) -> Floats:
        """Without the dense factor: the model's coefficients are REML's plus a low-rank term."""
        count, free = len(self._kept), len(self._orthonormal)
        excess = np.vstack([self._excess[self._kept], self._in_columns @ self._excess])
        left = np.hstack([excess, np.eye(count + free, free, -count)])
        right = np.vstack([-self._null_vectors, self._in_columns])
        with one_blas_thread():
            crossed = (self._factor.solve(left)[:count] * right.T[self._kept]).sum(axis=1)
            root = np.linalg.qr(self._factor.forward(left), mode="r") @ right
            own = self._factor.inverse_diagonal(count)
        variances = (root**2).sum(axis=0)
        variances[self._kept] += own + 2 * crossed
        return np.asarray(variances.clip(0)[None])

    @cached_property
    def _factors(self) -> tuple[Floats, DDMatrix]:
        count, (width, size) = len(self._kept) + len(self._orthonormal), self._rows.shape
        splines, free = self._centred(self._factor.forward(np.eye(count)))
        by_columns, by_basis = np.zeros((1, width, width)), np.zeros((1, width, 2, size))
        by_columns[0, :count] = splines + free @ self._in_columns
        high(by_basis)[0, :count] = splines @ self._rows + free @ high(self._orthonormal)
        return by_columns, by_basis

    @property
    def inverse_cholesky(self) -> Floats:  # type: ignore[override]
        return self._factors[0]

    @property
    def whitened(self) -> DDMatrix:  # type: ignore[override]
        return self._factors[1]

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Without the factor, which is large."""
        names = set(Solved.__slots__) - {"inverse_cholesky", "whitened"}
        own = {name: value for name, value in vars(self).items() if name != "_factors"}
        return own, {name: getattr(self, name) for name in names}


def _spread_of_weights(sums: Sums) -> tuple[float, bool]:
    """The least weight over the mean, and whether float64 would lose it beside a few heavy rows."""
    if (slot := sums.design.layout.weight) < 0:
        return 1.0, False
    lowest, highest = sums.stats.extents[:, slot] / sums.dense[0]
    return float(lowest * sums.n), bool(lowest < _WEAKEST * highest and highest > _DOMINANT)


def _placed(rows: Floats | Integers, columns: slice, width: int) -> Any:
    own = sparse.csr_array(rows.astype(np.float64))
    return sparse.csr_array((own.data, own.indices + columns.start, own.indptr), (len(rows), width))


def _unpinned(null_space: Integers, squares: Floats) -> Integers:
    """All the functions but a few, far apart and with many rows, that the null space stands for."""
    scales = np.sqrt(squares / (squares.max() or 1.0)) + 1e-6
    pivots = linalg.qr(null_space * scales, mode="r", pivoting=True)[1]
    return np.sort(pivots[len(null_space) :]).astype(np.int64)


def _pruned(products: Any, squares: Floats) -> Any:
    entries, norms = products.tocoo(), np.sqrt(squares)
    entries.data[np.abs(entries.data) < _ROUNDING * norms[entries.row] * norms[entries.col]] = 0.0
    entries.eliminate_zeros()
    return entries
