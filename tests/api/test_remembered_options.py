"""What a fit or a state was told reaches its predictions."""

import numpy as np
import pytest

import gramfit
from gramfit.errors import FormulaError

CSV = {"missing": "-999"}
RESULTS = {
    "fit": lambda path, _: gramfit.fit("y ~ x", path, csv=CSV),
    "fit_many": lambda path, _: gramfit.fit_many("y ~ x", path, by="g", csv=CSV),
    "solve_many": lambda _, sums: sums.solve_many(),
    "path": lambda _, sums: sums.path(gramfit.Ridge([0]))[0],
    "cross_validate": lambda _, sums: sums.cross_validate(["y ~ x"]).fit,
}


@pytest.mark.parametrize("call", RESULTS)
def test_predictions_read_text_as_the_fit_did(call, tmp_path):
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    old.write_text("g,x,y\n" + "".join(f"a,{x},{1 + 2 * x}\n" for x in range(40)))
    new.write_text("g,x\na,3\na,-999\n")
    sums = gramfit.Accumulator("y ~ x", folds=2).update(old, csv=CSV)
    np.testing.assert_allclose(RESULTS[call](old, sums).predict(new), [7, np.nan])


def test_a_missing_function_is_reported_once(tmp_path):
    rows, path = {"x": [1, 2, 3], "y": [1, 4, 8]}, tmp_path / "state"
    gramfit.fit("y ~ f(x)", rows, functions={"f": np.square}, save=path)
    with pytest.raises(FormulaError, match=r"^The model calls f\(\).*\)\.$"):
        gramfit.load(path).solve().predict(rows)
