"""What a text file's name and the user's `csv` options say about it."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import PurePosixPath
from typing import Any, Self

from gramfit.errors import SourceError

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
_MISSING = (
    *("", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "\\N"),
    *("NaN", "nan", "-NaN", "-nan", "NaT"),
)
QUOTED_NA = '"NA"'
# Among words, NA may be Namibia, None an answer and *** a rating.
_ALSO_WORDS = ("NA", QUOTED_NA, "None", ".", "..", "...", ":", "?", "*", "**", "***")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_VALID = {  # A pattern for each option's text, and what it means.
    "format": ("csv|jsonl", "'csv' or 'jsonl'"),
    "delimiter": (r"""[^\0\r\n"'\x80-\U0010ffff]""", "one ASCII character, 'tab' or 'space'"),
    "quote": ("[\"']?", "a double or a single quote, or '' for none"),
    "decimal": ("[.,]", "'.' or ','"),
    "thousands": ("[., ']", "'.', ',', a space or an apostrophe"),
    "date_format": (".*%.*", "a format such as '%d/%m/%Y'; a time of day may follow the date"),
    "footer": (r"\d+|total", "a number of lines, or 'total'"),
}


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(PurePosixPath(name).suffix.lower())


def format_of(name: str) -> str | None:
    path = PurePosixPath(name.lower())
    return _FORMATS.get((path.with_suffix("") if compression_of(name) else path).suffix)


def setting(option: str, value: str) -> str:
    """An option as a message recommends it, to users of Python and of the command line alike."""
    return f"the csv option {option}={value!r}"


@dataclass(frozen=True, slots=True)
class TextOptions:
    """None leaves the choice to the file's contents."""

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str = '"'
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None  # Besides the usual markers, or () to have none.
    footer: int | str | None = None
    names: tuple[str, ...] = ()  # Of the columns, for a file with no header.

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> Self:
        if not isinstance(given, Mapping | None):
            raise SourceError("The csv options must be a mapping, such as {'delimiter': ';'}.")
        given, known = given or {}, [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise SourceError(f"There is no csv option {unknown[0]!r}. Use {', '.join(known)}.")
        options = cls(**{name: _checked(name, v) for name, v in given.items() if v is not None})
        if options.decimal and options.decimal == options.thousands:
            raise SourceError("The csv options decimal and thousands are equal. Change one.")
        return options

    def markers(self, *, among_words: bool = False) -> tuple[str, ...]:
        """The cells that stand for a missing value."""
        if self.missing == ():
            return ("",)
        return (*_MISSING, *(() if among_words else _ALSO_WORDS), *(self.missing or ()))


def _checked(name: str, value: Any) -> Any:
    if name == "encoding":
        with suppress(LookupError, TypeError, ValueError):
            "a".encode(value)  # Unlike a look-up, this refuses codecs such as hex.
            return codecs.lookup(value).name
        raise SourceError(f"The csv option encoding cannot be {value!r}. Give one like 'cp1252'.")
    listed = value if isinstance(value, list | tuple | set) else str(value).split(",")
    items = tuple(str(item).strip() for item in listed)
    if name == "missing":
        return tuple(sorted(set(items) - {""}))
    if name == "names":
        return items if any(items) else ()
    text = _DELIMITER_NAMES.get(str(value), str(value)) if name == "delimiter" else str(value)
    pattern, wanted = _VALID[name]
    if not re.fullmatch(pattern, text):
        raise SourceError(f"The csv option {name} cannot be {value!r}. Give {wanted}.")
    return int(text) if name == "footer" and text != "total" else text
