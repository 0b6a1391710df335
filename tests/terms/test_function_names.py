import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.design.arguments import PARAMETERS
from gramfit.expressions.evaluation import BUILT_IN

RNG = np.random.default_rng(0)
X = RNG.normal(size=1000)
DATA = {"x": X, "y": 1 + 2 * X**3 + RNG.normal(size=1000)}
CUBIC = np.polyfit(X**3, DATA["y"], 1)[::-1]


def cube(v):
    return v**3


@pytest.mark.parametrize("name", [*PARAMETERS, *BUILT_IN, "c", "s", "offset"])
def test_a_function_keeps_its_name_from_any_built_in_one(name, tmp_path):
    formula, functions = f"y ~ {name}(x)", {name: cube}
    fit = gramfit.fit(formula, DATA, functions=functions)
    assert (list(fit.names), fit.formula) == (["Intercept", f"{name}(x)"], formula)
    np.testing.assert_allclose(fit.coef, CUBIC, rtol=1e-12)
    state = gramfit.Accumulator(formula, functions=functions).update(DATA)
    state.save(tmp_path / "state")
    for again in (
        gramfit.load(tmp_path / "state", functions=functions),
        pickle.loads(pickle.dumps(state)),
    ):
        fit = again.update(dict(DATA)).solve(formula)
        np.testing.assert_allclose(fit.predict({"x": [2.0]}), CUBIC @ [1, 8], rtol=1e-12)


def test_it_keeps_its_name_in_options_within_bases_and_on_workers(tmp_path, process_pool):
    pq.write_table(pa.table(DATA), tmp_path / "rows.parquet")
    fit = gramfit.fit(
        "y ~ center(scale(x))",
        tmp_path / "rows.parquet",
        where="scale(x) > 0.001",
        weights="scale(x)",
        functions={"scale": np.cbrt},
        executor=process_pool,
    )
    root, y = np.cbrt(X[X > 0]), DATA["y"][X > 0]
    assert fit.coef[1] == pytest.approx(np.polyfit(root, y, 1, w=np.sqrt(root))[0], rel=1e-12)


def test_one_that_looks_across_rows_is_refused_even_if_no_batch_varies():
    state = gramfit.Accumulator("y ~ f(x)", functions={"f": lambda v: v - v.mean()})
    state.update({"x": [1.0], "y": [1.0]})
    with pytest.raises(gramfit.GramfitError, match="its own row alone"):
        state.update({"x": [2.0], "y": [3.0]})
    assert state.n == 1
