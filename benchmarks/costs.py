"""What robust errors, instruments and groups cost, as a time over that of a simpler call.

usage: python -m benchmarks.costs DATA_FOLDER        Exits 1 if a target is missed.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import datasets
import gramfit
from benchmarks.features import PLAIN
from benchmarks.races import METER

RUNS = 7


def grouped_rows(groups, rows=1_000_000):
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, rows))
    return pa.table({"g": random.integers(0, groups, rows), "x": x, "z": z, "y": x - z + noise})


def stores(count, tills, rows_each=1_000):
    """Each store has tills of its own."""
    random = np.random.default_rng(0)
    store = random.integers(0, count, count * rows_each)
    till = store * tills + random.integers(0, tills, len(store))
    return pa.table({"store": store, "till": till, "y": random.normal(size=len(store))})


def loop_over_stores(table):
    """The tables are cut beforehand, off the clock."""
    parts = [table.filter(pc.field("store") == store) for store in pc.unique(table["store"])]
    return lambda: [gramfit.fit("y ~ C(till)", part).se for part in parts]


def small_updates(**options):
    table = grouped_rows(1, 100_000).append_column("t", pa.array(np.arange(100_000) + 1))

    def update():
        sums = gramfit.Accumulator("y ~ x + z", **options)
        for batch in table.to_batches(100):
            sums.update(batch)
        return sums.solve().se

    return update


def cases(folder):
    """Each case's name, the call, the simpler call, and the most that their ratio may be."""
    trips = partial(gramfit.fit, f"{PLAIN} + passengers", datasets.ensure("trips", folder))
    yield "HC1, over classical errors", lambda: trips(se="HC1").se, lambda: trips().se, 2.5
    yield (
        "Clusters by driver and zone, over driver alone",
        lambda: trips(cluster=["driver", "zone"]).se,
        lambda: trips(cluster="driver").se,
        4,
    )
    tall = datasets.ensure("tall", folder)
    exogenous = " + ".join(f"x{number}" for number in range(3, 10))
    yield (
        "Instruments, over least squares on the same columns",
        lambda: gramfit.fit(f"y ~ {exogenous} + [x0 ~ x1 + x2]", tall).se,
        lambda: gramfit.fit(f"y ~ {exogenous} + x0 + x1 + x2", tall).se,
        1.2,
    )
    meter = partial(gramfit.fit, METER.formula, datasets.ensure("meter", folder))
    yield (
        "HAC by hour, over classical errors",
        lambda: meter(time='trunc(time, "hour")').se,
        lambda: meter().se,
        3,
    )
    yield (
        "Updates of 100 rows with a half-life, over those with weights",
        small_updates(half_life=1000, time="t"),
        small_updates(weights="t"),
        2,
    )
    many = partial(gramfit.fit_many, "y ~ x + z", grouped_rows(1_500), "g")
    yield "1,500 groups with HC1, over classical", lambda: many(se="HC1").se, lambda: many().se, 4
    for count, tills in [(50, 4), (200, 5), (400, 10)]:
        table = stores(count, tills)
        yield (
            f"{count} stores with {tills} tills of their own, over a loop of `fit`",
            partial(gramfit.fit_many, "y ~ C(till)", table, "store"),
            loop_over_stores(table),
            1,
        )


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    missed = False
    print("| Case | Time | Ratio | Target |\n| --- | --: | --: | --: |")
    for name, call, simpler, target in cases(Path(sys.argv[1])):
        pairs = [(seconds(call), seconds(simpler)) for _ in range(RUNS + 1)][1:]  # One compiles.
        taken = statistics.median(ours for ours, _ in pairs)
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        missed |= ratio > target
        print(f"| {name} | {taken:.3f} s | {ratio:.2f} | {target} |", flush=True)
    sys.exit(missed)
