"""`gramfit columns`, `--missing-columns` and `gramfit compile`."""

import os
import pkgutil
import subprocess
import sys
from collections import Counter

import pytest

from tests.kernels.test_coverage import kernels


@pytest.fixture
def drifting(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").write_text("x,y\n0,1\n1,3\n")
    (tmp_path / "data/b.csv").write_text("x,y,fee\n2,8,1\n3,13,2\n")


@pytest.mark.usefixtures("drifting")
def test_columns_lists_what_each_file_lacks(command):
    assert "a.csv" in command("columns data").out
    fee = command("columns data --json").json["columns"][2]
    assert (fee["name"], fee["missing"], fee["lowest"], fee["highest"]) == ("fee", 2, 1, 2)


@pytest.mark.usefixtures("drifting")
def test_missing_columns_is_offered_and_kept_in_a_model(command):
    fit = 'fit "y ~ x + fill_null(fee, 0)" data'
    assert "--missing-columns null" in command(fit).err
    fitted = command(f"{fit} --missing-columns null --json --save-model m")
    assert fitted.json["coef"] == pytest.approx([1, 2, 3])
    assert command("score m data --json").json["n"] == 4


@pytest.mark.slow
@pytest.mark.usefixtures("drifting")
def test_after_compile_no_run_compiles(tmp_path):
    def gramfit(*words, cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        line = [sys.executable, "-m", "gramfit", *words]
        return subprocess.run(line, env=environment, cwd=tmp_path, capture_output=True, text=True)

    assert gramfit("compile", cache=tmp_path / "cache").returncode == 0
    cached = Counter(file.name.split(".")[1] for file in tmp_path.rglob("*.nbc"))
    # A function that is compiled for two signatures has two files.
    functions = (pkgutil.resolve_name(f"gramfit_kernels.{name}") for name in kernels())
    assert cached >= Counter(function.__name__ for function in functions)
    done = gramfit("fit", "y ~ x", "data", "--family", "poisson", cache=tmp_path / "cache")
    assert (done.returncode, done.stderr) == (0, "")


def test_compile_fails_if_nothing_can_be_saved(command, monkeypatch):
    monkeypatch.setattr("gramfit.api.compiling.compile_all", lambda: [None])
    assert "NUMBA_CACHE_DIR" in command("compile").err
