"""One fit of every kind, and rows to make and to try them on."""

import numpy as np
import pyarrow as pa

import gramfit


def rows_of(seed, n=600):
    rng = np.random.default_rng(seed)
    x, z, u, noise = rng.normal(size=(4, n))
    firm, d = rng.integers(0, 20, n), z + u
    eta = 0.3 + 0.5 * x + 0.02 * firm
    return pa.table({
        "x": x, "z": z, "d": d, "firm": firm, "year": rng.integers(2001, 2007, n),
        "g": rng.choice(["north", "south", "été"], n), "w": rng.integers(1, 5, n),
        "t": np.arange(n) // 3, "o": rng.uniform(0, 1, n), "v": rng.uniform(-1, 1, n),
        "y": 1 + 2 * x + np.sin(2 * x) + d + u + 0.1 * firm + noise,
        "count": rng.poisson(np.exp(eta)), "cost": rng.gamma(3, np.exp(eta)),
        "sold": rng.random(n) < 1 / (1 + np.exp(-eta)),
    })  # fmt: skip


KINDS = {
    "plain": ("y ~ x + g", {}),
    "bases": ("y ~ poly(o, 2) + fourier(v, 2, period=2) + C(g, 'south'):x", {}),
    "weights": ("y ~ x", {"weights": "w / 2", "where": "o > 0.1"}),
    "frequencies": ("y ~ x", {"weights": "w", "weight_kind": "frequency"}),
    "known variance": ("y ~ x", {"weights": "w", "weight_kind": "absolute"}),
    "offset": ("y ~ x + offset(3 * o)", {}),
    "aliased": ("y ~ x + I(2 * x) + z", {"se": "HC1"}),
    "HC3": ("y ~ x + g", {"se": "HC3"}),
    "clustered": ("y ~ x + g", {"cluster": "firm"}),
    "two-way": ("y ~ x + z | firm", {"cluster": ["firm", "year"]}),
    "HAC": ("y ~ x", {"time": "t"}),
    "ridge": ("y ~ x + g", {"penalty": gramfit.Ridge(30)}),
    "elastic net": ("y ~ x + z + o", {"penalty": gramfit.ElasticNet(0.1, 0.7)}),
    "smooths": ("y ~ s(o, k=6):g + g + s(v) + x", {}),
    "smooth and effects": ("y ~ s(o) + x | firm + year", {}),
    "effects": ("y ~ x | firm[z] + year", {}),
    "instruments": ("y ~ x + [d ~ z + v] | year", {"se": "HC1"}),
    "logit": ("sold ~ x + g", {"family": "binomial"}),
    "probit": ("sold ~ x", {"family": "binomial", "link": "probit", "cluster": "firm"}),
    "poisson": ("count ~ x + offset(o) | firm", {"family": "poisson", "weights": "w", "se": "HC1"}),
    "gamma": ("cost ~ x + s(o, k=6)", {"family": "gamma"}),
}


def fit_of(kind):
    formula, options = KINDS[kind]
    return gramfit.fit(formula, rows_of(0), **options)
