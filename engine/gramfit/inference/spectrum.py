"""A fit's cosines and sines, read as waves with an amplitude and a phase."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.phrases import shortened
from gramfit.base.terminal import columns
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.solve.harmonic_pairs import Pair, harmonic_pairs


class Harmonics:
    """A row for each harmonic. It has the methods and the columns of its Arrow table."""

    def __init__(self, table: pa.Table, pairs: Sequence[Pair]) -> None:
        self._table, self._pairs = table, pairs

    def to_arrow(self) -> pa.Table:
        return self._table

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._table, name)

    def __getitem__(self, column: str | int) -> pa.ChunkedArray:
        return self._table[column]

    def __len__(self) -> int:
        return len(self._table)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        """Periods are in the units that were typed, and names are short while they differ."""
        is_short = len({pair.short_name for pair in self._pairs}) == len(self._pairs)
        rows = [["", "period", "amplitude", "se", "phase", "se"]]
        names = shortened(pair.short_name if is_short else pair.name for pair in self._pairs)
        for term, pair, row in zip(names, self._pairs, self._table.to_pylist(), strict=True):
            unit, length = pair.harmonic.unit
            cells = [term, f"{row['period'] / length:.8g}{unit}"]
            for name in ("amplitude", "phase"):
                cells += [f"{row[name]:.6g}", f"{row[f'{name}_se']:.3g}"]
            rows.append(cells)
        return "\n".join(columns(rows))


def harmonics(estimates: Estimates) -> Harmonics:
    """One row a harmonic, as amplitude·cos(2π·frequency·(x − origin) − phase)."""
    pairs = list(harmonic_pairs(estimates.solution))
    if not pairs:
        raise FormulaError(
            "The model has no harmonics. Add a term such as fourier(t, 3, period=24)."
        )
    cosines, sines = [pair.cosine for pair in pairs], [pair.sine for pair in pairs]
    a, b, factor = (
        estimates.coef[cosines],
        estimates.coef[sines],
        estimates.covariance.square_root(),
    )
    amplitude = np.where(np.isnan(a + b), np.nan, np.hypot(a, b))
    with np.errstate(divide="ignore", invalid="ignore"):
        # The delta method: the errors along the vector (a, b), and across it.
        a, b = a / amplitude, b / amplitude
        along = np.linalg.norm(factor[:, cosines] * a + factor[:, sines] * b, axis=0)
        across = np.linalg.norm(factor[:, sines] * a - factor[:, cosines] * b, axis=0) / amplitude
    frequencies = [pair.harmonic.frequencies for pair in pairs]
    periods = [1 / (f[0] if len(f) == 1 else math.hypot(*f)) for f in frequencies]
    offsets = np.cumsum([0, *map(len, frequencies)], dtype=np.int32)
    flat = np.array([float(f) for each in frequencies for f in each])
    arrays = {
        "term": from_strings([pair.name for pair in pairs]).cast(pa.string()),
        "period": from_numpy(np.array(periods, np.float64)),
        "amplitude": from_numpy(amplitude),
        "amplitude_se": from_numpy(along),
        "phase": from_numpy(np.arctan2(b, a)),
        "phase_se": from_numpy(across),
        "frequency": pa.ListArray.from_arrays(from_numpy(offsets), from_numpy(flat)),
    }
    return Harmonics(pa.Table.from_arrays(list(arrays.values()), list(arrays)), pairs)
