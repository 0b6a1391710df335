"""`offset()` in a least-squares fit. The reference is NumPy's fit of the response less it."""

import numpy as np
import pytest

import gramfit
from gramfit.errors import DataError, FormulaError

RNG = np.random.default_rng(0)
X, Z, NOISE = RNG.normal(size=(3, 200))
E, G = RNG.uniform(1, 9, 200), RNG.integers(0, 4, 200)
ROWS = {"x": X, "z": Z, "e": E, "g": G, "y": 1 + 2 * X + Z + np.log(E) + NOISE}
FORMULA = "y ~ x + offset(z) + offset(log(e))"
COLUMNS, OFFSET = np.stack([np.ones(200), X], axis=1), Z + np.log(E)
COEF = np.linalg.lstsq(COLUMNS, ROWS["y"] - OFFSET)[0]


def test_an_offset_has_a_coefficient_of_one_and_enters_predictions():
    fit = gramfit.fit(FORMULA, ROWS)
    assert (fit.names, fit.response, fit.formula) == (("Intercept", "x"), "y", FORMULA)
    assert fit.coef == pytest.approx(COEF, rel=1e-12)
    fitted = COLUMNS @ COEF + OFFSET
    assert fit.predict({"x": X, "z": Z, "e": E}) == pytest.approx(fitted, abs=1e-12)
    residuals = fit.predict_table(ROWS, residuals=True)["residual"].to_numpy()
    assert residuals == pytest.approx(ROWS["y"] - fitted, abs=1e-12)


def test_a_state_keeps_its_offsets(tmp_path):
    gramfit.Accumulator(FORMULA).update(ROWS).save(tmp_path / "a.state")
    sums = gramfit.load(tmp_path / "a.state")
    assert sums.solve().predict(ROWS) == pytest.approx(COLUMNS @ COEF + OFFSET, abs=1e-12)
    mean = sums.solve("y ~ offset(z) + offset(log(e))").coef
    assert mean == pytest.approx([np.mean(ROWS["y"] - OFFSET)])
    for other in ("y ~ x", "y ~ x + offset(z)"):
        with pytest.raises(FormulaError, match="The sums lack"):
            sums.solve(other)


@pytest.mark.parametrize("options", [{"se": "HC1"}, {"cluster": "g"}, {"weights": "e"}])
@pytest.mark.parametrize("effects", ["", " | g"])
def test_an_offset_is_subtracted_from_the_response(options, effects):
    fit = gramfit.fit(f"y ~ x + offset(z){effects}", ROWS, **options)
    same = gramfit.fit(f"d ~ x{effects}", ROWS | {"d": ROWS["y"] - Z}, **options)
    assert [*fit.coef, *fit.se, fit.r2] == pytest.approx([*same.coef, *same.se, same.r2])


def test_each_group_and_response_has_the_offset():
    fits = gramfit.fit_many("y + e ~ x + offset(z)", ROWS, by="g")
    own = G == 1
    fitted = COLUMNS @ np.linalg.lstsq(COLUMNS[own], (E - Z)[own])[0] + Z
    assert fits.predict(ROWS, response="e")[own] == pytest.approx(fitted[own])


def test_a_row_that_lacks_its_offset_is_dropped():
    fit = gramfit.fit("y ~ x + offset(z)", ROWS | {"z": np.where(G == 0, np.nan, Z)})
    assert fit.missing == {"z": np.count_nonzero(G == 0)}


def test_an_infinite_offset_is_refused():
    with pytest.raises(DataError, match=r"log\(g\) is -?inf"):
        gramfit.fit("y ~ x + offset(log(g))", ROWS)
