"""What gramfit must reach in a race, and how answers are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.contestants.by_hand import CORES
from benchmarks.peers import REFEREE
from benchmarks.problem import Answer

OURS = "gramfit"


class Timing(NamedTuple):
    wall: float  # Seconds for one operation.
    processor: float


@dataclass
class Result:
    runs: list[Timing] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)  # Each run over gramfit's in the same round.
    megabytes: float = 0.0  # The process's peak private memory, set-up included.
    answer: Answer = field(default_factory=dict)
    problem: str = ""  # Why there is no time.
    unavailable: bool = False  # The problem is a missing library, not a fault.

    @property
    def seconds(self) -> float:
        return median(run.wall for run in self.runs)

    @property
    def busy_cores(self) -> float:
        return median(run.processor / run.wall for run in self.runs)

    @property
    def ratio(self) -> float:
        return median(self.ratios)


class Target(NamedTuple):
    what: str
    bound: float
    at_least: bool
    measure: Callable[..., float]  # Of gramfit's result, then the peer's if there is one.
    peer: str | None = None

    def judge(self, results: Mapping[str, Result]) -> tuple[float, bool] | None:
        """The figure and whether it meets the bound, or None if a contestant did not run."""
        needed = [results.get(name) for name in (OURS, self.peer) if name]
        if any(result is None or result.problem for result in needed):
            return None
        figure = self.measure(*needed)
        return figure, figure >= self.bound if self.at_least else figure <= self.bound


def faster(peer: str, times: float = 1) -> Target:
    return Target(f"speed over {peer}'s", times, True, lambda a, b: b.ratio, peer)


def within(peer: str, times: float) -> Target:
    return Target(f"time over {peer}'s", times, False, lambda a, b: 1 / b.ratio, peer)


def seconds(limit: float) -> Target:
    return Target("seconds", limit, False, lambda a: a.seconds)


def seconds_beyond(peer: str, limit: float) -> Target:
    return Target(f"seconds beyond {peer}", limit, False, lambda a, b: a.seconds - b.seconds, peer)


def megabytes(limit: float) -> Target:
    return Target("private MB", limit, False, lambda a: a.megabytes)


def memory_share(peer: str, share: float) -> Target:
    what = f"memory over {peer}'s"
    return Target(what, share, False, lambda a, b: a.megabytes / b.megabytes, peer)


def serial_share(share: float) -> Target:
    """Of the wall time, supposing that either one core or all are busy at any moment."""

    def measure(ours: Result) -> float:
        return (CORES - ours.busy_cores) / max(CORES - 1, 1)

    return Target("share of the time on one thread", share, False, measure)


def correct_digits(count: float) -> Target:
    def measure(ours: Result, referee: Result) -> float:
        return shared_digits(ours.answer, referee.answer, strict=True) or 0.0

    return Target("correct digits", count, True, measure, REFEREE)


def shared_digits(answer: Answer, reference: Answer, strict: bool = False) -> float | None:
    """The digits to which the worst shared value agrees, or None if the answers share none.

    Unless strict, a value near zero is judged on the scale of its fellows.
    """
    errors = []
    for name in answer.keys() & reference.keys():
        got, wanted = np.asarray(answer[name], float), np.asarray(reference[name], float)
        if got.shape != wanted.shape or not np.isfinite([got, wanted]).all():
            return 0.0
        if name == "n":
            errors.append(float(got != wanted))
        else:
            scale = np.maximum(abs(wanted), 0 if strict else np.median(abs(wanted)))
            errors.append(np.max(abs(got - wanted) / np.maximum(scale, 1e-300)))
    return abs(float(np.log10(np.clip(max(errors), 1e-16, 1)))) if errors else None
