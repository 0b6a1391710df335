"""The rows of a case, and the sources that hold them."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq

from datasets.rows import as_float32, as_int32

DAYS = 1000  # The span of `t` and of `when`.
SMALL_BATCH = 2000
SPARK_PARTS = 200  # Spark's default number of partitions after a shuffle.
MOST_PARTITIONS = 50

NUMBER_TYPES = {
    "float64": lambda rng, x: x,
    "float32": as_float32,
    "int32": as_int32,
    "rounded": lambda rng, x: np.round(x, 1),
    "far": lambda rng, x: x + 1e6,
    "nulls": lambda rng, x: pa.array(x, mask=rng.random(len(x)) < 0.002),
    "decimal": lambda rng, x: pa.array(np.round(x, 2)).cast(pa.decimal128(12, 2)),
}
LABEL_TYPES = {
    "codes": lambda codes, count: codes.astype(np.int32),
    "ids": lambda codes, count: codes * 1_000_003_019 + 10**15,
    "floats": lambda codes, count: codes.astype(float),
    "text": lambda codes, count: _names(count).take(codes),
    "dictionary": lambda codes, count: pa.DictionaryArray.from_arrays(codes, _names(count)),
}
RESPONSES = {
    None: lambda rng, mean: mean + rng.standard_normal(len(mean)),
    "binomial": lambda rng, mean: (rng.logistic(size=len(mean)) < mean).astype(np.int8),
    "poisson": lambda rng, mean: rng.poisson(np.exp(mean)),
    "gamma": lambda rng, mean: rng.gamma(2, np.exp(mean) / 2),
}


def _names(count):
    return pa.array([f"name-{code:06}" for code in range(count)])


def numbered(count, stem="x"):
    return " + ".join(f"{stem}{index}" for index in range(count))


def rows_of(
    count,
    regressors,
    names,
    levels,
    *,
    numbers="float64",
    labels="codes",
    skewed=False,
    family=None,
    order=None,
):
    """A table of the named columns and of regressors x0, x1..., sorted by `order`.

    The names say what they hold. z is an instrument for x0, and y, y0... are responses. t is in
    days, `when` is the same as a timestamp, and `period` the same in `levels["period"]` steps. u is
    uniform and w positive. Any other name in `levels` is a label with so many levels.
    """
    rng = np.random.default_rng(0)
    columns = [*names.split(), *(f"x{index}" for index in range(regressors))]
    t, u, z = rng.uniform(0, DAYS, count), rng.random(count), rng.standard_normal(count)
    when = np.datetime64("2022-01-01", "us") + (t * 86_400e6).astype("m8[us]")
    made = {"t": t, "when": when, "u": u, "w": 0.5 + rng.random(count), "z": z}
    mean = 0.4 * np.sin(t / 50) + 0.3 * np.cos(5 * u)
    for name in columns:
        if name == "period":
            made[name] = (t * levels[name] / DAYS).astype(np.int64)
        elif name in levels:
            codes = (levels[name] * rng.random(count) ** (3 if skewed else 1)).astype(np.int64)
            made[name] = LABEL_TYPES[labels](codes, levels[name])
            mean += 0.3 * np.sin(codes * 12.9898)
        elif name.startswith("x"):
            x = rng.standard_normal(count) + 0.5 * z
            made[name] = NUMBER_TYPES[numbers](rng, x)
            mean += 0.3 * x / (1 + int(name[1:])) ** 2
    made |= {name: RESPONSES[family](rng, mean) for name in columns if name.startswith("y")}
    table = pa.table({name: made[name] for name in columns})
    if order is None:
        return table
    key = table[order].combine_chunks()
    key = key.indices if pa.types.is_dictionary(key.type) else key
    return table.take(pc.sort_indices(key))


def _in_small_batches(table):
    return pa.Table.from_batches(table.to_batches(SMALL_BATCH))


def _polars(table):
    import polars as pl

    return pl.DataFrame(table)


def _duckdb(table):
    import duckdb

    return duckdb.from_arrow(table)


def _without_dictionaries(table):
    types = (getattr(field.type, "value_type", field.type) for field in table.schema)
    return table.cast(pa.schema(zip(table.column_names, types, strict=True)))


def _as_spark_writes(table, folder, parts=SPARK_PARTS):
    """Many parts, with INT96 times, decimals as integers, no Arrow schema, and Hadoop's markers."""
    folder.mkdir(parents=True)
    for index, part in enumerate(_without_dictionaries(table).to_batches(-(-len(table) // parts))):
        name = f"part-{index:05}-5f0c2a1e-c000.snappy.parquet"
        options = {"store_schema": False, "store_decimal_as_integer": True}
        pq.write_table(pa.table(part), folder / name, flavor="spark", **options)
        (folder / f".{name}.crc").touch()
    (folder / "_SUCCESS").touch()


def _as_spark_partitions(table, folder):
    """By the first column, if that is a label with few levels."""
    table = _without_dictionaries(table)
    name, values = table.column_names[0], table[0].unique()
    if len(values) > MOST_PARTITIONS or not name.isalpha() or name == "y":
        return _as_spark_writes(table, folder)
    for value in values.to_pylist():
        part = table.filter(ds.field(name) == value).drop_columns(name)
        _as_spark_writes(part, folder / f"{name}={value}", SPARK_PARTS // len(values))


def _json_lines(table, path):
    _polars(table).write_ndjson(path)


IN_MEMORY = {
    "arrow": lambda table: table,
    "small batches": _in_small_batches,
    "pandas": lambda table: table.to_pandas(),
    "polars": _polars,
    "lazy polars": lambda table: _polars(table).lazy(),
    "duckdb": _duckdb,
    "arrays": lambda table: {name: table[name].to_numpy() for name in table.column_names},
}
# By the name of the file or the folder.
ON_DISK = {
    "one.parquet": pq.write_table,
    "zstd.parquet": partial(pq.write_table, compression="zstd", row_group_size=122_880),
    "small-groups.parquet": partial(pq.write_table, row_group_size=SMALL_BATCH),
    "spark": _as_spark_writes,
    "spark-partitions": _as_spark_partitions,
    "rows.arrow": pyarrow.feather.write_feather,
    "rows.csv": pyarrow.csv.write_csv,
    "rows.json": _json_lines,
}


def stored(table, kind, folder):
    if kind in IN_MEMORY:
        return IN_MEMORY[kind](table)
    ON_DISK[kind](table, Path(folder, kind))
    return str(Path(folder, kind))


def decode(source):
    """What pyarrow does to give the source's rows as batches, for the estimate."""
    if not isinstance(source, str):
        pa.table(source.collect() if hasattr(source, "collect") else source)
        return
    kind = Path(source).suffix[1:] or "parquet"
    for _ in ds.dataset(source, format=kind, partitioning="hive").to_batches(use_threads=False):
        pass
