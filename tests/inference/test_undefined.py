"""What the rows leave undefined is NaN, with a reason."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import gramfit
from tests.inference.sandwiches import HC

ERRORS = [{}, *({"se": kind} for kind in HC), {"cluster": "team"}]


def says(fit, words):
    return any(words in note for note in fit.notes)


@pytest.mark.parametrize("cluster", ["one", ["firm", "one"]])
def test_one_cluster_gives_no_errors(data, either_route, cluster):
    fit = gramfit.fit("y ~ x", data.assign(one=1), cluster=cluster)
    assert np.isfinite(fit.coef).all()
    assert np.isnan([fit.se, fit.p, *fit.conf_int().T]).all()
    assert says(fit, "one cluster of one")


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
@pytest.mark.parametrize(
    "formula", ["y ~ x + kind", "y ~ x + kind + C(zone)", "y ~ x | firm + kind"]
)
def test_leverage_one_gives_no_errors(data, formula, kind):
    data.loc[5, "kind"] = "lonely"
    fit = gramfit.fit(formula, data, se=kind, singletons="keep")
    assert np.isnan(fit.se).all()
    assert says(fit, "leverage is 1 in 1 of the rows")


def test_a_negative_two_way_variance_gives_no_error(either_route):
    row, column = np.divmod(np.arange(36), 6)
    rng = np.random.default_rng(0)
    x, y = row + rng.normal(size=36), (-1.0) ** (row + column) + 0.1 * rng.normal(size=36)
    fit = gramfit.fit("y ~ x", {"y": y, "x": x, "a": row, "b": column}, cluster=["a", "b"])
    theirs = cov_cluster_2groups(sm.OLS(y, sm.add_constant(x)).fit(), row, column)[0].diagonal()
    assert theirs.min() < 0
    assert_allclose(fit.se**2, np.where(theirs < 0, np.nan, theirs))
    assert says(fit, "variance is negative")


def test_a_coefficient_that_rests_on_one_cluster_gives_no_error(data, either_route):
    for formula, cluster in (("y ~ kind", "kind"), ("y ~ C(zone)", "zone")):
        fit = gramfit.fit(formula, data, cluster=cluster)
        assert np.isnan(fit.se).all()
        assert says(fit, "one row or one cluster")


@pytest.mark.parametrize("errors", ERRORS, ids=str)
def test_as_many_parameters_as_rows_give_no_errors(data, errors):
    fit = gramfit.fit("y ~ x + z", data[:3], **errors)
    assert_allclose(fit.predict(data[:3]), data.y[:3])
    assert np.isnan([*fit.se, fit.sigma]).all()
    assert says(fit, "as many parameters")


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | firm"])
def test_a_constant_response_has_no_r2(data, formula, errors):
    fit = gramfit.fit(formula, data.assign(y=0.1), **errors)
    assert np.isnan([fit.r2, fit.r2_within]).all()
    assert (fit.se == 0).all()
    assert says(fit, "does not vary")


@pytest.mark.parametrize("errors", ERRORS, ids=str)
def test_a_regressor_that_the_fixed_effects_determine_has_no_coefficient(data, errors):
    data = data.assign(size=1e6 + np.sin(data.firm), rate=np.cos(data.year))
    fit = gramfit.fit("y ~ size + x + rate | firm + year", data, **errors)
    without = gramfit.fit("y ~ x | firm + year", data, **errors)
    assert fit.aliased == ("size", "rate")
    assert_allclose([fit.coef[1], fit.se[1]], [without.coef[0], without.se[0]], rtol=1e-12)
    assert says(fit, "size: constant within each level of firm")
    assert says(fit, "rate: determined by the fixed effects")


def test_a_response_that_the_fixed_effects_determine_has_no_within_r2(data):
    fit = gramfit.fit("y ~ x | firm + year", data.assign(y=data.firm * 3 + data.year))
    assert (fit.r2, np.isnan(fit.r2_within)) == (1, True)
    assert says(fit, "within R² is undefined")
