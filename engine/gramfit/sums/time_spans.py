"""The stretches of time in which a state that forgets has seen rows."""

from __future__ import annotations

from collections.abc import Iterable

Spans = tuple[tuple[float, float], ...]
"""In order, and apart. Each runs from a row's time to `max_gap` after the last row that follows."""


def united(spans: Iterable[tuple[float, float]]) -> Spans:
    joined: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return tuple(joined)
