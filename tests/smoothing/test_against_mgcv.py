"""Smooths agree with mgcv. `samples.py` says how its numbers were made."""

import json

import numpy as np
import pytest

import gramfit
from tests.smoothing.samples import CASES, REFERENCES, SHOWN, sample

ROWS, MGCV = sample(), json.loads(REFERENCES.read_text())
# mgcv centres these without the weights or over every level, or has no absorbed effects.
OTHER_INTERCEPT = {"weights", "absolute", "levels", "effects", "poisson effects"}


def check(fit, name):
    wanted, tolerance = MGCV[name], 1e-4 if name == "straight" else 3e-6  # Its sp has no optimum.
    table = fit.predict_table(ROWS[:SHOWN], interval="confidence", scale="link")
    fitted, high = table["prediction"].to_numpy(), table["high"].to_numpy()
    critical_value = (fit.conf_int()[0, 1] - fit.coef[0]) / fit.se[0]
    assert fitted == pytest.approx(wanted["fitted"], abs=tolerance)
    assert (high - fitted) / critical_value == pytest.approx(wanted["se"], rel=tolerance)
    edf = np.add([*fit.edf.values()], name == "slope")  # There, mgcv's includes the plain slope.
    assert edf == pytest.approx(wanted["edf"], rel=tolerance)
    assert fit.sigma**2 == pytest.approx(wanted["dispersion"][0], rel=tolerance)
    if name not in OTHER_INTERCEPT:
        assert fit["Intercept"] == pytest.approx(wanted["intercept"][0], abs=tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if name != "gamma"])
def test_fitted_values_errors_and_edf_are_mgcvs(name):
    formula, options, *_ = CASES[name]
    check(gramfit.fit(formula, ROWS, **options), name)


def test_a_gamma_fit_is_near_mgcvs_which_weights_by_the_expected_information():
    formula, options, *_ = CASES["gamma"]
    fit, wanted = gramfit.fit(formula, ROWS, **options), MGCV["gamma"]
    gaps = fit.predict(ROWS[:SHOWN], scale="link") - wanted["fitted"]
    assert (np.abs(gaps) < 0.02 * np.array(wanted["se"])).all()
    assert [*fit.edf.values()] == pytest.approx(wanted["edf"], abs=0.05)
    assert fit.sigma**2 == pytest.approx(wanted["dispersion"][0], rel=1e-3)


@pytest.mark.parametrize("name", ["levels", "surface", "cyclic surface", "cycle", "effects"])
def test_saved_and_merged_sums_are_smoothed_alike(name, tmp_path):
    formula = CASES[name][0]
    gramfit.Accumulator(formula).update(ROWS[:250]).save(tmp_path / "first.state")
    parts = gramfit.load(tmp_path / "first.state"), gramfit.Accumulator(formula).update(ROWS[250:])
    check(gramfit.merge(parts).solve(), name)


def test_a_state_gives_smaller_models_and_other_strengths():
    sums = gramfit.Accumulator(CASES["several"][0]).update(ROWS)
    check(sums.solve("y ~ s(x)"), "one")
    check(sums.solve("y ~ s(x, sp=3)"), "given")


def test_each_group_and_response_has_its_own_strength():
    rows = {name: np.tile(ROWS[name].to_numpy(), 2) for name in ("x", "y", "u")}
    rows["half"] = np.repeat(["first", "second"], len(ROWS))
    rows["y"][len(ROWS) :] = rows["u"][len(ROWS) :]
    check(gramfit.fit_many(CASES["one"][0], rows, by="half")["first"], "one")
    check(gramfit.fit_many("u + " + CASES["one"][0], ROWS)["y"], "one")
