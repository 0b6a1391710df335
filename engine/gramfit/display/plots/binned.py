"""Pictures of rows along one axis: a fitted curve, and residuals."""

from __future__ import annotations

from typing import Any

import numpy as np

from gramfit.display.plots.canvas import DATA, FAINT, INK, MODEL, Canvas
from gramfit.display.plots.model_values import model_on, resolved
from gramfit.display.plots.sample import PlotBins, PlotData, central_range
from gramfit.estimators.estimates import Estimates
from gramfit.predict.intervals import why_no_intervals
from gramfit_kernels.arrays import Floats

_MOST_DOTS, _MOST_ERROR_BARS = 3_000, 500
_FEWEST_TO_BIN = 200
_GRID_SIZES, _TOLERANCE = (1_000, 4_000, 16_000, 64_000), 0.001  # Less than a pixel.
_MOST_IN_BAND = 4_000  # Points. A curve that needs more would hide its band.
_STRIPS, _POINTS_A_STRIP = 400, 500


def draw_curve(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    edges = _edges(data, 70)
    bins = data.bins([edges])
    if found := resolved(estimates, data, [(edges[0], edges[-1])], _GRID_SIZES, _TOLERANCE):
        _draw_line(canvas, estimates, data, found[0][0])
    else:
        _draw_envelope(canvas, estimates, data, edges)
    _draw_rows(canvas, data, bins, edges)
    canvas.label(estimates.formula, data.caption(bins), data.axis_name(0), data.response_name)
    canvas.legend()


def _draw_line(canvas: Canvas, estimates: Estimates, data: PlotData, grid: Floats) -> None:
    effects = estimates.solution.effects
    has_band = not (why_no_intervals(estimates) or (effects and not effects.can_be_dummies))
    interval = "confidence" if has_band and len(grid) <= _MOST_IN_BAND else None
    curve = model_on(estimates, data, [grid], interval)
    x, y, label = data.shown(curve["position"]), curve["prediction"], "Fit"
    if interval and np.isfinite(curve["low"]).any():
        style = {"color": MODEL, "alpha": 0.2, "lw": 0, "zorder": 2}
        canvas.ax.fill_between(x, curve["low"], curve["high"], **style)
        label = "Fit, with 95% band"
    with np.errstate(invalid="ignore"):  # The more turns, the thinner, so that they stay apart.
        turns = np.count_nonzero(np.diff(np.sign(np.diff(y)[np.abs(np.diff(y)) > 0])))
    width = np.clip(120 / (turns + 1), 0.25, 1.8)
    canvas.ax.plot(x, y, color=MODEL, lw=width, zorder=3, label=label)


def _draw_envelope(canvas: Canvas, estimates: Estimates, data: PlotData, edges: Floats) -> None:
    """The least and the greatest value in each narrow strip, from points at random."""
    width = (edges[-1] - edges[0]) / _STRIPS
    offsets = np.random.default_rng(0).random((_STRIPS, _POINTS_A_STRIP))
    grid = edges[0] + width * (np.arange(_STRIPS)[:, None] + offsets)
    y = model_on(estimates, data, [grid.ravel()])["prediction"].reshape(grid.shape)
    canvas.ax.fill_between(
        data.shown(grid.mean(axis=1)), np.fmin.reduce(y, axis=1), np.fmax.reduce(y, axis=1),
        color=MODEL, alpha=0.5, lw=0.5, zorder=2, label="Range of the fit's fast cycles",
    )  # fmt: skip


def draw_residuals(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    ax, edges = canvas.ax, _edges(data, 40)
    bins = data.bins([edges])
    ax.axhline(0, color=INK, lw=0.8, zorder=2)
    if _is_binned(data):
        x = data.shown(bins.across)
        for sign, label in ((1, "Mean ± 1 standard deviation"), (-1, None)):
            ax.plot(x, bins.mean + sign * bins.spread, color=MODEL, lw=1.2, zorder=3, label=label)
    _draw_rows(canvas, data, bins, edges)
    name = data.axis_name(0) if data.across else f"Fitted {estimates.response_name}"
    canvas.label(f"Residuals of {estimates.formula}", data.caption(bins), name, "Residual")
    canvas.legend()


def _draw_rows(canvas: Canvas, data: PlotData, bins: PlotBins, edges: Floats) -> None:
    """Some of the rows, and the means of all, on scales that no wild value sets."""
    ax, binned = canvas.ax, _is_binned(data)
    some = slice(_MOST_ERROR_BARS if data.has_known_errors else _MOST_DOTS)
    x, y = data.points.across[0, some], data.points.y[some]
    inside = (x >= edges[0]) & (x <= edges[-1])
    label = "Rows" if len(y) >= data.rows else f"{len(y):,} rows at random"
    low, high = central_range(data.points.y)
    if data.has_known_errors:
        errors = data.points.weights[some][inside] ** -0.5
        ax.errorbar(
            data.shown(x[inside]), y[inside], errors, fmt="o", color=FAINT if binned else DATA,
            ms=2.5 if len(y) > 50 else 4, mew=0, elinewidth=0.5 if len(y) > 50 else 1, zorder=1,
            label=f"{label}, ± 1σ",
        )  # fmt: skip
        low, high = low - np.median(errors), high + np.median(errors)
    else:
        style: dict[str, Any] = (
            {"s": 5, "color": FAINT, "alpha": 0.55} if binned else {"s": 16, "color": DATA}
        )
        ax.scatter(data.shown(x[inside]), y[inside], lw=0, zorder=1, label=label, **style)
    low, high = low - (high - low) / 20, high + (high - low) / 20
    if binned or y.min() < low or y.max() > high:  # Otherwise the fit's band may widen the scale.
        ax.set_ylim(low, high)
    x, y = (bins.across, bins.mean) if binned else (x[inside], y[inside])
    if binned:
        ax.errorbar(
            data.shown(x), y, 1.96 * bins.error,
            fmt="o", ms=3.6, color=DATA, mec="white", mew=0.4, elinewidth=0.9, zorder=4,
            label="Bin means, with 95% intervals",
        )  # fmt: skip
    off_scale = ["Off the scale"]  # One entry in the legend serves both sides.
    for off, edge, marker in ((y > high, high, "^"), (y < low, low, "v")):
        if off.any():
            ax.plot(
                data.shown(x[off]), np.full(off.sum(), edge), marker,
                color=DATA, ms=5, clip_on=False, label=off_scale.pop() if off_scale else None,
            )  # fmt: skip
    ax.margins(x=0.015)
    canvas.format_dates()


def _is_binned(data: PlotData) -> bool:
    return data.rows > _MOST_ERROR_BARS if data.has_known_errors else data.rows >= _FEWEST_TO_BIN


def _edges(data: PlotData, most: int) -> Floats:
    count = int(np.clip(np.sqrt(data.rows) / 2, 5, most))
    return np.linspace(*central_range(data.points.across[0]), count + 1)
