"""Saved models keep their answers, and a damaged or mistaken file is refused."""

import json
from pathlib import Path

import pytest
import statsmodels.formula.api as smf

import gramfit
from gramfit.state.container import MODEL
from tests.models.cases import assert_close
from tests.models.saved.making import answers_of
from tests.prediction.kinds_of_fit import rows_of

SAVED = Path(__file__).with_name("saved")
RECORDS = {
    f"{path.parent.name}/{record['file']}": record
    for path in SAVED.glob("*/answers.jsonl")
    for record in map(json.loads, path.read_text().splitlines())
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_saved_model_gives_the_answers_that_it_first_gave(name):
    found = answers_of(gramfit.load_model(SAVED / name), RECORDS[name]["rows"])
    assert_close(found, RECORDS[name]["answers"])


def test_a_saved_model_has_the_errors_of_statsmodels():
    rows = rows_of(0).to_pandas()
    fit = gramfit.load_model(SAVED / "version-1/HAC.model")
    options = {"time": rows.t.to_numpy(), "maxlags": fit.lags, "use_correction": "cluster"}
    expected = smf.ols("y ~ x", rows).fit(cov_type="hac-groupsum", cov_kwds=options)
    assert fit.cov == pytest.approx(expected.cov_params().to_numpy(), rel=1e-10)


def test_each_kind_of_file_names_the_call_that_opens_it(tmp_path):
    gramfit.fit("y ~ x", rows_of(0), save=tmp_path / "sums").save_model(tmp_path / "model")
    with pytest.raises(gramfit.GramfitError, match=r"model, not a state.*gramfit.load_model\("):
        gramfit.load(tmp_path / "model")
    with pytest.raises(gramfit.GramfitError, match=r"state, not a model.*gramfit.load\(path"):
        gramfit.load_model(tmp_path / "sums")
    with pytest.raises(gramfit.GramfitError, match="not a gramfit model, so it was left alone"):
        gramfit.load_model(tmp_path / "model").save_model(tmp_path / "sums")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "bytes where it should have"),
        (lambda data: data[:99] + b"?" + data[100:], "checksum is wrong"),
        (lambda data: data[:8] + b"\x63" + data[9:], "format version 99.*Upgrade"),
        (lambda data: b"x,y\n" + data, "not a gramfit state or model"),
    ],
)
def test_damage_is_refused(spoil, message, tmp_path):
    (tmp_path / "bad").write_bytes(spoil((SAVED / "version-1/HAC.model").read_bytes()))
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.load_model(tmp_path / "bad")


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("HAC", "blocks 0", 2**60, "size is out of range"),
        ("HAC", "fit covariances 0 meat shape", [2**30, 2**30], "does not match its formula"),
        ("HAC", "fit covariances 0", None, "do not give its coefficients and errors"),
        ("HAC", "fit notes", [7], "wrong type"),
        ("HAC", "sums 0 reweighted", True, "damaged"),
        ("elastic-net", "fit penalty", "Ridge(1)", "do not give its coefficients and errors"),
        ("elastic-net", "fit penalty", "__import__('os')", "damaged"),
        ("gamma", "fit smooths 0 sp", [1e-3], "do not give its coefficients and errors"),
        ("gamma", "fit smooths 0 constraints shape", [2**30, 2**30], "size is out of range"),
        ("far-levels", "sums 0 level_centres 0 offsets shape", [2, 3], "do not match its levels"),
        ("far-groups", "fits far_groups 0 0", 5, "count is out of range"),
        ("groups-with-HC3", "fits meats parts", [], "damaged"),
    ],
)
def test_a_header_that_belies_its_blocks_is_refused(name, place, value, message, tmp_path):
    data = (SAVED / f"version-1/{name}.model").read_bytes()
    _, header, cursor = MODEL.parsed(data, name)
    *parents, last = (int(key) if key.isdigit() else key for key in place.split())
    part = header
    for key in parents:
        part = part[key]
    part[last] = value
    chunks = MODEL.to_chunks(header, [bytes(cursor.take(cursor.left))])
    (tmp_path / "bad").write_bytes(b"".join(chunks))
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.load_model(tmp_path / "bad")
