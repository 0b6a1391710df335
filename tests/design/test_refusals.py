"""Mistaken and hostile formulas give a GramfitError that says what to write."""

import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.design.arguments import PARAMETERS
from gramfit.errors import LimitError
from gramfit.parallel import Runner, open_any
from gramfit.passes import binding
from gramfit.passes.binding import Specification


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z, u, y = rng.uniform(0, 1, (4, 60))
    t = pa.array(rng.integers(1.6e9, 1.7e9, 60), pa.timestamp("s"))
    return pa.table({"x": x, "z": z, "u": u, "y": y, "t": t, "g": ["a", "b"] * 30, "b": x > z})


def bind(terms, rows):
    design = binding.bind(Specification(f"y ~ {terms}"), open_any(rows), Runner())[0].design
    return design.layout


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ('fourier(x, 2, period="365.25d")', 'date(x, "%Y%m%d")'),
        ('harmonics(x, ["1d"])', 'date(x, unit="d")'),
        ("hour(x)", 'date(x, unit="s")'),
        ("fourier(t, 2)", 'period="1d"'),
        ('fourier(t, 2, period="1y")', '"365.25d"'),
        ("poly(x)", "degree=3"),
        ("poly(x, 2, raw=TRUE)", "Did you mean True"),
        ("poly(x, 2, raw=False)", "legendre()"),
        ("log(poly(x, 2))", "Make it a term"),
        ("bs(x, df=2)", "at least 3"),
        ("bs(x, df=5, knots=[0.5])", "needs 2 knots"),
        ("bs(x, knots=[2])", "inside the domain"),
        ("bs(x, lower_bound=0)", "domain=[lowest, highest]"),
        ("ns(x, df=3, domain=[5, 6])", "Widen domain="),
        ("scale(x, scale=False)", "center(x)"),
        ('C(g, Treatment("b"))', 'C(g, ref="a")'),
        ("C(g, contr.sum)", 'C(g, ref="a")'),
        ('C(g, levels=["b", "a"])', 'ref="a"'),
        ("factor(x)", "Did you mean C()"),
        ("chebychev(x, 2)", "Did you mean chebyshev()"),
        ('Q("x")', "`backticks`"),
        ("ti(x, z)", "te(x, z)"),
        ("x:offset(z)", "a term of its own"),
        ("np.power(x, 2)", "I(x**2)"),
        ("sin(np.pi * x)", "Did you mean pi"),
    ],
)
def test_a_mistake_is_answered_with_what_to_write(rows, terms, advice):
    with pytest.raises(gramfit.GramfitError) as refusal:
        bind(terms, rows)
    assert advice in str(refusal.value)


def test_numpys_names_for_the_functions_work(rows):
    fit = gramfit.fit("np.log(y) ~ np.sqrt(x) + np.maximum(x, z)", rows)
    assert list(fit.coef) == list(gramfit.fit("log(y) ~ sqrt(x) + maximum(x, z)", rows).coef)


@pytest.mark.parametrize(
    "terms",
    [
        *(f"{basis}(x, 10**12)" for basis in ("poly", "chebyshev", "fourier", "bs", "ns")),
        "poly(x, z, u, t, 20)",
        f"poly({'x, ' * 3000}20)",
        f"fourier({'x, ' * 3000}2499)",
        "poly(x, 20):poly(z, 20):poly(u, 20)",
        "poly(I(x * z * u), 20)",
        "poly(I((x + 1)**9 * (z + 1)**9), I((u + 1)**9 * (t + 1)**9), 20)",
        "poly(I(x * 1e99), 20)",
        ":".join(f"I(x + {i})" for i in range(9)) + ":poly(center(z), 20):poly(center(u), 20)",
        "bs(x, df=4000):bs(z, df=4000)",
        f"bs(x, knots={list(range(1, 6000))}, domain=[0, 6000])",
        f"harmonics(x, {list(range(1, 6000))})",
        " + ".join(f"ns(I(x + {i}), df=100)" for i in range(300)),
        ":".join(f"C(x + {i})" for i in range(20)),
    ],
    ids=lambda terms: terms[:40],
)
def test_a_huge_model_is_refused_in_little_memory(rows, terms):
    bind("scale(x)", rows)  # So that loading a kernel is not counted.
    tracemalloc.start()
    try:
        with pytest.raises(LimitError):
            bind(terms, rows)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_a_formula_too_long_to_load_again_is_not_saved(tmp_path):
    values = np.random.default_rng(1).normal(size=(11, 99))
    rows = {"y": values[10]} | {"x" * 3000 + str(i): values[i] for i in range(10)}
    with pytest.raises(LimitError, match="200,000"):
        gramfit.fit("y ~ .**2", rows, save=tmp_path / "state")


VALUES = [
    *("0", "1", "2", "3", "5", "-1", "0.5", "1e308", "-1e308", "1e-320", "10**400", "1/0", "True"),
    *("9" * 300, '"1d"', '"0s"', '""', '"level"', '"2024-01-01"', '"0001-01-01"', "[]", "[[]]"),
    *("[0, 1]", "[1, 0]", "[0.5]", "[0.3, 0.6]", "[[0, 1], [0, 1]]", '["a", 1]', "[x]", "c()"),
    *("[-1e299, 1e299]", "[[1], 2]", "x", "pi"),
]
COLUMNS = ["x", "x", "x", "z", "t", "g", "b", "I(x * z)", "I(x - x)", "I(0 * x)", "log(x)", "1"]


def random_call(rng, depth):
    name = rng.choice(list(PARAMETERS))
    given = [
        random_call(rng, depth - 1) if depth and rng.random() < 0.15 else rng.choice(COLUMNS)
        for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 2]))
    ]
    given += rng.choices(["2", "3", "4", rng.choice(VALUES)], k=rng.random() < 0.6)
    keywords = rng.sample(PARAMETERS[name], rng.choice([0, 0, 1]))
    return f"{name}({', '.join(given + [f'{k}={rng.choice(VALUES)}' for k in keywords])})"


def test_any_call_of_a_basis_either_fits_or_is_refused(rows):
    rng, fitted = random.Random(0), 0
    for _ in range(1500):
        terms = rng.choice("+:*|").join(random_call(rng, 2) for _ in range(rng.choice([1, 1, 2])))
        try:
            fit = gramfit.fit(f"y ~ {terms}", rows)
        except gramfit.GramfitError:
            continue
        assert len(gramfit.fit(fit.formula, iter([rows])).names) == len(fit.names), terms
        fitted += 1
    assert fitted > 100
