"""Start on the next pieces of a slow store while the workers sum the present ones."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from gramfit.sources.batching import held_runs
from gramfit.sources.piece import Batch, Piece, Portion


def read_ahead(pieces: Iterator[Piece], depth: int) -> Iterator[Piece]:
    fetchers = ThreadPoolExecutor(depth, thread_name_prefix="gramfit-fetch")
    started: deque[Piece] = deque()
    try:
        for piece in pieces:
            started.append(_Started(piece, fetchers.submit(_head_start, piece)))
            if len(started) > depth:
                yield started.popleft()
        yield from started
    finally:
        fetchers.shutdown(wait=False)


def _head_start(piece: Piece) -> Iterator[Batch]:
    """The piece's batches, of which a bounded run has been read."""
    batches = piece.batches()
    return chain(next(held_runs(batches), []), batches)


class _Started:
    def __init__(self, piece: Piece, start: Future[Iterator[Batch]]) -> None:
        self._piece = piece
        self._start: Future[Iterator[Batch]] | None = start

    @property
    def portions(self) -> tuple[Portion, ...]:
        return self._piece.portions

    def batches(self) -> Iterator[Batch]:
        start, self._start = self._start, None
        return self._piece.batches() if start is None else start.result()
