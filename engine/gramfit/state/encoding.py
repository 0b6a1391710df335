"""Sums to and from bytes. Kernels do not check bounds, so decoding checks everything."""

from __future__ import annotations

import json
import math
import operator
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.base import labels
from gramfit.design import Design
from gramfit.design.layout import Key
from gramfit.design.variables import Local
from gramfit.errors import StateError
from gramfit.sums.folds import Folds, check_finite
from gramfit.sums.levels import Levels
from gramfit.sums.row_counts import RowCounts
from gramfit.sums.sums import Sums, check_level_count
from gramfit.sums.time_spans import united
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Flags, Indices

STATS_ROWS = {
    "lowest": column_stats.LOWEST,
    "highest": column_stats.HIGHEST,
    "stored_error": column_stats.STORED,
    "computed_error": column_stats.COMPUTED,
    "max_block_norm": column_stats.MAX_BLOCK_NORM,
    "abs_error": column_stats.ABS_ERROR,
    "log_max_sum": column_stats.LOG_MAX_SUM,
    "log_max_rows": column_stats.LOG_MAX_ROWS,
    "block_norms": column_stats.BLOCK_NORMS,
    "block_norm_guesses": column_stats.BLOCK_NORM_GUESSES,
    "block_norm_squares": column_stats.BLOCK_NORM_SQUARES,
}
_SIZES = [
    column_stats.STORED,
    column_stats.COMPUTED,
    column_stats.MAX_BLOCK_NORM,
    column_stats.ABS_ERROR,
    column_stats.LOG_MAX_ROWS,
    column_stats.BLOCK_NORMS,
]
_LENGTH = struct.Struct("<Q")
_FLOAT, _INTEGER, _CODE = "<f8", "<i8", "<i4"
_MOST_ROWS = 2**62

Arrays = list[NDArray[Any]]


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def count_from(value: Any, most: int = _MOST_ROWS) -> int:
    require(type(value) is int and 0 <= value <= most, "a count is out of range")
    return int(value)


def list_of(kind: type, saved: Any) -> list[Any]:
    require(isinstance(saved, list) and {*map(type, saved)} <= {kind}, "a value has the wrong type")
    return saved  # type: ignore[no-any-return]


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """Report any error as damage, since bad bytes can raise almost anything."""
    try:
        yield
    except Exception as error:
        fault = str(error)[:200].partition("\n")[0].rstrip(".") or type(error).__name__
        raise StateError(
            f"{name} is damaged ({fault}). Restore it from a copy, or make it again from the data."
        ) from None


def encode(folds: Folds) -> bytes:
    check_finite(folds)
    arrays: Arrays = []
    heads = json.dumps([_head(fold, arrays) for fold in folds], separators=(",", ":")).encode()
    return b"".join([_LENGTH.pack(len(heads)), heads, *(array.tobytes() for array in arrays)])


def decode(data: bytes | memoryview, design: Design | None, count: int) -> Folds:
    with refusing_damage("The state's record of a file"):
        return folds_from(*split_block(data), design, count)


def split_block(data: bytes | memoryview) -> tuple[list[dict[str, Any]], Cursor]:
    """A block's JSON, and its arrays."""
    cursor = Cursor(data)
    return json.loads(bytes(cursor.take(*_LENGTH.unpack(cursor.take(_LENGTH.size))))), cursor


def folds_from(heads: list[Any], cursor: Cursor, design: Design | None, count: int) -> Folds:
    """The `count` folds of a block. Damage may raise any error."""
    require(len(heads) == count, "it has the wrong number of folds")
    folds = tuple(_fold(head, cursor, design) for head in heads)
    require(not cursor.left, "bytes are left over")
    return folds


class Cursor:
    """Hands out consecutive runs of bytes, and never more than there are."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)
        self.left = len(self._data)

    def take(self, size: int) -> memoryview:
        require(type(size) is int and 0 <= size <= self.left, "a size is out of range")
        start, self.left = len(self._data) - self.left, self.left - size
        return self._data[start : start + size]

    def array(self, dtype: str, *shape: int) -> NDArray[Any]:
        """An aligned copy, in the machine's byte order."""
        stored = np.frombuffer(self.take(math.prod(shape) * int(dtype[2:])), dtype)
        return stored.astype(dtype[1:]).reshape(shape)


def _head(fold: RowCounts, arrays: Arrays) -> dict[str, Any]:
    """What JSON says of the fold. Its arrays are appended."""
    head: dict[str, Any] = {
        "n": fold.n,
        "dropped": int(fold.dropped),
        "filtered": int(fold.filtered),
        "weightless": int(fold.weightless),
        "missing": {name: int(count) for name, count in sorted(fold.missing.items()) if count},
    }
    if fold.spans:
        head["spans"] = fold.spans
    if not isinstance(fold, Sums):
        return head
    if fold.design.forgetting:
        head["window"] = fold.window
    head |= {"subtracted": fold.subtracted, "stats": [*STATS_ROWS], "levels": [], "tables": []}
    arrays += [
        np.asarray(a, _FLOAT) for a in (fold.centres, fold.stats.values[[*STATS_ROWS.values()]])
    ]
    new_codes = []
    for label, levels in enumerate(fold.levels):
        used, stored = used_levels(fold, label), levels.stored
        new_codes.append(np.cumsum(used) - 1)
        if isinstance(stored, np.ndarray):
            arrays.append(np.asarray(stored[used], _INTEGER))
            head["levels"].append(len(arrays[-1]))
        else:
            head["levels"].append(
                [labels.to_plain(stored[c]) for c in np.flatnonzero(used).tolist()]
            )
    for key, table in fold.tables.items():
        rows = slice(None) if table.counts.all() else table.counts > 0
        for label, codes in zip(key, table.codes(), strict=True):
            arrays.append(new_codes[label][codes[rows]].astype(_CODE))
        values = np.asarray(table.sums[rows], _FLOAT)
        values = values.repeat(4, axis=2) if values.shape[2] == 1 else values  # The format pads.
        arrays += [np.asarray(table.counts[rows], _INTEGER), values]
        keys, _, entries = arrays[-1].shape
        head["tables"].append({"labels": key, "keys": keys, "entries": entries})
    return head


def used_levels(sums: Sums, label: int) -> Flags:
    """The levels that are saved: those with rows. A model's clusters key no table, so have none."""
    if any(label in key for key in sums.tables):
        return sums.level_counts(label) > 0
    return np.zeros(len(sums.levels[label]), np.bool_)


def _fold(head: dict[str, Any], cursor: Cursor, design: Design | None) -> RowCounts:
    left_out = RowCounts()
    left_out.dropped, left_out.filtered, left_out.weightless = (
        count_from(head[name]) for name in ("dropped", "filtered", "weightless")
    )
    left_out.missing.update({name: count_from(count) for name, count in head["missing"].items()})
    left_out.spans = united((float(start), float(end)) for start, end in head.get("spans", ()))
    if not (n := count_from(head["n"])):
        return left_out
    require(design, "it has sums but no design")
    assert design is not None
    # Laying out the tables costs the square of the columns, so first see that their sums could be
    # here. By Freiman's lemma, c monomials in d variables have (d + 1)(c - d/2) products or more.
    layout, d = design.layout, len(design.variables)
    require(8 * (d + 1) * (2 * layout.count - d) <= cursor.left, "it has too few sums")
    sums = Sums(design).merge_left_out(left_out)
    sums.subtracted = head["subtracted"] is True
    sums.window = operator.index(head["window"]) if design.forgetting else 0
    sums.centres = _finite(cursor.array(_FLOAT, layout.slots))
    require(sorted(head["stats"]) == sorted(STATS_ROWS), "its columns have other statistics")
    rows = [STATS_ROWS[name] for name in head["stats"]]
    sums.stats.values[rows] = cursor.array(_FLOAT, len(rows), layout.slots)
    _check_stats(sums)
    require(len(head["levels"]) == len(design.labels), "it has the wrong number of labels")
    listed = [_levels(design, i, saved, cursor) for i, saved in enumerate(head["levels"])]
    sums.levels, level_codes = [levels for levels, _ in listed], [codes for _, codes in listed]
    by_level: dict[int, NDArray[Any]] = {}
    for key, saved in zip(layout.tables, head["tables"], strict=True):
        _fill_table(sums, key, saved, cursor, level_codes, by_level)
        counted = sums.tables[key].counts
        require(counted.sum() == n and counted.sum(dtype=float) < 2 * n, "its counts disagree")
    weight = sums.dense[0]
    require(weight > 0 if layout.weight >= 0 else weight == float(n), "its total weight is wrong")
    return sums


def _check_stats(sums: Sums) -> None:
    """Only the extents may be infinite, as they are for a slot that has none."""
    extents = [column_stats.LOWEST, column_stats.HIGHEST]
    sound = np.isfinite(sums.stats.values)
    sound[extents] |= (
        sums.stats.values[extents] == column_stats.blank(sums.stats.values.shape[1])[extents]
    )
    require(sound.all() and sums.stats.values[_SIZES].min() >= 0, "a statistic is out of range")


def _levels(
    design: Design, label: int, saved: int | list[Any], cursor: Cursor
) -> tuple[Levels, Indices]:
    """The levels, and the code of each saved one.

    Saved spellings of one level, such as é composed and decomposed, get one code.
    """
    count = len(saved) if isinstance(saved, list) else count_from(saved)
    check_level_count(design, label, count)
    source = design.labels[label].source
    if isinstance(saved, list):
        require(len({*map(str, saved)}) == count, "a level is repeated")
        require(not isinstance(source, Local), "a spline's intervals are not numbers")
        levels = Levels()
        return levels, levels.encode([*map(labels.from_plain, saved)])
    values = cursor.array(_INTEGER, count)
    ordered = np.sort(values)
    require((ordered[1:] != ordered[:-1]).all(), "a level is repeated")
    if isinstance(source, Local):
        require(ordered[0] >= 0 and ordered[-1] < len(source.edges), "an interval is out of range")
    return Levels(values), np.arange(count, dtype=np.int32)


def _fill_table(
    sums: Sums,
    key: Key,
    saved: dict[str, Any],
    cursor: Cursor,
    level_codes: list[Indices],
    by_level: dict[int, NDArray[Any]],
) -> None:
    table, keys = sums.tables[key], count_from(saved["keys"])
    entries = table.sums.shape[2]
    padded = entries + -entries % 4
    fits = saved["labels"] == list(key) and saved["entries"] == padded and (key or keys == 1)
    require(fits, "a table does not match its formula")
    codes, counts = cursor.array(_CODE, len(key), keys), cursor.array(_INTEGER, keys)
    values = np.ascontiguousarray(_finite(cursor.array(_FLOAT, keys, 2, padded))[:, :, :entries])
    require(counts.min() > 0, "a count is out of range")
    for label, its_codes in zip(key, codes, strict=True):
        size = len(level_codes[label])
        require(its_codes.min() >= 0 and its_codes.max() < size, "a level's code is out of range")
        totals = np.zeros(size, np.int64)
        np.add.at(totals, its_codes, counts)
        agree = totals.all() and np.array_equal(totals, by_level.setdefault(label, totals))
        require(agree, "its counts by level disagree")
    rows = table.rows_for([level_codes[label][own] for label, own in zip(key, codes, strict=True)])
    if any(len(sums.levels[label]) < len(level_codes[label]) for label in key):
        table.add(rows, counts, values)
        return
    table.counts[rows], table.sums[rows] = counts, values
    require(np.count_nonzero(table.counts) == keys, "a key is repeated")


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    require(np.isfinite(values).all(), "a sum is not finite")
    return values
