"""A user's own threads, which share gramfit's caches and may share a state or a fit."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import gramfit


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as threads:
        yield threads
    sys.setswitchinterval(interval)


def rows(seed):
    """Each has a centre and levels of its own."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(seed, size=(2, 200))
    return pa.table({"x": x, "y": y, "g": rng.integers(seed, seed + 5, 200).astype(str)})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ x * g + I(x**2)", {"se": "HC3"}),
        ("y ~ fourier(x, 3, period=4) | g", {"cluster": "g"}),
    ],
)
def test_threads_that_fit_one_formula_get_the_bits_of_a_loop(pool, formula, options):
    def fitted(seed):
        fit = gramfit.fit(formula, rows(seed), **options)
        return fit.coef.tobytes(), fit.se.tobytes()

    assert list(pool.map(fitted, range(24))) == list(map(fitted, range(24)))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g"])
def test_threads_may_update_and_solve_one_state(pool, formula):
    sums, parts = gramfit.Accumulator(formula), [rows(seed) for seed in range(40)]

    def add(part):
        sums.update(part)
        return sums.solve().n

    assert all(n % 200 == 0 for n in pool.map(add, parts))
    frame = pa.concat_tables(parts).to_pandas()
    keys = frame.g if "|" in formula else np.zeros(len(frame))
    x, y = (frame[name] - frame[name].groupby(keys).transform("mean") for name in "xy")
    assert sums.solve().n == 8000
    assert sums.solve().coef[-1] == pytest.approx(x @ y / (x @ x), rel=1e-11)


def test_threads_may_predict_from_one_fit(pool):
    def predicted(fit):
        return fit.predict_table(rows(1), interval="prediction").to_pydict()

    shared, own = (gramfit.fit("y ~ x * g", rows(1), se="HC1") for _ in range(2))
    assert list(pool.map(predicted, [shared] * 16)) == [predicted(own)] * 16
