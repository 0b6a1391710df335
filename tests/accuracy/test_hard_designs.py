"""Twelve digits or more against exact arithmetic, and an estimate that never overstates them."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flint import arb, ctx

import gramfit
from gramfit.passes.sweeper import Sweeper
from tests.accuracy.designs import HARD
from tests.exact import Product, exact_fit

ROWS = 140_000


def table_of(x, y, **others):
    return pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y, **others})


def check(fit, exact, least=12):
    digits = exact.digits(fit.coef)
    assert digits >= least
    assert fit.digits <= digits
    assert fit.se == pytest.approx(exact.se, rel=1e-11)


@pytest.fixture
def fast_rows(monkeypatch):
    """The rows whose sums came from the fast kernel."""
    counts, restore = [], Sweeper.restore_response

    def spy(sweeper, *arguments):
        counts.append(int(sweeper.gram[0, 0, 0]))
        return restore(sweeper, *arguments)

    monkeypatch.setattr(Sweeper, "restore_response", spy)
    return counts


@pytest.mark.parametrize("name", HARD)
def test_a_hard_design_keeps_its_digits_in_one_pass_or_two(name, tmp_path):
    x, y = HARD[name](np.random.default_rng(len(name)), ROWS)
    exact, table = exact_fit([np.ones(ROWS, int), *x], y), table_of(x, y)
    check(gramfit.fit("y ~ .", table.to_reader(max_chunksize=20_000)), exact)
    pq.write_table(table, tmp_path / "hard.parquet", use_dictionary=False)
    check(gramfit.fit("y ~ .", tmp_path / "hard.parquet"), exact)


@pytest.mark.parametrize("name", ["condition 1e0", "few values", "long runs", "heavy tails"])
def test_ordinary_rows_take_the_fast_kernel(name, fast_rows):
    x, y = HARD[name](np.random.default_rng(1), ROWS)
    gramfit.Accumulator("y ~ .").update(table_of(x, y).to_reader())
    assert sum(fast_rows) > ROWS / 2


@pytest.mark.parametrize("name", ["condition 1e1", "condition 1e6", "offsets", "long runs"])
@pytest.mark.parametrize("spread", [0.5, 6.0])
def test_weights_cost_no_digits(name, spread):
    rng = np.random.default_rng(2)
    (x, y), w = HARD[name](rng, 70_000), rng.lognormal(0, spread, 70_000)
    fit = gramfit.fit("y ~ .", table_of(x, y, w=w).to_reader(), weights="w")
    check(fit, exact_fit([np.ones(len(y), int), *x], y, w))


def test_a_sub_model_of_fast_sums_reports_its_own_digits(fast_rows):
    x, y = HARD["long runs"](np.random.default_rng(3), ROWS)
    sums = gramfit.Accumulator("y ~ .").update(table_of(x, y).to_reader())
    assert fast_rows
    check(sums.solve("y ~ x2 + x5"), exact_fit([np.ones(ROWS, int), x[2], x[5]], y), least=11.5)


@pytest.mark.parametrize("step", [1, 1_000, 10**9])
def test_nanosecond_times_in_order_are_exact_seconds(step):
    rng = np.random.default_rng(step)
    ticks = 1_700_000_000_123_456_789 + np.cumsum(rng.integers(1, 5, 70_000)) * step
    x = rng.normal(size=(7, len(ticks)))
    y = (ticks - ticks[0]) / (1e5 * step) + x[0] + rng.normal(size=len(ticks))
    seconds = [Fraction(tick, 10**9) for tick in ticks.tolist()]
    fit = gramfit.fit("y ~ .", table_of([ticks.astype("M8[ns]"), *x], y))
    check(fit, exact_fit([np.ones(len(y), int), seconds, *x], y))


FAR_FROM_THE_ORIGIN = {
    "y ~ a + b + I(a**2) + I(b**2)": ["", "a", "b", "aa", "bb"],
    "y ~ I(a**2) + a": ["", "aa", "a"],
    "y ~ I(a**3)": ["", "aaa"],
    "y ~ 0 + a": ["a"],
    "y ~ 0 + a + b": ["a", "b"],
    "y ~ a:b": ["", "ab"],
    "y ~ 0 + a:b + I(a**2) + I(b**2)": ["ab", "aa", "bb"],
    "y ~ poly(a, 6)": ["a" * power for power in range(7)],
}


@pytest.mark.parametrize("formula", FAR_FROM_THE_ORIGIN)
@pytest.mark.parametrize("rows", [500, 120_000])
def test_powers_of_map_coordinates_keep_fourteen_digits(formula, rows):
    rng = np.random.default_rng(4)
    da, db = np.sort(rng.uniform(-500, 500, rows)), rng.uniform(-500, 500, rows)
    y = 120 + 0.02 * da - 0.01 * db + 3e-5 * da**2 - 2e-5 * db**2 + rng.normal(size=rows)
    data = {"a": da + 500_000, "b": db + 4_200_000, "y": y}
    terms = [[data[name] for name in term] for term in FAR_FROM_THE_ORIGIN[formula]]
    exact = exact_fit([Product([np.ones(rows, int), *term]) for term in terms], y)
    check(gramfit.fit(formula, data), exact, least=14)


def test_dummies_in_place_of_an_intercept_cost_no_digits():
    rng = np.random.default_rng(5)
    g, t = rng.integers(0, 3, 20_000), 1.7e9 + rng.uniform(0, 100, 20_000)
    y = g + np.sin(t / 30) + rng.normal(size=len(t))
    columns = [*((g == level) * 1 for level in range(3)), t, Product([t, t]), Product([t, t, t])]
    fit = gramfit.fit("y ~ 0 + C(g) + poly(t, 3)", {"g": g, "t": t, "y": y})
    check(fit, exact_fit(columns, y), least=14)


def test_the_estimate_counts_the_rounding_of_a_computed_column():
    rng = np.random.default_rng(6)
    x = 1e6 + rng.integers(0, 50, 3_000).astype(float)
    y = rng.normal(size=len(x)) + x % 7
    with ctx.workprec(200):
        logs = [arb(value).log().mid().man_exp() for value in x]
    true_logs = [int(mantissa) * Fraction(2) ** int(exponent) for mantissa, exponent in logs]
    exact = exact_fit([np.ones(len(x), int), true_logs], y)
    fit = gramfit.fit("y ~ log(x)", {"x": x, "y": y})
    assert exact.digits(fit.coef) - 5 < fit.digits <= exact.digits(fit.coef) < 13


@pytest.mark.parametrize("formula", ["y ~ . - g", "y ~ x0 * C(g)", "y ~ fourier(x1, 8)"])
def test_the_bits_do_not_depend_on_the_number_of_threads(formula, tmp_path):
    rng = np.random.default_rng(7)
    x, y = HARD["in order"](rng, 400_000)
    x[1] = rng.uniform(0, 100, len(y))
    table = table_of(x, y, g=rng.integers(0, 5, len(y)))
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=100_000, use_dictionary=False)
    fits = [gramfit.fit(formula, tmp_path / "rows.parquet", threads=n) for n in (1, 2, 5)]
    assert len({fit.coef.tobytes() + fit.se.tobytes() for fit in fits}) == 1
