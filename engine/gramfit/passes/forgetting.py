"""Weighting rows by their age, and splitting them by the windows of `sums/forgetting.py`."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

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
from gramfit_kernels.arrays import Floats, Indices

_PLACEHOLDERS_FROM = parse_iso("9000-01-01").seconds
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

    def send(self, batch: Batch, reducer_for: Reducers[int]) -> Block:
        block = self._reader.read(batch)
        if not block.count:
            reducer_for(0).count_dropped(block)
            return block
        rows = block.rows if len(block.rows) else slice(None)
        times = block.arrays[self._reader.sources.index(self._forgetting.time)]
        spans = self._spans(to_float64(times)[rows], batch.origin)
        whole, fraction = _in_half_lives(times, rows, self._forgetting.half_life)
        windows, kept = whole // WINDOW, 0
        decays = np.ldexp(np.exp2(fraction), (whole % WINDOW - WINDOW).astype(np.int32))
        latest = int(windows.max())
        for window in (latest - 1, latest):
            if len(chosen := np.flatnonzero(windows == window)):
                part = block if len(chosen) == block.count else block.part(chosen)
                reducer_for(window % 2).add(self._weighted(part, decays[chosen], window))
                kept += len(chosen)
        weightless = block.weightless + block.count - kept
        counted = replace(block, count=kept, weightless=weightless, spans=spans)
        reducer_for(latest % 2).count_dropped(counted)
        return block

    def _weighted(self, block: Block, decays: Floats, window: int) -> Block:
        design, weights = self._reader.design, np.ones(1)
        if design.weights:  # They are always the last input.
            weights = to_float64(block.arrays[-1])[block.positions()]
        given = {design.layout.weight: (columns.WEIGHT, weights * decays)}
        for slot, values in zip(design.decay_slots, (decays, 1 / weights), strict=False):
            given[slot] = columns.UNCENTRED, values
        return replace(block.with_inputs(given), window=window)

    def _spans(self, times: Floats, origin: str) -> Spans:
        half_life, gap = float(self._forgetting.half_life), self._forgetting.max_gap
        is_dated, first, last = self._forgetting.is_dated, float(times.min()), float(times.max())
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
            times = np.sort(times)
            breaks = np.flatnonzero(np.diff(times) > gap)
            starts, ends = [first, *times[breaks + 1].tolist()], [*times[breaks].tolist(), last]
        starts = [start if start > present else -sys.float_info.max for start in starts]
        return tuple((start, end + gap) for start, end in zip(starts, ends, strict=True))


def _in_half_lives(
    times: pa.Array, rows: Indices | slice, half_life: Fraction
) -> tuple[np.typing.NDArray[np.int64], Floats]:
    """The whole half-lives since time zero, and the fraction left. No digit of a time is lost."""
    if kind_of(times.type) in (Kind.TIME, Kind.DURATION):
        ticks, per_second = ticks_of(times)
    else:
        ticks, per_second = stored_numbers(times), 1
    length = half_life * per_second
    if ticks.dtype.kind == "i" and length.denominator == 1 and length < 2**62:
        whole, rest = np.divmod(ticks[rows].astype(np.int64, copy=False), int(length))
    else:
        whole, rest = np.divmod(ticks[rows].astype(np.float64, copy=False), float(length))
    return whole.astype(np.int64, copy=False), rest / float(length)
