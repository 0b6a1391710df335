"""A row without a sound prediction is refused or gets NaN, and is counted."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy import nan
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import DataError, UnknownLevelError

X = np.linspace(1, 9, 40)
LINE = {"x": X, "g": ["a", "b"] * 20, "year": [2019] * 40, "y": 2 * X}


def test_each_cause_is_counted_once_a_row():
    formula = "y ~ chebyshev(x, 1, domain=[0, 10]) + g"
    fit = gramfit.fit(formula, LINE, where="year < 2020")
    new = {
        "x": [1, None, nan, 11, np.inf, 2, 3, None, 4],
        "g": ["a", "a", "b", "a", "a", "new", "a", "new", None],
        "year": [2019] * 6 + [2020, 2020, 2019],
    }
    values, counts = fit.predict(new, unseen="nan", return_counts=True)
    assert_allclose(values, [2] + [nan] * 8)
    assert counts.causes == {"filtered": 2, "missing": 3, "outside": 2, "unseen": 1}
    assert counts.unseen_levels == {"g": ["new"]}
    assert str(counts).startswith("Predicted 1 of 9 rows; NaN for 2 filtered out by where=, 3 ")


def test_a_transform_without_a_value_gives_nan():
    fit = gramfit.fit("y ~ log(x)", {"x": X, "y": np.log(X)})
    assert_allclose(fit.predict({"x": [0, -1, np.e]}), [nan, nan, 1])


def test_unseen_levels_are_all_listed_whichever_piece_holds_them():
    g = np.array(["a"] * 200_000, object)
    g[[5, 100_000, 199_999]] = ["early", "middle", "late"]
    with pytest.raises(UnknownLevelError, match="3 rows: g has 'early', 'late', 'middle'"):
        gramfit.fit("y ~ g", LINE).predict(pa.table({"g": g}))


def test_the_list_of_unseen_levels_is_bounded():
    with pytest.raises(UnknownLevelError, match="at least 970 more") as caught:
        gramfit.fit("y ~ C(year)", LINE).predict({"year": np.arange(100_000)})
    assert len(str(caught.value)) < 500


def test_the_filter_applies_as_far_as_the_rows_can_answer_it():
    fit = gramfit.fit("y ~ x", LINE, where="y > 0 and x < 8 and year < 2020")
    assert_allclose(fit.predict({"x": [1, 9]}), [2, nan])
    assert_allclose(fit.predict({"x": 1, "y": [5, -5, None, nan]}), [2, nan, 2, 2])
    assert_allclose(fit.predict({"x": [1, 2], "y": None}), [2, 4])
    assert_allclose(fit.predict({"x": 1, "year": [2019, 2021]}), [2, nan])
    assert_allclose(fit.predict({"x": 9, "year": 2021}, filtered="predict"), [18])


def test_row_groups_that_the_filter_rules_out_keep_their_places(tmp_path):
    pq.write_table(pa.table({"x": X}), tmp_path / "a.parquet", row_group_size=4)
    values = gramfit.fit("y ~ x", LINE, where="x > 5").predict(tmp_path / "a.parquet")
    assert_allclose(values, np.where(X > 5, 2 * X, nan))


def test_a_row_without_a_response_lacks_only_its_residual():
    table = gramfit.fit("y ~ x", LINE).predict_table({"x": [1, 2], "y": [None, 5]}, residuals=True)
    assert_allclose([table["prediction"], table["residual"]], [[2, 4], [nan, 1]])


def test_an_empty_cell_is_refused_or_nan():
    old = {"a": list("ppqq") * 2, "b": list("uvuu") * 2, "y": [1, 2, 3, 3] * 2}
    fit, new = gramfit.fit("y ~ a * b", old), {"a": list("ppqq"), "b": list("uvuv")}
    with pytest.raises(DataError, match="cannot estimate 1 row, starting with row 4"):
        fit.predict(new)
    values, counts = fit.predict(new, unseen="nan", return_counts=True)
    assert_allclose(values, [1, 2, 3, nan])
    assert counts.causes == {"inestimable": 1}


def test_an_empty_reference_cell_is_noticed_too():
    fit = gramfit.fit("y ~ a * b", {"a": list("pqq") * 2, "b": list("vuv") * 2, "y": [1, 2, 3] * 2})
    new = {"a": list("ppqq"), "b": list("uvuv")}
    assert_allclose(fit.predict(new, unseen="nan"), [nan, 1, 2, 3])


@pytest.mark.parametrize("constant", [0, 5, 0.1, 1e9])
def test_a_column_that_was_constant_must_stay_so(constant):
    fit = gramfit.fit("y ~ x + c", {**LINE, "c": [constant] * 40})
    assert_allclose(fit.predict({"x": 1, "c": [constant, constant + 0.01]}, unseen="nan"), [2, nan])


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e6), ("f4", 0)])
def test_collinear_columns_predict_wherever_they_stay_collinear(dtype, offset):
    def rows(scale):
        a, b = (offset + scale * rng.standard_t(3, (2, 50_000))).astype(dtype)
        return {"a": a, "b": b, "c": a / 3 + b, "y": a - 2.0 * b.astype("f8")}

    rng = np.random.default_rng(5)
    old, far = rows(1), rows(1e4)
    fit = gramfit.fit("y ~ a + b + c", old)
    assert fit.aliased == ("c",)
    assert_allclose(fit.predict(old), old["y"], atol=1e-6)
    assert_allclose(fit.predict(far), far["y"], atol=1e-2)
    moved = fit.predict({**old, "c": old["c"] + 0.1}, unseen="nan")
    assert np.isnan(moved).all()


def test_aliased_harmonics_predict_on_the_grid_and_not_between():
    t = np.arange(32.0)
    fit = gramfit.fit("y ~ fourier(t, 4, period=8)", {"t": t, "y": t % 8})
    assert_allclose(fit.predict({"t": [803, 2.5]}, unseen="nan"), [3, nan])


def test_a_level_that_a_group_lacks_is_not_guessed():
    old = {"by": list("nnnnssss"), "g": list("aabbbbcc"), "y": [1, 1, 2, 2, 3, 3, 4, 4]}
    south = gramfit.fit_many("y ~ g", old, by="by")["s"]
    assert_allclose(south.predict({"g": list("abc")}, unseen="nan"), [nan, 3, 4])


def test_a_column_constant_within_the_absorbed_factor_must_stay_so():
    firm = np.arange(40) % 4
    fit = gramfit.fit("y ~ x + size | firm", {**LINE, "firm": firm, "size": firm * 0.1 + 7})
    new = {"x": 1, "firm": 2, "size": [2 * 0.1 + 7, 7.3]}
    assert_allclose(fit.predict(new, unseen="nan"), [2, nan])


def test_fixed_effects_that_never_meet_cannot_be_combined():
    firm = np.arange(40) % 4
    year = 2 * (firm // 2) + np.arange(40) // 20
    fit = gramfit.fit("y ~ x | firm + year", {**LINE, "firm": firm, "year": year})
    assert_allclose(fit.predict({"x": 1, "firm": 0, "year": [1, 2]}, unseen="nan"), [2, nan])


@pytest.mark.parametrize(
    ("new", "options", "words"),
    [
        ({"z": 1}, {}, "no column 'x'"),
        ({"x": "one"}, {}, "takes it as a number"),
        ({"x": 1}, {"residuals": True}, "'y', which residuals need"),
        ({"x": 1}, {"keep": "id"}, "'id', which keep= names"),
        ({"x": 1, "prediction": 1}, {"keep": "prediction"}, "also a column of the results"),
        ({"x": 1}, {"unseen": "skip"}, "unseen='skip' is unknown"),
        ({"x": 1}, {"interval": "wide"}, "interval='wide' is unknown"),
        ({"x": 1}, {"interval": "confidence", "level": 95}, "not between 0 and 1"),
    ],
)
def test_bad_requests_name_their_cause(new, options, words):
    with pytest.raises(gramfit.GramfitError, match=words):
        gramfit.fit("y ~ x", LINE).predict_table(new, **options)
