"""The ledger's questions and a state's memory, in the command line's own spellings."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import Lasso


def test_a_copy_is_asked_about_by_fit_update_and_merge(command, frame):
    command("update s data --formula 'y ~ x'")
    shutil.copyfile("data/a.parquet", "data/c.parquet")
    command("update t data/c.parquet --formula 'y ~ x'")
    for line in ("fit 'y ~ x' data", "merge s t -o u", "update s data"):
        assert (
            "Give --duplicates skip to count them once, or --duplicates count" in command(line).err
        )
        assert command(f"{line} --duplicates count").status == 0
    assert command("solve u --json").json["n"] == command("solve s --json").json["n"] == 600
    assert command("fit 'y ~ x' data --duplicates skip --json").json["n"] == 400


def test_deleted_remove_is_a_rolling_window(command, frame):
    command("update s data --formula 'y ~ x' --per-file")
    command("update plain data --formula 'y ~ x'")
    os.remove("data/a.parquet")
    assert (
        "--deleted keep if the rows are to stay, or --deleted remove"
        in command("update s data").err
    )
    assert "with --per-file it can" in command("update plain data").err
    assert "removed 1 file" in command("update s data --deleted remove").out
    frame[:50].to_parquet("data/c.parquet")
    os.remove("data/b.parquet")
    assert command("update s data").status == 0
    assert command("solve s --json").json["n"] == 50
    assert "deleted     remove" in command("show s").out


@pytest.mark.parametrize("line", ["solve s", "solve s --penalty 'Ridge()'", "predict s data -o p"])
def test_an_incomplete_state_needs_allow_incomplete(line, command, frame):
    frame.to_parquet("data/a.parquet", row_group_size=100)
    command("update s data/a.parquet --formula 'y ~ x' --shard 0/2")
    refused, allowed = command(line), command(f"{line} --allow-incomplete")
    assert (refused.status, allowed.status) == (1, 0)
    assert "give --allow-incomplete to" in refused.err
    assert "missing 1 shard" in allowed.err


def test_a_saved_fit_predicts_with_its_penalty(command, frame):
    command("fit 'y ~ x + z' data --penalty 'Lasso(0.5)' --save s")
    command("predict s data -o p.parquet")
    peer = Lasso(0.5, tol=1e-14).fit(frame[["x", "z"]], frame.y)
    predicted = pq.read_table("p.parquet").column(0).to_numpy()
    assert predicted == pytest.approx(peer.predict(frame[["x", "z"]]), abs=1e-10)
    plain = np.linalg.lstsq(np.c_[np.ones(400), frame.x, frame.z], frame.y, rcond=None)[0]
    assert command("solve s --penalty none --json").json["coef"] == pytest.approx(plain)


def test_saved_robust_errors_stop_only_what_depends_on_them(command, frame):
    command("fit 'y ~ x' data --se HC1 --save s")
    assert command("predict s data -o p.parquet").status == 0
    for line in ("solve s", "predict s data -o p.parquet --interval confidence"):
        assert "Give --se classical for" in command(line).err
        assert command(f"{line} --se classical").status == 0


def test_a_state_predicts_under_its_text_options(command):
    Path("a.csv").write_text("x,y\n0,0\n1,2\n2,4\n-999,1\n")
    command("update s a.csv --formula 'y ~ x' --csv missing=-999")
    command("predict s a.csv -o p.parquet")
    predicted = pq.read_table("p.parquet").column(0).to_numpy()
    assert predicted == pytest.approx([0, 2, 4, np.nan], abs=1e-12, nan_ok=True)


def test_an_empty_value_forgets_a_text_option(command):
    Path("a.csv").write_text("x,y\n0,0\n1,2\n")
    Path("b.csv").write_text("x;y\n2,5;5\n3;6\n")
    options = {"encoding": "cp1252", "delimiter": ",", "decimal": ".", "date-format": "%F"}
    options |= {"footer": "0", "format": "csv", "thousands": ","}
    command("update s a.csv --formula 'y ~ x'", *(f"--csv={k}={v}" for k, v in options.items()))
    assert command("update s b.csv").status == 1
    assert command("update s b.csv", *(f"--csv={name}=" for name in options)).status == 0
    assert "\ncsv " not in command("show s").out
    assert command("solve s --json").json["coef"] == pytest.approx([0, 2], abs=1e-12)
