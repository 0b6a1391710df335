"""What only a real process shows: streams, signals and imports."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

GRAMFIT = [sys.executable, "-m", "gramfit"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def finished(*words, cwd=None, input=None, **environment):
    env = os.environ | environment
    return subprocess.run([*GRAMFIT, *words], cwd=cwd, input=input, env=env, timeout=200, **PIPES)


def imported(*words, cwd=None):
    done = finished(*words, cwd=cwd, PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_no_numerical_library():
    modules = imported("fit", "--help")
    assert "argparse" in modules
    assert not modules & {"numpy", "pyarrow", "numba"}


def test_a_fit_imports_only_what_it_needs(frame, tmp_path):
    modules = imported("fit", "y ~ x + g", "data", "--where", "z > -1", cwd=tmp_path)
    assert "numba" in modules
    assert not modules & {"pandas", "matplotlib", "scipy.stats", "tqdm", "pyarrow.dataset"}


def test_standard_input_is_a_source(frame):
    values = json.loads(finished("fit", "y ~ x", "-", "--json", input=frame.to_csv()).stdout)
    assert values["coef"] == pytest.approx(np.polyfit(frame.x, frame.y, 1)[::-1])


def test_output_survives_an_ascii_terminal(tmp_path):
    (tmp_path / "t.csv").write_text("y,g\n1,Oslo\n2,Oslo\n3,東京\n5,東京\n", "utf-8")
    done = finished("fit", "y ~ g", "t.csv", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert r"g[T.\u6771\u4eac]" in done.stdout


def test_a_closed_pipe_is_quiet(frame, tmp_path):
    gramfit_fit = [*GRAMFIT, "fit", "y ~ x", "data"]
    subprocess.run(gramfit_fit, cwd=tmp_path, check=True, **PIPES)  # Any compiling is done here.
    with subprocess.Popen(gramfit_fit, cwd=tmp_path, **PIPES) as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 141


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_result_that_cannot_be_written_is_a_failure(frame, tmp_path):
    with open("/dev/full", "w") as full:
        streams = PIPES | {"stdout": full}
        done = subprocess.run([*GRAMFIT, "fit", "y ~ x", "data"], cwd=tmp_path, **streams)
    assert (done.returncode, done.stderr) == (1, "gramfit: No space left on device\n")


def assert_interrupted(process):
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 130
    assert process.stderr.read() == "gramfit: Interrupted.\n"


@pytest.fixture
def interruptible():
    """A child inherits an ignored SIGINT, as in a background job, but not a handled one."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_the_first_compilation_is_explained_and_can_be_interrupted(frame, tmp_path, interruptible):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "empty")}
    words = [*GRAMFIT, "fit", "y ~ x", "data"]
    with subprocess.Popen(words, cwd=tmp_path, env=env, **PIPES) as process:
        assert "Compiling" in process.stderr.readline()
        time.sleep(0.5)
        assert_interrupted(process)


def test_waiting_for_input_can_be_interrupted(interruptible):
    with subprocess.Popen([*GRAMFIT, "fit", "y ~ x", "-"], stdin=subprocess.PIPE, **PIPES) as child:
        child.stdin.write("x,y\n" + "1,2\n" * 50_000)  # More than a pipe holds, so it is reading.
        child.stdin.flush()
        assert_interrupted(child)
