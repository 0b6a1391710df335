"""Choosing the penalties' strengths λ by restricted maximum likelihood (Wood, 2011).

With H = XᵀWX + Σ λ·S, and D the residual sum of squares plus the penalties, the criterion is
D/φ + log|H| − log|Σ λ·S|. If the dispersion φ is unknown, df·log(D) replaces D/φ.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from gramfit.solve.smooths.factors import (
    BandedEquations,
    BandedFactor,
    DenseEquations,
    DenseFactor,
    Residuals,
)
from gramfit_kernels.arrays import Flags, Floats

_STRONGEST = 1e5  # Of a penalty's least eigenvalue above zero, over the rows' weight.
_FIRST_STEPS, _MOST_STEPS = 4, 100
_LONGEST, _SHORT, _DIFFERENCE, _TOLERANCE = 5.0, 0.05, 1e-3, 1e-6  # Changes in log(λ).
_NO_EDF = 1e-4  # A penalty that leaves less than this is as good as infinite.
_SPACING = 3.0  # Of the grid in log(λ) on which other minima are sought.
# In the criterion. With few rows, a straight line or an interpolant is often slightly lower than
# the optimum that is found first, and yet fits worse.
_CLEARLY_LOWER = 2.0
_MOST_SCANNED, _MANY_ROWS = 500, 20  # Coefficients; and rows for each.


class Reml:
    def __init__(
        self, equations: BandedEquations | DenseEquations, weights: Floats, weakest: float,
        df: float, dispersion: float | None,
    ) -> None:  # fmt: skip
        """`weights` are each curve's mean sum of squares, and λ is at least `weakest` times it."""
        self.equations, self.df, self.dispersion = equations, df, dispersion
        self.penalties = penalties = equations.penalties
        self._curve_of, self._is_given = penalties.curve_of, penalties.given > 0
        softest = [row[row > 0].min() for each in penalties.eigenvalues for row in each]
        scales, given = np.log(weights[self._curve_of]), np.log(penalties.given)
        lowest, highest = scales + np.log(weakest), scales + np.log(_STRONGEST / np.array(softest))
        fixed = np.minimum(given, highest + 10)
        self.is_capped: Flags = fixed < given
        self._bounds = np.where(self._is_given, fixed, [lowest, highest])
        self.weakest = np.where(self._is_given, -np.inf, lowest)
        self.start = scales - 2

    def fix(self, sp: Floats) -> None:
        """Take these strengths as given, within the bounds that a search has."""
        self._bounds = np.array([np.clip(np.log(sp), *self._bounds)] * 2)
        self._is_given = np.ones_like(self._is_given)

    def global_optimum(self, best: Trial, *, only_weaker: bool = False) -> Trial:
        """With few rows, a fast oscillation has one minimum as noise and another as signal.

        So each curve's strength is scanned in turn. A large model scans them together, if at all.
        """
        residuals, size = best.residuals, len(best.coef)
        scans = [self._curve_of == curve for curve in np.unique(self._curve_of[~self._is_given])]
        if size > _MOST_SCANNED:
            scans = [~self._is_given] if scans and self.df < _MANY_ROWS * size else []
        for moved in scans:
            for start in self._other_minima(best, moved, only_weaker):
                with suppress(np.linalg.LinAlgError):
                    other = self.optimum(start, residuals)
                    best = other if other.criterion < best.criterion - _CLEARLY_LOWER else best
        return best

    def _other_minima(self, trial: Trial, moved: Flags, only_weaker: bool) -> Floats:
        """The local minima on a grid in the `moved` strengths, but for that around the trial."""
        count = round((self.start - self._bounds[0])[moved].max() / _SPACING) + 2
        shifts = _SPACING * (4 - np.arange(count)[::-1, None])
        grid = np.where(moved, self.start + shifts, trial.log_sp).clip(*self._bounds)
        if only_weaker:
            grid = grid[: np.count_nonzero((grid - trial.log_sp).sum(axis=1) < 0) + 1]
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
            is_straight = (trial.log_sp >= highest) | (
                trial.edf < max(_NO_EDF, trial.factor.rounding)
            )
            free = np.where(gradient > 0, trial.log_sp > lowest, ~is_straight)
            free &= np.abs(gradient) > (_TOLERANCE * trial.edf.clip(0.1, 1)).clip(
                trial.factor.rounding
            )
            if not free.any() or not (self.dispersion or self.df > 0):
                break
            step = np.log(trial.edf.clip(1e-100) / (gradient + trial.edf).clip(1e-100)) * free
            if number >= _FIRST_STEPS or np.abs(step).max() < 0.5:
                try:
                    slopes = self._edf_slopes(trial) if slopes is None else slopes
                except np.linalg.LinAlgError:  # The trial's rounding then shows how far it got.
                    break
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
        for axis in np.unique(self.penalties.axis_of[~self._is_given]):
            moved = (self.penalties.axis_of == axis) & ~self._is_given
            edf = Trial(self, trial.log_sp + _DIFFERENCE * moved, trial.residuals).edf
            slopes += np.outer((edf - trial.edf) / _DIFFERENCE, moved)
        return np.asarray((slopes + slopes.T) / 2 * (self._curve_of == self._curve_of[:, None]))


class Trial:
    """The fit at some strengths. Arrays have an entry for each penalty."""

    def __init__(
        self, reml: Reml, log_sp: Floats, residuals: Residuals, same: Trial | None = None
    ) -> None:
        """`same` has these strengths, and other `residuals`."""
        self._reml, self.log_sp, self.residuals = reml, log_sp, residuals
        self.sp = sp = np.exp(log_sp)
        self.factor: BandedFactor | DenseFactor = same.factor if same else reml.equations.factor(sp)
        self.coef, total = self.factor.minimum(residuals)
        self._roughness = reml.penalties.differences @ self.coef
        self.penalties = sp * np.bincount(reml.penalties.owners, self._roughness**2)
        self._total = total = max(total, 1e-280)
        self.dispersion = reml.dispersion or total / max(reml.df, 1e-10)
        misfit = total / reml.dispersion if reml.dispersion else reml.df * np.log(total)
        self.criterion, self._ranks = misfit + self.factor.log_determinant, np.empty(len(sp))
        for number, eigenvalues in enumerate(reml.penalties.eigenvalues):
            own = reml.penalties.curve_of == number
            summed = sp[own] @ eigenvalues
            self.criterion -= np.log(summed).sum()
            self._ranks[own] = sp[own] * (eigenvalues / summed).sum(axis=1)

    @property
    def edf(self) -> Floats:
        """What each penalty leaves of its share of the rank."""
        return np.asarray(self._ranks - self.factor.traces)

    @property
    def is_weakest(self) -> bool:
        return bool((self.log_sp <= self._reml.weakest).any())

    @property
    def error(self) -> float:
        """Relative, in the variances: from rounding, and from any `sp` that was capped."""
        return self.factor.rounding + float(np.abs(self.edf[self._reml.is_capped]).sum())

    def curvature(self) -> Floats:
        """The Hessian of the criterion's first term, by log(λ)."""
        reml, owners = self._reml, self._reml.penalties.owners
        spread = np.zeros((len(owners), len(self.sp)))
        spread[np.arange(len(owners)), owners] = self.sp[owners] * self._roughness
        whitened = self.factor.forward(reml.penalties.transposed @ spread)
        hessian = np.diag(self.penalties) - 2 * whitened.T @ whitened
        if not reml.dispersion:
            hessian -= np.outer(self.penalties, self.penalties / self._total)
        return np.asarray(hessian / self.dispersion)
