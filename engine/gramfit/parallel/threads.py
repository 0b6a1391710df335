"""Pieces reduced on this process's threads."""

import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from gramfit.base.futures import submit_ahead
from gramfit.parallel.admission import Admission
from gramfit.parallel.task import Parts, Reduce, Reduced, reduce_batches
from gramfit.sources.piece import Batch, Piece

V = TypeVar("V")
# Gets a piece's value, its error, or None if no piece is left. Far cheaper than a `Future`.
_Outcome = SimpleQueue[Reduced[V] | BaseException | None]

# How long a pass that ends early waits for its workers; one may be blocked on a silent pipe.
_GRACE_SECONDS = 0.5
# A file that takes less is mostly Python's work, which threads only slow by vying for the GIL.
_GIL_BOUND_SECONDS = 4e-4


class _Own(threading.local):
    """What a worker knows of its pass."""

    workers: "_Workers[Any] | None" = None
    position = 0


_own = _Own()


def wait_for_room(size: int | None) -> None:
    """Call this before a table grows to so many bytes, or with None if only the rows can tell.

    Only a pass's workers ever wait.
    """
    if workers := _own.workers:
        workers.admission.wait(_own.position, size)


def threads_for_piece() -> int:
    """How many threads this one's piece may use: more than 1 if others find no piece or no room."""
    if (workers := _own.workers) is None:
        return 1
    busy = min(workers.count, workers.admission.most_pieces) - workers.finished
    return workers.count // max(1, busy)


def reduce_on_threads(function: Reduce[V], pieces: Iterator[Piece], threads: int) -> Parts[V]:
    """Each piece's value, in order, up to the first piece that fails."""
    done, rest = yield from _on_this_thread(function, pieces, threads)
    if rest is None:
        return
    window = threads + max(2, threads // 2)  # So that the other workers go on past a slow piece.
    with closing(_Workers(function, rest, done)) as workers:
        workers.start(threads)
        for outcome in map(_awaited, submit_ahead(workers.submit, count(done), window)):
            if outcome is None:
                return
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome
            del outcome  # Its piece may hold decoded rows.
            workers.admission.piece_merged()


def _on_this_thread(
    function: Reduce[V], pieces: Iterator[Piece], threads: int
) -> Generator[Reduced[V], None, tuple[int, Iterator[Piece] | None]]:
    """Reduces pieces while other threads would not help. Returns their number, and any others."""
    for position, piece in enumerate(pieces):
        if threads > 1 and not piece.tiny_files:
            return position, put_back([piece], pieces)
        start = time.perf_counter()
        part = reduce_batches(function, piece.batches(), position, (piece,))
        is_slow = time.perf_counter() - start > _GIL_BOUND_SECONDS * piece.tiny_files
        yield part
        if threads > 1 and is_slow and position:  # The first may have waited for a kernel to load.
            return position + 1, pieces
    return 0, None


def put_back(stack: list[Piece], rest: Iterator[Piece]) -> Iterator[Piece]:
    while stack:  # Popped, since a piece may hold decoded rows.
        yield stack.pop()
    yield from rest


def _awaited(outcome: _Outcome[V]) -> Reduced[V] | BaseException | None:
    while True:
        with suppress(Empty):  # Ctrl-C does not interrupt an endless wait everywhere.
            return outcome.get(timeout=0.1)


class _Workers(Generic[V]):
    """Threads that each take the next piece themselves, since taking one may decode it.

    Unlike a `ThreadPoolExecutor`'s, they do not keep the process from exiting.
    """

    def __init__(self, function: Reduce[V], pieces: Iterator[Piece], first: int) -> None:
        self._function, self._pieces, self.admission = function, pieces, Admission(first)
        self._queue: SimpleQueue[tuple[int, _Outcome[V]] | None] = SimpleQueue()
        self._taking = threading.Lock()  # So that the nth outcome is that of the nth piece.
        self._threads: list[threading.Thread] = []
        self.count = self.finished = 0

    def start(self, threads: int) -> None:
        self.count = threads
        for number in range(threads):
            thread = threading.Thread(None, self._work, "gramfit-scan", [number], daemon=True)
            thread.start()
            self._threads.append(thread)

    def submit(self, position: int) -> _Outcome[V]:
        outcome: _Outcome[V] = SimpleQueue()
        self._queue.put((position, outcome))
        return outcome

    def close(self) -> None:
        self.admission.close()
        for _ in self._threads:
            self._queue.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _work(self, number: int) -> None:
        _own.workers = self
        # A thread that there is no room for ends, and with it its scratch memory.
        while number < self.admission.most_pieces and self._reduce_next():
            pass

    def _reduce_next(self) -> bool:
        """Whether there may be more to do."""
        try:
            with self._taking:
                if (submitted := self._queue.get()) is None:
                    return False
                position, outcome = submitted
                self.admission.wait(position)
                _own.position, piece = position, next(self._pieces, None)
                self.finished += piece is None
            if piece is None:
                outcome.put(None)
                return False
            batches = self._until_closed(piece)
            outcome.put(reduce_batches(self._function, batches, position, (piece,)))
        except BaseException as error:
            outcome.put(error)
            return False
        return True

    def _until_closed(self, piece: Piece) -> Iterator[Batch]:
        for batch in piece.batches():
            if self.admission.is_closed:
                raise CancelledError
            yield batch
            self.admission.batch_read()
