"""What every source offers: a schema, and pieces that yield Arrow batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import pyarrow as pa

from gramfit.formula.syntax import Expression
from gramfit.kinds import Kind


@dataclass(frozen=True, slots=True)
class Request:
    """What a pass wants from a source."""

    columns: tuple[str, ...]
    # How the model uses a column, where it knows. Text files parse by it, so that `007` stays a
    # label and a stray word in a number is an error; typed sources may ignore it.
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    # Lets a source skip partitions and row groups that cannot match; the pass still filters rows.
    where: Expression | None = None


class Batch(NamedTuple):
    """Rows holding exactly the requested columns, in the requested order, and where they lie."""

    data: pa.RecordBatch
    origin: str  # A file's name, free of credentials, or words such as "the table".
    first_row: int  # Counted from 0 within the origin.


class Portion(NamedTuple):
    """The parts of one file that a piece covers, for the ledger."""

    path: str  # Absolute, or a URI free of credentials.
    fingerprint: str
    start: int  # Parts are row groups; a file without them is one part.
    stop: int
    parts: int  # In the whole file.


class Piece(Protocol):
    """A bounded run of rows, cut the same way whatever the number of threads."""

    @property
    def portions(self) -> tuple[Portion, ...]:
        """What is wholly read once this piece and all before it are; empty for data in memory."""

    def batches(self) -> Iterator[Batch]: ...


class Source(Protocol):
    @property
    def rereadable(self) -> bool:
        """Whether a second pass sees the rows again."""

    def schema(self, request: Request) -> pa.Schema:
        """Every column on offer. The request's names, which may not all exist, are hints."""

    def pieces(self, request: Request) -> Iterator[Piece]:
        """The pieces in order. Advancing may decode, so a scan does it on its workers."""

    def row_count(self) -> int | None:
        """The number of rows, or an estimate, if it is cheap to know; for the progress bar."""
