"""Which plot to draw for a model, and against which columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from gramfit.base.kinds import Kind
from gramfit.design.variables import Phase
from gramfit.display.plots.axes import MOST_CYCLES, cycles_of, date_of
from gramfit.display.plots.binned import draw_curve, draw_residuals
from gramfit.display.plots.canvas import Canvas, Destination
from gramfit.display.plots.coefficients import draw_coefficients
from gramfit.display.plots.events import draw_event_study
from gramfit.display.plots.maps import draw_residual_map, draw_surface
from gramfit.display.plots.quantiles import draw_quantiles
from gramfit.display.plots.sample import PlotData
from gramfit.display.plots.smooths import draw_smooths
from gramfit.display.plots.spectrum import draw_spectrum
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.formula import Column, columns_of, name_of
from gramfit.passes.rows import predictor_inputs
from gramfit.predict.reading import NewRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PlotKind = Literal["coefficients", "event", "fit", "qq", "residuals", "smooths", "spectrum"]
KINDS, KINDS_WITH_ROWS = get_args(PlotKind), ("fit", "qq", "residuals")


def plot(
    estimates: Estimates,
    kind: str | None,
    x: str | Sequence[str] | None,
    ax: Any,
    path: Destination,
    rows: NewRows,
    aspect: str | None,
) -> Figure:
    """Draw on `ax` or a new figure, save it to `path` if given, and return the figure."""
    check_kind(kind)
    if math.isnan(estimates.df_resid):  # A group that was never solved.
        raise DataError(f"There is no fit to draw. {' '.join(estimates.notes)}")
    canvas = Canvas(ax, path, aspect)
    across = (x,) if isinstance(x, str) else tuple(x or ())
    if estimates.solution.smooths and not (across and rows.source is not None):
        kind = kind or "smooths"
    kind = kind or ("fit" if across else _default_kind(estimates, rows.source is not None))
    if kind in ("event", "smooths"):
        (draw_event_study if kind == "event" else draw_smooths)(canvas, estimates, across)
    elif kind in ("coefficients", "spectrum"):
        (draw_spectrum if kind == "spectrum" else draw_coefficients)(canvas, estimates)
    elif rows.source is None:
        raise FormulaError(f'A "{kind}" plot shows rows, which a fit does not keep. Give source=.')
    elif kind == "qq":
        draw_quantiles(canvas, estimates, rows.open(estimates.defaults), rows.runner)
    else:
        if kind == "fit":
            across = _checked_axes(estimates, across or _default_axes(estimates))
        elif len(across) > min(2, len({*across})):
            raise FormulaError(
                "Residuals are drawn against one column, or mapped over two different ones. "
                "Give their names as x=."
            )
        source = rows.open(estimates.defaults)
        data = PlotData(estimates, source, rows.runner, across, residuals=kind == "residuals")
        line, area = (
            (draw_curve, draw_surface) if kind == "fit" else (draw_residuals, draw_residual_map)
        )
        (area if across[1:] else line)(canvas, estimates, data)
    return canvas.finish()


def check_kind(kind: object) -> None:
    if kind is not None and not (isinstance(kind, str) and kind in KINDS):
        is_text = isinstance(kind, str)
        given = repr(kind) if is_text else f"a {type(kind).__name__}"
        hint = ", and give rows as source=" * (not is_text or "." in given)
        raise FormulaError(f"The kind of plot is {given}. Use one of {', '.join(KINDS)}{hint}.")


def _default_kind(estimates: Estimates, has_rows: bool) -> str:
    inputs = predictor_inputs(estimates.solution.basis)[0]
    cycles = [cycles_of(estimates, source) for source in inputs if isinstance(source, Phase)]
    if cycles and (not has_rows or max(cycles) > MOST_CYCLES):
        return "spectrum"
    curved, straight = _numeric_columns(estimates)
    return "fit" if has_rows and (curved or len(straight) == 1) else "coefficients"


def _numeric_columns(estimates: Estimates) -> tuple[list[str], list[str]]:
    """The predictors in which the model may be nonlinear, and those in which it is linear."""
    basis = estimates.solution.basis
    inputs = predictor_inputs(basis)[0]
    numbers = set(columns_of(*(source.expression for source in inputs)))
    terms = (
        t for t in basis.model.formula.terms if ":".join(map(name_of, t)) not in estimates.aliased
    )
    factors = [factor for term in terms for factor in term]
    transformed = columns_of(*(factor for factor in factors if not isinstance(factor, Column)))
    continuous = (Kind.NUMBER, Kind.TIME, Kind.DURATION)
    names = [
        n
        for n in columns_of(*factors)
        if n in numbers and (basis.model.columns[n] in continuous or date_of(estimates, n))
    ]
    return [n for n in names if n in transformed], [n for n in names if n not in transformed]


def _default_axes(estimates: Estimates) -> tuple[str, ...]:
    curved, straight = _numeric_columns(estimates)
    return tuple(curved if len(curved) == 2 else (curved + straight)[:1])


def _checked_axes(estimates: Estimates, across: tuple[str, ...]) -> tuple[str, ...]:
    curved, straight = _numeric_columns(estimates)
    if not curved + straight:
        raise FormulaError(
            'The model has no numeric predictor to draw a curve along. Plot its "coefficients".'
        )
    if len(across) > 2 or len({*across} & {*curved, *straight}) < len(across):
        raise FormulaError(
            f"A fit is drawn along one or two numeric predictors, not {list(across)}. Choose from "
            f"{', '.join((curved + straight)[:20])}."
        )
    return across
