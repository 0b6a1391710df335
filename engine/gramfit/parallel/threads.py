"""Pieces reduced on this process's threads."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from itertools import count
from queue import SimpleQueue
from typing import Generic, TypeVar

from gramfit.base.futures import submit_ahead
from gramfit.parallel.cores import usable_cores as usable_cores
from gramfit.parallel.task import Parts, Reduce, Reduced, reduce_batches
from gramfit.sources.piece import Batch, Piece

V = TypeVar("V")

# How long a pass that ends early waits for its workers; one may be blocked on a silent pipe.
_GRACE_SECONDS = 0.5


def reduce_on_threads(function: Reduce[V], pieces: Iterator[Piece], threads: int) -> Parts[V]:
    """Each piece's value, in order, up to the first piece that fails."""
    if threads == 1:
        for position, piece in enumerate(pieces):
            yield reduce_batches(function, piece.batches(), position, (piece,))
        return
    window = threads + max(2, threads // 2)  # So that the other workers go on past a slow piece.
    with closing(_Workers(function, pieces)) as workers:
        workers.start(threads)
        for future in submit_ahead(workers.submit, count(), window):
            while not future.done():
                with suppress(TimeoutError):  # Ctrl-C may not interrupt an endless wait.
                    future.exception(0.1)
            if (reduced := future.result()) is None:
                return
            yield reduced
            del future, reduced  # A piece may hold decoded rows.


class _Workers(Generic[V]):
    """Threads that each take the next piece themselves, since taking one may decode it.

    Unlike a `ThreadPoolExecutor`'s, they do not keep the process from exiting.
    """

    def __init__(self, function: Reduce[V], pieces: Iterator[Piece]) -> None:
        self._function, self._pieces = function, pieces
        self._queue: SimpleQueue[tuple[int, Future[Reduced[V] | None]] | None] = SimpleQueue()
        self._taking = threading.Lock()  # So that the nth future gets the nth piece.
        self._threads: list[threading.Thread] = []
        self._closed = False

    def start(self, threads: int) -> None:
        for _ in range(threads):
            thread = threading.Thread(target=self._work, name="gramfit-scan", daemon=True)
            thread.start()
            self._threads.append(thread)

    def submit(self, position: int) -> Future[Reduced[V] | None]:
        """The future of the next piece's value, or of None if no piece is left."""
        future: Future[Reduced[V] | None] = Future()
        future.set_running_or_notify_cancel()  # Only `close` stops the work.
        self._queue.put((position, future))
        return future

    def close(self) -> None:
        self._closed = True
        for _ in self._threads:
            self._queue.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _work(self) -> None:
        while self._reduce_next():
            pass

    def _reduce_next(self) -> bool:
        """Whether there may be more to do."""
        try:
            with self._taking:
                if (submitted := self._queue.get()) is None or self._closed:
                    return False
                position, future = submitted
                piece = next(self._pieces, None)
            if piece is None:
                future.set_result(None)
                return False
            batches = self._until_closed(piece)
            future.set_result(reduce_batches(self._function, batches, position, (piece,)))
        except BaseException as error:
            future.set_exception(error)
            return False
        return True

    def _until_closed(self, piece: Piece) -> Iterator[Batch]:
        for batch in piece.batches():
            if self._closed:
                raise CancelledError
            yield batch
