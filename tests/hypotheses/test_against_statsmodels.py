import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import gramfit

FORMULA = "y ~ g + x + x:g + z"  # In the order that statsmodels gives them.
CLASSICAL = ["plain", "precision", "frequency"]
EVERY = [*CLASSICAL, "HC1", "clustered"]


def near(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def both(rows, kind, formula=FORMULA):
    """Our fit, and statsmodels' of the same rows."""
    kept = rows.dropna()
    if kind == "plain":
        return gramfit.fit(formula, rows), smf.ols(formula, kept).fit()
    if kind == "frequency":
        ours = gramfit.fit(formula, rows, weights="times", weight_kind="frequency")
        return ours, smf.ols(formula, kept.loc[kept.index.repeat(kept.times)]).fit()
    options, theirs = {
        "precision": ({}, {}),
        "HC1": ({"se": "HC1"}, {"cov_type": "HC1"}),
        "clustered": (
            {"cluster": "firm"},
            {"cov_type": "cluster", "cov_kwds": {"groups": kept.firm}},
        ),
    }[kind]
    ours = gramfit.fit(formula, rows, weights="w", **options)
    return ours, smf.wls(formula, kept, weights=kept.w).fit(use_t=True, **theirs)


@pytest.mark.parametrize(
    ("kind", "type"), [("plain", 1), ("frequency", 1), *((kind, 2) for kind in CLASSICAL)]
)
def test_anova_tables_agree(rows, kind, type):
    ours, theirs = both(rows, kind)
    table, expected = ours.anova(type=type), anova_lm(theirs, typ=type)
    assert [row.term for row in table.rows] == list(expected.index)
    for term, row in expected.iterrows():
        numbers = row[["df", "sum_sq", "F", "PR(>F)"]].tolist()
        assert table[term][1:] == pytest.approx(numbers, rel=1e-9, abs=0, nan_ok=True)


def test_weighted_sequential_sums_are_drops_in_the_weighted_rss(rows):
    # statsmodels' own sequential table ignores the weights.
    terms = ["1", *FORMULA.removeprefix("y ~ ").split(" + ")]
    models = (f"y ~ {' + '.join(terms[: n + 1])}" for n in range(len(terms)))
    rss = [both(rows, "precision", model)[1].ssr for model in models]
    table = both(rows, "precision")[0].anova()
    assert [row.sum_sq for row in table.rows] == near([*-np.diff(rss), rss[-1]])


def test_type_two_uses_the_robust_covariance(rows):
    ours = gramfit.fit(FORMULA, rows, se="HC3")
    expected = anova_lm(smf.ols(FORMULA, rows).fit(), typ=2, robust="hc3")
    assert [row.f for row in ours.anova(type=2).rows[:-1]] == near(expected.F[:-1].tolist())


@pytest.mark.parametrize("kind", CLASSICAL)
@pytest.mark.parametrize("smaller", ["y ~ x", "y ~ 0 + x:g"])
def test_comparing_with_a_nested_model_agrees(rows, kind, smaller):
    ours, theirs = both(rows, kind)
    expected = anova_lm(both(rows, kind, smaller)[1], theirs).iloc[1]
    numbers = expected[["df_diff", "ss_diff", "F", "Pr(>F)"]].tolist()
    assert ours.anova(smaller)["Added"][1:] == near(numbers)


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize(
    ("hypotheses", "spelt_out"),
    [
        ("x = 2*z", "x = 2*z"),
        ("x == 2*z", "x = 2*z"),
        ("g", "g[T.b], g[T.c]"),
        (["x:g", "z"], "x:g[T.b], x:g[T.c], z"),
        ("g[T.b]", "g[T.b]"),
        ("x = z = 0.2, Intercept + `g[T.c]` = 99", "x = 0.2, z = 0.2, Intercept + g[T.c] = 99"),
        (["x = 0.1*z", "10*x = z"], "10*x = z"),
    ],
)
def test_wald_tests_agree(rows, kind, hypotheses, spelt_out):
    ours, theirs = both(rows, kind)
    test, expected = ours.wald(hypotheses), theirs.f_test(spelt_out)
    assert (test.df, test.df_denom) == (expected.df_num, expected.df_denom)
    assert (test.f, test.p) == near((expected.fvalue, expected.pvalue))


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + g + x", "y ~ 0 + x + z"])
def test_the_overall_f_test_agrees(rows, kind, formula):
    ours, theirs = both(rows, kind, formula)
    if formula == "y ~ 0 + g + x":  # The same model, in the form that statsmodels can test.
        theirs = both(rows, kind, "y ~ g + x")[1]
    test = ours.f_test()
    assert (test.f, test.df) == near((theirs.fvalue, theirs.df_model))
    assert test.p == pytest.approx(theirs.f_pvalue, rel=1e-8, abs=0)


@pytest.mark.parametrize("kind", CLASSICAL)
def test_information_criteria_agree(rows, kind):
    ours, theirs = both(rows, kind)
    constant = np.log(rows.dropna().w).sum() if kind == "precision" else 0
    assert (ours.aic, ours.bic) == near((theirs.aic + constant, theirs.bic + constant))


@pytest.mark.parametrize("formula", ["y ~ {}", "y ~ 0 + {}"])
def test_vif_comes_from_each_columns_fit_to_the_others(rows, formula):
    kept = rows.dropna().assign(u=lambda frame: frame.x * frame.z)
    inflation = gramfit.fit(formula.format("x + z + u"), kept, weights="w").vif()
    assert list(inflation) == ["x", "z", "u"]
    for name, factor in inflation.items():
        others = " + ".join(other for other in inflation if other != name)
        fit = smf.wls(name + formula.format(others)[1:], kept, weights=kept.w).fit()
        assert factor == near(1 / (1 - fit.rsquared))


def test_vif_of_a_full_set_of_levels_is_about_zero(rows):
    kept = rows.dropna().join(rows.g.str.get_dummies())
    inflation = gramfit.fit("y ~ 0 + g + x", kept).vif()
    fits = (smf.ols(formula, kept).fit() for formula in ("a ~ 0 + b + c + x", "x ~ g"))
    assert [inflation["g[a]"], inflation["x"]] == near([1 / (1 - fit.rsquared) for fit in fits])


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize(
    ("text", "by_hand"),
    [
        ("x / z", lambda x, z: (x / z, 1 / z, -x / z**2)),
        ("exp(x) - 1", lambda x, z: (np.expm1(x), np.exp(x), 0)),
        ("x**2 * abs(-z)", lambda x, z: (x * x * abs(z), 2 * x * abs(z), x * x * np.sign(z))),
        ("x**z", lambda x, z: (x**z, z * x ** (z - 1), x**z * np.log(x))),
        ("atan2(x, z)", lambda x, z: (np.arctan2(x, z), z / (x * x + z * z), -x / (x * x + z * z))),
    ],
)
def test_estimates_follow_the_delta_method(rows, kind, text, by_hand):
    ours, theirs = both(rows, kind, "y ~ x + z")
    value, *gradient = by_hand(theirs.params.x, theirs.params.z)
    tangent = np.array([0, *gradient])
    expected = theirs.t_test((tangent[None], [tangent @ theirs.params - value]))
    got = ours.estimate(text, level=0.9)
    assert (got.value, got.se, got.t) == near((value, expected.sd.item(), expected.tvalue.item()))
    assert got.p == near(expected.pvalue.item())
    assert got.high - got.low == near(np.ptp(expected.conf_int(0.1)))


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_fixed_effects_test_as_their_dummies_do(rows, options):
    kept = rows.dropna()
    ours = gramfit.fit("y ~ x + z | firm + g", rows, weights="w", **options)
    theirs = smf.wls("y ~ C(firm) + g + x + z", kept, weights=kept.w).fit()
    b, cov = ours.coef, ours.cov if options else theirs.cov_params().to_numpy()[-2:, -2:]
    assert ours.f_test().f == near(b @ np.linalg.solve(cov, b) / 2)
    assert ours.wald("x = 2*z").f == near((b @ [1, -2]) ** 2 / (cov @ [1, -2] @ [1, -2]))
    assert ours.aic == near(theirs.aic + np.log(kept.w).sum())
    assert ours.anova(type=2)["x"].sum_sq == near(anova_lm(theirs, typ=2).sum_sq["x"])
    if not options:
        assert ours.anova("y ~ x | firm + g")["Added"].f == near(theirs.tvalues.z**2)
    models = ("C(firm) + g", "C(firm) + g + z")
    within, left = (smf.wls(f"x ~ {terms}", kept, weights=kept.w).fit().ssr for terms in models)
    assert ours.vif()["x"] == near(within / left)


def test_a_merged_and_loaded_state_gives_the_same_answers(rows, tmp_path):
    a, b = (gramfit.Accumulator(FORMULA).update(half) for half in (rows[:150], rows[150:]))
    (a + b).save(tmp_path / "state")
    ours, theirs = gramfit.load(tmp_path / "state").solve(), smf.ols(FORMULA, rows).fit()
    assert ours.anova(type=2)["g"].f == near(anova_lm(theirs, typ=2).F["g"])
    assert (ours.wald("x = z").f, ours.bic) == near((theirs.f_test("x = z").fvalue, theirs.bic))
