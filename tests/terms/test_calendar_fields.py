"""A calendar field is a category as a term, and a number within arithmetic or a basis."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import gramfit

TIMES = pd.date_range("2019-01-01", periods=200, freq="203h", tz="Asia/Tokyo")
ROWS = pd.DataFrame({"t": TIMES, "y": np.random.default_rng(0).normal(size=200)})
FIELDS = ROWS.assign(year=TIMES.year, month=TIMES.month, hour=TIMES.hour)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("I(year(t) - 2020)", "year"),
        ("poly(month(t), 2)", "month + I(month**2)"),
        ("bs(hour(t), df=4)", "bs(hour, df=4)"),
        ("center(year(t)) + month(t)", "year + C(month)"),
        ("I(year(t))", "C(year)"),
        ("fill_null(month(t), 0)", "C(month)"),
    ],
)
def test_a_loaded_model_agrees_with_statsmodels(tmp_path, ours, theirs):
    gramfit.fit(f"y ~ {ours}", ROWS).save_model(tmp_path / "model")
    expected = smf.ols(f"y ~ {theirs}", FIELDS).fit().fittedvalues.to_numpy()
    assert gramfit.load_model(tmp_path / "model").predict(ROWS) == pytest.approx(expected)


def test_a_trend_in_years_predicts_a_new_year():
    fit = gramfit.fit("y ~ I(year(t) - 2020)", ROWS)
    expected = np.polyval(np.polyfit(TIMES.year, ROWS.y, 1), 2031)
    assert fit.predict({"t": pd.to_datetime(["2031-06-01"], utc=True)}) == pytest.approx([expected])
