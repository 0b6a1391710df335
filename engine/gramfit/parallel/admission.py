"""Back-pressure on a pass's threads, so that large sums do not multiply with them.

Only as many pieces run as their tables leave room for. Which pieces there are does not change, so
neither does any result.
"""

import threading
from concurrent.futures import CancelledError

_FEWEST_PIECES = 4  # As many as two threads have in flight.
_SPARE_BYTES = 128 << 20  # For the largest table of each piece, if there are more.


class Admission:
    """Which of a pass's pieces may run: the earliest unmerged ones, which never wait for others."""

    def __init__(self, first: int) -> None:
        self._changed = threading.Condition()
        self._first, self._largest = first, 1
        self._has_read_batch = self.is_closed = False

    @property
    def most_pieces(self) -> int:
        return max(_FEWEST_PIECES, _SPARE_BYTES // self._largest)

    def wait(self, position: int, size: int | None = 0) -> None:
        """Until there is room for this piece, if every one has a table of so many bytes.

        If the size is unknown, some piece's first batch must show it. Raises if the pass ends.
        """

        def may_run() -> bool:
            is_known = size is not None or self._has_read_batch
            return position < self._first + (self.most_pieces if is_known else _FEWEST_PIECES)

        with self._changed:
            self._largest = max(self._largest, size or 0)
            self._changed.wait_for(lambda: self.is_closed or may_run())
        if self.is_closed:
            raise CancelledError

    def batch_read(self) -> None:
        if not self._has_read_batch:
            with self._changed:
                self._has_read_batch = True
                self._changed.notify_all()

    def piece_merged(self) -> None:
        with self._changed:
            self._first += 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()
