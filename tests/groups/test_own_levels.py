"""Groups that each have a few of a category's many levels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit


@pytest.fixture(scope="module")
def tills(rows):
    """Each store has two or three tills of its own, and all share till 7."""
    store = rows.store.map("cafebd".index)
    own = 10 * store + rows.till % (2 + store % 2)
    return rows.assign(till=np.where(rows.till < 3, 7, own)).dropna()


@pytest.mark.parametrize("se", ["classical", "HC1"])
@pytest.mark.parametrize("terms", ["{} + x", "g * {} + z", "x * {}", "0 + {} + z"])
def test_each_coefficient_stands_under_its_own_levels_name(tills, terms, se):
    fits = gramfit.fit_many("y ~ " + terms.format("C(till, ref=7)"), tills, by="store", se=se)
    assert set(fits.status) == {"absent levels"}
    names = [name.replace("C(till, ref=7)", "C(till)") for name in fits.names]
    for at, (_, own) in enumerate(tills.groupby("store")):
        model = smf.ols("y ~ " + terms.format("C(till, Treatment(7))"), own)
        theirs = model.fit(cov_type=se.replace("classical", "nonrobust"))
        for ours, expected in ((fits.coef, theirs.params), (fits.se, theirs.bse)):
            expected = expected.rename(lambda name: name.replace(", Treatment(7)", ""))
            assert set(expected.index) <= set(names)
            assert_allclose(ours[at], expected.reindex(names), rtol=1e-9)
        assert_allclose([fits.rss[at], fits.df_resid[at]], [theirs.ssr, theirs.df_resid])


def test_a_group_without_the_reference_level_keeps_its_slope(tills):
    fits = gramfit.fit_many("y ~ C(till) + x", tills, by="store")
    assert list(fits.status).count("no reference level") == 5
    theirs = smf.ols("y ~ C(till) + x", tills[tills.store == "e"]).fit()
    assert np.isnan(fits.coef[4, :-1]).all()
    assert_allclose([fits.coef[4, -1], fits.se[4, -1]], [theirs.params.x, theirs.bse.x], rtol=1e-9)


def test_a_category_may_occur_only_in_a_product_with_a_spline(tills):
    formula = "y ~ g:bs(z, df=3, domain=[-5, 5])"
    fits = gramfit.fit_many(formula, tills, by="store")
    theirs = formula.replace("domain=[-5, 5]", "lower_bound=-5, upper_bound=5")
    assert_allclose(fits.rss[0], smf.ols(theirs, tills[tills.store == "a"]).fit().ssr, rtol=1e-9)
