"""Pieces reduced by a `concurrent.futures` executor or a Dask client, and merged as a tree.

Each run of FAN_IN² pieces merges as a tree, and the driver merges the runs in order. The shape
depends on nothing but the number of pieces, so all executors, of any size, give the same bits.
"""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import Any, TypeVar

from gramfit.base.futures import submit_ahead
from gramfit.parallel.cores import usable_cores
from gramfit.parallel.job import FAN_IN, Job, decode_rows, encode_rows, merge_in_order
from gramfit.parallel.task import Parts, Pass, Reduced
from gramfit.sources import Batch, FileSource, Piece, Request, Source

V = TypeVar("V")


def is_dask_client(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def is_executor(executor: object) -> bool:
    return isinstance(executor, Executor) or is_dask_client(executor)


def reduce_remotely(
    task: Pass[V], source: Source, executor: Any, threads: int | None, with_portions: bool
) -> Parts[V]:
    """The value of each run of pieces, in order.

    Finding a piece's portions opens its files, so if they are wanted the workers do that too.
    """
    job, on_dask = Job.pack(task), is_dask_client(executor)
    submit = partial(executor.submit, pure=False) if on_dask else executor.submit

    def submit_piece(numbered: tuple[int, Piece]) -> Any:
        return submit(reduce_piece, job, *numbered, with_portions)

    cancel = methodcaller("cancel")
    window = 2 * (threads or _worker_count(executor))
    with (
        closing(_portable_pieces(source, task.request)) as pieces,
        closing(submit_ahead(submit_piece, enumerate(pieces), window, cancel)) as futures,
    ):
        if on_dask:
            # Values stay on the workers. Nothing is scattered, so whatever is lost can be redone.
            # Merging frees memory, so it goes ahead of new pieces.
            roots = _tree(partial(submit, Job.merge, job, priority=1), map(_succeeded, futures))
            yield from (root.result() for root in roots)
        else:  # An executor's workers cannot pass values to each other, so the driver merges.
            yield from _tree(partial(merge_in_order, task), (f.result() for f in futures))


def _worker_count(executor: Any) -> int:
    if is_dask_client(executor):
        # An adaptive cluster starts with no workers, and grows only if tasks are waiting.
        return max(int(sum(executor.nthreads().values())), FAN_IN**2)
    # Executors publish no size, but those of the standard library, loky and mpi4py keep this.
    return getattr(executor, "_max_workers", None) or usable_cores()


def reduce_piece(job: Job[V], position: int, piece: Piece, with_portions: bool) -> Reduced[V]:
    reduced = job.reduce(piece.batches(), position)
    return replace(reduced, pieces=(Piece.holding((), piece.portions),) if with_portions else ())


def _succeeded(future: Any) -> Any:
    """A future of Dask's once it is done, without fetching its value."""
    if future.exception() is not None:
        future.result()  # Raises it, with the worker's traceback.
    return future


def _tree(merge: Callable[..., Any], leaves: Iterator[Any]) -> Iterator[Any]:
    def parents(nodes: Iterator[Any]) -> Iterator[Any]:
        while children := list(islice(nodes, FAN_IN)):
            yield merge(*children)

    return parents(parents(leaves))


def _portable_pieces(source: Source, request: Request) -> Generator[Piece, None, None]:
    """Workers read files themselves; any other rows are sent to them."""
    if isinstance(source, FileSource):
        yield from source.pieces(request, portable=True)
        return
    for piece in source.pieces(request):
        encoded = [(encode_rows(b.data), b.origin, b.first_row) for b in piece.batches()]
        yield Piece(partial(_decoded, encoded), partial(tuple, piece.portions))


def _decoded(encoded: Sequence[tuple[bytes, str, int]]) -> Iterator[Batch]:
    return (Batch(decode_rows(data), origin, first_row) for data, origin, first_row in encoded)
