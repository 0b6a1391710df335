"""The amplitude of each harmonic, against its frequency."""

from __future__ import annotations

import numpy as np

from gramfit.base.kinds import Kind
from gramfit.base.times import SECONDS_A_DAY
from gramfit.design.variables import Phase
from gramfit.display.plots.canvas import DATA, INK, MODEL, Canvas, clipped
from gramfit.estimators.estimates import Estimates
from gramfit.expressions.floats import to_float64
from gramfit.formula import unparse
from gramfit.inference.spectrum import harmonics
from gramfit.solve.harmonic_pairs import harmonic_pairs

_MOST_NAMED = 6
_UNITS = {"s": 1.0, "min": 60.0, "h": 3_600.0, "d": SECONDS_A_DAY}


def draw_spectrum(canvas: Canvas, estimates: Estimates) -> None:
    ax, table = canvas.ax, harmonics(estimates)
    period, amplitude, error = (
        to_float64(table[name].combine_chunks()) for name in ("period", "amplitude", "amplitude_se")
    )
    timed, resolved = _is_over_time(estimates), np.isfinite(amplitude)
    frequency = (_UNITS["d"] if timed else 1.0) / period
    ax.vlines(frequency, 0, amplitude, color=DATA, lw=1.3)
    ax.plot(frequency, amplitude, "o", color=DATA, ms=4.5, mec="white", mew=0.4)
    notes = [f"{estimates.n:,} rows"]
    if np.isfinite(error).any():
        ax.errorbar(frequency, amplitude, 2 * error, fmt="none", color=MODEL, lw=1, capsize=2.5)
        notes.append("bars span two standard errors each way")
    notes += [f"{np.count_nonzero(~resolved):,} aliased and not shown"] * (not resolved.all())
    ax.margins(y=0.1)
    ax.set_ylim(bottom=0)
    ax.set_xlim(0, frequency.max() * 1.06)

    named, pairs = list[int](), [*harmonic_pairs(estimates.solution)]
    peak = np.nan_to_num(amplitude)
    for at in np.argsort(-peak)[:_MOST_NAMED].tolist():
        near = np.abs(frequency[named] - frequency[at]) < 0.1 * frequency.max()
        level = np.abs(peak[named] - peak[at]) < 0.06 * peak.max()
        if peak[at] > 0.02 * peak.max() and not (near & level).any():
            named.append(at)
            text = _duration(period[at]) if timed else f"{period[at]:.4g}"
            if pairs[at].harmonic.short_name[:1].isalpha():  # The periods were given names.
                text = clipped(pairs[at].short_name, 20)
            # To the side that no taller neighbour's stem runs through.
            side = -1 if (frequency[named[:-1]][near] > frequency[at]).any() else 1
            ax.annotate(
                text, (frequency[at], peak[at]), (5 * side, 3), textcoords="offset points",
                ha="left" if side > 0 else "right", size=8.5, color=INK, parse_math=False,
            )  # fmt: skip
    caption = "; ".join([*notes, "labels give periods"]) + "."
    across = f"Frequency (cycles per {'day' if timed else 'unit'})"
    canvas.label(f"Spectrum of {estimates.response_name}", caption, across, "Amplitude")


def _is_over_time(estimates: Estimates) -> bool:
    design = estimates.solution.sums.design
    shapes = dict(design.shapes)
    phases = [source for source in design.layout.inputs if isinstance(source, Phase)]
    return all(shapes[unparse(p.expression)].kind in (Kind.TIME, Kind.DURATION) for p in phases)


def unit_of(seconds: float) -> tuple[str, float]:
    """The name and the size of a unit that suits a duration."""
    return [("s", 1.0), *(unit for unit in _UNITS.items() if seconds >= 2 * unit[1])][-1]


def _duration(seconds: float) -> str:
    name, size = unit_of(seconds)
    return f"{seconds / size:.4g} {name}"
