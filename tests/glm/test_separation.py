"""No huge coefficient is ever reported: its rows are left out, or the fit is refused."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import gramfit
from gramfit.errors import DataError, UnknownLevelError
from tests.glm.rows import sample

ROWS = sample()


def assert_same(fit, other):
    """But for the coefficients that the fit says are not finite."""
    note = "".join(
        re.findall(r"no finite estimate for (.*)\. The rows that remain", " ".join(fit.notes))
    )
    finite = ~np.isin(fit.names, note.split(", "))
    assert np.isnan([fit.coef[~finite], fit.se[~finite]]).all()
    assert (fit.names, fit.n, fit.df_resid) == (other.names, other.n, other.df_resid)
    numbers = (
        [*f.coef[finite], *f.se[finite], f.deviance, f.null_deviance, f.loglik]
        for f in (fit, other)
    )
    assert next(numbers) == pytest.approx(next(numbers), rel=1e-9, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("name", [1, 2, 4, 5, 7, 8, 10, 11, 13, 14, 16, 17])
def test_poisson_leaves_out_the_rows_that_ppmlhdfe_marks(reference_data, name):
    rows = pd.read_csv(reference_data / "separation" / f"{name:02}.csv")
    terms, effects = (" + ".join(rows.filter(regex=f"^{start}")) for start in ("x", "id"))
    formula = f"y ~ {terms or 1}" + f" | {effects}" * bool(effects)
    options = {"family": "poisson", "singletons": "keep", "se": "classical"}
    fit = gramfit.fit(formula, rows, **options)
    assert fit.separated == rows.separated.sum()
    assert_same(fit, gramfit.fit(formula, rows[rows.separated == 0], **options))


def separated_by_linear_programming(columns, y):
    """Maximise the number of rows where y is 0 and Xb ≤ −1, with Xb = 0 where y is positive."""
    zeros, others = columns[y == 0], columns[y > 0]
    count, width = zeros.shape
    found = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        A_ub=np.hstack([zeros, np.eye(count)]),
        b_ub=np.zeros(count),
        A_eq=np.hstack([others, np.zeros((len(others), count))]),
        b_eq=np.zeros(len(others)),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    return round(-found.fun)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 200))]
)
def test_poisson_finds_the_rows_that_a_linear_programme_does(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(12, 40))
    x, (a, b) = rng.integers(-3, 4, (3, n)) * (rng.random((3, n)) < 0.5), rng.integers(0, 4, (2, n))
    y = np.r_[1, rng.poisson(0.4, n - 1)]
    rows = {"y": y, "u": x[0], "v": x[1], "w": x[2], "a": a, "b": b}
    fit = gramfit.fit("y ~ u + v + w | a + b", rows, family="poisson", singletons="keep")
    columns = np.hstack([x.T, np.eye(4)[a], np.eye(4)[b]])
    assert fit.separated == separated_by_linear_programming(columns, y)


def test_poisson_names_the_separating_terms():
    rows = ROWS.assign(d=ROWS.z + (ROWS["count"] == 0) * (ROWS.firm < 3) * ROWS.exposure)
    fit = gramfit.fit("count ~ x + z + d", rows, family="poisson", cluster="firm")
    assert f"{(rows.d != rows.z).sum()} rows separated by z, d:" in fit.notes[0]
    assert (fit.aliased, np.isnan(fit.coef).tolist()) == (("d",), [False, False, True, True])
    kept = rows[rows.d == rows.z]
    assert_same(fit, gramfit.fit("count ~ x + z + d", kept, family="poisson", cluster="firm"))
    assert (np.isnan(fit.predict(rows, unseen="nan")) == (rows.d != rows.z)).all()


@pytest.mark.parametrize("errors", [{}, {"se": "HC1"}, {"cluster": "firm"}])
@pytest.mark.parametrize(
    ("terms", "note"),
    [
        ("x + C(firm)", r"2 levels of C\(firm\), .* fits: 0, 5\."),
        ("x | firm + year", r"2 levels of firm, .* fits: 0, 5\."),
        ("x | firm:g", r"6 levels of firm:g, .* fits: ([05]:\w,? ){5}and 1 more\."),
    ],
)
def test_levels_that_are_fitted_perfectly_are_left_out_and_named(terms, note, errors):
    rows = ROWS.assign(firm=ROWS.firm % 6).sort_values("firm")
    rows["hit"] = np.select([rows.firm == 0, rows.firm == 5], [0, 1], rows.hit)
    fit = gramfit.fit(f"hit ~ {terms}", rows, family="binomial", **errors)
    kept = rows[rows.firm % 5 > 0]
    assert_same(fit, gramfit.fit(f"hit ~ {terms}", kept, family="binomial", **errors))
    assert fit.separated == len(rows) - len(kept)
    assert f"{fit.separated} fitted perfectly" in repr(fit)
    assert re.search(note, " ".join(fit.notes))
    assert (np.isnan(fit.predict(rows, unseen="nan")) == (rows.firm % 5 == 0)).all()
    with pytest.raises(UnknownLevelError):
        fit.predict(rows)


@pytest.mark.parametrize("errors", [None, "HC1"])
@pytest.mark.parametrize(("family", "response"), [("binomial", "hit"), ("poisson", "count")])
@pytest.mark.parametrize(
    ("cell", "finite"), [((0, 0), []), ((1, 0), [0, 2]), ((0, 1), [0, 1]), ((1, 1), [0, 1, 2])]
)
def test_a_separated_cell_leaves_no_other_contrast_in_a_term_s_place(
    cell, finite, family, response, errors
):
    """In a saturated model, each coefficient is a contrast of the cells' transformed means."""
    rows = ROWS.assign(t=ROWS.firm % 2, s=ROWS.year % 2)
    rows["y"] = rows[response] * ((rows.t != cell[0]) | (rows.s != cell[1]))
    fit = gramfit.fit("y ~ C(t)*C(s)", rows, family=family, se=errors)
    means = rows.groupby(["t", "s"]).y.mean().replace(0, np.nan).to_numpy()
    a, c, b, d = np.log(means / (1 - means) if family == "binomial" else means)
    assert fit.coef == pytest.approx([a, b - a, c - a, d - c - b + a], rel=1e-10, nan_ok=True)
    assert np.flatnonzero(np.isfinite(fit.se)).tolist() == finite
    assert (np.isfinite(fit.cov) == np.isfinite(np.outer(fit.se, fit.se))).all()
    assert repr(fit).count("separated\n") == 4 - len(finite)
    kept = rows[rows.groupby(["t", "s"]).y.transform("max") > 0]
    assert fit.predict(kept) == pytest.approx(kept.groupby(["t", "s"]).y.transform("mean"))
    for name in np.delete(fit.names, finite):
        assert name in fit.notes[-1]
        with pytest.raises(DataError, match="no finite estimate"):
            fit.wald(name)


def test_a_column_that_was_aliased_anyway_makes_no_other_infinite():
    rows = ROWS.assign(twice=2 * ROWS.x, hit=ROWS.hit * (ROWS.g != "a"))
    fit = gramfit.fit("hit ~ x + twice + g", rows, family="binomial")
    assert np.isnan(fit.coef).tolist() == [False, False, True, False]
    assert fit.notes[-1] == "The reference level of g is b, since a was left out."


def test_a_maximum_that_rounding_hides_is_refused_as_separation():
    """The second level has its maximum where both its rows are fitted to within about e⁻⁵⁰⁰."""
    rows = {"y": [0, 1, 0, 1, 0, 1], "g": [0, 0, 0, 0, 1, 1], "o": [0, 0, 1, 1, -50, 15]}
    with pytest.raises(DataError, match=r"separated by C\(g\).*or so nearly"):
        gramfit.fit("y ~ C(g) + offset(o)", rows, family="binomial", link="probit")


def test_a_flag_that_is_fitted_perfectly_has_no_coefficient():
    rows = ROWS.assign(flag=(ROWS.hit == 1) & (ROWS.z < 0.1))
    fit = gramfit.fit("hit ~ x + flag", rows, family="binomial")
    assert_same(fit, gramfit.fit("hit ~ x", rows[~rows.flag], family="binomial"))


def test_a_reference_level_that_is_left_out_is_explained():
    rows = ROWS.assign(hit=ROWS.hit * (ROWS.g != "b"))
    with pytest.raises(DataError, match=r"reference level 'b'.*Left out 1 level"):
        gramfit.fit("hit ~ C(g, ref='b')", rows, family="binomial")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(
    ("d", "named"),
    [(ROWS.hit * (ROWS.z < 0.05), "by d:"), (ROWS.x + (ROWS.hit - 0.5) * ROWS.z, r"by x,.* d:")],
    ids=["quasi-complete", "complete"],
)
def test_binomial_separation_is_refused_by_name(link, d, named):
    with pytest.raises(DataError, match=f"separated {named}"):
        gramfit.fit("hit ~ x + exposure + d", ROWS.assign(d=d), family="binomial", link=link)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("far", [1e10, 1e13])
def test_a_far_out_value_is_not_taken_for_separation(family, far):
    rows = ROWS.assign(x=np.where(ROWS.index == ROWS.hit.idxmin(), far, ROWS.x))
    with pytest.raises(DataError, match="values of x lie so far out in 1 row"):
        gramfit.fit("hit ~ x", rows, family=family)


def test_a_separating_column_may_span_many_orders_of_magnitude():
    d = (ROWS["count"] == 0) * (ROWS.firm < 3) * 10 ** (9 * ROWS.z)
    fit = gramfit.fit("count ~ x + d", ROWS.assign(d=d), family="poisson")
    assert (fit.separated, fit.aliased) == ((d > 0).sum(), ("d",))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_binomial_rows_that_only_the_fixed_effects_separate_are_left_out(link):
    """Firms of the first kind always hit in the later years, and no other has rows before them."""
    is_first, is_later = ROWS.firm % 2 == 0, ROWS.year > ROWS.year.median()
    rows = ROWS.assign(firm=ROWS.firm % 6, hit=ROWS.hit | (is_first & is_later))
    rows, between = rows[is_first | is_later], is_first & is_later
    options = {"family": "binomial", "link": link}
    fit = gramfit.fit("hit ~ x | firm + year", rows, **options)
    assert fit.separated == between.sum()
    assert "separated by the fixed effects of firm, year" in fit.notes[0]
    assert_same(fit, gramfit.fit("hit ~ x | firm + year", rows[~between[rows.index]], **options))


def test_a_saturated_fit_with_a_zero_coefficient_keeps_its_digits():
    fit = gramfit.fit("y ~ t", {"t": [0, 1], "y": [50, 50]}, family="poisson")
    assert (fit.digits, fit.coef) == (10, pytest.approx([np.log(50), 0]))


def test_rows_that_barely_overlap_are_not_separated():
    x = np.r_[np.arange(-50.0, 0), 1e-3, -1e-3, np.arange(1.0, 51)]
    y = np.arange(102) > 50
    fit = gramfit.fit("y ~ x", {"x": x, "y": y}, family="binomial")
    assert x @ (y - fit.predict({"x": x})) == pytest.approx(0, abs=1e-14)


def test_singletons_are_left_out_of_every_statistic():
    rows = ROWS.assign(firm=np.where(ROWS.index < 9, ROWS.index + 100, ROWS.firm))
    fit = gramfit.fit("count ~ x | firm", rows, family="poisson", cluster="firm")
    assert_same(fit, gramfit.fit("count ~ x | firm", rows[9:], family="poisson", cluster="firm"))
    zeros = (rows["count"][:9] == 0).sum()
    assert (fit.separated, fit.singletons) == (zeros, 9 - zeros)
    assert (
        gramfit.fit("count ~ x | firm", rows, family="poisson", singletons="keep").n == 600 - zeros
    )


def test_pairs_give_twice_the_conditional_logit_slope_and_a_warning():
    """With x of 0 then 1, the conditional estimate is the log ratio of the discordant pairs."""
    y = np.array([(0, 1)] * 30 + [(1, 0)] * 11 + [(0, 0)] * 7 + [(1, 1)] * 5).ravel()
    rows = {"y": y, "x": np.arange(106) % 2, "pair": np.arange(106) // 2}
    fit = gramfit.fit("y ~ x | pair", rows, family="binomial")
    assert (fit["x"], fit.separated) == (pytest.approx(2 * np.log(30 / 11), rel=1e-12), 24)
    assert "biased" in repr(fit)
    assert not gramfit.fit("hit ~ x | year", ROWS, family="binomial").notes
