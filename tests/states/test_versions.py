"""States that earlier releases saved open whole, and go on as if made today."""

import hashlib
import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit import Accumulator
from gramfit.api.accumulator import state_of
from gramfit.errors import StateError
from gramfit.sources import File
from tests.states.rows import FORMULA, assert_fits, table, write
from tests.states.saved import making

SAVED = Path(making.__file__).parent
ANSWERS = json.loads((SAVED / "version-1" / "answers.json").read_text("utf-8"))
ROWS = [pq.read_table(making.DATA / f"{day}.parquet") for day in range(3)]
ROWS.append(pa.csv.read_csv(making.DATA / "3.csv").cast(ROWS[0].schema))


def saved(name, version=1):
    return gramfit.load(SAVED / f"version-{version}" / f"{name}.state")


@pytest.fixture
def data(tmp_path):
    return making.lay_out(tmp_path)


@pytest.fixture
def in_place(data, tmp_path):
    """Loads a state as it would be had it counted the files where they now lie."""

    def load(name, version=1):
        whole = (SAVED / f"version-{version}" / f"{name}.state").read_bytes()
        magic, number, _, length = struct.unpack_from("<8sQQQ", whole)
        assert number == version
        header = whole[32 : 32 + length].replace(making.COUNTED_AT.encode(), bytes(tmp_path))
        body = header + whole[32 + length : -32]
        body = struct.pack("<8sQQQ", magic, number, len(body) + 64, len(header)) + body
        (tmp_path / "state").write_bytes(body + hashlib.sha256(body).digest())
        return gramfit.load(tmp_path / "state")

    return load


def assert_answers(state, name, stage):
    fit, expected = state.solve_many() if name == "groups" else state.solve(), ANSWERS[name][stage]
    assert (state.n, list(fit.names)) == (expected["n"], expected["names"])
    np.testing.assert_allclose(fit.coef, expected["coef"], rtol=1e-11)
    np.testing.assert_allclose(fit.se, expected["se"], rtol=1e-11)


@pytest.mark.parametrize("name", ANSWERS)
def test_each_kind_of_version_1_solves_updates_and_merges_as_its_release_did(name, tmp_path):
    old, recipe = saved(name), state_of(saved(name)).recipe
    assert_answers(old, name, "saved")
    keywords = {key: getattr(recipe.options, key) for key in recipe.settings() if key != "per_file"}
    new = Accumulator(recipe.formula, per_file=recipe.per_file, **keywords)
    new.update(making.mixed_rows(3), id="c")
    for merged in (old + new, new + old):
        assert_answers(merged, name, "after rows(3)")
    old.update(making.mixed_rows(1), id="a").update(making.mixed_rows(3), id="c")
    old.save(tmp_path / "state")
    assert_answers(gramfit.load(tmp_path / "state"), name, "after rows(3)")
    with pytest.raises(StateError, match="id='b' was counted"):
        old.update(making.mixed_rows(4), id="b")


def test_a_stream_that_version_1_counted_matches_any_rows_under_its_id():
    assert saved("stream").update(making.mixed_rows(1), id="a").n == 600


@pytest.mark.parametrize("name", ["files", "own_sums", "large"])
def test_the_files_of_version_1_are_skipped_unopened(name, in_place, data, monkeypatch):
    state = in_place(name)
    monkeypatch.delattr(File, "open")
    state.update(data.parent / "large.csv" if name == "large" else data)
    assert (state.last_update.n, state.last_update.skipped) == (0, state.files)


@pytest.mark.parametrize("name", ["files", "own_sums"])
def test_the_files_of_version_1_are_known_when_moved_copied_or_deleted(name, in_place, data):
    assert_fits(saved(name).update(data).solve(), *ROWS)
    state = in_place(name)
    shutil.copyfile(data / "0.parquet", data / "copy.parquet")
    with pytest.raises(StateError, match="duplicates="):
        state.update(data)
    (data / "1.parquet").unlink()
    write(data / "new.parquet", table(9))
    with pytest.raises(StateError, match="deleted="):
        state.update(data, duplicates="skip")
    state.update(data, duplicates="skip", deleted="remove" if name == "own_sums" else "keep")
    assert_fits(state.solve(), *ROWS[:1], *ROWS[2 if name == "own_sums" else 1 :], table(9))


def test_a_large_file_of_version_1_is_known_after_a_move(data):
    assert saved("large").update(data.parent / "large.csv").n == 2_200_000


def test_the_next_update_binds_what_version_1_did_not_know_of_a_file(in_place, data):
    state, text = in_place("files").update(data), data / "3.csv"
    text.write_bytes(text.read_bytes().replace(b'"a"', b'"b"'))
    os.utime(text, ns=(making.MTIME_NS,) * 2)
    with pytest.raises(StateError, match=r"3\.csv has changed"):
        state.update(data)


def test_shards_of_version_1_merge_with_each_other_and_with_new_ones(in_place, data):
    with pytest.raises(StateError, match="missing 1 shard"):
        saved("shard-0").solve()
    new = Accumulator(FORMULA).update(data, shard=(1, 2))
    for whole in (
        saved("shard-0") + saved("shard-1"),
        in_place("shard-0") + new,
        saved("shard-0") + new,
        in_place("shard-1").update(data),
    ):
        assert_fits(whole.solve(), *ROWS)


def test_a_checkpoint_of_version_1_resumes(in_place, data, tmp_path):
    state = in_place("checkpoint")
    with pytest.raises(StateError, match="interrupted"):
        state.solve()
    elsewhere = write(tmp_path / "elsewhere" / "a.parquet", table(9))
    with pytest.raises(StateError, match="interrupted"):
        in_place("checkpoint").update(elsewhere).solve()
    assert 0 < state.solve(allow_incomplete=True).n < 120
    assert_fits(gramfit.update_state(tmp_path / "state", data).solve(), *ROWS)


def test_version_1_keeps_its_sorted_reference_and_learns_its_zone_from_the_next_update(tmp_path):
    saved("hours").update(making.hourly_rows()).save(tmp_path / "state")
    fit = gramfit.load(tmp_path / "state").solve()
    assert fit.n == 192
    assert fit["grade[T.low]"] == pytest.approx(-100)
    rows = making.hourly_rows("Asia/Tokyo")
    assert fit.predict(rows) == pytest.approx(rows["y"].to_numpy(), abs=1e-10)


def test_a_relative_bound_of_version_1_is_not_read_as_an_absolute_one():
    assert saved("tiny").solve().coef[1] == pytest.approx(1e30)


def test_a_caret_among_the_options_of_version_1_stays_a_power():
    fits = saved("by_power").update(making.power_rows()).solve_many()
    assert (fits.labels, list(fits.n)) == ((2, 3, 4), [6, 6, 12])
    assert saved("cluster_power").update(making.power_rows()).solve().df_inference == 2


def test_version_2_holds_its_shards_and_the_answers_that_it_was_given(in_place, data):
    with pytest.raises(StateError, match="missing 1 shard"):
        saved("shard-0", 2).solve()
    state = in_place("shard-0", 2) + in_place("shard-1", 2)
    assert_fits(state.solve(), *ROWS)
    shutil.copyfile(data / "0.parquet", data / "copy.parquet")
    (data / "1.parquet").unlink()
    (data / "4.csv").write_text("x,z,g,y\n1,2,a,-999\n")
    assert_fits(state.update(data).solve(), *ROWS)
    assert_fits(state.remove(data / "1.parquet").solve(), ROWS[0], *ROWS[2:])


def test_version_2_holds_a_zone_an_order_of_levels_and_a_penalty():
    state, rows = saved("hours", 2), making.hourly_rows("Asia/Tokyo")
    assert state.solve().penalty == gramfit.Ridge(2.0)
    fit = state.update(making.hourly_rows()).solve(penalty=None)
    assert fit["grade[T.high]"] == pytest.approx(100)
    assert fit.predict(rows) == pytest.approx(rows["y"].to_numpy(), abs=1e-10)
