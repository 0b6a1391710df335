"""Whether files have rows in common, found by reading them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum, auto
from itertools import groupby, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind, kind_of, without_views
from gramfit.base.labels import folded_name
from gramfit.expressions.floats import to_float64
from gramfit.sources.files import FileSource
from gramfit.sources.piece import Request
from gramfit.sources.stores import File
from gramfit_kernels.arrays import Integers
from gramfit_kernels.checksum import KEY

_SAMPLE_ROWS = 1 << 10
_LEAST_RUN = 20


def holds_rows(source: FileSource, file: File) -> bool:
    """Files without rows are all alike, without one being a copy of another."""
    request = Request(tuple(source.stored_schema(file, Request(())).names[:1]))
    return bool(request.columns) and any(map(len, _batches(source, file, request)))


def may_hold_rows_of(source: FileSource, file: File, other: File, request: Request) -> bool:
    """Whether the numbers in at least half of the other's first rows are those of a row of it."""
    first = next(filter(len, _batches(source, other, request)), None)
    unmet = sample = np.unique(_hashed(first[:_SAMPLE_ROWS])) if first else np.empty(0, np.int64)
    for batch in _batches(source, file, request):
        unmet = np.setdiff1d(unmet, _hashed(batch))
    return 2 * len(unmet) <= len(sample)


class Sharing(Enum):
    """Which rows of two files agree in every column that both have."""

    NONE = auto()
    SOME = auto()
    RUN = auto()  # Just one unbroken run of either file, as when exports overlap.
    UNKNOWN = auto()


def shared_records(a: FileSource, b: FileSource, modelled: Collection[str]) -> Sharing:
    """Of two sources of one file each.

    Unknown if they may be one grid measured twice: as many rows, and only the `modelled` columns.
    """
    ours, theirs = (each.stored_schema(each.files[0], Request(())) for each in (a, b))
    kinds = {
        field.name: {kind_of(field.type), kind_of(other.type)}
        for field, other in product(ours, theirs)
        if field.name == other.name
    }
    request = Request(tuple(name for name in kinds if Kind.OTHER not in kinds[name]))
    numbers = [name for name in kinds if kinds[name] == {Kind.NUMBER}]
    (rows, count), (others, other_count) = (_records(each, request, numbers) for each in (a, b))
    shared = {row.text for row in rows} & {row.text for row in others}
    # Above the last hash of a full sample, nothing shows whether its file has a row too.
    bound = min((s[-1].hash for s in (rows, others) if len(s) == _SAMPLE_ROWS), default=np.inf)
    marks = [
        sorted((row.position, row.text in shared) for row in sample if row.hash < bound)
        for sample in (rows, others)
    ]
    places = [[position for position, is_shared in each if is_shared] for each in marks]
    runs = min(sum(is_shared for is_shared, _ in groupby(each, itemgetter(1))) for each in marks)
    is_aligned = count == other_count and places[0] == places[1]
    if runs == 1 and len(shared) >= _LEAST_RUN and not is_aligned:
        return Sharing.RUN
    if count == other_count and {*map(folded_name, kinds)} <= {*map(folded_name, modelled)}:
        return Sharing.UNKNOWN
    return Sharing.SOME if shared else Sharing.NONE


class _Record(NamedTuple):
    hash: int  # Of its numbers.
    position: int
    text: str  # Spelt alike in any format.


def _records(source: FileSource, request: Request, numbers: list[str]) -> tuple[list[_Record], int]:
    """The rows with the least hashes, in that order, and the count of all."""
    least: list[_Record] = []
    count = 0
    for batch in _batches(source, source.files[0], request):
        hashes = _hashed(batch.select(numbers))
        bound = least[-1].hash if len(least) == _SAMPLE_ROWS else hashes.max(initial=0)
        chosen = np.flatnonzero(hashes <= bound)
        chosen = chosen[np.argsort(hashes[chosen])[:_SAMPLE_ROWS]]
        columns = (_values(without_views(column).take(chosen)) for column in batch.columns)
        texts = (repr([*map(_spelt, row)]) for row in zip(*columns, strict=True))
        found = map(_Record, hashes[chosen].tolist(), (count + chosen).tolist(), texts)
        least = sorted([*least, *found])[:_SAMPLE_ROWS]
        count += len(batch)
    return least, count


def _values(column: pa.Array) -> list[object]:
    """Times in UTC. What Python cannot hold, such as a date of infinity, counts as missing."""
    if pa.types.is_timestamp(column.type):
        column = column.view(pa.timestamp(column.type.unit))
    values: list[object] = [None] * len(column)
    for at, value in enumerate(column):
        with suppress(OverflowError, ValueError):
            values[at] = value.as_py()
    return values


def _spelt(value: object) -> str:
    """Text does not tell a date from a time, an integer from a float, or a null from a NaN."""
    if isinstance(value, Decimal):
        value = int(value) if value == int(value) else float(value)
    text = str(value).removesuffix(".0").removesuffix(" 00:00:00")
    return "" if text in ("None", "nan") else text


def _hashed(batch: pa.RecordBatch) -> Integers:
    """Of the bits of each row's numbers, so that a large one does not hide the others."""
    hashes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if kind_of(column.type) is Kind.NUMBER:
            hashes += (np.nan_to_num(to_float64(column), posinf=0, neginf=0) + 0.0).view(np.int64)
            hashes = (hashes ^ (hashes >> 32)) * KEY
    return hashes


def _batches(source: FileSource, file: File, request: Request) -> Iterator[pa.RecordBatch]:
    pieces = source.only([file]).pieces(request, portable=True)
    return (batch.data for piece in pieces for batch in piece.batches())
