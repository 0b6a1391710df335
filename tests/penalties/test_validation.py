import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn import linear_model
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_score

import gramfit
from gramfit import ElasticNet, GramfitError, Lasso, Ridge

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def by_fold(formula, data, folds=5, **options):
    return gramfit.Accumulator(formula, folds=folds, fold_by="fold", **options).update(data)


def scores(model, x, y, fold):
    return -cross_val_score(model, x, y, cv=PredefinedSplit(fold), scoring="neg_mean_squared_error")


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_a_path_matches_scikit_learn_with_weights_nulls_and_offsets(awkward, l1_ratio):
    halves = (by_fold(awkward.formula, awkward.table[h : h + 300], weights="w") for h in (0, 300))
    penalty = Lasso() if l1_ratio == 1 else ElasticNet(l1_ratio=l1_ratio)
    found = gramfit.merge(halves).cross_validate(penalty=penalty)
    twin = linear_model.ElasticNetCV(l1_ratio=l1_ratio, cv=awkward.splits, tol=1e-14)
    twin.fit(awkward.near, awkward.y, sample_weight=awkward.w)
    assert [each.alpha for each in found.candidates] == pytest.approx(twin.alphas_, rel=1e-12)
    assert found.fold_mse == pytest.approx(twin.mse_path_, rel=1e-9)
    assert found.mse == pytest.approx(twin.mse_path_.mean(axis=1), rel=1e-9)
    assert found.se == pytest.approx(twin.mse_path_.std(axis=1, ddof=1) / np.sqrt(5), rel=1e-8)
    assert found.best.alpha == found.fit.penalty.alpha == pytest.approx(twin.alpha_, rel=1e-12)
    assert found.fit.coef[1:] == pytest.approx(twin.coef_, rel=1e-9)
    assert (found.fit.dropped, found.notes) == (600 - len(awkward.y), ())


def test_subsets_and_alphas_are_chosen_together(awkward):
    subsets = {"y ~ a": [0], "y ~ a + b + g": [0, 1, 5, 6]}
    state = by_fold(awkward.formula, awkward.table, weights="w")
    found = state.cross_validate(subsets, penalty=Ridge([1, 500]))
    x, y, w, expected = awkward.near, awkward.y, awkward.w, {}
    for formula, alpha in [(formula, alpha) for formula in subsets for alpha in (500, 1)]:
        chosen, errors = x[:, subsets[formula]], []
        for train, test in awkward.splits:
            twin = linear_model.Ridge(alpha).fit(chosen[train], y[train], w[train])
            errors += [
                mean_squared_error(y[test], twin.predict(chosen[test]), sample_weight=w[test])
            ]
        expected[formula, Ridge(alpha)] = np.mean(errors)
    assert dict(zip(found.candidates, found.mse, strict=True)) == pytest.approx(expected, rel=1e-9)
    assert found.best == min(expected, key=expected.get)
    assert found.to_arrow().column_names == ["formula", "alpha", "mse", "se", "best"]
    assert [line.split()[0] for line in str(found).splitlines() if "best" in line] == ["y"]


def test_a_degree_is_chosen_far_from_zero():
    rng = np.random.default_rng(1)
    t, fold = rng.uniform(-1, 1, 400) + 1.7e9, np.arange(400) * 5 // 400
    t.sort()  # So that each fold has a centre of its own.
    near = t - 1.7e9
    y = 4 * near**3 - near + rng.normal(size=400) / 10
    formulas = [f"y ~ poly(t, {degree})" for degree in range(1, 7)]
    found = by_fold(formulas[-1], {"t": t, "y": y, "fold": fold}).cross_validate(formulas)
    plain = linear_model.LinearRegression()
    expected = [scores(plain, np.vander(near, d + 1)[:, :-1], y, fold) for d in range(1, 7)]
    assert found.fold_mse == pytest.approx(np.array(expected), rel=1e-9)
    assert found.best == formulas[np.mean(expected, axis=1).argmin()] == "y ~ poly(t, 3)"
    assert len(found.fit.coef) == 4


def test_a_number_of_harmonics_is_chosen():
    rng = np.random.default_rng(2)
    t, fold = rng.uniform(0, 240, 300), rng.integers(0, 5, 300)
    waves = np.column_stack([f(np.pi * j * t / 12) for j in (1, 2, 3, 4) for f in (np.cos, np.sin)])
    y = waves[:, :4].sum(axis=1) + rng.normal(size=300)
    formulas = [f"y ~ fourier(t, period=24, n={order})" for order in (1, 2, 3, 4)]
    found = by_fold(formulas[-1], {"t": t, "y": y, "fold": fold}).cross_validate(formulas)
    expected = [
        scores(linear_model.LinearRegression(), waves[:, :k], y, fold) for k in (2, 4, 6, 8)
    ]
    assert found.fold_mse == pytest.approx(np.array(expected), rel=1e-9)


def test_large_folds_summed_by_the_fast_kernel_match_scikit_learn():
    rng, n = np.random.default_rng(3), 120_000
    x, fold = rng.normal(size=(n, 12)) + 1000, rng.integers(0, 3, n)
    y = x @ np.linspace(0, 1, 12) + rng.normal(size=n)
    data = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y, "fold": fold}
    found = by_fold("y ~ .", data, folds=3).cross_validate(penalty=Ridge(1000))
    expected = scores(linear_model.Ridge(1000), x, y, fold)
    assert found.fold_mse[0] == pytest.approx(expected, rel=1e-10)


def test_a_wild_row_does_not_spoil_the_fit_that_leaves_it_out():
    rng = np.random.default_rng(4)
    x, z, y = rng.normal(size=(3, 100))
    z[0], fold = 1e18, np.arange(100) % 5
    state = by_fold("y ~ x + z", {"x": x, "z": z, "y": y, "fold": fold})
    expected = scores(linear_model.LinearRegression(), np.c_[x, z], y, fold)[0]
    assert state.cross_validate().fold_mse[0, 0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("penalty", "twin"),
    [(None, linear_model.LinearRegression()), (Ridge(2), linear_model.Ridge(2))],
)
def test_a_level_in_one_fold_has_coefficient_zero_there_and_is_noted(penalty, twin):
    rng = np.random.default_rng(5)
    g, fold, y = rng.choice(["a", "c"], 60), np.arange(60) % 3, rng.normal(size=60)
    g[[1, 4]] = "b"
    found = by_fold("y ~ g", {"g": g, "y": y, "fold": fold}).cross_validate(penalty=penalty)
    expected = scores(twin, 1.0 * np.c_[g == "b", g == "c"], y, fold)
    assert found.fold_mse[0] == pytest.approx(expected, rel=1e-10)
    assert "Of the 5 folds, 2 had no rows" in found.notes[0]
    assert "levels of g, 1 occurred in only one fold" in found.notes[1]
    assert ("taken as zero" in str(found)) == (penalty is None)


def test_many_identical_rows_are_noted():
    rng = np.random.default_rng(6)
    data = {"x": rng.integers(0, 9, 5000), "y": rng.integers(0, 2, 5000), "z": rng.random(5000)}
    repeated, distinct = (
        gramfit.Accumulator(formula, folds=5).update(data).cross_validate().notes
        for formula in ("y ~ x", "y ~ x + z")
    )
    assert "fold_by=" in repeated[-1]
    assert distinct == ()


@pytest.mark.parametrize(
    ("formula", "options", "candidates", "message"),
    [
        ("y ~ a + b", {}, ["y ~ a", "b ~ a"], "same response"),
        ("y ~ a + b", {}, [], "must be formulas"),
        ("y ~ a + b", {}, Lasso(), "penalty="),
        ("y + b ~ a", {}, None, "several responses"),
        ("y ~ a | g", {}, None, "fixed effects"),
        ("y ~ a", {"where": "fold == 2"}, None, "at least two folds"),
        ("y ~ a", {"where": "fold > 9"}, None, "no rows"),
    ],
)
def test_what_cannot_be_scored_is_refused(awkward, formula, options, candidates, message):
    with pytest.raises(GramfitError, match=message):
        by_fold(formula, awkward.table, **options).cross_validate(candidates)


def test_the_chosen_fit_keeps_its_clustered_errors():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    data = pd.DataFrame({"x": x, "y": x + noise, "firm": np.arange(300) % 20})
    state = gramfit.Accumulator("y ~ x", folds=3, cluster="firm").update(data)
    theirs = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data["firm"]})
    assert state.cross_validate(["y ~ 1", "y ~ x"]).fit.se == pytest.approx(theirs.bse, rel=1e-9)
