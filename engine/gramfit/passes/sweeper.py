"""Running the packing and Gram kernels for one layout, with scratch memory for one thread."""

from __future__ import annotations

import threading
import zlib
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramfit.design.layout import Layout
from gramfit.passes import harmonics
from gramfit.passes.reading.block import Block
from gramfit.passes.tiling import Tiling, tile
from gramfit.sums.column_stats import ColumnStats
from gramfit_kernels import centres, sweep
from gramfit_kernels.arrays import Floats, Integers, aligned_zeros
from gramfit_kernels.batch_error import estimate_error, restore_response
from gramfit_kernels.packing import STRIDE
from gramfit_kernels.tiles import EXACT_TILE, FAST_TILE

NO_TABLES = np.empty((0, 5), np.int64)


class ErrorEstimate(NamedTuple):
    """On a fast sweep. Errors are fractions of a standard error."""

    error: float
    forecast: float  # The error that the better guess would have left.
    guess: Floats


class _Plans:
    """What every thread's sweeps of a layout share."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.waves = harmonics.wave_program(layout)
        self.sweepers = threading.local()

    @cached_property
    def exact(self) -> Tiling:
        return tile(self._layout.tables[()], EXACT_TILE)

    @cached_property
    def beside_pool(self) -> Tiling:
        pooled = np.flatnonzero(self._layout.in_finest(()) >= 0).astype(np.int32)
        tiling = tile(self._layout.tables[()], EXACT_TILE, np.append(pooled, np.int32(0)))
        tiling = min(tiling, self.exact, key=lambda each: len(each.tiles))
        places = tiling.places.copy()
        places[pooled] = -1
        return tiling._replace(places=places)

    @cached_property
    def fast(self) -> tuple[Tiling, harmonics.Identities | None]:
        entries, identities = self._layout.tables[()], harmonics.identities(self._layout)
        return tile(entries, FAST_TILE, identities and identities.targets), identities


def sweeper_for(layout: Layout) -> Sweeper:
    """This thread's sweeper. Each result that it returns lasts until its next call."""
    plans = layout.memo.get(_Plans) or layout.memo.setdefault(_Plans, _Plans(layout))
    if not hasattr(plans.sweepers, "own"):
        plans.sweepers.own = Sweeper(layout, plans)
    sweeper: Sweeper = plans.sweepers.own
    return sweeper


class Sweeper:
    def __init__(self, layout: Layout, plans: _Plans) -> None:
        self._layout, self._plans = layout, plans
        self._z = aligned_zeros(4 * layout.slots, STRIDE)
        self._lists = np.zeros((3, sweep.list_length(layout.slots)), np.int64)
        self._sizes = np.zeros(4 * layout.slots)
        self._sample = np.zeros((2, centres.SAMPLE)), np.zeros(centres.SAMPLE, np.int32)
        self.has_waves = len(plans.waves) > 0
        self.no_guess = np.zeros(layout.count)
        self.gram = np.zeros((1, 2, len(layout.tables[()].pairs)))
        self.stats = ColumnStats.of_no_rows(layout.slots)

    def centres(self, block: Block, old: Floats, *, exact: bool) -> Floats:
        """Centres for the block: `old` itself, if those still suit."""
        new = np.empty(len(old))
        changed = centres.choose(
            block.inputs, block.size, block.rows, exact, old, new, *self._sample
        )
        return new if changed else old

    def exact(self, block: Block, about: Floats, tables: Integers, pooled: bool) -> bool:
        """Fill `gram` and `record`, and add to the keyed tables. Says if the sums are finite.

        If the one table is the pool, `gram` has zeros for the entries that the pool keeps.
        """
        tiling = self._plans.beside_pool if pooled else self._plans.exact
        return self._sweep(
            block,
            about,
            self.no_guess,
            0,
            -1,
            tiling,
            self._exact_sums[: len(tiling.tiles)],
            tables,
        )

    def fast(
        self, block: Block, about: Floats, guess: Floats, response: int, seed: int
    ) -> ErrorEstimate | None:
        """Fill `gram` and `record`, with the response less the guess. None unless finite."""
        tiling, identities = self._plans.fast
        seed += zlib.crc32(guess.data)  # So that separate updates do not share their factors.
        if not self._sweep(block, about, guess, response, seed, tiling, self._fast_sums, NO_TABLES):
            return None
        if identities:
            identities.fill(self.gram)
        better, entry = np.empty(len(guess)), self._layout.tables[()].entry
        error, forecast = estimate_error(
            self.gram[0, 0],
            entry,
            response,
            block.count,
            guess,
            *self._appraisal,
            self.stats.values,
            better,
        )
        return ErrorEstimate(error, forecast, better)

    def restore_response(self, guess: Floats, response: int) -> None:
        """Add the guess back to the response in `gram`."""
        restore_response(self._layout.tables[()].entry, response, guess, self.gram[0])

    def expand(self, block: Block, about: Floats, start: int, stop: int) -> Floats:
        """(2, summed columns, rows): a run of the rows that count, centred, in double-double."""
        layout = self._layout
        out = np.empty((2, layout.count, stop - start))
        sweep.expand(
            block.inputs, block.size, block.rows, start, about, layout.frequencies,
            self._plans.waves, layout.products, self._z, self._lists[0], self.stats.values, out,
        )  # fmt: skip
        return out

    def _sweep(
        self,
        block: Block,
        about: Floats,
        guess: Floats,
        response: int,
        seed: int,
        tiling: Tiling,
        tile_sums: Floats,
        tables: Integers,
    ) -> bool:
        layout = self._layout
        self.stats.values[:] = block.stats.values
        return sweep.sweep(
            block.inputs, block.size, block.rows, about, layout.frequencies, self._plans.waves,
            layout.products, layout.weight, guess, response, seed, *tiling,
            tables, self._z, self._lists, self._sizes, tile_sums, self.stats.values, self.gram[0],
        )  # fmt: skip

    @cached_property
    def _exact_sums(self) -> Floats:
        return aligned_zeros(len(self._plans.exact.tiles), 2 * EXACT_TILE[0] * EXACT_TILE[1])

    @cached_property
    def _fast_sums(self) -> Floats:
        return aligned_zeros(len(self._plans.fast[0].tiles), 2 * FAST_TILE[0] * FAST_TILE[1])

    @cached_property
    def _appraisal(self) -> tuple[Floats, Floats, Floats]:
        size = (self._layout.count + 7) // 8 * 8
        return aligned_zeros(size, size), aligned_zeros(size, size), aligned_zeros(4, size)
