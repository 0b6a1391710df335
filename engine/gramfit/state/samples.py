"""Bottom-k samples of files' rows, and the files whose rows they show to lie in others.

A sample lists, in order and with any repeats, all of a file's row hashes that lie below a bound,
and then that bound. Which rows it takes depends on their values alone, so files that share rows
share hashes, however the rows were sorted or scattered (MinHash; Broder, 1997).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gramfit.base.caching import cached_property
from gramfit_kernels.arrays import Flags, Integers
from gramfit_kernels.checksum import RESPONSE_BITS, SAMPLE_SIZE

SAMPLE_LENGTHS = frozenset(range(0, 8 * SAMPLE_SIZE + 1, 8))  # In bytes; 0 if there is no sample.

# Independent files leave a row in just one other at most half the time, however few values rows
# have. Then matches − 3·misses reaches 24 with a chance under 10⁻⁶, by Wald's inequality.
_MISS_PENALTY = 3
_LEAST_SCORE = 24
# But two runs on one grid agree wherever the response rests, so it must vary among the matches.
_MANY_RESPONSES = 20
_LEAST_OFF_MODE = 8
_LEAST_SHARED = 4  # For two files to be worth reading again.
_MOST_PAIRS = 8


def united(ours: bytes, theirs: bytes) -> bytes:
    """The sample of the rows of both."""
    if not (ours and theirs):
        return ours or theirs
    a, b = np.frombuffer(ours, np.int64), np.frombuffer(theirs, np.int64)
    words = np.sort(np.concatenate([a, b]))[:SAMPLE_SIZE]
    return words[: words.searchsorted(min(a[-1], b[-1], words[-1])) + 1].tobytes()


def may_add_up_alike(samples: Sequence[bytes]) -> bool:
    """Whether two sets of the files may hold the same rows: two samples would then begin alike."""
    return len({sample[:8] for sample in samples if len(sample) > 8}) < len(samples)


def may_share_rows(samples: Sequence[bytes]) -> bool:
    return may_add_up_alike(samples) or Samples(samples).are_shared(np.ones(len(samples), np.bool_))


class Samples:
    """The hashes of several files, which are known by their numbers."""

    def __init__(self, samples: Sequence[bytes]) -> None:
        sizes = np.fromiter(map(len, samples), np.int64, len(samples)) // 8
        words, stops = np.frombuffer(b"".join(samples), np.int64), np.cumsum(sizes)
        is_hash = np.ones(len(words), np.bool_)
        is_hash[stops[sizes > 0] - 1] = False
        self._hashes, self._bounds = words[is_hash], np.append(words, 0)[stops - 1]
        self._files = np.repeat(np.arange(len(samples)), sizes)[is_hash]

    def are_shared(self, is_new: Flags) -> bool:
        """Whether new files have enough rows in common with any others to be worth a search."""
        ascending = np.sort(self._hashes)
        repeated = ascending[1:][ascending[1:] == ascending[:-1]]
        if len(repeated) < _LEAST_SHARED:
            return False
        return bool(np.isin(self._hashes[is_new[self._files]], repeated).any())

    def covered(self, is_varied: Flags) -> Iterator[tuple[int, list[int]]]:
        """Each file whose rows are nearly all in others, or that holds nearly all of theirs.

        With it come the other holders of its sampled rows. Later files come first.
        """
        hashes, files, holders, count = self._hashes, self._files, self._holders, len(self._bounds)
        is_match, limits = holders >= 0, self._bounds.copy()
        # Above a holder's bound, nothing shows whether it has a row too.
        np.minimum.at(limits, files[is_match], self._bounds[holders[is_match]])
        is_seen = hashes < limits[files]
        scores = np.bincount(files, np.where(is_match, 1, -_MISS_PENALTY) * is_seen, count)
        # Small files have few rows below a large one's bound, so they pool their scores, each
        # less the match that brought it in.
        ones, others = np.divmod(np.unique((files * count + holders)[is_match]), count)
        pooled = np.bincount(ones, scores[others] - 1, count)
        for file in np.flatnonzero(np.maximum(scores, pooled) >= _LEAST_SCORE)[::-1].tolist():
            own = self._span(file)
            is_shared = is_match[own] & (is_seen[own] | (pooled[file] >= _LEAST_SCORE))
            found = holders[own][is_shared].tolist()
            responses = np.bincount(hashes[own][is_shared] & RESPONSE_BITS)
            is_compaction = scores[file] == len(found) and len({*found}) > 1 and is_varied[file]
            if np.count_nonzero(responses) >= _MANY_RESPONSES or (
                is_compaction and len(found) - responses.max() >= _LEAST_OFF_MODE
            ):
                yield file, found

    def overlapping(self, is_new: Flags) -> Iterator[tuple[int, int]]:
        """The pairs, later file first, that share more rows than chance gives; the most first."""
        order, count = np.argsort(self._hashes, kind="stable"), len(self._bounds)
        later, earlier = self._files[order[1:]], self._files[order[:-1]]
        # A row of a moving window is in many files. Each of them is paired with the one before.
        is_shared = (np.diff(self._hashes[order]) == 0) & (later != earlier) & is_new[later]
        pairs, shared = np.unique((later * count + earlier)[is_shared], return_counts=True)
        for at in np.argsort(-shared, kind="stable")[:_MOST_PAIRS]:
            pair = divmod(int(pairs[at]), count)
            if shared[at] >= _LEAST_SHARED and self._overlap(*pair):
                yield pair

    def _overlap(self, one: int, other: int) -> bool:
        """Of rows that occur twice, independent files would have at most half once in each."""
        ours, theirs = (self._hashes[self._span(file)] for file in (one, other))
        hashes, counts = np.unique(np.concatenate([ours, theirs]), return_counts=True)
        twice = hashes[(counts == 2) & (hashes < self._bounds[[one, other]].min())]
        shared = twice[np.isin(twice, ours) & np.isin(twice, theirs)]
        least = _LEAST_SHARED * (1 + (counts.max() > 2)) + 2 * (len(twice) - len(shared))
        off_mode = len(shared) - np.bincount(shared & RESPONSE_BITS).max(initial=0)
        return bool(len(shared) >= least and off_mode >= _LEAST_SHARED - 1)

    @cached_property
    def on_one_grid(self) -> Flags:
        """The files whose rows are distinct, and yet mostly in two others or more."""
        _, places, counts = np.unique(self._hashes, return_inverse=True, return_counts=True)
        votes = np.bincount(self._files, np.where(counts[places] > 2, 1, -1), len(self._bounds))
        votes[self._files[1:][(np.diff(self._hashes) == 0) & (np.diff(self._files) == 0)]] = 0
        return votes > 0

    def _span(self, file: int) -> slice:
        return slice(*self._files.searchsorted([file, file + 1]))

    @cached_property
    def _holders(self) -> Integers:
        """For each hash that occurs just twice, and in two files, the other file. Otherwise -1."""
        hashes, files = self._hashes, self._files
        order = np.argsort(hashes)
        starts = np.flatnonzero(np.r_[True, np.diff(hashes[order]) != 0, True])
        firsts = starts[:-1][np.diff(starts) == 2]
        one, other, holders = order[firsts], order[firsts + 1], np.full(len(hashes), -1)
        holders[one], holders[other] = files[other], files[one]
        return np.where(holders == files, -1, holders)
