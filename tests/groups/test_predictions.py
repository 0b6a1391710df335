"""`Fits.predict` sends each row to its own group's fit."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit


def fitted_by_statsmodels(formula, rows, by):
    expected = np.full(len(rows), np.nan)
    for _, own in rows.groupby(by):
        fitted = smf.ols(formula, own).fit().fittedvalues
        expected[fitted.index] = fitted
    return expected


@pytest.mark.parametrize("form", ["frame", "csv", "stream", "views"])
def test_each_row_gets_its_groups_prediction(rows, form, tmp_path):
    rows = rows.assign(store=rows.store.where(rows.index % 50 > 0))
    fits = gramfit.fit_many("y + v ~ x + g", rows, by=["store", "year"])
    table = pa.Table.from_pandas(rows[["x", "g", "store", "year"]])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    source = {
        "frame": rows,
        "csv": tmp_path / "rows.csv",
        "stream": table.to_reader(200),
        "views": table.set_column(1, "g", table["g"].cast(pa.string_view())),
    }[form]
    expected = fitted_by_statsmodels("v ~ x + g", rows, ["store", "year"])
    assert_allclose(fits.predict(source, response="v"), expected, rtol=1e-9)


def test_a_row_of_no_group_is_refused_or_nan(rows):
    fits, new = gramfit.fit_many("y ~ x", rows, by="store"), {"x": 40, "store": ["a", "moon"]}
    with pytest.raises(gramfit.GramfitError, match=r"moon.* in row 2"):
        fits.predict(new)
    assert np.isnan(fits.predict(new, unseen="nan")).tolist() == [False, True]
    with pytest.raises(gramfit.GramfitError, match="no column 'store'"):
        fits.predict({"x": [40]})
    with pytest.raises(gramfit.GramfitError, match="no place for interval="):
        fits.predict(new, interval="confidence")


def test_a_group_without_numbers_predicts_nan(rows):
    kept = rows[(rows.store != "a") | (rows.index == rows.query("store == 'a' and x > 0").index[0])]
    fits = gramfit.fit_many("y ~ x", kept, by="store")
    assert np.isnan(fits.predict({"x": 40, "store": ["a", "b"]})).tolist() == [True, False]


def test_one_of_several_responses_must_be_chosen(rows):
    fits = gramfit.fit_many("y + v ~ z", rows)
    with pytest.raises(gramfit.GramfitError, match="'y', 'v'"):
        fits.predict(rows)
    assert_allclose(fits.predict(rows, response="v"), smf.ols("v ~ z", rows).fit().fittedvalues)


def test_counts_say_why_rows_got_no_prediction(rows):
    new = {"x": [40, None, 40, 40], "z": 1, "store": ["a", "a", None, "moon"]}
    fits = gramfit.fit_many("y ~ x", rows, by="store")
    _, counts = fits.predict(new, unseen="nan", return_counts=True)
    assert (counts.rows, counts.causes) == (4, {"missing": 2, "unseen": 1})
    _, counts = gramfit.fit_many("y + v ~ x", rows).predict(new, response="v", return_counts=True)
    assert (counts.rows, counts.causes) == (4, {"missing": 1})


def test_rows_keep_their_order_across_windows(rows, monkeypatch):
    monkeypatch.setattr("gramfit.predict.by_group._WINDOW_BYTES", 1)
    fits = gramfit.fit_many("v ~ z", rows, by="store")
    table = pa.Table.from_pandas(rows)
    found = fits.predict([table.slice(0, 500), table.slice(500)])
    assert_allclose(found, fitted_by_statsmodels("v ~ z", rows, "store"), rtol=1e-9)
