"""Where and how a pass runs."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

from gramfit.base import limits
from gramfit.errors import FormulaError
from gramfit.parallel.executors import is_executor, reduce_remotely
from gramfit.parallel.frames import FRAMES
from gramfit.parallel.progress import Progress
from gramfit.parallel.task import Pass
from gramfit.parallel.threads import Run, map_in_order, release, usable_cores
from gramfit.sources.piece import Batch, Piece, Request, Source

V = TypeVar("V")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Runner:
    """Runs passes on `threads` threads (by default one a core), or on an executor.

    The executor is a `concurrent.futures` one or a Dask client; `threads` then says how many tasks
    it runs at once, if it does not say so itself. `progress=None` shows a bar on a terminal only.
    """

    threads: int | None = None
    executor: Any = None
    progress: bool | None = None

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

    def reduce(
        self,
        task: Pass[V],
        source: Source,
        on_merged: Callable[[V, tuple[Piece, ...]], None] | None = None,
    ) -> V:
        """The merged value of all the source's pieces.

        `on_merged` hears of the running total and the pieces just merged into it, in order and on
        the calling thread. A Dask or Spark DataFrame reports once, with no pieces.
        """
        if isinstance(source, FRAMES):
            return _reported(source.reduce(task, self.executor, self.threads), (), on_merged)
        if self.executor is not None:
            runs = reduce_remotely(task, source, self.executor, self.threads, bool(on_merged))
            return self._total(task, source, runs, on_merged)
        pieces = source.pieces(task.request)
        try:
            only, every = _look_ahead(pieces)
            if only is not None:
                return _reported(task.reduce(only.batches(), 0), (only,), on_merged)
            runs = map_in_order(task.reduce, every, self._thread_count())
            return self._total(task, source, runs, on_merged)
        finally:
            release(pieces)

    def _total(
        self,
        task: Pass[V],
        source: Source,
        runs: Generator[Run[V], None, None],
        on_merged: Callable[[V, tuple[Piece, ...]], None] | None,
    ) -> V:
        totals: list[V] = []  # None may be a value, so it cannot stand for "no total yet".
        with closing(runs), closing(Progress(source, self.progress)) as progress:
            for merged, value, rows in runs:
                totals = [task.merge(totals[0], value) if totals else value]
                _reported(totals[0], merged, on_merged)
                progress.advance(rows)
        return totals[0] if totals else task.empty()

    def each(
        self, function: Callable[[Iterable[Batch]], R], source: Source, request: Request
    ) -> Generator[R, None, None]:
        """The function's result for each piece, in order, with only a few made ahead.

        The results are wanted here, so this runs on threads even if there is an executor.
        """
        pieces = source.pieces(request)
        try:
            only, every = _look_ahead(pieces)
            if only is not None:
                yield function(only.batches())
                return
            runs = map_in_order(lambda batches, _: function(batches), every, self._thread_count())
            with closing(runs), closing(Progress(source, self.progress)) as progress:
                for _, result, rows in runs:
                    yield result
                    progress.advance(rows)
        finally:
            release(pieces)

    def _thread_count(self) -> int:
        return int(self.threads or usable_cores())


def _reported(
    total: V, pieces: tuple[Piece, ...], on_merged: Callable[[V, tuple[Piece, ...]], None] | None
) -> V:
    if on_merged is not None:
        on_merged(total, pieces)
    return total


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
    return None, _put_back([second, first], pieces)


def _put_back(stack: list[Piece], rest: Iterator[Piece]) -> Iterator[Piece]:
    while stack:  # Popped, since a piece may hold decoded rows.
        yield stack.pop()
    yield from rest


def _then_raise(first: Piece, error: Exception) -> Iterator[Piece]:
    yield first
    raise error
