import numpy as np
import pytest

import gramfit
from gramfit.errors import FormulaError

BS = "bs(x, df=5, knots=[3, 6], domain=[0, 10])"
SCALED = "scale(x, mean=5, sd=2)"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z, w = rng.uniform(0, 10, (3, 400))
    g, h = rng.choice(list("abc"), (2, 400))
    return {"x": x, "z": z, "w": w, "g": g, "h": h, "y": np.sin(x) + z + rng.normal(size=400)}


def sums_of(terms, rows):
    return gramfit.Accumulator(f"y ~ {terms}", weights="w").update(rows)


@pytest.mark.parametrize(
    ("summed", "asked", "meant"),
    [
        ("poly(x, 8)", "y ~ poly(x, 3)", None),
        ("poly(x, 8)", "y ~ 0 + I((x - 2)**5) + x", None),
        ("poly(x, z, 4)", "y ~ poly(z, 2) * x", None),
        ("fourier(x, 6, period=10)", "y ~ fourier(x, 2, period=10)", None),
        ("fourier(x, 6, period=10)", "y ~ harmonics(x, [10])", None),
        ("fourier(x, z, 2, period=10)", "y ~ fourier(z, 1, period=10)", None),
        ("chebyshev(x, 8, domain=[0, 10])", "y ~ chebyshev(x, 3)", "y ~ chebyshev(x, 3, [0, 10])"),
        (
            "legendre(x, z, 3, [[0, 10], [-1, 11]])",
            "y ~ legendre(z, 2)",
            "y ~ legendre(z, 2, [-1, 11])",
        ),
        (f"{BS} + z", "y ~ bs(x, df=5)", f"y ~ {BS}"),
        (
            f"{BS} + bs(x, knots=4, domain=[0, 11])",
            "y ~ bs(x, df=4)",
            "y ~ bs(x, knots=4, domain=[0, 11])",
        ),
        (f"poly({SCALED}, 4)", "y ~ poly(scale(x), 2)", f"y ~ poly({SCALED}, 2)"),
        (SCALED, "y ~ center(x)", "y ~ I(x - 5)"),
        (SCALED, "y ~ x", None),
        (
            f"ns({SCALED}, knots=0, domain=[-1, 1]) + z",
            "y ~ ns(scale(x), 2)",
            "y ~ ns(x, knots=5, domain=[3, 7])",
        ),
        ("x + z + g", "z ~ y + g", None),
        ("x + log(z)", "log(z) ~ x", None),
        ("x * g + h", 'y ~ C(g, ref="c") + h', None),
        ("x + z + g", "y ~ . - z", "y ~ x + g"),
        ("x", "y ~ 1", None),
    ],
)
def test_a_submodel_equals_its_own_fit(rows, summed, asked, meant):
    fit, own = sums_of(summed, rows).solve(asked), gramfit.fit(meant or asked, rows, weights="w")
    np.testing.assert_allclose([fit.coef, fit.se], [own.coef, own.se], rtol=1e-10)
    np.testing.assert_allclose(
        gramfit.fit(fit.formula, rows, weights="w").coef, own.coef, rtol=1e-10
    )


def test_a_saved_fit_knows_its_terms_as_they_were_typed(rows, tmp_path):
    whole = gramfit.fit("y ~ bs(x, df=5) + poly(scale(z), 3)", rows, save=tmp_path / "state")
    state = gramfit.load(tmp_path / "state")
    assert state.solve().names == whole.names
    part = state.solve("y ~ bs(x, df=5) + poly(scale(z), 2)")
    own = gramfit.fit("y ~ bs(x, df=5) + poly(scale(z), 2)", rows)
    assert (part.names, part.formula) == (own.names, own.formula)
    np.testing.assert_allclose(part.coef, own.coef, rtol=1e-10)


@pytest.mark.parametrize(
    ("summed", "asked"),
    [
        ("poly(x, 3)", "y ~ poly(x, 4)"),
        ("poly(x, 3)", "y ~ log(x)"),
        ("poly(x, 3)", "I(x**2) ~ y"),
        ("x", "y ~ z"),
        ("x", "z ~ x"),
        ("x", "y ~ w"),
        ("x", "y ~ C(x)"),
        ("x", "y ~ scale(x)"),
        ("x", "y ~ x | g"),
        ("x + z", "y ~ x:z"),
        ("log(x)", "y ~ x"),
        ("I((x > 5) * z)", "y ~ 0 + I(x > 5)"),
        ("g + h + x", "y ~ g:h + x"),
        ("g + x + z", "y ~ g:x + z"),
        ("fourier(x, 3, period=10)", "y ~ fourier(x, 4, period=10)"),
        ("fourier(x, 3, period=10)", "y ~ fourier(x, 2)"),
        ("fourier(x, 3, period=10)", "y ~ fourier(x, 2, period=10, origin=1)"),
        ("chebyshev(x, 3, [0, 10])", "y ~ legendre(x, 2)"),
        ("chebyshev(x, 3, [0, 10])", "y ~ chebyshev(x, 2, [0, 11])"),
        (BS, "y ~ bs(x, df=4)"),
        (BS, "y ~ bs(x)"),
        (BS, "y ~ ns(x, df=3)"),
        (BS, "y ~ bs(x, df=6, degree=4)"),
        ('C(g, missing="level")', "y ~ g"),
    ],
)
def test_what_was_not_summed_is_refused(rows, summed, asked):
    with pytest.raises(FormulaError, match="The sums lack"):
        sums_of(summed, rows).solve(asked)
