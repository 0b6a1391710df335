"""What cannot be tested says why, and what can prints well."""

import math

import numpy as np
import pytest
import statsmodels.formula.api as smf

import gramfit


@pytest.fixture(scope="module")
def fit(rows):
    return gramfit.fit("y ~ x + log(x) + z + twice", rows.assign(twice=2 * rows.z))


@pytest.mark.parametrize(
    ("method", "argument", "said"),
    [
        ("wald", "twice", "dropped as collinear"),
        ("estimate", "x / twice", "dropped as collinear"),
        ("wald", "twise = 1", "Did you mean twice"),
        ("wald", "x = 1, x = 2", "conflicts"),
        ("wald", "x = x", "whatever the coefficients"),
        ("wald", [], "takes text"),
        ("wald", np.eye(2), "takes text"),
        ("wald", "x > 0", "not a smooth function"),
        ("estimate", "2 * log(x)", r"write `log\(x\)`"),
        ("estimate", "floor(x)", "not a smooth function"),
        ("estimate", "sqrt(-z**2)", "no finite value"),
        ("estimate", "x / (z - z)", "no finite value"),
        ("estimate", "((((Intercept**60)**60)**60)**60)**60", "no finite value"),
        ("estimate", 3, "as text"),
        ("anova", "y ~ x:z", "not nested"),
        ("anova", "z ~ x", "not nested"),
    ],
)
def test_a_bad_request_names_its_cause(fit, method, argument, said):
    with pytest.raises(gramfit.GramfitError, match=said):
        getattr(fit, method)(argument)


def test_a_model_of_the_state_that_is_not_within_the_fit_is_refused(rows):
    fit = gramfit.Accumulator("y ~ x + z").update(rows).solve("y ~ x")
    with pytest.raises(gramfit.GramfitError, match="not nested"):
        fit.anova("y ~ z")


def test_an_aliased_column_takes_no_part(rows, fit):
    theirs = smf.ols("y ~ x + np.log(x) + z", rows).fit()
    table = fit.anova(type=2)
    assert table["z"].f == pytest.approx(theirs.tvalues.z**2, rel=1e-9)
    assert table["twice"].df == 0
    assert "take no part: twice" in str(table)
    assert (fit.f_test().f, fit.aic) == pytest.approx((theirs.fvalue, theirs.aic), rel=1e-9)
    assert fit.vif()["twice"] == math.inf


def test_a_penalised_fit_has_values_but_no_tests(rows):
    fit = gramfit.fit("y ~ x + z", rows, penalty=gramfit.Ridge(50.0))
    for ask in (fit.anova, fit.vif, lambda: fit.wald("x"), lambda: fit.aic):
        with pytest.raises(gramfit.GramfitError, match="penalty shrinks"):
            ask()
    ratio = fit.estimate("x / z")
    assert ratio.value == pytest.approx(fit["x"] / fit["z"])
    assert math.isnan(ratio.se)
    assert "penalised" in ratio.reason
    assert "penalised" in fit.f_test().reason


@pytest.mark.parametrize(
    ("y", "said"), [([1.0, 3.0], "degrees of freedom"), ([1.0, 3.0, 5.0, 7.0], "exact")]
)
def test_a_fit_without_errors_has_no_tests(y, said):
    fit = gramfit.fit("y ~ x", {"y": np.array(y), "x": np.arange(len(y))})
    assert fit.estimate("2 * x").value == 4
    for result in (fit.f_test(), fit.wald("x = 1"), fit.estimate("2 * x")):
        assert math.isnan(result.p)
        assert said in str(result)
    assert said in str(fit.anova())


def test_more_restrictions_than_clusters_give_no_number(rows):
    fit = gramfit.fit("y ~ x + z + w", rows, cluster="g")
    assert math.isnan(fit.f_test().f)
    assert "singular" in fit.wald("x, z, w").reason
    assert fit.wald("x, z").df_denom == 2


def test_what_rests_on_one_row_has_no_robust_test(rows):
    lone = rows.assign(g=rows.g.mask(rows.index == 1, "lone"))
    fit = gramfit.fit("y ~ g", lone, se="HC1")
    mean = "Intercept + `g[T.lone]`"
    assert fit.estimate(mean).value == pytest.approx(rows.y[1], rel=1e-14)
    for result in (fit.estimate(mean), fit.wald(mean), fit.wald("Intercept, g")):
        assert math.isnan(result.p)
        assert "one row" in result.reason


def test_sequential_tests_never_fall_back_to_classical_errors(rows):
    with pytest.raises(gramfit.GramfitError, match="assumes classical errors"):
        gramfit.fit("y ~ x", rows, se="HC1").anova()


def test_a_constant_alone_has_no_f_test(rows):
    fit = gramfit.fit("y ~ 1", rows)
    assert "only a constant" in fit.f_test().reason
    assert [row.term for row in fit.anova().rows] == ["Residual"]


def test_results_print_in_a_few_lines():
    # By hand: the slope is 0.8, which explains 6.4 of a total of 10.
    fit = gramfit.fit("y ~ x", {"x": np.arange(5), "y": np.array([1.0, 3, 2, 5, 4])})
    assert str(fit.wald("x")) == "F(1, 3) = 5.33333, p = 0.104"
    assert str(fit.estimate("10 * x")).startswith("10 * x = 8, se = 3.464, t = 2.309, p = 0.104")
    assert str(fit.anova()).splitlines()[1:] == [
        "          df  sum of squares        F      p",
        "x          1             6.4  5.33333  0.104",
        "Residual   3             3.6",
    ]
    assert fit.anova().to_arrow()["term"].to_pylist() == ["x", "Residual"]


def test_a_term_may_be_spaced_otherwise_than_in_the_formula(rows):
    fit = gramfit.fit("y ~ z + poly(x,2)", rows)
    theirs = smf.ols("y ~ z + x + I(x**2)", rows).fit()
    assert fit.wald("poly(x, 2)").f == pytest.approx(theirs.f_test(np.eye(4)[2:]).fvalue, rel=1e-7)
    assert fit.wald("z, poly(x, 2)").f == pytest.approx(theirs.fvalue, rel=1e-7)


def test_an_unknown_row_or_level_is_refused(rows):
    fit = gramfit.fit("y ~ x", rows)
    with pytest.raises(gramfit.GramfitError, match="It has x, Residual"):
        fit.anova()["z"]
    for ask in (fit.conf_int, lambda level: fit.estimate("x", level=level)):
        with pytest.raises(gramfit.GramfitError, match="between 0 and 1"):
            ask("95%")
