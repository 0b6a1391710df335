"""Seeded data, and robust errors in exact arithmetic, written to be obviously right."""

from fractions import Fraction

import numpy as np
import pandas as pd
from flint import fmpq, fmpq_mat

HC = ["HC0", "HC1", "HC2", "HC3"]


def panel(n=900, firms=60, seed=0):
    """Unbalanced, heteroskedastic, with firms nested in industries, and a category of 40 levels."""
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(0, firms, n), rng.integers(2000, 2008, n)
    shock = rng.normal(size=firms)[firm]
    x, z = rng.normal(size=n) + shock, rng.normal(size=n) + (year - 2000) / 4
    y = 1 + x - 2 * z + shock + np.sin(year) + rng.normal(size=n) * (1 + np.abs(x))
    return pd.DataFrame(
        {
            "y": y, "x": x, "z": z, "firm": firm, "year": year, "industry": firm % 9,
            "team": rng.integers(0, 25, n), "zone": rng.permutation(n) % 40,
            "kind": rng.choice(["a", "b", "c"], n), "w": rng.uniform(0.2, 5, n),
            "repeats": rng.integers(0, 4, n),
        }
    )  # fmt: skip


def dummies(labels):
    return [(np.asarray(labels) == level).astype(float) for level in np.unique(labels)]


def exact_sandwich(columns, response, clusters=None, leverage_power=0):
    """The standard errors, with no small-sample factor. By default each row is a cluster."""

    def matrix(rows):
        return fmpq_mat([[fmpq(*Fraction(v).as_integer_ratio()) for v in row] for row in rows])

    x, y = matrix(zip(*columns, strict=True)), matrix([[v] for v in response])
    influence = x * (x.transpose() * x).inv()
    residuals = (y - x * (influence.transpose() * y)).entries()
    scores = {}
    labels = range(len(response)) if clusters is None else clusters
    for label, e, row, along in zip(labels, residuals, x.tolist(), influence.tolist(), strict=True):
        room = 1 - sum(a * b for a, b in zip(row, along, strict=True)) if leverage_power else 1
        score = np.array(along, object) * (e / room ** (leverage_power // 2))
        scores[label] = scores.get(label, 0) + score
    rounded = np.array([[int(v.p) / int(v.q) for v in score] for score in scores.values()])
    return np.sqrt((rounded**2).sum(axis=0))
