import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from tests.inference.sandwiches import HC

ERRORS = [{}, *({"se": kind} for kind in HC), {"cluster": "team"}, {"cluster": ["team", "firm"]}]
MODELS = ["y ~ x + z", "y ~ x + C(zone)", "y ~ x + z | firm + year"]


def assert_same_statistics(a, b):
    for name in ("coef", "se", "p", "rss", "r2", "r2_within", "df_resid", "df_inference"):
        assert_allclose(getattr(a, name), getattr(b, name), rtol=1e-10, err_msg=name)


def test_precision_weights_match_statsmodels(data):
    ours, theirs = (
        gramfit.fit("y ~ x + z", data, weights="w"),
        smf.wls("y ~ x + z", data, weights=data.w),
    )
    theirs = theirs.fit()
    assert_allclose([ours.coef, ours.se], [theirs.params, theirs.bse], rtol=1e-11)
    assert_allclose([ours.r2, ours.rss], [theirs.rsquared, theirs.ssr], rtol=1e-11)
    assert ours.weight_sum == pytest.approx(data.w.sum())


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("formula", MODELS)
def test_frequency_weights_equal_repeated_rows(data, formula, errors):
    weighted = gramfit.fit(formula, data, weights="repeats", weight_kind="frequency", **errors)
    repeated = gramfit.fit(formula, data.loc[data.index.repeat(data.repeats)], **errors)
    assert_same_statistics(weighted, repeated)
    assert (weighted.n, weighted.weight_sum) == ((data.repeats > 0).sum(), repeated.n)


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("formula", MODELS)
def test_rows_of_zero_or_missing_weight_count_nowhere(data, formula, errors):
    out = (data.firm == 3) | (data.team == 4) | (data.zone == 0)
    data.loc[out, "w"] = np.resize([0.0, np.nan, 0.0], out.sum())
    fit = gramfit.fit(formula, data, weights="w", **errors)
    assert_same_statistics(fit, gramfit.fit(formula, data[~out], weights="w", **errors))
    assert (fit.n, fit.dropped) == ((~out).sum(), out.sum())


@pytest.mark.parametrize("errors", ERRORS, ids=str)
def test_the_unit_of_precision_weights_does_not_matter(data, errors):
    a, b = (gramfit.fit(MODELS[2], data, weights=w, **errors) for w in ("w", "w * 1e-30"))
    assert_allclose([a.coef, a.se], [b.coef, b.se], rtol=1e-11)


@pytest.mark.parametrize("weight", [-1.0, np.inf, -np.inf])
@pytest.mark.parametrize("kind", ["precision", "frequency"])
def test_a_negative_or_infinite_weight_is_an_error(data, weight, kind):
    data.loc[17, "w"] = weight
    with pytest.raises(gramfit.GramfitError, match="finite and not negative"):
        gramfit.fit("y ~ x", data, weights="w", weight_kind=kind)


def test_weights_that_are_all_zero_leave_no_rows(data):
    with pytest.raises(gramfit.GramfitError, match="900 have zero weight"):
        gramfit.fit("y ~ x", data.assign(w=0.0), weights="w")
