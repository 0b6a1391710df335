"""Exact quantiles in flat memory.

A pass counts the values by their leading bits, keeping as many bits as its room allows. That shows
which bin holds each wanted rank, and the next pass counts within those bins alone. Once a pass can
keep every bit, its bins are the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from gramfit.errors import SourceError
from gramfit.lookahead.survey import Sample
from gramfit_kernels.arrays import Floats, Integers

FIRST_ROOM = 1 << 15  # Bins. Every row is counted in the first pass, so merging must be cheap.
LATER_ROOM = 1 << 20  # Shared by all the variables of a pass.
_BUFFERED = 1 << 17
_SIEVE = 1 << 16


def _ordered(words: Integers) -> Integers:
    """The bits of floats to integers in the same order, or back."""
    keys: Integers = words >> 63
    keys &= np.iinfo(np.int64).max
    keys ^= words
    return keys


class Histogram:
    """Counts of the values inside `domain`, and in the bins `within` that had another shift."""

    def __init__(
        self,
        room: int,
        domain: tuple[float, float] | None,
        within: tuple[Integers, int] | None = None,
    ) -> None:
        self._room, self._domain, self._within = room, domain, within
        self.shift = 0
        self._keys: list[Integers] = []  # One a row.
        self._runs: list[tuple[Integers, Floats]] = []  # Keys with counts.
        self._held = 0

    def add(self, sample: Sample) -> None:
        values, repeats = sample.values, sample.repeats
        keys = _ordered(values.view(np.int64))
        chosen = None if self._within is None else _in_bins(keys, *self._within)
        if self._domain is not None:
            chosen = np.arange(len(keys)) if chosen is None else chosen
            chosen = chosen[
                (values[chosen] >= self._domain[0]) & (values[chosen] <= self._domain[1])
            ]
        if chosen is not None:
            keys, repeats = keys[chosen], None if repeats is None else repeats[chosen]
        if repeats is None:
            self._keys.append(keys)
        else:
            self._runs.append((keys, repeats))
        self._grow(len(keys))

    def absorb(self, other: Histogram) -> None:
        self.shift = max(self.shift, other.shift)
        self._keys += other._keys
        self._runs += other._runs
        self._grow(other._held)

    def _grow(self, count: int) -> None:
        self._held += count
        if self._held > 2 * self._room + _BUFFERED:
            self.counts()

    def counts(self) -> tuple[Integers, Floats]:
        """The lowest key of each bin that has rows, in order, and its count."""
        keys = np.concatenate([np.empty(0, np.int64), *self._keys])
        keys.sort()
        starts = self._bin_starts(keys)
        runs = [*self._runs, (keys[starts], np.diff(starts, append=len(keys)).astype(np.float64))]
        keys, counts = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        order = keys.argsort(kind="stable")  # Which merges sorted runs in linear time.
        keys = keys[order]
        starts = self._bin_starts(keys)
        merged = keys[starts] >> self.shift << self.shift, np.add.reduceat(counts[order], starts)
        self._keys, self._runs, self._held = [], [merged], len(starts)
        return merged

    def _bin_starts(self, keys: Integers) -> Integers:
        """Where sorted keys enter a new bin, once enough bits are dropped for the bins to fit."""
        changes = (keys[1:] ^ keys[:-1]).view(np.uint64)
        fresh = changes >= 1 << self.shift
        if np.count_nonzero(fresh) >= self._room:
            self.shift = int(np.partition(changes, -self._room)[-self._room]).bit_length()
            fresh = changes >= 1 << self.shift
        return np.flatnonzero(np.concatenate([np.ones(min(len(keys), 1), np.bool_), fresh]))


def _in_bins(keys: Integers, lowest: Integers, shift: int) -> Integers:
    """The places of the keys in these bins. A sieve on a few bits spares most of them a search."""
    sieve = np.zeros(_SIEVE, np.bool_)
    sieve[(lowest >> shift) & (_SIEVE - 1)] = True
    likely = np.flatnonzero(sieve.take((keys >> shift) & (_SIEVE - 1)))
    bins = keys[likely] >> shift << shift
    return likely[lowest.take(lowest.searchsorted(bins), mode="clip") == bins]


class Search:
    """Closes in on some quantiles of one variable, pass by pass."""

    def __init__(self, domain: tuple[float, float] | None) -> None:
        self.probabilities: set[Fraction] = set()
        self.count = 0.0
        self._domain = domain
        self._within: tuple[Integers, int] | None = None
        self._ranks: list[int] = []  # Among all the rows, from 0.
        self._places = np.empty(0)  # The same, among the rows of the next pass.
        self._expected = 0.0
        self._found: dict[int, float] | None = None

    @property
    def done(self) -> bool:
        return self._found is not None

    def histogram(self, searches: int) -> Histogram:
        """What the next pass is to fill, if it serves that many searches."""
        room = FIRST_ROOM if self._within is None else max(FIRST_ROOM, LATER_ROOM // searches)
        return Histogram(room, self._domain, self._within)

    def narrow(self, histogram: Histogram) -> None:
        keys, counts = histogram.counts()
        if self._within is None:
            self.count = float(counts.sum())
            positions = self._positions(self.probabilities) if self.count else []
            self._ranks = sorted({end(h) for h in positions for end in (math.floor, math.ceil)})
            self._places = np.array(self._ranks, np.float64)
        elif not math.isclose(counts.sum(), self._expected, rel_tol=1e-10):
            raise SourceError(
                "The source gave different rows in two passes, so its quantiles cannot be found. "
                "Fit data that does not change, or give knots=[…]."
            )
        ends = counts.cumsum()
        bins = np.minimum(ends.searchsorted(self._places, "right"), len(keys) - 1)
        if histogram.shift == 0:
            values = _ordered(keys[bins]).view(np.float64)
            self._found = dict(zip(self._ranks, values.tolist(), strict=True))
            return
        kept, which = np.unique(bins, return_inverse=True)
        self._places -= ends[bins] - counts[kept].cumsum()[which]
        self._within, self._expected = (keys[kept], histogram.shift), counts[kept].sum()

    def _positions(self, probabilities: Iterable[Fraction]) -> list[Fraction]:
        return [max(Fraction(self.count) - 1, Fraction()) * p for p in probabilities]

    def quantiles(self, probabilities: Iterable[Fraction]) -> tuple[float, ...]:
        """As R's default (type 7) defines them, rounded once."""
        found = self._found or {}
        return tuple(
            float(
                Fraction(found[math.floor(h)]) * (1 - h % 1)
                + Fraction(found[math.ceil(h)]) * (h % 1)
            )
            for h in self._positions(probabilities)
        )
