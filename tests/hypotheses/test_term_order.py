"""The sequential table follows the formula, where statsmodels puts categories first."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import gramfit


def test_terms_are_added_in_the_order_of_the_formula():
    rng = np.random.default_rng(0)
    soil = rng.choice(["clay", "loam", "sand"], 200)
    dose = rng.uniform(0, 10, 200) + 4 * (soil == "loam")
    rows = pd.DataFrame({"soil": soil, "dose": dose, "crop": rng.normal(dose)})
    models = [smf.ols(f"crop ~ {terms}", rows).fit() for terms in ("1", "dose", "dose + soil")]

    def squares(terms, **options):
        table = gramfit.fit(f"crop ~ {terms}", rows).anova(**options)
        return {row.term: row.sum_sq for row in table.rows}

    in_order = list(squares("dose + soil").values())[:2]
    assert in_order == pytest.approx(-np.diff([model.ssr for model in models]))
    assert squares("soil + dose") == pytest.approx(anova_lm(models[2]).sum_sq.to_dict())
    second = anova_lm(models[2], typ=2).sum_sq.to_dict()
    assert squares("dose + soil", type=2) == pytest.approx(second)
