from fractions import Fraction

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit import GramfitError
from gramfit.base import limits
from gramfit.errors import LimitError
from tests.exact import Product, exact_fit
from tests.inference.sandwiches import HC, dummies, exact_sandwich, panel


def with_singletons(data):
    data.loc[:4, "firm"] = 1000 + np.arange(5)
    return data.assign(industry=data.firm % 9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "errors",
    [None, "HC1", ["firm"], ["industry"], ["team"], ["year"], ["firm", "year"], ["team", "year"]],
    ids=str,
)
@pytest.mark.parametrize("absorbed", ["firm", "year + firm", "firm + year + kind", "industry:year"])
@pytest.mark.parametrize(("singletons", "fixef_rm"), [("keep", "none"), ("drop", "singleton")])
def test_fixed_effects_match_pyfixest(data, either_route, absorbed, errors, singletons, fixef_rm):
    pyfixest = pytest.importorskip("pyfixest")
    data, formula = with_singletons(data), f"y ~ x + z | {absorbed}"
    data = data.assign(x=data.x.where(data.index % 11 < 10), z=data.z + 100)
    clusters = errors if isinstance(errors, list) else None
    options = {"cluster" if clusters else "se": errors, "singletons": singletons}
    fit = gramfit.fit(formula, data, weights="w", **options)
    theirs = pyfixest.feols(
        formula.replace(":", "^"),
        data,
        weights="w",
        vcov={"CRV1": "+".join(clusters)} if clusters else errors or "iid",
        ssc=pyfixest.ssc(G_df="conventional"),
        fixef_rm=fixef_rm,
        fixef_tol=1e-13,
    )
    assert_allclose([fit.coef, fit.se], [theirs.coef(), theirs.se()], rtol=1e-9)
    assert_allclose([fit.r2, fit.r2_within], [theirs._r2, theirs._r2_within], rtol=1e-9)
    assert fit.df_inference == theirs._df_t


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("errors", "vcov"),
    [({}, "iid"), ({"se": "HC1"}, "hetero")]
    + [({"cluster": name}, {"CRV1": name}) for name in ("firm", "industry", "year", "team")],
    ids=str,
)
def test_without_singletons_pyfixests_defaults_agree(data, errors, vcov):
    formula = "y ~ x + z | firm + year"
    theirs = pytest.importorskip("pyfixest").feols(formula, data, vcov=vcov)
    fit = gramfit.fit(formula, data, **errors)
    assert_allclose(fit.se, theirs.se(), rtol=1e-7)  # By default it demeans only to a tolerance.
    assert fit.df_inference == theirs._df_t


@pytest.mark.parametrize("se", ["classical", *HC])
@pytest.mark.parametrize(
    "absorbed", ["firm", "year + firm", "firm + year:kind", "industry:year + team"]
)
def test_fixed_effects_equal_their_dummies(data, absorbed, se):
    fit = gramfit.fit(f"y ~ x * z + C(repeats) | {absorbed}", data, weights="w", se=se)
    terms = absorbed.split(" + ")
    data = data.assign(
        **{f"f{n}": data.groupby(t.split(":")).ngroup() for n, t in enumerate(terms)}
    )
    formula = "y ~ x * z + C(repeats)" + "".join(f" + C(f{n})" for n in range(len(terms)))
    theirs = smf.wls(formula, data, weights=data.w).fit(
        cov_type="nonrobust" if se == "classical" else se
    )
    names = list(fit.names)
    assert names[:3] == ["x", "z", "x:z"]
    assert_allclose([fit.coef, fit.se], [theirs.params[names], theirs.bse[names]], rtol=1e-9)
    assert_allclose([fit.rss, fit.r2], [theirs.ssr, theirs.rsquared], rtol=1e-11)
    assert fit.df_resid == theirs.df_resid
    assert_allclose(fit.predict(data), theirs.fittedvalues, atol=1e-9)
    alone = smf.wls(formula.replace("x * z + C(repeats)", "1"), data, weights=data.w).fit()
    assert fit.r2_within == pytest.approx(1 - theirs.ssr / alone.ssr, rel=1e-11)


@pytest.mark.parametrize(
    ("cluster", "uncounted"), [("team", 0), ("firm", 59), ("industry", 59), ("year", 7)]
)
def test_effects_nested_in_the_clusters_cost_no_degrees_of_freedom(
    data, either_route, cluster, uncounted
):
    fit = gramfit.fit("y ~ x | firm + year", data, cluster=cluster)
    theirs = smf.ols("y ~ x + C(firm) + C(year)", data).fit(
        cov_type="cluster", cov_kwds={"groups": data[cluster]}
    )
    ratio = theirs.df_resid / (theirs.df_resid + uncounted)
    assert fit.se[0] ** 2 == pytest.approx(theirs.cov_params().x.x * ratio, rel=1e-10)


@pytest.mark.parametrize("se", ["classical", "HC0", "HC3"])
def test_singletons_are_counted_but_change_no_estimate(data, se):
    data = with_singletons(data)
    kept, dropped = (
        gramfit.fit("y ~ x | firm + year", d, se=se, singletons="keep") for d in (data, data[5:])
    )
    assert (kept.n, kept.df_resid) == (dropped.n + 5, dropped.df_resid)
    assert_allclose([kept.coef, kept.se], [dropped.coef, dropped.se], rtol=1e-12)


def test_a_redundant_factor_costs_no_degrees_of_freedom(data):
    a, b = (gramfit.fit(f"y ~ x | firm{more}", data) for more in ("", " + industry"))
    assert (b.df_resid, b.aliased, b.notes) == (900 - 61, (), ())
    assert_allclose([a.coef, a.se], [b.coef, b.se], rtol=1e-13)


def test_the_effects_and_the_terms_add_up_to_the_fitted_values(data):
    data = data.assign(x=data.x + 100, y=data.y + 500)
    fit = gramfit.fit("y ~ x + I(x**2) | kind:year + firm", data)
    effects = fit.effects().to_pandas().set_index(["factor", "level"])
    firms, cells = effects.loc["firm"], effects.loc["kind:year"]
    fitted = np.column_stack([data.x, data.x**2]) @ fit.coef
    fitted += firms.effect[data.firm.astype(str)].to_numpy()
    fitted += cells.effect[data.kind + ":" + data.year.astype(str)].to_numpy()
    theirs = smf.ols("y ~ I(x - 100) + I((x - 100)**2) + kind:C(year) + C(firm)", data).fit()
    assert_allclose(fitted, theirs.fittedvalues, atol=1e-9)
    assert list(firms.index) == [str(firm) for firm in range(60)]
    assert list(firms.n) == list(np.bincount(data.firm))
    assert (cells.index[0], cells.effect.iloc[0]) == ("a:2000", 0)


def test_a_fit_without_fixed_effects_says_so(data):
    fit = gramfit.fit("y ~ x", data)
    assert np.isnan(fit.r2_within)
    with pytest.raises(GramfitError, match="no fixed effects"):
        fit.effects()


@pytest.mark.parametrize("errors", [{}, {"se": "HC1"}, {"cluster": "team"}], ids=str)
def test_fixed_effects_alone_are_the_levels_means(data, errors):
    fit = gramfit.fit("y ~ 1 | firm", data, **errors)
    assert (fit.names, len(fit.se), fit.notes) == ((), 0, ())
    assert_allclose(fit.effects()["effect"], data.groupby("firm").y.mean())


@pytest.mark.parametrize("change", [{"firm": -1}, {"year": 1999}, {"kind": "c", "year": 2000}])
def test_a_level_that_was_never_seen_has_no_prediction(data, change):
    fit = gramfit.fit("y ~ x | firm + kind:year", data[(data.kind != "c") | (data.year > 2000)])
    with pytest.raises(GramfitError, match="never"):
        fit.predict(data[:1].assign(**change))


def test_states_with_fixed_effects_merge_subtract_and_solve_sub_models(data):
    formula, parts = "y ~ x + z | firm + year", (data[data.firm > 9], data[data.firm <= 9])
    a, b = (gramfit.Accumulator(formula, cluster="team").update(part) for part in parts)
    for model in (formula, "y ~ z | firm", "y ~ x | year", "y ~ x"):
        for state, rows in ((a + b, data), (a + b - b, parts[0])):
            ours, direct = state.solve(model), gramfit.fit(model, rows, cluster="team")
            assert_allclose([ours.coef, ours.se], [direct.coef, direct.se], rtol=1e-11)
            assert ours.df_resid == direct.df_resid


@pytest.mark.parametrize("spread", [1.0, 1e6, 1e8, 1e9, 1e11])
def test_digits_hold_when_levels_lie_far_apart(either_route, spread):
    data = panel(200, firms=15)
    x = (data.x + spread * np.sin(data.firm)).to_numpy()
    y, t = (data.y + spread * np.cos(data.firm)).to_numpy(), data.z.to_numpy() + 1e6
    rows = data.assign(x=x, y=y, t=t)
    fit = gramfit.fit("y ~ x + t + I(t**2) | firm + year", rows, cluster="team")
    effects = [*dummies(data.firm), *dummies(data.year)[1:]]
    exact = exact_fit([x, t, Product([t, t]), *effects], y)
    exact.coef, exact.se = exact.coef[:3], exact.se[:3]
    assert exact.digits(fit.coef) >= max(
        fit.digits, 12 if spread <= 1e8 else 11 if spread <= 1e9 else 0
    )
    assert fit.digits >= (12 if spread <= 1e6 else 1)
    expected = exact_sandwich([x, t, [Fraction(v) ** 2 for v in t], *effects], y, data.team)[:3]
    factor = np.sqrt(25 / 24 * 199 / (200 - 3 - len(effects)))
    assert_allclose(fit.se, expected * factor, rtol=10 ** -min(fit.digits, 11))


def test_small_factors_that_make_too_many_columns_are_refused(monkeypatch, data):
    monkeypatch.setattr(limits, "COLUMNS", 30)
    with pytest.raises(LimitError, match="The small fixed effects make 40 columns"):
        gramfit.fit("y ~ x | firm + zone", data)


@pytest.mark.parametrize(
    ("absorbed", "errors", "order"),
    [("firm + year", ["team"], "team"), ("firm", ["firm", "year"], "x"), ("firm", "HAC", "year")],
)
def test_many_regressors_match_dummies(data, either_route, absorbed, errors, order):
    """Their scores are summed before they are whitened. The first rows are singletons."""
    data, terms = with_singletons(data), "x + z + C(level)"
    data["level"], data["z"] = np.arange(len(data)) % 11, data.z + 1e3 * data.firm
    options = {"time": "year", "lags": 2} if errors == "HAC" else {"cluster": errors}
    fit = gramfit.fit(f"y ~ {terms} | {absorbed}", data.sort_values(order), weights="w", **options)
    kept = data[data.groupby("firm").y.transform("size") > 1]
    kept = kept.assign(z=kept.z - kept.groupby("firm").z.transform("first"))
    effects = " + ".join(f"C({name})" for name in absorbed.split(" + "))
    model = smf.wls(f"y ~ {terms} + {effects}", kept, weights=kept.w)
    if errors == "HAC":
        keywords = {"time": kept.year.to_numpy() - kept.year.min(), "maxlags": 2}
        theirs = model.fit(cov_type="hac-groupsum", cov_kwds=keywords)
    else:
        theirs = model.fit(cov_type="cluster", cov_kwds={"groups": kept[errors].squeeze().values})
    # Nested effects count as fewer parameters here, which scales all the variances alike.
    ratios = np.diag(fit.cov) / np.diag(theirs.cov_params().loc[list(fit.names), list(fit.names)])
    assert_allclose(ratios, 1 if errors == ["team"] else ratios[0], rtol=1e-8)


@pytest.mark.parametrize("se", ["HC1", "HC3"])
def test_hc_errors_of_a_wide_category_match_dummies(data, se):
    data = data[data.groupby("firm").y.transform("size") > 1]
    data = data.assign(level=np.arange(len(data)) % 29)
    fit = gramfit.fit("y ~ x + C(level) | firm", data, se=se)
    theirs = smf.ols("y ~ x + C(level) + C(firm)", data).fit(cov_type=se)
    assert_allclose(fit.se, theirs.bse[list(fit.names)], rtol=1e-9)
