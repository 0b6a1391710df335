"""What smooths promise, beyond agreeing with mgcv."""

import json
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import linalg, sparse
from scipy.interpolate import BSpline
from scipy.sparse.linalg import splu

import gramfit
from gramfit.cli import run
from gramfit.solve.smooths.banded import BandedCholesky
from tests.smoothing.samples import sample

ROWS = {name: np.array(values) for name, values in sample().to_pydict().items()}


def fit(formula, more=(), **options):
    return gramfit.fit(formula, ROWS | dict(more), **options)


def terrain(x, z):
    return 30 * np.sin(7 * x) * np.cos(5 * z) + 20 * np.sin(11 * x * z)


@pytest.fixture(scope="module")
def holed():
    random = np.random.default_rng(0)
    x, z = random.uniform(0, 1, (2, 8000))
    kept = np.hypot(x - 0.6, z - 0.4) > 0.14
    return {"x": x[kept], "z": z[kept], "y": (terrain(x, z) + random.normal(size=8000))[kept]}


@pytest.mark.parametrize("sp", [1e-3, 5.0, 1e7])
def test_coefficients_and_covariance_are_those_of_constrained_least_squares(sp):
    """By QR on SciPy's B-splines, with the penalty as further rows."""
    found = fit(f"y ~ u + s(x, k=12, sp={sp}, domain=[0, 1])", weights="w")
    splines = BSpline.design_matrix(ROWS["x"], np.arange(-3, 13) / 9, 3).toarray()
    design, roots = np.column_stack([np.ones(600), ROWS["u"], splines]), np.sqrt(ROWS["w"])
    free = np.linalg.svd([[0, 0, *(ROWS["w"] @ splines)]])[2][1:].T
    penalty = np.sqrt(sp) * np.diff(np.eye(14)[2:], 2, axis=0)
    q, r = np.linalg.qr(np.vstack([design * roots[:, None], penalty]) @ free)
    factor, edf = free @ np.linalg.inv(r), (q[:600] ** 2).sum()
    coef = factor @ q[:600].T @ (ROWS["y"] * roots)
    variance = ROWS["w"] @ (ROWS["y"] - design @ coef) ** 2 / (600 - edf)
    assert found.coef == pytest.approx(coef, abs=1e-10)
    assert found.cov == pytest.approx(variance * factor @ factor.T, abs=1e-11)
    assert found.se == pytest.approx(np.sqrt(variance) * np.linalg.norm(factor, axis=1), rel=1e-8)
    assert found.df_resid == pytest.approx(600 - edf, abs=1e-8)


def reml_strength(x, y, weights, rows):
    """The least of the criterion on a fine grid, by dense algebra on SciPy's B-splines."""
    splines = BSpline.design_matrix(x, np.arange(-3, 21) / 17, 3).toarray()
    weighted = np.linalg.qr(np.column_stack([splines, y]) * np.sqrt(weights)[:, None], mode="r")
    differences = np.diff(np.eye(20, 21), 2, axis=0)

    def criterion(sp):
        r = np.linalg.qr(np.vstack([weighted, np.sqrt(sp) * differences]), mode="r")
        logs = np.log(r.diagonal() ** 2)
        return (rows - 2) * logs[-1] + logs[:-1].sum() - 18 * np.log(sp)

    return min(np.exp(np.arange(-15, 15, 0.02)), key=criterion)


@pytest.mark.parametrize("seed", range(4))
def test_a_fast_oscillation_in_few_rows_is_not_taken_for_noise(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(size=40)
    y = 30 * np.sin(42 * x) + random.normal(size=40)
    (sp,) = gramfit.fit("y ~ s(x, domain=[0, 1])", {"x": x, "y": y}).sp.values()
    assert sp == pytest.approx(reml_strength(x, y, np.ones(40), 40), rel=0.02)


@pytest.mark.parametrize("pinned", [2, 5])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x)", {}),
        ("y ~ s(x, sp=3)", {}),
        ("y ~ te(x, z, k=9)", {}),
        ("I(count + 1) ~ s(x)", {"family": "poisson"}),
        ("cost ~ s(x)", {"family": "gamma"}),
        ("y ~ s(x, domain=[0, 1])", {"half_life": 0.5, "time": "z"}),
    ],
)
def test_rows_of_huge_weight_do_not_straighten_the_curve(formula, options, pinned):
    """Either weight pins the curve to those rows, so the two fits are the same."""

    def pinned_by(weight):
        more = {"w": np.repeat([weight, 1], [pinned, 600 - pinned])}
        if "half_life" in options:
            return gramfit.Accumulator(formula, weights="w", **options).update(ROWS | more).solve()
        return fit(formula, more, weights="w", **options)

    heavy, huge = pinned_by(1e9), pinned_by(1e17)
    assert huge.df_resid == pytest.approx(heavy.df_resid, abs=1e-3)
    assert huge.predict(ROWS) == pytest.approx(heavy.predict(ROWS), abs=1e-4, rel=1e-4)


def test_counts_whose_oscillation_least_squares_takes_for_noise_are_followed():
    """mgcv's gam(method="REML") gives 14.69 edf, and `bam` nearly the same."""
    random = np.random.default_rng(291)
    x = random.uniform(size=random.choice([40, 80, 200, 500]))
    height, rate, slow, level = random.uniform([-0.7, 2, 0, -1], [0.5, 45, 1.5, 1])
    y = random.poisson(np.exp(10**height * np.sin(rate * x) + slow * np.sin(4 * x) + level))
    found = gramfit.fit("y ~ s(x, domain=[0, 1])", {"x": x, "y": y}, family="poisson")
    assert [*found.edf.values()] == pytest.approx([14.69], abs=0.3)


@pytest.mark.parametrize("sp", [None, [1e7, 1e-8], [1e-3, 1e12], [1e-13, 1e-13]])
def test_a_lopsided_surface_over_a_gap_keeps_its_digits(sp):
    """By QR with the largest rows first, which no difference in their scale harms."""
    x, z = ROWS["x"], np.where(ROWS["z"] > 0.5, 0.6 + 0.4 * ROWS["z"], 0.4 * ROWS["z"])
    y = (1 + x) * z**3 + 1e-7 * ROWS["y"] * ROWS["v"]
    given = f", sp={sp}" if sp else ""
    found = fit(f"y ~ te(x, z, k=12, domain=[0, 1]{given})", {"z": z, "y": y})
    across, up = (BSpline.design_matrix(v, np.arange(-3, 13) / 9, 3).toarray() for v in (x, z))
    design, unit = (up[:, :, None] * across[:, None]).reshape(600, -1), np.eye(12)
    differences, roots = np.diff(unit, 2, axis=0), np.sqrt(*found.sp.values())
    rows = np.vstack(
        [design, roots[0] * np.kron(unit, differences), roots[1] * np.kron(differences, unit)]
    )
    r, order = linalg.qr(rows[np.argsort(-np.abs(rows).max(axis=1))], mode="r", pivoting=True)
    factor = np.linalg.inv(r[:144])[np.argsort(order)]
    errors = np.linalg.norm(factor - design.mean(axis=0) @ factor, axis=1)
    assert found.digits > 6
    assert 600 - found.df_resid == pytest.approx(((design @ factor) ** 2).sum(), rel=1e-6)
    assert found.se[1:] / found.sigma == pytest.approx(errors, rel=1e-6)


@pytest.mark.parametrize("period", [None, 1])
@pytest.mark.parametrize("sp", [[1e7, 1e-6], [1e-6, 1e12]])
def test_a_lopsided_surface_needs_no_double_double(sp, period, monkeypatch):
    """As one of over 1,000 coefficients has none. By QR again."""
    monkeypatch.setattr("gramfit.solve.smooths.smoothed._MOST_DENSE", 0)
    x, z, y = (
        ROWS["x"],
        np.where(ROWS["z"] > 0.5, 0.6 + 0.4 * ROWS["z"], 0.4 * ROWS["z"]),
        ROWS["y"],
    )
    ends = "period=1, domain=[0, 1]" if period else "domain=[0, 1]"
    found = fit(f"y ~ te(x, z, k=16, {ends}, sp={sp})", {"z": z})
    unit, count = np.eye(16), 16 if period else 13
    across = BSpline.design_matrix(x, np.arange(-3, 17) / 13, 3).toarray()
    up = BSpline.design_matrix(z, np.arange(-3, count + 4) / count, 3).toarray()
    wrapped = np.vstack([unit, unit[:3]])[: count + 3]
    design = ((up @ wrapped)[:, :, None] * across[:, None]).reshape(600, -1)
    first, second = np.diff(unit, 2, axis=0), np.diff(wrapped[:18], 2, axis=0)
    rows = np.vstack(
        [design, sp[0] ** 0.5 * np.kron(unit, first), sp[1] ** 0.5 * np.kron(second, unit)]
    )
    r, order = linalg.qr(rows[np.argsort(-np.abs(rows).max(axis=1))], mode="r", pivoting=True)
    factor = np.linalg.inv(r[:256])[np.argsort(order)]
    whitened = design @ factor
    errors = np.linalg.norm(factor - design.mean(axis=0) @ factor, axis=1)
    assert found.digits > 6
    assert 600 - found.df_resid == pytest.approx((whitened**2).sum(), rel=1e-6)
    assert found.predict({"x": x, "z": z}) == pytest.approx(whitened @ (y @ whitened), abs=1e-6)
    for variances in (found.se**2, found.cov.diagonal()):
        assert variances[1:] / found.sigma**2 == pytest.approx(errors**2, rel=1e-6)


@pytest.mark.parametrize("period", [24, [0.5, 24]])
def test_a_surface_may_be_cyclic_in_its_last_variable_or_in_both(period):
    found = fit(f"y ~ te(x, t, k=6, period={period})")
    assert np.ptp(found.predict({"x": 0.3, "t": [1, 25, -47]})) < 1e-12
    assert (np.ptp(found.predict({"x": [0.2, 0.7], "t": 1})) < 1e-12) == (period != 24)
    assert fit(found.formula).coef == pytest.approx(found.coef)


def test_with_a_half_life_reml_counts_the_effective_rows():
    sums = gramfit.Accumulator("y ~ s(x, domain=[0, 1])", half_life=0.2, time="z").update(ROWS)
    (sp,) = sums.solve().sp.values()
    weights = 0.5 ** ((ROWS["z"].max() - ROWS["z"]) / 0.2)
    rows = weights.sum() ** 2 / (weights @ weights)
    assert sp == pytest.approx(reml_strength(ROWS["x"], ROWS["y"], weights, rows), rel=0.02)


@pytest.mark.parametrize("terms", ["x + s(x):g", "te(x, z, k=[8, 40]) + u", "s(x, sp=1e30) | g"])
def test_the_errors_are_the_roots_of_the_covariance_diagonal(terms):
    found = fit(f"y ~ {terms}")
    assert found.se**2 == pytest.approx(found.cov.diagonal(), rel=1e-8)


@pytest.mark.parametrize("terms", ["s(far)", "s(far):g", "te(z, far, k=10)", "s(exp(20 * x))"])
def test_rows_crowded_between_two_knots_are_noted(terms):
    found = fit(f"y ~ {terms}", {"far": np.append(ROWS["x"][1:], 1e6)})
    assert any("adjacent knots" in note for note in found.notes)


def test_a_fit_through_every_row_is_noted():
    found = gramfit.fit("y ~ s(x)", {"x": [0, 1, 2, 3, 4], "y": [0, 1, 4, 9, 16]})
    assert any("nearly every row" in note for note in found.notes)


def test_a_large_surface_keeps_its_edf_under_a_strong_penalty():
    """The trace of the hat matrix, by a sparse LU factor on SciPy's B-splines."""
    found = fit("y ~ te(x, z, k=[40, 50], sp=[10, 1e4], domain=[0, 1])")
    x, z = (
        BSpline.design_matrix(ROWS[name], np.arange(-3, k + 1) / (k - 3), 3).toarray()
        for name, k in (("x", 40), ("z", 50))
    )
    design = sparse.csr_array((z[:, :, None] * x[:, None]).reshape(600, -1))
    across, up = (np.diff(np.eye(k), 2, axis=0) for k in (40, 50))
    penalty = sparse.kronsum(10 * across.T @ across, 1e4 * up.T @ up, "csr")
    hat = design @ splu((design.T @ design + penalty).tocsc()).solve(design.T.toarray())
    assert 600 - found.df_resid == pytest.approx(hat.trace(), rel=1e-7)
    assert found.predict(ROWS) == pytest.approx(hat @ ROWS["y"], abs=1e-7)


def test_the_strengths_that_a_fit_shows_give_it_again():
    chosen = fit("y ~ te(x, z, k=7)")
    (sp,) = chosen.sp.values()
    assert fit(f"y ~ te(x, z, k=7, sp={list(sp)})").coef == pytest.approx(chosen.coef, abs=1e-9)


def test_each_curve_sums_to_zero_and_its_level_keeps_the_mean():
    found = fit("y ~ s(x):g")
    means = [ROWS["y"][ROWS["g"] == level].mean() for level in "abc"]
    assert found.coef[:3] == pytest.approx([means[0], *np.subtract(means[1:], means[0])])
    assert list(found.edf) == ["s(x):g[a]", "s(x):g[b]", "s(x):g[c]"]


@pytest.mark.parametrize("terms", ["0 + s(x)", "x + s(x)", "s(x) + x", "s(far)", "s(when) + when"])
def test_other_spellings_and_origins_give_the_same_curve(terms):
    ticks = np.rint(ROWS["x"] * 2**20)
    more = {"x": ticks, "far": 1e15 + ticks, "when": (1.7e9 + ticks).astype("datetime64[s]")}
    wanted, found = fit("y ~ s(x)", more), fit(f"y ~ {terms}", more)
    assert found.predict(ROWS | more) == pytest.approx(wanted.predict(ROWS | more), abs=1e-7)
    assert found.df_resid == pytest.approx(wanted.df_resid, abs=1e-5)
    assert not found.aliased


def test_a_plain_slope_beside_its_smooth_is_the_least_squares_one():
    assert fit("y ~ s(x) + x")["x"] == pytest.approx(np.polyfit(ROWS["x"], ROWS["y"], 1)[0])


@pytest.mark.parametrize(
    ("response", "family"), [("y", None), ("won", "binomial"), ("cost", "gamma")]
)
def test_frequency_weights_are_repeated_rows(response, family):
    formula, counts = f"{response} ~ s(x)", ROWS["count"] + 1
    rows = {name: ROWS[name].repeat(counts) for name in ("x", response)}
    repeated = gramfit.fit(formula, rows, family=family)
    weighted = fit(formula, weights="count + 1", weight_kind="frequency", family=family)
    assert weighted.coef == pytest.approx(repeated.coef, abs=1e-7)
    assert weighted.se == pytest.approx(repeated.se, rel=1e-6)


def test_a_level_that_is_separated_leaves_the_other_curves_as_they_were():
    more, formula = {"count": ROWS["count"] * (ROWS["g"] != "b")}, "count ~ s(x, domain=[0, 1]):g"
    found = fit(formula, more, family="poisson")
    assert found.separated == (ROWS["g"] == "b").sum()
    assert found.coef == pytest.approx(
        fit(formula, family="poisson", where="g != 'b'").coef, abs=1e-6
    )


def test_two_large_fixed_effects_are_as_their_dummies():
    random = np.random.default_rng(0)
    rows = {"x": random.uniform(size=3000), "a": random.integers(0, 220, 3000)}
    rows |= {
        "b": random.integers(0, 210, 3000),
        "y": np.sin(6 * rows["x"]) + random.normal(size=3000),
    }
    absorbed, dummies = (
        gramfit.fit(f"y ~ s(x) {end}", rows) for end in ("| a + b", "+ C(a) + C(b)")
    )
    assert absorbed.coef == pytest.approx(dummies.coef[1:21], abs=1e-7)
    assert absorbed.se == pytest.approx(dummies.se[1:21], rel=1e-6)
    assert absorbed.predict(rows) == pytest.approx(dummies.predict(rows), abs=1e-7)


def test_noise_far_below_the_signal_is_measured():
    noise = 1e-9 * np.random.default_rng(0).normal(size=600)
    found = fit("close ~ s(x)", {"close": ROWS["x"] ** 3 + noise})
    assert found.sigma == pytest.approx(noise.std(), rel=0.03)
    assert "Raise k" in found.notes[0]


def test_beyond_the_domain_a_smooth_is_its_tangent():
    found = fit("y ~ s(x, domain=[0.25, 0.75])")
    assert found.n == 600
    for end, outward in ((0.25, -1), (0.75, 1)):
        inside, edge, near, far = found.predict({"x": end + outward * np.array([-1e-7, 0, 1, 50])})
        assert (near - edge, far - edge) == pytest.approx(
            np.array([1e7, 5e8]) * (edge - inside), 1e-4
        )


def test_a_cycle_of_times_is_that_of_their_hours():
    seconds = np.rint(ROWS["t"] * 3600)
    more = {"when": (20_000 * 86_400 + seconds).astype("datetime64[s]"), "t": seconds / 3600}
    timed, plain = fit('y ~ s(when, period="1d")', more), fit("y ~ s(t, period=24)", more)
    assert timed.coef == pytest.approx(plain.coef, abs=1e-9)
    assert np.ptp(plain.predict({"t": [-1e-20, 0, 24, -240]})) < 1e-12


def test_a_hole_is_bridged_with_a_wider_band(holed):
    found, points = gramfit.fit("y ~ te(x, z, k=24)", holed), {"x": [0.6, 0.3], "z": [0.4, 0.4]}
    table = found.predict_table(points, interval="confidence")
    centre, half_width = (
        table["prediction"].to_numpy(),
        np.subtract(table["high"], table["prediction"]),
    )
    assert abs(centre[0] - terrain(0.6, 0.4)) < min(half_width[0], 5)
    assert half_width[0] > 3 * half_width[1]
    assert not found.notes


def test_a_spline_that_the_rows_barely_determine_says_so(holed):
    knots = np.linspace(0, 1, 14)[1:-1].tolist()
    found = gramfit.fit(f"y ~ bs(x, knots={knots}) * bs(z, knots={knots})", holed)
    assert any("barely determine" in note and "s(x)" in note for note in found.notes)
    assert not gramfit.fit("y ~ bs(x, df=5) * bs(z, df=5)", holed).notes


def test_a_level_with_one_value_has_no_curve_to_predict_from():
    found = fit("y ~ s(x):g", {"x": np.where(ROWS["g"] == "b", 0.5, ROWS["x"])})
    there, elsewhere = found.predict({"x": [0.5, 0.7], "g": "b"}, unseen="nan")
    assert there == pytest.approx(ROWS["y"][ROWS["g"] == "b"].mean())
    assert np.isnan(elsewhere)
    assert "s(x):g[b]" in found.notes[0]
    with pytest.raises(gramfit.GramfitError, match=r"dropped s\(x\):g\[b\]"):
        found.predict({"x": [0.7], "g": "b"})


@pytest.mark.parametrize(
    ("formula", "is_noted"),
    [
        ("y ~ x + s(x, sp=1e12)", False),
        ("y ~ x + s(x)", False),
        ("y ~ s(x)", False),
        ("y ~ s(x) | x", True),
        ("y ~ s(x) + C(x)", True),
        ("y ~ s(x, period=12) | x", True),
    ],
)
def test_only_a_smooth_that_other_terms_span_is_said_to_have_nothing_to_explain(formula, is_noted):
    x = np.repeat(np.arange(12.0), 10)
    found = gramfit.fit(formula, {"x": x, "y": x + np.resize([-1, 1], 120)})
    assert any("leave nothing" in note for note in found.notes) == is_noted


def test_parts_and_derivatives_of_a_smooth_are_predicted():
    found = fit("y ~ u + s(x) + s(t, period=24)")
    part = found.predict(ROWS, terms=["s(x)"]) - found["Intercept"]
    others = found.predict(ROWS, terms=["u", "s(t, period=24)"])
    assert part.sum() == pytest.approx(0, abs=1e-9)
    assert part + others == pytest.approx(found.predict(ROWS))
    for name in "xt":
        up, down = (found.predict(ROWS | {name: ROWS[name] + h}) for h in (1e-6, -1e-6))
        assert found.predict(ROWS, derivative=name) == pytest.approx((up - down) / 2e-6, abs=1e-4)


def test_the_report_has_one_line_for_each_smooth():
    found = fit("y ~ u + s(x) + te(z, v, k=5)")
    starts = [line.split("  ")[0] for line in str(found).splitlines()[2:9]]
    assert starts == ["Term", "Intercept", "u", "", "Smooth", "s(x)", "te(z, v, k=5)"]
    assert found.se_kind == "Bayesian"
    assert "Smooth" in found._repr_html_()
    assert str(pickle.loads(pickle.dumps(found))) == str(found)
    assert found.wald("u").f == pytest.approx(found.t[1] ** 2)


def test_a_plot_shows_each_smooth_with_its_band():
    pytest.importorskip("matplotlib")
    found = fit("y ~ s(x) + s(t, period=24):g + te(z, v, k=5) | h")
    titles = [ax.get_title("left") for ax in found.plot().axes if ax.get_title("left")]
    assert titles == ["te(z, v, k=5)", "te(z, v, k=5)", "s(x)", "s(t, period=24)"]
    (ax,) = found.plot(x="x").axes
    x, drawn = ax.lines[0].get_data()
    rows = {"x": x, "t": 0, "g": "a", "z": 0.5, "v": 0.5, "h": "h0"}
    table = found.predict_table(rows, terms=["s(x)"], interval="confidence")
    assert drawn == pytest.approx(table["prediction"].to_numpy())
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        np.max(table["high"])
    )


def test_a_level_with_one_row_does_not_flatten_the_plot():
    pytest.importorskip("matplotlib")
    (ax,) = fit("y ~ s(x):g", {"g": np.append(ROWS["g"][1:], "rare")}).plot().axes
    assert np.ptp(ax.get_ylim()) < 3 * np.ptp(ROWS["y"])


def test_the_command_line_smooths_files_and_states(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(sample(), "rows.parquet")
    for line in (["fit", "y ~ s(x)", "rows.parquet", "--save", "a.state"], ["solve", "a.state"]):
        assert run([*line, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["edf"] == pytest.approx(fit("y ~ s(x)").edf)
    for more in ([], ["--all"]):
        assert run(["solve", "a.state", *more]) == 0
        assert ("s(x)[20]" in capsys.readouterr().out) == bool(more)


def test_a_users_function_keeps_its_name():
    found = fit("y ~ s(x) + te(x, z)", functions={"s": np.sin, "te": np.hypot})
    design = np.column_stack([np.ones(600), np.sin(ROWS["x"]), np.hypot(ROWS["x"], ROWS["z"])])
    assert found.coef == pytest.approx(np.linalg.lstsq(design, ROWS["y"])[0])


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ s(x, z)", {}, "write te"),
        ("y ~ te(x)", {}, "two different columns"),
        ("y ~ te(x, x)", {}, "two different columns"),
        ("y ~ s(x):s(z)", {}, "one smooth"),
        ("y ~ s(x, k=3)", {}, "from 4 to 1,000"),
        ("y ~ s(x, sp=0)", {}, "above zero"),
        ("y ~ s(x, by=g)", {}, r"s\(x\):g"),
        ("y ~ s(t, period=24, domain=[0, 1])", {}, "its period"),
        ("y ~ te(x, z, k=80)", {}, "6,400 columns"),
        ("y ~ s(x) + [u ~ v]", {}, "instruments"),
        ("y ~ s(x)", {"penalty": gramfit.Lasso(0.1)}, "penalty="),
        ("y ~ s(x)", {"se": "HC1"}, "cannot be HC1"),
        ("cost ~ s(x)", {"family": "poisson"}, "has fractions"),
        ("y ~ s(x)", {"cluster": "f"}, "cannot be clustered"),
    ],
)
def test_what_cannot_be_smoothed_is_refused_by_name(formula, options, said):
    with pytest.raises(gramfit.GramfitError, match=said):
        fit(formula, **options)


def test_what_a_penalty_invalidates_is_refused():
    sums = gramfit.Accumulator("y ~ s(x, domain=[0, 1])", folds=3).update(ROWS)
    found = sums.solve()
    for call in (
        sums.cross_validate,
        found.anova,
        found.vif,
        lambda: found.wald("s(x,domain=[0,1])"),
    ):
        with pytest.raises(gramfit.GramfitError, match=r"(?i)smooths"):
            call()
    assert "penalised" in found.f_test().reason


@pytest.mark.parametrize(("banded", "bandwidth"), [(0, 0), (300, 3), (300, 70), (130, 64)])
def test_the_banded_factor_agrees_with_dense_algebra(banded, bandwidth):
    size, random = banded + 7, np.random.default_rng(0)
    i, j = np.indices((size, size))
    in_band, in_corner = (
        (abs(i - j) <= bandwidth) & (np.maximum(i, j) < banded),
        np.minimum(i, j) >= banded,
    )
    half = random.normal(size=(size, size)) * (in_band | (np.maximum(i, j) >= banded))
    matrix = half + half.T + 60 * np.eye(size)
    factor, inverse = (
        BandedCholesky(sparse.csr_array(matrix), banded, bandwidth),
        np.linalg.inv(matrix),
    )
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert factor.solve(half[0]) == pytest.approx(inverse @ half[0], abs=1e-14)
    places = np.nonzero(in_band | in_corner)
    np.testing.assert_allclose(factor.inverse_at(*places), inverse[places], atol=1e-15)
