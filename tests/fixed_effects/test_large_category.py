"""A large category before the bar gives what its dummies give, without solving for them all."""

import pickle

import numpy as np
import pytest
import statsmodels.formula.api as smf

import gramfit
from gramfit.solve import large_category
from gramfit.solve.basis import Basis
from tests.exact import exact_fit
from tests.fixed_effects.panels import market


@pytest.fixture(autouse=True)
def few_levels_are_many(monkeypatch):
    monkeypatch.setattr(large_category, "_MANY_LEVELS", 20)


@pytest.fixture
def no_dense_solve(monkeypatch):
    def gram(basis, *arguments, _gram=Basis.gram):
        assert basis.size < 20
        return _gram(basis, *arguments)

    monkeypatch.setattr(Basis, "gram", gram)


ROWS = market(0, singletons=3)
FORMULAS = [
    "y ~ C(worker)",
    "y ~ x + C(worker) + z",
    "y ~ C(worker, ref=5) + C(job) + x * z",
    "y ~ 0 + x + C(worker) + C(job)",
]


def by_statsmodels(formula, fit, **options):
    """Its fit, and the place there of each of ours."""
    theirs = smf.wls(formula.replace("ref=5", "Treatment(5)"), ROWS, weights=ROWS.w).fit(**options)
    names = [name.replace("Treatment(5)", "ref=5") for name in theirs.params.index]
    return theirs, [names.index(name) for name in fit.names]


@pytest.mark.usefixtures("no_dense_solve")
@pytest.mark.parametrize("formula", FORMULAS)
def test_estimates_report_and_predictions(formula):
    fit = pickle.loads(pickle.dumps(gramfit.fit(formula, ROWS, weights="w")))
    theirs, at = by_statsmodels(formula, fit)
    assert fit.coef == pytest.approx(theirs.params.to_numpy()[at], rel=1e-9)
    assert fit.se == pytest.approx(theirs.bse.to_numpy()[at], rel=1e-10)
    assert fit.cov == pytest.approx(theirs.cov_params().to_numpy()[np.ix_(at, at)], abs=1e-9)
    assert (fit.n, fit.df_resid) == (len(ROWS), theirs.df_resid)
    assert (fit.r2, fit.f_test().f) == pytest.approx((theirs.rsquared, theirs.fvalue))
    assert "or more correct" in repr(fit)
    limits = fit.predict_table(ROWS, interval="confidence").to_pandas()[["low", "high"]]
    assert limits.to_numpy() == pytest.approx(theirs.get_prediction().conf_int())
    assert fit.predict(ROWS) == pytest.approx(theirs.fittedvalues.to_numpy())


def test_tests_and_robust_errors():
    formula = FORMULAS[1]
    fit = gramfit.fit(formula, ROWS, weights="w")
    theirs, at = by_statsmodels(formula, fit)
    assert fit.wald("x = z").f == pytest.approx(theirs.f_test("x = z").fvalue)
    robust = gramfit.fit(formula, ROWS, weights="w", se="HC0")
    theirs, _ = by_statsmodels(formula, fit, cov_type="HC0")
    assert robust.se == pytest.approx(theirs.bse.to_numpy()[at])
    low = robust.predict_table(ROWS[:150], interval="confidence")["low"].to_numpy()
    theirs, _ = by_statsmodels(formula, fit, cov_type="HC0", use_t=True)
    assert low == pytest.approx(theirs.get_prediction().conf_int()[:150, 0])


@pytest.mark.parametrize(
    ("terms", "aliased"), [("C(worker) + v", "v"), ("v + C(worker)", "C(worker)[T.101]")]
)
def test_the_later_of_collinear_columns_is_dropped(terms, aliased):
    assert gramfit.fit(f"y ~ {terms} + x", ROWS.assign(v=ROWS.worker**2)).aliased == (aliased,)


@pytest.mark.usefixtures("no_dense_solve")
@pytest.mark.parametrize("offset", [0, 1e9])
def test_digits_are_kept_and_not_overstated(offset):
    rows = ROWS.assign(x=ROWS.x + offset, y=ROWS.y + offset * ROWS.worker / 100)
    dummies = [(rows.worker == level).to_numpy(float) for level in np.unique(rows.worker)[1:]]
    exact = exact_fit([np.ones(len(rows)), *dummies, rows.x.to_numpy()], rows.y.to_numpy())
    fit = gramfit.fit("y ~ C(worker) + x", rows)
    assert exact.digits(fit.coef) >= fit.digits >= 12
    assert fit.se == pytest.approx(exact.se, rel=10**-fit.digits)
