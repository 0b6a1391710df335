"""A fit's cosines and sines, read as waves with an amplitude and a phase."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy, from_strings
from gramfit.design.factors import Factor, Harmonic, Numeric
from gramfit.errors import FormulaError

if TYPE_CHECKING:
    from gramfit.api.result import Fit

_LISTED = 4


class _Pair(NamedTuple):
    """A harmonic, perhaps times other factors, and its two places among the fit's coefficients."""

    name: str
    harmonic: Harmonic
    cosine: int
    sine: int


def _waves(factor: Factor) -> tuple[Harmonic, ...]:
    return factor.harmonics if isinstance(factor, Numeric) else ()


def _pairs(fit: Fit) -> Iterator[_Pair]:
    """In an interaction, the first factor with harmonics pairs up for each column of the rest."""
    basis = fit._solution.basis
    if not any(_waves(factor) for run in basis.model.runs for factor in run.factors):
        return
    start = len(fit.names) - basis.width  # Beside absorbed factors, the intercept is not shown.
    for run, width in zip(basis.model.runs, basis.widths, strict=True):
        at = next((i for i, factor in enumerate(run.factors) if _waves(factor)), None)
        if at is not None:
            names = list(map(basis.factor_names, run.factors, run.full))
            strides = [math.prod(map(len, names[:i])) for i in range(len(names))]
            for column in range(width):
                chosen = [column // s % len(each) for s, each in zip(strides, names, strict=True)]
                if chosen[at] % 2 == 0:
                    harmonic = _waves(run.factors[at])[chosen[at] // 2]
                    parts = [each[i] for each, i in zip(names, chosen, strict=True)]
                    parts[at], place = harmonic.name, start + column
                    yield _Pair(":".join(parts), harmonic, place, place + strides[at])
        start += width


def harmonics(fit: Fit) -> pa.Table:
    """One row a harmonic, as amplitude·cos(2π·frequency·(x − origin) − phase)."""
    pairs = list(_pairs(fit))
    if not pairs:
        raise FormulaError(
            "The model has no harmonics. Add a term such as fourier(t, 3, period=24)."
        )
    cosines, sines = [pair.cosine for pair in pairs], [pair.sine for pair in pairs]
    a, b, root = fit.coef[cosines], fit.coef[sines], fit._covariance_root()[0]
    amplitude = np.where(np.isnan(a + b), np.nan, np.hypot(a, b))
    with np.errstate(divide="ignore", invalid="ignore"):
        # The delta method: the errors along the vector (a, b), and across it.
        a, b = a / amplitude, b / amplitude
        along = np.linalg.norm(root[:, cosines] * a + root[:, sines] * b, axis=0)
        across = np.linalg.norm(root[:, sines] * a - root[:, cosines] * b, axis=0) / amplitude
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


def notes(fit: Fit) -> tuple[str, ...]:
    """A sentence on the harmonics that lost a column, if any did."""
    if not fit.aliased:
        return ()
    lost = np.isnan(fit.coef)
    names = [pair.name for pair in _pairs(fit) if lost[pair.cosine] or lost[pair.sine]]
    if not names:
        return ()
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return (
        f"The sampling does not resolve {', '.join(names[:_LISTED])}{more}: on these rows, such a "
        "harmonic is aliased with earlier terms, whose coefficients include it. Use fewer "
        "harmonics, or sample more finely.",
    )
