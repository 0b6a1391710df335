"""The least-squares spectrum: what harmonics of each frequency explain, beside a model's terms.

By the Frisch–Waugh–Lovell theorem, that needs only the Fourier transforms of the weights, of the
model's residuals and of its orthonormal columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import limits
from gramfit.base.blas import one_blas_thread
from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.design.variables import Phase
from gramfit.errors import DataError, FormulaError, LimitError
from gramfit.estimators.least_squares import with_far_levels_centred
from gramfit.estimators.problem import Problem
from gramfit.formula import Formula, name_of
from gramfit.parallel.cores import in_threads
from gramfit.passes.spreading import MARGIN, Grid, attenuation, spread, window
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Floats

Complex = NDArray[np.complex128]

# The time is read as the phase of a wave with this period, so no whole turn is ever taken out.
ENDLESS = 2.0**200
_CELLS_A_CYCLE = 8  # Of the highest wave, which leaves aliases under 1e-13.
_SAMPLES_A_PEAK = 5  # For each harmonic, so that a top is missed by at most 4%.
_MOST_MISSED = 0.1
_MOST_RIVALS = 16
_ALIASED = 1e-10  # A wave is left out if less than this share of the weight is new in it.
_TIED = 9  # Decimals of the score.
_CHUNK = 1 << 18  # Numbers to hold at a time, for the frequencies' normal equations.


class Peak(NamedTuple):
    frequency: float
    power: float
    score: float  # As `Spectrum._power` defines it. With one harmonic, the power.


def time_of(design: Design) -> Phase:
    """Of a design that has one term with the ENDLESS period, beside the formula's own."""
    phases = (source for source in design.layout.inputs if isinstance(source, Phase))
    return next(phase for phase in phases if phase.frequency == 1 / ENDLESS)


def check_formula(formula: Formula) -> None:
    if formula.absorbed:
        raise FormulaError(
            "A period search cannot absorb fixed effects, since each level costs a transform. "
            f"Write a factor of up to {limits.SEARCH_COLUMNS} levels as a term: C(band)."
        )
    if formula.instruments or formula.responses[1:]:
        raise FormulaError("A period search takes one response and no instruments. Remove others.")


def search(problem: Problem, lowest: float, highest: float, harmonics: int) -> Spectrum:
    """Between these frequencies. The problem's model is as `time_of` describes."""
    model, sums, _, reading, *_ = with_far_levels_centred(problem)
    formula, time = sums.design.formula, time_of(sums.design)
    own = tuple(term for term in formula.terms if repr(ENDLESS) not in name_of(term[0]))
    base = sums.design.submodel(replace(formula, terms=own))
    solution = Solution.of(sums, base).checked()
    first, last = sums.stats.extents[:, sums.design.layout.inputs[time]].tolist()
    _check_rows(solution, time, last - first, harmonics)
    columns = solution.whitened_regressors[0][~solution.aliased[0]]
    has_constant = len(columns) > 0 and not columns[0, :, 1:].any()  # The weights' grid serves it.
    others = columns[int(has_constant) :]

    rate = _CELLS_A_CYCLE * 2 * harmonics * highest  # Cells a unit of time.
    slack = 2 + 2 * rate * math.ulp(max(-first, last))  # The extents are rounded.
    cells = rate * (last - first) + 2 * (MARGIN + slack)
    if not cells * (2 + len(others)) <= limits.SEARCH_CELLS:
        most = limits.SEARCH_CELLS / (2 + len(others)) * highest / rate
        raise LimitError(
            f"{name_of(time.expression)} spans {last - first:.6g}, which is "
            f"{(last - first) * highest:.3g} of the shortest period, and the limit with these "
            f"terms and harmonics is {most:.3g}. Raise the shortest period, check its unit, or "
            "leave out far times with where=."
        )
    grid = Grid(time, rate * ENDLESS, slack - rate * first, math.ceil(cells))
    assert reading is not None
    grids = spread(solution, model, reading, grid, others).grids
    grids /= np.sqrt(solution.weight_sum[0])  # Now each wave's squares add up to about 1/2.
    grids[0] /= np.sqrt(solution.weight_sum[0])
    grids[1] /= np.sqrt(solution.rss[0, 0])
    threads = reading.runner.threads
    return Spectrum(solution, grids, has_constant, rate, lowest, highest, harmonics, threads)


def _check_rows(solution: Solution, time: Phase, span: float, harmonics: int) -> None:
    if (width := solution.basis.width) > limits.SEARCH_COLUMNS:
        raise LimitError(
            f"The formula makes {width:,} columns, and the limit in a period search is "
            f"{limits.SEARCH_COLUMNS}, since each costs a transform. Use fewer terms or levels."
        )
    if solution.df_resid[0] <= 2 * harmonics + 1:
        raise DataError(
            f"The rows ({solution.n[0]:,}) are too few for the formula, {2 * harmonics} waves and "
            "a period. Add rows, or use fewer terms or harmonics."
        )
    if not span > 0:
        raise DataError(f"{name_of(time.expression)} has one value in all rows. Name another time.")
    if not solution.rss[0, 0] > 0:
        raise DataError("The formula fits exactly, and leaves nothing to search. Use fewer terms.")


@dataclass(frozen=True, eq=False)
class Spectrum:
    solution: Solution  # With no harmonics.
    grids: Floats  # The weights, the residuals, and the orthonormal columns but for a constant.
    has_constant: bool
    rate: float
    lowest: float
    highest: float
    harmonics: int
    threads: int | None

    @cached_property
    def scan(self) -> tuple[Floats, Floats, Floats]:
        """The two ends and evenly spaced frequencies between them; the powers; the scores."""
        from scipy.fft import next_fast_len

        length = next_fast_len(self.grids.shape[1])
        step = self.rate / (_SAMPLES_A_PEAK * self.harmonics * length)
        bins = np.arange(math.floor(self.lowest / step) + 1, math.ceil(self.highest / step))
        top = self.harmonics * (math.ceil(self.highest / step) + 1)
        turn = np.exp(2j * np.pi / (_SAMPLES_A_PEAK * length) * np.arange(length))
        weights, *rest = in_threads(
            lambda at: _transform(self.grids[at], turn, self.harmonics, top if at else 2 * top),
            range(len(self.grids)),
            self.threads,
        )
        multiples = np.arange(2 * self.harmonics + 1)[:, None]
        size = _CHUNK // (len(multiples) * (len(multiples) + len(self.grids)))

        def in_chunk(start: int) -> Floats:
            at = multiples * bins[start : start + size]
            others = np.array([each[at[1 : self.harmonics + 1]] for each in rest])
            return self._power(weights[at], others)

        first, last = (self.peak_at(end)[1:] for end in (self.lowest, self.highest))
        power, score = np.c_[first, *map(in_chunk, range(0, len(bins), size)), last]
        return np.r_[self.lowest, bins * step, self.highest], power, score

    def peak_at(self, frequency: float) -> Peak:
        """By summing over the cells, as a matrix, so that few cosines are needed."""
        cycles = np.arange(2 * self.harmonics + 1) * (frequency / self.rate)
        cells, width = self.grids.shape[1], math.isqrt(self.grids.shape[1])
        across, down = (
            np.exp(2j * np.pi * (np.outer(at, cycles) % 1))
            for at in (np.arange(width), np.arange(0, cells + 1, width))
        )
        whole, pairs = cells - cells % width, across.view(np.float64)
        with one_blas_thread():
            lines = self.grids[:, :whole].reshape(len(self.grids), -1, width) @ pairs
            last = self.grids[:, None, whole:] @ pairs[: cells - whole]
        sums = (np.hstack([lines, last]).view(np.complex128) * down).sum(axis=1)
        sums = (sums / attenuation(cycles))[:, :, None]
        power, score = self._power(sums[0], sums[1:, 1 : self.harmonics + 1])[:, 0].tolist()
        return Peak(frequency, power, score)

    def _power(self, weights: Complex, rest: Complex) -> Floats:
        """The powers and the scores, given Σ v·exp(ikθ) by grid, k and frequency.

        The weights' sums start from k = 0, and the rest from 1. A multiple of a period fits as well
        as the period does, but with more harmonics. So the score is the greatest power of the first
        h harmonics, after the Bayesian information criterion's penalty on h.
        """
        rest = (
            np.vstack([rest, weights[None, 1 : self.harmonics + 1]]) if self.has_constant else rest
        )
        count = 2 * self.harmonics  # The waves, in the order cos θ, sin θ, cos 2θ, ...
        products, *columns = np.stack([rest.real, rest.imag], axis=2).reshape(len(rest), count, -1)
        half, lower = weights / 2, np.empty((count, *products.shape))
        power, explained = np.zeros(len(weights[0])), []
        for j in range(count):  # Cholesky's factor, a column at a time, at all the frequencies.
            k = j // 2 + 1
            minus, plus = half[: self.harmonics - k + 1], half[2 * k : self.harmonics + k + 1]
            waves = (
                1j * (minus - plus) if j % 2 else minus + plus
            )  # By the product-to-sum formulas.
            gram = np.stack([waves.real, waves.imag], axis=1).reshape(-1, len(power))[j % 2 :]
            for column in columns:
                gram -= column[j:] * column[j]
            if j:
                gram -= np.einsum("kif,kf->if", lower[:j, j:], lower[:j, j])
            scale = (gram[0] > _ALIASED) / np.sqrt(np.maximum(gram[0], _ALIASED))
            lower[j, j:], effect = gram * scale, products[j] * scale
            products[j + 1 :] -= lower[j, j + 1 :] * effect
            explained.append(power := np.minimum(power + effect**2, 1.0))
        n, extra = float(self.solution.df_resid[0]), np.c_[: self.harmonics]
        powers = np.array(explained[1::2])
        # The last term keeps the order where the residuals are only rounding.
        penalties = (1 - powers) * (n ** (2 * extra / n) - 1) + extra * 10.0 ** (1 - _TIED)
        return np.stack([power, (powers - penalties).max(axis=0)])

    def peaks(self, count: int) -> list[Peak]:
        """The power's local maxima, refined, by score. Of equals, the longest period is first."""
        _, power, score = self.scan
        beside = np.r_[-1.0, power, -1.0]
        tops = np.flatnonzero((power > beside[:-2]) & (power >= beside[2:]))
        tops = tops[score[tops] >= (1 - _MOST_MISSED) * np.sort(score[tops])[-count:][0]]
        highest = tops[np.argsort(-score[tops], kind="stable")[: count + _MOST_RIVALS]]
        found = map(self._refined, {*highest.tolist(), *tops[:_MOST_RIVALS].tolist()})
        return sorted(found, key=lambda peak: (-round(peak.score, _TIED), peak.frequency))[:count]

    def _refined(self, at: int) -> Peak:
        from scipy.optimize import minimize_scalar

        frequencies, power, score = self.scan
        start = float(frequencies[at])
        low, high = frequencies[[max(at - 1, 0), min(at + 1, len(power) - 1)]] - start
        found = minimize_scalar(
            lambda offset: -self.peak_at(start + offset).power,
            bounds=(low, high),
            options={"xatol": 1e-7 * (high - low)},
        )
        if -found.fun > power[at]:
            return self.peak_at(start + float(found.x))
        return Peak(start, float(power[at]), float(score[at]))

    def frequency_se(self, peak: Peak) -> float:
        """From the curvature of the residual sum of squares. NaN at an end of the range."""
        step = 0.01 * self.rate / (self.grids.shape[1] * self.harmonics)
        sides = sum(self.peak_at(peak.frequency + side).power for side in (-step, step))
        curvature = (2 * peak.power - sides) / step**2
        if not (self.lowest < peak.frequency < self.highest and curvature > 0):
            return math.nan
        share = (1 - peak.power) / (self.solution.df_resid[0] - 2 * self.harmonics - 1)
        if self.solution.sums.design.options.has_known_variance:
            share = 1 / self.solution.rss[0, 0]
        return math.sqrt(2 * share / curvature)

    def false_alarm(self, power: float) -> float:
        """Baluev's (2008) bound on the chance that noise gives such a peak, for one harmonic."""
        if self.harmonics > 1:
            return math.nan
        df = float(self.solution.df_resid[0])
        bandwidth = (self.highest - self.lowest) * math.sqrt(4 * math.pi * self._time_variance)
        ratio = math.exp(math.lgamma(df / 2) - math.lgamma((df - 1) / 2))
        crossings = ratio * bandwidth * (1 - power) ** ((df - 3) / 2) * math.sqrt(power)
        return -math.expm1(-crossings) + math.pow(1 - power, df / 2 - 1) * math.exp(-crossings)

    @property
    def span(self) -> float:
        """Of the times, to within a few cells."""
        return float(self.grids.shape[1] - 2 * MARGIN) / self.rate

    @cached_property
    def _time_variance(self) -> float:
        """The weights' grid has it, plus the B-spline's own."""
        weights, cells = self.grids[0], np.arange(self.grids.shape[1])
        variance = (weights * (cells - (weights * cells).sum()) ** 2).sum()
        return max(float(variance) - MARGIN / 6, 0.0) / self.rate**2


def _transform(grid: Floats, turn: Complex, harmonics: int, bins: int) -> Complex:
    """The rows' Σ v·exp(2πi·f·t) at the scan's first frequencies, from zero.

    One harmonic needs only the padded transform. More need frequencies between its bins, which the
    B-spline interpolates: that is spreading with time and frequency exchanged.
    """
    length = _SAMPLES_A_PEAK * len(turn)
    if harmonics == 1:
        sums = _padded_transform(grid, turn, bins)
    else:
        from_middle = (np.arange(len(grid)) - len(turn) / 2) / length
        coarse = _padded_transform(
            grid / attenuation(from_middle), turn, bins // harmonics + MARGIN
        )
        for first in range(2 * _SAMPLES_A_PEAK):  # Measure time from the middle.
            coarse[first :: 2 * _SAMPLES_A_PEAK] *= np.exp(-1j * np.pi * first / _SAMPLES_A_PEAK)
        coarse = np.r_[coarse[MARGIN - 1 : 0 : -1].conj(), coarse]
        shares = np.polynomial.polynomial.polyval(
            np.arange(harmonics) / harmonics - 0.5, window()[0]
        )
        sums = np.stack([np.correlate(coarse, each) for each in shares.T], axis=1).ravel()
    for start in range(0, len(sums), _CHUNK):
        part = sums[start : start + _CHUNK]
        part /= attenuation((start + np.arange(len(part))) / (length * harmonics))
    return sums


def _padded_transform(grid: Floats, turn: Complex, bins: int) -> Complex:
    """The first bins of the grid's transform, padded to _SAMPLES_A_PEAK·len(turn), in less memory.

    Each short transform gives every fifth bin, and its mirror image gives others. `turn` shifts
    the grid's frequencies by one bin.
    """
    from scipy.fft import ifft

    count, turned = bins // _SAMPLES_A_PEAK + 1, np.zeros(len(turn), np.complex128)
    sums, turned[: len(grid)] = np.empty((count, _SAMPLES_A_PEAK), np.complex128), grid
    for first in range(_SAMPLES_A_PEAK // 2 + 1):
        found = ifft(turned, norm="forward")
        sums[:, first] = found[:count]
        if first:
            sums[:, -first] = found[: -count - 1 : -1].conj()
        turned *= turn
    return sums.ravel()
