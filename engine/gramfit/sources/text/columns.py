"""Settles from a file's first rows what each column holds, and converts its cells accordingly."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind
from gramfit.design.meanings import DecimalMark
from gramfit.sources.piece import DECIMAL_KEY, OFFSETS_KEY, Request
from gramfit.sources.text import numbers, times
from gramfit.sources.text.blocks import TextBlock
from gramfit.sources.text.cells import cast_or_none, clean, count_matches, keep_matches, without
from gramfit.sources.text.numbers import Numbers
from gramfit.sources.text.options import QUOTED_NA, TextOptions, setting

LABELS = pa.dictionary(pa.int32(), pa.string())
_ISO_TYPES = tuple(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))
_SHAPES = {  # In order of precedence: 1.2.2025 has the shape of a number too.
    Kind.TIME: times.DATE_SHAPE,
    Kind.NUMBER: numbers.NUMBER_SHAPE,
    Kind.BOOLEAN: r"^(?i:true|false)$",
    Kind.DURATION: times.CLOCK_SHAPE,
}
_CODE = "|".join(_SHAPES.values())
_CAPITALS = r"^\p{Lu}[^\p{Ll}\pN]*$"
# Missing among numbers, but perhaps a label. The last two are Stata's .a and Excel's #DIV/0!.
_MARKER = rf"^([.:?*…]+|NA|{QUOTED_NA}|None|\.[a-z]|#[\p{{Lu}}/0¡¿]+[!?])$"
_NEEDS_MARK = r",|\.\d{3}\b"  # A number whose value depends on the decimal mark.


class UnreadableCellError(Exception):
    """Holds a column's name, its cells (null where readable), and its `complaint` method."""


class Booleans:
    type = pa.bool_()

    def parse(self, text: pa.Array) -> pa.Array:
        return keep_matches(text, r"^(?i:true|false|0|1)$").cast(self.type)

    def complaint(self, value: str) -> str:
        return "which is neither true nor false. Correct it, or use C() for a column of labels."


@dataclass(frozen=True, slots=True)
class Values:
    """A column of anything but labels."""

    name: str
    options: TextOptions
    spelling: Numbers | times.Dates | times.Clocks | Booleans
    native: bool = False  # Whether Arrow's own conversion gives what `spelling` would.
    local: bool = False  # Whether to report the offsets of its times.
    mark: DecimalMark | None = None  # What to report under DECIMAL_KEY, of cells that depend on it.
    has_mark: bool = False  # Whether some of the first rows do.

    @property
    def type(self) -> pa.DataType:
        return self.spelling.type

    def read(self, cells: pa.Array) -> pa.Array:
        """The values of cells that came as text; others are converted already."""
        values = cells
        if cells.type == pa.string():
            text = clean(cells, self.options.markers())
            values = self.spelling.parse(text)
            if values.null_count > text.null_count:
                unread = pc.if_else(values.is_null(), text, None)
                if self.options.missing != ():
                    unread = keep_matches(unread, _MARKER, invert=True)
                if unread.null_count < len(unread):
                    raise UnreadableCellError(self.name, unread, self.spelling.complaint)
        if isinstance(self.spelling, Numbers):
            return numbers.without_sentinels(values, self.options.missing or ())
        return values

    def field(self, cells: pa.Array, arrow_type: pa.DataType, block: TextBlock) -> pa.Field:
        """With what the model must compare between blocks and files."""
        spelling, metadata = self.spelling, None
        if self.local and isinstance(spelling, times.Dates) and cells.type == pa.string():
            offsets = ",".join(spelling.offsets(clean(cells, self.options.markers())))
            if offsets and (offsets != "none" or arrow_type.tz):
                arrow_type, metadata = pa.timestamp(arrow_type.unit, "UTC"), {OFFSETS_KEY: offsets}
        elif self.mark and self._needs_mark(cells, block):
            metadata = {DECIMAL_KEY: self.mark.value}
        return pa.field(self.name, arrow_type, metadata=metadata)

    def _needs_mark(self, cells: pa.Array, block: TextBlock) -> bool:
        if cells.type == pa.string():
            return count_matches(cells, _NEEDS_MARK) > 0
        if self.mark is DecimalMark.GUESSED_POINT:
            return block.may_group_digits
        return self.has_mark or pc.not_equal(cells, pc.floor(cells)).true_count > 0


@dataclass(frozen=True, slots=True)
class Labels:
    name: str
    options: TextOptions
    first: pa.Array  # The distinct labels of the first rows, without markers.
    quoted: bool  # Whether the file puts these in quotes.
    type = LABELS

    def read(self, cells: pa.Array) -> pa.Array:
        cells = cells if cells.type == LABELS else cells.cast(pa.string()).dictionary_encode()
        labels = clean(cells.dictionary, self.options.markers(among_words=True))
        markers = keep_matches(labels, _MARKER).drop_null().unique().to_pylist()
        if markers and self.options.missing != ():
            others = pa.concat_arrays([without(labels, markers).drop_null(), self.first]).unique()
            missing = {marker: self._is_missing(marker, others, len(markers)) for marker in markers}
            if unclear := [re.escape(marker) for marker in markers if missing[marker] is None]:
                unread = keep_matches(labels, f"^{unclear[0]}$").take(cells.indices)
                raise UnreadableCellError(self.name, unread, self.complaint)
            labels = without(labels, [marker for marker in markers if missing[marker]])
            labels = pc.replace_substring_regex(labels, f"^{QUOTED_NA}$", "NA")
        same = labels.equals(cells.dictionary)
        return cells if same else labels.take(cells.indices).dictionary_encode()

    def _is_missing(self, marker: str, others: pa.Array, markers: int) -> bool | None:
        """None if in doubt, or if another cut of the rows into blocks could reverse the answer."""
        codes = count_matches(others, _CODE)
        if 0 < codes == len(others):
            return True
        if marker == "NA" and self.options.format != "jsonl":
            return self.quoted or 2 * count_matches(others, _CAPITALS) < len(others) or None
        alone = not len(others) and markers == 1 and marker not in ("NA", QUOTED_NA)
        return None if codes or alone else False

    def complaint(self, value: str) -> str:
        missing = setting("missing", value.strip('"'))
        return f"which may be a label. Set {missing} if it is missing, or missing='' if not."

    def field(self, cells: pa.Array, arrow_type: pa.DataType, block: TextBlock) -> pa.Field:
        return pa.field(self.name, arrow_type)


Column = Values | Labels


class CellSample:
    """A file's first rows as text. It raises nothing: only a column in use may be an error."""

    def __init__(
        self, cells: Mapping[str, pa.Array], options: TextOptions, request: Request, head: bytes
    ) -> None:
        self.names = tuple(cells)
        self.cells = defaultdict(lambda: pa.nulls(0, pa.string()), cells)
        self._options, self._request, self._head = options, request, head

    def column(self, name: str) -> Column:
        options, asked = self._options, self._request.kinds.get(name)
        asked = None if asked in (Kind.EMPTY, Kind.OTHER) else asked
        cells = without(self.cells[name], options.markers()).drop_null()
        local = name in self._request.local_times
        # Short cuts for what Arrow reads as it stands.
        if len(cells) and not options.date_format:
            floats = cast_or_none(cells, pa.float64()) if asked in (None, Kind.NUMBER) else None
            if floats is not None and (asked or not count_matches(cells, r"^0\d")):
                return self._numbers(name, cells, floats)
            for iso in _ISO_TYPES if asked in (None, Kind.NUMBER, Kind.TIME) else ():
                if cast_or_none(cells, iso) is not None:
                    native = not (local and iso.tz)  # Arrow would discard the offsets.
                    return Values(name, options, times.Dates(iso), native, local)
        text = clean(cells, options.markers()).drop_null()
        match self._kind(name, text, asked):
            case Kind.LABEL:
                return self._labels(name, text)
            case Kind.NUMBER:
                return self._numbers(name, cells)
            case Kind.TIME:
                dates = times.dates_like(text, options.date_format)
                return Values(name, options, dates, local=local)
            case Kind.BOOLEAN:
                native = cast_or_none(cells, pa.bool_()) is not None
                return Values(name, options, Booleans(), native)
        return Values(name, options, times.Clocks())

    def _kind(self, name: str, text: pa.Array, asked: Kind | None) -> Kind:
        if asked not in (None, Kind.NUMBER):
            return asked
        if not len(words := keep_matches(text, r"[\pL\pN]").drop_null()):
            # Marks such as "-" and "?" are missing values, unless several are all there is.
            marks = keep_matches(self.cells[name], r"^[\pP\pS]+$").drop_null().unique()
            return Kind.LABEL if len(marks) > 1 and not asked else Kind.NUMBER
        words = keep_matches(words, _MARKER, invert=True).drop_null()
        kind = self._shape(words) if len(words) else Kind.LABEL
        if not asked and kind is Kind.NUMBER and count_matches(words, r"^\d+$") == len(words):
            codes = words.unique()
            if len(pc.utf8_ltrim(codes, "0").unique()) < len(codes):
                return Kind.LABEL  # Such as 007 beside 7, which numbers would merge.
        return Kind.NUMBER if asked and kind is Kind.LABEL else kind

    def _shape(self, text: pa.Array) -> Kind:
        """What most rows, or most distinct values, look like. A stray word does not change it."""
        values, counts = text.value_counts().flatten()
        if self._options.date_format and times.fits_format(values, self._options.date_format):
            return Kind.TIME
        for kind, pattern in _SHAPES.items():
            matches = pc.match_substring_regex(values, pattern)
            rows = pc.sum(counts.filter(matches), min_count=0).as_py()
            if 2 * rows >= len(text) or 2 * matches.true_count > len(values):
                return kind
        return Kind.LABEL

    def _labels(self, name: str, text: pa.Array) -> Labels:
        first = keep_matches(text.unique(), _MARKER, invert=True).drop_null()
        # A word that needs no quotes shows whether the writer quotes all text, as R does.
        words = keep_matches(first, r"^\pL+$").drop_null()
        quote, word = self._options.quote, words[0].as_py() if len(words) else name
        quoted = bool(quote) and f"{quote}{word}{quote}".encode() in self._head
        return Labels(name, self._options, first, quoted)

    @cached_property
    def _decimal(self) -> str | None:
        """The file's decimal mark, as far as any of its columns show it."""
        return numbers.decimal_shown(self.cells.values())

    def _numbers(self, name: str, cells: pa.Array, floats: pa.Array | None = None) -> Values:
        options = self._options
        given = options.decimal or numbers.OTHER_MARK.get(options.thousands or "")
        decimal = given or numbers.decimal_shown([cells]) or self._decimal
        # Semicolons suggest, but do not prove, decimal commas.
        spelling = Numbers(decimal, options.delimiter != ";", options.thousands in (".", ","))
        mark = None if given or decimal == "." else DecimalMark(decimal or "?")
        has_mark = bool(mark and count_matches(cells, _NEEDS_MARK))
        column = Values(name, options, spelling, mark=mark, has_mark=has_mark)
        if floats is None:
            pointed = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
            floats = cast_or_none(pc.ascii_trim_whitespace(pointed), pa.float64())
        if floats is not None and not numbers.may_be_rounded(floats):
            return replace(column, native=True)
        text = clean(cells, options.markers())
        # A cell such as 1,234.5 or 1,234,567 proves that the other mark is for thousands.
        if count_matches(text, rf"\d[{numbers.OTHER_MARK[decimal or '.']}]\d{{3}}[.,]\d"):
            spelling = replace(spelling, grouped=True)
        return replace(column, spelling=replace(spelling, type=spelling.parse(text).type))
