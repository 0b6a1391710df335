"""Pictures of rows over two columns: a fitted surface, and a map of residuals."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind, kind_of
from gramfit.display.plots.canvas import FAINT, INK, Canvas
from gramfit.display.plots.model_values import resolved
from gramfit.display.plots.sample import PlotBins, PlotData, central_range
from gramfit.estimators.estimates import Estimates
from gramfit_kernels.arrays import Flags, Floats

_MOST_DOTS = 1_000
_MOST_BINS, _MOST_STEPS = 48, 64  # Along a side.
_GRID_SIZES, _TOLERANCE = (120, 480), 0.01


def draw_surface(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    from matplotlib.patheffects import withStroke
    from matplotlib.ticker import MaxNLocator

    edges, bins = _binned(data)
    low, high = central_range(_steady_means(bins))
    image = _draw_means(canvas, data, edges, bins, cmap="viridis", vmin=low, vmax=high)
    ranges = [central_range(values) for values in data.points.across]
    contours = "the fit varies too fast for contours"
    if found := resolved(estimates, data, ranges, _GRID_SIZES, _TOLERANCE):
        (axes, surface), contours = found, "contours are the fit"
        cells = [np.searchsorted(own[1:-1], at) for own, at in zip(edges, axes, strict=True)]
        surface = np.where(_is_among_rows(bins)[np.ix_(*cells)], surface, np.nan)
        levels, known = MaxNLocator(8).tick_values(low, high), surface[np.isfinite(surface)]
        if ((levels > known.min(initial=np.inf)) & (levels < known.max(initial=-np.inf))).any():
            style = {"colors": "white", "linewidths": 0.9, "linestyles": "solid"}
            lines = canvas.ax.contour(*map(data.shown, axes, (0, 1)), surface.T, levels, **style)
            for text in canvas.ax.clabel(lines, fontsize=8):
                text.set_path_effects([withStroke(linewidth=1.5, foreground=INK)])
    canvas.lay_out_map(image, data.response_name, plain_numbers=_are_plain_numbers(data))
    caption = f"{data.caption(bins)} Colours are bin means; {contours}."
    canvas.label(estimates.formula, caption, data.axis_name(0), data.axis_name(1))


def draw_residual_map(canvas: Canvas, estimates: Estimates, data: PlotData) -> None:
    edges, bins = _binned(data)
    # Few rows are drawn one by one, unless they would hide each other.
    as_dots = _MOST_DOTS >= data.rows == len(np.unique(data.points.across, axis=1).T)
    sizes = np.abs(data.points.y if as_dots else _steady_means(bins))
    limit = float(np.quantile(sizes, 0.98, method="higher")) or 1.0
    colours = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if as_dots:
        at = map(data.shown, data.points.across, (0, 1))
        image = canvas.ax.scatter(*at, 30, data.points.y, edgecolors=FAINT, lw=0.4, **colours)
        limits = [
            data.shown(own[[0, -1]] + np.ptp(own) * np.array([-0.03, 0.03]), axis)
            for axis, own in enumerate(edges)
        ]
        canvas.ax.set(xlim=limits[0], ylim=limits[1])
        what = "Each dot is a row."
    else:
        image = _draw_means(canvas, data, edges, bins, **colours)
        what = (
            f"Colours are bin means{'; grey bins have no rows' * bool(np.isnan(bins.mean).any())}."
        )
    canvas.lay_out_map(image, "Residual", plain_numbers=_are_plain_numbers(data))
    caption = f"{data.caption(bins)} {what}"
    canvas.label(f"Residuals of {estimates.formula}", caption, data.axis_name(0), data.axis_name(1))


def _binned(data: PlotData) -> tuple[list[Floats], PlotBins]:
    count = int(np.clip(np.sqrt(data.rows / 10), 5, _MOST_BINS))
    edges = [_edges(values, count) for values in data.points.across]
    return edges, data.bins(edges)


def _edges(values: Floats, count: int) -> Floats:
    """Values in a few equal steps get a bin each, since other bins would leave stripes."""
    low, high = central_range(values)
    distinct = np.unique(values[(values >= low) & (values <= high)])
    if len(distinct) > 1 and (high - low) / (step := np.diff(distinct).min()) < _MOST_STEPS:
        steps = (distinct - low) / step
        if np.abs(steps - np.rint(steps)).max() < 0.05:
            return np.linspace(low - step / 2, high + step / 2, round(steps[-1]) + 2)
    return np.linspace(low, high, count + 1)


def _steady_means(bins: PlotBins) -> Floats:
    """Those that set the scale of colours: of bins with more than a few rows, if most have."""
    filled, steady = np.isfinite(bins.mean), np.isfinite(bins.spread)
    return np.array(bins.mean[steady if 2 * steady.sum() > filled.sum() else filled])


def _is_among_rows(bins: PlotBins) -> Flags:
    """The bins that have rows, or lie between two that do. Elsewhere the fit is extrapolation."""
    filled, among = np.isfinite(bins.mean), np.zeros(bins.mean.shape, np.bool_)
    for axis in (0, 1):
        before = filled.cumsum(axis)
        among |= (before > 0) & (before - filled < filled.sum(axis, keepdims=True))
    return among


def _draw_means(
    canvas: Canvas, data: PlotData, edges: list[Floats], bins: PlotBins, **colours: Any
) -> Any:
    canvas.ax.set_facecolor("0.8")  # White would hide contours, and look like a residual of zero.
    corners = map(data.shown, edges, (0, 1))
    for name, stored in zip("xy", data.types, strict=True):
        if pa.types.is_integer(stored):
            canvas.ax.locator_params(name, integer=True)
    return canvas.ax.pcolormesh(*corners, bins.mean.T, rasterized=True, **colours)  # No seams.


def _are_plain_numbers(data: PlotData) -> bool:
    is_folded = any(axis.phase for axis in data.axes)
    return not is_folded and all(kind_of(each) is Kind.NUMBER for each in data.types)
