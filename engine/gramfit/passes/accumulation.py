"""Summing the blocks of one piece, each with the kernel that its own rows allow."""

import functools
from enum import Enum
from typing import NoReturn

import numpy as np

from gramfit.design import Design
from gramfit.errors import DataError
from gramfit.formula import name_of
from gramfit.parallel.threads import wait_for_room
from gramfit.passes.block_pass import Reducer
from gramfit.passes.keyed import KeyedAccumulation
from gramfit.passes.origin import Origin
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.sweeper import NO_TABLES, ErrorEstimate, sweeper_for
from gramfit.sources.piece import Batch
from gramfit.sums.centring import Move
from gramfit.sums.sums import Sums
from gramfit.sums.time_spans import united
from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.packing import BLOCK
from gramfit_kernels.sweep import Guess

# The most error, as a fraction of a standard error, that the fast kernel may leave in a batch.
TOLERANCE = 2e-12
_FEWEST_FAST_COLUMNS = 5  # Below this the exact kernel is as quick.
_SMALL_WORK = 1 << 22  # Rows times columns², which the exact kernel does in about a millisecond.
_FEWEST_FAST_ROWS = 4096
_TRIAL_MARGIN = 4  # A trial's few rows make the columns look more collinear than they are.
_MANY_COLUMNS = 40  # With fewer, a short block's fixed costs show.
_TRIAL_RUN = 8  # Neighbouring rows that a trial takes together, for they share a cache line.


class KernelPolicy(Enum):
    """When a batch may keep the fast kernel's sums."""

    EXACT = "never"
    ROUNDED = "always, unchecked and with no guess, for sums that need only a few digits"
    BY_BATCH = "if they would serve for that batch alone"
    # Sorted rows make each batch cover a sliver of a long period, though the whole is well spread.
    IN_THE_END = "likewise, or if it has harmonics; the caller checks the total and can read again"


_WITHOUT_GUESS = KernelPolicy.EXACT, KernelPolicy.ROUNDED


class Accumulation(Reducer[Sums]):
    """Takes a reader's blocks on one thread, then gives their sums."""

    def __init__(
        self,
        reader: Reader,
        policy: KernelPolicy = KernelPolicy.BY_BATCH,
        position: int = 0,
        centres: Floats | None = None,
        origin: Origin | None = None,
    ) -> None:
        """Keeps `centres` if they lie near the rows, so that merging need not recentre.

        An origin's are always kept.
        """
        self.reader, self._design, layout = reader, reader.design, reader.design.layout
        if layout.partition or self._design.absorbed:
            wait_for_room(None)  # Now, so as not to wait with a batch in hand.
        self._recentre = origin.recentring(reader) if origin else None
        centres = origin.centres_in(layout) if origin else centres
        self._earlier: Sums | None = None
        self._coded_as = origin.coded_as if origin else None
        self._new_sums = self._coded_as.without_rows if self._coded_as else Sums
        # The latest blocks, which share a centre.
        self._current = self._new_sums(self._design, centres)
        self._sweeper, self._policy = sweeper_for(layout), policy
        self._keyed: KeyedAccumulation | None = None
        self._seed, self._rows = position << 40, 0
        self._guess: Floats | None = None  # Coefficients that suited the last batch,
        self._guess_centres = self._current.centres if origin else layout.origins  # about these.
        self._step = BLOCK  # The rows that the fast kernel sums at a time.
        self._failures = self._wait = 0  # Exponential back-off from the fast kernel, in blocks.
        # Whether to look for NaNs before summing. A keyed table could not give them back.
        self._screens = bool(reader.labels)

    def read(self, batch: Batch) -> Block:
        """Looks for NaNs only once the sums have met one, for then there are likely more."""
        block = self.reader.read(batch, screen=self._screens)
        if not self._try_add(block):
            self._screens, block = True, self.reader.read(batch)
            self._try_add(block)
        if block.count < block.size:
            self.count_dropped(block)
        return block

    def add(self, block: Block) -> None:
        self._try_add(block)

    def _try_add(self, block: Block) -> bool:
        """Add the block's rows. Returns False, changing nothing, if it needs screening first."""
        if block.shown:
            self._current.learn(block.shown)
        if not block.count:
            return True
        if block.window != self._current.window:
            self._begin(self._current.centres, block.window)
        block = self._recentre(block) if self._recentre else block
        done = (self._suits_fast(block) and self._add_fast(block)) or self._add_without_guess(block)
        self._rows += done * block.count
        return done

    def count_dropped(self, block: Block) -> None:
        sums = self._current
        sums.dropped += block.size - block.count - block.filtered
        sums.filtered += block.filtered
        sums.weightless += block.weightless
        sums.missing.update(block.missing)
        sums.spans = united(sums.spans + block.spans)

    @property
    def parts(self) -> list[Sums]:
        """The unfinished sums, for judging their size."""
        return [self._current] if self._earlier is None else [self._earlier, self._current]

    def finish(self) -> Sums:
        if self._keyed:
            self._keyed.finish()
        return self._current if self._earlier is None else self._earlier.merge(self._current)

    def _suits_fast(self, block: Block) -> bool:
        count = self._design.layout.count
        if block.count < max(_FEWEST_FAST_ROWS, 4 * count) or self._policy in _WITHOUT_GUESS:
            return False
        self._wait -= 1
        is_large = (self._rows + block.count) * count**2 >= _SMALL_WORK
        return is_large and self._wait < 0 and _can_be_fast(self._design)

    def _add_fast(self, block: Block) -> bool:
        """Sum the residuals of a guessed fit, as in iterative refinement. False if too inexact."""
        sweeper, layout = self._sweeper, self._design.layout
        response = self._design.responses[0] + 1
        is_checked_later = self._policy is KernelPolicy.IN_THE_END and sweeper.has_waves
        tolerance = 1.0 if is_checked_later else TOLERANCE
        centres = sweeper.centres(block, self._guess_centres, exact=False)
        guess, seed = self._guess, self._seed + self._rows
        tries, retry = 1, sweeper.cost_of_retry(response)

        def sweep(rows: Block, guess: Floats, again: bool = False) -> ErrorEstimate | None:
            given = Guess(guess, response, seed, self._step)
            estimate = sweeper.fast(rows, centres, given, again=again)
            if is_checked_later and estimate and sweeper.drop_short_arcs(estimate.guess):
                # The times are sorted. Shorter blocks have less error, as a guess would.
                self._step = BLOCK // 8 * (2 if layout.count >= _MANY_COLUMNS else 3)
            return estimate

        if guess is not None and centres is not self._guess_centres:
            guess[response] = -1.0
            guess = Move(layout, centres, self._guess_centres).pull_back(guess)
            guess[response] = 0.0
        elif guess is None and (trial := _trial_rows(block, layout.count, retry)) is not None:
            estimate = sweep(trial, sweeper.no_guess)
            if estimate is None:
                return False
            guess, tries = estimate.guess, int(estimate.forecast <= _TRIAL_MARGIN * tolerance)
        elif guess is None:
            guess, tries = sweeper.no_guess, 2  # The block is its own trial.
        self._guess, self._guess_centres = None, centres
        for attempt in range(tries):
            if (estimate := sweep(block, guess, attempt > 0)) is None:
                return False
            if estimate.error <= tolerance:
                self._guess, self._failures = estimate.guess, 0
                sweeper.restore_response(guess, response)
                self._commit(block, centres)
                if block.labels:  # They key no table, but a second pass needs their levels.
                    self._count_keys(block)
                return True
            if not estimate.forecast <= tolerance:
                break
            guess = estimate.guess
        self._failures += 1
        self._wait = 2**self._failures - 2
        return False

    def _add_without_guess(self, block: Block) -> bool:
        centres = self._sweeper.centres(block, self._current.centres, exact=True)
        tables, pooled = NO_TABLES, False
        if block.labels:
            self._centre_on(centres)
            tables, pooled = self._count_keys(block)
        exact = self._policy is not KernelPolicy.ROUNDED
        if not self._sweeper.without_guess(block, centres, tables, pooled, exact=exact):
            if not block.screened:
                return False
            self._refuse_overflow()
        self._commit(block, centres)
        return True

    def _count_keys(self, block: Block) -> tuple[Integers, bool]:
        if self._keyed is None:
            precoded = self._coded_as is not None
            self._keyed = KeyedAccumulation(self._current, self.reader, precoded=precoded)
        return self._keyed.prepare(block)

    def _centre_on(self, centres: Floats) -> None:
        """Begin new sums if the centres change, since moving the old ones each time would cost."""
        current = self._current
        if centres is not current.centres and centres.tobytes() != current.centres.tobytes():
            self._begin(centres, current.window)

    def _begin(self, centres: Floats, window: int) -> None:
        if self._rows:
            self._earlier, self._keyed = self.finish(), None
            self._current = self._new_sums(self._current.design, centres)
        self._current.centres, self._current.window = centres, window

    def _commit(self, block: Block, centres: Floats) -> None:
        self._centre_on(centres)
        self._current.tables[()].add_dense(block.count, self._sweeper.gram)
        self._current.stats.merge(self._sweeper.stats)

    def _refuse_overflow(self) -> NoReturn:
        extents = self._sweeper.stats.extents
        sizes = {
            s: np.abs(extents[:, slot]).max() for s, slot in self._design.layout.inputs.items()
        }
        source = max(sizes, key=lambda s: sizes[s])
        name = name_of(source.expression)
        raise DataError(
            f"{name} reaches {sizes[source]:.3g}, so its products overflow. Rescale the column, or "
            "leave such rows out with where=."
        )


def _can_be_fast(design: Design) -> bool:
    """Whether the sums are one dense matrix, with one response that is in no term."""
    layout = design.layout
    if len(layout.tables) > 1 or len(design.responses) > 1 or layout.count < _FEWEST_FAST_COLUMNS:
        return False
    return not (layout.powered[design.responses[0] + 1] or design.forgetting)


def _trial_rows(block: Block, columns: int, retry: float) -> Block | None:
    """Enough rows, from all over the block, for a first guess.

    None if that is much of it, or more than the fraction that a `retry` of it would cost.
    """
    runs = max(1024, 5 * columns // 2) // _TRIAL_RUN
    if runs * _TRIAL_RUN > min(1 / 3, retry) * block.count:
        return None
    return block.part(_spread_runs(runs, block.count))


@functools.lru_cache(maxsize=8)
def _spread_runs(runs: int, rows: int) -> Indices:
    starts = np.arange(runs) * (rows // _TRIAL_RUN) // runs * _TRIAL_RUN
    return (starts[:, None] + np.arange(_TRIAL_RUN)).astype(np.int32).ravel()
