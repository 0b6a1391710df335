"""The progress bar, which appears only once a pass has run for a moment."""

import sys
import time
from typing import Any

from gramfit.sources.piece import Source

QUIET_SECONDS = 0.5


class Progress:
    """Counts a pass's rows on stderr. `wanted=None` means on a terminal only."""

    def __init__(self, source: Source, wanted: bool | None, label: str | None = None) -> None:
        self._source, self._label = source, label
        self._wanted = bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted
        self._due = time.monotonic() + QUIET_SECONDS
        self._rows = 0
        self._bar: Any = None

    def advance(self, rows: int) -> None:
        self._rows += rows
        if self._bar is not None:
            self._bar.update(rows)
        elif self._wanted and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._label,
                total=self._source.row_count(),
                initial=self._rows,
                unit=" rows",
                unit_scale=True,
                leave=False,
                file=sys.stderr,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
