import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import ElasticNet, Ridge


def close(expected):
    return pytest.approx(list(expected), rel=1e-9)


def test_the_demo_recovers_its_true_coefficients(command):
    rows = [line.split() for line in command("demo").out.splitlines() if line[1:3] == "  "][1:]
    assert [row[0] for row in rows] == list("ABCDE")
    assert all(abs(float(true) - float(found)) < 4 * float(se) for *_, true, found, se in rows)


def test_the_version_is_the_installed_one(command):
    assert command("--version") == (0, f"gramfit {version('gramfit')}\n", "")


@pytest.mark.parametrize("spelling", ["--weight-kind frequency", "--weight_kind=frequency"])
def test_options_are_spelt_as_in_python_and_may_come_anywhere(command, frame, spelling):
    line = (
        f"fit --weights w 'y ~ x' data/a.parquet {spelling} data/b.parquet --where 'z > 0' --json"
    )
    repeated = frame.loc[frame.index.repeat(frame.w)].query("z > 0")
    assert command(line).json["se"] == close(smf.ols("y ~ x", repeated).fit().bse)


def test_robust_and_clustered_errors(command, frame):
    model = smf.ols("y ~ x", frame)
    assert command("fit 'y ~ x' data --se HC3 --json").json["se"] == close(model.fit().HC3_se)
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": frame.g.factorize()[0]})
    assert command("fit 'y ~ x' data --cluster g --json").json["se"] == close(clustered.bse)


def test_penalties_are_written_as_in_python(command, frame):
    for text, model in {
        "Ridge(30)": Ridge(30),
        "ElasticNet(0.1, l1_ratio=0.3)": ElasticNet(0.1, l1_ratio=0.3, tol=1e-14),
    }.items():
        model.fit(frame[["x", "z"]], frame.y)
        values = command("fit 'y ~ x + z' data --json --penalty", text).json
        assert values["coef"] == close([model.intercept_, *model.coef_])


def test_groups_and_several_responses(command, frame):
    fits = command("fit 'y ~ x' data --by g --save s --json").json
    assert fits["labels"] == list("pqrstu")
    assert fits["coef"][1] == close(smf.ols("y ~ x", frame.query("g == 'q'")).fit().params)
    assert command("solve s --json").json["coef"][1] == close(fits["coef"][1])
    assert "6 ok" in command("solve s").out
    both = command("fit 'y + z ~ x' data --json").json
    assert both["coef"][1] == close(smf.ols("z ~ x", frame).fit().params)


@pytest.mark.parametrize("source", ["data", "rows.csv"])
def test_a_state_by_group_predicts_each_row_by_its_groups_fit(command, frame, source):
    frame.to_csv("rows.csv", index=False)
    assert command("fit 'y ~ x' data --by g --se HC1 --save s").status == 0
    assert command(f"predict s {source} -o p.parquet --keep g --keep y --residuals").status == 0
    written, expected = pq.read_table("p.parquet"), smf.ols("y ~ g * x", frame).fit()
    assert written["g"].to_pylist() == list(frame.g)
    assert written["prediction"].to_pylist() == close(expected.fittedvalues)
    assert written["residual"].to_pylist() == close(expected.resid)
    assert "no intervals" in command("predict s data -o p.parquet --interval confidence").err


def test_csv_options_reach_the_reader(command):
    Path("t.csv").write_text("é;y\n0;1\n1;3\n2;-999\n3;7\n", "cp1252")
    values = command("fit 'y ~ é' t.csv --csv encoding=cp1252 --csv missing=-999 --json").json
    assert (values["coef"], values["missing"]) == ([1, 2], {"y": 1})


def test_an_update_reads_only_new_files(command, frame):
    assert command("fit 'y ~ x + z' data/a.parquet --save s").status == 0
    assert "200" in command("update s data").out
    assert command("update s data").status == 0
    assert "400 used" in command("show s").out
    values = command("solve s --formula 'y ~ z' --json").json
    assert values["coef"] == close(smf.ols("y ~ z", frame).fit().params)


def test_shards_merge_and_a_missing_one_is_pointed_out(command, frame):
    for shard in range(3):
        assert command(f"update s{shard} data --formula 'y ~ x' --shard {shard}/3").status == 0
    assert "missing 1 shard: 1/3" in command("merge s0 s2 -o most").err
    assert "missing 1 shard: 1/3" in command("solve most").err
    assert command("merge most s1 -o all").err == ""
    assert command("solve all --json").json["coef"] == close(smf.ols("y ~ x", frame).fit().params)


def test_a_deleted_file_can_be_removed(command, frame):
    command("update s data --formula 'y ~ x' --per-file")
    os.remove("data/a.parquet")
    assert command("remove s data/a.parquet").status == 0
    expected = smf.ols("y ~ x", frame[200:]).fit().params
    assert command("solve s --json").json["coef"] == close(expected)


def test_a_choice_is_made_by_cross_validation(command, frame):
    command("update s data --formula 'y ~ x + z' --folds 5")
    values = command("solve s --formula 'y ~ z' --formula 'y ~ x' --json").json
    assert values["cross_validation"]["best"] == values["formula"] == "y ~ x"
    assert values["cross_validation"]["mse"] == pytest.approx([5, 1], rel=0.25)
    out = command("solve s --penalty 'Lasso([0.01, 5])' --plot cv.svg").out
    assert "5-fold" in out
    assert "Lasso(alpha=0.01)" in out
    assert "Cross-validation" in Path("cv.svg").read_text("utf-8")


def test_a_state_without_folds_gives_the_penalty_path(command, frame):
    command("fit 'y ~ x + z' data --save s")
    path = command("solve s --penalty 'Ridge([1, 30])' --json").json
    model = Ridge(30).fit(frame[["x", "z"]], frame.y)
    assert (path["alphas"], path["coef"][0]) == ([30, 1], close([model.intercept_, *model.coef_]))


def test_predictions_are_written_with_their_keys(command, frame):
    command("fit 'y ~ x + z' data --save s")
    line = (
        "predict s data -o p.parquet --formula 'y ~ x' --keep id --residuals --interval prediction"
    )
    assert command(line).status == command(line, "--level", 0.9).status == 0
    written, expected = pd.read_parquet("p.parquet"), smf.ols("y ~ x", frame).fit()
    limits = expected.get_prediction().conf_int(obs=True, alpha=0.1)
    np.testing.assert_allclose(
        written, np.c_[frame.id, expected.fittedvalues, expected.resid, limits], atol=1e-12
    )


def test_the_plot_options_reach_the_plot(command, frame):
    command("fit 'y ~ C(w) * g' data --save s --plot qq.svg --plot-kind qq")
    assert "Normal quantile" in Path("qq.svg").read_text("utf-8")
    command("solve s --plot event.svg --plot-kind event --plot-x w")
    assert "the reference period is 1" in Path("event.svg").read_text("utf-8")
    for aspect in ("equal", "auto"):
        words = f"--plot-kind residuals --plot-x x --plot-x w --plot-aspect {aspect}"
        command(f"fit 'y ~ x' data --plot {aspect}.png {words}")
    assert Path("equal.png").read_bytes() != Path("auto.png").read_bytes()
    assert (
        "Give --plot-x one of" in command("solve s --plot p.svg --plot-kind event --plot-x z").err
    )
    assert "Use `gramfit fit`" in command("solve s --plot p.svg --plot-kind qq").err


def test_a_fit_is_drawn(command, frame):
    assert command("fit 'y ~ x + z' data --plot p.png --plot-kind residuals --plot-x z").status == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("fit 'y ~ xx' data", "Did you mean x?"),
        ("fit 'y ~ x +' data", "^"),
        ("fit 'y ~ x' 'no\x1b[2Jwhere'", r"no\x1b[2Jwhere"),
        ("fit 'y ~ x' s", "Parquet"),
        ("fit 'y ~ x' data --where 'x > 99'", "no rows"),
        ("fit 'y ~ x' data --penalty 'Ridge(beta=1)'", "not understood"),
        ("fit 'y ~ x' data --penalty 0.1", "not understood"),
        ("fit 'y ~ x' data --threads 0", "threads"),
        ("fit 'y ~ x' data --csv encoding", "NAME=VALUE"),
        ("fit 'y ~ x' data --by g --plot p.png", "one fit"),
        ("fit 'y ~ x' data --plot p.png --plot-kind pie", "Use one of"),
        ("fit 'y ~ x' - -", "only once"),
        ("fit 'y ~ x'", "SOURCE"),
        ("fit 'y ~ x' data --save absent/s", "no folder"),
        ("fit 'y ~ x' data --save s3://key:secret@bucket/s", "not a URI"),
        ("show s s3://key:secret@bucket/s", "unrecognized"),
        ("fits", "invalid choice"),
        ("update new data", "formula"),
        ("update s data --shard 1", "I/N"),
        ("update s data --formula 'y ~ z'", "y ~ z"),
        ("solve data/a.parquet", "state"),
        ("solve s --cross-validate", "folds"),
        ("solve s --se HC3", "HC3"),
        ("predict s data -o p.parquet --penalty 'Lasso()'", "one alpha"),
        ("merge s s -o new", "a.parquet"),
        # Nothing is overwritten.
        ("fit 'y ~ x' data --save data/b.parquet --force", "is an input"),
        ("fit 'y ~ x' 'data/*.parquet' --save link --force", "is an input"),
        ("fit 'y ~ z' data --save s", "--force"),
        ("fit 'y ~ x' data --plot s", "png"),
        ("fit 'y ~ x' data --plot p.png --save ./p.png", "same file"),
        ("update data/b.parquet data --formula 'y ~ x'", "state"),
        ("merge s -o s --force", "is an input"),
        ("merge s -o other", "--force"),
        ("predict s data -o s --force", "is an input"),
        ("predict s data -o other", "--force"),
        ("predict s data -o link", "is an input"),
    ],
)
def test_a_refusal_is_one_message_and_changes_nothing(command, frame, line, phrase):
    command("fit 'y ~ x' data/a.parquet --save s")
    os.link("data/b.parquet", "link")
    Path("other").write_bytes(Path("s").read_bytes())
    before = files()
    status, out, err = command(line)
    assert (status > 0, out) == (True, "")
    assert err.startswith("gramfit")
    assert phrase in err
    assert "secret" not in err
    assert {path: data for path, data in files().items() if path.suffix != ".lock"} == before


def test_force_replaces_a_state(command, frame):
    command("fit 'y ~ x' data --save s")
    command("fit 'y ~ z' data --save s --force")
    assert command("solve s --json").json["formula"] == "y ~ z"


def test_predict_gives_the_derivative_of_some_terms(command, frame):
    command('fit "y ~ x + I(x**2) + x:z" data --save model')
    command('predict model data -o out.parquet --derivative x --terms x --terms "I(x**2)"')
    x, z = frame.x, frame.z
    coef = np.linalg.lstsq(np.column_stack([x**0, x, x**2, x * z]), frame.y)[0]
    found = pq.read_table("out.parquet")["prediction"]
    np.testing.assert_allclose(found, coef[1] + 2 * coef[2] * x, rtol=1e-11)
