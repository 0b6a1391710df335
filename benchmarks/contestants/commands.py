"""Whole processes, timed from start to exit."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

GRAMFIT = Path(sysconfig.get_path("scripts"), "gramfit")

STATSMODELS_SCRIPT = """
import sys
import pandas as pd
import statsmodels.formula.api as smf

formula, path, *columns = sys.argv[1:]
fit = smf.ols(formula, pd.read_parquet(path, columns=columns)).fit()
print(fit.summary())
print(fit.params.tolist())
"""


def _output(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def gramfit_fit(problem, path):
    command = (GRAMFIT, "fit", problem.formula, path)

    def run():
        _output(*command)
        return lambda: {"coef": json.loads(_output(*command, "--json"))["coef"]}

    return run


def gramfit_help(problem, path):
    def run():
        _output(GRAMFIT, "--help")

    return run


def gramfit_first_fit(problem, path):
    def run():
        with tempfile.TemporaryDirectory() as cache:
            _output(GRAMFIT, "fit", problem.formula, path, NUMBA_CACHE_DIR=cache)
            if not any(Path(cache).rglob("*.nbc")):
                raise RuntimeError("Nothing was compiled into the empty cache.")

    return run


def statsmodels_script(problem, path):
    command = (sys.executable, "-c", STATSMODELS_SCRIPT, problem.formula, path)
    columns = problem.numbers(path)
    return lambda: {"coef": json.loads(_output(*command, *columns).splitlines()[-1])}
