"""Workloads loaded before the clock starts, in the same way for every contestant."""

import atexit
import os
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq

from datasets import UnavailableError

UPDATES = 1000
STATES = 10_000


def frame(problem, path):
    if problem.container == "polars":
        import polars as pl

        return pl.read_parquet(path).rechunk()
    return pq.read_table(path).to_pandas()


def inputs_and_response(problem, path):
    """X in the problem's container, and y."""
    rows, inputs = frame(problem, path), problem.numbers(path)[:-1]
    x, y = rows[inputs], rows[problem.response].to_numpy()
    return (np.array(x, order=problem.container) if problem.container in ("C", "F") else x), y


def small_batches(path, count=UPDATES):
    """Batches of 100 rows, which repeat if the file is short."""
    rows = next(pq.ParquetFile(path).iter_batches(100 * count))
    return [rows.slice(100 * (i % (len(rows) // 100)), 100) for i in range(count)]


def spark_frame(path):
    """The file, cached in a local Spark that listens on the loopback address alone."""
    from pyspark.sql import SparkSession

    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise UnavailableError("Spark needs Java")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    atexit.register(session.stop)
    rows = session.read.parquet(str(path)).cache()
    rows.count()
    return rows
