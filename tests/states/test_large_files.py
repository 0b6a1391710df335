"""A large file is only sampled, so a new change time has it read again."""

import os

import numpy as np
import pyarrow as pa
import pytest

from gramfit import Accumulator
from gramfit.errors import StateError
from gramfit.sources import File
from tests.states.rows import write

ROWS = 400_000
X, Z, Y = np.random.default_rng(0).integers(0, 1000, (3, ROWS)).astype(float)


def export(path, edited=None):
    """Over 8 MiB, with one size and time. The edit adds 1 to a value that no sample covers."""
    columns = {"x": X.copy(), "z": Z.copy(), "y": Y.copy()}
    if edited:
        columns[edited][20_000] += 1
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    write(path, pa.table(columns), row_group_size=ROWS // 4, **plain)
    os.utime(path, (0, 0))
    return path


def of(path, per_file, **options):
    return Accumulator("y ~ x + z", per_file=per_file).update(path, **options)


@pytest.mark.parametrize("name", ["a.parquet", "moved.parquet"])
@pytest.mark.parametrize("column", ["x", "y"])
def test_an_edit_that_keeps_the_size_and_the_time_is_refused(column, name, tmp_path):
    state = of(export(tmp_path / "a.parquet"), False)
    export(tmp_path / "a.parquet", column).rename(tmp_path / name)
    with pytest.raises(StateError, match=f"{name} has its old size and time.*per_file=True"):
        state.update(tmp_path)
    export(tmp_path / name)
    assert state.update(tmp_path).rhs()[0] == Y.sum()


@pytest.mark.parametrize("column", ["x", "z", "y"])
def test_with_per_file_such_an_edit_is_taken(column, tmp_path):
    state = of(path := export(tmp_path / "a.parquet"), True)
    assert state.update(export(path, column)).last_update.replaced == (str(path),)
    sums = [*state.gram()[0], state.rhs()[0]]
    assert sums == [
        ROWS,
        *(v.sum() + (column == name) for name, v in zip("xzy", (X, Z, Y), strict=True)),
    ]


@pytest.mark.parametrize("per_file", [False, True])
def test_a_new_mode_costs_one_reading_and_changes_no_shard(per_file, tmp_path, monkeypatch):
    path = export(tmp_path / "a.parquet")
    shards = [of(path, per_file, shard=(i, 2)) for i in range(2)]
    path.chmod(0o400)
    whole = sum(state.update(path, shard=(i, 2)) for i, state in enumerate(shards))
    monkeypatch.delattr(File, "open")
    assert (whole.update(path).n, whole.rhs()[0]) == (ROWS, Y.sum())
