"""A curve within each level, when the levels lie far apart for their own spread."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import gramfit
from gramfit.errors import DataError
from tests.exact import Product, exact_fit

NESTED = "y ~ C(run):poly(t, 3) | run"
CROSSED = "y ~ C(run)*poly(t, 3)"


def runs_of(levels=4, seconds=600, days_apart=30, rows=40):
    """`u` is the time since each run began, in which any library can fit the same curves."""
    rng, run = np.random.default_rng(0), np.repeat(np.arange(levels), rows)
    start = 1.7e9 + run * 86400.0 * days_apart
    t = start + rng.uniform(0, seconds, run.size)
    u, x = (t - start) / seconds, rng.normal(size=run.size)
    y = 3 * u - 4 * u**2 + (5 + run) * u**3 + x + 0.01 * (1 + u) * rng.normal(size=run.size)
    others = {"shop": rng.integers(0, 9, run.size), "w": rng.uniform(0.5, 2, run.size)}
    others["shift"] = 2 * run + (u > 0.5)
    return {"run": run, "t": t, "u": u, "x": x, "y": y, **others}


def column_named(name, rows):
    def part(text):
        if text.startswith("C("):
            return [
                (rows[text[2 : text.index(")")]] == int(text[:-1].split("[")[1].lstrip("T."))) * 1
            ]
        if text.startswith("poly"):
            return [rows["t"]] * int(text[-2])
        return [np.ones(len(rows["y"]), int) if text == "Intercept" else rows[text]]

    return Product(column for text in name.split(":") for column in part(text))


def assert_exact(fit, rows, absorbed=()):
    dummies = [(rows[name] == level) * 1 for name in absorbed for level in np.unique(rows[name])]
    dummies = dummies[: len(dummies) - (len(absorbed) > 1)]
    exact = exact_fit([*(column_named(name, rows) for name in fit.names), *dummies], rows["y"])
    exact.coef, exact.se = exact.coef[: len(fit.names)], exact.se[: len(fit.names)]
    assert fit.aliased == ()
    assert exact.digits(fit.coef) >= fit.digits >= 12
    assert fit.se == pytest.approx(exact.se, rel=1e-12, abs=0)
    assert fit.rss == pytest.approx(float(exact.rss), rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "absorbed"),
    [
        (CROSSED, ()),
        ("y ~ poly(t, 3)*C(run)", ()),
        ("y ~ 0 + C(run) + C(run):poly(t, 3)", ()),
        ("y ~ C(run)*poly(t, 3) + x + t:x + C(shop)", ()),
        (NESTED, ["run"]),
        ("y ~ C(run):poly(t, 3) + x | run + shop", ["run", "shop"]),
        ("y ~ C(run)*poly(t, 3) | shop", ["shop"]),
        ("y ~ C(run):poly(t, 3) | shift", ["shift"]),
    ],
)
def test_coefficients_and_errors_match_exact_arithmetic(formula, absorbed):
    rows = runs_of()
    assert_exact(gramfit.fit(formula, rows), rows, absorbed)


@pytest.mark.parametrize(
    ("formula", "shape"),
    [(NESTED, (90, 86400, 1)), (CROSSED, (52, 3600, 7))],
    ids=["days", "hours"],
)
def test_many_levels_fit_as_each_would_alone(formula, shape):
    rows = runs_of(*shape)
    parts = zip(*(np.split(rows[name], shape[0]) for name in "uy"), strict=True)
    fit = gramfit.fit(formula, rows)
    assert fit.aliased == ()
    assert fit.rss == pytest.approx(sum(np.polyfit(u, y, 3, full=True)[1][0] for u, y in parts))


def test_a_narrow_reference_level_does_not_drown_among_wide_ones():
    rows = runs_of()
    rows["t"] = np.where(rows["run"] == 0, rows["t"], rows["t"] + 3e6 * rows["u"])
    assert_exact(gramfit.fit(CROSSED, rows), rows)


def test_nanosecond_times_are_centred_without_rounding():
    rows = runs_of(seconds=1e-3)
    ticks = 1_700_000_000 * 10**9 + rows["run"] * 10**15 + (rows["u"] * 1e6).astype(int)
    fit = gramfit.fit(CROSSED, rows | {"t": ticks.astype("M8[ns]")})
    assert_exact(fit, rows | {"t": np.array([Fraction(tick, 10**9) for tick in ticks.tolist()])})


def test_times_that_are_nanoseconds_apart_keep_every_digit_of_their_differences():
    rng = np.random.default_rng(0)
    ticks, x = rng.integers(0, 100, 60), rng.normal(size=60)
    y = ticks + 1e-9 * rng.normal(size=60)
    ticks += 1_700_000_000 * 10**9 + 123
    fit = gramfit.fit("y ~ t + x", {"t": ticks.astype("M8[ns]"), "x": x, "y": y})
    seconds = np.array([Fraction(tick, 10**9) for tick in ticks.tolist()])
    assert exact_fit([np.ones(60, int), seconds, x], y).digits(fit.coef) >= 14


@pytest.mark.parametrize("formula", [CROSSED + " + x", "y ~ C(run):poly(t, 3) + x | run"])
@pytest.mark.parametrize("errors", ["classical", "HC3", "clustered"])
def test_errors_tests_and_predictions_are_those_of_the_shifted_model(formula, errors):
    rows = runs_of()
    model = smf.wls(
        "y ~ C(run) + C(run):(u + I(u**2) + I(u**3)) + x", pd.DataFrame(rows), weights=rows["w"]
    )
    theirs = {
        "classical": lambda: model.fit(),
        "HC3": lambda: model.fit(cov_type="HC3", use_t=True),
        "clustered": lambda: model.fit(cov_type="cluster", cov_kwds={"groups": rows["shop"]}),
    }[errors]()
    options = {"cluster": "shop"} if errors == "clustered" else {"se": errors}
    fit = pickle.loads(pickle.dumps(gramfit.fit(formula, rows, weights="w", **options)))

    assert fit.se[-1] == pytest.approx(theirs.bse["x"], rel=1e-9)
    assert fit.r2 == pytest.approx(theirs.rsquared, rel=1e-12)
    assert fit.predict(rows) == pytest.approx(theirs.fittedvalues, abs=1e-10)
    cubes = [f"C(run)[{'T.' * ('*' in formula)}{run}]:poly(t, 3)[3]" for run in (1, 2)]
    equal = (np.array(model.exog_names)[:, None] == [f"C(run)[{r}]:I(u ** 3)" for r in (1, 2)]) @ [
        1,
        -1,
    ]
    expected = theirs.f_test(equal).fvalue
    assert fit.wald(f"`{cubes[0]}` = `{cubes[1]}`").f == pytest.approx(expected, rel=1e-8)
    if "|" not in formula or errors == "classical":
        table = fit.predict_table(rows, interval="confidence")
        width = np.subtract(table["high"], table["low"]) / theirs.get_prediction().se_mean
        assert width == pytest.approx(np.ptp(fit.conf_int()[-1]) / fit.se[-1], rel=1e-8)


def test_the_analysis_of_variance_is_that_of_the_shifted_model():
    rows = pd.DataFrame(runs_of())
    fit = gramfit.fit("y ~ C(run) + C(run):poly(t, 3) + x", rows)
    curves = "C(run):(u + I(u**2) + I(u**3))"
    rss = [
        smf.ols(f"y ~ C(run){more}", rows).fit().ssr for more in ("", f"+{curves}", f"+{curves}+x")
    ]
    assert [row.sum_sq for row in fit.anova().rows[1:3]] == pytest.approx(-np.diff(rss), rel=1e-9)
    added = fit.anova("y ~ C(run) + C(run):poly(t, 3)")["Added"]
    assert added.sum_sq == pytest.approx(rss[1] - rss[2], rel=1e-9)


@pytest.mark.parametrize("absorbed", [["run"], ["shift"], ["shop", "run"]])
def test_fixed_effects_match_exact_arithmetic(absorbed):
    rows = runs_of()
    fit = gramfit.fit(f"y ~ C(run):poly(t, 3) | {' + '.join(absorbed)}", rows)
    dummies = [(rows[name] == level) * 1 for name in absorbed for level in np.unique(rows[name])]
    expected = [0.0] * len(dummies)
    kept = [at for at in range(len(dummies)) if at != 9]  # Beside nine shops, the first run goes.
    columns = [*(dummies[at] for at in kept), *(column_named(name, rows) for name in fit.names)]
    for at, value in zip(kept, exact_fit(columns, rows["y"]).coef, strict=False):
        expected[at] = float(value)
    assert fit.effects()["effect"].to_pylist() == pytest.approx(expected, rel=1e-12)


def test_batches_dropped_rows_and_an_executor_change_nothing():
    rows = runs_of()
    extra = {name: np.append(values, values[:3]) for name, values in rows.items()}
    extra["y"][-3:] = np.nan
    table = pa.Table.from_batches(pa.table(extra).to_batches(max_chunksize=23))
    with ThreadPoolExecutor(2) as executor:
        fit = gramfit.fit(CROSSED, table, executor=executor)
    assert_exact(fit, rows)
    assert fit.dropped == 3
    assert "Far-out" not in str(fit)


def test_each_response_is_read_again():
    rows = runs_of()
    fits = gramfit.fit_many("x + y ~ C(run)*poly(t, 3)", rows)
    assert_exact(fits["y"], rows)


def test_a_collinear_column_beside_far_levels_is_still_aliased():
    rows = runs_of()
    rows = {name: values[38:] for name, values in rows.items()}  # The first run keeps two rows.
    rows["twice"] = 2 * rows["x"]
    fit = gramfit.fit("y ~ C(run):poly(t, 3) + x + twice | run", rows)
    assert fit.aliased == ("C(run)[0]:poly(t, 3)[2]", "C(run)[0]:poly(t, 3)[3]", "twice")
    new = {"run": [0, 1], "t": [1.7e9 + 300, rows["t"][5]], "x": [0.0, 0.0], "twice": [0.0, 0.0]}
    with pytest.raises(DataError, match="cannot estimate 1 row, starting with row 1"):
        fit.predict(new)
    assert fit.predict(rows)[:2] == pytest.approx(rows["y"][:2], rel=1e-12)


@pytest.mark.parametrize("formula", [NESTED, CROSSED])
def test_sums_that_cannot_be_read_again_refuse(formula):
    rows = runs_of()
    with pytest.raises(DataError, match=r"cannot tell.*C\(run\).* in t\b.*read twice"):
        gramfit.Accumulator(formula).update(rows).solve()
    with pytest.raises(DataError, match="cannot tell"):
        gramfit.fit(formula, pa.table(rows).to_reader())


def test_sums_that_keep_too_few_digits_of_a_far_level_refuse():
    rows = runs_of()
    rows["t"] = rows["u"] + 4e5 * (rows["run"] > 0)
    formula = "y ~ C(run):poly(t, 2)"
    with pytest.raises(DataError, match=r"to 4 digits.*C\(run\).* in t\b.*read twice"):
        gramfit.Accumulator(formula).update(rows).solve()
    assert_exact(gramfit.fit(formula, rows), rows)


def test_a_category_that_repeats_a_finer_one_loses_only_its_own_columns():
    rows = runs_of()
    fit = gramfit.fit("y ~ C(shift) + C(run)*poly(t, 3)", rows)
    assert fit.aliased == tuple(f"C(run)[T.{run}]" for run in (1, 2, 3))
    kept = ~np.isnan(fit.coef)
    exact = exact_fit([column_named(name, rows) for name in np.array(fit.names)[kept]], rows["y"])
    assert exact.digits(fit.coef[kept]) >= fit.digits >= 12
    assert fit.se[kept] == pytest.approx(exact.se, rel=1e-12)
    for at in (1, 2, -1):
        expected = (float(exact.coef[at]) / exact.se[at]) ** 2
        assert fit.wald(f"`{fit.names[at]}` = 0").f == pytest.approx(expected, rel=1e-9)
    assert ((rows["y"] - fit.predict(rows)) ** 2).sum() == pytest.approx(float(exact.rss))
    with pytest.raises(DataError, match="cannot estimate"):
        fit.predict({"shift": [0], "run": [2], "t": [rows["t"][90]]})


def test_a_repeated_category_beside_fixed_effects_loses_only_its_own_columns():
    rows = runs_of()
    fit = gramfit.fit("y ~ C(shift) + C(run)*poly(t, 3) | shop", rows)
    assert fit.aliased == tuple(f"C(run)[T.{run}]" for run in (1, 2, 3))
    kept, shops = ~np.isnan(fit.coef), [(rows["shop"] == shop) * 1 for shop in range(9)]
    columns = [column_named(name, rows) for name in np.array(fit.names)[kept]]
    found = [*fit.coef[kept], *fit.effects()["effect"].to_pylist()]
    assert exact_fit(columns + shops, rows["y"]).digits(found) >= 12


def test_a_group_with_far_levels_is_not_called_collinear():
    rows = runs_of()
    fits = gramfit.fit_many(CROSSED, rows | {"half": np.arange(160) % 2}, by="half")
    assert not fits[0].aliased
    assert np.isnan(fits.coef).all()
    assert "cannot tell" in fits[0].notes[0]


def test_sums_keep_the_columns_that_they_can_resolve():
    rows = runs_of(30, 86400, 3)
    parts = zip(*(np.split(rows[name], 30) for name in "uy"), strict=True)
    fit = gramfit.Accumulator(NESTED).update(rows).solve()
    assert fit.aliased == ()
    assert fit.rss == pytest.approx(sum(np.polyfit(u, y, 3, full=True)[1][0] for u, y in parts))


@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("C(run)*t + x + twice", ["twice"]),
        ("C(run) + C(run):start", [f"C(run)[{run}]:start" for run in range(4)]),
        ("C(run)*t + start", ["start"]),
    ],
)
def test_sums_report_truly_collinear_columns_without_refusing(terms, aliased):
    rows = runs_of()
    rows |= {"twice": 2 * rows["x"], "start": 1.7e9 + 86400.3 * rows["run"]}
    assert list(gramfit.Accumulator(f"y ~ {terms}").update(rows).solve().aliased) == aliased


def test_sums_resolve_a_lone_square_by_its_linear_part():
    rows = {name: values[39:] for name, values in runs_of(seconds=60).items()}
    fit = gramfit.Accumulator("y ~ C(run)*I(t**2)").update(rows).solve()
    assert fit.aliased == ("C(run)[T.3]:I(t**2)",)  # The first run has one row.
    levels = [(rows["run"] == run) * 1 for run in range(4)]
    levels[0] = np.ones(121, int)
    squares = [Product([level, rows["t"], rows["t"]]) for level in levels[:3]]
    exact = exact_fit([*levels, *squares], rows["y"])
    assert exact.digits(fit.coef[:-1]) >= max(fit.digits, 11)


def test_sums_refuse_a_lone_square_whose_vertex_lies_in_a_far_level():
    rows = runs_of(seconds=0.01)
    with pytest.raises(DataError, match="cannot tell"):
        gramfit.Accumulator("y ~ C(run)*I((t - 1.7e9)**2)").update(rows).solve()
