"""Many columns that explain nearly all of the response still take the fast kernel, safely."""

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit.passes import sweeper
from tests.exact import exact_fit


@pytest.mark.parametrize("repeats", [1, 64])
@pytest.mark.parametrize("retries", [False, True], ids=["after a trial", "at a second try"])
def test_a_response_far_larger_than_its_residual_keeps_its_digits(retries, repeats, monkeypatch):
    if retries:  # As with hundreds of columns.
        monkeypatch.setattr(sweeper.Sweeper, "cost_of_retry", lambda *_: 0.0)
    rng, rows = np.random.default_rng(repeats), 16_000 // repeats
    x = rng.normal(size=(24, rows)) + 0.7 * rng.normal(size=rows) + 3
    y = np.where(np.arange(24) < 22, 4.0, 0.0) @ x + rng.normal(size=rows)
    x, y = x.repeat(repeats, axis=1), y.repeat(repeats)
    table = pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})
    fit = gramfit.fit("y ~ .", table.to_reader())
    assert fit._estimates.solution.sums.stats.max_block_norm.any()
    assert 11.5 <= fit.digits <= exact_fit([np.ones(len(y), int), *x], y).digits(fit.coef)


@pytest.mark.parametrize("rows", [300, 5_000], ids=["exact", "fast"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_sharing_a_sweep_among_threads_changes_no_bit(weights, rows, monkeypatch):
    values = np.random.default_rng(rows).random((62, rows))
    names = [f"x{j}" for j in range(60)]
    data = dict(zip([*names, "y", "w"], values, strict=True))
    monkeypatch.setattr(sweeper, "_TILES_A_SLOT", 1)
    monkeypatch.setattr(sweeper, "_LEAST_WORK", 1)
    shares, in_threads, found = [], sweeper.in_threads, []
    monkeypatch.setattr(sweeper, "in_threads", lambda *a: shares.append(a[2]) or in_threads(*a))
    for threads in (1, 3):
        monkeypatch.setattr(sweeper, "threads_for_piece", lambda threads=threads: threads)
        fit = gramfit.fit("y ~ " + " + ".join(names), data, weights=weights)
        sums = fit._estimates.solution.sums
        found.append((sums.tables[()].sums.tobytes(), sums.stats.values.tobytes()))
    assert min(shares) > 1
    assert found[0] == found[1]
