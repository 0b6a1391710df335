"""The workloads, and how each lies on disk. Files are written as pyarrow writes them by default."""

import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from datasets import rows, third_party

Chunks = Iterator[pa.Table]


def one_file(chunks: Chunks, path: Path, compression: str = "snappy") -> None:
    """A row group a chunk, so that memory stays small."""
    first = next(chunks)
    with pq.ParquetWriter(path, first.schema, compression=compression) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(chunk)


def one_zstd_file(chunks: Chunks, path: Path) -> None:
    one_file(chunks, path, "zstd")


def one_row_group(chunks: Chunks, path: Path) -> None:
    table = pa.concat_tables(chunks)
    pq.write_table(table, path, row_group_size=table.num_rows)


def by_polars(chunks: Chunks, path: Path) -> None:
    import polars as pl

    pl.DataFrame(pa.concat_tables(chunks)).write_parquet(path)


def by_duckdb(chunks: Chunks, path: Path) -> None:
    import duckdb

    duckdb.from_arrow(pa.concat_tables(chunks)).write_parquet(str(path))


def one_csv(chunks: Chunks, path: Path) -> None:
    first = next(chunks)
    with pyarrow.csv.CSVWriter(path, first.schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(chunk)


def many_files(chunks: Chunks, path: Path) -> None:
    path.mkdir()
    for i, chunk in enumerate(chunks):
        pq.write_table(chunk, path / f"{i:06}.parquet")


def hive_lake(chunks: Chunks, path: Path) -> None:
    for i, chunk in enumerate(chunks):
        (path / f"part={i}").mkdir(parents=True)
        pq.write_table(chunk, path / f"part={i}" / "data.parquet")


class Workload(NamedTuple):
    make: rows.Maker
    rows: int
    chunk_rows: int
    write: Callable[[Chunks, Path], None] = one_file
    suffix: str = ".parquet"
    scales_chunks: bool = False  # Whether a scale changes the chunks' size, not their number.


MILLION = 1_000_000
TEN = rows.dense(10)

WORKLOADS = {
    "tall": Workload(TEN, 20 * MILLION, MILLION),
    "wide": Workload(rows.dense(100), 2 * MILLION, 125_000),
    "vwide": Workload(rows.dense(500), 400_000, 50_000),
    "trips": Workload(rows.trips, 20 * MILLION, MILLION, one_zstd_file),
    "taxi": Workload(third_party.taxi, 20 * MILLION, MILLION, one_zstd_file),
    "signal": Workload(rows.signal, 20 * MILLION, MILLION),
    "surface": Workload(rows.surface, 20 * MILLION, MILLION),
    "panel": Workload(rows.panel, 20 * MILLION, MILLION),
    "clicks": Workload(rows.clicks, 10 * MILLION, MILLION),
    "clicks_tenfold": Workload(rows.clicks, 100 * MILLION, MILLION),
    "curves": Workload(rows.curves, 10 * MILLION, MILLION),
    "terrain": Workload(rows.terrain, 300_000, MILLION),
    "visits": Workload(rows.visits, 10 * MILLION, MILLION),
    "one_cycle": Workload(rows.one_cycle, 5 * MILLION, MILLION),
    "star": Workload(rows.star, 20 * MILLION, MILLION),
    "workers": Workload(rows.workers(0.2, 25_000), 10 * MILLION, MILLION),
    "ring": Workload(rows.workers(0.1, 50), 10 * MILLION, MILLION),
    # Made as one chunk, so that the whole file is in time order.
    "meter": Workload(rows.meter, 20 * MILLION, 20 * MILLION, scales_chunks=True),
    "tall_float32": Workload(rows.recoded(TEN, rows.as_float32), 20 * MILLION, MILLION),
    "tall_int32": Workload(rows.recoded(TEN, rows.as_int32), 20 * MILLION, MILLION),
    "tall_nulls": Workload(rows.recoded(TEN, rows.with_nulls), 20 * MILLION, MILLION),
    "tall_one_group": Workload(TEN, 20 * MILLION, MILLION, one_row_group),
    "tall_files": Workload(TEN, 20 * MILLION, 10_000, many_files, ""),
    "tall_csv": Workload(TEN, 5 * MILLION, MILLION, one_csv, ".csv"),
    "tall_lake": Workload(TEN, 20 * MILLION, MILLION, hive_lake, "", scales_chunks=True),
    "tall_tenfold": Workload(TEN, 200 * MILLION, MILLION),
    "tall_frame": Workload(TEN, 5 * MILLION, MILLION),
    "wide_frame": Workload(rows.dense(100), 500_000, 125_000),
    "k1": Workload(rows.dense(1), 20 * MILLION, MILLION),
    "k3": Workload(rows.dense(3), 20 * MILLION, MILLION),
    "k30": Workload(rows.dense(30), 4 * MILLION, 500_000),
    "k61_small_groups": Workload(rows.dense(61), 2 * MILLION, 5_000),
    "k250": Workload(rows.dense(250), 600_000, 100_000),
    "k1100": Workload(rows.dense(1100), 100_000, 20_000),
    "k2000": Workload(rows.dense(2000), 80_000, 20_000),
    "int8": Workload(rows.recoded(rows.dense(20), rows.as_int8), 10 * MILLION, MILLION),
    "by_polars": Workload(TEN, 10 * MILLION, MILLION, by_polars),
    "by_duckdb": Workload(TEN, 10 * MILLION, MILLION, by_duckdb),
    "tiny_groups": Workload(TEN, 4 * MILLION, 1_000),
    "sorted": Workload(rows.in_order(TEN), 10 * MILLION, 10 * MILLION, scales_chunks=True),
    "half_null": Workload(rows.half_missing(TEN), 10 * MILLION, MILLION),
    "collinear": Workload(rows.collinear(100), MILLION, 125_000),
    "trips_100": Workload(rows.trips, 100, MILLION, one_zstd_file),
    "trips_100k": Workload(rows.trips, 100_000, MILLION, one_zstd_file),
    "rows_100": Workload(TEN, 100, MILLION),
    "rows_100k": Workload(TEN, 100_000, MILLION),
    "crumbs": Workload(TEN, 20 * 100_001, 20, many_files, ""),
}


def ensure(name: str, folder: Path, scale: float = 1.0) -> Path:
    """The workload's file or folder, written unless it is there. Each scale has its own place."""
    workload = WORKLOADS[name]
    home = folder if scale == 1 else folder / f"scale-{scale:g}"
    path = home / (name + workload.suffix)
    if not path.exists():
        home.mkdir(parents=True, exist_ok=True)
        # Moved into place once whole, so that an interrupted write is never reused.
        with tempfile.TemporaryDirectory(dir=home, prefix=".writing-") as scratch:
            draft = Path(scratch, path.name)
            workload.write(_chunks(workload, scale), draft)
            draft.rename(path)
    return path


def scale_for_size(name: str, gigabytes: float) -> float:
    """The scale at which the workload's values take that much room before compression."""
    workload = WORKLOADS[name]
    row_bytes = workload.make(np.random.default_rng(0), 1000).nbytes / 1000
    return float(np.ceil(100 * gigabytes * 1e9 / (row_bytes * workload.rows)) / 100)


def _chunks(workload: Workload, scale: float) -> Chunks:
    total, step = max(1, round(workload.rows * scale)), workload.chunk_rows
    if workload.scales_chunks:
        step = -(-total * step // workload.rows)
    rng = np.random.default_rng(0)
    for start in range(0, total, step):
        yield workload.make(rng, min(step, total - start))
