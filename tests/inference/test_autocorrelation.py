"""HAC errors against statsmodels, Stata, fixest, R's sandwich and their own definition."""

import json
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from flint import fmpq, fmpq_mat
from linearmodels.tests.iv.results import read_stata_results
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.regression.linear_model import OLS

import gramfit
from gramfit.cli import run
from gramfit.inference import cluster_sums
from tests.instruments.markets import market


def series(n=400, rho=0.8):
    rng = np.random.default_rng(0)
    x, noise = lfilter([1], [1, -rho], rng.normal(size=(2, n)))
    columns = {"t": np.arange(n), "x": x, "y": 1 + x + noise, "w": rng.uniform(0.5, 2, n)}
    return pd.DataFrame(columns | {"kind": rng.choice(["a", "b", "c"], n)})


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("lags", [0, 1, 7, 399])
def test_one_series_in_any_order_matches_statsmodels(lags):
    rows, formula = series(), "y ~ kind + x + kind:x"
    shuffled = rows.sample(frac=1, random_state=0)
    fit = gramfit.fit(formula, shuffled, weights="w", se="HAC", time="t", lags=lags)
    keywords = {"maxlags": lags, "use_correction": True}
    other = smf.wls(formula, rows, weights=rows.w).fit(
        cov_type="HAC", cov_kwds=keywords, use_t=True
    )
    assert_allclose(fit.cov, other.cov_params(), rtol=1e-9)
    assert_allclose(fit.p, other.pvalues, rtol=1e-8)
    assert (fit.se_kind, fit.lags) == ("HAC", lags)


@pytest.mark.usefixtures("either_route")
def test_a_panel_matches_statsmodels(data):
    fit = gramfit.fit("y ~ C(zone) + x", data, time="year", lags=2)
    keywords = {"time": (data.year - 2000).to_numpy(), "maxlags": 2}
    other = smf.ols("y ~ C(zone) + x", data).fit(cov_type="hac-groupsum", cov_kwds=keywords)
    assert_allclose(fit.se, other.bse, rtol=1e-10)
    assert fit.df_inference == 7


# fixest 0.14.2: se(feols(formula, vcov = DK(3) ~ year)).
@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(
    ("formula", "se"),
    [
        ("y ~ x + d", [0.217807357613, 0.112284289571, 0.0635354477508]),
        ("y ~ x + d | firm", [0.126811663493, 0.073352191018]),
        ("y ~ x + d | firm + year", [0.12225219983, 0.0624913745314]),
        ("y ~ x | firm | d ~ z1 + z2", [0.145943631877, 0.0635962873647]),
    ],
)
def test_a_panel_matches_fixest(formula, se):
    assert_allclose(gramfit.fit(formula, market(), time="year", lags=3).se, se, rtol=1e-10)


def test_instruments_match_stata():
    folder = Path(read_stata_results.__file__).parent
    key = "2sls-num_endog_1-num_exog_3-num_instr_2-weighted_False-vce(hac bartlett 12)-small"
    block = read_stata_results.parse_file(folder / "stata-iv-simulated-results.txt")[key]
    stata = read_stata_results.parse_block(block).params.tstats[["const", "x3", "x4", "x5", "x1"]]
    rows = pd.read_stata(folder / "simulated-data.dta")
    rows["t"] = np.arange(len(rows))
    fit = gramfit.fit("y_kernel ~ x3 + x4 + x5 + [x1 ~ z1 + z2]", rows, time="t", lags=12)
    assert_allclose(fit.t, stata, rtol=1e-7)
    alone = gramfit.fit("x1 ~ x3 + x4 + x5 + z1 + z2", rows, time="t", lags=12)
    assert fit.instrument_tests().first_stage["x1"].f == pytest.approx(alone.wald("z1, z2").f)


@pytest.mark.usefixtures("either_route")
def test_gaps_and_far_columns_match_exact_arithmetic():
    rows, lags = series(60), 4
    rows["t"] = 10**15 + np.cumsum(np.arange(60) % 7) + 10**9 * (rows.index > 30)
    rows["x"] += 1.7e9
    fit = gramfit.fit("y ~ x + I(x**2)", rows, time="t", lags=lags)

    x = fmpq_mat([[fmpq(*(Fraction(v) ** p).as_integer_ratio()) for p in range(3)] for v in rows.x])
    y = fmpq_mat([[fmpq(*v.as_integer_ratio())] for v in rows.y])
    influence = x * (x.transpose() * x).inv()
    pairs = list(zip(rows.t, (y - x * (influence.transpose() * y)).entries(), strict=True))
    weighted = [[e * f * max(0, lags + 1 - abs(s - t)) for s, e in pairs] for t, f in pairs]
    covariance = influence.transpose() * fmpq_mat(weighted) * influence / (lags + 1)
    periods = rows.t.nunique()
    variances = [float(covariance[i, i]) * periods / (periods - 1) * 59 / 57 for i in range(3)]
    assert fit.digits >= 13
    assert_allclose(fit.se, np.sqrt(variances), rtol=10**-fit.digits)


@pytest.mark.parametrize("terms", ["", " + kind"])
def test_long_sorted_periods_match_statsmodels(terms, monkeypatch):
    """With no category the first pass takes the fast kernel. The second sums runs of rows."""
    rows = series(60_000).assign(period=lambda rows: rows.t // 101)
    formula, options = f"y ~ x + fourier(t, 4, period=24){terms}", {"time": "period", "lags": 3}
    waves = [f(2 * np.pi * (k * rows.t % 24) / 24) for k in range(1, 5) for f in (np.cos, np.sin)]
    columns = [rows.t**0, rows.x, *waves, *(rows.kind == kind for kind in "bc" if terms)]
    keywords = {"time": rows.period.to_numpy(), "maxlags": 3}
    other = OLS(rows.y, np.array(columns, float).T).fit(cov_type="hac-groupsum", cov_kwds=keywords)
    monkeypatch.setattr(cluster_sums, "MOST_BYTES", 0)
    fit = gramfit.fit(formula, rows, **options)
    assert fit.digits >= 11
    assert_allclose(fit.se, other.bse, rtol=1e-11)


@pytest.mark.parametrize(("slope", "apart"), [(30, 1), (3e4, 1), (0, 2**-12)])
def test_long_periods_keep_their_digits_where_terms_cancel(slope, apart, monkeypatch):
    """The columns and the response are exact combinations of those that statsmodels is given."""
    rng, period = np.random.default_rng(0), np.arange(200_000) // 501
    a, b, c, d, noise = np.rint(2**20 * rng.normal(size=(5, 200_000))) / 2**20
    rows = {"a": a, "b": a + apart * b, "c": c, "d": d, "y": slope * c + noise, "period": period}
    keywords = {"time": period, "maxlags": 3}
    other = OLS(noise, np.c_[a**0, a, b, c, d]).fit(cov_type="hac-groupsum", cov_kwds=keywords)
    monkeypatch.setattr(cluster_sums, "MOST_BYTES", 0)
    fit = gramfit.fit("y ~ a + b + c + d", rows, time="period", lags=3)
    assert_allclose(fit.se[2:], other.bse[2:] / [apart, 1, 1], rtol=10 ** -min(fit.digits, 13.5))
    assert fit.digits >= 11


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("formula", ["y ~ x + kind", "y ~ x | firm + team"])
def test_no_lags_is_clustering_by_period(data, formula):
    options = {"weights": "repeats", "weight_kind": "frequency"}
    fit = gramfit.fit(formula, data, time="year", lags=0, **options)
    assert_allclose(fit.cov, gramfit.fit(formula, data, cluster="year", **options).cov, rtol=1e-11)


# R's sandwich: bwAndrews(lm(y ~ scale(x)), kernel = "Bartlett", prewhite = 0, weights = c(1, 1)).
@pytest.mark.parametrize(("rho", "bandwidth"), [(0.3, 9.7731), (0.8, 37.1884), (0.97, 137.6550)])
def test_the_lags_follow_andrews_rule_in_any_units(rho, bandwidth):
    rows = series(2000, rho)
    fit = gramfit.fit("y ~ x", rows, time="t")
    assert fit.lags == int(bandwidth)
    assert gramfit.fit("I(y * 1e-90) ~ I(1e6 * x + 1e9)", rows, time="t").lags == fit.lags
    assert_allclose(fit.se, gramfit.fit("y ~ x", rows, time="t", lags=fit.lags).se)
    assert f"HAC (2,000 periods of t, {fit.lags} lag" in repr(fit)
    assert "by Andrews' rule" in repr(fit)


@pytest.mark.parametrize(
    ("unit", "frequency"),
    [
        *[("second", "s"), ("15 minutes", "15min"), ("hour", "h"), ("day", "D")],
        *[("week", "W-MON"), ("month", "MS"), ("quarter", "QS"), ("year", "YS")],
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Paris", "Asia/Kolkata"])
def test_periods_of_times_follow_the_local_calendar(unit, frequency, zone):
    """Paris puts its clocks back on the second day."""
    starts = pd.date_range("1996-10-26", periods=61, freq=frequency, tz=zone, unit="us")
    rows = series(120).assign(t=np.arange(120) // 2)
    rows["start"] = starts[rows.t]
    rows["when"] = rows.start + (starts[rows.t + 1] - rows.start) * np.tile([0, 0.999], 60)
    rows = rows[rows.t % 9 != 4]
    fit = gramfit.fit("y ~ x", rows, time=f'trunc(when, "{unit}")', lags=3)
    assert_allclose(fit.se, gramfit.fit("y ~ x", rows, time="t", lags=3).se, rtol=1e-12)
    assert gramfit.fit("y ~ x", rows, where=f'trunc(when, "{unit}") == start').n == len(rows)


def test_a_day_whose_midnight_is_skipped_starts_at_the_jump():
    when = pd.to_datetime(["2017-10-15 02:59", "2017-10-15 03:00", "2017-10-15 20:00"], utc=True)
    formula = 'y ~ 0 + C(trunc(when, "day", tz="America/Sao_Paulo"))'
    fit = gramfit.fit(formula, pd.DataFrame({"when": when, "y": [1, 2, 4]}))
    assert [name[-20:-4] for name in fit.names] == ["2017-10-14 03:00", "2017-10-15 03:00"]
    assert_allclose(fit.coef, [1, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "HAC"}, "need each row's period"),
        ({"lags": 3}, "lags= is for HAC"),
        ({"time": "t", "lags": -1}, "whole number from 0"),
        ({"time": "t", "lags": 2.5}, "whole number from 0"),
        ({"time": "t", "cluster": "kind"}, "Give one of them"),
        ({"time": "t", "se": "HC1"}, "time= does not"),
        ({"time": "t", "penalty": gramfit.Ridge(1.0)}, "no standard errors"),
        ({"time": "x"}, "must be whole numbers"),
        ({"time": "kind"}, "must be whole numbers"),
        ({"time": "kind:t"}, "takes one column"),
        ({"time": 'date(t, unit="d")'}, "how long a period is"),
        ({"time": 'hour(date(t, unit="h"))'}, "must be whole numbers"),
        ({"time": 'trunc(t, "day")'}, r"trunc\(\) needs a time"),
        ({"time": 'trunc(date(t, unit="d"), "fortnight")'}, "no such period"),
        ({"time": 'trunc(date(t, unit="d"), "hour")'}, "0 are adjacent"),
        ({"time": "I(10 * t - 9 * (t % 100 == 1))"}, "4 are adjacent"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.fit("y ~ x", series(), **options)


@pytest.mark.parametrize(
    ("frequency", "form"), [("Q", "%Y%q"), ("M", "%Y%m"), ("D", "%Y%m%d")], ids=str
)
def test_dates_written_as_numbers_are_refused_with_their_conversion(frequency, form):
    rows = series()
    rows["code"] = pd.period_range("1920", periods=400, freq=frequency).strftime(form).astype(int)
    with pytest.raises(gramfit.GramfitError, match="looks like a date") as error:
        gramfit.fit("y ~ x", rows, time="code", lags=4)
    converted, as_they_are = re.findall("time='(.*?)'", str(error.value))
    expected = gramfit.fit("y ~ x", rows, time="t", lags=4).se
    assert_allclose(gramfit.fit("y ~ x", rows, time=converted, lags=4).se, expected)
    expected = gramfit.fit("y ~ x", rows, time="I(code - 10**9)", lags=4).se
    assert_allclose(gramfit.fit("y ~ x", rows, time=as_they_are, lags=4).se, expected)


def test_doubtful_errors_have_notes():
    rows = series().assign(one=1)
    fit = gramfit.fit("y ~ x", rows, time="one")
    assert np.isnan(fit.se).all()
    assert "one period" in fit.notes[0]
    assert "join none" in gramfit.fit("y ~ x", rows, time="I(10 * t)", lags=5).notes[0]
    assert "quarter" in gramfit.fit("y ~ x", rows, time="t", lags=200).notes[0]
    assert gramfit.fit("I(2 * t) ~ t", rows, time="t").rss == 0


def test_states_and_streams_give_the_same_errors(tmp_path):
    rows = series()
    fit = gramfit.fit("y ~ x + kind", rows, time="t", lags=6, save=tmp_path / "saved")
    assert_allclose(gramfit.load(tmp_path / "saved").solve().se, fit.se)
    assert gramfit.load(tmp_path / "saved").solve(se="classical").lags is None
    odd, even = (gramfit.Accumulator("y ~ x + kind", time="t").update(rows[i::2]) for i in (1, 0))
    assert_allclose((odd + even).solve(lags=6).se, fit.se)
    assert_allclose((odd + even).solve("y ~ x").se, gramfit.fit("y ~ x", rows, time="t").se)
    stream = iter([rows[200:], rows[:200]])
    assert_allclose(gramfit.fit("y ~ x + kind", stream, time="t", lags=6).se, fit.se)
    with pytest.raises(gramfit.GramfitError, match="differ in their time"):
        odd + gramfit.Accumulator("y ~ x + kind")
    with pytest.raises(gramfit.GramfitError, match="time="):
        gramfit.Accumulator("y ~ x").update(rows).solve(se="HAC")


def test_each_group_has_its_own_lags():
    rows = series(900)
    fits = gramfit.fit_many("y ~ x", rows, by="kind", time="t")
    alone = gramfit.fit("y ~ x", rows[rows.kind == "b"], time="t")
    assert fits["b"].lags == alone.lags
    assert_allclose([fits.se[1], fits.p[1]], [alone.se, alone.p], rtol=1e-9)


def test_the_command_line_takes_periods_and_lags(tmp_path, capsys):
    rows, path, state = series(), str(tmp_path / "rows.csv"), str(tmp_path / "state")
    rows.assign(day=pd.date_range("2020-01-01", periods=len(rows))).to_csv(path, index=False)
    expected = gramfit.fit("y ~ x", rows, time="t", lags=4).se
    assert not run(["update", state, path, "--formula", "y ~ x", "--time", 'trunc(day, "day")'])
    for command in (["fit", "y ~ x", path, "--se", "HAC", "--time", "t"], ["solve", state]):
        capsys.readouterr()
        assert not run([*command, "--lags", "4", "--json"])
        found = json.loads(capsys.readouterr().out)
        assert (found["se"], found["lags"]) == (pytest.approx(expected), 4)


@pytest.mark.slow
@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("engine", ["process_pool", "dask_client"])
def test_executors_give_the_same_errors(engine, request, tmp_path):
    series().to_parquet(path := tmp_path / "rows.parquet")
    time, executor = 'trunc(date(t, unit="d"), "week")', request.getfixturevalue(engine)
    fit = gramfit.fit("y ~ x | kind", path, time=time, executor=executor)
    assert_allclose(fit.se, gramfit.fit("y ~ x | kind", path, time=time).se, rtol=1e-12)
