"""A flag that is stored as a boolean in some rows, and as 0 or 1 or text in others."""

from itertools import permutations, product

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import DataError

FLAG = np.arange(20) % 2
Y = np.random.default_rng(0).normal(size=(2, 20)) + FLAG
COEF = [Y[:, ::2].mean(), Y[:, 1::2].mean() - Y[:, ::2].mean()]
TERMS = ["promo", "C(promo)", "C(promo, ref=0)", "fill_null(promo, 0)", "I(promo == 1)"]


def tables(step):
    return [pa.table({"y": Y[0], "promo": FLAG == 1}), pa.table({"y": Y[1], "promo": FLAG})][::step]


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("step", [1, -1])
def test_files_and_updates_agree_on_it(tmp_path, term, step):
    writers = {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}
    for formats in product(writers, repeat=2):
        paths = [tmp_path / f"{at}.{format}" for at, format in enumerate(formats)]
        sums = gramfit.Accumulator(f"y ~ {term}")
        for table, format, path in zip(tables(step), formats, paths, strict=True):
            writers[format](table, path)
            sums.update(path)
        assert "Problem" not in str(gramfit.columns(paths))
        for fit in (gramfit.fit(f"y ~ {term}", paths), sums.solve()):
            assert fit.coef == pytest.approx(COEF)
            assert fit.predict(paths) == pytest.approx(COEF[0] + COEF[1] * np.tile(FLAG, 2))


@pytest.mark.parametrize("term", TERMS[1:])
@pytest.mark.parametrize("step", [1, -1])
def test_merged_states_agree_on_it(term, step):
    parts = [gramfit.Accumulator(f"y ~ {term}").update(table) for table in tables(step)]
    assert gramfit.merge(parts).solve().coef == pytest.approx(COEF)


def test_a_number_that_is_no_flag_is_refused():
    sums = gramfit.Accumulator("y ~ I(promo == 1)").update(tables(1)[0])
    with pytest.raises(DataError, match="holds 2"):
        sums.update({"y": [0.0], "promo": [2]})


SPELLINGS = [(False, True), (0, 1), (0.0, 1.0), ("false", "true"), ("FALSE", "TRUE"), ("0", "1")]


def spelt(spellings):
    return [
        {"y": y, "x": y**2, "promo": [*pair] * 10} for y, pair in zip(Y, spellings, strict=True)
    ]


@pytest.mark.parametrize("spellings", [*permutations(SPELLINGS, 2)], ids=str)
def test_it_has_two_levels_in_every_role(tmp_path, spellings):
    parts = spelt(spellings)
    states = [gramfit.Accumulator("y ~ C(promo)").update(part) for part in parts]
    states[0].save(tmp_path / "state")
    means = np.cumsum(COEF)
    for fit in (
        gramfit.fit("y ~ C(promo)", parts),
        gramfit.merge(states).solve(),
        gramfit.load(tmp_path / "state").update(parts[1]).solve(),
        gramfit.fit("y ~ 1 | promo", parts),
    ):
        for pair in spellings:
            assert fit.predict({"promo": [*pair]}) == pytest.approx(means)
    fits = gramfit.fit_many("y ~ 1", parts, by="promo")
    assert fits.coef[:, 0] == pytest.approx(means)
    assert [fits[label].coef[0] for label in spellings[1]] == pytest.approx(means)
    assert fits.predict(parts[1])[:2] == pytest.approx(means)
    assert gramfit.fit("y ~ x", parts, cluster="promo").n_clusters == 2


@pytest.mark.parametrize(("no", "yes"), [(0, True), ("false", True), (False, 1)])
def test_false_is_the_reference_however_each_is_spelt(no, yes):
    fit = gramfit.fit("y ~ C(promo)", [{"y": [3.0], "promo": [yes]}, {"y": [1.0], "promo": [no]}])
    assert (fit.names[1], fit.coef) == ("C(promo)[T.True]", pytest.approx([1, 2]))


def test_an_unseen_level_does_not_hide_the_others():
    fit = gramfit.fit("y ~ promo", {"y": [1.0, 3], "promo": [False, True]})
    found = fit.predict({"promo": [0, 1, 2]}, unseen="nan")
    assert found == pytest.approx([1, 3, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("others", "step"),
    [*product([[0, 1, 2], [*range(30)]], [1, -1]), (["true", "false", "unknown"], -1)],
)
def test_two_spellings_beside_other_levels_are_refused(others, step):
    parts = [{"y": np.ones(len(each)), "promo": each} for each in ([False, True], others)]
    with pytest.raises(DataError, match="written in two ways"):
        gramfit.fit("y ~ C(promo)", parts[::step])


@pytest.mark.parametrize("where", ["promo == 1", "promo > 0", "promo != 0", "promo in [1]"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_filter_agrees_on_it(tmp_path, where, step):
    for at, table in enumerate(tables(step)):
        pq.write_table(table.sort_by("promo"), tmp_path / f"{at}.parquet", row_group_size=10)
    assert gramfit.fit("y ~ 1", tmp_path, where=where).coef == pytest.approx([sum(COEF)])


def test_columns_shows_the_levels_that_a_model_will_read():
    parts = spelt([("FALSE", "TRUE"), ("0", "1")])
    assert gramfit.columns(parts)["promo"].levels == ("FALSE", "TRUE")
