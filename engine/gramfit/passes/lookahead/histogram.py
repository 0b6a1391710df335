"""Exact counts of values by their leading bits, keeping as many bits as its capacity allows."""

from __future__ import annotations

import numpy as np

from gramfit.base import buffers
from gramfit.passes.lookahead.summaries import FiniteValues
from gramfit_kernels.arrays import Floats, Integers
from gramfit_kernels.summaries import count_bins, select_bins

_BUFFERED = 1 << 17
_SLOTS = 1 << 16
_SIEVE = 1 << 15


def sortable(words: Integers) -> Integers:
    """The bits of floats to keys that sort as the floats do, or back."""
    keys: Integers = buffers.apply(np.right_shift, words, 63, dtype=np.int64)
    keys &= np.iinfo(np.int64).max
    keys ^= words
    return keys


def _joined(parts: list[Integers]) -> Integers:
    whole = buffers.empty(sum(map(len, parts)), np.int64)
    return np.concatenate(parts, out=whole) if parts else whole


class Bins:
    """Some values of key >> shift, sorted."""

    def __init__(self, bins: Integers, shift: int) -> None:
        self._bins, self._shift, self._sieve = bins, shift, np.zeros(_SIEVE, np.bool_)
        self._sieve[bins % _SIEVE] = True

    def places_in(self, words: Integers) -> Integers:
        places = buffers.empty(len(words), np.int64)
        return places[: select_bins(words, self._shift, self._bins, self._sieve, places)]


class Histogram:
    """Counts the values inside `domain` and `within` some coarser bins, by key >> shift."""

    def __init__(
        self, capacity: int, domain: tuple[float, float] | None, within: Bins | None
    ) -> None:
        self._capacity, self._domain, self._within = capacity, domain, within
        self.shift = 0
        self._uncounted: list[Integers] = []  # One a row.
        self._counted: list[tuple[Integers, Floats]] = []  # Keys with counts.
        self._held = 0
        # Sorting every row would be slow, so once the shift is known roughly, most go in here.
        self._slots: tuple[Integers, Floats] | None = None

    def add(self, finite: FiniteValues) -> None:
        if self._domain and not self._domain[0] <= finite.low <= finite.high <= self._domain[1]:
            finite = finite.between(*self._domain)
        words, repeats = finite.values.view(np.int64), finite.repeats
        if self._within:
            places = self._within.places_in(words)
            words, repeats = words[places], None if repeats is None else repeats[places]
        elif self._slots:
            left = buffers.empty(len(words), np.int64)
            words = words[left[: count_bins(words, self.shift, *self._slots, left)]]
        if repeats is None:
            self._uncounted.append(_joined([words]))  # A view would keep its whole batch alive.
        else:
            self._counted.append((sortable(words), repeats.copy()))
        self._held += len(words)
        if self._within or repeats is not None:
            self._compact_if_large()
        elif self._held >= self._capacity * (2 if self._slots else 1):
            self._compact(self._capacity // 2)
            self._slots = np.zeros(_SLOTS, np.int64), np.zeros(_SLOTS)

    def finish(self) -> None:
        if self._slots:
            self.counts()

    def merge(self, other: Histogram) -> None:
        self.shift = max(self.shift, other.shift)
        self._uncounted += other._uncounted
        self._counted += other._counted
        self._held += other._held
        self._compact_if_large()

    def _compact_if_large(self) -> None:
        if self._held > 2 * self._capacity + _BUFFERED:
            self.counts()

    def counts(self) -> tuple[Integers, Floats]:
        """A key from each bin that has rows, in order, and the bin's count."""
        self._compact(self._capacity)
        return self._counted[0]

    def _compact(self, capacity: int) -> None:
        keys = sortable(_joined(self._uncounted))
        keys.sort()
        starts = self._bin_starts(keys, capacity)
        counted = [
            *self._counted,
            (keys[starts], np.diff(starts, append=len(keys)).astype(np.float64)),
        ]
        if self._slots:
            used = np.flatnonzero(self._slots[1] > 0)
            used = np.concatenate([used[used & 1 > 0][::-1], used[used & 1 == 0]])  # Nearly sorted.
            counted.append((self._slots[0][used], self._slots[1][used]))
        keys, counts = (np.concatenate(parts) for parts in zip(*counted, strict=True))
        order = keys.argsort(kind="stable")  # Which merges sorted runs in linear time.
        keys = keys[order]
        starts = self._bin_starts(keys, capacity)
        self._counted = [(keys[starts], np.add.reduceat(counts[order], starts))]
        self._uncounted, self._slots, self._held = [], None, len(starts)

    def _bin_starts(self, keys: Integers, capacity: int) -> Integers:
        """Where sorted keys enter a new bin, once enough bits are dropped for the bins to fit."""
        changes = buffers.apply(np.bitwise_xor, keys[1:], keys[:-1], dtype=np.int64).view(np.uint64)
        fresh = changes >= 1 << self.shift
        if np.count_nonzero(fresh) >= capacity:
            self.shift = int(np.partition(changes, -capacity)[-capacity]).bit_length()
            fresh = changes >= 1 << self.shift
        return np.flatnonzero(np.concatenate([np.ones(min(len(keys), 1), np.bool_), fresh]))
