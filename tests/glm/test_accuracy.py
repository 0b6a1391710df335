"""Badly scaled designs, against Newton's method in 250 digits on the values as they are stored."""

import mpmath
import numpy as np
import pytest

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
