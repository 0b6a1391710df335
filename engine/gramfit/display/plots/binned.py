"""The pictures of rows: a fitted curve, a fitted surface, and residuals."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind, kind_of
from gramfit.display.plots.canvas import DATA, FAINT, INK, MODEL, Canvas
from gramfit.display.plots.sample import PlotBins, PlotData, central_range
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.floats import to_float64
from gramfit.predict import NewRows, Prediction, PredictionOptions
from gramfit.predict.intervals import why_no_intervals
from gramfit_kernels.arrays import Floats

_MOST_DOTS = 3_000
_FEWEST_TO_BIN = 200
_CURVE_POINTS, _SURFACE_POINTS = 1_000, 120


def draw_curve(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    ax, (stored,) = canvas.ax, data.types
    edges = _edges(data.points.across[0], _bin_count(data, 70))
    bins, grid = data.bins([edges]), np.linspace(edges[0], edges[-1], _CURVE_POINTS)
    effects = estimates.solution.effects
    has_band = not (why_no_intervals(estimates) or (effects and not effects.can_be_dummies))
    curve = _model_on(estimates, data, [grid], "confidence" if has_band else None)
    x, label = _shown(curve["position"], stored), "Fit"
    if "low" in curve:
        ax.fill_between(x, curve["low"], curve["high"], color=MODEL, alpha=0.2, lw=0, zorder=2)
        label = "Fit, with 95% band"
    ax.plot(x, curve["prediction"], color=MODEL, lw=1.8, zorder=3, label=label)
    _draw_rows(canvas, data, bins, edges, stored)
    name = estimates.response_name + ", adjusted" * bool(data.others)
    canvas.label(_title(estimates), _caption(data, bins), _axis_name(data, 0), name)
    canvas.legend()


def draw_residuals(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    ax, stored = canvas.ax, data.types[0] if data.types else pa.float64()
    edges = _edges(data.points.across[0], _bin_count(data, 40))
    bins = data.bins([edges])
    ax.axhline(0, color=INK, lw=0.8, zorder=2)
    if data.rows >= _FEWEST_TO_BIN:
        x, spread = (
            _shown(bins.across, stored),
            np.where(_has_enough_rows(bins), bins.spread, np.nan),
        )
        for sign, label in ((1, "Mean ± 1 standard deviation"), (-1, None)):
            ax.plot(x, bins.mean + sign * spread, color=MODEL, lw=1.2, zorder=3, label=label)
    _draw_rows(canvas, data, bins, edges, stored)
    name = _axis_name(data, 0) if data.across else f"Fitted {estimates.response_name}"
    canvas.label(f"Residuals of {_title(estimates)}", _caption(data, bins), name, "Residual")
    canvas.legend()


def draw_surface(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    from matplotlib.ticker import MaxNLocator

    ax, count = canvas.ax, int(np.clip(np.sqrt(data.rows / 10), 5, 48))
    edges = [_edges(values, count) for values in data.points.across]
    bins = data.bins(edges)
    axes = [np.linspace(own[0], own[-1], _SURFACE_POINTS) for own in edges]
    grid = [each.ravel() for each in np.meshgrid(*axes, indexing="ij")]
    surface = _model_on(estimates, data, grid, None)["prediction"].reshape(_SURFACE_POINTS, -1)
    cells = [np.searchsorted(own[1:-1], values) for own, values in zip(edges, axes, strict=True)]
    surface = np.where(np.isnan(bins.mean[np.ix_(*cells)]), np.nan, surface)  # No rows, no claim.
    low, high = central_range(bins.mean[np.isfinite(bins.mean)])
    corners = map(_shown, edges, data.types)
    image = ax.pcolormesh(*corners, bins.mean.T, cmap="viridis", vmin=low, vmax=high)
    levels = MaxNLocator(8).tick_values(low, high)
    if ((levels > np.nanmin(surface)) & (levels < np.nanmax(surface))).any():
        style = {"colors": "white", "linewidths": 0.9, "linestyles": "solid"}
        lines = ax.contour(*map(_shown, axes, data.types), surface.T, levels, **style)
        ax.clabel(lines, fontsize=8)
    for axis, stored in zip((ax.xaxis, ax.yaxis), data.types, strict=True):
        _format_dates(axis, stored)
    canvas.colour_bar(image, estimates.response_name + ", adjusted" * bool(data.others))
    caption = f"{_caption(data, bins)} Colours are bin means; contours are the fit."
    canvas.label(_title(estimates), caption, _axis_name(data, 0), _axis_name(data, 1))


def _draw_rows(
    canvas: Canvas, data: PlotData, bins: PlotBins, edges: Floats, stored: pa.DataType
) -> None:
    """Some of the rows, and the means of all, on scales that no wild value sets."""
    ax, binned = canvas.ax, data.rows >= _FEWEST_TO_BIN
    x, y = data.points.across[0, :_MOST_DOTS], data.points.y[:_MOST_DOTS]
    inside = (x >= edges[0]) & (x <= edges[-1])
    label = "Rows" if len(y) >= data.rows else f"{len(y):,} rows at random"
    style = {"s": 5, "color": FAINT, "alpha": 0.55} if binned else {"s": 16, "color": DATA}
    ax.scatter(_shown(x[inside], stored), y[inside], lw=0, zorder=1, label=label, **style)
    low, high = central_range(data.points.y)
    low, high = low - (high - low) / 20, high + (high - low) / 20
    if binned or y.min() < low or y.max() > high:  # Otherwise the fit's band may widen the scale.
        ax.set_ylim(low, high)
    x, y = (bins.across, bins.mean) if binned else (x[inside], y[inside])
    if binned:
        ax.errorbar(
            _shown(x, stored), y, np.where(_has_enough_rows(bins), 1.96 * bins.error, np.nan),
            fmt="o", ms=3.6, color=DATA, mec="white", mew=0.4, elinewidth=0.9, zorder=4,
            label="Bin means, with 95% intervals",
        )  # fmt: skip
    off_scale = ["Off the scale"]  # One entry in the legend serves both sides.
    for off, edge, marker in ((y > high, high, "^"), (y < low, low, "v")):
        if off.any():
            ax.plot(
                _shown(x[off], stored), np.full(off.sum(), edge), marker,
                color=DATA, ms=5, clip_on=False, label=off_scale.pop() if off_scale else None,
            )  # fmt: skip
    ax.margins(x=0.015)
    _format_dates(ax.xaxis, stored)


def _has_enough_rows(bins: PlotBins) -> Any:
    """The bins with enough rows, about ten, for their spread to mean something."""
    return bins.error * 3 < bins.spread


def _bin_count(data: PlotData, most: int) -> int:
    return int(np.clip(np.sqrt(data.rows) / 2, 5, most))


def _edges(values: Floats, count: int) -> Floats:
    return np.linspace(*central_range(values), count + 1)


def _model_on(
    estimates: Estimates, data: PlotData, grid: list[Floats], interval: str | None
) -> dict[str, Floats]:
    positions, rows = data.near(grid)
    options = PredictionOptions(unseen="nan", filtered="predict", interval=interval)
    table = Prediction(estimates, NewRows(rows), options).table()
    columns = {name: to_float64(table[name].combine_chunks()) for name in table.column_names}
    return columns | {"position": positions}


def _shown(values: Floats, stored: pa.DataType) -> Any:
    return (values * 1e6).astype("M8[us]") if kind_of(stored) is Kind.TIME else values


def _format_dates(axis: Any, stored: pa.DataType) -> None:
    from matplotlib.dates import ConciseDateFormatter

    if kind_of(stored) is Kind.TIME:
        concise = ConciseDateFormatter(axis.get_major_locator())  # type: ignore[no-untyped-call]
        axis.set_major_formatter(concise)


def _axis_name(data: PlotData, axis: int) -> str:
    return data.axes[axis].title(data.types[axis])


def _title(estimates: Estimates) -> str:
    """The formula, without the lists of knots that would fill the line."""
    return re.sub(r", (knots|domain)=\[[^()]*\]", "", estimates.formula)


def _caption(data: PlotData, bins: PlotBins) -> str:
    rows = f"{bins.rows:,} rows"
    if bins.rows < data.rows and bins.rows <= len(data.points.y):
        rows = f"{bins.rows:,} of {data.rows:,} rows"
    beyond = f", of which {bins.beyond:,} beyond the axes" * bool(bins.beyond)
    others = ", ".join(data.others) if len(data.others) <= 4 else "the other predictors"
    held = f" Adjusted to the median or commonest value of {others}." * bool(data.others)
    return f"{rows}{beyond}.{held}"
