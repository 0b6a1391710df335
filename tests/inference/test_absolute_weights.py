"""Known measurement errors, against statsmodels with its scale fixed at 1."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import gramfit
from gramfit.errors import FormulaError

KNOWN = {"weights": "1/err**2", "weight_kind": "absolute"}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    (x, z, noise), err = rng.normal(size=(3, 90)), rng.uniform(0.5, 2, 90)
    y = 1 + 0.3 * x + 1.2 * err * noise
    return pd.DataFrame({"x": x, "z": z, "y": y, "err": err, "g": np.arange(90) % 3})


def reference(formula, rows):
    return smf.wls(formula, rows, weights=rows.err**-2).fit(cov_type="fixed scale", use_t=False)


@pytest.mark.parametrize(("ours", "theirs"), [("x + z", "x + z"), ("x + z | g", "C(g) + x + z")])
def test_errors_are_not_rescaled(rows, ours, theirs):
    fit, expected = gramfit.fit(f"y ~ {ours}", rows, **KNOWN), reference(f"y ~ {theirs}", rows)
    found = [fit.coef, fit.se, fit.p, *fit.conf_int().T]
    wanted = [expected.params, expected.bse, expected.pvalues, *expected.conf_int().T.values]
    assert_allclose(np.array(found)[:, -2:], np.array(wanted)[:, -2:], rtol=1e-10)
    p = stats.chi2.sf(expected.ssr, expected.df_resid)
    assert_allclose([fit.chi2, fit.chi2_p, fit.sigma], [expected.ssr, p, 1], rtol=1e-10)
    joint = expected.wald_test("x = 0, z = 0", use_f=False, scalar=True).pvalue
    assert_allclose([fit.wald("x, z").p, fit.f_test().p], joint, rtol=1e-9)
    assert f"chi2({expected.df_resid:.0f}) = {expected.ssr:.6g}" in repr(fit)
    assert fit.to_dict()["chi2"] == fit.chi2


def test_intervals_use_each_rows_own_error(rows):
    fit, expected = gramfit.fit("y ~ x", rows, **KNOWN), reference("y ~ x", rows)
    design = expected.model.exog
    variances = (design @ expected.cov_params().values * design).sum(axis=1)
    for kind, own in (("confidence", 0), ("prediction", rows.err**2)):
        table = fit.predict_table(rows, interval=kind).to_pandas()
        half_width = stats.norm.ppf(0.975) * np.sqrt(variances + own)
        assert_allclose(table.high - table.prediction, half_width, rtol=1e-10)


def test_a_line_through_two_points_has_errors():
    fit = gramfit.fit("y ~ x", {"x": [0, 1], "y": [1, 4], "err": [3, 4]}, **KNOWN)
    assert_allclose(fit.se, [3, 5])
    assert fit.wald("x").p == pytest.approx(2 * stats.norm.sf(3 / 5))
    assert np.isnan(fit.chi2_p)


def test_information_criteria_differ_by_chi_squared(rows):
    small, large = (gramfit.fit(formula, rows, **KNOWN) for formula in ("y ~ x", "y ~ x + z"))
    gain = reference("y ~ x", rows).ssr - reference("y ~ x + z", rows).ssr
    assert large.aic - small.aic == pytest.approx(2 - gain)
    assert large.anova()["z"].p == pytest.approx(stats.chi2.sf(gain, 1))


def test_the_log_likelihood_is_that_of_the_standardised_residuals(rows):
    standardised = reference("y ~ x", rows).resid / rows.err
    expected = stats.norm.logpdf(standardised).sum()
    assert gramfit.fit("y ~ x", rows, **KNOWN).loglik == pytest.approx(expected, rel=1e-12)


def test_groups_and_saved_states_keep_the_kind(rows, tmp_path):
    gramfit.Accumulator("y ~ x", by="g", **KNOWN).update(rows).save(tmp_path / "state")
    fits = gramfit.load(tmp_path / "state").solve_many()
    for g, own in rows.groupby("g"):
        expected = reference("y ~ x", own)
        assert_allclose([fits.se[g], fits.p[g]], [expected.bse, expected.pvalues], rtol=1e-10)
        p = stats.chi2.sf(expected.ssr, 28)
        assert_allclose([fits.chi2[g], fits.chi2_p[g], fits[g].chi2_p], [expected.ssr, p, p])
    assert fits.sigma.tolist() == [1, 1, 1]


def test_robust_errors_come_from_the_residuals(rows):
    expected = smf.wls("y ~ x", rows, weights=rows.err**-2).fit(cov_type="HC1", use_t=True)
    fit = gramfit.fit("y ~ x", rows, se="HC1", **KNOWN)
    assert_allclose([fit.se, fit.p], [expected.bse, expected.pvalues], rtol=1e-10)
    fits = gramfit.fit_many("y ~ x", rows.assign(g=0), by="g", se="HC1", **KNOWN)
    assert_allclose(fits.p[0], expected.pvalues, rtol=1e-10)


def test_other_weights_have_no_chi_squared(rows):
    fit = gramfit.fit("y ~ x", rows, weights="1/err**2")
    assert np.isnan([fit.chi2, fit.chi2_p]).all()


def test_what_has_no_known_variance_is_refused(rows):
    with pytest.raises(FormulaError, match="Add weights="):
        gramfit.fit("y ~ x", rows, weight_kind="absolute")
    with pytest.raises(FormulaError, match="A family sets"):
        gramfit.fit("I(y > 1) ~ x", rows, family="binomial", **KNOWN)
