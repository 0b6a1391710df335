import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import gramfit

CYCLES_AN_HOUR = [0.0805114007, 0.0417807462, 0.0387306544, 0.0833333333]  # M2, K1, O1 and S2.


def test_honolulus_tides_have_the_known_amplitudes(reference_data):
    periods = [1 / (24 * frequency) for frequency in CYCLES_AN_HOUR]
    fit = gramfit.fit(
        f"height ~ harmonics(days_since_1700, periods={periods})",
        reference_data / "real" / "honolulu_tide_2010.csv",
    )
    # As the data set's notes give them, computed with NumPy.
    expected = [176.283, 156.194, 86.081, 52.352]
    np.testing.assert_allclose(fit.harmonics()["amplitude"], expected, rtol=0, atol=5e-4)


def test_the_rule_of_thumb_understates_the_error_of_the_tides_trend(reference_data):
    rows = pd.read_csv(reference_data / "real" / "honolulu_tide_2010.csv")
    rows["hour"] = np.rint(24 * (rows["days_since_1700"] - 113225)).astype(int)
    periods = [1 / frequency for frequency in CYCLES_AN_HOUR]
    fit = gramfit.fit(f"height ~ hour + harmonics(hour, periods={periods})", rows, time="hour")
    waves = [f(2 * np.pi * rows["hour"] / period) for period in periods for f in (np.cos, np.sin)]
    peer = sm.OLS(rows["height"], np.array([rows["hour"] ** 0, rows["hour"], *waves]).T)
    chosen, usual = (
        peer.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True}).bse["x1"]
        for lags in (fit.lags, 10)
    )
    assert fit.se[1] == pytest.approx(chosen, rel=1e-8)
    assert usual / chosen == pytest.approx(1 / 3, abs=0.05)


def test_mauna_loas_trend_and_seasons_agree_with_statsmodels(reference_data):
    path, t = reference_data / "real" / "mauna_loa_co2_weekly.csv", 'date(date, "%Y%m%d")'
    fit = gramfit.fit(f'co2 ~ poly(scale({t}), 2) + fourier({t}, 3, period="365.25d")', path)
    frame = pd.read_csv(path)
    days = (pd.to_datetime(frame["date"].astype(str), format="%Y%m%d") - pd.Timestamp(0)).dt.days
    trend = (days - days.mean()) / days.std()
    seasons = [f(2 * np.pi * k * days / 365.25) for k in (1, 2, 3) for f in (np.cos, np.sin)]
    columns = np.array([trend**0, trend, trend**2, *seasons]).T
    peer = sm.OLS(frame["co2"], columns, missing="drop").fit()
    np.testing.assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-9)
    assert (fit.n, fit.dropped) == (2225, 59)


@pytest.mark.parametrize("days", [1, pytest.param(31, marks=pytest.mark.slow)])
def test_flights_by_carrier_and_destination_agree_with_statsmodels(reference_data, days):
    import formulaic

    path = reference_data / "real" / "nycflights13_flights.parquet"
    formula = "arr_delay ~ dep_delay + carrier + dest"
    frame = pd.read_parquet(path, columns=["arr_delay", "dep_delay", "carrier", "dest", "day"])
    frame = frame[frame["day"] <= days].dropna()
    peer = sm.OLS(*formulaic.model_matrix(formula, frame)).fit(method="qr")
    fit = gramfit.fit(formula, path, where=f"day <= {days}")
    assert (fit.names, fit.n) == (tuple(peer.params.index), len(frame))
    np.testing.assert_allclose([fit.coef, fit.se], [peer.params, peer.bse], rtol=1e-8)
