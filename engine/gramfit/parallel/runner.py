"""Where and how a pass runs."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from numbers import Integral
from types import GeneratorType
from typing import Any, TypeVar

from gramfit.base import limits
from gramfit.errors import FormulaError
from gramfit.parallel.cores import usable_cores
from gramfit.parallel.dask_spark import FRAMES
from gramfit.parallel.executors import is_executor, reduce_remotely
from gramfit.parallel.progress import Progress
from gramfit.parallel.task import Parts, Pass, Reduce, Reduced
from gramfit.parallel.threads import put_back, reduce_on_threads
from gramfit.sources.piece import Batch, Piece, Request, Source

V = TypeVar("V")
OnMerged = Callable[[V, tuple[Piece, ...]], None]


@dataclass(frozen=True, slots=True)
class Runner:
    """Runs passes on `threads` threads (by default one a core), or on an executor.

    The executor is a `concurrent.futures` one or a Dask client; `threads` then says how many tasks
    it runs at once, if it does not say so itself. `progress=None` shows a bar on a terminal only.
    """

    threads: int | None = None
    executor: Any = None
    progress: bool | None = None
    label: str | None = None  # Of the bar.
    most_pieces: int = 0  # As in `Request`, for threads.

    def __post_init__(self) -> None:
        threads: Any = self.threads
        if threads is not None and (
            isinstance(threads, bool)
            or not isinstance(threads, Integral)
            or not 1 <= int(threads) <= limits.THREADS
        ):
            raise FormulaError(
                f"threads={threads!r} is not a whole number from 1 to {limits.THREADS}. "
                "Give one, or leave it out to use every core."
            )
        if self.executor is not None and not is_executor(self.executor):
            raise FormulaError(
                f"executor= is a {type(self.executor).__name__}, which cannot run a pass. "
                "Give a concurrent.futures executor or a Dask client."
            )
        if self.progress is not None and not isinstance(self.progress, bool):
            raise FormulaError(
                f"progress={self.progress!r} is neither True nor False. "
                "Give one of them, or leave it out to see a bar on a terminal only."
            )

    def reduce(self, task: Pass[V], source: Source, on_merged: OnMerged[V] | None = None) -> V:
        """The merged value of all the source's pieces.

        `on_merged` hears of the running total and the pieces just merged into it, in order and on
        the calling thread. A Dask or Spark DataFrame reports once, with no pieces.
        """
        parts: Parts[V]
        if isinstance(source, FRAMES):
            parts = source.reduce(task, self.executor, self.threads)
        elif self.executor is not None:
            parts = reduce_remotely(task, source, self.executor, self.threads, bool(on_merged))
            parts = self._with_progress(parts, source)
        else:
            request = task.request
            if self.most_pieces:
                request = replace(request, most_pieces=self.most_pieces)
            parts = self._reduce_here(task.reduce, source, request)
        totals: list[V] = []  # None may be a value, so it cannot stand for "no total yet".
        try:
            for part in parts:
                totals = [task.merge(totals[0], part.value) if totals else part.value]
                if on_merged is not None:
                    on_merged(totals[0], part.pieces)
                del part  # Or it would be held while the next is awaited.
        finally:
            parts.close()
        return totals[0] if totals else task.empty()

    def each(
        self, function: Callable[[Iterable[Batch]], V], source: Source, request: Request
    ) -> Generator[V, None, None]:
        """The function's result for each piece, in order, with only a few made ahead.

        The results are wanted here, so this runs on threads even if there is an executor.
        """
        with closing(self._reduce_here(lambda rows, _: function(rows), source, request)) as parts:
            yield from (part.value for part in parts)

    def _reduce_here(self, function: Reduce[V], source: Source, request: Request) -> Parts[V]:
        pieces = source.pieces(request)
        try:
            only, every = _look_ahead(pieces)
            if only is not None:  # With no threads and no bar, so nothing counts its rows.
                yield Reduced(function(only.batches(), 0), 0, (only,))
            else:
                parts = reduce_on_threads(function, every, int(self.threads or usable_cores()))
                yield from self._with_progress(parts, source)
        finally:
            # An error's traceback would keep files open, and a database busy.
            if isinstance(pieces, GeneratorType):
                with suppress(ValueError):  # A worker is still blocked inside it.
                    pieces.close()

    def _with_progress(self, parts: Parts[V], source: Source) -> Parts[V]:
        with closing(parts), closing(Progress(source, self.progress, self.label)) as progress:
            for part in parts:
                yield part
                progress.advance(part.rows)
                del part


def _look_ahead(pieces: Iterator[Piece]) -> tuple[Piece | None, Iterator[Piece]]:
    """The only piece, if there is just one; otherwise None and all the pieces."""
    first = next(pieces, None)
    if first is None:
        return None, pieces
    try:
        second = next(pieces, None)
    except Exception as error:
        return None, _then_raise(first, error)
    if second is None:
        return first, pieces
    return None, put_back([second, first], pieces)


def _then_raise(first: Piece, error: Exception) -> Iterator[Piece]:
    yield first
    raise error
