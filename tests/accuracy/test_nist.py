"""NIST's Statistical Reference Datasets for linear regression, against their certified values."""

import json

import numpy as np
import pytest

import gramfit

SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
SETS += [f"Wampler{number}" for number in range(1, 6)]


def digits(estimates, certified):
    """NIST's log relative error, which is absolute where the certified value is 0."""
    certified = np.array(certified, float)
    errors = np.abs(estimates - certified) / np.where(certified, np.abs(certified), 1.0)
    return -np.log10(errors.max() + 1e-16)


@pytest.mark.parametrize("name", SETS)
def test_a_fit_reaches_what_float64_inputs_allow(reference_data, name):
    folder = reference_data / "nist"
    certified = json.loads((folder / "certified.json").read_text())[name]
    ceiling = json.loads((folder / "ceiling.json").read_text())[name]["float64_inputs"]
    fit = gramfit.fit(certified["formula"], folder / f"{name}.csv")
    assert fit.n == certified["n"]
    assert digits(fit.coef, certified["coef"]) >= ceiling - 0.5
    assert digits(fit.se, certified["se"]) >= 13.5
    assert digits(fit.sigma, certified["residual_sd"]) >= 13.5
    assert digits(fit.r2, certified["r_squared"]) >= 14


def test_the_flights_fit_matches_statsmodels(reference_data):
    # Computed with statsmodels 0.15, as the data's notes record.
    path = reference_data / "real" / "nycflights13_flights.parquet"
    fit = gramfit.fit("arr_delay ~ dep_delay + distance", path)
    assert (fit.n, fit.dropped) == (327_346, 9_430)
    assert fit.coef == pytest.approx([-3.21277944083, 1.01807720801, -0.00255058645298], rel=2e-12)
