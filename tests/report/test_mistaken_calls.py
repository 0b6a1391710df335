"""A call written as for another library is refused in the user's terms."""

import re

import pandas as pd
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


FRAME = pd.DataFrame({"g": ["a", "a", "b", "b"], **ROWS})
SUMS = gramfit.Accumulator("y ~ x")
MISTAKES = {
    "formula comes first": lambda: gramfit.fit(FRAME, "y ~ x"),
    "comes first": lambda: gramfit.fit_many("~/rows.csv", "y ~ x"),
    "called source=": lambda: gramfit.fit(formula="y ~ x", data=FRAME),
    'se="HC1"': lambda: gramfit.fit("y ~ x", FRAME, vcov="hetero"),
    "treat:C(rel, ref=-1)": lambda: gramfit.fit("y ~ i(g)", FRAME),
    'cluster=["g", "round(x, 1)"]': lambda: gramfit.fit("y ~ x", FRAME, cluster="g,round(x, 1)"),
    'family="binomial" and link="probit"': lambda: gramfit.fit("y ~ x", FRAME, family="probit"),
    "Give it to update()": lambda: gramfit.Accumulator("y ~ x", missing_columns="null"),
    "Give it to Accumulator()": lambda: SUMS.update(FRAME, where="x > 0"),
    "of type label in": lambda: gramfit.fit("y ~ x", [ROWS, FRAME.astype({"x": "category"})]),
    "frame.iloc[[i]]": lambda: gramfit.fit("y ~ x", FRAME).predict(FRAME.iloc[0]),
    "gives null in a table": lambda: gramfit.fit("y ~ g", FRAME).predict(FRAME, unseen="null"),
    "Leave out unseen=": lambda: gramfit.fit("y ~ g", FRAME).score(FRAME, unseen="nan"),
    "'z', which the plot needs": lambda: gramfit.fit("y ~ x", ROWS).plot("residuals", ROWS, x="z"),
    "not joined by commas": lambda: gramfit.fit("y ~ x", FRAME).predict_table(FRAME, keep="g,y"),
    "g has 'c'": lambda: gramfit.fit("y ~ g", FRAME).score(FRAME.assign(g="c")),
}


@pytest.mark.parametrize("remedy", MISTAKES)
def test_a_mistake_gets_its_remedy(remedy):
    with pytest.raises(gramfit.GramfitError, match=re.escape(remedy)):
        MISTAKES[remedy]()


def test_a_score_names_the_levels_that_it_left_out():
    assert "g has 'c'" in str(gramfit.fit("y ~ g", FRAME).score(FRAME.assign(g=[*"abcc"])))
