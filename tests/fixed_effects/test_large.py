"""Markets too large for dummies, against a sparse direct solve and against fixest."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

import gramfit
from gramfit.errors import DataError, FormulaError, LimitError
from gramfit.solve.fixed_effects import iterative, products

FORMULA = "y ~ x + z | worker + firm + year"


def ring(reach, workers=20_000, firms=6_000):
    """Each worker starts at the next firm on a ring, and then moves within reach."""
    rng = np.random.default_rng(reach)
    steps = rng.integers(-reach, reach + 1, (workers, 4))
    steps[:, 0], steps[:, 1] = np.arange(workers), 1
    firm = steps.cumsum(axis=1).ravel() % firms
    worker, year = np.divmod(np.arange(4 * workers), 4)
    x, z, noise = rng.normal(size=(3, len(firm))) + np.sin(worker) + 30 * np.cos(firm / 900)
    columns = {"x": x, "z": z + year, "y": x - 2 * z + noise, "worker": worker, "firm": firm}
    return pd.DataFrame(columns | {"year": year, "job": rng.integers(0, 300, len(firm))})


def by_sparse_factorisation(rows, weights=1.0):
    """The coefficients and residuals, by Frisch–Waugh–Lovell with iterative refinement."""
    roots, at = np.sqrt(np.ones(len(rows)) * np.asarray(weights)), np.arange(len(rows))
    worker, firm, year = (
        sparse.csc_array((roots, (at, rows[f]))) for f in ("worker", "firm", "year")
    )
    dummies = sparse.hstack([worker, firm[:, 1:], year[:, 1:]], "csc")
    factors, within = (
        splu((dummies.T @ dummies).tocsc(), "MMD_AT_PLUS_A", 0),
        rows[["x", "z", "y"]].to_numpy() * roots[:, None],
    )
    for _ in range(3):
        within = within - dummies @ factors.solve(dummies.T @ within)
    coef = np.linalg.lstsq(within[:, :2], within[:, 2])[0]
    return coef, within @ [*-coef, 1]


@pytest.mark.parametrize(("reach", "firms"), [(2, 6_000), (200, 400)], ids=["ring", "well mixed"])
def test_twelve_digits_however_the_levels_are_connected(reach, firms):
    rows = ring(reach, firms=firms)
    coef, residuals = by_sparse_factorisation(rows)
    fit = gramfit.fit(FORMULA, rows)
    assert fit.coef == pytest.approx(coef, rel=1e-12)
    assert fit.digits >= 12
    assert fit.df_resid == len(rows) - 2 - 20_000 - (firms - 1) - 3
    assert np.abs(rows.y - fit.predict(rows) - residuals).max() < 1e-9


@pytest.mark.parametrize("weights", [None, "1 + job % 3"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_levels_are_eliminated_in_runs_whatever_the_order_of_the_rows(
    shuffled, weights, monkeypatch
):
    monkeypatch.setattr(products, "_RUN_ENTRIES", 4096)
    monkeypatch.setattr(products, "_MOST_KEPT_ENTRIES", 0)
    rows = ring(9, firms=400)
    rows = rows.sample(frac=1, random_state=0) if shuffled else rows
    coef, residuals = by_sparse_factorisation(rows, 1 + rows.job % 3 if weights else 1.0)
    fit = pickle.loads(pickle.dumps(gramfit.fit(FORMULA, rows, weights=weights)))
    assert fit.coef == pytest.approx(coef, rel=1e-12)
    roots = np.sqrt(1 + rows.job % 3) if weights else 1
    assert np.abs((rows.y - fit.predict(rows)) * roots - residuals).max() < 1e-9


def test_a_coefficient_of_zero_has_twelve_digits_of_its_standard_error():
    rows = ring(200, firms=400)
    rows["y"] -= rows[["x", "z"]].to_numpy() @ by_sparse_factorisation(rows)[0]
    fit = gramfit.fit(FORMULA, rows)
    assert np.abs((fit.coef - by_sparse_factorisation(rows)[0]) / fit.se).max() < 1e-12
    assert fit.digits >= 12


def test_a_chain_with_very_unequal_weights():
    rows = ring(1, workers=6_000)
    rows["w"] = np.exp(np.random.default_rng(0).normal(0, 4, len(rows)))
    fit = gramfit.fit(FORMULA, rows, weights="w")
    assert fit.coef == pytest.approx(by_sparse_factorisation(rows, rows.w)[0], rel=1e-10)
    assert fit.digits >= 12


def test_threads_processes_and_updates_agree():
    rows = ring(30)
    fit = gramfit.fit(FORMULA, rows, threads=1, se="HC1")
    assert gramfit.fit(FORMULA, rows, threads=3, se="HC1").cov.tolist() == fit.cov.tolist()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        remote = gramfit.fit(FORMULA, rows, executor=pool, se="HC1")
    assert remote.se == pytest.approx(fit.se, rel=1e-12)
    parts = (gramfit.Accumulator(FORMULA).update(rows[rows.year == year]) for year in range(4))
    assert gramfit.merge(parts).solve().coef == pytest.approx(fit.coef, rel=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dask_client", "spark"])
def test_clusters_of_machines_agree(engine, request, tmp_path):
    rows, cluster = ring(30, workers=6_000), request.getfixturevalue(engine)
    rows.to_parquet(path := str(tmp_path / "rows.parquet"), row_group_size=5_000)
    if engine == "spark":
        fit = gramfit.fit(FORMULA, cluster.read.parquet(path).repartition(3), se="HC0")
    else:
        fit = gramfit.fit(FORMULA, path, executor=cluster, se="HC0")
    assert fit.coef == pytest.approx(by_sparse_factorisation(rows)[0], rel=1e-12)
    assert fit.se == pytest.approx(gramfit.fit(FORMULA, rows, se="HC0").se, rel=1e-12)


def test_a_solve_that_does_not_converge_is_an_error(monkeypatch):
    for name in ("_MULTIGRID_STEPS", "_MOST_STEPS", "_MOST_WORK"):
        monkeypatch.setattr(iterative, name, 1)
    with pytest.raises(DataError, match="did not converge"):
        gramfit.fit(FORMULA, ring(2))


def test_the_bound_on_three_large_factors_is_named():
    rows = ring(30)
    fit = gramfit.fit("y ~ x + z | worker + firm + job", rows)
    assert fit.df_resid == len(rows) - 2 - 20_000 - 5_999 - 299
    assert any("upper bound" in note for note in fit.notes)
    assert "firm (6,000 levels), job (300 levels)" in repr(fit)
    assert not gramfit.fit(FORMULA, rows).notes


def test_what_needs_leverages_is_refused_by_name():
    rows = ring(30)
    with pytest.raises(LimitError, match=r"HC3 errors need.*Use HC1"):
        gramfit.fit(FORMULA, rows, se="HC3")
    with pytest.raises(LimitError, match="Intervals need"):
        gramfit.fit(FORMULA, rows).predict_table(rows, interval="confidence")


@pytest.mark.parametrize(
    ("typed", "spelt"),
    [
        ("a[t] + b", "a[t] + b"),
        ("a + a[t] + a[log(x), t]", "a[t, log(x)]"),
        ("a^b[t] + (a + b)[x]", "a:b[t] + a[x] + b[x]"),
    ],
)
def test_slopes_are_spelt_as_in_fixest(typed, spelt, tmp_path):
    rng = np.random.default_rng(0)
    rows = dict(zip("xyzt", rng.uniform(1, 2, (4, 99)), strict=True))
    rows |= dict(zip("ab", rng.integers(0, 3, (2, 99)), strict=True))
    fit = gramfit.fit(f"y ~ z | {typed}", rows, save=tmp_path / "state")
    assert fit.formula == f"y ~ z | {spelt}"
    assert gramfit.load(tmp_path / "state").solve().coef.tolist() == fit.coef.tolist()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x | a[[t]]", "always gets a constant"),
        ("y ~ x | a[t * t]", r"inside I\(\)"),
        ("y ~ a[t]", "after the bar"),
        ("y ~ x | a[name]", "one number a row"),
    ],
)
def test_mistaken_slopes_get_advice(formula, advice):
    with pytest.raises(FormulaError, match=advice):
        gramfit.fit(formula, {"y": [1], "x": [1], "a": [1], "t": [1], "name": ["p"]})


# From fixest 0.14.2, with fixef.tol = 1e-11 and ssc(G.df = "conventional"); and K.exact = TRUE for
# the second model, whose factors are disconnected. HC0 is its "hetero" under ssc(K.adj = FALSE).
FIXEST = {
    "tailnum + origin^month + dest": (327_177, 0.899349646323, [1.016446366656, 0.9557456119053], [
        ({}, [0.000637001592185, 0.00240857519237]),
        ({"se": "HC1"}, [0.000858694212418, 0.00270214779459]),
        ({"cluster": "tailnum"}, [0.000890841677568, 0.00307561615344]),
        ({"cluster": ["tailnum", "dest"]}, [0.00195788160841, 0.0208590766755]),
    ]),
    "tailnum + flight": (326_832, 0.854849889002, [1.018897955445, 0.05725183993426], [
        ({}, [0.000780226979628, 0.000761187396361]),
    ]),
    "tailnum + origin^month^day + dest^month^day": (
        321_552, 0.926927390489, [0.9901040373644, 1.064047018717],
        [({"se": "HC0"}, [0.000804822474771, 0.00458289159545])],
    ),
    "tailnum[month] + dest": (327_177, 0.894373952462, [1.022300118579, 0.8277616143763], [
        ({"se": "HC0"}, [0.000885291750433, 0.0024413454082]),
    ]),
}  # fmt: skip


@pytest.mark.parametrize("effects", FIXEST)
def test_the_flights_agree_with_fixest(reference_data, effects):
    path = reference_data / "real" / "nycflights13_flights.parquet"
    n, r2, coef, errors = FIXEST[effects]
    for options, se in errors:
        fit = gramfit.fit(f"arr_delay ~ dep_delay + air_time | {effects}", path, **options)
        assert fit.n == n
        assert [fit.r2, *fit.coef] == pytest.approx([r2, *coef], rel=1e-11)
        assert fit.se == pytest.approx(se, rel=1e-7)
