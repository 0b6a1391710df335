"""The report of many fits."""

import numpy as np
import pytest
import statsmodels.api as sm

import gramfit

X, Y = np.random.default_rng(0).normal(size=(2, 40))


@pytest.mark.parametrize(("se", "cov_type"), [("classical", "nonrobust"), ("HC1", "HC1")])
def test_each_error_is_printed_beside_its_coefficient(se, cov_type):
    text = str(gramfit.fit_many("y ~ x", {"x": X, "y": Y, "g": [*"ab"] * 20}, by="g", se=se))
    expected = sm.OLS(Y[1::2], sm.add_constant(X[1::2])).fit(cov_type=cov_type)
    cells = text.splitlines()[4].split()
    coef, errors = cells[1:5:2], cells[2:5:2]
    assert [*map(float, coef)] == pytest.approx(expected.params, rel=1e-5)
    assert [float(cell.strip("()")) for cell in errors] == pytest.approx(expected.bse, rel=1e-3)
    assert f"Errors     {se}" in text


def test_a_fit_that_failed_says_why():
    fits = gramfit.fit_many("y ~ x", {"x": X, "y": Y, "g": ["a"] * 38 + ["b", "c"]}, by="g")
    assert "No fit for b (the first of 2). This group has fewer rows" in str(fits)
