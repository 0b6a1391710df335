"""Saving a model, and showing, predicting and scoring with it or with a state."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from sklearn import metrics


@pytest.mark.parametrize("option", ["--save", "--save-model"])
def test_a_state_and_a_model_score_and_predict_alike(command, frame, option):
    command(f"fit 'y ~ x + g' data/a.parquet --weights w --se HC1 {option} saved")
    new = frame[200:]
    expected = smf.wls("y ~ x + g", frame[:200], weights=frame.w[:200]).fit().predict(new)
    score = command("score saved data/b.parquet --json").json
    assert (score["n"], score["deviance"], score["left_out"]) == (200, None, {})
    assert score["r2"] == pytest.approx(metrics.r2_score(new.y, expected, sample_weight=new.w))
    assert command("predict saved data/b.parquet -o out.parquet").status == 0
    assert np.allclose(pq.read_table("out.parquet")["prediction"], expected)


@pytest.mark.parametrize("options", ["--family poisson --cluster g", "--by g --se HC1"])
def test_show_prints_a_model_as_fit_did(command, frame, options):
    line = f"fit 'w ~ x' data {options} --where 'z > -1'"
    assert command(f"{line} --save-model m").out == command("show m").out
    shown = command("show m --json").json
    assert shown["where"] == "z > -1"
    assert np.allclose(shown["se"], command(f"{line} --json").json["se"], rtol=1e-12)


def test_solve_saves_the_model_that_it_chose(command, frame):
    command("update sums data --formula 'y ~ x + z' --folds 4")
    chosen = command("solve sums --penalty 'Ridge()' --save-model m --json").json
    assert command("show m --json").json["penalty"] == chosen["penalty"]


def test_rows_left_out_are_said_in_the_commands_own_words(command, frame):
    command("fit 'y ~ x' data --where 'id < 200' --save-model m")
    said = command("score m data").out
    assert said.startswith("Rows       200 scored; left out 200 filtered out by --where\nRMSE ")
    assert "null for 200 filtered out by --where." in command("predict m data -o out.parquet").out
    assert "give --filtered predict." in command("score m data/b.parquet").err
    assert command("score m data/b.parquet --filtered predict --json").json["n"] == 200


@pytest.mark.parametrize("by", ["", "--by g"])
def test_one_of_several_responses_is_chosen(command, frame, by):
    command(f"fit 'y + z ~ x' data {by} --save-model m")
    assert "of y, z. Choose it with --response." in command("score m data").err
    score = command("score m data --response z --json").json
    errors = smf.ols("z ~ x * g" if by else "z ~ x", frame).fit().resid
    assert score["mae"] == pytest.approx(errors.abs().mean())
    assert len(score.get("groups", ())) == 6 * bool(by)


def test_update_and_show_print_json(command, frame):
    command("update sums data/a.parquet --formula 'y ~ x + g' --where 'id > 9' --weights w")
    update = command("update sums data --json").json
    assert (update["n"], len(update["read"]), len(update["skipped"])) == (200, 1, 1)
    state = command("show sums --json").json
    assert state == update["state"]
    expected = {"n": 390, "where": "id > 9", "weights": "w", "levels": {"g": 6}, "incomplete": []}
    assert state.items() >= expected.items()
    assert len(state["counted"]) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve m", "m is a saved model, not a state"),
        ("update m data", "`gramfit show`, `predict` or `score`"),
        ("score m data --penalty 'Ridge(1)'", "solved already. Leave out --penalty"),
        ("fit 'y ~ x' data --save-model m", "add --force"),
        (
            "fit 'y ~ x' data --save n --save-model ./n",
            "--save-model and --save name the same file",
        ),
        ("fit 'y ~ x' data --save-model data/a.parquet --force", "is an input"),
        ("fit 'y ~ x' data --save-model sums --force", "is not a gramfit model, so it was left"),
        ("solve sums --penalty 'Ridge()' --save-model n", "--save-model takes one fit"),
    ],
)
def test_a_mistake_is_explained_and_changes_no_file(command, frame, tmp_path, line, message):
    command("fit 'y ~ x' data --save sums --save-model m")
    before = [(tmp_path / name).read_bytes() for name in ("m", "sums")]
    outcome = command(line)
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
    assert before == [(tmp_path / name).read_bytes() for name in ("m", "sums")]


def test_a_family_predicts_on_either_scale(command, frame, tmp_path):
    assert command('fit "w ~ x" data --family poisson --save-model m').status == 0
    for scale in ("link", "response"):
        assert command(f"predict m data -o {scale}.parquet --scale {scale}").status == 0
    link, mean = (pq.read_table(tmp_path / f"{s}.parquet")[0] for s in ("link", "response"))
    np.testing.assert_allclose(np.exp(link), mean, rtol=1e-14)
