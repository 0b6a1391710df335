"""Files that hold counted rows in other bytes: compacted, sorted, split or converted.

Each file's entry has a checksum that is a sum over its rows, so the checksum of a compacted file
is the sum of those of the files that went into it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import accumulate, pairwise

from gramfit.errors import StateError
from gramfit.sources.file_identity import folder_of
from gramfit.sources.partitions import keys_in
from gramfit.state.ledger import CHECKSUM_MODULUS, Entry


class Rewrites:
    """Takes entries a set at a time, and refuses a set with the rows of an earlier one."""

    def __init__(self, counted: Mapping[str, Entry]) -> None:
        self._folders: dict[str, dict[str, Entry]] = {}
        # By partition values, the checksums of runs of a folder's files, and a name from each.
        self._runs: dict[Hashable, dict[int, str]] = defaultdict(dict)
        self._unindexed: list[str] = []  # Folders whose latest files are not in `_runs` yet.
        self.add(counted, check=False)

    def add(self, entries: Mapping[str, Entry], *, check: bool = True) -> None:
        for folder, new in _by_folder(entries).items():
            runs = self._runs_in_partition_of(folder) if check else {}
            files = self._folders.setdefault(folder, {})
            files |= new
            if check and (pair := (runs and _known_run(new, runs)) or _compacted(new, files)):
                raise StateError(
                    f"{pair[0]} holds rows of {pair[1]}, as after a rewrite or a compaction, so "
                    "they would count twice. Leave out the one or the other; a state with "
                    'per_file=True and deleted="remove" takes new files once the old are deleted '
                    "from the folders that it reads. If each file is data of its own, give "
                    'duplicates="count".'
                )
            self._unindexed.append(folder)

    def _runs_in_partition_of(self, folder: str) -> dict[int, str]:
        for changed in dict.fromkeys(self._unindexed):
            self._runs[_partition(changed)].update(_runs(self._folders[changed]))
        self._unindexed.clear()
        return self._runs[_partition(folder)]


def _partition(folder: str) -> Hashable:
    return frozenset(keys_in(folder).items())


def _by_folder(entries: Mapping[str, Entry]) -> dict[str, dict[str, Entry]]:
    folders: dict[str, dict[str, Entry]] = {}
    for key, entry in entries.items():
        if entry.checksum and entry.is_complete:
            folders.setdefault(folder_of(entry.link or key), {})[entry.link or key] = entry
    return folders


def _known_run(new: Mapping[str, Entry], runs: Mapping[int, str]) -> tuple[str, str] | None:
    """A new file and another, if they lie in runs of files whose checksums add up alike."""
    return next(((name, runs[total]) for total, name in _runs(new) if total in runs), None)


def _compacted(new: Mapping[str, Entry], folder: Mapping[str, Entry]) -> tuple[str, str] | None:
    """The largest new file, and the first of any run of its neighbours that has its rows."""
    # Trying every run for every file would take quadratic time, and a compacted file is large.
    largest = max(new, key=lambda name: new[name].size)
    others = {name: entry for name, entry in folder.items() if name != largest}
    totals = [0, *accumulate(entry.checksum for entry in others.values())]
    ends = {total % CHECKSUM_MODULUS for total in totals}
    for name, start in zip(others, totals, strict=False):
        if (start + new[largest].checksum) % CHECKSUM_MODULUS in ends:
            return largest, name
    return None


def _runs(entries: Mapping[str, Entry]) -> Iterator[tuple[int, str]]:
    """The checksum of each file, and of the runs up to it and from it, with its name."""
    totals = [0, *accumulate(entry.checksum for entry in entries.values())]
    for name, (before, after) in zip(entries, pairwise(totals), strict=True):
        for total in (after - before, after, totals[-1] - before):
            yield total % CHECKSUM_MODULUS, name
