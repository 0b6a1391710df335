"""Sources, executors, reports and plots, and what is refused."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.cli import run
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.glm import newton
from gramfit.parallel import progress
from tests.glm.rows import sample

ROWS = sample()
ROWS["hit"] *= ROWS.firm != 7  # So that workers must leave rows out too.
LOGIT = "hit ~ x + g + offset(z) | firm"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Sorted by the response and the level, so that no file is like the whole."""
    folder, rows = tmp_path_factory.mktemp("rows"), ROWS.sort_values(["hit", "firm"])
    for start in range(0, 600, 100):
        rows[start : start + 100].to_parquet(folder / f"{start}.parquet", index=False)
    return folder


def assert_same_logit(source, **options):
    fit = gramfit.fit(LOGIT, source, family="binomial", se="HC1", **options)
    same = gramfit.fit(LOGIT, ROWS[ROWS.firm != 7], family="binomial", se="HC1")
    assert [*fit.coef, *fit.se, fit.n] == pytest.approx([*same.coef, *same.se, same.n], rel=1e-10)


def test_sorted_files_text_and_booleans(folder, tmp_path):
    assert_same_logit(folder, threads=2)
    ROWS.assign(hit=ROWS.hit > 0).to_csv(tmp_path / "rows.csv", index=False)
    assert_same_logit(tmp_path / "rows.csv")
    assert_same_logit(ROWS.assign(hit=ROWS.hit > 0))


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["process_pool", "dask_client"])
def test_a_logit_runs_on_other_processes(request, executor, folder):
    assert_same_logit(folder, executor=request.getfixturevalue(executor))


@pytest.mark.slow
def test_a_logit_runs_on_a_dask_frame(dask_client, folder):
    import dask.dataframe as dd

    assert_same_logit(dd.read_parquet(folder), executor=dask_client)


@pytest.mark.slow
def test_a_logit_runs_on_spark(spark, folder):
    assert_same_logit(spark.read.parquet(str(folder)))


def test_missing_filtered_and_weightless_rows_are_counted():
    rows = ROWS.assign(x=ROWS.x.where(ROWS.year != 0), w=ROWS.w - 1)
    fit = gramfit.fit("count ~ x", rows, family="poisson", weights="w", where="z > 0.2", se="HC1")
    kept = rows.query("year != 0 and w > 0 and z > 0.2")
    same = gramfit.fit("count ~ x", kept, family="poisson", weights="w", se="HC1")
    assert [*fit.coef, *fit.se] == pytest.approx([*same.coef, *same.se], rel=1e-10)
    assert (fit.n, fit.dropped) == (len(kept), (rows.z > 0.2).sum() - len(kept))


def test_two_large_effects_in_long_batches_solve_the_likelihood_equations():
    rng = np.random.default_rng(0)
    x, (a, b) = rng.normal(size=40_000), rng.integers(0, 300, (2, 40_000))
    y = rng.poisson(np.exp(0.5 * x + np.sin(a) + np.cos(b))) * (a != 299)
    rows = {"x": x, "a": a, "b": b, "y": y, "d": (y == 0) * (x > 2) + np.sin(a) + b}
    fit = gramfit.fit("y ~ x + d | a + b", rows, family="poisson", cluster="a")
    kept = (a != 299) & ~((y == 0) & (x > 2))
    assert (fit.n, fit.aliased) == (kept.sum(), ("d",))
    residuals = (y - fit.predict(rows, unseen="nan"))[kept]
    scores = [x[kept] @ residuals, *(np.bincount(each[kept], residuals) for each in (a, b))]
    assert np.hstack(scores) == pytest.approx(0, abs=1e-9)


def test_wide_integers_are_not_taken_for_small_levels():
    fit = gramfit.fit("count ~ x | firm", ROWS, family="poisson")
    firms = np.array([3, 3 + 2**32, 3 - 2**32, -1, 20, 19])
    found = fit.predict({"x": 0.0, "firm": firms}, unseen="nan")
    assert np.isnan(found).tolist() == [False, True, True, True, True, False]


def test_fractional_counts_get_robust_errors_unless_others_are_asked_for():
    fit = gramfit.fit("cost ~ x", ROWS, family="poisson")
    assert (fit.se_kind, "fractions" in fit.notes[0]) == ("HC1", True)
    assert gramfit.fit("cost ~ x", ROWS, family="poisson", se="classical").se_kind == "classical"
    assert gramfit.fit("count ~ x", ROWS, family="poisson").se_kind == "classical"
    assert gramfit.fit("share ~ x", ROWS, family="binomial", se="HC1").se_kind == "HC1"


def test_a_saturated_model_has_classical_errors():
    """Woolf's formula for the error of a log odds ratio."""
    table = {"x": [0, 1], "y": [0.25, 0.6], "n": [40, 50]}
    fit = gramfit.fit("y ~ x", table, family="binomial", weights="n")
    assert fit["x"] == pytest.approx(np.log(30 * 30 / (10 * 20)))
    assert fit.se[1] == pytest.approx(np.sqrt(1 / 10 + 1 / 30 + 1 / 30 + 1 / 20))
    assert (fit.wald("x").p, fit.notes) == (pytest.approx(fit.p[1]), ())
    assert fit.digits == 10


def test_the_report_the_dict_and_the_command(folder, capsys):
    fit = gramfit.fit("hit ~ x + g", ROWS, family="binomial", link="probit")
    text = repr(pickle.loads(pickle.dumps(fit)))
    assert all(words in text for words in ("binomial, probit link", "Wald chi2(3)", " z "))
    assert "R-squared" not in text
    assert "Deviance" in fit._repr_html_()
    words = ["fit", "hit ~ x + g", str(folder), "--family", "binomial", "--link", "probit"]
    assert run([*words, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["family"], found["r2"]) == ("binomial", None)
    assert [*found["coef"], found["aic"]] == pytest.approx([*fit.coef, fit.aic])
    assert run([*words, "--by", "year"]) != 0
    assert "family" in capsys.readouterr().err


def test_the_progress_bar_names_the_pass(folder, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    gramfit.fit("hit ~ x", folder, family="binomial", progress=True)
    assert "Pass 3" in capsys.readouterr().err


def test_plots_are_on_the_scale_of_the_response():
    pytest.importorskip("matplotlib")
    fit = gramfit.fit("hit ~ x + offset(z)", ROWS, family="binomial")
    x, curve = fit.plot("fit", ROWS).axes[0].lines[0].get_data()
    assert curve == pytest.approx(fit.predict({"x": x, "z": ROWS.z.median()}), abs=1e-3)
    assert fit.plot("residuals", ROWS).axes
    assert fit.plot("coefficients").axes


@pytest.mark.parametrize(
    ("formula", "options", "error", "said"),
    [
        ("hit ~ x", {"family": "logit"}, FormulaError, 'binomial" and link="logit"'),
        ("hit ~ x", {"family": "normal"}, FormulaError, 'Use "binomial"'),
        ("hit ~ x", {"link": "logit"}, FormulaError, "needs a family"),
        ("hit ~ x", {"family": "poisson", "link": "logit"}, FormulaError, "Use 'log'"),
        ("hit ~ x", {"family": "poisson", "penalty": gramfit.Ridge(1)}, FormulaError, "penalty"),
        ("hit ~ x", {"family": "poisson", "save": "never"}, FormulaError, "Leave out save="),
        ("count ~ x + x:count", {"family": "poisson"}, FormulaError, "response and in a term"),
        ("count ~ [x ~ z]", {"family": "poisson"}, FormulaError, "Instruments cannot"),
        ("count ~ x", {"family": "binomial"}, DataError, "must be 0 or 1"),
        ("share ~ x", {"family": "binomial"}, DataError, "number of trials"),
        ("x ~ z + offset(z)", {"family": "poisson"}, DataError, "x reaches -1.9"),
        ("count ~ x", {"family": "gamma"}, DataError, "reaches 0, and"),
        ("hit ~ x", {"family": "binomial", "where": "hit == 1"}, DataError, "1 in every row"),
        ("hit ~ x", {"family": "binomial", "where": "hit == 2"}, DataError, "no rows"),
        ("hit ~ z | x", {"family": "binomial"}, DataError, "No rows are left"),
    ],
)
def test_refusals_name_their_cause(formula, options, error, said):
    with pytest.raises(error, match=said):
        gramfit.fit(formula, ROWS, **options)


def test_keywords_of_other_libraries_are_answered_with_the_right_spelling():
    for function in gramfit.fit, gramfit.fit_many:
        with pytest.raises(FormulaError, match=r"offset\(column\)"):
            function("count ~ x", ROWS, offset="z")
    with pytest.raises(FormulaError, match=r"offset\(log\(column"):
        gramfit.fit("count ~ x", ROWS, family="poisson", exposure=ROWS.exposure)
    with pytest.raises(FormulaError, match=r"solve\(lags="):
        gramfit.Accumulator("count ~ x", time="year", lags=2)


@pytest.mark.parametrize("terms", ["offset(log(year))", "offset(z) + offset(log(year))"])
@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_zero_exposure_is_blamed_on_the_offset(terms, family):
    with pytest.raises(DataError, match=r"offset .*log\(year\) is -inf .* year is 0\. .*where="):
        gramfit.fit(f"count ~ x + {terms}", ROWS, family=family)


def test_whatever_has_only_one_pass_refuses():
    with pytest.raises(FormulaError, match="read only once"):
        gramfit.fit("hit ~ x", iter([pa.table(ROWS)]), family="binomial")
    with pytest.raises(FormulaError, match="keeps only sums"):
        gramfit.Accumulator("hit ~ x", family="binomial")
    with pytest.raises(FormulaError, match="fit_many"):
        gramfit.fit_many("hit ~ x", ROWS, by="g", family="binomial")
    fit = gramfit.fit("hit ~ x + g", ROWS, family="binomial")
    with pytest.raises(FormulaError, match="compare the deviances"):
        fit.anova("hit ~ x")
    with pytest.raises(FormulaError, match="confidence"):
        fit.predict_table(ROWS, interval="prediction")


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(newton, "MOST_PASSES", 2)
    with pytest.raises(DataError, match="did not converge in 2 passes, in x"):
        gramfit.fit("hit ~ x", ROWS, family="binomial")


def test_rows_that_change_between_passes_are_refused(monkeypatch):
    z, maximise = ROWS.z.to_numpy(copy=True), newton.Newton.maximise
    monkeypatch.setattr(newton.Newton, "maximise", lambda self: z[:50].fill(0) or maximise(self))
    rows = {"hit": ROWS.hit.to_numpy(), "z": z}
    with pytest.raises(DataError, match="does not change"):
        gramfit.fit("hit ~ z", rows, family="binomial", where="z > 0.1")
