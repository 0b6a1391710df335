import importlib
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gramfit
from gramfit.sklearn import GramRegressor

RNG = np.random.default_rng(0)
NAMES = ["y0", "a b", "`", "sample_weight"]  # None may be mistaken for anything but a name.
X = RNG.normal(size=(3000, 4)) + 5
Y = X @ RNG.normal(size=(4, 3)) + RNG.normal(size=(3000, 3))
W = RNG.uniform(0, 3, 3000)
TIGHT = {"tol": 1e-14, "max_iter": 100_000}


def polars_in_chunks(x):
    halves = (pl.DataFrame(half, schema=NAMES, orient="row") for half in np.split(x, [1234]))
    return pl.concat(halves, rechunk=False)


CONTAINERS = [
    pytest.param(np.ascontiguousarray, id="C"),
    pytest.param(np.asfortranarray, id="Fortran"),
    pytest.param(lambda x: pd.DataFrame(x, columns=NAMES, index=-np.arange(len(x))), id="pandas"),
    pytest.param(lambda x: pd.DataFrame(x, columns=NAMES).astype("Float64"), id="nullable"),
    pytest.param(polars_in_chunks, id="Polars"),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
def test_passes_the_checks_of_scikit_learn(penalty):
    results = check_estimator(GramRegressor(penalty=penalty))
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one", "several"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("options", "twin"),
    [
        ({}, linear_model.LinearRegression()),
        ({"penalty": "l2", "alpha": 70}, linear_model.Ridge(70)),
        ({"penalty": gramfit.Lasso(0.3)}, linear_model.Lasso(0.3, **TIGHT)),
        (
            {"penalty": "elasticnet", "l1_ratio": 0.2},
            linear_model.ElasticNet(l1_ratio=0.2, **TIGHT),
        ),
    ],
)
def test_matches_scikit_learn(options, twin, fit_intercept, y):
    ours = GramRegressor(fit_intercept=fit_intercept, **options).fit(X, y, W)
    twin.set_params(fit_intercept=fit_intercept).fit(X, y, W)
    assert ours.coef_ == pytest.approx(twin.coef_, rel=1e-9)
    assert ours.intercept_ == pytest.approx(twin.intercept_, rel=1e-9)
    assert ours.predict(X) == pytest.approx(twin.predict(X), abs=1e-9)


@pytest.mark.parametrize("hold", CONTAINERS)
def test_every_container_gives_the_same_fit(hold):
    ours = GramRegressor().fit(hold(X), Y, W)
    twin = linear_model.LinearRegression().fit(X, Y, W)
    assert ours.predict(hold(X)) == pytest.approx(twin.predict(X), abs=1e-11)
    assert list(getattr(ours, "feature_names_in_", [])) == list(getattr(hold(X), "columns", []))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_booleans_and_integers_are_numbers(frame):
    columns = {"flag": X[:, 0] > 5, "count": X[:, 1].astype(np.int16), "x": X[:, 2]}
    twin = linear_model.LinearRegression().fit(np.column_stack([*columns.values()]), Y)
    assert GramRegressor().fit(frame(columns), Y).coef_ == pytest.approx(twin.coef_, rel=1e-10)
    with pytest.raises(ValueError, match="north"):
        GramRegressor().fit(frame({"x": ["north", "south"]}), [1, 2])


@pytest.mark.parametrize("hold", CONTAINERS)
@pytest.mark.parametrize(("bad", "message"), [(np.nan, "X, in column .* NaN"), (np.inf, "inf")])
def test_a_value_that_is_not_finite_is_an_error_even_at_zero_weight(hold, bad, message):
    x, w = X.copy(), W.copy()
    x[2000, 1], w[2000] = bad, np.isinf(bad)
    with pytest.raises(ValueError, match=message):
        GramRegressor().fit(hold(x), Y, w)


@pytest.mark.parametrize("hold", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame])
def test_the_whole_is_never_copied(hold):
    x = np.random.default_rng(1).random((500_000, 10), np.float32)
    held, y = hold(x), x[:, 0].copy()
    GramRegressor().fit(held[:5000], y[:5000])
    tracemalloc.start()
    try:
        GramRegressor(threads=1).fit(held, y)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 5
    finally:
        tracemalloc.stop()


def test_partial_fits_equal_one_fit_and_survive_pickling_and_errors():
    ours = GramRegressor().partial_fit(X[:2], Y[:2]).partial_fit(X[2:900], Y[2:900], W[2:900])
    with pytest.raises(ValueError, match="y contains NaN"):
        ours.partial_fit(X[:5], np.r_[Y[:4], [[np.nan] * 3]])
    ours = pickle.loads(pickle.dumps(ours)).partial_fit(X[900:], Y[900:])
    twin = linear_model.LinearRegression().fit(X, Y, np.r_[1, 1, W[2:900], np.ones(2100)])
    assert ours.coef_ == pytest.approx(twin.coef_, rel=1e-11)
    assert ours.n_samples_seen_ == 3000


def test_partial_fit_continues_from_fit():
    ours = GramRegressor().fit(X[:99], Y[:99]).partial_fit(X[99:], Y[99:])
    assert ours.coef_ == pytest.approx(linear_model.LinearRegression().fit(X, Y).coef_, rel=1e-11)
    with pytest.raises(ValueError, match="sample_weight=1"):
        ours.partial_fit(X, Y, W)
    with pytest.raises(ValueError, match="targets"):
        ours.partial_fit(X, Y[:, 0])


def test_a_grid_search_over_a_pipeline_scores_as_ridge_does():
    def search(model):
        pipeline = make_pipeline(StandardScaler(), model)
        grid = {f"{pipeline.steps[-1][0]}__alpha": [0.1, 30, 1000]}
        return GridSearchCV(pipeline, grid).fit(X, Y[:, 0]).cv_results_["mean_test_score"]

    assert search(GramRegressor(penalty="l2")) == pytest.approx(search(linear_model.Ridge()))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"penalty": "lasso"}, (X, Y), '"l1"'),
        ({"penalty": "l1", "alpha": -1}, (X, Y), "not negative"),
        ({}, (X, Y[1:]), "inconsistent numbers of samples"),
        ({}, (X, Y, -W), "negative"),
        ({}, (np.ma.masked_less(X, 3), Y), "masked"),
    ],
)
def test_bad_input_is_a_value_error(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        GramRegressor(**options).fit(*arguments)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "gramfit.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[sklearn\]"'):
        importlib.import_module("gramfit.sklearn")


def test_a_float_index_does_not_choose_the_rows_to_predict():
    X = pd.DataFrame({"x": [0, 1, 2, 3]}, index=[-2.5, -0.5, 0.5, 2.5])
    predicted = GramRegressor().fit(X, [1, 3, 2, 5]).predict(X)
    assert predicted == pytest.approx([1.1, 2.2, 3.3, 4.4])
