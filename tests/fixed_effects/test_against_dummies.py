"""Every way of absorbing agrees with least squares on dummies, in exact arithmetic."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gramfit
from gramfit.errors import DataError
from tests.fixed_effects.panels import Dummies, dummies, in_row_space, market, without_singletons
from tests.inference.sandwiches import exact_sandwich

pytestmark = pytest.mark.usefixtures("any_method")

CASES = {
    "two": (("worker", "firm"), {}),
    "disconnected": (("worker", "firm", "year"), {"islands": 3}),
    "three": (("job", "firm", "worker"), {"islands": 2}),
    "nested": (("worker", "industry", "firm", "firm:year"), {}),
    "singletons": (("worker", "firm", "job"), {"singletons": 7}),
    "trends": (("worker[year]", "year"), {"singletons": 3}),
    "slopes": (("worker[t]", "firm[t, year]", "job"), {"n": 220, "islands": 2}),
    "small slopes": (("worker", "industry[t]"), {}),
}


@functools.cache
def case(name, weights=None):
    terms, shape = CASES[name]
    rows = market(len(name), **shape)
    kept = without_singletons(rows, terms)
    return f"y ~ x + z | {' + '.join(terms)}", rows, kept, Dummies.of(kept, terms, weights)


@functools.cache
def sandwich(name, cluster=None):
    _, _, kept, exact = case(name)
    return exact_sandwich(exact.columns, kept.y, kept.get(cluster))[-2:]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("name", CASES)
def test_estimates_and_statistics(name, weights):
    formula, rows, kept, exact = case(name, weights)
    fit = gramfit.fit(formula, rows, weights=weights)
    assert fit.coef == pytest.approx(exact.coef, rel=1e-13)
    assert fit.se == pytest.approx(exact.fit.se[-2:], rel=1e-13)
    assert fit.digits >= 12
    assert (fit.n, fit.singletons) == (len(kept), len(rows) - len(kept))
    assert fit.df_resid == len(kept) - len(exact.columns)
    w = kept[weights] if weights else np.ones(len(kept))
    total = (w * (kept.y - np.average(kept.y, weights=w)) ** 2).sum()
    assert fit.r2 == pytest.approx(1 - float(exact.fit.rss) / total, rel=1e-13)
    assert fit.weight_sum == pytest.approx(w.sum(), rel=1e-14)


@pytest.mark.parametrize("name", CASES)
def test_predictions_and_effects_give_the_fitted_values(name):
    formula, rows, kept, exact = case(name)
    fit = gramfit.fit(formula, rows)
    expected = rows.y.copy()  # A singleton is fitted exactly.
    expected[kept.index] = exact.fitted
    assert fit.predict(rows) == pytest.approx(expected, abs=1e-10)
    total, effects = rows[["x", "z"]] @ fit.coef, fit.effects().to_pandas()
    for factor, table in effects.groupby("factor"):
        names, _, slope = factor.rstrip("]").partition("[")
        keys = names.split(":")
        joined = rows[keys].merge(table, "left", keys, validate="many_to_one")
        total += joined.effect * (rows[slope] - joined.centre if slope else 1)
    assert total.to_numpy() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_a_prediction_is_given_just_where_the_rows_determine_it(name):
    new, estimable = new_rows(name)
    predicted = gramfit.fit(*case(name)[:2]).predict(new, unseen="nan")
    assert np.isfinite(predicted).tolist() == [*estimable]


@functools.cache
def new_rows(name):
    """Rows that mix the levels anew, and which of them lie in the span of the fitted ones."""
    rows = case(name)[1]
    terms, rng = CASES[name][0], np.random.default_rng(0)
    new = rows.sample(24, random_state=0).reset_index(drop=True)
    for column in ("worker", "industry", "year"):
        new[column] = np.where(rng.random(24) < 0.4, rng.choice(rows[column], 24), new[column])
    fitted, wanted = np.array(dummies(rows, terms)), np.array(dummies(new, terms, rows))
    seen = [
        len(new[i : i + 1].merge(rows, on=term.partition("[")[0].split(":")))
        for term in terms
        for i in range(24)
    ]
    estimable = in_row_space(fitted, wanted)
    estimable &= np.reshape(seen, (-1, 24)).all(axis=0)
    return new, estimable


@pytest.mark.parametrize("name", CASES)
def test_heteroskedastic_errors(name):
    formula, rows, kept, exact = case(name)
    white = sandwich(name)
    assert gramfit.fit(formula, rows, se="HC0").se == pytest.approx(white, rel=1e-12)
    factor = len(kept) / (len(kept) - len(exact.columns))
    assert gramfit.fit(formula, rows, se="HC1").se == pytest.approx(white * factor**0.5, rel=1e-12)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("name", CASES)
def test_clustered_errors(name):
    formula, rows, kept, exact = case(name)
    rows = rows.assign(state=np.where(rows.index.isin(kept.index), rows.state, 99 + rows.index))
    n, g = len(kept), kept.state.nunique()
    factor = g / (g - 1) * (n - 1) / (n - len(exact.columns))
    fit = gramfit.fit(formula, rows, cluster="state")
    expected = sandwich(name, "state") * factor**0.5
    assert fit.se == pytest.approx(expected, rel=1e-12)
    assert fit.df_inference == g - 1


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("cluster", ["worker", "firm", ["worker", "firm"]], ids=str)
def test_clusters_that_nest_an_effect_are_those_of_the_rows_without_singletons(cluster):
    formula, rows, kept, _ = case("singletons")
    fit, trimmed = (gramfit.fit(formula, each, cluster=cluster) for each in (rows, kept))
    assert fit.singletons == 7
    assert (fit.df_inference, *fit.se) == pytest.approx((trimmed.df_inference, *trimmed.se), 1e-12)


@pytest.mark.parametrize("terms", [("worker[t]", "firm"), ("worker", "firm[t]")], ids=str)
@pytest.mark.parametrize("cluster", ["worker", "firm"])
def test_slopes_that_go_with_singletons_are_not_charged_as_constants(terms, cluster):
    rows = case("singletons")[1]
    formula, kept = f"y ~ x | {' + '.join(terms)}", without_singletons(rows, terms)
    fit, trimmed = (gramfit.fit(formula, each, cluster=cluster) for each in (rows, kept))
    assert fit.se == pytest.approx(trimmed.se, rel=1e-12)


def test_a_reference_level_that_never_occurs_is_refused():
    with pytest.raises(DataError, match="reference level 99"):
        gramfit.fit("y ~ x | worker + C(firm, ref=99)", case("two")[1]).effects()


@pytest.mark.filterwarnings("error")
def test_only_singletons_leave_nothing_to_estimate():
    fit = gramfit.fit("y ~ x | worker + firm", case("singletons")[1].tail(7), se="HC1")
    assert (fit.n, fit.singletons, fit.aliased) == (0, 7, ("x",))
    assert "Every row is a singleton" in repr(fit)
    assert len(fit.notes) == 1


def test_leverages_and_intervals_while_the_other_effects_are_few():
    formula, rows, kept, exact = case("singletons")
    expected = exact_sandwich(exact.columns, kept.y, leverage_power=2)[-2:]
    assert gramfit.fit(formula, rows, se="HC3").se == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", ["disconnected", "trends"])
def test_confidence_intervals(name):
    formula, rows, kept, exact = case(name)
    df, leverages = (
        len(kept) - len(exact.columns),
        (np.linalg.qr(np.transpose(exact.columns)).Q ** 2).sum(1),
    )
    half = stats.t.ppf(0.975, df) * np.sqrt(leverages * float(exact.fit.rss) / df)
    table = gramfit.fit(formula, rows).predict_table(kept, interval="confidence").to_pandas()
    assert (table.high - table.prediction).to_numpy() == pytest.approx(half, rel=1e-8)


def test_keeping_singletons_counts_every_row(tmp_path):
    formula, rows, _, exact = case("singletons")
    fit = gramfit.fit(formula, rows, singletons="keep", save=tmp_path / "state")
    assert (fit.n, fit.singletons) == (len(rows), 0)
    assert fit.r2 == pytest.approx(1 - float(exact.fit.rss) / rows.y.var(ddof=0) / len(rows))
    state = gramfit.load(tmp_path / "state")
    assert (state.solve().singletons, state.solve(singletons="drop").singletons) == (0, 7)


def test_a_row_that_stands_for_several_is_no_singleton():
    formula, rows, _, _ = case("singletons")
    rows = rows.assign(repeats=np.r_[rows.repeats[:-7], 1, 1, 2, 1, 1, 2, 1])
    repeated = rows.loc[rows.index.repeat(rows.repeats)]
    kept = without_singletons(repeated, CASES["singletons"][0])
    fit = gramfit.fit(formula, rows, weights="repeats", weight_kind="frequency")
    assert fit.singletons == len(repeated) - len(kept) == 3
    assert fit.se == pytest.approx(Dummies.of(kept, CASES["singletons"][0]).fit.se[-2:], rel=1e-13)


def test_a_singleton_stops_being_one_when_its_level_gains_a_row():
    formula, rows, _, _ = case("singletons")
    state = gramfit.Accumulator(formula).update(rows)
    assert state.solve().singletons == 7
    more = rows.tail(7).assign(y=0.0)
    exact = Dummies.of(pd.concat([rows, more]), CASES["singletons"][0])
    fit = (state + gramfit.Accumulator(formula).update(more)).solve()
    assert fit.singletons == 0
    assert fit.coef == pytest.approx(exact.coef, rel=1e-13)
    assert (state - gramfit.Accumulator(formula).update(rows.tail(3))).solve().singletons == 4


@pytest.mark.parametrize("options", [{}, {"se": "HC1"}, {"cluster": "state"}], ids=str)
@pytest.mark.parametrize("name", ["singletons", "slopes"])
def test_each_group_is_fitted_as_alone(name, options):
    formula, rows, kept, _ = case(name)
    both = pd.concat([rows.assign(g=1), market(99, 200).assign(g=2)])
    fits, alone = (
        gramfit.fit_many(formula, both, "g", **options),
        gramfit.fit(formula, rows, **options),
    )
    assert fits.n[0] == fits[1].n == len(kept)
    assert [*fits.coef[0], *fits.se[0]] == pytest.approx([*alone.coef, *alone.se], rel=1e-11)


@pytest.mark.parametrize("scale", [1e4, 1e8])
def test_effects_that_dwarf_the_rest_cost_no_more_digits_than_reported(scale):
    formula, rows, _, _ = case("two")
    shock = scale * (np.sin(rows.worker) + np.cos(rows.firm))
    rows = rows.assign(x=rows.x + shock, y=rows.y - shock)
    exact = Dummies.of(rows, CASES["two"][0])
    fit = gramfit.fit(formula, rows, se="HC0")
    assert fit.digits >= 10
    white = exact_sandwich(exact.columns, rows.y)[-2:]
    assert [*fit.coef, *fit.se] == pytest.approx([*exact.coef, *white], rel=10**-fit.digits)


def test_a_regressor_that_the_effects_span_is_aliased():
    _, rows, _, exact = case("disconnected")
    rows = rows.assign(v=np.sqrt(rows.worker) + np.exp(rows.firm / 7), u=rows.firm * 1e9)
    fit = gramfit.fit("y ~ v + x + z + u | worker + firm + year", rows)
    assert fit.aliased == ("v", "u")
    assert fit.coef[1:3] == pytest.approx(exact.coef, rel=1e-13)
    assert fit.predict(rows) == pytest.approx(exact.fitted, abs=1e-10)


def test_trends_keep_their_digits_far_from_the_centre():
    _, rows, _, _ = case("two")
    rows = rows.assign(t=1.7e9 + rows.worker * 1e6 + np.round(rows.t * 8))
    fit = gramfit.fit("y ~ x + z | worker[t] + firm", rows)
    assert fit.coef == pytest.approx(Dummies.of(rows, ["worker[t]", "firm"]).coef, rel=1e-12)
    assert fit.digits >= 11


@pytest.mark.parametrize("terms", ["worker[age] + firm[year]", "worker[year, age] + firm"])
def test_a_float32_slope_that_is_collinear_but_for_its_rounding(terms):
    rows = market(5, 300)
    rows["age"] = rows.year - 1950 - rows.worker / 8
    exact = Dummies.of(rows, terms.split(" + "))
    rows["age"] = (rows.age - np.sin(rows.worker)).astype(np.float32)
    fit = gramfit.fit(f"y ~ x + z | {terms}", rows)
    assert fit.df_resid == len(rows) - len(exact.columns)
    assert fit.digits >= 3
    assert fit.coef == pytest.approx(exact.coef, rel=10**-fit.digits)
    assert fit.predict(rows) == pytest.approx(exact.fitted, abs=0.01)


def test_components_and_reference_levels():
    formula, rows, _, _ = case("disconnected")
    table = gramfit.fit(formula.replace("firm", "C(firm, ref=4)"), rows).effects().to_pandas()
    workers, firms = table.dropna(subset="worker"), table.dropna(subset="firm")
    by_size = rows.worker.mod(3).value_counts().index
    assert (by_size[workers.component.astype(int)] == workers.worker % 3).all()
    assert (by_size[firms.component.astype(int)] == firms.firm % 3).all()
    assert firms.firm[firms.effect == 0].tolist() == [4, 9, 11]
