"""Columns so nearly collinear that even double-double normal equations lose digits."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import gramfit
from gramfit.errors import DataError
from tests.exact import exact_fit

ROWS = 600


def messages(noise=1.0):
    """Two clocks over a day, in nanoseconds. With `delay` in place of one, any library can fit."""
    rng = np.random.default_rng(0)
    sent, delay = rng.integers(0, 86400 * 10**9, ROWS), rng.integers(0, 300, ROWS)
    g, h, x = np.arange(ROWS) % 4, rng.integers(0, 3, ROWS), rng.normal(size=ROWS)
    y = delay + x + g + noise * rng.normal(size=ROWS)
    others = {"g": g, "h": h, "x": x, "w": rng.uniform(0.5, 2, ROWS), "many": np.arange(ROWS) // 2}
    return {"sent": sent, "received": sent + delay, "delay": delay, "y": y, **others}


def dummies(codes, first=0):
    return [(codes == level) * 1 for level in np.unique(codes)[first:]]


def assert_exact(fit, rows, others, weights=None):
    exact = exact_fit([rows["sent"], rows["received"], *others], rows["y"], weights)
    exact.coef, exact.se = exact.coef[:2], exact.se[:2]
    at = [fit.names.index("sent"), fit.names.index("received")]
    assert exact.digits(fit.coef[at]) >= max(fit.digits, 14)
    assert fit.se[at] == pytest.approx(exact.se, rel=10**-fit.digits, abs=0)
    assert fit.rss == pytest.approx(float(exact.rss), rel=2 * 10**-fit.digits, abs=0)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("noise", [1, 1e-9])
@pytest.mark.parametrize("rest", ["+ C(g)", "| g", "| g + h", "| g[x]"])
def test_a_pass_over_the_rows_restores_the_digits(rest, noise, weights):
    rows = messages(noise)
    levels = dummies(rows["g"])
    others = [*levels, *([each * rows["x"] for each in levels] if "[" in rest else [rows["x"]])]
    others += dummies(rows["h"], 1) if "h" in rest else []
    terms = "sent + received" + " + x" * ("[" not in rest)
    fit = gramfit.fit(f"y ~ {terms} {rest}", rows, weights=weights)
    assert_exact(fit, rows, others, rows.get(weights))
    assert fit.digits >= (12 if noise == 1 else 4)


def test_the_sums_alone_admit_to_fewer_digits():
    rows = messages()
    fit = gramfit.Accumulator("y ~ sent + received").update(rows).solve()
    exact = exact_fit([np.ones(ROWS, int), rows["sent"], rows["received"]], rows["y"])
    assert fit.digits <= exact.digits(fit.coef) < 11


def test_sums_that_cannot_tell_large_residuals_from_none_refuse():
    rows = messages()
    rows["received"] = rows["sent"] + rows["delay"] // 40
    rows["y"] = rows["delay"] // 40 + rows["x"] / 40
    with pytest.raises(DataError, match=r"how large the residuals are.*read twice"):
        gramfit.Accumulator("y ~ sent + received").update(rows).solve()
    assert_exact(gramfit.fit("y ~ sent + received", rows), rows, [np.ones(ROWS, int)])


def test_aliased_columns_dropped_rows_and_an_executor_change_nothing():
    rows = messages()
    extra = {name: np.append(values, values[:3]) for name, values in rows.items()}
    extra["y"][-3:] = np.nan
    table = pa.Table.from_batches(pa.table(extra).to_batches(max_chunksize=97))
    with ThreadPoolExecutor(2) as executor:
        formula = "y ~ 0 + sent + C(g, ref=1) + received + delay + I(g > 1)"
        fit = gramfit.fit(formula, table, executor=executor)
    assert len(fit.aliased) == 2
    assert_exact(fit, rows, dummies(rows["g"]))


def test_an_exact_fit_has_no_residuals():
    fit = gramfit.fit("delay ~ sent + received", messages())
    assert fit.coef.tolist() == [0, -1, 1]
    assert (fit.sigma, fit.notes) == (0, ())


def test_each_response_is_corrected():
    rows = messages()
    fits = gramfit.fit_many("x + y ~ sent + received", rows)
    assert_exact(fits["y"], rows, [np.ones(ROWS, int)])
    assert_exact(fits["x"], rows | {"y": rows["x"]}, [np.ones(ROWS, int)])


@pytest.mark.parametrize("rest", ["+ C(g)", "| g", "+ C(many)", "| many"])
def test_predictions_are_those_of_the_well_conditioned_model(rest):
    rows = pd.DataFrame(messages())
    fit = pickle.loads(pickle.dumps(gramfit.fit(f"y ~ sent + received {rest}", rows)))
    levels = "C(many)" if "many" in rest else "C(g)"
    theirs = smf.ols(f"y ~ I(sent / 1e14) + delay + {levels}", rows).fit()
    assert fit.predict(rows) == pytest.approx(theirs.fittedvalues, abs=1e-10)
    assert fit.se[fit.names.index("received")] == pytest.approx(theirs.bse["delay"], rel=1e-11)


@pytest.mark.parametrize("rest", ["+ C(g)", "| g", "+ C(shop)"])
@pytest.mark.parametrize("errors", ["HC1", "HC3", "clustered"])
def test_robust_errors_are_those_of_the_well_conditioned_model(errors, rest):
    rows = pd.DataFrame(messages()).assign(shop=np.arange(ROWS) % 40, day=np.arange(ROWS) // 7)
    model = smf.ols(f"y ~ I(sent / 1e14) + delay + C({'shop' if 'shop' in rest else 'g'})", rows)
    if errors == "clustered":
        options, theirs = (
            {"cluster": "day"},
            model.fit(cov_type="cluster", cov_kwds={"groups": rows.day}),
        )
    else:
        options, theirs = {"se": errors}, model.fit(cov_type=errors)
    fit = gramfit.fit(f"y ~ sent + received {rest}", rows, **options)
    assert fit.se[fit.names.index("received")] == pytest.approx(theirs.bse["delay"], rel=1e-11)
    assert fit.digits >= 11


def test_a_fit_that_saves_its_sums_by_cluster_takes_its_scores_from_the_rows(tmp_path):
    rows = pd.DataFrame(messages())
    fit = gramfit.fit("y ~ sent + received", rows, cluster="many", save=tmp_path / "sums.state")
    model = smf.ols("y ~ I(sent / 1e14) + delay", rows)
    theirs = model.fit(cov_type="cluster", cov_kwds={"groups": rows.many})
    assert fit.se[2] == pytest.approx(theirs.bse["delay"], rel=1e-11)


def exact_rss(rows, *names):
    columns = [np.ones(ROWS, int), *(rows[name] for name in names)]
    return exact_fit(columns, rows["y"]).rss


def clocks(span):
    """Over a day the fit is refined. Over a second it need not be, yet float64 loses 7 digits."""
    rows = messages()
    rows["sent"] //= 86400 // span
    return rows | {"received": rows["sent"] + rows["delay"]}


@pytest.mark.parametrize("span", [1, 86400])
def test_sums_of_squares_and_tests_keep_the_digits(span):
    rows, names = clocks(span), ["sent", "received", "x", "w"]
    fit = gramfit.fit("y ~ sent + received + x + w", rows)
    rss = [exact_rss(rows, *names[:count]) for count in range(5)]
    without = [exact_rss(rows, *(other for other in names if other != name)) for name in names]
    variance = rss[4] / (ROWS - 5)
    for table, expected in (
        (fit.anova(), -np.diff(rss)),
        (fit.anova(type=2), np.subtract(without, rss[4])),
        (fit.anova("y ~ sent + received + x"), [rss[3] - rss[4]]),
        (fit.anova("y ~ x"), [exact_rss(rows, "x") - rss[4]]),
    ):
        found = [row.f * row.df for row in table.rows[:-1]]
        assert found == pytest.approx([float(each / variance) for each in expected], rel=1e-11)
    both = (exact_rss(rows, "x", "w") - rss[4]) / variance / 2
    assert fit.wald("sent, received").f == pytest.approx(float(both), rel=1e-12)
    # With the delay in place of `received`, the coefficient of `sent` is the sum of the two.
    plain = [rows[name] for name in ("sent", "delay", "x", "w")]
    exact, total = exact_fit([*plain, np.ones(ROWS, int)], rows["y"]), fit.estimate("sent+received")
    assert total.se == pytest.approx(exact.se[0], rel=1e-12, abs=0)
    assert total.t == pytest.approx(float(exact.coef[0]) / exact.se[0], rel=1e-11)
    as_response = rows | {"y": rows["sent"]}
    inflation = exact_rss(as_response) / exact_rss(as_response, *names[1:])
    assert fit.vif()["sent"] == pytest.approx(float(inflation), rel=1e-12)


def test_a_smaller_model_that_the_sums_cannot_fit_is_refused():
    fit = gramfit.fit("y ~ sent + received + C(g):w", messages())
    with pytest.raises(DataError, match="too nearly collinear"):
        fit.anova("y ~ sent + received + w")


@pytest.mark.parametrize("span", [1, 86400])
@pytest.mark.parametrize("rest", ["", "+ C(g)", "| g", "| g + h"])
def test_intervals_keep_the_digits(rest, span):
    rows = clocks(span)
    fit = gramfit.fit(f"y ~ sent + received {rest}", rows)
    levels = dummies(rows["g"]) if rest else [np.ones(ROWS, int)]
    columns = [rows["sent"], rows["received"], *levels, *(dummies(rows["h"], 1) * ("h" in rest))]
    # A row's leverage is what a fit to its indicator explains.
    leverages = [float(1 - exact_fit(columns, unit).rss) for unit in np.eye(3, ROWS)]
    df = ROWS - len(columns)
    variance = float(exact_fit(columns, rows["y"]).rss / df)
    expected = stats.t.ppf(0.975, df) * np.sqrt(variance * np.array(leverages))
    found = fit.predict_table(rows, interval="confidence")
    assert np.subtract(found["high"], found["low"])[:3] / 2 == pytest.approx(expected, rel=1e-11)


def test_robust_tests_and_intervals_are_those_of_the_well_conditioned_model():
    rows = pd.DataFrame(messages())
    fit = gramfit.fit("y ~ sent + received + x", rows, se="HC3")
    theirs = smf.ols("y ~ I(sent / 1e14) + delay + x", rows).fit(cov_type="HC3", use_t=True)
    assert fit.wald("sent, received").f == pytest.approx(
        theirs.f_test(np.eye(4)[1:3]).fvalue, rel=1e-10
    )
    for terms, at in ((None, rows), (["sent", "received"], rows.assign(x=0.0))):
        half = stats.t.ppf(0.975, ROWS - 4) * theirs.get_prediction(at).se_mean
        found = fit.predict_table(rows, interval="confidence", terms=terms)
        assert np.subtract(found["high"], found["low"]) / 2 == pytest.approx(half, rel=1e-10)
