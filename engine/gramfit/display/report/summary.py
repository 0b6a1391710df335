"""The contents of a report, shared by its text and HTML forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gramfit.base.phrases import count_of, first_few, listed, short_formula, shortened
from gramfit.design.half_life import spelling
from gramfit.display.report import rounding as figures
from gramfit.display.report.rounding import count, figures_within, significant
from gramfit.estimators.covariance import Classical
from gramfit.estimators.estimates import Estimates
from gramfit.formula.spelling import unparse_absorbed
from gramfit.inference.hypotheses import aic, f_test
from gramfit.inference.instrument_tests import instrument_tests
from gramfit.inference.test_results import ChiSquaredTest, FTest
from gramfit.sums.forgetting import latest_time

COEFFICIENT_FIGURES, ERROR_FIGURES = 12, 4
MOST_ROWS, FIRST_ROWS, LAST_ROWS = 60, 25, 10
MOST_LISTED = 10


def title(estimates: Estimates) -> str:
    return short_formula(estimates.formula)


def table(estimates: Estimates, every_term: bool) -> list[list[str]]:
    """The headings, then a row a term."""
    names, aliased, known = estimates.names, set(estimates.aliased), estimates.digits
    coef, se = estimates.coef.tolist(), estimates.se.tolist()
    headings = ["Term", "Estimate"]
    if estimates.penalty is None:
        headings += [
            "Std. error",
            "z" if estimates.df_inference == math.inf else "t",
            "p",
            "95% from",
            "to",
        ]
        testable = estimates.se > 0
        t, p = np.where(testable, [estimates.t, estimates.p], np.nan)
        limits = np.where(testable[:, None], estimates.conf_int(), np.nan)

    def row(at: int) -> list[str]:
        if names[at] in estimates.infinite:
            return [names[at], "separated"]
        if names[at] in aliased:
            return [names[at], "aliased"]
        error = max(abs(coef[at]), se[at]) * 10**-known
        cells = [names[at], _rounded(coef[at], COEFFICIENT_FIGURES, error)]
        if estimates.penalty is None:
            most = ERROR_FIGURES if math.isnan(known) else max(1, min(ERROR_FIGURES, int(known)))
            cells += [significant(se[at], most), figures.statistic(t[at])]
            cells += [figures.probability(p[at])]
            for limit in limits[at]:
                useful = max(ERROR_FIGURES, figures_within(limit, se[at] / 100))
                cells.append(_rounded(limit, min(useful, COEFFICIENT_FIGURES), error))
        return cells

    shown = np.flatnonzero(~estimates.in_smooths | bool(every_term)).tolist()
    return _abridged(headings, row, shown, every_term)


def tables(estimates: Estimates, every_term: bool) -> list[list[list[str]]]:
    """Those of the coefficients and of the smooths, unless one has no rows."""
    smooths = estimates.solution.smooths

    def row(at: int) -> list[str]:
        own = smooths[at]
        strengths = ", ".join(f"{each:.4g}" for each in own.sp)
        return [own.name, f"{own.edf:.2f}", f"{own.size:,}", strengths]

    of_smooths = _abridged(["Smooth", "edf", "Size", "sp"], row, range(len(smooths)), every_term)
    return [each for each in (table(estimates, every_term), of_smooths) if each[1:]]


def _abridged(
    headings: list[str], row: Callable[[int], list[str]], shown: Sequence[int], every_term: bool
) -> list[list[str]]:
    if every_term or len(shown) <= MOST_ROWS:
        rows = [*map(row, shown)]
    else:
        gap = [f"... {len(shown) - FIRST_ROWS - LAST_ROWS:,} more"]
        rows = [*map(row, shown[:FIRST_ROWS]), gap, *map(row, shown[-LAST_ROWS:])]
    for cells, name in zip(rows, shortened(cells[0] for cells in rows), strict=True):
        cells[0] = name
    return [headings, *(cells + [""] * (len(headings) - len(cells)) for cells in rows)]


def facts(estimates: Estimates) -> dict[str, str]:
    model = estimates.solution.basis.model
    options = model.options
    total = estimates.weight_sum
    weights = f"{options.weights} ({options.weight_kind}), summing to {total:,.10g}"
    sigma = significant(estimates.sigma, 6)
    test = overall_test(estimates)
    said = {
        "Response": estimates.response_name if len(model.responses) > 1 else "",
        "Family": _family(estimates),
        "Rows": _rows(estimates),
        "Effects": _effects(estimates),
        "Where": options.where or "",
        "Weights": weights if options.weights else "",
        "Half-life": _half_life(estimates),
        "Penalty": "" if estimates.penalty is None else str(estimates.penalty),
        "Errors": _errors(estimates) if estimates.penalty is None else "",
        "R-squared": _r_squared(estimates),
        "Sigma": f"{sigma} on {count(estimates.df_resid)} degrees of freedom"
        if estimates.sigma >= 0
        else "",
        **_deviances(estimates),
        **_goodness_of_fit(estimates),
        "Overall": "" if test is None or test.reason else _f_test(test),
        **_instruments(estimates),
        "Aliased": listed(estimates.aliased, MOST_LISTED),
        "Digits": f"{math.floor(estimates.digits)} or more correct"
        if estimates.digits >= 0
        else "",
    }
    if estimates.aliased:
        said["Aliased"] += " (left out, being determined by earlier terms)"
    return {label: text for label, text in said.items() if text}


def overall_test(estimates: Estimates) -> FTest | None:
    """The F test, unless the fit has none, or it would take long: robust errors on many terms."""
    from_sums = (
        isinstance(estimates.covariance, Classical) and not estimates.solution.basis.model.absorbed
    )
    quick = from_sums or len(estimates.names) <= MOST_ROWS
    return f_test(estimates) if quick and estimates.penalty is None else None


def _half_life(estimates: Estimates) -> str:
    solution, options = estimates.solution, estimates.model.design.options
    if not options.half_life:
        return ""
    since = f"{spelling(options.half_life)} in {options.time}, up to {latest_time(solution.sums)}"
    return f"{since}; {solution.observations[0]:,.1f} effective rows"


def _family(estimates: Estimates) -> str:
    if not (found := estimates.likelihood):
        return ""
    return f"{found.family.name}, {found.family.link} link; {found.iterations} iterations"


def _deviances(estimates: Estimates) -> dict[str, str]:
    """What a generalised linear model has in place of R² and sigma."""
    if not (found := estimates.likelihood):
        return {}
    deviance, null = (significant(each, 8) for each in (found.deviance, found.null_deviance))
    is_estimated = not found.family.has_known_dispersion and estimates.sigma >= 0
    return {
        "R-squared": "",
        "Sigma": "",
        "Deviance": f"{deviance} on {count(estimates.df_resid)} degrees of freedom; null {null}",
        "Dispersion": significant(estimates.sigma**2, 6) if is_estimated else "",
        "Log-lik.": ""
        if math.isnan(found.loglik)
        else f"{significant(found.loglik, 8)}; AIC {significant(aic(estimates), 8)}",
    }


def _goodness_of_fit(estimates: Estimates) -> dict[str, str]:
    """What a fit with known variances has in place of sigma."""
    if math.isnan(estimates.chi2_p):
        return {"Sigma": ""} if estimates.chi2 >= 0 else {}
    test = ChiSquaredTest(estimates.chi2, round(estimates.df_resid), estimates.chi2_p)
    return {"Sigma": "", "Residuals": _chi_squared_test(test)}


def _f_test(test: FTest) -> str:
    if test.df_denom == math.inf:
        return f"Wald {_chi_squared_test(ChiSquaredTest(test.f * test.df, test.df, test.p))}"
    return f"F({test.df:,}, {count(test.df_denom)}) = {significant(test.f, 6)}, {_p_is(test.p)}"


def _chi_squared_test(test: ChiSquaredTest) -> str:
    return f"chi2({test.df:,}) = {significant(test.statistic, 6)}, {_p_is(test.p)}"


def _p_is(probability: float) -> str:
    p = figures.probability(probability)
    return f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"


def _f_test_or_reason(test: FTest) -> str:
    return f"no test. {test.reason}" if test.reason else _f_test(test)


def _instruments(estimates: Estimates) -> dict[str, str]:
    if not estimates.first_stage:
        return {}
    first_stage, wu_hausman, sargan = instrument_tests(estimates)
    strengths = [
        f"{name}: {_f_test_or_reason(test)}"
        + ("" if (lags := first.covariance.lags) is None else f", {lags:,} lags")
        for name, test, first in zip(
            shortened(first_stage), first_stage.values(), estimates.first_stage, strict=True
        )
    ]
    return {
        "Method": "two-stage least squares",
        "1st stage": first_few(strengths, MOST_LISTED, "; ")
        + f" (errors: {estimates.covariance.kind})",
        "Wu-Hausman": f"{_f_test_or_reason(wu_hausman)} (errors: classical)",
        "Sargan": "" if sargan.reason else f"{_chi_squared_test(sargan)} (errors: classical)",
    }


def _rounded(value: float, most: int, error: float) -> str:
    shown = min(most, figures_within(value, error))
    if shown < 1 and error < abs(value):  # Its first figure is in doubt, but it is not zero.
        shown = 1
    return significant(value, shown)


def _rows(estimates: Estimates) -> str:
    # Rows that fail the filter are not counted, since whole partitions may be skipped unread.
    passing = " of those that pass the filter" * bool(estimates.solution.basis.model.options.where)
    sums = estimates.solution.sums
    used = f"{estimates.n:,} used"
    if singletons := estimates.singletons:
        used += f", {count_of(singletons, 'singleton')} left out"
    if estimates.likelihood and estimates.likelihood.separated:
        used += f", {estimates.likelihood.separated:,} fitted perfectly and left out"
    if not sums.dropped:
        return f"{used}, none dropped{passing}"
    by_count = sums.missing.most_common()
    causes = [f"{rows:,} lack {name}" for name, rows in by_count if rows]
    if weightless := sums.weightless:
        causes.insert(0, f"{weightless:,} have zero weight")
    return f"{used}, {sums.dropped:,} dropped{passing} ({first_few(causes, MOST_LISTED)})"


def _effects(estimates: Estimates) -> str:
    solution, phrases = estimates.solution, []
    formula = solution.basis.model.formula
    names = shortened(map(unparse_absorbed, formula.absorbed, formula.slopes))
    for term, name in zip(solution.fixed_effects, names, strict=False):
        counts = solution.singletons.counts[term] if solution.singletons else term.counts
        phrases.append(f"{name} ({np.count_nonzero(counts):,} levels)")
    return ", ".join(phrases)


def _errors(estimates: Estimates) -> str:
    text, details = estimates.covariance.kind, estimates.covariance.details
    if details:
        text += f" ({details})"
    if estimates.df_inference in (estimates.df_resid, math.inf) or not estimates.df_inference > 0:
        return text
    return f"{text}; tests on {count(estimates.df_inference)} degrees of freedom"


def _r_squared(estimates: Estimates) -> str:
    text = "undefined" if math.isnan(estimates.r2) else figures.share(estimates.r2)
    if not math.isnan(within := estimates.r2_within):
        return f"{text}; within {figures.share(within)}"
    return text if estimates.solution.centred else f"{text} (uncentred: the model has no constant)"
