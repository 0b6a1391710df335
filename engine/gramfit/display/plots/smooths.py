"""Each smooth on its own, with its band."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from gramfit.base.kinds import Kind
from gramfit.design.factors import PSpline
from gramfit.design.splines import even_values
from gramfit.display.plots.axes import effect_name
from gramfit.display.plots.canvas import INK, SERIES, Canvas, legend_names
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.formula import name_of, unparse
from gramfit.solve.system import Smoothing
from gramfit_kernels.arrays import Floats

_POINTS, _POINTS_A_SIDE = 300, 70
_POINTS_A_KNOT = 6
_MOST_PANELS = 24


def draw_smooths(canvas: Canvas, estimates: Estimates, across: Sequence[str]) -> None:
    """A panel for each term, or two for a surface. `across` picks the smooths of those columns."""
    smooths = [
        each
        for each in estimates.solution.smooths
        if not across or {*across} == {_name(estimates, margin) for margin in each.margins}
    ]
    if not smooths:
        which = f" of {' and '.join(across)}" if across else ""
        raise FormulaError(f"The model has no smooth{which}. Plot another kind, or change x=.")
    panels: list[list[Smoothing]] = []
    for (margins, _), group in itertools.groupby(smooths, lambda s: (s.margins, s.term)):
        own, step = list(group), 1 if margins[1:] else len(SERIES)
        panels += (own[at : at + step] for at in range(0, len(own), step))
    panels.sort(key=lambda own: -len(own[0].margins))  # So that a surface's two lie side by side.
    wanted = sum(len(own[0].margins) for own in panels)
    if wanted > _MOST_PANELS or not (canvas.owned or len(panels) == 1):
        raise FormulaError(
            f"The smooths need {wanted:,} panels, and there is room for "
            f"{_MOST_PANELS if canvas.owned else 'one in ax='}. Choose a smooth's column with x=."
        )
    canvases, root = iter(canvas.panels(wanted)), estimates.covariance.square_root()
    for own in panels:
        if own[0].margins[1:]:
            _draw_surface([*itertools.islice(canvases, 2)], estimates, own[0], root)
        else:
            _draw_curves(next(canvases), estimates, own, root)


def _draw_curves(canvas: Canvas, estimates: Estimates, own: list[Smoothing], root: Floats) -> None:
    (margin,) = own[0].margins
    points = max(_POINTS, _POINTS_A_KNOT * margin.size)
    grid, title = _axis(estimates, margin, points)
    curves, half_widths = zip(*(_band(estimates, s, root, points) for s in own), strict=True)
    levels = legend_names(smooth.name.removeprefix(margin.name + ":") for smooth in own)
    for smooth, level, values, half_width, colour in zip(
        own, levels, curves, half_widths, SERIES, strict=False
    ):
        canvas.ax.plot(grid, values, color=colour, lw=1.6, label=f"{level}, {smooth.edf:.1f} edf")
        low, high = values - half_width, values + half_width
        canvas.ax.fill_between(grid, low, high, color=colour, alpha=0.22, lw=0)
    canvas.ax.axhline(0, color=INK, lw=0.6, zorder=0)
    if own[1:]:
        canvas.ax.legend(fontsize=8, edgecolor="none")
        # The band of a level with few rows must not flatten the other curves.
        widths = np.sort(np.max(half_widths, axis=1))
        limit = np.abs(curves).max() + 3 * widths[(len(own) - 1) // 2]
        if 0 < limit < widths[-1]:
            canvas.ax.set_ylim(-limit, limit)
    caption = "95% bands." if own[1:] else f"{own[0].edf:.2f} edf; 95% band."
    canvas.label(margin.name if own[1:] else own[0].name, caption, title, effect_name(estimates))
    canvas.format_dates()


def _draw_surface(
    canvases: list[Canvas], estimates: Estimates, smooth: Smoothing, root: Floats
) -> None:
    (x, across), (z, up) = (_axis(estimates, m, _POINTS_A_SIDE) for m in smooth.margins)
    values, half_width = (a.reshape(len(z), -1) for a in _band(estimates, smooth, root, len(x)))
    plain_numbers = [across, up] == [_name(estimates, margin) for margin in smooth.margins]
    shown = [
        (values, "viridis", smooth.name, f"{smooth.edf:.2f} edf.", effect_name(estimates)),
        (half_width, "magma_r", smooth.name, "Its 95% band.", "Half-width"),
    ]
    for canvas, (heights, colours, title, caption, unit) in zip(canvases, shown, strict=False):
        image = canvas.ax.contourf(x, z, heights, 16, cmap=colours)
        canvas.lay_out_map(image, unit, plain_numbers=plain_numbers)
        canvas.label(title, caption, across, up)


def _band(
    estimates: Estimates, smooth: Smoothing, root: Floats, points: int
) -> tuple[Floats, Floats]:
    """The smooth and its band's half-width on an even grid, the first margin varying fastest."""
    rows = np.vstack([estimates.coef[smooth.columns], root[:, smooth.columns]])
    rows = rows.reshape(-1, *(margin.size for margin in reversed(smooth.margins)))
    for margin in reversed(smooth.margins):
        rows = np.tensordot(rows, even_values(margin, np.linspace(*margin.domain, points)), (1, 1))
    critical_value = estimates.covariance.reference.critical_value(0.95)
    return rows[0].ravel(), critical_value * np.linalg.norm(rows[1:], axis=0).ravel()


def _name(estimates: Estimates, margin: PSpline) -> str:
    return name_of(estimates.solution.basis.model.labels[margin.label].expression)


def _axis(estimates: Estimates, margin: PSpline, points: int) -> tuple[Floats, str]:
    design, grid = estimates.solution.basis.model, np.linspace(*margin.domain, points)
    shape = dict(design.shapes).get(unparse(design.labels[margin.label].expression))
    kind, name = shape and shape.kind, _name(estimates, margin)
    if kind is Kind.TIME and not margin.cyclic:
        return (grid * 1e6).astype("datetime64[us]"), f"{name} (UTC)"
    if kind in (Kind.TIME, Kind.DURATION):
        unit, seconds = ("days", 86_400) if np.ptp(grid) > 3 * 86_400 else ("hours", 3_600)
        return grid / seconds, f"{name} ({unit}{' into the cycle, UTC' * (kind is Kind.TIME)})"
    return grid, name
