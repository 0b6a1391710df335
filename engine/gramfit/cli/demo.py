"""A fit whose answer is known: a noisy surface, written to a Parquet file and read back."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gramfit.api.fit import fit
from gramfit.base.buffers import from_numpy
from gramfit.base.terminal import columns

FORMULA = "v ~ x + y + I(x**2) + I(y**2)"
TRUTH = {"A": 3.0, "B": 1.5, "C": -2.0, "D": 0.25, "E": -0.75}
GROUPS, GROUP_ROWS = 8, 125_000


def demonstrate() -> Iterator[str]:
    """The lines to show, each as soon as it is known."""
    yield f"Writing {GROUPS * GROUP_ROWS:,} noisy samples of v = A + Bx + Cy + Dx^2 + Ey^2."
    with tempfile.TemporaryDirectory(prefix="gramfit-") as folder:
        path = Path(folder, "surface.parquet")
        _write_surface(path)
        yield f'Running gramfit.fit("{FORMULA}", "{path.name}").\n'
        result = fit(FORMULA, path)
    found = zip(TRUTH.items(), result.names, result.coef, result.se, strict=True)
    rows = [
        [f"{letter}  {name}", *(f"{number:.6f}" for number in (true, coef, se))]
        for (letter, true), name, coef, se in found
    ]
    yield from columns([["   Term", "True", "Fitted", "Std. error"], *rows])
    yield '\nNow try your own data: gramfit fit "y ~ x + C(group)" data.parquet'


def _write_surface(path: Path) -> None:
    rng = np.random.default_rng(0)
    a, b, c, d, e = TRUTH.values()
    schema = pa.schema(dict.fromkeys("xyv", pa.float64()))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(GROUPS):
            x, y = rng.uniform(-3, 3, (2, GROUP_ROWS))
            v = a + b * x + c * y + d * x**2 + e * y**2 + rng.normal(size=GROUP_ROWS)
            writer.write_table(pa.Table.from_arrays([*map(from_numpy, (x, y, v))], schema=schema))
