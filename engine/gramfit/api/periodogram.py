"""`periodogram`: a search for the period of a cycle, and its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gramfit.api.checked_reading import CheckedReading
from gramfit.api.fit import fit
from gramfit.api.keywords import Csv, Duplicates, MissingColumns, WeightKind
from gramfit.api.result import Fit
from gramfit.base import limits
from gramfit.base.buffers import from_numpy
from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind
from gramfit.base.terminal import columns, printable
from gramfit.design import Options
from gramfit.design.arguments import seconds_in
from gramfit.display.plots.canvas import Canvas
from gramfit.display.plots.periodogram import plot_periodogram
from gramfit.display.plots.spectrum import unit_of
from gramfit.display.report import plain
from gramfit.display.report.values import row_options
from gramfit.errors import FormulaError
from gramfit.estimators.frequency_band import ENDLESS
from gramfit.estimators.period_search import Spectrum, check_formula, search, time_of
from gramfit.estimators.problem import Problem
from gramfit.expressions.user_functions import Functions
from gramfit.formula import columns_of, parse_expression, parse_formula, unparse
from gramfit.parallel import Reading, Runner
from gramfit.passes.accumulate import KernelPolicy, accumulate
from gramfit.passes.binding import Specification, bind, checked_functions
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import changed_rows_error
from gramfit.sources.copies import without_repeats
from gramfit.sources.spooling import spooled
from gramfit.state.defaults import Defaults
from gramfit.sums.sums import check_bare_texts
from gramfit_kernels.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Period = float | str | timedelta | np.timedelta64


def periodogram(
    formula: str,
    source: object,
    *,
    time: str,
    periods: Sequence[Period],
    harmonics: int = 1,
    where: str | None = None,
    weights: str | None = None,
    weight_kind: WeightKind = "precision",
    duplicates: Duplicates | None = None,
    missing_columns: MissingColumns | None = None,
    functions: Functions | None = None,
    threads: int | None = None,
    executor: object = None,
    progress: bool | None = None,
    filesystem: object = None,
    csv: Csv | None = None,
) -> Periodogram:
    """Find the period of a cycle, by fitting its harmonics jointly with a formula at each period.

    Parameters
    ----------
    formula : str
        The model without the cycle, such as "mag ~ 1" or "mag ~ t + C(band)".
    time : str
        A column or an expression: numbers, times or durations.
    periods : (shortest, longest)
        The range to search, in the unit of `time`. For times, durations such as ("1h", "10d").
    harmonics : int
        How many describe the cycle's shape. The other parameters are those of `fit`.

    Returns
    -------
    Periodogram

    Examples
    --------
    >>> t = [0.0, 0.9, 2.3, 3.1, 4.8, 5.2, 6.6, 8.0, 9.5]
    >>> wave = {"t": t, "y": [0.0, 1.0, -0.5, -1.0, 1.0, 1.0, -0.8, 0.0, 0.7]}
    >>> round(gramfit.periodogram("y ~ 1", wave, time="t", periods=(2, 10)).best, 1)
    4.0
    """
    shortest, longest = _range_of(periods)
    if not _is_count(harmonics) or harmonics > limits.SEARCH_HARMONICS:
        raise FormulaError(
            f"harmonics={harmonics!r} is out of range. Give a whole number from 1 to "
            f"{limits.SEARCH_HARMONICS}."
        )
    own, runner = checked_functions(functions), Runner(threads, executor, progress)
    check_formula(parse_formula(formula, None, own))
    if not (isinstance(time, str) and columns_of(times := parse_expression(time, own))):
        raise FormulaError('time= takes a column or an expression, as text. Write time="t", say.')
    defaults = Defaults().with_call_options(csv, duplicates, missing_columns)
    rows = without_repeats(defaults.open(source, filesystem, csv), duplicates)

    text = _with_cycle(formula, unparse(times), 1, ENDLESS)
    given = Specification(text, Options(where, weights, weight_kind), own)
    try:
        model, rows = bind(given, rows, runner)
    except FormulaError as error:  # Without its excerpt, which is of text that nobody typed.
        raise FormulaError(str(error).partition("\n    ")[0]) from None
    if model.design.has_smooths:
        raise FormulaError(
            "A period search takes no penalised smooths, whose strength would change with the "
            "period. Use a spline with few knots, such as ns(t, df=8)."
        )
    kind = dict(model.design.shapes)[unparse(time_of(model.design).expression)].kind
    timed = kind in (Kind.TIME, Kind.DURATION)
    if not timed and any(isinstance(p, str | timedelta | np.timedelta64) for p in periods):
        raise FormulaError(
            f"periods= has a duration, but {time} holds plain numbers. Give the periods in their "
            'unit, or convert them, as in date(x, unit="d").'
        )
    if not rows.rereadable:  # Other machines could not see the copy.
        source = rows = spooled(rows, Reader.of(model).request)
        runner, duplicates, filesystem, csv = replace(runner, executor=None), "count", None, None
    checked = CheckedReading(rows, runner, duplicates != "count", False)
    sums = accumulate(model, checked, policy=KernelPolicy.EXACT)
    check_bare_texts(model.design, sums)
    problem = Problem(model, sums, defaults, Reading(rows, runner))
    spectrum = search(problem, 1 / longest, 1 / shortest, int(harmonics))
    refit = partial(
        fit, source=source, where=where, weights=weights, weight_kind=weight_kind,
        duplicates=duplicates, functions=functions, threads=threads, executor=runner.executor,
        progress=progress, filesystem=filesystem, csv=csv, missing_columns=missing_columns,
    )  # fmt: skip
    return Periodogram(spectrum, formula, unparse(times), timed, refit)


class Periodogram:
    """The `power` at each of `periods`, which increase, and the `best` period.

    The power is the share of the formula's residual sum of squares that the harmonics explain.
    `best_se` is the standard error of `best`, and `false_alarm` bounds the chance that noise alone
    gives so high a peak. Periods of times and durations are in seconds.

    Examples
    --------
    >>> t = [0.0, 0.9, 2.3, 3.1, 4.8, 5.2, 6.6, 8.0, 9.5]
    >>> wave = {"t": t, "y": [0.0, 1.0, -0.5, -1.0, 1.0, 1.0, -0.8, 0.0, 0.7]}
    >>> found = gramfit.periodogram("y ~ 1", wave, time="t", periods=(2, 10))
    >>> round(found.best, 1), found.false_alarm < 0.001
    (4.0, True)
    """

    def __init__(
        self, spectrum: Spectrum, formula: str, time: str, timed: bool, refit: Callable[[str], Fit]
    ) -> None:
        self._spectrum, self._title, self._timed = spectrum, f"{formula} over {time}", timed
        self._refit: Callable[[str], Fit] | None = refit
        frequencies, power, *_ = spectrum.scan
        self.periods: Floats = 1 / frequencies[::-1]
        self.power: Floats = power[::-1].copy()
        (self._peak,) = spectrum.peaks(1)
        self.n = int(spectrum.solution.n[0])
        self.best = 1 / self._peak.frequency
        self._formula = _with_cycle(formula, time, spectrum.band.harmonics, self.best)
        self.best_se = spectrum.frequency_se(self._peak) * self.best**2
        self.false_alarm = spectrum.false_alarm(self._peak.power)
        self.notes = tuple(self._notes())

    def _notes(self) -> Iterator[str]:
        band, scan, best = self._spectrum.band, self._spectrum.scan, self._peak
        if best.frequency in (band.lowest, band.highest):
            yield (
                "The power is highest at an end of the range, so that is no peak. Widen the "
                "range, or add a trend to the formula."
            )
        elif self.best > band.span:
            yield (
                "The best period is longer than the span of the times, so it may be a trend and "
                "no cycle. Add a trend to the formula, or lower the longest period."
            )
        # Not at the ends, since a range may well stop at a period whose sine vanishes.
        collinear = 1 + np.flatnonzero(scan.is_collinear[1:-1])
        if best.is_collinear or collinear.size:
            period = self.best
            if not best.is_collinear:
                period = 1 / scan.frequencies[collinear[scan.power[collinear].argmax()]]
            name, unit = unit_of(period) if self._timed else ("", 1.0)
            example = f"{period / unit:.6g} {name}".strip()
            yield (
                f"At some periods, such as {example}, the phases bunch so that waves repeat each "
                "other or the formula's terms. Such waves are left out, so the power there may be "
                "too low, and a peak has no standard error. To study one, use fewer harmonics."
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_refit": None}  # It holds the source, and perhaps an executor.

    @cached_property
    def fit(self) -> Fit:
        """The formula with the harmonics of `best`. The first use reads the rows again."""
        if self._refit is None:
            raise FormulaError(
                "A pickled or copied periodogram has no rows to fit. Use its `fit` beforehand, or "
                f"give gramfit.fit the formula {self._formula!r}."
            )
        found, before = self._refit(self._formula), float(self._spectrum.solution.rss[0, 0])
        if found.n != self.n or 1 - found.rss / before < 0.99 * self._peak.power - 1e-9:
            raise changed_rows_error("other rows than the search did")
        return found

    def peaks(self, n: int = 5) -> pa.Table:
        """The n best peaks, each refined, with their standard errors and false alarms.

        Examples
        --------
        >>> found.peaks(2).column_names
        ['period', 'period_se', 'power', 'false_alarm']
        """
        if not _is_count(n):
            raise FormulaError(f"peaks() takes a whole number, 1 or more, not {n!r}. Give one.")
        spectrum, peaks = self._spectrum, self._spectrum.peaks(n)
        table = {
            "period": [1 / peak.frequency for peak in peaks],
            "period_se": [spectrum.frequency_se(peak) / peak.frequency**2 for peak in peaks],
            "power": [peak.power for peak in peaks],
            "false_alarm": [spectrum.false_alarm(peak.power) for peak in peaks],
        }
        return pa.table({name: from_numpy(np.array(values)) for name, values in table.items()})

    def plot(self, *, path: str | PathLike[str] | None = None, ax: Axes | None = None) -> Figure:
        """Draw the power against the period. `path` and `ax` are as in `Fit.plot`.

        Examples
        --------
        >>> figure = found.plot(path="power.svg")
        """
        canvas, title = Canvas(ax, path), f"Periodogram of {self._title}"
        return plot_periodogram(canvas, self._spectrum, self._peak, title, timed=self._timed)

    def to_dict(self) -> dict[str, Any]:
        """The best period and the five best peaks, as plain values.

        Examples
        --------
        >>> list(found.to_dict())
        ['n', 'best', 'best_se', 'false_alarm', 'notes', 'peaks', 'where', 'weights', 'weight_kind']
        """
        names = "n", "best", "best_se", "false_alarm", "notes"
        peaks = [{k: plain(v) for k, v in row.items()} for row in self.peaks().to_pylist()]
        values = {name: plain(getattr(self, name)) for name in names} | {"peaks": peaks}
        return values | row_options(self._spectrum.solution.sums.design.options)

    def __repr__(self) -> str:
        name, unit = unit_of(self.best) if self._timed else ("", 1.0)
        rows = [[f"Period ({name})" if name else "Period", "Std. error", "Power", "False alarm"]]
        for period, se, power, chance in zip(*self.peaks().to_pydict().values(), strict=True):
            digits = 2 + math.ceil(math.log10(period / se)) if se > 0 else 6
            cells = f"{period / unit:.{max(3, min(digits, 15))}g} {se / unit:.2g} {power:.4g}"
            rows.append(f"{cells} {chance:.2g}".replace("nan", "-").split())
        count = self._spectrum.band.harmonics
        plural = "s" if count > 1 else ""
        sizes = f"{self.n:,} rows, {len(self.periods):,} periods, {count} harmonic{plural}"
        title = f"Periodogram of {printable(self._title)}"
        return "\n".join([title, sizes, "", *columns(rows), *(f"\n{note}" for note in self.notes)])


def _with_cycle(formula: str, time: str, harmonics: int, period: float) -> str:
    return f"{formula} + fourier({time}, {harmonics}, period={period!r})"


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _range_of(periods: Any) -> tuple[float, float]:
    def length(period: object) -> float:
        if isinstance(period, str):
            return float(seconds_in(period) or math.nan)
        if isinstance(period, timedelta | np.timedelta64):
            with suppress(TypeError):  # Months and years have no fixed length.
                return float(np.timedelta64(period) / np.timedelta64(1, "s"))
            return math.nan
        return float(period) if isinstance(period, Real) else math.nan

    is_pair = isinstance(periods, Sequence | np.ndarray) and len(periods) == 2
    shortest, longest = map(length, periods) if is_pair else (0.0, 0.0)
    if not 1e-40 < shortest < longest < 1e40:
        raise FormulaError(
            "periods= must be the shortest and then the longest, both finite and above zero. "
            'Write periods=(0.1, 50), say, or periods=("1h", "10d") for times.'
        )
    return shortest, longest
