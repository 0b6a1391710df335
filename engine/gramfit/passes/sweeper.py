"""Running the packing and Gram kernels for one layout, with scratch memory for one thread."""

from __future__ import annotations

import functools
import math
import threading
import zlib
from typing import NamedTuple

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design.layout import Layout
from gramfit.parallel.cores import in_threads
from gramfit.parallel.threads import threads_for_piece
from gramfit.passes import harmonics
from gramfit.passes.reading.block import Block
from gramfit.passes.tiling import tile
from gramfit.sums.column_stats import ColumnStats
from gramfit_kernels import centres, sweep
from gramfit_kernels.arrays import Flags, Floats, Integers, aligned_zeros
from gramfit_kernels.batch_error import estimate_error, restore_response
from gramfit_kernels.packing import STRIDE, Packing
from gramfit_kernels.sweep import Guess, Tiling, Workspace
from gramfit_kernels.tiles import EXACT_TILE, FAST_TILE

NO_TABLES = np.empty((0, 5), np.int64)
_LEAST_ARC = 0.75  # Of a turn, for rows to show the coefficients of its waves.
# The least that is worth a thread: tiles for each slot that it must pack, and tiles times rows.
_TILES_A_SLOT, _LEAST_WORK = 4, 1 << 24


class ErrorEstimate(NamedTuple):
    """Of a fast sweep's worst coefficient, as a fraction of its standard error."""

    error: float
    forecast: float  # The error that the better guess would have left.
    guess: Floats


@functools.lru_cache(maxsize=8)
def packing_of(layout: Layout) -> Packing:
    waves = harmonics.wave_program(layout)
    return Packing(layout.frequencies, waves, layout.products, layout.weight)


class _Plans:
    """What every thread's sweeps of a layout share."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.tiling, self.fast = functools.cache(self._tiling), functools.cache(self._fast)

    def _tiling(self, exact: bool, pooled: bool) -> Tiling:
        """If `pooled`, it leaves out the entries that the pool keeps."""
        entries, shape = self._layout.tables[()], EXACT_TILE if exact else FAST_TILE
        if not pooled:
            return tile(entries, shape)
        kept = np.flatnonzero(self._layout.in_finest(()) >= 0).astype(np.int32)
        tiling = tile(entries, shape, np.append(kept, np.int32(0)))
        tiling = min(tiling, self.tiling(exact, False), key=lambda each: len(each.tiles))
        places = tiling.places.copy()
        places[kept] = -1
        return tiling._replace(places=places)

    @cached_property
    def phases(self) -> Flags:
        return harmonics.phases_by_column(self._layout)

    def _fast(self, response: int) -> tuple[Tiling, Tiling, harmonics.Identities | None]:
        """All the tiles, and those that a second try with another guess must sum again."""
        entries, identities = self._layout.tables[()], harmonics.identities(self._layout)
        tiling = tile(entries, FAST_TILE, identities and identities.targets, response)
        if len(packing_of(self._layout).waves):  # The second try may take shorter blocks.
            return tiling, tiling, identities
        last = max(tiling.places[entries.entry[response]].max(), tiling.diagonal.max())
        return tiling, tiling.run(0, int(last) // (2 * math.prod(FAST_TILE)) + 1), identities


def sweeper_for(layout: Layout) -> Sweeper:
    """This thread's sweeper. Each result that it returns lasts until its next call."""
    return _sweepers_for(layout).own


class _Sweepers(threading.local):
    def __init__(self, layout: Layout, plans: _Plans) -> None:
        self.own = Sweeper(layout, plans)  # Each thread runs this when it first looks.


@functools.lru_cache(maxsize=8)
def _sweepers_for(layout: Layout) -> _Sweepers:
    return _Sweepers(layout, _Plans(layout))


class Sweeper:
    def __init__(self, layout: Layout, plans: _Plans) -> None:
        self._layout, self._plans, self._packing = layout, plans, packing_of(layout)
        self._scratch = (
            aligned_zeros(4 * layout.slots, STRIDE),
            np.zeros((3, sweep.list_length(layout.slots)), np.int64),
            np.zeros(4 * layout.slots),
        )
        self._workspaces: dict[tuple[bool, int], Workspace] = {}
        self._sample = np.zeros((2, centres.SAMPLE)), np.zeros(centres.SAMPLE, np.int32)
        self.has_waves = len(self._packing.waves) > 0
        self.no_guess = np.zeros(layout.count)
        self._unused_guess = Guess(self.no_guess, 0, 0)
        self.stats = ColumnStats.of_no_rows(layout.slots)

    @cached_property
    def gram(self) -> Floats:
        """Made late, since a thread that only shares another's sweep has no use for it."""
        return np.zeros((1, 2, len(self._layout.tables[()].pairs)))

    def centres(self, block: Block, old: Floats, *, exact: bool) -> Floats:
        """Centres for the block: `old` itself, if those still suit."""
        new = np.empty(len(old))
        changed = centres.choose(
            block.inputs, block.size, block.rows, exact, old, new, *self._sample
        )
        return new if changed else old

    def without_guess(
        self, block: Block, about: Floats, tables: Integers, pooled: bool, *, exact: bool
    ) -> bool:
        """Fill `gram` and `stats`, and add to the keyed tables. True if the sums are finite.

        If the one table is the pool, `gram` has zeros for the entries that the pool keeps.
        """
        tiling = self._plans.tiling(exact, pooled)
        workspace = self._workspace(tiling)
        if exact and not len(tables):
            return self._shared(block, about, self._unused_guess, tiling, workspace)
        return self._sweep(block, about, self._unused_guess, tiling, tables, workspace)

    def fast(
        self, block: Block, about: Floats, given: Guess, *, again: bool
    ) -> ErrorEstimate | None:
        """Fill `gram` and `stats`, with the response less the guess. None unless finite.

        If `again`, the last sweep was of the same rows, and only the guess is new.
        """
        guess, response, seed, step = given
        tiling, retried, identities = self._plans.fast(response)
        seed += zlib.crc32(guess.data)  # So that separate updates do not share their factors.
        given, workspace = Guess(guess, response, seed, step), self._workspace(tiling)
        if not self._shared(block, about, given, retried if again else tiling, workspace):
            return None
        if identities:
            identities.fill(self.gram)
        better, entry = np.empty(len(guess)), self._layout.tables[()].entry
        error, forecast = estimate_error(
            self.gram[0, 0],
            entry,
            response,
            block.count,
            step,
            guess,
            again,
            *self._error_scratch,
            self.stats.values,
            better,
        )
        return ErrorEstimate(error, forecast, better)

    def cost_of_retry(self, response: int) -> float:
        """As a fraction of the first try's. Packing takes about thrice as long as its products."""
        tiling, retried, _ = self._plans.fast(response)
        return min(1.0, 4 * len(retried.tiles) / len(tiling.tiles))

    def drop_short_arcs(self, guess: Floats) -> bool:
        """Take from a guess any waves of which the last sweep saw only a short arc. True if any.

        Their coefficients would not suit other rows. The constant takes their mean.
        """
        layout, stats, sums = self._layout, self.stats, self.gram[0, 0]
        phases = np.flatnonzero(layout.frequencies[:, 0])
        arcs = (stats.highest[phases] - stats.lowest[phases]) * layout.frequencies[phases, 0]
        if not len(short := phases[np.abs(arcs) < _LEAST_ARC]):
            return False
        dropped = self._plans.phases[:, short].any(axis=1)
        guess[0] += guess[dropped] @ sums[layout.tables[()].entry[0, dropped]] / sums[0]
        guess[dropped] = 0.0
        return True

    def restore_response(self, guess: Floats, response: int) -> None:
        """Add the guess back to the response in `gram`."""
        restore_response(self._layout.tables[()].entry, response, guess, self.gram[0])

    def _workspace(self, tiling: Tiling) -> Workspace:
        key = tiling.exact, len(tiling.tiles)
        if (workspace := self._workspaces.get(key)) is None:
            height, width = EXACT_TILE if tiling.exact else FAST_TILE
            tile_sums = aligned_zeros(len(tiling.tiles), 2 * height * width)
            workspace = Workspace(self.gram[0], self.stats.values, *self._scratch, tile_sums)
            self._workspaces[key] = workspace
        return workspace

    def _shared(
        self, block: Block, about: Floats, guess: Guess, tiling: Tiling, workspace: Workspace
    ) -> bool:
        """Sweep, sharing the tiles with any idle threads. No tile's sums depend on who takes it.

        Each thread packs all the columns. The first has the squares, and so the statistics.
        """
        tiles = len(tiling.tiles)
        most = min(
            tiles // (_TILES_A_SLOT * self._layout.slots), tiles * block.count // _LEAST_WORK
        )
        threads = min(most, threads_for_piece()) if most > 1 and not block.linearisation else 1
        if threads == 1 or not (
            tiling.exact or threads * tiling.diagonal.max() < tiling.places.max()
        ):
            return self._sweep(block, about, guess, tiling, NO_TABLES, workspace)

        def sweep_run(number: int) -> bool:
            run = tiling.run(tiles * number // threads, tiles * (number + 1) // threads)
            own = sweeper_for(self._layout)
            stats = own.stats.values if number else workspace.stats
            scratch = Workspace(workspace.gram, stats, *own._scratch, workspace.tile_sums)
            return own._sweep(block, about, guess, run, NO_TABLES, scratch)

        return all([*in_threads(sweep_run, range(threads), threads)])

    def _sweep(
        self,
        block: Block,
        about: Floats,
        guess: Guess,
        tiling: Tiling,
        tables: Integers,
        workspace: Workspace,
    ) -> bool:
        workspace.stats[:] = block.stats.values
        rows = block.inputs, block.size, block.rows
        run = sweep.sweep if block.linearisation is None else sweep.linearising_sweep
        return run(
            *rows, about, self._packing, guess, tiling, tables, workspace, block.linearisation
        )

    @cached_property
    def _error_scratch(self) -> tuple[Floats, Floats, Floats]:
        size = (self._layout.count + 7) // 8 * 8
        return aligned_zeros(size, size), aligned_zeros(size, size), aligned_zeros(4, size)
