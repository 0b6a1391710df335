"""Analysis of variance: term by term, or against a smaller model."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramfit.errors import DataError, FormulaError
from gramfit.estimators.covariance import Classical
from gramfit.estimators.estimates import Estimates
from gramfit.inference.restrictions import Restrictions
from gramfit.inference.significance import (
    columns_by_term,
    joint_test,
    require_no_instruments,
    require_no_smooths,
    require_unpenalised,
    restrictions_of,
    term_name,
    why_untestable,
)
from gramfit.inference.test_results import Anova, AnovaRow
from gramfit.passes.binding import submodel
from gramfit.solve.basis import Basis
from gramfit.solve.echelon import Echelon
from gramfit.solve.solution import Solution
from gramfit.sums.downdating import FEWEST_DIGITS

_MOST_ERROR = 1e-13  # Relative, in a difference of two residual sums of squares.


def anova(estimates: Estimates, against: str | None, type: int) -> Anova:
    """What each term adds to those before it, or with `type=2` to all that do not contain it.

    Given the formula of a nested model, what the fit adds to that.
    """
    require_unpenalised(estimates, "an analysis of variance")
    require_no_smooths(estimates, "an analysis of variance")
    require_no_instruments(estimates, "an analysis of variance", "Test terms with wald().")
    if type not in (1, 2) or (type == 2 and against is not None):
        raise FormulaError(
            "anova() takes type=1 (sequential), type=2 or a smaller formula. Give one of them."
        )
    if estimates.likelihood and type == 1:
        raise FormulaError(
            "With family=, a smaller model needs passes of its own. Fit it and compare the "
            "deviances, or use anova(type=2) or wald(), which give Wald tests."
        )
    if not isinstance(estimates.covariance, Classical) and type == 1:
        raise FormulaError(
            f"Comparing sums of squares assumes classical errors, and this fit's are "
            f"{estimates.covariance.kind}. Use anova(type=2) or wald(), which take the fit's own."
        )
    if against is not None:
        title, rows = f"against {against}", [_added_to(estimates, against)]
    else:
        title, rows = "sequential" if type == 1 else "type II", list(_by_term(estimates, type))
    notes = [why_untestable(estimates)]
    if estimates.aliased and against is None:
        notes.append(f"Columns dropped as collinear take no part: {', '.join(estimates.aliased)}.")
    if not isinstance(estimates.covariance, Classical):
        notes.append(f"F and p use the fit's covariance, which is {estimates.covariance.kind}.")
        if any(row.df and math.isnan(row.f) for row in rows):
            notes.append("Where that is singular, there is no test.")
    if likelihood := estimates.likelihood:
        notes.append("These are Wald tests, and the residual's sum of squares is the deviance.")
    left = likelihood.deviance if likelihood else estimates.rss
    residual = AnovaRow("Residual", estimates.df_resid, left, math.nan, math.nan)
    title = f"Analysis of variance of {estimates.response_name}, {title}"
    return Anova(title, (*rows, residual), tuple(filter(None, notes)))


def _by_term(estimates: Estimates, type: int) -> Iterator[AnovaRow]:
    squares = _wald_statistics(
        estimates, type, Restrictions(estimates.solution, estimates.response)
    )
    robust = (
        None
        if isinstance(estimates.covariance, Classical)
        else _wald_statistics(estimates, type, restrictions_of(estimates))
    )
    for name, columns in columns_by_term(estimates).items():
        yield _row(estimates, name, len(columns), squares[name], robust[name] if robust else None)


def _wald_statistics(
    estimates: Estimates, type: int, restrictions: Restrictions
) -> dict[str, float]:
    """Each term's Wald statistic, once the terms that come after it or contain it are zero.

    For errors of unit variance, that is its sum of squares.
    """
    columns = columns_by_term(estimates)

    def in_order(names: list[str]) -> dict[str, float]:
        z_values = restrictions.z_values_of_columns([c for name in names for c in columns[name]])
        parts = np.split(z_values, np.cumsum([len(columns[name]) for name in names]))
        return {name: float(part @ part) for name, part in zip(names, parts, strict=False)}

    if type == 1:
        return in_order(list(columns)[::-1])
    factors = {term_name(term): set(term) for term in estimates.solution.basis.model.formula.terms}
    return {
        name: in_order([*(other for other in factors if factors[other] > own), name])[name]
        for name, own in factors.items()
    }


def _added_to(estimates: Estimates, against: str) -> AnovaRow:
    solution, model = estimates.solution, estimates.solution.basis.model
    smaller = submodel(solution.sums.design, against)
    if smaller.instruments:
        raise FormulaError("anova() compares least-squares fits. Leave out the instruments.")
    both = Basis(replace(model, subterms=model.subterms + smaller.subterms), solution.sums)
    rows, width = both.rows(solution.sums.centres)[: both.width], solution.basis.width
    starts = Echelon(rows, width, np.ones(both.size)).forward.starts
    if (
        smaller.responses != (solution.response_variable(estimates.response),)
        or set(smaller.absorbed) != set(model.absorbed)
        or starts[width] < starts[-1]  # One of its columns is no combination of the solution's.
    ):
        raise FormulaError(
            f"{against!r} is not nested in {model.text!r}. Give the same response and fixed "
            "effects, and only terms that the fit's own can make."
        )
    other = Solution.of(solution.sums, smaller).checked()
    other = other.without_singletons() if solution.singletons else other
    df = round(other.df_resid[0] - estimates.df_resid)
    added = (other.solved.rss[0, 0] - solution.solved.rss[0, estimates.response]).sum()
    error = other.errors(0).exact.rss[0, 0]
    if df and solution.solved.is_refined and error > _MOST_ERROR * max(added, estimates.variance):
        # No pass has refined the smaller model, so test the columns that it leaves out.
        left_out = [
            at
            for at in np.flatnonzero(~solution.aliased[0]).tolist()
            if rows[at] not in rows[width:]
        ]
        if len(left_out) == df:
            z_values = Restrictions(solution, estimates.response).z_values_of_columns(left_out)
            added = z_values @ z_values
        elif error > 10.0**-FEWEST_DIGITS * max(added, estimates.variance):
            raise DataError(
                f"The columns of {against!r} are too nearly collinear to be fitted from the sums. "
                "Write it with the fit's own terms, or state the difference to wald()."
            )
    return _row(estimates, "Added", df, max(float(added), 0.0) if df else 0.0)


def _row(
    estimates: Estimates, name: str, df: int, squares: float, robust: float | None = None
) -> AnovaRow:
    if not df or why_untestable(estimates):
        return AnovaRow(name, df, squares, math.nan, math.nan)
    test = joint_test(estimates, squares / estimates.variance if robust is None else robust, df)
    return AnovaRow(name, df, squares, test.f, test.p)
