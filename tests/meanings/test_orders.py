"""A declared order of levels sets the reference and the comparisons. Means are pandas' own."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gramfit
from gramfit.design import orders
from gramfit.errors import DataError, FormulaError, StateError

GRADES = ["low", "medium", "high"]


def graded(levels=GRADES, values=GRADES):
    grade = pd.Categorical(np.tile(values, 4), levels, ordered=True)
    y = [10.0 * len(value) + at for at, value in enumerate(grade)]
    return pd.DataFrame({"grade": grade, "y": y})


def as_text(rows):
    return rows.astype({"grade": str})


def state_of(rows, formula="y ~ grade", **options):
    return gramfit.Accumulator(formula, **options).update(rows)


def test_the_first_declared_level_is_the_reference(tmp_path):
    rows = graded()
    rows.to_parquet(tmp_path / "rows.parquet")
    state_of(rows).save(tmp_path / "state")
    means = rows.groupby("grade", observed=True).y.mean()
    for fit in (
        gramfit.fit("y ~ grade", rows),
        gramfit.fit("y ~ grade", tmp_path / "rows.parquet"),
        gramfit.fit("y ~ grade", iter([rows[:1], rows[1:]])),
        gramfit.load(tmp_path / "state").solve(),
    ):
        assert fit.names[1:] == ("grade[T.medium]", "grade[T.high]")
        assert fit.coef == pytest.approx([means["low"], *(means[1:] - means["low"])])


def test_bins_come_in_their_order():
    x = np.array([15.0, 16, 50, 60, 500, 600])
    fit = gramfit.fit("y ~ 0 + bin", pd.DataFrame({"bin": pd.cut(x, [10, 20, 100, 1000]), "y": x}))
    assert fit.names == ("bin[(10, 20]]", "bin[(20, 100]]", "bin[(100, 1000]]")
    assert fit.coef == pytest.approx([15.5, 55, 550])


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("grade >= 'medium'", ["medium", "high"]),
        ("'medium' > grade", ["low"]),
        ("not fill_null(grade, 'low') < 'high'", ["high"]),
    ],
)
def test_comparisons_follow_the_order_in_every_file(tmp_path, where, kept):
    rows = graded()
    rows.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    as_text(rows).to_parquet(tmp_path / "b.parquet", row_group_size=1)
    as_text(rows).to_csv(tmp_path / "c.csv", index=False)
    fit = gramfit.fit("y ~ 1", tmp_path, where=where)
    assert (fit.n, fit.coef[0]) == (
        12 * len(kept),
        pytest.approx(rows.y[rows.grade.isin(kept)].mean()),
    )


def test_a_level_outside_the_order_cannot_be_compared():
    with pytest.raises(FormulaError, match="'top' has no place in the order low < medium < high"):
        gramfit.fit("y ~ 1", graded(), where="grade < 'top'")
    stranger = {"grade": ["top"], "y": [1.0]}
    with pytest.raises(DataError, match=r"holds 'top'.*no place in its order"):
        gramfit.fit("y ~ 1", [graded(), stranger], where="grade > 'low'")


def test_rows_compared_as_text_cannot_join_rows_that_declare_an_order():
    options = {"formula": "y ~ 1", "where": "grade > 'low'"}
    with pytest.raises(DataError, match="has sorted order in some rows"):
        state_of(as_text(graded()), **options).update(graded())
    with pytest.raises(StateError, match="'grade' has sorted order in some rows"):
        state_of(as_text(graded()), **options) + state_of(graded(), **options)


def test_a_sorted_list_declares_nothing():
    declared, alphabetical = graded(), graded(sorted(GRADES))
    assert gramfit.fit("y ~ 1", alphabetical, where="grade > 'i'").n == 8
    for first, second in [(declared, alphabetical), (alphabetical, declared)]:
        whole = gramfit.fit("y ~ grade", [first, second])
        for state in (whole, state_of(first).update(second), state_of(first) + state_of(second)):
            assert state.names[1:] == ("grade[T.medium]", "grade[T.high]")


def test_conflicting_orders_are_refused_until_a_reference_is_named():
    parts = [graded(), graded(["medium", "low", "high"])]
    with pytest.raises(gramfit.GramfitError, match=r"medium < low < high.*C\(grade, ref="):
        gramfit.fit("y ~ grade", parts)
    with pytest.raises(StateError, match=r"C\(grade, ref="):
        gramfit.merge(map(state_of, parts))
    formula, highest = "y ~ C(grade, ref='high')", graded().query("grade == 'high'").y.mean()
    assert gramfit.fit(formula, parts).coef[0] == pytest.approx(highest)
    merged = gramfit.merge(state_of(part, formula) for part in parts)
    assert merged.solve().coef[0] == pytest.approx(highest)
    assert len(gramfit.fit_many("y ~ 1", parts, by="grade")) == 3


def test_a_declared_level_with_no_rows_is_passed_over():
    levels = pa.DictionaryArray.from_arrays([1, 2, 1, 2], GRADES, ordered=True)
    fit = gramfit.fit("y ~ grade", pa.table({"grade": levels, "y": [1.0, 5, 3, 7]}))
    assert dict(zip(fit.names[1:], fit.coef[1:], strict=True)) == {
        "grade[T.high]": pytest.approx(4)
    }


@pytest.mark.parametrize(
    ("a", "b", "both"),
    [
        ("zya", "za", "zya"),
        ("zya", "pz", "pzya"),
        ("zb", "za", "zab"),
        ("zy", "yz", None),
        ("zy", "qp", None),
        ("za", "ya", None),
    ],
)
def test_orders_unite_alike_from_either_side(a, b, both):
    expected = both and tuple(both)
    assert orders.union(tuple(a), tuple(b)) == orders.union(tuple(b), tuple(a)) == expected


def test_an_order_outlasts_an_update_whose_rows_all_fail_the_filter(tmp_path):
    options = {"formula": "y ~ 1", "where": "grade >= 'medium'"}
    state_of(graded(values=["low"]), **options).save(tmp_path / "state")
    assert gramfit.load(tmp_path / "state").update(as_text(graded())).n == 8
    with pytest.raises(StateError, match="has low < medium < high in some rows"):
        gramfit.load(tmp_path / "state") + state_of(as_text(graded()), **options)


def test_numbers_that_declare_another_order_cannot_be_compared():
    rows = pd.DataFrame({"rank": pd.Categorical([1, 2, 3], [3, 2, 1], True), "y": [1.0, 2, 4]})
    with pytest.raises(DataError, match=r"3 < 2 < 1.*rank \+ 0"):
        gramfit.fit("y ~ 1", rows, where="rank > 1")
    assert gramfit.fit("y ~ 1", rows, where="rank + 0 > 1").coef == pytest.approx([3])


@pytest.mark.parametrize("step", [1, -1])
def test_the_reference_does_not_depend_on_which_file_declares_it(tmp_path, step):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    graded(["medium", "high"], ["medium", "high"]).to_parquet(paths[0])
    graded().to_parquet(paths[1])
    assert gramfit.fit("y ~ grade", paths[::step]).names[1:] == ("grade[T.medium]", "grade[T.high]")
