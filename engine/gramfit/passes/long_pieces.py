"""Fewer and longer pieces, where each would otherwise have nearly as many keys as rows.

Merging a key costs as much as summing several rows, and each table is merged on one thread.
"""

from contextlib import suppress
from dataclasses import replace

from gramfit.errors import GramfitError
from gramfit.parallel import Reading
from gramfit.passes.key_counts import KeyCountPass
from gramfit.passes.reading.reader import Reader
from gramfit.sources.batching import PIECE_ROWS
from gramfit.sums.sums import Sums

_ROWS_PER_KEY = 4
_FEWEST_PIECES = 4
_FEWEST_ROWS = 2 * PIECE_ROWS  # Of a source that is worth looking ahead in.
_SAMPLE_ROWS = 1 << 15


def in_long_pieces(reading: Reading, reader: Reader, earlier: Sums | None = None) -> Reading:
    """The keys are those of `earlier` sums of the same rows, or else estimated from the first."""
    design = reader.design
    if not ((design.absorbed or design.layout.partition) and reading.rereadable):
        return reading
    if reading.runner.executor or (rows := reading.source.row_count() or 0) < _FEWEST_ROWS:
        return reading
    if earlier is None:
        keys = _estimated_keys(reading, reader)
    else:
        keys = max(table.count_keys() for table in earlier.tables.values())
    # A power of two, so that the usual numbers of cores finish together.
    pieces = 1 << max(_FEWEST_PIECES, rows // (_ROWS_PER_KEY * keys)).bit_length() - 1
    return replace(reading, runner=replace(reading.runner, most_pieces=pieces))


def _estimated_keys(reading: Reading, reader: Reader) -> int:
    """Those of the largest table that has sums, from how often the first rows repeat a key.

    Among n rows, K equally likely keys repeat about n²/2K times: the birthday problem.
    """
    layout = reader.design.layout
    keys = [key for key, entries in layout.tables.items() if key and len(entries.pairs)]
    task = KeyCountPass(reader.of_labels(sorted(set().union(*keys))), keys)
    with suppress(GramfitError):  # The pass itself raises it, if those rows count.
        for piece in reading.source.pieces(task.request) if keys else ():
            for batch in piece.batches():
                sample = batch.with_data(batch.data.slice(0, _SAMPLE_ROWS))
                rows = len(sample.data)
                seen = max(t.size for t in task.reduce([sample], 0)[1].values())
                return max(1, rows * seen // (2 * (rows - seen) + 1))
    return 1
