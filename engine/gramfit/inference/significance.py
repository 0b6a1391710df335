"""What every test of a fit needs: its columns by name, when it cannot be tested, and F tests."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from gramfit.errors import FormulaError
from gramfit.formula import Term, name_of
from gramfit.inference.restrictions import Restrictions
from gramfit.inference.test_results import FTest

if TYPE_CHECKING:
    from gramfit.api.result import Fit

SINGULAR = (
    "The covariance is singular or undefined in what is asked, as it is with too few clusters, or "
    "where a coefficient rests on one row."
)


def columns_by_name(fit: Fit) -> dict[str, int]:
    """The place of each of the fit's coefficients among all the columns that were solved for."""
    solution = fit._solution
    return dict(zip(fit.names, range(solution.basis.width)[solution.shown], strict=True))


def columns_by_term(fit: Fit) -> dict[str, list[int]]:
    """For each term of the formula, those of its columns that are not aliased."""
    basis, aliased = fit._solution.basis, fit._solution.solved.aliased[0]
    names = list(map(term_name, basis.model.formula.terms))
    columns: dict[str, list[int]] = {name: [] for name in names}
    for column in columns_by_name(fit).values():
        if basis.terms[column] >= 0 and not aliased[column]:
            columns[names[basis.terms[column]]].append(column)
    return columns


def term_name(term: Term) -> str:
    return ":".join(map(name_of, term))


def restrictions_of(fit: Fit) -> Restrictions:
    return Restrictions(fit._solution, fit._response, fit._covariance_root(), fit.sigma)


def require_unpenalised(fit: Fit, wanted: str) -> None:
    if fit.penalty is not None:
        raise FormulaError(
            f"A penalty shrinks the coefficients, so {wanted} does not apply. Solve without "
            "penalty=, or compare penalised models by cross-validation."
        )


def why_untestable(fit: Fit) -> str:
    """A sentence, or nothing if the fit has standard errors to test with."""
    if fit.penalty is not None:
        return "A penalised fit has no standard errors."
    if not fit.df_resid > 0:
        return "No residual degrees of freedom are left."
    if not fit.rss > 0:
        return "The fit is exact, so there is no error to compare with."
    if np.isnan(fit.se).all():
        return "The fit has no standard errors; its notes say why."
    return ""


def joint_test(fit: Fit, statistic: float, df: int) -> FTest:
    """The F test of `df` restrictions, from Wald's statistic."""
    from scipy.special import fdtrc

    singular = math.isnan(statistic) or (fit.df_inference < min(df, fit.df_resid))
    if reason := why_untestable(fit) or SINGULAR * singular:
        return no_test(fit, df, reason)
    f = float(statistic) / df
    return FTest(f, df, fit.df_inference, float(fdtrc(df, fit.df_inference, f)))


def no_test(fit: Fit, df: int, reason: str) -> FTest:
    return FTest(math.nan, df, fit.df_inference, math.nan, reason)
