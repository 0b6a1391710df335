"""What every source offers: a schema, and pieces that yield Arrow batches."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import pyarrow as pa

from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind
from gramfit.base.labels import folded_name
from gramfit.formula.syntax import Expression
from gramfit_kernels.arrays import Integers

# Of a time's field: the distinct offsets that its text spelt, such as b"+01:00,+02:00".
OFFSETS_KEY = b"gramfit.offsets"
# Of a number's field: b"," if its cells showed a decimal comma, b"?" if a point was a guess.
DECIMAL_KEY = b"gramfit.decimal"

# Of a field: that it is null only because the files lack it.
_ABSENT_KEY = b"gramfit.absent"

OpenStream = Callable[[], pa.NativeFile]
ReadBatches = Callable[[], Iterator["Batch"]]


def absent_field(name: str) -> pa.Field:
    return pa.field(name, pa.null(), metadata={_ABSENT_KEY: b""})


def is_absent(column: pa.Field) -> bool:
    return _ABSENT_KEY in (column.metadata or ())


def without_absent(schema: pa.Schema) -> pa.Schema:
    if pa.null() not in schema.types:
        return schema
    return pa.schema(column for column in schema if not is_absent(column))


@dataclass(frozen=True, slots=True)
class Request:
    """What a pass wants from a source."""

    columns: tuple[str, ...]
    # How the model uses a column, where it knows. Text files parse by it, so that `007` stays a
    # label and a stray word in a number is an error; typed sources may ignore it.
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    # Lets a source skip partitions and row groups that cannot match; the pass still filters rows.
    where: Expression | None = None
    # Columns of their own, which never stand in for a name that differs from theirs only by case.
    others: frozenset[str] = frozenset()
    # Times whose local clock the model reads. Text files then report the offsets that they meet.
    local_times: frozenset[str] = frozenset()
    # Columns that are only copied to the output, and so keep their stored types.
    kept: frozenset[str] = frozenset()
    # If not 0, a source that can do so without holding rows cuts no more than about so many pieces.
    most_pieces: int = 0

    def without(self, names: Collection[str]) -> "Request":
        """The request for its other columns, for which none of these may then stand in."""
        if not names:
            return self
        columns = tuple(name for name in self.columns if name not in names)
        return replace(self, columns=columns, others=self.others.union(names))

    def renamed(self, stored: Sequence[str]) -> list[str]:
        """The stored names, with the requested spelling for any that differs only by case."""
        names = list(stored)
        if absent := set(self.columns).difference(names):
            taken = self.others.union(self.columns)
            stand_ins = _by_folded_name(name for name in names if name not in taken)
            for folded, wanted in _by_folded_name(absent).items():
                if len(wanted) == len(found := stand_ins.get(folded, [])) == 1:
                    names[names.index(found[0])] = wanted[0]
        return names


def _by_folded_name(names: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name in names:
        grouped.setdefault(folded_name(name), []).append(name)
    return grouped


@dataclass(frozen=True)
class Strided:
    """Numbers with no nulls that kernels can read where they lie, though Arrow needs a copy."""

    schema: pa.Schema
    num_rows: int
    addresses: Integers  # Of each column's first value.
    steps: Integers  # The words between the rows of a float64 column, or 0 if one has no gaps.
    copy: Callable[[], pa.RecordBatch]  # It keeps the memory alive.

    @cached_property
    def copied(self) -> pa.RecordBatch:
        return self.copy()


@dataclass(slots=True)
class Batch:
    """Rows holding exactly the requested columns, in the requested order, and where they lie."""

    held: pa.RecordBatch | Strided
    origin: str  # A file's name, free of credentials, or words such as "the table".
    first_row: int  # Counted from 0 within the origin.

    @property
    def data(self) -> pa.RecordBatch:
        return self.held.copied if isinstance(self.held, Strided) else self.held

    def with_data(self, data: pa.RecordBatch) -> "Batch":
        return Batch(data, self.origin, self.first_row)


class Portion(NamedTuple):
    """The parts of one file that a piece covers, for the ledger."""

    path: str  # Absolute, or a URI free of credentials.
    fingerprint: str
    start: int  # Parts are row groups; a file without them is one part.
    stop: int
    parts: int  # In the whole file.


@dataclass(frozen=True, slots=True)
class Piece:
    """A bounded run of rows, cut the same way whatever the number of threads.

    Nothing is read until its functions are called. It can be pickled if they can.
    """

    batches: ReadBatches
    find_portions: Callable[[], tuple[Portion, ...]] = tuple
    tiny_files: int = 0  # How many it reads, if they are all local and of a few kilobytes.

    @staticmethod
    def holding(batches: Sequence[Batch], portions: Sequence[Portion] = ()) -> "Piece":
        """A piece of batches that are in memory already."""
        return Piece(batches.__iter__, partial(tuple, portions) if portions else tuple)

    @property
    def portions(self) -> tuple[Portion, ...]:
        """What is wholly read once this piece and all before it are; empty for data in memory."""
        return self.find_portions()

    def without_rows(self) -> "Piece":
        return Piece(().__iter__, self.find_portions)


class Source(Protocol):
    @property
    def rereadable(self) -> bool:
        """Whether a second pass sees the rows again."""

    def schema(self, request: Request) -> pa.Schema:
        """Every column on offer. The request's names, which may not all exist, are hints."""

    def pieces(self, request: Request) -> Iterator[Piece]:
        """The pieces in order. Advancing may decode, so a pass does it on its workers."""

    def row_count(self) -> int | None:
        """The number of rows, or an estimate, if it is cheap to know; for the progress bar."""
