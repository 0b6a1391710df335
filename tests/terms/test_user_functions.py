import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.errors import DataError

RNG = np.random.default_rng(0)
X = RNG.normal(size=1000)
DATA = {"x": X, "y": 1 + 2 * X**3 + RNG.normal(size=1000)}

ACROSS_ROWS = {
    "demeaned": lambda v: v - v.mean(),
    "standardised": lambda v: v / v.std(),
    "over the largest": lambda v: v / v.max(),
    "above the least": lambda v: v - v.min(),
    "from the first": lambda v: v - v[0],
    "cumulative": np.cumsum,
    "ranks": lambda v: v.argsort().argsort(),
    "differences": lambda v: np.diff(v, prepend=v[0]),
    "lagged": lambda v: np.roll(v, 1),
    "sorted": np.sort,
    "smoothed": lambda v: np.convolve(v, [0.5, 0.5], "same"),
    "random": lambda v: v + RNG.normal(size=len(v)),
    "seeded": lambda v: v + np.random.default_rng(1).normal(size=len(v)),
    "positions": lambda v: np.arange(len(v)),
    "winsorised": lambda v: v.clip(*np.quantile(v, [0.01, 0.99])),
    "above the median": lambda v: v > np.median(v),
    "in place": lambda v: np.subtract(v, v.mean(), out=v),
    "in the second column": lambda v: (v, v - v.mean()),
}


@pytest.mark.parametrize("name", ACROSS_ROWS)
@pytest.mark.parametrize("x", [X, np.sort(X), X + 1.7e9], ids=["shuffled", "sorted", "far"])
def test_a_function_that_looks_across_rows_is_refused(name, x):
    if name == "over the largest" and x[0] > 1e9:
        x = x - 1.7e9 + 1e3  # At 1e9, every divisor is the same to nine digits.
    with pytest.raises(DataError, match=r"f\(x\) gave .* its own row alone"):
        gramfit.fit("y ~ f(x)", {**DATA, "x": x}, functions={"f": ACROSS_ROWS[name]})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("f(y) ~ x", {}),
        ("y ~ bs(f(x), df=4)", {}),
        ("y ~ x", {"where": "f(x) > 0"}),
        ("y ~ x", {"weights": "abs(f(x))"}),
        ("y ~ x", {"cluster": "f(x) > 0"}),
    ],
)
def test_it_is_refused_wherever_it_is_used(formula, options):
    with pytest.raises(DataError, match="its own row alone"):
        gramfit.fit(formula, DATA, functions={"f": ACROSS_ROWS["demeaned"]}, **options)


def in_vectors(v):
    """As code that rounds differently in its vector loop and in the scalar tail after it."""
    return np.where(np.arange(len(v)) < len(v) // 32 * 32, v, np.nextafter(v, np.inf))


def kepler(mean):
    anomaly = mean.copy()
    while np.abs(step := mean + 0.5 * np.sin(anomaly) - anomaly).max() > 1e-8:
        anomaly += step
    return anomaly


HONEST = {
    "last bit": in_vectors,
    "last bit of a float32": lambda v: v.astype("f4") * (1 + np.float32(1e-7) * (len(v) > 99)),
    "last bit, magnified by a step": lambda v: np.ceil(in_vectors(np.where(v > 1, 3.0, v))),
    "last bit, magnified by cancellation": lambda v: in_vectors(v) - v,
    "matrix product": lambda v: np.vander(v, 9) @ np.linspace(-1, 1, 9),
    "iteration": kepler,
    "masked": np.ma.log,
    "in place": lambda v: np.square(v, out=v),
    "one at a time": np.vectorize(lambda value: max(value, 0.0)),
}


@pytest.mark.parametrize("name", HONEST)
def test_a_function_of_one_row_is_not_refused(name):
    function = HONEST[name]
    batches = iter(pa.table(DATA).to_batches(333))
    fit = gramfit.fit("y ~ f(x)", batches, functions={"f": function})
    assert fit.n == np.ma.count(function(X.copy()))
