"""Bottom-k samples of files' rows, and the files whose rows they show to lie in others.

A sample lists, in order and with any repeats, all of a file's row hashes that lie below a bound,
and then that bound. Which rows it takes depends on their values alone, so files that share rows
share hashes, however the rows were sorted or scattered (MinHash; Broder, 1997).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gramfit_kernels.arrays import Flags, Integers
from gramfit_kernels.checksum import RESPONSE_BITS, SAMPLE_SIZE

SAMPLE_BYTES = frozenset(range(0, 8 * SAMPLE_SIZE + 1, 8))  # 0 if there is no sample.

# Independent files leave a row in just one other at most half the time, however few values rows
# have. Then matches − 3·misses reaches 24 with a chance under 10⁻⁶, by Wald's inequality.
_MISS_PENALTY = 3
_LEAST_SCORE = 24
# But two runs on one grid agree wherever the response rests, so it must vary among the matches.
_MANY_RESPONSES = 20
_LEAST_OFF_MODE = 8


def united(ours: bytes, theirs: bytes) -> bytes:
    """The sample of the rows of both."""
    if not (ours and theirs):
        return ours or theirs
    a, b = np.frombuffer(ours, np.int64), np.frombuffer(theirs, np.int64)
    words = np.sort(np.concatenate([a, b]))[:SAMPLE_SIZE]
    return words[: words.searchsorted(min(a[-1], b[-1], words[-1])) + 1].tobytes()


def covered(
    samples: Sequence[bytes], is_new: Flags, is_varied: Flags
) -> Iterator[tuple[int, list[int]]]:
    """Each file of which nearly every sampled row is in just one other, and those rows' holders.

    Later files come first. There are none unless new files share some rows.
    """
    sizes = np.fromiter(map(len, samples), np.int64, len(samples)) // 8
    words, stops = np.frombuffer(b"".join(samples), np.int64), np.cumsum(sizes)
    is_hash = np.ones(len(words), np.bool_)
    is_hash[stops[sizes > 0] - 1] = False
    ascending = np.sort(hashes := words[is_hash])
    repeated = ascending[1:][ascending[1:] == ascending[:-1]]
    if len(repeated) < _LEAST_SCORE:
        return
    files = np.repeat(np.arange(len(samples)), sizes)[is_hash]
    if not np.isin(hashes[is_new[files]], repeated).any():
        return
    holders, bounds = _other_holders(hashes, files), words[stops - 1]
    is_match, limits = holders >= 0, bounds.copy()
    # Above a holder's bound, nothing shows whether it has a row too.
    np.minimum.at(limits, files[is_match], bounds[holders[is_match]])
    is_seen = hashes < limits[files]
    scores = np.bincount(files, np.where(is_match, 1, -_MISS_PENALTY) * is_seen)
    for file in np.flatnonzero(scores >= _LEAST_SCORE)[::-1].tolist():
        own = slice(*files.searchsorted([file, file + 1]))
        is_shared = is_match[own] & is_seen[own]
        others = holders[own][is_shared].tolist()
        responses = np.bincount(hashes[own][is_shared] & RESPONSE_BITS)
        is_compaction = scores[file] == len(others) and len({*others}) > 1 and is_varied[file]
        if np.count_nonzero(responses) >= _MANY_RESPONSES or (
            is_compaction and len(others) - responses.max() >= _LEAST_OFF_MODE
        ):
            yield file, others


def _other_holders(hashes: Integers, files: Integers) -> Integers:
    """For each hash that occurs just twice, and in two files, the other file. Otherwise -1."""
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.diff(hashes[order], prepend=1, append=1))
    firsts = starts[:-1][np.diff(starts) == 2]
    one, other, holders = order[firsts], order[firsts + 1], np.full(len(hashes), -1)
    holders[one], holders[other] = files[other], files[one]
    return np.where(holders == files, -1, holders)
