"""HAC errors: the periods' scores, under Bartlett's weights.

That is Newey and West's covariance for one series, and Driscoll and Kraay's for a panel.
"""

from __future__ import annotations

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.base.phrases import count_of
from gramfit.design.periods import not_periods
from gramfit.errors import DataError
from gramfit.inference.cluster_scores import ClusterScores, outer_products
from gramfit.inference.clusters import corrected_meat
from gramfit.inference.robust import Robust
from gramfit.inference.whitening import Whitening
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Flags, Floats, Indices, Integers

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
        periods = periods_of(solution, codes)
        order = periods.argsort()
        self._count = count = len(periods)
        self._span = int(np.ptp(periods)) + 1 if count else 1
        self._nearest = int(np.diff(periods[order]).min(initial=MOST_SPAN))
        self.lags, undefined = lags or 0, None
        meat = np.zeros((whitening.size,) * 2)
        if count < 2:
            undefined = (
                f"All the rows are in one period of {self._time}, so HAC errors are undefined. "
                "Use shorter periods."
            )
        else:
            series = Series(periods[order], scores.T.take(order, axis=1), np.array([count]))
            self._check(series, lags)
            chosen, (meat,) = series.meats(lags, solution)
            self.lags = int(chosen[0])
        super().__init__(solution, response, "HAC", meat, (), undefined)

    def _check(self, series: Series, lags: int | None) -> None:
        time = self._time
        for form, (*_, remedy) in _WRITTEN_DATES.items():
            if series.are_written_as(form)[0]:
                raise DataError(
                    f"{time} looks like a date written as {form}, whose differences do not count "
                    f"periods. Write time='{remedy.format(time)}', or if they do, "
                    f"time='I(-{time})'."
                )
        if lags is None and series.have_few_adjacent[0]:
            raise DataError(
                f"Of the {self._count:,} periods of {time}, {series.is_adjacent.sum():,} are "
                "adjacent to the next, which is too few to choose the lags from. Use periods as "
                "long as the data's spacing, or give lags=."
            )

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


def periods_of(solution: Solution, codes: Indices) -> Integers:
    """The periods that have these codes, less some constant if they would not fit an int64."""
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
    return np.array(periods - periods.min() * (abs(int(periods[0])) > MOST_SPAN), np.int64)


class Series:
    """The whitened scores (size, periods) of each of some systems in turn, in order of period."""

    def __init__(self, periods: Integers, scores: Floats, counts: Integers) -> None:
        self._periods, self.counts, self._starts = periods, counts, counts.cumsum() - counts
        self._first, self._last = periods[self._starts], periods[self._starts + counts - 1]
        self.is_adjacent = np.append(np.diff(periods) == 1, False)  # To the next period.
        self.is_adjacent[self._starts - 1] = False
        # The systems share running totals, which none may swamp or make NaN.
        peaks = np.maximum.reduceat(np.abs(scores), self._starts, axis=1).max(axis=0)
        self._scales = np.where(np.isfinite(peaks), np.ldexp(0.5, np.frexp(peaks)[1]), np.nan)
        self._scores = scores / self._scales.repeat(counts)
        self._scores[:, np.isnan(self._scales).repeat(counts)] = 0.0

    def _totals(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=-1, dtype=np.float64)

    @property
    def have_few_adjacent(self) -> Flags:
        return self._totals(self.is_adjacent * 1.0) < _FEWEST_ADJACENT * (self.counts - 1)

    def are_written_as(self, form: str) -> Flags:
        """As numbers, 202312 and 202401 would be 89 periods apart."""
        year, base, most, _ = _WRITTEN_DATES[form]
        first, last = self._first, self._last
        found: Flags = (
            (1800 * year <= first) & (last < 2200 * year) & (first // base < last // base)
        )
        if found.any():
            part = self._periods % base
            low, high = (each.reduceat(part, self._starts) for each in (np.minimum, np.maximum))
            found &= (low >= 1) & (low < high) & (high <= most)
        return found

    def are_refused(self, lags: int | None) -> Flags:
        refused = [*map(self.are_written_as, _WRITTEN_DATES)]
        return np.array(np.any([*refused, self.have_few_adjacent & (lags is None)], axis=0))

    def meats(self, lags: int | None, solution: Solution) -> tuple[Integers, Floats]:
        """Each system's lags, and its meat with the small-sample factors."""
        chosen = self._andrews_lags() if lags is None else np.full(len(self.counts), lags)
        meats = np.moveaxis(self._bartlett_meats(chosen), 0, -1)
        meats = corrected_meat([(self.counts, meats)], solution.observations, solution.df_resid)
        return chosen, np.moveaxis(meats * self._scales * self._scales, -1, 0)

    @np.errstate(all="ignore")  # A system with no adjacent scores gets no lags.
    def _andrews_lags(self) -> Integers:
        """Andrews' (1991) bandwidth, less one, from an AR(1) fit to each column of the scores.

        The columns have equal weights. They are whitened, so the regressors' units do not matter.
        """
        before = self._scores * self.is_adjacent
        after = np.roll(self._scores, -1, axis=1) * self.is_adjacent
        squares, most = self._totals(before**2), 1 - 1 / self.counts
        used = squares > _NEGLIGIBLE * squares.max(axis=0)
        rho = np.where(used, self._totals(before * after) / squares, 0.0).clip(-most, most)
        after -= rho.repeat(self.counts, axis=1) * before
        weights = (used * self._totals(after**2) / (1 - rho) ** 2) ** 2
        alpha = (weights * (2 * rho / (1 - rho**2)) ** 2).sum(axis=0) / weights.sum(axis=0)
        bandwidth = _BARTLETT * np.nan_to_num(alpha * self.counts) ** (1 / 3)
        return np.array(np.clip(np.ceil(bandwidth) - 1, 0, self._last - self._first), np.int64)

    def _bartlett_meats(self, lags: Integers) -> Floats:
        """Σ (1 − |s − t|/(lags + 1))·score[s]·score[t]ᵀ, over the periods s and t within the lags.

        Two periods share that fraction of the windows of lags + 1 periods. So it is the sum of each
        window's total times its transpose, over lags + 1. A window's total changes only where a
        period enters or leaves, so neither long gaps nor many lags cost anything.
        """
        totals, errors = _running_totals(self._scores)
        lengths = self._last - self._first + lags + 2  # The systems lie end to end in time.
        origins = lengths.cumsum() - lengths
        entering = self._periods + (origins - self._first).repeat(self.counts)
        leaving = entering + (lags + 1).repeat(self.counts)
        changes = np.sort(np.concatenate([entering, leaving]), kind="stable")
        durations = np.diff(changes)
        changes, durations = changes[:-1][durations > 0], durations[durations > 0]
        meats, step = np.zeros((len(lags), len(totals), len(totals))), _CHUNK // len(totals) + 1
        for at in (slice(first, first + step) for first in range(0, len(changes), step)):
            stop, start = (each.searchsorted(changes[at], "right") for each in (entering, leaving))
            owners = origins.searchsorted(changes[at], "right") - 1
            windows = totals.take(stop, axis=1) - totals.take(start, axis=1)
            windows += errors.take(stop, axis=1) - errors.take(start, axis=1)
            windows *= np.sqrt(durations[at] / (lags[owners] + 1))
            counts = np.bincount(owners - owners[0])
            meats[owners[0] : owners[-1] + 1] += outer_products(windows, counts)
        return meats


def _running_totals(values: Floats) -> tuple[Floats, Floats]:
    """The sums of the first 0, 1, 2... columns, and their rounding errors by Knuth's two-sum."""
    totals, errors = np.zeros((2, len(values), values.shape[1] + 1))
    before, after = totals[:, :-1], totals[:, 1:]
    np.cumsum(values, axis=1, out=after)
    added = after - before
    np.cumsum((before - (after - added)) + (values - added), axis=1, out=errors[:, 1:])
    return totals, errors
