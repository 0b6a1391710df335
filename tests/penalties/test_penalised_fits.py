import pickle
from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from sklearn import linear_model

import gramfit
from gramfit import ElasticNet, GramfitError, Lasso, Ridge
from tests.exact import Product, exact_gram

TIGHT = {"tol": 1e-15, "max_iter": 100_000}
TWINS = [
    pytest.param(Ridge(30), linear_model.Ridge(30), id="ridge"),
    pytest.param(Lasso(0.2), linear_model.Lasso(0.2, **TIGHT), id="lasso"),
    pytest.param(
        ElasticNet(0.2, 0.7), linear_model.ElasticNet(0.2, l1_ratio=0.7, **TIGHT), id="net"
    ),
]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table_of(x, y):
    return {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}


def exact_minimum(columns, y, coef, l1, l2, intercept=True):
    """The exact minimum, if it has the signs of `coef`: the optimality conditions are asserted."""
    columns = [np.ones(len(y))] * intercept + list(columns)
    gram = [[fmpq(g.numerator, g.denominator) for g in row] for row in exact_gram([*columns, y])]
    l1, l2 = (fmpq(*float(strength).as_integer_ratio()) for strength in (l1, l2))
    active = [j for j, value in enumerate(coef) if value or j < intercept]
    signs = [int(np.sign(value)) * (j >= intercept) for j, value in enumerate(coef)]
    left = [[gram[i][j] + l2 * int(i == j >= intercept) for j in active] for i in active]
    right = [[gram[i][-1] - l1 * signs[i]] for i in active]
    beta = dict(zip(active, fmpq_mat(left).solve(fmpq_mat(right)).entries(), strict=True))
    for j in range(intercept, len(coef)):
        slope = gram[j][-1] - sum(gram[j][i] * value for i, value in beta.items())
        if j in beta:
            assert l1 == 0 or beta[j] * signs[j] > 0
        else:
            assert abs(slope) <= l1 * fmpq(10**12 + 1, 10**12)
    exact = (beta.get(j, fmpq(0)) for j in range(len(coef)))
    return np.array([float(Fraction(int(b.p), int(b.q))) for b in exact])


@pytest.mark.parametrize(("penalty", "twin"), TWINS)
def test_matches_scikit_learn_with_weights_nulls_and_offsets(awkward, penalty, twin):
    fit = gramfit.fit(awkward.formula, awkward.table, weights="w", penalty=penalty)
    twin.fit(awkward.near, awkward.y, sample_weight=awkward.w)
    expected = np.r_[twin.intercept_ - awkward.offsets @ twin.coef_, twin.coef_]
    assert fit.coef == pytest.approx(expected, rel=1e-9, abs=0)
    assert fit.r2 == pytest.approx(twin.score(awkward.near, awkward.y, awkward.w), rel=1e-9)
    predicted = fit.predict(awkward.table)
    kept = ~np.isnan(predicted) & (awkward.table["w"].to_numpy() > 0)
    assert predicted[kept] == pytest.approx(twin.predict(awkward.near), rel=1e-10)


@pytest.mark.parametrize(("penalty", "twin"), TWINS)
def test_without_an_intercept_every_level_is_penalised(awkward, penalty, twin):
    state = gramfit.Accumulator(awkward.formula, weights="w").update(awkward.table)
    q, r = awkward.near[:, 5:].T
    columns = np.column_stack([awkward.near[:, 1], 1 - q - r, q, r])
    twin = type(twin)(**twin.get_params() | {"fit_intercept": False})
    expected = twin.fit(columns, awkward.y, sample_weight=awkward.w).coef_
    assert state.solve("y ~ 0 + b + g", penalty=penalty).coef == pytest.approx(expected, rel=1e-9)


def hard_columns(kind, rng):
    x = rng.normal(size=(25 if kind == "wide" else 120, 60 if kind == "wide" else 8))
    if kind == "nearly collinear":
        x = x[:, :1] + 1e-7 * x
    elif kind == "duplicates":
        x[:, 4], x[:, 5], x[:, 6] = x[:, 0], -x[:, 1], 3.25
    elif kind == "sums":
        x = np.rint(4 * x)
        x[:, 4], x[:, 5] = x[:, 0] + x[:, 1], (x[:, 0] + x[:, 2]) / 2
    elif kind == "rounded sums":
        x[:, 4], x[:, 5] = x[:, 0] + x[:, 1], (x[:, 0] + x[:, 2]) / 2
    elif kind == "scales":
        x = (x + 1e5) * np.logspace(-5, 5, 8)
    return x


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "kind", ["wide", "nearly collinear", "duplicates", "sums", "rounded sums", "scales"]
)
def test_hard_problems_reach_the_exact_minimum(kind, intercept):
    rng = np.random.default_rng(1)
    x = hard_columns(kind, rng)
    n, y = len(x), (x - x.mean(axis=0))[:, :3] @ [3, 2, 1] + rng.normal(size=len(x))
    state = gramfit.Accumulator(f"y ~ {int(intercept)} + .").update(table_of(x, y))
    for penalty, l1, l2 in [
        (Lasso(0.25), n / 4, 0),
        (Lasso(2**-30), n * 2**-30, 0),
        (ElasticNet(2**-9), n * 2**-10, n * 2**-10),
        (Ridge(1e-6), 0, 1e-6),
    ]:
        fit = state.solve(penalty=penalty)
        expected = exact_minimum(x.T, y, fit.coef, l1, l2, intercept)
        assert fit.coef == pytest.approx(expected, rel=max(10**-fit.digits, 1e-14), abs=1e-18)
        assert fit.coef == pytest.approx(expected, rel=1e-11, abs=1e-18)


@pytest.mark.parametrize("alpha", [2**-3, 2**-30])
def test_raw_powers_of_years_are_penalised_as_written(alpha):
    rng = np.random.default_rng(2)
    year = rng.uniform(1990, 2030, 256)
    y = np.sin(year / 6) + rng.normal(size=256) / 10
    formula = "y ~ t + I(t**2) + I(t**3) + I(t**4)"
    fit = gramfit.fit(formula, {"t": year, "y": y}, penalty=Lasso(alpha))
    powers = [Product([year] * power) for power in range(1, 5)]
    assert fit.coef == pytest.approx(exact_minimum(powers, y, fit.coef, 256 * alpha, 0), rel=1e-11)


def test_ties_among_small_whole_numbers_still_reach_a_minimum():
    rng = np.random.default_rng(7)
    for _ in range(40):
        n, k = rng.integers(2, 14), rng.integers(1, 25)
        x, y = rng.integers(0, 2, (n, k)).astype(float), rng.integers(0, 3, n).astype(float)
        coef = gramfit.fit("y ~ .", table_of(x, y), penalty=Lasso(1e-3)).coef
        slopes = x.T @ (y - coef[0] - x @ coef[1:]) / n / 1e-3
        assert np.abs(slopes).max() < 1 + 1e-9
        assert slopes * coef[1:] == pytest.approx(np.abs(coef[1:]), abs=1e-9)


def test_hundreds_of_columns_match_scikit_learn():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(700, 260))
    y = x @ rng.normal(size=260) + rng.normal(size=700)
    fit = gramfit.fit("y ~ .", table_of(x, y), penalty=Lasso(0.01))
    twin = linear_model.Lasso(0.01, precompute=True, tol=1e-15).fit(x, y)
    assert fit.coef[1:] == pytest.approx(twin.coef_, rel=1e-9)


def test_no_penalty_at_all_is_least_squares_with_its_aliasing():
    x = hard_columns("rounded sums", rng := np.random.default_rng(4))
    y = rng.normal(size=len(x))
    fit = gramfit.fit("y ~ .", table_of(x, y), penalty=Lasso(0))
    twin = linear_model.LinearRegression().fit(np.delete(x, [4, 5], axis=1), y)
    assert fit.aliased == ("x4", "x5")
    assert np.delete(fit.coef, [0, 5, 6]) == pytest.approx(twin.coef_, rel=1e-10)


def test_a_constant_response_or_a_lone_intercept_gives_the_mean():
    data = {"x": [1.0, 2, 4], "y": [0.1] * 3}
    assert gramfit.fit("y ~ x", data, penalty=Lasso(1e-40)).coef.tolist() == [0.1, 0]
    assert gramfit.fit("x ~ 1", data, penalty=Ridge(1)).coef == pytest.approx([7 / 3])


def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix():
    x = hard_columns("wide", rng := np.random.default_rng(6))
    fit = gramfit.fit("y ~ .", table_of(x, rng.normal(size=25)), penalty=Ridge(9))
    squares = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2
    assert fit.df_resid == pytest.approx(25 - 1 - (squares / (squares + 9)).sum(), rel=1e-10)


def test_a_penalised_fit_gives_no_classical_errors_and_says_why(awkward):
    fit = pickle.loads(pickle.dumps(gramfit.fit("y ~ b + d", awkward.table, penalty=Lasso(0.5))))
    assert all(np.isnan(a).all() for a in (fit.se, fit.t, fit.p, fit.cov, fit.conf_int()))
    assert fit.penalty == Lasso(0.5)
    assert "p-values do not apply" in fit.notes[0]
    assert "Lasso(alpha=0.5)" in str(fit)
    assert fit.to_dict()["p"] == [None] * 3


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_the_default_path_is_that_of_scikit_learn(awkward, l1_ratio):
    x, y = awkward.near, awkward.y
    path = gramfit.Accumulator("y ~ .").update(table_of(x, y)).path(ElasticNet(l1_ratio=l1_ratio))
    centred = x - x.mean(axis=0), y - y.mean()
    alphas, coef, _ = linear_model.enet_path(*centred, l1_ratio=l1_ratio, **TIGHT)
    assert path.alphas == pytest.approx(alphas, rel=1e-12)
    assert path.coef[:, 1:] == pytest.approx(coef.T, rel=1e-9, abs=1e-12)
    assert not path.coef[0, 1:].any()
    assert path[40].coef == pytest.approx(path.coef[40], rel=1e-14)
    assert path[40].penalty == ElasticNet(path.alphas[40], l1_ratio)
    row = {"alpha": path.alphas[1], "term": "x1", "coef": path.coef[1, 2]}
    assert path.to_arrow().to_pylist()[10] == row
    assert str(path).splitlines()[-1].split()[0] == "99"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda state: Lasso(-1), "not negative"),
        (lambda state: Ridge([1, float("nan")]), "finite"),
        (lambda state: Ridge("0.1"), "finite"),
        (lambda state: Ridge([]), "finite"),
        (lambda state: ElasticNet(1, 1.5), "l1_ratio"),
        (lambda state: state.solve(penalty=Lasso()), "one alpha"),
        (lambda state: state.solve(penalty=Lasso(1e308)), "overflows"),
        (lambda state: state.solve(penalty=0.1), "not a penalty"),
        (lambda state: state.path(ElasticNet(l1_ratio=0)), "no default grid"),
        (lambda state: state.path(Lasso(), "y ~ b | g"), "fixed effects"),
    ],
)
def test_bad_requests_are_refused(awkward, attempt, message):
    with pytest.raises(GramfitError, match=message):
        attempt(gramfit.Accumulator("y ~ b + g").update(awkward.table))


@pytest.mark.parametrize("penalty", [0.1, gramfit.Lasso(), gramfit.Ridge([1, 2])], ids=str)
def test_what_is_not_one_penalty_is_refused_before_the_source_is_opened(penalty, tmp_path):
    with pytest.raises(gramfit.GramfitError, match=r"not a penalty|one alpha"):
        gramfit.fit("y ~ x", tmp_path / "absent.parquet", penalty=penalty)
