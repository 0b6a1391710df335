"""How often the rows are read, and that a sample costs no digits however it falls."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit, gammaln, log_ndtr

import gramfit
from gramfit.errors import DataError
from gramfit.parallel import Runner
from gramfit.passes import sample

N = 400_000


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    (x, z), g = rng.normal(size=(2, N)), rng.integers(0, 6, N)
    rare, shop = g.copy(), rng.integers(0, 5000, N)
    rare[rng.choice(N, 36, replace=False)] = np.repeat([6, 7, 8], 12)
    eta, days = 0.4 * x - 0.2 * z + 0.5 * np.sin(g) - 0.5, rng.integers(1, 4, N)
    return pd.DataFrame({
        "x": x, "z": z, "g": g, "rare": rare, "shop": shop, "days": days,
        "hit": 1 * (rng.random(N) < expit(eta + 1)), "count": rng.poisson(np.exp(eta + 1)),
        "seldom": 1 * (rng.random(N) < expit(eta - 4)), "cost": rng.gamma(2, np.exp(eta)),
        "visits": rng.poisson(np.exp(0.3 * x + np.sin(shop) + 1)),
        "exposed": rng.poisson(days * np.exp(eta)),
    })  # fmt: skip


@pytest.fixture
def passes(monkeypatch):
    """The source of each pass."""
    sources, reduce = [], Runner.reduce
    monkeypatch.setattr(Runner, "reduce", lambda *given: sources.append(given[2]) or reduce(*given))
    return sources


def full(passes):
    return sum(not isinstance(source, sample.Sample) for source in passes)


def derivatives(link, y, eta):
    """Each row's score and observed information."""
    if link == "probit":
        sign = 2 * y - 1
        ratio = np.exp(-(eta**2) / 2 - log_ndtr(sign * eta)) / np.sqrt(2 * np.pi)
        return sign * ratio, ratio * (ratio + sign * eta)
    if link == "gamma":
        return y / np.exp(eta) - 1, y / np.exp(eta)
    mean = expit(eta) if link == "logit" else np.exp(eta)
    return y - mean, mean * (1 - mean) if link == "logit" else mean


def assert_at_maximum(fit, rows, response, slopes, factor, weights=1.0):
    """NumPy's Newton step from the fit is nil, and its information there gives the same errors."""
    x, y, levels = rows[slopes].to_numpy(float), rows[response].to_numpy(), rows[factor].to_numpy()
    link = "gamma" if fit.family == "gamma" else fit.link
    found = derivatives(link, y, fit.predict(rows, scale="link"))
    score, information = (np.asarray(weights * each) for each in found)
    dummies = sparse.csr_array((information, (levels, np.arange(len(y)))))
    totals = np.bincount(levels, information)
    means = dummies @ x / totals[:, None]
    within = x - means[levels]
    covariance = np.linalg.inv(within.T @ (within * information[:, None]))
    assert np.bincount(levels, score) / totals == pytest.approx(0, abs=1e-11)
    assert covariance @ (score @ within) == pytest.approx(0, abs=1e-11)
    variances = dict(zip(slopes, covariance.diagonal(), strict=True))
    for level in range(1, len(totals)) if "Intercept" in fit.names else ():
        apart = means[level] - means[0]
        variance = 1 / totals[level] + 1 / totals[0] + apart @ covariance @ apart
        variances[f"C({factor})[T.{level}]"] = variance
    dispersion = score @ score / (len(y) - len(slopes) - len(totals)) if link == "gamma" else 1
    errors = dict(zip(fit.names, fit.se, strict=True))
    expected = np.sqrt(dispersion * np.array([*variances.values()]))
    assert [errors[name] for name in variances] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("response", "family", "terms", "order", "most"),
    [
        ("hit", "binomial", "+ C(g)", None, 4),
        ("hit", "binomial", "+ C(g)", ["hit", "g"], 4),
        ("hit", "binomial", "| g", "x", 4),
        ("hit", "binomial", "+ C(rare)", None, 5),
        ("hit", "binomial", "+ C(rare)", "rare", 5),
        ("seldom", "binomial", "+ C(g)", None, 4),
        ("count", "poisson", "| g", None, 4),
        ("count", "poisson", "+ C(rare)", "count", 5),
        ("visits", "poisson", "| shop", None, 4),  # Too many levels to sample.
        ("cost", "gamma", "+ C(g)", None, 5),
    ],
)
def test_few_full_passes_reach_the_maximum(rows, passes, response, family, terms, order, most):
    rows = rows.sort_values(order) if order else rows
    fit = gramfit.fit(f"{response} ~ x + z {terms}", rows, family=family)
    assert full(passes) <= most
    assert_at_maximum(fit, rows, response, ["x", "z"], terms[2:].strip("C()"))


def test_a_probit_with_weights_a_filter_and_gaps(rows, passes):
    rows = rows.assign(z=rows.z.where(rows.shop % 9 > 0))
    options = {"link": "probit", "weights": "days", "where": "shop > 400"}
    fit = gramfit.fit("hit ~ x + z + C(g)", rows, family="binomial", **options)
    assert full(passes) <= 5
    kept = rows[rows.shop > 400].dropna()
    assert_at_maximum(fit, kept, "hit", ["x", "z"], "g", kept.days)


@pytest.mark.parametrize("terms", ["", "| g"])
def test_stored_nans_are_dropped_in_the_passes_that_start_from_the_sample(rows, terms):
    rows = rows.assign(x=rows.x.where(rows.shop > 0), g=rows.g * bool(terms))
    source = pa.table({name: rows[name].to_numpy() for name in ("hit", "x", "g")})
    fit = gramfit.fit(f"hit ~ x {terms}", source, family="binomial")
    assert fit.dropped == (rows.shop == 0).sum()
    assert_at_maximum(fit, rows.dropna(), "hit", ["x"], "g")


def test_the_weights_of_two_fixed_effects_are_summed_on_a_grid(rows, passes):
    rows = rows.assign(year=np.arange(N) % 25)
    fit = gramfit.fit("visits ~ x + z | shop + year", rows, family="poisson")
    assert full(passes) <= 4
    means = fit.predict(rows)
    score, within = rows.visits - means, rows[["x", "z"]].to_numpy()
    for levels in [rows.shop, rows.year] * 5:  # Alternating projections, which mix fast here.
        totals = np.bincount(levels, means)
        assert np.abs(np.bincount(levels, score) / totals).max() < 1e-11
        within = (
            within - np.c_[*(np.bincount(levels, means * x) / totals for x in within.T)][levels]
        )
    covariance = np.linalg.inv(within.T * means @ within)
    assert covariance @ (score.to_numpy() @ within) == pytest.approx(0, abs=1e-11)
    assert fit.se == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-10)


def test_a_rare_flag_with_a_large_effect_does_not_spoil_the_start(rows):
    flag = 1.0 * (np.arange(N) % 500 == 0)
    rows = rows.assign(flag=flag, visits=rows.visits * (1 + 8 * flag))
    fit = gramfit.fit("visits ~ x + flag | shop", rows, family="poisson")
    assert fit.iterations <= 6
    assert_at_maximum(fit, rows, "visits", ["x", "flag"], "shop")


def test_a_sweep_finds_the_null_and_saturated_models_of_weighted_durations(rows):
    rows = rows.assign(wait=rows.visits.to_numpy().astype("m8[s]").astype("m8[ms]"))
    fit = gramfit.fit("wait ~ x | shop", rows, family="poisson", weights="days")
    y, w, means = rows.visits, rows.days, fit.predict(rows)
    null = 2 * (w * y) @ np.log(y.clip(1) / np.average(y, weights=w))
    assert fit.null_deviance == pytest.approx(null, rel=1e-11)
    assert fit.loglik == pytest.approx(w @ (y * np.log(means) - means - gammaln(y + 1)), rel=1e-11)


def test_very_uneven_weights_are_not_left_to_a_sample(rows, passes):
    rows = rows.assign(w=np.exp(3 * rows.z))
    fit = gramfit.fit("hit ~ x + C(g)", rows, family="binomial", weights="w")
    assert len(passes) == full(passes) <= 7
    assert_at_maximum(fit, rows, "hit", ["x"], "g", rows.w)


def test_an_offset_costs_one_more_pass_and_its_null_model_none(rows, passes):
    fit = gramfit.fit("exposed ~ x + z + offset(log(days)) | g", rows, family="poisson")
    assert full(passes) <= 5
    assert_at_maximum(fit, rows, "exposed", ["x", "z"], "g")
    y, means = rows.exposed, rows.days * rows.exposed.sum() / rows.days.sum()
    assert fit.null_deviance == pytest.approx(2 * y @ np.log(y.clip(1) / means), rel=1e-11)


@pytest.mark.parametrize("count", [4, 40, 400])
def test_a_column_that_the_sample_hardly_sees_keeps_its_digits(rows, count):
    rows = rows.assign(d=1.0 * (np.arange(N) % (N // count) == 7), hit=rows.hit.copy())
    rows.loc[rows.d > 0, "hit"] = np.arange(count) % 4 // 3
    fit = gramfit.fit("hit ~ x + d + C(g)", rows, family="binomial")
    assert fit.iterations <= 7
    assert_at_maximum(fit, rows, "hit", ["x", "d"], "g")


def test_heavy_tails_mislead_no_step_for_long(rows):
    rows = rows.assign(z=rows.z / rows.x)
    fit = gramfit.fit("count ~ x + z + C(g)", rows, family="poisson")
    assert fit.iterations <= 12
    assert_at_maximum(fit, rows, "count", ["x", "z"], "g")


def test_separation_is_found_beside_a_sample(rows):
    rows = rows.assign(d=1.0 * (rows["count"] == 0) * (rows.z > 1), hit=rows.hit * (rows.g != 2))
    fit = gramfit.fit("count ~ x + d + C(g)", rows, family="poisson")
    assert fit.separated == rows.d.sum()
    assert_at_maximum(fit, rows[rows.d == 0], "count", ["x"], "g")
    assert gramfit.fit("hit ~ x | g", rows, family="binomial").separated == (rows.g == 2).sum()
    with pytest.raises(DataError, match="separated by d"):
        gramfit.fit("I(count > 0) ~ x + d", rows, family="binomial")


@pytest.mark.parametrize("form", ["views", "csv", "files"])
def test_text_levels_are_sampled_from_any_source(rows, passes, tmp_path, form):
    rows = rows[["hit", "x", "g"]][: N // 2]
    source = pa.table(rows.assign(g=rows.g.astype(str)))
    if form == "views":
        source = source.set_column(2, "g", source["g"].cast(pa.string_view()))
    elif form == "csv":
        rows.to_csv(source := tmp_path / "rows.csv", index=False)
    else:
        source = tmp_path
        for start in range(0, len(rows), 5000):
            part = rows[start : start + 5000]
            part.assign(g=part.g.astype(str)).to_parquet(tmp_path / f"{start}.parquet")
    fit = gramfit.fit("hit ~ x | g", source, family="binomial")
    assert full(passes) <= 5
    assert len(passes) > full(passes)
    levels = rows.g if form == "csv" else rows.g.astype(str)
    score = rows.hit - fit.predict(rows.assign(g=levels))
    assert [score @ rows.x, *score.groupby(rows.g).sum()] == pytest.approx([0] * 7, abs=1e-8)


def test_the_sample_is_bounded_and_stands_for_all_the_rows(rows, passes, monkeypatch):
    monkeypatch.setattr(sample, "MOST_BYTES", 200_000)
    gramfit.fit("hit ~ x", rows.sort_values("x"), family="binomial")
    drawn = pa.Table.from_batches(passes[1].batches)
    assert 50_000 < drawn.nbytes <= 200_000
    weights, x = drawn.column(2).to_numpy(), drawn["x"].to_numpy()
    assert [weights.sum(), weights @ x**2] == pytest.approx([N, rows.x @ rows.x], rel=0.02)


def test_threads_do_not_change_a_bit(rows):
    one, two = (gramfit.fit("hit ~ x + C(g)", rows, family="binomial", threads=n) for n in (1, 2))
    assert [*one.coef, *one.se] == [*two.coef, *two.se]


@pytest.mark.slow
def test_other_processes_draw_the_sample(rows, passes, process_pool):
    fit = gramfit.fit("hit ~ x + z + C(g)", rows, family="binomial", executor=process_pool)
    assert full(passes) == 4
    assert_at_maximum(fit, rows, "hit", ["x", "z"], "g")


@pytest.mark.parametrize("far", [300, 9_999, 99_999])
@pytest.mark.parametrize("hit", [0, 1])
def test_one_far_value_costs_few_passes_and_no_more_digits_than_are_stated(far, hit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=240_000)
    y = 1.0 * (rng.random(len(x)) < expit(2 * x))
    x[0], y[0] = far, hit
    fit, design = gramfit.fit("y ~ x", {"y": y, "x": x}, family="binomial"), np.c_[x**0, x]
    eta = design @ fit.coef
    covariance = np.linalg.inv(design.T * (expit(eta) * expit(-eta)) @ design)
    assert np.abs(covariance @ design.T @ (y - expit(eta)) / fit.se).max() < 1e-8
    assert fit.se == pytest.approx(np.sqrt(covariance.diagonal()), rel=10**-fit.digits, abs=0)
    assert fit.digits >= 6
    assert fit.iterations <= 20


def test_a_far_value_is_not_taken_for_separation_by_the_intercept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=240_000)
    y = rng.random(len(x)) < expit(2 * x)
    x[0], y[0] = 99_999_999, 0
    with pytest.raises(DataError, match="values of x lie so far out"):
        gramfit.fit("y ~ x", {"y": y, "x": x}, family="binomial", link="probit")
