"""Small seeded panels, and least squares on their dummies in exact arithmetic."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
from flint import fmpq, fmpq_mat

from tests.exact import exact_fit


def market(seed, n=150, islands=1, singletons=0):
    """Workers move among the firms of their island. Each firm lies in one industry."""
    rng = np.random.default_rng(seed)
    worker = rng.integers(0, 24, n)
    firm = rng.integers(0, 12 // islands, n) * islands + worker % islands
    rows = pd.DataFrame({"worker": worker, "firm": firm, "job": rng.integers(0, 7, n)})
    # A chain: each row is a singleton once the one before it has gone.
    steps = np.arange(singletons)
    chain = {"worker": 100 + (steps + 1) // 2, "firm": 100 + steps // 2, "job": steps % 7}
    rows = pd.concat([rows, pd.DataFrame(chain)], ignore_index=True)
    n = len(rows)
    rows = rows.assign(industry=rows.firm % 4, year=rng.integers(2000, 2006, n))
    shock = np.sin(rows.worker) + np.cos(3.0 * rows.firm)
    x, z, noise = rng.normal(size=(3, n)) + shock.to_numpy()
    return rows.assign(
        x=x, z=z, y=x - 2 * z + rows.year / 8 + noise * (1 + x * x), t=rng.integers(0, 99, n) / 8,
        w=rng.uniform(0.01, 9, n), repeats=rng.integers(1, 3, n), state=rng.integers(0, 30, n),
    )  # fmt: skip


def dummies(rows, terms, levels_from=None):
    """The columns of terms such as "firm:year" and "firm[t, year]"."""
    known, columns = rows if levels_from is None else levels_from, []
    for term in terms:
        names, _, slopes = term.rstrip("]").partition("[")
        keys = names.split(":")
        for level in known[keys].drop_duplicates().to_numpy():
            inside = (rows[keys] == level).all(axis=1).to_numpy(float)
            columns += [inside, *(inside * rows[x].to_numpy() for x in slopes.split(", ") if x)]
    return columns


def _matrix(columns):
    return fmpq_mat(
        [[fmpq(*Fraction(v).as_integer_ratio()) for v in row] for row in np.transpose(columns)]
    )


def in_row_space(columns, others):
    """Whether each row of the other columns is a combination of the rows of these."""
    echelon, count = _matrix(columns).rref()
    basis, rows = fmpq_mat(echelon.tolist()[:count]), _matrix(others)
    places = independent(columns)
    pivots = fmpq_mat([[row[j] for j in places] for row in rows.tolist()])
    return np.array([not any(row) for row in (rows - pivots * basis).tolist()])


def independent(columns):
    """The places of the columns that no earlier ones span."""
    echelon, count = _matrix(columns).rref()
    return [next(j for j, v in enumerate(row) if v) for row in echelon.tolist()[:count]]


def without_singletons(rows, terms, frequency=None):
    while True:
        keys = (term.partition("[")[0].split(":") for term in terms)
        alone = np.any([rows.groupby(key).y.transform("size") == 1 for key in keys], axis=0)
        alone &= True if frequency is None else rows[frequency].to_numpy() <= 1
        if not alone.any():
            return rows
        rows = rows[~alone]


@dataclass
class Dummies:
    """The fit of y to x, z and a dummy for every level."""

    columns: list
    fit: object

    @staticmethod
    def of(rows, terms, weights=None):
        every = dummies(rows, terms)
        columns = [every[j] for j in independent(every)] + [rows.x.to_numpy(), rows.z.to_numpy()]
        w = None if weights is None else rows[weights].to_numpy()
        return Dummies(columns, exact_fit(columns, rows.y.to_numpy(), w))

    @property
    def coef(self):
        return np.array(self.fit.coef[-2:], float)

    @property
    def fitted(self):
        return np.array(self.fit.coef, float) @ np.array(self.columns)
