"""The cache never serves stale or damaged code, and its absence is never an error."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import config, njit

import gramfit_kernels
from gramfit_kernels import compiling
from gramfit_kernels.key_index import list_rows

CALLER = """
from gramfit_kernels.callee import answer
from gramfit_kernels.compiling import kernel

@kernel("f8[1]")
def ask(values):
    return answer() + max(values[0], -1.0)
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
    home = str(package.parent / "home")
    environment |= {"PYTHONPATH": str(package.parent), "HOME": home, "XDG_CACHE_HOME": home}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1", **variables}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_a_kernel_compiles_again_only_when_a_callee_changes(package):
    assert run(package) == ["compiling", "2.0"]
    assert run(package) == ["2.0"]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == ["compiling", "4.0"]


def test_a_kernel_runs_where_no_cache_folder_can_be_made(package):
    blocked = package / "__pycache__"
    blocked.write_text("")
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["compiling", "2.0"]


def test_a_kernel_runs_from_a_zip_with_the_jit_disabled_and_is_cached(package):
    archive = shutil.make_archive(package, "zip", package.parent, package.name)
    settings = {"PYTHONPATH": archive, "NUMBA_DISABLE_JIT": "1"}
    assert run(package, **settings) == ["compiling", "2.0"]
    assert run(package, **settings) == ["2.0"]


DAMAGES = {
    "a zeroed block": lambda content: content[:1024] + bytes(4096) + content[1024 + 4096 :],
    "one flipped bit": lambda content: content[:2000] + bytes([content[2000] ^ 1]) + content[2001:],
    "cut short": lambda content: content[:100],
    "emptied": lambda content: b"",
}


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Grows whenever a kernel is not in the cache, which starts empty."""
    seen = []
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "before_compiling", [lambda: seen.append("compiling")])
    return seen


def list_afresh():
    """The places of two true flags, by a kernel that this process has not loaded."""
    rows = np.zeros(3, np.int32)
    count = compiling.kernel("b1[1] i4[1]!")(list_rows.__wrapped__)(np.bool_([0, 1, 1]), rows)
    return rows[:count].tolist()


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_cache_file_is_compiled_again_once(damage, compilations, tmp_path):
    list_afresh()
    [file] = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert (list_afresh(), len(compilations)) == ([1, 2], 2)
    assert (list_afresh(), len(compilations)) == ([1, 2], 2)


def test_the_jit_stays_disabled_for_the_rest_of_the_program(compilations, monkeypatch):
    monkeypatch.setattr(config, "DISABLE_JIT", 1)
    assert (list_afresh(), compilations) == ([1, 2], ["compiling"])
    assert njit(list_afresh) is list_afresh
