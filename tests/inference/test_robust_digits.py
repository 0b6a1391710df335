"""`fit.digits` answers for robust errors too."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flint import fmpq_mat

import gramfit
from tests.inference.sandwiches import dummies, exact_sandwich, panel


@pytest.mark.parametrize(("quiet", "fewest"), [(1, 13), (1e-5, 3)])
def test_a_variance_far_below_the_others_has_no_more_digits_than_claimed(quiet, fewest):
    rows = panel(120)
    rows["y"] *= np.where(rows.kind == "a", quiet, 1)
    fit = gramfit.fit("y ~ kind", rows, se="HC0")
    exact = exact_sandwich([np.ones(120), *dummies(rows.kind)[1:]], rows.y)
    assert fit.digits >= fewest
    assert fit.se == pytest.approx(exact, rel=10**-fit.digits, abs=0)


def exact_hc0(columns, response):
    """As `exact_sandwich`, for many whole numbers. Residuals keep 128 binary places."""
    x, y = (np.array(each, np.int64).astype(object) for each in (columns, response))
    inverse = fmpq_mat((x @ x.T).tolist()).inv()
    coef = (inverse * fmpq_mat([[v] for v in x @ y])).entries()
    residuals = y * 2**128 - np.array([int(b.p) * 2**128 // int(b.q) for b in coef], object) @ x
    sandwich = inverse * fmpq_mat((x * residuals**2 @ x.T).tolist()) * inverse
    variances = (sandwich[j, j] for j in range(len(x)))
    return np.sqrt([int(v.p) / (int(v.q) * 2**256) for v in variances])


@pytest.mark.parametrize("noise", ["even", "where two columns agree", "one outlier"])
def test_the_fast_kernel_costs_robust_errors_no_digit(noise, tmp_path):
    rng, n = np.random.default_rng(0), 200_000
    x, e = rng.integers(-99, 100, (5, n)), rng.integers(-99, 100, n)
    if noise == "where two columns agree":
        x[1, : n // 2], e[: n // 2] = x[0, : n // 2], 16 * e[: n // 2]
    e[7] *= 10**6 if noise == "one outlier" else 1
    y = 1000 + x.sum(axis=0) + e
    pq.write_table(pa.table([y, *x], list("yabcde")), tmp_path / "rows.parquet")
    fit = gramfit.fit("y ~ .", tmp_path / "rows.parquet", se="HC0")
    exact = exact_hc0([np.ones(n), *x], y)
    assert fit.digits >= 11.7
    assert fit.se == pytest.approx(exact, rel=min(1e-13, 10**-fit.digits), abs=0)


def test_many_regressors_beside_fixed_effects_keep_their_digits(tmp_path):
    rng, n = np.random.default_rng(0), 200_000
    x, firm = rng.integers(-99, 100, (6, n // 2)), np.arange(n) % (n // 2) % 50
    x, y = np.hstack([x, -x]), np.concatenate([e := x[0] * rng.integers(-9, 10, n // 2), -e])
    # Every firm's means are zero, so these are the columns with the firms partialled out.
    rows = pa.table([y + 1000 * firm, firm, *(x + firm)], ["y", "firm", *"abcdef"])
    pq.write_table(rows, tmp_path / "rows.parquet")
    fit = gramfit.fit("y ~ a + b + c + d + e + f | firm", tmp_path / "rows.parquet", se="HC0")
    assert fit.se == pytest.approx(exact_hc0(x, y), rel=2e-15, abs=0)
