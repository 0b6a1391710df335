"""`Reading`: an open source, and where the passes over it run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from gramfit.parallel.runner import Runner
from gramfit.parallel.task import Pass
from gramfit.sources import Piece, Source

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Reading:
    source: Source
    runner: Runner

    @property
    def rereadable(self) -> bool:
        return self.source.rereadable

    def reduce(
        self, task: Pass[V], on_merged: Callable[[V, tuple[Piece, ...]], None] | None = None
    ) -> V:
        return self.runner.reduce(task, self.source, on_merged)
