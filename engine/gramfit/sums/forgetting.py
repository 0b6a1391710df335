"""The sums of a state that forgets.

Time is cut into windows of `WINDOW` half-lives, and a row's decay is taken from the end of its own
window. So its weight depends on no other row, and can neither overflow nor underflow. The state
keeps the latest two windows as its folds, the even one and the odd one, and drops earlier ones
whole, with their counts, levels and ranges.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gramfit.design import Design
from gramfit.errors import DataError
from gramfit.formula import name_of
from gramfit.sums.folds import Folds, summed, with_rows
from gramfit.sums.sums import Sums
from gramfit.sums.time_spans import Spans, united
from gramfit_kernels.double_double import multiply_arrays

WINDOW = 64  # A power of 2.


class GapError(DataError):
    """Some rows lie so long after the others that they would erase them."""


def in_latest_windows(layers: tuple[Folds, ...]) -> tuple[Folds, ...]:
    """Layers with the same sum, but for the rows from before the latest two windows."""
    windows = [sums.window for layer in layers for sums in with_rows(layer)]
    if not windows or min(windows) >= (first := max(windows) - 1):
        return layers
    folds = summed(layers)
    return (tuple(f.forgotten() if isinstance(f, Sums) and f.window < first else f for f in folds),)


def at_latest_time(folds: Folds) -> Folds:
    """Folds that can be added up. With a half-life, a row at the latest time then has no decay."""
    if not any(sums.design.forgetting for sums in with_rows(folds)):
        return folds
    folds = summed([folds])
    latest = max(with_rows(folds), key=lambda sums: sums.window)
    window, factor = latest.window, 1 / latest.stats.highest[latest.design.decay_slots[0]]
    for sums in with_rows(folds):
        _scale(sums, factor * 2.0 ** (WINDOW * (sums.window - window)))
        sums.window = window
    return folds


def _scale(sums: Sums, factor: float) -> None:
    """Multiply every row's decay by a factor, and so its weight."""
    layout, slot = sums.design.layout, sums.design.decay_slots[0]
    powers = np.isin(np.arange(layout.count), [*layout.decayed.values()])
    for key, table in sums.tables.items():
        factors = factor ** (1 + powers[layout.tables[key].pairs].sum(axis=1))
        words = table.sums.swapaxes(0, 1).reshape(2, -1).copy()
        by = np.stack([np.tile(factors, table.size), np.zeros(words.shape[1])])
        multiply_arrays(words, by, scaled := np.empty_like(words))
        table.replace_sums(scaled.reshape(2, table.size, -1).swapaxes(0, 1).copy())
    sums.stats.abs_error[: layout.count] *= factor ** (0.5 + powers)
    sums.stats.extents[:, [slot, layout.weight]] *= factor


def with_squared_decays(sums: Sums) -> Sums:
    """The sums of the model's columns at half the half-life. A row's own weight enters once."""
    squared = sums.copy()
    for key, table in squared.tables.items():
        table.replace_sums(table.sums.take(sums.design.layout.decayed_entries(key), axis=2))
    return squared


def spans_of(layers: Iterable[Folds]) -> Spans:
    return united(span for layer in layers for fold in layer for span in fold.spans)


def refuse_gaps(design: Design, spans: Spans, known: Iterable[Spans]) -> None:
    """Refuse a gap between the spans, unless it lies within a state that was already accepted."""
    forgetting = design.forgetting
    assert forgetting
    whole = united([*spans, *((each[0][0], each[-1][1]) for each in known if each)])
    if len(whole) < 2:
        return
    before, after = whole[0][1] - forgetting.max_gap, whole[1][0]
    name, lives = name_of(forgetting.time.expression), (after - before) / forgetting.half_life
    times = [time_in_words(each, is_dated=forgetting.is_dated) for each in (before, after)]
    raise GapError(
        f"{name} jumps from {times[0]} to {times[1]}"
        f"{', which is in the future' * forgetting.is_dated}. After those {lives:,.0f} half-lives "
        "the earlier rows would have no weight. Correct the times, or leave such rows out with "
        "where=. If the gap is real, make the state again with a max_gap= that spans it."
    )


def latest_of(sums: Sums) -> float:
    assert sums.design.forgetting
    return float(sums.stats.highest[sums.design.layout.inputs[sums.design.forgetting.time]])


def latest_time(sums: Sums) -> str:
    forgetting = sums.design.forgetting
    assert forgetting
    return time_in_words(latest_of(sums), is_dated=forgetting.is_dated)


def time_in_words(time: float, *, is_dated: bool) -> str:
    if is_dated and abs(time) < 2.0**62:
        return str(np.datetime64(int(time), "s")).removesuffix("T00:00:00")
    return f"{time:.12g}"
