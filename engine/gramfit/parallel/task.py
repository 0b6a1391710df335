"""What a pass must offer in order to be folded over a source."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from gramfit.sources.piece import Batch, Request

V = TypeVar("V")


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
