"""Seeded rows for each kind of workload: every maker takes a generator and a row count."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

Rng = np.random.Generator
Maker = Callable[[Rng, int], pa.Table]


def dense(k: int) -> Maker:
    """k correlated float64 columns with unlike scales and offsets."""

    def make(rng: Rng, n: int) -> pa.Table:
        shared = rng.standard_normal(n)
        columns, y = {}, 1.0 + rng.standard_normal(n)
        for j in range(k):
            z = rng.standard_normal(n) + 0.5 * shared
            columns[f"x{j}"] = z * 10.0 ** (j % 3) + 10.0 * (j % 4)
            y += z * (j + 1) / k
        return pa.table({**columns, "y": y})

    return make


def trips(rng: Rng, n: int) -> pa.Table:
    """Taxi-like: rounded values, small integers, text levels, 2% nulls."""
    distance = np.round(rng.lognormal(0.7, 0.8, n), 2)
    minutes = np.round(distance * 3 + rng.gamma(2, 2, n), 1)
    zone = np.minimum(rng.exponential(60, n), 259).astype(np.int32)
    payment = rng.choice(4, n, p=[0.7, 0.25, 0.03, 0.02])
    passengers = rng.integers(1, 7, n)
    fare = 3 + 2.5 * distance + 0.4 * minutes + zone % 7 + payment + rng.standard_normal(n)
    return pa.table(
        {
            "distance": distance,
            "minutes": minutes,
            "passengers": pa.array(passengers, mask=rng.random(n) < 0.02),
            "zone": zone,
            "payment": pa.array(["card", "cash", "free", "dispute"]).take(payment),
            "driver": rng.integers(0, 10_000, n, dtype=np.int32),
            "fare": np.round(fare, 2),
        }
    )


def signal(rng: Rng, n: int) -> pa.Table:
    """A noisy sawtooth of period 1, sampled at irregular times."""
    t = rng.uniform(0, 1000, n)
    return pa.table({"t": t, "y": t % 1 + 0.1 * rng.standard_normal(n)})


def surface(rng: Rng, n: int) -> pa.Table:
    """A quadratic surface over map-like coordinates far from the origin."""
    dx, dy = rng.uniform(-500, 500, (2, n))
    v = 120 + 0.02 * dx - 0.01 * dy + 3e-5 * dx**2 - 2e-5 * dy**2 + rng.standard_normal(n)
    return pa.table({"x": dx + 500_000, "y": dy + 4_200_000, "v": v})


def panel(rng: Rng, n: int) -> pa.Table:
    """A million firms in no order, whose effects are correlated with the regressors."""
    firm, year = rng.integers(0, 1_000_000, n), rng.integers(2000, 2025, n, dtype=np.int16)
    effect = np.sin(firm * 12.9898)
    a, b, c, noise = rng.standard_normal((4, n)) + effect
    y = a - 2 * b + 0.5 * c + 0.1 * (year - 2000) + noise
    return pa.table({"firm": firm * 7919 + 10**9, "year": year, "a": a, "b": b, "c": c, "y": y})


def clicks(rng: Rng, n: int) -> pa.Table:
    """A binary outcome, true in about one row of ten, from ten numbers and 200 uneven sites."""
    numbers = dense(10)(rng, n)
    site = np.minimum(rng.exponential(45, n), 199).astype(np.int16)
    odds = -2.6 + 0.25 * (numbers["y"].to_numpy() - 1) + 0.5 * np.sin(site * 1.7)
    clicked = (rng.logistic(size=n) < odds).astype(np.int8)
    return numbers.drop_columns("y").append_column("site", [site]).append_column("y", [clicked])


def curves(rng: Rng, n: int) -> pa.Table:
    """Three smooth effects of unlike roughness, and one predictor with none."""
    a, b, c, d = rng.uniform(0, 1, (4, n))
    mean = np.sin(14 * a) + np.exp(2 * b) + 40 * (c - 0.4) ** 2 * (1 - c) ** 3
    return pa.table({"a": a, "b": b, "c": c, "d": d, "y": mean + 2 * rng.standard_normal(n)})


RELIEF, HOLE = 50.0, (0.6, 0.4, 0.12)  # The greatest height; the hole's centre and radius.


def height(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    return RELIEF * (0.6 * np.sin(7 * x) * np.cos(5 * z) + 0.4 * np.sin(11 * x * z))


def terrain(rng: Rng, n: int) -> pa.Table:
    """Heights at scattered points of the unit square, but for a round hole."""
    x, z = rng.uniform(0, 1, (2, 2 * n))
    kept = np.flatnonzero(np.hypot(x - HOLE[0], z - HOLE[1]) > HOLE[2])[:n]
    return pa.table({"x": x[kept], "z": z[kept], "y": height(x, z)[kept] + rng.standard_normal(n)})


def visits(rng: Rng, n: int) -> pa.Table:
    """Counts at 100,000 shops in no order, whose effects are correlated with the regressors."""
    shop, year = rng.integers(0, 100_000, n), rng.integers(2000, 2025, n, dtype=np.int16)
    effect = np.sin(shop * 12.9898)
    a, b, c = rng.standard_normal((3, n)) + effect
    y = rng.poisson(np.exp(0.3 * a - 0.2 * b + 0.1 * c + 0.02 * (year - 2000) + effect))
    return pa.table({"shop": shop, "year": year, "a": a, "b": b, "c": c, "y": y})


def workers(moves: float, reach: int) -> Maker:
    """Ten years of each worker at 50,000 firms on a ring. A share moves each year, within reach."""

    def make(rng: Rng, n: int) -> pa.Table:
        people = -(-n // 10)
        steps = rng.integers(-reach, reach + 1, (people, 10)) * (rng.random((people, 10)) < moves)
        firm = ((rng.integers(0, 50_000, (people, 1)) + steps.cumsum(axis=1)) % 50_000).ravel()[:n]
        worker = np.repeat(rng.integers(0, 2**53, people), 10)[:n]
        year = np.tile(np.arange(2010, 2020, dtype=np.int16), people)[:n]
        effect = np.sin(worker % 9973) + np.sin(firm * 12.9898) + np.cos(firm / 4000)
        a, b, noise = rng.standard_normal((3, n)) + effect
        y = a - 2 * b + 0.1 * (year - 2010) + noise
        return pa.table({"worker": worker, "firm": firm, "year": year, "a": a, "b": b, "y": y})

    return make


def meter(rng: Rng, n: int) -> pa.Table:
    """Readings over three years, sorted in time: a trend, a daily cycle and a yearly one."""
    days = np.sort(rng.uniform(0, 1096, n))
    load = 50 + 0.01 * days + 8 * np.sin(2 * np.pi * days) + 5 * np.cos(2 * np.pi * days / 365.25)
    time = np.datetime64("2024-01-01", "us") + (days * 86_400e6).astype("m8[us]")
    return pa.table({"time": time, "load": load + rng.standard_normal(n)})


def star(rng: Rng, n: int) -> pa.Table:
    """A faint cycle of 0.37 days, seen only at night, over 1,000 days."""
    t = rng.integers(0, 1000, n) + rng.uniform(0, 0.4, n)
    y = 15 + 0.01 * np.sin(2 * np.pi * t / 0.37) + rng.standard_normal(n)
    return pa.table({"t": t, "y": y})


def one_cycle(rng: Rng, n: int) -> pa.Table:
    """A noisy square wave, at irregular times within its one period."""
    t = rng.uniform(0, 1, n)
    return pa.table({"t": t, "y": np.sign(t - 0.5) + 0.1 * rng.standard_normal(n)})


def recoded(make: Maker, recode: Callable[[Rng, np.ndarray], pa.Array]) -> Maker:
    """The same rows, with every column stored another way."""

    def remake(rng: Rng, n: int) -> pa.Table:
        table = make(rng, n)
        return pa.table({name: recode(rng, table[name].to_numpy()) for name in table.column_names})

    return remake


def as_float32(rng: Rng, values: np.ndarray) -> pa.Array:
    return pa.array(values.astype(np.float32))


def as_int32(rng: Rng, values: np.ndarray) -> pa.Array:
    """In thousandths."""
    return pa.array(np.rint(1000 * values).astype(np.int32))


def with_nulls(rng: Rng, values: np.ndarray) -> pa.Array:
    """One value in twenty is null, in each column independently."""
    return pa.array(values, mask=rng.random(len(values)) < 0.05)


def as_int8(rng: Rng, values: np.ndarray) -> pa.Array:
    return pa.array(np.rint(values * 100 / np.abs(values).max()).astype(np.int8))


def in_order(make: Maker) -> Maker:
    """Each chunk sorted by its first column."""
    return lambda rng, n: make(rng, n).sort_by("x0")


def half_missing(make: Maker) -> Maker:
    """The response is null in half the rows."""

    def blanked(rng: Rng, n: int) -> pa.Table:
        rows = make(rng, n)
        response = pa.array(rows["y"].to_numpy(), mask=rng.random(n) < 0.5)
        return rows.drop_columns("y").append_column("y", response)

    return blanked


def collinear(k: int) -> Maker:
    """k columns that share all but a thousandth of their spread, and so need the exact kernel."""

    def make(rng: Rng, n: int) -> pa.Table:
        x = rng.standard_normal(n) + 1e-3 * rng.standard_normal((k, n))
        y = 1 + x.sum(axis=0) + 1e-3 * rng.standard_normal(n)
        return pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})

    return make
