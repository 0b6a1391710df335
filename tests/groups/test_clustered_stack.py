"""Clustered errors of groups that are solved together, beside some that must be solved alone."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.estimators.groups import batches
from tests.inference.sandwiches import exact_sandwich


@pytest.fixture(scope="module")
def stores(rows):
    """Store b lacks the last level of g, c has one till, d lacks the first level and e has no z."""
    kept = rows.dropna().query("(store != 'b' or g != 'r') and (store != 'd' or g != 'p')")
    return kept.assign(
        till=np.where(kept.store == "c", 0, kept.till),
        z=np.where(kept.store == "e", 0.0, kept.z),
        week=np.arange(len(kept)) % 9,
    )


@pytest.mark.parametrize("cells", [200, 1 << 17])
@pytest.mark.parametrize("cluster", [["till"], ["till", "week"]], ids=["one way", "two ways"])
def test_each_group_agrees_with_statsmodels(stores, monkeypatch, solved_alone, cluster, cells):
    monkeypatch.setattr(batches, "_BATCH_CELLS", cells)
    fits = gramfit.fit_many("y + v ~ z + x * g", stores, by="store", weights="w", cluster=cluster)
    assert sorted(set(solved_alone)) == [3, 4]
    for at, (store, response) in enumerate(fits.labels):
        if store not in "abf":
            continue
        own = stores[stores.store == store]
        theirs = smf.wls(f"{response} ~ z + x * g", own, weights=own.w).fit(
            cov_type="cluster", cov_kwds={"groups": own[cluster].to_numpy().squeeze()}, use_t=True
        )
        with np.errstate(invalid="ignore"):  # A two-way variance may be negative.
            expected = theirs.bse.reindex(fits.names)
        assert_allclose(fits.se[at], expected, rtol=1e-8)
        assert_allclose(fits.p[at], theirs.pvalues.reindex(fits.names), rtol=1e-6, atol=1e-300)
        assert fits.digits[at] == pytest.approx(fits[store, response].digits, abs=0.2)


def test_a_group_with_one_cluster_has_no_errors(stores):
    fits = gramfit.fit_many("y ~ x + z + g", stores, by="store", cluster="till")
    assert list(fits.status) == [
        "ok", "absent levels", "no standard errors", "no reference level", "collinear", "ok",
    ]  # fmt: skip
    assert np.isnan(fits.se[2]).all()
    assert np.isfinite(fits.coef[2]).all()


def test_errors_keep_the_digits_that_they_claim():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 90))
    data = pd.DataFrame({"g": np.arange(90) % 3, "x": 1e6 + x, "z": x + 1e-5 * noise})
    data["y"], data["row"] = 1e3 * x + 1e-3 * rng.normal(size=90), np.arange(90)
    fits = gramfit.fit_many("y ~ x + z", data, by="g", cluster="row")
    for at, own in data.groupby("g"):
        # With a cluster for each row, the errors are HC1.
        exact = np.sqrt(30 / 27) * np.array(exact_sandwich([np.ones(30), own.x, own.z], own.y))
        assert fits.digits[at] >= 12
        assert_allclose(fits.se[at], exact, rtol=10 ** -fits.digits[at])


def test_hac_errors_agree_with_statsmodels_whatever_the_neighbours_hold(stores, solved_alone):
    data = stores.assign(t=stores.groupby("store").cumcount())
    data.loc[data.store == "a", "y"] *= 1e6
    fits = gramfit.fit_many("y ~ z + x + g", data[::-1], by="store", time="t", lags=5)
    assert sorted(set(solved_alone)) == [3, 4]
    for at in (0, 1, 2, 5):
        theirs = smf.ols("y ~ z + x + g", data[data.store == fits.labels[at]]).fit(
            cov_type="HAC", cov_kwds={"maxlags": 5, "use_correction": True}, use_t=True
        )
        assert_allclose(fits.se[at], theirs.bse.reindex(fits.names), rtol=1e-9)
        assert_allclose(fits.p[at], theirs.pvalues.reindex(fits.names), rtol=1e-6, atol=1e-300)


def test_groups_choose_their_lags_and_are_refused_as_they_would_be_alone(solved_alone):
    """Group 3 has one period, 4 none that are adjacent, and 5 months written as YYYYMM."""
    step, rng = np.arange(120), np.random.default_rng(2)
    periods = [step, step + step // 7 - 500, step // 2, 0 * step, 3 * step]
    periods += [200001 + step // 12 * 100 + step % 12]
    data = pd.DataFrame({"g": np.arange(6).repeat(120), "t": np.concatenate(periods)})
    data["x"] = rng.normal(size=720)
    data["y"] = rng.normal(size=720) + data.g * np.sin(data.t / 9)
    fits = gramfit.fit_many("y ~ x", data, by="g", time="t")
    assert sorted(set(solved_alone)) == [4, 5]
    assert list(fits.status) == ["ok"] * 3 + ["no standard errors"] + ["failed"] * 2
    alone = [gramfit.fit("y ~ x", data[data.g == g], time="t") for g in range(3)]
    assert len({fit.lags for fit in alone}) == 3
    assert_allclose(fits.se[:3], [fit.se for fit in alone], rtol=1e-12)
