"""Many columns that explain nearly all of the response still take the fast kernel, safely."""

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from tests.exact import exact_fit


@pytest.mark.parametrize("repeats", [1, 64])
def test_a_response_far_larger_than_its_residual_keeps_its_digits(repeats):
    rng, rows = np.random.default_rng(repeats), 16_000 // repeats
    x = rng.normal(size=(24, rows)) + 0.7 * rng.normal(size=rows) + 3
    y = np.where(np.arange(24) < 22, 4.0, 0.0) @ x + rng.normal(size=rows)
    x, y = x.repeat(repeats, axis=1), y.repeat(repeats)
    table = pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})
    fit = gramfit.fit("y ~ .", table.to_reader())
    assert fit._estimates.solution.sums.stats.max_block_norm.any()
    assert 11.5 <= fit.digits <= exact_fit([np.ones(len(y), int), *x], y).digits(fit.coef)
