"""The least-squares spectrum: what harmonics of each frequency explain, beside a model's terms.

By the Frisch–Waugh–Lovell theorem, that needs only the Fourier transforms of the weights, of the
model's residuals and of its orthonormal columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base import limits
from gramfit.base.blas import one_blas_thread
from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.design.variables import Phase
from gramfit.errors import DataError, FormulaError, LimitError
from gramfit.estimators.frequency_band import ENDLESS, Band, Heterodyned
from gramfit.estimators.least_squares import with_far_levels_centred
from gramfit.estimators.problem import Problem
from gramfit.formula import Formula, name_of
from gramfit.parallel.cores import in_threads
from gramfit.passes.spreading import MARGIN, PhaseGrid, SpreadColumns, attenuation, spread, window
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Flags, Floats

Complex = NDArray[np.complex128]

_SAMPLES_A_PEAK = 5  # For each harmonic, so that a top is missed by at most 4%.
_MOST_MISSED = 0.1
_MOST_RIVALS = 16
_ALIASED = 1e-12  # A wave is left out if less of the weight is new in it, per squared coefficient.
_LEAST_EIGENVALUE = 1e-6  # Of the waves' Gram matrix, whose rounding then moves a power by 1e-9.
_LEAST_PIVOT = 1e-9  # As for `_ALIASED`. Above it, rounding moves a power by under 1e-6.
_TIED = 9  # Decimals of the score.
_CHUNK = 1 << 18  # Numbers to hold at a time, for the frequencies' normal equations.


class Peak(NamedTuple):
    frequency: float
    power: float
    score: float  # As `Spectrum._power` defines it. With one harmonic, the power.
    is_collinear: bool  # Whether a wave is aliased, or so nearly that the power has few digits.


class Powers(NamedTuple):
    frequencies: Floats  # The two ends, and evenly spaced ones between them.
    power: Floats
    score: Floats
    is_collinear: Flags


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

    band = Band(lowest, highest, harmonics, 2 + len(others), first, last).heterodyned_if_smaller()
    band.check_size(time)
    grid = PhaseGrid(
        time, band.rate * ENDLESS, band.slack - band.rate * first, math.ceil(band.cells)
    )
    assert reading is not None
    values = Heterodyned(others, band) if band.shift else SpreadColumns(others)
    grids = spread(solution, model, reading, grid, values).grids
    spectrum = Spectrum(solution, grids, has_constant, band, reading.runner.threads)
    spectrum.check_longest_period()
    return spectrum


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
    grids: Floats
    has_constant: bool
    band: Band
    threads: int | None

    @cached_property
    def scan(self) -> Powers:
        from scipy.fft import next_fast_len

        band, length = self.band, next_fast_len(self.grids.shape[1])
        step = band.rate / (_SAMPLES_A_PEAK * band.harmonics * length)
        first = math.floor((band.lowest - band.shift) / step) + 1
        bins = np.arange(first, math.ceil((band.highest - band.shift) / step))
        turn = np.exp(2j * np.pi / (_SAMPLES_A_PEAK * length) * np.arange(length))

        def sums_of(job: tuple[Floats, range]) -> list[Complex]:
            grid, multiples = job
            sums = _transform(grid, turn, band.harmonics, multiples[-1] * (first + len(bins)) + 1)
            return [sums[k * bins] if k else np.broadcast_to(sums[0], len(bins)) for k in multiples]

        jobs = list(zip(self.grids, band.grid_multiples, strict=True))
        sums = list(chain(*in_threads(sums_of, jobs, self.threads)))
        size = _CHUNK // ((2 * band.harmonics + 1) * (2 * band.harmonics + 1 + band.columns))

        def in_chunk(start: int) -> tuple[Floats, Floats, Flags]:
            return self._power([each[start : start + size] for each in sums])

        low, high = (self._power(self._sums_at(end)) for end in (band.lowest, band.highest))
        parts = zip(low, *map(in_chunk, range(0, len(bins), size)), high, strict=True)
        power, score, is_collinear = map(np.concatenate, parts)
        frequencies = np.r_[band.lowest, band.shift + bins * step, band.highest]
        return Powers(frequencies, power, score, is_collinear)

    def peak_at(self, frequency: float) -> Peak:
        power, score, is_collinear = self._power(self._sums_at(frequency))
        return Peak(frequency, power.item(), score.item(), is_collinear.item())

    def _sums_at(self, frequency: float) -> list[Complex]:
        """By summing over the cells, as a matrix, so that few cosines are needed."""
        band = self.band
        cycles = np.arange(2 * band.harmonics + 1) * ((frequency - band.shift) / band.rate)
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
        sums /= attenuation(cycles)
        return [sums[at, k, None] for at, own in enumerate(band.grid_multiples) for k in own]

    def _factored(self, by_grid: Sequence[Complex]) -> tuple[Floats, Floats, Flags]:
        """The waves' Cholesky factor, the residuals' share along each, and `is_collinear`.

        `by_grid` has the sums of `grid_multiples`. Frequencies run along each array's last axis.
        """
        harmonics, sums = self.band.harmonics, np.array(by_grid)
        sums = sums[::2] + 1j * sums[1::2] if self.band.shift else sums
        count = 2 * harmonics  # The waves, in the order cos θ, sin θ, cos 2θ, ...
        weight = sums[0].real
        weights = sums[: count + 1] / weight  # Now each wave's squares add up to about 1/2.
        rest = (sums[count + 1 :] / np.sqrt(weight)).reshape(-1, harmonics, len(weight))
        rest[0] /= np.sqrt(self.solution.rss[0, 0])
        rest = np.vstack([rest, weights[None, 1 : harmonics + 1]]) if self.has_constant else rest
        products, *columns = np.stack([rest.real, rest.imag], axis=2).reshape(len(rest), count, -1)
        half, lower = weights / 2, np.empty((count, *products.shape))
        # A pivot's rounding grows with the wave's coefficients on the earlier ones. As in LINPACK's
        # condition estimate, their size shows in solving for the signs that give the most growth.
        growth, is_collinear = np.zeros_like(products), np.zeros(len(weight), np.bool_)
        for j in range(count):  # A column at a time, at all the frequencies.
            k = j // 2 + 1
            minus, plus = half[: harmonics - k + 1], half[2 * k : harmonics + k + 1]
            waves = 1j * (minus - plus) if j % 2 else minus + plus  # The product-to-sum formulas.
            gram = np.stack([waves.real, waves.imag], axis=1).reshape(-1, len(weight))[j % 2 :]
            for column in columns:
                gram -= column[j:] * column[j]
            if j:
                gram -= np.einsum("kif,kf->if", lower[:j, j:], lower[:j, j])
            size = growth[j] + np.copysign(1.0, growth[j])
            pivot = gram[0] / size**2
            is_collinear |= pivot < _LEAST_PIVOT
            scale = (pivot > _ALIASED) / np.sqrt(np.maximum(gram[0], _ALIASED))
            lower[j, j:] = gram * scale
            products[j] *= scale
            products[j + 1 :] -= lower[j, j + 1 :] * products[j]
            growth[j + 1 :] -= lower[j, j + 1 :] * (size * scale)
        return lower, products, is_collinear

    def _power(self, by_grid: Sequence[Complex]) -> tuple[Floats, Floats, Flags]:
        """The fields of a `Peak`, but for its frequency.

        A multiple of a period fits as well as the period does, but with more harmonics. So the
        score is the greatest power of the first h harmonics, after the Bayesian information
        criterion's penalty on h.
        """
        n, extra = float(self.solution.df_resid[0]), np.c_[: self.band.harmonics]
        _, shares, is_collinear = self._factored(by_grid)
        powers = np.minimum(np.cumsum(shares**2, axis=0)[1::2], 1.0)
        # The last term keeps the order where the residuals are only rounding.
        penalties = (1 - powers) * (n ** (2 * extra / n) - 1) + extra * 10.0 ** (1 - _TIED)
        return powers[-1].copy(), (powers - penalties).max(axis=0), is_collinear

    def check_longest_period(self) -> None:
        """Refuse periods so long that rounding would decide their power."""
        band = self.band
        if band.span * band.lowest > limits.SEARCH_COLUMNS:
            return  # No trend follows so many cycles. Any phases that bunch get a note instead.

        def is_resolved(period: float) -> bool:
            # Just inside the range, as its very end may be a period at which a wave vanishes.
            frequency = 1 / period + min(0.01 / period, 0.1 / (band.span * band.harmonics))
            factor = np.triu(self._factored(self._sums_at(frequency))[0][:, :, 0])
            return bool(np.linalg.svd(factor, compute_uv=False)[-1] ** 2 >= _LEAST_EIGENVALUE)

        if is_resolved(longest := 1 / band.lowest):
            return
        period, remedy = min(longest, 1000 * band.span), "Search shorter periods"
        if band.span * band.highest > 1:
            remedy = "Avoid periods at which the phases bunch, cap any huge weights"
        while (period := float(f"{0.85 * period:.2g}")) * band.highest > 1:
            if is_resolved(period):
                remedy = f"Lower the longest period to {period:g}"
                break
        raise LimitError(
            f"The times span {band.span:.6g}, and over them the waves of period {longest:.6g} are "
            "too nearly combinations of each other and the formula's terms for their power to be "
            f"found. {remedy}, or use fewer harmonics or terms."
        )

    def peaks(self, count: int) -> list[Peak]:
        """The power's local maxima, refined, by score. Of equals, the longest period is first."""
        _, power, score, _ = self.scan
        beside = np.r_[-1.0, power, -1.0]
        tops = np.flatnonzero((power > beside[:-2]) & (power >= beside[2:]))
        tops = tops[score[tops] >= (1 - _MOST_MISSED) * np.sort(score[tops])[-count:][0]]
        highest = tops[np.argsort(-score[tops], kind="stable")[: count + _MOST_RIVALS]]
        found = map(self._refined, {*highest.tolist(), *tops[:_MOST_RIVALS].tolist()})
        return sorted(found, key=lambda peak: (-round(peak.score, _TIED), peak.frequency))[:count]

    def _refined(self, at: int) -> Peak:
        from scipy.optimize import minimize_scalar

        frequencies, power, score, is_collinear = self.scan
        start = float(frequencies[at])
        low, high = frequencies[[max(at - 1, 0), min(at + 1, len(power) - 1)]] - start
        found = minimize_scalar(
            lambda offset: -self.peak_at(start + offset).power,
            bounds=(low, high),
            options={"xatol": 1e-7 * (high - low)},
        )
        if -found.fun > power[at]:
            return self.peak_at(start + float(found.x))
        return Peak(start, float(power[at]), float(score[at]), bool(is_collinear[at]))

    def frequency_se(self, peak: Peak) -> float:
        """From the curvature of the residual sum of squares. NaN at an end, or if collinear."""
        band = self.band
        step = (peak.frequency + 0.01 / (band.span * band.harmonics)) - peak.frequency  # Exact.
        below, above = (self.peak_at(peak.frequency + side) for side in (-step, step))
        curvature = (2 * peak.power - below.power - above.power) / step**2
        is_collinear = any(each.is_collinear for each in (below, peak, above))
        if is_collinear or not (band.lowest < peak.frequency < band.highest and curvature > 0):
            return math.nan
        share = (1 - peak.power) / (self.solution.df_resid[0] - 2 * band.harmonics - 1)
        if self.solution.sums.design.options.has_known_variance:
            share = 1 / self.solution.rss[0, 0]
        return math.sqrt(2 * share / curvature)

    def false_alarm(self, power: float) -> float:
        """Baluev's (2008) bound on the chance that noise gives such a peak, for one harmonic."""
        if (band := self.band).harmonics > 1:
            return math.nan
        df = float(self.solution.df_resid[0])
        bandwidth = (band.highest - band.lowest) * math.sqrt(4 * math.pi * self._time_variance)
        ratio = math.exp(math.lgamma(df / 2) - math.lgamma((df - 1) / 2))
        crossings = ratio * bandwidth * (1 - power) ** ((df - 3) / 2) * math.sqrt(power)
        return -math.expm1(-crossings) + math.pow(1 - power, df / 2 - 1) * math.exp(-crossings)

    @cached_property
    def _time_variance(self) -> float:
        """The weights' grid has it, plus the B-spline's own."""
        weights, cells = self.grids[0] / self.grids[0].sum(), np.arange(self.grids.shape[1])
        variance = (weights * (cells - (weights * cells).sum()) ** 2).sum()
        return max(float(variance) - MARGIN / 6, 0.0) / self.band.rate**2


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
