"""What a text file's name and the user's `csv` options say about it."""

import codecs
from collections.abc import Mapping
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
_ALSO_WORDS = ("NA", "None")  # Among words, NA may be Namibia, and None an answer.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(PurePosixPath(name).suffix.lower())


def format_of(name: str) -> str | None:
    path = PurePosixPath(name.lower())
    return _FORMATS.get((path.with_suffix("") if compression_of(name) else path).suffix)


def is_text_name(name: str) -> bool:
    return format_of(name) is not None


def setting(option: str, value: str) -> str:
    """An option as a message recommends it, to users of Python and of the command line alike."""
    return f"the csv option {option}={value!r}"


@dataclass(frozen=True, slots=True)
class Options:
    """None leaves the choice to the file's contents."""

    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str = '"'
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None  # Besides the usual markers, or () to have none.
    footer: int | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> Self:
        if not isinstance(given, Mapping | None):
            raise SourceError("The csv options must be a mapping, such as {'delimiter': ';'}.")
        known = [field.name for field in fields(cls)]
        values = {}
        for name, value in (given or {}).items():
            if name not in known:
                raise SourceError(f"There is no csv option {name!r}. Use {', '.join(known)}.")
            if value is not None:
                values[name] = _checked(name, value)
        options = cls(**values)
        if options.decimal and options.decimal == options.thousands:
            raise SourceError("The csv options decimal and thousands are equal. Change one.")
        return options

    def markers(self, *, among_words: bool = False) -> tuple[str, ...]:
        """The cells that stand for a missing value."""
        if self.missing == ():
            return ("",)
        return (*_MISSING, *(() if among_words else _ALSO_WORDS), *(self.missing or ()))


def _checked(name: str, value: Any) -> Any:
    text = value if isinstance(value, str) else None
    match name:
        case "format":
            valid, wanted = text in ("csv", "jsonl"), "'csv' or 'jsonl'"
        case "encoding":
            try:
                "a".encode(value)  # Unlike a look-up, this refuses codecs such as hex.
                return codecs.lookup(value).name
            except (LookupError, TypeError, ValueError):
                valid, wanted = False, "the name of an encoding, such as 'cp1252' or 'utf-16'"
        case "delimiter":
            value = _DELIMITER_NAMES.get(text or "", text or "")
            valid = len(value) == 1 and value.isascii() and value not in "\0\r\n\"'"
            wanted = "one ASCII character, 'tab' or 'space'"
        case "quote":
            valid, wanted = text in ('"', "'", ""), "a double or a single quote, or '' for none"
        case "decimal":
            valid, wanted = text in (".", ","), "'.' or ','"
        case "thousands":
            valid, wanted = text in (".", ",", " ", "'"), "'.', ',', a space or an apostrophe"
        case "date_format":
            valid = text is not None and "%" in text
            wanted = "a format such as '%d/%m/%Y'; a time of day may follow the date"
        case "missing":
            markers = value if isinstance(value, list | tuple | set) else str(value).split(",")
            return tuple(sorted({str(marker).strip() for marker in markers} - {""}))
        case _:
            if str(value).isdecimal():
                return int(value)
            valid, wanted = False, "a number of lines"
    if not valid:
        raise SourceError(f"The csv option {name} cannot be {text or value!r}. Give {wanted}.")
    return value
