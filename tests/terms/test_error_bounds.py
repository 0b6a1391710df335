"""Computed columns against python-flint's ball arithmetic at 400 bits."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest
from flint import arb, arb_mat, ctx

import gramfit
from gramfit.expressions import error_bounds
from gramfit.expressions.evaluation import Evaluator
from gramfit.formula import Column, Constant, parse_expression

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")

SMOOTH = [
    "log",
    "log1p",
    "exp",
    "expm1",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "asinh",
    "acosh",
    "atanh",
]
EXACTLY = {
    **{name: getattr(arb, name) for name in SMOOTH},
    "log2": lambda x: x.log() / arb(2).log(),
    "log10": lambda x: x.log() / arb(10).log(),
    "abs": abs,
    "I": lambda x: x,
    "atan2": arb.atan2,
    "minimum": arb.min,
    "maximum": arb.max,
    "+": arb.__add__,
    "-": arb.__sub__,
    "*": arb.__mul__,
    "/": arb.__truediv__,
    "**": arb.__pow__,
    "%": lambda a, b: a - b * (a / b).floor(),
}


@pytest.fixture(autouse=True)
def precise():
    before, ctx.prec = ctx.prec, 400
    yield
    ctx.prec = before


def exact(node, row):
    if isinstance(node, Column):
        return arb(row[node.name])
    if isinstance(node, Constant):
        return arb(node.value)
    value, *rest = (exact(operand, row) for operand in node.arguments)
    if not rest:
        return -value if node.function == "-" else EXACTLY[node.function](value)
    for operand in rest:
        value = EXACTLY[node.function](value, operand)
    return value


def exact_column(text, data):
    node = parse_expression(text)
    return [exact(node, row) for row in pa.table(data).to_pylist()]


def hard_columns(rows, seed=0):
    rng = np.random.default_rng(seed)
    a = 1e6 * (1 + rng.uniform(size=rows))
    return {
        "a": a,
        "b": a * (1 + 1e-9 * rng.normal(size=rows)),
        "t": 1.7e9 + rng.uniform(0, 30 * 86400, rows),
        "u": rng.uniform(-1, 1, rows),
        "v": rng.lognormal(0, 2, rows),
        "k": rng.integers(1, 1000, rows),
        "n": 17 * 10**17 + rng.integers(0, 10**9, rows),
    }


def random_expression(rng, depth):
    if not depth:
        return rng.choice([*"abtuuvvkn", "(a/b)", "(a/b)", "3", "0.1", "pi", "(1/3)"])
    x, y = (random_expression(rng, d) for d in (depth - 1, rng.randrange(depth)))
    kind = rng.random()
    if kind < 0.45:
        return f"{rng.choice([*SMOOTH, 'log2', 'log10', 'abs', '-'])}({x})"
    if kind < 0.55:
        return f"{rng.choice(['atan2', 'minimum', 'maximum'])}({x}, {y})"
    if kind < 0.62:
        return f"({x})**{rng.choice(['2', '3', '-1', '0.5', '(1/3)', 'u'])}"
    return f"({x} {rng.choice('++--**//%')} {y})"


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_in_every_row_of_random_expressions_and_is_not_idle(seed):
    rng, data, slack = random.Random(seed), hard_columns(12, seed), []
    for _ in range(400):
        text = random_expression(rng, rng.randint(1, 4))
        evaluator = Evaluator(pa.record_batch(data), bounded=True)
        (array, *_), error = evaluator.columns_and_error(parse_expression(text))
        if array.type != pa.float64():
            continue
        values = array.to_numpy()
        with np.errstate(all="ignore"):
            bounds = np.broadcast_to(error_bounds.total(error, values), len(values))
            found = [
                (float(abs(truth - value)), bound, value)
                for truth, value, bound in zip(
                    exact_column(text, data), values, bounds, strict=True
                )
                # Underflow and overflow are beyond the bound, as is a value with no right digit.
                if 1e-100 < abs(value) < 1e100 and truth.is_finite() and truth.rad() < 1e-60
                if bound < 0.01 * abs(value)
            ]
        assert all(miss <= 1.05 * bound for miss, bound, _ in found), text
        if len(found) > 6 and (worst := max(miss / (bound or 1) for miss, bound, _ in found)):
            slack.append(1 / worst)
    assert len(slack) > 150
    assert np.median(slack) < 8


def true_digits(fit, columns, y, weights=None):
    """Of the worst coefficient, against it or its standard error, as `fit.digits` is defined."""
    x = arb_mat([[1, *row] for row in zip(*columns, strict=True)])
    weighted = x.transpose()
    if weights:
        weighted = arb_mat(
            [[c * w for c, w in zip(r, weights, strict=True)] for r in weighted.tolist()]
        )
    coef = (weighted * x).solve(weighted * arb_mat([[value] for value in y])).entries()
    misses = np.array([float(abs(c - b)) for c, b in zip(coef, fit.coef, strict=True)])
    return -math.log10((misses / np.maximum(np.abs(fit.coef), fit.se)).max() + 1e-17)


def with_response(data, column):
    x = np.array(list(map(float, column)))
    return {**data, "y": (x - x.mean()) / x.std() + np.random.default_rng(1).normal(size=len(x))}


CANCELLING = [
    "sin(2*pi*t/60)",
    "log(a/b)",
    "I(log(a) - log(b))",
    "I(a/3 - b/3)",
    "sqrt(abs(a*a - b*b))",
    "exp(1e8*(a/b - 1))",
    "I((t/7) % 1)",
    "sin(n / 1e7)",
]


@pytest.mark.parametrize("term", CANCELLING)
def test_digits_allow_for_cancellation_within_a_term(term):
    column = exact_column(term, data := hard_columns(400))
    data = with_response(data, column)
    fit = gramfit.fit(f"y ~ {term}", data)
    truth = true_digits(fit, [column], data["y"])
    assert truth - 4 < fit.digits <= truth < 12


def test_digits_never_overstate_and_no_real_column_is_aliased_for_random_terms():
    rng, data, fitted = random.Random(9), hard_columns(60), 0
    for _ in range(250):
        term = f"maximum({random_expression(rng, rng.randint(1, 3))}, u - 1e90)"
        column = exact_column(term, data)
        values = Evaluator(pa.record_batch(data), bounded=True).columns(parse_expression(term))[0]
        truth, values = np.array(list(map(float, column))), values.to_numpy()
        if not (np.abs([truth, values]) < 1e60).all() or truth.std() <= 1e-11 * abs(truth).max():
            continue
        if truth.std() < 1e-60 or not all(value.rad() < 1e-80 for value in column):
            continue
        rows = with_response(data, column)
        fit = gramfit.fit(f"y ~ {term}", rows)
        if fit.aliased:
            assert np.abs(values - truth).max() > 1e-3 * truth.std(), term
        else:
            fitted += 1
            assert fit.digits <= max(0, true_digits(fit, [column], rows["y"])), term
    assert fitted > 100


def test_digits_allow_for_a_computed_response_and_computed_weights():
    data = hard_columns(400)
    u = exact_column("u", data)
    fit = gramfit.fit("log(a/b) ~ u", data)
    assert 3 < fit.digits <= true_digits(fit, [u], exact_column("log(a/b)", data)) < 10
    weights = "log(a/b) + 1e-8"
    fit = gramfit.fit("v ~ u", data, weights=weights)
    assert 3 < fit.digits <= true_digits(fit, [u], data["v"], exact_column(weights, data)) < 11


@pytest.mark.parametrize(
    ("basis", "columns"),
    [
        ("poly({x}, 2)", ["{x}", "{x}**2"]),
        ("chebyshev({x}, 2, domain=[-4, 4])", ["{x}/4", "2*({x}/4)**2 - 1"]),
        ("bs({x}, degree=1, knots=[], domain=[-4, 4])", ["({x} + 4)/8"]),
        ("fourier({x}, 1)", ["cos({x})", "sin({x})"]),
    ],
)
def test_digits_allow_for_the_argument_of_a_basis(basis, columns):
    x, data = "(1e9*log(a/b))", hard_columns(400)
    columns = [exact_column(column.format(x=x), data) for column in columns]
    data = with_response(data, columns[0])
    fit = gramfit.fit(f"y ~ {basis.format(x=x)}", data)
    assert 3 < fit.digits <= true_digits(fit, columns, data["y"]) < 10


def test_a_sine_that_is_zero_on_every_row_is_aliased():
    hours = {"t": 1_699_920_000 + 3600.0 * np.arange(500), "y": hard_columns(500)["u"]}
    fit = gramfit.fit("y ~ sin(2*pi*t/7200) + cos(2*pi*t/7200)", hours)
    assert list(fit.aliased) == ["sin(2*pi*t/7200)"]


def test_a_term_that_repeats_others_but_for_cancellation_is_aliased():
    data = hard_columns(400)
    assert len(gramfit.fit("u ~ log(a/b) + I(log(a) - log(b))", data).aliased) == 1


@pytest.mark.parametrize(
    "term",
    [
        "log(v)",
        "sqrt(v)",
        "I(u/v)",
        "exp(u)",
        "I(u + v)",
        "floor(k/10)",
        "I(k*k - k*3)",
        "log(v/k)",
    ],
)
def test_ordinary_terms_keep_their_digits(term):
    data = hard_columns(400)
    data["y"] = np.random.default_rng(1).normal(size=400)
    assert gramfit.fit(f"y ~ {term}", data).digits >= 13


def test_a_batch_in_which_a_term_vanishes_costs_no_digits():
    data = hard_columns(400)
    state = gramfit.Accumulator("u ~ log(v/k)").update(data)
    before = state.solve().digits
    assert state.update({"u": [0.0], "v": [7.0], "k": [7]}).solve().digits > before - 0.2


def test_one_row_of_mere_rounding_does_not_alias_a_column():
    x = np.append(np.linspace(0.01, 0.99, 99), 1.0)
    assert not gramfit.fit("x ~ log(sin(pi*x))", {"x": x}).aliased


def test_rows_that_are_filtered_out_cost_no_digits():
    data = hard_columns(400)
    data["v"][0] = 1e15
    assert gramfit.fit("u ~ sin(v/3)", data, where="v < 10").digits > 12.5


def test_a_weight_that_is_zero_but_for_rounding_costs_few_digits():
    data = {**hard_columns(101), "x": np.linspace(0, 1, 101)}
    assert gramfit.fit("v ~ u", data, weights="sin(pi*x)").digits > 12


@pytest.mark.parametrize("term", ["exp(-t/3)", "I(exp(-t/3) + exp(-t/4))", "I(1/(t*t*t + t*t))"])
def test_a_group_of_tiny_values_is_judged_by_its_own_size(term):
    t = np.linspace(1, 150, 300)
    data = {"t": t, "g": t // 51, "y": hard_columns(300)["u"]}
    fits = gramfit.fit_many(f"y ~ {term}", data, by="g")
    assert np.isfinite(fits.coef).all()


@pytest.mark.parametrize(
    "term", ["x", "I(x - 5)", "bs(x, degree=1, knots=[], domain=[17e17, 1.7000000000000102e18])"]
)
def test_whole_decimals_are_as_exact_as_integers(term):
    x = pa.array([None, *(17 * 10**17 + np.arange(1000)).tolist()])
    y = np.arange(-1.0, 1000)
    fit = gramfit.fit(f"y ~ {term}", pa.table({"x": x.cast(pa.decimal128(38, 0)), "y": y}))
    assert fit.coef[1] == pytest.approx(10240 if "bs" in term else 1, rel=1e-13)
