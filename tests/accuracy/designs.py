"""Seeded designs that are hard for sums of squares. Each gives regressors and a response."""

import numpy as np

K = 7


def _respond(rng, x, noise=1.0):
    spread = x.std(axis=1, keepdims=True)
    slopes = rng.normal(size=len(x)) * (rng.random(len(x)) < 0.7)  # Some are truly zero.
    signal = slopes @ ((x - x.mean(axis=1, keepdims=True)) / spread)
    return list(x), signal + noise * rng.normal(size=x.shape[1])


def _mixed(rng, columns, condition):
    rotation, other = (np.linalg.qr(rng.normal(size=(K, K))).Q for _ in range(2))
    return rotation @ np.diag(np.geomspace(1, 1 / condition, K)) @ other @ columns


def conditioned(condition, draw="normal", offset=0.0):
    def make(rng, n):
        return _respond(rng, _mixed(rng, getattr(rng, draw)(size=(K, n)), condition) + offset)

    return make


def offsets(rng, n):
    return _respond(rng, rng.normal(size=(K, n)) + np.geomspace(1, 1e9, K)[:, None])


def scales(rng, n):
    return _respond(rng, rng.normal(size=(K, n)) * np.geomspace(1e-40, 1e40, K)[:, None])


def wild_row(at):
    def make(rng, n):
        x, y = _respond(rng, rng.normal(size=(K, n)))
        for column in x[:3]:
            column[at] = 1e9 * rng.uniform(1, 2)
        return x, y

    return make


def jump(rng, n):
    x, y = _respond(rng, rng.normal(size=(K, n)))
    for column in (x[0], x[1], y):
        column[n // 2 :] += 1e7
    return x, y


def slopes_change(rng, n):
    x, y = _respond(rng, rng.normal(size=(K, n)), noise=1e-2)
    return x, y * np.where(np.arange(n) < n // 2, 1, -1)


def tiny_residuals(noise):
    return lambda rng, n: _respond(rng, rng.normal(size=(K, n)) + 3, noise)


def few_values(rng, n):
    x, y = _respond(rng, rng.choice([0.1, 0.7, 1.3], size=(K, n)))
    return x, np.round(y) / 3


def long_runs(rng, n):
    x, y = _respond(rng, rng.normal(size=(K, n // 512 + 1)))
    return [column.repeat(512)[:n] for column in x], y.repeat(512)[:n]


def periodic(rng, n):
    x, y = _respond(rng, rng.normal(size=(K, 32)))
    return [np.resize(column, n) for column in x], np.resize(y, n)


def in_order(rng, n):
    x = rng.normal(size=(K, n))
    x[0] = np.sort(rng.uniform(0, 1e6, n)) + 1.7e9
    x[1] = np.arange(n) // 50_000 + 2020
    return _respond(rng, x)


def heavy_tails(rng, n):
    return _respond(rng, rng.standard_t(1.5, size=(K, n)))


def rare_flags(rng, n):
    return _respond(rng, (rng.random((K, n)) < np.geomspace(0.5, 2e-4, K)[:, None]) * 1.0)


def big_integers(rng, n):
    x, y = _respond(rng, rng.integers(-1000, 1000, (K, n)))
    return [x[0] + 2**62, x[1] - 2**62, (x[2] + 1000).astype(np.uint64) + 2**63, *x[3:]], y


def narrow_types(rng, n):
    x, y = _respond(rng, rng.integers(0, 100, (K, n)))
    types = ["i1", "u1", "i2", "u2", "f2", "f4", "u4"]
    return [column.astype(kind) for column, kind in zip(x, types, strict=True)], y.astype("f4")


HARD = {
    **{f"condition 1e{p}": conditioned(10.0**p) for p in (0, 1, 2, 4, 6, 8)},
    "lognormal at 1e8": conditioned(1e8, "lognormal"),
    "condition 1e5 and offset": conditioned(1e5, offset=1e3),
    "offsets": offsets,
    "scales": scales,
    "wild first row": wild_row(0),
    "wild late row": wild_row(-7),
    "jump": jump,
    "slopes change": slopes_change,
    **{f"residuals 1e-{p}": tiny_residuals(10.0**-p) for p in (2, 5, 10)},
    "few values": few_values,
    "long runs": long_runs,
    "periodic": periodic,
    "in order": in_order,
    "heavy tails": heavy_tails,
    "rare flags": rare_flags,
    "big integers": big_integers,
    "narrow types": narrow_types,
}
