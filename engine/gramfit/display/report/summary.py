"""What a report says, whatever it is then written in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.display.report import rounding as figures
from gramfit.display.report.rounding import count, figures_within, significant

if TYPE_CHECKING:
    from gramfit.api.result import Fit

COEFFICIENT_FIGURES, ERROR_FIGURES = 12, 4
MOST_ROWS, FIRST_ROWS, LAST_ROWS = 60, 25, 10
MOST_LISTED = 10
LONGEST_FORMULA = 500


def title(fit: Fit) -> str:
    formula = fit.formula
    return formula if len(formula) <= LONGEST_FORMULA else f"{formula[:LONGEST_FORMULA]} ..."


def table(fit: Fit, every_term: bool) -> list[list[str]]:
    """The headings, then a row a term."""
    names, aliased, known = fit.names, set(fit.aliased), fit.digits
    coef, se = fit.coef.tolist(), fit.se.tolist()
    headings = ["Term", "Estimate"]
    if fit.penalty is None:
        headings += ["Std. error", "t", "p", "95% from", "to"]
        untestable = np.where(fit.se > 0, 0.0, np.nan)  # With no spread, there is nothing to test.
        t, p, limits = fit.t + untestable, fit.p + untestable, fit.conf_int() + untestable[:, None]

    def row(at: int) -> list[str]:
        if names[at] in aliased:
            return [names[at], "aliased"]
        error = max(abs(coef[at]), se[at]) * 10**-known
        cells = [names[at], _rounded(coef[at], COEFFICIENT_FIGURES, error)]
        if fit.penalty is None:
            most = ERROR_FIGURES if math.isnan(known) else max(1, min(ERROR_FIGURES, int(known)))
            cells += [significant(se[at], most), figures.statistic(t[at])]
            cells += [figures.probability(p[at])]
            for limit in limits[at]:
                useful = max(ERROR_FIGURES, figures_within(limit, se[at] / 100))
                cells.append(_rounded(limit, min(useful, COEFFICIENT_FIGURES), error))
        return cells

    if every_term or len(names) <= MOST_ROWS:
        rows = [*map(row, range(len(names)))]
    else:
        gap = [f"... {len(names) - FIRST_ROWS - LAST_ROWS:,} more"]
        rows = [*map(row, range(FIRST_ROWS)), gap, *map(row, range(-LAST_ROWS, 0))]
    return [headings, *(cells + [""] * (len(headings) - len(cells)) for cells in rows)]


def facts(fit: Fit) -> dict[str, str]:
    model = fit._solution.basis.model
    options = model.options
    weights = f"{options.weights} ({options.weight_kind}), summing to {fit.weight_sum:,.10g}"
    sigma = significant(fit.sigma, 6)
    test = overall_test(fit)
    said = {
        "Response": fit.response if len(model.responses) > 1 else "",
        "Rows": _rows(fit),
        "Where": options.where or "",
        "Weights": weights if options.weights else "",
        "Penalty": "" if fit.penalty is None else str(fit.penalty),
        "Errors": _errors(fit) if fit.penalty is None else "",
        "R-squared": _r_squared(fit),
        "Sigma": f"{sigma} on {count(fit.df_resid)} degrees of freedom" if fit.sigma >= 0 else "",
        "Overall": "" if test is None or test.reason else _f_test(test),
        "Aliased": _listed(fit.aliased),
        "Digits": f"{math.floor(fit.digits)} or more correct" if fit.digits >= 0 else "",
    }
    if fit.aliased:
        said["Aliased"] += " (left out, being determined by earlier terms)"
    return {label: text for label, text in said.items() if text}


def overall_test(fit: Fit) -> Any:
    """The F test, unless the fit has none, or it would take long: robust errors on many terms."""
    from_sums = fit.se_kind == "classical" and not fit._solution.basis.model.absorbed
    quick = from_sums or len(fit.names) <= MOST_ROWS
    return fit.f_test() if quick and fit.penalty is None else None


def _f_test(test: Any) -> str:
    p = figures.probability(test.p)
    said = f"F({test.df:,}, {count(test.df_denom)}) = {significant(test.f, 6)}"
    return f"{said}, p {f'< {p[1:]}' if p.startswith('<') else f'= {p}'}"


def _rounded(value: float, most: int, error: float) -> str:
    shown = min(most, figures_within(value, error))
    if shown < 1 and error < abs(value):  # Its first figure is in doubt, but it is not zero.
        shown = 1
    return significant(value, shown)


def _rows(fit: Fit) -> str:
    # Rows that fail the filter are not counted, since whole partitions may be skipped unread.
    passing = " of those that pass the filter" * bool(fit._solution.basis.model.options.where)
    if not fit.dropped:
        return f"{fit.n:,} used, none dropped{passing}"
    by_count = sorted(fit.missing.items(), key=lambda item: -item[1])
    causes = [f"{rows:,} lack {name}" for name, rows in by_count]
    if weightless := fit._solution.sums.weightless:
        causes.insert(0, f"{weightless:,} have zero weight")
    return f"{fit.n:,} used, {fit.dropped:,} dropped{passing} ({_listed(causes)})"


def _errors(fit: Fit) -> str:
    if fit.df_inference == fit.df_resid or not fit.df_inference > 0:
        return fit.se_kind
    return f"{fit.se_kind}; tests on {count(fit.df_inference)} degrees of freedom"


def _r_squared(fit: Fit) -> str:
    text = "undefined" if math.isnan(fit.r2) else figures.share(fit.r2)
    if not math.isnan(fit.r2_within):
        return f"{text}; within {figures.share(fit.r2_within)}"
    return text if fit._solution.centred else f"{text} (uncentred: the model has no constant)"


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - MOST_LISTED:,} more" if len(items) > MOST_LISTED else ""
    return ", ".join(items[:MOST_LISTED]) + more
