"""Rows for every family, made without a random generator so that R can be given the same ones."""

import numpy as np
import pandas as pd


def uniform(n, seed):
    """Lehmer's generator, in exact integers."""
    values, state = [], seed
    for _ in range(n + 3):
        values.append((state := state * 48271 % (2**31 - 1)) / (2**31 - 1))
    return np.array(values[3:])


def sample(n=600):
    x, z, g, firm, year, w, e, u, v = (uniform(n, 7919 * seed**3 + 1) for seed in range(1, 10))
    x, firm, year, exposure = (
        4 * x - 2,
        (20 * firm).astype(int),
        (5 * year).astype(int),
        0.5 + 2 * e,
    )
    eta = 0.6 * x - 0.5 * z + 0.3 * (g > 0.5) + 0.4 * np.sin(firm) + 0.1 * year
    trials, p = 1 + (4 * w).astype(int), 1 / (1 + np.exp(-eta))
    return pd.DataFrame({
        "x": x, "z": z, "g": np.array([*"abc"])[(3 * g).astype(int)], "firm": firm, "year": year,
        "w": trials, "exposure": exposure, "hit": (u < p).astype(int),
        "share": np.floor(np.clip(p + v - 0.5, 0, 1) * trials + 0.5) / trials,
        "count": np.floor(-np.log(u) * exposure * np.exp(eta)).astype(int),
        "cost": -np.log(u * v) * np.exp(eta),
    })  # fmt: skip
