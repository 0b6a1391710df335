"""Many groups are predicted and scored in one pass, beside some that need their own fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import gramfit
from gramfit.errors import UnknownLevelError
from gramfit.predict import by_group

FORMULA = "y ~ x + I(x**2) + kind"


@pytest.fixture(scope="module")
def shops():
    """Shop 1 lacks a kind, and shop 2 lies far from the others."""
    rng, row = np.random.default_rng(0), np.arange(12 * 30)
    data = pd.DataFrame({"shop": row % 12, "kind": np.array(list("abc"))[row // 12 % 3]})
    data["x"], data["z"], data["w"] = *rng.normal(size=(2, len(row))), 1.0 + row % 5
    data["y"] = rng.normal(data.shop * data.x + (data.kind == "b"))
    data.loc[(data.shop == 1) & (data.kind == "c"), "kind"] = "a"
    return data.assign(x=data.x + 1e7 * (data.shop == 2), near=data.x)


def expected(shops, new):
    values = pd.Series(np.nan, new.index)
    for shop, own in shops.groupby("shop"):
        fit = smf.wls(FORMULA, own.assign(x=own.x - 1e7 * (shop == 2)), weights=own.w).fit()
        rows = new[(new.shop == shop) & new.x.notna()]
        values[rows.index] = fit.predict(rows.assign(x=rows.x - 1e7 * (shop == 2)))
    return values


@pytest.mark.parametrize("window", [1, 1 << 28])
def test_predictions_agree_with_statsmodels(shops, solved_alone, monkeypatch, window):
    monkeypatch.setattr(by_group, "_WINDOW_BYTES", window)
    fits = gramfit.fit_many(FORMULA, shops, by="shop", weights="w")
    new = shops.assign(x=shops.x.mask(shops.index == 5), shop=shops.shop.mask(shops.index == 7))
    new.loc[8, "shop"] = 99
    values, counts = fits.predict(iter([new[:200], new[200:]]), unseen="nan", return_counts=True)
    assert set(solved_alone) == {0, 1, 2}  # The first says what to read.
    assert_allclose(values, expected(shops, new), rtol=1e-10, atol=1e-10)
    assert (counts.rows, counts.causes) == (360, {"missing": 2, "unseen": 1})
    with pytest.raises(UnknownLevelError, match="kind has"):
        fits.predict(shops.assign(kind=shops.kind.mask(shops.index == 5, "d")))


@pytest.mark.parametrize("where", [None, "z > -1"])
def test_each_group_keeps_its_own_score_and_causes(shops, where):
    fits = gramfit.fit_many(FORMULA, shops, by="shop", weights="w", where=where)
    new = shops.assign(x=shops.x.mask(shops.index % 50 == 3), w=shops.w * (shops.index != 4))
    score, kept = fits.score(new), new.query(where or "shop >= 0")
    errors = kept.y - expected(shops.query(where or "shop >= 0"), kept)
    for shop, own in kept.groupby("shop"):
        used = own[own.x.notna() & (own.w > 0)]
        causes = {"filtered": 30 - len(own), "missing": own.x.isna().sum(), "weightless": shop == 4}
        assert score.groups[shop].counts.causes == {k: n for k, n in causes.items() if n}
        squares = np.average(errors[used.index] ** 2, weights=used.w)
        assert_allclose(score.groups[shop].rmse, np.sqrt(squares), rtol=1e-9)


def test_a_second_response_with_instruments_has_its_structural_prediction(shops):
    data = shops.assign(d=shops.near + shops.z)
    fits = gramfit.fit_many("w + y ~ [d ~ z]", data, by="shop")
    for _, own in data.assign(fitted=fits.predict(data, response="y")).groupby("shop"):
        slope = own.y.cov(own.z) / own.d.cov(own.z)
        assert_allclose(own.fitted, own.y.mean() + slope * (own.d - own.d.mean()), atol=1e-10)


def test_a_state_that_forgets_predicts_by_its_decayed_weights(shops, solved_alone):
    data = shops.assign(t=shops.index / 100)
    state = gramfit.Accumulator(FORMULA, by="shop", half_life=2, time="t").update(data)
    data = data[data.shop != 2].assign(w=2 ** (data.t / 2))
    assert_allclose(state.solve_many().predict(data), expected(data, data), atol=1e-10)
    assert set(solved_alone) <= {0, 1, 2}


def test_penalised_groups_agree_with_scikit_learn(shops, solved_alone):
    fits = gramfit.fit_many("w + y ~ near + z", shops, by="shop", penalty=gramfit.Lasso(0.2))
    for _, own in shops.assign(fitted=fits.predict(shops, response="y")).groupby("shop"):
        theirs = Lasso(0.2, tol=1e-14).fit(own[["near", "z"]], own.y)
        assert_allclose(own.fitted, theirs.predict(own[["near", "z"]]), atol=1e-9)
    assert set(solved_alone) == {0}
