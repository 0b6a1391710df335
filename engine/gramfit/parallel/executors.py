"""Pieces reduced by a `concurrent.futures` executor or a Dask client, and merged as a tree.

Each run of FAN_IN² pieces merges as a tree, and the driver merges the runs in order. The shape
depends on nothing but the number of pieces, so all executors, of any size, give the same bits.
"""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from gramfit.parallel.job import FAN_IN, Job, Part, decode_rows, encode_rows, merge_parts
from gramfit.parallel.task import Pass
from gramfit.parallel.threads import Run, usable_cores
from gramfit.sources import Batch, FileSource, Piece, Portion, Request, Source

V = TypeVar("V")


def is_dask_client(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def is_executor(executor: object) -> bool:
    return isinstance(executor, Executor) or is_dask_client(executor)


def reduce_remotely(
    task: Pass[V], source: Source, executor: Any, threads: int | None, with_portions: bool
) -> Generator[Run[V], None, None]:
    """The value of each run of pieces, in order.

    Finding a piece's portions opens its files, so if they are wanted the workers do that too.
    """
    job = Job.pack(task)
    work = (
        _reduce_with_portions if with_portions and isinstance(source, FileSource) else reduce_piece
    )
    is_cluster = is_dask_client(executor)
    engine = _Cluster(executor, job, work) if is_cluster else _Pool(executor, job, work, task)
    pieces = _portable_pieces(source, task.request)
    window = 2 * (threads or engine.workers())
    with closing(pieces), closing(_leaves(engine, pieces, window)) as leaves:
        for run in _parents(engine, _parents(engine, leaves)):
            part = engine.fetch(run.handle)
            described = tuple(_Parcel(portions, ()) for portions in part.portions)
            yield Run(described or run.pieces, part.value, part.rows)


class _Node(NamedTuple):
    pieces: tuple[Piece, ...]
    handle: Any  # The engine's hold on their Part.


@dataclass(frozen=True)
class _Pool(Generic[V]):
    """An executor's workers cannot pass values to each other, so the driver merges."""

    executor: Executor
    job: Job[V]
    work: Callable[[Job[V], Piece, int], Part[V]]
    task: Pass[V]

    def workers(self) -> int:
        # Executors publish no size, but those of the standard library, loky and mpi4py keep this.
        return getattr(self.executor, "_max_workers", None) or usable_cores()

    def submit(self, piece: Piece, position: int) -> Any:
        return self.executor.submit(self.work, self.job, piece, position)

    def finish(self, future: Any) -> Any:
        return future.result()

    def merge(self, handles: list[Any]) -> Any:
        return merge_parts(self.task, *handles)

    def fetch(self, handle: Part[V]) -> Part[V]:
        return handle


@dataclass(frozen=True)
class _Cluster(Generic[V]):
    """Values stay on Dask's workers. Nothing is scattered, so whatever is lost can be redone."""

    client: Any
    job: Job[V]
    work: Callable[[Job[V], Piece, int], Part[V]]

    def workers(self) -> int:
        # An adaptive cluster starts with no workers, and grows only if tasks are waiting.
        return max(sum(self.client.nthreads().values()), FAN_IN**2)

    def submit(self, piece: Piece, position: int) -> Any:
        return self.client.submit(self.work, self.job, piece, position, pure=False)

    def finish(self, future: Any) -> Any:
        if future.exception() is not None:
            future.result()  # Raises it, with the worker's traceback.
        return future

    def merge(self, handles: list[Any]) -> Any:
        # Merging frees memory, so it goes ahead of new pieces.
        return self.client.submit(Job.merge, self.job, *handles, pure=False, priority=1)

    def fetch(self, handle: Any) -> Part[V]:
        part: Part[V] = handle.result()
        return part


def reduce_piece(job: Job[V], piece: Piece, position: int) -> Part[V]:
    return job.reduce(piece.batches(), position)


def _reduce_with_portions(job: Job[V], piece: Piece, position: int) -> Part[V]:
    return replace(reduce_piece(job, piece, position), portions=(piece.portions,))


def _leaves(
    engine: _Pool[V] | _Cluster[V], pieces: Iterator[Piece], window: int
) -> Generator[_Node, None, None]:
    """The finished pieces in order, with at most `window` of them in flight."""
    flying: deque[_Node] = deque()

    def land() -> _Node:
        landed = _Node(flying[0].pieces, engine.finish(flying[0].handle))
        flying.popleft()
        return landed

    try:
        position = 0
        while True:
            try:
                piece = next(pieces, None)
            except Exception:
                while flying:  # An earlier piece's error comes first.
                    yield land()
                raise
            if piece is None:
                break
            flying.append(_Node((_without_rows(piece),), engine.submit(piece, position)))
            position += 1
            if len(flying) >= window:
                yield land()
        while flying:
            yield land()
    finally:
        for node in flying:
            node.handle.cancel()


def _parents(engine: _Pool[V] | _Cluster[V], nodes: Iterator[_Node]) -> Iterator[_Node]:
    while children := list(islice(nodes, FAN_IN)):
        pieces = tuple(piece for child in children for piece in child.pieces)
        yield _Node(pieces, engine.merge([child.handle for child in children]))


@dataclass(frozen=True)
class _Parcel:
    """Rows that only the driver can reach, packed to travel."""

    portions: tuple[Portion, ...]
    contents: tuple[tuple[bytes, str, int], ...]

    def batches(self) -> Iterator[Batch]:
        for encoded, origin, first_row in self.contents:
            yield Batch(decode_rows(encoded), origin, first_row)


def _without_rows(piece: Piece) -> Piece:
    return _Parcel(piece.portions, ()) if isinstance(piece, _Parcel) else piece


def _portable_pieces(source: Source, request: Request) -> Generator[Piece, None, None]:
    """Workers read files themselves; any other rows are sent to them."""
    if isinstance(source, FileSource):
        yield from source.pieces(request, portable=True)
        return
    for piece in source.pieces(request):
        contents = tuple((encode_rows(b.data), b.origin, b.first_row) for b in piece.batches())
        yield _Parcel(piece.portions, contents)
