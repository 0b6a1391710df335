"""States with a half-life, against statsmodels' weighted least squares with explicit weights."""

import pickle
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy.interpolate import BSpline
from scipy.stats import t as student

import gramfit
from gramfit import Accumulator
from gramfit.cli import run
from gramfit.errors import DataError, FormulaError, StateError, UnknownLevelError

DAY = pd.Timedelta(days=1)


def sample(n=600, span=100.0, seed=0):
    random = np.random.default_rng(seed)
    t, x = np.sort(random.uniform(0, span, n)), random.normal(size=n)
    rows = pd.DataFrame({"t": t, "x": x, "g": random.choice([*"abc"], n)})
    rows["u"] = random.integers(1, 5, n)
    rows["y"] = 1 + (2 + t / span) * x + (rows.g == "b") + random.normal(size=n)
    rows["when"] = (pd.Timestamp("2020-01-01") + rows.t * DAY).astype("datetime64[us]")
    return rows


def state(formula="y ~ x", half_life=10, **options):
    return Accumulator(formula, half_life=half_life, time=options.pop("time", "t"), **options)


def decays(rows, half_life=10):
    return 0.5 ** ((rows.t.max() - rows.t) / half_life)


def moments(design, residuals, d, u=1.0):
    """σ², the degrees of freedom and the covariance over σ², from the estimator's own matrix."""
    roots = np.sqrt(np.array(d * u))
    q, r = np.linalg.qr(design * roots[:, None])
    left = d @ (1 - (q**2).sum(axis=1))  # E[RSS] / σ²
    factor = np.linalg.solve(r, q.T * np.sqrt(np.array(d)))
    return (roots**2 @ residuals**2) / left, left * d.sum() / (d @ d), factor @ factor.T


def assert_matches(fit, rows, formula="y ~ x", half_life=10, rel=1e-11):
    d = decays(rows, half_life)
    expected = smf.wls(formula, rows, weights=d).fit()
    variance, df, unit = moments(expected.model.exog, expected.resid, d)
    assert fit.coef == pytest.approx(expected.params.to_numpy(), rel=rel)
    assert [fit.df_resid, fit.sigma**2] == pytest.approx([df, variance], rel=rel)
    assert fit.se == pytest.approx(np.sqrt(variance * unit.diagonal()), rel=rel)
    assert fit.r2 == pytest.approx(expected.rsquared, rel=rel)
    return expected


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + t + I(x**2)", "y ~ 0 + x"])
@pytest.mark.parametrize("span", [100, 660, 30_000])
def test_a_row_weighs_half_as_much_for_each_half_life(formula, span):
    rows = sample(max(600, span), span)
    fit = state(formula).update(rows).solve()
    expected = assert_matches(fit, rows, formula, rel=1e-9 if " t " in formula else 1e-11)
    assert fit.weight_sum == pytest.approx(decays(rows).sum(), rel=1e-13)
    assert fit.rss == pytest.approx(expected.ssr, rel=1e-10)
    assert fit.n + fit.dropped == len(rows)


@pytest.mark.parametrize("half_life", ["10d", "240h", timedelta(days=10)])
@pytest.mark.parametrize("unit", ["s", "ms", "ns", "date"])
def test_times_take_a_duration(half_life, unit):
    rows = sample().assign(t=lambda rows: rows.t.round())
    days = pa.array(18_000 + rows.t.to_numpy(np.int32)).view(pa.date32())
    when = days if unit == "date" else days.cast(pa.timestamp(unit, "Asia/Tokyo"))
    table = pa.table({"x": rows.x, "y": rows.y, "when": when})
    assert_matches(state(half_life=half_life, time="when").update(table).solve(), rows)


def test_a_short_half_life_loses_no_digit_of_a_timestamp():
    rows = sample().assign(t=lambda rows: (rows.t * 1000).round())
    rows["when"] = (rows.t.astype(np.int64) + 1_700_000_000 * 10**9).astype("datetime64[ns]")
    fit = state(half_life="10us", time="when").update(rows).solve()
    assert_matches(fit, rows, half_life=10_000)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(g)", "y ~ x | g"])
def test_any_order_of_rows_updates_threads_and_merges_agrees(formula, tmp_path):
    rows = sample(8000, 4000.0)
    rows.loc[rows.t < 1000, "g"] = "A"
    make, parts = (
        lambda: state(formula, max_gap=1e4),
        [rows[at::][:1000] for at in range(0, 8000, 1000)],
    )
    whole, updated, order = make().update(rows).solve(), make(), [5, 0, 7, 2, 6, 1, 4, 3]
    for at in order:
        updated.update(parts[at]).save(tmp_path / "state")
        updated = gramfit.load(tmp_path / "state")
    batches = pa.Table.from_pandas(rows.sample(frac=1, random_state=1)).to_batches(300)
    others = [
        updated,
        make().update(iter(batches), threads=2),
        make().update(pa.Table.from_pandas(rows[::-1]).to_reader(100)),
        gramfit.merge(pickle.loads(pickle.dumps(make().update(parts[at]))) for at in order),
    ]
    for fit in (other.solve() for other in others):
        assert (fit.n, fit.dropped, fit.names) == (whole.n, whole.dropped, whole.names)
        assert [*fit.coef, *fit.se] == pytest.approx([*whole.coef, *whole.se], rel=1e-13)
    expected = smf.wls(
        formula.replace("|", "+"), rows[rows.g != "A"], weights=decays(rows)[rows.g != "A"]
    )
    assert whole["x"] == pytest.approx(expected.fit().params["x"], rel=1e-12)


def test_a_frequency_weight_is_so_many_rows():
    rows = sample()
    fit = state(weights="u", weight_kind="frequency").update(rows).solve()
    assert_matches(fit, rows.loc[rows.index.repeat(rows.u)])


@pytest.mark.parametrize("kind", ["precision", "absolute"])
def test_the_error_of_a_mean_is_exact_when_precision_grows_with_time(kind):
    rows = sample().assign(u=lambda rows: np.exp(rows.t / 10))
    d = decays(rows)
    fit = state("y ~ 1", weights="u", weight_kind=kind).update(rows).solve()
    expected = smf.wls("y ~ 1", rows, weights=d * rows.u).fit()
    scale = d.sum() / (d**2).sum()
    df, chi2 = scale * (d.sum() - d**2 @ rows.u / (d @ rows.u)), scale * expected.ssr
    sigma = 1.0 if kind == "absolute" else (chi2 / df) ** 0.5
    assert [*fit.coef, fit.df_resid, fit.sigma] == pytest.approx([*expected.params, df, sigma])
    assert fit.se[0] == pytest.approx(sigma * (d**2 @ rows.u) ** 0.5 / (d @ rows.u), rel=1e-12)
    assert fit.chi2 == pytest.approx(chi2 if kind == "absolute" else np.nan, nan_ok=True)


def test_tests_and_intervals_follow_the_errors():
    rows = sample()
    fit, new = state().update(rows).solve(), {"x": [0.0]}
    assert fit.f_test().f == pytest.approx(fit.t[1] ** 2, rel=1e-10)
    assert fit.wald("x = 0").f == pytest.approx(fit.t[1] ** 2, rel=1e-10)
    upper = fit.conf_int()[0, 1]
    quantile = (upper - fit.coef[0]) / fit.se[0]
    assert fit.predict_table(new, interval="confidence")["high"][0].as_py() == pytest.approx(upper)
    found = fit.predict_table(new, interval="prediction")["high"][0].as_py()
    assert found == pytest.approx(fit.coef[0] + quantile * np.hypot(fit.se[0], fit.sigma))
    d = decays(rows)
    assert f"{d.sum() ** 2 / (d**2).sum():.1f} effective rows" in str(fit)


@pytest.mark.parametrize(
    ("absorbing", "dummies"),
    [
        ("x + t + C(g)", "x + t + C(g)"),
        ("x + t + C(k)", "x + t + C(k)"),
        ("x + t | g", "x + t + C(g)"),
        ("x + t | k + g", "x + t + C(k) + C(g)"),
        ("x | g[t]", "x + C(g) * t"),
        ("x * g + bs(t, knots=[50, 90], domain=[0, 100])", "x * g + bs(t, knots=[50, 90])"),
    ],
)
def test_covariances_and_intervals_are_exact_for_columns_that_follow_time(absorbing, dummies):
    rows = sample(900).assign(k=np.arange(900) // (4 if "C(k)" in absorbing else 30))
    rows["g"] = rows.g.where(rows.t < 95, "new")
    fit, d = state(f"y ~ {absorbing}", weights="u").update(rows).solve(), decays(rows)
    expected = smf.wls(f"y ~ {dummies}", rows, weights=d * rows.u).fit()
    design, at = expected.model.exog, expected.model.exog_names.index("x")
    variance, df, unit = moments(design, expected.resid, d, rows.u)
    assert [fit.df_resid, fit.sigma**2] == pytest.approx([df, variance], rel=1e-10)
    assert fit.se[fit.names.index("x")] ** 2 == pytest.approx(variance * unit[at, at], rel=1e-10)
    assert fit.cov.diagonal() == pytest.approx(fit.se**2, rel=1e-10)
    table = fit.predict_table(rows, interval="confidence")
    errors = np.subtract(table["high"], table["prediction"]) / student.ppf(0.975, df)
    assert errors**2 == pytest.approx(variance * np.vecdot(design @ unit, design), rel=1e-8)


def test_intervals_cover_at_their_level():
    """Each group is a replication with about 58 effective rows out of 150."""
    random, count = np.random.default_rng(1), 4000
    t, g = np.tile(np.arange(-149, 1), count), np.repeat(np.arange(count), 150)
    x, noise = random.normal(size=(2, len(t)))
    rows = {"t": t, "g": g, "x": x, "new": 1.0 * (t > -10), "y": 1 + 2 * x + noise}
    fits = state("y ~ x + t + new", 20, by="g").update(rows).solve_many()
    half_widths = student.ppf(0.975, fits.df_resid)[:, None] * fits.se
    covered = np.abs(fits.coef - [1, 2, 0, 0]) < half_widths
    assert covered.mean(axis=0) == pytest.approx([0.95] * 4, abs=0.012)
    assert (fits.sigma**2).mean() == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("cluster", ["firm", "day"])
def test_clustered_errors_count_the_effective_clusters(cluster):
    rows = sample(2000).assign(firm=np.arange(2000) % 40, day=lambda rows: rows.t.astype(int))
    fit, d = state(cluster=cluster).update(rows[:900]).update(rows[900:]).solve(), decays(rows)
    plain = smf.wls("y ~ x", rows, weights=d).fit()
    options = {"groups": rows[cluster], "use_correction": False}
    sandwich = plain.get_robustcov_results("cluster", **options).cov_params()
    means = (d**2).groupby(rows[cluster]).sum() / d.groupby(rows[cluster]).sum()
    count, n = means.sum() ** 2 / (means @ means), d.sum() ** 2 / (d @ d)
    factor = count / (count - 1) * (n - 1) / moments(plain.model.exog, plain.resid, d)[1]
    assert fit.cov == pytest.approx(factor * sandwich, rel=1e-10)
    assert fit.df_inference == pytest.approx(count - 1)


@pytest.mark.parametrize("by", [None, "k"])
@pytest.mark.parametrize("last", [2000, 2400, 2800, 3100])
def test_a_faded_reference_level_keeps_its_digits(by, last):
    rows = sample(12_000, 3190.0).assign(k=np.arange(12_000) % 2)
    rows = rows[(rows.t >= 1920) & ((rows.g != "a") | (rows.k == 1) | (rows.t < last))]
    own = rows[rows.k == 0]
    found = state("y ~ C(g)", by=by).update(rows if by else own)
    fit = found.solve_many() if by else found.solve()
    assert not by or set(fit.status) == {"ok"}
    coef, se, sigma = (each[0] if by else each for each in (fit.coef, fit.se, fit.sigma))
    d = decays(own)
    weights = d.groupby(own.g).sum()
    means = ((d * own.y).groupby(own.g).sum() / weights).to_numpy()
    variances = ((d**2).groupby(own.g).sum() / weights**2).to_numpy()
    assert coef == pytest.approx(means - [0, means[0], means[0]], rel=1e-10)
    assert (se / sigma) ** 2 == pytest.approx(variances + variances[0] * np.r_[0, 1, 1], 1e-10)


def test_an_error_that_has_faded_into_rounding_claims_no_digits():
    """The cell of a and p is what the others leave of the totals."""
    rows = sample(6000, 1270.0).assign(h=np.tile(["p", "q"], 3000))
    rows = rows[(rows.g != "a") | (rows.h != "p") | (rows.t < 650)]
    fit, d = state("y ~ g * h").update(rows).solve(), decays(rows)
    own = d[(rows.g == "a") & (rows.h == "p")]
    ratio = fit.se[0] / (fit.sigma * np.sqrt(own @ own) / own.sum())
    assert ratio > 1 - 1e-9
    assert min(ratio - 1, 1) <= 10**-fit.digits


def test_each_group_has_its_own_effective_rows_and_an_old_one_is_forgotten():
    rows = sample(12_000, 3190.0)
    rows = rows[(rows.g == "a") | (rows.t < rows.g.map({"b": 2100, "c": 1000}))]
    fits = state(by="g").update(rows).solve_many()
    assert fits.labels == ("a", "b")
    for at, label in enumerate(fits.labels):
        fit = fits[label]
        assert_matches(fit, rows[(rows.g == label) & (rows.t >= 1920)], rel=1e-10)
        stacked = [*fits.se[at], fits.sigma[at], fits.df_resid[at]]
        assert stacked == pytest.approx([*fit.se, fit.sigma, fit.df_resid], rel=1e-12)


@pytest.mark.parametrize("formula", ["y ~ x + C(g)", "y ~ x | g"])
@pytest.mark.parametrize("last", [1000, 2100, 2900])
def test_a_faded_level_is_right_until_it_is_unseen(formula, last):
    rows = sample(12_000, 3190.0)
    rows = rows[(rows.g != "a") | (rows.t < last)]
    fit, new = state(formula).update(rows).solve(), {"x": [0.0], "g": ["a"]}
    if last < (2700 if "|" in formula else 1920):  # 1e-15 of the weight; the earlier window.
        with pytest.raises(UnknownLevelError):
            fit.predict(new)
        return
    slope = smf.wls("y ~ x + g", rows[rows.g != "a"], weights=decays(rows)[rows.g != "a"]).fit()
    own = rows[(rows.g == "a") & (rows.t >= 1920)]
    mean = np.average(own.y - slope.params["x"] * own.x, weights=decays(own))
    assert fit.predict(new)[0] == pytest.approx(mean, rel=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ x + C(g)"])
def test_faded_levels_take_no_degrees_of_freedom(formula):
    rows = sample(6000, 600.0).assign(g=lambda rows: np.arange(6000) // 10)
    fit, d = state(formula).update(rows).solve(), decays(rows)
    # E[RSS] = σ²·Σ d·(1 − leverage), and here 600 levels outnumber the 290 effective rows.
    shares = d / d.groupby(rows.g).transform("sum")
    within = rows.x - (shares * rows.x).groupby(rows.g).transform("sum")
    leverage = shares + d * within**2 / (d @ within**2)
    scale = d.sum() / (d**2).sum()
    assert fit.df_resid == pytest.approx(scale * (d @ (1 - leverage)), rel=1e-12)
    assert fit.sigma == pytest.approx(1, abs=0.15)


def test_two_large_fixed_effects_take_nearly_the_degrees_of_freedom_of_their_dummies():
    rows, random = sample(3000, 30.0), np.random.default_rng(1)
    rows = rows.assign(a=random.integers(0, 210, 3000), b=random.integers(0, 205, 3000))
    dummies = smf.wls("y ~ x + C(a) + C(b)", rows).exog
    df = moments(dummies, rows.y, decays(rows))[1]
    assert state("y ~ x | a + b").update(rows).solve().df_resid == pytest.approx(df, rel=2e-3)


@pytest.mark.parametrize("levels", [30, 300])
def test_two_fixed_effects_predict_every_level_that_they_remember(levels):
    rows, random = sample(20_000, 1279.0), np.random.default_rng(1)
    for name, spread in (("a", 2), ("b", levels // 10)):
        rows[name] = (rows.t / 1279 * levels + random.uniform(0, spread, len(rows))).astype(int)
    rows["y"] = 2 * rows.x + np.sin(rows.a) + np.cos(rows.b)
    fit = state("y ~ x | a + b").update(rows).solve()
    errors = np.abs(fit.predict(rows, unseen="nan") - rows.y)
    assert errors.max() < 1e-9
    assert errors[rows.t > 900].notna().all()
    assert errors[rows.t < 600].isna().all()
    assert "0" not in fit.effects()["level"].to_pylist()


@pytest.mark.parametrize("kind", ["precision", "absolute"])
def test_a_smooth_is_chosen_from_the_effective_rows(kind):
    """As if the decays were frequency weights that add up to that number, or to its own df."""
    rows = sample(2000).assign(y=lambda rows: rows.y + np.sin(3 * rows.x), one=1.0)
    formula, d = "y ~ s(x, domain=[-5, 5])", decays(rows)
    fit = state(formula, weights="one", weight_kind=kind).update(rows).solve()
    df = moments(np.column_stack([rows.one, rows.x]), rows.y, d)[1]
    total = df + 2 if kind == "precision" else d.sum() ** 2 / (d @ d)
    rows["w"], kind = d * total / d.sum(), kind.replace("precision", "frequency")
    expected = gramfit.fit(formula, rows, weights="w", weight_kind=kind)
    assert fit.predict(rows) == pytest.approx(expected.predict(rows), abs=1e-5)


def test_the_band_of_a_smooth_has_the_noise_of_the_rows_and_the_bias_under_the_prior():
    rows = sample()
    fit, d = state("y ~ s(t, sp=2, domain=[0, 100])").update(rows).solve(), decays(rows).to_numpy()
    splines = BSpline.design_matrix(rows.t / 100, np.arange(-3, 21) / 17, 3).toarray()
    differences = np.diff(np.eye(20), 2, axis=0)
    penalty = 2 * differences.T @ differences
    influence = splines @ np.linalg.inv(splines.T * d @ splines + penalty)
    hat = influence @ splines.T * d
    left = d @ (1 - hat.diagonal())
    unit = (hat**2).sum(axis=1) + d @ d / d.sum() * np.vecdot(influence @ penalty, influence)
    variance, df = d @ (rows.y - hat @ rows.y) ** 2 / left, left * d.sum() / (d @ d)
    table = fit.predict_table(rows, interval="confidence")
    errors = np.subtract(table["high"], table["prediction"]) / student.ppf(0.975, df)
    assert errors**2 == pytest.approx(variance * unit, rel=1e-8)


@pytest.mark.parametrize(("time", "half_life"), [("t", 2), ("when", "2d")])
def test_plots_draw_each_row_with_the_probability_of_its_decay(time, half_life):
    pytest.importorskip("matplotlib")
    rows = sample(20_000).assign(y=lambda rows: rows.y + 1000 * (rows.t < 40))
    fit = state(half_life=half_life, time=time).update(rows).solve()
    (dots, *_) = fit.plot("residuals", rows, x="t").axes[0].collections
    ages = rows.t.max() - dots.get_offsets()[:, 0]
    assert len(ages) == pytest.approx(decays(rows, 2).sum(), rel=0.1)
    assert np.ma.median(ages) == pytest.approx(2, rel=0.2)
    assert np.abs(fit.plot("qq", rows).axes[0].lines[0].get_ydata()).max() < 6


def test_removing_the_latest_rows_brings_back_those_that_they_erased():
    rows = sample(4000, 4000.0)
    early, middle, late = rows[:1000], rows[1000:2500], rows[2500:]
    sums = state(per_file=True).update(early, id=1).update(middle, id=2).update(late, id=3)
    assert_matches(sums.solve(), rows)
    assert_matches((sums - state(per_file=True).update(late, id=3)).solve(), rows[:2500])
    sums.remove(2).update(late[:5], id=4).remove(4)  # The gap that this leaves is no mistake.
    assert_matches(sums.remove(3).solve(), early)


@pytest.mark.parametrize("per_file", [False, True])
def test_subtraction_is_refused(per_file):
    rows = sample()
    with pytest.raises(StateError, match=r"half_life= cannot subtract.*per_file=True"):
        state(per_file=per_file).update(rows) - state(per_file=per_file).update(rows[:9])


@pytest.mark.parametrize(
    ("time", "half_life", "far"),
    [
        ("when", "30d", datetime(9999, 12, 31)),
        ("when", "36500d", datetime(9999, 12, 31)),
        ("when", "365d", datetime(2262, 4, 11)),
        ("t", 10, 99_999_999.0),
        ("t", 10, 1e300),
    ],
)
def test_a_time_far_in_the_future_is_refused_and_changes_nothing(time, half_life, far):
    rows = sample()
    bad, sums = rows[:1].assign(**{time: far}), state(half_life=half_life, time=time).update(rows)
    before = pickle.dumps(sums)
    for attempt in (
        lambda: sums.update(bad),
        lambda: sums.update(pd.concat([rows, bad])),
        lambda: state(half_life=half_life, time=time).update(pd.concat([bad, rows])),
        lambda: state(half_life=half_life, time=time).update(bad).update(rows),
        lambda: sums + state(half_life=half_life, time=time).update(bad),
    ):
        with pytest.raises(DataError, match=f"{time} (jumps|is) .*where="):
            attempt()
    assert pickle.dumps(sums) == before


def test_a_real_gap_goes_through():
    rows = sample()
    later = rows.assign(t=rows.t + 900, when=rows.when + 900 * DAY, y=rows.y + 5)
    past = state(half_life="10d", time="when").update(rows).update(later)
    assert_matches(past.solve(), later, rel=1e-9)
    assert_matches(state(max_gap=1000).update(rows).update(later).solve(), later)
    with pytest.raises(DataError, match="max_gap="):
        state().update(rows).update(later)
    unbroken = sample(4000, 40_000.0)  # Until 2129.
    fit = state(half_life="100d", time="when").update(unbroken).solve()
    assert_matches(fit, unbroken, half_life=100, rel=1e-9)


def test_rows_that_do_not_count_are_not_seen():
    rows = sample()
    bad = rows[:3].assign(t=[np.nan, 99_999_999, 1e9], y=[1.0, 1.0, np.nan])
    fit = state(where="not (t == 99999999)").update(pd.concat([bad, rows])).solve()
    assert_matches(fit, rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "needs each row's time"),
        ({"half_life": None, "max_gap": 5}, "Add half_life="),
        *(({"half_life": bad}, "no length of time") for bad in (0, -1, "0d", "1y", np.inf, True)),
        ({"half_life": "3d"}, "plain numbers"),
        ({"max_gap": "3d"}, "plain numbers"),
        ({"time": "when"}, "give a duration"),
        ({"time": "g"}, "gives labels"),
        ({"folds": 5}, "folds= cannot be combined with half_life="),
    ],
)
def test_options_that_cannot_be_right_are_refused(options, message):
    with pytest.raises(FormulaError, match=message):
        state(**options).update(sample())


@pytest.mark.parametrize("options", [{"se": "HAC"}, {"se": "HC1"}, {"lags": 3}])
def test_robust_errors_are_refused(options):
    with pytest.raises(FormulaError, match=r"half_life= keeps neither.*cluster="):
        state().update(sample()).solve(**options)


def test_merging_compares_half_lives_and_not_their_spelling():
    week, rows = state(half_life="1w", time="when"), sample()
    assert (week.update(rows) + state(half_life="168h", time="when").update(rows)).n == 1200
    with pytest.raises(StateError, match="half_life: one has 7d, the other 8d"):
        week + state(half_life="8d", time="when")


def test_a_saved_state_remembers_its_half_life(tmp_path):
    rows, path = sample(3000, 3000.0), tmp_path / "state"
    for name, part in zip("acb", (rows[:1000], rows[1000:2000], rows[2000:]), strict=True):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    first = [str(path), str(tmp_path / "a.csv"), "--formula", "y ~ x", "--time", "t"]
    assert run(["update", *first, "--half-life", "10"]) == 0
    # The checkpoint after b.csv would have a gap, which c.csv fills.
    assert_matches(
        gramfit.update_state(path, tmp_path / "*.csv", checkpoint_seconds=0).solve(), rows
    )
    with pytest.raises(StateError, match="has half_life 10, not 20"):
        gramfit.update_state(path, tmp_path / "*.csv", half_life=20)
