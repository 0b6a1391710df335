"""The power of a period search, against the period."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gramfit.display.plots.canvas import DATA, INK, MODEL, Canvas
from gramfit.display.plots.spectrum import unit_of
from gramfit.estimators.period_search import Peak, Spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STROKES, _FEWEST = 2_000, 100


def plot_periodogram(
    canvas: Canvas, spectrum: Spectrum, best: Peak, title: str, *, timed: bool
) -> Figure:
    ax, (frequencies, power, *_) = canvas.ax, spectrum.scan
    if len(frequencies) < _FEWEST:  # A range of a few peaks would be drawn as a polygon.
        frequencies = np.linspace(frequencies[0], frequencies[-1], 2 * _FEWEST)
        power = np.array([spectrum.peak_at(at).power for at in frequencies])
    name, unit = unit_of(1 / best.frequency) if timed else ("", 1.0)
    periods, top = 1 / frequencies / unit, (1 / best.frequency / unit, best.power)
    # Where periods crowd, each stroke spans the least and the greatest power.
    edges = np.geomspace(frequencies[0], frequencies[-1], _STROKES, endpoint=False)
    starts = np.unique(np.searchsorted(frequencies, edges))
    spans = np.stack([each.reduceat(power, starts) for each in (np.minimum, np.maximum)], axis=1)
    ax.plot(periods[starts].repeat(2), spans.ravel(), color=DATA, lw=0.7)
    ax.plot(*top, "o", color=MODEL, ms=5, mec="white", mew=0.4, clip_on=False)
    label = f"{top[0]:.6g} {name}"
    ax.annotate(label, top, (6, 0), textcoords="offset points", va="center", size=8.5, color=INK)
    ax.set(xlim=periods[[-1, 0]], ylim=(0, 1.08 * max(best.power, power.max()) or 1))
    if periods[0] > 10 * periods[-1]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
        if periods[0] < 1000 * periods[-1]:
            ax.locator_params("x", subs=(1, 2, 5))
    caption = f"{spectrum.solution.n[0]:,} rows; the power is the share of the residuals explained."
    canvas.label(title, caption, f"Period ({name})" if timed else "Period", "Power")
    return canvas.finish()
