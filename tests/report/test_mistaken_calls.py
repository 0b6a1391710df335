"""A call written as for another library is refused in the user's terms."""

import pytest

import gramfit
from gramfit.errors import FormulaError

ROWS = {"x": [0.0, 1, 2, 3], "y": [1.0, 3, 2, 5]}


def test_conf_int_refuses_an_alpha():
    with pytest.raises(FormulaError, match=r"a 5% interval. Write level=0\.95"):
        gramfit.fit("y ~ x", ROWS).conf_int(0.05)


def test_a_misspelt_keyword_of_predict_names_no_private_class():
    with pytest.raises(TypeError, match="typo") as refusal:
        gramfit.fit("y ~ x", ROWS).predict(ROWS, typo=1)
    assert "_" not in str(refusal.value)
