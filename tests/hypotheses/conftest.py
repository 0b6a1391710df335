import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def rows():
    """Correlated columns, an unbalanced category, both kinds of weights, and nulls."""
    rng, n = np.random.default_rng(5), 400
    x, g = rng.normal(30, 2, n), rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2])
    z = 0.4 * x + rng.normal(size=n) + (g == "b")
    y = 100 + 0.3 * x + 0.1 * z + 0.4 * (g == "c") + rng.normal(size=n) * (1 + (g == "a"))
    frame = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "w": rng.uniform(0.2, 3, n)})
    frame["times"], frame["firm"] = rng.integers(1, 4, n), rng.integers(0, 25, n)
    frame.loc[::17, "x"] = frame.loc[::29, "y"] = np.nan
    return frame
