"""A fit's cosines and sines, read as waves with an amplitude and a phase."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy, from_strings
from gramfit.errors import FormulaError
from gramfit.estimators.estimates import Estimates
from gramfit.solve.harmonic_pairs import harmonic_pairs


def harmonics(estimates: Estimates) -> pa.Table:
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
        estimates.covariance.square_roots()[0],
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
    columns = {
        "term": from_strings([pair.name for pair in pairs]).cast(pa.string()),
        "period": from_numpy(np.array(periods, np.float64)),
        "amplitude": from_numpy(amplitude),
        "amplitude_se": from_numpy(along),
        "phase": from_numpy(np.arctan2(b, a)),
        "phase_se": from_numpy(across),
        "frequency": pa.ListArray.from_arrays(from_numpy(offsets), from_numpy(flat)),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))
