"""Robust errors of groups that are solved together, beside some that must be solved alone."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.base import limits
from gramfit.estimators.groups import batches, two_pass
from tests.inference.sandwiches import exact_sandwich


@pytest.mark.parametrize("pass_cells", [1, 200, 1 << 23])
@pytest.mark.parametrize("se", ["HC1", "HC3"])
def test_groups_of_every_kind_get_their_own_errors(rows, monkeypatch, se, pass_cells):
    monkeypatch.setattr(two_pass, "PASS_CELLS", pass_cells)
    monkeypatch.setattr(batches, "_BATCH_CELLS", 200)
    kept = rows[~rows.store.isin(["b", "e"]) | (rows.g != "r")].dropna()
    kept = kept[~kept.store.isin(["a", "f"]) | (kept.g != "p")]
    kept = kept.assign(y=kept.y * np.where(kept.store == "c", 1e6, 1))
    fits = gramfit.fit_many("y ~ x * g", kept, by="store", weights="w", se=se)
    statuses = ["no reference level", "absent levels", "ok"]
    assert list(fits.status) == statuses + statuses[::-1]
    for at, (store, own) in enumerate(kept.groupby("store")):
        theirs = smf.wls("y ~ x * g", own, weights=own.w).fit(cov_type=se).bse
        if store not in "af":
            assert_allclose(fits.se[at], theirs.reindex(fits.names), rtol=1e-9)
        assert_allclose(fits[store].se, theirs[list(fits[store].names)], rtol=1e-9)


def test_errors_by_group_keep_the_digits_that_they_claim():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 90))
    data = pd.DataFrame({"g": np.arange(90) % 3, "x": 1e6 + x, "z": x + 1e-5 * noise})
    data["y"] = 1e3 * x + 1e-3 * rng.normal(size=90)
    fits = gramfit.fit_many("y ~ x + z", data, by="g", se="HC0")
    for at, own in data.groupby("g"):
        exact = exact_sandwich([np.ones(30), own.x, own.z], own.y)
        assert fits.digits[at] >= 13
        assert_allclose([fits.se[at], fits[at].se], [exact] * 2, rtol=10 ** -fits.digits[at])


def test_robust_errors_serve_many_groups():
    x, y = np.random.default_rng(1).normal(size=(2, 30_000, 5))
    data = {"g": np.arange(x.size) // 5, "x": x.ravel(), "y": y.ravel()}
    fits = gramfit.fit_many("y ~ x", data, by="g", se="HC0")
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    squares = (x * x).sum(axis=1)
    residuals = y - x * ((x * y).sum(axis=1) / squares)[:, None]
    assert_allclose(fits.se[:, 1], np.linalg.norm(x * residuals, axis=1) / squares, rtol=1e-9)


def test_values_that_change_in_one_group_between_the_passes_are_refused(rows):
    seen = []

    def drifting(v):
        seen.append(len(v))
        return np.where(v == rows.v[1], v + seen.count(len(rows)), v)

    with pytest.raises(gramfit.GramfitError, match="second pass"):
        gramfit.fit_many("f(v) ~ z", rows, by="store", se="HC1", functions={"f": drifting})


@pytest.mark.parametrize("se", ["HC1", "HC3"])
def test_groups_with_fixed_effects_get_robust_errors(rows, se):
    fits = gramfit.fit_many("y + v ~ x + z | till + year", rows, by="store", weights="w", se=se)
    own = rows[rows.store == "d"].dropna()
    theirs = smf.wls("v ~ x + z + C(till) + C(year)", own, weights=own.w).fit(cov_type=se)
    found = [fits.se[fits.labels.index(("d", "v"))], fits["d", "v"].se]
    assert_allclose(found, [theirs.bse[["x", "z"]]] * 2, rtol=1e-9)


def test_covariances_that_would_pass_the_limit_are_refused(monkeypatch):
    row = np.arange(8000)
    data = {"g": row // 200, "c": row % 100, "y": np.sin(row)}
    monkeypatch.setattr(limits, "STATE_BYTES", 1 << 20)
    assert set(gramfit.fit_many("y ~ C(c)", data, by="g").status) == {"ok"}
    with pytest.raises(gramfit.GramfitError, match="HC1 errors by group"):
        gramfit.fit_many("y ~ C(c)", data, by="g", se="HC1")
