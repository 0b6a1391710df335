"""Weighting rows by their age, and splitting them by the windows of `sums/forgetting.py`."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.base.kinds import Kind, kind_of
from gramfit.base.times import SECONDS_A_DAY, parse_iso
from gramfit.errors import DataError
from gramfit.expressions.floats import stored_numbers, ticks_of, to_float64
from gramfit.formula import name_of
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.split import Reducers, Sender
from gramfit.sources.piece import Batch
from gramfit.sums.forgetting import WINDOW, time_in_words
from gramfit.sums.time_spans import Spans
from gramfit_kernels import columns
from gramfit_kernels.arrays import Floats, Integers

_PLACEHOLDERS_FROM = parse_iso("9000-01-01").seconds
_HALVINGS = 2.0 ** np.arange(-WINDOW, 0)
_MOST_HALF_LIVES = 2.0**52  # From zero. Beyond it, float64 cannot count them.


@dataclass(frozen=True, slots=True)
class ByWindow:
    """Its keys are 0 for an even window and 1 for an odd one."""

    def start(self, reader: Reader) -> Sender[int]:
        return _WindowAssigner(reader).send

    def warm(self) -> None:
        pass


class _WindowAssigner:
    def __init__(self, reader: Reader) -> None:
        assert reader.design.forgetting
        self._reader, self._forgetting = reader, reader.design.forgetting
        self._place = reader.sources.index(self._forgetting.time)

    def send(self, batch: Batch, reducer_for: Reducers[int]) -> Block:
        block = self._reader.read(batch)
        if not block.count:
            reducer_for(0).count_dropped(block)
            return block
        ticks, per_unit = _ticks(block.arrays[self._place])
        ticks = ticks[block.rows] if len(block.rows) else ticks
        spans = self._spans(ticks, per_unit, batch.origin)
        whole, fraction = _quotient(ticks, self._forgetting.half_life * per_unit)
        decays = np.exp2(fraction, out=fraction)
        decays *= _HALVINGS.take(whole & (WINDOW - 1))
        latest = int(whole.max()) // WINDOW
        if whole.min() >= latest * WINDOW:
            kept = block.count
            reducer_for(latest % 2).add(self._weighted(block, decays, latest))
        else:
            kept, windows = 0, whole // WINDOW
            for window in (latest - 1, latest):
                kept += len(chosen := np.flatnonzero(windows == window))
                part = self._weighted(block.part(chosen), decays[chosen], window)
                reducer_for(window % 2).add(part)
        weightless = block.weightless + block.count - kept
        counted = replace(block, count=kept, weightless=weightless, spans=spans)
        reducer_for(latest % 2).count_dropped(counted)
        return block

    def _weighted(self, block: Block, decays: Floats, window: int) -> Block:
        design, weights = self._reader.design, decays
        given = {design.decay_slots[0]: (columns.UNCENTRED, decays)}
        if design.weights:  # They are always the last input.
            own = to_float64(block.arrays[-1])[block.positions()]
            given |= dict.fromkeys(design.decay_slots[1:], (columns.UNCENTRED, 1 / own))
            weights = own * decays
        weighted = block.with_inputs(given | {design.layout.weight: (columns.WEIGHT, weights)})
        weighted.window = window
        return weighted

    def _spans(self, ticks: NDArray[Any], per_unit: int, origin: str) -> Spans:
        half_life, gap = float(self._forgetting.half_life), self._forgetting.max_gap
        first, last = float(ticks.min()) / per_unit, float(ticks.max()) / per_unit
        is_dated = self._forgetting.is_dated
        farthest = max(first, last, key=abs)
        if abs(farthest) >= _MOST_HALF_LIVES * half_life or (
            is_dated and last >= _PLACEHOLDERS_FROM
        ):
            raise DataError(
                f"{name_of(self._forgetting.time.expression)} is "
                f"{time_in_words(farthest, is_dated=is_dated)} in {origin}, so far off that it "
                "looks like a placeholder, which could erase the state. Correct it, or leave such "
                "rows out with where=."
            )
        # No gap is suspect before the present, which a day allows for any time zone to show.
        present = time.time() + SECONDS_A_DAY if is_dated else -np.inf
        starts, ends = [first], [last]
        if last - first > gap and last > present:
            times = np.sort(ticks).astype(np.float64) / per_unit
            breaks = np.flatnonzero(np.diff(times) > gap)
            starts, ends = [first, *times[breaks + 1].tolist()], [*times[breaks].tolist(), last]
        starts = [start if start > present else -sys.float_info.max for start in starts]
        return tuple((start, end + gap) for start, end in zip(starts, ends, strict=True))


def _ticks(times: pa.Array) -> tuple[NDArray[Any], int]:
    """The times as they are stored, and how many of those units make one of the half-life's."""
    is_plain = kind_of(times.type) not in (Kind.TIME, Kind.DURATION)
    return (stored_numbers(times), 1) if is_plain else ticks_of(times)


def _quotient(ticks: NDArray[Any], length: Fraction) -> tuple[Integers, Floats]:
    """Its whole part and its fraction, apart, so that no digit of a time is lost."""
    if ticks.dtype.kind == "i" and length.denominator == 1 and length.numerator < 2**62:
        whole = ticks.astype(np.int64, copy=False) // length.numerator
        return whole, (ticks - whole * length.numerator) / length.numerator
    whole, rest = np.divmod(ticks.astype(np.float64, copy=False), float(length))
    return whole.astype(np.int64), rest / float(length)
