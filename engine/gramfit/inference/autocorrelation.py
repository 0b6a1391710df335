"""HAC errors: the periods' scores, under Bartlett's weights.

That is Newey and West's covariance for one series, and Driscoll and Kraay's for a panel.
"""

from __future__ import annotations

import math

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.base.caching import cached_property
from gramfit.base.phrases import count_of
from gramfit.design.periods import not_periods
from gramfit.errors import DataError
from gramfit.inference.cluster_scores import ClusterScores
from gramfit.inference.robust import Robust
from gramfit.inference.whitening import Whitening
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Floats, Indices, Integers

MOST_SPAN = 2**61  # Of the periods, and of the lags, so that their sum is an int64.
_BARTLETT = 1.1447  # Andrews (1991), equation 6.2.
_NEGLIGIBLE = 1e-20  # Of a score's sum of squares, beside the largest.
_FEWEST_ADJACENT = 1 / 5  # Of the periods, for Andrews' rule to see their correlation.
_LONG_WINDOW = 1 / 4  # Of the periods' span.
_WRITTEN_DATES = {  # The unit of the year, that of the last field but one, the last field's most.
    "YYYYQ": (10, 10, 4, "I({0} - 6 * floor({0} / 10))"),
    "YYYYMM": (100, 100, 12, 'trunc(date({}, "%Y%m"), "month")'),
    "YYYYMMDD": (10_000, 100, 31, 'trunc(date({}, "%Y%m%d"), "day")'),
}
_CHUNK = 1 << 20  # Entries of windows to hold at a time.


class NeweyWest(Robust):
    """Times T/(T − 1) · (N − 1)/(N − K), for T periods. For one series that is N/(N − K)."""

    lags: int

    def __init__(
        self, whitening: Whitening, response: int, by_period: ClusterScores, lags: int | None
    ) -> None:
        solution = whitening.solution
        self._time, self._is_chosen = solution.sums.design.options.time, lags is None
        (codes,), scores = by_period.whitened(whitening)
        periods = _periods(solution, codes)
        order = periods.argsort()
        periods, scores = periods[order], scores[order]
        self._count = count = len(periods)
        self._span = int(periods.max(initial=0)) + 1
        gaps = np.diff(periods)
        self._nearest, adjacent = int(gaps.min(initial=MOST_SPAN)), np.count_nonzero(gaps == 1)
        self.lags, undefined = lags or 0, None
        meat = np.zeros((whitening.size,) * 2)
        if count < 2:
            undefined = (
                f"All the rows are in one period of {self._time}, so HAC errors are undefined. "
                "Use shorter periods."
            )
        elif lags is None and adjacent < _FEWEST_ADJACENT * (count - 1):
            raise DataError(
                f"Of the {count:,} periods of {self._time}, {adjacent:,} are adjacent to the next, "
                "which is too few to choose the lags from. Use periods as long as the data's "
                "spacing, or give lags=."
            )
        else:
            self.lags = andrews_lags(periods, scores) if lags is None else lags
            n, df = solution.observations[0], solution.df_resid[0]
            correction = count / (count - 1) * (n - 1) / df if df > 0 else np.nan
            meat = bartlett_meat(periods, scores, self.lags) * correction
        super().__init__(solution, response, "HAC", meat, (), undefined)

    @property
    def df(self) -> float:
        return min(self._count - 1, super().df)

    @property
    def details(self) -> str:
        lags = count_of(self.lags, "lag") + " by Andrews' rule" * self._is_chosen
        return f"{self._count:,} periods of {self._time}, {lags}"

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = list(super().notes)
        if self._count > 1 and 0 < self.lags < self._nearest:
            notes.append(
                f"The periods are {self._nearest:,} or more apart, so the lags join none of them. "
                "Use longer periods, or more lags."
            )
        if self._count > 1 and self.lags > _LONG_WINDOW * self._span:
            notes.append(
                "The lags cover over a quarter of the series, so HAC errors are likely to be too "
                "small. They need a series that is long beside its memory."
            )
        return tuple(notes)


def _periods(solution: Solution, codes: Indices) -> Integers:
    """The periods that have these codes, counted from the first."""
    design = solution.sums.design
    ((label,),), time = design.clusters, str(design.options.time)
    stored = solution.sums.levels[label].stored
    if isinstance(stored, np.ndarray):
        periods = stored[codes]
    else:  # Some level is no integer, though perhaps of no row that counts.
        periods = np.array([stored[code] for code in codes.tolist()], object)
        if any(type(period) is not int for period in periods):
            raise DataError(not_periods(time))
    if not len(periods):
        return np.zeros(0, np.int64)
    if int(periods.max()) - int(periods.min()) >= MOST_SPAN:
        raise DataError(f"The periods of {time} span more than 2^61. Use longer periods.")
    _refuse_written_dates(periods, time)
    return np.array(periods - periods.min(), np.int64)


def _refuse_written_dates(periods: Integers, time: str) -> None:
    """As numbers, 202312 and 202401 would be 89 periods apart."""
    for form, (year, base, most, remedy) in _WRITTEN_DATES.items():
        if not 1800 * year <= int(periods.min()) <= int(periods.max()) < 2200 * year:
            continue
        whole, part = periods // base, periods % base
        if whole.min() < whole.max() and 1 <= part.min() < part.max() <= most:
            raise DataError(
                f"{time} looks like a date written as {form}, whose differences do not count "
                f"periods. Write time='{remedy.format(time)}', or if they do, time='I(-{time})'."
            )


def andrews_lags(periods: Integers, scores: Floats) -> int:
    """Andrews' (1991) bandwidth, less one, from an AR(1) fit to each column of the scores.

    The columns have equal weights. They are whitened, so the regressors' units do not matter.
    """
    adjacent = np.flatnonzero(np.diff(periods) == 1)
    scores = scores / (np.abs(scores).max() or 1.0)
    before, after = scores[adjacent], scores[adjacent + 1]
    squares = np.einsum("tk,tk->k", before, before)
    if not (used := squares > _NEGLIGIBLE * squares.max()).any():
        return 0
    before, after = before[:, used], after[:, used]
    rho = np.einsum("tk,tk->k", before, after) / squares[used]
    rho = rho.clip(-1 + 1 / len(periods), 1 - 1 / len(periods))
    spectra = ((after - rho * before) ** 2).sum(axis=0) / (1 - rho) ** 2
    if not spectra.any():
        return 0
    alpha = np.average((2 * rho / (1 - rho**2)) ** 2, weights=spectra**2)
    bandwidth = _BARTLETT * (alpha * len(periods)) ** (1 / 3)
    return min(max(math.ceil(bandwidth) - 1, 0), int(periods[-1]))


def bartlett_meat(periods: Integers, scores: Floats, lags: int) -> Floats:
    """Σ (1 − |s − t|/(lags + 1))·score[s]·score[t]ᵀ, over the periods s and t within the lags.

    Two periods share that fraction of the windows of lags + 1 periods. So it is the sum of each
    window's total times its transpose, over lags + 1. A window's total changes only where a period
    enters or leaves, so neither long gaps nor many lags cost anything.
    """
    totals, errors = _running_totals(scores)
    leaving = periods + (lags + 1)
    changes = np.union1d(periods, leaving)
    shares = np.diff(changes) / (lags + 1)
    stops, starts = (each.searchsorted(changes[:-1], "right") for each in (periods, leaving))
    meat, step = np.zeros((scores.shape[1],) * 2), _CHUNK // scores.shape[1] + 1
    for at in (slice(first, first + step) for first in range(0, len(shares), step)):
        start, stop = starts[at], stops[at]
        windows = (totals[stop] - totals[start]) + (errors[stop] - errors[start])
        with one_blas_thread():
            meat += windows.T @ (windows * shares[at, None])
    return meat


def _running_totals(values: Floats) -> tuple[Floats, Floats]:
    """The sums of the first 0, 1, 2... rows, and their rounding errors by Knuth's two-sum."""
    totals, errors = np.zeros((2, len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=totals[1:])
    added = totals[1:] - totals[:-1]
    np.cumsum((totals[:-1] - (totals[1:] - added)) + (values - added), axis=0, out=errors[1:])
    return totals, errors
