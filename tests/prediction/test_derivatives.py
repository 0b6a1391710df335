"""Derivatives and parts of a prediction, against curves that are fitted exactly and statsmodels."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.interpolate import make_lsq_spline

import gramfit
from gramfit.errors import DataError, FormulaError


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    (x, z), noise, g = rng.uniform(0.5, 3, (2, 400)), rng.normal(size=400), np.arange(400) % 3
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": np.sin(2 * x) + x * z + g + 0.3 * noise})


# Each model, and a curve of x, z and g that it spans.
CURVES = {
    "x*z + I(x**3)": lambda x, z, g: 2 + x * z - x**3,
    "C(g)*x": lambda x, z, g: g * x + g,
    "log(x) + sqrt(x*z) + I(z/x)": lambda x, z, g: mpmath.log(x) + mpmath.sqrt(x * z) - 3 * z / x,
    "I(z**x) + atan2(z, x) + I(exp(-x)/2/x)": lambda x, z, g: (
        z**x + mpmath.atan2(z, x) + mpmath.exp(-x) / x
    ),
    "maximum(x - 2, 0) + abs(x - 1) + floor(x) + I(x % 0.7) + I(x > 1.5):x": lambda x, z, g: (
        max(x - 2, 0) + 2 * abs(x - 1) + mpmath.floor(x) + x % 0.7 + x * (x > 1.5)
    ),
    "chebyshev(x, z, 5)": lambda x, z, g: x**5 - x**2 * z**3,
    "legendre(log(x), 4)": lambda x, z, g: mpmath.log(x) ** 4,
    "fourier(x, 3, period=2)*z": lambda x, z, g: z * mpmath.sinpi(3 * x) + mpmath.cospi(x),
    "fourier(x, z, 2, period=[4, 5])": lambda x, z, g: mpmath.sinpi(x - 2 * z / 5),
    "bs(x, knots=[1, 2.25]):C(g) + C(g)": lambda x, z, g: g * max(x - 1, 0) ** 3 + x**2,
    "scale(x) + offset(log(x))": lambda x, z, g: 3 * x + mpmath.log(x),
    "I(x**2) | g[x]": lambda x, z, g: x**2 + g * x - g,
}


@pytest.mark.parametrize("terms", CURVES)
def test_the_derivative_of_a_curve_that_is_fitted_exactly(terms, rows):
    curve, points = CURVES[terms], rows[["x", "z", "g"]].to_numpy().tolist()
    fit = gramfit.fit(f"y ~ {terms}", rows.assign(y=[float(curve(*each)) for each in points]))
    expected = [mpmath.diff(lambda x, z=z, g=g: curve(x, z, g), x) for x, z, g in points[:40]]
    assert_allclose(fit.predict(rows[:40], derivative="x"), np.float64(expected), 1e-10, 1e-10)


def test_a_splines_derivative_matches_scipy(rows):
    ordered, knots = rows.sort_values("x"), [0.5] * 4 + [1, 1.1, 2.5] + [3] * 4
    fit = gramfit.fit("y ~ bs(x, knots=[1, 1.1, 2.5], domain=[0.5, 3])", rows)
    expected = make_lsq_spline(ordered.x, ordered.y, knots).derivative()(rows.x)
    assert_allclose(fit.predict(rows, derivative="x"), expected, atol=1e-11)


def test_a_time_is_differentiated_per_second_and_a_missing_one_has_no_value():
    seconds = np.arange(0, 10**6, 997)
    t = np.datetime64("2024-01-01", "s") + seconds
    y = 1e-6 * seconds + np.cos(2 * np.pi * seconds / 86_400)
    fit = gramfit.fit('y ~ t + fourier(t, 1, period="1d")', {"t": t, "y": y})
    t[3] = "NaT"
    expected = 1e-6 - 2 * np.pi / 86_400 * np.sin(2 * np.pi * seconds / 86_400)
    expected[3] = np.nan
    assert_allclose(fit.predict({"t": t}, derivative="t"), expected, atol=1e-17)


@pytest.mark.parametrize(("effects", "errors"), [("+ C(g)", "HC1"), ("| g", None)])
def test_intervals_of_a_derivative_match_a_t_test(rows, effects, errors):
    fit = gramfit.fit(f"y ~ x*z + I(x**2) {effects}", rows, se=errors)
    model = smf.ols("y ~ x*z + I(x**2) + C(g)", rows)
    theirs = model.fit(cov_type=errors or "nonrobust", use_t=True)
    table = fit.predict_table({"x": 2, "z": 1.5, "g": 1}, derivative="x", interval="confidence")
    expected = theirs.t_test("x + 1.5*x:z + 4*I(x ** 2) = 0").conf_int()[0]
    assert_allclose([table["low"][0].as_py(), table["high"][0].as_py()], expected, rtol=1e-10)


@pytest.mark.parametrize(("family", "link", "model"), [
    ("binomial", "logit", sm.Logit),
    ("binomial", "probit", sm.Probit),
    ("poisson", "log", sm.Poisson),
])  # fmt: skip
def test_marginal_effects_match_statsmodels(rows, family, link, model):
    rows, at = rows.assign(y=(rows.y > 4) * 1), rows[["x", "z"]].mean().to_dict()
    fit = gramfit.fit("y ~ x + z", rows, family=family, link=link)
    theirs = model.from_formula("y ~ x + z", rows).fit(disp=0, tol=1e-13).get_margeff(at="mean")
    (found,) = fit.predict_table(at, derivative="x", interval="confidence").to_pylist()
    se = (found["high"] - found["prediction"]) / stats.norm.ppf(0.975)
    assert_allclose([found["prediction"], se], [theirs.margeff[0], theirs.margeff_se[0]], 1e-7)
    assert fit.predict(at, derivative="x", scale="link") == pytest.approx([fit["x"]])


@pytest.mark.parametrize(("term", "x"), [("sqrt(x)", 0), ("arcsin(x/3)", 3), ("arccosh(2*x)", 0.5)])
def test_a_branch_point_has_no_derivative(rows, term, x):
    assert np.isnan(gramfit.fit(f"y ~ {term}", rows).predict({"x": [x]}, derivative="x")).all()


def test_a_derivative_by_an_expression(rows):
    fit = gramfit.fit("y ~ f(x) + I(f(x)**2)", rows, functions={"f": np.log})
    _, b, c = np.polynomial.polynomial.polyfit(np.log(rows.x), rows.y, 2)
    assert_allclose(fit.predict(rows, derivative="f(x)"), b + 2 * c * np.log(rows.x), rtol=1e-10)
    with pytest.raises(FormulaError, match=r"derivative='f\(x\)'"):
        fit.predict(rows, derivative="x")


def test_a_derivative_that_the_rows_do_not_determine_is_refused(rows):
    fit = gramfit.fit("y ~ x + z", rows.assign(z=2.0))
    with pytest.raises(DataError, match="cannot"):
        fit.predict({"x": 1, "z": 2}, derivative="z")


@pytest.mark.parametrize(("options", "advice"), [
    ({"derivative": "g"}, "varies smoothly"),
    ({"derivative": ["x", "z"]}, "one column"),
    ({"derivative": "zz"}, "varies smoothly"),
    ({"derivative": "log(x)"}, "other than through"),
    ({"derivative": "x", "residuals": True}, "never observed"),
    ({"terms": ["x"], "interval": "prediction"}, "depends on every term"),
    ({"terms": ["z"]}, r"no term 'z'. It has"),
    ({"terms": ["I(2*x)"]}, "no part of its own"),
])  # fmt: skip
def test_mistakes_get_advice(rows, options, advice):
    with pytest.raises(gramfit.GramfitError, match=advice):
        gramfit.fit("y ~ x + log(x) + C(g) + I(2*x)", rows).predict_table(rows, **options)


@pytest.mark.parametrize("chosen", [["x"], ["x:z", "C( g )"], []])
def test_some_terms_and_their_intervals_match_statsmodels(rows, chosen):
    theirs = smf.ols("y ~ x*z + C(g)", rows).fit()
    kept = [name.replace(" ", "") for name in ("Intercept", *chosen)]
    design = theirs.model.exog * [name.split("[")[0] in kept for name in theirs.model.exog_names]
    test = theirs.t_test(design)
    table = gramfit.fit("y ~ x*z + C(g)", rows).predict_table(
        rows, terms=chosen, interval="confidence", residuals=True
    )
    expected = [test.effect, rows.y - test.effect, *test.conf_int().T]
    assert_allclose(np.array(table).T, expected, atol=1e-11)


def test_some_terms_leave_out_the_fixed_effects(rows):
    theirs = smf.ols("y ~ x + z + C(g)", rows).fit()
    table = gramfit.fit("y ~ x + z | g", rows).predict_table(rows, terms="x", interval="confidence")
    expected = np.outer([theirs.params["x"], *theirs.conf_int().loc["x"]], rows.x)
    assert_allclose(np.array(table).T, expected, rtol=1e-11)


def test_a_trend_far_from_the_origin_keeps_its_digits():
    u = np.arange(2000.0)
    trend, season = 5 + (u / 1000) ** 3, np.sin(2 * np.pi * u / 25)
    data = {"t": 1.7e9 + u, "y": trend + season}
    fit = gramfit.fit("y ~ poly(t, 3) + fourier(t, 2, period=25)", data)
    assert_allclose(fit.predict(data, terms=["poly(t, 3)"]), trend, rtol=1e-12)
    slopes = fit.predict(data, terms=["poly(t)"], derivative="t")
    assert_allclose(slopes, 3 * u**2 / 1e9, atol=1e-14)


def test_some_terms_where_levels_lie_far_apart(rows):
    far = rows.assign(x=rows.x + 1e13 * rows.g)
    far["y"] = (far.x - 1e13 * far.g) * (1 + far.g) + 1e12 * far.g + np.round(far.z * 64) / 64
    fit = gramfit.fit("y ~ C(g)*x + I(round(z*64)/64)", far)
    expected = far.y - np.round(far.z * 64) / 64
    assert_allclose(
        fit.predict(far, terms=["C(g)", "x", "C(g):x"]), expected, rtol=1e-15, atol=1e-3
    )
