"""The cross-validation curve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.display.plots.canvas import DATA, INK, MODEL, Canvas, Destination, clipped
from gramfit_kernels.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED = 30
_ERROR = "Mean squared error on held-out rows"
_LOWEST = {"marker": "o", "ls": "", "color": MODEL, "ms": 7, "zorder": 4, "label": "Lowest error"}
_WITHIN = {"color": INK, "lw": 0.8, "ls": ":", "label": "One standard error above it"}


def plot_validation(
    candidates: Sequence[Any], mse: Floats, se: Floats, ax: Any, path: Destination
) -> Figure:
    """Each candidate's held-out error, along the penalty's path or else one formula a line."""
    canvas, best = Canvas(ax, path), int(mse.argmin())
    draw = _draw_formulas if isinstance(candidates[best], str) else _draw_paths
    draw(canvas, candidates, mse, se, best)
    canvas.legend()
    return canvas.finish()


def _draw_paths(
    canvas: Canvas, candidates: Sequence[Any], mse: Floats, se: Floats, best: int
) -> None:
    ax = canvas.ax
    pairs = [each if isinstance(each, tuple) else ("", each) for each in candidates]
    formulas = np.array([formula for formula, _ in pairs])
    alphas = np.array([penalty.alpha for _, penalty in pairs])
    for formula in dict.fromkeys(formulas.tolist()):
        at = np.flatnonzero(formulas == formula)
        at = at[np.argsort(alphas[at])]
        if formula == formulas[best]:
            ax.fill_between(
                alphas[at], (mse - se)[at], (mse + se)[at], color=DATA, alpha=0.15, lw=0
            )
            ax.plot(alphas[at], mse[at], ".-", color=DATA, lw=1.3, ms=4, zorder=3)
        else:
            ax.plot(alphas[at], mse[at], color=INK, alpha=0.4, lw=0.8)
    ax.plot(alphas[best], mse[best], **_LOWEST)
    ax.axhline(mse[best] + se[best], **_WITHIN)
    ax.set_yscale(_scale(mse))
    if alphas.min() > 0:
        ax.set_xscale("log")
    elif alphas.max() > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min())
    among = f" of {clipped(formulas[best], 60)}; other formulas are grey" * bool(formulas[best])
    caption = f"Lowest at alpha = {alphas[best]:.3g}{among}. The band is ± 1 standard error."
    canvas.label("Cross-validation", caption, "Penalty (alpha)", _ERROR)


def _draw_formulas(
    canvas: Canvas, candidates: Sequence[str], mse: Floats, se: Floats, best: int
) -> None:
    ax, shown = canvas.ax, np.sort(np.argsort(mse, kind="stable")[:_MOST_NAMED])
    ax.errorbar(mse[shown], range(len(shown)), xerr=se[shown], fmt="o", color=DATA, ms=4.5, lw=1.2)
    ax.plot(mse[best], np.searchsorted(shown, best), **_LOWEST)
    ax.axvline(mse[best] + se[best], **_WITHIN)
    ax.set_xscale(_scale(mse[shown]))
    ax.tick_params(which="minor", labelbottom=False)  # On a short axis, they would overlap.
    canvas.name_rows([candidates[at] for at in shown], spare_rows=2)
    among = f"The best {len(shown)} of {len(mse):,}. " * (len(shown) < len(mse))
    canvas.label("Cross-validation", f"{among}Bars are ± 1 standard error.", _ERROR, "")


def _scale(mse: Floats) -> str:
    return "log" if np.nanmax(mse) > 100 * np.nanmin(mse) > 0 else "linear"
