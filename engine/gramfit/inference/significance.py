"""What every test of a fit needs: its columns by name, when it cannot be tested, and F tests."""

from __future__ import annotations

import math

import numpy as np

from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.formula import Term, name_of
from gramfit.inference.restrictions import Restrictions
from gramfit.inference.test_results import FTest

SINGULAR = (
    "The covariance is singular or undefined in what is asked, as it is with too few clusters, or "
    "where a coefficient rests on one row."
)


def columns_by_name(estimates: Estimates) -> dict[str, int]:
    """The place of each of the fit's coefficients among all the columns that were solved for."""
    solution = estimates.solution
    return dict(zip(estimates.names, range(solution.basis.width)[solution.shown], strict=True))


def columns_by_term(estimates: Estimates) -> dict[str, list[int]]:
    """For each term of the formula, those of its columns that are not aliased."""
    basis, aliased = estimates.solution.basis, estimates.solution.aliased[0]
    names = list(map(term_name, basis.model.formula.terms))
    columns: dict[str, list[int]] = {name: [] for name in names}
    for column in columns_by_name(estimates).values():
        if basis.terms[column] >= 0 and not aliased[column]:
            columns[names[basis.terms[column]]].append(column)
    return columns


def term_name(term: Term) -> str:
    return ":".join(map(name_of, term))


def restrictions_of(estimates: Estimates) -> Restrictions:
    solution, response = estimates.solution, estimates.response
    sigma = np.sqrt(np.fmin(estimates.variance, solution.residual_variance[0, response]))
    return Restrictions(solution, response, estimates.covariance, float(sigma))


def require_unpenalised(estimates: Estimates, wanted: str) -> None:
    if estimates.penalty is not None:
        raise FormulaError(
            f"A penalty shrinks the coefficients, so {wanted} does not apply. Solve without "
            "penalty=, or compare penalised models by cross-validation."
        )


def require_no_smooths(estimates: Estimates, wanted: str) -> None:
    if estimates.solution.smooths:
        raise FormulaError(
            f"Smooths are penalised, so {wanted} does not apply. Test the other terms with wald(), "
            "and judge a smooth by its band, or by the aic of fits with and without it."
        )


def require_no_instruments(estimates: Estimates, wanted: str, remedy: str) -> None:
    if estimates.solution.basis.model.formula.instruments:
        raise FormulaError(
            f"A fit with instruments does not minimise the sum of squares, so {wanted} does not "
            f"apply. {remedy}"
        )


def why_untestable(estimates: Estimates) -> str:
    """A sentence, or nothing if the fit has standard errors to test with."""
    if estimates.penalty is not None:
        return "A penalised fit has no standard errors."
    if math.isnan(estimates.sigma):
        return "No residual degrees of freedom are left."
    if not estimates.sigma > 0:
        return "The fit is exact, so there is no error to compare with."
    if np.isnan(estimates.se).all():
        return "The fit has no standard errors; its notes say why."
    return ""


def joint_test(estimates: Estimates, statistic: float, df: int) -> FTest:
    """The F test of `df` restrictions, from Wald's statistic."""
    singular = math.isnan(statistic) or (estimates.covariance.df < min(df, estimates.df_resid))
    if reason := why_untestable(estimates) or (SINGULAR if singular else ""):
        return no_test(estimates, df, reason)
    f = float(statistic) / df
    return FTest(f, df, estimates.df_inference, estimates.covariance.reference.joint_p_value(f, df))


def no_test(estimates: Estimates, df: int, reason: str) -> FTest:
    return FTest(math.nan, df, estimates.df_inference, math.nan, reason)
