import json
import shlex
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramfit.cli import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run_line(line, *more):
        status = run([*shlex.split(line), *map(str, more)])
        out, err = capsys.readouterr()
        said = (line for line in err.splitlines(keepends=True) if "Compiling kernels" not in line)
        return Outcome(status, out, "".join(said))

    return run_line


@pytest.fixture
def frame(tmp_path):
    """400 rows, also written in two halves as data/a.parquet and data/b.parquet."""
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 400))
    columns = {"x": x, "z": z, "y": 1 + 2 * x + noise, "w": rng.integers(1, 4, 400)}
    table = pa.table(columns | {"g": rng.choice(list("pqrstu"), 400), "id": np.arange(400)})
    (tmp_path / "data").mkdir()
    pq.write_table(table[:200], tmp_path / "data/a.parquet")
    pq.write_table(table[200:], tmp_path / "data/b.parquet")
    return table.to_pandas()
