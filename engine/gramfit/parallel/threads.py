"""An ordered, bounded map over pieces, on this process's threads."""

import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import GeneratorType
from typing import Generic, NamedTuple, TypeVar

from gramfit.sources.piece import Batch, Piece

R = TypeVar("R")

# How long a pass that ends early waits for its workers; one may be blocked on a silent pipe.
_GRACE_SECONDS = 0.5
# Where cgroup versions 2 and 1 keep a quota and its period, by the name of the controller.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_core_quotas()])


@cache
def _core_quotas() -> tuple[int, ...]:
    """The quotas, in cores, of this process's control group and of each group above it."""
    groups = dict.fromkeys(_QUOTA_FILES, "/")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    quotas = []
    for controller, names in _QUOTA_FILES.items():
        own = Path(groups[controller].lstrip("/"))
        for group in (own, *own.parents):  # A container may see its own group as the root.
            folder = Path("/sys/fs/cgroup", controller, group)
            with suppress(OSError, ValueError):  # No such group, or a quota of "max".
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(math.ceil(int(quota) / int(period)))
    return tuple(quota for quota in quotas if quota > 0)  # Version 1 writes -1 for none.


class Run(NamedTuple, Generic[R]):
    """Consecutive pieces, what they gave, and the rows that they held."""

    pieces: tuple[Piece, ...]
    value: R
    rows: int


class Counted:
    """A piece's batches, and how many rows they have given so far."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = batches
        self.rows = 0

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._batches:
            self.rows += batch.data.num_rows
            yield batch


def map_in_order(
    function: Callable[[Iterable[Batch], int], R], pieces: Iterator[Piece], threads: int
) -> Generator[Run[R], None, None]:
    """Each piece's result, in order, up to the first piece that fails."""
    if threads > 1:
        yield from _Crew(function, pieces, threads).results()
        return
    for position, piece in enumerate(pieces):
        batches = Counted(piece.batches())
        yield Run((piece,), function(batches, position), batches.rows)


def release(pieces: Iterator[Piece]) -> None:
    """End the reading now. An error's traceback would keep files open, and a database busy."""
    if isinstance(pieces, GeneratorType):
        with suppress(ValueError):  # A worker is still blocked inside it.
            pieces.close()


class _Abandoned(BaseException):
    """Unwinds a worker whose result nobody will want."""


class _Crew(Generic[R]):
    """Threads that each take the next piece, and leave its outcome under its position."""

    def __init__(
        self, function: Callable[[Iterable[Batch], int], R], pieces: Iterator[Piece], threads: int
    ) -> None:
        self._function = function
        self._pieces = pieces
        self._threads = threads
        self._taking = threading.Lock()
        self._taken = 0
        # One slot a piece from being taken to being consumed. The spare ones let the other
        # workers go on past a slow piece.
        self._slots = threading.Semaphore(threads + max(2, threads // 2))
        self._posted = threading.Condition()
        self._outcomes: dict[int, Run[R] | BaseException | None] = {}
        self._last_wanted = math.inf

    def results(self) -> Iterator[Run[R]]:
        workers: list[threading.Thread] = []
        position = 0
        try:
            for _ in range(self._threads):
                worker = threading.Thread(target=self._work, name="gramfit-scan", daemon=True)
                worker.start()
                workers.append(worker)
            while (outcome := self._collect(position)) is not None:
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome
                del outcome
                self._slots.release()
                position += 1
        finally:
            self._post(-1, None)
            self._slots.release(self._threads)
            deadline = time.monotonic() + _GRACE_SECONDS
            for worker in workers:
                worker.join(max(0.0, deadline - time.monotonic()))

    def _collect(self, position: int) -> Run[R] | BaseException | None:
        with self._posted:
            while position not in self._outcomes:
                self._posted.wait(0.1)  # Ctrl-C does not interrupt an endless wait everywhere.
            return self._outcomes.pop(position)

    def _post(self, position: int, outcome: Run[R] | BaseException | None) -> None:
        """Leave a result, an error, or None for the end. Only a result is followed by more."""
        with self._posted:
            self._outcomes[position] = outcome
            if not isinstance(outcome, Run):
                self._last_wanted = min(self._last_wanted, position)
            self._posted.notify()

    def _work(self) -> None:
        while self._slots.acquire() and self._do_next_piece():
            pass

    def _do_next_piece(self) -> bool:
        position = -1
        try:
            with self._taking:
                position = self._taken
                self._taken += 1
                piece = next(self._pieces, None) if position <= self._last_wanted else None
            if piece is None:
                self._post(position, None)
                return False
            batches = Counted(self._while_wanted(piece, position))
            self._post(position, Run((piece,), self._function(batches, position), batches.rows))
        except BaseException as error:
            self._post(position, error)
            return False
        return True

    def _while_wanted(self, piece: Piece, position: int) -> Iterator[Batch]:
        for batch in piece.batches():
            if position > self._last_wanted:
                raise _Abandoned
            yield batch
