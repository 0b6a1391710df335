"""`Reading`: an open source, and where the passes over it run."""

from dataclasses import dataclass
from typing import TypeVar

from gramfit.parallel.runner import OnMerged, Runner
from gramfit.parallel.task import Pass
from gramfit.sources import Source

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Reading:
    source: Source
    runner: Runner

    @property
    def rereadable(self) -> bool:
        return self.source.rereadable

    def reduce(self, task: Pass[V], on_merged: OnMerged[V] | None = None) -> V:
        return self.runner.reduce(task, self.source, on_merged)
