from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

OFFSETS = np.array([1.7e9, 0, -3e6, 0, 40])


@dataclass
class Awkward:
    """A table with weights, nulls and offsets, and the rows that count as plain arrays."""

    table: pa.Table
    near: np.ndarray  # The model's columns less `offsets`, which is exact.
    offsets: np.ndarray
    y: np.ndarray
    w: np.ndarray
    fold: np.ndarray
    formula: str = "y ~ a + b + c + d + e + g"

    @property
    def splits(self):
        return [(np.flatnonzero(self.fold != f), np.flatnonzero(self.fold == f)) for f in range(5)]


@pytest.fixture(scope="session")
def awkward():
    rng, n = np.random.default_rng(5), 600
    x = (rng.normal(size=(n, 5)) + rng.normal(size=(n, 1))) * [1, 3, 0.5, 1, 2] + OFFSETS
    g = rng.choice(["p", "q", "r"], n)
    near = np.column_stack([x - OFFSETS, g == "q", g == "r"])
    y = near @ [2, -1, 0, 0, 0.1, 1, 0] + 3 * rng.normal(size=n) + 50
    w = rng.uniform(0.2, 4, n) * (rng.random(n) > 0.05)
    lacking, fold = rng.random(n) < 0.1, rng.integers(0, 5, n)
    columns = dict(zip("abcde", x.T, strict=True)) | {"b": pa.array(x[:, 1], mask=lacking)}
    table = pa.table(columns | {"g": g, "y": y, "w": w, "fold": fold})
    kept = ~lacking & (w > 0)
    return Awkward(table, near[kept], np.r_[OFFSETS, 0, 0], y[kept], w[kept], fold[kept])
