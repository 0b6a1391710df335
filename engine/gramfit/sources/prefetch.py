"""Start on the next pieces of a slow store while the workers sum the present ones."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain

from gramfit.base.futures import submit_ahead
from gramfit.sources.batching import bounded_runs
from gramfit.sources.piece import Piece


def prefetched(pieces: Iterator[Piece], depth: int) -> Iterator[Piece]:
    """The same pieces, each of which can be read once."""
    fetchers = ThreadPoolExecutor(depth, thread_name_prefix="gramfit-fetch")

    def submit(piece: Piece) -> Future[Piece]:
        return fetchers.submit(_started, piece)

    try:
        yield from map(_once_started, submit_ahead(submit, pieces, depth + 1, Future.cancel))
    finally:
        fetchers.shutdown(wait=False)


def _once_started(future: Future[Piece]) -> Piece:
    """Whichever thread reads this piece does the waiting."""
    return Piece(lambda: future.result().batches(), lambda: future.result().portions)


def _started(piece: Piece) -> Piece:
    """The piece, with a bounded run of its batches read."""
    batches = piece.batches()
    first = iter(
        next(bounded_runs(batches), [])
    )  # An iterator, which frees them once they are read.
    return Piece(partial(chain, first, batches), piece.find_portions)
