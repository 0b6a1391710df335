"""Peers made of pyarrow and NumPy, and the floors that pyarrow sets."""

import atexit
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.problem import parquet_files

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
KEPT_COLUMN = "x0"  # The key that predictions are written beside.


def _tuned_batches(file, metadata, row_groups, columns):
    reader = pq.ParquetFile(file, metadata=metadata, memory_map=True, pre_buffer=False)
    return reader.iter_batches(32_768, row_groups, columns, use_threads=False)


def map_row_groups(function, path, columns):
    """Apply a function of batches on every core, with the fastest reader settings known."""
    if path.is_dir():
        units = [(file, None, None) for file in parquet_files(path)]
    else:
        metadata = pq.read_metadata(path)
        groups = range(metadata.num_row_groups)
        step = max(1, 100_000 * len(groups) // metadata.num_rows)  # Tiny row groups go together.
        units = [(path, metadata, groups[i : i + step]) for i in groups[::step]]
    with ThreadPoolExecutor(CORES) as pool:
        if len(units) > 1:
            yield from pool.map(lambda unit: function(_tuned_batches(*unit, columns)), units)
            return
        # A lone row group cannot be split, so the threads take turns to decode it.
        batches, lock = _tuned_batches(*units[0], columns), threading.Lock()

        def take():
            with lock:
                return next(batches, None)

        yield from pool.map(lambda _: function(iter(take, None)), range(CORES))


def _drain(batches):
    return sum(batch.num_rows for batch in batches)


def decode(problem, path):
    columns = [*problem.numbers(path), *problem.factors]
    return lambda: {"n": sum(map_row_groups(_drain, path, columns))}


def arrays(batch):
    return {name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names}


def _gram(problem, batches):
    gram, buffer = 0, None
    for batch in batches:
        terms = problem.terms(arrays(batch))
        if buffer is None or buffer.shape[1] != batch.num_rows:
            buffer = np.ones((1 + len(terms), batch.num_rows))
        for row, term in zip(buffer[1:], terms, strict=True):
            row[:] = term
        z = buffer
        if any(column.null_count for column in batch.columns):
            z = z.compress(~np.isnan(z.sum(axis=0)), axis=1)
        gram += z @ z.T
    return gram


def plain_numpy(problem, path):
    columns = problem.numbers(path)
    return lambda: problem.solve(_gram(problem, pq.ParquetFile(path).iter_batches(columns=columns)))


def tuned_numpy(problem, path):
    from threadpoolctl import ThreadpoolController

    columns, libraries = problem.numbers(path), ThreadpoolController()

    def run():
        with libraries.limit(limits=1):
            return problem.solve(sum(map_row_groups(lambda b: _gram(problem, b), path, columns)))

    return run


def tuned_numpy_on_partition(problem, path):
    return tuned_numpy(problem, path / problem.options["where"].replace(" == ", "="))


def finufft_sums(problem, path, order=32):
    """Harmonics of period 1 have a Toeplitz Gram matrix, so two transforms give all the sums."""
    import finufft
    from scipy.linalg import toeplitz

    def sums(batches):
        total = 0
        plan = finufft.Plan(1, (4 * order + 1,), n_trans=2, eps=1e-12, nthreads=1, spread_sort=0)
        for batch in batches:
            t, y = arrays(batch).values()
            strengths = np.ones((2, len(t)), complex)
            strengths[1] = y
            plan.setpts(2 * np.pi * (t - np.rint(t)))
            total += plan.execute(strengths)
        return total

    def run():
        of_one, of_y = sum(map_row_groups(sums, path, problem.numbers(path)))
        # Solving for the conjugate coefficients, so that c = (a + ib) / 2 at positive frequencies.
        c = np.linalg.solve(toeplitz(of_one[2 * order :]), of_y[order : 3 * order + 1])[order:]
        return {"coef": np.r_[c[0].real, 2 * c[1:].view(float)]}

    return run


def parse_csv(problem, path):
    import pyarrow.csv

    def run():
        table = pyarrow.csv.read_csv(path)
        return lambda: {"n": len(table), **problem.solve(_gram(problem, table.to_batches()))}

    return run


def list_folder(problem, path):
    """Names, sizes and times, which are the least that can show whether a file has changed."""

    def run():
        with os.scandir(path) as entries:
            sorted((entry.name, entry.stat().st_size, entry.stat().st_mtime) for entry in entries)

    return run


def scratch_folder():
    """A folder that lasts as long as the process."""
    folder = tempfile.TemporaryDirectory(prefix="gramfit-benchmark-")
    atexit.register(folder.cleanup)
    return Path(folder.name)


def written_predictions(path):
    """A thousand or so of a file's predictions, from all along it."""
    table = pq.read_table(path).drop_columns(KEPT_COLUMN)
    return {"n": len(table), "predictions": table[0].to_numpy()[:: 1 + len(table) // 1000]}


def read_and_write(problem, path):
    """Decode the inputs and write the output, whose predictions were made beforehand."""
    inputs, output = problem.numbers(path)[:-1], scratch_folder() / "predictions.parquet"
    coef = tuned_numpy(problem, path)()["coef"]
    batches = pq.ParquetFile(path).iter_batches(columns=inputs)
    ready = np.concatenate([coef[0] + coef[1:] @ list(arrays(b).values()) for b in batches])
    schema = pa.schema({KEPT_COLUMN: pa.float64(), "prediction": pa.float64()})

    def keys(batches):
        return pa.chunked_array([batch[KEPT_COLUMN] for batch in batches], pa.float64())

    def run():
        if pq.read_metadata(path).num_row_groups > 1:
            groups = map_row_groups(keys, path, inputs)
        else:  # Threads that share one row group would shuffle its batches.
            groups = [keys(_tuned_batches(path, None, None, inputs))]
        with pq.ParquetWriter(output, schema, use_dictionary=False) as writer:
            start = 0
            for key in groups:
                writer.write_table(pa.table([key, ready[start : start + len(key)]], schema=schema))
                start += len(key)
        return lambda: written_predictions(output)

    return run
