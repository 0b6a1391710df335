"""Exact quantiles in flat memory.

One pass's histogram shows which bin holds each wanted rank, and the next pass counts within those
bins alone. Once a histogram can hold every bit, its bins are the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from gramfit.errors import SourceError
from gramfit.passes.lookahead.histogram import Bins, Histogram, sortable

_FIRST_CAPACITY = 1 << 15  # Bins. The first pass counts every row, so merging must be cheap.
_LATER_CAPACITY = 1 << 20  # Shared by all the variables of a pass.


class QuantileSearch:
    """Closes in on some quantiles of one variable, pass by pass."""

    def __init__(self, domain: tuple[float, float] | None) -> None:
        self.probabilities: set[Fraction] = set()
        self.count = 0.0
        self._domain = domain
        self._within: Bins | None = None
        self._ranks: list[int] = []  # Among all the rows, from 0.
        self._places = np.empty(0)  # The same, among the rows of the next pass.
        self._expected = 0.0
        self._found: dict[int, float] | None = None

    @property
    def done(self) -> bool:
        return self._found is not None

    def histogram(self, searches: int) -> Histogram:
        """What the next pass is to fill, if it serves that many searches."""
        capacity = (
            _FIRST_CAPACITY
            if self._within is None
            else max(_FIRST_CAPACITY, _LATER_CAPACITY // searches)
        )
        return Histogram(capacity, self._domain, self._within)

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
            values = sortable(keys[bins]).view(np.float64)
            self._found = dict(zip(self._ranks, values.tolist(), strict=True))
            return
        kept, which = np.unique(bins, return_inverse=True)
        self._places -= ends[bins] - counts[kept].cumsum()[which]
        self._within, self._expected = (
            Bins(keys[kept] >> histogram.shift, histogram.shift),
            counts[kept].sum(),
        )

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
