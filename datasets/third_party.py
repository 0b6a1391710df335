"""Data sets that are not distributed with gramfit, and workloads that are drawn from them."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TAXI_MONTHS = ("2022-01", "2023-03")
TAXI_COLUMNS = [
    *("PULocationID", "payment_type", "passenger_count", "trip_distance"),
    *("fare_amount", "tolls_amount", "congestion_surcharge", "tip_amount"),
]


class UnavailableError(Exception):
    """A data set or a contestant is not on this machine."""


def reference_data(name: str) -> Path:
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    path = Path(os.environ.get("GRAMFIT_TEST_DATA", default), name)
    if not path.exists():
        raise UnavailableError(f"set GRAMFIT_TEST_DATA to the folder with {name}")
    return path


@cache
def _taxi_trips() -> pa.Table:
    paths = [reference_data(f"real/green_tripdata_{month}.parquet") for month in TAXI_MONTHS]
    months = [pq.read_table(path, columns=TAXI_COLUMNS) for path in paths]
    return pa.concat_tables(month.cast(months[-1].schema) for month in months).combine_chunks()


def taxi(rng: np.random.Generator, n: int) -> pa.Table:
    """New York's green taxi trips, drawn with replacement: few distinct values, and 8% nulls."""
    trips = _taxi_trips()
    return trips.take(rng.integers(0, len(trips), n))
