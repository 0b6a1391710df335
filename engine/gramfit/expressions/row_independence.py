"""Refusing a user's function whose result for a row depends on the other rows in its batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.errors import DataError
from gramfit.expressions.values import Mask
from gramfit.formula import Call, name_of
from gramfit_kernels.arrays import Floats, Integers

Arrays = list[NDArray[Any]]

_HALF = 8  # Rows in each half of a sample.
_TOLERANCE = 1e-6  # Of the results' range. An iteration that stops when all rows agree passes.
_ROUNDINGS = 64


class RowSample:
    """A few rows of a function's arguments, on which it is called again beside other rows."""

    def __init__(self, arrays: Arrays) -> None:
        self._size = len(arrays[0])
        self._rows = np.arange(1, 4 * _HALF, 2) * self._size // (4 * _HALF)
        # Low values apart from high ones, so that no mean, quantile or extreme is the batch's.
        if numbers := [array for array in arrays if array.dtype.kind == "f"]:
            self._rows[[0, -1]] = numbers[0].argmin(), numbers[0].argmax()
            self._rows = self._rows[numbers[0][self._rows].argsort()]
        self.arrays = [array[self._rows] for array in arrays]

    def check(
        self, call: Call, apply: Callable[[Arrays], Arrays], results: Arrays, earlier: Arrays
    ) -> None:
        """Compare the batch's `results` with those of each half, after rows from `earlier`."""
        unit = max(float(np.finfo(c.dtype if c.dtype.kind == "f" else float).eps) for c in results)
        expected = _at(results, self._rows)
        pool = [np.concatenate(pair) for pair in zip(self.arrays, earlier, strict=True)]

        def again(chosen: Integers, rows: Integers | slice = slice(_HALF, None)) -> Floats:
            found = _at(apply([array[chosen] for array in pool]), rows)
            if len(found) != len(expected):
                raise DataError(
                    f"{name_of(call)} gave {len(expected)} columns, and then {len(found)}. "
                    "Have it return the same number for any rows."
                )
            return found

        for own in np.arange(2 * _HALF).reshape(2, _HALF):
            mixed = np.concatenate([own + 2 * _HALF, own])
            wanted, found, rows = expected[:, own], again(mixed), self._rows[own]
            if (wanted == found).all() or not _differ(wanted, found, unit).any():
                continue
            # Vector and scalar code may round differently, and a step or a cancellation may magnify
            # that. It cannot change most rows by much, nor any row that keeps its place.
            scale = max(np.abs(a).max() if a.dtype.kind == "f" else 0.0 for a in self.arrays)
            changed = _differ(wanted, found, unit, scale).any(axis=0)
            if len(set(rows[changed])) > _HALF // 2:
                _require_alike(call, wanted, found, unit)
            _require_alike(call, again(np.tile(own, 2)), found, unit)
            in_place = np.resize(mixed, self._size)
            in_place[rows] = own
            _require_alike(call, wanted, again(in_place, rows), unit)


def _require_alike(call: Call, a: Floats, b: Floats, unit: float) -> None:
    if (differs := _differ(a, b, unit)).any():
        raise DataError(
            f"{name_of(call)} gave {a[differs][0]:g} for a row, and then {b[differs][0]:g} for the "
            "same row among others. A function sees one batch at a time, so each result must "
            "depend on its own row alone. Use center(x) or scale(x), pass what it needs as a "
            "constant, or add its result to the data as a column."
        )


def _at(columns: Arrays, rows: Integers | slice) -> Floats:
    """(columns, rows): a copy of these rows, with NaN for what is masked."""
    parts: Iterator[Any] = (column[rows].astype(np.float64) for column in columns)
    return np.array([part.filled(np.nan) if hasattr(part, "mask") else part for part in parts])


def _differ(a: Floats, b: Floats, unit: float, scale: float = 0.0) -> Mask:
    """Where the results differ by more than rounding, of themselves or of numbers of this scale."""
    both = np.hstack([a, b])
    finite = np.where(np.isfinite(both), both, np.nan)
    spread = np.fmax.reduce(finite, axis=1) - np.fmin.reduce(finite, axis=1)
    rounding = _ROUNDINGS * unit * np.maximum(np.abs(a), scale)
    close = np.abs(a - b) < _TOLERANCE * spread[:, None] + rounding
    differs: Mask = ~(close | (a == b) | (np.isnan(a) & np.isnan(b)))
    return differs
