import formulaic
import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicSpline

import gramfit


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z = rng.gamma(3, size=(2, 600))
    return {"x": x, "z": z, "y": np.sin(x) * z + rng.normal(size=600)}


def least_squares(columns, y):
    return np.linalg.lstsq(np.asarray(columns), y, rcond=None)[0]


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x)",
        "bs(x, df=7)",
        "bs(x, df=5, degree=1)",
        "bs(x, knots=[2, 4], degree=2)",
        "0 + bs(x, df=6, include_intercept=True)",
        "bs(x, df=4) * bs(z, df=3, degree=2)",
        "bs(scale(x), df=5) + bs(log(z), df=4)",
    ],
)
def test_bs_has_the_knots_and_columns_of_formulaic(rows, terms):
    import pandas as pd

    matrix = formulaic.model_matrix(terms, pd.DataFrame(rows))
    fit = gramfit.fit(f"y ~ {terms}", rows)
    np.testing.assert_allclose(fit.coef, least_squares(matrix, rows["y"]), rtol=1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_ns_is_scipys_b_splines_with_no_curvature_at_the_ends(rows, intercept):
    x = rows["x"]
    knots = np.quantile(x, [0, 0, 0, 0, 0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1])
    b = BSpline(knots, np.eye(8)[:, 1 - intercept :], 3)
    columns = b(x) @ np.linalg.qr(b(knots[[0, -1]], nu=2).T, mode="complete").Q[:, 2:]
    terms = "0 + ns(x, df=6, intercept=True)" if intercept else "ns(x, df=5)"
    expected = least_squares(columns if intercept else np.c_[np.ones(600), columns], rows["y"])
    np.testing.assert_allclose(gramfit.fit(f"y ~ {terms}", rows).coef, expected, rtol=1e-11)


def test_ns_gives_the_coefficients_that_r_prints():
    """lm(weight ~ ns(height, df = 5), data = women), the example on R's help page for ns."""
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    fit = gramfit.fit(
        "weight ~ ns(height, df = 5)", {"height": np.arange(58, 73), "weight": weight}
    )
    coef = [114.74466, 15.94736, 25.16949, 33.25822, 50.78938, 45.03633]
    se = [0.2337541, 0.3698567, 0.4322604, 0.3540711, 0.6061996, 0.2784267]
    np.testing.assert_allclose([fit.coef, fit.se], [coef, se], rtol=4e-7)


def test_ns_goes_on_in_a_straight_line_beyond_its_domain(rows):
    x, curve = rows["x"], CubicSpline([1, 2, 3, 5], [0, 2, -1, 1], bc_type="natural")
    inside = x.clip(1, 5)
    y = curve(inside) + curve(inside, 1) * (x - inside)
    fit = gramfit.fit("y ~ ns(x, knots=c(2, 3), Boundary.knots=c(1, 5))", {"x": x, "y": y})
    assert fit.sigma < 1e-13


@pytest.mark.parametrize("term", ["bs(x, domain=[1, 99])", "chebyshev(x, 2, domain=[1, 99])"])
def test_a_row_outside_a_given_domain_is_refused(rows, term):
    with pytest.raises(gramfit.GramfitError, match=r"in row \d+ .* outside the domain"):
        gramfit.fit(f"y ~ {term}", rows)
    assert gramfit.fit(f"y ~ {term}", rows, where="x >= 1").n == (rows["x"] >= 1).sum()
