"""Settles from a file's first rows what each column holds, and converts its cells accordingly."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.kinds import Kind
from gramfit.sources.piece import OFFSETS_KEY
from gramfit.sources.text import numbers, times
from gramfit.sources.text.cells import (
    clean,
    count_matches,
    keep_matches,
    without_markers,
)
from gramfit.sources.text.options import Options

LABELS = pa.dictionary(pa.int32(), pa.string())
_GLANCE = 50
_ISO_TYPES = tuple(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))
_SHAPES = {  # In order of precedence: 1.2.2025 has the shape of a number too.
    Kind.TIME: times.DATE_SHAPE,
    Kind.NUMBER: numbers.NUMBER_SHAPE,
    Kind.BOOLEAN: r"^(?i:true|false)$",
    Kind.DURATION: times.CLOCK_SHAPE,
}


class UnreadableCellError(Exception):
    """Gives the row within its block, and the complaint; the caller knows the file and line."""


@dataclass(frozen=True, slots=True)
class Booleans:
    type: pa.DataType = pa.bool_()  # noqa: RUF009

    def parse(self, text: pa.Array) -> pa.Array:
        return keep_matches(text, r"^(?i:true|false|0|1)$").cast(self.type)

    def complaint(self, value: str) -> str:
        return "which is neither true nor false. Correct it, or use C() for a column of labels."


Spelling = numbers.Numbers | times.Dates | times.Clocks | Booleans


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    missing: tuple[str, ...]
    spelling: Spelling | None  # None for labels.
    native: bool = False  # Whether Arrow's own conversion gives what `spelling` would.

    @property
    def type(self) -> pa.DataType:
        return self.spelling.type if self.spelling else LABELS

    def local_field(self, cells: pa.Array) -> pa.Field:
        """The field of a time whose local clock is read, with the offsets that its cells spell."""
        if isinstance(self.spelling, times.Dates) and cells.type == pa.string():
            offsets = self.spelling.offsets(clean(cells, self.missing))
            if set(offsets) - {"none"} or (offsets and self.type.tz):
                zoned = pa.timestamp(self.type.unit, "UTC")
                return pa.field(self.name, zoned, metadata={OFFSETS_KEY: ",".join(offsets)})
        return pa.field(self.name, self.type)

    def convert(self, cells: pa.Array) -> pa.Array:
        """The values of cells that came as text; others are converted already."""
        if self.spelling is None:
            cells = cells if cells.type == LABELS else cells.cast(pa.string()).dictionary_encode()
            labels = clean(cells.dictionary, self.missing)
            if labels.equals(cells.dictionary):
                return cells
            return labels.take(cells.indices).dictionary_encode()
        values = self._parse(cells, self.spelling) if cells.type == pa.string() else cells
        if isinstance(self.spelling, numbers.Numbers):
            return numbers.without_sentinels(values, self.missing)
        return values

    def _parse(self, cells: pa.Array, spelling: Spelling) -> pa.Array:
        text = clean(cells, self.missing)
        values = spelling.parse(text)
        if values.null_count > text.null_count:
            row = pc.indices_nonzero(pc.and_(values.is_null(), text.is_valid()))[0].as_py()
            value = text[row].as_py()
            value = value if len(value) <= 60 else value[:60] + "…"
            complaint = spelling.complaint(value)
            raise UnreadableCellError(row, f"column {self.name!r} holds {value!r}, {complaint}")
        return values


def needs_text(cells: pa.Array) -> bool:
    """Whether Arrow's conversion may have rounded integers that int64 would hold."""
    return bool(cells.type == pa.float64() and numbers.may_be_rounded(cells))


class Survey:
    """A file's first rows as text. It raises nothing: only a column in use may be an error."""

    def __init__(self, cells: Mapping[str, pa.Array], options: Options, *, european: bool) -> None:
        self.names = tuple(cells)
        self._cells = defaultdict(lambda: pa.nulls(0, pa.string()), cells)
        self._options = options
        self._european = european  # Semicolons suggest, but do not prove, decimal commas.
        self._missing = options.markers()

    def is_empty(self, name: str) -> bool:
        return not len(self._present(name))

    def column(self, name: str, asked: Kind | None) -> Column:
        asked = None if asked in (Kind.EMPTY, Kind.OTHER) else asked
        if asked in (None, Kind.NUMBER) and (column := self._plain_numbers(name)):
            return column
        if asked in (None, Kind.NUMBER, Kind.TIME) and (column := self._iso_dates(name)):
            return column
        text = self._present(name)
        shape = self._shape(text)
        kind = self._kind(text, shape, asked)
        if kind is Kind.LABEL:
            among_words = shape in (Kind.LABEL, Kind.EMPTY)
            return Column(name, self._options.markers(among_words=among_words), None)
        if kind is Kind.NUMBER:
            return self._numbers(name, text)
        if kind is Kind.TIME:
            return Column(name, self._missing, times.dates_like(text, self._options.date_format))
        if kind is Kind.BOOLEAN:
            native = self._cast(name, pa.bool_()) is not None
            return Column(name, self._missing, Booleans(), native)
        return Column(name, self._missing, times.Clocks())

    @cached_property
    def _decimal(self) -> str | None:
        """The file's decimal mark, as far as the options or any of the columns show it."""
        if self._given_decimal:
            return self._given_decimal
        votes = sum(numbers.decimal_votes(self._present(name)) for name in self.names)
        return _elected(votes)

    @property
    def _given_decimal(self) -> str | None:
        return self._options.decimal or numbers.OTHER_MARK.get(self._options.thousands or "")

    def _plain_numbers(self, name: str) -> Column | None:
        """A short cut for the commonest column: numbers that leave no room for doubt."""
        if self._european or self._given_decimal == "," or self._options.date_format:
            return None
        values = self._cast(name, pa.float64())
        if values is None or needs_text(values):
            return None
        # A few cells usually prove the decimal point. Failing that, none may be 1.234 or 007.
        cells = self._cells[name]
        sure = count_matches(cells[:_GLANCE], r"\.(\d{0,2}|\d{4,})$|^-?0\.")
        if not sure and count_matches(cells, rf"^0\d|{numbers.EITHER_WAY}"):
            return None
        return Column(name, self._missing, numbers.Numbers(), native=True)

    def _iso_dates(self, name: str) -> Column | None:
        for arrow_type in () if self._options.date_format else _ISO_TYPES:
            values = self._cast(name, arrow_type)
            if values is not None and values.null_count < len(values):
                return Column(name, self._missing, times.Dates(arrow_type), native=True)
        return None

    def _cast(self, name: str, arrow_type: pa.DataType) -> pa.Array | None:
        """The column by Arrow's own conversion, if that reads every cell."""
        cells = self._cells[name]
        try:
            # A cast that fails is slow, so let it fail on a few cells.
            without_markers(cells[:_GLANCE], self._missing).cast(arrow_type)
            return without_markers(cells, self._missing).cast(arrow_type)
        except pa.ArrowInvalid:
            return None

    def _present(self, name: str) -> pa.Array:
        return clean(self._cells[name], self._missing).drop_null()

    def _shape(self, text: pa.Array) -> Kind:
        """What most rows, or most distinct values, look like. A stray word does not change it."""
        if not len(text):
            return Kind.EMPTY
        # Marks such as "-" and "?" stand for gaps, however many there are.
        marks, text = text, keep_matches(text, r"[\pL\pN]").drop_null()
        if not len(text):
            return Kind.LABEL if len(marks.unique()) > 1 else Kind.EMPTY
        values, counts = text.value_counts().flatten()
        if self._options.date_format and times.fits_format(values, self._options.date_format):
            return Kind.TIME
        for kind, pattern in _SHAPES.items():
            matches = pc.match_substring_regex(values, pattern)
            rows = pc.sum(counts.filter(matches), min_count=0).as_py()
            if 2 * rows >= len(text) or 2 * matches.true_count > len(values):
                return kind
        return Kind.LABEL

    def _kind(self, text: pa.Array, shape: Kind, asked: Kind | None) -> Kind:
        if asked is Kind.NUMBER:
            return Kind.NUMBER if shape in (Kind.LABEL, Kind.EMPTY) else shape
        if asked:
            return asked
        if shape is Kind.NUMBER and count_matches(text, r"^\d+$") == len(text):
            codes = text.unique()
            if len(pc.utf8_ltrim(codes, "0").unique()) < len(codes):
                return Kind.LABEL  # Such as 007 beside 7, which numbers would merge.
        return Kind.NUMBER if shape is Kind.EMPTY else shape

    def _numbers(self, name: str, text: pa.Array) -> Column:
        decimal = self._given_decimal or _elected(numbers.decimal_votes(text))
        in_doubt = count_matches(text, numbers.EITHER_WAY) > 0
        if not decimal and (in_doubt or self._european):
            decimal = self._decimal
        if not decimal and not (in_doubt and self._european):
            decimal = "."
        mark = decimal or "."
        grouped = self._options.thousands in (".", ",") or numbers.shows_grouping(text, mark)
        spelling = numbers.Numbers(decimal, grouped)
        if (arrow_type := spelling.parse(text).type) == pa.int64():
            return Column(name, self._missing, numbers.Numbers(decimal, grouped, arrow_type))
        cells = without_markers(self._cells[name], self._missing).drop_null()
        simple = count_matches(cells, rf"^ *[-+]?[\d{mark}]+([eE][-+]?\d+)? *$") == len(cells)
        return Column(name, self._missing, spelling, native=simple and decimal is not None)


def _elected(votes: int) -> str | None:
    return None if not votes else "," if votes > 0 else "."
