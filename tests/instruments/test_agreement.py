"""Two-stage least squares against Stata, linearmodels, statsmodels, fixest and exact arithmetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from linearmodels.iv import IV2SLS
from linearmodels.tests.iv.results import read_stata_results
from numpy.testing import assert_allclose

import gramfit
from tests.exact import Product
from tests.instruments.markets import exact_two_stage, market

STATA = Path(read_stata_results.__file__).parent
ERRORS = {
    "unadjusted": ({}, {"cov_type": "unadjusted"}),
    "robust": ({"se": "HC1"}, {"cov_type": "robust"}),
    "cluster": ({"cluster": "firm"}, {"cov_type": "clustered"}),
}


@pytest.mark.parametrize("kind", ERRORS)
def test_housing_matches_stata(kind):
    stata = read_stata_results.process_results(STATA / "stata-iv-housing-results.txt")
    stata, names = stata[f"2sls-{kind}-small"], ["const", "pcturban", "hsngval"]
    housing = pd.read_csv(STATA / "housing.csv").rename(columns={"division": "firm"})
    fit = gramfit.fit("rent ~ pcturban + [hsngval ~ faminc + region]", housing, **ERRORS[kind][0])
    assert_allclose(fit.coef, stata.params[names], rtol=1e-8)
    assert_allclose(fit.t, stata.tstats[names], rtol=1e-8)
    assert_allclose([fit.r2, fit.rss, fit.f_test().f], [stata.r2, stata.rss, stata.F], rtol=1e-8)


@pytest.mark.parametrize(
    ("exogenous", "endogenous", "instruments", "weights", "kind"),
    [
        ("1 + x", "d", "z1", None, "unadjusted"),
        ("1 + x", "d + e", "z1 + z2 + z3", "w", "unadjusted"),
        ("0 + x", "d", "z1 + z2", None, "robust"),
        ("1 + x + kind", "d + d:x", "z1 + z1:x + z2", "w", "robust"),
        ("1 + x", "d + I(d**2)", "z1 + I(z1**2) + z2", None, "cluster"),
        ("1 + C(year)", "d + e", "z1 + z2 + z3", "w", "cluster"),
    ],
)
def test_matches_linearmodels(data, exogenous, endogenous, instruments, weights, kind):
    formula, (ours, theirs) = f"y ~ {exogenous} + [{endogenous} ~ {instruments}]", ERRORS[kind]
    fit = gramfit.fit(formula, data, weights=weights, **ours)
    theirs = theirs | ({"clusters": data.firm} if kind == "cluster" else {})
    model = IV2SLS.from_formula(formula, data, weights=data[weights] if weights else None)
    other = model.fit(debiased=True, **theirs)
    places = {name.replace(" ", ""): at for at, name in enumerate(other.params.index)}
    order = [places[name] for name in fit.names]
    assert_allclose(fit.coef, other.params.iloc[order], rtol=1e-9)
    assert_allclose(fit.cov, other.cov.iloc[order, order], rtol=1e-8)
    rss = fit.rss * fit.n / fit.weight_sum  # Its weights are scaled to a mean of 1.
    assert_allclose([fit.r2, rss], [other.rsquared, other.resid_ss], rtol=1e-10)
    for name, first in other.first_stage.individual.items():
        own = fit.first_stage[name.replace(" ", "")]
        assert_allclose(np.sort(own.coef), np.sort(first.params), rtol=1e-9)
        assert own.r2 == pytest.approx(first.rsquared, rel=1e-10)


def test_the_diagnostics_match_their_regressions_in_statsmodels(data):
    fit = gramfit.fit("y ~ x + [d + treated ~ z1 + z2 + C(judge)]", data, weights="w", se="HC1")
    tests = fit.instrument_tests()
    judges = pd.get_dummies(data.judge, drop_first=True)
    z = np.column_stack([np.ones(len(data)), data[["x", "z1", "z2"]], judges]).astype(float)
    x = np.column_stack([z[:, :2], data.d, data.treated])
    firsts = [sm.WLS(column, z, data.w).fit(cov_type="HC1") for column in x[:, 2:].T]
    for test, first in zip(tests.first_stage.values(), firsts, strict=True):
        expected = first.f_test(np.eye(7)[2:])
        assert_allclose([test.f, test.p], [expected.fvalue, expected.pvalue], rtol=1e-8)
    controlled = np.column_stack([x, *(first.resid for first in firsts)])
    expected = sm.WLS(data.y, controlled, data.w).fit().f_test(np.eye(6)[4:])
    assert_allclose([tests.wu_hausman.f, tests.wu_hausman.p], [expected.fvalue, expected.pvalue])
    explained = sm.WLS(data.y - x @ fit.coef, z, data.w).fit().rsquared
    assert (tests.sargan.statistic, tests.sargan.df) == (pytest.approx(len(data) * explained), 3)


def test_sargan_matches_linearmodels(data):
    formula = "y ~ 1 + x + [d ~ z1 + z2 + z3]"
    ours = gramfit.fit(formula, data).instrument_tests().sargan
    theirs = IV2SLS.from_formula(formula, data).fit().sargan
    assert_allclose([ours.statistic, ours.p], [theirs.stat, theirs.pval], rtol=1e-9)


# fixest 0.14.2: feols(y ~ x | shop + year | d + e ~ z1 + z2 + z3), se() and fitstat("ivwald1").
FIXEST = [
    ({}, [0.12744083468, 0.0925008365225, 0.0661953202214], [81.7607913513, 309.779702131]),
    (
        {"se": "HC1"},
        [0.144332052719, 0.108383561267, 0.0705272087693],
        [82.6488084054, 349.642513949],
    ),
    (
        {"cluster": "shop"},
        [0.138877929984, 0.100252767029, 0.0766843467906],
        [69.7860408662, 355.731802532],
    ),
]


@pytest.mark.parametrize(("options", "se", "strengths"), FIXEST)
def test_fixed_effects_match_fixest(data, options, se, strengths):
    fit = gramfit.fit("y ~ x | shop + year | d + e ~ z1 + z2 + z3", data, **options)
    tests = fit.instrument_tests()
    assert_allclose(fit.coef, [1.11602673016, 1.82224691574, -1.01566107399], rtol=1e-10)
    assert_allclose(fit.se, se, rtol=1e-10)
    assert_allclose([test.f for test in tests.first_stage.values()], strengths, rtol=1e-10)
    # From resid(), since fixest's own R² is of the second stage.
    assert_allclose([fit.n, fit.rss, fit.r2_within], [591, 2451.89623882, 0.853376987801])
    assert_allclose([tests.wu_hausman.f, tests.wu_hausman.df_denom], [15.501348168, 545])
    assert tests.sargan.statistic == pytest.approx(0.00987763786185, rel=1e-8)


@pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3"])
def test_leverages_are_those_of_the_projected_regressors(data, kind):
    fit = gramfit.fit("y ~ x + [d ~ z1 + z2]", data, se=kind)
    z, x = sm.add_constant(data[["x", "z1", "z2"]]), sm.add_constant(data[["x", "d"]])
    projected = x.assign(d=sm.OLS(data.d, z).fit().fittedvalues)
    # This response has the structural residuals as its least-squares residuals.
    other = sm.OLS(data.y - (x - projected) @ fit.coef, projected).fit(cov_type=kind)
    assert_allclose([fit.coef, fit.se], [other.params, other.bse], rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"cluster": "year"}])
def test_large_fixed_effects_match_their_dummies(options):
    data = market(2000).assign(a=np.arange(2000) % 220, b=np.arange(2000) * 7 % 211)
    fit = gramfit.fit("y ~ x + [d ~ z1 + z2] | a + b", data, weights="w", **options)
    dummies = gramfit.fit("y ~ C(a) + C(b) + x + [d ~ z1 + z2]", data, weights="w", **options)
    assert_allclose([fit.coef, fit.se], [dummies.coef[-2:], dummies.se[-2:]], rtol=1e-10)
    assert_allclose(fit.first_stage["d"].se, dummies.first_stage["d"].se[-3:], rtol=1e-10)
    if not options:
        ours, theirs = (f.predict_table(data[:5], interval="confidence") for f in (fit, dummies))
        assert_allclose(ours["low"], theirs["low"], rtol=1e-9)


def test_robust_digits_allow_for_the_sparse_solve_in_the_instruments():
    data = market(2000).assign(a=np.arange(2000) % 220, b=np.arange(2000) * 7 % 211)
    data["z2"] = data.z1 + 1e-7 * data.z2 + np.sin(data.b)
    fit = gramfit.fit("y ~ x + [d ~ z1 + z2] | a + b", data, se="HC0")
    dummies = gramfit.fit("y ~ C(b) + x + [d ~ z1 + z2] | a", data, se="HC0")
    assert_allclose(fit.se, dummies.se[-2:], rtol=10**-fit.digits + 10**-dummies.digits)


def test_a_group_whose_instrument_is_far_has_the_digits_that_it_claims(data):
    data["z1"] += 1e9 * (data.kind == "b")
    fit, own = gramfit.fit_many("y ~ [d ~ z1]", data, by="kind")["b"], data[data.kind == "b"]
    d, z, y = own[["d", "z1", "y"]].to_numpy().T
    assert exact_two_stage([np.ones(len(own))], [d], [z], y).digits(fit.coef) >= fit.digits >= 9


def hard_design(name, n):
    rng = np.random.default_rng(1)
    x, z, other, shock, v, noise = rng.normal(size=(6, n))
    d = z + other / 2 + shock + v
    if name == "far from zero":
        x, z, d = x + 1.7e9, z * 1e-6 + 1e3, d * 1e5 + 1e13
    if name == "weak":
        d = 1e-3 * z + shock + v
    if name == "nearly collinear":
        other, d = z + 1e-7 * other, x + 1e-6 * d
    if name == "nearly exogenous":
        d = z + other + 1e-9 * (shock + v)
    size = 1e-9 if name == "nearly exact" else 1.0
    return {"x": x, "z": z, "other": other, "d": d, "y": 3 + x + 2 * d + size * (shock + noise)}


HARD = ["plain", "far from zero", "weak", "nearly collinear", "nearly exogenous", "nearly exact"]


@pytest.mark.parametrize("n", [300, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", HARD)
def test_badly_scaled_designs_have_the_digits_that_they_claim(name, n):
    rows = hard_design(name, n)
    fit = gramfit.fit("y ~ x + [d ~ z + other]", rows)
    instruments = [rows["z"], rows["other"]]
    exact = exact_two_stage([np.ones(n), rows["x"]], [rows["d"]], instruments, rows["y"])
    assert exact.digits(fit.coef) >= fit.digits >= 9
    assert_allclose(fit.se, exact.se, rtol=10**-fit.digits)


def test_powers_of_years_keep_their_digits(data):
    data["t"] = data.year + 2000.0
    fit = gramfit.fit("y ~ t + I(t**2) + I(t**3) + [d + d:t ~ z1 + z1:t + z2]", data)
    t, d, z1, z2, y = (data[name].to_numpy() for name in ("t", "d", "z1", "z2", "y"))
    exact = exact_two_stage(
        [np.ones(len(t)), t, t**2, t**3], [d, Product([d, t])], [z1, Product([z1, t]), z2], y
    )
    assert exact.digits(fit.coef) >= fit.digits >= 13
    assert_allclose(fit.se, exact.se, rtol=10**-fit.digits)


def test_levels_that_lie_far_apart_keep_their_digits(data):
    data["z1"] += 1e9 * (data.kind == "b")
    formula = "y ~ kind + [d ~ z1:kind]"
    fit, levels = gramfit.fit(formula, data), [(data.kind == k).to_numpy(float) for k in "abc"]
    instruments = [data.z1.to_numpy() * level for level in levels]
    exogenous = [np.ones(len(data)), *levels[1:]]
    exact = exact_two_stage(exogenous, [data.d.to_numpy()], instruments, data.y.to_numpy())
    assert exact.digits(fit.coef) >= fit.digits >= 13
    expected = np.column_stack([*exogenous, data.d]) @ fit.coef
    assert_allclose(fit.predict(data[["kind", "d"]]), expected, rtol=1e-10)
