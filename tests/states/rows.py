"""Seeded rows for the model `y ~ x + z + g`, and its exact fit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.exact import exact_fit

FORMULA = "y ~ x + z + g"


def table(seed, n=60, centre=0.0, levels="abc"):
    random = np.random.default_rng(seed)
    x, z, noise = random.normal(size=(3, n))
    g = pa.array(random.permutation(np.resize(list(levels), n)).tolist(), pa.string())
    w = random.integers(1, 9, n) / 4
    return pa.table({"x": x + centre, "z": z, "g": g, "w": w, "y": 2 * x - z + noise})


def write(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, path, **options)
    return path


def columns_of(rows):
    """The model's columns, with dummies for all levels but the first."""
    g = np.array(rows["g"].to_pylist())
    dummies = [(g == level).astype(float) for level in sorted(set(g))[1:]]
    return [np.ones(len(rows)), rows["x"].to_numpy(), rows["z"].to_numpy(), *dummies]


def assert_fits(fit, *tables, weighted=False, digits=13):
    """The fit is that of exactly these rows, and does not overstate its digits."""
    rows = pa.concat_tables(tables)
    weights = rows["w"].to_numpy() if weighted else None
    true_digits = exact_fit(columns_of(rows), rows["y"].to_numpy(), weights).digits(fit.coef)
    assert fit.n == len(rows)
    assert true_digits >= max(digits, fit.digits)
