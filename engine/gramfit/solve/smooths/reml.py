"""Choosing the penalties' strengths λ by restricted maximum likelihood (Wood, 2011).

With H = XᵀWX + Σ λ·S, and D the residual sum of squares plus the penalties, the criterion is
D/φ + log|H| − log|Σ λ·S|. If the dispersion φ is unknown, df·log(D) replaces D/φ.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gramfit.base.caching import cached_property
from gramfit.design.factors import PSpline
from gramfit.solve.rounding import EPSILON
from gramfit.solve.smooths.banded import BandedCholesky
from gramfit.solve.smooths.curves import Curve
from gramfit_kernels.arrays import Flags, Floats, Integers

_STRONGEST = 1e5  # Of a penalty's least eigenvalue above zero, over the rows' weight.
_FIRST_STEPS, _MOST_STEPS = 4, 100
_LONGEST, _SHORT, _DIFFERENCE, _TOLERANCE = 5.0, 0.05, 1e-3, 1e-6  # Changes in log(λ).
_NO_EDF = 1e-4  # A penalty that leaves less than this is as good as infinite.
_LEAST_BANDED = 200
_SPACING = 3.0  # Of the grid in log(λ) on which other minima are sought.
_CLEARLY_LOWER = 2.0  # In the criterion. With few rows, an interpolant is often slightly lower.
_MOST_SCANNED, _MANY_ROWS = 500, 20  # Coefficients; and rows for each.


class Residuals(NamedTuple):
    """Those of some coefficients, from which others are found as a correction."""

    coef: Floats
    rss: float
    scores: Floats  # XᵀW·residuals


class Reml:
    """The coefficients are those `kept` of each curve in turn, and then the unpenalised ones."""

    def __init__(
        self, gram: Any, curves: Sequence[Curve], kept: Sequence[Integers], weights: Floats,
        weakest: float, df: float, dispersion: float | None,
    ) -> None:  # fmt: skip
        """`weights` are each curve's mean sum of squares, and λ is at least `weakest` times it."""
        self.gram, self.df, self.dispersion = gram, df, dispersion
        counts = [len(curve.margins) for curve in curves]
        self.curve_of = np.repeat(np.arange(len(curves)), counts)
        self._axis_of = np.concatenate([np.arange(count) for count in counts])
        parts, places, entries, start = list[Any](), [], [], 0
        for curve, own in zip(curves, kept, strict=True):
            for axis in range(len(curve.margins)):
                part = _differences_along(curve.margins, axis)[:, own]
                part = sparse.csr_array(
                    (part.data, part.indices + start, part.indptr), (part.shape[0], gram.shape[0])
                )
                square = (part.T @ part).tocoo()
                places.append(np.stack([square.row, square.col, np.full(square.nnz, len(parts))]))
                entries.append(square.data)
                parts.append(part)
            start += len(own)
        self.differences = sparse.vstack(parts, format="csr")
        self.owners = np.repeat(np.arange(len(parts)), [part.shape[0] for part in parts])
        self.places, self.entries = np.hstack(places), np.concatenate(entries)
        self.eigenvalues = [_eigenvalues(curve.margins) for curve in curves]

        lead = sum(
            len(own) for c, own in zip(curves, kept, strict=True) if c.term == curves[0].term
        )
        pattern = (abs(gram) + abs(self.differences.T @ self.differences))[:lead, :lead].tocoo()
        bandwidth = int((pattern.row - pattern.col).max())
        self.band = (lead, bandwidth) if lead > max(_LEAST_BANDED, 2 * bandwidth) else (0, 0)

        softest = [row[row > 0].min() for each in self.eigenvalues for row in each]
        given = np.array([m.sp or np.nan for curve in curves for m in curve.margins])
        scales, self._is_given = np.log(weights[self.curve_of]), given > 0
        lowest, highest = scales + np.log(weakest), scales + np.log(_STRONGEST / np.array(softest))
        # Only in a surface can one huge penalty drown, by its rounding, what another must decide.
        is_surface = np.repeat(counts, counts) > 1
        fixed = np.clip(np.log(given), lowest, highest + np.where(is_surface, 0, 10))
        self._bounds = np.where(self._is_given, fixed, [lowest, highest])
        self.start = scales - 2

    def fix(self, sp: Floats) -> None:
        """Take these strengths as given."""
        self._bounds = np.array([np.clip(np.log(sp), *self._bounds)] * 2)
        self._is_given = np.ones_like(self._is_given)

    def global_optimum(self, residuals: Residuals) -> Trial:
        """With few rows, a fast oscillation has one minimum as noise and another as signal.

        So each curve's strength is scanned in turn. A large model scans them together, if at all.
        """
        best, size = self.optimum(self.start, residuals), self.gram.shape[0]
        scans = [self.curve_of == curve for curve in np.unique(self.curve_of[~self._is_given])]
        if size > _MOST_SCANNED:
            scans = [~self._is_given] if scans and self.df < _MANY_ROWS * size else []
        for moved in scans:
            for start in self._other_minima(best, moved):
                with suppress(np.linalg.LinAlgError):
                    other = self.optimum(start, residuals)
                    best = other if other.criterion < best.criterion - _CLEARLY_LOWER else best
        return best

    def _other_minima(self, trial: Trial, moved: Flags) -> Floats:
        """The local minima on a grid in the `moved` strengths, but for that around the trial."""
        count = round((self.start - self._bounds[0])[moved].max() / _SPACING) + 2
        shifts = _SPACING * (4 - np.arange(count)[::-1, None])
        grid = np.where(moved, self.start + shifts, trial.log_sp).clip(*self._bounds)
        values = np.full(len(grid), np.inf)
        for at, log_sp in enumerate(grid):
            with suppress(np.linalg.LinAlgError):
                values[at] = Trial(self, log_sp, trial.residuals).criterion
        padded = np.pad(values, 1, constant_values=np.inf)
        is_minimum = (values < padded[:-2]) & (values <= padded[2:])
        nearest = np.abs((grid - trial.log_sp).sum(axis=1)).argmin()
        is_minimum[nearest] &= values[nearest] < trial.criterion
        return grid[is_minimum]

    def optimum(self, start: Floats | Trial, residuals: Residuals) -> Trial:
        """A few of Fellner and Schall's updates, and then Newton's method with step halving."""
        if isinstance(start, Trial):
            trial, first = Trial(self, start.log_sp, residuals, start), _FIRST_STEPS
        else:
            trial, first = Trial(self, np.clip(start, *self._bounds), residuals), 0
        slopes = None
        for number in range(first, _MOST_STEPS):
            gradient = trial.penalties / trial.dispersion - trial.edf
            lowest, highest = self._bounds
            is_straight = (trial.log_sp >= highest) | (trial.edf < max(_NO_EDF, trial.rounding))
            free = np.where(gradient > 0, trial.log_sp > lowest, ~is_straight)
            free &= np.abs(gradient) > (_TOLERANCE * trial.edf.clip(0.1, 1)).clip(trial.rounding)
            if not free.any() or not (self.dispersion or self.df > 0):
                break
            step = np.log(trial.edf.clip(1e-100) / (gradient + trial.edf).clip(1e-100)) * free
            if number >= _FIRST_STEPS or np.abs(step).max() < 0.5:
                slopes = self._edf_slopes(trial) if slopes is None else slopes
                moves = free | ((lowest < trial.log_sp) & ~is_straight)
                values, vectors = np.linalg.eigh((trial.curvature() - slopes)[moves][:, moves])
                step[moves] = vectors @ (-gradient[moves] @ vectors / np.abs(values).clip(1e-8))
                step *= min(1.0, _LONGEST / np.abs(step).max())
            better = self._descended(trial, step.clip(-_LONGEST, _LONGEST), gradient)
            if better is None:
                break
            slopes = slopes if np.abs(better.log_sp - trial.log_sp).max() < _SHORT else None
            trial = better
        return trial

    def _descended(self, trial: Trial, step: Floats, gradient: Floats) -> Trial | None:
        """Rounding may hide a short step's gain, so that is judged by the gradient too."""
        while (length := np.abs(step).max()) > _TOLERANCE:
            with suppress(np.linalg.LinAlgError):
                new = Trial(self, np.clip(trial.log_sp + step, *self._bounds), trial.residuals)
                if new.criterion < trial.criterion:
                    return new
                slope = (
                    (new.penalties / new.dispersion - new.edf) @ step if length < _SHORT else None
                )
                if slope is not None and abs(slope) < abs(gradient @ step) / 2:
                    return new
            step = step / 2
        return None

    def _edf_slopes(self, trial: Trial) -> Floats:
        """The derivatives of `edf` within each curve, by differences in all the curves at once."""
        slopes = np.zeros((len(self.start),) * 2)
        for axis in np.unique(self._axis_of[~self._is_given]):
            moved = (self._axis_of == axis) & ~self._is_given
            edf = Trial(self, trial.log_sp + _DIFFERENCE * moved, trial.residuals).edf
            slopes += np.outer((edf - trial.edf) / _DIFFERENCE, moved)
        return np.asarray((slopes + slopes.T) / 2 * (self.curve_of == self.curve_of[:, None]))


class Trial:
    """The fit at some strengths. Arrays have an entry for each penalty."""

    def __init__(
        self, reml: Reml, log_sp: Floats, residuals: Residuals, same: Trial | None = None
    ) -> None:
        """`same` has these strengths, and other `residuals`."""
        self._reml, self.log_sp, self.residuals = reml, log_sp, residuals
        self.sp = sp = np.exp(log_sp)
        (rows, columns, owners), differences = reml.places, reml.differences
        if same:
            self.factor: BandedCholesky = same.factor
            self._inverse = same._inverse
        else:
            penalty = sparse.csr_array(
                (reml.entries * sp[owners], (rows, columns)), reml.gram.shape
            )
            self.factor = BandedCholesky(reml.gram + penalty, *reml.band)
        before = differences @ residuals.coef
        pulled = sp[reml.owners] * before
        scores = residuals.scores - differences.T @ pulled
        step = self.factor.solve(scores)
        self.coef = residuals.coef + step
        self._roughness = differences @ self.coef
        self.penalties = sp * np.bincount(reml.owners, self._roughness**2)
        at_start = residuals.rss + before @ pulled
        self._total = total = max(at_start - step @ scores, 1e-14 * at_start, 1e-280)
        self.dispersion = reml.dispersion or total / max(reml.df, 1e-10)
        misfit = total / reml.dispersion if reml.dispersion else reml.df * np.log(total)
        self.criterion, self._ranks = misfit + self.factor.log_determinant, np.empty(len(sp))
        for number, eigenvalues in enumerate(reml.eigenvalues):
            own = reml.curve_of == number
            summed = sp[own] @ eigenvalues
            self.criterion -= np.log(summed).sum()
            self._ranks[own] = sp[own] * (eigenvalues / summed).sum(axis=1)

    @cached_property
    def _inverse(self) -> Floats:
        """H⁻¹ at the penalties' entries."""
        return self.factor.inverse_at(*self._reml.places[:2])

    @property
    def _products(self) -> Floats:
        """The terms of tr(H⁻¹·λS): the degrees of freedom that the penalties take away."""
        return np.asarray(self.sp[self._reml.places[2]] * self._reml.entries * self._inverse)

    @property
    def rounding(self) -> float:
        """The relative error that rounding H may leave in its inverse."""
        rows, columns, _ = self._reml.places
        of_rows = (self._reml.gram.diagonal()[rows] * self._inverse)[rows == columns]
        return EPSILON * float(np.abs(self._products).sum() + np.abs(of_rows).sum())

    @property
    def edf(self) -> Floats:
        """What each penalty leaves of its share of the rank."""
        return np.asarray(self._ranks - np.bincount(self._reml.places[2], self._products))

    def curvature(self) -> Floats:
        """The Hessian of the criterion's first term, by log(λ)."""
        reml, owners = self._reml, self._reml.owners
        spread = sparse.csr_array(
            (self.sp[owners] * self._roughness, (np.arange(len(owners)), owners))
        )
        whitened = self.factor.forward((reml.differences.T @ spread).toarray())
        hessian = np.diag(self.penalties) - 2 * whitened.T @ whitened
        if not reml.dispersion:
            hessian -= np.outer(self.penalties, self.penalties / self._total)
        return np.asarray(hessian / self.dispersion)


@functools.lru_cache(maxsize=8)
def _second_differences(size: int, cyclic: bool) -> tuple[Any, Floats]:
    """The matrix, and the eigenvalues of its square, which are exactly 0 in its null space."""
    unit = np.eye(size)
    matrix = np.diff(np.vstack([unit, unit[:2]]) if cyclic else unit, 2, axis=0)
    singular = np.linalg.svd(matrix, compute_uv=False)[: size - (1 if cyclic else 2)]
    return sparse.csr_array(matrix), np.pad(singular**2, (0, size - len(singular)))


def penalty_of(margins: Sequence[PSpline], sp: Floats, coef: Floats) -> float:
    squares = [np.square(_differences_along(margins, at) @ coef).sum() for at in range(len(sp))]
    return float(sp @ squares)


def _differences_along(margins: Sequence[PSpline], axis: int) -> Any:
    parts = [
        _second_differences(each.size, each.cyclic)[0] if at == axis else sparse.identity(each.size)
        for at, each in enumerate(margins)
    ]
    return sparse.kron(parts[1], parts[0], format="csr") if parts[1:] else parts[0]


def _eigenvalues(margins: Sequence[PSpline]) -> Floats:
    """(margins, rank): each margin's penalty, on the eigenvectors that they share."""
    own = (_second_differences(each.size, each.cyclic)[1] for each in margins)
    grid = np.reshape(np.meshgrid(*own), (len(margins), -1))
    return grid[:, grid.any(axis=0)]
