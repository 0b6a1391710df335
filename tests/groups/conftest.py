import numpy as np
import pandas as pd
import pytest

from gramfit.estimators.groups import members


@pytest.fixture(scope="session")
def rows():
    """Six stores of three years each, with slopes of their own, weights and nulls."""
    rng, n = np.random.default_rng(11), 900
    store, x = rng.integers(0, 6, n), rng.normal(40, 2, n)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    frame["store"], frame["year"] = np.array(list("fbdace"))[store], rng.integers(2020, 2023, n)
    frame["g"], frame["till"] = rng.choice(list("pqr"), n), rng.integers(0, 12, n)
    frame["y"] = 3 + store * x + frame.z + (frame.g == "q") + rng.normal(size=n)
    frame["v"] = x * frame.z + rng.normal(size=n)
    frame.loc[::31, "x"] = np.nan
    return frame


@pytest.fixture
def solved_alone(monkeypatch):
    """The groups that have been solved from their own sums."""
    solved, problem = [], members.Groups.problem
    monkeypatch.setattr(members.Groups, "problem", lambda *at: solved.append(at[1]) or problem(*at))
    return solved
