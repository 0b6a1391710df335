"""The Gram pass, split by a key or reweighted by an earlier fit."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import gramfit
from gramfit.design import Options
from gramfit.errors import DataError
from gramfit.parallel import Reading, Runner, open_any
from gramfit.passes.accumulate import accumulate
from gramfit.passes.binding import Specification, bind
from gramfit.passes.folds import ByFold
from gramfit.passes.reweight import NewWeights, Reweighting
from gramfit.passes.split import ByFile
from gramfit.solve.solution import Solution
from tests.exact import exact_fit


def opened(formula, source, **options):
    model, rows = bind(Specification(formula, Options(**options)), open_any(source))
    return model, Reading(rows, Runner(1))


def solved(sums):
    return Solution.of(sums, sums.design)


@pytest.fixture
def rows():
    rng, n = np.random.default_rng(0), 400
    x, g = rng.normal(size=n), rng.integers(0, 3, n)
    return {"x": x, "g": g, "y": rng.poisson(np.exp(1 + x / 2 + g / 4)), "w": rng.uniform(1, 2, n)}


def test_each_file_is_summed_about_a_centre_of_its_own(rows, tmp_path):
    shifts = [0.0, 1e12]
    for number, shift in enumerate(shifts):
        table = pa.table({"x": rows["x"] + shift, "y": rows["y"]})
        pq.write_table(table, tmp_path / f"{number}.parquet")
    found = accumulate(*opened("y ~ x", tmp_path), split=ByFile())
    for key, shift in zip(sorted(found), shifts, strict=True):
        exact = exact_fit([np.ones(400, int), rows["x"] + shift], rows["y"])
        assert exact.digits(solved(found[key]).coef[0, 0]) > 14


def test_folds_within_files_hold_the_rows_that_name_them(rows, tmp_path):
    for number in range(2):
        pq.write_table(pa.table(rows).slice(200 * number, 200), tmp_path / f"{number}.parquet")
    model, reading = opened("y ~ x", tmp_path, folds=3, fold_by="g")
    found = accumulate(model, reading, split=ByFile(ByFold(model.design)))
    expected = [np.bincount(half) for half in np.split(rows["g"], 2)]
    assert [found[key].n for key in sorted(found)] == np.ravel(expected).tolist()


def squared(run):
    return NewWeights(run.weighted_squares, statistic=len(run.residuals))


def test_reweighted_sums_come_out_by_group_in_the_basis_of_the_fit(rows):
    rows["x"][::7] = np.nan
    model, reading = opened("y ~ x", rows, by="g", weights="w")
    solution = solved(accumulate(model, reading))
    sums, count = accumulate(model, reading, reweight=Reweighting(solution, 0, squared))
    x, g, y, w = (column[~np.isnan(rows["x"])] for column in rows.values())
    weights = w * sm.WLS(y, sm.add_constant(x), w).fit().resid ** 2
    z = np.array([x**0, x - sums.centres[1], y - sums.centres[2]])
    grams = solution.basis.gram(sums, (0,), 3, lambda _, codes: codes[0])[0]
    for level, gram in zip(solution.sums.levels[0].values(), grams, strict=True):
        assert_allclose(gram[:, 0], (z * weights * (g == level)) @ z.T, rtol=1e-11)
    assert count == len(x)


def test_a_new_weight_and_response_make_a_weighted_fit_of_them(rows):
    def damped(run):
        return NewWeights(1 / (1 + run.residuals**2), np.tanh(run.residuals))

    model, reading = opened("y ~ x + C(g)", rows)
    reweighting = Reweighting(solved(accumulate(model, reading)), 0, damped)
    found = solved(accumulate(model, reading, reweight=reweighting).sums)
    x = np.column_stack([np.ones(400), rows["x"], rows["g"] == 1, rows["g"] == 2])
    residuals = sm.OLS(rows["y"], x).fit().resid
    expected = sm.WLS(np.tanh(residuals), x, 1 / (1 + residuals**2)).fit()
    assert_allclose([found.coef[0, 0], found.se[0, 0]], [expected.params, expected.bse], rtol=1e-10)


def test_a_split_and_reweighted_pass_must_meet_the_fitted_rows(rows):
    model, reading = opened("y ~ x", rows, folds=3, fold_by="g")
    reweighting = Reweighting(solved(accumulate(model, reading)), 0, squared)
    again = partial(accumulate, model, split=ByFold(model.design), reweight=reweighting)
    squares = sm.OLS(rows["y"], sm.add_constant(rows["x"])).fit().resid ** 2
    found = again(reading)
    assert_allclose([found[at].sums.dense[0] for at in range(3)], np.bincount(rows["g"], squares))
    with pytest.raises(DataError, match="second pass over the same rows"):
        again(opened("y ~ x", rows | {"y": rows["y"][::-1]})[1])


@pytest.mark.parametrize("scale", [2.0**-300, 2.0**300])
def test_squared_residuals_as_weights_neither_overflow_nor_vanish(rows, scale):
    expected = sm.OLS(rows["y"], sm.add_constant(rows["x"])).fit(cov_type="HC3").bse
    fit = gramfit.fit("y ~ x", {"x": rows["x"] * scale, "y": rows["y"] * scale}, se="HC3")
    assert_allclose(fit.se, expected * [scale, 1], rtol=1e-12)
