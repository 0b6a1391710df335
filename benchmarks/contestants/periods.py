"""Period searches and long Fourier series, by gramfit and by its peers."""

import re

import numpy as np
import pyarrow.parquet as pq

import gramfit
from benchmarks.contestants.by_hand import CORES

SHORTEST, LONGEST, FREQUENCIES = 0.05, 1000, 100_000  # Five to a peak, as gramfit chooses.


def _columns(path):
    table = pq.read_table(path)
    return table["t"].to_numpy(), table["y"].to_numpy()


def search(problem, path):
    def run():
        found = gramfit.periodogram(problem.formula, path, time="t", periods=(SHORTEST, LONGEST))
        return {"period": found.best}

    return run


def nifty_search(problem, path):
    import nifty_ls

    def run():
        band = {"fmin": 1 / LONGEST, "fmax": 1 / SHORTEST, "Nf": FREQUENCIES}
        found = nifty_ls.lombscargle(*_columns(path), **band, nthreads=CORES)
        return {"period": 1 / found.freq()[found.power.argmax()]}

    return run


def series(problem, path, in_order=False):
    """From memory, with the standard errors worked out on the clock."""
    t, y = _columns(path)
    order = np.argsort(t) if in_order else slice(None)
    rows = {"t": t[order], "y": y[order]}

    def run():
        fit = gramfit.fit(problem.formula, rows)
        return {"coef": fit.coef, "se": fit.se}

    return run


def sorted_series(problem, path):
    return series(problem, path, in_order=True)


def finufft_series(problem, path):
    """Two transforms and Levinson's recursion, which gives no standard errors."""
    import finufft
    from scipy.linalg import solve_toeplitz

    (t, y), order = _columns(path), int(re.search(r"\d+", problem.formula)[0])

    def run():
        strengths = np.ones((2, len(t)), complex)
        strengths[1] = y
        of_one, of_y = finufft.nufft1d1(
            2 * np.pi * t, strengths, 4 * order + 1, eps=1e-12, nthreads=CORES
        )
        c = solve_toeplitz(of_one[2 * order :], of_y[order : 3 * order + 1])[order:]
        return {"coef": np.r_[c[0].real, 2 * c[1:].view(float)]}

    return run
