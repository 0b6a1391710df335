"""Scores, against scikit-learn's metrics."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import gramfit
from tests.prediction.kinds_of_fit import KINDS, fit_of, rows_of

DEVIANCES = {
    "binomial": lambda y, mean, **weights: 2 * metrics.log_loss(y, mean, **weights),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
}


def assert_as_sklearn(score, y, predicted, weights=None):
    expected = [
        metric(y, predicted, sample_weight=weights)
        for metric in (
            metrics.root_mean_squared_error,
            metrics.mean_absolute_error,
            metrics.r2_score,
        )
    ]
    assert score.n == len(y)
    assert [score.rmse, score.mae, score.r2] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_scores_as_in_scikit_learn(kind):
    fit, new, options = fit_of(kind), rows_of(1), KINDS[kind][1]
    score = fit.score(new.to_batches(250))
    frame = new.to_pandas().assign(predicted=fit.predict(new, unseen="nan")).dropna()
    y = frame[fit.response].astype(float)
    weights = frame.eval(options["weights"]) if "weights" in options else None
    assert len(y) > 500
    assert_as_sklearn(score, y, frame.predicted, weights)
    if fit.family:
        mean = DEVIANCES[fit.family](y, frame.predicted, sample_weight=weights)
        assert score.deviance / score.weight_sum == pytest.approx(mean, rel=1e-12)
    else:
        assert math.isnan(score.deviance)


def test_rows_that_are_left_out_are_counted_and_said():
    fit = gramfit.fit("y ~ x + g", rows_of(0), where="o > 0.1", weights="w")
    new = {
        "x": [0, 1, None, 0, 0, 0, 0, 0],
        "y": [1, 5, 1, None, 1, 1, 1, 1],
        "g": ["north"] * 4 + ["west"] + ["north"] * 3,
        "o": [1, 1, 1, 1, 1, 0, 1, 1],
        "w": [1, 3, 1, 1, 1, 1, 0, None],
    }
    score = fit.score(new)
    assert_as_sklearn(score, [1, 5], fit.predict({"x": [0, 1], "g": "north"}), [1, 3])
    assert str(score).splitlines()[0] == (
        "Rows       2 scored; left out 1 filtered out by where=, 3 with a missing value, "
        "1 with an unseen level, 1 with zero weight"
    )
    assert fit.score(new, filtered="predict").n == 3


def test_a_mean_far_from_zero_costs_r2_no_digits():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    rows = pa.table({"x": x, "y": 1e13 + x + rng.normal(size=300)})
    score = gramfit.fit("y ~ x", rows).score(rows.to_batches(70))
    xs, ys = ([*map(Fraction, rows[name].to_pylist())] for name in "xy")
    xs, ys = ([value - sum(own) / 300 for value in own] for own in (xs, ys))
    exact = np.dot(xs, ys) ** 2 / np.dot(xs, xs) / np.dot(ys, ys)
    assert score.r2 == pytest.approx(float(exact), rel=1e-13)


class PicklingExecutor(ThreadPoolExecutor):
    def submit(self, *call):
        return super().submit(*pickle.loads(pickle.dumps(call)))


@pytest.mark.parametrize("kind", ["poisson", "smooth and effects", "instruments", "ridge"])
def test_an_executor_gives_the_same_score(kind):
    fit, parts = fit_of(kind), [rows_of(1), rows_of(2)]
    with PicklingExecutor(2) as executor:
        score = fit.score(parts, executor=executor)
    assert score.to_dict() == fit.score(parts, threads=2).to_dict()


@pytest.mark.parametrize("has_executor", [False, True])
def test_groups_are_scored_together_and_apart(has_executor):
    fits = gramfit.fit_many("y + cost ~ x", rows_of(0), by="g", weights="w", se="HC1")
    frame = rows_of(1).to_pandas()
    frame.loc[:2, "g"] = ["west", "west", None]
    with PicklingExecutor(2) as executor:
        options = {"response": "cost", "executor": executor if has_executor else None}
        score = fits.score([frame[:300], frame[300:]], **options)
    frame = frame.assign(predicted=fits.predict(frame, response="cost", unseen="nan")).dropna()
    assert_as_sklearn(score, frame.cost, frame.predicted, frame.w)
    assert score.counts.causes == {"missing": 1, "unseen": 2}
    assert list(score.groups) == [("north", "cost"), ("south", "cost"), ("été", "cost")]
    for label, own in frame.groupby("g"):
        assert_as_sklearn(score.groups[label, "cost"], own.cost, own.predicted, own.w)
    assert str(score).startswith("Group ")


def test_one_of_several_responses_is_scored():
    fits, new = gramfit.fit_many("y + cost ~ x", rows_of(0)), rows_of(1)
    assert_as_sklearn(fits.score(new, response="cost"), new["cost"], fits["cost"].predict(new))
    with pytest.raises(gramfit.GramfitError, match="chooses none of the responses"):
        fits.score(new)


@pytest.mark.parametrize(
    ("kind", "rows", "message"),
    [
        ("weights", {"x": [1], "w": [1]}, "no column 'y', which a score needs"),
        ("weights", {"x": [1], "y": [1]}, "no column 'w', which a score needs"),
        ("weights", {"x": [1], "y": [1], "w": [-2]}, "weight w / 2 is -1"),
        (
            "weights",
            {"x": [1], "y": [1], "w": [1], "o": [0]},
            'no rows.*filtered="predict"',
        ),
        ("HAC", pa.table({"x": [1], "y": [1]})[:0], "no rows to score"),
        ("gamma", {"x": [1], "o": [0.5], "cost": [0]}, "cost reaches 0"),
    ],
)
def test_rows_that_cannot_be_scored_are_refused(kind, rows, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        fit_of(kind).score(rows)


def test_a_row_without_a_prediction_is_null_so_that_sql_skips_it(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    rows = {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8], "g": ["a"] * 4}
    new = {"x": [0, None, 10], "y": [None, 1, 22.7], "g": ["a"] * 3}
    fit = gramfit.fit("y ~ x", rows)
    table = fit.predict_table(new, residuals=True, interval="confidence")
    assert [column.null_count for column in table] == [1, 2, 1, 1]
    assert np.isnan(fit.predict(new)[1])
    for each in (fit, gramfit.fit_many("y ~ x", rows, by="g")):
        each.predict_to(new, tmp_path / "out.parquet")
        mean = duckdb.read_parquet(str(tmp_path / "out.parquet")).aggregate("avg(prediction)")
        assert mean.fetchall()[0][0] == pytest.approx((0.7 + 22.7) / 2)


def test_long_labels_are_shortened_where_they_are_shown():
    north, south = ("x" * 200 + name for name in ("north", "south"))
    rows = {"g": [north, south] * 3, "y": [1, 2, 3, 5, 8, 13]}
    score = gramfit.fit_many("y ~ 1", rows, by="g").score(rows)
    assert list(score.groups) == [north, south]
    lines = str(score).splitlines()
    assert [line.split()[0][-5:] for line in lines[1:3]] == ["north", "south"]
    assert max(map(len, lines)) <= 100
