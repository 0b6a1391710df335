"""Period searches against astropy, SciPy and least squares at each period."""

import gc
import json
import pickle
import re
import tempfile
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.timeseries import LombScargle
from flint import arb, arb_mat, ctx
from scipy import stats
from scipy.optimize import curve_fit

import gramfit
from gramfit.base import limits
from gramfit.cli import run

RANGE = 0.3, 30


def star(amplitude=1.0, count=150, seed=0):
    rng = np.random.default_rng(seed)
    t, err = rng.integers(0, 60, count) + rng.uniform(0, 0.4, count), rng.uniform(0.5, 2, count)
    y = rng.normal(15 + amplitude * np.sin(2 * np.pi * t / 0.7), err)
    return {"t": t, "y": y, "err": err, "band": rng.choice(["g", "r", "i"], count)}


def search(rows, formula="y ~ 1", **options):
    return gramfit.periodogram(formula, rows, **{"time": "t", "periods": RANGE} | options)


def explained(columns, t, y, period, harmonics=1):
    angles = np.outer(np.arange(1, harmonics + 1), 2 * np.pi * t / period)

    def rss(x):
        return ((y - x @ np.linalg.lstsq(x, y, rcond=1e-9)[0]) ** 2).sum()

    return 1 - rss(np.c_[*columns, *np.cos(angles), *np.sin(angles)]) / rss(np.c_[*columns])


def exact_power(columns, t, y, period, harmonics):
    """In ball arithmetic of 500 bits."""

    def rss(columns):
        x, response = arb_mat(columns), arb_mat([y.tolist()]).transpose()
        residuals = response - x.transpose() * (x * x.transpose()).solve(x * response)
        return (residuals.transpose() * residuals)[0, 0]

    with ctx.workprec(500):
        own, halves = [each.tolist() for each in columns], [2 * arb(at) / period for at in t]
        orders, functions = range(1, harmonics + 1), (arb.cos_pi, arb.sin_pi)
        waves = [[wave(k * half) for half in halves] for k in orders for wave in functions]
        return float(1 - rss(own + waves) / rss(own))


@pytest.mark.parametrize(("harmonics", "method"), [(1, "slow"), (2, "chi2"), (3, "chi2")])
def test_the_power_is_astropys(harmonics, method):
    rows = star()
    found = search(rows, weights="1/err**2", harmonics=harmonics)
    peer = LombScargle(rows["t"], rows["y"], rows["err"], nterms=harmonics)
    assert abs(found.power - peer.power(1 / found.periods, method=method)).max() < 1e-9
    assert found.periods[[0, -1]] == pytest.approx(RANGE)
    assert -np.diff(1 / found.periods).min() <= 1 / (5 * harmonics * np.ptp(rows["t"]))


@pytest.mark.parametrize("terms", ["t*band", "0 + err", "0 + band + fourier(t, 1, period=0.7)"])
def test_the_harmonics_are_fitted_jointly_with_the_terms(terms):
    rows = star()
    t, bands = rows["t"], [1.0 * (rows["band"] == band) for band in "gri"]
    columns = {
        "t*": [*bands, *(t * band for band in bands)],
        "0 + e": [rows["err"]],
        "0 + b": [*bands, np.cos(2 * np.pi * t / 0.7), np.sin(2 * np.pi * t / 0.7)],
    }[terms[: 2 if "*" in terms else 5]]
    found = search(rows, f"y ~ {terms}", harmonics=2, periods=(0.7, 30))
    expected = [explained(columns, t, rows["y"], period, 2) for period in found.periods[::20]]
    assert abs(found.power[::20] - expected).max() < 1e-9


@pytest.mark.parametrize(
    ("degree", "harmonics", "least"), [(0, 1, 20), (1, 1, 4), (4, 1, 1), (0, 3, 2), (0, 10, 1)]
)
def test_long_periods_get_the_right_power_or_a_remedy_that_does(degree, harmonics, least):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1, 200)
    y = np.polynomial.chebyshev.Chebyshev.basis(degree + 2 * harmonics, [0, 1])(t)  # The hardest.
    rows = {"t": t, "y": rng.normal(y, 0.01)}
    formula = f"y ~ poly(t, {degree})" if degree else "y ~ 1"
    with pytest.raises(gramfit.GramfitError, match="Lower the longest period") as refusal:
        search(rows, formula, periods=(0.5, 1e4), harmonics=harmonics)
    longest = float(re.search(r"period to ([\d.]+)", str(refusal.value))[1])
    assert longest >= least
    found = search(rows, formula, periods=(0.5, longest), harmonics=harmonics)
    columns = [t**power for power in range(degree + 1)]
    expected = [exact_power(columns, t, rows["y"], at, harmonics) for at in found.periods[-3:]]
    assert abs(found.power[-3:] - expected).max() < 1e-9


@pytest.mark.parametrize("seed", range(2))
def test_rounding_makes_no_peak_where_the_phases_bunch(seed):
    rng = np.random.default_rng(seed)
    t, y = rng.integers(0, 60, 150) + rng.uniform(0, 0.2, 150), rng.normal(size=150)
    found = search({"t": t, "y": y}, harmonics=10, periods=(0.9, 1.13))
    near_a_day = np.argsort(abs(found.periods - 1))[:14]
    best = found.best, found.peaks(1)["power"][0].as_py()
    for period, power in (best, *np.c_[found.periods, found.power][near_a_day]):
        assert power < exact_power([np.ones(150)], t, y, period, 10) + 1e-6


@pytest.mark.parametrize(("night", "harmonics"), [(0.3, 2), (0.3, 5), (0.1, 3), (1e-4, 1)])
def test_a_power_is_right_unless_a_note_says_that_the_phases_bunch(night, harmonics):
    rng = np.random.default_rng(0)
    part = rng.uniform(size=100)
    t, y = rng.integers(0, 60, 100) + night * part, rng.normal(np.sin(5 * part), 0.1)
    found = search({"t": t, "y": y}, harmonics=harmonics, periods=(1, 1.1))
    exact = exact_power([np.ones(100)], t, y, found.best, harmonics)
    is_right = abs(found.peaks(1)["power"][0].as_py() - exact) < 1e-9
    is_noted = "phases bunch" in str(found)
    assert is_noted == (harmonics != 2)
    assert np.isnan(found.best_se) if is_noted else is_right


def test_a_refusal_names_bunched_phases_and_not_long_periods():
    rng = np.random.default_rng(0)
    rows = {"t": rng.integers(0, 20, 100) + rng.uniform(0, 0.1, 100), "y": rng.normal(size=100)}
    with pytest.raises(gramfit.GramfitError, match="phases bunch"):
        search(rows, harmonics=5, periods=(0.999, 1.001))


def test_a_search_of_nightly_data_may_end_at_one_day():
    rng = np.random.default_rng(0)
    t = rng.integers(0, 60, 100) + rng.uniform(0, 0.1, 100)
    rows = {"t": t, "y": rng.normal(np.sin(2 * np.pi * t / 0.37), 0.1)}
    found = search(rows, harmonics=4, periods=(0.2, 1))
    assert found.best == pytest.approx(0.37, rel=1e-3)
    assert "phases bunch" in str(found)
    assert "phases bunch" in str(search(rows, harmonics=5, periods=(0.999, 1.001)))


def test_a_range_may_end_where_a_wave_vanishes_or_is_in_the_formula():
    t, y = np.arange(40.0), np.random.default_rng(0).normal(size=40)
    found = search({"t": t, "y": y}, "y ~ fourier(t, 1, period=6)", periods=(5, 6), harmonics=3)
    columns = [np.ones(40), np.cos(2 * np.pi * t / 6), np.sin(2 * np.pi * t / 6)]
    assert found.power[-1] == pytest.approx(explained(columns, t, y, 6, 3), abs=1e-9)


@pytest.mark.parametrize(("formula", "harmonics"), [("y ~ 1", 1), ("y ~ err", 3)])
def test_a_narrow_range_needs_few_cells_however_short_its_periods(formula, harmonics, monkeypatch):
    monkeypatch.setattr(limits, "SEARCH_CELLS", 1 << 16)
    rows, period = star(0), 1e-4
    rows["y"] += 2 * np.sin(2 * np.pi * rows["t"] / period)
    periods = period * (1 - 1e-5), period * (1 + 2e-5)
    found = search(rows, formula, periods=periods, harmonics=harmonics)
    columns = [np.ones(150), rows["err"]][: 1 + ("err" in formula)]
    expected = [
        exact_power(columns, rows["t"], rows["y"], p, harmonics) for p in found.periods[::9]
    ]
    assert abs(found.power[::9] - expected).max() < 1e-9
    assert abs(found.best - period) < 3 * found.best_se


def test_a_pulsar_is_timed_over_a_hundred_billion_turns():
    rng, period, span = np.random.default_rng(0), 2.0**-9, 2e8
    t = 1.7e9 + rng.uniform(0, span, 2000)
    rows = {"t": t, "y": rng.normal(np.sin(2 * np.pi * (t % period) / period))}
    found = search(rows, periods=(period * (1 - 1e-9), period * (1 + 1e-9)))
    # The Cramér–Rao bound for the frequency of a sinusoid whose amplitude is the noise's sigma.
    assert found.best_se == pytest.approx(period**2 * (6 / 2000) ** 0.5 / (np.pi * span), rel=0.1)
    assert abs(found.best - period) < 3 * found.best_se
    assert found.fit.r2 == pytest.approx(1 / 3, abs=0.03)
    assert found.false_alarm < 1e-100


@pytest.mark.parametrize("kind", ["precision", "absolute"])
def test_the_best_period_is_that_of_nonlinear_least_squares(kind):
    def curve(t, period, level, a, b):
        return level + a * np.cos(2 * np.pi * t / period) + b * np.sin(2 * np.pi * t / period)

    rows = star(amplitude=30)
    found = search(rows, weights="4/err**2", weight_kind=kind)
    best, cov = curve_fit(
        curve, rows["t"], rows["y"], [0.7, 15, 0, 30], rows["err"] / 2, kind == "absolute"
    )
    assert abs(found.best - best[0]) < 1e-3 * found.best_se
    assert found.best_se == pytest.approx(cov[0, 0] ** 0.5, rel=0.01)
    np.testing.assert_allclose(found.fit.coef, best[1:], atol=1e-3)


@pytest.mark.parametrize("amplitude", [0.0, 0.5, 2.0])
def test_the_false_alarm_is_baluevs(amplitude):
    rows = star(amplitude)
    found, peer = search(rows, weights="1/err**2"), LombScargle(rows["t"], rows["y"], rows["err"])
    peaks, band = found.peaks(3).to_pydict(), 1 / RANGE[0] - 1 / RANGE[1]
    assert peaks["power"] == pytest.approx(peer.power(1 / np.array(peaks["period"]), method="slow"))
    assert peaks["power"] == sorted(peaks["power"], reverse=True)
    assert peaks["power"][0] >= peer.power(np.linspace(1 / RANGE[1], 1 / RANGE[0], 9000)).max()
    fine = {"maximum_frequency": band, "minimum_frequency": band - 1e-6, "samples_per_peak": 1e9}
    expected = peer.false_alarm_probability(np.array(peaks["power"]), **fine)
    assert peaks["false_alarm"] == pytest.approx(expected, rel=1e-6, abs=0)
    assert (found.best, found.false_alarm) == (peaks["period"][0], peaks["false_alarm"][0])


def test_linear_11375941_has_a_period_of_2_58_hours(reference_data):
    """VanderPlas (2018), Understanding the Lomb–Scargle Periodogram, figure 2."""
    path = reference_data / "real" / "linear_11375941.csv"
    found = search(path, "mag ~ 1", periods=(1 / 24, 10), weights="1/magerr**2")
    assert round(24 * found.best, 2) == 2.58


@pytest.mark.slow
@pytest.mark.parametrize("harmonics", [4, 6])
def test_its_alternate_cycles_differ_so_more_harmonics_double_the_period(reference_data, harmonics):
    path = reference_data / "real" / "linear_11375941.csv"
    found = search(path, "mag ~ 1", periods=(0.05, 10), weights="1/magerr**2", harmonics=harmonics)
    assert round(24 * found.best, 2) == 5.16
    t, mag, err = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    whole, even = (
        LombScargle(t, mag, err, nterms=harmonics // k).power(k / found.best, method="chi2")
        for k in (1, 2)
    )
    df = len(t) - 2 * harmonics - 1
    assert stats.f.sf((whole - even) / harmonics / (1 - whole) * df, harmonics, df) < 1e-5


def test_even_times_give_the_longest_of_equal_aliases_and_survive_vanishing_sines():
    t = np.arange(40.0)
    y = np.sin(2 * np.pi * t / 7.3) + np.random.default_rng(0).normal(0, 0.1, 40)
    found = search({"t": t, "y": y}, periods=(0.5, 20))
    assert found.best == pytest.approx(7.3, rel=0.01)
    at_two = search({"t": t, "y": y}, periods=(2, 20)).power[0]
    assert at_two == pytest.approx(np.corrcoef(y, (-1) ** t)[0, 1] ** 2, abs=1e-9)
    assert not search({"t": t, "y": y}, periods=(2, 20)).notes


def test_a_trend_is_no_peak():
    found = search({"t": np.arange(50.0), "y": np.arange(50.0) ** 1.1}, periods=(2, 60))
    assert found.best == 60
    assert np.isnan(found.best_se)
    assert "end of the range" in str(found)


def test_less_than_one_cycle_gets_a_note():
    t = np.arange(50.0)
    found = search({"t": t, "y": np.sin(2 * np.pi * t / 200)}, periods=(2, 1000))
    assert found.best == pytest.approx(200, rel=1e-3)
    assert "longer than the span" in str(found)
    assert not search(star(3)).notes


@pytest.mark.parametrize("harmonics", [2, 5])
@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_a_multiple_of_the_period_does_not_win(harmonics, noise, seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 20, 200)
    y = np.sin(2 * np.pi * t / 0.7) + noise * rng.normal(size=200)
    assert search({"t": t, "y": y}, harmonics=harmonics).best == pytest.approx(0.7, rel=0.01)


def test_unequal_eclipses_give_the_whole_orbit():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 20, 400)
    angle = 2 * np.pi * t / 1.4
    rows = {"t": t, "y": rng.normal(np.cos(2 * angle) + 0.15 * np.cos(angle), 0.3)}
    assert search(rows).best == pytest.approx(0.7, rel=0.01)
    assert search(rows, harmonics=4).best == pytest.approx(1.4, rel=0.01)


def test_a_pickle_keeps_the_spectrum_and_any_fit_but_not_the_source(process_pool):
    found = search(star(), executor=process_pool)
    copy = pickle.loads(pickle.dumps(found))
    assert copy.peaks() == found.peaks()
    with pytest.raises(gramfit.GramfitError, match=r"beforehand.*y ~ 1 \+ fourier"):
        copy.fit  # noqa: B018
    coef = found.fit.coef
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).fit.coef, coef)


@pytest.mark.parametrize("kind", [pa.timestamp("ns", "UTC"), pa.duration("ns")])
def test_nanoseconds_far_from_zero_keep_their_digits(kind):
    rows = star()
    ticks = np.rint(rows["t"] * 1000).astype(np.int64)
    rows["t"] = pa.array(ticks + 17 * 10**17, kind)
    found = search(rows, periods=("300ns", timedelta(microseconds=30)))
    expected = LombScargle(ticks * 1e-9, rows["y"]).power(1 / found.periods, method="slow")
    assert abs(found.power - expected).max() < 1e-9
    assert found.fit.r2 == pytest.approx(found.peaks(1)["power"][0].as_py())


def test_every_route_counts_the_same_rows(tmp_path, process_pool):
    rows = star() | {"count": np.arange(150) % 3}
    rows["t"][:5] = np.nan
    used = np.repeat(np.arange(150), rows["count"] * (rows["err"] < 1.8) * (rows["t"] >= 0))
    peer, table = LombScargle(2 * rows["t"][used], rows["y"][used]), pa.table(rows)
    pq.write_table(table[:70], tmp_path / "a.parquet")
    pq.write_table(table[70:], tmp_path / "b.parquet")
    options = {"time": "2*t", "where": "err < 1.8", "weights": "count", "weight_kind": "frequency"}
    repeated = search({"t": 2 * rows["t"][used], "y": rows["y"][used]})
    for found in (
        search(table.to_pandas(), **options),
        search(tmp_path, executor=process_pool, **options),
        search(iter(table.to_batches(40)), **options),
    ):
        assert abs(found.power - peer.power(1 / found.periods, method="slow")).max() < 1e-9
        assert found.best_se == pytest.approx(repeated.best_se, rel=1e-4)
        assert found.fit.weight_sum == len(used)


@pytest.mark.slow
@pytest.mark.parametrize("periods", [RANGE, (1e-4, 1.0001e-4)], ids=["wide", "narrow"])
@pytest.mark.parametrize("engine", ["spark", "dask frame", "dask executor"])
def test_a_search_runs_on_spark_and_dask(engine, periods, tmp_path, request):
    rows = star(3)
    for at in range(3):
        pq.write_table(pa.table(rows)[50 * at : 50 * at + 50], tmp_path / f"{at}.parquet")
    if engine == "spark":
        source, client = request.getfixturevalue("spark").read.parquet(str(tmp_path)), None
    else:
        client = request.getfixturevalue("dask_client")
        import dask.dataframe as dd

        source = dd.read_parquet(tmp_path) if engine == "dask frame" else tmp_path
    found = search(source, "y ~ band", periods=periods, executor=client)
    bands = [1.0 * (rows["band"] == band) for band in "gri"]
    expected = [exact_power(bands, rows["t"], rows["y"], at, 1) for at in found.periods[::20]]
    assert abs(found.power[::20] - expected).max() < 1e-9
    assert found.fit.rss / gramfit.fit("y ~ band", rows).rss == pytest.approx(
        1 - exact_power(bands, rows["t"], rows["y"], found.best, 1)
    )


def test_the_copy_of_a_stream_goes_with_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = search(pa.table(star()).to_reader())
    assert any(tmp_path.iterdir())
    del found
    gc.collect()
    assert not any(tmp_path.iterdir())


def test_a_stream_that_fails_leaves_no_copy(tmp_path, monkeypatch):
    def batches():
        yield from pa.table(star()).to_batches(10)
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt) as held:
        search(batches())
    assert held.traceback
    assert not any(tmp_path.iterdir())


def test_the_fit_refuses_rows_that_changed():
    found = search(rows := star())
    rows["y"][:] = rows["y"][::-1].copy()
    with pytest.raises(gramfit.GramfitError, match="same rows"):
        found.fit  # noqa: B018


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ 1 | band"}, r"cannot absorb.*C\(band\)"),
        ({"formula": "y ~ s(t)"}, "no penalised smooths"),
        ({"formula": "y + err ~ 1"}, "one response"),
        ({"formula": "y ~ C(floor(t))"}, "limit in a period search is 32"),
        ({"formula": "y ~ I(2*y)"}, "fits exactly"),
        ({"formula": "y ~ bnad"}, r"(?s)^(?!.*fourier).*band"),
        ({"time": "tt"}, r"(?s)^(?!.*fourier).*tt"),
        ({"time": "band"}, r"(?s)^(?!.*fourier).*labels"),
        ({"time": "3"}, "takes a column"),
        ({"time": "0*t"}, "one value"),
        ({"periods": (1e-9, 1)}, "Narrow the range"),
        ({"periods": (1e-12, 1.0000001e-12)}, r"the limit is 1e\+12"),
        ({"periods": (1e4, 1e5)}, "Search shorter periods"),
        ({"periods": (5, 1)}, "shortest and then the longest"),
        ({"periods": (0, 1)}, "above zero"),
        ({"periods": 5}, "shortest and then the longest"),
        ({"periods": ("1h", "2d")}, "plain numbers"),
        ({"harmonics": 1.5}, "whole number"),
        ({"where": "t < 1", "harmonics": 3}, "too few"),
        ({"where": "t < 0"}, "no rows"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        search(star(), **options)


def test_the_command_prints_and_draws(tmp_path, capsys):
    pq.write_table(pa.table(star(3)), path := tmp_path / "star.parquet")
    words = ["periodogram", "y ~ 1", str(path), "--time", "t", "--periods", "0.3", "1", "--json"]
    assert run([*words, "--harmonics", "2", "--plot", str(tmp_path / "power.svg")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["best"] == pytest.approx(0.7, rel=1e-3)
    assert printed["false_alarm"] is None
    assert "Periodogram of y ~ 1" in (tmp_path / "power.svg").read_text("utf-8")


def test_the_command_spells_a_range_as_the_shell_does(capsys):
    assert run(["periodogram", "y ~ 1", "a.csv", "--time", "t", "--periods", "5", "1"]) == 1
    assert "--periods 0.1 50, say, or --periods 1h 10d" in capsys.readouterr().err


def test_the_plot_shows_the_highest_power_of_crowded_periods():
    found = search(star(3), periods=(0.01, 30))
    periods, power = found.plot().axes[0].lines[0].get_data()
    assert len(power) < len(found.power) / 5
    assert power.max() == found.power.max()
    assert periods[power.argmax()] == pytest.approx(0.7, rel=0.01)


def test_the_plot_of_one_peak_is_a_curve():
    rows = star(3)
    periods, power = search(rows, periods=(0.695, 0.705)).plot().axes[0].lines[0].get_data()
    assert len(set(periods)) >= 100
    peer = LombScargle(rows["t"], rows["y"]).power(1 / periods, method="slow")
    assert power == pytest.approx(peer, abs=1e-9)
