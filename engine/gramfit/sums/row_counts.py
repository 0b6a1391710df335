"""How many rows were used, and how many were left out for each reason."""

from __future__ import annotations

from collections import Counter
from typing import Self

from gramfit.errors import StateError
from gramfit.sums.time_spans import Spans, united


class RowCounts:
    """On its own, it stands for sums of no rows, which merge with those of any design."""

    def __init__(self) -> None:
        self.dropped = 0
        self.filtered = 0  # By `where`. These are not among the dropped.
        self.weightless = 0
        self.missing: Counter[str] = Counter()  # By column. A row may lack several.
        self.spans: Spans = ()  # With a half-life: of all the rows, forgotten or not.

    @property
    def n(self) -> int:
        return 0

    def copy(self) -> RowCounts:
        return RowCounts().merge_left_out(self)

    def forgotten(self) -> RowCounts:
        """These counts, with every row left out as having no weight."""
        counts = RowCounts().merge_left_out(self)
        counts.dropped += self.n
        counts.weightless += self.n
        return counts

    def merge_left_out(self, other: RowCounts, sign: int = 1) -> Self:
        """Add or subtract in place the rows that the other left out."""
        self.dropped += sign * other.dropped
        self.filtered += sign * other.filtered
        self.weightless += sign * other.weightless
        for name, count in other.missing.items():
            self.missing[name] += sign * count
        if other.spans:
            self.spans = united(self.spans + other.spans)
        if sign < 0:
            left_out = self.dropped, self.filtered, self.weightless, *self.missing.values()
            require_nonnegative(min(self.n - other.n, *left_out))
        return self


def require_nonnegative(count: int) -> None:
    if count < 0:
        raise never_added("a count would fall below zero")


def never_added(evidence: str) -> StateError:
    return StateError(
        f"The state to subtract holds rows that this one never counted: {evidence}. "
        "Subtract only a part that was added."
    )
