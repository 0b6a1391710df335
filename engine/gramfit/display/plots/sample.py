"""What a picture needs of any number of rows: a sample to set its scales, then sums by bin."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy
from gramfit.base.kinds import Kind, kind_of, type_name
from gramfit.base.phrases import listed
from gramfit.display.plots.axes import Axis
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.floats import to_float64
from gramfit.formula import columns_of
from gramfit.parallel import Runner
from gramfit.predict.output_table import kept_column, kept_fields
from gramfit.predict.predictor import Predicted, Predictor
from gramfit.sources import Batch, Source, open_source
from gramfit.sums.forgetting import latest_of
from gramfit_kernels.arrays import Floats

SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 1 << 21
_FEWEST_FOR_SPREAD = 10  # Rows in a bin.
_TAIL = 0.01  # The share of rows at each end that cannot set a scale.


class Points(NamedTuple):
    across: Floats  # (axes, rows)
    y: Floats
    weights: Floats


class PlotBins(NamedTuple):
    """Arrays have an axis for each of the data's, and NaN for a bin with too few rows."""

    across: Floats  # The mean position along the first axis.
    mean: Floats
    spread: Floats  # The standard deviation of the rows.
    error: Floats  # The standard error of the mean.
    rows: int
    beyond: int  # Rows that lie outside all the bins.


class _Sample(NamedTuple):
    """A reservoir sample: the rows with the lowest random keys, in order of key."""

    rows: pa.RecordBatch
    keys: Floats
    population: int  # The rows that it was drawn from.


class PlotData:
    """The points are residuals, or else the response with the other predictors made typical."""

    def __init__(
        self,
        estimates: Estimates,
        source: Source,
        runner: Runner,
        across: Sequence[str],
        *,
        residuals: bool,
    ) -> None:
        self._estimates, self._source, self._runner = estimates, source, runner
        self.across, self._residuals = across, residuals
        design = estimates.solution.sums.design
        self._frequencies = design.options.weight_kind == "frequency"
        self.has_known_errors = design.options.has_known_variance
        self._predictor = residual_predictor(estimates, source, across)
        self._fields = kept_fields(self._predictor, source, self._predictor.request.columns)
        self._most = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(self._fields))
        self._sample = self._take_sample()
        self.axes = [Axis.of(estimates, name) for name in across]
        self.types = [axis.shown_type(self._sample.rows) for axis in self.axes]
        for name, stored in zip(across, self.types, strict=True):
            if kind_of(stored) not in (Kind.NUMBER, Kind.TIME, Kind.DURATION):
                raise FormulaError(
                    f"{name!r} is of type {type_name(stored)}. Give x= a number or a time."
                )
        formula = estimates.solution.basis.model.formula
        terms = formula.terms + formula.absorbed + formula.slopes + (formula.offsets,)
        used = columns_of(*(factor for term in terms for factor in term))
        self.others = [] if residuals else [name for name in used if name not in across]
        self._unfiltered = Predictor(estimates, open_source(self._sample.rows), filtered=False)
        sample = Batch(self._sample.rows, "the sample", 0)
        # Medians may be inestimable together, as for a term that a fixed effect absorbs.
        for one_row in (False, True):
            self._held_at = "one row's" if one_row else "the median or commonest"
            self._typical = _typical(
                self._sample.rows, self.others, design.label_columns, one_row=one_row
            )
            self.points = next(self._points(self._predictor.predicted([sample])))
            if len(self.points.y):
                break
        if not len(self.points.y) and not self.others:
            raise DataError(
                "No row with a residual has a place on the axes and a weight. Choose another x=."
            )
        if not len(self.points.y):
            raise DataError(
                f"The fit cannot vary {' and '.join(across)} with its other predictors held fixed. "
                'Choose another x=, or plot the "residuals".'
            )

    @property
    def rows(self) -> int:
        return self._sample.population

    @property
    def response_name(self) -> str:
        return self._estimates.response_name + ", adjusted" * bool(self.others)

    def axis_name(self, axis: int) -> str:
        return self.axes[axis].title(self.types[axis])

    def shown(self, positions: Floats, axis: int = 0) -> Any:
        """Positions along an axis, as matplotlib takes them."""
        is_time = self.types and kind_of(self.types[axis]) is Kind.TIME
        return (positions * 1e6).astype("M8[us]") if is_time else positions

    def caption(self, bins: PlotBins) -> str:
        rows = f"{bins.rows:,} rows"
        if bins.rows < self.rows and bins.rows <= len(self.points.y):
            rows = f"{bins.rows:,} of {self.rows:,} rows"
        rows += " drawn by their decay" * bool(self._estimates.model.design.forgetting)
        beyond = f", of which {bins.beyond:,} beyond the axes" * bool(bins.beyond)
        others = listed(self.others) if len(self.others) <= 4 else "the other predictors"
        held = f" Adjusted to {self._held_at} value of {others}." * bool(self.others)
        return f"{rows}{beyond}.{held}"

    def near(self, grid: Sequence[Floats]) -> tuple[Floats, pa.RecordBatch]:
        """Rows at or near these points, and their positions along the first axis."""
        found = [axis.near(at, self._sample.rows) for axis, at in zip(self.axes, grid, strict=True)]
        moving = {name: column for name, (_, column) in zip(self.across, found, strict=True)}
        return found[0][0], self._held(moving)

    def _held(self, moving: dict[str, pa.Array]) -> pa.RecordBatch:
        """Rows with these columns, and the other predictors at their typical values."""
        first = from_numpy(np.zeros(len(next(iter(moving.values()))), np.int32))
        others = {name: value.take(first) for name, value in self._typical.items()}
        return pa.RecordBatch.from_pydict({**others, **moving})

    def bins(self, edges: Sequence[Floats]) -> PlotBins:
        """Over all the rows, or over the sample if the source cannot be read again."""
        centre = float(np.median(self.points.y))

        def summed(points: Points) -> Floats:
            return _sums_by_bin(points._replace(y=points.y - centre), edges)

        sums = summed(self.points)
        if self._source.rereadable and self.rows > len(self._sample.keys):
            nothing = np.zeros_like(sums)
            parts = self._runner.each(
                lambda batches: sum(map(summed, self._points(self._recent(batches))), nothing),
                self._source,
                self._predictor.request,
            )
            sums = sum(parts, nothing)
        inside = sums[:, :-1].reshape(len(sums), *(len(each) - 1 for each in edges))
        _, weight, squared_weight, across, y, squares = inside
        with np.errstate(divide="ignore", invalid="ignore"):
            mean, size = y / weight, weight if self._frequencies else weight**2 / squared_weight
            df = np.where(size >= _FEWEST_FOR_SPREAD, size - 1, np.nan)
            error = np.sqrt(np.maximum(squares / weight - mean**2, 0) / df)
            rows, beyond = int(sums[0].sum()), int(sums[0, -1])
            spread = error * np.sqrt(size)
            error = weight**-0.5 if self.has_known_errors else error
            return PlotBins(across / weight, mean + centre, spread, error, rows, beyond)

    def _recent(self, batches: Iterable[Batch]) -> Iterator[Predicted]:
        return (thinned(self._estimates, each) for each in self._predictor.predicted(batches))

    def _take_sample(self) -> _Sample:
        def of_piece(batches: Iterable[Batch]) -> _Sample | None:
            samples = map(self._sample_of, self._recent(batches))
            return reduce(self._merged, samples, None)

        pieces = self._runner.each(of_piece, self._source, self._predictor.request)
        sample = reduce(self._merged, pieces, None)
        if sample is None or not sample.population:
            raise no_rows_error()
        return sample

    def _sample_of(self, predicted: Predicted) -> _Sample:
        batch, usable = predicted.batch, np.flatnonzero(np.isfinite(predicted.columns["residual"]))
        rows = pa.RecordBatch.from_arrays(
            [kept_column(batch, field) for field in self._fields], schema=pa.schema(self._fields)
        )
        if len(usable) < len(rows):
            rows = rows.take(from_numpy(usable))
        return _Sample(rows, np.random.default_rng(_seed(batch)).random(len(usable)), len(usable))

    def _merged(self, total: _Sample | None, part: _Sample | None) -> _Sample | None:
        if part is None:
            return total
        total = total or _Sample(part.rows.slice(0, 0), np.empty(0), 0)
        threshold = total.keys[-1] if len(total.keys) == self._most else 1.0
        entering = np.flatnonzero(part.keys < threshold)
        keys = np.concatenate([total.keys, part.keys[entering]])
        rows = pa.concat_batches([total.rows, part.rows.take(from_numpy(entering))])
        lowest = np.argsort(keys, kind="stable")[: self._most]
        return _Sample(
            rows.take(from_numpy(lowest)), keys[lowest], total.population + part.population
        )

    def _points(self, predicted: Iterable[Predicted]) -> Iterator[Points]:
        for batch, columns, _ in predicted:
            moving = {name: batch.data.column(name) for name in self.across}
            fitted, y = columns["prediction"], columns["residual"]
            if self.others:
                held = batch.with_data(self._held(moving))
                fitted = next(self._unfiltered.predicted([held])).columns["prediction"]
            y = y if self._residuals else y + fitted
            across = np.stack([axis.positions(batch.data) for axis in self.axes] or [fitted])
            weights = weights_of(self._estimates, batch.data)
            usable = np.isfinite(across).all(axis=0) & np.isfinite(y * weights)
            yield Points(across[:, usable], y[usable], weights[usable])


def residual_predictor(estimates: Estimates, source: Source, keep: Sequence[str] = ()) -> Predictor:
    """It also reads these columns, and those of the weights and of any decay."""
    design = estimates.model.design
    time = design.forgetting.time.expression if design.forgetting else None
    weights = columns_of(*filter(None, [design.weights, time]))
    return Predictor(
        estimates, source, keep=[*keep, *weights], residuals=True, kept_for="the plot needs"
    )


def thinned(estimates: Estimates, predicted: Predicted) -> Predicted:
    """With a half-life, a row keeps its residual with a probability that is its decay."""
    if not (forgetting := estimates.model.design.forgetting):
        return predicted
    batch, columns = predicted.batch, predicted.columns
    times = to_float64(estimates.model.evaluator(batch.data).values(forgetting.time.expression))
    ages = (latest_of(estimates.solution.sums) - times) / float(forgetting.half_life)
    lifetimes = np.random.default_rng([*_seed(batch), 1]).exponential(1 / np.log(2), len(ages))
    residuals = np.where(ages <= lifetimes, columns["residual"], np.nan)
    return predicted._replace(columns=columns | {"residual": residuals})


def _seed(batch: Batch) -> list[int]:
    return [zlib.crc32(ascii(batch.origin.rpartition("/")[2]).encode()), batch.first_row]


def weights_of(estimates: Estimates, rows: pa.RecordBatch) -> Floats:
    """NaN for a row that does not count."""
    model = estimates.model
    weights = model.weights_of(rows) if model.design.weights else np.ones(len(rows))
    return np.where((weights > 0) & (weights < np.inf), weights, np.nan)


def no_rows_error() -> DataError:
    return DataError(
        "No row of the source has both a response and a prediction. Give rows like those that "
        "were fitted."
    )


def _sums_by_bin(points: Points, edges: Sequence[Floats]) -> Floats:
    """(6, bins + 1), where the last bin takes the rows beyond the edges."""
    cell, inside, cells = np.zeros(len(points.y), np.intp), np.ones(len(points.y), np.bool_), 1
    for values, own in zip(points.across, edges, strict=True):
        count = len(own) - 1
        slack = _TAIL * (own[-1] - own[0])  # The edges are a sample's, so a few rows just miss.
        inside &= (values >= own[0] - slack) & (values <= own[-1] + slack)
        place = np.clip((values - own[0]) * (count / (own[-1] - own[0])), 0, count - 1)
        cell, cells = cell * count + place.astype(np.intp), cells * count
    cell[~inside] = cells
    w, y = points.weights, points.y
    with np.errstate(over="ignore"):
        terms = (None, w, w * w, w * points.across[0], w * y, w * y * y)
    return np.array([np.bincount(cell, term, cells + 1) for term in terms], np.float64)


def _typical(
    rows: pa.RecordBatch, names: Sequence[str], labels: frozenset[str], *, one_row: bool
) -> dict[str, pa.Array]:
    """Each number's median, and the commonest combination of the categories, as one row.

    With `one_row`, the numbers are instead those of a row that has that combination.
    """
    measured = (Kind.NUMBER, Kind.TIME, Kind.DURATION)
    numbers = [n for n in names if kind_of(rows[n].type) in measured and n not in labels]
    categories = [name for name in names if name not in numbers]
    cells = list(zip(*(rows[name].to_pylist() for name in categories), strict=True))
    places = dict.fromkeys(names, cells.index(Counter(cells).most_common(1)[0][0]) if cells else 0)
    for name in () if one_row else numbers:
        values = to_float64(rows[name])
        places[name] = int(np.argsort(values)[np.count_nonzero(~np.isnan(values)) // 2])
    return {name: rows[name].slice(place, 1) for name, place in places.items()}


def central_range(values: Floats) -> tuple[float, float]:
    """The range of the values, without any that lie far beyond nearly all the others."""
    low = float(np.quantile(values, _TAIL, method="higher"))
    high = float(np.quantile(values, 1 - _TAIL, method="lower"))
    if low < high:
        spread = (high - low) * (0.5 + 20 / len(values))  # Few values say little of their tails.
        values = values[(values >= low - spread) & (values <= high + spread)]
    low, high = float(values.min()), float(values.max())
    margin = max(0.5, abs(low) * 1e-6) if low == high else 0.0
    return low - margin, high + margin
