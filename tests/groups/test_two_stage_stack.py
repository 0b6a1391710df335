"""Groups with instruments, which are solved together unless they are unusual."""

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose

import gramfit

ERRORS = {
    "classical": ({}, lambda own: {"cov_type": "unadjusted"}),
    "HC1": ({"se": "HC1"}, lambda own: {"cov_type": "robust"}),
    "clustered": ({"cluster": "till"}, lambda own: {"cov_type": "clustered", "clusters": own.till}),
    "HAC": ({"time": "t", "lags": 3}, lambda own: {"cov_type": "kernel", "bandwidth": 3}),
}


@pytest.fixture(scope="module")
def markets():
    """Market 1 lacks a kind, in 2 an instrument is constant, and in 3 all but one are."""
    rng, row = np.random.default_rng(3), np.arange(300)
    data = pd.DataFrame(rng.normal(size=(300, 7)), columns=["a", "b", "c", "u", "d", "e", "v"])
    data = data.assign(market=row // 60, t=row % 60, till=row % 11, kind=row % 3, w=1 + row % 4)
    data.loc[data.market == 1, "kind"] %= 2
    data.loc[data.market.isin([2, 3]), "c"] = 1.0
    data.loc[data.market == 3, "b"] = 2.0
    data["d"] += data.a + data.c + data.u + 30
    data["e"] += data.b - data.u
    return data.assign(y=data.d * data.market + data.e + data.u)


@pytest.mark.parametrize("errors", ERRORS)
def test_each_group_agrees_with_linearmodels(markets, solved_alone, errors):
    (ours, theirs), terms = ERRORS[errors], "1 + C(kind) + [d + e ~ a + b + c]"
    fits = gramfit.fit_many(f"y + v ~ {terms}", markets, by="market", weights="w", **ours)
    assert sorted(set(solved_alone)) == [2, 3]
    assert list(fits.status[::2]) == ["ok", "absent levels", "ok", "failed", "ok"]
    for at in (0, 3, 9):
        (market, response), member = fits.labels[at], fits[fits.labels[at]]
        own = markets[markets.market == market]
        model = IV2SLS.from_formula(f"{response} ~ {terms}", own, weights=own.w)
        expected = model.fit(debiased=True, **theirs(own))
        assert_allclose(fits.coef[at], expected.params.reindex(fits.names), rtol=1e-8)
        assert_allclose(fits.se[at], expected.std_errors.reindex(fits.names), rtol=1e-8)
        rss = expected.resid_ss * own.w.mean()  # It scales the weights to a mean of 1.
        assert_allclose([fits.rss[at], fits.r2[at]], [rss, expected.rsquared], rtol=1e-8)
        assert fits.digits[at] == pytest.approx(member.digits, abs=0.3)
        alone = gramfit.fit(f"{response} ~ {terms}", own, weights="w", **ours)
        assert_allclose(member.first_stage["e"].se, alone.first_stage["e"].se, rtol=1e-10)


@pytest.mark.parametrize("errors", ["classical", "HC1"])
def test_a_few_fixed_effects_agree_with_dummies(markets, solved_alone, errors):
    """The last row is a singleton."""
    (ours, theirs), data = (
        ERRORS[errors],
        markets.assign(kind=markets.kind.mask(markets.index == 299, 9)),
    )
    fits = gramfit.fit_many("y ~ v + [d ~ a + b] | kind", data, by="market", **ours)
    assert sorted(set(solved_alone)) == [3, 4]
    for market in (0, 1, 4):
        own = data[(data.market == market) & (data.kind < 9)]
        model = IV2SLS.from_formula("y ~ 1 + C(kind) + v + [d ~ a + b]", own)
        expected, member = model.fit(debiased=True, **theirs(own)), fits[market]
        assert_allclose(fits.coef[market], expected.params[["v", "d"]], rtol=1e-8)
        assert_allclose([fits.se[market], member.se], [expected.std_errors[["v", "d"]]] * 2, 1e-8)
        assert_allclose([fits.r2[market], fits.n[market]], [expected.rsquared, len(own)], 1e-8)
        alone = gramfit.fit("y ~ v + [d ~ a + b] | kind", own, **ours)
        assert_allclose(member.first_stage["d"].se, alone.first_stage["d"].se, rtol=1e-10)
