"""What a pass must offer in order to reduce a source, and what reducing gives."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from gramfit.sources.piece import Batch, Piece, Request

V = TypeVar("V")
Reduce = Callable[[Iterable[Batch], int], V]  # As `Pass.reduce`.


class Pass(Protocol[V]):
    """Turns each piece into a value, and merges values. It and its values can be pickled."""

    @property
    def request(self) -> Request: ...

    def empty(self) -> V:
        """The value of no rows."""

    def reduce(self, batches: Iterable[Batch], position: int) -> V:
        """The value of the piece or partition at that index. Threads call this at the same time."""

    def merge(self, total: V, part: V) -> V:
        """The value of both. May change and return `total`, but never changes `part`."""

    def warm(self) -> None:
        """Compile the kernels, so that remote workers find them cached and do not race to."""


@dataclass(frozen=True, slots=True)
class Reduced(Generic[V]):
    """The value of some consecutive pieces, and the number of rows that they held."""

    value: V
    rows: int
    pieces: tuple[Piece, ...]


Parts = Generator[Reduced[V], None, None]  # In order. Closing it ends the reading.


def reduce_batches(
    function: Reduce[V], batches: Iterable[Batch], position: int, pieces: tuple[Piece, ...] = ()
) -> Reduced[V]:
    rows = 0

    def counted() -> Iterator[Batch]:
        nonlocal rows
        for batch in batches:
            rows += batch.held.num_rows
            yield batch

    value = function(counted(), position)
    return Reduced(value, rows, pieces)
