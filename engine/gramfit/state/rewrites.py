"""Files that hold counted rows in other bytes: compacted, sorted, split or converted.

Each file's entry has a checksum that is a sum over its rows, so the checksum of a compacted file
is the sum of those of the files that went into it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from posixpath import basename
from typing import TypeVar

from gramfit.errors import StateError
from gramfit.sources.file_identity import clashing_keys, folder_of, partition_of, stem_of
from gramfit.sources.partitions import keys_in
from gramfit.state.ledger import CHECKSUM_MODULUS, Entry

K = TypeVar("K")
V = TypeVar("V")

Pair = tuple[str, str]
"""A new file, and another that has some of its rows."""


class Rewrites:
    """Takes entries a set at a time, and finds a set with the rows of an earlier one."""

    def __init__(self, counted: Mapping[str, Entry]) -> None:
        self._folders: dict[str, dict[str, Entry]] = {}
        self._layouts: dict[Hashable, dict[str, Entry]] = {}  # By the names of partition keys.
        # By partition values, the checksums of runs of a folder's files, and a name from each.
        self._runs: dict[Hashable, dict[int, str]] = defaultdict(dict)
        self._unindexed: list[str] = []  # Folders whose latest files are not in `_runs` yet.
        self.add(counted, check=False)

    def add(self, entries: Mapping[str, Entry], *, check: bool = True) -> None:
        if pair := self.enter(entries, check=check):
            raise StateError(
                rewrite_refusal(
                    pair,
                    '; a state with per_file=True and deleted="remove" takes new files once the '
                    "old are deleted from the folders that it reads",
                )
            )

    def enter(self, entries: Mapping[str, Entry], *, check: bool = True) -> Pair | None:
        """Stops at the first rewrite that it finds."""
        named = {e.link or key: e for key, e in entries.items() if e.checksum and e.is_complete}
        for folder, new in _grouped(named, folder_of).items():
            runs = self._runs_in_partition_of(folder) if check else {}
            files = self._folders.setdefault(folder, {})
            files |= new
            pairs = chain(_known_runs(new, runs), _twins(new), _compacted(new, files))
            if check and (pair := next(pairs, None)):
                return pair
            self._unindexed.append(folder)
        for layout, new in _grouped(named, _layout).items():
            self._layouts.setdefault(layout, {}).update(new)
            for pair in self._across_folders(layout, new) if check else ():
                if not clashing_keys(*pair):
                    return pair
        return None

    def _across_folders(self, layout: Hashable, new: Mapping[str, Entry]) -> Iterator[Pair]:
        """Rewrites that gather several plain folders, or partition the rows by other keys."""
        for other, files in self._layouts.items():
            if other != layout:
                yield from _known_runs(new, dict(_runs(files)))
            if other != layout or (not layout and len(self._folders) > 1):
                yield from _compacted(new, files)

    def _runs_in_partition_of(self, folder: str) -> dict[int, str]:
        for changed in dict.fromkeys(self._unindexed):
            self._runs[_partition(changed)].update(_runs(self._folders[changed]))
        self._unindexed.clear()
        return self._runs[_partition(folder)]


def rewrite_refusal(pair: Pair, other_remedy: str = "") -> str:
    return (
        f"{pair[0]} holds rows of {pair[1]}, as after a rewrite or a compaction, so they would "
        f"count twice. Leave out the one or the other{other_remedy}. If each file is data of its "
        'own, give duplicates="count".'
    )


def names_suggest_rewrite(names: Collection[str]) -> bool:
    """Whether the files have several formats or partition keys, or one stem in one partition."""
    stems = [*map(stem_of, names)]
    suffixes = (basename(name)[len(stem) :] for name, stem in zip(names, stems, strict=True))
    partitions = [*map(_partition, map(folder_of, names))]
    is_mixed = len({*suffixes}) > 1 or len({*map(_layout, names)}) > 1
    return is_mixed or len({*zip(stems, partitions, strict=True)}) < len(names)


def with_counts_that_add_up(counts: Mapping[str, int]) -> set[str]:
    """The longest file of a folder, or of all, and any run of others with as many rows."""
    found: set[str] = set()
    for group in (counts, *_grouped(counts, folder_of).values()):
        longest = max(group, key=group.__getitem__)
        shorter = [name for name, count in group.items() if 0 < count < group[longest]]
        totals = accumulate((group[name] for name in shorter), initial=0)
        ends = {total: at for at, total in enumerate(totals)}
        for total, start in ends.items():
            if stop := ends.get(total + group[longest]):
                found.update(shorter[start:stop], [longest])
    return found


@lru_cache(maxsize=1_024)
def _partition(folder: str) -> Hashable:
    return frozenset(keys_in(folder).items())


def _layout(name: str) -> Hashable:
    return frozenset(partition_of(name))


def _grouped(named: Mapping[str, V], key: Callable[[str], K]) -> dict[K, dict[str, V]]:
    groups: dict[K, dict[str, V]] = {}
    for name, value in named.items():
        groups.setdefault(key(name), {})[name] = value
    return groups


def _known_runs(new: Mapping[str, Entry], runs: Mapping[int, str]) -> Iterator[Pair]:
    """New files and others, if they lie in runs of files whose checksums add up alike."""
    if runs:
        yield from ((name, runs[total]) for total, name in _runs(new) if total in runs)


def _twins(new: Mapping[str, Entry]) -> Iterator[Pair]:
    first: dict[int, str] = {}
    for name, entry in new.items():
        if (other := first.setdefault(entry.checksum, name)) != name:
            yield name, other


def _compacted(new: Mapping[str, Entry], files: Mapping[str, Entry]) -> Iterator[Pair]:
    """The largest new file, and the first of any run of the other files that has its rows."""
    # Trying every run for every file would take quadratic time, and a compacted file is large.
    largest = max(new, key=lambda name: new[name].size)
    others = {name: entry for name, entry in files.items() if name != largest}
    totals = [0, *accumulate(entry.checksum for entry in others.values())]
    ends = {total % CHECKSUM_MODULUS for total in totals}
    for name, start in zip(others, totals, strict=False):
        if (start + new[largest].checksum) % CHECKSUM_MODULUS in ends:
            yield largest, name


def _runs(entries: Mapping[str, Entry]) -> Iterator[tuple[int, str]]:
    """The checksum of each file, and of the runs up to it and from it, with its name."""
    totals = [0, *accumulate(entry.checksum for entry in entries.values())]
    for name, (before, after) in zip(entries, pairwise(totals), strict=True):
        for total in (after - before, after, totals[-1] - before):
            yield total % CHECKSUM_MODULUS, name
