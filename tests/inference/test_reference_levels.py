"""When a level must be left out, it is the one that ref= names."""

import numpy as np
import pytest
import statsmodels.api as sm

import gramfit


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(120), 6)
    treat, rel = (firm % 2).astype(float), year - 3
    y = firm / 7 + year**2 / 9 + treat * (rel >= 0) + rng.normal(size=120)
    return {"firm": firm, "year": year, "treat": treat, "rel": rel, "y": y}


def event_study(panel, **how):
    """By statsmodels, with the period before the event left out by hand."""
    periods = [panel["treat"] * (panel["rel"] == at) for at in (-3, -2, 0, 1, 2)]
    effects = [panel["firm"] == at for at in range(20)] + [
        panel["year"] == at for at in range(1, 6)
    ]
    return sm.OLS(panel["y"], np.column_stack(periods + effects)).fit(**how)


@pytest.mark.parametrize(
    "terms",
    [
        "treat:C(rel, ref=-1) | firm + year",
        "C(rel, ref=-1):treat + C(firm) + C(year)",
        "C(year) + treat:C(rel, ref=-1) | firm",
    ],
)
@pytest.mark.parametrize("se", ["classical", "HC1"])
def test_an_event_study_leaves_out_the_named_period(panel, terms, se):
    fit = gramfit.fit(f"y ~ {terms}", panel, se=se)
    theirs = event_study(panel, cov_type=se.replace("classical", "nonrobust"))
    (dropped,) = fit.aliased
    assert "[-1]" in dropped
    periods = [at for at, name in enumerate(fit.names) if "rel" in name and name != dropped]
    assert fit.coef[periods] == pytest.approx(theirs.params[:5], rel=1e-10)
    assert fit.se[periods] == pytest.approx(theirs.bse[:5], rel=1e-10)
    assert fit.predict(panel) == pytest.approx(theirs.fittedvalues, rel=1e-10)
    name = fit.names[periods[2]]
    assert fit.wald(f"`{name}` = 0").f == pytest.approx(theirs.tvalues[2] ** 2, rel=1e-9)


def test_each_group_leaves_out_the_named_period(panel):
    both = {name: np.tile(values, 2) for name, values in panel.items()}
    formula = "y ~ treat:C(rel, ref=-1) + C(firm) + C(year)"
    fits = gramfit.fit_many(formula, both | {"copy": np.arange(240) // 120}, by="copy")
    expected = np.insert(event_study(panel).params[:5], 2, np.nan)
    assert fits.coef[1, 1:7] == pytest.approx(expected, rel=1e-10, nan_ok=True)


def test_the_named_level_keeps_its_column_if_none_must_go(panel):
    fit = gramfit.fit("y ~ 0 + C(rel, ref=-1)", panel)
    assert fit.coef == pytest.approx(panel["y"].reshape(20, 6).mean(axis=0), rel=1e-13)


def test_a_fixed_effect_is_zero_at_the_named_level(panel):
    effects = gramfit.fit("y ~ 1 | firm + C(year, ref=2)", panel).effects()["effect"].to_numpy()
    means = panel["y"].reshape(20, 6).mean(axis=0)
    assert effects[20:] == pytest.approx(means - means[2], abs=1e-12)


def test_a_model_of_fixed_effects_alone_prints(panel):
    fit, by_firm = gramfit.fit("y ~ 1 | firm", panel), panel["y"].reshape(20, 6)
    assert f"{by_firm.var(axis=1, ddof=1).mean() ** 0.5:.6g} on 100 degrees" in str(fit)
