"""A group that cannot be fitted says so, stops no other, and never shows a wrong number."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.base import limits
from tests.exact import Product, exact_fit


def test_each_fault_has_its_status():
    groups = {
        "fine": ([1, 2, 3, 4], [1, 3, 2, 5]),
        "flat x": ([7, 7, 7], [1, 2, 6]),
        "flat y": ([1, 2, 3], [4, 4, 4]),
        "null": ([np.nan], [1]),
        "one": ([5], [5]),
        "two": ([1, 3], [2, 8]),
        "zero x": ([0, 0, 0], [1, 2, 6]),
    }
    frame = pd.concat(pd.DataFrame({"x": x, "y": y, "by": k}) for k, (x, y) in groups.items())
    fits, nan = gramfit.fit_many("y ~ x", frame, by="by"), np.nan
    assert dict(zip(fits, fits.status, strict=True)) == {
        "fine": "ok", "flat x": "collinear", "flat y": "ok", "one": "too few rows",
        "two": "no residual df", "zero x": "collinear",
    }  # fmt: skip
    expected = [[0, 1.1], [3, nan], [4, 0], [nan, nan], [-1, 3], [3, nan]]
    assert_allclose(fits.coef, expected, atol=1e-15)
    assert_allclose([fit.coef for fit in fits.values()], expected, atol=1e-15)
    assert_allclose([fit.se for fit in fits.values()], fits.se)
    assert all(str(fit) and fit.to_dict() for fit in fits.values())
    assert "fewer rows" in str(fits["one"])
    assert np.isnan(fits["one"].predict(frame)).all()
    assert (fits.n.tolist(), fits.dropped) == ([4, 3, 3, 1, 2, 3], 1)


def test_a_group_is_not_blamed_for_the_others_rows(rows):
    wild = rows.assign(z=rows.z.mask(rows.index == rows.index[rows.store == "a"][1], 1e6))
    assert "Far-out" in str(gramfit.fit("y ~ x + z", wild))
    fit = gramfit.fit_many("y ~ x + z", wild, by="store")["b"]
    assert "Far-out" not in str(fit)
    assert (fit.dropped, fit.missing) == (0, {})


@pytest.mark.parametrize(
    ("formula", "absent", "status", "blank"),
    [
        ("y ~ x + g", "r", "absent levels", ["g[T.r]"]),
        ("y ~ x * g", "q", "absent levels", ["g[T.q]", "x:g[T.q]"]),
        ("y ~ 0 + g + x:g", "p", "absent levels", ["g[p]", "g[p]:x"]),
        ("y ~ x + g", "p", "no reference level", ["Intercept", "g[T.q]", "g[T.r]"]),
        ("y ~ x + g", "pq", "no reference level", ["Intercept", "g[T.q]", "g[T.r]"]),
        (
            "y ~ z + x + x:g",
            "p",
            "no reference level",
            ["x", "x:g[T.q]", "x:g[T.r]"],
        ),
        (
            "y ~ 0 + C(year) + g + x",
            "p",
            "no reference level",
            ["C(year)[2020]", "C(year)[2021]", "C(year)[2022]", "g[T.q]", "g[T.r]"],
        ),
    ],
)
@pytest.mark.parametrize("cluster", [None, "till"])
def test_an_absent_level_never_changes_what_a_name_means(
    rows, formula, absent, status, blank, cluster
):
    kept = rows[(rows.store != "a") | ~rows.g.isin(list(absent))]
    fits = gramfit.fit_many(formula, kept, by="store", cluster=cluster)
    theirs = smf.ols(formula, kept[kept.store == "a"]).fit()

    def by_factors(names, values):
        return {frozenset(n.split(":")): v for n, v in zip(names, values, strict=True)}

    expected, fit = by_factors(theirs.params.index, theirs.params), fits["a"]
    assert list(fits.status) == [status] + ["ok"] * 5
    assert by_factors(fit.names, fit.coef) == pytest.approx(expected, rel=1e-9)
    assert (fits.df_resid[0], fits.rss[0]) == pytest.approx((theirs.df_resid, theirs.ssr), rel=1e-9)
    given = {k: v for k, v in by_factors(fits.names, fits.coef[0]).items() if not np.isnan(v)}
    assert given.keys() == by_factors(fits.names, fits.names).keys() - by_factors(blank, blank)
    assert given == pytest.approx({key: expected[key] for key in given}, rel=1e-9)
    with pytest.raises(gramfit.GramfitError, match="never saw"):
        fit.predict(rows)


def test_a_chosen_reference_that_a_group_lacks_gives_way(rows):
    kept = rows[(rows.store != "a") | (rows.g != "r")]
    fits = gramfit.fit_many("y ~ x + C(g, ref='r')", kept, by="store")
    theirs = smf.ols("y ~ x + g", kept[kept.store == "a"]).fit()
    assert_allclose(fits["a"].coef, theirs.params[["Intercept", "x", "g[T.q]"]], rtol=1e-9)
    assert "lacks the reference" in fits["a"].notes[0]
    assert np.isnan(fits.coef[0]).tolist() == [True, False, True, True]


def unlike_groups(seed, dtype=np.float64):
    """Groups whose centres and scales differ by up to 15 orders of magnitude."""
    rng, parts = np.random.default_rng(seed), []
    reach = seed % 15 + 1
    for group in range(12):
        n = 300 if group == 0 else 25
        t, noise = rng.normal(size=(2, n))
        x_scale, y_scale = 10 ** rng.uniform(-reach / 3, reach / 3, 2)
        x_at, y_at = 10 ** rng.uniform(0, min(reach, 11 if dtype is np.float64 else 3), 2)
        x_at, y_at = np.array([x_at, y_at]) * rng.choice([0, 1, 1, -1], 2)
        x, y = x_scale * (x_at + t), y_scale * (y_at + t + t * t + noise)
        parts.append(pd.DataFrame({"x": x.astype(dtype), "y": y.astype(dtype), "by": group}))
    return parts


@pytest.mark.parametrize(("degree", "dtype"), [(1, np.float64), (2, np.float64), (2, np.float32)])
def test_unlike_groups_are_right_or_withheld(degree, dtype):
    formula, statuses = "y ~ x" + " + I(x**2)" * (degree > 1), []
    for seed in range(15):
        parts = unlike_groups(seed, dtype)
        # Each chunk is summed about centres of its own, which merging then moves.
        chunks = (
            [pd.concat(parts)] if seed % 2 else [parts[0], *map(pd.concat, (parts[1:3], parts[3:]))]
        )
        states = [gramfit.Accumulator(formula, by="by").update(chunk) for chunk in chunks]
        fits = gramfit.merge(states).solve_many()
        statuses += list(fits.status)
        for at, part in enumerate(parts):
            if fits.status[at] == "imprecise":
                assert seed > 0
                assert np.isnan([*fits.coef[at], *fits[at].coef, fits.rss[at]]).all()
                continue
            x, y = part.x.to_numpy(), part.y.to_numpy()
            exact = exact_fit([np.ones(len(x)), x, Product([x, x])][: degree + 1], y)
            assert fits.status[at] == "ok"
            assert exact.digits(fits.coef[at]) >= fits.digits[at] >= 5
            assert exact.digits(fits[at].coef) >= fits[at].digits
            assert_allclose(fits.se[at], exact.se, rtol=1e-8)
    assert statuses.count("ok") > statuses.count("imprecise")


@pytest.mark.parametrize(("seed", "degree", "light"), [(186, 1, 1), (294, 2, 3)])
def test_a_light_group_answers_for_early_moves_of_the_centre(seed, degree, light):
    # In these cases the group holds more of the moves' rounding than its share of the weight.
    rng, formula = np.random.default_rng(seed), "y ~ x" + " + I(x**2)" * (degree > 1)
    parts = [
        part.assign(w=rng.uniform(0.5, 2, len(part)) * 10 ** rng.uniform(-6, 6))
        for part in unlike_groups(seed)
    ]
    states = [gramfit.Accumulator(formula, by="by", weights="w").update(part) for part in parts]
    fits = gramfit.merge(states).solve_many()
    x, y, w = (parts[light][name].to_numpy() for name in "xyw")
    exact = exact_fit([np.ones(len(x)), x, Product([x, x])][: degree + 1], y, w)
    assert fits.status[light] == "imprecise" or fits.digits[light] <= exact.digits(fits.coef[light])


def test_groups_far_apart_in_time_keep_their_digits():
    rng, day = np.random.default_rng(3), np.repeat(np.arange(0, 3650, 73), 40)
    t = 1.7e9 + 86_400 * (day + rng.uniform(size=len(day)))
    data = {"day": day, "t": t, "y": np.sin(t / 2e4) + rng.normal(size=len(day))}
    fits = gramfit.fit_many("y ~ t + I(t**2)", data, by="day")
    assert fits.digits.min() >= 11
    for at in (0, 25, 49):
        x, y = t[day == fits.labels[at]], data["y"][day == fits.labels[at]]
        assert exact_fit([np.ones(40), x, Product([x, x])], y).digits(fits.coef[at]) >= 14


@pytest.mark.parametrize(
    "x", [np.arange(9) + 1_700_000_000_000_000_000, np.arange(9) * 1e-170], ids=["far", "faint"]
)
def test_a_column_that_the_sums_cannot_see_is_not_called_collinear(x):
    data = {"x": np.r_[np.arange(90), x], "y": np.arange(99.0) % 7, "by": np.arange(99) // 90}
    fits = gramfit.Accumulator("y ~ x", by="by").update(data).solve_many()
    assert list(fits.status) == ["ok", "imprecise"]


def test_a_group_that_fixed_effects_exhaust_stops_no_other(rows):
    few = pd.DataFrame({"store": "a", "till": [1, 2, 3], "x": [1.0, 2, 4], "y": [3.0, 1, 2]})
    kept = pd.concat([few, few[:1].assign(store="b"), rows[rows.store == "c"]])
    fits = gramfit.fit_many("y ~ x | till", kept, by="store")
    assert list(fits.status) == ["collinear", "too few rows", "ok"]
    assert np.isnan(fits.coef[:, 0]).tolist() == [True, True, False]
    assert all(fit.names == ("x",) and str(fit) for fit in fits.values())


def test_a_term_that_is_the_group_itself_adds_nothing(rows):
    fits = gramfit.fit_many("y ~ x + store", rows, by="store")
    theirs = smf.ols("y ~ x", rows[rows.store == "b"]).fit()
    assert_allclose([fits.coef[1, 1], fits["b"]["x"]], theirs.params.x, rtol=1e-9)


def test_no_rows_at_all_is_an_error(rows):
    with pytest.raises(gramfit.GramfitError, match="no rows to fit"):
        gramfit.fit_many("y ~ x", rows, by="store", where="z > 99")


def test_too_many_groups_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "GROUPS", 6000)
    data = {"y": np.zeros(10_000), "a": np.arange(10_000) // 100, "b": np.arange(10_000) % 100}
    for by in ("I(100 * a + b)", ["a", "b"]):
        with pytest.raises(gramfit.GramfitError, match="limit is 6,000"):
            gramfit.fit_many("y ~ 1", data, by=by)


def test_too_many_combinations_are_refused_before_the_pass_ends(monkeypatch):
    monkeypatch.setattr(limits, "GROUPS", 6000)
    row, read = np.arange(100_000), []
    chunk = {"y": np.zeros(len(row)), "a": row // 1000, "b": row % 1000}
    with pytest.raises(gramfit.GramfitError, match="limit is 6,000"):
        gramfit.fit_many(
            "y ~ 1", (read.append(1) or chunk for _ in range(99)), ["a", "b"], threads=1
        )
    assert len(read) < 50
