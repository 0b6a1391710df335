"""The cache never serves stale code, and its absence is never an error."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gramfit_kernels

CALLER = """
from gramfit_kernels.callee import answer
from gramfit_kernels.compiling import kernel

@kernel("f8[1]")
def ask(values):
    return answer() + values[0]
"""
CALLEE = "from gramfit_kernels.compiling import step\n\n@step\ndef answer():\n    return {}\n"
SCRIPT = """
import numpy as np
from gramfit_kernels import caller, compiling
compiling.before_compiling.append(lambda: print("compiling"))
frozen = np.zeros(1); frozen.flags.writeable = False
print(caller.ask(np.zeros(1)) + caller.ask(frozen))
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "gramfit_kernels"
    copy.mkdir()
    for name in ("__init__.py", "compiling.py"):
        shutil.copy(Path(gramfit_kernels.__file__).with_name(name), copy)
    (copy / "caller.py").write_text(CALLER)
    (copy / "callee.py").write_text(CALLEE.format(1))
    return copy


def run(package, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_CACHE")}
    environment |= {"PYTHONPATH": str(package.parent), "PYTHONDONTWRITEBYTECODE": "1", **variables}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_a_kernel_compiles_again_only_when_a_callee_changes_or_the_cache_is_damaged(package):
    assert run(package) == ["compiling", "2.0"]
    assert run(package) == ["2.0"]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == ["compiling", "4.0"]
    for file in package.glob("__pycache__/*.nbc"):
        file.write_bytes(file.read_bytes()[:100])
    assert run(package) == ["compiling", "4.0"]


def test_a_kernel_runs_where_no_cache_folder_can_be_made(package):
    blocked = package / "__pycache__"
    blocked.write_text("")
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["compiling", "2.0"]
