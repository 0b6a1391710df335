"""Penalised groups that are solved together, beside some that must be solved alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import gramfit
from gramfit.estimators.groups import batches

EXACTLY = {"tol": 1e-14, "max_iter": 100_000}
PENALTIES = [
    (gramfit.Ridge(3.0), linear_model.Ridge(3.0)),
    (gramfit.Lasso(0.1), linear_model.Lasso(0.1, **EXACTLY)),
    (gramfit.ElasticNet(0.2, 0.5), linear_model.ElasticNet(0.2, l1_ratio=0.5, **EXACTLY)),
]


@pytest.fixture(scope="module")
def shops():
    """Shop 1 lacks the last day, 2 has a constant z, 3 lacks the first day and 4 has three rows."""
    rng, n = np.random.default_rng(3), 8 * 24
    row = np.arange(n)
    data = pd.DataFrame({"shop": row // 24, "day": row % 3, "w": rng.uniform(0.5, 2, n)})
    data["x"], data["z"] = rng.normal(50, 1, n), rng.normal(size=n)
    data["y"] = (data.shop - 3) * data.x + data.day + rng.normal(size=n)
    data["v"] = data.z + rng.normal(size=n)
    data.loc[(data.shop == 1) & (data.day == 2), "day"] = 1
    data.loc[data.shop == 2, "z"] = 0.3
    data.loc[(data.shop == 3) & (data.day == 0), "day"] = 1
    return data[(data.shop != 4) | (row % 24 < 3)]


@pytest.mark.parametrize("cells", [150, 1 << 17])
@pytest.mark.parametrize(("penalty", "theirs"), PENALTIES, ids=["ridge", "lasso", "net"])
def test_each_group_agrees_with_scikit_learn(shops, monkeypatch, penalty, theirs, cells):
    monkeypatch.setattr(batches, "_BATCH_CELLS", cells)
    fits = gramfit.fit_many("y + v ~ x + z + C(day)", shops, "shop", weights="w", penalty=penalty)
    assert np.isnan(fits.se).all()
    for at, (shop, response) in enumerate(fits.labels):
        own, member = shops[shops.shop == shop], fits[shop, response]
        columns = pd.get_dummies(own[["x", "z", "day"]], columns=["day"], drop_first=True)
        theirs.fit(columns.astype(float), own[response], own.w)
        expected = np.array([theirs.intercept_, *theirs.coef_])
        assert_allclose(member.coef, expected, rtol=1e-8, atol=1e-10)
        if shop != 3:
            expected = np.append(expected, [np.nan] * (shop == 1))
            assert_allclose(fits.coef[at], expected, rtol=1e-8, atol=1e-10)
        residuals = own[response] - theirs.predict(columns.astype(float))
        assert_allclose(fits.rss[at], (own.w * residuals**2).sum(), rtol=1e-7)
        assert_allclose([fits.df_resid[at], fits.r2[at]], [member.df_resid, member.r2], 1e-9, 1e-12)
        assert fits.digits[at] >= 12
    assert list(fits.status[:8:2]) == ["ok", "absent levels", "ok", "no reference level"]


@pytest.mark.parametrize(("penalty", "theirs"), PENALTIES, ids=["ridge", "lasso", "net"])
def test_a_model_with_no_intercept_is_penalised_throughout(shops, penalty, theirs):
    fits = gramfit.fit_many("y ~ 0 + x + z", shops, by="shop", penalty=penalty)
    theirs = type(theirs)(**theirs.get_params() | {"fit_intercept": False})
    own = shops[shops.shop == 5]
    assert_allclose(fits.coef[5], theirs.fit(own[["x", "z"]], own.y).coef_, rtol=1e-8)


@pytest.mark.parametrize("penalty", [each for each, _ in PENALTIES])
def test_only_unusual_groups_are_solved_alone(shops, solved_alone, penalty):
    gramfit.fit_many("y ~ x + z + C(day)", shops[shops.shop != 4], by="shop", penalty=penalty)
    assert sorted(set(solved_alone)) == [3]


def test_signs_that_descent_guesses_wrongly_are_corrected(solved_alone):
    rng = np.random.default_rng(0)
    x, step, noise = rng.normal(size=(3, 20, 30))
    z = x + 1e-3 * step  # So alike that descent barely moves between them.
    y = x + z + 0.1 * noise
    data = {"g": np.arange(600) // 30, "x": x.ravel(), "z": z.ravel(), "y": y.ravel()}
    fits = gramfit.fit_many("y ~ x + z", data, by="g", penalty=gramfit.Lasso(0.01))
    assert solved_alone
    for group, (intercept, *slopes) in enumerate(fits.coef):
        columns = np.array([x[group], z[group]])
        gradient = columns @ (y[group] - intercept - slopes @ columns) / 30
        # The Karush–Kuhn–Tucker conditions.
        assert np.abs(gradient).max() <= 0.01 + 1e-12
        assert_allclose(gradient * slopes, 0.01 * np.abs(slopes), atol=1e-12)
