"""Badly scaled designs, against Newton's method in 250 digits on the values as they are stored."""

import mpmath
import numpy as np
import pytest
from scipy.special import expit

import gramfit
from tests.glm.rows import sample

ROWS = sample(80)
YEAR, SECONDS = 1990.0 + np.floor(30 * ROWS.z), 1.7e9 + np.floor(20 * ROWS.x)
FAR = ROWS.x + 1e13 * (ROWS.year > 2)
# Each has its terms, its further columns, and a row of the design in exact arithmetic.
DESIGNS = {
    "powers of a year": (
        "t + I(t**2) + I(t**3) + I(t**4)", {"t": YEAR}, lambda t: [t, t**2, t**3, t**4]
    ),
    "epoch seconds": ("t + I(t**2)", {"t": SECONDS}, lambda t: [t, t**2]),
    "units": ("a + b", {"a": ROWS.x * 1e-40, "b": ROWS.z * 1e40}, lambda a, b: [a, b]),
    "collinear": ("a + b", {"a": ROWS.x, "b": ROWS.x + 1e-9 * ROWS.z}, lambda a, b: [a, b]),
    "far levels": ("C(k)*t", {"k": 1 * (ROWS.year > 2), "t": FAR}, lambda k, t: [k, t, k * t]),
}  # fmt: skip


def logit(y, eta):
    p = 1 / (1 + mpmath.exp(-eta))
    return y - p, p * (1 - p)


def probit(y, eta):
    sign = 2 * y - 1
    ratio = mpmath.npdf(eta) / mpmath.ncdf(sign * eta)
    return sign * ratio, ratio * (ratio + sign * eta)


def cloglog(y, eta):
    hazard = mpmath.exp(eta)
    ratio = hazard / mpmath.expm1(hazard)
    return (ratio, ratio * (ratio + hazard - 1)) if y else (-hazard, hazard)


def gamma(y, eta):
    return y * mpmath.exp(-eta) - 1, y * mpmath.exp(-eta)


def poisson(y, eta):
    return y - mpmath.exp(eta), mpmath.exp(eta)


def newton(derivatives, columns, responses, start):
    """The coefficients and their errors, as floats."""
    coef = mpmath.lu_solve(columns, mpmath.matrix(start))
    for _ in range(4):
        scores, weights = zip(*map(derivatives, responses, columns * coef), strict=True)
        weighted = mpmath.matrix(
            [[w * v for v in row] for w, row in zip(weights, columns.tolist(), strict=True)]
        )
        inverse = (columns.T * weighted) ** -1
        coef += (step := inverse * (columns.T * mpmath.matrix(scores)))
    assert mpmath.norm(columns * step) < 1e-25
    return [*map(float, coef)], [float(mpmath.sqrt(inverse[i, i])) for i in range(len(coef))]


def fit_and_truth(design, response, derivatives, **options):
    terms, given, row_of = DESIGNS[design]
    rows = ROWS.assign(**given)
    fit = gramfit.fit(f"{response} ~ {terms}", rows, **options)
    with mpmath.workdps(250):
        stored = [map(mpmath.mpf, each) for each in rows[list(given)].to_numpy(float).tolist()]
        columns = mpmath.matrix([[1, *row_of(*each)] for each in stored])
        start = fit.predict(rows, scale="link").round(6).tolist()
        return fit, *newton(derivatives, columns, rows[response].tolist(), start)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("family", "response", "derivatives"),
    [("binomial", "hit", logit), ("poisson", "count", poisson)],
)
def test_ten_digits_on_badly_scaled_designs(design, family, response, derivatives):
    fit, coef, se = fit_and_truth(design, response, derivatives, family=family)
    assert fit.coef == pytest.approx(coef, rel=1e-10, abs=0)
    assert fit.se == pytest.approx(se, rel=1e-10, abs=0)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("family", "link", "response", "derivatives"),
    [
        ("binomial", "probit", "hit", probit),
        ("binomial", "cloglog", "hit", cloglog),
        ("gamma", "log", "cost", gamma),
    ],
)
def test_the_other_links_have_ten_digits_too(design, family, link, response, derivatives):
    """As `digits` counts them: of a coefficient or its standard error, whichever is larger."""
    fit, coef, se = fit_and_truth(design, response, derivatives, family=family, link=link)
    assert (np.abs(fit.coef - coef) <= 1e-10 * np.maximum(np.abs(coef), fit.se)).all()
    assert fit.se / fit.sigma == pytest.approx(se, rel=1e-10, abs=0)


@pytest.mark.parametrize("effects", ["", "| year"])
def test_columns_whose_sums_keep_few_digits_are_refined(effects):
    """Their difference is exact, so a fit to it is the same model, and is well conditioned."""
    a = np.round(ROWS.x * 2**10) / 2**10
    rows = ROWS.assign(a=a, d=np.round(ROWS.z * 2**10) / 2**47).eval("b = a + d")
    fit, plain = (
        gramfit.fit(f"cost ~ a + {last} {effects}", rows, family="gamma") for last in "bd"
    )
    assert [fit.coef[-1], fit.se[-1], fit.deviance] == pytest.approx(
        [plain.coef[-1], plain.se[-1], plain.deviance], rel=1e-10
    )


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_the_unit_of_the_response_moves_only_the_intercept(family, unit):
    fit = gramfit.fit("cost ~ x + g", ROWS, family=family, se="HC1")
    scaled = gramfit.fit(
        "cost ~ x + g", ROWS.assign(cost=ROWS.cost * unit), family=family, se="HC1"
    )
    assert scaled.coef == pytest.approx(fit.coef + np.log([unit, 1, 1, 1]), rel=1e-10)
    assert scaled.se == pytest.approx(fit.se, rel=1e-10)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("se", ["classical", "HC1"])
def test_a_response_far_from_zero_that_is_fitted_exactly(family, se):
    rows = {"x": ROWS.x, "y": np.exp(20 + 1e-3 * ROWS.x)}
    fit = gramfit.fit("y ~ x", rows, family=family, se=se)
    assert fit.coef == pytest.approx([20, 1e-3], rel=1e-11)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("poisson", None, np.floor(np.exp(9 * ROWS.x)) + ROWS.hit),
        ("gamma", None, ROWS.cost**12),
        ("gamma", None, ROWS.cost**12 * np.exp(9 * ROWS.x)),
        ("binomial", "cloglog", np.where(ROWS.index == 3, ROWS.x < 0, ROWS.x > 0)),
        ("binomial", "probit", np.where(ROWS.index == 3, ROWS.x < 0, ROWS.x > 0)),
    ],
)
def test_a_poor_start_still_reaches_the_maximum(family, link, y):
    rows = ROWS.assign(y=y, wild=np.sinh(3 * ROWS.x), o=8 * ROWS.z)
    fit = gramfit.fit("y ~ wild + x + offset(o)", rows, family=family, link=link)
    eta = fit.predict(rows, scale="link")
    derivatives = {each.__name__: each for each in (poisson, gamma, cloglog, probit)}
    with mpmath.workdps(100):
        offsets = iter(rows.o.tolist() * 4)  # For each row, in each of the steps.
        columns = mpmath.matrix(np.column_stack([np.ones(80), rows.wild, rows.x]).tolist())
        coef, se = newton(
            lambda y, linear: derivatives[link or family](y, linear + next(offsets)),
            columns,
            rows.y.tolist(),
            (eta - rows.o).tolist(),
        )
    assert (np.abs(fit.coef - coef) <= 1e-9 * np.maximum(se, np.abs(coef))).all()


def harsh_design(seed):
    """Few rows, heavy tails, poor scales and responses that are nearly separated."""
    rng, model = np.random.default_rng(seed), (logit, probit, cloglog, poisson, gamma)[seed % 5]
    n, k, columns = rng.choice([8, 12, 20, 40, 100]), rng.integers(1, 5), []
    for _ in range(k):
        column = [
            kind := rng.integers(6), rng.normal(size=n), rng.standard_cauchy(n),
            rng.lognormal(0, 3, n), rng.random(n) < 0.3, rng.standard_t(2, n),
            rng.normal(size=n) ** 3,
        ][kind + 1]  # fmt: skip
        if columns and rng.random() < 0.2:
            column = columns[-1] + column * 10.0 ** -rng.integers(1, 5)
        columns.append(1.0 * column)
    z = np.array(columns).T
    spreads = np.median(np.abs(z - np.median(z, axis=0)), axis=0)
    scaled = z / np.where(spreads > 0, spreads, 1)
    eta = 2 * rng.normal() + scaled @ rng.normal(size=k) * rng.choice([0.3, 1, 3, 10])
    offset = rng.normal(size=n) * rng.choice([1, 5]) if rng.random() < 0.25 else np.zeros(n)
    weights = rng.lognormal(0, rng.choice([1, 4]), n) if rng.random() < 0.3 else np.ones(n)
    if model is gamma:
        y = rng.gamma(rng.choice([0.1, 1, 50]), np.exp(eta.clip(-30, 30))).clip(1e-200)
    elif model is poisson:
        y = rng.poisson(np.exp(eta.clip(-30, 20)) * rng.lognormal(0, rng.choice([0, 2]), n))
    else:
        y = rng.random(n) < expit(eta)
        y[rng.integers(n, size=rng.integers(1, 3)) if rng.random() < 0.6 else []] ^= True
    x = z * 10.0 ** rng.integers(-8, 9, k)
    x += (rng.random(k) < 0.25) * np.abs(x).mean(axis=0) * 10.0 ** rng.integers(0, 5, k)
    return model, x, 1.0 * y, offset, weights


# Their maxima lie far along an exponential tail, or beyond rows that have lost their curvature.
@pytest.mark.parametrize("seed", [286, 499, 981, 1664, 1807, 2105, 2251, 2802])
def test_harsh_designs_reach_ten_digits_in_few_passes(seed):
    model, x, y, offset, weights = harsh_design(seed)
    rows = {f"x{j}": column for j, column in enumerate(x.T.copy())}
    formula, name = f"y ~ {' + '.join(rows)} + offset(o)", model.__name__
    options = {"family": name} if seed % 5 > 2 else {"family": "binomial", "link": name}
    rows |= {"y": y, "o": offset, "w": weights}
    fit = gramfit.fit(formula, rows, weights="w", **options)
    with mpmath.workdps(250):
        coef, se = newton(
            lambda row, linear: [row[2] * each for each in model(row[0], linear + row[1])],
            mpmath.matrix(np.c_[y**0, x].tolist()),
            np.c_[y, offset, weights].tolist(),
            (fit.predict(rows, scale="link") - offset).tolist(),
        )
    assert (np.abs(fit.coef - coef) <= 1e-10 * np.maximum(np.abs(coef), fit.se)).all()
    assert fit.se / fit.sigma == pytest.approx(se, rel=1e-10, abs=0)
    assert fit.iterations <= 50
