import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from formulaic import Formula
from numpy.testing import assert_allclose
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import gramfit
from gramfit import GramfitError
from gramfit.base import limits
from gramfit.errors import LimitError
from gramfit.inference import cluster_sums
from gramfit.inference import clusters as clustered
from gramfit.inference.heteroskedastic import Heteroskedastic
from tests.inference.sandwiches import HC, dummies, exact_sandwich, panel

# Petersen (2009), Review of Financial Studies 22(1), test data: his published errors, and those
# that statsmodels computes.
PETERSEN = [
    ({}, [0.0284, 0.0286], [0.028359316, 0.028583288]),
    ({"se": "HC1"}, [0.0284, 0.0284], [0.028360672, 0.028395161]),
    ({"cluster": "firm"}, [0.0670, 0.0506], [0.067012704, 0.050595726]),
    ({"cluster": "year"}, [0.0234, 0.0334], [0.023386721, 0.033388913]),
    ({"cluster": ["firm", "year"]}, [0.0651, 0.0536], [0.065063918, 0.053558023]),
]
# Dense, with a few levels, with many levels, and with many functions on each row.
MODELS = [
    "y ~ x + z",
    "y ~ 0 + x + x:z + x:kind",
    "y ~ x + C(zone)",
    "y ~ C(zone) + bs(x, knots=[0.0], lower_bound=-9, upper_bound=9) + z:kind",
]
OUR_SPELLING = {"lower_bound=-9, upper_bound=9": "domain=[-9, 9]"}


def ours(formula):
    for theirs, own in OUR_SPELLING.items():
        formula = formula.replace(theirs, own)
    return formula


def statsmodels_ols(formula, data):
    """The weighted model as an unweighted one, for which every sandwich is the textbook's."""
    y, x = Formula(formula, _ordering="none").get_model_matrix(data)
    root = np.sqrt(data.w.to_numpy())
    return sm.OLS(np.asarray(y)[:, 0] * root, np.asarray(x, float) * root[:, None])


def with_nulls(data):
    data.loc[::11, "x"] = data.loc[::13, "w"] = np.nan
    return data.assign(y=data.y + 1000, z=data.z + 10)


def one_shot(data):
    return pa.Table.from_pandas(data).to_reader(200)


@pytest.mark.parametrize(("options", "published", "computed"), PETERSEN, ids=str)
def test_petersens_table_is_reproduced(reference_data, either_route, options, published, computed):
    path = reference_data / "real" / "petersen.csv"
    fits = [gramfit.fit("y ~ x", path, **options)]
    if "se" not in options:
        rows = pd.read_csv(path).sample(frac=1, random_state=0)
        a, b = (gramfit.Accumulator("y ~ x", **options).update(rows[at::2]) for at in (0, 1))
        fits.append((a + b).solve())
    for fit in fits:
        assert_allclose(fit.coef, [0.029679720, 1.034833438], rtol=0, atol=1e-9)
        assert_allclose(fit.se, published, rtol=0, atol=5e-5)
        assert_allclose(fit.se, computed, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", HC)
@pytest.mark.parametrize("formula", MODELS)
def test_hc_errors_match_statsmodels(data, formula, kind):
    data = with_nulls(data)
    fit = gramfit.fit(ours(formula), data, weights="w", se=kind)
    theirs = statsmodels_ols(formula, data.dropna()).fit(cov_type=kind, use_t=True)
    assert_allclose([fit.coef, fit.se], [theirs.params, theirs.bse], rtol=1e-9)
    assert_allclose(fit.p, theirs.pvalues, rtol=1e-6)
    assert_allclose(fit.cov, theirs.cov_params(), atol=1e-9 * fit.se.max() ** 2)
    assert fit.se_kind == kind


@pytest.mark.parametrize("formula", MODELS)
def test_clustered_errors_match_statsmodels(data, formula, either_route):
    data = with_nulls(data).assign(team=lambda d: d.team.where(d.index % 17 > 0))
    fit, used = gramfit.fit(ours(formula), data, weights="w", cluster="team:kind"), data.dropna()
    groups = used.groupby(["team", "kind"]).ngroup().to_numpy()
    theirs = statsmodels_ols(formula, used).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    assert_allclose(fit.se, theirs.bse, rtol=1e-9)
    assert_allclose(fit.conf_int(), theirs.conf_int(), atol=1e-8 * fit.se.max())
    assert (fit.n, fit.df_inference) == (len(used), groups.max())
    assert fit.se_kind == "clustered by team:kind"


@pytest.mark.parametrize("formula", MODELS)
def test_two_way_errors_match_statsmodels(data, formula, either_route):
    fit = gramfit.fit(ours(formula), data, weights="w", cluster=["firm", "team"])
    groups = data.firm.to_numpy(), data.team.to_numpy()
    theirs = cov_cluster_2groups(statsmodels_ols(formula, data).fit(), *groups)[0]
    assert_allclose(fit.cov, theirs, atol=1e-9 * theirs.max())
    assert fit.df_inference == 24


@pytest.mark.parametrize("levels", [0, 36])
def test_errors_keep_their_digits_on_offset_and_collinear_columns(either_route, levels):
    rng, n = np.random.default_rng(1), 150
    a, t = rng.normal(size=n), 1e9 + rng.uniform(0, 100, n)
    b, zone, team = a + 1e-8 * rng.normal(size=n), np.arange(n) % max(levels, 1), np.arange(n) % 7
    y = 1e9 + a + (t - 1e9) ** 2 + 1e-4 * rng.normal(size=n)
    data = {"y": y, "a": a, "b": b, "t": t, "zone": zone, "team": team}
    formula = "y ~ a + b + t + I(t**2)" + " + C(zone)" * (levels > 0)
    columns = [np.ones(n), a, b, t, [Fraction(v) ** 2 for v in t], *dummies(zone)[1:]]
    factor = np.sqrt(7 / 6 * (n - 1) / (n - len(columns)))
    expected = exact_sandwich(columns, y, team) * factor
    assert_allclose(gramfit.fit(formula, data, cluster="team").se, expected, rtol=1e-12)
    expected = exact_sandwich(columns, y, leverage_power=2)
    assert_allclose(gramfit.fit(formula, data, se="HC3").se, expected, rtol=1e-12)


@pytest.mark.parametrize("errors", [{"se": "HC3"}, {"cluster": "team"}], ids=str)
def test_an_aliased_column_leaves_the_other_errors_alone(data, errors):
    fit = gramfit.fit("y ~ x + twice + z", data.assign(twice=2 * data.x), **errors)
    assert np.isnan(fit.se[2])
    assert_allclose(fit.se[[0, 1, 3]], gramfit.fit("y ~ x + z", data, **errors).se, rtol=1e-12)
    assert fit.notes == ()


def test_clustered_errors_survive_saving_merging_and_subtracting(data, tmp_path):
    formula, ways = "y ~ x * z + kind", ["firm", "year"]
    parts = data[data.firm < 20], data[data.firm >= 20].assign(x=lambda d: d.x + 50)
    gramfit.fit(formula, parts[0], cluster=ways, save=tmp_path / "state")
    second = gramfit.Accumulator(formula, cluster=ways).update(parts[1])
    merged = gramfit.load(tmp_path / "state") + second
    for model in (formula, "y ~ z", "x ~ kind"):
        for state, rows in ((merged, pd.concat(parts)), (merged - second, parts[0])):
            direct = gramfit.fit(model, rows, cluster=ways)
            assert_allclose(state.solve(model).se, direct.se, rtol=1e-11)
    assert merged.solve(se="classical").se_kind == "classical"


@pytest.mark.parametrize("errors", [{"se": "HC2"}, {"cluster": ["firm", "team"]}], ids=str)
@pytest.mark.parametrize("formula", ["y ~ x + C(zone)", "y ~ x + z | firm + year"])
def test_the_split_into_pieces_and_workers_does_not_matter(
    data, tmp_path, process_pool, either_route, formula, errors
):
    for at in range(3):
        pq.write_table(pa.Table.from_pandas(data[at::3]), tmp_path / f"{at}.parquet")
    runs = [{"threads": 1}, {"threads": 3}, {"executor": process_pool}]
    one, three, remote = (gramfit.fit(formula, tmp_path, **errors, **run).se for run in runs)
    assert_allclose([one, remote], [gramfit.fit(formula, data, **errors).se] * 2, rtol=1e-11)
    assert one.tobytes() == three.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("errors", [{"se": "HC3"}, {"cluster": "team"}], ids=str)
@pytest.mark.parametrize("engine", ["dask_client", "spark"])
def test_dask_and_spark_serve_the_second_pass(data, request, either_route, engine, errors):
    session, formula = request.getfixturevalue(engine), "y ~ x + kind | firm + year"
    if engine == "spark":
        frame = session.createDataFrame(data).repartition(3)
    else:
        frame = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    expected = gramfit.fit(formula, data, **errors).se
    assert_allclose(gramfit.fit(formula, frame, **errors).se, expected, rtol=1e-11)


def test_only_large_sums_by_cluster_cost_a_second_pass(data, monkeypatch):
    passes, real = [], clustered.from_rows
    monkeypatch.setattr(clustered, "from_rows", lambda *a: passes.append(a) or real(*a))
    small = gramfit.fit("y ~ x", data, cluster="firm")
    assert not passes
    monkeypatch.setattr(cluster_sums, "MOST_BYTES", 1000)
    assert_allclose(gramfit.fit("y ~ x", one_shot(data), cluster="firm").se, small.se)
    assert not passes
    assert_allclose(gramfit.fit("y ~ x", data, cluster="firm").se, small.se)
    assert len(passes) == 1


def test_a_pass_with_the_fast_kernel_is_recognised_by_the_second():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(8, 100_000)) + 1e6
    y = x.sum(axis=0) + rng.normal(size=100_000)
    fit = gramfit.fit("y ~ .", {"y": y, **{f"x{j}": x[j] for j in range(8)}}, se="HC1")
    theirs = sm.OLS(y - 8e6, sm.add_constant(x.T - 1e6)).fit(cov_type="HC1")
    assert_allclose(fit.se[1:], theirs.bse[1:], rtol=1e-9)


def with_infinity(data):
    return data.assign(x=data.x.where(data.index != 5, np.inf))


CHANGES = {
    "a row less": lambda d: d[1:],
    "one value": lambda d: d.assign(x=d.x + (d.index == 5) * 0.01),
    "shuffled response": lambda d: d.assign(y=d.y.to_numpy()[::-1]),
    "a value lost": lambda d: d.assign(x=d.x.where(d.index != 5)),
    "a new level": lambda d: d.assign(kind=d.kind.replace("c", "d")),
}


@pytest.mark.parametrize(
    ("formula", "change"),
    [*(("y ~ x + kind", change) for change in CHANGES), ("y ~ x", "an infinity")],
)
def test_rows_that_change_between_the_passes_are_refused(data, monkeypatch, formula, change):
    real = Heteroskedastic.of

    def on_other_rows(kind, solution, response, model, reading):
        other = gramfit.parallel.open_any(CHANGES.get(change, with_infinity)(data))
        return real(
            kind, solution, response, model, gramfit.parallel.Reading(other, reading.runner)
        )

    monkeypatch.setattr(Heteroskedastic, "of", on_other_rows)
    with pytest.raises(GramfitError, match="second pass over the same rows"):
        gramfit.fit(formula, data, se="HC1")


def test_a_one_shot_source_is_refused_before_it_is_read(data):
    reader = one_shot(data)
    with pytest.raises(GramfitError, match="read only once"):
        gramfit.fit("y ~ x", reader, se="HC1")
    assert reader.read_all().num_rows == len(data)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"se": "hc1"}, "is unknown"),
        ("y ~ x", {"se": "clustered"}, "cluster="),
        ("y ~ x", {"se": "HC1", "cluster": "firm"}, "Give one of them"),
        ("y ~ x", {"cluster": ["firm", "year", "team"]}, "one or two"),
        ("y ~ x", {"se": "HC1", "penalty": gramfit.Ridge(1.0)}, "no standard errors"),
        ("y ~ x", {"cluster": "firm", "penalty": gramfit.Ridge(1.0)}, "no standard errors"),
        ("y ~ x | firm", {"penalty": gramfit.Ridge(1.0)}, "fixed effects"),
    ],
)
def test_options_that_conflict_are_refused(data, formula, options, message):
    with pytest.raises(GramfitError, match=message):
        gramfit.fit(formula, data, **options)


def test_sums_alone_refuse_hc_errors(data):
    with pytest.raises(GramfitError, match="which sums do not hold"):
        gramfit.Accumulator("y ~ x").update(data).solve(se="HC1")


def test_too_many_clusters_are_refused(monkeypatch, either_route):
    monkeypatch.setattr(limits, "STATE_BYTES", 1 << 16)
    with pytest.raises(LimitError, match="limit"):
        gramfit.fit("y ~ x + z", panel(20_000, firms=5000), cluster="firm")


@pytest.mark.parametrize(
    ("formula", "errors"),
    [("y ~ x", {}), ("y ~ x + kind", {"se": "HC3"}), ("y ~ x | firm + year", {"cluster": "team"})],
)
def test_a_fit_pickles(data, either_route, formula, errors):
    state = gramfit.Accumulator("y ~ z + kind + x").update(data)
    for fit in (gramfit.fit(formula, data, **errors), state.solve("y ~ x + kind")):
        again = pickle.loads(pickle.dumps(fit))
        assert again.to_arrow().equals(fit.to_arrow())
        assert again.predict(data).tobytes() == fit.predict(data).tobytes()


@pytest.mark.parametrize(("clusters", "spread"), [(0, 0), (20, 8), (2000, 0), (2000, 1000)])
@pytest.mark.parametrize("formula", MODELS[2:])
def test_many_rows_of_many_levels_match_statsmodels(
    formula, clusters, spread, either_route, tmp_path, monkeypatch
):
    monkeypatch.setattr("gramfit.inference.cluster_scores._MOST_SPREAD", spread)
    monkeypatch.setattr("gramfit.inference.cluster_scores._MANY_KEYS", 10_000)
    # With this many rows for each level, products are rounded; files make several pieces.
    data = panel(12_000).assign(team=lambda d: d.index * 7919 % 9973 % max(clusters, 1))
    for part in range(3):
        data[part::3].to_parquet(tmp_path / f"{part}.parquet")
    ours_asked = {"cluster": "team"} if clusters else {"se": "HC1"}
    theirs_asked = ("cluster", {"groups": data.team}) if clusters else ("HC1", None)
    fit = gramfit.fit(ours(formula), tmp_path, weights="w", **ours_asked)
    theirs = statsmodels_ols(formula, data).fit("qr", *theirs_asked)
    assert_allclose(fit.se, theirs.bse, rtol=1e-10)
