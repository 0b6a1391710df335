"""Peak memory on 64 threads over that on 2, less the rows, which are in memory beforehand.

usage: python -m benchmarks.threads [CASE ...]        Exits 1 if a ratio is over 2.

The threads need no cores of their own, so any machine with `resource` can measure this.
"""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa

import gramfit

FEW, MANY, TARGET = 2, 64, 2


def rows(count, columns, repeats, **levels):
    """Normal columns and uniform labels. Repeating them takes no memory."""
    random = np.random.default_rng(0)
    names = [*(f"x{j}" for j in range(columns)), "y"]
    table = {name: random.standard_normal(count) for name in names}
    table |= {name: random.integers(0, size, count) for name, size in levels.items()}
    return pa.concat_tables([pa.table(table)] * repeats)


CASES = {
    "groups": (
        lambda: rows(400_000, 20, 16, g=50_000),
        lambda table, **how: gramfit.fit_many("y ~ .", table, by="g", **how).se,
    ),
    "groups-state": (
        lambda: rows(250_000, 20, 8, g=50_000),
        lambda table, **how: gramfit.Accumulator("y ~ .", by="g").update(table, **how),
    ),
    "fixed-effects": (
        lambda: rows(2_000_000, 3, 16, firm=500_000, year=20),
        lambda table, **how: gramfit.fit("y ~ x0 + x1 + x2 | firm + year", table, **how).se,
    ),
    "clusters": (
        lambda: rows(1_000_000, 10, 16, g=300_000),
        lambda table, **how: gramfit.fit("y ~ .", table, cluster="g", **how).se,
    ),
    "wide": (
        lambda: rows(16_384, 1_000, 12),
        lambda table, **how: gramfit.fit("y ~ .", table, **how).se,
    ),
    "periods": (
        lambda: rows(1_000_000, 1, 8),
        lambda table, **how: (
            gramfit.periodogram(
                "y ~ 1", table, time="x0", periods=(2e-4, 1), harmonics=2, **how
            ).periods
        ),
    ),
}


def peak_megabytes(case, threads):
    make, run = CASES[case]
    run(table := make(), threads=threads)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return (peak - table.get_total_buffer_size()) / 1e6


def in_a_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(*arguments).result()


if __name__ == "__main__":
    in_a_new_process(gramfit.compile)  # Or the compiler's memory would count.
    missed = False
    print(f"| Case | {FEW} threads | {MANY} threads | Ratio |\n| --- | --: | --: | --: |")
    for case in sys.argv[1:] or CASES:
        few, many = (in_a_new_process(peak_megabytes, case, threads) for threads in (FEW, MANY))
        missed |= many > TARGET * few
        print(f"| {case} | {few:,.0f} MB | {many:,.0f} MB | {many / few:.2f} |", flush=True)
    sys.exit(missed)
