"""Random problems, by every route to a fit, against exact arithmetic and statsmodels.

GRAMFIT_SEEDS=START:STOP chooses the cases. With -s, each run of seeds prints how many of them
reached each comparison.
"""

import itertools
import os
import pickle
from collections import Counter
from functools import reduce

import numpy as np
import pyarrow.parquet as pq
import pytest
from flint import nmod_mat
from statsmodels.regression.linear_model import WLS

import gramfit
from tests.exact import Product, as_floats, exact_gram, solve_gram
from tests.trust.cases import Case

SEEDS = range(*map(int, os.environ.get("GRAMFIT_SEEDS", "0:200").split(":")))
SHARED_ENTRIES = [4816, 7277]  # Most rows lie at the centre, and the fit rests on the others.
NEAR_THE_LIMITS = [5970, 6567, 6840, 13894, 16506, 18712]  # Of sigma's digits, or the rank test.
REPEATED_LEVELS = [874, 1687, 2716]  # One category repeats another, and multiplies a large number.
CLOSE_TIMES = [5151, 7252]  # Nanoseconds apart, with residuals far smaller than their effect.
DEPENDENT_BASIS = [5232, 6643, 6872]  # An empty cell, or a nested variable, multiplies a time.
NEARLY_DEPENDENT = [8400]  # Pieces of a spline that only look dependent, on clumped rows.
FAR_FROM_THE_CENTRE = [7559, 7767, 12724]  # One level lies near zero, and the others do not.
HUGE_COEFFICIENTS = [15794]
LONE_SQUARES = [
    12531,
    18420,
    38900,
]  # x² with no x, in levels that are narrow and far from the centre.
NEARLY_COLLINEAR = [24771, 35949]  # Within a fixed effect's levels, or enough to hide sigma.
RUN = 200  # Seeds in one test.
# How many of a run must reach each comparison, so that none can lapse unseen.
FEWEST = {
    "rank": 185,
    "aliased": 15,
    "digits claimed": 185,
    "errors": 185,
    "11 digits": 90,
    "11 digits of products": 40,
    "statsmodels": 25,
    "robust errors": 20,
}
PRIME = 2**61 - 31  # Ranks are found modulo this, which is quicker and all but certain.
ROUTES = ["table", "file", "stream", "updated", "merged", "saved", "smaller", "subtracted"]
READ_TWICE = ["table", "file"]


def fit_by(route, case, folder):
    rng, table, formula, options = case.rng, case.table, case.formula(), case.options
    if route == "table":
        return gramfit.fit(formula, table, **options)
    if route == "file":
        pq.write_table(table, folder / "rows.parquet", row_group_size=case.n // 3)
        return gramfit.fit(formula, folder / "rows.parquet", **options)
    if route == "stream":
        return gramfit.fit(formula, table.to_reader(max_chunksize=case.n // 3), **options)

    def accumulate(*parts):
        sums = gramfit.Accumulator(case.formula(["spare"] * (route == "smaller")), **options)
        return reduce(gramfit.Accumulator.update, parts, sums)

    cuts = [0, *np.sort(rng.integers(0, case.n, rng.integers(1, 5))), case.n]
    parts = [table[start:stop] for start, stop in itertools.pairwise(cuts)]
    if route == "updated":
        return accumulate(*parts).solve()
    if route == "saved":
        accumulate(parts[0]).save(folder / "sums.state")
        rest = pickle.loads(pickle.dumps(accumulate(*parts[2:])))
        return (gramfit.load(folder / "sums.state").update(parts[1]) + rest).solve()
    if route == "subtracted":
        others = table.take(rng.integers(0, case.n, case.n // 2))
        return (accumulate(others, *parts) - accumulate(others)).solve()
    merged = gramfit.merge(accumulate(parts[i]) for i in rng.permutation(len(parts)))
    return merged.solve(formula if route == "smaller" else None)


class Truth:
    """Every column that the terms span, with a dummy for each level, and their exact sums."""

    def __init__(self, case):
        kept, self.case = case.kept, case
        self.factors = {factor for term in case.terms for factor in term}
        parts = {factor: factor.columns(kept) for factor in self.factors}
        columns = {frozenset(["Intercept"]): np.ones(kept.sum(), int)}
        self.reaches = [1.0]
        self.spanning = [0] if case.intercept else []
        for term in case.terms:
            # A term with a category may be coded with the help of the same term without it.
            for size in range(1, len(term) + 1):
                for factors in itertools.combinations(term, size):
                    for chosen in itertools.product(*(parts[f].items() for f in factors)):
                        key = frozenset(name for name, _ in chosen)
                        if key not in columns:
                            columns[key] = Product(column for _, column in chosen)
                            self.reaches.append(np.prod([*map(_reach, factors, columns[key])]))
                        self.spanning += [list(columns).index(key)] * (size == len(term))
        effects = list(case.absorbed.columns(kept).values()) if case.absorbed else []
        self.effects = list(range(len(columns), len(columns) + len(effects)))
        self.reaches += [1.0] * len(effects)
        self.places = {key: place for place, key in enumerate(columns)}
        self.columns = [*columns.values(), *effects, case.y.exact[kept]]
        self.weights = None if case.weights is None else case.weights[kept]
        weights = np.ones(kept.sum()) if self.weights is None else self.weights
        self.is_light = weights < 1e-10 * weights.max(initial=0)
        self.gram = exact_gram(self.columns, self.weights)
        self._residues = np.array(
            [[g.numerator * pow(g.denominator, -1, PRIME) % PRIME for g in r] for r in self.gram]
        )
        self.frequency = case.options.get("weight_kind") == "frequency"
        self.observations = int(self.weights.sum() if self.frequency else kept.sum())
        levels = np.unique(case.categories["g"].codes[kept], return_inverse=True)[1]
        is_alone = np.bincount(levels, self.weights if self.frequency else None)[levels] == 1
        self.is_singleton = is_alone & bool(case.absorbed)

    def place(self, name):
        return self.places[frozenset(name.replace("[T.", "[").split(":"))]

    def part(self, places):
        return [[self.gram[i][j] for j in places] for i in places]

    def rank(self, places):
        return nmod_mat(self._residues[np.ix_(places, places)].tolist(), PRIME).rank()

    def is_nearly_spanned(self, place, earlier):
        """Whether the earlier columns give this one, but for the rounding of values and sums."""
        places = [*earlier, place]
        if self.rank(places) < len(places):
            return True
        fit = solve_gram(self.part(places), 1)
        multiples = np.abs(np.array([*fit.coef, 1], float))
        norms = np.sqrt([float(self.gram[i][i]) for i in places])
        reaches = [self.reaches[i] * float(self.gram[0][0]) ** 0.5 for i in places]
        rounding = max(2.0**-50, *(factor.rounding for factor in self.factors))
        return float(fit.rss) ** 0.5 <= 300 * multiples @ (
            rounding * norms + np.ldexp(reaches, -50)
        )

    def suits(self, route, columns):
        """Whether the rows are spread well enough for products of variables to keep 11 digits."""
        rests_on_light_rows = np.count_nonzero(~self.is_light) < columns
        if rests_on_light_rows and max(map(len, self.case.terms)) > 1:
            return False
        return not self.has_clumps(route)

    def has_clumps(self, route):
        """Whether a product has a variable in clumps too far apart for the centres that it gets.

        Only a second pass gives each level of g a centre, and only to a variable crossed with g.
        """
        case = self.case
        g = case.categories["g"]
        multiplied = {f for t in case.terms for f in t if len(t) > 1 or f.width > 1}
        for factor in multiplied - {*case.categories.values()}:
            own = route in READ_TWICE and any(factor in t and g in t for t in case.terms)
            values, levels = factor.number.exact[case.kept], g.codes[case.kept] * own
            for level in np.unique(levels):
                gaps = np.sort(np.diff(np.unique(values[levels == level])).astype(float))
                if (gaps[1:] > 30 * gaps[:-1].cumsum())[-3:].any():
                    return True
        return False


def _reach(factor, column):
    """How large a column is at any centre, which may lie among the rows of another level.

    A spline or a wave is evaluated to within the rounding of 1, however small it is on the rows.
    """
    return max(np.abs(as_floats(column)).max(), float(factor.computed))


def check_against_exact_arithmetic(fit, truth, route, reached):
    case, present = truth.case, ~np.isnan(fit.coef)
    assert (fit.n, fit.singletons) == ((~truth.is_singleton).sum(), truth.is_singleton.sum())
    assert fit.aliased == tuple(np.array(fit.names)[~present])
    places, used = [truth.place(name) for name in fit.names], list(truth.effects)
    spanning = truth.effects + truth.spanning
    assert truth.rank(used + places) == truth.rank(spanning) == truth.rank(spanning + places)
    assert truth.rank(used + list(np.array(places)[present])) == len(used) + present.sum()
    for place, is_present in zip(places, present, strict=True):
        if is_present:
            used.append(place)
        else:
            assert truth.is_nearly_spanned(place, used), "a real column was dropped"
    reached.update(["rank", *["aliased"] * bool(fit.aliased)])
    assert fit.df_resid == truth.observations - len(used)
    if not present.any():
        return used

    exact, hidden = solve_gram(truth.part([*used, -1]), fit.df_resid), len(truth.effects)
    exact.coef, exact.se = exact.coef[hidden:], exact.se[hidden:]
    if fit.rss == 0:
        assert exact.rss <= 1e-22 * truth.gram[-1][-1]
        return used
    digits = exact.digits(fit.coef[present])
    assert fit.digits <= max(digits, 0)
    reached["digits claimed"] += 1
    if not any(factor.computed for factor in truth.factors) and truth.suits(route, len(used)):
        assert digits >= 11
        reached.update(["11 digits", *["11 digits of products"] * (max(map(len, case.terms)) > 1)])
    if fit.df_resid > 0:
        reached["errors"] += 1
        assert fit.se[present] == pytest.approx(exact.se, rel=10**-fit.digits, abs=0)
        sigma = float(exact.rss / fit.df_resid) ** 0.5
        assert fit.sigma == pytest.approx(sigma, rel=10**-fit.digits, abs=0)
    return used


def check_against_statsmodels(fit, truth, route, used, reached):
    """Only where float64 is enough for statsmodels, and it counts the observations as we do."""
    case, present = truth.case, ~np.isnan(fit.coef)
    if case.large or truth.frequency or fit.df_resid < 5 or not present.any():
        return
    *x, y = (as_floats(truth.columns[place]) for place in [*used, -1])
    w = np.ones(len(y)) if truth.weights is None else truth.weights
    whole = np.column_stack([*x, y]) * np.sqrt(w)[:, None]
    norms = np.linalg.norm(whole, axis=0)
    if not norms.all() or np.linalg.cond(whole / norms) > 1e4 or w.max() > 1e4 * w.min():
        return
    assert fit.digits >= 8 or any(factor.computed for factor in truth.factors)
    reached["statsmodels"] += 1
    scales, shown = norms[:-1], slice(len(truth.effects), None)
    theirs = WLS(y, np.column_stack(x) / scales, w).fit()
    assert fit.t[present] == pytest.approx(theirs.tvalues[shown], rel=1e-6, abs=1e-6)
    assert fit.p[present] == pytest.approx(theirs.pvalues[shown], rel=1e-4, abs=1e-200)
    if case.intercept:
        counted = ~truth.is_singleton
        total = WLS(y[counted], np.ones(counted.sum()), w[counted]).fit().ssr
        assert fit.r2 == pytest.approx(1 - theirs.ssr / total, abs=1e-8)
    kind = f"HC{case.seed % 4}"
    if (np.linalg.qr(whole[:, :-1] / scales).Q ** 2).sum(axis=1).max() < 0.99:
        robust = gramfit.fit(case.formula(), case.table, se=kind, **case.options)
        expected = (getattr(theirs, f"{kind}_se") / scales)[shown]
        if robust.aliased != fit.aliased:  # A subtraction can blur a column that one pass keeps.
            assert route == "subtracted"
            assert len(robust.aliased) < len(fit.aliased)
            return
        reached["robust errors"] += 1
        clear = expected > 1e-6 * fit.se[present]  # A variance that vanishes is NaN.
        assert robust.se[present][clear] == pytest.approx(expected[clear], rel=1e-5, abs=0)


def fit_or_refusal(route, case, folder):
    try:
        return fit_by(route, case, folder), ""
    except gramfit.GramfitError as error:
        return None, str(error)


def check_seed(seed, folder, reached):
    case = Case(seed)
    route, truth = ROUTES[case.rng.integers(len(ROUTES))], Truth(case)
    try:
        fit, refusal = fit_or_refusal(route, case, folder)
        if "fewer than" in refusal:
            assert truth.observations < len(truth.spanning) + len(truth.effects)
            return
        if refusal:  # Sums may not tell whether a column is aliased. Then the rows must settle it.
            cancelled = route == "subtracted" and "Subtraction cancelled" in refusal
            is_far = truth.has_clumps(route) or truth.is_light.any()
            assert cancelled or ("sums cannot tell" in refusal and is_far), refusal
            assert route not in READ_TWICE
            reached["refused"] += 1
            route, fit = "table", fit_by("table", case, folder)
        used = check_against_exact_arithmetic(fit, truth, route, reached)
        check_against_statsmodels(fit, truth, route, used, reached)
    except Exception as error:
        error.add_note(f"Seed {seed}, {route}: {case.formula()} {case.options}")
        raise


@pytest.mark.parametrize("start", SEEDS[::RUN])
def test_random_problems_are_solved_to_the_digits_claimed(start, folder):
    seeds, reached = range(start, min(start + RUN, SEEDS.stop)), Counter()
    for seed in seeds:
        check_seed(seed, folder, reached)
    print(f"Of {len(seeds)} seeds: {dict(reached)}")
    assert reached["refused"] <= 6
    if len(seeds) == RUN:
        assert not Counter(FEWEST) - reached


@pytest.mark.parametrize(
    "seed",
    [
        *SHARED_ENTRIES,
        *NEAR_THE_LIMITS,
        *REPEATED_LEVELS,
        *CLOSE_TIMES,
        *DEPENDENT_BASIS,
        *NEARLY_DEPENDENT,
        *FAR_FROM_THE_CENTRE,
        *HUGE_COEFFICIENTS,
        *LONE_SQUARES,
        *NEARLY_COLLINEAR,
    ],
)
def test_a_hard_problem_is_solved_to_the_digits_claimed(seed, folder):
    reached = Counter()
    check_seed(seed, folder, reached)
    assert reached["errors"]


@pytest.mark.parametrize("seed", [17490, 18320, 18731, 32493, 37129, 37838, 43487])
def test_rows_that_can_be_read_again_give_the_digits_that_sums_lack(seed):
    case, reached = Case(seed), Counter()
    fit = fit_by("table", case, None)
    check_against_exact_arithmetic(fit, Truth(case), "table", reached)
    assert reached["errors"]
    assert fit.digits >= 12


@pytest.mark.parametrize("seed", [13485, 27446])
def test_no_digit_is_claimed_for_residuals_that_cancelling_coefficients_hide(seed):
    case = Case(seed)
    fit, truth = fit_by("table", case, None), Truth(case)
    rss = solve_gram(truth.part([*map(truth.place, fit.names), -1]), fit.df_resid).rss
    assert fit.digits == 0 or fit.rss == pytest.approx(float(rss), rel=10**-fit.digits, abs=0)
    assert fit.sigma > 0
    assert "rounding of the computed columns" in fit.notes[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("differential")
