"""The rows behind the saved states, and the calls that saved them.

Run as a script by the first release of a format version, this fills that version's folder.
The states named in `answers.json` hold `mixed_rows(1)` and `(2)`, under the ids "a" and "b".
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

import gramfit

DATA = Path(__file__).with_name("data")
COUNTED_AT = "/tmp/sales"
MTIME_NS = 1_700_000_000_000_000_042
FORMULA = "y ~ x + z + g"


def mixed_rows(seed, n=600):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.uniform(0, 10, n)
    return {
        "x": x,
        "z": z,
        "g": rng.choice(["north", "south", "été"], n),
        "k": rng.integers(0, 5, n),
        "firm": np.arange(n) % 40,
        "flag": rng.random(n) < 0.3,
        "w": rng.integers(1, 5, n),
        "t": np.datetime64("2024-01-01", "s") + rng.integers(0, 10**7, n),
        "y": 1 + 2 * x - z + rng.normal(size=n),
    }


def hourly_rows(zone="America/New_York"):
    """Two days from a winter midnight in New York. y is the hour there, plus 100 if `high`."""
    hours = np.arange(96) // 2
    times = pa.array(1_704_085_200 + 3600 * hours, pa.timestamp("s", zone))
    codes = pa.array(np.arange(96) % 2, pa.int8())
    grade = pa.DictionaryArray.from_arrays(codes, ["low", "high"], ordered=True)
    return pa.table({"t": times, "grade": grade, "y": hours % 24 + 100.0 * codes.to_numpy()})


def power_rows():
    """a to the power b takes three values, and the pair of them four."""
    a, b = np.repeat([[2, 4, 2, 3], [2, 1, 1, 1]], 3, axis=1)
    return {"a": a, "b": b, "y": a**b + np.tile([-1.0, 0, 1], 4)}


def tiny_rows():
    u = np.linspace(1, 2, 400)
    return {"u": u, "tiny": 1e-30 * u}


def lay_out(folder):
    """The data files as they were counted. The text is too large to be hashed whole."""
    shutil.copytree(DATA, folder / "data")
    (folder / "large.csv").write_bytes(b"x,y\n" + b"1,1\n2,1\n" * 1_100_000)
    for path in folder.rglob("*.*"):
        os.utime(path, ns=(MTIME_NS, MTIME_NS))
    return folder / "data"


def save_version_1(out, data):
    def save(name, source, formula=FORMULA, shard=None, **options):
        gramfit.Accumulator(formula, **options).update(source, shard=shard).save(out / name)

    save("files.state", data)
    save("own_sums.state", data, per_file=True)
    save("large.state", data.parent / "large.csv", "y ~ x")
    for index in range(2):
        save(f"shard-{index}.state", data, shard=(index, 2))
    save("hours.state", hourly_rows(), "y ~ hour(t) + grade")
    save("tiny.state", tiny_rows(), "u ~ sin(tiny)")
    save("by_power.state", power_rows(), "y ~ 1", by="a^b")
    save("cluster_power.state", power_rows(), "y ~ 1", cluster="a^b")
    gramfit.Accumulator(FORMULA).update(iter([mixed_rows(1)]), id="a").save(out / "stream.state")
    (data / "1z.parquet").write_bytes(b"half a file" * 1000)
    with suppress(gramfit.GramfitError):
        options = {"formula": FORMULA, "checkpoint_seconds": 0, "threads": 1}
        gramfit.update_state(data.parent / "checkpoint.state", data, **options)
    shutil.copy(data.parent / "checkpoint.state", out)


def save_version_2(out, data):
    options = {"duplicates": "skip", "deleted": "keep", "csv": {"missing": [-999]}}
    shutil.copy2(data / "0.parquet", data / "copy.parquet")
    for index in range(2):
        state = gramfit.Accumulator(FORMULA, per_file=True)
        for _ in range(2):
            state.update(data, shard=(index, 2), **options)
        state.save(out / f"shard-{index}.state")
    penalty = gramfit.Ridge(2.0)
    gramfit.fit("y ~ hour(t) + grade", hourly_rows(), penalty=penalty, save=out / "hours.state")


if __name__ == "__main__":
    version, folder = sys.argv[1], Path(COUNTED_AT)
    out = Path(__file__).with_name(f"version-{version}")
    out.mkdir(exist_ok=True)
    folder.mkdir()
    try:
        {"1": save_version_1, "2": save_version_2}[version](out, lay_out(folder))
    finally:
        shutil.rmtree(folder)
