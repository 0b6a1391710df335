"""The package works once installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.availability import require

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[1]


def output(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def installed(requirement, folder):
    """The `gramfit` command of a new environment that holds only what the package declares."""
    output("uv", "venv", "--python", sys.executable, folder / "env")
    output("uv", "pip", "install", "--python", folder / "env", "--link-mode=copy", requirement)
    return folder / "env/bin/gramfit"


def check(command, folder, **environment):
    (folder / "line.csv").write_text("x,y\n0,1\n1,3\n2,5\n3,7\n")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA"))}
    options = {"cwd": folder, "env": inherited | environment}
    assert "Fitted" in output(*command, "demo", **options)
    fit = json.loads(output(*command, "fit", "y ~ x", "line.csv", "--json", **options))
    assert fit["coef"] == [1, 2]


@pytest.fixture(scope="module", autouse=True)
def uv():
    require(shutil.which("uv"), "uv is absent; install it with pip")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output("uv", "build", "--out-dir", folder, ROOT)  # The wheel is built from the sdist.
    return next(folder.glob("*.whl"))


def test_a_wheel_runs_and_names_a_missing_extra(wheel, tmp_path):
    gramfit = installed(wheel, tmp_path)
    check([gramfit], tmp_path)
    words = [gramfit, "fit", "y ~ x", "line.csv", "--plot", "line.png"]
    refused = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "pip install matplotlib" in refused.stderr


def test_a_git_url_runs(tmp_path):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    check([installed(f"git+{ROOT.as_uri()}", tmp_path)], tmp_path)


def test_a_read_only_installation_runs_with_no_cache(wheel, tmp_path):
    gramfit = installed(wheel, tmp_path)
    # Permissions do not stop root, so a file also stands where each cache folder would go.
    kernels = next(tmp_path.glob("env/lib/*/site-packages/gramfit_kernels"))
    blocked = kernels / "__pycache__"
    blocked.touch()
    output("chmod", "-R", "a-w", tmp_path / "env")
    try:
        check([gramfit], tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    finally:
        output("chmod", "-R", "u+w", tmp_path / "env")
    assert not list(tmp_path.rglob("*.nbc"))
