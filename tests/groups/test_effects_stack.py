"""Groups with a few fixed effects, which are solved together unless they are unusual."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.estimators.groups import batches, two_pass


@pytest.fixture(scope="module")
def shops():
    """Shop 1 lacks the first day, 2 has a singleton, 3 a constant z and 4 two sets of levels."""
    rng, n = np.random.default_rng(5), 7 * 48
    row = np.arange(n)
    data = pd.DataFrame({"shop": row // 48, "day": row % 4, "till": row // 4 % 3})
    data["x"], data["z"], data["w"] = rng.normal(50, 1, n), rng.normal(size=n), 1 + row % 5
    data["y"] = data.x * data.shop + data.day + rng.normal(size=n) * (1 + data.z.abs())
    data.loc[(data.shop == 1) & (data.day == 0), "day"] = 1
    data.loc[2 * 48, "day"] = 4
    data.loc[data.shop == 3, "z"] = data.day
    data.loc[data.shop == 4, "till"] = data.day // 2
    return data.sample(frac=1, random_state=0)


@pytest.mark.parametrize("cells", [300, 1 << 17])
@pytest.mark.parametrize("se", ["classical", "HC0", "HC1", "HC3"])
@pytest.mark.parametrize("effects", ["day", "day + till", "day:till"])
def test_each_group_agrees_with_dummies(shops, monkeypatch, effects, se, cells):
    monkeypatch.setattr(batches, "_BATCH_CELLS", cells)
    monkeypatch.setattr(two_pass, "PASS_CELLS", 4 * cells)
    fits = gramfit.fit_many(f"y ~ x + z | {effects}", shops, by="shop", weights="w", se=se)
    assert list(fits.status) == ["ok"] * 3 + ["collinear"] + ["ok"] * 3
    for shop, own in shops[shops.day < 4].groupby("shop"):
        own, terms = own.assign(cell=3 * own.day + own.till), ["x", "z"][: 1 + (shop != 3)]
        dummies = {"day:till": "C(cell)", "day + till": "C(day)" + " + C(till)" * (shop != 4)}
        formula = f"y ~ {' + '.join(terms)} + {dummies.get(effects, 'C(day)')}"
        theirs = smf.wls(formula, own, weights=own.w).fit(
            cov_type=se.replace("classical", "nonrobust")
        )
        k, member = len(terms), fits[shop]
        assert_allclose([fits.coef[shop, :k], member.coef[:k]], [theirs.params[terms]] * 2, 1e-9)
        assert_allclose([fits.se[shop, :k], member.se[:k]], [theirs.bse[terms]] * 2, 1e-9)
        assert (fits.n[shop], fits.df_resid[shop]) == (theirs.nobs, theirs.df_resid)
        assert_allclose([fits.r2[shop], fits.rss[shop]], [theirs.rsquared, theirs.ssr], 1e-9)
        assert fits.digits[shop] >= 12


@pytest.mark.parametrize("singletons", ["drop", "keep"])
def test_only_unusual_groups_are_solved_alone(shops, solved_alone, singletons):
    fits = gramfit.fit_many("y ~ x + z | day", shops, by="shop", se="HC1", singletons=singletons)
    assert sorted(set(solved_alone)) == [3]
    assert fits.n[2] == 48 - (singletons == "drop")


@pytest.mark.parametrize("kind", ["precision", "frequency"])
def test_singletons_that_others_expose_go_too_however_wild(shops, solved_alone, kind):
    """The first row is alone in its till, and then the second in its day. The third weighs 2."""
    own = shops[shops.shop == 5]
    more = own[:3].assign(day=[7, 7, 8], till=[5, 0, 1], y=[1e7, -3e6, 4.0], w=[1, 1, 2])
    data = pd.concat([shops[shops.shop == 0], own, more])
    options = {"by": "shop", "weights": "w", "weight_kind": kind, "se": "HC1"}
    fits = gramfit.fit_many("y + z ~ x | day + till", data, **options)
    assert not solved_alone
    if kind == "frequency":
        own = pd.concat([own, more[2:]], ignore_index=True)
        own = own.loc[own.index.repeat(own.w)].assign(w=1)
    theirs = smf.wls("y ~ x + C(day) + C(till)", own, weights=own.w).fit(cov_type="HC1")
    assert (fits.n[2], fits.df_resid[2]) == (48 + (kind == "frequency"), theirs.df_resid)
    assert_allclose([fits.se[2, 0], fits.r2[2]], [theirs.bse["x"], theirs.rsquared], rtol=1e-10)


def test_sums_by_cluster_give_classical_errors_too(shops):
    state = gramfit.Accumulator("y ~ x | day", by="shop", cluster="till").update(shops)
    fits = state.solve_many(se="classical")
    for shop, own in shops[shops.day < 4].groupby("shop"):
        theirs = smf.ols("y ~ x + C(day)", own).fit()
        assert_allclose([fits.se[shop, 0], fits.n[shop]], [theirs.bse["x"], theirs.nobs], 1e-9)


def test_a_group_may_have_no_column_beside_its_effects(shops):
    data = shops.assign(kind=np.where((shops.shop > 0) & (shops.z > 0), "b", "a"))
    fits = gramfit.fit_many("y ~ kind | day", data, by="shop", se="HC1")
    assert (fits.status[0], fits[0].names, len(fits[0].se)) == ("absent levels", (), 0)
    own = data[data.shop == 0]
    assert_allclose([fits.rss[0], fits[0].rss], smf.ols("y ~ C(day)", own).fit().ssr, 1e-9)


@pytest.mark.parametrize("formula", ["y ~ x | day", "y ~ x + z"])
def test_an_exact_fit_keeps_its_digits_under_robust_errors(shops, formula):
    data = shops.assign(y=2 * shops.x)
    fits = gramfit.fit_many(formula, data, by="shop", weights="w", se="HC1")
    assert_allclose(fits.coef[:, fits.names.index("x")], 2, rtol=1e-15)
    assert not fits.se.any()
    assert min(*fits.digits, *(fit.digits for fit in fits.values())) >= 14
