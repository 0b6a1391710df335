"""statsmodels is solved by Newton's method, with which it too uses the observed information."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import gramfit
from tests.glm.rows import sample

ROWS = sample()
LINKS = sm.families.links
MODELS = {
    "logit": ("hit", "binomial", sm.families.Binomial()),
    "probit": ("hit", "binomial", sm.families.Binomial(LINKS.Probit())),
    "cloglog": ("hit", "binomial", sm.families.Binomial(LINKS.CLogLog())),
    "poisson": ("count", "poisson", sm.families.Poisson()),
    "gamma": ("cost", "gamma", sm.families.Gamma(LINKS.Log())),
}
every_model = pytest.mark.parametrize("model", MODELS)


def close(values, rel=1e-9):
    return pytest.approx(np.asarray(values), rel=rel, abs=1e-11)


def ours(model, terms, rows=ROWS, response=None, **options):
    own, family, _ = MODELS[model]
    link = model if family == "binomial" else None
    return gramfit.fit(f"{response or own} ~ {terms}", rows, family=family, link=link, **options)


def theirs(model, terms, rows=ROWS, response=None, errors=None, **options):
    own, _, family = MODELS[model]
    glm = smf.glm(f"{response or own} ~ {terms}", rows, family=family, **options)
    start = glm.fit(tol=1e-13).params
    return glm.fit(start, method="newton", max_start_irls=0, tol=1e-14, **errors or {})


def assert_same(fit, reference):
    names = list(fit.names)
    assert fit.coef == close(reference.params[names])
    assert fit.cov == close(reference.cov_params().loc[names, names])


@every_model
@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("weights", [None, "precision", "frequency"])
def test_coefficients_errors_and_likelihood(model, offset, weights):
    terms = "x + z + g"
    response = "share" if weights == "precision" and MODELS[model][0] == "hit" else None
    options = {"weights": "w", "weight_kind": weights} if weights else {}
    fit = ours(model, terms + " + offset(log(exposure))" * offset, ROWS, response, **options)
    options = {"var_weights" if weights == "precision" else "freq_weights": ROWS.w}
    options = (options if weights else {}) | ({"offset": np.log(ROWS.exposure)} if offset else {})
    reference = theirs(model, terms, ROWS, response, **options)
    assert_same(fit, reference)
    null = theirs(model, "1", ROWS, response, **options).deviance
    assert [fit.deviance, fit.null_deviance] == close([reference.deviance, null])
    assert [fit.df_resid, fit.sigma**2] == close([reference.df_resid, reference.scale])
    assert fit.weight_sum == (ROWS.w.sum() if weights else len(ROWS))
    if response:
        each = stats.binom.logpmf(np.rint(ROWS.share * ROWS.w), ROWS.w, reference.mu)
        assert fit.loglik == close(each.sum())
    else:
        assert [fit.loglik, fit.aic] == close([reference.llf, reference.aic])


@every_model
@pytest.mark.parametrize("terms", ["x + z + g", "x + z | firm + year"])
def test_robust_errors(model, terms):
    dummies = terms.replace("| firm + year", "+ C(firm) + C(year)")
    reference = theirs(model, dummies, errors={"cov_type": "HC0"})
    assert_same(fit := ours(model, terms, se="HC0"), reference)
    factor = len(ROWS) / reference.df_resid
    assert ours(model, terms, se="HC1").cov == close(fit.cov * factor)
    groups = np.arange(len(ROWS)) % 37
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    clustered = ours(model, terms, ROWS.assign(k=groups), cluster="k")
    assert_same(clustered, theirs(model, dummies, errors=errors))


@pytest.mark.parametrize("model", ["probit", "poisson"])
def test_autocorrelated_errors(model):
    errors = {"cov_type": "HAC", "cov_kwds": {"maxlags": 4, "use_correction": True}}
    rows = ROWS.assign(t=ROWS.index).sample(frac=1, random_state=0)
    assert_same(ours(model, "x + g", rows, time="t", lags=4), theirs(model, "x + g", errors=errors))


@pytest.mark.parametrize("terms", ["x + g", "x | firm"])
def test_leverages_are_those_of_the_working_weights(terms):
    reference = theirs("poisson", terms.replace("| firm", "+ C(firm)"))
    columns, mean = reference.model.exog, reference.mu
    bread = np.linalg.inv(columns.T * mean @ columns)
    leverages = mean * np.einsum("ij,jk,ik->i", columns, bread, columns)
    scores = columns.T * ((ROWS["count"].to_numpy() - mean) / (1 - leverages))
    expected = np.sqrt((bread @ scores @ scores.T @ bread)[-1, -1])
    fit = ours("poisson", terms, se="HC3")
    assert fit.se[fit.names.index("x")] == close(expected)


@pytest.mark.parametrize("model", ["probit", "poisson", "gamma"])
@pytest.mark.parametrize("errors", [{}, {"se": "HC1"}, {"se": "HC2"}, {"cluster": "year"}])
def test_frequency_weights_are_repeated_rows(model, errors):
    rows = ROWS.assign(firm=np.where(ROWS.index < 6, ROWS.index + 100, ROWS.firm))
    fit = ours(model, "x | firm", rows, weights="w", weight_kind="frequency", **errors)
    same = ours(model, "x | firm", rows.loc[rows.index.repeat(rows.w)], **errors)
    assert [*fit.coef, *fit.se, fit.loglik] == close([*same.coef, *same.se, same.loglik])


@pytest.mark.parametrize("model", ["logit", "poisson"])
@pytest.mark.parametrize(
    ("terms", "dummies"),
    [
        ("x | firm:g", "x + C(firm):g"),
        ("x | firm[z] + year", "x + C(firm)*z + C(year)"),
        ("x*g + I(z**2)", "x*g + I(z**2)"),
        ("0 + x + z", "0 + x + z"),
        ("0 + g + x", "0 + g + x"),
        ("bs(x, df=5) + poly(z, 2)", "bs(x, df=5) + z + I(z**2)"),
        ("fourier(z, 1, period=1)", "np.sin(2*np.pi*z) + np.cos(2*np.pi*z)"),
    ],
)
def test_every_kind_of_term(model, terms, dummies):
    rows = ROWS.assign(firm=ROWS.firm % 4)
    fit, reference = ours(model, terms, rows), theirs(model, dummies, rows)
    assert fit.predict(rows) == close(reference.mu)
    assert [fit.deviance, fit.df_resid] == close([reference.deviance, reference.df_resid])


@every_model
@pytest.mark.parametrize("terms", ["x + C(firm)", "x | firm"])
def test_predictions_and_their_intervals(model, terms):
    offset = np.log(ROWS.exposure)
    fit = ours(model, f"offset(log(exposure)) + {terms}")
    reference = theirs(model, "x + C(firm)", offset=offset)
    columns = reference.model.exog
    eta = columns @ reference.params + offset
    errors = np.sqrt(np.einsum("ij,jk,ik->i", columns, reference.cov_params(), columns))
    half = errors * (stats.t(reference.df_resid) if model == "gamma" else stats.norm).ppf(0.95)
    options = {"interval": "confidence", "level": 0.9, "residuals": True}
    for scale, inverse in ("link", np.array), ("response", reference.family.link.inverse):
        table = fit.predict_table(ROWS, scale=scale, **options).to_pandas()
        for name, expected in ("prediction", eta), ("low", eta - half), ("high", eta + half):
            assert table[name].to_numpy() == close(inverse(expected))
        assert table.residual.to_numpy() == close(reference.resid_response)


def test_tests_refer_to_the_normal_where_the_dispersion_is_known():
    fit, reference = ours("logit", "g + x + z"), theirs("logit", "g + x + z")
    assert fit.p == close(reference.pvalues)
    assert fit.conf_int() == close(reference.conf_int())
    tests = reference.wald_test_terms(scalar=True).table
    assert [fit.wald("g").p, fit.anova(type=2)["g"].p] == close([tests.pvalue["g"]] * 2)
    overall = reference.wald_test(np.eye(5)[1:], scalar=True).statistic
    assert str(fit.f_test()).startswith(f"chi2(4) = {overall:.6g}")
    assert fit.estimate("exp(x)").se == close(np.exp(reference.params.x) * reference.bse.x)
    gamma = ours("gamma", "g + x + z")
    assert gamma.p == close(2 * stats.t.sf(abs(theirs("gamma", "g + x + z").tvalues), 595))
