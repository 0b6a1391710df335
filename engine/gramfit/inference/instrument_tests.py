"""Tests of a fit's instruments: their strength, the need for them, and their validity."""

from __future__ import annotations

import math

from gramfit.errors import DataError, FormulaError
from gramfit.estimators.covariance import StudentT, chi_squared_p
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.two_stage import TwoStage
from gramfit.inference.significance import joint_test, no_test, restrictions_of, why_untestable
from gramfit.inference.test_results import ChiSquaredTest, FTest, InstrumentTests


def instrument_tests(estimates: Estimates) -> InstrumentTests:
    solution = estimates.solution
    if math.isnan(solution.rss[0, 0]):
        raise DataError(" ".join(["This group has no fit to test.", *estimates.notes]))
    if not isinstance(solution, TwoStage):
        raise FormulaError(
            "This is no two-stage fit, so it has no instruments to test. Write them as in "
            "y ~ x + [d ~ z]."
        )
    columns = solution.stages.first.instruments
    return InstrumentTests(
        {each.response_name: _strength(each, columns) for each in estimates.first_stage},
        _wu_hausman(estimates, solution),
        _sargan(estimates, solution),
    )


def _strength(first: Estimates, instruments: list[int]) -> FTest:
    """Wald's test, under the first stage's own covariance, that the instruments have no part."""
    if reason := why_untestable(first) or ("" if instruments else "Every instrument is aliased."):
        return no_test(first, len(instruments), reason)
    z_values = restrictions_of(first).z_values_of_columns(instruments)
    return joint_test(first, float(z_values @ z_values), len(instruments))


def _wu_hausman(estimates: Estimates, solution: TwoStage) -> FTest:
    """The F test of adding the first stage's residuals to the least-squares fit."""
    _, controls, ordinary_rss, controlled_rss = solution.stages
    ordinary, controlled = (each[0, estimates.response] for each in (ordinary_rss, controlled_rss))
    df = controls.rank
    df_denom = estimates.df_resid - df
    reason = ""
    if not df:
        reason = "The instruments fit the endogenous columns exactly."
    elif not (df_denom > 0 and controlled[0] > solution.rss_floor[0, estimates.response]):
        reason = "With the first stage's residuals the fit is exact."
    if reason:
        return FTest(math.nan, df, df_denom, math.nan, reason)
    f = max(float((ordinary - controlled).sum()), 0.0) / df / float(controlled[0]) * df_denom
    return FTest(f, df, df_denom, StudentT(df_denom).joint_p_value(f, df))


def _sargan(estimates: Estimates, solution: TwoStage) -> ChiSquaredTest:
    """N times the R² of the residuals' fit to the instruments."""
    df = int((~solution.stages.first.solved.aliased).sum() - (~solution.aliased).sum())
    if df < 1:
        return ChiSquaredTest(math.nan, 0, math.nan, "The model is exactly identified.")
    if not estimates.rss > 0:
        return ChiSquaredTest(math.nan, df, math.nan, "The fit is exact.")
    _, (explained,) = solution.projected_residual(estimates.response)
    statistic = float(solution.observations[0] * explained) / estimates.rss
    return ChiSquaredTest(statistic, df, float(chi_squared_p(statistic, df)))
