"""A level is one level however it is stored, and text that is nearly numbers is no category."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import DataError, FormulaError, SourceError

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
X, Y = [0.0, 1, 2, 3], [1.0, 3, 2, 5]  # The intercept and the slope are both 1.1.


def test_a_short_decimal_is_one_level_in_float32_and_float64():
    parts = [{"dose": np.array([0.1, 0.2] * 2, width), "y": Y} for width in ("f4", "f8")]
    fit = gramfit.fit("y ~ 0 + C(dose)", parts)
    assert fit.names == ("C(dose)[0.1]", "C(dose)[0.2]")
    assert fit.coef == pytest.approx([1.5, 4])


def test_a_long_fraction_in_float32_and_float64_is_refused_with_a_remedy_that_works():
    parts = [{"dose": np.array([1 / 3, 1] * 2, width), "y": Y} for width in ("f4", "f8")]
    with pytest.raises(DataError, match=r"0\.33333334.*0\.333333333.*C\(round\(dose, 6\)\)"):
        gramfit.fit("y ~ 0 + C(dose)", parts)
    assert gramfit.fit("y ~ 0 + C(round(dose, 6))", parts).coef == pytest.approx([1.5, 4])


def test_close_float64_levels_stay_apart():
    doses = [1234567.25, 1234567.2, 1 / 3, 1 / 3 + 1e-12]
    assert len(gramfit.fit("y ~ 0 + C(dose)", {"dose": doses, "y": Y}).names) == 4


@pytest.mark.parametrize("codes", [("01001", "1001"), ("1001", "01001")])
def test_a_code_that_lost_its_zeros_in_one_file_is_refused(tmp_path, codes):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, code in zip(paths, codes, strict=True):
        pd.DataFrame({"county": code, "x": X, "y": Y}).to_csv(path, index=False)
    both = r"('01001' and 1001|1001 and '01001')"
    with pytest.raises(DataError, match=both):
        gramfit.fit("y ~ x | county", paths)
    with pytest.raises(DataError, match=both):
        gramfit.merge(gramfit.Accumulator("y ~ x | county").update(path) for path in paths)
    fit = gramfit.fit("y ~ x | C(county + 0)", paths)
    assert (fit["x"], fit.effects().num_rows) == (pytest.approx(1.1), 1)


@pytest.mark.parametrize("stored", [pa.string(), pa.string_view(), pa.binary()])
def test_accents_make_one_level_however_they_are_composed(stored):
    rows = pa.table({"g": pa.array([COMPOSED, DECOMPOSED, "tea", "tea"], stored), "y": Y})
    fit = gramfit.fit("y ~ 0 + g", rows)
    assert fit.names == (f"g[{COMPOSED}]", "g[tea]")
    assert fit.predict({"g": [DECOMPOSED, COMPOSED]}) == pytest.approx([2, 2])
    assert gramfit.fit(f"y ~ C(g, ref='{DECOMPOSED}')", rows).coef == pytest.approx([2, 1.5])


@pytest.mark.parametrize("where", ["g == '{}'", "g in ['{}']", "'cafz' < g <= '{}'"])
@pytest.mark.parametrize("spelling", [COMPOSED, DECOMPOSED])
def test_accents_compare_alike_however_they_are_composed(tmp_path, where, spelling):
    rows = pa.table({"g": ["cafa", DECOMPOSED, "caff", COMPOSED], "y": Y})
    pq.write_table(rows, path := tmp_path / "rows.parquet", row_group_size=3)
    assert gramfit.fit("y ~ 1", path, where=where.format(spelling)).coef == pytest.approx([4])


@pytest.mark.parametrize(
    ("a", "b"), [("OSLO", "Oslo"), ("Oslo", "Oslo."), ("Oslo", "Oslo "), ("Oslo", "\uff2fslo")]
)
def test_levels_that_are_spelt_alike_stay_apart_with_a_note(a, b):
    fit = gramfit.fit("y ~ 0 + city", {"city": [b, a] * 2, "y": Y})
    assert fit.coef == pytest.approx([4, 1.5])
    assert f"city has the levels {a!r} and {b!r}, which differ only by case" in fit.notes[0]


MEASUREMENTS = {
    "125 b": ["120", "125 b", "131", "140"],
    "3 kg": ["3 kg", "4 kg", "5.5 kg", "7 kg"],
    "3kg": ["3kg", "4kg", "5.5kg", "7kg"],
    "?": ["130", "?", "150", "165"],
    "1.5": ["1.5", "2.5", "3.25", "4"],
    "<0.1": ["<0.1", "<0.1", "<0.1", "0.4"],
    "2021-03-01": ["2021-03-01", "2021-03-02", "unknown", "2021-03-04"],
}


@pytest.mark.parametrize("cell", MEASUREMENTS)
def test_a_bare_term_of_measurements_in_text_is_refused(tmp_path, cell):
    rows = pd.DataFrame({"v": MEASUREMENTS[cell], "x": X, "y": Y})
    rows.to_parquet(path := tmp_path / "rows.parquet")
    for source in (rows, path, iter([rows])):
        with pytest.raises(DataError, match=r"C\(v\)") as refusal:
            gramfit.fit("y ~ x:v", source)
        assert repr(cell) in str(refusal.value)
    levels = rows.v.nunique()
    assert len(gramfit.fit("y ~ C(v)", rows).names) == levels
    assert len(gramfit.fit("y ~ v", rows.astype({"v": "category"})).names) == levels
    assert len(gramfit.fit_many("y ~ 1", rows, by="v")) == levels
    assert gramfit.fit("y ~ 1 | v", rows).effects().num_rows == levels


@pytest.mark.parametrize("cell", ["125 b", "3 kg"])
def test_measurements_in_a_text_file_are_refused(tmp_path, cell):
    pd.DataFrame({"v": MEASUREMENTS[cell], "y": Y}).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(DataError, match=rf"'{cell}'.*C\("):
        gramfit.fit("y ~ v", path)


@pytest.mark.parametrize(
    "levels",
    [["01001", "01003"], ["1st", "2nd"], ["3G", "4G"], ["18-24", "25-34"], ["2024Q1", "2024Q2"]],
)
def test_codes_stay_labels(levels):
    fit = gramfit.fit("y ~ 0 + v", {"v": levels * 2, "y": Y})
    assert fit.coef == pytest.approx([1.5, 4])


def test_a_name_matches_the_one_column_that_differs_only_by_case():
    state = gramfit.Accumulator("revenue ~ x").update({"Revenue": Y[:2], "x": X[:2]})
    fit = state.update({"REVENUE": Y[2:], "X": X[2:]}).solve()
    assert fit.coef == pytest.approx([1.1, 1.1])
    assert fit.predict({"X": [10.0]}) == pytest.approx([12.1])


def test_a_column_that_the_first_source_held_beside_it_never_stands_in(tmp_path):
    gramfit.Accumulator("y ~ t").update({"t": X, "T": Y, "y": Y}).save(tmp_path / "state")
    state = gramfit.load(tmp_path / "state")
    with pytest.raises(SourceError, match="no column 't'"):
        state.update({"T": X, "y": Y})
    with pytest.raises(SourceError, match="no column 't'"):
        state.solve().predict({"T": X})


def test_a_column_that_the_model_also_names_never_stands_in():
    with pytest.raises(FormulaError, match="no column"):
        gramfit.fit("y ~ x + X", {"x": X, "y": Y})
    with pytest.raises(SourceError, match="no column 'x'"):
        gramfit.fit("X ~ x", {"x": X, "X": Y}).predict({"X": Y})


def test_a_code_that_r_writes_with_an_exponent_is_one_level(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,y\n1e+05,1\n100000,3\n7,2\n7,5\n")
    assert gramfit.fit("y ~ 0 + C(id)", path).coef == pytest.approx([3.5, 2])


def test_one_late_mark_among_whole_numbers_in_text_is_refused(tmp_path):
    cells = [str(100 + row % 40) for row in range(3000)]
    cells[-7] = "?"
    rows = pa.table({"v": cells, "y": np.arange(3000.0)})
    for part in range(3):
        pq.write_table(rows.slice(1000 * part, 1000), tmp_path / f"{part}.parquet")
    for source in (rows, tmp_path):
        with pytest.raises(DataError, match=r"such as '\?'.*C\(v\)"):
            gramfit.fit("y ~ v", source)


def test_a_first_partition_that_looks_like_a_number_does_not_decide(tmp_path):
    rows = pa.table({"offer": ["50%", "free", "gift", "none given"], "y": Y})
    pq.write_to_dataset(rows, tmp_path, ["offer"])
    assert gramfit.fit("y ~ 0 + offer", tmp_path).coef == pytest.approx(Y)


def whole_numbers_as_text(rows):
    return pa.table({"v": pa.array(np.arange(rows) % 40).cast(pa.string()), "y": np.ones(rows)})


def test_a_mark_after_millions_of_rows_is_refused():
    tables = [whole_numbers_as_text(500_000)] * 9 + [pa.table({"v": ["?"], "y": [1.0]})]
    for source in (pa.concat_tables(tables), iter(tables)):
        with pytest.raises(DataError, match=r"such as '\?'.*C\(v\)"):
            gramfit.fit("y ~ v", source)


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"by": "g"}], ids=str)
@pytest.mark.parametrize("distinct", [30, 30_000])
def test_measurements_that_follow_words_are_refused(options, distinct):
    cells = ["not weighed"] * 1000 + [f"{row % distinct}.5 kg" for row in range(30_000)]
    rows = pa.table({"v": cells, "y": np.ones(len(cells)), "g": np.arange(len(cells)) % 3})
    with pytest.raises(DataError, match=r"looks like numbers.*C\(v\)"):
        gramfit.fit_many("y ~ v", rows, **options)


def test_a_state_refuses_measurements_in_its_first_update():
    state = gramfit.Accumulator("y ~ v", folds=2)
    with pytest.raises(DataError, match=r"C\(v\)"):
        state.update({"v": MEASUREMENTS["3 kg"], "y": Y})
    assert state.update({"v": [3, 4, 5, 7], "y": Y}).solve().names == ("Intercept", "v")


@pytest.mark.parametrize("route", ["update", "merge"])
def test_a_mark_in_later_rows_is_kept_and_refused_when_solving(tmp_path, route):
    codes = {"v": ["1", "2", "1", "2"], "y": Y}
    later = {"v": ["?"], "y": [7.0]}
    state = gramfit.Accumulator("y ~ 0 + v", folds=2).update(codes)
    if route == "update":
        state.update(later)
    else:
        state += gramfit.Accumulator("y ~ 0 + v", folds=2).update(later)
    state.save(tmp_path / "state")
    state = gramfit.load(tmp_path / "state")
    ridge = gramfit.Ridge([1, 2])
    for solve in (state.solve, state.solve_many, state.cross_validate, lambda: state.path(ridge)):
        with pytest.raises(DataError, match=r"such as '\?'.*C\(v\)"):
            solve()
    assert state.solve("y ~ 0 + C(v)").coef == pytest.approx([1.5, 4, 7])
