"""Each group's numbers are those of its own rows, in the arrays and in its Fit."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import gramfit
from gramfit.estimators.groups import batches


def assert_matches(fits, label, theirs):
    at, fit, names = fits.labels.index(label), fits[label], list(fits.names)
    assert fit.names == fits.names
    expected = {
        "coef": theirs.params[names], "se": theirs.bse[names], "t": theirs.tvalues[names],
        "n": theirs.nobs, "df_resid": theirs.df_resid, "rss": theirs.ssr, "r2": theirs.rsquared,
        "sigma": np.sqrt(theirs.scale),
    }  # fmt: skip
    for name, value in expected.items():
        assert_allclose(getattr(fits, name)[at], value, rtol=1e-9, err_msg=name)
        assert_allclose(getattr(fit, name), value, rtol=1e-9, err_msg=name)
    assert_allclose([fits.p[at], fit.p], [theirs.pvalues[names]] * 2, rtol=1e-7, atol=1e-300)
    assert fits.status[at] == "ok"


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x:z", "y ~ x * g", "y ~ 0 + g + z"])
def test_weighted_groups_agree_with_statsmodels(rows, formula):
    fits = gramfit.fit_many(formula, rows, by="store", weights="w", where="z > -2")
    assert fits.labels == tuple("abcdef")
    for store, own in rows[rows.z > -2].groupby("store"):
        assert_matches(fits, store, smf.wls(formula, own, weights=own.w).fit())


def test_several_columns_and_responses_make_tuples(rows):
    fits = gramfit.fit_many("y + v ~ x + g", rows, by=["year", "store"])
    assert fits.labels[:3] == ((2020, "a", "y"), (2020, "a", "v"), (2020, "b", "y"))
    assert len(fits) == 36
    for year, store, response in fits.labels[::5]:
        own = rows[(rows.year == year) & (rows.store == store)]
        assert_matches(fits, (year, store, response), smf.ols(f"{response} ~ x + g", own).fit())


@pytest.mark.parametrize("se", ["classical", "HC1"])
def test_responses_share_their_rows(rows, se):
    gappy = rows.assign(v=rows.v.mask(rows.z > 1))
    fits = gramfit.fit_many("y + v ~ x + z", gappy, se=se)
    assert fits.labels == ("y", "v")
    for response in fits:
        model = smf.ols(f"{response} ~ x + z", gappy.dropna())
        theirs = model.fit(cov_type=se.replace("classical", "nonrobust"), use_t=True)
        assert_matches(fits, response, theirs)
        assert fits[response].response == response


def test_frequency_weights_stand_for_repeated_rows(rows):
    kept = rows[rows.till > 0]
    fits = gramfit.fit_many("y ~ x", rows, by="store", weights="till", weight_kind="frequency")
    repeated = kept.loc[kept.index.repeat(kept.till)]
    theirs = smf.ols("y ~ x", repeated[repeated.store == "b"]).fit()
    assert_allclose([fits.se[1], fits["b"].se], [theirs.bse] * 2, rtol=1e-9)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_split_into_runs_changes_nothing(rows, monkeypatch, threads):
    whole = gramfit.fit_many("y ~ x * g", rows, by="store:till")
    monkeypatch.setattr(batches, "_BATCH_CELLS", 500)
    in_runs = gramfit.fit_many("y ~ x * g", rows, by="store:till", threads=threads)
    assert len(set(whole.status)) > 2
    assert list(in_runs.status) == list(whole.status)
    assert_allclose(in_runs.coef, whole.coef, rtol=1e-13)


def test_a_group_predicts_and_tests_as_its_own_rows_do(rows):
    own = rows[rows.store == "c"].dropna()
    formula = "y ~ bs(z, knots=[-0.5, 0.5], domain=[-5, 5]) + x * g"
    theirs = smf.ols(formula.replace("domain=[-5, 5]", "lower_bound=-5, upper_bound=5"), own).fit()
    fit = gramfit.fit_many(formula, rows, by="store")["c"]
    assert_allclose(fit.predict(own.drop(columns="store")), theirs.fittedvalues, rtol=1e-9)
    expected = theirs.compare_f_test(smf.ols("y ~ x", own).fit())[0]
    assert_allclose([fit.anova("y ~ x")["Added"].f, fit.aic], [expected, theirs.aic], rtol=1e-9)


def test_states_merge_subtract_load_and_solve_sub_models(rows, tmp_path):
    gone = rows.store == "a"
    parts = (rows[~gone][:300], rows[gone], rows[~gone][300:])
    a, b, c = (gramfit.Accumulator("y ~ z + x", by="store").update(part) for part in parts)
    (a + b + c - b).save(tmp_path / "state")
    state = gramfit.load(tmp_path / "state")
    fits = state.solve_many("y ~ x")
    state.update(rows)  # Which must not reach fits that are already made.
    assert fits.labels == tuple("bcdef")
    assert "a" not in fits
    assert_matches(fits, "d", smf.ols("y ~ x", rows[rows.store == "d"]).fit())


def test_fit_many_saves_its_sums(rows, tmp_path):
    gramfit.fit_many("y ~ x", rows, by="store", save=tmp_path / "state")
    fits = gramfit.load(tmp_path / "state").solve_many()
    assert_matches(fits, "d", smf.ols("y ~ x", rows[rows.store == "d"]).fit())


@pytest.mark.parametrize("by", ["store", None])
def test_clustered_errors_are_each_groups_own(rows, by):
    fits = gramfit.fit_many("y + v ~ x + g", rows, by=by, cluster="till")
    own = rows.dropna().query("store == 'e'") if by else rows.dropna()
    theirs = smf.ols("v ~ x + g", own).fit(
        cov_type="cluster", cov_kwds={"groups": own.till}, use_t=True
    )
    assert_matches(fits, ("e", "v") if by else "v", theirs)


@pytest.mark.parametrize("by", ["store", None])
def test_fixed_effects_are_each_groups_own(rows, by):
    fits = gramfit.fit_many("y + v ~ x + z | till + year", rows, by=by)
    own = rows[rows.store == "e"] if by else rows
    assert fits.names == ("x", "z")
    theirs = smf.ols("v ~ x + z + C(till) + C(year)", own).fit()
    assert_matches(fits, ("e", "v") if by else "v", theirs)


def test_a_penalty_applies_to_each_group_and_response(rows):
    fits = gramfit.fit_many("y + v ~ x + z", rows, by="store", penalty=gramfit.Ridge(30.0))
    own = rows[rows.store == "a"].dropna()
    theirs = Ridge(30.0).fit(own[["x", "z"]], own.v)
    expected = [theirs.intercept_, *theirs.coef_]
    assert_allclose([fits.coef[1], fits["a", "v"].coef], [expected] * 2, rtol=1e-9)
    assert np.isnan(fits.se).all()
    assert set(fits.status) == {"ok"}


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ x", {"by": "store", "se": "HC1"}, "only once"),
        ("y + v ~ x", {"se": "HC1"}, "only once"),
        ("y ~ x", {"by": "store", "se": "robust"}, "unknown"),
        ("y ~ x", {"by": "store", "penalty": 0.1}, "penalty"),
    ],
)
def test_what_cannot_be_done_is_refused_before_reading(rows, formula, options, said):
    read = []
    with pytest.raises(gramfit.GramfitError, match=said):
        gramfit.fit_many(formula, (read.append(1) or rows for _ in range(3)), **options)
    assert len(read) <= 1  # The first chunk may be opened for its columns.


def test_sums_alone_never_stand_in_for_robust_errors(rows):
    with pytest.raises(gramfit.GramfitError, match="residual"):
        gramfit.Accumulator("y ~ x", by="store").update(rows).solve_many(se="HC0")
