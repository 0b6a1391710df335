"""Fits with instruments, through every door: formulas, states, groups, predictions and reports."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.cli import run
from gramfit.formula import parse_formula, unparse_formula

MODEL = "y ~ x + [d ~ z1 + C(judge)]"


def assert_same(fit, other):
    assert_allclose([fit.coef, fit.se], [other.coef, other.se], rtol=1e-10)
    ours, theirs = fit.instrument_tests(), other.instrument_tests()
    strengths = [[test.f for test in each.first_stage.values()] for each in (ours, theirs)]
    assert_allclose(*strengths, rtol=1e-9)
    assert ours.wu_hausman.f == pytest.approx(theirs.wu_hausman.f, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("y ~ [d ~ z] + x", "y ~ x + [d ~ z]"),
        ("y ~ x | f + g | d + e ~ z*v", "y ~ x + [d + e ~ z + v + z:v] | f + g"),
        ("y ~ 1 | d ~ z", "y ~ [d ~ z]"),
        ("y ~ [d ~ z] - 1", "y ~ 0 + [d ~ z]"),
        ("y ~ x | f[t] | d ~ z + x", "y ~ x + [d ~ z] | f[t]"),
        ("y ~ . + [d ~ z]", "y ~ x + [d ~ z]"),
        ("y ~ [d ~ bs(z, knots=[1, 2])]", "y ~ [d ~ bs(z, knots=[1, 2])]"),
    ],
)
def test_both_spellings_parse(text, meaning):
    formula = parse_formula(text, ["y", "x", "d", "z"])
    assert unparse_formula(formula) == meaning
    assert parse_formula(meaning) == formula


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + d ~ z1", "one ~"),
        ("y ~ x + (d ~ z1)", "one ~"),
        ("y ~ [d ~ z1] + [e ~ z2]", "instruments once"),
        ("y ~ x:[d ~ z1]", "instruments once"),
        ("y ~ x - [d ~ z1]", "instruments once"),
        ("y ~ x | d ~ z1 | firm", "after all the terms"),
        ("y ~ d + [d ~ z1]", "both endogenous and exogenous"),
        ("y ~ [d ~ d + z1]", "its own instrument"),
        ("y ~ x + [d ~ y]", "y is a response"),
        ("y ~ x + [y ~ z1]", "y is a response"),
        ("y ~ x | 0 | d ~ z1", "leave out its bar"),
        ("y ~ x + [d ~ x]", "too few instruments"),
        ("y ~ [d + e ~ z1]", "too few instruments: 1 for 2"),
        ("y ~ [kind ~ z1]", "too few instruments: 1 for 2"),
        ("y ~ x + [d ~ I(2 * x)]", r"too few instruments.*determine I\(2 \* x\)"),
        ("y ~ [d ~ sin(firm)] | firm", "too few instruments"),
    ],
)
def test_mistakes_are_refused(data, formula, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.fit(formula, data)


@pytest.mark.parametrize("responses", [["y"], ["y", "u"], ["y", "u", "v"]])
def test_leverages_beside_two_large_effects_and_singletons(responses):
    """The stages have different numbers of responses."""
    rng = np.random.default_rng(0)
    rows = dict(zip("yuvxdezq", rng.normal(size=(8, 750)), strict=True))
    rows |= {"f": rng.integers(0, 300, 750), "h": rng.integers(0, 250, 750)}
    rows |= {"d": rows["d"] + rows["z"], "e": rows["e"] + rows["q"]}
    fits = gramfit.fit_many(
        " + ".join(responses) + " ~ x + [d + e ~ z + q] | f + h", rows, se="HC3"
    )
    alone = gramfit.fit("d ~ x + z + q | f + h", rows, se="HC3")
    first = fits[responses[-1]].first_stage["d"]
    assert first.singletons == alone.singletons > 0
    assert_allclose([*first.se, first.r2], [*alone.se, alone.r2], rtol=1e-10)


def test_an_instrument_that_explains_nothing_is_refused():
    rows = {"z": [1, 1, -1, -1] * 2, "d": [1, -1] * 4, "y": [3, 1, 4, 1, 5, 9, 2, 6]}
    with pytest.raises(gramfit.GramfitError, match="do not identify d"):
        gramfit.fit("y ~ [d ~ z]", rows)


def test_redundant_columns_are_aliased(data):
    data["twice"], data["again"] = 2 * data.d, -data.z1
    fit = gramfit.fit("y ~ x + I(2 * x) + [d + twice ~ z1 + again + z2]", data, se="HC1")
    plain = gramfit.fit("y ~ x + [d ~ z1 + z2]", data, se="HC1")
    assert fit.aliased == ("I(2 * x)", "twice")
    assert_allclose(fit.se[[0, 1, 3]], plain.se)
    assert str(fit.instrument_tests().sargan) == str(plain.instrument_tests().sargan)
    assert str(fit.instrument_tests().wu_hausman) == str(plain.instrument_tests().wu_hausman)


def test_a_negative_r_squared_is_reported(data):
    fit = gramfit.fit("I(y - 3 * d) ~ [e ~ z1]", data)
    assert fit.r2 == pytest.approx(1 - fit.rss / (len(data) * np.var(data.y - 3 * data.d)))
    assert fit.r2 < 0
    assert float(repr(fit).split("R-squared")[1].split()[0]) == pytest.approx(fit.r2, rel=1e-3)


def test_a_column_that_the_instruments_fit_exactly_gives_least_squares(data):
    fit = gramfit.fit("y ~ x + [I(2 * z1) ~ z1]", data)
    assert_allclose(fit.se, gramfit.fit("y ~ x + I(2 * z1)", data).se)
    assert fit.instrument_tests().wu_hausman.reason
    assert "no test" in repr(fit)


@pytest.mark.parametrize("options", [{}, {"se": "HC1"}, {"cluster": "firm"}])
def test_frequency_weights_are_repeated_rows(data, options):
    fit = gramfit.fit(MODEL, data, weights="repeats", weight_kind="frequency", **options)
    repeated = gramfit.fit(MODEL, data.loc[data.index.repeat(data.repeats)], **options)
    assert_same(fit, repeated)
    assert str(fit.instrument_tests().sargan) == str(repeated.instrument_tests().sargan)


def test_states_update_merge_save_and_load(data, tmp_path):
    formula = f"{MODEL} | year"
    for name, part in (("a", data[:200]), ("b", data[200:])):
        gramfit.Accumulator(formula, cluster="firm").update(part).save(tmp_path / name)
    merged = gramfit.load(tmp_path / "a") + gramfit.load(tmp_path / "b")
    assert_same(merged.solve(), gramfit.fit(formula, data, cluster="firm"))
    for smaller in ("y ~ x + d", "d ~ z1 + C(judge)", "y ~ [d ~ z1]"):
        assert_allclose(merged.solve(smaller).se, gramfit.fit(smaller, data, cluster="firm").se)
    with pytest.raises(gramfit.GramfitError, match="differ in their formula"):
        merged + gramfit.Accumulator("y ~ x + [d ~ z1] | year", cluster="firm")


@pytest.mark.parametrize("effects", ["", " | shop + year"])
def test_the_first_stage_is_the_fit_of_its_own_formula(data, effects):
    first = gramfit.fit(MODEL + effects, data, se="HC1").first_stage["d"]
    alone = gramfit.fit(f"d ~ x + z1 + C(judge){effects}", data, se="HC1")
    assert repr(first) == repr(alone)
    new = data[-9:]
    assert_allclose(first.predict(new.drop(columns=["y", "d"])), alone.predict(new))
    assert first.wald("z1 = 1").f == pytest.approx(alone.wald("z1 = 1").f)


def test_an_offset_belongs_to_the_second_stage_alone(data):
    fit = gramfit.fit("y ~ x + offset(e) + [d ~ z1]", data, se="HC1")
    plain = gramfit.fit("I(y - e) ~ x + [d ~ z1]", data, se="HC1")
    assert_same(fit, plain)
    assert_allclose(fit.predict(data), plain.predict(data) + data.e)
    assert_allclose(fit.first_stage["d"].predict(data), plain.first_stage["d"].predict(data))


def test_a_first_stage_of_a_level_has_tests_but_no_predictions(data):
    first = gramfit.fit("y ~ x + [treated ~ z1] | firm", data).first_stage["treated[T.True]"]
    alone = gramfit.fit("treated ~ x + z1 | firm", data)
    assert_allclose(*([f.r2, f.r2_within, f.wald("z1 = 1").f, f.aic] for f in (first, alone)))
    assert_allclose(first.effects()["effect"], alone.effects()["effect"])
    for call in (first.predict, lambda rows: first.plot("residuals", rows)):
        with pytest.raises(gramfit.GramfitError, match="no plain numeric column"):
            call(data)
    with pytest.raises(gramfit.GramfitError, match="no plain numeric column"):
        first.anova("y ~ x | firm")


def test_predictions_and_estimates_need_no_instruments(data):
    fit = gramfit.fit("y ~ x + [d ~ bs(z1, df=4) + C(judge) + z2]", data, se="HC1")
    x = np.column_stack([np.ones(len(data)), data.x, data.d])
    table = fit.predict_table(data[["y", "x", "d"]], residuals=True, interval="confidence")
    assert_allclose(table["prediction"], x @ fit.coef)
    assert np.sum(np.square(table["residual"])) == pytest.approx(fit.rss)
    estimate = fit.estimate(f"Intercept + {data.x[0]}*x + {data.d[0]}*d")
    assert estimate.se == pytest.approx(np.sqrt(x[0] @ fit.cov @ x[0]))
    assert table["low"][0].as_py() == pytest.approx(estimate.low)
    assert fit.wald("d = 2").f == pytest.approx(((fit["d"] - 2) / fit.se[2]) ** 2)
    for kind in ("coefficients", "fit", "residuals"):
        fit.plot(kind, data[["y", "x", "d"]], x="d" if kind == "fit" else None)


@pytest.mark.parametrize("options", [{}, {"se": "HC1"}, {"cluster": "firm"}])
def test_each_group_and_response_is_its_own_fit(data, options):
    terms = "x + [d + treated ~ z1 + z2 + C(judge)]"
    fits = gramfit.fit_many(f"y + e ~ {terms}", data, by="kind", **options)
    alone = gramfit.fit(f"e ~ {terms}", data[data.kind == "b"], **options)
    assert_same(fits["b", "e"], alone)
    at = fits.labels.index(("b", "e"))
    assert_allclose([fits.coef[at], fits.se[at]], [alone.coef, alone.se], rtol=1e-10)


def test_a_group_without_an_instrument_fails_alone(data):
    data.loc[data.kind == "a", "z1"] = 1.0
    fits = gramfit.fit_many("y ~ [d ~ z1]", data, by="kind")
    assert list(fits.status) == ["failed", "ok", "ok"]
    assert np.isnan(fits.coef[0]).all()
    assert "too few instruments" in repr(fits["a"])
    expected = gramfit.fit("y ~ [d ~ z1]", data[data.kind == "b"]).predict({"d": [1.0]})
    assert_allclose(fits.predict({"kind": ["b"], "d": [1.0]}), expected)


def test_what_assumes_least_squares_is_refused(data):
    fit, sums = gramfit.fit(MODEL, data), gramfit.Accumulator(MODEL, folds=3).update(data)
    for call in (
        fit.anova, fit.vif, lambda: fit.aic, lambda: fit.bic, sums.cross_validate,
        lambda: sums.path(gramfit.Ridge()), gramfit.fit("y ~ x", data).instrument_tests,
        lambda: gramfit.fit(MODEL, data, penalty=gramfit.Ridge(1.0)),
    ):  # fmt: skip
        with pytest.raises(gramfit.GramfitError, match="instruments"):
            call()


def test_a_solution_survives_pickling(data):
    fit = gramfit.fit("y ~ x + [d + treated ~ z1 + C(judge)] | shop + year", data, se="HC1")
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["process_pool", "dask_client"])
def test_executors_give_the_same_fit(data, engine, request, tmp_path):
    data.to_parquet(tmp_path / "rows.parquet")
    formula, executor = f"{MODEL} | shop + year", request.getfixturevalue(engine)
    fit = gramfit.fit(formula, tmp_path / "rows.parquet", se="HC1", executor=executor)
    assert_same(fit, gramfit.fit(formula, data, se="HC1"))


@pytest.mark.slow
def test_spark_gives_the_same_fit(data, spark, tmp_path):
    data.to_parquet(path := str(tmp_path / "rows.parquet"))
    fit = gramfit.fit(MODEL, spark.read.parquet(path).repartition(3), time="year")
    assert_same(fit, gramfit.fit(MODEL, data, time="year"))


def test_the_command_line_reports_the_tests(data, tmp_path, capsys):
    data.to_csv(tmp_path / "rows.csv", index=False)
    assert not run(["fit", MODEL, str(tmp_path / "rows.csv"), "--cluster", "firm"])
    report = capsys.readouterr().out
    assert "(errors: clustered by firm)" in report
    assert all(label in report for label in ("1st stage", "Wu-Hausman", "Sargan"))
    assert not run(["fit", MODEL, str(tmp_path / "rows.csv"), "--json"])
    expected = gramfit.fit(MODEL, data).instrument_tests().first_stage["d"].f
    assert json.loads(capsys.readouterr().out)["first_stage"]["d"]["f"] == pytest.approx(expected)
