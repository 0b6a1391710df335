"""Files that hold other files' rows in other bytes: compacted, sorted, split or converted.

Each file's entry has a checksum that is a sum over its rows. So a rewrite shows as two sets of
files whose checksums add up alike. All sets would be too many, so the search takes the small ones,
and runs in an order that keeps together what was written together. Where rows are distinct,
`samples` finds what that misses: scattered files, a few changed rows, and exports that overlap.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, combinations, compress, islice
from math import comb
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramfit.base.caching import cached_property
from gramfit.errors import GramfitError, StateError
from gramfit.sources import File, FileSource
from gramfit.sources.file_identity import clashing_keys
from gramfit.sources.shared_rows import Sharing, shared_records
from gramfit.sources.stores import Store
from gramfit.state.entries import current_facts
from gramfit.state.ledger import Entry
from gramfit.state.samples import Samples, may_add_up_alike
from gramfit_kernels.arrays import Floats, Integers

Entries = Mapping[str, Entry]

_NEW = -1  # In place of the number of the ledger that holds a file.
_SHORT_RUN = 32
_MOST_WITH_EVERY_RUN = 200  # Files.
_MOST_RUNS = 1 << 20
_MOST_SETS = 1 << 15
_MOST_SUSPECT_PAIRS = 1000
_MOST_REREAD_PAIRS = 4
_LEAST_UNACCEPTED_ROWS = 8  # Sampled, and shared with files outside the same ledger.
_SERIAL_DIGITS = b"0123456789abcdef"


class Rereading(NamedTuple):
    """How to read files again, for the columns that the model leaves out."""

    source_of: Callable[[File], FileSource]
    modelled: Collection[str]
    store: Store | None = None  # Which may reach the objects among them.

    def shared_records(self, *files: tuple[str, Entry]) -> Sharing:
        with suppress(GramfitError):  # As from a stray word in a column that no model has read.
            a, b = (current_facts(*file, self.store).readable for file in files)
            if a and b:
                return shared_records(self.source_of(a), self.source_of(b), self.modelled)
        return Sharing.UNKNOWN


def refuse_rewrites(ledgers: Sequence[Entries], new: Entries, rereading: Rereading) -> None:
    files = Comparison(ledgers, new, rereading)
    remedy = (
        '; a state with per_file=True and deleted="remove" takes new files once the old are '
        "deleted from the folders that it reads"
    )
    if refusal := files.rewrite_refusal(remedy) or files.overlap_refusal(remedy):
        raise StateError(refusal)


def _refusal(later: list[str], earlier: str, choice: str, remedy: str) -> str:
    return (
        f"{_listed(later)} holds rows of {earlier}, as after a rewrite or a compaction, so they "
        f"would count twice. Leave out {choice}{remedy}. If each file is data of its own, give "
        'duplicates="count".'
    )


def _listed(names: list[str]) -> str:
    """Every one, since leaving out only some would hide the rest from the search."""
    if len(names) == 1:
        return names[0]
    folder = min(names).rpartition("/")[0] + "/"
    while folder and not max(names).startswith(folder):
        folder = "".join(folder[:-1].rpartition("/")[:2])
    return f"{folder}{{{', '.join(sorted(name.removeprefix(folder) for name in names))}}}"


class Comparison:
    """The wholly counted files that have checksums. An order is a permutation of their numbers."""

    def __init__(self, ledgers: Sequence[Entries], new: Entries, rereading: Rereading) -> None:
        self._rereading = rereading
        self._keys: list[str] = []
        self._entries: list[Entry] = []
        counts = []
        for ledger in (*ledgers, new):
            known = [entry.checksum and entry.is_complete for entry in ledger.values()]
            self._keys += compress(ledger, known)
            self._entries += compress(ledger.values(), known)
            counts.append(len(known) - known.count(0))
        self._names = [e.link or key for key, e in zip(self._keys, self._entries, strict=True)]
        self._ledgers = np.repeat([*range(len(ledgers)), _NEW], counts)
        self._checksums = np.array(self._each("checksum"), np.uint64)
        self._is_varied = np.array(self._each("is_varied"), np.bool_)
        self._folders = _numbered([name.rpartition("/")[0] for name in self._names])
        # Then only runs of the later files are compared with the rest, so that it stays quick.
        later, count = np.count_nonzero(self._ledgers), len(self._names)
        self._adds_few = later <= count // 1000 and later * count <= 4 * _MOST_RUNS

    def _each(self, field: str) -> list[Any]:
        return [*map(attrgetter(field), self._entries)]

    def rewrite_refusal(self, remedy: str = "") -> str | None:
        """Names two sets of files with the same rows, unless one ledger has accepted both."""
        for later, earlier in self._rewrites():
            return _refusal(later, _listed(earlier), "all of the one or all of the other", remedy)
        return None

    def suspects(self) -> set[str]:
        """The files in any two sets whose checksums add up alike, or all if there are many such."""
        pairs = [*islice(self._rewrites(), _MOST_SUSPECT_PAIRS)]
        return {*self._names} if len(pairs) == _MOST_SUSPECT_PAIRS else {*chain(*chain(*pairs))}

    def overlap_refusal(self, remedy: str = "") -> str | None:
        """Names a file that shares many rows with others, unless all columns show other records.

        A lone other file may be an earlier snapshot of the same units, so then it takes a reading.
        """
        if not self._samples.are_shared(self._ledgers != 0):
            return None
        shared = cache(self._shared_records)
        for at, holders in islice(self._covered(), _MOST_REREAD_PAIRS):
            found = shared(*sorted([at, holders[0]]))
            if found is not Sharing.NONE and (found is not Sharing.UNKNOWN or len(holders) > 1):
                others = _listed([self._names[each] for each in holders])
                others += " and perhaps other files" * (len(holders) > 1)
                choice = "every old file or every new one"
                return _refusal([self._names[at]], others, choice, remedy)
        # If the likeliest pair is no overlap, the files share rows by design, as a panel's do.
        for later, earlier in islice(self._overlapping(), 1):
            if shared(earlier, later) is Sharing.RUN:
                choice = "one file, or delete from it the run of rows that both have"
                return _refusal([self._names[later]], self._names[earlier], choice, remedy)
        return None

    def _shared_records(self, *pair: int) -> Sharing:
        return self._rereading.shared_records(*((self._keys[at], self._entries[at]) for at in pair))

    def _covered(self) -> Iterator[tuple[int, list[int]]]:
        """As `Samples.covered`, less the accepted. Those that hold the most rows come first."""
        ledgers, names = self._ledgers, self._names
        for at, holders in self._samples.covered(self._is_varied):
            unaccepted = np.count_nonzero((ledgers[holders] != ledgers[at]) | (ledgers[at] == _NEW))
            others = [other for other, _ in Counter(holders).most_common()]
            clashes = (clashing_keys(names[at], names[other]) for other in others)
            if unaccepted >= _LEAST_UNACCEPTED_ROWS and not any(clashes):
                yield at, others

    def _overlapping(self) -> Iterator[tuple[int, int]]:
        for later, earlier in self._samples.overlapping(self._ledgers != 0):
            is_accepted = self._ledgers[later] == self._ledgers[earlier] != _NEW
            if not (is_accepted or clashing_keys(self._names[later], self._names[earlier])):
                yield later, earlier

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self._each("sample"))

    def _rewrites(self) -> Iterator[tuple[list[str], list[str]]]:
        """Pairs of sets with equal checksums, the later set first."""
        if not may_add_up_alike(self._each("sample")):
            return
        orders = self._orders() if 2 ** len(self._names) > _MOST_SETS else ()
        pairs = chain(*map(self._equal_runs, orders), self._equal_sets())
        is_first = True
        for pair in pairs if self._is_varied.any() else ():
            earlier, later = sorted(pair, key=min)
            if clashing_keys(self._names[later[0]], self._names[earlier[0]]):
                continue
            if is_first and self._agree_by_chance(later, earlier):
                self._is_varied &= ~self._samples.on_one_grid
                yield from self._rewrites()
                return
            is_first = False
            yield [self._names[at] for at in later], [self._names[at] for at in earlier]

    def _agree_by_chance(self, later: list[int], earlier: list[int]) -> bool:
        """Whether they measure a grid that others do too, and differ in other columns."""
        return (
            len(earlier) <= _MOST_REREAD_PAIRS
            and bool(self._samples.on_one_grid[later + earlier].all())
            and all(self._shared_records(at, later[0]) is Sharing.NONE for at in earlier)
        )

    def _equal_sets(self) -> Iterator[tuple[list[int], list[int]]]:
        """Among all the sets of up to as many files as `_MOST_SETS` allows, the smallest first."""
        count = len(self._names)
        by_size = [np.zeros(1, np.uint64), self._checksums]  # In the order of `combinations`.
        while (k := len(by_size)) <= count:
            if sum(map(len, by_size)) + comb(count, k) > _MOST_SETS:
                break
            tails = [by_size[-1][-comb(after, k - 1) :] for after in range(count - 1, k - 2, -1)]
            by_size.append(np.concatenate([*map(np.add, self._checksums, tails)]))
        if k == 2 < count or not (repeats := _repeats(np.concatenate(by_size[1:]))):
            return
        sets = [*chain(*(combinations(range(count), size) for size in range(1, k)))]
        for one, other in sorted(zip(*repeats, strict=True), key=max):
            ours, theirs = [*sets[one]], [*sets[other]]
            both = ours + theirs
            # Sets that share a file, or its equal, are found without it.
            are_disjoint = {*self._checksums[ours]}.isdisjoint(self._checksums[theirs])
            is_least = len(both) == 2 or are_disjoint
            is_accepted = {*self._ledgers[both]} == {self._ledgers[both[0]]} - {_NEW}
            if is_least and self._is_varied[both].any() and not is_accepted:
                yield ours, theirs

    def _orders(self) -> Iterable[Integers]:
        keys: list[Sequence[Any]] = [range(len(self._names))]
        # Names may be random, but the files of one job are written together, and to one size.
        if not self._adds_few:
            times = [stamp.partition(":")[2].zfill(20) for stamp in self._each("stamp")]
            keys += [self._names, times, self._each("size")]
        orders: dict[bytes, Integers] = {}
        for key in keys:
            order = np.array(sorted(keys[0], key=key.__getitem__), np.int64)
            order = order[np.argsort(self._folders[order], kind="stable")]
            orders[order.tobytes()] = order
        return orders.values()

    def _equal_runs(self, order: Integers) -> Iterator[tuple[list[int], list[int]]]:
        """The shortest first."""
        totals = np.zeros(len(order) + 1, np.uint64)  # Which wrap, as checksums do.
        np.cumsum(self._checksums[order], out=totals[1:])
        starts, stops = self._runs(order)
        if not (repeats := _repeats(totals[stops] - totals[starts], starts)):
            return
        one, other = repeats
        # Sorting the four ends takes away any files that the two runs share.
        a, b, c, d = np.sort([starts[one], stops[one], starts[other], stops[other]], axis=0)
        varied = np.cumsum([0, *self._is_varied[order]])
        is_varied = (varied[b] > varied[a]) | (varied[d] > varied[c])
        ledgers = self._ledgers[order]
        changes = np.cumsum([0, *(np.diff(ledgers) != 0)])
        is_accepted = (ledgers[a] == ledgers[c]) & (ledgers[a] != _NEW)
        is_accepted &= (changes[a] == changes[b - 1]) & (changes[c] == changes[d - 1])
        found = np.flatnonzero(is_varied & ~is_accepted)
        for at in found[np.argsort((b - a + d - c)[found], kind="stable")]:
            yield order[a[at] : b[at]].tolist(), order[c[at] : d[at]].tolist()

    def _runs(self, order: Integers) -> tuple[Integers, Integers]:
        """The starts and stops of the runs to compare, each once, since all would be too many.

        They are the short runs and those with an end at a chosen cut. That finds any two equal
        runs that have two of their four ends at such cuts: [a, b) = [c, d) means [a, c) = [b, d).
        """
        count = len(order)
        is_cut, longest = np.ones(count + 1, np.bool_), 0
        if self._adds_few:
            is_cut = np.convolve(np.append(self._ledgers[order] != 0, False), [1, 1])[:-1] > 0
        elif count > _MOST_WITH_EVERY_RUN:
            longest = max(4, min(_SHORT_RUN, _MOST_RUNS // count))
            is_cut[1 + np.argsort(self._changes(order))[: 2 - longest]] = False
        ends, cuts = np.arange(count + 1), np.flatnonzero(is_cut)[:, None]
        is_long = (abs(ends - cuts) > longest) & ~(is_cut & (ends < cuts))
        starts, stops = np.minimum(ends, cuts)[is_long], np.maximum(ends, cuts)[is_long]
        lengths = range(1, longest + 1)
        return (
            np.concatenate([starts, *(ends[:-length] for length in lengths)]),
            np.concatenate([stops, *(ends[length:] for length in lengths)]),
        )

    def _changes(self, order: Integers) -> Floats:
        """How much neighbours differ: in size, folder, ledger and the form of their names."""
        changes: Floats = abs(np.diff(self._log_sizes[order]))
        for traits in (self._folders, self._ledgers, self._forms):
            changes += np.diff(traits[order]) != 0
        return changes

    @cached_property
    def _log_sizes(self) -> Floats:
        return np.log1p(self._each("size"))

    @cached_property
    def _forms(self) -> Integers:
        return _numbered([os.fsencode(n).translate(None, _SERIAL_DIGITS) for n in self._names])


def _repeats(sums: NDArray[np.uint64], *ties: Integers) -> tuple[Integers, Integers] | None:
    """The places of the sums that equal their neighbours, once sorted, and of those neighbours."""
    ascending = np.sort(sums)
    if not (is_repeat := ascending[1:] == ascending[:-1]).any():
        return None
    by_sum = np.lexsort((*ties, sums))
    return by_sum[:-1][is_repeat], by_sum[1:][is_repeat]


def _numbered(values: Sequence[Hashable]) -> Integers:
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
