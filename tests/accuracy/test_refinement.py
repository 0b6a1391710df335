"""Columns so nearly collinear that even double-double normal equations lose digits."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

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
