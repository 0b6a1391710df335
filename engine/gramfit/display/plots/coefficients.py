"""Coefficients with their intervals, one a line."""

from __future__ import annotations

import numpy as np

from gramfit.display.plots.canvas import DATA, FAINT, INK, Canvas
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates

_MOST_SHOWN = 30


def draw_coefficients(canvas: Canvas, estimates: Estimates) -> None:
    ax, names, coef = canvas.ax, estimates.names, estimates.coef
    has_errors = bool(np.isfinite(estimates.se).any())
    shown, notes = (
        np.flatnonzero(np.isfinite(coef) & ~estimates.in_smooths),
        [f"{estimates.n:,} rows"],
    )
    if not len(shown):
        raise FormulaError(
            "The fit has no coefficients to draw, beyond any of smooths or fixed effects. Plot "
            'its "smooths" or its "residuals".'
        )
    notes += [f"95% intervals (errors: {estimates.covariance.kind})"] * has_errors
    if len(shown) > 1 and names[shown[0]] == "Intercept":  # It would dwarf the rest.
        shown = shown[1:]
        notes.append(f"intercept {coef[0]:.4g}")
    if len(shown) > _MOST_SHOWN:
        notes.append(
            f"the {_MOST_SHOWN} of {len(shown):,} with the largest |t|"
            if has_errors
            else f"the largest {_MOST_SHOWN} of {len(shown):,}"
        )
        strength = np.abs(estimates.t if has_errors else coef)[shown]
        shown = np.sort(shown[np.argsort(-strength, kind="stable")[:_MOST_SHOWN]])
    notes += [f"{len(estimates.aliased):,} dropped as collinear"] * bool(estimates.aliased)

    lines = np.arange(len(shown))
    ax.axvline(0, color=INK, lw=0.8, zorder=1)
    ax.grid(axis="y", color=FAINT, alpha=0.35, lw=0.6)
    texts = [f"{value:.4g}" for value in coef[shown]]
    if has_errors:
        low, high = estimates.conf_int()[shown].T
        ax.hlines(lines, low, high, color=DATA, lw=1.6, zorder=3)
        texts = list(map(_with_margin, coef[shown], (high - low) / 2))
    ax.plot(coef[shown], lines, "o", color=DATA, ms=5.5, mec="white", mew=0.6, zorder=4)
    canvas.name_rows([names[at] for at in shown])
    values = ax.secondary_yaxis("right")
    canvas.name_ticks(values.yaxis, [text.replace("-", "−") for text in texts], color=INK)
    values.tick_params(length=0, labelsize=8.5)
    ax.tick_params(axis="y", length=0)
    for spine in (ax.spines["left"], values.spines["right"]):
        spine.set_visible(False)
    canvas.label(
        f"Coefficients for {estimates.response_name}", "; ".join(notes) + ".", "Coefficient", ""
    )


def _with_margin(value: float, margin: float) -> str:
    """Both to the margin's second digit, where that takes only a few places."""
    if not 1e-5 < margin < 1e5 or abs(value) > 1e6:
        return f"{value:.4g} ± {margin:.2g}"
    places = max(0, 1 - int(np.floor(np.log10(margin))))
    return f"{value:z.{places}f} ± {margin:.{places}f}"
