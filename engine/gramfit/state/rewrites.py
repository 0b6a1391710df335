"""Files that hold counted rows in other bytes: compacted, sorted, split or converted.

Each file's entry has a checksum that is a sum over its rows, so the checksum of a compacted file
is the sum of those of the files that went into it.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import validity, view_values
from gramfit.base.kinds import Kind
from gramfit.design import Design
from gramfit.errors import StateError
from gramfit.formula import columns_of
from gramfit.sources.sameness import folder_of
from gramfit.state.ledger import CHECKSUM_MODULUS, Entry
from gramfit_kernels.arrays import Floats

_INSPECTED_ROWS = 32


def checked_columns(design: Design) -> tuple[str, ...]:
    """The two numeric columns that enter a file's checksum, the response first."""
    names = dict.fromkeys([*columns_of(*design.formula.responses), *design.columns])
    return tuple(name for name in names if design.columns[name] is Kind.NUMBER)[:2]


def checksum_of(data: pa.RecordBatch, columns: tuple[str, ...]) -> tuple[int, bool]:
    """The sum of a hash of each row, and whether the rows vary enough for it to identify them.

    Unrelated files of a few distinct rows, such as zeros and ones, often have equal checksums.
    """
    values = np.zeros(len(data))
    with np.errstate(all="ignore"):
        for name in columns:
            values += _numbers(data.column(name))
            values *= np.pi  # Fills the low bits of whole numbers too.
    bits = values.view(np.uint64)
    return int(bits.dot(bits)), 2 * len({*bits[:_INSPECTED_ROWS].tolist()}) > _INSPECTED_ROWS


def _numbers(column: pa.Array) -> Floats | float:
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return 0.0
    values, valid = view_values(column, column.type.to_pandas_dtype()), validity(column)
    return values if valid is None else np.where(valid, values, np.nan)


class Rewrites:
    """Takes entries a set at a time, and refuses a set with the rows of an earlier one."""

    def __init__(self, counted: Mapping[str, Entry]) -> None:
        self._folders = _by_folder(counted)

    def add(self, entries: Mapping[str, Entry], *, check: bool = True) -> None:
        for folder, new in _by_folder(entries).items():
            old = self._folders.setdefault(folder, {})
            if check and (pair := _same_rows(new, old)):
                raise StateError(
                    f"{pair[0]} holds rows of {pair[1]}, as after a rewrite or a compaction, so "
                    "they would count twice. Leave out the one or the other; a state with "
                    'per_file=True and deleted="remove" takes new files once the old are deleted. '
                    'If each file is data of its own, give duplicates="count".'
                )
            old |= new


def _by_folder(entries: Mapping[str, Entry]) -> dict[str, dict[str, Entry]]:
    folders: dict[str, dict[str, Entry]] = {}
    for key, entry in entries.items():
        if entry.checksum and entry.is_complete:
            folders.setdefault(folder_of(entry.link or key), {})[entry.link or key] = entry
    return folders


def _same_rows(new: Mapping[str, Entry], old: Mapping[str, Entry]) -> tuple[str, str] | None:
    """A new file and another, if they lie in runs of files whose checksums add up alike."""
    runs = dict(_runs(old))
    for total, name in _runs(new):
        if total in runs:
            return name, runs[total]
    # Trying every run for every file would take quadratic time, and a compacted file is large.
    largest = max(new, key=lambda name: new[name].size)
    others = {name: entry for name, entry in {**old, **new}.items() if name != largest}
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
