"""Which files, and which of their row groups, a state has counted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gramfit.errors import StateError
from gramfit.sources.stores import SAMPLED
from gramfit.state.samples import united

Ranges = tuple[tuple[int, int], ...]
"""(start, stop) runs of a file's parts: ascending, and neither overlapping nor touching."""

Shard = tuple[int, int]
Listing = tuple[Shard, str, str]
"""A shard, and hashes of the folders that it read and of the files that it found in them."""

ID_PREFIX = "id="  # Starts the key of data in memory. No absolute path or URI starts so.
CHECKSUM_MODULUS = 2**64
_MOST_RECENT = 512


class Entry(NamedTuple):
    """What was counted of one file, or of data with an id. What is not known is empty or 0."""

    fingerprint: str
    parts: int
    ranges: Ranges
    stamp: str = ""  # The size and time, if they can show the file unchanged without opening it.
    size: int = 0  # In bytes, or for an id in rows.
    inode: int = 0
    ctime: int = 0
    portable_hash: str = ""  # `File.portable_hash`, or for an id a checksum of its rows.
    link: str = ""  # Where it is listed, if not at its key: a link, or in a moved folder.
    own_sums: tuple[bytes, ...] = ()  # With per_file: encoded, and to be added together.
    has_no_rows: bool = False  # Whether the parts in `ranges` had no row.
    checksum: int = 0  # Of a file's rows, in any order and format. See `rewrites`.
    is_varied: bool = False  # Whether its rows differ enough for no others to have the checksum.
    sample: bytes = b""  # Of its rows' hashes, as `samples` describes.
    copies: tuple[str, ...] = ()  # The stamps and paths of files found to have its contents.

    @property
    def is_complete(self) -> bool:
        return self.ranges[0] == (0, self.parts)

    @property
    def is_empty(self) -> bool:
        """Whether the whole file gave no row, so that nothing is lost or repeated with it."""
        return self.has_no_rows and self.is_complete

    @property
    def uncounted(self) -> Ranges:
        edges = [0, *(edge for run in self.ranges for edge in run), self.parts]
        return tuple((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)

    def holds(self, other: Entry) -> bool:
        """Whether it has all the other's parts."""
        return all(any(a <= c and d <= b for a, b in self.ranges) for c, d in other.ranges)

    def overlaps(self, other: Entry) -> bool:
        return any(a < d and c < b for a, b in self.ranges for c, d in other.ranges)

    def may_be_edited(self, stamp: str) -> bool:
        """Whether the fingerprint is only of samples, and the file's size or time has changed."""
        return self.fingerprint.startswith(SAMPLED) and self.stamp not in ("", stamp)

    def joined(self, other: Entry, key: str) -> Entry:
        if self.overlaps(other):
            raise StateError(
                f"Both states have counted {key}, so merging would count its rows twice. "
                "Merge only states of different data, or different shards of one split."
            )
        self._check_same_version(other, key)
        runs = sorted(self.ranges + other.ranges)
        ranges = runs[:1]
        for start, stop in runs[1:]:
            ranges.append((ranges.pop()[0] if start == ranges[-1][1] else start, stop))
        checksums = [entry.checksum for entry in (self, other) if not entry.has_no_rows]
        return self._replace(
            stamp=self.stamp if self.stamp == other.stamp else "",
            ranges=tuple(ranges),
            own_sums=self.own_sums + other.own_sums,
            has_no_rows=self.has_no_rows and other.has_no_rows,
            checksum=sum(checksums) % CHECKSUM_MODULUS if all(checksums) else 0,
            is_varied=self.is_varied or other.is_varied,
            sample=united(self.sample, other.sample),
        )

    def less(self, other: Entry, key: str) -> Entry | None:
        self._check_same_version(other, key)
        if other.stamp and self.may_be_edited(other.stamp):
            raise StateError(
                f"{key} was written to between the times that the states counted it, so they may "
                "hold different rows of it. Sum the remaining rows afresh."
            )
        if self.ranges == other.ranges:
            return None
        ranges = list(self.ranges)
        for start, stop in other.ranges:
            around = next((run for run in ranges if run[0] <= start and stop <= run[1]), None)
            if around is None:
                raise _never_counted(f"row groups of {key}")
            ranges.remove(around)
            ranges += [(a, b) for a, b in ((around[0], start), (stop, around[1])) if a < b]
        if Counter(other.own_sums) - Counter(self.own_sums):
            raise StateError(
                f"The state keeps the sums of {key} together, so a part of them cannot be taken "
                "out. Remove the whole file."
            )
        own = tuple((Counter(self.own_sums) - Counter(other.own_sums)).elements())
        return self._replace(ranges=tuple(sorted(ranges)), own_sums=own, checksum=0)

    def is_same_version(self, other: Entry) -> bool:
        hashes = ({self.fingerprint, other.fingerprint}, {self.portable_hash, other.portable_hash})
        return self.parts == other.parts and all(len(pair - {""}) < 2 for pair in hashes)

    def _check_same_version(self, other: Entry, key: str) -> None:
        if not self.is_same_version(other):
            raise StateError(
                f"The states counted different versions of {key}. Make both from the same data."
            )


def incomplete(entries: Mapping[str, Entry]) -> list[str]:
    """The keys of those not wholly counted. A file of one part is always whole."""
    return [key for key, entry in entries.items() if entry.parts > 1 and not entry.is_complete]


@dataclass(frozen=True, slots=True)
class Ledger:
    """Entries by path or id. Recent ones have their own mapping, so adding one copies few."""

    _older: Mapping[str, Entry] = field(default_factory=dict)
    shards: frozenset[Shard] = frozenset()  # Those whose updates ran to their end.
    listings: frozenset[Listing] = frozenset()
    pending: frozenset[str] = frozenset()  # The paths that an interrupted update set out to read.
    has_untracked_rows: bool = False  # Whether some may have come with neither a path nor an id.
    _recent: Mapping[str, Entry] = field(default_factory=dict)

    @property
    def entries(self) -> Mapping[str, Entry]:
        return {**self._older, **self._recent} if self._recent else self._older

    @property
    def missing_shards(self) -> list[Shard]:
        counts = sorted({count for _, count in self.shards})
        return [(i, n) for n in counts for i in range(n) if (i, n) not in self.shards]

    @property
    def shards_disagree(self) -> bool:
        """Whether the shards of a split found different files."""
        found: dict[Shard, set[str]] = {}
        for shard, _, files in self.listings:
            found.setdefault(shard, set()).add(files)
        versions = {(count, frozenset(files)) for (_, count), files in found.items()}
        return len(versions) > len({count for _, count in found})

    def equals(self, other: Ledger) -> bool:
        ours, theirs = (replace(each, _older=each.entries, _recent={}) for each in (self, other))
        return ours == theirs

    def get(self, key: str) -> Entry | None:
        return self._recent.get(key) or self._older.get(key)

    def with_entries(self, entries: Mapping[str, Entry]) -> Ledger:
        """With these in place of any under the same keys."""
        if not entries:
            return self
        older, recent = self._older, {**self._recent, **entries}
        if len(recent) > _MOST_RECENT:
            older, recent = {**older, **recent}, {}
        return Ledger(
            older, self.shards, self.listings, self.pending, self.has_untracked_rows, recent
        )

    def without(self, keys: Collection[str]) -> Ledger:
        if not keys:
            return self
        entries = dict(self.entries)
        for key in keys:
            del entries[key]
        return replace(self, _older=entries, _recent={})

    def less(self, other: Ledger) -> Ledger:
        entries = dict(self.entries)
        for key, theirs in other.entries.items():
            if key not in entries:
                raise _never_counted(key)
            if rest := entries[key].less(theirs, key):
                entries[key] = rest
            else:
                del entries[key]
        shards, listings = self.shards - other.shards, self.listings - other.listings
        untracked = self.has_untracked_rows or other.has_untracked_rows
        return Ledger(entries, shards, listings, self.pending, untracked)

    @staticmethod
    def merged(ledgers: Sequence[Ledger]) -> Ledger:
        entries: dict[str, Entry] = {}
        for ledger in ledgers:
            theirs = ledger.entries
            shared = sorted(theirs.keys() & entries.keys())
            joined = {key: entries[key].joined(theirs[key], key) for key in shared}
            entries.update(theirs)
            entries.update(joined)
        return Ledger(
            entries,
            frozenset(shard for ledger in ledgers for shard in ledger.shards),
            frozenset(listing for ledger in ledgers for listing in ledger.listings),
            frozenset(path for ledger in ledgers for path in ledger.pending),
            any(ledger.has_untracked_rows for ledger in ledgers),
        )


def _never_counted(what: str) -> StateError:
    return StateError(
        f"The state to subtract holds {what}, which this one never counted. "
        "Subtract only a part that was added."
    )
