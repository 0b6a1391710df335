"""Work that is too large is refused before it takes the memory, and long work can be stopped."""

import tracemalloc

import numpy as np
import pytest

import gramfit
from gramfit.base import limits
from gramfit.errors import LimitError
from gramfit_kernels import cholesky


def wide_groups(count=20_000):
    rng = np.random.default_rng(0)
    columns = {f"x{at}": rng.standard_normal(count, "f4") for at in range(30)}
    return columns | {"y": rng.normal(size=count), "g": np.arange(count)}


def test_wide_groups_are_refused_before_their_sums_are_allocated(monkeypatch):
    monkeypatch.setattr(limits, "STATE_BYTES", 128 << 20)  # These groups would take 160 MiB.
    rows = wide_groups()
    gramfit.fit_many("y ~ . - g", rows | {"g": rows["g"] % 2}, by="g")  # Loads the kernels.
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="coarser groups"):
            gramfit.fit_many("y ~ . - g", rows, by="g")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20


def test_groups_whose_rows_are_all_dropped_do_not_count(monkeypatch):
    monkeypatch.setattr(limits, "STATE_BYTES", 128 << 20)
    rows = wide_groups()
    rows["y"][5:] = np.nan
    assert len(gramfit.fit_many("y ~ . - g", rows, by="g")) == 5


def test_a_wide_system_is_factored_in_steps_between_which_ctrl_c_is_heard(monkeypatch):
    x, y = np.split(np.random.default_rng(0).normal(size=(100, 31)), [30], axis=1)
    steps, kernel = [], cholesky.factor_columns
    monkeypatch.setattr(cholesky, "_MOST_WORK", 7 * 30**2)
    monkeypatch.setattr(cholesky, "factor_columns", lambda *a: (steps.append(a[2:4]), kernel(*a)))
    fit = gramfit.fit("y ~ 0 + .", {f"x{at}": c for at, c in enumerate(x.T)} | {"y": y[:, 0]})
    assert steps == [(0, 7), (7, 14), (14, 21), (21, 28), (28, 30)]
    assert fit.coef == pytest.approx(np.linalg.lstsq(x, y[:, 0])[0], rel=1e-10)
