"""A column that only some files have is null in the others, if that is asked for."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gramfit
from gramfit.errors import FormulaError, SourceError

FORMULA = "y ~ x + fill_null(fee, 0)"
WRITERS = {
    "parquet": lambda rows, path: rows.to_parquet(path, index=False, row_group_size=10_000),
    "arrow": lambda rows, path: rows.reset_index(drop=True).to_feather(path),
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "jsonl": lambda rows, path: rows.to_json(
        path, orient="records", lines=True, double_precision=15
    ),
}


def written(folder, suffix="parquet", size=50, files=3, with_fee=(1, 2)):
    """All the rows, with NaN for the fees that the files lack."""
    rng, parts = np.random.default_rng(0), []
    folder.mkdir()
    for number in range(files):
        rows = pd.DataFrame(rng.normal(size=(size, 3)).round(4), columns=["x", "fee", "y"])
        parts.append(rows if number in with_fee else rows.drop(columns="fee"))
        WRITERS[suffix](parts[-1], folder / f"{number:03}.{suffix}")
    return pd.concat(parts)


def least_squares(rows):
    design = np.column_stack([np.ones(len(rows)), rows["x"], rows["fee"].fillna(0)])
    return np.linalg.lstsq(design, rows["y"], rcond=None)[0]


@pytest.mark.parametrize(
    ("suffix", "size"), [*((each, 50) for each in WRITERS), ("parquet", 40_000), ("csv", 40_000)]
)
@pytest.mark.parametrize("with_fee", [(1, 2), (0,)])
def test_the_column_is_null_where_it_is_absent(tmp_path, suffix, size, with_fee):
    rows = written(folder := tmp_path / "data", suffix, size, with_fee=with_fee)
    filled = gramfit.fit(FORMULA, folder, missing_columns="null")
    np.testing.assert_allclose(filled.coef, least_squares(rows), rtol=1e-9)
    dropping = gramfit.fit("y ~ x + fee", folder, missing_columns="null")
    assert dropping.missing == {"fee": rows["fee"].isna().sum()}
    np.testing.assert_allclose(dropping.coef, least_squares(rows.dropna()), rtol=1e-9)


@pytest.mark.parametrize("suffix", WRITERS)
def test_by_default_the_error_names_the_file_and_the_option(tmp_path, suffix):
    written(tmp_path / "data", suffix)
    with pytest.raises(SourceError, match=rf'000\.{suffix}.*missing_columns="null"'):
        gramfit.fit(FORMULA, tmp_path / "data")


def test_one_file_among_many_is_enough(tmp_path):
    rows = written(tmp_path / "data", size=5, files=60, with_fee=(2,))
    fit = gramfit.fit(FORMULA, tmp_path / "data", missing_columns="null")
    np.testing.assert_allclose(fit.coef, least_squares(rows), rtol=1e-9)


def test_a_fit_still_refuses_a_misspelt_column(tmp_path):
    written(tmp_path / "data")
    with pytest.raises(FormulaError, match="'fe'"):
        gramfit.fit("y ~ x + fill_null(fe, 0)", tmp_path / "data", missing_columns="null")


def test_a_state_remembers_it_and_may_start_before_the_column_does(tmp_path):
    rows = written(tmp_path / "data", with_fee=(1,))
    first, *later = sorted((tmp_path / "data").iterdir())
    gramfit.update_state(tmp_path / "s", first, formula=FORMULA, missing_columns="null")
    for file in later:
        state = gramfit.update_state(tmp_path / "s", file)
    np.testing.assert_allclose(state.solve().coef, least_squares(rows), rtol=1e-9)
    with pytest.raises(SourceError, match="fee"):
        gramfit.Accumulator(FORMULA).update(later[0]).update(first, missing_columns="error")


def test_predictions_inherit_it(tmp_path):
    rows = written(folder := tmp_path / "data")
    fit = gramfit.fit(FORMULA, folder, missing_columns="null")
    a, b, c = least_squares(rows)
    expected = (a + b * rows["x"] + c * rows["fee"].fillna(0)).to_numpy()
    np.testing.assert_allclose(fit.predict(folder), expected, atol=1e-12)
    np.testing.assert_allclose(fit.predict(folder / "000.parquet"), expected[:50], atol=1e-12)
    assert fit.predict_table(folder, keep="fee")["fee"].null_count == 50
    with pytest.raises(gramfit.GramfitError, match="feee"):
        fit.predict_table(folder, keep="feee")


def test_a_partition_key_that_older_files_lack(tmp_path):
    for folder, y in {"old": [1, 2], "zone=a": [3, 5], "zone=b": [7, 11]}.items():
        (tmp_path / folder).mkdir()
        pd.DataFrame({"y": y}).to_parquet(tmp_path / folder / "part.parquet")
    fit = gramfit.fit('y ~ 0 + C(zone, missing="level")', tmp_path, missing_columns="null")
    assert fit.coef.tolist() == [4, 9, 1.5]
    assert gramfit.fit("y ~ 1", tmp_path, where="zone == 'b'", missing_columns="null").n == 2


def test_workers_in_other_processes(tmp_path, process_pool):
    rows = written(folder := tmp_path / "data", size=40_000)
    fit = gramfit.fit(FORMULA, folder, missing_columns="null", executor=process_pool)
    assert gramfit.columns(folder, executor=process_pool)["fee"].missing == 40_000
    np.testing.assert_allclose(fit.coef, least_squares(rows), rtol=1e-9)


def test_a_period_search_hands_it_to_its_fit(tmp_path):
    written(folder := tmp_path / "data")
    options = {"time": "x", "periods": (1, 2), "missing_columns": "null"}
    assert gramfit.periodogram("y ~ fee", folder, **options).fit.n == 100


OLD, NEW = {"x": [0.0, 1], "y": [1.0, 3]}, {"x": [0.0, 2], "fee": [1.0, 2], "y": [4.0, 11]}
FRAMES = [dict, pd.DataFrame, pa.table, lambda rows: pa.table(rows).to_reader()]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("parts", [(OLD, NEW), (NEW, OLD)])
def test_frames_may_lack_a_column(frame, parts):
    state = gramfit.Accumulator(FORMULA)
    for part in parts:
        state.update(frame(part), missing_columns="null")
    fits = [
        gramfit.fit(FORMULA, gather(map(frame, parts)), missing_columns="null")
        for gather in (list, tuple)
    ]
    for fit in (*fits, state.solve()):
        assert fit.coef == pytest.approx([1, 2, 3])
        assert fit.predict([*map(frame, parts)]) == pytest.approx(parts[0]["y"] + parts[1]["y"])
    with pytest.raises(SourceError, match='missing_columns="null"'):
        gramfit.fit(FORMULA, [*map(frame, parts)])


def test_columns_says_that_a_frame_lacks_one():
    assert gramfit.columns([OLD, NEW])["fee"].missing == 2


@pytest.mark.parametrize("method", ["predict", "score"])
def test_a_predictor_that_no_file_has_is_refused(tmp_path, method):
    written(folder := tmp_path / "data")
    fit = gramfit.fit("y ~ x + log(abs(fee))", folder, missing_columns="null")
    for source in (folder / "000.parquet", OLD):
        with pytest.raises(SourceError, match="no column 'fee'"):
            getattr(fit, method)(source)
    with pytest.raises(SourceError, match="no column 'y'"):
        fit.score({"x": [1.0], "fee": [1.0]})


@pytest.mark.parametrize("option", ["null", "error"])
def test_a_misspelling_of_a_later_column_is_refused(tmp_path, option):
    written(tmp_path / "data")
    formula = "y ~ x + fill_null(feee, 0)"
    for source in (tmp_path / "data", [OLD, NEW]):
        with pytest.raises(FormulaError, match="Did you mean fee"):
            gramfit.fit(formula, source, missing_columns=option)
