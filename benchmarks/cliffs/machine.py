"""What each kind of operation costs here, in seconds of one core, by NumPy and pyarrow alone."""

import time
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits


class Prices(NamedTuple):
    value: float  # Reading a value from memory, and one arithmetic operation on it.
    product: float  # A multiplication and an addition in BLAS.
    function: float  # A sine or a logarithm.
    scatter: float  # Adding to, or reading, a random entry of a table that is in cache.
    miss: float  # Reading a random entry of a table that is not.
    call: float  # A call of NumPy on a few values.
    write: float  # Writing a value to Parquet.


# These size the cases, so that a seed draws the same one on every machine.
NOMINAL = Prices(1e-9, 5e-11, 5e-9, 2e-9, 5e-9, 1e-6, 1e-8)


def least_time(run, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


@cache
def measured() -> Prices:
    rng, count = np.random.default_rng(0), 1_000_000
    large, matrix, few = rng.random(16 * count), rng.random((400, 2500)), rng.random(4)
    values, out = 10 * large[:count], np.zeros(len(large))
    near, far = rng.integers(0, 1000, count), rng.integers(0, len(large), count)
    column = pa.table({"values": values})
    with threadpool_limits(1):
        product = least_time(lambda: matrix @ matrix.T) / (400 * matrix.size / 2)
    return Prices(
        value=least_time(lambda: np.multiply(large, 2, out=out)) / len(large),
        product=product,
        function=least_time(lambda: (np.sin(values), np.log(values))) / (2 * count),
        scatter=least_time(lambda: np.bincount(near, values)) / count,
        miss=least_time(lambda: large.take(far)) / count,
        call=least_time(lambda: [(few * few).sum() for _ in range(5000)]) / 10_000,
        write=least_time(
            lambda: pq.write_table(column, pa.BufferOutputStream(), use_dictionary=False)
        )
        / count,
    )
