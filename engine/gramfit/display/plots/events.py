"""An event study: a category's coefficients along its levels, relative to a reference period."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit.base import labels
from gramfit.base.phrases import listed
from gramfit.design.coding import Subterm
from gramfit.design.factors import Categorical
from gramfit.display.plots.axes import effect_name
from gramfit.display.plots.canvas import INK, SERIES, Canvas, legend_names
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.formula import columns_of
from gramfit_kernels.arrays import Flags, Floats, Integers

_MARKERS = "os^Dv<>p"
_MOST_NAMED = 25
_FAR = 5  # A level this many times the others' range from them is a code, as for "never treated".


class Series(NamedTuple):
    """One column of the term's other factors, such as a treatment or a cohort."""

    name: str
    columns: Integers  # By level of the time, its place among the coefficients; -1 for none.
    sign: int = 1


def draw_event_study(canvas: Canvas, estimates: Estimates, across: Sequence[str]) -> None:
    """`across` may name the time's column, and then columns that its term must also use."""
    time = _time_factor(estimates, across[:1])
    levels, every = _levels(estimates, time), _series(estimates, time, across[1:])
    reference = _reference(estimates, time, every)
    effects, errors = np.stack([_effects(estimates, each, reference) for each in every], axis=1)
    estimated = np.isfinite(effects).any(axis=0)
    x = _positions(levels)
    shown = _on_axis(x, estimated | (np.arange(len(levels)) == reference))
    if x is None or not shown[reference]:  # The levels keep their order, a step apart.
        x, shown = np.arange(len(levels)), np.ones(len(levels), np.bool_)
        steps = x[:: math.ceil(len(x) / _MOST_NAMED)]
        names = [labels.name(levels[at]) for at in steps]
        tilt = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 60 else {}
        canvas.name_ticks(canvas.ax.xaxis, names, steps, **tilt)
    elif x.dtype.kind == "M":
        canvas.ax.xaxis_date()
        canvas.format_dates()
    else:
        canvas.ax.locator_params(
            "x", integer=bool((x[shown] % 1 == 0).all()), nbins=14, steps=[1, 2, 5, 10]
        )

    ax, step = canvas.ax, np.diff(np.unique(x[shown])).min()
    half_widths = estimates.covariance.reference.critical_value(0.95) * errors
    for at, name in enumerate(legend_names(each.name for each in every)):
        shift = step * (0.6 * (at - (len(every) - 1) / 2) / len(every))
        ax.errorbar(
            x[shown] + shift, effects[at, shown], half_widths[at, shown], fmt=_MARKERS[at],
            color=SERIES[at], ms=5 if shown.sum() * len(every) < 60 else 2.5, lw=1.2, zorder=3,
            label=name,
        )  # fmt: skip
    ax.plot(x[reference], 0, "o", color=INK, mfc="white", ms=6, zorder=4)
    ax.axvline(x[reference], color=INK, lw=0.8, ls="--", zorder=1)
    ax.axhline(0, color=INK, lw=0.8, zorder=1)
    if every[1:]:
        canvas.legend()

    notes = [f"{estimates.n:,} rows", f"the reference period is {labels.name(levels[reference])}"]
    if np.isfinite(errors).any():
        notes.append(f"95% intervals (errors: {estimates.covariance.kind})")
    estimated[reference] = True
    for flags, what in ((~estimated, "no estimate for"), (estimated & ~shown, "off the axis:")):
        if flags.any():
            notes.append(
                f"{what} {listed(labels.name(levels[at]) for at in np.flatnonzero(flags))}"
            )
    of = f": {every[0].name}" if every[0].name and not every[1:] else ""
    across_name = ", ".join(_columns(estimates, time))
    title = f"Event study of {estimates.response_name}{of}"
    canvas.label(title, "; ".join(notes) + ".", across_name, effect_name(estimates))


def _time_factor(estimates: Estimates, named: Sequence[str]) -> Categorical:
    """The category of that column, or else the one that looks most like a time."""
    factors = (f for subterm, _ in _subterms(estimates) for f in subterm.factors)
    categories = [*dict.fromkeys(f for f in factors if isinstance(f, Categorical))]
    if not categories:
        raise FormulaError(
            "An event study needs a category of periods before the bar. Write C(rel, ref=-1), or "
            "C(year, ref=2010):treated."
        )

    def likeness(factor: Categorical) -> tuple[bool, ...]:
        x = _positions(_levels(estimates, factor))
        is_relative = x is not None and x.dtype.kind == "f" and bool((x < 0).any())
        return x is not None and len(x) > 2, factor.reference is not None, is_relative

    found = [f for f in categories if {*named} <= {*_columns(estimates, f)}]
    best = max(map(likeness, found), default=())
    found = [factor for factor in found if likeness(factor) == best]
    if len(found) != 1 or not (named or any(best)):
        names = dict.fromkeys(name for f in categories for name in _columns(estimates, f))
        raise FormulaError(
            "An event study needs to know which category holds the periods. Give x= one of "
            f"{listed(names, 10)}."
        )
    return found[0]


def _series(estimates: Estimates, time: Categorical, others: Sequence[str]) -> list[Series]:
    """Those of the time's highest interactions that have estimates."""
    terms, coef = estimates.solution.basis.model.formula.terms, estimates.coef
    by_order: dict[int, list[Series]] = {}
    for subterm, start in _subterms(estimates):
        if time in subterm.factors and {*others} <= {*columns_of(*terms[subterm.term])}:
            own = [*_series_of(estimates, subterm, start, time)]
            kept = [s for s in own if np.isfinite(coef[s.columns[s.columns >= 0]]).any()]
            if (
                len(subterm.factors) == 2
                and _is_a_flag(own)
                and [s.name for s in kept] == [own[0].name]
            ):
                # The treated were dropped as collinear, so the untreated are measured from them.
                kept = [Series(own[1].name, own[0].columns, -1)]
            if kept:
                by_order.setdefault(len(subterm.factors), []).extend(kept)
    if not by_order:
        which = "".join(f" and {name}" for name in others)
        raise FormulaError(
            f"The fit has no estimates for a term with {time.name}{which}. Check the names, and "
            "that fixed effects do not absorb the term."
        )
    if len(every := by_order[max(by_order)]) > len(SERIES):
        raise FormulaError(
            f"The event study has {len(every):,} series, and there is room for {len(SERIES)}. "
            "Pool some, or choose a term by adding its other column to x=."
        )
    return every


def _is_a_flag(own: list[Series]) -> bool:
    return [each.name.rpartition("[")[2] for each in own] in (["False]", "True]"], ["0]", "1]"])


def _subterms(estimates: Estimates) -> Iterator[tuple[Subterm, int]]:
    """Those of the formula's terms, but for smooths, and the place of each one's first column."""
    basis, start = estimates.solution.basis, -estimates.solution.shown.start
    for subterm, width in zip(basis.model.subterms, basis.widths, strict=True):
        if subterm.term >= 0 and not subterm.margins:
            yield subterm, start
        start += width


def _series_of(
    estimates: Estimates, subterm: Subterm, start: int, time: Categorical
) -> Iterator[Series]:
    basis, axis = estimates.solution.basis, subterm.factors.index(time)
    names = [*map(basis.factor_names, subterm.factors, subterm.full)]
    shape = [*map(len, names)]
    columns = start + np.arange(math.prod(shape)).reshape(shape, order="F")
    if not subterm.full[axis]:
        columns = np.insert(columns, basis.codings[time].reference, -1, axis)
    columns = np.moveaxis(columns, axis, -1)
    del names[axis]
    for cell in np.ndindex(columns.shape[:-1]):
        yield Series(":".join(own[at] for own, at in zip(names, cell, strict=True)), columns[cell])


def _reference(estimates: Estimates, time: Categorical, every: list[Series]) -> int:
    """The category's own, unless it has no ref= and the fit dropped another level in its place."""
    columns = np.stack([each.columns for each in every])
    dropped = np.flatnonzero((_is_aliased(estimates)[columns] & (columns >= 0)).any(axis=0))
    if time.reference is not None or not len(dropped):
        return estimates.solution.basis.codings[time].reference
    if len(dropped) > 1 or columns.min() < 0:
        raise FormulaError(
            f"The fit left out several levels of {time.name}, so the reference period is unclear. "
            "Name it in the formula, as in C(rel, ref=-1)."
        )
    return int(dropped[0])


def _is_aliased(estimates: Estimates) -> Flags:
    return np.isin(estimates.names, estimates.aliased)


def _effects(estimates: Estimates, series: Series, reference: int) -> Floats:
    """Each level's coefficient less the reference's, and the standard error; NaN for none."""
    columns, base = series.columns, series.columns[reference]
    coef, se = estimates.coef[columns], estimates.se[columns]
    if base >= 0 and not _is_aliased(estimates)[base]:
        cov, coef = estimates.cov, coef - estimates.coef[base]
        se = np.sqrt(np.maximum(se**2 + cov[base, base] - 2 * cov[base, columns], 0))
    return np.where(np.arange(len(columns)) == reference, np.nan, [series.sign * coef, se])


def _columns(estimates: Estimates, factor: Categorical) -> Sequence[str]:
    return columns_of(estimates.solution.basis.model.labels[factor.label].expression)


def _levels(estimates: Estimates, factor: Categorical) -> list[labels.Value]:
    order = estimates.solution.basis.codings[factor].order
    assert order is not None
    values = estimates.solution.sums.levels[factor.label].values()
    return [values[code] for code in order]


def _positions(levels: list[labels.Value]) -> Any:
    """The levels as dates or numbers, with NaN for that of missing values; None for other text."""
    if all(isinstance(level, datetime.date | None) for level in levels):
        return np.array(levels, "M8[us]")
    try:
        return np.array([math.nan if level is None else float(str(level)) for level in levels])
    except ValueError:
        return None


def _on_axis(x: Any, wanted: Flags) -> Flags:
    """The wanted levels that have a position, and not one far beyond all the others."""
    if x is None:
        return wanted
    shown = wanted & np.isfinite(x)
    if len(inner := np.sort(x[shown])[1:-1]) > 2:
        margin = _FAR * (inner[-1] - inner[0])
        shown &= (x >= inner[0] - margin) & (x <= inner[-1] + margin)
    return np.array(shown)
